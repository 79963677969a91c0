"""Preparing channel data, so that its images hold only what a clutter filter can part from the blood."""

import numpy as np
from jax import Array
from jaxtyping import Float, Inexact, Num

from usjax import signal
from usjax.acquisition import Acquisition

_FADED_PERIODS = 8
_PULSE_WAVELENGTHS = 1.0
_HALF_BAND = 0.4
"""In centre frequencies, at −6 dB."""


def prepared(
    channels: Num[np.ndarray, "frame transmit element sample"],
    acquisition: Acquisition,
    *,
    banded: bool = True,
) -> Inexact[Array, "frame transmit element sample"]:
    """`preemphasize` and a Gaussian band-pass filter in one pass, on records that fade in and out.

    Above that band, the tissue has its fastest Doppler shifts and the grating lobes are strongest. Rows λ/2
    apart would also fold those frequencies onto the low band that tells blood from its lobes. The spectrum
    must stay Gaussian for the phase between rows to give its mean, which vector flow relies on.

    Where a record breaks off, the aperture no longer rejects the tissue beside the pixel. Those echoes have
    shifts of their own, which pass the clutter filter or raise its rank.

    Args:
        banded: False leaves the Gaussian out, for records that get a band-pass filter of the user's.
    """
    samples, frequency = channels.shape[-1], acquisition.probe.center_frequency
    to_end = np.minimum(np.arange(samples), np.arange(samples)[::-1]) + 0.5
    length = min(_FADED_PERIODS * acquisition.sampling_frequency / frequency, samples / 8)
    fade = _rising(to_end / length)
    return signal.zero_phase_filter(
        channels * fade, acquisition, lambda frequencies: gain(frequencies / frequency, banded=banded)
    )


def gain(shares: Float[np.ndarray, " bin"], *, banded: bool) -> Float[np.ndarray, " bin"]:
    """That of `prepared`, at frequencies over the centre frequency."""
    shares = np.maximum(shares, 0)
    return np.sqrt(shares) * (_gaussian(shares, _HALF_BAND) if banded else 1)


def image_fade(margin: Float[np.ndarray, "z x"]) -> Float[np.ndarray, "z x"]:
    """As long as the fade of `prepared`. It is 0 within a pulse's length of the `margin`'s end, in λ."""
    return _rising((margin - _PULSE_WAVELENGTHS) / (_FADED_PERIODS / 2))


def mean_frequency(center_frequency: float, bandwidth: float, low: float, high: float) -> float:
    """That of a Gaussian pulse's echoes after `signal.bandpass`. Doppler shifts are in proportion to it."""
    frequencies = np.linspace(max(2 * low - high, 0), 2 * high - low, 1001)
    pulse = _gaussian(frequencies / center_frequency, bandwidth / 2)
    power = (pulse * signal.band_gain(frequencies, low, high)) ** 2 + np.finfo(float).tiny
    return float(np.average(frequencies, weights=power))


def _gaussian(shares: Float[np.ndarray, " bin"], half_width: float) -> Float[np.ndarray, " bin"]:
    """Of frequencies over the centre frequency. It is a half at `1 ± half_width`."""
    return 0.5 ** ((shares - 1) / half_width) ** 2


def _rising(shares: Float[np.ndarray, "*shape"]) -> Float[np.ndarray, "*shape"]:
    return np.sin(np.pi / 2 * np.clip(shares, 0, 1), dtype=np.float32) ** 2
