"""Delay-and-sum, for any probe, transmit and grid.

The channels are upsampled into a table, from which a spline reads each echo. `echo` has the physics. This
module chooses the spline, and hands the sum to `das_tiled` on a CPU or to `das_fused` on an accelerator.
"""

import math

import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax.acquisition import Acquisition
from usjax.beamforming import compounding, das_fused, das_tiled
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.echo import Setup
from usjax.beamforming.layout import Range
from usjax.beamforming.tuning import Tuning
from usjax.beamforming.upsampling import Upsampling


def delay_and_sum(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    aperture: Aperture,
    tuning: Tuning,
    *,
    analytic: bool,
) -> Inexact[Array, "frame row column"]:
    """The weighted sum over transmits and elements, in bounded memory."""
    pixels, samples = math.prod(points.shape[:2]), channels.shape[-1]
    _, upsampling = quickest(acquisition, samples, pixels, aperture, tuning)
    summation = das_tiled if tuning.platform == "cpu" else das_fused
    fired = compounding.as_fired(acquisition)
    images = summation.images(channels, fired, points, Setup(aperture, upsampling, tuning, analytic))
    return compounding.normalized(images, fired, points, aperture)


def delayed_signals(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    tuning: Tuning,
) -> Complex[Array, "element point"]:
    """Each element's analytic signal from each point, summed over transmits, with no receive apodization."""
    upsampling = Upsampling.of(acquisition, channels.shape[-1], tuning.splines[-1])
    summation = das_tiled if tuning.platform == "cpu" else das_fused
    return summation.delayed_signals(channels, acquisition, points, Setup(None, upsampling, tuning, True))


def cost(
    acquisition: Acquisition, samples: int, pixels: int, aperture: Aperture, tuning: Tuning, depths: Range
) -> float:
    """The nanoseconds that a frame takes, on a uniform array with known geometry."""
    share = 1.0
    if tuning.platform == "cpu" and aperture.f_number:  # It skips groups of elements that a tile cannot see.
        widths = 2 * aperture.half_width * np.linspace(*depths, 9) / acquisition.probe.width
        share = float(np.minimum((widths + 16) / acquisition.probe.elements, 1).mean())
    per_channel, _ = quickest(acquisition, samples, pixels, aperture, tuning, share)
    receive_legs = (
        0 if tuning.loop else tuning.costs.receive_leg * pixels * share
    )  # Waves and frames share them.
    return acquisition.probe.elements * (len(acquisition.transmits) * per_channel + receive_legs)


def quickest(
    acquisition: Acquisition,
    samples: int,
    pixels: int,
    aperture: Aperture,
    tuning: Tuning,
    share: float | None = None,
) -> tuple[float, Upsampling]:
    """The better way to upsample, and the nanoseconds that one frame's channel then takes."""
    echoes, per_tap = float(pixels), tuning.costs.tap
    if tuning.platform == "cpu":
        # It skips what apertures and beams miss, and frames share the delays and fill the vector registers.
        focused = not acquisition.transmits.count_everywhere
        echoes *= (share or (0.5 if aperture.f_number else 1)) * (0.3 if focused else 1)
        per_tap /= np.clip(tuning.scratch // pixels, 1, das_tiled.FRAMES // 2 if tuning.loop else 1) ** 0.5
    options = (Upsampling.of(acquisition, samples, spline) for spline in tuning.splines)
    return min(
        (float(per_tap * option.spline.taps * echoes + tuning.costs.table_row * option.fine), option)
        for option in options
    )
