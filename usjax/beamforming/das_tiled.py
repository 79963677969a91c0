"""Delay-and-sum in the order that suits a CPU: a few elements at a time, onto tiles that stay in the cache.

The table has the frames innermost, as lanes, so that each delay is computed once for all of them. Elements
are Python lists, which XLA computes where they are used. It would store whatever had an axis of elements.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax._core.numerics import added, take
from usjax._core.platforms import isolated
from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Apodization
from usjax.beamforming.echo import Leg, Setup, echo, receive_leg, some_channels, some_elements, transmit_leg
from usjax.beamforming.frames import in_batches, slots
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.upsampling import Upsampling
from usjax.geometry import FocusedWaves

FRAMES, _WAVES, _ELEMENTS = 32, 16, 8
"""The most whose upsampled signals are held at once."""


def images(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    setup: Setup,
) -> Inexact[Array, "frame row column"]:
    """The sum of the echoes over waves and elements."""
    table = _ELEMENTS * min(channels.shape[1], _WAVES) * setup.upsampling.fine
    frames = min(FRAMES, setup.tuning.scratch // max(table, points[..., 0].size))
    return in_batches(functools.partial(_images, acquisition, points, setup), channels, frames)


def delayed_signals(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    setup: Setup,
) -> Complex[Array, "element point"]:
    """The sum of the echoes over waves alone."""

    def delay_group(elements: Int[Array, " member"]) -> Complex[Array, "member point"]:
        legs = _receive_legs(some_elements(acquisition, elements), None, points)

        @jax.checkpoint
        def add_waves(total: Array, waves: Int[Array, " wave"]) -> tuple[Array, None]:
            signals, part = some_channels(channels[None], acquisition, waves, elements)
            step = _wave_adder(_table(signals, part, setup), setup, part, points, legs, jnp.stack)
            return jax.lax.fori_loop(0, len(waves), step, total), None

        blank = varying_like(jnp.zeros((len(elements), len(points), 2), channels.real.dtype), channels)
        total, _ = jax.lax.scan(add_waves, blank, slots(len(channels), _WAVES))
        return jax.lax.complex(total[..., 0], total[..., 1])

    count = acquisition.probe.elements
    return jax.lax.map(delay_group, slots(count, _ELEMENTS)).reshape(-1, len(points))[:count]


def _images(
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    setup: Setup,
    channels: Inexact[Array, "frame transmit element sample"],
) -> Inexact[Array, "frame row column"]:
    """Tiles outside the aperture or the beam are skipped, so they are tall and narrow as those are."""
    assert setup.aperture is not None
    aperture, lanes = setup.aperture, len(channels) * (1 + setup.analytic)
    beams = acquisition.transmits if isinstance(acquisition.transmits, FocusedWaves) else None
    pixels = 2**12 if beams or aperture.f_number else max(2**12, 2**15 // lanes)
    tiling = Tiling.of(points.shape[:2], pixels, aspect=0.4)
    tiles = tiling.split(points)
    apodization, corners = aperture.apodization(acquisition), _corners(tiles)
    insonified = _insonified(tiles, beams, acquisition.wavelength) if beams else None

    @jax.checkpoint
    def add_piece(image: Array, piece: tuple[Array, Array]) -> tuple[Array, None]:
        waves, elements = piece
        signals, part = some_channels(channels, acquisition, waves, elements)
        table, needed = _table(signals, part, setup), aperture.may_see(part.probe, corners)
        if insonified is not None:
            reached = jnp.take(insonified, waves, 1, mode="fill", fill_value=False)
            needed &= reached.any(axis=1)

        @jax.checkpoint
        def sum_tile(tile: Int[Array, ""]) -> Float[Array, "pixel lane"]:
            legs = _receive_legs(part, apodization, tiles[tile])
            step, total = _wave_adder(table, setup, part, tiles[tile], legs, added), jnp.zeros_like(image[0])
            if insonified is None:
                return jax.lax.fori_loop(0, len(waves), step, total)
            return where_needed(step, reached[tile], total)

        def add_tile(tile: Int[Array, ""], image: Array) -> Array:
            return image.at[tile].add(isolated(sum_tile, tile))

        return where_needed(add_tile, needed, image), None

    waves, groups = slots(channels.shape[1], _WAVES), slots(channels.shape[2], _ELEMENTS)
    pieces = np.repeat(waves, len(groups), axis=0), np.tile(groups, (len(waves), 1))
    blank = varying_like(jnp.zeros((*tiles.shape[:2], lanes), channels.real.dtype), channels)
    planes = jnp.moveaxis(tiling.join(jax.lax.scan(add_piece, blank, pieces)[0]), -1, 0)
    return jax.lax.complex(*jnp.split(planes, 2)) if setup.analytic else planes


def _table(
    signals: Inexact[Array, "frame wave member sample"], acquisition: Acquisition, setup: Setup
) -> Float[Array, "row lane"]:
    """The lanes are the frames' real parts and then, for analytic images, their imaginary parts."""
    table = setup.upsampling.table(signals, acquisition)
    parts = jnp.concatenate([table.real, table.imag]) if setup.analytic else table.real
    return parts.reshape(len(parts), -1).T


