"""From a wave's channels to the spectrum, over the elements and over time, of each slab's part of them."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax._core.numerics import phasor
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier
from usjax.beamforming.slabs.sizes import Record, Slab
from usjax.beamforming.upsampling import analytic_spectrum
from usjax.geometry.beams import smoothstep


def analytic_record(
    signals: Inexact[Array, "element sample"],
    sine: Float[Array, ""],
    start_time: Float[Array, ""],
    acquisition: Acquisition,
    record: Record,
) -> Complex[Array, "column time"]:
    """The analytic signal, timed from each element's firing and transformed over the elements.

    It is mixed down by its highest frequency. Taking it before the record is cut keeps the slabs exact up
    to the ends of the band, where clipped and band-pass sampled data have echoes.
    """
    step, carrier = acquisition.sampling_frequency / record.coarse, acquisition.carrier
    bins = np.array(record.bins)
    spectra = analytic_spectrum(signals, acquisition, record.coarse)
    pitch = record.width / record.element_length
    firing = sine * pitch / acquisition.sound_speed * (np.arange(len(signals)) - (len(signals) - 1) / 2)
    turns = (carrier + bins * step)[:, None] * firing[None] + (bins * step * (record.start - start_time))[
        :, None
    ]
    aligned = spectra.T * phasor(turns + carrier * record.start % 1)
    columns = fourier.padded_fft(aligned, record.element_length)
    return fourier.padded_fft(columns[::-1].T, record.fine)  # Quicker than an inverse FFT.


def slab_spectrum(
    analytic: Complex[Array, "column time"], acquisition: Acquisition, record: Record, slab: Slab
) -> Complex[Array, "column frequency"]:
    """The transform of a slab's samples about `middle_time`, upwards from `record.lowest_frequency`.

    It is ready for `fourier.taps` to interpolate.
    """
    samples, count = np.array(slab.samples), len(slab.samples)
    offsets = np.arange(count) - (count - 1) / 2
    rise = smoothstep((count / 2 - np.abs(offsets)) / slab.ramp)
    highest = acquisition.carrier + record.bins[-1] * record.rate / record.fine
    turns = (highest * samples - record.lowest_frequency * offsets) / record.rate
    window = rise * np.exp(2j * np.pi * turns) / record.rate
    gain = jnp.asarray(window) * fourier.compensation(jnp.asarray(offsets / slab.time_length))
    spectrum = fourier.padded_fft(analytic[:, samples[0] : samples[-1] + 1] * gain[None], slab.time_length)
    return (
        spectrum
        * jnp.asarray(np.exp(-2j * np.pi * offsets[0] / slab.time_length * np.arange(slab.time_length)))[None]
    )


def middle_time(record: Record, slab: Slab) -> float:
    return record.start + (slab.samples[0] + slab.samples[-1]) / (2 * record.rate)
