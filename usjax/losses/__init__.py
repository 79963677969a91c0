"""Losses for RF and IQ images of high dynamic range: those of Viñals and Thiran, and one on the B-mode."""

from usjax.losses.calibration import calibrate, check_range
from usjax.losses.envelopes import envelope_error
from usjax.losses.objectives import echogenicity_kl, kld_mslae, mslae, signed_log, soft_histogram

__all__ = [
    "calibrate",
    "check_range",
    "echogenicity_kl",
    "envelope_error",
    "kld_mslae",
    "mslae",
    "signed_log",
    "soft_histogram",
]
