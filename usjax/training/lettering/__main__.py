"""Trains the networks that find text, on simulations. The defaults gave `usjax/weights/lettering.npz`."""

import argparse
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from usjax.tracking.lettering import CHANNELS
from usjax.training.lettering.backgrounds import training_heart
from usjax.training.lettering.fitting import fit
from usjax.training.lettering.scenes import scene

FIRST_SEED = 100
"""The hearts of `benchmarks.privacy` have seeds from 4000."""
STEPS = {"contrast": 45_000, "texture": 45_000}
_REPORTS = 20


def heart_of(seed: int, folder: Path) -> np.ndarray:
    if not (kept := folder / f"{seed}.npy").exists():
        np.save(draft := kept.with_suffix(".draft.npy"), training_heart(seed))
        draft.replace(kept)
    return np.load(kept)


def trained(network: str, hearts: Sequence[np.ndarray], count: int, steps: int) -> dict[str, np.ndarray]:
    """One network's weights after `steps` on `count` scenes, as they are stored."""
    scenes = [
        scene(hearts[seed % len(hearts)], np.random.default_rng(seed), network) for seed in range(count)
    ]
    stored, losses = {}, []
    for step, (weights, loss) in enumerate(fit(scenes, steps), 1):
        losses.append(loss)
        if step == steps or step % max(steps // _REPORTS, 1) == 0:
            print(f"{network.title()} network, step {step}: loss {np.mean(losses):.4f}", flush=True)
            stored = {f"{network}.{name}": np.asarray(each, np.float16) for name, each in weights.items()}
            losses.clear()
    return stored


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="for lettering.npz, and 5 MB for each heart")
    parser.add_argument("--hearts", type=int, default=40)
    parser.add_argument("--scenes", type=int, default=20_000, help="each takes 0.45 MB of memory")
    parser.add_argument("--steps", type=int, help="for each network")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    hearts = [heart_of(FIRST_SEED + index, options.folder) for index in range(options.hearts)]
    stored: dict[str, np.ndarray] = {}
    for network in CHANNELS:
        stored |= trained(network, hearts, options.scenes, options.steps or STEPS[network])
    np.savez(options.folder / "lettering.npz", allow_pickle=False, **stored)


if __name__ == "__main__":
    main()
