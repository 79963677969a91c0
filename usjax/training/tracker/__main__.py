"""Trains the tracker's network on simulated clips. The defaults gave `usjax/weights/tracker.npz`."""

import argparse
import pickle
from pathlib import Path

import jax
import numpy as np

from usjax.training.tracker.clips import clips_from, training_heart
from usjax.training.tracker.fitting import Example, fit

FIRST_SEED = 2000
"""The benchmarks' hearts have lower ones."""
_REPORTS = 20


def examples_of(seed: int, folder: Path) -> list[Example]:
    if not (kept := folder / f"{seed}.pkl").exists():
        examples = [Example.of(clip) for clip in clips_from(training_heart(seed), seed)]
        (draft := kept.with_suffix(".draft")).write_bytes(pickle.dumps(examples))
        draft.replace(kept)
    return jax.device_put(pickle.loads(kept.read_bytes()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="one of your own, for tracker.npz and 30 MB for each heart")
    parser.add_argument("--hearts", type=int, default=140)
    parser.add_argument("--steps", type=int, default=6000)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    seeds = range(FIRST_SEED, FIRST_SEED + options.hearts)
    examples, history = [each for seed in seeds for each in examples_of(seed, options.folder)], []
    for step, (weights, terms) in enumerate(fit(examples, options.steps), 1):
        history.append(np.asarray(terms))
        if step == options.steps or step % max(options.steps // _REPORTS, 1) == 0:
            position, strain, entropy = np.mean(history, axis=0)
            print(f"Step {step}: {position:.3f} px, strain {strain:.2%}, entropy {entropy:.3f}", flush=True)
            np.savez(options.folder / "tracker.npz", allow_pickle=False, **weights)
            history.clear()


if __name__ == "__main__":
    main()
