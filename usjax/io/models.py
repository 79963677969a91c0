"""Trained networks with all that inference needs, and the set-up that an enhancer's data was made with."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple
from urllib.parse import quote, unquote

import h5py
import jax.numpy as jnp
import numpy as np
from flax import traverse_util
from jaxtyping import Float, PyTree

from usjax._core.records import Record
from usjax.acquisition import Acquisition
from usjax.beamforming.processing import PLAIN, Processing
from usjax.geometry import Grid, PlaneWaves, Probe
from usjax.io.containers.opening import open_tree
from usjax.io.containers.tree import Tree
from usjax.io.errors import FileError, PathLike, reading
from usjax.io.locations import Location, locate
from usjax.io.outputs.hdf5 import check_format, creating_ours
from usjax.models.scope import Scope
from usjax.models.view import View, pixel_size

MODEL_FILE, SETUP_FILE = "model.h5", "setup.h5"
ENHANCER, SETUP = "usjax enhancer weights", "usjax normalisation maps"
CLASSIFIER = "usjax speckle classifier weights"
VERSIONS = {ENHANCER: 2, SETUP: 1, CLASSIFIER: 1}
"""Version 2 of an enhancer adds `references`, and may have a `sampling` in place of a set-up."""
MAX_VARIABLES, MAX_NESTING = 100_000, 64
TARGET_WAVES = 87
"""Those of Viñals and Thiran, which a set-up that states no number is taken to have."""


@dataclasses.dataclass(frozen=True, eq=False)
class Setup:
    """How a dataset's images were formed. Each was divided by its map, so that speckle reads 0 dB.

    A dataset from many probes has a `scope`, the range of those probes. Each example then has its own `view`,
    `probe` is only nominal, and the maps are 1. `waves` is the number of plane waves in each target, and
    `processing` holds the filters and the receive apodization of every image.
    """

    probe: Probe
    sound_speed: float
    grid: Grid
    input_map: Float[np.ndarray, "z x"]
    target_map: Float[np.ndarray, "z x"]
    scope: Scope | None = None
    waves: int = TARGET_WAVES
    processing: Processing = PLAIN

    @property
    def pixel(self) -> tuple[float, float]:
        return pixel_size(self.grid, self.sound_speed / self.probe.center_frequency)

    def view(self) -> View:
        """The view of the 0° wave on this grid."""
        rate = 4 * self.probe.center_frequency
        return View.of(Acquisition(self.probe, PlaneWaves([0.0]), rate, 0.0, self.sound_speed), self.grid)


class References(NamedTuple):
    """The amplitudes that read 0 dB in a dataset's inputs and targets, as it stores them."""

    input: float = 1.0
    target: float = 1.0


class Sampling(NamedTuple):
    """The pixels of pairs that have no `Setup`.

    Attributes:
        pixel: Their size in z and x, in wavelengths.
        is_stated: Whether the user gave it. Otherwise z was measured from the echoes, and x is nominal.
    """

    pixel: tuple[float, float]
    is_stated: bool


@dataclasses.dataclass(frozen=True, eq=False)
class Enhancer:
    """A trained network.

    Attributes:
        architecture: The network's `name` and options.
        params: Its Flax variables.
        setup: That of the training data, or None for a user's own pairs.
        gain_db: The constant gain that gives the training inputs their targets' mean echogenicity.
        levels_db: The lowest and highest mean level among the training inputs.
        references: What the training pairs were divided by, before the network and the scores saw them.
        sampling: The pixel size of the training pairs, if they have no `setup`.
        response: What a user's network gave for a fixed image. It shows whether its code has changed since.
    """

    architecture: Record
    params: Mapping[str, PyTree]
    setup: Setup | None
    gain_db: float
    levels_db: tuple[float, float]
    references: References = References()  # noqa: RUF009
    sampling: Sampling | None = None
    response: Float[np.ndarray, "z x"] | None = None


@dataclasses.dataclass(frozen=True, eq=False)
class Classifier:
    """A trained SpeckleDNet: its options, its Flax variables, and the least logit of trackable speckle."""

    architecture: Record
    params: Mapping[str, PyTree]
    threshold: float


def save_setup(folder: PathLike, setup: Setup) -> None:
    with creating_ours(locate(folder) / SETUP_FILE, SETUP, {}) as file:
        _write_setup(file, setup)


def load_setup(folder: PathLike) -> Setup:
    """Read the probe, the grid and the normalisation maps from the `setup.h5` in a dataset's folder."""
    with _opening(locate(folder) / SETUP_FILE, SETUP) as tree:
        return _read_setup(tree)


def stored_setup(folder: Location | None) -> Setup | None:
    """The set-up in a dataset's folder, or None for pairs that have none."""
    return load_setup(folder) if folder is not None and (folder / SETUP_FILE).exists() else None


