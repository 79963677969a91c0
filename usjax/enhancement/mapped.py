"""Applying a U-Net, which must see images as they were in training: normalised, on pixels of one size."""

import functools
import math
from typing import Any, TypeAlias

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Float

from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.enhancement.frames import map_frames
from usjax.enhancement.networks import Params, build_network
from usjax.enhancement.requirements import TOLERANCE
from usjax.geometry import Grid, PlaneWaves
from usjax.imaging import bmode
from usjax.io.models import Enhancer, Setup
from usjax.models.view import pixel_size
from usjax.normalization import depth_profile
from usjax.signal import analytic_signal

Levels: TypeAlias = tuple[jax.Array, jax.Array]


def enhance_frames(
    model: Enhancer, params: Params, frames: jax.Array, acquisition: Acquisition, grid: Grid
) -> jax.Array:
    """The network sees each frame over the model's map if that fits, or else over its depth profile."""
    ratios = np.divide(pixel_size(grid, acquisition.wavelength), model.setup.pixel)
    shape = tuple(
        count if abs(ratio - 1) <= TOLERANCE else max(round(count * ratio), 1)
        for count, ratio in zip(grid.shape, ratios.tolist(), strict=True)
    )
    known_map = _map_for(model.setup, acquisition, grid)
    return _enhance_frames(
        frames, params, known_map, model.levels_db, build_network(model.architecture), shape, grid
    )


def model_grid(model: Enhancer, acquisition: Acquisition, grid: Grid) -> Grid:
    """A grid over the same region as `grid`, with pixels of the size that the model was trained on."""

    def axis(given: Any, size: float) -> np.ndarray:
        (first, last), step = given[[0, -1]], acquisition.wavelength * size
        steps = max(int((last - first) / step + 1e-6), 1)
        return (first + last) / 2 + step * (np.arange(steps + 1) - steps / 2)

    return Grid(*map(axis, (grid.x, grid.z), model.setup.pixel[::-1]))


def has_map(setup: Setup, acquisition: Acquisition, grid: Grid) -> bool:
    """Whether the input map was made for this probe and this wave, and covers the grid."""
    ours, theirs = acquisition.probe, setup.probe
    slack = acquisition.wavelength / 2
    return bool(
        setup.scope is None
        and ours.elements == theirs.elements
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
    params: Params,
    known_map: jax.Array | None,
    levels_db: Levels,
    network: nn.Module,
    shape: tuple[int, int],
    grid: Grid,
) -> jax.Array:
    def enhance_frame(
        frame: jax.Array, params: Params, known_map: jax.Array | None, grid: Grid, levels_db: Levels
    ) -> jax.Array:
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

    pixels = max(math.prod(shape), math.prod(grid.shape))
    return map_frames(enhance_frame, frames, params, known_map, grid, levels_db, pixels=pixels)


def _map_for(setup: Setup, acquisition: Acquisition, grid: Grid) -> Float[np.ndarray, "z x"] | None:
    if not has_map(setup, acquisition, grid):
        return None
    known = setup.input_map
    for axis, (old, new) in enumerate([(setup.grid.z, grid.z), (setup.grid.x, grid.x)]):
        line = scipy.interpolate.make_interp_spline(old, known, k=1, axis=axis)
        known = line(np.clip(new, old[0], old[-1]))
    return known.astype(np.float32)
