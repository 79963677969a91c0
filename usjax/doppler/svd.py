"""The SVD clutter filter, from matrix products and three decompositions of only `frames` by `frames`.

The singular vectors along slow time are the eigenvectors of the Gram matrix. But that squares the dynamic
range, and in float32 blood 60 dB below the tissue would be lost in its rounding. So the ensemble is first
turned onto rough singular vectors, which parts strong rows from weak ones. Each entry of their Gram matrix is
then accurate for its own size, and so is its square root, which has the ensemble's singular values.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax._core.arguments import ArrayInput, Number, check_array, whole
from usjax._core.pytree import is_concrete
from usjax.doppler import ensembles
from usjax.doppler.ensembles import Ensemble, product
from usjax.doppler.rank import choose_rank
from usjax.doppler.threads import on_one_thread

_FEWEST_SAMPLED, _MOST_SAMPLED = 2**10, 2**12
"""Pixels that show where the components lie. Between these counts, a sixteenth of all are taken."""


class Decomposition(NamedTuple):
    """An ensemble's singular components.

    Attributes:
        vectors: Along slow time, the strongest first.
        rank: How many are clutter.
        sample: Their amplitudes in a fixed, random choice of pixels, to a common scale.
    """

    vectors: Complex[Array, "frame component"]
    rank: Int[Array, ""]
    sample: Complex[Array, "component pixel"]

    @property
    def matrix(self) -> Complex[Array, "frame frame"]:
        """The filter, `I − U Uᴴ`."""
        kept = jnp.where(jnp.arange(len(self.vectors))[None] >= self.rank, self.vectors, 0)
        return product(kept, kept.conj().T)


def svd_filter(
    images: ArrayInput, rank: Number | None = None, *, jointly: bool = False
) -> Complex[Array, "*batch frame z x"]:
    """Remove the strongest singular components of each ensemble: `X − U Uᴴ X`, with a frame in each row.

    Tissue is bright and moves as a whole, so a few components hold it even where it is as fast as slow blood
    (Demené et al., IEEE TMI 2015). Derivatives treat `U` as fixed.

    Args:
        images: `(..., frame, z, x)`, analytic or IQ.
        rank: How many components to remove. By default, each ensemble's `clutter_rank`.
        jointly: The images are `(..., transmit, frame, z, x)`, and all transmits get one filter. Vector flow
            needs that: a difference between their filters would pass for flow across the beam.

    >>> still = jnp.ones((8, 4, 4), complex)
    >>> bool(abs(svd_filter(still)).max() < 1e-5)
    True
    """
    if jointly:
        check_array("images", images, "transmit", "frame", "z", "x")
    array = ensembles.checked(images, "the SVD filter")
    return on_one_thread(_filtered, array, checked_rank(array.shape[-3], rank), jointly)


def clutter_rank(images: ArrayInput) -> Int[Array, "*batch"]:
    """How many singular components of each `(frame, z, x)` ensemble are tissue: 0 if it has none.

    It is the knee at which the singular values, in decibels, stop falling steeply. The knee is sought no
    further than the blood's plateau, or the first component that is too fast for tissue or has another mean
    Doppler shift, or half the frames. If the shifts then change only gradually until they jump to those of
    much faster blood, the rank reaches to that jump. Last, if the components pass from bright pixels into a
    vessel's dark lumen at another rank, that one is taken.
    """
    array = ensembles.checked(images, "the SVD filter")
    ensembles.check_filterable(array.shape[-3])
    return on_one_thread(_ranks, array)


def checked_rank(frames: int, rank: Number | None) -> Number | None:
    ensembles.check_filterable(frames)
    return whole("rank", rank, 0, frames - 1) if rank is not None and is_concrete(rank) else rank


def decompose(images: Complex[Array, "*transmit frame z x"], rank: Number | None) -> Decomposition:
    """The one that all these images share."""
    ensemble = jax.lax.stop_gradient(_casorati(images))
    values, vectors, scale = _singular(ensemble)
    sample = ensembles.transformed(vectors.conj().T / scale, ensemble[:, _sampled(ensemble.shape[1])])
    chosen = choose_rank(values, vectors, sample) if rank is None else jnp.asarray(rank, int)
    return Decomposition(vectors, chosen, sample)


@functools.partial(jax.jit, static_argnames="jointly")
def _filtered(images: Array, rank: Number | None, jointly: bool) -> Array:
    def one(images: Array, rank: Number | None) -> Array:
        blood = ensembles.transformed(decompose(images, rank).matrix, _casorati(images))
        return jnp.moveaxis(blood.reshape(len(blood), *images.shape[:-3], *images.shape[-2:]), 0, -3)

    return ensembles.for_each(one, (images,), rank, axes=images.ndim - 3 - jointly)


@jax.jit
def _ranks(images: Array) -> Array:
    return ensembles.for_each(lambda frames: decompose(frames, None).rank, (images,), axes=images.ndim - 3)


def _casorati(images: Complex[Array, "*transmit frame z x"]) -> Ensemble:
    return jnp.moveaxis(images, -3, 0).reshape(images.shape[-3], -1)


def _sampled(pixels: int) -> Int[np.ndarray, " pixel"]:
    count = min(max(pixels // 16, _FEWEST_SAMPLED), _MOST_SAMPLED, pixels)
    return np.sort(np.random.default_rng(0).choice(pixels, count, replace=False))


def _singular(
    ensemble: Ensemble,
) -> tuple[Float[Array, " component"], Complex[Array, "frame component"], Float[Array, ""]]:
    """The falling singular values of `ensemble / scale`, their vectors along slow time, and that `scale`."""
    sketch, scale = ensembles.sketch(ensemble)
    rough = jnp.linalg.eigh(sketch)[1][:, ::-1]
    gram = ensembles.gram(rough.conj().T / scale, ensemble)
    lengths = jnp.sqrt(jnp.maximum(jnp.diagonal(gram).real, 1e-30))
    shares, axes = jnp.linalg.eigh(gram / lengths[:, None] / lengths[None])
    root = lengths[:, None] * axes * jnp.sqrt(jnp.maximum(shares, 0))[None]
    turn, values, _ = jnp.linalg.svd(root)
    return values, product(rough, turn), scale
