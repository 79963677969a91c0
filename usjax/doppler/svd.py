"""The SVD clutter filter, from matrix products and three decompositions of only `frames` by `frames`.

The singular vectors along slow time are the eigenvectors of the Gram matrix. But that squares the dynamic
range, and in float32 blood 60 dB below the tissue would be lost in its rounding. So the ensemble is first
turned onto rough singular vectors, which parts strong rows from weak ones. Each entry of their Gram matrix is
then accurate for its own size, and so is its square root, which has the ensemble's singular values.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax._core.arguments import ArrayInput, Number, check_array, whole
from usjax._core.pytree import is_concrete
from usjax.doppler import ensembles
from usjax.doppler.ensembles import Ensemble, product
from usjax.doppler.rank import choose_rank

LEAST_FRAMES = 4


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
    return filtered_with_rank(images, rank, jointly=jointly)[0]


def filtered_with_rank(
    images: ArrayInput, rank: Number | None = None, *, jointly: bool = False
) -> tuple[Complex[Array, "*batch frame z x"], Int[Array, "..."]]:
    """`svd_filter`, and the rank that it used."""
    array = _checked(check_array("images", images, "transmit", "frame", "z", "x") if jointly else images)
    if rank is not None and is_concrete(rank):
        rank = whole("rank", rank, 0, array.shape[-3] - 1)
    return _each(array, rank, filtering=True, jointly=jointly)


def clutter_rank(images: ArrayInput) -> Int[Array, "*batch"]:
    """How many singular components of each `(frame, z, x)` ensemble are tissue: 0 if it has none.

    It is the knee at which the singular values, in decibels, stop falling steeply. The knee is sought no
    further than the first component that is too fast for tissue, or that lies on the blood's plateau,
    or than half the frames.
    """
    return _each(_checked(images), None, filtering=False)[1]


def _checked(images: ArrayInput) -> Complex[Array, "..."]:
    return ensembles.checked(images, "the SVD filter", LEAST_FRAMES, ensembles.MAX_FILTERED_FRAMES)


@functools.partial(jax.jit, static_argnames=("filtering", "jointly"))
def _each(images: Array, rank: Number | None, *, filtering: bool, jointly: bool = False) -> tuple:
    def one(frames: Array, rank: Number | None) -> tuple[Array | None, Array]:
        frames = jnp.moveaxis(frames, -3, 0)
        ensemble = frames.reshape(len(frames), -1)
        values, vectors = _decomposed(jax.lax.stop_gradient(ensemble))
        chosen = choose_rank(values, vectors) if rank is None else jnp.asarray(rank, int)
        if not filtering:
            return None, chosen
        kept = jnp.where(jnp.arange(len(frames))[None] >= chosen, vectors, 0)
        blood = ensembles.transformed(product(kept, kept.conj().T), ensemble)
        return jnp.moveaxis(blood.reshape(frames.shape), 0, -3), chosen

    return ensembles.for_each(one, (images,), rank, axes=images.ndim - 3 - jointly)


def _decomposed(ensemble: Ensemble) -> tuple[Float[Array, " component"], Complex[Array, "frame component"]]:
    """The singular values, falling and to a common scale, and their vectors along slow time."""
    sketch, scale = ensembles.sketch(ensemble)
    rough = jnp.linalg.eigh(sketch)[1][:, ::-1]
    gram = ensembles.gram(rough.conj().T / scale, ensemble)
    lengths = jnp.sqrt(jnp.maximum(jnp.diagonal(gram).real, 1e-30))
    shares, axes = jnp.linalg.eigh(gram / lengths[:, None] / lengths[None])
    root = lengths[:, None] * axes * jnp.sqrt(jnp.maximum(shares, 0))[None]
    turn, values, _ = jnp.linalg.svd(root)
    return values, product(rough, turn)
