"""Losses for RF and IQ images of high dynamic range: those of Viñals and Thiran, and two on the B-mode."""

from usjax.losses.calibration import calibrate, check_range
from usjax.losses.enhancing import enhancement_error
from usjax.losses.envelopes import envelope_error
from usjax.losses.objectives import echogenicity_kl, kld_mslae, mslae, signed_log, soft_histogram

__all__ = [
    "calibrate",
    "check_range",
    "echogenicity_kl",
    "enhancement_error",
    "envelope_error",
    "kld_mslae",
    "mslae",
    "signed_log",
    "soft_histogram",
]
