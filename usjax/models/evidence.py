"""What `LobeNet` reads beside the bands' levels, to tell a true echo from an artefact."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Shaped

from usjax._core.numerics import added
from usjax._core.sharding import on_each_device
from usjax.models.bands import CELL, DIRECTIONS, FREQUENCIES, KX, KZ
from usjax.models.cells import SILENCE, Cells, Samples, blur
from usjax.models.lobes import twin_of
from usjax.models.view import View

Blocks = Float[Array, "batch row column _"]
"""Values for blocks of 2 × 2 cells."""
_BLOCK = 2 * CELL
_MIDDLE = DIRECTIONS // 2
_COLUMNS = [*range(_MIDDLE + 1), *range(_MIDDLE, DIRECTIONS)]
"""The directions whose twins are looked up. The middle one has a twin to each side."""
_SIDES = np.repeat([-1.0, 1.0], _MIDDLE + 1)
_ROWS = slice(0, 3)
"""The frequencies whose twins are looked up. The highest band holds little."""

_LAGS = (0, 1), (0, 2), (1, 0), (2, 0), (1, 1), (1, -1)
"""In frequency and in direction. The echo of a tilted needle lies along a diagonal."""


class Evidence(NamedTuple):
    """
    Attributes:
        recorded: 1 for a cell inside the image that is not blanked, and otherwise 0.
        focus: How far each cell's bands are in step. See `_focus`.
        afar: For blocks of 2 × 2 cells, the echoes' band at that depth and the levels at each band's twin.
    """

    recorded: Float[Array, "batch down across 1"]
    focus: Cells
    afar: Blocks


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
        bands = samples.reshape(*samples.shape[:3], 2, FREQUENCIES, DIRECTIONS)
        power = (bands.real**2 + bands.imag**2).mean(3)
        unit = jax.lax.stop_gradient(power.max((1, 2, 3, 4), keepdims=True)) + 1e-20
        power, inside = halved(power / unit), halved(recorded)
        afar = jnp.concatenate([_echo_band(power, inside), _twins(power, inside, views)], axis=-1)
        return Evidence(recorded, _focus(bands / jnp.sqrt(unit[..., None])), afar)

    return on_each_device(gather, (images, views, samples), axes=1)


def halved(values: Float[Array, "batch down across ..."]) -> Float[Array, "batch row column ..."]:
    """The mean of each block of 2 × 2."""
    return added(values[:, row::2, column::2] for row in (0, 1) for column in (0, 1)) / 4


def _recorded(
    images: Shaped[Array, "batch z x"], cells: tuple[int, ...], pixel: tuple[float, float]
) -> Float[Array, "batch down across 1"]:
    """Three rows of each cell are read, since one sample of an echo may be 0 by chance."""
    rows = ((np.arange(cells[0])[:, None] + [0, 0.25, 0.55]) * CELL / pixel[0]).astype(int)
    columns = (np.arange(cells[1]) * CELL / pixel[1]).astype(int)
    inside = np.outer(rows[:, 0] < images.shape[1], columns < images.shape[2])
    some = images[:, np.minimum(rows, images.shape[1] - 1)][..., np.minimum(columns, images.shape[2] - 1)]
    return ((some != 0).any(axis=2) & inside[None]).astype(images.real.dtype)[..., None]


def _focus(bands: Shaped[Array, "batch down across 2 frequency direction"]) -> Cells:
    """The coherence of bands that are `_LAGS` apart, for both rows of each cell.

    A focused echo's phase changes by the same step from each band to the next. A smeared lobe's does not.
    """
    flat = bands.reshape(*bands.shape[:4], -1)
    real, imag = flat.real, flat.imag  # A CPU vectorises these, and not complex numbers.
    total, found = (real**2 + imag**2).sum(-1) + SILENCE, []
    for lag in (DIRECTIONS * frequencies + directions for frequencies, directions in _LAGS):
        a, b, c, d = real[..., lag:], imag[..., lag:], real[..., :-lag], imag[..., :-lag]
        cosine, sine = (a * c + b * d).sum(-1) / total, (b * c - a * d).sum(-1) / total
        found.append(4 * jnp.sqrt(cosine**2 + sine**2 + 1e-6) - 1)
    return jnp.concatenate(found, axis=-1)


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


def _twins(
    power: Float[Array, "batch row column frequency direction"],
    inside: Blocks,
    views: Float[Array, "batch _"],
) -> Blocks:
    """For each band, how bright a grating lobe from its twin would be, relative to the block's own level.

    A lobe holds the same echo as its source, so only the other bands can say which of the two is real. Hence
    there are two levels of the twin: of all its bands, and of its middle direction, which lobes seldom reach.
    """
    total, straight = power.sum((3, 4)), 3 * power[..., _MIDDLE].sum(3)
    levels = jnp.log(_around(jnp.stack([total, straight], axis=-1), inside, (1.5, 2)) + SILENCE)
    table = jnp.concatenate([levels, inside], axis=-1)

    def look_up(
        table: Float[Array, "row column 3"], view: Float[Array, " _"]
    ) -> Float[Array, "row column _"]:
        known, shape = View(*view), table.shape[:2]
        top, left = known.top + 0.75 * CELL, known.left + 0.5 * CELL  # The first block's middle.
        row, column = np.indices(shape, np.float32)[..., None]
        Kx, Kz, side = (np.ravel(each)[None, None] for each in _wavenumbers())
        twin = twin_of(known, left + _BLOCK * column, jnp.maximum(top + _BLOCK * row, 1), Kx, Kz, side)
        row, column = (twin.z - top) / _BLOCK, (twin.x - left) / _BLOCK
        nearest = [
            jnp.clip(jnp.rint(at).astype(int), 0, n - 1) for at, n in zip((row, column), shape, strict=True)
        ]
        there = table.reshape(-1, 3).at[nearest[0] * shape[1] + nearest[1]].get(mode="promise_in_bounds")
        in_sight = (jnp.abs(row - nearest[0]) < 2) & (jnp.abs(column - nearest[1]) < 2) & (there[..., 2] > 0)
        exists = twin.is_received & (twin.directivity > 0)
        response = 2 * jnp.log(twin.directivity + 0.03) - table[..., :1]
        lobes = [(exists & in_sight) * (jnp.clip(there[..., n] + response, -8, 8) + 4) / 3 for n in (0, 1)]
        return jnp.concatenate([*lobes, exists * jnp.where(in_sight, 1.0, -1.0)], axis=-1)

    return jax.vmap(look_up)(table, jnp.asarray(views))


def _wavenumbers() -> list[np.ndarray]:
    """Kx, Kz and the side of each twin that is looked up."""
    return list(np.broadcast_arrays(KX[_ROWS, _COLUMNS], KZ[_ROWS, _COLUMNS], _SIDES))


def _around(values: Blocks, inside: Blocks, blocks: tuple[float, float]) -> Blocks:
    """The mean of the recorded blocks, under a Gaussian of so many in z and x."""
    return blur(inside * values, blocks) / (blur(inside, blocks) + 1e-6)
