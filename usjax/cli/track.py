"""`usjax track`."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from usjax import workflows
from usjax.cli.text import say
from usjax.workflows.tracking_options import CineOptions, NodeOptions, TrackingMethod

if TYPE_CHECKING:
    from usjax.tracking.motion import Motion


def track(
    file: Annotated[
        str, Argument(metavar="CINE", help="DICOM, a video, NIfTI, a folder of pictures, or usjax's images.")
    ],
    out: Annotated[str, Option("--out", "-o", metavar="DIR", help="The folder for the results.")],
    reading: CineOptions,
    points: NodeOptions,
    method: TrackingMethod = "flow",
    smoothness: Annotated[float, Option(min=0.001, max=1000, help="Of the flow.")] = 1.0,
) -> None:
    """Track speckle through a cine, and measure strain. For research: not a medical device."""
    import numpy as np

    done = workflows.track(file, out, reading=reading, points=points, method=method, smoothness=smoothness)
    motion = done.motion
    (frames, nodes), confidence = motion.confidence.shape, np.median(motion.confidence[1:])
    print(f"Tracked {nodes} nodes through {frames} frames, at a median confidence of {confidence:.2f}")
    if points.draw and done.landmarks is not None:
        print(
            "To use this wall again: --landmarks", *(f"{row:g},{column:g}" for row, column in done.landmarks)
        )
    if repeats := motion.repeated.sum():
        print(f"Velocities leave out the frames that repeat the one before: {repeats} of {frames}")
    if len(motion.end_diastoles):
        print("End-diastolic frames:", ", ".join(map(str, motion.end_diastoles)))
    _report_strain(motion)
    if motion.spacing is None:
        print("The file gives no spacing, so lengths are in pixels: set it with --pixel-mm")
    if motion.times is None:
        print("The file gives no times, so velocities are per frame: set them with --frame-rate")
    if not points.nodes and nodes < points.count:
        print(f"Only {nodes} of the {points.count} nodes fit in the {'mask' if points.mask else 'sector'}")
    say(f"Wrote {', '.join(file.name for file in done.files)} in {done.files[0].parent}")


def _report_strain(motion: "Motion") -> None:
    import numpy as np

    if (strain := motion.global_strain) is None or motion.segment_confidence is None:
        return
    if np.isnan(strain).all():
        print(
            f"The contour does not lie on moving tissue that can be tracked (confidence "
            f"{motion.wall_confidence:.2f}), so it is given no strain: check it in reference.png"
        )
        return
    if not motion.on_moving_tissue:
        print("The contour does not lie on moving tissue, as it stands still: check it in reference.png")
    print(f"Confidence in the wall: {motion.wall_confidence:.2f}")
    if untracked := motion.untracked():
        print(f"Not tracked, and left out of the global strain: {', '.join(untracked)}")
    if len(motion.end_diastoles) < 2:
        peak = abs(strain).argmax()
        print(f"Peak global longitudinal strain: {strain[peak]:.1%}, in frame {motion.frames[peak]}")
        print(f"No whole beat was found, so that is from frame {motion.frames[0]}, and drift is not removed")
        return
    peaks, summary = motion.beats()["global_longitudinal"], motion.over_beats()

    def stated(name: str) -> str:
        mean, deviation = summary[name.replace(" ", "_")]
        return f"{mean:6.1%}" + (f" ± {deviation:.1%}" if len(peaks) > 1 else "")

    beats = f"mean ± SD of {len(peaks)} beats" if len(peaks) > 1 else "one beat"
    print(
        f"Peak global longitudinal strain: {stated('global longitudinal').strip()} ({beats}, drift removed)"
    )
    if len(peaks) > 1:
        print("Beat by beat:", ", ".join(f"{peak:.1%}" for peak in peaks))
    print("Segments at end-systole:")
    for name, confidence in zip(motion.segment_names or (), motion.segment_confidence, strict=True):
        value = "not tracked" if name in untracked else stated(name)
        print(f"  {name:<21}{value:<16}confidence {confidence:.2f}")
