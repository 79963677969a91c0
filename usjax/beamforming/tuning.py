"""How each platform cuts up the work, and what the work costs there. Every choice gives the same image."""

from typing import NamedTuple

import jax

from usjax._core.platforms import Platform, assumed
from usjax.beamforming.upsampling import CUBIC, LINEAR, Spline


class Costs(NamedTuple):
    """Nanoseconds for one pass through each inner loop, from which `auto` chooses.

    A CPU's are measured. An accelerator's are rounded from the kernels' times in a profile on an H100.
    """

    tap: float
    """Delay-and-sum: one tap of the spline, for one echo."""
    table_row: float
    """Delay-and-sum: one row of an upsampled channel."""
    receive_leg: float
    """Delay-and-sum: the delay and apodization from one pixel to one element."""
    migration: float
    """f-k: one wave's part of one point of the image's spectrum."""
    wave_transform: float
    """f-k: one point of a wave's padded record."""
    image_transform: float
    """f-k: one point of the image's spectrum, transformed back."""
    term: float
    """f-k with an F-number: one term of the kernel, for one wave at one point of a slab's spectrum."""
    slab: float
    """f-k with an F-number: what a slab costs whatever its size."""


class Tuning(NamedTuple):
    """A CPU wants tiles that stay in its cache. An accelerator wants a few large kernels and no branches."""

    platform: Platform
    costs: Costs
    scratch: int
    """About how many values an intermediate array may hold."""
    terms: int
    """How many terms an accelerator may add in one kernel. A GPU never stores them, and a TPU does."""
    delayed: int
    """How many delayed signals an adaptive beamformer holds at once."""
    lines: int
    """Columns of the image that share a batch of FFTs."""
    splines: tuple[Spline, ...] = (LINEAR, CUBIC)
    """The interpolators that delay-and-sum chooses from."""
    loop: bool = False
    """Whether there are several frames. Their number is not used, so that a recording's pieces agree."""
    mirrored: bool = False
    """Whether a CPU's f-k migration serves opposite waves at once. `beamform` sets it from the angles."""
    differentiated: bool = False
    """Whether the sum is being differentiated, which stores or scatters every term."""

    def for_derivatives(self) -> "Tuning":
        return self._replace(terms=min(self.terms, 4 * self.scratch), mirrored=False, differentiated=True)


_CPU = Costs(
    tap=0.35,
    table_row=4,
    receive_leg=0.9,
    migration=3,
    wave_transform=1.5,
    image_transform=15,
    term=0.4,
    slab=1e7,
)
_ACCELERATOR = Costs(
    tap=6.5e-4,
    table_row=0.03,
    receive_leg=0.001,
    migration=0.01,
    wave_transform=0.02,
    image_transform=0.06,
    term=2.4e-3,
    slab=1e5,
)
_TUNINGS = {
    "cpu": Tuning("cpu", _CPU, scratch=2**23, terms=2**23, delayed=2**22, lines=128),
    "gpu": Tuning("gpu", _ACCELERATOR, scratch=2**26, terms=5 * 2**29, delayed=2**26, lines=8192),
    "tpu": Tuning("tpu", _ACCELERATOR, scratch=2**26, terms=2**26, delayed=2**25, lines=8192),
}


def tuning_for(platform: str | None = None) -> Tuning:
    """By default, for the platform whose code is being traced, or else JAX's own."""
    if platform is None:
        return _TUNINGS.get(assumed() or jax.default_backend(), _TUNINGS["gpu"])
    if platform not in _TUNINGS:
        raise ValueError(f"platform must be one of {', '.join(_TUNINGS)}, not {platform!r}")
    return _TUNINGS[platform]
