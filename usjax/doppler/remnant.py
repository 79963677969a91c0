"""Removing residual clutter, the tissue's last term, by as much of it as repeats the tissue's own speckle.

Each singular component of the tissue is many times weaker than the one before. So the first that is as weak
as the blood mixes with the blood's components, and no rank parts them. It would show as specks of slow flow
where the tissue is fastest, and one more rank would take slow flow from the whole image.

All the tissue's terms are echoes of the same scatterers. So within a region that moves as one, each term's
image is nearly a combination of the two before it. The blood's speckle is its own, and no such fit holds it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.arguments import Number
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Widths, broadly_smoothed, smoothed
from usjax.doppler.ensembles import product
from usjax.doppler.svd import Decomposition

_ITERATIONS = 12
_STRONGEST_TERM = 0.01
"""As a share of a pixel's power before the filter. In a lumen, the removed components are the blood's too."""
_FLOOR = 1e-9
"""Of that power, below which the term is rounding."""
_UNEXPLAINED = 0.4, 0.7
"""Shares of the term's power that a fit leaves. Below the first, that rest is taken to be the tissue's too,
and above the second it is all kept."""
_RIDGE = 1e-3
_NEAR = 1 / 8
"""The share of a region's width over which a pixel's powers are taken."""


class Remnant(NamedTuple):
    """What the SVD filter leaves of the tissue, which is the outer product of these two.

    Attributes:
        term: Its course along slow time, of unit length.
        image: Its amplitude in each pixel.
    """

    term: Complex[Array, " frame"]
    image: Complex[Array, "z x"]


def find(
    parts: Decomposition,
    images: Complex[Array, "frame z x"],
    power: Float[Array, "z x"],
    scale: Number,
    widths: Widths,
) -> Remnant:
    """That of `images / scale`.

    Args:
        parts: Of the `images`.
        power: Their mean power, over `scale` squared.
        scale: About their largest amplitude.
        widths: Of a region. It must hold dozens of speckles, since a fit takes about two speckles' worth of
            the blood by chance.
    """
    terms = _last_terms(parts)
    amplitudes = ensembles.transformed(terms.conj().T / scale, images.reshape(len(images), -1))
    before, last, found = amplitudes.reshape(3, *images.shape[1:])
    near, whole = smoothed(
        jnp.stack([abs(found) ** 2, len(images) * power]), (_NEAR * widths[0], _NEAR * widths[1])
    )
    whole = jnp.where(whole > 0, whole, 1)
    in_tissue = jnp.clip(2 - near / whole / _STRONGEST_TERM, 0, 1)
    # Blood adds to the term's power, so these weights leave the fit to the pixels that have none.
    root = jnp.sqrt(in_tissue / (near / whole + _FLOOR)) / jnp.sqrt(whole)
    first, second = _fitted(root * before, root * last, root * found, widths)
    unexplained = found - first * before - second * last
    rest, term = broadly_smoothed(abs(jnp.stack([unexplained, found])) ** 2, (widths[0] / 2, widths[1] / 2))
    kept = jnp.interp(rest / jnp.where(term > 0, term, 1), jnp.array(_UNEXPLAINED), jnp.array([0.0, 1.0]))
    return Remnant(terms[:, 2], in_tissue * (found - kept * unexplained))


def _fitted(
    a: Complex[Array, "z x"], b: Complex[Array, "z x"], target: Complex[Array, "z x"], widths: Widths
) -> tuple[Complex[Array, "z x"], Complex[Array, "z x"]]:
    """The multiples of `a` and of `b` whose sum is nearest the `target`, in the region about each pixel."""
    aa, bb = (1 + _RIDGE) * broadly_smoothed(abs(jnp.stack([a, b])) ** 2, widths) + _RIDGE
    ab, at, bt = broadly_smoothed(jnp.stack([a.conj() * b, a.conj() * target, b.conj() * target]), widths)
    determinant = aa * bb - abs(ab) ** 2
    return (bb * at - ab * bt) / determinant, (aa * bt - ab.conj() * at) / determinant


def _last_terms(parts: Decomposition) -> Complex[Array, "frame 3"]:
    """Along slow time, the last two components that the filter removes, and the tissue's next term.

    That term is the strongest that the filter leaves in the pixels where the tissue outweighs the blood.
    Below a rank of 2, the components that are lacking are zero.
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
    return jnp.stack([vectors[:, rank - 2] * (rank >= 2), vectors[:, rank - 1] * (rank >= 1), term], axis=1)
