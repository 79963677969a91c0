"""Frames of the EPFL ultrafast ultrasound dataset, whose settings are published apart from them."""

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import AXES, arrange
from usjax.io.containers.tree import Tree

NAME = "EPFL"
SHAPE = (87, 192, 2133)
SAMPLING_FREQUENCY = 250e6 / 12
PULSE_DELAY = 0.218e-6
"""The time to the pulse's peak, less the lens. Not every loader of the dataset applies it."""


def parts(tree: Tree) -> list[str]:
    labelled = "body_region" in tree.names or "volunteer_id" in tree.names
    shaped = getattr(tree.get("data"), "shape", None) == (1, *SHAPE)
    return ["data"] if "data" in tree.names and (labelled or shaped) else []


def read(tree: Tree, part: str) -> Contents:
    data = tree.stored(part)
    if data.shape[-3:-1] != SHAPE[:2] or data.dtype.kind == "c":
        raise ValueError(f"an EPFL frame is real RF of shape {(1, *SHAPE)}, not {data.dtype} of {data.shape}")
    steps = [side * step for step in range(43, 0, -1) for side in (-1, 1)] + [0]
    settings: dict = {
        "probe": "9L-D",
        "sampling_frequency": SAMPLING_FREQUENCY,
        "sound_speed": 1540.0,
        "angles": np.radians(0.38) * np.array(steps),
        "start_time": -89 / SAMPLING_FREQUENCY,
        "pulse_delay": PULSE_DELAY,
    }
    provenance = dict.fromkeys(settings, "default: the dataset's settings")
    return Contents(arrange(data, AXES[-len(data.shape) :]), **settings, provenance=provenance)
