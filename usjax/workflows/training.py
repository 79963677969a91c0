"""Training, resuming and fine-tuning."""

import dataclasses

import numpy as np

import usjax
from usjax.enhancement import Network
from usjax.enhancement.requirements import plane_angles
from usjax.io.locations import Location, PathLike, locate
from usjax.pairs.digests import digest
from usjax.pairs.like import FRAMES, compounded_frames, read_earlier, recording_digest, spread_frames
from usjax.training.choosing import check_start
from usjax.training.interface import Dataset
from usjax.training.runs import has_run
from usjax.training.tasks.enhancer import LossFunction
from usjax.workflows.datasets import open_dataset
from usjax.workflows.declaring import OptionError
from usjax.workflows.options import DEFAULT_WORKDIR, Cluster, ProcessingOptions, Recipe, RecordingOptions
from usjax.workflows.recordings import read_recording, reading_notes
from usjax.workflows.reporting import OnNote, OnProgress, ignore
from usjax.workflows.runs import Trained, check_data, configure, connect, run

LIKE_DATASET, LIKE_WORKDIR = "simulated_probes/like", "runs/mine"
_COPY = "recording.h5"


def train(
    workdir: PathLike | None = None,
    recipe: Recipe = Recipe(),
    *,
    network: Network | None = None,
    loss: LossFunction | None = None,
    data: Dataset | None = None,
    like: PathLike | None = None,
    reading: RecordingOptions = RecordingOptions(),
    processing: ProcessingOptions = ProcessingOptions(),
    cluster: Cluster = Cluster(),
    profile: bool = False,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Trained:
    """Train an enhancer or SpeckleDNet. Make the same call again to resume from the last checkpoint.

    Args:
        workdir: The run's folder: by default `runs/demo`, or with `like`, `runs/mine`.
        recipe: The settings and the dataset, which is built if it is missing. Its `start_from` fine-tunes.
        network: `"bands"`, `"lobenet"`, `"unet"`, `"specklednet"`, or your own: a Flax module, its class, or
            `"module:Class"`. By default the preset's.
        loss: Your own, `loss(prediction, target)` on normalised RF `(batch, z, x)`.
        data: Your own examples, such as `Dataset.from_pairs(...)`, in place of a stored dataset.
        like: A recording. The shipped enhancer is fine-tuned for its probe and transmits, on a dataset that
            is simulated in the run's folder.
        reading: How to read `like`.
        processing: With `like`: the filters and the receive apodization to train for.
        cluster: The other hosts. Each makes this same call.
        profile: Write a JAX trace of a few steps, in the run's `tensorboard/`.
        on_progress: Called as the dataset is built, and after each step.
        on_note: Called with a sentence on anything else worth knowing, such as what was assumed of `like`.

    Raises:
        ValueError: If `workdir` holds a different run or a live one, or the loss stops being finite.
    """
    check_data(recipe, data)
    if like is None:
        if reading.given() or processing.as_settings():
            raise OptionError("the options for reading and filtering a recording need `like` FILE")
        config, folder = configure(recipe, network), locate(workdir or DEFAULT_WORKDIR)
        connect(cluster)
        return run(
            config, folder, on_progress, on_note, profile=profile, network=network, loss=loss, data=data
        )

    if recipe.dataset or recipe.data_dir or data or cluster.given():
        raise OptionError("`like` builds its own dataset in the run's folder, and trains on one host")
    config = configure(dataclasses.replace(recipe, preset=recipe.preset or "like"), network)
    folder = locate(workdir or LIKE_WORKDIR)
    check_start(config, folder)
    source = _copy_recording(like, reading, processing, folder, on_note)
    open_dataset(
        LIKE_DATASET,
        source.parent,
        source=source,
        settings=processing.as_settings(),
        on_progress=on_progress,
        on_note=on_note,
    )
    config = config.changed({"data.name": LIKE_DATASET, "data.dir": str(source.parent)})
    return run(config, folder, on_progress, on_note, profile=profile, network=network, loss=loss)


def _copy_recording(
    file: PathLike,
    reading: RecordingOptions,
    processing: ProcessingOptions,
    workdir: Location,
    on_note: OnNote,
) -> Location:
    """Save a few frames, as they are read now, in a data folder of their own within the run's.

    The copy holds what the options changed, so that the builder needs none of them. A run keeps the copy that
    it began with, even if the release that made it took offsets or estimates differently.
    """
    recording = read_recording(file, reading)
    with usjax.io.concerning(file):
        plane_angles(recording.acquisition)
        copy = usjax.Recording(spread_frames(recording), recording.acquisition)
    for note in reading_notes(recording):
        on_note(note)
    folder = workdir.resolve() / _folder_name(copy, processing)
    if has_run(workdir) and not folder.exists():
        estimated = recording.provenance.get("center_frequency") == "estimate"
        for source in (each / _COPY for each in folder.parent.iterdir() if each.name.startswith("data-")):
            same = source.is_file() and read_earlier(copy, usjax.load(source), estimated_frequency=estimated)
            if same and _folder_name(same, processing) == source.parent.name:
                return source
        raise ValueError(
            f"{workdir} holds a run that is not for {file} as it is read now: choose another workdir"
        )
    source = folder / _COPY
    if not source.exists():
        if not compounded_frames(copy, FRAMES):  # Only the geometry is used, and a run may be shared.
            copy = usjax.Recording(np.zeros_like(copy.channels[:1]), copy.acquisition)
        usjax.io.save(source, copy)
    return source


def _folder_name(copy: usjax.Recording, processing: ProcessingOptions) -> str:
    name = recording_digest(copy)
    if processing.as_settings():
        name = digest(name, processing.as_flags())
    return f"data-{name[:8]}"
