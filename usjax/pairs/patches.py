"""Pairs of patches, and the two rules that label them."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Shaped

from usjax._core.records import Record
from usjax._core.units import Values
from usjax.io.cines.cine import Cine
from usjax.simulation import SimulatedHeart
from usjax.tracking.blocks import match_blocks
from usjax.tracking.privacy import blank_annotations
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.trackability import cut_windows, distinct_frames, eight_bit

SIZES = (12, 16, 20, 24, 32, 40, 48)
STEPS, TRACKABLE_PX, UNTRACKABLE_PX = 3, 1.0, 2.0
TRIED = 96
"""How many windows of each size are tried in a clip."""

_LIMITS = f"at most {TRACKABLE_PX:g} px is trackable, at least {UNTRACKABLE_PX:g} px is not"
TRUE_ERROR = f"a rule: block matching's mean error against the true motion, over {STEPS} steps; {_LIMITS}"
CONSISTENCY = (
    f"a rule: how far block matching ends from its start, {STEPS} steps on and back; {_LIMITS}; "
    f"a window that never moves over {TRACKABLE_PX:g} px is left out"
)
BLANKING = "black outside the showable pixels, a 3×3 median, and faint stationary detail evened out"

Example = dict[str, np.ndarray | int]


def pair(frames: np.ndarray, centre: np.ndarray, size: int, label: int) -> Example:
    """A window of the first of `frames`, and the window twice its size in the second."""
    target, complementary = (cut_windows(frames[i], centre[None], (i + 1) * size)[0] for i in (0, 1))
    return {"target": target, "complementary": complementary, "label": label}


def from_cine(cine: Cine, rows: Sequence[Record], rng: np.random.Generator, count: int) -> Iterator[Example]:
    """The examples that the `rows` of a table label. With no rows, up to `count` labelled by consistency."""
    if is_radiofrequency(cine.frames, cine.rf):
        raise ValueError("holds RF images, and patches are cut from B-mode cines")
    cine.check_moving()
    # Names are burned in around the sector and over it, and a window may reach them.
    frames = eight_bit(cine.frames) * cine.showable
    blanked = blank_annotations(frames, showable=cine.showable, rf=False)
    if not rows:  # A label says how the tracker fares, and that sees the frames unfiltered.
        yield from by_consistency(frames, cine.trackable & cine.showable, rng, count, stored=blanked)
    yield from (_labelled(blanked, cine.showable, row) for row in rows)


def _labelled(frames: np.ndarray, sector: np.ndarray, row: Record) -> Example:
    count, rows, columns = frames.shape
    limits = {
        "frame": (0, count - 2),
        "row": (0, rows - 1),
        "column": (0, columns - 1),
        "size": (12, 48),
        "label": (0, 1),
    }
    for name, (low, high) in limits.items():
        if not low <= row[name] <= high:
            raise ValueError(f"is labelled with a {name} of {row[name]}, which must be from {low} to {high}")
    centre = np.array([row["row"], row["column"]])
    if not cut_windows(sector, centre[None], row["size"]).any():
        raise ValueError(
            f"is labelled at row {centre[0]:g}, column {centre[1]:g}, which is outside the sector or on "
            "a burned-in annotation: correct or remove that label"
        )
    return pair(frames[row["frame"] :], centre, row["size"], row["label"])


def by_true_error(heart: SimulatedHeart, rng: np.random.Generator, count: int) -> Iterator[Example]:
    """Up to `count` examples from a heart of `STEPS + 1` frames: most about its wall, the rest anywhere."""
    sector, tried = heart.sector, len(SIZES) * TRIED
    wall = rng.choice(heart.contour, tried) + rng.normal(0, 0.005, (tried, 2)) / np.array(heart.spacing)
    wall = np.clip(np.rint(wall).astype(int), 0, np.array(sector.shape) - 1)
    near = sector[*wall.T] & (rng.random(tried) < 0.65)
    centres = np.where(near[:, None], wall, rng.choice(np.argwhere(sector), tried))
    errors = []
    for size, truth in zip(SIZES, np.split(heart.positions(centres), len(SIZES), axis=1), strict=True):
        misses = [
            _shifts(heart.frames[step], heart.frames[step + 1], truth[step], size)
            - (truth[step + 1] - truth[step])
            for step in range(STEPS)
        ]
        errors.append(np.linalg.norm(misses, axis=-1).mean(axis=0))
    yield from _balanced(heart.frames, sector, centres, np.concatenate(errors), rng, count)


def by_consistency(
    frames: np.ndarray,
    sector: np.ndarray,
    rng: np.random.Generator,
    count: int,
    stored: np.ndarray | None = None,
) -> Iterator[Example]:
    """Up to `count` examples from clips all through a cine, cut from its `stored` copy if there is one.

    A window that never leaves its start is in neither class. It ends there whether it is tissue at rest, or
    stationary clutter that hides moving tissue.
    """
    distinct = distinct_frames(frames, sector)
    if len(distinct) <= STEPS:
        raise ValueError(f"has {len(distinct)} distinct frames, and labelling needs {STEPS + 1}")
    starts = rng.permutation(len(distinct) - STEPS)[: -(-count // 50)]
    for start, share in zip(starts, np.array_split(np.arange(count // 2), len(starts)), strict=True):
        clip = frames[chosen := distinct[start : start + STEPS + 1]]
        centres, distances = rng.choice(np.argwhere(sector), len(SIZES) * TRIED), []
        for size, origin in zip(SIZES, np.split(centres, len(SIZES)), strict=True):
            path = [np.zeros(origin.shape)]
            for before, after in itertools.pairwise([*clip, *clip[-2::-1]]):
                path.append(path[-1] + _shifts(before, after, origin + np.nan_to_num(path[-1]), size))
            distances.append(np.linalg.norm(path, axis=-1))
        away = np.concatenate(distances, axis=1)
        is_still = away.max(axis=0) <= TRACKABLE_PX
        shown = clip if stored is None else stored[chosen]
        yield from _balanced(shown, sector, centres, away[-1], rng, 2 * len(share), ~is_still)


def _balanced(
    frames: np.ndarray,
    sector: np.ndarray,
    centres: np.ndarray,
    errors: np.ndarray,
    rng: np.random.Generator,
    count: int,
    is_eligible: np.ndarray | bool = True,
) -> Iterator[Example]:
    """Equally many trackable and untrackable examples, so that a subject's look says nothing of the label."""
    # The sector's edge matches itself perfectly, and is not speckle.
    parts = zip(np.split(centres, len(SIZES)), SIZES, strict=True)
    inside = np.concatenate([cut_windows(sector, part, size).all(axis=(1, 2)) for part, size in parts])
    inside &= is_eligible
    classes = [np.flatnonzero(inside & kind) for kind in (~(errors < UNTRACKABLE_PX), errors <= TRACKABLE_PX)]
    each = min(count // 2, *map(len, classes))
    for label, members in enumerate(classes):
        for index in rng.permutation(members)[:each]:
            yield pair(frames, centres[index], SIZES[index // TRIED], label)


def _shifts(before: np.ndarray, after: np.ndarray, centres: np.ndarray, size: int) -> np.ndarray:
    """Each target's best match in its complementary window. NaN if nothing matches, as in a flat window."""
    windows = np.stack([cut_windows(frame, centres, 2 * size) for frame in (before, after)], axis=1)
    positions, scores = map(np.asarray, _match(windows, size))
    return np.where(scores[:, 1] > 0, positions[:, 1, 0] - size, np.nan)


@functools.partial(jax.jit, static_argnames="size")
def _match(windows: Shaped[jax.Array, "window 2 row column"], size: int) -> tuple[Values, Values]:
    # On windows rather than frames, so that cines of any shape share the compiled code.
    return jax.vmap(lambda two: match_blocks(two, jnp.full((1, 2), float(size)), size, size // 2))(windows)
