"""Reading a cine, and the points to track in it, as the options say."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Int, Real

import usjax
from usjax._core.units import FRAME_RATE, Quantity
from usjax.io.channels.stored_samples import choose
from usjax.io.channels.summary import frame_rate
from usjax.io.cines.cine import Cine
from usjax.io.errors import FileError, concerning
from usjax.io.locations import PathLike
from usjax.io.points import holds_points, load_contour, load_points
from usjax.tracking.checks import checked_points
from usjax.tracking.screens import ReducedClip
from usjax.tracking.shortlist import Shortlist
from usjax.workflows.declaring import OptionError
from usjax.workflows.tracking_options import CineOptions, NodeOptions

PIXEL_MM = Quantity("millimetres", 1e-3, 20, "metres or micrometres")
ENLARGED = 1000
"""Grey frames of more pixels than this squared were enlarged from the scanner's own picture."""


def read_cine(file: PathLike, options: CineOptions) -> tuple[Cine, Int[np.ndarray, " frame"], Cine]:
    """The chosen frames, their indices in the file, and all of its frames."""
    with concerning(file):
        cine = usjax.load_cine(file, rf=options.rf)
        chosen = choose("frames", options.frames, len(cine.frames))
    if len(chosen) < 2:
        raise FileError(file, "gives only one frame, and tracking needs at least two")
    if (np.diff(chosen) <= 0).any():
        raise OptionError("must run forwards", "frames")
    times = np.arange(len(cine.frames)) / options.frame_rate if options.frame_rate else cine.times
    spacing = (options.pixel_mm[0] / 1e3, options.pixel_mm[1] / 1e3) if options.pixel_mm else cine.spacing
    with concerning(file):
        whole = dataclasses.replace(cine, times=times, spacing=spacing)
        cine = whole if options.frames is None else excerpt(whole, chosen)
        if cine.spacing is not None:
            PIXEL_MM.array("the pixel size (`pixel_mm`)", 1e3 * np.array(cine.spacing))
        if not 1 / 200 < cine.aspect < 200:
            raise ValueError(f"has pixels {cine.aspect:.3g} times as tall as wide: set them with `pixel_mm`")
        if rate := frame_rate(cine.times):
            FRAME_RATE.number("the frame rate (`frame_rate`)", rate)
    return cine, chosen, whole


def excerpt(cine: Cine, chosen: Int[np.ndarray, " frame"]) -> Cine:
    """A cine of these frames. Like any other, it counts its times from its own first frame."""
    times = None if cine.times is None else cine.times[chosen]
    return dataclasses.replace(cine, frames=cine.frames[chosen], times=times)


def wall_contour(cine: Cine, first: int, options: NodeOptions) -> tuple[Real[np.ndarray, "point 2"], int]:
    """The contour, which may be empty, and how many points gave it. `first` counts in the file."""
    if options.contour is None:
        return np.empty((0, 2)), 0
    with concerning(options.contour):
        if holds_points(options.contour):
            points = load_contour(options.contour, first, cine.aspect)
            checked_points("points", points, cine.frames.shape[1:])
        else:
            mask = _mask(options.contour, cine, first, options.label)
            points = usjax.tracking.midline(mask, (cine.aspect, 1))
        contour = usjax.tracking.resample_contour(points, (cine.aspect, 1))
        contour = np.clip(contour, 0, np.array(cine.frames.shape[1:]) - 1)
        _check_on_echoes(contour, cine)
    return contour, len(np.unique(points, axis=0))


def scattered_nodes(cine: Cine, first: int, options: NodeOptions) -> Shortlist:
    """The nodes that the options list, or else the candidates of `select_nodes`."""
    if options.nodes:
        with concerning(options.nodes):
            _check_on_echoes(points := _points(options.nodes, cine, first), cine)
        return Shortlist.of(points)
    from usjax.node_selection import shortlist_nodes  # Only this needs Flax.

    frames, sector, mask = cine.frames[:, *cine.region], cine.trackable[cine.region], None
    if options.mask:
        mask = _mask(options.mask, cine, first, options.label)[cine.region] & sector
        if not mask.any():
            raise FileError(options.mask, "marks no pixels within the sector of echoes")
    # Speckle is judged in windows of a fixed size, which in a much enlarged picture would hold none.
    if cine.rf is False and frames[0].size > ENLARGED**2:
        clip = ReducedClip(frames, 2 * ENLARGED // 3)
        small = np.stack([each.round().astype(np.uint8) for each in clip.pictures(range(len(frames)))])
        # Each small pixel stands for the top left one of its square, so that nodes stay within the masks.
        corners = np.s_[:: clip.factor, :: clip.factor]
        allowed = None if mask is None else mask[corners]
        pixel = clip.factor
        listed = shortlist_nodes(small, options.count, allowed, sector=sector[corners], rf=False)[0]
    else:
        pixel, listed = 1, shortlist_nodes(frames, options.count, mask, sector=sector, rf=cine.rf)[0]
    return listed.placed(np.full(2, pixel), np.array([side.start or 0 for side in cine.region]))


def _mask(file: PathLike, cine: Cine, first: int, label: int | None) -> Bool[np.ndarray, "rows columns"]:
    from usjax.io.cines.masks import load_mask  # Only masks need its readers.

    return load_mask(file, cine.frames.shape[1:], frame=first, label=label)


def _points(file: PathLike, cine: Cine, first: int) -> Real[np.ndarray, "point 2"]:
    checked_points("points", points := load_points(file, first), cine.frames.shape[1:])
    return points


def _check_on_echoes(points: Real[np.ndarray, "point 2"], cine: Cine) -> None:
    pixels = np.clip(np.rint(points).astype(int), 0, np.array(cine.sector.shape) - 1)
    if (outside := 1 - cine.sector[*pixels.T].mean()) > 0.5:
        raise ValueError(
            f"has {outside:.0%} of its points outside the sector of echoes: check that x and y are not "
            "swapped, and that they are pixels and not millimetres"
        )