def save_enhancer(folder: PathLike, model: Enhancer) -> None:
    """Write the one file `model.h5` in `folder`."""
    with creating_ours(locate(folder) / MODEL_FILE, ENHANCER, {}) as file:
        _write_network(file, model)
        file.attrs["version"] = VERSIONS[ENHANCER]
        file.update(gain_db=model.gain_db, levels_db=model.levels_db, references=model.references)
        if model.setup is not None:
            _write_setup(file, model.setup)
        if model.response is not None:
            file["response"] = model.response
        if model.sampling is not None:
            file.create_group("sampling").update(model.sampling._asdict())


def load_enhancer(path: PathLike) -> Enhancer:
    """Read a run's best model: give the run's folder, or its `model.h5`."""
    with _opening(_model_file(locate(path)), ENHANCER) as tree:
        low, high = tree.array("levels_db").tolist()
        references = _positive_pair(tree, "references") if "references" in tree else ()
        setup, sampling = None, None
        if "sampling" in tree:
            sampling = Sampling(
                _positive_pair(tree, "sampling/pixel"), bool(tree.number("sampling/is_stated"))
            )
        else:
            setup = _read_setup(tree)
        return Enhancer(
            *_read_network(tree),
            setup,
            tree.number("gain_db"),
            (low, high),
            References(*references),
            sampling,
            tree.array("response") if "response" in tree else None,
        )


def save_classifier(folder: PathLike, model: Classifier) -> None:
    """Write the one file `model.h5` in `folder`."""
    with creating_ours(locate(folder) / MODEL_FILE, CLASSIFIER, {}) as file:
        _write_network(file, model)
        file["threshold"] = model.threshold


def load_classifier(path: PathLike) -> Classifier:
    """Read a run's best SpeckleDNet: give the run's folder, or its `model.h5`."""
    with _opening(_model_file(locate(path)), CLASSIFIER) as tree:
        return Classifier(*_read_network(tree), tree.number("threshold"))


def _model_file(path: Location) -> Location:
    if path.is_dir() and not (path / MODEL_FILE).exists():
        raise FileError(path, f"holds no {MODEL_FILE}: `usjax train` writes one at its first validation")
    return path / MODEL_FILE if path.is_dir() else path


def _write_network(file: h5py.File, model: Enhancer | Classifier) -> None:
    file.attrs["architecture"] = json.dumps(model.architecture)
    weights = file.create_group("weights")
    for path, value in traverse_util.flatten_dict(model.params).items():
        # Flax's own names may hold a slash, as SpectralNorm's do.
        weights["/".join(quote(name, safe="") for name in path)] = _storable(np.asarray(value))


def _read_network(tree: Tree) -> tuple[Record, dict[str, PyTree]]:
    weights = {
        tuple(map(unquote, path.split("/"))): _storable(tree.stored(f"weights/{path}").whole())
        for path, entry in tree.group("weights").walk(MAX_VARIABLES, MAX_NESTING)
        if not isinstance(entry, Tree)
    }
    if not all(np.isfinite(each).all() for each in weights.values()):
        raise ValueError("its weights hold NaN or infinity")
    return json.loads(str(tree["architecture"])), traverse_util.unflatten_dict(weights)


def _storable(values: np.ndarray) -> np.ndarray:
    """With float32 for any real float, since HDF5 has no bfloat16. Counters stay integers."""
    return values.astype(np.float32) if jnp.issubdtype(values.dtype, jnp.floating) else values


def _positive_pair(tree: Tree, name: str) -> tuple[float, float]:
    values = tree.array(name)
    if values.shape != (2,) or not (np.isfinite(values) & (values > 0)).all():
        raise ValueError(f"its {name} must be two positive numbers")
    return values.item(0), values.item(1)


def _write_setup(file: h5py.File, setup: Setup) -> None:
    fields = {name: value for name, value in vars(setup).items() if value is not None}
    file.attrs["processing"] = json.dumps(vars(fields.pop("processing")))
    file.update(vars(fields.pop("probe")) | vars(fields.pop("grid")) | fields)


def _read_setup(tree: Tree) -> Setup:
    if not all(np.isfinite(tree.array(name)).all() for name in ("input_map", "target_map")):
        raise ValueError("its maps hold NaN or infinity")
    numbers = map(tree.number, ("width", "center_frequency", "bandwidth"))
    return Setup(
        Probe(tree.array("positions"), tree.array("normals"), *numbers),
        tree.number("sound_speed"),
        Grid(tree.array("x"), tree.array("z")),
        tree.array("input_map").astype(np.float32),
        tree.array("target_map").astype(np.float32),
        Scope(*map(tuple, tree.array("scope").tolist())) if "scope" in tree else None,
        int(tree.number("waves")) if "waves" in tree else TARGET_WAVES,
        _processing(str(tree["processing"])) if "processing" in tree else PLAIN,
    )


def _processing(text: str) -> Processing:
    fields = json.loads(text)
    return Processing(**fields | {"band": fields["band"] and tuple(fields["band"])})


@contextlib.contextmanager
def _opening(path: Location, kind: str) -> Iterator[Tree]:
    with reading(path):
        tree = open_tree(path)
        check_format(tree, kind, VERSIONS[kind])
        yield tree
