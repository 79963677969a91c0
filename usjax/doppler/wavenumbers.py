"""The echoes' mean wavenumber, from the phase between neighbouring pixels of analytic images.

A Doppler shift is the product of the velocity and that wavenumber. Steering, the receive aperture and
attenuation all shorten it, and speckle changes it from place to place. Measuring it allows for them all
(Loupas et al., IEEE TUFFC 1995). Here a wavenumber is over `4π / λ`, so it is a direction of length near 1.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float

from usjax._core.arguments import Number
from usjax._core.pytree import namespace
from usjax._core.sharding import varying_like
from usjax._core.units import Values
from usjax.doppler.autocorrelation import Widths, broadly_smoothed, smoothed, widths_of
from usjax.doppler.color import phase
from usjax.geometry import AnyGrid, Grid, PolarGrid

WIDEST_STEPS = 0.6, 0.75
"""In wavelengths. Rows and columns that are further apart share too little speckle to show its phase."""
_SHORTEST, _LONGEST = 0.6, 1.25
"""Of a wavenumber. They only bound that of noise, which has none from one frame to the next."""
_BROAD = 16.0
"""In wavelengths, the width of a region that has enough speckles in one frame."""
_SPLIT = 0.9
"""Below 1, so that neither side of a beam is ever left with only noise."""


class Neighbours(NamedTuple):
    """Means of each pixel's conjugate times a neighbour in another frame, with which it shares no noise.

    Attributes:
        later, earlier: It is in the next row (side 0) or a later column (side 1), of the next frame or the
            last.
    """

    later: Complex[Array, "*transmit side z x"]
    earlier: Complex[Array, "*transmit side z x"]

    def spatial(self, lagged: Complex[Array, "*transmit z x"]) -> Complex[Array, "*transmit side z x"]:
        """Their sum without the Doppler shift that `lagged` has, which leaves the phase between pixels."""
        turn = unit(lagged)[..., None, :, :]
        return self.later * turn.conj() + self.earlier * turn


def neighbours(
    frames: Complex[Array, "frame z x"], scale: Number = 1.0, *, columns: int = 1, stride: int = 1
) -> Neighbours:
    """Those of `frames / scale`, so many `columns` apart, in the pairs that start `stride` frames apart."""

    def add(pair: Array, sums: Neighbours) -> Neighbours:
        before, after = frames[stride * pair] / scale, frames[stride * pair + 1] / scale
        return Neighbours(
            sums.later + _times_neighbours(before, after, columns),
            sums.earlier + _times_neighbours(after, before, columns),
        )

    blank, pairs = jnp.zeros((2, *frames.shape[1:]), frames.dtype), len(range(1, len(frames), stride))
    later, earlier = jax.lax.fori_loop(0, pairs, add, varying_like(Neighbours(blank, blank), frames))
    return Neighbours(later / pairs, earlier / pairs)


def pixel_steps(grid: AnyGrid, wavelength: Number) -> Float[Values, "side z x 2"]:
    """From each pixel to the next row's and to the next column's, in wavelengths."""
    xp = namespace(points := grid.points(), wavelength)
    down = xp.diff(points, axis=0, append=2 * points[-1:] - points[-2:][:1])
    across = xp.diff(points, axis=1, append=2 * points[:, -1:] - points[:, -2:][:, :1])
    return xp.stack([down, across]) / wavelength


def shows_wavenumbers(steps: Float[Values, "side z x 2"]) -> bool:
    """Whether the phase shows both parts of the wavenumber, at every pixel."""
    lengths = np.linalg.norm(steps, axis=-1)
    return all(
        each.min() > 0 and each.max() <= most for each, most in zip(lengths, WIDEST_STEPS, strict=True)
    )


def measured(
    expected: Float[Array, "*transmit #z #x 2"],
    spatial: Complex[Array, "*transmit side z x"],
    steps: Float[Array, "side z x 2"],
    widths: Widths,
) -> Float[Array, "*transmit z x 2"]:
    """The wavenumbers `k` nearest those `expected` that give `spatial` its phase, `4π k · step`."""
    return _corrected(expected, smoothed(_turned_back(spatial, expected, steps), widths), steps)


def of_image(
    image: Complex[Values, "z x"],
    expected: Float[Values, "z x 2"],
    grid: Grid | PolarGrid,
    wavelength: float,
    widest_columns: float = WIDEST_STEPS[1],
) -> Float[np.ndarray, "z x 2"]:
    """`measured`, over broad regions of one image. Columns further apart than the widest correct nothing."""
    steps = np.array(pixel_steps(grid, wavelength))
    steps[1] *= np.linalg.norm(steps[1], axis=-1, keepdims=True) <= widest_columns
    return np.asarray(_of_image(image, expected, steps, widths_of(grid, _BROAD * wavelength)))


@jax.jit
def length_along(
    found: Float[Values, "z x 2"], beams: Float[Values, "z x 2"], longest: Number = _LONGEST
) -> Float[Array, "z x"]:
    """The part of the wavenumbers along the beams. It is the Doppler velocity over the true one."""
    length = jnp.sum(found * beams, axis=-1) / jnp.maximum(jnp.linalg.norm(beams, axis=-1), 1e-6)
    return jnp.clip(length, _SHORTEST, longest)


def imbalance(
    lagged: Complex[Array, "z x"],
    products: Neighbours,
    beams: Float[Array, "z x 2"],
    steps: Float[Array, "side z x 2"],
    columns: int,
    widths: Widths,
) -> Float[Array, "z x"]:
    """What to add to the phase of `lagged`, so that the echoes from both sides of each beam count alike.

    Flow across the beam shifts one side's echoes up and the other's down. `lagged` leans to the side that
    speckle has made brighter, and to the slower side, whose spectrum is narrower. With `k` the wavenumber
    less the beam's, `whole ± odd` is the same autocorrelation with the weights `1 ± sin(4π k · step)`.
    """
    later, earlier = (_turned_back(each, beams, steps)[1] for each in products)
    beside = jnp.pad(lagged, [(0, 0), (0, columns)], mode="edge")[:, columns:]
    whole, odd = smoothed(jnp.stack([(lagged + beside) / 2, _SPLIT * (later - earlier.conj()) / 2j]), widths)
    ratio = odd / jnp.where(whole == 0, 1, whole)
    return jnp.where(_is_usable(steps)[1], (phase(1 + ratio) + phase(1 - ratio)) / 2, 0)


def unit(values: Complex[Array, "*shape"]) -> Complex[Array, "*shape"]:
    return values / abs(jnp.where(values == 0, 1, values))


@functools.partial(jax.jit, static_argnames="widths")
def _of_image(image: Array, expected: Array, steps: Array, widths: Widths) -> Array:
    image = image / jnp.maximum(abs(image).max(), jnp.finfo(image.real.dtype).tiny)
    spatial = _turned_back(_times_neighbours(image, image, 1), expected, steps)
    return _corrected(expected, broadly_smoothed(spatial, widths), steps)


def _times_neighbours(
    own: Complex[Array, "z x"], other: Complex[Array, "z x"], columns: int
) -> Complex[Array, "side z x"]:
    padded = jnp.pad(other, [(0, 1), (0, columns)])
    return own.conj()[None] * jnp.stack([padded[1:, :-columns], padded[:-1, columns:]])


def _turned_back(
    spatial: Complex[Array, "*transmit side z x"],
    expected: Float[Array, "*transmit #z #x 2"],
    steps: Float[Array, "side z x 2"],
) -> Complex[Array, "*transmit side z x"]:
    """Without the phase that the `expected` wavenumbers give."""
    return spatial * jnp.exp(-4j * jnp.pi * _dot(*jnp.broadcast_arrays(expected[..., None, :, :, :], steps)))


def _corrected(
    expected: Float[Array, "*transmit #z #x 2"],
    excess: Complex[Array, "*transmit side z x"],
    steps: Float[Array, "side z x 2"],
) -> Float[Array, "*transmit z x 2"]:
    """By the phase of the `excess`. Rows and columns are at right angles, so each corrects its own part."""
    per_radian = steps / (4 * jnp.pi * jnp.where(_is_usable(steps), _dot(steps, steps), jnp.inf))[..., None]
    return expected + jnp.multiply(*jnp.broadcast_arrays(phase(excess)[..., None], per_radian)).sum(axis=-4)


def _is_usable(steps: Float[Array, "side z x 2"]) -> Bool[Array, "side z x"]:
    squares = _dot(steps, steps)
    return (squares > 0) & (squares <= np.square(WIDEST_STEPS)[:, None, None])


def _dot(first: Float[Array, "*#shape 2"], second: Float[Array, "*#shape 2"]) -> Float[Array, "*shape"]:
    return first[..., 0] * second[..., 0] + first[..., 1] * second[..., 1]
