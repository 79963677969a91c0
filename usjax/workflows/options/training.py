"""The settings of runs, and of the datasets that they train on."""

import dataclasses
from collections.abc import Mapping
from typing import Annotated, Literal

from usjax.workflows.declaring import Help, OptionError, Options
from usjax.workflows.options.values import PathLike

DEFAULT_WORKDIR = "runs/demo"
ConfigFile = Annotated[PathLike | None, Help("A TOML file of settings.", form="location", flag="--config")]
Settings = Annotated[
    Mapping[str, object] | None,
    Help("Change one setting. Repeat it for more.", "NAME=VALUE", "settings", flag="--set"),
]
Steps = Annotated[int | None, Help("Train up to this step.", min=1)]
StartFrom = Annotated[
    PathLike | None,
    Help(
        "A run whose best weights to start from, or `shipped` for those that come with usjax.",
        form="location",
    ),
]
DataDir = Annotated[
    PathLike | None,
    Help("Where datasets are kept: $TFDS_DATA_DIR or ~/tensorflow_datasets by default.", form="location"),
]
DemoNetwork = Annotated[
    Literal["bands", "unet"], Help("The enhancer to train: a small band-gain network, or a small U-Net.")
]
DatasetFormat = Annotated[
    Literal["array_record", "tfrecord"],
    Help("tfrecord also writes a TFRecord copy, for tfds.load.", flag="--format"),
]


@dataclasses.dataclass(frozen=True)
class Recipe(Options):
    """The settings of a run: a preset, changed by a TOML file, then by `settings`, then by the other fields.

    Attributes:
        preset: By default `demo`, or `like` when training for a recording.
        config_file: A TOML file of settings, such as a run's `config.toml`.
        settings: Values by dotted name, as in `{"model.width": 8}`.
        steps: Train up to this step.
        seed: For the initial weights, the shuffling and the crops.
        checkpoint_every: The number of steps between checkpoints.
        start_from: An earlier run, whose best weights to fine-tune, or `"shipped"`.
        dataset: Such as `simulated_rf/demo`. It is built if need be.
        data_dir: Where datasets are kept: `$TFDS_DATA_DIR` or `~/tensorflow_datasets` by default.
    """

    preset: Annotated[
        Literal["demo", "enhancer", "like", "lobenet", "unet", "paper", "speckle", "speckle-paper"] | None,
        Help(
            "The settings to start from. Each trains one network. Band gains: demo (the default). LobeNet: "
            "lobenet, enhancer, like. The U-Net: unet, paper. SpeckleDNet: speckle, speckle-paper."
        ),
    ] = None
    config_file: ConfigFile = None
    settings: Settings = None
    steps: Steps = None
    seed: Annotated[
        int | None, Help("The random seed for the initial weights, the shuffling and the crops.", min=0)
    ] = None
    checkpoint_every: Annotated[int | None, Help("The number of steps between checkpoints.", min=1)] = None
    start_from: StartFrom = None
    dataset: Annotated[
        str | None, Help("The dataset to train on, such as simulated_rf/demo. It is built if it is missing.")
    ] = None
    data_dir: DataDir = None


@dataclasses.dataclass(frozen=True)
class SpeckleRecipe(Recipe):
    """A `Recipe` that starts from one of SpeckleDNet's presets."""

    preset: Annotated[Literal["speckle-paper", "speckle"], Help("The settings to start from.")] = (
        "speckle-paper"
    )


@dataclasses.dataclass(frozen=True)
class Cluster(Options):
    """The other hosts to train with. Joining them must come before any other use of JAX.

    Attributes:
        distributed: Join the other hosts of a Slurm, MPI, Kubernetes or TPU job.
        coordinator: Or join them at this `address:port`, where host 0 listens.
        hosts, host: With `coordinator`: how many processes train, and which this is, from 0.
    """

    distributed: Annotated[bool, Help("Join the other hosts of a Slurm, MPI, Kubernetes or TPU job.")] = False
    coordinator: Annotated[
        str | None, Help("In place of --distributed: the address at which host 0 listens.", "ADDRESS:PORT")
    ] = None
    hosts: Annotated[int | None, Help("With --coordinator: how many processes train.", min=1)] = None
    host: Annotated[int | None, Help("With --coordinator: this process's number, from 0.", min=0)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({self.coordinator is None, self.hosts is None, self.host is None}) > 1:
            raise OptionError("give `coordinator`, `hosts` and `host` together")
