"""A cine, and what its readers share."""

import dataclasses
import functools
from collections.abc import Sequence

import numpy as np

from usjax._core.limits import MAX_CINE_PIXELS, MAX_FRAMES, MAX_PIXELS
from usjax._core.pytree import store
from usjax.tracking.checks import checked_screen
from usjax.tracking.privacy import blank_annotations, showable_of
from usjax.tracking.sector import Survey, without_colour


@dataclasses.dataclass(frozen=True, eq=False)
class Cine:
    """Frames with their geometry and timing, and nothing else from the file's header.

    Attributes:
        frames: `(frame, row, column)`. Grey levels, with colour reduced to its luma, or real RF.
        spacing: Metres between rows and between columns, if the file says.
        times: Seconds from the first frame, if the file says.
        aspect: A pixel's height over its width. A file may give this and no spacing.
        region: The rows and columns that the file says hold the picture, or all of them.
        rf: Whether the frames are RF (True) or grey levels (False). None if nobody has said.
        colours: `(frame, row, column, 3)` RGB in 8 bits, of up to 16 frames spread over the file. Large
            frames keep every second, third... pixel, to fit 640 a side. None if those frames are grey.
    """

    frames: np.ndarray
    spacing: tuple[float, float] | None = None
    times: np.ndarray | None = None
    aspect: float = 1.0
    region: tuple[slice, slice] = dataclasses.field(default_factory=lambda: np.s_[:, :])
    rf: bool | None = None
    colours: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.frames.ndim != 3 or not self.frames.size:
            raise ValueError(f"holds an array of shape {self.frames.shape}, not frames of rows and columns")
        if self.frames.dtype.kind not in "biufc":
            raise ValueError(f"holds {self.frames.dtype}, not grey levels")
        if self.frames.dtype.kind in "fc" and not np.isfinite(self.frames).all():
            raise ValueError("holds NaN or infinity")
        spacing, times = _if_positive(self.spacing), self.times
        if times is not None and (len(times) != len(self.frames) or not _increasing(times)):
            times = None
        store(
            self,
            spacing=spacing,
            times=None if times is None else np.asarray(times, float) - times[0],
            aspect=spacing[0] / spacing[1] if spacing else (_if_positive([self.aspect]) or [1.0])[0],
        )

    @functools.cached_property
    def sector(self) -> np.ndarray:
        """The fan, convex sector or rectangle of echoes within `region`."""
        return self._on_screen(self._survey.sector)

    @functools.cached_property
    def trackable(self) -> np.ndarray:
        """The pixels of the sector to track: those with no colour Doppler, cursor, outline or watermark."""
        tissue = without_colour(self.sector, self.colours)
        return self._on_screen(self._survey.without_marks(tissue[self.region]))

    @functools.cached_property
    def showable(self) -> np.ndarray:
        """The pixels of the sector that no burned-in annotation is near. To show frames, use `blanked`."""
        return self._on_screen(showable_of(self._survey))

    def blanked(self) -> np.ndarray:
        """A copy of `frames` to show or to store: black outside `showable`, with no thin or faint stroke."""
        return blank_annotations(self.frames, showable=self.showable, rf=self.rf)

    def check_moving(self) -> None:
        """Raise `ValueError` for a frozen clip, which has nothing to track and nothing showable."""
        self._survey.check_moving()

    @functools.cached_property
    def _survey(self) -> Survey:
        return Survey(checked_screen(self.frames[:, *self.region]), self.rf)

    def _on_screen(self, mask: np.ndarray) -> np.ndarray:
        """A mask of `region`, as one of the whole frame."""
        whole = np.zeros(self.frames.shape[1:], bool)
        whole[self.region] = mask
        return whole


def stacked(frames: list[np.ndarray]) -> np.ndarray:
    if len(sizes := sorted({frame.shape for frame in frames})) > 1:
        raise ValueError(f"its frames differ in size, from {sizes[0]} to {sizes[-1]}")
    return np.stack(frames)


def check_size(count: int, rows: int, columns: int) -> None:
    if rows * columns > MAX_PIXELS:
        raise ValueError(f"has frames of {rows:,} × {columns:,}, past the limit of {MAX_PIXELS:,} pixels")
    if count > MAX_FRAMES or count * rows * columns > MAX_CINE_PIXELS:
        raise ValueError(
            f"has {count:,} frames of {rows:,} × {columns:,}, past the limit of {MAX_FRAMES:,} frames or "
            f"{MAX_CINE_PIXELS:,} pixels: cut it into shorter clips"
        )


def _if_positive(values: Sequence[float | np.number] | np.ndarray | None) -> tuple | None:
    array = np.array(values if values is not None else np.nan, float)
    return tuple(array.tolist()) if (np.isfinite(array) & (array > 0)).all() else None


def _increasing(times: np.ndarray) -> bool:
    return bool(np.isfinite(times).all() and (np.diff(times) > 0).all())
