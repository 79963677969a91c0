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
    smoothness: Annotated[
        float,
        Option(min=0.001, max=1000, help="How smooth the optical flow is. Lower it for small, sharp motion."),
    ] = 1.0,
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
    if done.suggested_landmarks is not None:
        moved = " ".join(f"{row:.0f},{column:.0f}" for row, column in done.suggested_landmarks)
        print(
            "A landmark seems to lie in the cavity, which makes the strain wrong. Check the wall in "
            f"reference.png, and if it runs through blood, use --landmarks {moved}"
        )
    if repeats := motion.repeated.sum():
        print(f"{repeats} of the {frames} frames repeat the one before, and velocities leave them out")
    print("End-diastolic frames:", ", ".join(map(str, motion.end_diastoles)) or "none")
    if points.contour is not None and motion.contour is not None:
        ends = (f"{row:.0f},{column:.0f}" for row, column in motion.contour[0, [0, -1]])
        print("The wall runs from {} to {} (row,column): check its ends in reference.png".format(*ends))
    _report_strain(motion)
    if motion.spacing is None:
        print("The file gives no spacing, so lengths are in pixels: set it with --pixel-mm")
    if motion.times is None:
        print("The file gives no times, so velocities are per frame: set them with --frame-rate")
    if not points.nodes and nodes < points.count:
        print(f"Only {nodes} of the {points.count} nodes fit in the {'mask' if points.mask else 'sector'}")
    if done.hidden > 0.25:
        print(f"The pictures hide {done.hidden:.0%} of the sector, since it may hold burned-in annotations")
    say(f"Wrote {', '.join(file.name for file in done.files)} in {done.files[0].parent}")


def _report_strain(motion: "Motion") -> None:
    import numpy as np

    strain, confidences, deviations = (
        motion.global_strain,
        motion.segment_confidence,
        motion.segment_uncertainty,
    )
    if strain is None or confidences is None or deviations is None:
        return
    if np.isnan(strain).all():
        print(
            f"The contour does not lie on moving tissue that can be tracked (confidence "
            f"{motion.wall_confidence:.2f}), so it is given no strain: check it in reference.png"
        )
        return
    if not motion.on_moving_tissue:
        print("The contour hardly moves, so it may not lie on the wall: check it in reference.png")
    print(f"Confidence in the wall: {motion.wall_confidence:.2f}")
    reasons = motion.without_strain()
    for reason, fate in ("not tracked", "so left out of"), ("too uncertain", "but counted in"):
        if names := [name for name in reasons if reasons[name] == reason]:
            print(f"{reason.capitalize()}, {fate} the global strain: {', '.join(names)}")
    points = 100 * (motion.global_uncertainty or 0)
    doubt = f"Standard uncertainty of the global strain: {points:.1f} points"
    if len(motion.end_diastoles) < 2:
        peak = abs(strain).argmax()
        print(f"Peak global longitudinal strain: {strain[peak]:.1%}, in frame {motion.frames[peak]}")
        print(f"No whole beat was found, so that is from frame {motion.frames[0]}, and drift is not removed")
        print(doubt)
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
    print(doubt)
    print(f"{'Segment':<23}{'At end-systole':<16}Confidence  Uncertainty")
    for name, confidence, deviation in zip(motion.segment_names or (), confidences, deviations, strict=True):
        value = reasons.get(name) or stated(name)
        # Rounding up could show the confidence of a tracked segment beside one that fell short.
        line = f"  {name:<21}{value:<16}{np.floor(100 * confidence) / 100:<12.2f}"
        print(line.rstrip() if np.isnan(deviation) else f"{line}{100 * deviation:.1f} points")
