"""Reading channel data as the options say, and saying what was read."""

import dataclasses
import re
from collections.abc import Mapping, Sequence

import numpy as np

import usjax
from usjax.io.channels.descriptor import files_beside
from usjax.io.channels.readers.verasonics import OUT_OF_ORDER
from usjax.io.channels.recording import Recording
from usjax.io.channels.summary import Parameter, assumption_notes, assumptions, parameters
from usjax.io.containers.opening import UnknownContainerError
from usjax.io.locations import PathLike, locate
from usjax.io.outputs import hdf5
from usjax.workflows.flow_info import describe_flow
from usjax.workflows.options import RecordingOptions


@dataclasses.dataclass(frozen=True)
class Info:
    """What a file holds.

    Attributes:
        recording, parameters: If a reader knows its layout. A cine and Doppler maps have only parameters.
        descriptor: Otherwise, a list of its arrays and a TOML descriptor to fill in.
    """

    recording: Recording | None = dataclasses.field(repr=False)
    parameters: list[Parameter]
    descriptor: str | None = None


def info(file: PathLike, *, reading: RecordingOptions = RecordingOptions()) -> Info:
    """Give a recording's parameters and where each came from. For an unknown layout, draft a descriptor.

    Args:
        file: Channel data, a cine, or Doppler maps.
        reading: How to read it.
    """
    if hdf5.format_of(file) == hdf5.DOPPLER:
        return Info(None, describe_flow(file))
    try:
        recording = read_recording(file, reading)
    except usjax.io.UnknownLayoutError:
        return Info(None, [], usjax.io.draft_descriptor(file))
    except usjax.io.FileError as error:
        if not isinstance(error.__cause__, UnknownContainerError) and not locate(file).is_dir():
            raise
        from usjax.workflows.cine_info import describe_cine  # Channel data needs none of its imports.

        return Info(None, describe_cine(file, otherwise=error))
    return Info(recording, parameters(recording))


def read_recording(file: PathLike, reading: RecordingOptions = RecordingOptions()) -> Recording:
    """Open channel data as the workflows do: `usjax.load`, then autofocus for a sound speed of `"auto"`."""
    options = dict(vars(reading))
    angles, speed = options.pop("angles_deg"), options.pop("sound_speed")
    recording = usjax.load(
        file,
        angles=None if angles is None else np.radians(angles),
        sound_speed=None if speed == "auto" else speed,
        **options,
    )
    if speed != "auto":
        return recording
    with usjax.io.concerning(file):
        focused = usjax.beamforming.autofocus(recording.channels, recording.acquisition)
    provenance = recording.provenance | {"sound_speed": "estimate, by autofocus"}
    return dataclasses.replace(recording, acquisition=focused, provenance=provenance)


def files_read(file: PathLike, reading: RecordingOptions) -> list[PathLike | None]:
    """The recording, its descriptor and the files that this names, none of which an output may replace."""
    return [file, reading.describe, *files_beside(file, reading.describe)]


def as_written(reading: RecordingOptions) -> dict[str, object]:
    """The options by name, with slices and lists as the command line takes them: `10:20` and `0,2,5`."""

    def written(value: object) -> object:
        if isinstance(value, slice):
            parts = [value.start, value.stop] + ([] if value.step is None else [value.step])
            return ":".join("" if part is None else str(part) for part in parts)
        if isinstance(value, Sequence | np.ndarray) and not isinstance(value, str):
            return ",".join(map(str, value))
        return value

    return {name: written(value) for name, value in vars(reading).items()}


def provenance_settings(file: PathLike, recording: Recording, reading: RecordingOptions) -> dict[str, object]:
    """What a file of images keeps of the recording that they were formed from."""
    return {
        "file": locate(file).name,
        "parameters": {name: f"{value} ({source})" for name, value, source in parameters(recording)},
        **as_written(reading),
        "sound_speed": float(recording.acquisition.sound_speed),
        "center_frequency": float(recording.acquisition.probe.center_frequency),
        "pitch": float(recording.acquisition.probe.pitch),
        "bandwidth": float(recording.acquisition.probe.bandwidth),
    }


def stored_assumptions(settings: Mapping[str, object]) -> list[Parameter]:
    """What was assumed of a recording, from the `provenance_settings` that its images keep."""
    return [each for each in stored_parameters(settings) if each.is_assumed]


def stored_parameters(settings: Mapping[str, object]) -> list[Parameter]:
    stored = settings.get("parameters")
    texts = stored.items() if isinstance(stored, dict) else ()
    matches = [(name, re.fullmatch(r"(.*?) \((.*)\)", str(text))) for name, text in texts]
    return [Parameter(name, match[1], match[2]) for name, match in matches if match]


def reading_notes(recording: Recording) -> list[str]:
    """What a user should know of how a file was read: which of its parts, and what was assumed."""
    several = ", part " in str(recording.format)
    notes = [f"Read {recording.format}: choose another with `part`"] if several else []
    if "parts" in recording.notes:
        notes.append(f"Part {recording.notes['parts']}")
    notes += assumption_notes(assumptions(recording))
    if recording.notes.get("channel map", "").endswith(OUT_OF_ORDER):
        notes.append(
            "The channels look out of order. If the image has no sharp echoes, give each element's column "
            "of RcvData as `channel_map`"
        )
    return notes
