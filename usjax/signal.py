"""Operations on `(..., transmit, element, sample)` channel data before beamforming."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Complex, Float, Inexact

from usjax._core.arguments import ArrayInput, Number, check_array, numbers, static_number, whole
from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device
from usjax.acquisition import Acquisition, check_channels, check_traces


def analytic_signal(signal: ArrayInput, axis: int = -1, *, taper: float = 0.0) -> Complex[Array, "*shape"]:
    """The signal plus i times its Hilbert transform. Like `scipy.signal.hilbert`, it is circular.

    A pulse that reaches 0 Hz or the Nyquist frequency gets long tails. To remove them, give a `taper` such
    as 0.15: the transform then fades to zero over that fraction of the band, at each end.
    """
    signal = as_float(check_array("signal", signal, "sample"))
    if jnp.iscomplexobj(signal):
        raise TypeError("signal must be real: a complex one is analytic or IQ already, so use it as it is")
    return _analytic_signal(signal, axis, static_number("taper", taper))


@functools.partial(jax.jit, static_argnames=("axis", "taper"))
def _analytic_signal(signal: Float[Array, "*shape"], axis: int, taper: float) -> Complex[Array, "*shape"]:
    samples = signal.shape[axis]
    to_end = 0.5 - np.abs(2 * np.fft.rfftfreq(samples) - 0.5)
    fade = np.sin(np.pi / 2 * np.minimum(to_end / taper, 1)) if taper > 0 else 1.0

    def transform(traces: Array) -> Array:
        # As one list: XLA's CPU FFT fails on a batch that it has gathered along any axis but the first.
        spectra = jnp.fft.rfft(traces.reshape(-1, samples)) * jnp.reshape(-1j * fade, (1, -1))
        return traces + 1j * jnp.fft.irfft(spectra, samples).reshape(traces.shape)

    traces = jnp.moveaxis(signal, axis, -1)
    return jnp.moveaxis(on_each_device(transform, traces, axes=traces.ndim - 1), -1, axis)


def demodulate(
    channels: ArrayInput, acquisition: Acquisition, *, frequency: float | None = None, decimation: int = 1
) -> tuple[Complex[Array, "*frame transmit element sample"], Acquisition]:
    """IQ data, `analytic(t) · exp(−2πi · frequency · t)`, and the acquisition that describes it.

    Args:
        channels: RF, band-pass sampled or IQ data.
        acquisition: How they were recorded.
        frequency: By default, the probe's centre frequency.
        decimation: Keep one sample in this many, and the band that the new rate can hold.
    """
    channels = as_float(check_channels(channels, acquisition))
    decimation = whole("decimation", decimation, 1)
    iq = acquisition.replace(
        demodulation_frequency=acquisition.probe.center_frequency if frequency is None else frequency,
        sampling_frequency=acquisition.sampling_frequency / decimation,
    )
    (low, high), (new_low, new_high) = acquisition.band, iq.band
    frequencies = _frequencies(acquisition, channels.shape[-1])
    kept = (frequencies > max(low, new_low)) & (frequencies < min(high, new_high))
    gain = kept * (1.0 if jnp.iscomplexobj(channels) else 2.0)

    # The filtered samples are those of the analytic signal, mixed down only by any earlier demodulation.
    shift, rate = iq.carrier - acquisition.carrier, acquisition.sampling_frequency
    along = np.exp(-2j * np.pi * shift * np.arange(0, channels.shape[-1], decimation) / rate)
    mixer = jnp.exp(-2j * jnp.pi * (shift * acquisition.start_times % 1))[:, None, None] * along[None, None]
    return _mixed_down(channels, gain, mixer, decimation), iq


@functools.partial(jax.jit, static_argnames="step")  # As one program, which mixes the result in place.
def _mixed_down(channels: Array, gain: ArrayLike, mixer: Array, step: int) -> Array:
    return _filter(channels, gain, real=False, step=step) * jax.lax.broadcast_to_rank(mixer, channels.ndim)


def zero_phase_filter(
    channels: ArrayInput,
    acquisition: Acquisition,
    gain: Callable[[Float[np.ndarray, " bin"]], Float[np.ndarray, " bin"]],
) -> Inexact[Array, "*frame transmit element sample"]:
    """Apply any real gain, with no delay.

    Args:
        channels: RF, band-pass sampled or IQ data. The result is of the same kind.
        acquisition: How they were recorded.
        gain: A function of a NumPy array of acoustic frequencies, in hertz.
    """
    channels = as_float(check_traces(channels, acquisition))
    gains = gain(_acoustic_frequencies(acquisition, channels.shape[-1]))
    return _filter(channels, gains, real=not jnp.iscomplexobj(channels))


def band_gain(
    frequencies: Float[np.ndarray, " bin"], low: float, high: float, order: int = 5
) -> Float[np.ndarray, " bin"]:
    """The gain of `bandpass`, which is a half at `low` and at `high`."""
    return 1 / (1 + ((2 * frequencies - low - high) / (high - low)) ** (2 * order))


def checked_band(band: ArrayInput, acquisition: Acquisition) -> tuple[float, float]:
    """Its edges in hertz, unless it holds none of the recorded frequencies."""
    edges = numbers("band", band, real=True)
    if edges.shape != (2,):
        raise ValueError(f"band must be two frequencies in hertz, (low, high), not {band!r}")
    low, high = (static_number("band", edge) for edge in edges)
    if not math.isfinite(high - low):
        raise ValueError(f"band must be two finite frequencies in hertz, not {low:g} and {high:g}")
    if not (low < high and low < acquisition.band[1] and high > max(acquisition.band[0], 1e3)):
        raise ValueError(
            f"a band of {low:g} to {high:g} Hz leaves nothing of data that spans {acquisition.band[0]:g} to "
            f"{acquisition.band[1]:g} Hz. Give the lower edge first, in hertz"
        )
    return low, high


def bandpass(
    channels: ArrayInput, acquisition: Acquisition, band: ArrayInput | None = None, *, order: int = 5
) -> Inexact[Array, "*frame transmit element sample"]:
    """A zero-phase band-pass filter, with the gain of a Butterworth filter run forwards and backwards.

    Args:
        channels: RF, band-pass sampled or IQ data. The result is of the same kind.
        acquisition: How they were recorded.
        band: The acoustic frequencies at which the gain is −6 dB, in hertz. By default the centre
            frequency times 1 ± the probe's bandwidth, which leaves the pulse intact.
        order: The order of the Butterworth filter.
    """
    channels, probe = check_traces(channels, acquisition), acquisition.probe
    order = whole("order", order, 1)
    spared = probe.center_frequency * (1 + np.array([-1, 1]) * min(probe.bandwidth, 0.9))
    low, high = checked_band(spared if band is None else band, acquisition)
    return zero_phase_filter(channels, acquisition, lambda each: band_gain(each, low, high, order))


def pulse_filter(
    channels: ArrayInput, acquisition: Acquisition
) -> Inexact[Array, "*frame transmit element sample"]:
    """Convolve with the probe's pulse: a Gaussian of its bandwidth, with a peak of 1 and no delay."""
    channels, probe = as_float(check_traces(channels, acquisition)), acquisition.probe
    sigma = probe.bandwidth * probe.center_frequency / math.sqrt(8 * math.log(2))
    offsets = (_acoustic_frequencies(acquisition, channels.shape[-1]) - probe.center_frequency) / sigma
    gain = np.exp(-(offsets**2) / 2) * acquisition.sampling_frequency / (sigma * math.sqrt(2 * math.pi))
    real = not jnp.iscomplexobj(channels)
    return _filter(channels, gain / 2 if real else gain, real=real)


