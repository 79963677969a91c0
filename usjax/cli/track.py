"""`usjax track`."""

import dataclasses
import math
import os
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, BadParameter, Option

import usjax
from usjax.cli.outputs import frame_rate, playback_rate
from usjax.cli.recording import selection
from usjax.cli.text import printable

OUTPUTS = ("tracks.h5", "tracks.csv", "strain.csv", "curves.png", "overlay.mp4")


@dataclasses.dataclass(frozen=True)
class CineOptions:
    frames: Annotated[
        str | None, Option(metavar="FROM:TO", help="Counted from 0. Strain is measured from the first.")
    ] = None
    pixel_mm: Annotated[
        tuple[float, float] | None, Option(metavar="HEIGHT WIDTH", help="In place of the file's spacing.")
    ] = None
    frame_rate: Annotated[float | None, Option(metavar="HZ", help="In place of the file's times.")] = None

    def __post_init__(self) -> None:
        given = [value for value in (*(self.pixel_mm or ()), self.frame_rate) if value is not None]
        if not all(1e-9 < value < math.inf for value in given):
            raise BadParameter("--pixel-mm and --frame-rate must be positive")

    def load(self, path: Path) -> tuple["usjax.Cine", Any]:
        """The chosen frames, and their indices in the file."""
        import numpy as np

        from usjax._core.units import FRAME_RATE, Quantity
        from usjax.io.channels.stored_samples import choose

        wanted, cine = selection("--frames", self.frames), usjax.load_cine(path)
        chosen = choose("frames", wanted, len(cine.frames))
        if len(chosen) < 2:
            raise ValueError("gives only one frame, and tracking needs at least two")
        if (np.diff(chosen) <= 0).any():
            raise BadParameter("must run forwards", param_hint="--frames")
        times = np.arange(len(cine.frames)) / self.frame_rate if self.frame_rate else cine.times
        spacing = (self.pixel_mm[0] / 1e3, self.pixel_mm[1] / 1e3) if self.pixel_mm else cine.spacing
        frames = cine.frames if wanted is None else cine.frames[chosen]
        times = None if times is None else times[chosen]
        cine = dataclasses.replace(cine, frames=frames, times=times, spacing=spacing)
        if cine.spacing is not None:
            Quantity("millimetres", 1e-3, 20, "metres or micrometres").array(
                "the pixel size (--pixel-mm)", 1e3 * np.array(cine.spacing)
            )
        if not 1 / 200 < cine.aspect < 200:
            raise ValueError(f"has pixels {cine.aspect:.3g} times as tall as wide: set them with --pixel-mm")
        if rate := frame_rate(cine.times):
            FRAME_RATE.number("the frame rate (--frame-rate)", rate)
        return cine, chosen


@dataclasses.dataclass(frozen=True)
class PointOptions:
    count: Annotated[int, Option(min=1, max=10_000, help="The most nodes to choose.")] = 100
    mask: Annotated[Path | None, Option(help="A picture or NIfTI: choose nodes where it is set.")] = None
    nodes: Annotated[Path | None, Option(help="A CSV of row,column: track these nodes instead.")] = None
    contour: Annotated[
        Path | None, Option(help="For longitudinal strain: a CSV of row,column along the wall, or its mask.")
    ] = None
    label: Annotated[int | None, Option(help="The value to take from masks that have several.")] = None
    segments: Annotated[int, Option(min=1, max=24, help="Of the contour, equal in length.")] = 6

    def __post_init__(self) -> None:
        if self.mask and self.nodes:
            raise BadParameter("give --mask or --nodes, not both")

    def wall(self, cine: "usjax.Cine", first: int) -> Any:
        """The contour's points, of which there may be none."""
        import numpy as np

        if self.contour is None:
            return np.empty((0, 2))
        with usjax.io.concerning(self.contour):
            if self.contour.suffix.lower() in (".csv", ".txt"):
                points = _points(self.contour, cine)
            else:
                points = usjax.tracking.midline(self._mask(self.contour, cine, first), (cine.aspect, 1))
            points = usjax.tracking.resample_contour(points, (cine.aspect, 1))
            points = np.clip(points, 0, np.array(cine.frames.shape[1:]) - 1)
            _check_on_echoes(points, cine)
        return points

    def scattered(self, cine: "usjax.Cine", first: int) -> Any:
        if self.nodes:
            with usjax.io.concerning(self.nodes):
                _check_on_echoes(points := _points(self.nodes, cine), cine)
            return points
        frames, sector, mask = cine.frames[:, *cine.region], cine.sector[cine.region], None
        if self.mask and not (mask := self._mask(self.mask, cine, first)[cine.region] & sector).any():
            raise usjax.io.FileError(self.mask, "marks no pixels within the sector of echoes")
        nodes = usjax.select_nodes(frames, self.count, mask, sector=sector)
        return nodes + [side.start or 0 for side in cine.region]

    def _mask(self, path: Path, cine: "usjax.Cine", first: int) -> Any:
        from usjax.io.cines.masks import load_mask

        return load_mask(path, cine.frames.shape[1:], frame=first, label=self.label)


