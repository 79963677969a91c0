"""Applying a trained enhancer to the RF image of one plane wave."""

import functools
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact, Shaped
from scipy import interpolate

from usjax.acquisition import Acquisition
from usjax.geometry import AnyGrid, Grid, PlaneWaves
from usjax.imaging import bmode
from usjax.io.errors import PathLike
from usjax.io.models import Enhancer, Setup, load_enhancer
from usjax.models import UNet
from usjax.normalization import depth_profile
from usjax.pytree import is_concrete
from usjax.quantities import Values
from usjax.signal import analytic_signal

NETWORKS = {"unet": UNet}
COARSEST = {"z": 6, "x": 3}
"""The fewest pixels per wavelength that hold an RF image, with its grating lobes."""
MAX_STEERING_DEG = 10
TOLERANCE = 0.02
"""Sizes this close count as the same: the speed of sound in tissue varies by more."""
GRID_FIX = "beamform on usjax.default_grid(acquisition, samples)"
NO_MODEL = (
    "no enhancer ships with usjax, so a model is needed: train one with `usjax demo` or `usjax train`, "
    "then give its folder, as in --model runs/demo or model='runs/demo'"
)


def enhance(
    rf: Shaped[Values, "..."],
    acquisition: Acquisition,
    grid: AnyGrid,
    model: Enhancer | PathLike | None = None,
) -> Inexact[jax.Array, "..."]:
    """Make the image of one plane wave look like the compound of many, in the units that it came in.

    The network sees the image divided by the model's map, or by the image's own depth profile if the map
    is not for this probe and grid. Pixels of another size than in training are resampled, there and back.

    Args:
        rf: Real or analytic images `(..., z, x)`. The result is of the same kind. Frames are taken singly.
        acquisition: What formed them: a plane wave near 0°, from a flat array.
        grid: Evenly spaced, no coarser than λ/6 in `z` and λ/3 in `x`.
        model: A run's folder, its `model.h5`, or the result of `usjax.io.models.load_enhancer`.
    """
    if model is None:
        raise ValueError(NO_MODEL)
    model = model if isinstance(model, Enhancer) else load_enhancer(model)
    if not is_concrete(acquisition, grid):
        raise TypeError("enhance reads the acquisition and the grid: close over them instead of tracing them")
    straightest_wave(acquisition)
    grid = _even(grid)
    shape = _network_shape(model.setup, acquisition, grid)
    if rf.shape[-2:] != grid.shape:
        raise ValueError(f"the images must be (..., z, x) on their grid of {grid.shape}, not {rf.shape}")
    if is_concrete(rf) and not np.isfinite(rf).all():
        raise ValueError("the images hold NaN or infinity: set such pixels to 0")
    frames = _enhance_frames(
        jnp.reshape(rf, (-1, *grid.shape)),
        model.params,
        _map_for(model.setup, acquisition, grid),
        model.levels_db,
        build_network(model.architecture),
        shape,
        grid,
    )
    return frames.reshape(rf.shape)


def build_network(architecture: Mapping[str, Any]) -> nn.Module:
    options = dict(architecture)
    if (name := options.pop("name")) not in NETWORKS:
        raise ValueError(f"the model's network, {name!r}, is newer than this usjax: upgrade it")
    return NETWORKS[name](**options)


def straightest_wave(acquisition: Acquisition) -> int:
    """The transmit nearest 0°. Raises `ValueError` if none is what the enhancer is trained for."""
    if not isinstance(acquisition.transmits, PlaneWaves) or np.ptp(acquisition.probe.normals[:, 0]) > 1e-3:
        raise ValueError("the enhancer is for plane waves from a flat array: beamform other data without it")
    steering = np.abs(np.rad2deg(acquisition.transmits.angles))
    if steering.min() > MAX_STEERING_DEG:
        raise ValueError(
            f"the enhancer is for the 0° wave, and the nearest is steered by {steering.min():.3g}°: "
            f"give it a wave within {MAX_STEERING_DEG}°"
        )
    return int(steering.argmin())


def model_grid(model: Enhancer, acquisition: Acquisition, grid: Grid) -> Grid:
    """A grid over the same region as `grid`, with pixels of the size that the model was trained on."""
    trained = _trained_density(model.setup)

    def axis(name: str) -> np.ndarray:
        first, last = getattr(grid, name)[[0, -1]]
        step = acquisition.wavelength / trained[name]
        steps = max(int((last - first) / step + 1e-6), 1)
        return (first + last) / 2 + step * (np.arange(steps + 1) - steps / 2)

    return Grid(axis("x"), axis("z"))


