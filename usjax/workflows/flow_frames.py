"""The analytic frames that `doppler` works on, and the rules that hold whatever file they come from."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Complex, Float

from usjax.doppler import lobes
from usjax.doppler.records import mean_frequency
from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.summary import Parameter
from usjax.workflows.flow_options import DopplerOptions

_F_NUMBER = 1.5
"""The default up to a pitch of a wavelength. A wider aperture takes in more of the grating lobes."""
WIDEST_PITCH = 0.6
"""In wavelengths. Up to it, as in a phased array, the grating lobes lie only far to the side."""


@dataclasses.dataclass(frozen=True, eq=False)
class Frames:
    """A recording's images, which are formed or read only as they are used.

    Attributes:
        count: How many frames.
        images: Yields each as `(view, z, x)`. The views are each transmit's own image for vector flow, and
            otherwise only their compound.
        center_frequency: Of the echoes: the probe's, unless a `band` has moved it.
        wavelength: Of those echoes on the grid, at the sound speed that the images were formed with.
        tests_lobes: Whether to find their grating lobes by the spectrum along their beams.
        is_upright: Whether those beams run down the columns.
        beams: The direction along which the compound measures velocity. From an acquisition, it is shorter
            than 1 by as much as steering and the receive aperture lower the Doppler shift.
        directions: For vector flow, the `beam_directions` of the views.
    """

    count: int
    images: Callable[[], Iterator[Complex[np.ndarray, "view z x"]]]
    grid: Grid | PolarGrid
    times: Float[np.ndarray, " frame"] | None
    center_frequency: float
    sound_speed: float
    wavelength: float
    settings: Mapping[str, object]
    assumed: list[Parameter]
    notes: list[str]
    tests_lobes: bool
    is_upright: bool
    beams: Float[np.ndarray, "z x 2"]
    directions: Float[jax.Array, "view z x 2"] | None = None


def echo_frequency(
    center: float, bandwidth: float | None, band: Sequence[float] | None
) -> tuple[float, list[str]]:
    """The frequency that sets the Nyquist limit, and a note if the `band` has moved it from the `center`."""
    if not band or not bandwidth:
        return center, []
    mean = mean_frequency(center, bandwidth, *band)
    note = (
        f"The Nyquist limit is that of {mean / 1e6:.3g} MHz, the mean frequency within `band` of a pulse at "
        f"{center / 1e6:.3g} MHz with a bandwidth of {bandwidth:.0%}"
    )
    return mean, [note] * (abs(mean / center - 1) > 0.005)


def default_f_number(pitch: float) -> float:
    """For a `pitch` in wavelengths. The array aliases past `sin φ = 1 / (2 · pitch)`, and this stays within
    two thirds of that."""
    return round(_F_NUMBER * max(1.0, pitch), 1)


def lobe_test(
    pitch: float,
    grid: Grid | PolarGrid,
    speed: float,
    frequency: float,
    band: Sequence[float] | None,
    flow: DopplerOptions,
) -> tuple[bool, str | None]:
    """Whether to test for grating lobes, and what a test that is needed lacks. A pitch of 0 is unknown."""
    if flow.keep_lobes or 0 < pitch <= WIDEST_PITCH:
        return False, None
    unmet = lobes.unmet_requirement(grid, speed / frequency, band[0] / frequency if band else 0.0)
    return not unmet, unmet if pitch else None


def has_upright_beams(stated: Mapping[str, Parameter], grid: Grid | PolarGrid) -> bool:
    array, waves = (stated[name].value if name in stated else "" for name in ("array", "waves"))
    return array == "flat" and waves.startswith("plane") and isinstance(grid, Grid)


def check_stated(parameter: Parameter | None, option: str) -> None:
    """Refuse an estimate, a default or a probe's nominal value."""
    if parameter is None or parameter.is_assumed or parameter.source.startswith("preset"):
        name = option.replace("_", " ").replace("center", "centre")
        raise ValueError(f"does not give the {name}, and velocities scale with it: give `{option}` in hertz")


def check_beamformer(name: object) -> None:
    if name == "dmas":
        raise ValueError("the `beamformer` dmas doubles the echoes' phase, and so every velocity: use das")