def preemphasize(
    channels: ArrayInput, acquisition: Acquisition
) -> Inexact[Array, "*frame transmit element sample"]:
    """A zero-phase gain of `√(f / centre frequency)`, so that beamformed speckle has the echoes' spectrum.

    Delay-and-sum has a wider beam at low frequencies, so those gather more speckle. With a bandwidth of 70%
    and no pre-emphasis, the image's mean frequency is 5% too low, and so is every Doppler velocity.
    """
    return zero_phase_filter(
        channels, acquisition, lambda each: np.sqrt(np.maximum(each / acquisition.probe.center_frequency, 0))
    )


def time_gain(
    channels: ArrayInput, acquisition: Acquisition, attenuation: Number = 0.5
) -> Inexact[Array, "*frame transmit element sample"]:
    """Time-gain compensation (TGC) for an `attenuation` in dB/(cm·MHz), at the centre frequency.

    Each sample is amplified by the loss along the distance that sound has travelled since time zero.
    """
    if np.shape(attenuation) != ():
        raise ValueError(f"attenuation must be one number, but has shape {np.shape(attenuation)}")
    return _time_gain(as_float(check_channels(channels, acquisition)), acquisition, attenuation)


@jax.jit
def _time_gain(channels: Array, acquisition: Acquisition, attenuation: Number) -> Array:
    elapsed = np.arange(channels.shape[-1]) / acquisition.sampling_frequency
    centimetres = (
        100 * acquisition.sound_speed * jnp.maximum(acquisition.start_times[:, None] + elapsed[None], 0)
    )
    gain = 10 ** (attenuation * acquisition.probe.center_frequency / 1e6 * centimetres / 20)
    return channels * jax.lax.broadcast_to_rank(gain[:, None], channels.ndim)


