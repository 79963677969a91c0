"""Writing channel data in our own format."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from usjax.io.channels.recording import Recording
from usjax.io.errors import PathLike
from usjax.io.outputs.hdf5 import CHANNELS, creating_ours


def save(path: PathLike, recording: Recording, *, settings: Mapping[str, Any] | None = None) -> None:
    """Write channel data that `usjax.load` reads back. `settings`, on how it was made, are kept as JSON."""
    fields = dict(vars(recording.acquisition))
    fields |= vars(fields.pop("probe")) | vars(fields.pop("transmits")) | {"times": recording.times}
    dtype = np.complex64 if np.iscomplexobj(recording.channels) else np.float32
    with creating_ours(path, CHANNELS, fields, settings) as file:
        dataset = file.create_dataset("channels", recording.channels.shape, dtype)
        for index, frame in enumerate(recording.channels):
            dataset[index] = np.asarray(frame, dtype)
