"""What to simulate."""

import dataclasses
from typing import Annotated, Literal

from usjax.workflows.declaring import Help, Options

PhantomKind = Annotated[
    Literal["random", "tissue", "uniform", "points", "vessel"] | None,
    Help(
        "random (the default) has inclusions, tissue has layers and vessels, uniform is plain speckle, "
        "points has point targets, and vessel has flowing blood."
    ),
]
PhysicsKind = Annotated[
    Literal["ideal", "waves", "random"],
    Help(
        "ideal has no spreading or attenuation: it is the transpose of beamforming. "
        "waves adds geometric spreading and the array's edge waves. "
        "random also adds aberration, reverberation and noise."
    ),
]


@dataclasses.dataclass(frozen=True)
class ScannerOptions(Options):
    """The acquisition to simulate. It is sampled at four times the centre frequency.

    Attributes:
        probe: The name of a preset.
        transmit: The kind of wave. Focused waves meet at half the depth.
        waves, span_deg: The number of transmits, and the angle from the first to the last.
        depth_mm: How deep to record.
        sound_speed: The speed of sound in the phantom, in m/s.
    """

    probe: Annotated[str, Help("A preset probe, such as L11-5v, P4-2v or C5-2v.")] = "L7-4"
    transmit: Annotated[
        Literal["plane", "diverging", "focused", "single-element"], Help("The kind of wave.")
    ] = "plane"
    waves: Annotated[int, Help("The number of transmits.", min=1, max=1024)] = 5
    span_deg: Annotated[float, Help("The angle between the first and last waves.", min=0, max=150)] = 16.0
    depth_mm: Annotated[float, Help("How deep to record.", min=2, max=400)] = 40.0
    sound_speed: Annotated[float, Help("The speed of sound in the phantom.", "M/S")] = 1540.0
