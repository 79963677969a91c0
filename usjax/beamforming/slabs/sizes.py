"""Where the slabs lie, and the sizes of their transforms, so that nothing wraps around.

Times are counted from the receiving element's firing. An echo from depth z at angle φ then comes at
`z · (cos θ + sec φ + sin θ tan φ) / c`, whichever element hears it.
"""

import dataclasses
import itertools
import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from usjax._core.numerics import fast_length
from usjax._core.pytree import is_concrete
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.fourier import OVERSAMPLING
from usjax.beamforming.layout import Range, Ranges
from usjax.beamforming.slabs.kernel import Kernel, spread_at_unit_depth
from usjax.beamforming.upsampling import band_bins

_DEPTH_RATIO = 3.7
"""The most that a slab's bottom may exceed its top by. Thicker slabs need more terms."""
_MARGIN, _RAMP = 0.1, 8
"""A slab's part of the record fades over `_RAMP / bandwidth`, which widens the band by `_MARGIN` each way."""


@dataclasses.dataclass(frozen=True)
class Record:
    """The sizes of the analytic signals from which every slab takes its part.

    Attributes:
        start: The time of the first sample.
        coarse, fine: How many samples span the same time as recorded, and here.
        bins: The bins of the transform over that time that hold the band.
        element_length: The elements, padded.
    """

    start: float
    coarse: int
    fine: int
    bins: range
    lowest_frequency: float
    rate: float
    element_length: int
    width: float
    """The period in x."""


@dataclasses.dataclass(frozen=True)
class Slab:
    """A range of depths, with its `kernel`.

    Attributes:
        samples: Its part of the `Record`, with a ramp at each end.
        time_length: Those samples, padded.
        columns: Multiples of 1 / width that its spectrum occupies in x.
        rows: Multiples of 1 / depth_period that it occupies in z.
    """

    kernel: Kernel
    samples: range
    ramp: int
    time_length: int
    depth_period: float
    columns: range
    rows: range


class Rows(NamedTuple):
    """How many of the grid's rows lie above the slabs, and in each: not `exact` if it is traced."""

    counts: tuple[int, ...]
    exact: bool


@dataclasses.dataclass(frozen=True)
class Stack:
    """Slabs from the top down. Delay-and-sum forms what lies above them, from the first `shallow_samples`.

    `beamform` fills in the `rows`.
    """

    record: Record
    slabs: tuple[Slab, ...]
    shallow_samples: int
    rows: Rows | None = None

    @property
    def depths(self) -> list[float]:
        """The top of each slab, and the bottom of the last. No echo in the record comes from below that."""
        return [*(slab.kernel.depths.low for slab in self.slabs), self.slabs[-1].kernel.depths.high]


def possible_depths(
    acquisition: Acquisition, ranges: Ranges, samples: int, aperture: Aperture
) -> Range | None:
    """The depths that slabs can serve, if any.

    Near the array, the taper is under a wavelength long and the aperture is within its Fresnel zone, so the
    kernel would need a wide spectrum and many terms. A window that ends in a step would need them anywhere.
    """
    if not aperture.fades_out or aperture.half_width > 1.25:
        return None
    wavelength = ranges.sound_speed.high / acquisition.probe.center_frequency
    narrow_spectrum, few_terms = (
        spread_at_unit_depth(aperture) / 1.3,
        1 / (4 * aperture.half_width**2 * aperture.taper),
    )
    shallowest = wavelength * max(narrow_spectrum, few_terms, 2 / aperture.half_width, 4)
    recorded, slowness = _recorded(acquisition, ranges, samples), _slowness(ranges, aperture)
    top = max(shallowest, ranges.z.low - wavelength / 50, recorded.low / slowness.high)
    bottom = min(ranges.z.high + wavelength / 50, recorded.high / slowness.low)
    return Range(top, bottom) if bottom > top else None


