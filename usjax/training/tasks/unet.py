"""The U-Net of Viñals and Thiran (2023): its settings, and its loss."""

from collections.abc import Mapping, Sequence
from typing import Annotated, ClassVar, Literal

import jax
import numpy as np
from jaxtyping import Float, Inexact
from pydantic import Field, NegativeFloat, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from usjax import losses
from usjax._core.settings import Settings
from usjax.enhancement.domains import Pixel
from usjax.losses import objectives
from usjax.training.interface import Arrays
from usjax.training.settings import Data, RunSettings

Wavelengths = Annotated[float, Field(ge=0.002, le=10)]


class PairData(Data, frozen=True):
    pixel: tuple[Wavelengths, Wavelengths] | None = None


class Augmentation(Settings, frozen=True):
    crop: Annotated[tuple[PositiveInt, ...], Field(max_length=2)] = (64, 64)
    flip: bool = True
    noise_db: float | None = None
    reuse_noise: bool = False
    blank: Annotated[float, Field(ge=0, le=1)] = 0.0
    gain_db: NonNegativeFloat = 0.0
    stretch: Annotated[float, Field(ge=0, le=0.5)] = 0.0
    pulse_db: NonNegativeFloat = 0.0
    edges: NonNegativeFloat = 0.0


class UNetOptions(Settings, frozen=True):
    name: Literal["unet"] = "unet"
    width: PositiveInt = 12
    depth: NonNegativeInt = 2
    initialization: Literal["identity", "pytorch"] = "identity"
    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: bool = False


class KldMslae(Settings, frozen=True):
    function: ClassVar[str] = "usjax.losses:kld_mslae"

    kl_weight: NonNegativeFloat = 0.1
    floor_db: NegativeFloat = objectives.FLOOR_DB
    limit_db: PositiveFloat = objectives.LIMIT_DB
    bins: PositiveInt = objectives.BINS
    steepness: PositiveFloat = objectives.STEEPNESS
    reference: PositiveFloat = 1.0

    def check(self, targets: Sequence[np.ndarray]) -> None:
        """Refuse pixels on most of which the loss is flat."""
        losses.check_range(targets, **self.model_dump())

    def of(
        self, prediction: Inexact[jax.Array, "batch z x"], batch: Arrays, pixel: Pixel
    ) -> Float[jax.Array, " batch"]:
        return losses.kld_mslae(prediction, batch["target"], axis=(-2, -1), **self.model_dump())


class Config(RunSettings, frozen=True):
    """Every setting of a run; `docs/training.md` explains each. The defaults are a small U-Net's."""

    preset: ClassVar[str] = "unet"
    """The one to start from if only the network is named."""
    analytic_row: ClassVar[float] = 0.0
    """In wavelengths. Finer RF images are made analytic and thinned to such rows for a training step."""
    search_space: ClassVar[Mapping[str, object]] = {
        **RunSettings.search_space,
        "model.width": [8, 12, 16, 24],
        "loss.kl_weight": "0:1",
        "loss.floor_db": "-80:-40",
        "loss.limit_db": "40:80",
        "loss.bins": [20, 40, 80],
        "loss.steepness": "0.1:2:log",
    }

    data: PairData = PairData()
    augmentation: Augmentation = Augmentation()
    model: UNetOptions = UNetOptions()
    loss: KldMslae = KldMslae()