def _points(path: Path, cine: "usjax.Cine") -> Any:
    from usjax.io.points import load_points
    from usjax.tracking.checks import checked_points

    checked_points("points", points := load_points(path), cine.frames.shape[1:])
    return points


def _check_on_echoes(points: Any, cine: "usjax.Cine") -> None:
    import numpy as np

    pixels = np.clip(np.rint(points).astype(int), 0, np.array(cine.sector.shape) - 1)
    if (outside := 1 - cine.sector[*pixels.T].mean()) > 0.5:
        raise ValueError(
            f"has {outside:.0%} of its points outside the sector of echoes: check that x and y are not "
            "swapped, and that they are pixels and not millimetres"
        )


def track(
    file: Annotated[
        Path,
        Argument(metavar="CINE", help="DICOM, a video, NIfTI, a folder of pictures, or usjax's images."),
    ],
    out: Annotated[Path, Option("--out", "-o", metavar="DIR", help="The folder for the results.")],
    reading: CineOptions,
    points: PointOptions,
    method: Annotated[Literal["flow", "block-matching"], Option(help="How to follow the nodes.")] = "flow",
    smoothness: Annotated[float, Option(min=0.001, max=1000, help="Of the flow.")] = 1.0,
) -> None:
    """Track speckle through a cine, and measure strain. For research: not a medical device."""
    import numpy as np

    from usjax.io.outputs import tracks as tables
    from usjax.plots.tracks import save_curves, save_overlay
    from usjax.tracking.motion import Motion
    from usjax.tracking.sector import check_moving

    inputs = [file, points.mask, points.nodes, points.contour]
    if os.path.realpath(out) in [os.path.realpath(path) for path in inputs if path]:
        raise BadParameter(f"{out} is an input: name another folder", param_hint="--out")
    with (
        usjax.io.concerning(file),
        usjax.io.replacing(*(out / name for name in OUTPUTS), inputs=inputs) as drafts,
    ):
        cine, chosen = reading.load(file)
        check_moving(cine.frames[:, *cine.region])
        if not cine.sector.any():
            raise ValueError("shows no sector of echoes")
        contour, nodes = points.wall(cine, int(chosen[0])), points.scattered(cine, int(chosen[0]))
        settings: dict[str, Any] = {"method": method.replace("-", "_"), "smoothness": smoothness}
        tracks = usjax.track(cine.frames, np.concatenate([nodes, contour]), sector=cine.sector, **settings)
        scales = {"frames": chosen, "times": cine.times, "spacing": cine.spacing, "aspect": cine.aspect}
        motion = Motion.of(tracks, len(nodes), points.segments, **scales)

        # The cine's name is left out of the settings: it may be a patient's.
        tables.save_motion(drafts[0], motion, settings=settings)
        tables.save_tracks_table(drafts[1], motion)
        tables.save_strain_table(drafts[2], motion)
        save_curves(drafts[3], motion)
        bmode = usjax.tracking.as_bmode(cine.frames)
        save_overlay(
            drafts[4],
            bmode.frames,
            bmode.resample(cine.sector),
            usjax.Tracks(bmode.from_images(motion.positions), motion.confidence),
            contour=None if motion.contour is None else bmode.from_images(motion.contour),
            aspect=cine.aspect * bmode.step[0] / bmode.step[1],
            fps=playback_rate(cine.times),
        )
    _summarise(motion)
    if not points.nodes and len(nodes) < points.count:
        print(
            f"Only {len(nodes)} of the {points.count} nodes fit in the {'mask' if points.mask else 'sector'}"
        )
    print(printable(f"Wrote {', '.join(OUTPUTS)} in {out}"))


def _summarise(motion: Any) -> None:
    import numpy as np

    (frames, nodes), confidence = motion.confidence.shape, np.median(motion.confidence[1:])
    print(f"Tracked {nodes} nodes through {frames} frames, at a median confidence of {confidence:.2f}")
    if (strain := motion.global_strain) is not None:
        peak = np.abs(strain).argmax()
        print(f"Peak global longitudinal strain: {strain[peak]:.1%}, in frame {motion.frames[peak]}")
    if motion.spacing is None:
        print("The file gives no spacing, so lengths are in pixels: set it with --pixel-mm")
    if motion.times is None:
        print("The file gives no times, so velocities are per frame: set them with --frame-rate")