def stack_up(
    acquisition: Acquisition, ranges: Ranges, samples: int, aperture: Aperture, depths: Range
) -> Stack:
    """Slabs over `depths`, which are all or the lower part of the `possible_depths`."""
    slowness, rate = _slowness(ranges, aperture), acquisition.sampling_frequency
    (low, high), recorded = acquisition.band, _recorded(acquisition, ranges, samples)
    ramp = _RAMP / (high - low)
    start = min(recorded.low, depths.low * slowness.low) - 2 * ramp
    end = max(recorded.high, depths.high * slowness.high) + 2 * ramp
    coarse = fast_length((end - start) * rate)
    step = rate / coarse
    bins = band_bins(acquisition, coarse)
    margin = math.ceil(_MARGIN * len(bins))
    fine = fast_length(len(bins) + 2 * margin)

    elements, pitch = acquisition.probe.elements, ranges.pitch
    farthest = max(-ranges.x.low, ranges.x.high) + pitch * (elements - 1) / 2
    element_length = fast_length(max((farthest + depths.high * aperture.half_width) / pitch + 2, elements))
    lowest = acquisition.carrier + (bins.start - margin) * step
    record = Record(start, coarse, fine, bins, lowest, fine * step, element_length, element_length * pitch)

    count = math.ceil(math.log(depths.high / depths.low) / math.log(_DEPTH_RATIO))
    limits = np.geomspace(*depths, count + 1).tolist()
    frequencies = np.array([lowest, lowest + (len(bins) + 2 * margin) * step])
    wavenumbers = _span(np.outer(frequencies, 1 / np.array(ranges.sound_speed)))
    centre = acquisition.probe.center_frequency / np.mean(ranges.sound_speed)
    band = _span(centre * (1 + np.array([-0.5, 0.5]) * acquisition.probe.bandwidth))
    kernels = (Kernel(aperture, Range(*pair), wavenumbers, band) for pair in itertools.pairwise(limits))
    slabs = tuple(_slab(kernel, record, ranges, math.ceil(ramp * record.rate)) for kernel in kernels)

    last_echo = depths.low * slowness.high + _stagger(acquisition, ranges) - ranges.start_time.low
    return Stack(record, slabs, min(samples, max(1, math.ceil((last_echo + 2 * ramp) * rate))))


def rows_of(stack: Stack, ranges: Ranges, z: Float[Values, " z"]) -> Rows:
    if not is_concrete(z):
        return Rows(even_rows(stack, ranges, len(z)), exact=False)
    ends = np.searchsorted(np.sort(np.asarray(z, np.float32)), np.array(stack.depths, np.float32))
    return Rows(tuple(np.diff(ends, prepend=0).tolist()), exact=True)


def even_rows(stack: Stack, ranges: Ranges, rows: int) -> tuple[int, ...]:
    """About how many of a grid's `rows` lie above the slabs and in each, if they are evenly spaced."""
    shares = np.interp(stack.depths, [ranges.z.low, ranges.z.high + 1e-9], [0, 1])
    return tuple(np.ceil(rows * np.diff(shares, prepend=0)).astype(int).tolist())


def _slab(kernel: Kernel, record: Record, ranges: Ranges, ramp: int) -> Slab:
    (top, bottom), slowness = kernel.depths, _slowness(ranges, kernel.aperture)
    first = math.floor((top * slowness.low - record.start) * record.rate) - ramp
    last = math.ceil((bottom * slowness.high - record.start) * record.rate) + ramp
    early, late = (record.start + sample / record.rate for sample in (first, last))
    # No periodic copy of the depths that these samples reach may touch the slab.
    period = max(late / slowness.low - top, bottom - early / slowness.high)

    # The corners of the spectrum, for every wave.
    k, angle = np.array(kernel.wavenumbers)[:, None, None], np.linspace(*ranges.angles, 9)[:, None]
    kx = np.array([-1, 0, 1]) * (k * kernel.edge + kernel.spread)
    on_tangent = k / math.cos(kernel.tangent_angle) - np.abs(kx) * math.tan(kernel.tangent_angle)
    Kx, Kz = _span(kx + k * np.sin(angle)), _span(np.minimum(on_tangent, k) + k * np.cos(angle))
    return Slab(
        kernel,
        samples=range(first, last + 1),
        ramp=ramp,
        time_length=fast_length(OVERSAMPLING * (last + 1 - first)),
        depth_period=period,
        columns=range(math.ceil(Kx.low * record.width), math.floor(Kx.high * record.width) + 1),
        rows=range(math.ceil(Kz.low * period), math.floor(Kz.high * period) + 1),
    )


def _slowness(ranges: Ranges, aperture: Aperture) -> Range:
    """An echo's time over its depth, for every wave, angle of return and sound speed."""
    angle = np.linspace(*ranges.angles, 33)[:, None]
    tangent = np.linspace(-1, 1, 65) * aperture.half_width
    paths = np.cos(angle) + np.hypot(1, tangent) + np.sin(angle) * tangent
    return Range(float(paths.min()) / ranges.sound_speed.high, float(paths.max()) / ranges.sound_speed.low)


def _recorded(acquisition: Acquisition, ranges: Ranges, samples: int) -> Range:
    stagger, duration = _stagger(acquisition, ranges), samples / acquisition.sampling_frequency
    return Range(ranges.start_time.low - stagger, ranges.start_time.high + duration + stagger)


def _stagger(acquisition: Acquisition, ranges: Ranges) -> float:
    """The longest that an element fires before or after time zero."""
    sine = math.sin(max(map(abs, ranges.angles)))
    return ranges.pitch * (acquisition.probe.elements - 1) / 2 * sine / ranges.sound_speed.low


def _span(values: np.ndarray) -> Range:
    return Range(float(values.min()), float(values.max()))
