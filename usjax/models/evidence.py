"""What `LobeNet` reads beside the bands' levels, to tell a true echo from an artefact."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax._core.numerics import added
from usjax._core.platforms import isolated
from usjax._core.sharding import on_each_device
from usjax.models.bands import CELL, DIRECTIONS, FREQUENCIES, KX, KZ
from usjax.models.cells import SILENCE, Cells, Samples, blur
from usjax.models.lobes import Blocks, Twins, twins_of

_LAGS = (0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (1, -1)
"""In frequency and in direction. The echo of a tilted needle lies along a diagonal."""
_BANDS = FREQUENCIES * DIRECTIONS
_Part = Float[Array, "batch down across 2 band"]
"""The real or imaginary part of both rows of each cell. A CPU vectorises these, and not complex numbers."""


class Evidence(NamedTuple):
    """All but the first two are for blocks of 2 × 2 cells.

    Attributes:
        recorded: 1 for a cell inside the image that is not blanked, and otherwise 0.
        focus: How far each cell's bands are in step. See `_focus`.
        spectrum: The echoes' band at that depth, and where in each band the block's own echo lies.
        levels: The log power of all bands, and of the middle direction, which grating lobes seldom reach.
        twins: Where each band's grating lobe would come from.
    """

    recorded: Float[Array, "batch down across 1"]
    focus: Cells
    spectrum: Blocks
    levels: Float[Array, "batch row column 2"]
    twins: Twins


@functools.partial(jax.jit, static_argnames="pixel")
def evidence_of(
    images: Shaped[Array, "batch z x"],
    views: Shaped[Array, "batch _"],
    samples: Samples,
    pixel: tuple[float, float],
) -> Evidence:
    def gather(batch: tuple[Array, Array, Array]) -> Evidence:
        images, views, samples = batch
        recorded = _recorded(images, samples.shape[1:3], pixel)
        unit = jax.lax.rsqrt((samples.real**2 + samples.imag**2).max((1, 2, 3), keepdims=True) + 1e-20)
        shape = (*samples.shape[:3], 2, _BANDS)
        real, imag = isolated(lambda: [(part * unit).reshape(shape) for part in (samples.real, samples.imag)])
        power, inside = _block_means(real**2 + imag**2), _halved(recorded)
        bands = power.reshape(*power.shape[:3], FREQUENCIES, DIRECTIONS)
        levels = jnp.stack([power.sum(3), 3 * bands[..., DIRECTIONS // 2].sum(3)], axis=-1)
        Kx, Kz, steps = _wavenumbers(real, imag, power)
        return Evidence(
            recorded,
            _focus(real, imag),
            jnp.concatenate([_echo_band(bands, inside), steps], axis=-1),
            jnp.log(_around(levels, inside, (1, 1.3)) + SILENCE),
            twins_of(views, Kx, Kz, inside),
        )

    return jax.lax.stop_gradient(on_each_device(gather, (images, views, samples), axes=1))


def _halved(values: Float[Array, "batch down across ..."]) -> Float[Array, "batch row column ..."]:
    """The mean of each block of 2 × 2."""
    return added(values[:, row::2, column::2] for row in (0, 1) for column in (0, 1)) / 4


def _block_means(values: _Part) -> Blocks:
    return _halved(values[:, :, :, 0] + values[:, :, :, 1]) / 2


def _recorded(
    images: Shaped[Array, "batch z x"], cells: tuple[int, ...], pixel: tuple[float, float]
) -> Float[Array, "batch down across 1"]:
    """Three rows of each cell are read, since one sample of an echo may be 0 by chance."""
    rows = ((np.arange(cells[0])[:, None] + [0, 0.25, 0.55]) * CELL / pixel[0]).astype(int)
    columns = (np.arange(cells[1]) * CELL / pixel[1]).astype(int)
    inside = np.outer(rows[:, 0] < images.shape[1], columns < images.shape[2])
    some = images[:, np.minimum(rows, images.shape[1] - 1)][..., np.minimum(columns, images.shape[2] - 1)]
    return ((some != 0).any(axis=2) & inside[None]).astype(images.real.dtype)[..., None]


def _focus(real: _Part, imag: _Part) -> Cells:
    """The coherence of bands that are `_LAGS` apart, for both rows of each cell.

    A focused echo's phase changes by the same step from each band to the next. A smeared lobe's does not.
    The correlations come from the power of a transform along the bands, which takes only matrix products.
    """
    lags = np.array([0, *(DIRECTIONS * frequencies + directions for frequencies, directions in _LAGS)])
    count = _BANDS + lags.max()
    angles = 2 * np.pi * np.arange(count) / count

    def product(values: Array, wave: np.ufunc, steps: np.ndarray, axes: tuple[int, int] = (0, 1)) -> Array:
        matrix = wave(np.outer(steps, angles)).transpose(axes).astype(np.float32)
        return jnp.matmul(values, matrix, precision="highest")

    bands = np.arange(_BANDS)
    power = (product(real, np.cos, bands) + product(imag, np.sin, bands)) ** 2
    power += (product(imag, np.cos, bands) - product(real, np.sin, bands)) ** 2
    cosine, sine = (product(power, wave, lags, (1, 0)) / count for wave in (np.cos, np.sin))
    total = cosine[..., :1] + SILENCE
    coherence = jnp.sqrt((cosine[..., 1:] / total) ** 2 + (sine[..., 1:] / total) ** 2 + 1e-6)
    return jax.lax.collapse(4 * coherence - 1, 3)


def _wavenumbers(real: _Part, imag: _Part, power: Blocks) -> tuple[Blocks, Blocks, Blocks]:
    """The mean Kx and Kz in each band about each block, from the step in phase between its samples.

    Third are those steps' correlations. A lobe holds one frequency at each place, and a mirror one angle.
    """

    def step(before: tuple[slice | int, ...], after: tuple[slice | int, ...]) -> list[Array]:
        # The middle of a band turns half a cycle from each sample to the next.
        a, b, c, d = real[after], imag[after], real[before], imag[before]
        return [-(a * c + b * d), a * d - b * c]

    every = slice(None)
    across = step((every, every, slice(0, None, 2)), (every, every, slice(1, None, 2)))
    across = [added(part[:, row::2, :, half] for row in (0, 1) for half in (0, 1)) / 4 for part in across]
    down = [_halved(part) for part in step((every, every, every, 0), (every, every, every, 1))]
    *parts, power = isolated(lambda: [_nearby(each) for each in (*across, *down, power)])
    Kx, Kz = (jnp.arctan2(sine, cosine) / np.pi for cosine, sine in (parts[:2], parts[2:]))
    floor = power + 0.01 * power.sum(-1, keepdims=True) + SILENCE
    centres = [jax.lax.broadcast_to_rank(each.ravel().astype(np.float32), 4) for each in (KX, KZ)]
    steps = jnp.concatenate([2 * part / floor for part in parts], axis=-1)
    return centres[0] + Kx / (2 * CELL), centres[1] + Kz / CELL, steps


def _nearby(values: Blocks) -> Blocks:
    """The sum over each block and its eight neighbours."""
    padded = jnp.pad(values, [(0, 0), (1, 1), (1, 1), (0, 0)])
    rows = padded[:, :-2] + padded[:, 1:-1] + padded[:, 2:]
    return rows[:, :, :-2] + rows[:, :, 1:-1] + rows[:, :, 2:]


def _echo_band(power: Float[Array, "batch row column frequency direction"], inside: Blocks) -> Blocks:
    """Which frequencies and directions hold the echoes at each depth, and how bright that depth is.

    So the network needs no true centre frequency, pulse length or F-number.
    """
    total = power.sum((3, 4))[..., None] + SILENCE
    shares = jnp.concatenate([power.sum(4), power.sum(3)], axis=-1) / total
    spectrum = jnp.log(_around(shares, inside, (4, 24)) + 1e-3) / 1.5 + 1.5
    level = jnp.log(total)
    references = jnp.log(_around(total, inside, (1, 20)) + SILENCE), _around(level, inside, (24, 24))
    return jnp.concatenate([spectrum, *(jnp.clip(level - each, -14, 14) / 2 for each in references)], axis=-1)


def _around(values: Blocks, inside: Blocks, blocks: tuple[float, float]) -> Blocks:
    """The mean of the recorded blocks, under a Gaussian of so many in z and x."""
    return blur(inside * values, blocks) / (blur(inside, blocks) + 1e-6)
