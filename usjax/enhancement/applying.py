"""`enhance`, and the same as a pure function of the weights."""

import functools
import weakref
from collections.abc import Callable

import flax
import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec, Sharding
from jaxtyping import Inexact

from usjax._core.arguments import ArrayInput, instance, numbers
from usjax._core.platforms import on_platform_of
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition
from usjax.enhancement.baseband import FEWEST_ROWS, Modulation
from usjax.enhancement.interface import Method, Params
from usjax.enhancement.networks import Network
from usjax.enhancement.opening import Model, open_enhancer
from usjax.enhancement.requirements import (
    GRID_FIX,
    TOLERANCE,
    Images,
    check_complex,
    check_images,
    checked_grid,
)
from usjax.geometry import AnyGrid, Grid
from usjax.io.models import Enhancer
from usjax.models.view import pixel_size
from usjax.signal import as_float

_placed: weakref.WeakKeyDictionary[Enhancer, dict[tuple[Sharding, bool], Params]] = (
    weakref.WeakKeyDictionary()
)
"""For as long as a model lives, its weights by where they lie, and by whether they are committed there."""


def enhance(
    rf: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    model: Model | Method = None,
    network: Network | None = None,
    *,
    demodulation_frequency: float | None = None,
) -> Inexact[jax.Array, "..."]:
    """Make the image of one plane wave, or of a few, look like the compound of many, in its own units.

    Args:
        rf: Real, analytic or baseband IQ images `(..., z, x)`. The result is of the same kind, and sharded
            alike. Frames do not affect each other.
        acquisition: The waves that were summed, and no others: see `Acquisition.select`.
        grid: Evenly spaced, and no coarser than λ/2 in `x` and λ/6 in `z`, or λ/2 for complex images.
        model: A run's folder or its `model.h5`. By default, the weights that ship with usjax.
        network: For a model trained with a network of your own: its Flax module or class, or
            `"module:Class"`.
        demodulation_frequency: For complex images, the `f` in hertz of `analytic · exp(−4πi · f · z / c)`.
            By default each frame's phase shows whether it is 0, or else the acquisition's: its
            demodulation frequency, or for RF data its centre frequency.
    """
    method, rf = open_enhancer(model, network), numbers("the images", rf)
    return _apply(method, _weights_beside(rf, method.model), rf, acquisition, grid, demodulation_frequency)


def load_enhancer(
    model: Model = None, network: Network | None = None
) -> tuple[Callable[..., jax.Array], Params]:
    """A pure function `apply(params, rf, acquisition, grid)`, and its `params`. See `enhance`.

    It works under `jit`, `vmap` and `grad` in `params` and `rf`. The acquisition and the grid set its sizes,
    so close over them and any `demodulation_frequency`. `params` holds all the network's Flax variables,
    `batch_stats` included.
    """
    method = open_enhancer(model, network)
    return functools.partial(_apply, method), jax.device_put(method.model.params, may_alias=False)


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


def _apply(
    method: Method,
    params: Params,
    rf: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    demodulation_frequency: float | None = None,
) -> jax.Array:
    instance("acquisition", acquisition, Acquisition, "the Acquisition of the waves in the image")
    instance("grid", grid, AnyGrid, "the image's Grid")
    rf = numbers("the images", rf)
    if not is_concrete(acquisition, grid):
        raise TypeError("enhance reads the acquisition and the grid: close over them instead of tracing them")
    acquisition, grid = jax.tree.map(np.asarray, (acquisition, grid))
    method.domain.check(acquisition)
    is_complex = np.iscomplexobj(rf)
    rows, columns = method.fewest_pixels(is_complex)
    fewest = min(rows, FEWEST_ROWS) if is_complex else rows, columns
    grid = checked_grid(grid, float(acquisition.wavelength), fewest, GRID_FIX)
    if rf.shape[-2:] != grid.shape:
        raise ValueError(f"the images must be (..., z, x) on their grid of {grid.shape}, not {rf.shape}")
    if not is_complex:
        if demodulation_frequency:
            raise ValueError("a demodulation_frequency is for IQ images, and these are real: give I + 1j * Q")
        return _enhanced(method, params, rf, acquisition, grid)
    if is_concrete(rf):
        check_complex(rf)
    modulation = Modulation.of(acquisition, grid, demodulation_frequency, (1 + TOLERANCE) / rows)
    analytic, at_baseband = modulation.to_analytic(images := as_float(rf))
    enhanced = _enhanced(
        method, params, analytic, acquisition, modulation.fine(grid), bool(demodulation_frequency)
    )
    return modulation.like(enhanced, images, at_baseband)


def _enhanced(
    method: Method,
    params: Params,
    rf: Images,
    acquisition: Acquisition,
    grid: Grid,
    was_demodulated: bool = False,
) -> jax.Array:
    if is_concrete(rf):
        check_images(rf, pixel_size(grid, acquisition.wavelength)[0], was_demodulated)
    try:
        with on_platform_of(rf, params):
            return method.enhance(params, as_float(rf), acquisition, grid)
    except flax.errors.FlaxError as error:
        raise ValueError(f"the weights do not fit their network, {method.model.architecture}") from error
