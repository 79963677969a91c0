"""`usjax train --like`: from a recording to the dataset of its probe and transmits."""

import dataclasses
import shlex
from pathlib import Path

import usjax
from usjax.cli.dataset import built
from usjax.cli.recording import RecordingOptions

DATASET = "simulated_probes/like"


def like_command(file: Path, reading: RecordingOptions) -> str:
    """The command that trains for `file`, read as it is being read now."""
    whole = dataclasses.replace(reading, frames=None)
    given = {name: value for name, value in dataclasses.asdict(whole).items() if value is not None}
    options = [f"--{name.replace('_', '-')}={value}" for name, value in given.items()]
    return shlex.join(["usjax", "train", f"--like={file}", *options, "--workdir", "runs/mine"])


def build_like(file: Path, reading: RecordingOptions, workdir: Path) -> Path:
    """Build the dataset within the run's folder, and return its data folder."""
    from tfds_builders.simulated_probes import recording_digest, spread_frames
    from usjax.enhancement.requirements import plane_angles
    from usjax.training import runs

    recording = reading.load(file)
    with usjax.io.concerning(file):
        plane_angles(recording.acquisition)
        # A copy holds what the options changed, so that the builder needs none of them.
        copy = usjax.Recording(spread_frames(recording), recording.acquisition)
    folder = workdir.resolve() / f"data-{recording_digest(copy)[:8]}"
    if runs.has_run(workdir) and not folder.exists():
        raise ValueError(
            f"{workdir} holds a run that is not for {file} as it is read now: choose another workdir"
        )
    source = folder / "recording.h5"
    if not source.exists():
        usjax.io.save(source, copy)
    built(DATASET, folder, source=source)
    return folder
