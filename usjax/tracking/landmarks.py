"""From three landmarks in an apical view to the contour along the middle of the ventricle's wall."""

import itertools

import numpy as np
from jaxtyping import Float
from scipy import ndimage

from usjax._core.arguments import ArrayInput, static_array
from usjax.tracking.cavity import Brightness, moves_out_of_cavity
from usjax.tracking.checks import checked_frames, checked_mask, checked_points
from usjax.tracking.strain import pixel_sizes, resample_contour

SIDE_POINTS = 25
"""From each end of the valve to the apex, which the two sides share."""
SHORTEST_AXIS = 12
"""From the valve to the apex, in pixels."""

# Lengths are in long axes, which run from the middle of the valve to the apex: 8 cm or so in an adult.
_SPECKLE = 0.015
_EDGE = np.linspace(0.01, 0.07, 4)  # The distances on either side of an edge that are compared.
_HALF_WALLS = np.array([0.06, 0.075, 0.09, 0.105])  # From the cavity's edge, which the beam's width blurs.
_CREST, _FLANK = np.array([-0.025, 0, 0.025]), np.array([0.07, 0.09, 0.11])  # Of a ridge.
_USUAL_WIDTH = 0.36  # From the axis to the middle of the wall.
_WIDTHS = np.linspace(0.16, 0.52, 25)
_DEPTHS = np.linspace(0, 1, 32) ** 1.6  # From the apex. The points are then about evenly spread.
_BULLET = np.sqrt(1 - np.maximum(1 - _DEPTHS / 0.55, 0) ** 2)
_STIFFNESS = 2.0  # The contrast that an arch must gain, for each square of its departure from the usual.
_WAIST = 10.0  # How much more a hollow side costs than a bulging one.
_GAIN = 0.01  # The contrast that the wall must gain for another landmark to be suggested.


def fit_wall(
    frame: ArrayInput,
    landmarks: ArrayInput,
    spacing: ArrayInput | None = None,
    *,
    sector: ArrayInput | None = None,
) -> Float[np.ndarray, "point 2"]:
    """49 points along the wall of a ventricle, from the valve's left end through the apex to its right end.

    Points 0, 48 and 24 are the landmarks. Each side is the smooth arch with the most contrast between the
    wall and the cavity, which may be dark or, with a contrast agent, bright. Where the image shows no wall,
    it keeps a typical shape.

    Args:
        frame: `(row, column)` grey levels of an apical view, at any rotation.
        landmarks: The two ends of the mitral valve and the apex, as `(row, column)` pixels. Their order does
            not matter: the apex is the one opposite the triangle's shortest side.
        spacing: The size of a pixel as (row, column), if it is not square.
        sector: The pixels that show echoes. By default all of them.
    """
    brightness, given, sizes = _read(frame, landmarks, spacing, sector)
    sides = [resample_contour(arch / sizes, sizes, SIDE_POINTS) for arch in _fit_sides(brightness, given)[0]]
    return np.clip(np.concatenate([sides[0][:0:-1], sides[1]]), 0, np.array(np.asarray(frame).shape) - 1)


def better_landmarks(
    frame: ArrayInput, landmarks: ArrayInput, spacing: ArrayInput | None, sector: ArrayInput | None
) -> Float[np.ndarray, "3 2"] | None:
    """The valve's ends and the apex on the wall, if a landmark for `fit_wall` seems in the cavity."""
    brightness, given, sizes = _read(frame, landmarks, spacing, sector)
    # A wall in shadow looks like cavity too, so a move counts only if the whole wall then fits better.
    moves = moves_out_of_cavity(brightness, given)
    choices = np.array(list(itertools.product(*(range(1 + move.any()) for move in moves))))
    if len(choices) == 1:
        return None
    scores = [_fit_sides(brightness, given + each[:, None] * moves)[1] for each in choices]
    best = choices[np.argmax(scores - _GAIN * choices.sum(axis=1))]
    moved = np.clip((given + best[:, None] * moves) / sizes, 0, np.array(np.asarray(frame).shape) - 1)
    return moved if best.any() else None


def _read(
    frame: ArrayInput, landmarks: ArrayInput, spacing: ArrayInput | None, sector: ArrayInput | None
) -> tuple[Brightness, Float[np.ndarray, "3 2"], Float[np.ndarray, " 2"]]:
    """The frame's grey levels and the `_ordered` landmarks, in square pixels, and a pixel's size in those."""
    if (frame := static_array("frame", frame)).ndim != 2 or frame.dtype.kind == "c":
        raise ValueError(
            f"frame must be one picture of grey levels, not {frame.dtype} of shape {frame.shape}"
        )
    frame, sizes = np.asarray(checked_frames(frame[None], 2)[0], np.float32), pixel_sizes(spacing)
    sizes, seen = sizes / sizes.min(), checked_mask("sector", sector, frame.shape)
    given = _ordered(np.asarray(checked_points("landmarks", landmarks, frame.shape), float) * sizes)
    length = np.linalg.norm(given[2] - given[:2].mean(axis=0))
    levels = _smoothed(frame, np.ones(frame.shape, bool) if seen is None else seen, _SPECKLE * length / sizes)

    def brightness(points: np.ndarray) -> np.ndarray:
        return ndimage.map_coordinates(levels, np.moveaxis(points / sizes, -1, 0), order=1, cval=np.nan)

    return brightness, given, sizes


