"""How the work is cut up on each platform. Every choice gives the same image."""

from typing import NamedTuple

import jax

from usjax.beamforming.upsampling import CUBIC, LINEAR, Spline


class Tuning(NamedTuple):
    """A CPU wants pieces that stay in its cache. An accelerator wants a few large kernels and no branches."""

    tiled: bool
    """Whether planes are cut into tiles, of which the empty ones are skipped."""
    elements: int
    """Elements that share a pass of delay-and-sum over the image."""
    waves: int
    """Waves that share a step of a loop."""
    lines: int
    """Columns of the image that share a batch of FFTs."""
    scratch: int
    """About how many values an intermediate array may hold."""
    splines: tuple[Spline, ...] = (LINEAR, CUBIC)
    """The interpolators that delay-and-sum chooses from."""
    mirrored: bool = False
    """Whether the spectral path's tiles serve opposite waves at once. `beamform` sets it from the angles."""


_ACCELERATOR = Tuning(tiled=False, elements=16, waves=2, lines=4096, scratch=2**26)
_TUNINGS = {
    "cpu": Tuning(tiled=True, elements=8, waves=1, lines=128, scratch=2**23),
    "gpu": _ACCELERATOR,
    "tpu": _ACCELERATOR,
}


def tuning_for(platform: str | None = None) -> Tuning:
    """By default, for the platform that JAX runs on."""
    if platform is None:
        return _TUNINGS.get(jax.default_backend(), _ACCELERATOR)
    if platform not in _TUNINGS:
        raise ValueError(f"platform must be one of {', '.join(_TUNINGS)}, not {platform!r}")
    return _TUNINGS[platform]
