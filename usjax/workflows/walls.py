"""The wall of a cine's first frame, from a file, from landmarks or from clicks, and its segments."""

import contextlib
import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

import usjax
from usjax.io.cines.cine import Cine
from usjax.plots.overlays import Screen
from usjax.tracking.beats import lattice
from usjax.tracking.checks import checked_points
from usjax.tracking.filling import locate_probe
from usjax.tracking.landmarks import SIDE_POINTS, better_landmarks
from usjax.tracking.radiofrequency import BMode
from usjax.tracking.segments import Segments, numbered_segments, standard_segments
from usjax.tracking.walls import FEWEST_FOR_SHAPE, crosses_its_valve, opens_at_its_apex, opens_at_its_side
from usjax.workflows.cines import wall_contour
from usjax.workflows.declaring import OptionError
from usjax.workflows.tracking_options import NodeOptions


class Wall(NamedTuple):
    """A contour in the first frame.

    It `is_ventricle` if it is known to run from the valve through the apex, and `is_sketch` if it was drawn
    through too few points to show the wall's shape. It has `suggested_landmarks` if one of its
    own seems to lie in the cavity.
    """

    contour: Float[np.ndarray, "point 2"]
    segments: Segments
    is_ventricle: bool
    landmarks: Float[np.ndarray, "3 2"] | None = None
    is_sketch: bool = False
    suggested_landmarks: Float[np.ndarray, "3 2"] | None = None


def choose_wall(cine: Cine, screen: Screen, first: int, options: NodeOptions) -> Wall | None:
    """The wall that the options give, if any. `first` is the file's index of the first frame."""
    landmarks, apex = _clicked(cine, screen) if options.draw else options.landmarks, None
    contour, points = wall_contour(cine, first, options)
    if landmarks is not None:
        with _blaming("landmarks"):
            landmarks = np.asarray(checked_points("landmarks", landmarks, cine.frames.shape[1:]), float)
            contour, apex = _fitted(cine, screen.bmode, landmarks), SIDE_POINTS - 1
    elif not points:
        return None
    elif opens_at_its_side(contour * [cine.aspect, 1]):
        raise _out_of_order("the gap between its ends lies along one side of the chamber")
    square = contour * [cine.aspect, 1]
    if options.view is None:
        segments = numbered_segments(square, options.segments)
    else:
        with _blaming("view"):
            segments = standard_segments(square, options.view, mirrored=options.mirrored, apex=apex)
    is_ventricle = landmarks is not None or options.view is not None
    suggested = None if landmarks is None else _suggested(cine, screen.bmode, landmarks)
    return Wall(contour, segments, is_ventricle, landmarks, 0 < points < FEWEST_FOR_SHAPE, suggested)


def check_ends(tracked: Float[np.ndarray, "frame point 2"], cine: Cine, is_sketch: bool) -> None:
    """Refuse a contour whose motion shows that it runs across the valve."""
    sizes = np.array([cine.aspect, 1])
    wall, probe = tracked * sizes, locate_probe(lattice(cine.trackable))[0] * sizes
    if opens_at_its_apex(wall, probe):
        raise _out_of_order("the gap between its ends lies at the apex, which moves least")
    if crosses_its_valve(wall, probe):
        raise _out_of_order("it runs across the valve, which is far from the probe and moves most")
    if is_sketch and crosses_its_valve(wall, probe, is_sketch=True):
        raise OptionError(
            "it moves as if it runs across the valve, and has too few points to tell: list "
            f"{FEWEST_FOR_SHAPE} or more, from one end of the wall to the other",
            "contour",
        )


def _out_of_order(sign: str) -> OptionError:
    advice = "list its points from one end of the valve, through the apex, to the other"
    return OptionError(f"its points are out of order, as {sign}: {advice}", "contour")


def _fitted(cine: Cine, bmode: BMode, landmarks: Float[np.ndarray, "3 2"]) -> Float[np.ndarray, "point 2"]:
    sector = bmode.resample(cine.sector)
    contour = usjax.tracking.fit_wall(
        bmode.frames[0], bmode.from_images(landmarks), bmode.step * [cine.aspect, 1], sector=sector
    )
    advice = "give each as its row and then its column, in pixels"
    if sector[*contour.round().astype(int).T].mean() < 0.5:
        raise ValueError(f"their wall lies mostly outside the sector of echoes: {advice}")
    contour, nodes = bmode.to_images(contour), lattice(cine.trackable)
    axis = (contour[SIDE_POINTS - 1] - contour[[0, -1]].mean(axis=0)) * [cine.aspect, 1]
    beam = (nodes.mean(axis=0) - locate_probe(nodes)[0]) * [cine.aspect, 1]
    if abs(axis @ beam) < 0.5 * np.linalg.norm(axis) * np.linalg.norm(beam):
        raise ValueError(f"their ventricle lies across the beams, unlike that of an apical view: {advice}")
    return contour


def _suggested(
    cine: Cine, bmode: BMode, landmarks: Float[np.ndarray, "3 2"]
) -> Float[np.ndarray, "3 2"] | None:
    spacing, sector = bmode.step * [cine.aspect, 1], bmode.resample(cine.sector)
    better = better_landmarks(bmode.frames[0], bmode.from_images(landmarks), spacing, sector)
    return None if better is None else bmode.to_images(better)


def _clicked(cine: Cine, screen: Screen) -> Float[np.ndarray, "3 2"]:
    from usjax.plots import drawing  # Only this needs pyplot, which looks for a display.

    try:
        window = drawing.open_window()
    except drawing.NoDisplay:
        raise OptionError(
            "Matplotlib cannot open a window here, as it finds no display or no Tk or Qt. Run without it, "
            "read the points off reference.png, and give them as `landmarks`",
            "draw",
        ) from None
    fit = functools.partial(_fitted, cine, screen.bmode)
    if (landmarks := drawing.click_landmarks(window, screen.reference(), cine.aspect, fit)) is None:
        raise OptionError("the window was closed before a wall was accepted with Enter", "draw")
    return landmarks


@contextlib.contextmanager
def _blaming(option: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise OptionError(str(error), option) from error
