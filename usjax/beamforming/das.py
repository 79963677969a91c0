"""Delay-and-sum, for any probe, transmit and grid.

Elements are taken a few at a time. Their signals are upsampled into a table with the frames innermost, so
that each delay is computed once for all frames, and read by linear interpolation.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Complex, Float, Inexact, Int

from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.frames import slots
from usjax.beamforming.numerics import fast_length, phasor, take
from usjax.beamforming.tiles import Tiling
from usjax.geometry import Probe
from usjax.quantities import Values

GROUP = 8
"""Elements that share a pass over the image."""
WAVES = 16
"""Transmits whose upsampled signals are held at once."""
_POINTS_PER_CYCLE = 24  # Linear interpolation at this rate errs by −52 dB.
_PADDING = 16  # Silent samples at each end, so that the FFT does not join the two.


def delay_and_sum(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    points: Float[Values, "row column 2"],
    aperture: Aperture,
    *,
    analytic: bool,
) -> Inexact[Array, "frame row column"]:
    """The weighted sum over transmits and elements. Tiles that a group does not see are skipped."""
    lanes = len(channels) * (1 + analytic)
    tiling = Tiling.of(points.shape[:2], pixels=max(2048, 2**15 // lanes))
    tiles = tiling.split(jnp.asarray(points))
    weight = aperture.weight(acquisition)

    @jax.checkpoint
    def add_piece(image: Array, piece: tuple[Array, Array]) -> tuple[Array, None]:
        signals, part = _piece(channels, acquisition, *piece)
        table = _upsample(signals, part, analytic)

        @jax.checkpoint
        def add_tile(tile: tuple[Array, Array]) -> Array:
            points, total = tile
            paths = _return_paths(points, part.probe, weight)

            def add(total: Array) -> Array:
                return _compound(table, channels.shape[-1], part, points, paths, sum, total)

            if aperture.f_number is None:
                return add(total)
            seen = functools.reduce(jnp.add, (weight for _, weight in paths)).any()
            return jax.lax.cond(seen, add, lambda total: total, total)

        return jax.lax.map(add_tile, (tiles, image)), None

    waves, groups = slots(channels.shape[1], WAVES), slots(channels.shape[2], GROUP)
    pieces = np.repeat(waves, len(groups), axis=0), np.tile(groups, (len(waves), 1))
    image, _ = jax.lax.scan(add_piece, jnp.zeros((*tiles.shape[:2], lanes), channels.real.dtype), pieces)
    return jnp.moveaxis(_from_lanes(tiling.join(image), analytic), -1, 0)


def delayed_signals(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    aperture: Aperture,
) -> tuple[Complex[Array, "element point"], Float[Array, "element point"]]:
    """Each element's analytic signal from each point, summed over transmits, and its weight there."""
    weight = aperture.weight(acquisition)

    def delay_group(group: Array) -> tuple[Array, Array]:
        paths = _return_paths(points, _elements(acquisition.probe, group), weight)
        unweighted = [(distance, jnp.ones_like(distance)) for distance, _ in paths]

        @jax.checkpoint
        def add_waves(total: Array, waves: Array) -> tuple[Array, None]:
            signals, part = _piece(channels[None], acquisition, waves, group)
            table = _upsample(signals, part, analytic=True)
            return _compound(table, channels.shape[-1], part, points, unweighted, jnp.stack, total), None

        blank = jnp.zeros((len(group), len(points), 2), channels.real.dtype)
        total, _ = jax.lax.scan(add_waves, blank, slots(len(channels), WAVES))
        return _from_lanes(total, analytic=True)[..., 0], jnp.stack([weight for _, weight in paths])

    elements = acquisition.probe.elements
    signals, weights = jax.lax.map(delay_group, slots(elements, GROUP))
    return signals.reshape(-1, len(points))[:elements], weights.reshape(-1, len(points))[:elements]


def table_lengths(acquisition: Acquisition, samples: int) -> tuple[int, int]:
    """The length of a padded channel, before and after upsampling."""
    rate = max(_POINTS_PER_CYCLE * acquisition.probe.center_frequency, 8 * acquisition.band[1])
    coarse = fast_length(samples + 2 * _PADDING)
    return coarse, fast_length(coarse * rate / acquisition.sampling_frequency)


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


