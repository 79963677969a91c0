"""The node experiment of Shiri et al.: does block matching err less on selected nodes than on random ones?"""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import spatial, stats

from usjax.io.locations import PathLike
from usjax.io.models import Classifier
from usjax.node_selection import select_nodes
from usjax.simulation import random_heart
from usjax.tracking import track
from usjax.tracking.trackability import corner_strength, spread

COUNTS = (10, 15, 20, 25, 30)
METHODS = ("selected", "corners", "random")


class Case(NamedTuple):
    """A cine with true motion.

    Attributes:
        mask: Where in frame 0 the truth is known.
        truth: From points of the mask to their `(frame, point, 2)` tracks.
        spacing: Of rows and columns, in the unit that errors should have.
    """

    frames: np.ndarray
    mask: np.ndarray
    truth: Callable[[np.ndarray], np.ndarray]
    spacing: Sequence[float] | np.ndarray


def simulated_case(seed: int, difficulty: float = 1.0) -> Case:
    """One beat of a random heart, with nodes in its wall and errors in millimetres."""
    heart = random_heart(seed, difficulty=difficulty)
    return Case(heart.frames, heart.myocardium, heart.positions, 1e3 * np.array(heart.spacing))


def recorded_case(
    frames: np.ndarray, tracks: np.ndarray, spacing: Sequence[float] | np.ndarray = (1.0, 1.0)
) -> Case:
    """A cine whose nodes must be among the `(frame, node, 2)` true `tracks`."""
    if not 2 <= len(tracks) <= len(frames):
        raise ValueError(
            f"the tracks span {len(tracks)} frames, and must span from 2 to the cine's {len(frames)}"
        )
    starts = np.rint(tracks[0])
    if not np.isfinite(tracks).all() or np.any((starts < 0) | (starts >= np.array([frames.shape[1:]]))):
        raise ValueError("the tracks must be finite, and start inside the cine, as (row, column) pixels")
    mask, nodes = np.zeros(frames.shape[1:], bool), spatial.KDTree(tracks[0])
    mask[*starts.astype(int).T] = True
    return Case(frames[: len(tracks)], mask, lambda points: tracks[:, nodes.query(points)[1]], spacing)


def node_experiment(
    cases: Iterable[Case],
    counts: Sequence[int] = COUNTS,
    *,
    distance: float = 8.0,
    model: Classifier | PathLike | None = None,
    seed: int = 0,
) -> dict[str, dict[str, np.ndarray]]:
    """Track selected, corner and random nodes. For each kind, give `(case, count)` means over the tracks.

    `error` is block matching's distance from the truth. `motion` is the error of a tracker that never moves,
    which shows whether a method merely picks tissue that stands still.
    """
    rng, most = np.random.default_rng(seed), max(counts)
    rows: list[list[list[np.ndarray]]] = []
    for case in cases:
        points = np.argwhere(case.mask)
        selected = select_nodes(case.frames, most, case.mask, distance=distance, model=model)
        corners = points[spread(points, corner_strength(case.frames[0])[case.mask], most, distance)]
        draws = [points[spread(points, rng.random(len(points)), count, distance)] for count in counts]
        if (fit := min(len(selected), len(corners), max(map(len, draws)))) < most:
            raise ValueError(
                f"only {fit} nodes fit {distance:g} px apart in cine {len(rows) + 1}: lower the counts"
            )
        truth = case.truth(np.concatenate([selected, corners, *draws]))
        found = np.asarray(track(case.frames, truth[0], method="block_matching").positions)
        misses = np.stack([found - truth, truth[:1] - truth])[:, 1:] * np.asarray(case.spacing)
        errors = np.linalg.norm(misses, axis=-1).mean(axis=1)
        first, second, *others = np.split(errors, np.cumsum([most, most, *map(len, draws[:-1])]), axis=1)
        groups = [first[:, :count] for count in counts], [second[:, :count] for count in counts], others
        rows.append([[group.mean(axis=1) for group in method] for method in groups])
    table = np.array(rows)
    return {name: {"error": table[:, i, :, 0], "motion": table[:, i, :, 1]} for i, name in enumerate(METHODS)}


def summarize_nodes(results: dict[str, dict[str, np.ndarray]]) -> dict[str, dict[str, float | None]]:
    """Each method's mean and standard deviation over the counts, and how the selected nodes compare with it.

    `p_counts` is Welch's t-test over the counts, as the paper compares them. Counts share their cines, so
    `p_cines`, Wilcoxon's signed-rank test over cines, is the safer one. Each is None with too few values.
    """
    ours, summary = results["selected"]["error"], {}
    for name, measures in results.items():
        errors = measures["error"]
        row = {"mean": errors.mean(), "std": errors.mean(axis=0).std(), "motion": measures["motion"].mean()}
        if name != "selected":
            gaps = (errors - ours).mean(axis=1)
            varied = np.ptp(errors.mean(axis=0)) > 0
            welch = stats.ttest_ind(ours.mean(0), errors.mean(0), equal_var=False).pvalue if varied else None
            row |= {
                "reduction": 1 - ours.mean() / errors.mean() if errors.any() else None,
                "p_counts": welch,
                "p_cines": stats.wilcoxon(gaps).pvalue if np.count_nonzero(gaps) > 1 else None,
            }
        summary[name] = {key: value if value is None else float(value) for key, value in row.items()}
    return summary
