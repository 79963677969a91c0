"""`enhance`, and the same as a pure function of the weights."""

import functools
import math
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import flax
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import Inexact

from usjax._core.arguments import instance, numbers
from usjax._core.platforms import on_platform_of
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition
from usjax.enhancement import mapped
from usjax.enhancement.frames import map_frames
from usjax.enhancement.networks import Params, build_network
from usjax.enhancement.requirements import Images, check_acquisition, check_images, check_pulse, checked_grid
from usjax.geometry import AnyGrid, Grid
from usjax.io import models
from usjax.io.errors import PathLike
from usjax.io.locations import Url, locate
from usjax.io.models import Enhancer
from usjax.models import BandGains
from usjax.models.view import View, pixel_size
from usjax.signal import as_float

SHIPPED = Path(__file__).parents[1] / "weights" / "enhancer.h5"
Model: TypeAlias = Enhancer | PathLike | None
_placed: weakref.WeakKeyDictionary[Enhancer, dict[tuple[Sharding, bool], Params]] = (
    weakref.WeakKeyDictionary()
)
"""For as long as a model lives, its weights by where they lie, and by whether they are committed there."""


def enhance(
    rf: Any, acquisition: Acquisition, grid: AnyGrid, model: Model = None
) -> Inexact[jax.Array, "..."]:
    """Make the image of one plane wave, or of a few, look like the compound of many, in its own units.

    Args:
        rf: Real or analytic images `(..., z, x)`. The result is of the same kind, and sharded alike.
            Frames do not affect each other.
        acquisition: The waves that were summed, and no others: see `Acquisition.select`.
        grid: Evenly spaced, and no coarser than λ/2 in `x` and λ/6 in `z`, or λ/3 for analytic images.
        model: A run's folder or its `model.h5`. By default, the weights that ship with usjax.
    """
    model, rf = open_model(model), numbers("the images", rf)
    return _apply(model, _weights_beside(rf, model), rf, acquisition, grid)


def load_enhancer(model: Model = None) -> tuple[Callable[..., jax.Array], Params]:
    """A pure function `apply(params, rf, acquisition, grid)`, and its `params`. See `enhance`.

    It works under `jit`, `vmap` and `grad` in `params` and `rf`. The acquisition and the grid set its sizes,
    so close over them.
    """
    model = open_model(model)
    return functools.partial(_apply, model), jax.device_put(model.params, may_alias=False)


def open_model(model: Model) -> Enhancer:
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
    """Read again only when the file's `stamp` changes."""
    return models.load_enhancer(path)


@functools.cache
def _shipped() -> Enhancer:
    return models.load_enhancer(SHIPPED)


def _weights_beside(images: Images, model: Enhancer) -> Params:
    """The model's weights on the devices that will enhance `images`. They are sent there once."""
    if not is_concrete(images):
        return model.params
    with jax.core.eval_context():  # An enclosing `jit` must leave no tracer in the store.
        place = (images if isinstance(images, jax.Array) else jax.device_put(0)).sharding
        place = NamedSharding(place.mesh, PartitionSpec()) if isinstance(place, NamedSharding) else place
        committed = getattr(images, "committed", False)  # If they are free to move, so must the result be.
        placed = _placed.setdefault(model, {})
        if (place, committed) not in placed:
            placed[place, committed] = jax.device_put(model.params, place if committed else None)
    return placed[place, committed]


def _apply(model: Enhancer, params: Params, rf: Any, acquisition: Acquisition, grid: AnyGrid) -> jax.Array:
    instance("acquisition", acquisition, Acquisition, "the Acquisition of the waves in the image")
    instance("grid", grid, AnyGrid, "the image's Grid")
    rf = numbers("the images", rf)
    if not is_concrete(acquisition, grid):
        raise TypeError("enhance reads the acquisition and the grid: close over them instead of tracing them")
    acquisition, grid = jax.tree.map(np.asarray, (acquisition, grid))
    check_acquisition(model, acquisition)
    network = build_network(model.architecture)
    kind = "unet" if not isinstance(network, BandGains) else "complex" if np.iscomplexobj(rf) else "real"
    grid = checked_grid(grid, acquisition.wavelength, kind)
    if rf.shape[-2:] != grid.shape:
        raise ValueError(f"the images must be (..., z, x) on their grid of {grid.shape}, not {rf.shape}")
    if is_concrete(rf):
        row = pixel_size(grid, acquisition.wavelength)[0]
        check_images(rf, row)
        if kind != "unet":
            check_pulse(model, rf, row, acquisition.probe.bandwidth)
    run = mapped.enhance_frames if kind == "unet" else _enhance_frames
    try:
        with on_platform_of(rf, params):
            return run(model, params, as_float(rf), acquisition, grid)
    except flax.errors.FlaxError as error:
        raise ValueError(f"the weights do not fit their network, {model.architecture}") from error


def _enhance_frames(
    model: Enhancer, params: Params, frames: jax.Array, acquisition: Acquisition, grid: Grid
) -> jax.Array:
    view = View.of(acquisition, grid)
    if model.setup.scope is None:  # It has met one probe and one wave, so other values mean nothing to it.
        view = model.setup.view()._replace(top=view.top, left=view.left, aperture=view.aperture)
    pixel = pixel_size(grid, acquisition.wavelength)
    return _band_frames(build_network(model.architecture), pixel, params, frames, view.array())


@functools.partial(jax.jit, static_argnums=(0, 1))
def _band_frames(
    network: BandGains, pixel: tuple[float, float], params: Params, frames: jax.Array, view: jax.Array
) -> jax.Array:
    def enhance_frame(frame: jax.Array, params: Params, view: jax.Array) -> jax.Array:
        output = network.apply(params, frame[None], view[None], pixel)[0]
        return jnp.where(frame == 0, 0, output)  # The filters' tails must not draw where nothing was heard.

    return map_frames(enhance_frame, frames, params, view, pixels=math.prod(frames.shape[-2:]))
