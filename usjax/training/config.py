"""The settings of a run: a preset, then a TOML file, then overrides."""

import tomllib
from collections.abc import Mapping

from flax import traverse_util

from usjax._core.records import Record
from usjax._core.settings import checked
from usjax.enhancement import networks
from usjax.enhancement.networks import Network
from usjax.io.locations import PathLike, locate
from usjax.training.presets import PRESETS
from usjax.training.tasks.bands import BandConfig
from usjax.training.tasks.lobe_net import LobeConfig
from usjax.training.tasks.own_network import OwnConfig
from usjax.training.tasks.specklednet import SpeckleConfig
from usjax.training.tasks.unet import Config

CONFIGS: dict[str, type[Config]] = {
    "bands": BandConfig,
    "lobenet": LobeConfig,
    "unet": Config,
    "specklednet": SpeckleConfig,
}


def load_config(
    file: PathLike | None = None,
    overrides: Mapping[str, object] | None = None,
    *,
    preset: str | None = None,
    network: Network | None = None,
) -> Config:
    """A preset, changed by a TOML file and then by `overrides`, whose names are dotted.

    Args:
        preset: By default `demo`, or with a `network` the preset that suits it.
        network: `bands`, `lobenet`, `unet`, `specklednet`, or your own: a Flax module, its class, or
            `"module:Class"`. Its fields become the settings of `model`. It replaces any other network in the
            preset or file.

    >>> load_config(overrides={"model.width": 4}, preset="paper").model.depth
    4
    """
    preset = preset or ("demo" if network is None else _kind(networks.name_of(network)).preset)
    if preset not in PRESETS:
        raise ValueError(f"unknown preset {preset!r}: choose {' or '.join(PRESETS)}")
    try:
        stored = {} if file is None else tomllib.loads(locate(file).read_text(encoding="utf-8-sig"))
    except ValueError as error:
        raise ValueError(f"{file} is not valid TOML: {error}") from error
    return _layered([PRESETS[preset], stored], dict(overrides or {}), network)


def with_network(config: Config, network: Network | None) -> Config:
    """`config`, with `network` in place of its own if that is another."""
    if network is None or networks.is_named(network, config.model.name):
        return config
    return _layered([config.model_dump(mode="json", exclude_none=True)], {}, network)


def _layered(bases: list[Record], overrides: Record, network: Network | None) -> Config:
    layers = [traverse_util.flatten_dict(layer, sep=".") for layer in (*bases, overrides)]
    if network is not None:
        name = networks.name_of(network)
        if not networks.is_named(network, other := str(layers[-1].get("model.name", name))):
            raise ValueError(f"model.name is {other}, and the network is {name}: give one of them")
        layers = [*(_suited(layer, network) for layer in layers), {"model.name": name}]
    values: Record = {}
    for layer in layers:
        if "epochs" in layer:  # The later of the two ways to give a length wins.
            values.pop("steps", None)
        values |= layer
    for name in values:
        if (section := name.rpartition(".")[0]) in values:
            raise ValueError(f"cannot set both {section} and {name}: give settings as section.name=value")
    settings = traverse_util.unflatten_dict(values, sep=".")
    if network is not None and networks.is_own(values["model.name"]):
        settings["model"] = networks.architecture_of(networks.with_options(network, settings["model"]))
    return checked(_kind(str(values.get("model.name"))), settings)


def _suited(layer: Record, network: Network) -> Record:
    """A layer of settings, less what it says of a network other than `network`.

    The settings of the loss go too, except its reference, if the two networks train with different losses.
    """
    if "model.name" not in layer or networks.is_named(network, str(layer["model.name"])):
        return layer
    ours, theirs = (_kind(name)().loss for name in (networks.name_of(network), str(layer["model.name"])))
    dropped = ("model.",) if type(ours) is type(theirs) else ("model.", "loss.")
    return {
        name: value
        for name, value in layer.items()
        if not name.startswith(dropped) or name == "loss.reference"
    }


def _kind(name: str) -> type[Config]:
    if networks.is_own(name):
        return OwnConfig
    if name not in CONFIGS:
        raise ValueError(f"model.name cannot be {name!r}: choose {' or '.join(CONFIGS)}, or give `network`")
    return CONFIGS[name]
