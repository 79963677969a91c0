"""How to read a recording."""

import dataclasses
from collections.abc import Sequence
from typing import Annotated, Literal

from usjax.workflows.declaring import Help, Options
from usjax.workflows.options.values import SELECTION, PathLike, Selection


@dataclasses.dataclass(frozen=True)
class RecordingOptions(Options):
    """How to read channel data. Values replace the file's, as in `usjax.load`.

    Attributes:
        describe: A TOML descriptor, for a layout of your own.
        part: Which recording, if the file holds several.
        frames, transmits: Which to use: an index, a list of them or a slice.
        probe: The name of a preset, in place of the file's elements.
        sound_speed: In m/s, or `"auto"` for the speed that makes the first frame sharpest.
        angles_deg: Of plane waves, one for each transmit in the file.
    """

    describe: Annotated[
        PathLike | None,
        Help("A TOML descriptor that says where the data is in a file of unknown layout.", form="location"),
    ] = None
    part: Annotated[
        str | None, Help("Which recording to read, if the file holds several. `usjax info` lists them.")
    ] = None
    frames: Annotated[Selection | None, Help(f"The frames to use, {SELECTION}", form="selection")] = None
    transmits: Annotated[
        Selection | None, Help("The transmits to use, written as for --frames.", form="selection")
    ] = None
    probe: Annotated[str | None, Help("A preset, such as L11-5v, in place of the file's probe.")] = None
    sound_speed: Annotated[
        float | Literal["auto"] | None,
        Help("The speed of sound. auto finds the one that gives the sharpest image.", "M/S|auto", "speed"),
    ] = None
    center_frequency: Annotated[float | None, Help("The centre frequency of the echoes.", "HZ")] = None
    sampling_frequency: Annotated[float | None, Help("The rate at which each channel was sampled.", "HZ")] = (
        None
    )
    demodulation_frequency: Annotated[
        float | None, Help("The frequency that IQ data was mixed down from.", "HZ")
    ] = None
    start_time: Annotated[
        float | None,
        Help(
            "The time of the first sample, counted from when the wave crosses the centre of the array. "
            "For single-element transmits, it is counted from each firing.",
            "S",
        ),
    ] = None
    pulse_delay: Annotated[
        float | None,
        Help("How long after its geometric travel time an echo peaks, owing to the pulse and the lens.", "S"),
    ] = None
    pitch: Annotated[float | None, Help("The distance between elements.", "M")] = None
    angles_deg: Annotated[
        Sequence[float] | None, Help("The steering angle of each plane wave.", "A,B,...", "numbers")
    ] = None
    frame_rate: Annotated[float | None, Help("The frame rate, which replaces the file's times.", "HZ")] = None
    channel_map: Annotated[
        str | None,
        Help(
            "For Verasonics: which column of RcvData holds each element. Give Connector, ConnectorES, none, "
            "or a list of columns counted from 1.",
            "MAP",
        ),
    ] = None
