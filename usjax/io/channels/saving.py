"""Writing channel data in our own format."""

from collections.abc import Mapping

import numpy as np

from usjax.geometry import DelayedWaves
from usjax.io.channels.recording import Recording
from usjax.io.errors import PathLike
from usjax.io.outputs.hdf5 import CHANNELS, CHANNELS_VERSION, VERSION, creating_ours


def save(path: PathLike, recording: Recording, *, settings: Mapping[str, object] | None = None) -> None:
    """Write channel data that `usjax.load` reads back. `settings`, how it was made, are kept as JSON."""
    acquisition = recording.acquisition
    fields = vars(acquisition) | {
        "receive_apertures": acquisition.receive_apertures,
        "times": recording.times,
    }
    fields |= vars(fields.pop("probe"))
    if isinstance(waves := fields.pop("transmits"), DelayedWaves):
        fields["delays"] = np.where(waves.firing, waves.paths / acquisition.sound_speed, np.nan)
    else:
        fields |= vars(waves)
    version = CHANNELS_VERSION if "delays" in fields or acquisition.receive_apertures is not None else VERSION
    dtype = np.complex64 if np.iscomplexobj(recording.channels) else np.float32
    with creating_ours(path, CHANNELS, fields, settings, version) as file:
        dataset = file.create_dataset("channels", recording.channels.shape, dtype)
        for index, frame in enumerate(recording.channels):
            dataset[index] = np.asarray(frame, dtype)
