"""Band gains: their settings, and their loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import jax
import numpy as np
from jaxtyping import Float, Inexact
from pydantic import Field, NegativeFloat, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from usjax import losses
from usjax._core.settings import Settings
from usjax.enhancement.domains import Pixel
from usjax.losses import envelopes
from usjax.training.interface import Arrays
from usjax.training.settings import Optimizer, RunSettings
from usjax.training.tasks.unet import Augmentation, Config


class BandAugmentation(Augmentation, frozen=True):
    crop: Annotated[tuple[PositiveInt, ...], Field(max_length=2)] = (240, 120)


class BandOptions(Settings, frozen=True):
    name: Literal["bands"] = "bands"
    width: PositiveInt = 32
    depth: NonNegativeInt = 2
    blocks: PositiveInt = 1


class EnvelopeLoss(Settings, frozen=True):
    function: ClassVar[str] = "usjax.losses:envelope_error"

    texture_weight: NonNegativeFloat = 100.0
    floor_db: NegativeFloat = envelopes.FLOOR_DB
    reference: PositiveFloat = 1.0

    def check(self, targets: Sequence[np.ndarray]) -> None:
        """Refuse pixels on most of which the loss is flat."""
        losses.check_range(targets, floor_db=self.floor_db, reference=self.reference)

    def of(
        self, prediction: Inexact[jax.Array, "batch z x"], batch: Arrays, pixel: Pixel
    ) -> Float[jax.Array, " batch"]:
        return losses.envelope_error(
            prediction, batch["target"], pixel=pixel, source=batch["input"], **self.model_dump()
        )


class BandOptimizer(Optimizer, frozen=True):
    name: Literal["adam", "muon"] = "muon"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.03
    clip: NonNegativeFloat = 10.0


class BandConfig(Config, frozen=True):
    """The settings of a run whose `model.name` is `bands`. The defaults are the demo's."""

    preset: ClassVar[str] = "demo"
    search_space: ClassVar[Mapping[str, object]] = {
        **RunSettings.search_space,
        "model.width": [16, 32, 64],
        "model.depth": [2, 3, 4],
        "model.blocks": [1, 2],
    }

    augmentation: BandAugmentation = BandAugmentation()
    model: BandOptions = BandOptions()  # type: ignore[assignment]
    loss: EnvelopeLoss = EnvelopeLoss()  # type: ignore[assignment]
    optimizer: BandOptimizer = BandOptimizer()
