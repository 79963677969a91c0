"""How much of the image is best left to delay-and-sum, from what each inner loop costs on the platform."""

import numpy as np

from usjax.acquisition import Acquisition
from usjax.beamforming import das
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.layout import Range, Ranges
from usjax.beamforming.slabs.sizes import Slab, Stack, even_rows, possible_depths, stack_up
from usjax.beamforming.slabs.summing import WAVES
from usjax.beamforming.tuning import Tuning

_ENTRIES = 2**20
"""The largest table for one term of a kernel. Only an aperture far wider than any array needs more."""


def quickest(
    acquisition: Acquisition,
    ranges: Ranges,
    shape: tuple[int, int],
    samples: int,
    aperture: Aperture,
    tuning: Tuning,
) -> Stack | None:
    """The best slabs for a grid of this `shape`, or None if there can be none."""
    depths = possible_depths(acquisition, ranges, samples, aperture)
    if depths is None:
        return None
    tops = [top for top in depths.low * 1.7 ** np.arange(4) if top < depths.high]
    stacks = [
        stack_up(acquisition, ranges, samples, aperture, Range(float(top), depths.high)) for top in tops
    ]
    possible = (stack for stack in stacks if all(slab.kernel.entries <= _ENTRIES for slab in stack.slabs))
    return min(possible, key=lambda stack: cost(stack, acquisition, ranges, shape, tuning), default=None)


def cost(
    stack: Stack, acquisition: Acquisition, ranges: Ranges, shape: tuple[int, int], tuning: Tuning
) -> float:
    """The nanoseconds that a frame takes."""
    costs, record, waves = tuning.costs, stack.record, len(acquisition.transmits)
    shallow, *rows = even_rows(stack, ranges, shape[0])
    lengths = len(record.bins) + record.fine + sum(slab.time_length for slab in stack.slabs)
    wave_points = record.coarse * acquisition.probe.elements + lengths * record.element_length
    total = waves * wave_points * 2 * costs.wave_transform  # Each point is transposed too.
    for slab, count in zip(stack.slabs, rows, strict=True):
        kernel, terms, columns = slab.kernel, _terms(slab, acquisition, ranges), len(slab.columns)
        transformed = columns * terms * (len(slab.rows) + count) + count * (columns + shape[1])
        total += transformed * costs.image_transform / 3 + costs.slab
        total += 0 if tuning.loop else kernel.entries * terms * costs.image_transform / 2
        if tuning.platform == "cpu":  # It skips the tiles that a batch of waves misses.
            steering = (ranges.angles.high - ranges.angles.low) * min(WAVES / waves, 1)
            band = sum(kernel.wavenumbers) * (kernel.edge + steering / 2) + 2 * kernel.spread
            columns = min(columns, round(band * record.width) + 100)
        total += waves * len(slab.rows) * columns * (costs.migration + terms * costs.term)
    if shallow:
        aperture, depths = stack.slabs[0].kernel.aperture, Range(ranges.z.low, stack.depths[0])
        total += das.cost(acquisition, stack.shallow_samples, shallow * shape[1], aperture, tuning, depths)
    return total


def _terms(slab: Slab, acquisition: Acquisition, ranges: Ranges) -> float:
    """About how many the kernel will need, from the Fresnel number of its taper at the slab's top."""
    aperture, wavelength = slab.kernel.aperture, ranges.sound_speed.high / acquisition.probe.center_frequency
    return 4 + 1.8 * wavelength / (slab.kernel.depths.low * aperture.half_width**2 * aperture.taper)