def _ordered(landmarks: Float[np.ndarray, "landmark 2"]) -> Float[np.ndarray, "3 2"]:
    """The valve's left end, its right end and the apex, once they can be a ventricle's."""
    if len(landmarks) != 3:
        raise ValueError(f"give three landmarks, the ends of the valve and the apex, not {len(landmarks)}")
    opposite = np.linalg.norm(np.roll(landmarks, 1, axis=0) - np.roll(landmarks, 2, axis=0), axis=1)
    apex = landmarks[opposite.argmin()]
    left, right = sorted(np.delete(landmarks, opposite.argmin(), axis=0), key=lambda end: end[1])
    valve, axis = right - left, apex - (left + right) / 2
    length = np.linalg.norm(axis)
    if length < SHORTEST_AXIS or abs(np.linalg.det([valve, axis])) < 0.15 * length**2:
        raise ValueError(
            "the landmarks lie too close together, or nearly on a line: give the two ends of the valve and "
            "the apex, in pixels"
        )
    return np.array([left, right, apex])


def _smoothed(frame: np.ndarray, seen: np.ndarray, widths: np.ndarray) -> Float[np.ndarray, "row column"]:
    """Grey levels from about 0 to 1, without their speckle. They are NaN where no echo is near."""
    black, white = np.percentile(frame[seen], [1, 99])
    levels = np.where(seen, np.maximum(frame - black, 0) / (white - black or 1), 0)
    total, cover = ndimage.gaussian_filter(np.array([levels, seen], np.float32), widths, axes=(1, 2))
    return total / np.where(cover > 0.2, cover, np.nan)


def _fit_sides(
    brightness: Brightness, landmarks: Float[np.ndarray, "3 2"]
) -> tuple[Float[np.ndarray, "2 point 2"], float]:
    """The best arch from the apex to each end of the valve, and their score. Both are of one kind of wall."""
    *ends, apex = landmarks
    arches, scores = zip(
        *(_fit_side(brightness, apex, np.mean(ends, axis=0), end) for end in ends), strict=True
    )
    totals = np.sum(scores, axis=0)
    return np.array(arches)[:, totals.argmax()], totals.max()


def _fit_side(
    brightness: Brightness, apex: np.ndarray, middle: np.ndarray, end: np.ndarray
) -> tuple[Float[np.ndarray, "kind point 2"], Float[np.ndarray, " kind"]]:
    """The best arch from the apex to one `end` of the valve, and its score, for each kind of wall.

    An arch is a quarter of an ellipse that runs on straight, times a width that is a cubic in the depth.
    """
    length = np.linalg.norm(apex - middle)
    valve = np.linalg.norm(end - middle) / length
    usual = (_USUAL_WIDTH + valve) / 2

    def arch(widths: np.ndarray) -> np.ndarray:
        axis = apex + _DEPTHS[:, None] * (middle - apex)
        return axis + (_BULLET * widths)[..., None] * (end - middle) / valve

    outwards = np.gradient(arch(np.array(usual)), axis=0)[:, ::-1] * [1, -1]
    outwards *= length * np.sign(outwards[-1] @ (end - middle)) / np.linalg.norm(outwards, axis=1)[:, None]
    contrast = _contrast(brightness, arch(_WIDTHS[:, None]), outwards)

    knots = np.array([(*free, valve) for free in itertools.product(_WIDTHS, repeat=3)])
    widths = knots @ np.linalg.solve(np.vander([0.1, 0.4, 0.7, 1]).T, np.vander(_DEPTHS, 4).T)
    bends = np.diff(knots, 2)
    oddness = ((knots[:, :3] - usual) ** 2).sum(axis=1) + (bends**2).sum(axis=1)
    # A papillary muscle gives the cavity a waist, but not the wall.
    oddness += _WAIST * np.maximum(bends[:, 1], 0) ** 2
    along = [[np.interp(widths[:, k], _WIDTHS, each[:, k]) for k in range(len(_DEPTHS))] for each in contrast]
    scores = np.mean(along, axis=1) - _STIFFNESS * oddness
    return arch(widths[scores.argmax(axis=1)]), scores.max(axis=1)


def _contrast(
    brightness: Brightness,
    places: Float[np.ndarray, "width point 2"],
    outwards: Float[np.ndarray, "point 2"],
) -> Float[np.ndarray, "kind width point"]:
    """How much each place looks like the middle of a wall. `outwards` are normals as long as the long axis.

    The cavity's edge should lie half a wall inwards. A wall with blood on both sides, such as the septum, is
    a ridge as well. Contrast is relative, so that a faint stretch counts nearly as much as a bright one.
    The kinds of wall are each thickness, brighter than blood and then darker, as with a contrast agent.
    """

    def band(offsets: np.ndarray) -> np.ndarray:
        return np.mean([brightness(places + offset * outwards) for offset in offsets], axis=0)

    def step(bright: np.ndarray, dark: np.ndarray) -> np.ndarray:
        return np.nan_to_num((bright - dark) / (bright + dark + 0.2))

    edges = np.array([step(band(_EDGE - half), band(-_EDGE - half)) for half in _HALF_WALLS])
    flanks = np.array([step(band(_CREST), band(side * _FLANK)) for side in (1, -1)])
    return np.concatenate([sign * edges + np.maximum((sign * flanks).min(axis=0), 0) for sign in (1, -1)])