def estimate_center_frequency(channels: ArrayInput, sampling_frequency: float) -> float:
    """The centroid of the spectrum's peak in hertz, for RF data sampled above twice its centre frequency.

    If attenuation lowers the centroid with depth, its value at the shallowest echoes is returned. For IQ data
    the result is the offset from the demodulation frequency.
    """
    channels = np.asarray(check_array("channels", channels, "sample"))
    traces = channels.reshape(-1, channels.shape[-1])
    traces = traces[:: math.ceil(len(traces) / 512)]
    traces = traces / (np.abs(traces).max() or 1)  # Field II's 1e-25 would underflow when squared.
    # Welch's method. Importing `scipy.signal` for it would add half a second to every command.
    length, is_iq = min(128, traces.shape[-1]), np.iscomplexobj(traces)
    segments = np.lib.stride_tricks.sliding_window_view(traces, length, -1)[:, :: length - length // 2]
    segments = segments if is_iq else segments - segments.mean(axis=-1, keepdims=True)
    power = (np.abs(np.fft.fft(segments * np.hanning(length + 1)[:-1])) ** 2).mean(axis=0)
    frequencies = np.fft.fftfreq(length, 1 / sampling_frequency)
    if not is_iq:
        power, frequencies = power[:, : length // 2 + 1], np.abs(frequencies[: length // 2 + 1])
        power[:, 1 : (length + 1) // 2] *= 2
    if not power.max() > 0:
        raise ValueError("the data holds no signal to estimate the centre frequency from")
    overall = float(_centroid(power.mean(axis=0), frequencies))
    # Noise has no peak, and what is far weaker than the rest is padding or the tail of a pulse.
    peaks = power.max(axis=1)
    has_echoes = (peaks > 10 * np.quantile(power, 0.25, axis=1)) & (peaks > 1e-3 * peaks.mean())
    if (third := len(depths := np.flatnonzero(has_echoes)) // 3) < 3:
        return overall
    # A line through the medians of the first and last thirds, which ring-down and bright points do not tilt.
    points = np.stack([depths, _centroid(power[depths], frequencies)], axis=1)
    (near, high), (far, low) = np.median(points[:third], axis=0), np.median(points[-third:], axis=0)
    return (
        max(overall, float(high + (high - low) * (near - depths[0]) / (far - near)))
        if high > low
        else overall
    )


def _centroid(
    power: Float[np.ndarray, "*depth bin"], frequencies: Float[np.ndarray, " bin"]
) -> Float[np.ndarray, "*depth"]:
    above_noise = np.maximum(power - power.max(axis=-1, keepdims=True) / 10, 0)
    return np.asarray(above_noise @ frequencies / above_noise.sum(axis=-1))


def _acoustic_frequencies(acquisition: Acquisition, samples: int) -> Float[np.ndarray, " bin"]:
    """The acoustic frequency that each bin of `_filter`'s FFT stands for. Real data holds each one twice."""
    frequencies = _frequencies(acquisition, samples)
    if acquisition.demodulation_frequency is not None:
        return frequencies
    high = acquisition.band[1]
    return high - np.abs(frequencies - high)


def _frequencies(acquisition: Acquisition, samples: int) -> Float[np.ndarray, " bin"]:
    """Of each bin's aliases, the first at or above the start of the data's band."""
    rate, low = acquisition.sampling_frequency, acquisition.band[0]
    offsets = np.fft.fftfreq(scipy.fft.next_fast_len(samples + 64), 1 / rate)
    return low + (offsets + acquisition.carrier - low) % rate


@functools.partial(jax.jit, static_argnames=("real", "step"))
def _filter(
    channels: Inexact[Array, "*channel sample"], gain: ArrayLike, *, real: bool, step: int = 1
) -> Inexact[Array, "*channel kept"]:
    """Every `step`th sample after a gain on each bin of a padded FFT."""

    def filtered(traces: Array, gain: Array) -> Array:
        spectra = jnp.fft.fft(traces, len(gain)) * jax.lax.broadcast_to_rank(gain, traces.ndim)
        result = jnp.fft.ifft(spectra)[..., : traces.shape[-1] : step]
        return result.real if real else result

    def in_batches(channels: Array, gain: Array) -> Array:
        """Of a size that stays in the cache."""
        traces = channels.reshape(-1, channels.shape[-1])
        # A batch that leaves a remainder costs a second copy of the result.
        batch = min(range(32, 257), key=lambda size: (len(traces) % size > 0, abs(size - 128)))
        result = jax.lax.map(lambda trace: filtered(trace, gain), traces, batch_size=batch)
        return result.reshape(*channels.shape[:-1], -1)

    either = functools.partial(by_platform, cpu=in_batches, accelerator=filtered)
    return on_each_device(either, channels, gain, axes=channels.ndim - 1)


def as_float(channels: ArrayInput) -> Array:
    """An array or a lazy recording's channels on the device, in float32 or complex64 at least."""
    channels = channels if isinstance(channels, Array) else np.asarray(channels)
    return jnp.asarray(
        channels, jax.dtypes.canonicalize_dtype(jnp.promote_types(channels.dtype, jnp.float32))
    )
