"""Delay-and-sum, for any probe, transmit and grid.

Elements are taken a few at a time. Their signals are upsampled into a table with the frames innermost, so
that each delay is computed once for all frames.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax._core.platforms import isolated
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture, bearing
from usjax.beamforming.frames import in_batches, slots
from usjax.beamforming.numerics import take
from usjax.beamforming.tiles import Tiling, where_needed
from usjax.beamforming.tuning import Tuning
from usjax.beamforming.upsampling import Upsampling
from usjax.geometry import FocusedWaves, Probe
from usjax.quantities import Values

_FRAMES = 32
_WAVES = 16
"""Transmits whose upsampled signals are held at once."""


def delay_and_sum(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    points: Float[Values, "row column 2"],
    aperture: Aperture,
    tuning: Tuning,
    *,
    analytic: bool,
) -> Inexact[Array, "frame row column"]:
    """The weighted sum over transmits and elements, for a bounded number of frames at a time."""
    pixels, samples = math.prod(points.shape[:2]), channels.shape[-1]
    _, upsampling = quickest(acquisition, samples, pixels, aperture, tuning, loop=len(channels) > 1)
    table = tuning.elements * min(channels.shape[1], _WAVES) * upsampling.fine
    kernel = functools.partial(_sum, acquisition, points, aperture, upsampling, tuning, analytic)
    return in_batches(kernel, channels, min(_FRAMES, tuning.scratch // max(table, pixels)))


def quickest(
    acquisition: Acquisition, samples: int, pixels: int, aperture: Aperture, tuning: Tuning, *, loop: bool
) -> tuple[float, Upsampling]:
    """The better way to upsample, and the nanoseconds that one frame's channel then takes on a CPU.

    Every `loop` of several frames counts as a long one, so that the pieces of a recording agree exactly.
    """
    frames = np.clip(tuning.scratch // pixels, 1, _FRAMES // 2 if loop else 1)
    focused = isinstance(acquisition.transmits, FocusedWaves)
    reads = pixels * (0.5 if aperture.f_number else 1) * (0.3 if focused else 1)
    per_tap = 0.35 / frames**0.5  # Frames share the delays and fill the vector registers.
    options = (Upsampling.of(acquisition, samples, spline) for spline in tuning.splines)
    return min((float(per_tap * option.spline.taps * reads + 4 * option.fine), option) for option in options)


def _sum(
    acquisition: Acquisition,
    points: Float[Values, "row column 2"],
    aperture: Aperture,
    upsampling: Upsampling,
    tuning: Tuning,
    analytic: bool,
    channels: Inexact[Array, "frame transmit element sample"],
) -> Inexact[Array, "frame row column"]:
    """Tiles outside the aperture or the beam are skipped, so they are tall and narrow as those are."""
    lanes, shape = len(channels) * (1 + analytic), points.shape[:2]
    focused = isinstance(acquisition.transmits, FocusedWaves)
    pixels = 2**12 if focused or aperture.f_number else max(2**12, 2**15 // lanes)
    tiling = Tiling.of(shape, pixels if tuning.tiled else math.prod(shape), aspect=0.4)
    tiles = tiling.split(jnp.asarray(points))
    weight = aperture.weight(acquisition)
    reached = _reached(tiles, acquisition) if focused and tuning.tiled else None
    corners = _corners(tiles)

    @jax.checkpoint
    def add_piece(image: Array, piece: tuple[Array, Array]) -> tuple[Array, None]:
        waves, group = piece
        signals, part = _piece(channels, acquisition, waves, group)
        table = upsampling.table(signals, part, analytic)
        lit = None if reached is None else jnp.take(reached, waves, 1, mode="fill", fill_value=False)

        @jax.checkpoint
        def sum_tile(tile: Any) -> Array:
            total = jnp.zeros_like(image[0])
            paths = _return_paths(tiles[tile], part.probe, weight)
            step = _wave_adder(table, upsampling, part, tiles[tile], paths, sum)
            if lit is None:
                return jax.lax.fori_loop(0, len(waves), step, total, unroll=tuning.waves)
            return where_needed(step, lit[tile], total)

        def add_tile(tile: Any, image: Array) -> Array:
            return image.at[tile].add(isolated(sum_tile, tile))

        if not tuning.tiled:
            return add_tile(0, image), None
        seen = aperture.may_see(part.probe, corners)
        return where_needed(add_tile, seen if lit is None else seen & lit.any(axis=1), image), None

    waves, groups = slots(channels.shape[1], _WAVES), slots(channels.shape[2], tuning.elements)
    pieces = np.repeat(waves, len(groups), axis=0), np.tile(groups, (len(waves), 1))
    image, _ = jax.lax.scan(add_piece, jnp.zeros((*tiles.shape[:2], lanes), channels.real.dtype), pieces)
    planes = jnp.moveaxis(tiling.join(image), -1, 0)
    return jax.lax.complex(*jnp.split(planes, 2)) if analytic else planes


def delayed_signals(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    aperture: Aperture,
    tuning: Tuning,
) -> tuple[Complex[Array, "element point"], Float[Array, "element point"]]:
    """Each element's analytic signal from each point, summed over transmits, and its weight there."""
    weight = aperture.weight(acquisition)
    upsampling = Upsampling.of(acquisition, channels.shape[-1], tuning.splines[-1])

    def delay_group(group: Array) -> tuple[Array, Array]:
        paths = _return_paths(points, _elements(acquisition.probe, group), weight)
        unweighted = [(distance, jnp.ones_like(distance)) for distance, _ in paths]

        @jax.checkpoint
        def add_waves(total: Array, waves: Array) -> tuple[Array, None]:
            signals, part = _piece(channels[None], acquisition, waves, group)
            table = upsampling.table(signals, part, analytic=True)
            step = _wave_adder(table, upsampling, part, points, unweighted, jnp.stack)
            return jax.lax.fori_loop(0, len(waves), step, total), None

        blank = jnp.zeros((len(group), len(points), 2), channels.real.dtype)
        total, _ = jax.lax.scan(add_waves, blank, slots(len(channels), _WAVES))
        return jax.lax.complex(total[..., 0], total[..., 1]), jnp.stack([weight for _, weight in paths])

    elements = acquisition.probe.elements
    signals, weights = jax.lax.map(delay_group, slots(elements, tuning.elements))
    return signals.reshape(-1, len(points))[:elements], weights.reshape(-1, len(points))[:elements]


