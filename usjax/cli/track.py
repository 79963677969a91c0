"""`usjax track`."""

from typing import Annotated

from typer import Argument, Option

from usjax import workflows
from usjax.cli.text import say
from usjax.workflows.tracking_options import CineOptions, NodeOptions, TrackingMethod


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
    if (strain := motion.global_strain) is not None:
        peak = np.abs(strain).argmax()
        print(f"Peak global longitudinal strain: {strain[peak]:.1%}, in frame {motion.frames[peak]}")
    if motion.spacing is None:
        print("The file gives no spacing, so lengths are in pixels: set it with --pixel-mm")
    if motion.times is None:
        print("The file gives no times, so velocities are per frame: set them with --frame-rate")
    if not points.nodes and nodes < points.count:
        print(f"Only {nodes} of the {points.count} nodes fit in the {'mask' if points.mask else 'sector'}")
    say(f"Wrote {', '.join(file.name for file in done.files)} in {done.files[0].parent}")
