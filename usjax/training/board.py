"""A run's curves and pictures, for TensorBoard."""

from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util
from tensorboardX import SummaryWriter


class Board:
    """Events that follow those up to step `start`. TensorBoard hides what a killed run wrote after it."""

    def __init__(self, folder: Path, start: int) -> None:
        self._writer = SummaryWriter(str(folder), purge_step=start + 1, filename_suffix=f".{start:09}")
        self.flush, self.close = self._writer.flush, self._writer.close

    def add(self, row: dict[str, Any], picture: np.ndarray | None) -> None:
        for name, value in traverse_util.flatten_dict(row, sep="/").items():
            if name != "step":
                self._writer.add_scalar(name if "/" in name else f"train/{name}", value, row["step"])
        if picture is not None:
            self._writer.add_image("validation/picture", picture, row["step"], dataformats="HW")
