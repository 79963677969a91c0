"""Run the sweep. `decorrelation.json` is written after each run, and `decorrelation.png` after each seed."""

import argparse
import itertools
import json
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np

import usjax
from benchmarks.decorrelation import figure, runs, scenes
from benchmarks.decorrelation.figure import LOSSES, SCORES
from benchmarks.decorrelation.runs import Design, Run
from benchmarks.decorrelation.scenes import IN_VIVO, LEVELS, Pairs
from benchmarks.harness import report
from tfds_builders.simulated_rf import Simulation
from usjax._core.platforms import on_platform_of
from usjax._core.records import Record
from usjax.io.outputs.atomic import write_text
from usjax.plots.saving import save_figure

LONGER = 3
"""To show whether the runs are long enough, one of each loss is repeated with so many times the steps."""


def main(arguments: list[str] | None = None) -> None:
    options, began = _parser().parse_args(arguments), time.perf_counter()
    (out := options.out).mkdir(parents=True, exist_ok=True)
    sizes = {name: getattr(options, name) for name in ("train", "test", "elements", "rows", "columns")}
    settings = Simulation(**sizes, speckle_frames=min(options.train, 8), pixel_x=1 / 4)
    network = usjax.models.UNet(options.width, options.depth)
    design = Design(network, options.batch, tuple(options.crop), min(options.steps, 50))
    with ThreadPoolExecutor(1) as thread:  # Compiling takes about as long as simulating.
        compiling = thread.submit(_compile, design, settings)
        training, test = scenes.normalized_pairs(settings)
        compiling.result()
    pictured = options.test // 6  # Its speed is about the RMS.
    print(f"Simulated after {time.perf_counter() - began:.0f} s", flush=True)

    with on_platform_of(training):
        steps = options.steps // design.stride * design.stride
        if options.seconds:
            count = len(LOSSES) * (options.seeds * len(LEVELS) + LONGER)
            steps = min(steps, _steps_within(options.seconds / count, design, training))
        results: Record = {
            "options": vars(options) | {"out": None, "steps": steps},
            "device": f"{jax.devices()[0].device_kind}, JAX {jax.__version__}",
            "levels": [_describe(level, training, test) for level in range(len(LEVELS))],
            "runs": [],
            "longer_runs": [],
        }

        def record(kind: str, level: int, seed: int, loss: str, steps: int) -> np.ndarray:
            """Train, score and save one run. It returns its image of the `pictured` scene."""
            params, curve = runs.train(design, training, Run(level, seed, LOSSES[loss], steps))
            images = runs.predict(design, params, test, level)
            row = {"level": level, "seed": seed, "loss": loss, "steps": steps} | runs.scores(
                images, test, level
            )
            print(f"{time.perf_counter() - began:.0f} s: {row}", flush=True)
            results[kind].append(row | {"training_loss": curve})
            write_text(out / "decorrelation.json", json.dumps(results) + "\n")
            return np.asarray(images)[pictured]

        inputs, targets = np.asarray(test)[:, pictured].swapaxes(0, 1)
        shown = {"Input": list(inputs), "Target": list(targets)} | {loss: [] for loss in LOSSES}
        for seed in range(options.seeds):
            for level, loss in itertools.product(range(len(LEVELS)), LOSSES):
                shown[loss][level:] = [record("runs", level, seed, loss, steps)]
            save_figure(out / "decorrelation.png", figure.draw_scores(results))
        for loss in LOSSES:
            record("longer_runs", IN_VIVO, 0, loss, LONGER * steps)
    save_figure(out / "decorrelation-scene.png", figure.draw_scene(shown, settings.grid()))
    _print_table(results)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    parser.add_argument("--out", type=Path, default=Path("runs/decorrelation"), help="A folder.")
    for name, default, meaning in [
        ("train", 24, "Scenes to train on."),
        ("test", 12, "Scenes to score."),
        ("elements", 64, "Of the paper's 192."),
        ("rows", 384, "Of an image, λ/8 apart."),
        ("columns", 160, "Of an image, λ/4 apart."),
        ("width", 8, "Of the U-Net. The paper's is 16."),
        ("depth", 2, "Of the U-Net. The paper's is 4."),
        ("batch", 4, "Crops in a step."),
        ("steps", 800, "Of a run."),
        ("seeds", 3, "Runs of each loss at each level."),
    ]:
        parser.add_argument(f"--{name}", type=int, default=default, help=meaning)
    parser.add_argument("--crop", type=int, nargs=2, default=[96, 48], help="Rows and columns.")
    parser.add_argument(
        "--seconds", type=float, help="Shorten every run alike, to train for about so long in all."
    )
    return parser


def _compile(design: Design, settings: Simulation) -> None:
    """Train and predict once, on blank pairs of the right shapes."""
    shapes = ((len(LEVELS), count, 2, *settings.grid().shape) for count in (settings.train, settings.test))
    training, test = (jax.device_put(np.zeros(shape, np.float32)) for shape in shapes)
    with on_platform_of(training):
        params, _ = runs.train(design, training, Run(0, 0, 0.0, design.stride))
        runs.predict(design, params, test, 0).block_until_ready()


def _steps_within(seconds: float, design: Design, pairs: Pairs) -> int:
    """How many steps take about so long, in whole strides, judged by a run of ten strides."""
    began = time.perf_counter()
    runs.train(design, pairs, Run(0, 0, 0.0, 10 * design.stride))
    return design.stride * max(round(10 * seconds / (time.perf_counter() - began)), 1)


def _describe(level: int, training: Pairs, test: Pairs) -> Record:
    """A level's settings, and the scores that need no network. The gain is fitted on training scenes."""
    pairs, inputs = np.asarray(test)[level], jax.device_put(np.asarray(training)[level, :, 0])
    gain = 10 ** (-runs.scores(inputs, training, level)["bias"] / 20)
    images = {"input": pairs[:, 0], "gain_matched": gain * pairs[:, 0], "target": pairs[:, 1]}
    described = {name: runs.scores(jax.device_put(each), test, level) for name, each in images.items()}
    described["target"] = {name: described["target"][name] for name in ("echogenicity", "spread")}
    return LEVELS[level]._asdict() | {"correlation": round(scenes.rf_correlation(pairs), 4)} | described


def _print_table(results: Record) -> None:
    rows = []
    for (level, about), loss in itertools.product(enumerate(results["levels"]), LOSSES):
        seeds = [figure.seeds_of(results, level, loss, score) for score in SCORES]
        rows.append(
            [about["correlation"], loss, *(f"{np.mean(each):.3f} ± {np.std(each):.3f}" for each in seeds)]
        )
    report(
        "Simulated: mean ± standard deviation over seeds", ["RF correlation", "Loss", *SCORES.values()], rows
    )


if __name__ == "__main__":
    main()
