"""Image quality: similarity to a target, and measurements in regions."""

from usjax.metrics.quality import (
    Widths,
    cnr,
    contrast,
    gcnr,
    picmus_contrast,
    picmus_fwhm,
    point_fwhm,
    speckle_resolution,
    speckle_snr,
)
from usjax.metrics.regions import Disc, Rectangle, Region, Ring
from usjax.metrics.similarity import histogram, histogram_kl, psnr, ssim

__all__ = [
    "Disc",
    "Rectangle",
    "Region",
    "Ring",
    "Widths",
    "cnr",
    "contrast",
    "gcnr",
    "histogram",
    "histogram_kl",
    "picmus_contrast",
    "picmus_fwhm",
    "point_fwhm",
    "psnr",
    "speckle_resolution",
    "speckle_snr",
    "ssim",
]
