"""Image quality."""

from usjax.metrics.similarity import histogram, histogram_kl, psnr, ssim

__all__ = ["histogram", "histogram_kl", "psnr", "ssim"]
