"""The curves that tracks give."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from usjax.io.errors import PathLike
from usjax.plots.saving import save_figure
from usjax.tracking.motion import Motion

# They show on black and on white, and none is a node's red, yellow or green.
SEGMENT_COLOURS = ("deepskyblue", "darkorange", "orchid", "lightseagreen", "salmon", "mediumslateblue")


def segment_colour(index: int) -> str:
    return SEGMENT_COLOURS[index % len(SEGMENT_COLOURS)]


def segment_style(motion: Motion, index: int, name: str) -> tuple[str, str]:
    """A segment's colour and label, which mark it if it is given no strain."""
    reason = motion.without_strain().get(name)
    return ("darkgrey", f"{name}: {reason}") if reason else (segment_colour(index), name)


def save_curves(path: PathLike, motion: Motion) -> None:
    """Write a picture of strain, displacement, velocity and confidence over time."""
    figure = Figure((8, 9), dpi=130, layout="constrained")
    strain, moved, speed, trust = figure.subplots(4, sharex=True, height_ratios=(3, 1.5, 1.5, 1))
    clock = motion.frames if motion.times is None else motion.times
    _strain(strain, clock, motion)

    length, time = motion.units
    length, scale = ("mm", 1e3) if length == "m" else (length, 1)
    for axes, values in (moved, motion.displacement), (speed, motion.velocity):
        for axis, label in enumerate(("down", "right")):
            _spread(axes, clock, scale * values[..., axis], label)
    _spread(trust, clock, motion.confidence, "nodes")
    if motion.contour_confidence is not None:
        _spread(trust, clock, motion.contour_confidence, "contour")
    moved.set(ylabel=f"Displacement ({length})", title="Median and quartiles")
    speed.set(ylabel=f"Velocity ({length}/{time})")
    trust.set(ylabel="Confidence", ylim=(0, 1.02), xlabel="Frame" if motion.times is None else "Time (s)")
    for axes in strain, moved, speed, trust:
        axes.grid(alpha=0.3)
        for index, moment in enumerate(clock[np.isin(motion.frames, motion.end_diastoles)]):
            label = "end-diastole" if axes is strain and not index else ""
            axes.axvline(moment, color="grey", linestyle=":", label=label)
        axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    figure.supxlabel("For research: not a medical device", fontsize="small", color="grey")
    save_figure(path, figure)


def _strain(axes: Axes, clock: np.ndarray, motion: Motion) -> None:
    curves = motion.strains()
    if motion.segment_names is None:
        for name, curve in curves.items():
            axes.plot(clock, 100 * curve, label=name.replace("_", " "))
        axes.set(ylabel="Strain (%)", title="Median over the nodes")
        return
    prefix = "beat_" if len(motion.end_diastoles) > 1 else ""
    overall = 100 * curves[f"{prefix}global_longitudinal"]
    axes.plot(clock, overall, "k", linewidth=2.5, zorder=3, label="global longitudinal")
    for index, name in enumerate(motion.segment_names):
        colour, label = segment_style(motion, index, name)
        axes.plot(clock, 100 * curves[f"{prefix}segment_{index + 1}"], color=colour, label=label)
    origin = "in each whole beat, with drift removed" if prefix else "from the first frame"
    axes.set(ylabel="Strain (%)", title=f"Along the wall, {origin}")


def _spread(axes: Axes, clock: np.ndarray, values: np.ndarray, label: str) -> None:
    low, middle, high = np.percentile(values, [25, 50, 75], axis=1)
    (line,) = axes.plot(clock, middle, label=label)
    axes.fill_between(clock, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
