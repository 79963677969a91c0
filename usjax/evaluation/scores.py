"""An enhancer's scores on whole images, beside those of its input and of its input at the best gain."""

import dataclasses
import functools
from collections.abc import Mapping
from typing import Any, TypeAlias

import grain
import jax
import jax.numpy as jnp
import numpy as np

from usjax import metrics
from usjax.enhancement.networks import build_network, predict
from usjax.io.models import Enhancer, Setup
from usjax.metrics.similarity import RANGE_DB
from usjax.training.interface import Arrays, Params, Source
from usjax.training.scoring import METRICS, compare, decibels, pair
from usjax.training.validation import Measurer

BASELINES = ("input", "gain_matched")
Models: TypeAlias = Mapping[str, Enhancer]


@dataclasses.dataclass(frozen=True)
class Scores:
    """Values for each image, as `images[row][name]`.

    The rows are `BASELINES`, one for each model, and `target`, which has no `METRICS`.
    """

    images: Arrays

    def __len__(self) -> int:
        return len(self.images["target"]["mean"])

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """Mean and standard deviation: over images for `METRICS`, and over pixels for echogenicity."""
        return {
            row: {name: spread(values[name]) for name in METRICS} | {"echogenicity": self.echogenicity(row)}
            for row, values in self.images.items()
            if row != "target"
        }

    def echogenicity(self, row: str) -> dict[str, float]:
        means, variances = self.images[row]["mean"], self.images[row]["variance"]
        return {"mean": float(means.mean()), "std": float(np.sqrt(variances.mean() + means.var()))}

    def take(self, which: Any) -> "Scores":
        """Those of some images, by indices or a mask."""
        return Scores(
            {row: {name: each[which] for name, each in values.items()} for row, values in self.images.items()}
        )


def evaluate(models: Enhancer | Models, examples: Source, setup: Setup | None = None) -> Scores:
    """Score models on normalised pairs, each with an `input` and a `target`.

    One model's row is `model`, and several go by their keys. `gain_matched` has the first one's gain.
    `setup` is that of the examples. By default they are taken to be like the first model's training data.
    """
    models = {"model": models} if isinstance(models, Enhancer) else models
    if not len(examples):
        raise ValueError("there are no examples to evaluate on")
    if not models or {*BASELINES, "target"} & set(models):
        raise ValueError(f"give one model or more, and call none of them {', '.join(BASELINES)} or target")
    setup = setup or next(iter(models.values())).setup
    examples = grain.MapDataset.source(examples).map(
        functools.partial(pair, shared_view=setup.view().array())
    )
    plain = _measure_baselines(_gain(models), examples)
    enhanced = {
        row: _measure_network(build_network(model.architecture), setup.pixel)(model.params, examples)
        for row, model in models.items()
    }
    return Scores({row: plain[row] for row in BASELINES} | enhanced | {"target": plain["target"]})


def rf_images(models: Models, example: Arrays, setup: Setup) -> dict[str, np.ndarray]:
    """One example's normalised RF image in each row of `Scores`."""
    batch = {name: each[None] for name, each in pair(example, setup.view().array()).items()}
    before, target = batch["input"][0], batch["target"][0]
    enhanced = {
        row: np.asarray(_predict(build_network(model.architecture), setup.pixel, model.params, batch))[0].real
        for row, model in models.items()
    }
    return {
        "input": before,
        "gain_matched": before * 10 ** (_gain(models) / 20),
        **enhanced,
        "target": target,
    }


def _echogenicity(image: jax.Array) -> dict[str, jax.Array]:
    clipped = jnp.clip(image, *RANGE_DB)
    return {
        "mean": clipped.mean((-2, -1)),
        "variance": clipped.var((-2, -1)),
        "histogram": metrics.histogram(image),
    }


def spread(values: Any) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "std": float(np.std(values))}


def _gain(models: Models) -> float:
    return next(iter(models.values())).gain_db


def _baselines(gain_db: Any, batch: Arrays) -> Arrays:
    before, target = decibels(batch["input"]), decibels(batch["target"])
    images = zip(BASELINES, (before, before + gain_db), strict=True)
    rows = {row: _echogenicity(image) | compare(image, target) for row, image in images}
    return rows | {"target": _echogenicity(target)}


_measure_baselines = Measurer(_baselines, dict)


@functools.cache  # Runs of one architecture share their compiled code.
def _measure_network(network: Any, pixel: tuple[float, float]) -> Measurer:
    def measure(params: Params, batch: Arrays) -> Arrays:
        image = decibels(predict(network, pixel, params, batch).real)
        return _echogenicity(image) | compare(image, decibels(batch["target"]))

    return Measurer(measure, dict)


_predict = jax.jit(predict, static_argnums=(0, 1))
