"""The sizes of f-k migration's transforms, derived from the geometry so that nothing wraps around."""

import dataclasses
import math
from typing import NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float

from usjax._core.numerics import fast_length
from usjax._core.pytree import namespace
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming.fourier import OVERSAMPLING
from usjax.geometry import AnyGrid, Grid, PlaneWaves

UNIFORM_ARRAY = "a straight, evenly spaced array at z = 0, in order of x"
Flag: TypeAlias = Bool[Values, ""] | np.bool_ | bool


class Range(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, values: Float[Values, "..."], step: float) -> "Range":
        """Rounded outwards to whole steps, so that similar geometries share one compiled program."""
        values = np.asarray(values, float) / step
        return cls(math.floor(values.min() + 1e-3) * step, math.ceil(values.max() - 1e-3) * step)

    def holds(self, values: Float[Values, "..."], step: float) -> Flag:
        return ((values >= self.low - 2e-3 * step) & (values <= self.high + 2e-3 * step)).all()


@dataclasses.dataclass(frozen=True)
class Ranges:
    """The geometries that some transform sizes are valid for, as seen from the array's `centre`."""

    centre: tuple[float, float]
    pitch: float
    sound_speed: Range
    angles: Range
    start_time: Range
    x: Range
    z: Range

    def covers(self, acquisition: Acquisition, grid: Grid) -> dict[str, Flag]:
        """For each part of a geometry, traced or not, whether it is within them."""
        acquisition, grid = centred(acquisition, grid, self.centre)
        steps, values = _steps(acquisition), _values(acquisition, grid)
        parts = {name: getattr(self, name).holds(values[name], steps[name]) for name in steps}
        return parts | {"element positions": _is_uniform(acquisition, self.pitch)}


@dataclasses.dataclass(frozen=True)
class Layout(Ranges):
    """Transform sizes for the whole aperture.

    A path is a travel time times the sound speed, counted from the receiving element's firing.
    """

    paths: Range
    """The part of each channel that the grid needs, with a ramp at each end."""
    ramp: float
    crop: int
    """Samples that cover `paths` for every element."""
    time_length: int
    element_length: int
    depth_period: float
    columns: range
    """Multiples of 1 / width that the image's spectrum occupies in x."""
    rows: range
    """Multiples of 1 / depth_period that it occupies in z."""

    @property
    def width(self) -> float:
        """The period in x."""
        return self.element_length * self.pitch

    @property
    def wave_points(self) -> int:
        """The size of one wave's padded record."""
        return self.time_length * self.element_length

    @property
    def image_points(self) -> int:
        """The size of the image's spectrum."""
        return len(self.rows) * len(self.columns)


def unmet_requirement(acquisition: Acquisition, grid: AnyGrid) -> str | None:
    """What f-k migration needs and this concrete geometry lacks, if anything."""
    if not isinstance(acquisition.transmits, PlaneWaves):
        return "plane waves"
    if not isinstance(grid, Grid):
        return "a Cartesian grid"
    uniform = has_uniform_array(centred(acquisition, grid, _centre(acquisition))[0])
    return None if uniform else "a straight, evenly spaced array that faces +z, in order of x"


def centred(acquisition: Acquisition, grid: Grid, centre: tuple[float, float]) -> tuple[Acquisition, Grid]:
    """The same plane waves and pixels with the origin moved to `centre`, as a lens moves the array off it."""
    if centre == (0, 0):
        return acquisition, grid
    shift = np.array([centre])
    probe = dataclasses.replace(acquisition.probe, positions=acquisition.probe.positions - shift)
    start_time = (
        acquisition.start_times - acquisition.transmits.arrival(shift)[:, 0] / acquisition.sound_speed
    )
    return acquisition.replace(probe=probe, start_time=start_time), Grid(
        grid.x - centre[0], grid.z - centre[1]
    )


def has_uniform_array(acquisition: Acquisition) -> bool:
    return acquisition.probe.elements > 1 and bool(_is_uniform(acquisition, _pitch(acquisition)))


