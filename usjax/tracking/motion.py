"""All that is measured from one cine's tracks."""

import dataclasses
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Float, Int, Real

from usjax._core.units import Values
from usjax.tracking.segments import Segments
from usjax.tracking.strain import displacement, principal_strains, strain_tensor, velocity, without_drift
from usjax.tracking.tracks import Tracks
from usjax.tracking.verdicts import judge_wall, stands_still


@dataclasses.dataclass(frozen=True)
class Motion:
    """What is measured from a cine, as `tracks.h5` holds it.

    Lengths are in pixels if there is no spacing, and velocities per frame if there are no times. Strains are
    fractions. The fields from `contour` on are None without a wall. A strain is NaN where the wall or the
    segment could not be tracked.

    Attributes:
        frames, end_diastoles: Indices in the file.
        times: Seconds from the file's first frame.
        repeated: Whether each frame only repeats the one before.
        contour, global_strain, segment_strain: The wall as tracked from the first frame, and its strain.
        segment_borders: Fractional indices of the contour's points.
        beat_contour, beat_global_strain, beat_segment_strain: The same from each beat's own end-diastole,
            with drift removed. They are NaN outside whole beats.
        beat_drift: The global strain that was left at the end of each beat, before drift was removed.
        global_uncertainty, segment_uncertainty: Of the peak strains, as standard deviations. They add the
            cine's own scatter, between beats and directions of time, to errors found in simulated hearts.
        wall_confidence: The mean over its points at peak strain, and over the beats.
        segment_confidence: The same, or if lower the chance that its strain is within 7 points.
        segment_lost: Whether it is left out of the global strain.
        on_moving_tissue: False if the wall is lost nearly everywhere, or is still while other tissue moves.
    """

    frames: Int[np.ndarray, " frame"]
    times: Float[np.ndarray, " frame"] | None
    spacing: tuple[float, float] | None
    aspect: float
    positions: Float[np.ndarray, "frame node 2"]
    confidence: Float[np.ndarray, "frame node"]
    displacement: Float[np.ndarray, "frame node 2"]
    velocity: Float[np.ndarray, "frame node 2"]
    strain_tensor: Float[np.ndarray, "frame node 2 2"]
    principal_strains: Float[np.ndarray, "frame node 2"]
    repeated: Bool[np.ndarray, " frame"]
    end_diastoles: Int[np.ndarray, " end"]
    contour: Float[np.ndarray, "frame point 2"] | None = None
    contour_confidence: Float[np.ndarray, "frame point"] | None = None
    global_strain: Float[np.ndarray, " frame"] | None = None
    segment_strain: Float[np.ndarray, "frame segment"] | None = None
    segment_names: tuple[str, ...] | None = None
    segment_borders: Float[np.ndarray, " border"] | None = None
    beat_contour: Float[np.ndarray, "frame point 2"] | None = None
    beat_global_strain: Float[np.ndarray, " frame"] | None = None
    beat_segment_strain: Float[np.ndarray, "frame segment"] | None = None
    beat_drift: Float[np.ndarray, " beat"] | None = None
    global_uncertainty: float | None = None
    segment_uncertainty: Float[np.ndarray, " segment"] | None = None
    wall_confidence: float | None = None
    segment_confidence: Float[np.ndarray, " segment"] | None = None
    segment_lost: Bool[np.ndarray, " segment"] | None = None
    on_moving_tissue: bool | None = None

    @classmethod
    def of(
        cls,
        tracks: Tracks,
        *,
        frames: Int[np.ndarray, " frame"],
        times: Float[np.ndarray, " frame"] | None,
        spacing: tuple[float, float] | None,
        aspect: float,
        repeated: Bool[np.ndarray, " frame"],
        end_diastoles: Int[np.ndarray, " end"],
    ) -> "Motion":
        """From the tracks of scattered nodes through the file's `frames`."""
        positions, confidence = np.asarray(tracks.positions), np.asarray(tracks.confidence)
        tensor = strain_tensor(positions, (aspect, 1), confidence=confidence)
        moved, speed = (
            displacement(positions, spacing),
            velocity(positions, times, spacing, repeated=repeated),
        )
        measured = positions, confidence, moved, speed, tensor, principal_strains(tensor)
        return cls(frames, times, spacing, aspect, *measured, repeated, end_diastoles)

    def with_wall(
        self,
        wall: Tracks,
        segments: Segments,
        beats: Sequence[Tracks],
        backwards: Sequence[Values],
        tissue: Tracks,
    ) -> "Motion":
        """Add the strain of a `wall` tracked through all the frames, and through each of the `beats`.

        `backwards` are its positions as tracked from the end of each beat, or of the clip if there are no
        beats, in the frames' order. `tissue` are the tracks of nodes all over the sector.
        """
        contour = np.asarray(wall.positions)
        verdict = judge_wall(beats or [wall], backwards, self.aspect, segments.borders, are_beats=bool(beats))
        strain = functools.partial(verdict.strain, aspect=self.aspect, borders=segments.borders)
        whole = strain(contour)
        closed, overall, parts = (np.full_like(each, np.nan) for each in (contour, *whole))
        for span, beat in zip(self._spans(), beats, strict=True):
            closed[span] = without_drift(beat.positions)
            overall[span], parts[span] = strain(closed[span])
        drift = np.array([strain(beat.positions).overall[-1] for beat in beats])
        is_still = stands_still(contour, np.asarray(tissue.positions))
        return dataclasses.replace(
            self,
            contour=contour,
            contour_confidence=np.asarray(wall.confidence),
            global_strain=whole.overall,
            segment_strain=whole.segments,
            segment_names=segments.names,
            segment_borders=segments.borders,
            beat_contour=closed,
            beat_global_strain=overall,
            beat_segment_strain=parts,
            beat_drift=drift,
            global_uncertainty=verdict.global_uncertainty,
            segment_uncertainty=verdict.segment_uncertainty,
            wall_confidence=verdict.wall_confidence,
            segment_confidence=verdict.segment_confidence,
            segment_lost=~verdict.counted,
            on_moving_tissue=bool(verdict.counted.any()) and not is_still,
        )

    def without_strain(self) -> dict[str, str]:
        """The segments that are given no strain, each with its reason.

        One that is `"not tracked"` is left out of the global strain. One that is `"too uncertain"` counts.
        """
        if self.segment_names is None or self.segment_strain is None or self.segment_lost is None:
            return {}
        segments = zip(self.segment_names, self.segment_strain[0], self.segment_lost, strict=True)
        return {
            name: "not tracked" if is_lost else "too uncertain"
            for name, strain, is_lost in segments
            if np.isnan(strain)
        }

    @property
    def units(self) -> tuple[str, str]:
        return "m" if self.spacing else "px", "frame" if self.times is None else "s"

    def measured_contour(self) -> Float[np.ndarray, "frame point 2"] | None:
        """The wall that strain is reported for: each beat's own, and elsewhere the first frame's."""
        if self.contour is None or self.beat_contour is None:
            return self.contour
        return np.where(np.isnan(self.beat_contour), self.contour, self.beat_contour)

    def strains(self) -> dict[str, Float[np.ndarray, " frame"]]:
        """Each strain curve by name. Over the nodes, it is the median of those that have a tensor."""
        medians = np.ma.median(np.ma.masked_invalid(self.principal_strains), axis=1).filled(np.nan)
        return (
            _curves("", self.global_strain, self.segment_strain)
            | dict(zip(("least_principal", "greatest_principal"), medians.T, strict=True))
            | _curves("beat_", self.beat_global_strain, self.beat_segment_strain)
        )

    def beats(self) -> dict[str, Real[np.ndarray, " beat"]]:
        """The columns of `beats.csv`. Strains are at end-systole, the frame in which the wall is shortest."""
        columns = {"first_frame": self.end_diastoles[:-1], "last_frame": self.end_diastoles[1:]}
        if self.times is not None:
            columns["beats_per_minute"] = 60 / np.diff(self.times[np.isin(self.frames, self.end_diastoles)])
        overall, parts = self.beat_global_strain, self.beat_segment_strain
        if overall is None or parts is None or self.beat_drift is None or self.segment_names is None:
            return columns
        systoles = np.array([span.start + overall[span].argmin() for span in self._spans()], int)
        names = (name.replace(" ", "_") for name in self.segment_names)
        frames = np.where(np.isnan(overall[systoles]), np.nan, self.frames[systoles])
        columns |= {
            "end_systole_frame": frames if np.isnan(frames).any() else frames.astype(int),
            "global_longitudinal": overall[systoles],
        }
        return columns | dict(zip(names, parts[systoles].T, strict=True)) | {"drift": self.beat_drift}

    def over_beats(self) -> dict[str, tuple[float, float]]:
        """The mean and the sample standard deviation of each measure. One beat has a deviation of NaN."""
        return {
            name: (values.mean(), values.std(ddof=1) if len(values) > 1 else np.nan)
            for name, values in self.beats().items()
            if len(values) and not name.endswith("_frame")
        }

    def _spans(self) -> list[slice]:
        ends = np.searchsorted(self.frames, self.end_diastoles)
        return [slice(first, last + 1) for first, last in itertools.pairwise(ends)]


def _curves(prefix: str, overall: np.ndarray | None, segments: np.ndarray | None) -> dict[str, np.ndarray]:
    if overall is None or segments is None:
        return {}
    parts = {f"{prefix}segment_{index}": curve for index, curve in enumerate(segments.T, 1)}
    return {f"{prefix}global_longitudinal": overall} | parts
