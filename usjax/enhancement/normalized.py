"""Applying a network that must see images as they were in training: normalised, on pixels of one size."""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact

from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.enhancement.domains import Pixel
from usjax.enhancement.frames import map_frames
from usjax.enhancement.interface import Batch, Method, Params
from usjax.enhancement.own_network import OwnNetwork
from usjax.enhancement.requirements import TOLERANCE
from usjax.geometry import Grid
from usjax.imaging import bmode
from usjax.models import UNet
from usjax.models.view import pixel_size
from usjax.normalization import depth_profile
from usjax.signal import analytic_signal

ImageNetwork: TypeAlias = UNet | OwnNetwork
Levels: TypeAlias = tuple[jax.Array, jax.Array]


class NormalizedMethod(Method[ImageNetwork]):
    """The U-Net, or a user's network, from normalised RF images to the same.

    A frame is divided by the domain's `divisor`, brought among the training inputs' levels, and resampled to
    their pixel size. All three are undone afterwards.
    """

    def init(self, key: jax.Array, shape: tuple[int, int]) -> Params:
        return self.network.init(key, jnp.zeros((1, *shape)))

    @staticmethod
    def predict(
        network: ImageNetwork, pixel: Pixel, params: Params, batch: Batch
    ) -> Float[jax.Array, "batch z x"]:
        return network.apply(params, batch["input"])  # type: ignore[return-value]

    def enhance(
        self, params: Params, frames: Inexact[jax.Array, "*frame z x"], acquisition: Acquisition, grid: Grid
    ) -> Inexact[jax.Array, "*frame z x"]:
        ratios = np.divide(self.domain.pixel_of(acquisition, grid), self.domain.pixel)
        shape = tuple(
            count if abs(ratio - 1) <= TOLERANCE else max(round(count * ratio), 1)
            for count, ratio in zip(grid.shape, ratios.tolist(), strict=True)
        )
        amplitudes = self.domain.divisor(acquisition, grid).amplitudes
        divisor = None if amplitudes is None else amplitudes * self.model.references.input
        return _enhance_frames(frames, params, divisor, self.model.levels_db, self.network, shape, grid)

    def fewest_pixels(self, analytic: bool) -> tuple[float, float]:
        return self.domain.fewest_pixels((6, 3))  # The network sees the real part alone.

    def preferred_grid(self, acquisition: Acquisition, grid: Grid) -> Grid:
        """The region of `grid`, on pixels of the size that the model was trained on, to spare resampling."""

        def axis(given: Values, size: float) -> np.ndarray:
            (first, last), step = np.asarray(given)[[0, -1]], acquisition.wavelength * size
            steps = max(int((last - first) / step + 1e-6), 1)
            return (first + last) / 2 + step * (np.arange(steps + 1) - steps / 2)

        actual, counted = pixel_size(grid, acquisition.wavelength), self.domain.pixel_of(acquisition, grid)
        row, column = np.divide(actual, counted) * self.domain.pixel
        return Grid(axis(grid.x, column), axis(grid.z, row))

    def normalization(self, acquisition: Acquisition, grid: Grid) -> str:
        return self.domain.divisor(acquisition, grid).words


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
    divisor: jax.Array | None,
    levels_db: Levels,
    network: ImageNetwork,
    shape: tuple[int, int],
    grid: Grid,
) -> jax.Array:
    def enhance_frame(
        frame: jax.Array, params: Params, divisor: jax.Array | None, grid: Grid, levels_db: Levels
    ) -> jax.Array:
        rf = frame.real.astype(jnp.float32)
        scale = depth_profile(rf, grid) if divisor is None else divisor
        normalized = rf / scale
        # A scanner's gain is not the one that the map was made at. Stay among the levels seen in training.
        level = mean_level(normalized)
        gain = 10 ** ((jnp.clip(level, *levels_db) - level) / 20)
        output = network.apply(params, jax.image.resize(gain * normalized, shape, "lanczos5")[None])[0]
        output = jax.image.resize(output, rf.shape, "lanczos5") * scale / gain
        output = jnp.where(rf == 0, 0, output)  # Where nothing was recorded, the biases must not draw.
        return analytic_signal(output, axis=-2) if jnp.iscomplexobj(frame) else output

    pixels = max(math.prod(shape), math.prod(grid.shape))
    return map_frames(enhance_frame, frames, params, divisor, grid, levels_db, pixels=pixels)
