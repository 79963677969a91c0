"""From what a user gives as a model, and as its network, to the `Method` that applies it."""

import functools
from pathlib import Path
from typing import TypeAlias

from usjax._core.arguments import instance
from usjax._core.shipped import WEIGHTS
from usjax.enhancement import networks
from usjax.enhancement.bands import BandMethod
from usjax.enhancement.interface import Method
from usjax.enhancement.networks import Network
from usjax.enhancement.normalized import NormalizedMethod
from usjax.enhancement.own_network import OwnNetwork
from usjax.io import models
from usjax.io.errors import PathLike
from usjax.io.locations import Url, locate
from usjax.io.models import Enhancer
from usjax.models import BandGains, LobeNet, UNet

SHIPPED = Path(str(WEIGHTS / "enhancer.h5"))
Model: TypeAlias = Enhancer | PathLike | None
"""A stored record, a run's folder or its `model.h5`, or None for the weights that ship."""
METHODS: dict[str, tuple[type[Method], type]] = {
    "bands": (BandMethod, BandGains),
    "lobenet": (BandMethod, LobeNet),
    "unet": (NormalizedMethod, UNet),
}


def open_enhancer(model: Model | Method = None, network: Network | None = None) -> Method:
    """The method that applies `model`. A `network` must be the model's own, and is needed unless built in."""
    if isinstance(model, Method):
        return model
    record = open_model(model)
    options = dict(record.architecture)
    if networks.is_own(name := options.pop("name")):
        own = OwnNetwork(networks.as_trained(network, record.architecture))
        if record.response is not None:
            own.check_unchanged(record.params, record.response)
        return NormalizedMethod(record, own)
    if name not in METHODS:
        raise ValueError(f"the model's network, {name!r}, is newer than this usjax: upgrade it")
    networks.check_named(network, name)
    method, module = METHODS[name]
    return method(record, module(**options))


def open_model(model: Model) -> Enhancer:
    """The stored record of `model`."""
    if model is None:
        return _shipped()
    instance("model", model, Enhancer | PathLike, "a run's folder or its model.h5")
    if isinstance(model, Enhancer):
        return model
    if isinstance(path := locate(model), Url):
        return models.load_enhancer(path)
    try:
        file = (path / models.MODEL_FILE if path.is_dir() else path).stat()
    except OSError:
        return models.load_enhancer(path)  # It says what is wrong.
    return _stored(path, (file.st_dev, file.st_ino, file.st_size, file.st_mtime_ns))


@functools.lru_cache(4)
def _stored(path: Path, stamp: tuple[int, ...]) -> Enhancer:
    """The model in a file. It is cached until `stamp`, which changes with the file, does."""
    return models.load_enhancer(path)


@functools.cache
def _shipped() -> Enhancer:
    return models.load_enhancer(SHIPPED)
