"""From the tracks of nodes all over the sector to a curve that rises as the ventricles fill, in any view."""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from usjax.tracking.tracks import Tracks

_FAINTEST_BEAT = 0.003  # Of the sector's depth.
# The weights of two signs of filling, against that of the tissue's spread. They were chosen on simulated
# hearts with seeds from 100 to 244, and with the sample cines in view.
_STAGES, _RECEDING = 0.5, 0.3


class Stretch(NamedTuple):
    """The main pattern of motion in some frames. Its sign is arbitrary.

    Attributes:
        pattern: A displacement of unit length in all.
        rises: How far each step goes along it, as an RMS over the nodes, in depths of the sector.
        repeated: Whether each step only repeats a frame.
        by_chance: The sum of the squared `rises` that noise alone could reach.
        vote: Positive if the pattern looks like filling, and negative if it looks like emptying.
    """

    pattern: Float[np.ndarray, " node_and_axis"]
    rises: Float[np.ndarray, " step"]
    repeated: Bool[np.ndarray, " step"]
    by_chance: float
    vote: float

    @classmethod
    def of(cls, tracks: Tracks, repeated: Bool[np.ndarray, " frame"] | None = None) -> "Stretch":
        positions, confidence = np.asarray(tracks.positions, float), np.asarray(tracks.confidence)
        repeated = np.zeros(len(positions), bool) if repeated is None else repeated
        rises, positions = np.zeros(len(positions) - 1), positions[~repeated]
        if min(positions.shape[:2]) < 3:
            return cls(np.zeros(positions[0].size), rises, repeated[1:], 0, 0)
        probe, depth = locate_probe(positions[0])
        positions = (positions - _slide(positions)[:, None] - probe) / depth
        steps = np.diff(positions, axis=0).reshape(len(positions) - 1, -1) / np.sqrt(positions.shape[1])
        steps *= confidence[1:].mean(axis=0).max()  # In noise the tracks wander together, as if it beat.
        pattern = np.linalg.svd(steps, full_matrices=False)[2][0]
        rises[~repeated[1:]] = steps @ pattern
        # One pattern explains up to this share of the motion in noise alone, and the more so in few frames.
        by_chance = min(0.12 + 2 / len(steps), 0.5) * (steps**2).sum()
        vote = _vote(positions.mean(axis=0), pattern.reshape(-1, 2), steps @ pattern)
        return cls(pattern, rises, repeated[1:], by_chance, vote)


class Filling(NamedTuple):
    """How full the ventricles are in each frame, and which frames only repeat the one before."""

    curve: Float[np.ndarray, " frame"]
    repeated: Bool[np.ndarray, " frame"]

    @classmethod
    def of(cls, *stretches: Stretch) -> "Filling | None":
        """From stretches that each start in the last one's last frame. None if nothing beats."""
        rises = np.concatenate(
            [sign * each.rises for sign, each in zip(_signs(stretches), stretches, strict=True)]
        )
        curve = np.r_[0, rises.cumsum()]
        if np.ptp(curve) <= _FAINTEST_BEAT or rises @ rises <= sum(each.by_chance for each in stretches):
            return None
        return cls(curve, np.concatenate([[False], *(each.repeated for each in stretches)]))


def _signs(stretches: Sequence[Stretch]) -> Int[np.ndarray, " stretch"]:
    """1 where a pattern is that of filling, and otherwise -1. Stretches that move alike share their votes."""
    patterns = np.array([each.pattern for each in stretches])
    votes = np.array([each.vote * (each.rises @ each.rises) for each in stretches])
    return np.where(patterns @ (votes @ patterns) < 0, -1, 1)


def _vote(
    nodes: Float[np.ndarray, "node 2"],
    pattern: Float[np.ndarray, "node 2"],
    rises: Float[np.ndarray, " step"],
) -> float:
    """The sum of three signs of filling, since each one fails in some hearts. The probe is at the origin.

    The tissue spreads out, since a view is centred on the ventricles, and they change more than the atria.
    Filling comes in stages, and emptying in one stroke. The weakest sign is that tissue recedes from the
    probe, as it does in views through the chest.
    """

    def along(directions: np.ndarray) -> float:
        most = np.linalg.norm(pattern, axis=1) @ np.linalg.norm(directions, axis=1)
        return float((pattern * directions).sum() / (most or 1))

    beams = nodes / (np.linalg.norm(nodes, axis=1, keepdims=True) + 1e-9)
    return along(nodes - nodes.mean(axis=0)) + _STAGES * _slowness(rises) + _RECEDING * along(beams)


def _slowness(rises: Float[np.ndarray, " step"]) -> float:
    """The logarithm of how much longer the curve takes to rise than to fall, or 0 unless it does both."""
    curve = np.r_[0, rises.cumsum()]
    turns = np.sort(np.concatenate([summits(each, 0.4 * np.ptp(curve)) for each in (curve, -curve)]))
    durations: dict[float, list[float]] = {1: [], -1: []}
    for start, end in itertools.pairwise(turns):
        if abs(change := curve[end] - curve[start]) > 0.6 * np.ptp(curve):
            weights = np.maximum(np.sign(change) * rises[start:end], 0)
            variance = np.cov(np.arange(end - start), aweights=weights, bias=True)
            durations[np.sign(change)].append(np.sqrt(variance + 1 / 12))  # A step itself lasts a frame.
    return float(np.log(np.mean(durations[1]) / np.mean(durations[-1]))) if all(durations.values()) else 0


def summits(curve: Float[np.ndarray, " frame"], prominence: float) -> Int[np.ndarray, " peak"]:
    """The peaks of more than this prominence. The first and last frames may be among them."""
    found, prominences = peaks(np.pad(curve, 1, constant_values=curve.min()))
    return found[prominences > prominence] - 1


def peaks(curve: Float[np.ndarray, " frame"]) -> tuple[Int[np.ndarray, " peak"], Float[np.ndarray, " peak"]]:
    """Peaks and their prominences. Importing `scipy.signal` for them takes a tenth of a command's time."""

    def rise(side: np.ndarray) -> float:
        return side[0] - side[np.logical_and.accumulate(side <= side[0])].min()

    moves = np.flatnonzero(steps := np.diff(curve))
    found = ((moves[:-1] + 1 + moves[1:]) // 2)[(steps[moves[:-1]] > 0) & (steps[moves[1:]] < 0)]
    return found, np.array([min(rise(curve[peak::-1]), rise(curve[peak:])) for peak in found], float)


def _slide(positions: Float[np.ndarray, "frame node 2"]) -> Float[np.ndarray, "frame 2"]:
    """The steady shift of the tissue that beats least. A probe that slides could outweigh a weak beat."""
    unsteadiness = np.diff(positions, axis=0).var(axis=0).sum(axis=-1)
    steadiest = positions[:, unsteadiness <= np.quantile(unsteadiness, 0.1)]
    return np.linspace(0, np.median(steadiest[-1] - steadiest[0], axis=0), len(positions))


def locate_probe(nodes: Float[np.ndarray, "node 2"]) -> tuple[Float[np.ndarray, " 2"], float]:
    """Where the probe is, and the sector's depth. It is at a fan's narrow end, and otherwise at the top."""
    low, high = nodes.min(axis=0), nodes.max(axis=0)
    probe = (low + high) / 2
    lopsided = (nodes.mean(axis=0) - probe) / np.maximum(high - low, 1) + [0.02, 0]
    axis = np.abs(lopsided).argmax()
    probe[axis] = low[axis] if lopsided[axis] > 0 else high[axis]
    return probe, max(high[axis] - low[axis], 1)
