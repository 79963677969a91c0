"""The options that say how to read a recording."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

import usjax

File = Annotated[Path, Argument(metavar="FILE", help="Channel data.", readable=False)]
_SELECTION = "counted from 0: one (3), a list (0,2,5) or a range (10:20, ::2)."


@dataclasses.dataclass(frozen=True)
class RecordingOptions:
    describe: Annotated[Path | None, Option(help="A TOML descriptor, for a layout of your own.")] = None
    part: Annotated[str | None, Option(help="Which recording, if the file holds several.")] = None
    frames: Annotated[str | None, Option(help=f"The frames to use, {_SELECTION}")] = None
    transmits: Annotated[str | None, Option(help="The transmits to use, likewise.")] = None
    probe: Annotated[str | None, Option(help="A preset, such as L11-5v, in place of the file's probe.")] = (
        None
    )
    sound_speed: Annotated[str | None, Option(metavar="M/S|auto", help="auto finds the sharpest.")] = None
    center_frequency: Annotated[float | None, Option(metavar="HZ", help="Of the pulse.")] = None
    sampling_frequency: Annotated[float | None, Option(metavar="HZ", help="Of the samples.")] = None
    demodulation_frequency: Annotated[float | None, Option(metavar="HZ", help="Of IQ data.")] = None
    start_time: Annotated[
        float | None, Option(metavar="S", help="Of the first sample, from the wave's crossing of the origin.")
    ] = None
    pulse_delay: Annotated[
        float | None, Option(metavar="S", help="How long after its travel time an echo peaks.")
    ] = None
    pitch: Annotated[float | None, Option(metavar="M", help="The distance between elements.")] = None
    angles_deg: Annotated[str | None, Option(metavar="A,B,...", help="Of plane waves.")] = None
    frame_rate: Annotated[float | None, Option(metavar="HZ", help="Sets the frame times.")] = None

    def load(self, file: Path) -> "usjax.Recording":
        options = dataclasses.asdict(self)
        angles, speed = options.pop("angles_deg"), options.pop("sound_speed")
        recording = usjax.load(
            file,
            **options | {name: selection(f"--{name}", options[name]) for name in ("frames", "transmits")},
            angles=None if angles is None else [*map(math.radians, numbers("--angles-deg", angles))],
            sound_speed=None if speed in (None, "auto") else numbers("--sound-speed", speed, 1)[0],
        )
        if speed != "auto":
            return recording
        with usjax.io.concerning(file):
            focused = usjax.beamforming.autofocus(recording.channels, recording.acquisition)
        provenance = recording.provenance | {"sound_speed": "estimate, by autofocus"}
        return dataclasses.replace(recording, acquisition=focused, provenance=provenance)


def numbers(option: str, text: str, count: int | None = None) -> list[float]:
    """Finite numbers with commas between them."""
    try:
        values = [float(part) for part in text.split(",")]
    except ValueError:
        values = [math.nan]
    if not all(map(math.isfinite, values)) or count not in (None, len(values)):
        wanted = "a number" if count == 1 else f"{count or 'a list of'} numbers with commas between them"
        raise BadParameter(f"{text!r} is not {wanted}", param_hint=option)
    return values


def selection(option: str, text: str | None) -> Any:
    """A slice or a list of indices."""
    if text is None:
        return None
    try:
        if ":" in text:
            return slice(*(int(part) if part else None for part in text.split(":")))
        return [int(part) for part in text.split(",")]
    except (ValueError, TypeError):
        raise BadParameter(f"{text!r} must be {_SELECTION}", param_hint=option) from None
