"""f-k migration onto a tile, in programs of fixed shapes that serve every linear array and apodization.

It is the first term of `usjax.beamforming.migration`, for training pairs from hundreds of probes. `beamform`
would compile for each. A GPU takes the whole spectrum at once, and a CPU only the parts that hold echoes.
Lengths are in wavelengths of the stated centre frequency.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax._core.numerics import added, fast_length, phasor, take
from usjax._core.platforms import assuming, by_platform, isolated, possible_platforms
from usjax._core.units import Values
from usjax.beamforming import fourier
from usjax.beamforming.tiles import where_needed
from usjax.simulation.rf.angular_spectrum import Parts
from usjax.simulation.rf.any_array import complex_product, parts_of, quick_jit

RATE = 4
"""Samples in a period."""
TANGENTS = np.linspace(0, 1, 256)
"""Where a receive window is given, as shares of its half width."""
FADE = 0.06
"""In the sine of the angle."""
_TILE = 128  # Points of the spectrum to a side, that a CPU takes at a time.
_LATTICE = 8  # Points between those that say whether a tile is needed.
_NEGLIGIBLE = 1e-7  # Of a shot's power.


class Receiver(NamedTuple):
    """What is done to every transmit's channels, which start at `start` from each element's own firing.

    Attributes:
        positions: Of the elements.
        gate: A gain for each sample, which is 0 where nothing was recorded.
        ringing: What every transmit leaves in the channels.
        noise_gain, noise_band: The noise's amplitude at each sample, and at each of `frequencies`.
        window: The receive apodization at `TANGENTS`.
        numbers: `start`; the elements' stated width; tan φ at the window's edge, or 0 to apodize by their
            directivity; and the sine of the angle by which the apodization has faded out.
    """

    positions: Float[Values, " element"]
    gate: Float[Values, " sample"]
    ringing: Float[Values, "element sample"]
    noise_gain: Float[Values, "element sample"]
    noise_band: Float[Values, " bin"]
    window: Float[Values, " tangent"]
    numbers: Float[Values, " 4"]


class _Shot(NamedTuple):
    transmit: Float[Array, ""]
    angle: Float[Array, ""]
    delay: Float[Array, ""]
    noise: Float[Array, ""]
    seed: Float[Array, ""]


class _Source(NamedTuple):
    """The bin that each point of the image's spectrum comes from, and its gain and phase on the way."""

    below: Int[Array, "*plane"]
    fraction: Float[Array, "*plane"]
    weight: Float[Array, "*plane"]
    turns: Float[Array, "*plane"]


def frequencies(samples: int) -> Float[np.ndarray, " bin"]:
    return np.fft.rfftfreq(fast_length(fourier.OVERSAMPLING * samples), 1 / RATE)[:-1]


def _periods(samples: int) -> tuple[int, int]:
    """Of the image in z and x: so long that what is back-projected past the tile does not wrap into it."""
    return 9 * samples // 56, 5 * samples // 14


def image_spectrum(
    channels: Float[Array, "transmit element sample"],
    receiver: Receiver,
    shots: Float[np.ndarray, "shot 4"],
    seed: int = 0,
) -> Complex[Array, "Kz Kx"]:
    """The sum over `shots`: each a transmit's index, its angle, a delay and the amplitude of its noise."""
    listed = np.zeros((len(channels), 5), np.float32)
    listed[: len(shots), :4], listed[:, 4] = shots, seed
    depth, width = _periods(channels.shape[-1])
    if possible_platforms(channels) == ("cpu",):
        with assuming("cpu"):
            return _sum_by_tiles(
                channels, receiver, listed, (RATE * depth, RATE * width), jnp.int32(len(shots))
            )
    # The count of shots done stays on the device, so that the loop copies nothing to it.
    state, on_device = _blank((RATE * width, RATE * depth)), jax.device_put(listed)
    for _ in shots:
        state = _add_shot(state, channels, receiver, on_device)
    return state[0].T


@functools.partial(quick_jit, static_argnums=0)
def _blank(shape: tuple[int, int]) -> tuple[Array, Array]:
    return jnp.zeros(shape, jnp.complex64), jnp.int32(0)


def _wavenumbers(
    shape: tuple[int, ...], padded: tuple[int, int] | None = None
) -> tuple[Float[Array, " Kz"], Float[Array, " Kx"]]:
    rows, columns = padded or shape
    return RATE * jnp.arange(rows) / shape[0], RATE * (jnp.arange(columns) / shape[1] - 0.5)


