"""An enhancer's scores on whole images, beside those of its input and of its input at the best gain."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from usjax import metrics
from usjax.enhancement import build_network
from usjax.imaging import bmode
from usjax.io.models import Enhancer
from usjax.metrics.similarity import RANGE_DB
from usjax.quantities import Values
from usjax.training.steps import measure_all
from usjax.training.task import Arrays, Params, Source

METRICS = {"psnr": metrics.psnr, "ssim": metrics.ssim, "kl": metrics.histogram_kl}
ROWS = ("input", "gain_matched", "model")


@dataclasses.dataclass(frozen=True)
class Scores:
    """Values for each image, as `images[row][name]`. The row `target` has no `METRICS`."""

    images: Arrays

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """Mean and standard deviation: over images for `METRICS`, and over pixels for echogenicity."""
        return {
            row: {name: _spread(self.images[row][name]) for name in METRICS}
            | {"echogenicity": self.echogenicity(row)}
            for row in ROWS
        }

    def echogenicity(self, row: str) -> dict[str, float]:
        means, variances = self.images[row]["mean"], self.images[row]["variance"]
        return {"mean": float(means.mean()), "std": float(np.sqrt(variances.mean() + means.var()))}


def evaluate(model: Enhancer, examples: Source) -> Scores:
    """Score `model` on normalised pairs, each with an `input` and a `target`."""
    if not len(examples):
        raise ValueError("there are no examples to evaluate on")

    def measure(params: Params, batch: Arrays) -> Arrays:
        images = bmodes(dataclasses.replace(model, params=params), batch)
        return {
            row: _echogenicity(image) | (compare(image, images["target"]) if row in ROWS else {})
            for row, image in images.items()
        }

    return Scores(measure_all(measure, pair)(model.params, examples))


def pair(example: Arrays) -> Arrays:
    return {name: np.asarray(example[name], np.float32) for name in ("input", "target")}


def bmodes(model: Enhancer, batch: Arrays) -> dict[str, Any]:
    """The B-mode of each of `ROWS` and of the target."""
    before = decibels(batch["input"])
    return {
        "input": before,
        "gain_matched": before + model.gain_db,
        "model": decibels(build_network(model.architecture).apply(model.params, batch["input"])),
        "target": decibels(batch["target"]),
    }


@jax.jit
def decibels(images: Float[Values, "*batch z x"]) -> Float[jax.Array, "*batch z x"]:
    """The B-mode of normalised RF images, in which uniform speckle reads 0 dB."""
    return bmode(images, reference=1.0)


def compare(image: jax.Array, target: jax.Array) -> dict[str, jax.Array]:
    return {name: metric(image, target) for name, metric in METRICS.items()}


def _echogenicity(image: jax.Array) -> dict[str, jax.Array]:
    clipped = jnp.clip(image, *RANGE_DB)
    return {
        "mean": clipped.mean((-2, -1)),
        "variance": clipped.var((-2, -1)),
        "histogram": metrics.histogram(image),
    }


def _spread(values: np.ndarray) -> dict[str, float]:
    return {"mean": float(values.mean()), "std": float(values.std())}
