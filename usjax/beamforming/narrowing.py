"""An F-number, applied to a plane wave's image after it has been formed."""

import numpy as np
import scipy
from jaxtyping import Float

from usjax._core.pytree import namespace
from usjax._core.units import Values
from usjax.beamforming.aperture import Aperture


def narrowed(
    images: Float[Values, "*batch z x"],
    pixel: tuple[float, float],
    steering: float | Values,
    aperture: Aperture,
) -> Float[Values, "*batch z x"]:
    """RF images as if beamformed with the F-number of `aperture`, in NumPy or in JAX.

    A wavenumber at an angle α from the z axis was received at 2α less the steering angle, so the receive
    apodization is a window on the spectrum. The apodization that formed the images stays in them.

    Args:
        pixel: The size in z and x, in any one unit.
        steering: Of the plane wave, in radians: a number, or an array `(*batch, 1, 1)`.
    """
    xp, (rows, columns) = namespace(images), images.shape[-2:]
    shape = [scipy.fft.next_fast_len(length + 32, real=True) for length in (columns, rows)]
    down, across = np.fft.rfftfreq(shape[1], pixel[0]), np.fft.fftfreq(shape[0], pixel[1])
    received = 2 * np.arctan2(across[None], down[:, None]).astype(images.dtype)
    angle = xp.broadcast_to(received, (1,) * (images.ndim - 2) + received.shape) - steering
    window = xp.where(xp.cos(angle) > 0, aperture.window_at(xp.tan(angle)), 0).astype(images.dtype)
    spectrum = xp.fft.rfftn(images, shape, (-1, -2)) * window
    return xp.fft.irfftn(spectrum, shape, (-1, -2))[..., :rows, :columns]
