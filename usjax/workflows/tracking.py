"""From a cine to its tracks, its strain and their pictures."""

import dataclasses
from pathlib import Path
from typing import Literal

import numpy as np

import usjax
from usjax.io.cines.cine import Cine
from usjax.io.locations import Location, PathLike
from usjax.io.outputs import tracks as tables
from usjax.plots import tracks as pictures
from usjax.tracking.motion import Motion
from usjax.tracking.sector import check_moving
from usjax.workflows.cines import read_cine, scattered_nodes, wall_contour
from usjax.workflows.declaring import check_option
from usjax.workflows.outputs import playback_rate, results_folder
from usjax.workflows.tracking_options import CineOptions, NodeOptions, TrackingMethod

OUTPUTS = ("tracks.h5", "tracks.csv", "strain.csv", "curves.png", "overlay.mp4")


@dataclasses.dataclass(frozen=True)
class Tracked:
    """What `track` did.

    Attributes:
        files: `tracks.h5`, `tracks.csv`, `strain.csv`, `curves.png` and `overlay.mp4`.
        motion: The arrays of `tracks.h5`, such as `positions`, `velocity` and `global_strain`.
    """

    files: list[Location]
    motion: Motion = dataclasses.field(repr=False)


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
        cine, chosen = read_cine(file, reading)
        with usjax.io.concerning(file):
            check_moving(cine.frames[:, *cine.region])
            if not cine.sector.any():
                raise ValueError("shows no sector of echoes")
            contour = wall_contour(cine, int(chosen[0]), points)
            nodes = scattered_nodes(cine, int(chosen[0]), points)
            # The cine's name is left out of the settings: it may be a patient's.
            settings: dict = {"method": method.replace("-", "_"), "smoothness": smoothness}
            tracks = usjax.track(
                cine.frames, np.concatenate([nodes, contour]), sector=cine.sector, **settings
            )
            motion = Motion.of(
                tracks,
                len(nodes),
                points.segments,
                frames=chosen,
                times=cine.times,
                spacing=cine.spacing,
                aspect=cine.aspect,
            )
            tables.save_motion(drafts[0], motion, settings=settings)
            tables.save_tracks_table(drafts[1], motion)
            tables.save_strain_table(drafts[2], motion)
            pictures.save_curves(drafts[3], motion)
            _save_overlay(drafts[4], cine, motion)
    return Tracked(files, motion)


def _save_overlay(path: Path, cine: Cine, motion: Motion) -> None:
    bmode = usjax.tracking.as_bmode(cine.frames)
    pictures.save_overlay(
        path,
        bmode.frames,
        bmode.resample(cine.sector),
        usjax.Tracks(bmode.from_images(motion.positions), motion.confidence),
        contour=None if motion.contour is None else bmode.from_images(motion.contour),
        aspect=cine.aspect * bmode.step[0] / bmode.step[1],
        fps=playback_rate(cine.times),
    )