def has_map(setup: Setup, acquisition: Acquisition, grid: Grid) -> bool:
    """Whether the input map was made for this probe and this wave, and covers the grid."""
    ours, theirs = acquisition.probe, setup.probe
    slack = acquisition.wavelength / 2
    return bool(
        ours.elements == theirs.elements
        and np.allclose(
            [ours.pitch, ours.center_frequency], [theirs.pitch, theirs.center_frequency], TOLERANCE, 0
        )
        and isinstance(acquisition.transmits, PlaneWaves)
        and len(acquisition.transmits) == 1
        and abs(acquisition.transmits.angles[0]) < np.deg2rad(0.5)
        and all(
            known[0] - slack <= wanted[0] and wanted[-1] <= known[-1] + slack
            for wanted, known in [(grid.x, setup.grid.x), (grid.z, setup.grid.z)]
        )
    )


@jax.jit
def mean_level(image: Float[Values, "z x"]) -> Float[jax.Array, ""]:
    """The mean B-mode level in dB of the pixels that hold an echo."""
    levels = bmode(image, reference=1.0)
    heard = (image != 0) & (levels > levels.max() - 100)
    return jnp.where(heard, levels, 0).sum() / jnp.maximum(heard.sum(), 1)


@functools.partial(jax.jit, static_argnums=(4, 5))
def _enhance_frames(
    frames: jax.Array,
    params: Any,
    known_map: jax.Array | None,
    levels_db: tuple[Any, Any],
    network: nn.Module,
    shape: tuple[int, int],
    grid: Grid,
) -> jax.Array:
    def enhance_frame(frame: jax.Array) -> jax.Array:
        rf = frame.real.astype(jnp.float32)
        scale = depth_profile(rf, grid) if known_map is None else known_map
        normalized = rf / scale
        # A scanner's gain is not the one that the map was made at. Stay among the levels seen in training.
        level = mean_level(normalized)
        gain = 10 ** ((jnp.clip(level, *levels_db) - level) / 20)
        output = network.apply(params, jax.image.resize(gain * normalized, shape, "lanczos5")[None])[0]
        output = jax.image.resize(output, rf.shape, "lanczos5") * scale / gain
        output = jnp.where(rf == 0, 0, output)  # Where nothing was recorded, the biases must not draw.
        return analytic_signal(output, axis=-2) if jnp.iscomplexobj(frame) else output

    # XLA runs convolutions slower inside a loop.
    return enhance_frame(frames[0])[None] if len(frames) == 1 else jax.lax.map(enhance_frame, frames)


def _trained_density(setup: Setup) -> dict[str, float]:
    return _density(setup.grid, setup.sound_speed / setup.probe.center_frequency)


def _density(grid: Grid, wavelength: Any) -> dict[str, float]:
    """Pixels per wavelength along each axis."""
    return {name: float(wavelength / np.diff(getattr(grid, name)).mean()) for name in COARSEST}


def _even(grid: AnyGrid) -> Grid:
    if isinstance(grid, Grid) and all(
        len(steps) and steps.min() > max(0, 0.99 * steps.max()) for steps in map(np.diff, (grid.z, grid.x))
    ):
        return grid
    raise ValueError(f"the enhancer needs a Cartesian grid whose axes rise in even steps: {GRID_FIX}")


def _network_shape(setup: Setup, acquisition: Acquisition, grid: Grid) -> tuple[int, int]:
    """The grid's shape at the model's pixel size."""
    ours, trained = _density(grid, acquisition.wavelength), _trained_density(setup)
    for name, fewest in COARSEST.items():
        if ours[name] < fewest * (1 - TOLERANCE):
            raise ValueError(
                f"pixels of λ/{ours[name]:.3g} in {name} are too coarse to hold the RF image, "
                f"which needs λ/{fewest} or finer: {GRID_FIX}"
            )
    rows, columns = (
        count if abs(ratio - 1) <= TOLERANCE else max(round(count * ratio), 1)
        for count, ratio in zip(grid.shape, [trained[name] / ours[name] for name in COARSEST], strict=True)
    )
    return rows, columns


def _map_for(setup: Setup, acquisition: Acquisition, grid: Grid) -> Float[np.ndarray, "z x"] | None:
    if not has_map(setup, acquisition, grid):
        return None
    known = setup.input_map
    for axis, (old, new) in enumerate([(setup.grid.z, grid.z), (setup.grid.x, grid.x)]):
        known = interpolate.make_interp_spline(old, known, k=1, axis=axis)(np.clip(new, old[0], old[-1]))
    return known.astype(np.float32)
