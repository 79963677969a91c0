"""Channel data as a table that B-splines read between its rows."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.numerics import fast_length, phasor
from usjax.acquisition import Acquisition
from usjax.beamforming.fourier import padded_fft

_PADDING = 16  # Silent samples at each end, so that the FFT does not join the two.


class Spline(NamedTuple):
    """A B-spline of two or four `taps`, on a table with this many rows in a cycle of the centre frequency."""

    taps: int
    rows_per_cycle: int

    def weights(self, fraction: Float[Array, "*shape"]) -> list[Float[Array, "*shape"]]:
        rest = 1 - fraction
        if self.taps == 2:
            return [rest, fraction]
        inner = [2 / 3 + u * u * (u / 2 - 1) for u in (fraction, rest)]
        return [rest**3 / 6, *inner, fraction**3 / 6]


LINEAR, CUBIC = Spline(2, 24), Spline(4, 6)
"""Each errs by less than −50 dB. One is quicker to read, and the other's table is quicker to make."""
SMOOTH = Spline(4, 12)
"""For derivatives in the geometry. A line's slope is 7% off, which can swamp a derivative of brightness."""


class Upsampling(NamedTuple):
    """A record of `samples`, padded to `coarse`, as `fine` rows for a `spline`."""

    spline: Spline
    samples: int
    coarse: int
    fine: int

    @classmethod
    def of(cls, acquisition: Acquisition, samples: int, spline: Spline) -> "Upsampling":
        rate = max(
            spline.rows_per_cycle * acquisition.probe.center_frequency, 16 / spline.taps * acquisition.band[1]
        )
        coarse = fast_length(samples + 2 * _PADDING)
        return cls(spline, samples, coarse, fast_length(coarse * rate / acquisition.sampling_frequency))

    def table(
        self, signals: Inexact[Array, "frame transmit element sample"], acquisition: Acquisition
    ) -> Complex[Array, "frame transmit element row"]:
        """RF, IQ or band-pass samples as the analytic signal, ready for the spline.

        The rows run backwards in time, since a forward FFT is quicker than an inverse one.
        """
        step, carrier = acquisition.sampling_frequency / self.coarse, acquisition.carrier
        bins = np.array(band_bins(acquisition, self.coarse))
        turns = (carrier / step + bins) / self.fine  # Per row.
        gain = np.exp(-2j * np.pi * bins * _PADDING / self.coarse)
        gain = gain / np.sinc(turns) ** self.spline.taps  # Undo the spline's droop.
        spectrum = analytic_spectrum(signals, acquisition, self.coarse, gain)
        if not carrier:
            return padded_fft(spectrum, self.fine, start=int(bins[0]))

        # IQ data's frequencies lie between the bins, so it is mixed back up afterwards.
        start = carrier * (acquisition.start_times - _PADDING / acquisition.sampling_frequency)
        mixer = phasor(start[:, None] + (turns[0] * np.arange(self.fine, 0, -1) % 1)[None])
        return padded_fft(spectrum, self.fine) * mixer[None, :, None]

    def locate(
        self, sample: Float[Array, "*shape"], weight: Float[Array, "..."] | int
    ) -> tuple[Int[Array, "*shape"], list[Float[Array, "..."]]]:
        """The first row to add for each fractional `sample`, and the rows' weights: 0 outside the record."""
        recorded = jnp.clip(sample, -1, self.samples)
        weight = jnp.where(recorded == sample, weight, 0)
        position = (self.coarse - _PADDING - recorded) * (self.fine / self.coarse)
        below = position.astype(jnp.int32)
        taps = self.spline.weights(position - below)
        return below - (len(taps) // 2 - 1), [weight * tap for tap in taps]


def band_bins(acquisition: Acquisition, length: int) -> range:
    """The bins of a transform of `length` samples that hold the band, counted from the carrier."""
    low, high = _band_in_bins(acquisition, length)
    return range(round(low), round(high) + 1)


def analytic_spectrum(
    signals: Inexact[Array, "*trace sample"],
    acquisition: Acquisition,
    length: int,
    gain: Complex[np.ndarray, " bin"] | float = 1.0,
) -> Complex[Array, "*trace bin"]:
    """The Fourier coefficients at `band_bins` of the analytic signal, padded to `length`, times a `gain`."""
    bins, (low, high) = np.array(band_bins(acquisition, length)), _band_in_bins(acquisition, length)
    share = np.clip(bins - low + 0.5, 0, 1) * np.clip(high - bins + 0.5, 0, 1)
    if jnp.iscomplexobj(signals) or low > 0:
        spectrum = padded_fft(signals, length)[..., bins % length]
    else:
        spectrum = jnp.fft.rfft(signals, length)
    gain = gain * share * (1 if jnp.iscomplexobj(signals) else 2) / length
    return spectrum * gain.reshape(*[1] * (signals.ndim - 1), -1)


def _band_in_bins(acquisition: Acquisition, length: int) -> tuple[float, float]:
    low, high = ((edge - acquisition.carrier) / acquisition.sampling_frequency for edge in acquisition.band)
    return low * length, high * length
