"""The settings that a run has whatever its network. Those of each network are in `tasks`."""

from collections.abc import Mapping
from typing import Annotated, ClassVar, Literal, TypeVar

import tomli_w
from flax import traverse_util
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from usjax._core.records import Record
from usjax._core.settings import Seed, Settings, checked

S = TypeVar("S", bound="RunSettings")
DEFAULT_STEPS = 3000
FROM_PYTHON = "arrays from Python"
"""As `data.name`: the run's examples are in no stored dataset."""


class Data(Settings, frozen=True):
    name: str = "simulated_rf/demo"
    dir: str | None = None


class Optimizer(Settings, frozen=True):
    name: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 3e-3
    warmup: NonNegativeInt = 30
    decay_steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.0
    coupled_decay: bool = False
    clip: NonNegativeFloat = 1.0
    average: Annotated[float, Field(ge=0, lt=1)] = 0.99


class RunSettings(Settings, frozen=True):
    """What the loop reads. A subclass adds the `model`, `loss` and `augmentation` that its task reads.

    No other setting depends on the length of the run, so a finished run can be made longer.
    """

    search_space: ClassVar[Mapping[str, object]] = {
        "optimizer.learning_rate": "1e-4:1e-2:log",
        "optimizer.weight_decay": "1e-6:1e-2:log",
        "batch": [4, 8, 16, 32],
    }
    """What tuning searches by default."""

    steps: PositiveInt | None = None
    epochs: PositiveInt | None = None
    patience: PositiveInt | None = None
    seed: Seed = 0
    start_from: str | None = None
    batch: PositiveInt = 4
    microbatch: PositiveInt | None = None
    workers: PositiveInt | None = None
    checkpoint_every: PositiveInt = 250
    validate_every: PositiveInt = 250
    data: Data = Data()
    optimizer: Optimizer = Optimizer()

    def length(self, examples: int) -> int:
        """How many steps to take on a training set of this size."""
        if self.steps is None and self.epochs is not None:
            return -(-self.epochs * examples // self.batch)
        return self.steps or DEFAULT_STEPS

    def identity(self) -> Record:
        """The settings that decide the weights at a given step, by dotted name."""
        free = {"steps", "epochs", "patience", "microbatch", "workers", "checkpoint_every", "validate_every"}
        free |= {"data.dir", "model.remat"}
        return {name: value for name, value in self.flat().items() if name not in free}

    def flat(self) -> Record:
        return traverse_util.flatten_dict(self.model_dump(mode="json"), sep=".")

    def changed(self: S, changes: Mapping[str, object]) -> S:
        """A copy with other values for some dotted names."""
        return checked(type(self), traverse_util.unflatten_dict(self.flat() | dict(changes), sep="."))

    def run_like(self: S, other: "RunSettings") -> S:
        """This network, loss and augmentation, with the settings of `other` for all that the loop reads."""
        shared = RunSettings.model_fields
        return self.changed(
            {name: value for name, value in other.flat().items() if name.split(".")[0] in shared}
        )

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))
