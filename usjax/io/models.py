"""Trained networks with all that inference needs, and the set-up that an enhancer's data was made with."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from flax import traverse_util
from jaxtyping import Float

from usjax.geometry import Grid, Probe
from usjax.io.atomic import replacing
from usjax.io.containers import open_tree
from usjax.io.errors import FileError, PathLike, reading
from usjax.io.hdf5 import VERSION, check_format
from usjax.io.tree import Tree

MODEL_FILE, SETUP_FILE = "model.h5", "setup.h5"
ENHANCER, SETUP = "usjax enhancer weights", "usjax normalisation maps"
CLASSIFIER = "usjax speckle classifier weights"


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """How a dataset's images were formed. Each was divided by its map, so that speckle reads 0 dB."""

    probe: Probe
    sound_speed: float
    grid: Grid
    input_map: Float[np.ndarray, "z x"]
    target_map: Float[np.ndarray, "z x"]


@dataclasses.dataclass(frozen=True, eq=False)
class Enhancer:
    """A trained network.

    Attributes:
        architecture: The network's `name` and options.
        params: Its Flax variables.
        setup: That of the training data.
        gain_db: The constant gain that gives the training inputs their targets' mean echogenicity.
        levels_db: The lowest and highest mean level among the training inputs.
    """

    architecture: dict[str, Any]
    params: Any
    setup: Setup
    gain_db: float
    levels_db: tuple[float, float]


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """A trained SpeckleDNet: its options, its Flax variables, and the least logit of trackable speckle."""

    architecture: dict[str, Any]
    params: Any
    threshold: float


def save_setup(folder: PathLike, setup: Setup) -> None:
    with _creating(Path(folder) / SETUP_FILE, SETUP) as file:
        _write_setup(file, setup)


def load_setup(folder: PathLike) -> Setup:
    with _opening(Path(folder) / SETUP_FILE, SETUP) as tree:
        return _read_setup(tree)


def save_enhancer(folder: PathLike, model: Enhancer) -> None:
    """Write the one file `model.h5` in `folder`."""
    with _creating(Path(folder) / MODEL_FILE, ENHANCER) as file:
        _write_network(file, model)
        file.update(gain_db=model.gain_db, levels_db=model.levels_db)
        _write_setup(file, model.setup)


def load_enhancer(path: PathLike) -> Enhancer:
    """Read a run's best model: give the run's folder, or its `model.h5`."""
    with _opening(_model_file(Path(path)), ENHANCER) as tree:
        low, high = tree.array("levels_db").tolist()
        return Enhancer(*_read_network(tree), _read_setup(tree), tree.number("gain_db"), (low, high))


def save_classifier(folder: PathLike, model: Classifier) -> None:
    """Write the one file `model.h5` in `folder`."""
    with _creating(Path(folder) / MODEL_FILE, CLASSIFIER) as file:
        _write_network(file, model)
        file["threshold"] = model.threshold


def load_classifier(path: PathLike) -> Classifier:
    """Read a run's best SpeckleDNet: give the run's folder, or its `model.h5`."""
    with _opening(_model_file(Path(path)), CLASSIFIER) as tree:
        return Classifier(*_read_network(tree), tree.number("threshold"))


def _model_file(path: Path) -> Path:
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise FileError(path, f"holds no {MODEL_FILE}: `usjax train` writes one at its first validation")
    return path / MODEL_FILE if path.is_dir() else path


def _write_network(file: Any, model: Enhancer | Classifier) -> None:
    file.attrs["architecture"] = json.dumps(model.architecture)
    weights = traverse_util.flatten_dict(model.params, sep="/")
    file.create_group("weights").update({name: np.asarray(value) for name, value in weights.items()})


def _read_network(tree: Tree) -> tuple[dict[str, Any], Any]:
    weights = {
        name: entry.whole().astype(np.float32)
        for name, entry in tree["weights"].walk()
        if not isinstance(entry, Tree)
    }
    return json.loads(tree["architecture"]), traverse_util.unflatten_dict(weights, sep="/")


def _write_setup(file: Any, setup: Setup) -> None:
    fields = dict(vars(setup))
    file.update(vars(fields.pop("probe")) | vars(fields.pop("grid")) | fields)


def _read_setup(tree: Tree) -> Setup:
    numbers = map(tree.number, ("width", "center_frequency", "bandwidth"))
    return Setup(
        Probe(tree.array("positions"), tree.array("normals"), *numbers),
        tree.number("sound_speed"),
        Grid(tree.array("x"), tree.array("z")),
        *(tree.array(name).astype(np.float32) for name in ("input_map", "target_map")),
    )


@contextlib.contextmanager
def _creating(path: Path, kind: str) -> Iterator[Any]:
    with replacing(path) as (draft,), h5py.File(draft, "w") as file:
        file.attrs.update(format=kind, version=VERSION)
        yield file


@contextlib.contextmanager
def _opening(path: Path, kind: str) -> Iterator[Tree]:
    with reading(path):
        tree = open_tree(path)
        check_format(tree, kind)
        yield tree
