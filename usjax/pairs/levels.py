"""The scale of simulated tiles. It comes from the physics and not from the image, so no scene can move it."""

import math

import numpy as np
from jaxtyping import Float, Inexact

from usjax.beamforming.aperture import Aperture

SPECKLE = 0.8
"""The RMS in a tile of speckle whose echogenicity is 0 dB, halfway down under the middle of the array."""


def as_stored(image: Float[np.ndarray, "*pixel"]) -> Float[np.ndarray, "*pixel"]:
    """In float16, which rounds by −66 dB, and holds from 80 dB below speckle to 96 dB above it."""
    most = float(np.finfo(np.float16).max)
    return np.clip(image, -most, most).astype(np.float16)


def apodization_at(
    aperture: Aperture, width: float, x: Float[np.ndarray, " element"], depth: float
) -> Float[np.ndarray, " element"]:
    """Of elements that lie at `x` from a point at `depth`, with their `width` in wavelengths."""
    if aperture.f_number:
        return np.asarray(aperture.window_at(x / depth))
    return np.sinc(width * x / np.hypot(x, depth)) * depth / np.hypot(x, depth)


def speckle_level(
    k: Float[np.ndarray, " bin"],
    spectrum: Inexact[np.ndarray, " bin"],
    growth: Float[np.ndarray, " bin"],
    x: Float[np.ndarray, " element"],
    depth: float,
    apodization: Float[np.ndarray, " element"],
    width: float,
    obliquity: float = 1.0,
) -> float:
    """The RMS of 0 dB speckle under one straight wave: the root of the point spread function's energy.

    Args:
        k: Evenly spaced frequencies, in cycles per unit of length.
        spectrum: The pulse's density at them.
        growth: TGC less attenuation, in nepers per unit of path.
        x, depth: Where the elements lie from the speckle.
        apodization: On receive.
        width, obliquity: Of the elements' true directivity.
    """
    distance = np.hypot(x, depth)[None]
    sine, cosine = x[None] / distance, depth / distance
    echo = np.abs(spectrum)[:, None] * np.exp(growth[:, None] * (depth + distance)) * apodization[None]
    echo *= np.sinc(width * k[:, None] * sine) * cosine**obliquity
    energy = np.sum(echo**2 / (k[:, None] * cosine**2 * (1 + cosine)))
    return math.sqrt(energy * (k[1] - k[0]) / (2 * (x[1] - x[0])))
