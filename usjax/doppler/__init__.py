"""Blood flow from ensembles of analytic or IQ images, each `(..., frame, z, x)`."""

from usjax.doppler.clutter import highpass_filter, polynomial_filter
from usjax.doppler.color import ColorDoppler, color_doppler, nyquist_velocity, power_doppler
from usjax.doppler.spectra import Spectrogram, spectrogram
from usjax.doppler.svd import clutter_rank, svd_filter
from usjax.doppler.vectors import vector_flow

__all__ = [
    "ColorDoppler",
    "Spectrogram",
    "clutter_rank",
    "color_doppler",
    "highpass_filter",
    "nyquist_velocity",
    "polynomial_filter",
    "power_doppler",
    "spectrogram",
    "svd_filter",
    "vector_flow",
]
