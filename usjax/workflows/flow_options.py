"""The options of `doppler` and of the vessel of `simulate`. They import neither NumPy nor JAX."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Annotated, Literal

from usjax.workflows.declaring import Help, OptionError, Options


@dataclasses.dataclass(frozen=True)
class DopplerOptions(Options):
    """How frames become maps of flow.

    Attributes:
        clutter: The clutter filter.
        rank: For `svd`: how many components to remove. By default it is chosen for each ensemble.
        degree: For `polynomial`. By default an eighth of the frames in an ensemble.
        cutoff: For `highpass`, in hertz. By default a twentieth of the frame rate.
        ensemble: The frames in each. By default all frames are one ensemble.
        step: The frames from one ensemble's start to the next's. By default they do not overlap.
        smoothing_mm: The width at half height of the Gaussian under which the velocity and its variance are
            estimated. By default one wavelength, and four for the vectors. The power is not smoothed.
        keep_lobes: Leave the false flow of grating lobes in the maps.
        vector: Also estimate vector flow, from each transmit's own images.
        gate_mm: The `(x, z)` at which to take a spectrogram.
        gate_size_mm: The side of that square gate.
    """

    clutter: Annotated[
        Literal["svd", "polynomial", "highpass", "none"], Help("The clutter (wall) filter.")
    ] = "svd"
    rank: Annotated[
        int | None,
        Help("For svd: how many singular components to remove. By default, chosen from the data.", min=0),
    ] = None
    degree: Annotated[
        int | None,
        Help("For polynomial: its degree. By default, an eighth of the frames in an ensemble.", min=0),
    ] = None
    cutoff: Annotated[
        float | None,
        Help("For highpass: where its gain is −6 dB. By default, a twentieth of the frame rate.", "HZ"),
    ] = None
    ensemble: Annotated[
        int | None,
        Help(
            "How many frames make one map. By default, all. A clutter filter needs at least 8.",
            min=2,
            max=2048,
        ),
    ] = None
    step: Annotated[
        int | None,
        Help("Frames from one ensemble's start to the next's. By default, they do not overlap.", min=1),
    ] = None
    smoothing_mm: Annotated[
        float | None,
        Help("The width over which velocity is averaged. By default, λ, and 4 λ for vectors.", min=0, max=50),
    ] = None
    keep_lobes: Annotated[bool, Help("Leave the false flow of grating lobes in the maps.")] = False
    vector: Annotated[bool, Help("Add vector flow, from two or more steering angles.")] = False
    gate_mm: Annotated[Sequence[float] | None, Help("Add a spectrogram at this point.", "X,Z", "numbers")] = (
        None
    )
    gate_size_mm: Annotated[float, Help("The side of the spectrogram's square gate.", min=0, max=100)] = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, clutter in [("rank", "svd"), ("degree", "polynomial"), ("cutoff", "highpass")]:
            if getattr(self, name) is not None and self.clutter != clutter:
                raise OptionError(f"`{name}` is for `clutter` {clutter}, not {self.clutter}")
        for name in "rank", "degree", "ensemble", "step":
            if (value := getattr(self, name)) is not None and not isinstance(value, int):
                raise OptionError(f"it must be a whole number, not {value!r}", name)
        if self.cutoff is not None and not 0 < self.cutoff < math.inf:
            raise OptionError("it must be above zero", "cutoff")
        if self.step is not None and self.ensemble is None:
            raise OptionError("`step` needs an `ensemble`")
        if self.gate_mm is not None and len(self.gate_mm) != 2:
            raise OptionError(f"it must be 2 numbers, not {self.gate_mm!r}", "gate_mm")


@dataclasses.dataclass(frozen=True)
class VesselOptions(Options):
    """The phantom `vessel`, which crosses the middle of the image. `usjax.simulation.Vessel` has the model.

    Attributes:
        prf: Transmits per second. The frame rate is this over the number of waves.
        peak_velocity: On the vessel's axis and on average over time, in m/s.
        flow_angle_deg: From the array's direction towards the probe.
        pulsatility: The share by which the flow rises and falls, 72 times a minute.
        tissue_db: How much brighter the tissue is than the blood.
        tissue_velocity: Its fastest motion at the vessel's depth, in m/s.
    """

    prf: Annotated[float, Help("For a vessel: transmits per second.", "HZ", min=1, max=1e5)] = 10e3
    peak_velocity: Annotated[
        float, Help("The blood's speed on the vessel's axis, averaged over time.", "M/S", min=-20, max=20)
    ] = 0.15
    flow_angle_deg: Annotated[
        float, Help("The flow's angle to the array. Positive is towards the probe.", min=-180, max=180)
    ] = 30.0
    pulsatility: Annotated[
        float, Help("The fraction of its mean by which the blood's speed rises and falls.", min=0, max=10)
    ] = 0.0
    tissue_db: Annotated[float, Help("The tissue's level above the blood.", min=-120, max=120)] = 40.0
    tissue_velocity: Annotated[
        float, Help("The peak speed of the tissue around the vessel.", "M/S", min=-1, max=1)
    ] = 5e-3
