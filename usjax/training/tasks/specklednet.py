"""The task of telling trackable speckle from the rest."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from usjax.io.models import Classifier, load_classifier, save_classifier
from usjax.metrics.classification import classification_scores, curves
from usjax.models import SpeckleDNet
from usjax.node_selection import SHIPPED
from usjax.tracking.trackability import network_input
from usjax.training.config import SpeckleConfig
from usjax.training.interface import Arrays, Params

PATCHES = ("target", "complementary")


class SpeckleTask:
    """Train on examples with `target` and `complementary` patches of any size, from 0 to 255, and a `label`.

    Each validation chooses the decision threshold anew, and it is saved with the weights.
    """

    score = "auprc"
    validation_batch = 100

    def __init__(self, config: SpeckleConfig) -> None:
        self.config = config
        self.architecture = config.model.model_dump(exclude={"name"})
        self.network = SpeckleDNet(**self.architecture)
        self.network.check()
        self.threshold = 0.0

    def init(self, key: jax.Array) -> Params:
        return self.network.init(key, *(jnp.zeros((1, side, side)) for side in self.network.input_sizes))

    def prepare(self, example: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        patches = [
            network_input(example[name], side)
            for name, side in zip(PATCHES, self.network.input_sizes, strict=True)
        ]
        if rng is not None:
            draws, augmentation = rng.uniform(-1, 1, 4).tolist(), self.config.augmentation
            down, across = (-1 if augmentation.flip and draw < 0 else 1 for draw in draws[:2])
            gain, gamma = ((1 + augmentation.contrast) ** draw for draw in draws[2:])
            patches = [np.minimum(gain * patch[::down, ::across] ** gamma, 1) for patch in patches]
        return dict(zip(PATCHES, patches, strict=True)) | {"label": np.float32(example["label"])}

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        def logit(target: jax.Array, complementary: jax.Array, key: jax.Array) -> Any:
            return self.network.apply(params, target[None], complementary[None], True, rngs={"dropout": key})

        logits = jax.vmap(logit)(batch["target"], batch["complementary"], keys)[:, 0]
        return optax.sigmoid_binary_cross_entropy(logits, batch["label"])

    def measure(self, params: Params, batch: Arrays) -> Arrays:
        logits = self.network.apply(params, batch["target"], batch["complementary"])
        return {"logit": logits, "label": batch["label"]}

    def summarize(self, measures: Arrays) -> dict[str, float]:
        logits, labels = measures["logit"], measures["label"]
        self.threshold = curves(logits, labels).threshold(self.config.precision)
        return classification_scores(logits, labels, self.threshold)

    def export(self, params: Params, workdir: Path) -> None:
        save_classifier(workdir, Classifier(self.architecture, params, self.threshold))

    def load(self, workdir: Path | None) -> Params:
        return load_classifier(workdir or SHIPPED).params
