"""The settings of a run: a preset, then a TOML file, then overrides."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal

import tomli_w
from flax import traverse_util
from pydantic import Field, NegativeFloat, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from usjax._core.settings import Seed, Settings, checked
from usjax.io.locations import PathLike, locate
from usjax.losses import envelopes, objectives
from usjax.training.presets import PRESETS

DEFAULT_STEPS = 3000


class Data(Settings, frozen=True):
    name: str = "simulated_rf/demo"
    dir: str | None = None


class Augmentation(Settings, frozen=True):
    crop: Annotated[tuple[PositiveInt, ...], Field(max_length=2)] = (64, 64)
    flip: bool = True
    noise_db: float | None = None


class Network(Settings, frozen=True):
    name: Literal["unet"] = "unet"
    width: PositiveInt = 12
    depth: NonNegativeInt = 2
    initialization: Literal["identity", "pytorch"] = "identity"
    dtype: Literal["float32", "bfloat16"] = "float32"
    remat: bool = False


class Loss(Settings, frozen=True):
    kl_weight: NonNegativeFloat = 0.1
    floor_db: NegativeFloat = objectives.FLOOR_DB
    limit_db: PositiveFloat = objectives.LIMIT_DB
    bins: PositiveInt = objectives.BINS
    steepness: PositiveFloat = objectives.STEEPNESS
    reference: PositiveFloat = 1.0


class Optimizer(Settings, frozen=True):
    name: Literal["adam", "muon"] = "adam"
    learning_rate: PositiveFloat = 3e-3
    warmup: NonNegativeInt = 30
    decay_steps: PositiveInt | None = None
    weight_decay: NonNegativeFloat = 0.0
    coupled_decay: bool = False
    clip: NonNegativeFloat = 1.0
    average: Annotated[float, Field(ge=0, lt=1)] = 0.99


class Config(Settings, frozen=True):
    """Every setting of a run; `docs/training.md` explains each. The defaults are a small U-Net's.

    No other setting depends on the length of the run, so a finished run can be made longer.
    """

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
    augmentation: Augmentation = Augmentation()
    model: Network = Network()
    loss: Loss = Loss()
    optimizer: Optimizer = Optimizer()

    def length(self, examples: int) -> int:
        """How many steps to take on a training set of this size."""
        if self.steps is None and self.epochs is not None:
            return -(-self.epochs * examples // self.batch)
        return self.steps or DEFAULT_STEPS

    def identity(self) -> dict[str, Any]:
        """The settings that decide the weights at a given step, by dotted name."""
        free = {"steps", "epochs", "patience", "microbatch", "workers", "checkpoint_every", "validate_every"}
        free |= {"data.dir", "model.remat"}
        return {name: value for name, value in self.flat().items() if name not in free}

    def flat(self) -> dict[str, Any]:
        return traverse_util.flatten_dict(self.model_dump(mode="json"), sep=".")

    def changed(self, changes: Mapping[str, Any]) -> "Config":
        """A copy with other values for some dotted names."""
        return _configured(self.flat() | dict(changes))

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))


class BandAugmentation(Augmentation, frozen=True):
    crop: Annotated[tuple[PositiveInt, ...], Field(max_length=2)] = (240, 120)


class BandNetwork(Settings, frozen=True):
    name: Literal["bands"] = "bands"
    width: PositiveInt = 32
    depth: NonNegativeInt = 2
    blocks: PositiveInt = 1


class EnvelopeLoss(Settings, frozen=True):
    texture_weight: NonNegativeFloat = 100.0
    floor_db: NegativeFloat = envelopes.FLOOR_DB
    reference: PositiveFloat = 1.0


class BandOptimizer(Optimizer, frozen=True):
    name: Literal["adam", "muon"] = "muon"
    learning_rate: PositiveFloat = 4e-3
    weight_decay: NonNegativeFloat = 0.03
    clip: NonNegativeFloat = 10.0


class BandConfig(Config, frozen=True):
    """The settings of a run whose `model.name` is `bands`. The defaults are the demo's."""

    augmentation: BandAugmentation = BandAugmentation()
    model: BandNetwork = BandNetwork()  # type: ignore[assignment]
    loss: EnvelopeLoss = EnvelopeLoss()  # type: ignore[assignment]
    optimizer: BandOptimizer = BandOptimizer()


class PatchData(Data, frozen=True):
    name: str = "echo_patches/simulated"


class PatchAugmentation(Settings, frozen=True):
    flip: bool = False
    contrast: NonNegativeFloat = 0.0


class SpeckleNetwork(Settings, frozen=True):
    name: Literal["specklednet"] = "specklednet"
    main: Literal["published", "three", "four", "five"] = "published"
    width: PositiveInt = 16
    size: PositiveInt = 30
    complementary_layers: NonNegativeInt = 4
    complementary_width: PositiveInt = 4
    correlation: bool = False
    dropout: Annotated[float, Field(ge=0, lt=1)] = 0.3


class SpeckleConfig(Config, frozen=True):
    """The settings of a run whose `model.name` is `specklednet`; `docs/speckle.md` explains them."""

    precision: Annotated[float, Field(gt=0, le=1)] | None = None
    data: PatchData = PatchData()
    augmentation: PatchAugmentation = PatchAugmentation()  # type: ignore[assignment]
    model: SpeckleNetwork = SpeckleNetwork()  # type: ignore[assignment]
    loss: Settings = Settings()  # type: ignore[assignment]  # Cross-entropy has none.


def load_config(
    file: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    preset: str = "demo",
) -> Config:
    """A preset, changed by a TOML file and then by `overrides`, whose names are dotted.

    >>> load_config(overrides={"model.width": 4}, preset="paper").model.depth
    4
    """
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}: choose {' or '.join(PRESETS)}")
    try:
        stored = {} if file is None else tomllib.loads(locate(file).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from error
    values: dict[str, Any] = {}
    for layer in PRESETS[preset], stored, dict(overrides or {}):
        if "epochs" in layer:  # The later of the two ways to give a length wins.
            values.pop("steps", None)
        values |= traverse_util.flatten_dict(layer, sep=".")
    for name in values:
        if (section := name.rpartition(".")[0]) in values:
            raise ValueError(f"cannot set both {section} and {name}: give settings as section.name=value")
    return _configured(values)


def _configured(values: dict[str, Any]) -> Config:
    kinds: dict[str, type[Config]] = {"bands": BandConfig, "unet": Config, "specklednet": SpeckleConfig}
    if (name := str(values.get("model.name"))) not in kinds:
        raise ValueError(f"model.name cannot be {name!r}: choose {' or '.join(kinds)}")
    return checked(kinds[name], traverse_util.unflatten_dict(values, sep="."))


def parse_overrides(assignments: Iterable[str]) -> dict[str, Any]:
    """Read `name=value` pairs. A value is TOML, where a string needs no quotes.

    >>> parse_overrides(["augmentation.crop=[64, 32]", "model.dtype=bfloat16"])
    {'augmentation.crop': [64, 32], 'model.dtype': 'bfloat16'}
    """
    overrides = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise ValueError(f"cannot read the setting {assignment!r}: write it as name=value")
        try:
            overrides[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[name] = text
    return overrides
