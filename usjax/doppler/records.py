"""Preparing channel data, so that its images hold only what a clutter filter can part from the blood."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Inexact, Num

from usjax import signal
from usjax.acquisition import Acquisition

_FADED_PERIODS = 8
_HALF_BAND = 0.4
"""In centre frequencies, at −6 dB."""


def prepared(
    channels: Num[np.ndarray, "frame transmit element sample"], acquisition: Acquisition
) -> Inexact[Array, "frame transmit element sample"]:
    """`preemphasize` and a Gaussian band-pass filter in one pass, on records that fade in and out.

    Above that band, the tissue has its fastest Doppler shifts and the grating lobes are strongest. Rows λ/2
    apart would also fold those frequencies onto the low band that tells blood from its lobes. The spectrum
    must stay Gaussian for the phase between rows to give its mean, which vector flow relies on.

    Where a record breaks off, the aperture no longer rejects the tissue beside the pixel. Those echoes have
    shifts of their own, which pass the clutter filter or raise its rank.
    """
    samples, frequency = channels.shape[-1], acquisition.probe.center_frequency
    to_end = np.minimum(np.arange(samples), np.arange(samples)[::-1]) + 0.5
    length = min(_FADED_PERIODS * acquisition.sampling_frequency / frequency, samples / 8)
    fade = np.sin(np.pi / 2 * np.minimum(to_end / length, 1), dtype=np.float32) ** 2
    shares = signal._acoustic_frequencies(acquisition, samples) / frequency
    gain = np.sqrt(np.maximum(shares, 0)) * 0.5 ** ((shares - 1) / _HALF_BAND) ** 2
    return signal._filter(signal.as_float(channels * fade), gain, real=not jnp.iscomplexobj(channels))
