"""`enhance`, and the same as a pure function of the weights."""

import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeAlias

import flax
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Inexact

from usjax.acquisition import Acquisition
from usjax.arguments import instance, numbers
from usjax.enhancement import mapped
from usjax.enhancement.networks import build_network
from usjax.enhancement.requirements import check_acquisition, check_images, check_pulse, checked_grid
from usjax.geometry import AnyGrid, Grid
from usjax.io import models
from usjax.io.errors import PathLike
from usjax.io.models import Enhancer
from usjax.models import BandGains
from usjax.models.view import View, pixel_size
from usjax.pytree import is_concrete
from usjax.signal import as_float

SHIPPED = Path(__file__).parents[1] / "weights" / "enhancer.h5"
Model: TypeAlias = Enhancer | PathLike | None


def enhance(
    rf: Any, acquisition: Acquisition, grid: AnyGrid, model: Model = None
) -> Inexact[jax.Array, "..."]:
    """Make the image of one plane wave, or of a few, look like the compound of many, in its own units.

    Args:
        rf: Real or analytic images `(..., z, x)`. The result is of the same kind. Frames are taken singly.
        acquisition: The waves that were summed, and no others: see `Acquisition.select`.
        grid: Evenly spaced, and no coarser than λ/2 in `x` and λ/6 in `z`, or λ/3 for analytic images.
        model: A run's folder or its `model.h5`. By default, the weights that ship with usjax.
    """
    apply, params = load_enhancer(model)
    return apply(params, rf, acquisition, grid)


def load_enhancer(model: Model = None) -> tuple[Callable[..., jax.Array], Any]:
    """A pure function `apply(params, rf, acquisition, grid)`, and its `params`. See `enhance`.

    It works under `jit`, `vmap` and `grad` in `params` and `rf`. The acquisition and the grid set its sizes,
    so close over them.
    """
    model = open_model(model)
    return functools.partial(_apply, model), jax.tree.map(np.array, model.params)


def open_model(model: Model) -> Enhancer:
    if model is None:
        return _shipped()
    instance("model", model, Enhancer | PathLike, "a run's folder or its model.h5")
    return model if isinstance(model, Enhancer) else models.load_enhancer(model)


@functools.cache
def _shipped() -> Enhancer:
    return models.load_enhancer(SHIPPED)


def _apply(model: Enhancer, params: Any, rf: Any, acquisition: Acquisition, grid: AnyGrid) -> jax.Array:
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
        images, row = np.asarray(rf), pixel_size(grid, acquisition.wavelength)[0]
        check_images(images, row)
        if kind != "unet":
            check_pulse(model, images, row, acquisition.probe.bandwidth)
    frames = as_float(rf).reshape(-1, *grid.shape)
    run = mapped.enhance_frames if kind == "unet" else _enhance_frames
    try:
        return run(model, params, frames, acquisition, grid).reshape(rf.shape)
    except flax.errors.FlaxError as error:
        raise ValueError(f"the weights do not fit their network, {model.architecture}") from error


def _enhance_frames(
    model: Enhancer, params: Any, frames: jax.Array, acquisition: Acquisition, grid: Grid
) -> jax.Array:
    view = View.of(acquisition, grid)
    if model.setup.scope is None:  # It has met one probe and one wave, so other values mean nothing to it.
        view = model.setup.view()._replace(top=view.top, left=view.left, aperture=view.aperture)
    pixel = pixel_size(grid, acquisition.wavelength)
    return _band_frames(build_network(model.architecture), pixel, params, frames, view.array())


@functools.partial(jax.jit, static_argnums=(0, 1))
def _band_frames(
    network: Any, pixel: tuple[float, float], params: Any, frames: jax.Array, view: Any
) -> jax.Array:
    def enhance_frame(frame: jax.Array) -> jax.Array:
        output = network.apply(params, frame[None], view[None], pixel)[0]
        return jnp.where(frame == 0, 0, output)  # The filters' tails must not draw where nothing was heard.

    return jax.lax.map(enhance_frame, frames)
