"""From a cine to its tracks, its strain and their pictures."""

import dataclasses
import itertools
from collections.abc import Callable
from typing import Literal

import numpy as np
from jaxtyping import Float, Int

import usjax
from usjax._core.units import Values
from usjax.io.cines.cine import Cine
from usjax.io.locations import Location, PathLike
from usjax.io.outputs import tracks as tables
from usjax.plots import overlays
from usjax.plots import tracks as pictures
from usjax.tracking.beats import (
    ONE_PASS,
    end_diastoles,
    end_diastoles_of_part,
    follow_filling,
    lattice,
    turns_back,
)
from usjax.tracking.filling import Filling, Stretch
from usjax.tracking.motion import Motion
from usjax.tracking.privacy import is_surely_rf
from usjax.tracking.shortlist import Shortlist
from usjax.workflows.cines import read_cine, scattered_nodes
from usjax.workflows.declaring import check_option
from usjax.workflows.outputs import playback_rate, results_folder
from usjax.workflows.tracking_options import CineOptions, NodeOptions, TrackingMethod
from usjax.workflows.walls import Wall, check_ends, choose_wall

OUTPUTS = ("tracks.h5", "tracks.csv", "strain.csv", "curves.png", "overlay.mp4", "beats.csv", "reference.png")
CONTEXT = 150
"""The fewest frames on either side of the chosen ones that help to find their beats."""


@dataclasses.dataclass(frozen=True)
class Tracked:
    """What `track` did.

    Attributes:
        files: `tracks.h5`, `tracks.csv`, `strain.csv`, `curves.png`, `overlay.mp4`, `beats.csv` and
            `reference.png`.
        motion: The arrays of `tracks.h5`, such as `positions`, `velocity` and `global_strain`. Its `beats()`
            are the columns of `beats.csv`, and its `over_beats()` their means and standard deviations.
        landmarks: Those that were given or clicked, as `(row, column)` pixels.
        hidden: The share of the sector that the pictures hide, at its rim and wherever there may be text.
        suggested_landmarks: If one of those seems to lie in the cavity, three on the wall to try instead.
    """

    files: list[Location]
    motion: Motion = dataclasses.field(repr=False)
    landmarks: Float[np.ndarray, "3 2"] | None = None
    hidden: float = 0.0
    suggested_landmarks: Float[np.ndarray, "3 2"] | None = None


def track(
    file: PathLike,
    out: PathLike,
    *,
    reading: CineOptions = CineOptions(),
    points: NodeOptions = NodeOptions(),
    method: Literal["flow", "block-matching"] = "flow",
    smoothness: float = 1.0,
) -> Tracked:
    """Track speckle through a cine, and measure strain. For research: not a medical device.

    Args:
        file: DICOM, a video, NIfTI, a folder of pictures, or the output of `beamform` or `enhance`.
        out: The folder for the results.
        reading: How to read the cine.
        points: The nodes, and the wall for longitudinal strain.
        method, smoothness: How to follow the points, as in `usjax.track`.
    """
    check_option("method", method, TrackingMethod)
    inputs = [file, points.mask, points.nodes, points.contour]
    folder = results_folder(out, inputs)
    files = [folder / name for name in OUTPUTS]
    with usjax.io.replacing(*files, inputs=inputs) as drafts:
        cine, chosen, whole = read_cine(file, reading)
        with usjax.io.concerning(file):
            cine.check_moving()
            if not cine.sector.any():
                raise ValueError("shows no sector of echoes")
            if not cine.trackable.any():
                raise ValueError("is covered by colour Doppler: give a clip of the B-mode alone")
            bmode = usjax.tracking.as_bmode(cine.frames, rf=cine.rf)
            screen = overlays.Screen(bmode, cine.showable, rf=is_surely_rf(cine.frames, cine.rf))
        wall = choose_wall(cine, screen, int(chosen[0]), points)
        with usjax.io.concerning(file):
            nodes = scattered_nodes(cine, int(chosen[0]), points)
            # The cine's name is left out of the settings: it may be a patient's.
            settings: dict = {"method": method.replace("-", "_"), "smoothness": smoothness}
            motion = measure_motion(cine, chosen, nodes, wall, whole=whole, **settings)
        if wall is not None and motion.contour is not None and points.contour is not None:
            check_ends(motion.contour, cine, wall.is_sketch)
        with usjax.io.concerning(file):
            landmarks = None if wall is None else wall.landmarks
            tables.save_motion(drafts[0], motion, settings=settings | {"landmarks": landmarks})
            tables.save_tracks_table(drafts[1], motion)
            tables.save_strain_table(drafts[2], motion)
            pictures.save_curves(drafts[3], motion)
            overlays.save_overlay(drafts[4], screen, motion, fps=playback_rate(cine.times))
            tables.save_beats_table(drafts[5], motion)
            overlays.save_reference(drafts[6], screen, motion)
    hidden = float(1 - cine.showable[cine.sector].mean())
    return Tracked(files, motion, landmarks, hidden, None if wall is None else wall.suggested_landmarks)


