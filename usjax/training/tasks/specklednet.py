"""SpeckleDNet: its settings, and the task of telling trackable speckle from the rest."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
import optax
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveInt

from usjax._core.settings import Settings
from usjax.io.locations import Location
from usjax.io.models import Classifier, load_classifier, save_classifier
from usjax.metrics.classification import classification_scores, curves
from usjax.models import SpeckleDNet
from usjax.node_selection import SHIPPED
from usjax.tracking.trackability import network_input
from usjax.training.interface import Arrays, Params
from usjax.training.settings import Data, RunSettings
from usjax.training.tasks.unet import Config

PATCHES = ("target", "complementary")


class PatchData(Data, frozen=True):
    name: str = "echo_patches/simulated"


class PatchAugmentation(Settings, frozen=True):
    flip: bool = False
    contrast: NonNegativeFloat = 0.0


class SpeckleOptions(Settings, frozen=True):
    name: Literal["specklednet"] = "specklednet"
    main: Literal["published", "three", "four", "five"] = "published"
    width: PositiveInt = 16
    size: PositiveInt = 30
    complementary_layers: NonNegativeInt = 4
    complementary_width: PositiveInt = 4
    correlation: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3
    initialization: Literal["he", "glorot"] = "he"


class SpeckleConfig(Config, frozen=True):
    """The settings of a run whose `model.name` is `specklednet`; `docs/speckle.md` explains them."""

    preset: ClassVar[str] = "speckle"
    search_space: ClassVar[Mapping[str, object]] = {
        **RunSettings.search_space,
        "model.width": [4, 10, 16],
        "model.complementary_width": [2, 4, 10],
        "model.dropout": "0:0.5",
        "batch": [32, 64, 100],
    }

    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    data: PatchData = PatchData()  # type: ignore[assignment]
    augmentation: PatchAugmentation = PatchAugmentation()  # type: ignore[assignment]
    model: SpeckleOptions = SpeckleOptions()  # type: ignore[assignment]
    loss: Settings = Settings()  # type: ignore[assignment]  # Cross-entropy has none.


class SpeckleTask:
    """Train on examples with `target` and `complementary` patches of any size, from 0 to 255, and a `label`.

    Each validation chooses the decision threshold anew, and it is saved with the weights.
    """

    score = "auprc"
    validation_batch = 100

    def __init__(self, config: SpeckleConfig) -> None:
        self.config = config
        self.architecture = config.model.model_dump(exclude={"name", "initialization"})
        self.network = SpeckleDNet(**self.architecture, initialization=config.model.initialization)
        self.network.check()
        self.threshold = 0.0
        self.augments = config.augmentation != PatchAugmentation()

    def init(self, key: jax.Array) -> Params:
        return self.network.init(key, *(jnp.zeros((1, side, side)) for side in self.network.input_sizes))

    def prepare(self, example: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        patches = [
            network_input(example[name], side)
            for name, side in zip(PATCHES, self.network.input_sizes, strict=True)
        ]
        if rng is not None and self.augments:
            draws, augmentation = rng.uniform(-1, 1, 4).tolist(), self.config.augmentation
            down, across = (-1 if augmentation.flip and draw < 0 else 1 for draw in draws[:2])
            gain, gamma = ((1 + augmentation.contrast) ** draw for draw in draws[2:])
            patches = [np.minimum(gain * patch[::down, ::across] ** gamma, 1) for patch in patches]
        return dict(zip(PATCHES, patches, strict=True)) | {"label": np.float32(example["label"])}

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        def logit(target: jax.Array, complementary: jax.Array, key: jax.Array) -> jax.Array:
            output = self.network.apply(
                params, target[None], complementary[None], True, rngs={"dropout": key}
            )
            return jnp.asarray(output)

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

    def load(self, workdir: Location | None) -> Params:
        return load_classifier(workdir or SHIPPED).params