def lay_out(acquisition: Acquisition, grid: Grid, samples: int, speed_margin: float) -> Layout:
    """The smallest sizes that are exact for sound speeds within `speed_margin` of the acquisition's."""
    centre = _centre(acquisition)
    acquisition, grid = centred(acquisition, grid, centre)
    values, steps = _values(acquisition, grid), _steps(acquisition)
    if any(centre):  # The time that a wave takes to get there depends on its angle and speed.
        slack = (
            math.hypot(*centre)
            / acquisition.sound_speed
            * (2 * speed_margin + np.ptp(acquisition.angles) + 0.04)
        )
        values["start_time"] = np.add.outer(values["start_time"], [-slack, slack])
    values["sound_speed"] = values["sound_speed"] * np.array([1 - speed_margin, 1 + speed_margin])
    ranges = {name: Range.around(values[name], steps[name]) for name in steps}
    speed, angles, start, x, z = ranges.values()
    z = Range(max(z.low, 0.0), max(z.high, steps["z"]))
    rate, pitch = acquisition.sampling_frequency, _pitch(acquisition)
    wavelength = speed.high / acquisition.probe.center_frequency
    half_aperture = pitch * (acquisition.probe.elements - 1) / 2
    angle = np.linspace(*angles, 33)[:, None]
    sine, cosine = np.sin(angle), np.cos(angle)
    stagger = half_aperture * np.abs(sine).max()

    # The paths from any element to any pixel, as far as the record holds them.
    offsets = np.linspace(x.low - half_aperture, x.high + half_aperture, 257)[None]
    nearest, farthest = (offsets * sine + depth * cosine + np.hypot(offsets, depth) for depth in z)
    recorded = np.outer(speed, [start.low, start.high + samples / rate])
    ramp = max(3 * wavelength, 6 * speed.high / rate)
    first = max(nearest.min(), recorded.min() - stagger) - 1.5 * ramp
    last = max(min(farthest.max(), recorded.max() + stagger), first + 1.5 * ramp) + 1.5 * ramp
    crop = min(samples, math.ceil((last - first + 2 * stagger) / speed.low * rate) + 2)

    # An element's last echo spreads over a parabola. No periodic copy of it may touch the grid.
    reach = last - z.low * cosine
    spread = np.sqrt(np.maximum(reach**2 - (z.low * cosine) ** 2, 0))
    left, right = ((spread + side * reach * sine) / cosine**2 for side in (1, -1))
    width = max(offsets.max() + left.max(), right.max() - offsets.min(), 2 * half_aperture + pitch)
    element_length = fast_length(width / pitch)
    depth_period = float(max(last / (2 * cosine.min()) - z.low, z.high) + 8 * ramp)

    low, high = acquisition.band[0] / speed.high, acquisition.band[1] / speed.low
    across = high * element_length * pitch
    return Layout(
        centre=centre,
        pitch=pitch,
        **ranges,
        paths=Range(float(first), float(last)),
        ramp=ramp,
        crop=crop,
        time_length=fast_length(max(crop, OVERSAMPLING * (last - first) / speed.low * rate)),
        element_length=element_length,
        depth_period=depth_period,
        columns=range(math.floor(across * (sine.min() - 1)), math.ceil(across * (sine.max() + 1)) + 1),
        rows=range(math.floor(low * cosine.min() * depth_period) + 1, math.ceil(2 * high * depth_period)),
    )


def _values(acquisition: Acquisition, grid: Grid) -> dict[str, Float[Values, "..."]]:
    return {
        "sound_speed": acquisition.sound_speed,
        "angles": acquisition.angles,
        "start_time": acquisition.start_time,
        "x": grid.x,
        "z": grid.z,
    }


def _steps(acquisition: Acquisition) -> dict[str, float]:
    period = 1 / acquisition.probe.center_frequency
    length = 2 * acquisition.probe.width
    return {"sound_speed": 25.0, "angles": 0.01, "start_time": 4 * period, "x": length, "z": length}


def _centre(acquisition: Acquisition) -> tuple[float, float]:
    """Of the array: exactly the origin, if it is as close to that as the elements must be to their places."""
    x, z = np.asarray(acquisition.probe.positions, float).mean(axis=0).tolist()
    return (x, z) if math.hypot(x, z) > acquisition.wavelength / 2000 else (0.0, 0.0)


def _pitch(acquisition: Acquisition) -> float:
    """To six digits, which float32 positions share with float64 ones."""
    x = np.asarray(acquisition.probe.positions, float)[:, 0]
    return float(f"{(x[-1] - x[0]) / (len(x) - 1):.6g}")


def _is_uniform(acquisition: Acquisition, pitch: float) -> Flag:
    """Whether each element is within λ/1000 of its place in a centred linear array, and faces +z."""
    probe = acquisition.probe
    xp = namespace(acquisition)
    x = (np.arange(probe.elements) - (probe.elements - 1) / 2) * pitch
    error = xp.abs(probe.positions - np.stack([x, 0 * x], axis=-1)).max()
    return (pitch > 0) & (error < acquisition.wavelength / 1000) & (probe.normals[:, 1] > 1 - 1e-6).all()
