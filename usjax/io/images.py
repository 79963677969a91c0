"""Reading images: ours and PICMUS's."""

import contextlib
import dataclasses
import functools
import json
from collections.abc import Callable, Sequence

import numpy as np

from usjax._core.limits import MAX_FRAMES
from usjax.geometry import Grid, PolarGrid
from usjax.imaging import envelope
from usjax.io.channels.readers.picmus import GROUP
from usjax.io.channels.stored_samples import choose
from usjax.io.containers.opening import open_tree
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import PathLike, reading
from usjax.io.outputs import hdf5


@dataclasses.dataclass(frozen=True)
class Images:
    """The images in a file.

    Attributes:
        grid: Where their pixels are.
        frames: The indices of the chosen frames. PICMUS has one for each number of waves.
        envelope: Reads one frame's `(z, x)` envelope.
        settings: How they were made, if the file says.
        input_envelope: In the output of `enhance`, reads the envelope of one frame before it was enhanced.
    """

    grid: Grid | PolarGrid
    frames: list[int]
    envelope: Callable[[int], np.ndarray]
    settings: dict[str, object] = dataclasses.field(default_factory=dict)
    input_envelope: Callable[[int], np.ndarray] | None = None


def load_images(path: PathLike, *, frames: int | slice | Sequence[int] | np.ndarray | None = None) -> Images:
    """Open the output of `usjax beamform` or `usjax enhance`, or a PICMUS image."""
    with reading(path):
        tree = open_tree(path)
        picmus = f"{GROUP}/scan" in tree
        if picmus:
            data, is_rf = tree.stored(f"{GROUP}/data"), False
            grid: Grid | PolarGrid = Grid(*(tree.array(f"{GROUP}/scan/{axis}_axis").ravel() for axis in "xz"))
        elif tree.text("format") is None:
            raise ValueError("holds neither usjax's nor PICMUS's images")
        else:
            hdf5.check_format(tree, hdf5.IMAGES)
            is_rf = "envelope" not in tree
            data, grid = tree.stored("image" if is_rf else "envelope"), stored_grid(tree)
        shape = grid.shape[::-1] if picmus else grid.shape
        before = tree.stored("input") if is_rf and "input" in tree else None
        if before is not None and before.shape != data.shape:
            raise ValueError(f"its inputs of shape {before.shape} do not fit its images of {data.shape}")
        if data.shape[-2:] != shape or len(data.shape) > 3:
            raise ValueError(f"its images of shape {data.shape} do not fit axes of {shape}")
        if not 0 < (count := data.shape[0] if len(data.shape) == 3 else 1) <= MAX_FRAMES:
            raise ValueError(f"has {count:,} frames, which is none or past the limit of {MAX_FRAMES:,}")
        chosen, settings = choose("frames", frames, count), stored_settings(tree)

    def read(data: Stored, frame: int) -> np.ndarray:
        with reading(path):
            image = data.read((frame, slice(None), slice(None))[-len(data.shape) :])
            if not np.isfinite(image).all():
                raise ValueError(f"frame {frame} holds NaN or infinity")
        return np.asarray(envelope(image)) if is_rf else np.abs(image.T if picmus else image)

    read_input = None if before is None else functools.partial(read, before)
    return Images(grid, chosen.tolist(), functools.partial(read, data), settings, read_input)


def stored_settings(tree: Tree) -> dict[str, object]:
    with contextlib.suppress(json.JSONDecodeError):  # The images are of use without them.
        if isinstance(settings := json.loads(tree.text("settings") or "{}"), dict):
            return settings
    return {}


def stored_grid(tree: Tree) -> Grid | PolarGrid:
    if "radii" in tree:
        return PolarGrid(tree.array("angles"), tree.array("radii"), tree.number("apex"))
    return Grid(tree.array("x"), tree.array("z"))
