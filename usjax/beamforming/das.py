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
    per_channel, _ = quickest(acquisition, samples, pixels, aperture, tuning, depths)
    # Waves and frames share the receive legs.
    legs = 0 if tuning.loop else pixels * _share_summed(acquisition, aperture, tuning, depths)
    per_element = len(acquisition.transmits) * per_channel + tuning.costs.receive_leg * legs
    return acquisition.probe.elements * per_element


def quickest(
    acquisition: Acquisition,
    samples: int,
    pixels: int,
    aperture: Aperture,
    tuning: Tuning,
    depths: Range | None = None,
) -> tuple[float, Upsampling]:
    """The better way to upsample, and the nanoseconds that one frame's channel then takes."""
    echoes, per_tap = pixels * _share_summed(acquisition, aperture, tuning, depths), tuning.costs.tap
    if tuning.platform == "cpu":
        # It skips what beams miss, and frames share the delays and fill the vector registers.
        echoes *= 1 if acquisition.transmits.count_everywhere else 0.3
        per_tap /= np.clip(tuning.scratch // pixels, 1, das_tiled.FRAMES // 2 if tuning.loop else 1) ** 0.5
    options = (Upsampling.of(acquisition, samples, spline) for spline in tuning.splines)
    return min(
        (float(per_tap * option.spline.taps * echoes + tuning.costs.table_row * option.fine), option)
        for option in options
    )


def _share_summed(
    acquisition: Acquisition, aperture: Aperture, tuning: Tuning, depths: Range | None
) -> float:
    """The share of the elements that a pixel sums: a CPU skips the groups that a tile cannot see.

    Under a trace the `depths` are unknown, and the aperture is taken to cover half of the array.
    """
    if tuning.platform != "cpu" or aperture.f_number is None:
        return 1.0
    if depths is None:
        return 0.5
    widths = 2 * aperture.half_width * np.linspace(*depths, 9) / acquisition.probe.width
    return float(np.minimum((widths + 16) / acquisition.probe.elements, 1).mean())
