"""What `doppler` needs of the images that usjax 0.1.0 stored, from the parameters that they keep as text."""

import dataclasses
import re
from collections.abc import Mapping
from typing import cast

import numpy as np

from usjax.geometry import Grid
from usjax.io.analytic_images import RfImages
from usjax.io.channels.summary import Parameter

_UNITS = {"MHz": 1e6, "mm": 1e-3, "µs": 1e-6, "m/s": 1.0, "%": 0.01, "°": np.pi / 180}


def migrated(stored: RfImages, stated: Mapping[str, Parameter]) -> RfImages:
    """With the numbers and the `margin` that `beamform` stores today. They must be of plane waves."""

    def numbers(name: str) -> np.ndarray:
        text = stated[name].value
        scale = next((scale for unit, scale in _UNITS.items() if text.endswith(unit)), 1)
        return scale * np.array(re.findall(r"-?\d+\.?\d*(?:e[+-]?\d+)?", text), float)

    grid = cast(Grid, stored.grid)
    known = {name: numbers(name.replace("_", " "))[0] for name in ("center_frequency", "pitch", "bandwidth")}
    end = numbers("start time").min() + (numbers("samples")[0] - 1) / numbers("sampling frequency")[0]
    x, z = np.asarray(grid.x)[None], np.asarray(grid.z)[:, None]
    there = np.max([x * np.sin(angle) + z * np.cos(angle) for angle in (0, *numbers("waves"))], axis=0)
    aside = abs(x) + known["pitch"] * numbers("elements")[0] / 2
    if isinstance(f_number := stored.settings.get("f_number"), int | float):
        aside = np.minimum(aside, z / (2 * f_number))
    margin = (end * numbers("sound speed")[0] - there - np.hypot(aside, z)) / 2
    return dataclasses.replace(stored, settings=stored.settings | known, margin=margin.astype(np.float32))
