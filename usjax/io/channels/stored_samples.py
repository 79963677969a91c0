"""Channel data as a file stores it, put into our axis order a frame at a time."""

import dataclasses
import math
import warnings
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from usjax._core.arguments import ArrayInput
from usjax._core.limits import MAX_COUNT, MAX_FRAMES, MAX_SAMPLES
from usjax.io.containers.tree import Stored, suggest

AXES = ("frame", "transmit", "element", "sample")
Selection: TypeAlias = slice | ArrayInput
"""An index, a list of them or a slice."""


@dataclasses.dataclass(frozen=True)
class Frames:
    """`(frame, transmit, element, sample)` data. `read` gives one frame, in the file's own type.

    If the file has the axes in that order, `read_run` gives a slice of frames in one read.
    """

    shape: tuple[int, int, int, int]
    read: Callable[[int], np.ndarray]
    read_run: Callable[[slice], np.ndarray] | None = None

    def __post_init__(self) -> None:
        shape = f"the channel data has shape {self.shape} as ({', '.join(AXES)})"
        if min(self.shape) < 1 or self.shape[-1] < 2:
            raise ValueError(f"{shape}, which is empty")
        if max(self.shape[1:3]) > MAX_COUNT:
            raise ValueError(f"{shape}, past the limit of {MAX_COUNT:,} transmits or elements")
        if self.shape[2] > max(self.shape[3], 256):
            raise ValueError(f"{shape}, with more elements than samples: are those two axes swapped?")
        if self.shape[0] > MAX_FRAMES or math.prod(self.shape[1:]) > MAX_SAMPLES:
            raise ValueError(f"{shape}, past the limit of {MAX_FRAMES:,} frames of {MAX_SAMPLES:,} samples")


def arrange(array: Stored, axes: Sequence[str]) -> Frames:
    """Read `array`, whose axes are named in `axes`. One named `iq` holds the real and imaginary parts."""
    known = (*AXES, "iq")
    for name in axes:
        if name not in known:
            raise ValueError(f"{name!r} is not one of the axes {', '.join(known)}.{suggest(name, known)}")
    if len(axes) != len(array.shape) or len(set(axes)) != len(axes) or not set(AXES[2:]) <= set(axes):
        raise ValueError(
            f"the channel data has shape {array.shape}, which does not fit the axes ({', '.join(axes)}). "
            "Each axis needs a name of its own, with element and sample among them"
        )
    sizes = dict.fromkeys(known, 1) | dict(zip(axes, array.shape, strict=True))
    if sizes["iq"] > 2:
        raise ValueError(f"the iq axis must hold 1 or 2 parts, not {sizes['iq']}")
    stored_order = [name for name in axes if name != "frame"]
    permutation = [stored_order.index(name) for name in known if name in stored_order]

    def read(frame: int) -> np.ndarray:
        block = array.read(tuple(frame if name == "frame" else slice(None) for name in axes))
        block = np.transpose(block, permutation).reshape([sizes[name] for name in known[1:]])
        return block[..., 0] if sizes["iq"] == 1 else block[..., 0] + np.complex64(1j) * block[..., 1]

    def read_run(frames: slice) -> np.ndarray:
        return array.read((frames, *[slice(None)] * (len(axes) - 1))).reshape(-1, *shape[1:])

    shape = sizes["frame"], sizes["transmit"], sizes["element"], sizes["sample"]
    in_order = list(axes) == [name for name in AXES if name in ("frame", *axes)]
    return Frames(shape, read, read_run if in_order else None)


def concatenate(pieces: Sequence[Frames], axis: str) -> Frames:
    """Join arrays along `frame` or `transmit`. Shorter records are padded with zeros."""
    along = AXES.index(axis)
    shapes = {(*piece.shape[:along], 1, *piece.shape[along + 1 : 3]) for piece in pieces}
    if len(shapes) != 1 or any(piece.shape[along] != 1 for piece in pieces):
        found = sorted({piece.shape for piece in pieces})
        raise ValueError(f"the arrays for each {axis} must hold one, of the same shape, but have {found}")
    frames, transmits, elements = shapes.pop()
    samples = max(piece.shape[-1] for piece in pieces)

    def padded(block: np.ndarray) -> np.ndarray:
        missing = samples - block.shape[-1]
        return np.pad(block, [(0, 0), (0, 0), (0, missing)]) if missing else block

    if axis == "frame":
        return Frames((len(pieces), transmits, elements, samples), lambda at: padded(pieces[at].read(0)))
    return Frames(
        (frames, len(pieces), elements, samples),
        lambda at: np.concatenate([padded(piece.read(at)) for piece in pieces]),
    )


def frames_as_transmits(frames: Frames) -> Frames:
    """One frame, from data whose frames of one transmit each are really its waves."""
    count, _, elements, samples = frames.shape
    return Frames((1, count, elements, samples), lambda _: np.concatenate([*map(frames.read, range(count))]))


def choose(name: str, selection: Selection | None, count: int) -> np.ndarray:
    """The indices that `selection` picks from `count` frames or transmits. None picks all.

    A slice that runs past either end is cut there, as in Python, with a warning that gives the count.
    """
    selection = list(selection) if isinstance(selection, tuple) else selection
    try:
        index = selection if isinstance(selection, slice) else np.asarray(selection)
        chosen = np.atleast_1d(np.arange(count)[slice(None) if selection is None else index])
    except (IndexError, OverflowError):
        chosen = np.arange(0)
    ends = (selection.start, selection.stop) if isinstance(selection, slice) else ()
    written = ":".join("" if end is None else str(end) for end in ends) or selection
    if chosen.ndim != 1 or not chosen.size:
        if ends and None not in ends and 0 <= ends[1] <= ends[0] < count:
            raise ValueError(f"has no {name} in {written}: a range must end after it starts")
        raise ValueError(f"has {name} 0 to {count - 1}, so {written} cannot be selected")
    if any(abs(end or 0) > count for end in ends):
        held = f"{count} {name}" if count > 1 else f"1 {name.removesuffix('s')}"
        warnings.warn(f"the file has only {held}, so {written} selects {len(chosen)}", stacklevel=2)
    return chosen
