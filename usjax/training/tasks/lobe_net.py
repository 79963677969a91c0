"""LobeNet: its settings, and its loss."""

from collections.abc import Mapping
from typing import ClassVar, Literal

import jax
from jaxtyping import Float, Inexact
from pydantic import NonNegativeFloat, PositiveInt

from usjax import losses
from usjax._core.settings import Settings
from usjax.enhancement.domains import Pixel
from usjax.losses import enhancing, envelopes
from usjax.training.interface import Arrays
from usjax.training.tasks.bands import BandConfig, EnvelopeLoss


class LobeOptions(Settings, frozen=True):
    name: Literal["lobenet"] = "lobenet"
    width: PositiveInt = 48
    depth: PositiveInt = 3
    blocks: PositiveInt = 2


class EnhancementLoss(EnvelopeLoss, frozen=True):
    function: ClassVar[str] = "usjax.losses:enhancement_error"

    texture_weight: NonNegativeFloat = envelopes.TEXTURE_WEIGHT
    level_weight: NonNegativeFloat = enhancing.LEVEL_WEIGHT
    fault_weight: NonNegativeFloat = enhancing.FAULT_WEIGHT

    def of(
        self, prediction: Inexact[jax.Array, "batch z x"], batch: Arrays, pixel: Pixel
    ) -> Float[jax.Array, " batch"]:
        return losses.enhancement_error(
            prediction, batch["target"], batch["input"], pixel=pixel, **self.model_dump()
        )


class LobeConfig(BandConfig, frozen=True):
    """The settings of a run whose `model.name` is `lobenet`."""

    preset: ClassVar[str] = "lobenet"
    analytic_row: ClassVar[float] = 1 / 4
    search_space: ClassVar[Mapping[str, object]] = {**BandConfig.search_space, "loss.level_weight": "0:30"}

    model: LobeOptions = LobeOptions()  # type: ignore[assignment]
    loss: EnhancementLoss = EnhancementLoss()
