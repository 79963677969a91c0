"""Trains the network that finds text, on simulations. The defaults gave `usjax/weights/lettering.npz`."""

import argparse
from pathlib import Path

import numpy as np

from usjax.training.lettering.backgrounds import training_heart
from usjax.training.lettering.fitting import fit
from usjax.training.lettering.scenes import scene

FIRST_SEED = 100
"""The hearts of `benchmarks.privacy` have seeds from 4000."""
_REPORTS = 20


def heart_of(seed: int, folder: Path) -> np.ndarray:
    if not (kept := folder / f"{seed}.npy").exists():
        np.save(draft := kept.with_suffix(".draft.npy"), training_heart(seed))
        draft.replace(kept)
    return np.load(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for lettering.npz, and 5 MB for each heart")
    parser.add_argument("--hearts", type=int, default=40)
    parser.add_argument("--scenes", type=int, default=12_000, help="each takes 0.3 MB of memory")
    parser.add_argument("--steps", type=int, default=23_000)
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    hearts = [heart_of(FIRST_SEED + index, options.folder) for index in range(options.hearts)]
    scenes = [
        scene(hearts[seed % len(hearts)], np.random.default_rng(seed)) for seed in range(options.scenes)
    ]
    losses = []
    for step, (weights, loss) in enumerate(fit(scenes, options.steps), 1):
        losses.append(loss)
        if step == options.steps or step % max(options.steps // _REPORTS, 1) == 0:
            print(f"Step {step}: loss {np.mean(losses):.4f}", flush=True)
            stored = {name: np.asarray(each, np.float16) for name, each in weights.items()}
            np.savez(options.folder / "lettering.npz", allow_pickle=False, **stored)
            losses.clear()


if __name__ == "__main__":
    main()
