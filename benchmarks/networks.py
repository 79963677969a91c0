"""Band gains against the paper's U-Net, trained for the same time on the demo's data, with three seeds."""

import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import report
from tfds_builders import store
from usjax import evaluation, training
from usjax.io.models import load_enhancer

SECONDS, SEEDS = 45, 3
"""Of steps, without compilation or validation."""
RECIPES: dict[str, dict[str, Any]] = {
    "Band gains": {"model.name": "bands"},
    "The paper's U-Net and loss": {
        "model.name": "unet",
        "model.width": 16,
        "model.depth": 4,
        "loss.kl_weight": 0.5,
        "optimizer.learning_rate": 1e-3,
    },
    "A small U-Net, tuned for a CPU": {"model.name": "unet"},
}


def contend(name: str, data: training.Dataset, folder: Path) -> list[Any]:
    """The first 40 steps of the first run tell how many fit in the time."""
    config = training.load_config(
        overrides=RECIPES[name] | {"validate_every": 10**6, "checkpoint_every": 10**6}
    )
    task = training.build_task(config, data)
    rows = training.train(task, data, config.changed({"steps": 40}), folder / "0")
    steps, seconds = round(SECONDS / np.median([row["seconds"] for row in rows])), []
    for seed in range(SEEDS):
        rows = training.train(task, data, config.changed({"steps": steps, "seed": seed}), folder / str(seed))
        seconds.append(steps * np.median([row["seconds"] for row in rows]))
    models = {str(seed): load_enhancer(folder / str(seed)) for seed in range(SEEDS)}
    scores = evaluation.evaluate(models, data.split("test")).summary()
    psnr, ssim = (np.array([scores[row][metric]["mean"] for row in models]) for metric in ("psnr", "ssim"))
    margin = psnr - scores["gain_matched"]["psnr"]["mean"]
    return [
        name,
        steps,
        float(np.mean(seconds)),
        f"{margin.mean():.2f} ± {margin.std():.2f}",
        float(ssim.mean()),
    ]


if __name__ == "__main__":
    dataset = store.build("simulated_rf/demo")
    with tempfile.TemporaryDirectory() as scratch:
        chosen = [
            name for number, name in enumerate(RECIPES) if str(number) in sys.argv[1:] or not sys.argv[1:]
        ]
        report(
            "Equal training time, on simulated test phantoms",
            ["", "Steps", "Seconds", "PSNR over the gain-matched input (dB)", "SSIM"],
            (contend(name, dataset, Path(scratch) / name) for name in chosen),
        )
