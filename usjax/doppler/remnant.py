"""Removing the tissue's last term where the tissue accounts for it, and keeping it elsewhere.

Each singular component of the tissue is many times weaker than the one before. So the first that is as weak
as the blood mixes with the blood's components, and no rank parts them. It would show as specks of slow flow
where the tissue is fastest, and one more rank would take slow flow from the whole image.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import Number
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Widths, autocorrelation, smoothed
from usjax.doppler.ensembles import Ensemble, product
from usjax.doppler.svd import Decomposition

_ITERATIONS = 12
_GENTLEST_FALL = 0.15
"""Of the tissue's power, from one component to the next. Blood's falls less."""
_LEVEL = 0.2
"""Above this ratio over the whole image, the components have stopped falling."""
_SAME_MOTION = 0.1
"""In Nyquist limits, between the mean Doppler shifts of the tissue's terms."""
_MARGIN = 2.0
"""On the power that the tissue's fall predicts."""
_STRONGEST_TERM = 0.01
"""As a share of a pixel's power before the filter."""


class Remnant(NamedTuple):
    """What the SVD filter leaves of the tissue.

    Attributes:
        term: Its course along slow time, of unit length.
        share: How much of that term's power in each pixel is the tissue's.
    """

    term: Complex[Array, " frame"]
    share: Float[Array, "z x"]

    def removed_from(self, ensemble: Ensemble) -> Ensemble:
        """Each pixel with the whole term projected out."""
        return ensemble - self.term[:, None] * product(self.term.conj(), ensemble)[None]


def find(
    parts: Decomposition,
    images: Complex[Array, "frame z x"],
    power: Float[Array, "z x"],
    scale: Number,
    widths: Widths,
) -> Remnant:
    """A place has no more of the tissue's term than the fall of its last two components predicts.

    Args:
        parts: Of the `images`.
        power: Their mean power, over `scale` squared.
        scale: About their largest amplitude.
        widths: Of a place, which must hold several speckles.
    """
    terms = _last_terms(parts)
    amplitudes = ensembles.transformed(terms.conj().T / scale, images.reshape(len(images), -1))
    powers = abs(amplitudes.reshape(3, *images.shape[1:])) ** 2 / len(images)
    before, last, found = smoothed(powers, widths)
    # Each component has nulls, where the tissue moves at certain speeds. There the one before it serves.
    expected = jnp.maximum(last * _fall(before, last), before * _fall(before.sum(), last.sum()) ** 2)
    # A place blurs the tissue into a narrow lumen, so the pixel and its neighbours must be bright as well.
    near, whole = smoothed(jnp.stack([powers[2], power]), (widths[0] / 4, widths[1] / 4))
    share = jnp.minimum(_within(found, _MARGIN * expected), _within(near, _STRONGEST_TERM * whole))
    # If the components have stopped falling, the last that was removed is the blood's already.
    return Remnant(terms[:, 2], share * (found.sum() < _LEVEL * last.sum()))


def _within(power: Float[Array, "*place"], limit: Float[Array, "*place"]) -> Float[Array, "*place"]:
    """1 up to the `limit`, and 0 from twice that."""
    return jnp.where(limit > 0, jnp.clip(2 - power / jnp.where(limit > 0, limit, 1), 0, 1), 0)


def _fall(before: Float[Array, "*place"], last: Float[Array, "*place"]) -> Float[Array, "*place"]:
    return jnp.minimum(last / jnp.where(before > 0, before, jnp.inf), _GENTLEST_FALL)


def _last_terms(parts: Decomposition) -> Complex[Array, "frame 3"]:
    """Along slow time, the last two components that the filter removes, and the tissue's next term.

    That term is the strongest that the filter leaves in the pixels where the tissue outweighs the blood.
    All three are zero if it has another Doppler shift than the tissue, or if the rank is below 2 and so shows
    no fall to go by.
    """
    vectors, rank, sample = parts
    index = jnp.arange(len(sample))
    kept = jnp.where(index[:, None] >= rank, sample, 0)
    last, left = abs(sample[rank - 1]) ** 2, jnp.sum(abs(kept) ** 2, axis=0)
    share = last / jnp.where(last + left > 0, last + left, 1)
    weighted = kept * share[None] ** 2

    def iterate(_: Array, term: Array) -> Array:
        term = product(weighted, product(term.conj(), weighted).conj())
        length = jnp.linalg.norm(term)
        return term / jnp.where(length > 0, length, 1)

    start = jnp.where(index >= rank, 1 / jnp.maximum(index - rank + 1, 1), 0).astype(sample.dtype)
    term = product(vectors, jax.lax.fori_loop(0, _ITERATIONS, iterate, start))
    terms = jnp.stack([vectors[:, rank - 2], vectors[:, rank - 1], term], axis=1)
    lagged = autocorrelation(terms).lagged
    return terms * ((rank >= 2) & (abs(jnp.angle(lagged[2] * lagged[0].conj())) < jnp.pi * _SAME_MOTION))
