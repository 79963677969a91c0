"""What a DICOM header says of a cine's geometry and timing."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float, Int
from pydicom import Dataset
from pydicom.tag import Tag
from pydicom.valuerep import DT

from usjax._core.records import Record

_PLANE, _CENTIMETRES = 1, 3
_TISSUE, _COLOUR_FLOW = 1, 2
_CORNERS = ("MinY0", "MinX0", "MaxY1", "MaxX1")
_STEPS = (1e-4, 60)
"""The seconds between frames that a scanner can mean. Shorter ones are seconds written for milliseconds."""


def cine_frames(dataset: Dataset, count: int) -> Int[np.ndarray, " frame"]:
    """The stored frames that make the cine, in order of time. Slices of a volume are refused.

    An enhanced file may hold a frame of flow beside each frame of tissue, and may store them in any order.
    """
    frames = np.arange(count)
    if kinds := _per_frame(dataset, count, "ImageDataTypeSequence", "DataType"):
        wanted = "TISSUE_INTENSITY" if "TISSUE_INTENSITY" in kinds else kinds[0]
        frames = frames[[kind == wanted for kind in kinds]]
    places = _per_frame(dataset, count, "PlanePositionVolumeSequence", "ImagePositionVolume")
    places = places or _per_frame(dataset, count, "PlanePositionSequence", "ImagePositionPatient")
    if places or "SliceLocationVector" in dataset:
        slices = len(np.unique(_numbers(places or dataset.SliceLocationVector).round(2), axis=0))
    else:
        slices = len(frames) if dataset.get("DimensionOrganizationType") == "3D" else 1
    if slices > 1:
        raise ValueError(f"holds {slices} slices of a volume, not one plane over time: export a 2-D cine")
    offsets = _numbers(_per_frame(dataset, count, "TemporalPositionSequence", "TemporalPositionTimeOffset"))
    return frames[np.argsort(offsets[frames], kind="stable")] if len(offsets) == count else frames


def frame_times(dataset: Dataset, count: int, frames: np.ndarray) -> Float[np.ndarray, " frame"] | None:
    """Seconds for the chosen `frames` of `count`, from the first of the header's clocks that is sound."""
    for times in _clocks(dataset, count):
        if len(times) == count and np.isfinite(times).all():
            steps = np.diff(times[frames])
            if ((_STEPS[0] <= steps) & (steps <= _STEPS[1])).all():
                return times[frames]
    return None


def _clocks(dataset: Dataset, count: int) -> Iterator[np.ndarray]:
    """Each way in which a header can time its frames, the most trusted first. Any may be empty or faulty."""
    yield _numbers(_per_frame(dataset, count, "TemporalPositionSequence", "TemporalPositionTimeOffset"))
    even = np.outer(np.arange(count), _numbers(dataset.get("FrameTime"))).ravel() / 1e3
    listed = _listed_times(_numbers(dataset.get("FrameTimeVector")), count) / 1e3
    pointers = np.atleast_1d(dataset.get("FrameIncrementPointer") or [])
    yield from (listed, even) if Tag("FrameTimeVector") in pointers else (even, listed)
    for stamp in "FrameReferenceDateTime", "FrameAcquisitionDateTime":
        yield _elapsed(_per_frame(dataset, count, "FrameContentSequence", stamp))
    delays = _per_frame(dataset, count, "CardiacSynchronizationSequence", "NominalCardiacTriggerDelayTime")
    yield _numbers(delays) / 1e3
    # Not RecommendedDisplayFrameRate, which may be slow motion.
    yield np.outer(np.arange(count), 1 / _numbers(dataset.get("CineRate"))).ravel()


def _listed_times(vector: np.ndarray, count: int) -> np.ndarray:
    """Milliseconds from a vector of steps. Some writers omit its first 0, and some list running times."""
    vector = np.r_[0, vector] if len(vector) == count - 1 > 0 else vector
    if len(vector) > 5 and (np.diff(vector) > 0).all() and vector[-1] > 2.5 * vector[1]:
        return vector
    return np.cumsum(vector)


def geometry(dataset: Dataset, count: int) -> Record:
    """The `aspect`, `spacing` and `region` of a `Cine`, as far as the header gives them."""
    ratio = _numbers(dataset.get("PixelAspectRatio") or [1, 1])
    found: Record = {"aspect": ratio[0] / ratio[-1] if len(ratio) else 1.0}
    listed = dataset.get("SequenceOfUltrasoundRegions") or []
    planes = [
        region
        for region in listed
        if region.get("RegionSpatialFormat") == _PLANE
        and region.get("RegionDataType") in (_TISSUE, _COLOUR_FLOW)
        and region.get("PhysicalUnitsXDirection") == region.get("PhysicalUnitsYDirection") == _CENTIMETRES
    ]
    planes = [region for region in planes if region.RegionDataType == _TISSUE] or planes
    if not planes:
        stated = _per_frame(dataset, count, "PixelMeasuresSequence", "PixelSpacing")
        millimetres = _numbers(stated or ([] if listed else [dataset.get("PixelSpacing")]))
        return found | {"spacing": _one_spacing(millimetres / 1e3)}
    corners = np.array([[each.get(f"RegionLocation{name}") or 0 for name in _CORNERS] for each in planes])
    (top, left), (bottom, right) = corners[:, :2].min(axis=0), corners[:, 2:].max(axis=0)
    steps = np.abs([[each.get(f"PhysicalDelta{axis}") or 0.0 for axis in "YX"] for each in planes]) / 100
    if found["aspect"] == 1:  # A pixel's shape outlasts a change of scale.
        found["aspect"] = steps[0, 0] / steps[0, 1]
    if bottom > dataset.Rows or right > dataset.Columns:  # The picture was resized, and its regions were not.
        return found
    if top < bottom and left < right:
        found["region"] = (slice(int(top), int(bottom) + 1), slice(int(left), int(right) + 1))
    return found | {"spacing": _one_spacing(steps)}


def _one_spacing(steps: np.ndarray) -> tuple[float, float] | None:
    """The size of a pixel, if `steps` is `(view, 2)` and its views or frames agree."""
    if steps.shape[1:] != (2,) or not np.allclose(steps, steps[:1], rtol=1e-3, atol=0):
        return None
    return steps[0, 0], steps[0, 1]


def _per_frame(dataset: Dataset, count: int, group: str, name: str) -> list[object]:
    """An attribute of an enhanced file's functional groups, for every frame or for none."""

    def value(groups: Dataset) -> object:
        return groups[group][0].get(name) if groups.get(group) else None

    for sequence, repeats in (
        ("PerFrameFunctionalGroupsSequence", 1),
        ("SharedFunctionalGroupsSequence", count),
    ):
        values = [value(groups) for groups in dataset.get(sequence) or []] * repeats
        if len(values) == count and all(each is not None for each in values):
            return values
    return []


def _numbers(values: object) -> np.ndarray:
    """Empty if the values are absent or are not numbers."""
    try:
        return np.array([] if values is None else values, float, ndmin=1)
    except ValueError:
        return np.empty(0)


def _elapsed(stamps: list[object]) -> np.ndarray:
    """Seconds from the first of some dates and times. Empty if any is unreadable."""
    try:
        moments = [DT(str(stamp)) for stamp in stamps]
        return np.array([(moment - moments[0]).total_seconds() for moment in moments])
    except (TypeError, ValueError):
        return np.empty(0)
