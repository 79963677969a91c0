"""A pair of RF images as another probe would have made it, for when there are too few probes to train on.

Both changes hold for artefacts as well as tissue, since imaging is linear and knows no absolute length.
"""

import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np
import scipy
from jaxtyping import Float

from usjax.enhancement.domains import Pixel
from usjax.models.view import View

Pair = Float[np.ndarray, "2 _z _x"]
_MARGIN = 12  # Pixels of silence, which keep each edge from the opposite one.
_ROLL_OFF = 0.1  # The share of the lateral band that fades out, so that the image's edges do not ring.
_LEAST_GAIN_DB = -30
_QUICK = 14, 15, 16, 18, 20, 21, 24, 25, 27, 28, 30, 32
_SCALES = sorted({Fraction(above, below) for above in _QUICK for below in _QUICK})


def random_scale(stretch: float, rng: np.random.Generator) -> Fraction:
    """Within about a factor of `1 + stretch` of 1, as a ratio of lengths for which FFTs are quick."""
    wanted = (1 + stretch) ** rng.uniform(-1, 1)
    return min(_SCALES, key=lambda scale: abs(scale - wanted))


def as_another_probe(
    pair: Pair,
    view: View,
    pixel: Pixel,
    scale: Fraction,
    shape: Sequence[int],
    pulse_db: float,
    rng: np.random.Generator,
) -> tuple[Pair, View]:
    """The pair under another stated centre frequency, and with a random pulse. Pixels that are 0 stay 0.

    Args:
        scale: The factor on the stated centre frequency, and so on the number of wavelengths in every length.
            The pixels keep their size in wavelengths.
        shape: To which the result is cut, or padded with zeros.
        pulse_db: The greatest tilt of the spectrum, at 30% from the centre frequency. It also narrows or
            widens. Speckle keeps its level.
    """
    units = [
        scipy.fft.next_fast_len(-(-(count + _MARGIN) // scale.denominator), True) for count in pair.shape[1:]
    ]
    before, after = ([each * unit for unit in units] for each in (scale.denominator, scale.numerator))
    rows, columns = min(before[0], after[0]) // 2, min(before[1], after[1]) // 2 - 1
    across = np.r_[: columns + 1, -columns:0]
    spectra = scipy.fft.fft(scipy.fft.rfft(pair, before[0], axis=1)[:, :rows], before[1], axis=2)[..., across]

    Kz, Kx = (
        np.float32(bins / (count * size))
        for bins, count, size in zip((np.arange(rows)[:, None], across), before, pixel, strict=True)
    )
    along = np.maximum(Kx * math.sin(view.steering) + Kz * math.cos(view.steering), 1e-3)
    gain = _pulse_gain((Kx**2 + Kz**2) / (2 * along), np.abs(spectra[1]) ** 2, pulse_db, rng)
    gain *= np.float32(np.minimum((1 - np.abs(across) / (columns + 1)) / _ROLL_OFF, 1))

    wider = np.zeros((2, rows, after[1]), np.complex64)
    wider[..., across] = spectra * (gain * (math.prod(after) / math.prod(before)))
    factor = float(scale)
    z, x = (
        np.arange(min(int(count * scale), most)) for count, most in zip(pair.shape[1:], shape, strict=True)
    )
    images = scipy.fft.irfft(scipy.fft.ifft(wider, axis=2)[..., : len(x)], after[0], axis=1)[:, : len(z)]
    is_recorded = (pair[0] != 0)[(z / factor).astype(int)][:, (x / factor).astype(int)]
    varied = np.zeros((2, *shape), np.float32)
    np.copyto(varied[:, : len(z), : len(x)], images, where=is_recorded)
    lengths = "top", "left", "aperture", "pitch", "width"
    return varied, view._replace(**{name: getattr(view, name) * factor for name in lengths})


def _pulse_gain(
    frequency: Float[np.ndarray, "Kz Kx"],
    power: Float[np.ndarray, "Kz Kx"],
    pulse_db: float,
    rng: np.random.Generator,
) -> Float[np.ndarray, "Kz Kx"]:
    """A parabola in decibels about the mean frequency of `power`, which leaves its sum as it is."""
    power = power / (power.sum() + 1e-30)
    offset = (frequency / max(float((power * frequency).sum()), 0.1) - 1) / 0.3
    tilt, bend = pulse_db * rng.uniform(-1, 1), pulse_db * rng.uniform(-1, 0.3)
    near = np.clip(offset, -1.5, 1.5)  # Lifting a band's far skirts would only lift its rounding errors.
    decibels = np.maximum(tilt * near + bend * (near if bend > 0 else offset) ** 2, _LEAST_GAIN_DB)
    gain = np.exp(decibels * (math.log(10) / 20))
    return gain / math.sqrt((power * gain**2).sum() or 1)