def _corners(tiles: Float[Array, "tile pixel 2"]) -> Float[Array, "tile 4 2"]:
    """Of the box around each tile."""
    low, high = tiles.min(axis=1, keepdims=True), tiles.max(axis=1, keepdims=True)
    return jnp.where(np.indices((2, 2), bool).reshape(1, 2, 4).mT, high, low)


def _insonified(
    tiles: Float[Array, "tile pixel 2"], waves: FocusedWaves, wavelength: Float[Array, ""]
) -> Bool[Array, "tile transmit"]:
    """Whether each beam reaches any pixel of each tile."""
    return jax.lax.map(lambda points: waves.coverage(points, wavelength).any(axis=1), tiles)


def _receive_legs(
    acquisition: Acquisition, apodization: Apodization | None, points: Float[Array, "point 2"]
) -> list[Leg]:
    x, z = isolated(lambda: (points[:, 0], points[:, 1]))
    leg = jax.jit(functools.partial(receive_leg, acquisition, apodization), inline=True)  # Traced once.
    elements = zip(acquisition.probe.positions, acquisition.probe.normals, strict=True)
    return [leg(position, normal, x, z) for position, normal in elements]


def _wave_adder(
    table: Float[Array, "row lane"],
    setup: Setup,
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    receive: list[Leg],
    merge: Callable[[list[Array]], Array],
) -> Callable[[Array, Array], Array]:
    """A loop's step, which adds the `merge` of the elements' echoes of one wave."""

    @jax.checkpoint
    def add_wave(index: Int[Array, ""], total: Array) -> Array:
        transmits, start_time = jax.tree.map(
            lambda leaf: leaf[index][None], (acquisition.transmits, acquisition.start_times)
        )
        wave = acquisition.replace(transmits=transmits, start_time=start_time)
        transmit = isolated(lambda: jax.tree.map(lambda leaf: leaf[0], transmit_leg(wave, points)))
        first = index * len(receive)
        return total + merge(
            [_echo(table, setup.upsampling, first + n, transmit, leg) for n, leg in enumerate(receive)]
        )

    return add_wave


@functools.partial(jax.jit, static_argnums=1, inline=True)  # Traced once for all elements.
def _echo(
    table: Float[Array, "row lane"], upsampling: Upsampling, channel: Int[Array, ""], *legs: Leg
) -> Float[Array, "point lane"]:
    def read(row: Int[Array, " point"], taps: list[Float[Array, " point"]]) -> Float[Array, "point lane"]:
        return added(tap[:, None] * take(table, row + n) for n, tap in enumerate(taps))

    return echo(read, upsampling, channel, *legs)
