"""Image quality: similarity to a target, and measurements in regions."""

from usjax.metrics.levels import (
    Tails,
    equivalent_waves,
    level_difference,
    level_error,
    level_tails,
    local_level,
)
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
    "Tails",
    "Widths",
    "cnr",
    "contrast",
    "equivalent_waves",
    "gcnr",
    "histogram",
    "histogram_kl",
    "level_difference",
    "level_error",
    "level_tails",
    "local_level",
    "picmus_contrast",
    "picmus_fwhm",
    "point_fwhm",
    "psnr",
    "speckle_resolution",
    "speckle_snr",
    "ssim",
]