def _piece(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    waves: Int[Array, " wave"],
    group: Int[Array, " member"],
) -> tuple[Inexact[Array, "frame wave member sample"], Acquisition]:
    """The signals of some waves and elements, and their acquisition. Indices past the end are silent."""
    signals = channels.at[:, waves[:, None], group[None]].get(mode="fill", fill_value=0)
    transmits, start_time = jax.tree.map(
        lambda leaf: jnp.take(leaf, waves, 0, mode="clip"), (acquisition.transmits, acquisition.start_times)
    )
    probe = _elements(acquisition.probe, group)
    return signals, acquisition.replace(probe=probe, transmits=transmits, start_time=start_time)


def _elements(probe: Probe, group: Int[Array, " member"]) -> Probe:
    return jax.tree.map(lambda leaf: jnp.take(leaf, group, 0, mode="clip"), probe)


def _corners(tiles: Float[Array, "tile pixel 2"]) -> Float[Array, "tile 4 2"]:
    """Of the box around each tile."""
    low, high = tiles.min(axis=1, keepdims=True), tiles.max(axis=1, keepdims=True)
    return jnp.where(np.indices((2, 2), bool).reshape(1, 2, 4).mT, high, low)


def _reached(tiles: Float[Array, "tile pixel 2"], acquisition: Acquisition) -> Bool[Array, "tile transmit"]:
    waves: Any = acquisition.transmits
    return jax.lax.map(lambda points: waves.coverage(points, acquisition.wavelength).any(axis=1), tiles)


def _return_paths(
    points: Float[Array, "point 2"], probe: Probe, weight: Callable[[Array, Array], Array]
) -> list[tuple[Array, Array]]:
    """For each element, its distance from the points and its weight there.

    A list lets XLA compute each where it is used. It would store whatever had an axis of elements.
    """
    all_x, all_z = isolated(lambda: (points[:, 0], points[:, 1]))
    paths = []
    for position, normal in zip(probe.positions, probe.normals, strict=True):
        x, z = all_x - position[0], all_z - position[1]
        distance = jnp.sqrt(x**2 + z**2 + 1e-18)
        across, along = bearing(normal, x, z)
        paths.append((distance, weight(across / distance, along / distance)))
    return paths


def _wave_adder(
    table: Float[Array, "row lane"],
    upsampling: Upsampling,
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    paths: list[tuple[Array, Array]],
    merge: Callable[[list[Array]], Any],
) -> Callable[[Array, Array], Array]:
    """A loop's step, which adds the `merge` of the elements' weighted echoes of one wave from the points."""
    rate, speed = acquisition.sampling_frequency, acquisition.sound_speed

    @jax.checkpoint
    def add_wave(index: Array, total: Array) -> Array:
        wave = jax.tree.map(lambda leaf: leaf[index][None], acquisition.transmits)

        def outward() -> tuple[Array, Any]:
            travel = wave.arrival(points)[0] / speed - acquisition.start_times[index]
            return travel * rate, wave.coverage(points, acquisition.wavelength)

        def echo(channel: Array, distance: Array, weight: Array) -> Any:
            weight = weight if coverage is None else weight * coverage[0]
            first, taps = upsampling.locate(arrival + distance * (rate / speed), weight)
            first += channel * upsampling.fine
            return sum(tap[:, None] * take(table, first + step) for step, tap in enumerate(taps))

        arrival, coverage = isolated(outward)
        echoes = [echo(index * len(paths) + element, *path) for element, path in enumerate(paths)]
        return total + merge(echoes)

    return add_wave
