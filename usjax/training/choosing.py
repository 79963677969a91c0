"""Which task a config asks for, and whether it can start."""

from collections.abc import Callable

from usjax.enhancement import Network, networks, open_model
from usjax.io.locations import Location, check_writable
from usjax.io.models import stored_setup
from usjax.training import finding, hosts, starting
from usjax.training.config import with_network
from usjax.training.interface import Dataset, Task
from usjax.training.presets import SHIPPED
from usjax.training.tasks.enhancer import EnhancerTask, LossFunction
from usjax.training.tasks.own_network import OwnConfig, OwnNetworkTask
from usjax.training.tasks.specklednet import SpeckleConfig, SpeckleTask
from usjax.training.tasks.unet import Config
from usjax.training.workdir import check_folder


def build_task(
    config: Config, dataset: Dataset, *, network: Network | None = None, loss: LossFunction | None = None
) -> Task:
    """The task that trains a network on a dataset, stored or in memory.

    Args:
        network: In place of that of `config`: a built-in name, or your own Flax module, its class, or
            `"module:Class"`. It maps `(images (batch, z, x), train=False)` to the same shape. A `config`
            that names a network of your own needs it here too.
        loss: In place of the enhancer's: `loss(prediction, target)` on normalised RF `(batch, z, x)`.
    """
    config, examples = with_network(config, network), dataset.split("train")
    patches = "complementary" in examples[0]
    if patches != isinstance(config, SpeckleConfig):
        held, fix = ("patches", "`preset` speckle") if patches else ("no patches", "`dataset` echo_patches")
        raise ValueError(
            f"{config.data.name} holds {held}, so it cannot train {config.model.name}: give {fix}"
        )
    if isinstance(config, SpeckleConfig):
        if loss is not None:
            raise ValueError("a loss of your own is for an enhancer: SpeckleDNet trains with cross-entropy")
        return SpeckleTask(config)
    if isinstance(config, OwnConfig):
        return OwnNetworkTask(config, examples, stored_setup(dataset.folder), network=network, loss=loss)
    return EnhancerTask(config, examples, stored_setup(dataset.folder), loss=loss)


def task_maker(
    config: Config, network: Network | None, loss: LossFunction | None
) -> Callable[[Config, Dataset], Task]:
    """`build_task` for `config` and its variants, whose settings may change the fields of `network`.

    A missing network is refused at once, before any dataset is built.
    """
    networks.check_named(network, config.model.name)

    def make_task(config: Config, dataset: Dataset) -> Task:
        if network is None or not isinstance(config, OwnConfig):
            return build_task(config, dataset, loss=loss)
        changed = networks.with_options(network, config.model.model_dump())
        return build_task(config, dataset, network=changed, loss=loss)

    return make_task


def check_start(config: Config, workdir: Location | None) -> None:
    """Refuse a wrong folder or wrong starting weights on all hosts, before any builds a dataset."""
    if workdir:
        hosts.on_each(lambda: check_folder(workdir))
        hosts.on(finding.holder(workdir), lambda: check_writable(workdir))
    if config.start_from is None or (workdir and finding.copies(workdir)):
        return
    if config.start_from != SHIPPED:
        starting.inherited_examples(config)
    elif (
        not isinstance(config, SpeckleConfig)
        and (needed := open_model(None).architecture) != config.model.model_dump()
    ):
        raise ValueError(f"the shipped weights need the model settings {needed}: use `preset` enhancer")
