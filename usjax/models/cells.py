"""From an image to the cells that the networks of band gains read, and from their gains back to an image."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact, Shaped

from usjax._core.sharding import on_each_device, reshape_each
from usjax.models.bands import CELL, Bank
from usjax.models.view import View

Cells = Float[Array, "batch down across _"]
Samples = Complex[Array, "batch down across band"]
SILENCE = 1e-12  # In power, below the image's peak.
_NULL = 0.05  # Clutter's gain is (power / local mean + _NULL) ** -0.5, so this bounds it in a null.
_NEIGHBOURHOODS = ((1, 8), (5, 5), (16, 16))
"""In cells of z and x. Side lobes reach sideways, and clutter everywhere."""


def check_inputs(
    network: str, images: Shaped[Array | np.ndarray, "..."], views: Shaped[Array | np.ndarray, "..."]
) -> None:
    if images.ndim != 3 or views.shape != (len(images), len(View._fields)):
        raise ValueError(
            f"{network} takes (batch, z, x) images and a View.array() for each, not {images.shape} and "
            f"{views.shape}: usjax.load_enhancer() gives a function that makes them"
        )


@functools.partial(jax.jit, static_argnums=(2, 3))
def analysed(
    images: Shaped[Array, "batch z x"],
    views: Shaped[Array, "batch _"],
    bank: Bank,
    pixel: tuple[float, float],
) -> tuple[Samples, Float[Array, "batch 1 1"], Cells, Cells]:
    """Each image's bands divided by its peak amplitude, that peak, and the two arrays of `_features`."""

    def analyse(batch: tuple[Array, Array]) -> tuple[Array, Array, Array, Array]:
        images, views = batch
        peak = jax.lax.stop_gradient(
            jnp.maximum(jnp.abs(images.real), jnp.abs(images.imag)).max((1, 2), keepdims=True)
        )
        peak = jnp.where(peak > 0, peak, 1.0)  # Squares of a scanner's units could overflow.
        samples, extent = bank.split(images / peak), np.multiply(images.shape[1:], pixel)
        return samples, peak, *_features(samples.real**2 + samples.imag**2, views, extent)

    return on_each_device(analyse, (images, views), axes=1)


@functools.partial(jax.jit, static_argnums=2)
def synthesised(samples: Samples, clutter: Cells, bank: Bank) -> Complex[Array, "batch z x"]:
    return on_each_device(lambda batch: _smoothed(bank, *batch), (samples, clutter), axes=1)


def _smoothed(bank: Bank, samples: Samples, clutter: Cells) -> Inexact[Array, "batch z x"]:
    """The analytic image, with its envelope drawn towards the local mean by the share that is `clutter`.

    Clutter has a speckle of its own, which would pass for tissue that is not there.
    """
    power = bank.power(samples)
    mean = blur(power, (1, 1)) / blur(jnp.ones_like(power), (1, 1)) + SILENCE
    image, level, clutter = bank.join(samples), bank.at_pixels(jnp.log(mean)), bank.at_pixels(clutter)
    power_here = image.real**2 + image.imag**2
    return image * jnp.exp(-clutter / 2 * jnp.log(power_here * jnp.exp(-level) + _NULL))


def _features(power: Cells, views: Float[Array, "batch _"], extent: np.ndarray) -> tuple[Cells, Cells]:
    """The network's two inputs for each cell.

    The first is each band's log power relative to the cell's total. The second is the cell's log power
    relative to each of its `_NEIGHBOURHOODS`, and its `_position`.
    """
    power /= jax.lax.stop_gradient(power.max((1, 2, 3), keepdims=True)) + 1e-20
    total = power.mean(-1, keepdims=True)
    level = jnp.log(total + SILENCE)
    shape = (jnp.log(power + 1e-3 * total + SILENCE) - level) / 2 + 1
    z, x = (CELL * each[None, ..., None] for each in np.indices(power.shape[1:3]))
    heard = ((z < extent[0]) & (x < extent[1])) * total / (total + 10 * SILENCE)

    def around(values: Cells, cells: tuple[int, int]) -> Cells:
        return blur(heard * values, cells) / (blur(heard, cells) + 1e-6)

    references = [jnp.log(around(total, cells) + SILENCE) for cells in _NEIGHBOURHOODS]
    references.append(around(level, _NEIGHBOURHOODS[-1]))
    contrasts = [jnp.clip(level - reference, -14, 14) / 1.5 for reference in references]
    position = _position(View(*jnp.asarray(views).T[..., None, None, None]), z, x)
    return shape, jnp.concatenate(jnp.broadcast_arrays(heard, *contrasts, *position), axis=-1)


def _position(view: View, z: Array | np.ndarray, x: Array | np.ndarray) -> list[Array]:
    """Where each cell lies under the probe, as features scaled to about ±1.

    They are the sines of the directions to the array's two ends, whether the wave insonifies the cell, its
    depth, and the view's pitch, element width, number of waves, steering and spread.
    """
    z, x, half = jnp.maximum(z + view.top, 1), x + view.left, view.aperture / 2
    return [
        *((x + end) / jnp.hypot(x + end, z) for end in (half, -half)),
        jnp.tanh((half - jnp.abs(x - z * jnp.tan(view.steering))) / jnp.sqrt(z)),
        jnp.log(jnp.minimum(z, 200) / 60),
        2 * jnp.log(view.pitch),
        5 * (jnp.clip(view.width / view.pitch, 0.75, 0.97) - 0.86),
        jnp.log(view.waves),
        jnp.multiply(5, view.steering),
        jnp.multiply(8, view.spread),
    ]


def blur(values: Cells, cells: tuple[float, float]) -> Cells:
    """A sum under a Gaussian of so many cells in z and x."""
    for axis, sigma in enumerate(cells, 1):
        steps = jnp.arange(values.shape[axis], dtype=values.dtype) / sigma
        weights = jnp.exp(-0.5 * jnp.minimum(jnp.subtract.outer(steps, steps) ** 2, 80))
        values = jnp.moveaxis(jnp.tensordot(values, weights, (axis, 0), precision="highest"), -1, axis)
    return values


def folded(x: Cells) -> Float[Array, "batch _ _ _"]:
    """Halve the rows and columns, moving each block of 2 × 2 cells into the channels."""
    _, rows, columns, _ = x.shape
    down, across = rows // 2, columns // 2
    return reshape_each(reshape_each(x, down, 2, across, -1).swapaxes(2, 3), down, across, -1)


def unfolded(x: Cells) -> Float[Array, "batch _ _ _"]:
    _, rows, columns, _ = x.shape
    return reshape_each(reshape_each(x, rows, columns, 2, -1).swapaxes(2, 3), 2 * rows, 2 * columns, -1)


def interpolated(x: Cells) -> Float[Array, "batch _ _ _"]:
    """Double the rows and columns bilinearly. Unlike `unfolded`, it cannot draw a lattice of its own."""
    _, rows, columns, _ = x.shape
    padded = jnp.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)])
    down = [0.75 * padded[:, 1:-1] + 0.25 * padded[:, side : side + rows] for side in (0, 2)]
    corners = [
        0.75 * each[:, :, 1:-1] + 0.25 * each[:, :, side : side + columns] for each in down for side in (0, 2)
    ]
    return unfolded(jnp.concatenate(corners, axis=-1))