@functools.partial(quick_jit, donate_argnums=0)
def _add_shot(
    state: tuple[Complex[Array, "Kx Kz"], Int[Array, ""]],
    channels: Float[Array, "transmit element sample"],
    receiver: Receiver,
    shots: Float[Array, "shot 5"],
) -> tuple[Array, Array]:
    """For an accelerator: the whole plane at once. Kz is last, so neighbouring threads read nearby bins."""
    spectrum, number = state
    shot, (Kz, Kx) = _Shot(*shots[number]), _wavenumbers(spectrum.shape[::-1])
    echoes, hiss = _transformed(
        jnp.stack([_echoes(channels, receiver, shot), _hiss(receiver, shot, number)]), receiver
    )
    heard, across = echoes + hiss * receiver.noise_band[None], phasor(-Kx[:, None] * receiver.positions[None])
    table = jax.lax.complex(*complex_product(parts_of(across), heard.real, heard.imag))
    found = _source(Kz[None], Kx[:, None], receiver, shot)
    return spectrum + found.weight * _read(table, found, axis=1) * phasor(found.turns), number + 1


@functools.partial(jax.jit, static_argnums=3)
def _sum_by_tiles(
    channels: Float[Array, "transmit element sample"],
    receiver: Receiver,
    shots: Float[Array, "shot 5"],
    shape: tuple[int, int],
    count: Int[Array, ""],
) -> Complex[Array, "Kz Kx"]:
    """For a CPU: strips of columns, which stay in the cache, and only the tiles that a shot reaches."""
    down, across = (math.ceil(size / _TILE) for size in shape)
    Kz, Kx = (each.reshape(-1, _TILE) for each in _wavenumbers(shape, (down * _TILE, across * _TILE)))
    # The array is symmetric, so each element of its left half stands for a pair.
    left, elements = np.arange(channels.shape[1] // 2), jnp.argmax(receiver.positions) + 1
    right, share = jnp.maximum(elements - 1 - left, 0), jnp.clip(elements / 2 - left, 0, 1)
    waves = share[None, :, None] * phasor(Kx[:, None] * receiver.positions[None, left, None])
    waves = jnp.concatenate([waves.real, waves.imag], axis=1)

    def add_shot(number: Array, spectrum: Array) -> Array:
        shot = _Shot(*shots[number])
        heard = _transformed(_echoes(channels, receiver, shot), receiver)
        heard = jax.lax.cond(
            shot.noise > 0,
            lambda: heard + _transformed(_hiss(receiver, shot, number), receiver) * receiver.noise_band[None],
            lambda: heard,
        )
        paired = isolated(_paired, heard[: len(left)], take(heard, right))
        needed = _reached(shape, (down, across), receiver, shot, _bins_in_use(paired))

        def add_strip(strip: Array, spectrum: Array) -> Array:
            tables = [part @ waves[strip] for part in paired]

            def add_tile(row: Array, spectrum: Array) -> Array:
                def locate() -> tuple[_Source, Array, Array]:
                    found = _source(Kz[row][:, None], Kx[strip][None], receiver, shot)
                    turn = phasor(found.turns)
                    return found, found.weight * turn.real, found.weight * turn.imag

                # A CPU vectorises these stages only when they are apart.
                found, cos, sin = isolated(locate)
                real, imag = isolated(lambda: [_read(table, found, axis=0) for table in tables])
                part = isolated(
                    lambda: (
                        spectrum[row, strip] + jnp.stack([real * cos - imag * sin, real * sin + imag * cos])
                    )
                )
                return jax.lax.dynamic_update_slice(spectrum, part[None, None], (row, strip, 0, 0, 0))

            return where_needed(add_tile, needed[:, strip], spectrum)

        return where_needed(add_strip, needed.any(axis=0), spectrum)

    tiles = jax.lax.fori_loop(0, count, add_shot, jnp.zeros((down, across, 2, _TILE, _TILE), jnp.float32))
    real, imag = tiles.transpose(2, 0, 3, 1, 4).reshape(2, down * _TILE, -1)[:, : shape[0], : shape[1]]
    return jax.lax.complex(real, imag)


def _paired(left: Complex[Array, "pair bin"], right: Complex[Array, "pair bin"]) -> Parts:
    """In the transform across the array, the factors of the left elements' cosines, and then their sines."""
    even, odd = left + right, left - right
    return jnp.concatenate([even.real, odd.imag]).T, jnp.concatenate([even.imag, -odd.real]).T


def _bins_in_use(spectra: Parts) -> Int[Array, ""]:
    """Those above them hold a negligible share of the power."""
    above = jnp.cumsum(added(part**2 for part in spectra).sum(axis=1)[::-1])
    return (above > _NEGLIGIBLE * above[-1]).sum()


def _reached(
    shape: tuple[int, int], tiles: tuple[int, int], receiver: Receiver, shot: _Shot, bins: Int[Array, ""]
) -> Bool[Array, "row strip"]:
    """Which tiles get anything from the first `bins`, going by a lattice that overlaps their edges."""
    Kz, Kx = (each[::_LATTICE] for each in _wavenumbers(shape, (tiles[0] * _TILE, tiles[1] * _TILE)))
    found, step = _source(Kz[:, None], Kx[None], receiver, shot), _TILE // _LATTICE
    is_reached = (found.weight != 0) & (found.below < bins)
    return jax.lax.reduce_window(
        is_reached, False, jax.lax.bitwise_or, (step + 3,) * 2, (step,) * 2, [(1, 2)] * 2
    )


def _echoes(channels: Float[Array, "transmit element sample"], receiver: Receiver, shot: _Shot) -> Array:
    return channels[shot.transmit.astype(jnp.int32)] + receiver.ringing


def _hiss(receiver: Receiver, shot: _Shot, number: Int[Array, ""]) -> Float[Array, "element sample"]:
    key = jax.random.fold_in(jax.random.key(shot.seed.astype(jnp.int32)), number)
    uniform = jax.random.uniform(key, receiver.noise_gain.shape, jnp.float32, -1, 1)
    return shot.noise * receiver.noise_gain * uniform * 3**0.5


def _transformed(traces: Float[Array, "*batch sample"], receiver: Receiver) -> Complex[Array, "*batch bin"]:
    """Their spectra about the record's middle, ready for `fourier.taps`."""
    samples, bins = traces.shape[-1], len(receiver.noise_band)
    gain = receiver.gate * fourier.compensation((jnp.arange(samples) - samples // 2) / (2 * bins))
    spectra = jnp.fft.rfft(traces * jax.lax.broadcast_to_rank(gain, traces.ndim), 2 * bins)[..., :bins]
    centring = phasor(jnp.asarray(np.arange(bins) * (samples // 2) / (2 * bins) % 1, jnp.float32))
    return spectra * jax.lax.broadcast_to_rank(centring, traces.ndim)


def _source(Kz: Float[Array, "_ _"], Kx: Float[Array, "_ _"], receiver: Receiver, shot: _Shot) -> _Source:
    (start, width, edge, steepest), angle = receiver.numbers, shot.angle
    samples, bins = len(receiver.gate), len(receiver.noise_band)
    along = jnp.maximum(Kx * jnp.sin(angle) + Kz * jnp.cos(angle), 1e-3)
    k = jnp.maximum((Kx**2 + Kz**2) / (2 * along), 1e-3)
    kz = jnp.maximum(Kz - k * jnp.cos(angle), 1e-6)
    sine = jnp.abs(Kx - k * jnp.sin(angle)) / k

    def windowed() -> Array:
        share = sine * k / (kz * jnp.maximum(edge, 1e-6))
        place = jnp.minimum(jnp.round(share * (len(TANGENTS) - 1)), len(TANGENTS) - 1).astype(jnp.int32)
        return jnp.where(share <= 1, take(jnp.asarray(receiver.window), place) * k / kz, 0)

    apodization = by_platform(
        cpu=lambda: jax.lax.cond(edge > 0, windowed, lambda: _sinc(width * sine)),
        accelerator=lambda: jnp.where(edge > 0, windowed(), _sinc(width * sine)),
    )
    fade = jnp.clip((steepest - sine) / FADE, 0, 1)
    weight = apodization * fade**2 * (3 - 2 * fade)
    position = k * (2 * bins) / RATE
    is_held = (position >= 1) & (position < bins - 3) & (kz > 1e-3)
    position = jnp.clip(position, 1, bins - 3)
    below = position.astype(jnp.int32)
    turns = -jnp.minimum(k, RATE) * (start + samples // 2 / RATE + shot.delay)
    return _Source(below, position - below, jnp.where(is_held, weight * jnp.sqrt(kz) / along, 0), turns)


def _sinc(x: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Of x ≥ 0, without XLA's sine, which is slow."""
    x = jnp.maximum(x, 1e-6)
    return phasor(x / 2).imag / (np.pi * x)


def _read(table: Inexact[Array, "_ _"], found: _Source, axis: int) -> Inexact[Array, "*plane"]:
    """Interpolate between the bins, which lie along `axis`. The table's other axis is Kx."""
    strides = table.shape[1], 1
    starts = strides[1 - axis] * jax.lax.broadcasted_iota(jnp.int32, found.below.shape, 1 - axis)
    taps = enumerate(fourier.taps(found.fraction), -1)
    return added(tap * take(table.ravel(), starts + (found.below + n) * strides[axis]) for n, tap in taps)


@quick_jit
def image_at(
    spectrum: Complex[Array, "Kz Kx"], z: Float[Values, " z"], x: Float[Values, " x"]
) -> Float[Array, "z x"]:
    """The RF image, in the units of delay-and-sum."""
    Kz, Kx = _wavenumbers(spectrum.shape)
    across, down = phasor(Kx[:, None] * x[None]), phasor(z[:, None] * Kz[None] + 1 / 8)

    def by_parts() -> Array:
        real, imag = complex_product(parts_of(spectrum), across.real, across.imag)
        return down.real @ real - down.imag @ imag

    def whole() -> Array:
        return jnp.matmul(down, jnp.matmul(spectrum, across, precision="highest"), precision="highest").real

    image = by_platform(cpu=by_parts, accelerator=whole)
    return image * jnp.sqrt(z)[:, None] * (2 * RATE / spectrum.size)