def measure_motion(
    cine: Cine,
    chosen: Int[np.ndarray, " frame"],
    listed: Shortlist,
    wall: Wall | None,
    method: str = "flow",
    smoothness: float = 1.0,
    whole: Cine | None = None,
) -> Motion:
    """Track the best `listed` nodes and any `wall`, and find the beats.

    `cine` has the `chosen` frames of the `whole`.
    """
    whole = cine if whole is None else whole

    def follow(frames: np.ndarray, points: np.ndarray, method: str = method, free: int = 0) -> usjax.Tracks:
        """Drift lowers the confidence of the first `free` points. A wall is judged by retracing instead."""
        points = np.clip(points, 0, np.array(frames.shape[1:]) - 1)  # A wall may have left the view.
        return usjax.track(
            frames,
            points,
            sector=cine.trackable,
            rf=cine.rf,
            method=method,
            smoothness=smoothness,
            count_drift=np.arange(len(points)) < free,
        )

    def follow_back(frames: np.ndarray, positions: Values) -> np.ndarray:
        return np.asarray(follow(frames[::-1], np.asarray(positions)[-1]).positions)[::-1]

    def follow_together(*groups: np.ndarray, method: str) -> list[usjax.Tracks]:
        borders = np.cumsum([len(group) for group in groups[:-1]])
        tracks = follow(cine.frames, np.concatenate(groups), method, free=len(groups[0]))
        return list(map(usjax.Tracks, *(np.split(np.asarray(each), borders, axis=1) for each in tracks)))

    # The flow always picks the nodes and finds the beats. It follows all the tissue, so nodes cost it little.
    contour = np.empty((0, 2)) if wall is None else wall.contour
    scattered, along, tissue = follow_together(listed.nodes, contour, lattice(cine.trackable), method="flow")
    best = listed.best(np.asarray(scattered.positions)[listed.frames])
    scattered = usjax.Tracks(*(each[:, best] for each in scattered))
    is_ventricle = wall is not None and wall.is_ventricle
    length = usjax.tracking.longitudinal_strain(along.positions).overall if is_ventricle else None
    repeated = usjax.tracking.find_repeats(cine.frames, cine.sector, positions=tissue.positions)
    filling = Filling.of(Stretch.of(tissue, repeated))
    ends = _end_diastoles(whole, chosen, filling, length, smoothness)
    if method != "flow":
        scattered, along = follow_together(listed.nodes[best], contour, method=method)
    motion = Motion.of(
        scattered,
        frames=chosen,
        times=None if whole.times is None else whole.times[chosen],
        spacing=cine.spacing,
        aspect=cine.aspect,
        repeated=repeated,
        end_diastoles=chosen[ends],
    )
    if wall is None:
        return motion
    beats = _each_beat(follow, cine.frames, along, ends)
    backwards = [
        follow_back(cine.frames[first : first + len(each.positions)], each.positions)
        for first, each in zip(ends[:-1] if beats else [0], beats or [along], strict=True)
    ]
    return motion.with_wall(along, wall.segments, beats, backwards, tissue)


def _end_diastoles(
    whole: Cine,
    chosen: Int[np.ndarray, " frame"],
    filling: Filling | None,
    wall_length: Float[np.ndarray, " frame"] | None,
    smoothness: float,
) -> Int[np.ndarray, " end"]:
    """Those of the `whole` file that lie in the `chosen` frames, whose own `filling` is known."""
    own = end_diastoles(filling, wall_length)
    if (
        filling is None
        or len(chosen) == len(whole.frames) <= ONE_PASS
        or not (len(own) or turns_back(filling))
    ):
        return own
    reach = max(CONTEXT, (chosen[-1] - chosen[0]) // max(len(own), 1))  # A beat or so, at any frame rate.
    wanted = range(chosen[0] - reach, chosen[-1] + reach)
    first, around = follow_filling(
        whole.frames, whole.sector, whole.trackable, wanted, rf=whole.rf, smoothness=smoothness
    )
    return own if around is None else end_diastoles_of_part(filling, around, chosen - first, wall_length)


def _each_beat(
    follow: Callable[[np.ndarray, np.ndarray], usjax.Tracks],
    frames: np.ndarray,
    wall: usjax.Tracks,
    ends: Int[np.ndarray, " end"],
) -> list[usjax.Tracks]:
    """The wall through each whole beat, tracked afresh from that beat's end-diastole."""
    if len(ends) < 2:
        return []
    whole = np.asarray(wall.positions)
    # End-diastoles look alike. Carried straight from one to the next, the wall gathers little drift.
    starts = (
        np.asarray(follow(frames[ends[:-1]], whole[ends[0]]).positions) if len(ends) > 2 else whole[ends[:1]]
    )
    return [
        follow(frames[first : last + 1], start)
        if first
        else usjax.Tracks(*(each[: last + 1] for each in wall))
        for (first, last), start in zip(itertools.pairwise(ends), starts, strict=True)
    ]
