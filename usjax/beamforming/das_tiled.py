"""Delay-and-sum in the order that suits a CPU: a few elements at a time, onto tiles that stay in the cache.

The table has the frames innermost, as lanes, so that each delay is computed once for all of them. Elements
are Python lists, which XLA computes where they are used. It would store whatever had an axis of elements.
"""

import functools
from collections.abc import Callable
from typing import TypeVar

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
from usjax.beamforming.echo import Leg, Setup, echo, receive_leg, some_channels, some_waves, transmit_leg
from usjax.beamforming.frames import in_batches, slots
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.upsampling import Upsampling

T = TypeVar("T")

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
    count, groups, batches = (
        channels.shape[1],
        slots(channels.shape[1], _ELEMENTS),
        slots(len(channels), _WAVES),
    )
    blank = varying_like(jnp.zeros((groups.shape[1], len(points), 2), channels.real.dtype), channels)

    @jax.checkpoint
    def sum_waves(waves: Int[Array, " wave"]) -> Float[Array, "group member point 2"]:
        transmit = isolated(lambda: transmit_leg(some_waves(acquisition, waves), points))

        @jax.checkpoint
        def sum_group(elements: Int[Array, " member"]) -> Float[Array, "member point 2"]:
            signals, part = some_channels(channels[None], acquisition, waves, elements)
            table, legs = _table(signals, part, setup), _receive_legs(part, None, points)
            step = _wave_adder(
                table, setup, lambda wave: isolated(lambda: _pick(transmit, wave)), legs, jnp.stack
            )
            if transmit.weight is None:
                return isolated(lambda: jax.lax.fori_loop(0, len(waves), step, jnp.zeros_like(blank)))
            return where_needed(step, transmit.weight.any(axis=1), blank)

        every_group = functools.partial(jax.lax.map, sum_group, groups)
        if transmit.weight is None:
            return every_group()
        return jax.lax.cond(transmit.weight.any(), every_group, lambda: jnp.stack([blank] * len(groups)))

    if len(batches) == 1:
        total = sum_waves(jnp.asarray(batches[0]))
    else:
        total = jax.lax.scan(
            lambda total, waves: (total + sum_waves(waves), None), jnp.stack([blank] * len(groups)), batches
        )[0]
    return jax.lax.complex(total[..., 0], total[..., 1]).reshape(-1, len(points))[:count]