def _upsample(
    signals: Inexact[Array, "frame transmit element sample"], acquisition: Acquisition, analytic: bool
) -> Float[Array, "transmit element fine lane"]:
    """RF, IQ or band-pass samples as the analytic signal at a high rate, zero outside the record.

    The lanes are the frames' real parts and then, if `analytic`, their imaginary parts.
    """
    samples = signals.shape[-1]
    coarse, fine = table_lengths(acquisition, samples)
    step = acquisition.sampling_frequency / coarse
    carrier = acquisition.carrier
    low, high = ((edge - carrier) / step for edge in acquisition.band)
    bins = np.arange(round(low), round(high) + 1)
    turns = (carrier / step + bins) / fine  # Per step of the table.
    gain = np.clip(bins - low + 0.5, 0, 1) * np.clip(high - bins + 0.5, 0, 1)
    gain *= (1 if jnp.iscomplexobj(signals) else 2) * fine / coarse
    gain /= np.sinc(turns) ** 2  # Undo the droop of linear interpolation.
    gain = gain * np.exp(-2j * np.pi * bins * _PADDING / coarse)
    spectrum = jnp.fft.fft(signals, coarse)[..., bins % coarse] * gain[None, None, None]

    sample = jnp.arange(fine) * (coarse / fine) - _PADDING
    start = carrier * (acquisition.start_times - _PADDING / acquisition.sampling_frequency)
    mixer = phasor(start[:, None] + turns[0] * jnp.arange(fine)[None])
    mixer = jnp.where(((sample > -1) & (sample < samples))[None], mixer, 0)
    table = jnp.moveaxis(jnp.fft.ifft(spectrum, fine) * mixer[None, :, None], 0, -1)
    return jnp.concatenate([table.real, table.imag], axis=-1) if analytic else table.real


def _from_lanes(lanes: Array, analytic: bool) -> Array:
    return jax.lax.complex(*jnp.split(lanes, 2, axis=-1)) if analytic else lanes


def _return_paths(
    points: Float[Array, "point 2"],
    probe: Probe,
    weight: Callable[[Array, Array], Array],
) -> list[tuple[Array, Array]]:
    """For each element, its distance from the points and its weight there."""
    paths = []
    for position, normal in zip(probe.positions, probe.normals, strict=True):
        x, z = points[:, 0] - position[0], points[:, 1] - position[1]
        distance = jnp.sqrt(x**2 + z**2 + 1e-18)
        sine, cosine = (x * normal[1] - z * normal[0]) / distance, (x * normal[0] + z * normal[1]) / distance
        paths.append((distance, weight(sine, cosine)))
    return paths


def _compound(
    table: Float[Array, "transmit element fine lane"],
    samples: int,
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    paths: list[tuple[Array, Array]],
    merge: Callable[[list[Array]], Any],
    total: Array,
) -> Array:
    """Add to `total`, for every transmit, the `merge` of the elements' weighted echoes from the points."""
    coarse, fine = table_lengths(acquisition, samples)
    rate = acquisition.sampling_frequency * fine / coarse
    rows_per_metre = rate / acquisition.sound_speed
    rows = table.reshape(-1, table.shape[-1])

    @jax.checkpoint
    def add_transmit(index: Array, total: Array) -> Array:
        wave = jax.tree.map(lambda leaf: leaf[index][None], acquisition.transmits)
        first_row = acquisition.start_times[index] * rate - _PADDING * fine / coarse
        coverage = wave.coverage(points, acquisition.wavelength)

        def add(total: Array) -> Array:
            outward = wave.arrival(points)[0] * rows_per_metre - first_row
            echoes = []
            for element, (distance, weight) in enumerate(paths):
                position = jnp.clip(outward + distance * rows_per_metre, 1, fine - 3)
                weight = weight if coverage is None else weight * coverage[0]
                echoes.append(weight[:, None] * _read(rows, (index * len(paths) + element) * fine, position))
            return total + merge(echoes)

        if coverage is None:
            return add(total)
        return jax.lax.cond(coverage.any(), add, lambda total: total, total)

    return jax.lax.fori_loop(0, len(table), add_transmit, total)


@jax.custom_jvp
def _read(
    rows: Float[Array, "row lane"], offset: Any, position: Float[Array, " point"]
) -> Float[Array, "point lane"]:
    """Interpolate linearly at `offset + position`."""
    row = position.astype(jnp.int32)
    before, after = take(rows, offset + row), take(rows, offset + row + 1)
    return before + (position - row)[:, None] * (after - before)


@functools.partial(_read.defjvp, symbolic_zeros=True)
def _read_jvp(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The slope is a cubic's. The line's own is 7% off, which can swamp a derivative of brightness."""
    (rows, offset, position), (rows_dot, _, position_dot) = primals, tangents
    changes = [] if isinstance(rows_dot, SymbolicZero) else [_read.fun(rows_dot, offset, position)]
    if not isinstance(position_dot, SymbolicZero):
        row = position.astype(jnp.int32)
        a, b, c, d = (take(rows, offset + row + step) for step in range(-1, 3))
        u = (position - row)[:, None] - 0.5
        slope = (c - b) + u * (a - b - c + d) / 2 + (u**2 / 2 - 1 / 24) * (d - a + 3 * (b - c))
        changes.append(position_dot[:, None] * slope)
    return _read(*primals), functools.reduce(jnp.add, changes)
