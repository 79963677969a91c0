"""f-k migration onto a tile, in programs of fixed shapes that serve every linear array and apodization.

It is the first term of `usjax.beamforming.migration`, for training pairs from hundreds of probes. `beamform`
would compile for each. Lengths are in wavelengths of the stated centre frequency.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax._core.numerics import added, fast_length, phasor, take
from usjax._core.units import Values
from usjax.beamforming import fourier
from usjax.simulation.rf.any_array import complex_product, parts_of, quick_jit

RATE = 4
"""Samples in a period."""
TANGENTS = np.linspace(0, 1, 256)
"""Where a receive window is given, as shares of its half width."""
FADE = 0.06
"""In the sine of the angle."""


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
    # The count of shots done stays on the device, so that the loop copies nothing to it.
    state, on_device = _blank((RATE * depth, RATE * width)), jax.device_put(listed)
    for _ in shots:
        state = _add_shot(state, channels, receiver, on_device)
    return state[0]


@functools.partial(quick_jit, static_argnums=0)
def _blank(shape: tuple[int, int]) -> tuple[Array, Array]:
    return jnp.zeros(shape, jnp.complex64), jnp.int32(0)


def _wavenumbers(shape: tuple[int, ...]) -> tuple[Float[Array, " Kz"], Float[Array, " Kx"]]:
    return RATE * jnp.arange(shape[0]) / shape[0], RATE * (jnp.arange(shape[1]) / shape[1] - 0.5)


@functools.partial(quick_jit, donate_argnums=0)
def _add_shot(
    state: tuple[Complex[Array, "Kz Kx"], Int[Array, ""]],
    channels: Float[Array, "transmit element sample"],
    receiver: Receiver,
    shots: Float[Array, "shot 5"],
) -> tuple[Array, Array]:
    (spectrum, number), samples = state, channels.shape[-1]
    (transmit, angle, delay, noise, seed), (start, width, edge, steepest) = shots[number], receiver.numbers
    Kz, Kx = _wavenumbers(spectrum.shape)
    bins, length = len(receiver.noise_band), 2 * len(receiver.noise_band)

    key = jax.random.fold_in(jax.random.key(seed.astype(jnp.int32)), number)
    hiss = (
        noise * receiver.noise_gain * jax.random.uniform(key, channels.shape[1:], jnp.float32, -1, 1) * 3**0.5
    )
    gain = receiver.gate * fourier.compensation((jnp.arange(samples) - samples // 2) / length)
    traces = jnp.stack([channels[transmit.astype(jnp.int32)] + receiver.ringing, hiss]) * gain[None, None]
    echoes, hiss = jnp.fft.rfft(traces, length)[..., :bins]
    centring = phasor(jnp.asarray(np.arange(bins) * (samples // 2) / length % 1, jnp.float32))
    heard = ((echoes + hiss * receiver.noise_band[None]) * centring[None]).T
    across = phasor(-jnp.outer(receiver.positions, Kx))
    table = jax.lax.complex(*complex_product(parts_of(heard), across.real, across.imag))

    Kz, Kx = Kz[:, None], Kx[None]
    along = jnp.maximum(Kx * jnp.sin(angle) + Kz * jnp.cos(angle), 1e-3)
    k = jnp.maximum((Kx**2 + Kz**2) / (2 * along), 1e-3)
    kz = jnp.maximum(Kz - k * jnp.cos(angle), 1e-6)
    sine = jnp.abs(Kx - k * jnp.sin(angle)) / k
    share = sine * k / (kz * jnp.maximum(edge, 1e-6))
    place = jnp.minimum(jnp.round(share * (len(TANGENTS) - 1)), len(TANGENTS) - 1).astype(jnp.int32)
    windowed = jnp.where(share <= 1, take(jnp.asarray(receiver.window), place) * k / kz, 0)
    fade = jnp.clip((steepest - sine) / FADE, 0, 1)
    weight = jnp.where(edge > 0, windowed, jnp.sinc(width * sine)) * fade**2 * (3 - 2 * fade)
    position = k * length / RATE
    is_held = (position >= 1) & (position < bins - 3) & (kz > 1e-3)
    position = jnp.clip(position, 1, bins - 3)
    below = position.astype(jnp.int32)
    first = (below - 1) * table.shape[1] + jnp.arange(table.shape[1])[None]
    taps = enumerate(fourier.taps(position - below))
    value = added(tap * take(table.ravel(), first + n * table.shape[1]) for n, tap in taps)
    turn = phasor(-jnp.minimum(k, RATE) * (start + samples // 2 / RATE + delay))
    return spectrum + jnp.where(is_held, weight * jnp.sqrt(kz) / along, 0) * value * turn, number + 1


@quick_jit
def image_at(
    spectrum: Complex[Array, "Kz Kx"], z: Float[Values, " z"], x: Float[Values, " x"]
) -> Float[Array, "z x"]:
    """The RF image, in the units of delay-and-sum."""
    Kz, Kx = _wavenumbers(spectrum.shape)
    across, down = phasor(Kx[:, None] * x[None]), phasor(z[:, None] * Kz[None] + 1 / 8)
    lines = jnp.matmul(spectrum, across, precision="highest")
    image = jnp.matmul(down, lines, precision="highest").real
    return image * jnp.sqrt(z)[:, None] * (2 * RATE / spectrum.size)