def _images(
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    setup: Setup,
    channels: Inexact[Array, "frame transmit element sample"],
) -> Inexact[Array, "frame row column"]:
    """Tiles outside the aperture or the beam are skipped, so they are tall and narrow as those are."""
    assert setup.aperture is not None
    aperture, lanes = setup.aperture, len(channels) * (1 + setup.analytic)
    beams = not acquisition.transmits.count_everywhere
    pixels = 2**11 if beams else 2**12 if aperture.f_number else max(2**12, 2**15 // lanes)
    tiling = Tiling.of(points.shape[:2], pixels, aspect=0.1 if beams else 0.4)
    tiles = tiling.split(points)
    apodization, corners = aperture.apodization(acquisition), _corners(tiles)
    steering = aperture.steering(acquisition, tiles)
    extremes = None if steering is None else jnp.stack([steering.min(axis=1), steering.max(axis=1)])

    @jax.checkpoint
    def add_waves(image: Array, waves: Int[Array, " wave"]) -> tuple[Array, None]:
        batch = some_waves(acquisition, waves)
        stored, insonified = _beam_legs(batch, tiles) if beams else (None, None)

        @jax.checkpoint
        def add_elements(image: Array, elements: Int[Array, " member"]) -> tuple[Array, None]:
            signals, part = some_channels(channels, acquisition, waves, elements)
            table, needed = _table(signals, part, setup), aperture.may_see(part.probe, corners, extremes)
            if insonified is not None:
                reached = insonified & _listening(acquisition, waves, elements)[None]
                needed &= reached.any(axis=1)

            @jax.checkpoint
            def sum_tile(tile: Int[Array, ""]) -> Float[Array, "pixel lane"]:
                def transmit(wave: Int[Array, ""]) -> Leg:
                    if stored is not None:
                        return isolated(lambda: _pick(stored, (tile, wave)))
                    return isolated(lambda: _pick(transmit_leg(_one_wave(batch, wave), place), 0))

                place = tiles[tile]
                legs = _receive_legs(part, apodization, place, _pick(steering, tile))
                step, total = _wave_adder(table, setup, transmit, legs, added), jnp.zeros_like(image[0])
                if insonified is None:
                    return jax.lax.fori_loop(0, len(waves), step, total)
                return where_needed(step, reached[tile], total)

            def add_tile(tile: Int[Array, ""], image: Array) -> Array:
                return image.at[tile].add(isolated(sum_tile, tile))

            return where_needed(add_tile, needed, image), None

        return jax.lax.scan(add_elements, image, slots(channels.shape[2], _ELEMENTS))[0], None

    most = min(_WAVES, 2 * setup.tuning.scratch // tiles[..., 0].size) if beams else _WAVES
    blank = varying_like(jnp.zeros((*tiles.shape[:2], lanes), channels.real.dtype), channels)
    image, _ = jax.lax.scan(add_waves, blank, slots(channels.shape[1], most))
    planes = jnp.moveaxis(tiling.join(image), -1, 0)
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


def _beam_legs(
    acquisition: Acquisition, tiles: Float[Array, "tile pixel 2"]
) -> tuple[Leg, Bool[Array, "tile wave"]]:
    """Transmit legs as `(tile, wave, pixel)`, and whether each beam reaches any pixel of each tile.

    A beam's leg takes as long as several echoes, so it is stored for all the elements to use.
    """

    @jax.checkpoint
    def one_tile(points: Float[Array, "pixel 2"]) -> tuple[Leg, Array]:
        points = isolated(lambda: points.T).T
        weight = isolated(lambda: transmit_leg(acquisition, points).weight)
        assert weight is not None
        reached = weight.any(axis=1)
        delay = jax.lax.cond(
            reached.any(), lambda: transmit_leg(acquisition, points).delay, lambda: jnp.zeros_like(weight)
        )
        return Leg(delay, weight), reached

    return jax.lax.map(one_tile, tiles)


def _listening(
    acquisition: Acquisition, waves: Int[Array, " wave"], elements: Int[Array, " member"]
) -> Bool[Array, " wave"]:
    """Whether any of the elements listened to each wave. None did to those past the end."""
    if acquisition.receive_apertures is None:
        return waves < len(acquisition.transmits)
    listened = jnp.asarray(acquisition.receive_apertures).at[waves[:, None], elements[None]]
    return listened.get(mode="fill", fill_value=False).any(axis=1)


def _one_wave(acquisition: Acquisition, index: Int[Array, ""]) -> Acquisition:
    transmits, start_time = jax.tree.map(
        lambda leaf: leaf[index][None], (acquisition.transmits, acquisition.start_times)
    )
    return acquisition.replace(transmits=transmits, start_time=start_time)


def _pick(tree: T, index: object) -> T:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _receive_legs(
    acquisition: Acquisition,
    apodization: Apodization | None,
    points: Float[Array, "point 2"],
    steering: Float[Array, " point"] | None = None,
) -> list[Leg]:
    x, z, steering = isolated(lambda: (points[:, 0], points[:, 1], steering))
    leg = jax.jit(functools.partial(receive_leg, acquisition, apodization), inline=True)  # Traced once.
    elements = zip(acquisition.probe.positions, acquisition.probe.normals, strict=True)
    return [leg(position, normal, x, z, steering) for position, normal in elements]


def _wave_adder(
    table: Float[Array, "row lane"],
    setup: Setup,
    transmit_of: Callable[[Array], Leg],
    receive: list[Leg],
    merge: Callable[[list[Array]], Array],
) -> Callable[[Array, Array], Array]:
    """A loop's step, which adds the `merge` of the elements' echoes of one wave."""

    @jax.checkpoint
    def add_wave(index: Int[Array, ""], total: Array) -> Array:
        transmit = transmit_of(index)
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
        if table.shape[1] == 1:  # A fifth quicker with no axis of lanes.
            return added(tap * take(table[:, 0], row + n) for n, tap in enumerate(taps))[:, None]
        return added(tap[:, None] * take(table, row + n) for n, tap in enumerate(taps))

    return echo(read, upsampling, channel, *legs)
