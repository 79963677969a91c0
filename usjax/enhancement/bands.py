"""Applying band gains, which take images of any scale and pixel size as they are."""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Float, Inexact

from usjax.acquisition import Acquisition
from usjax.enhancement.domains import Pixel
from usjax.enhancement.frames import map_frames
from usjax.enhancement.interface import Batch, Method, Params
from usjax.geometry import Grid
from usjax.models import BandGains, LobeNet

GainNetwork: TypeAlias = BandGains | LobeNet


class BandMethod(Method[GainNetwork]):
    """A gain for each direction and frequency. The network is told the pixel size and the view."""

    def init(self, key: jax.Array, shape: tuple[int, int]) -> Params:
        # No weight depends on the size of the images, and one pixel compiles soonest.
        return self.network.init(
            key, jnp.zeros((1, 1, 1)), self.domain.training_view().array()[None], self.domain.pixel
        )

    @staticmethod
    def predict(
        network: GainNetwork, pixel: Pixel, params: Params, batch: Batch
    ) -> Inexact[jax.Array, "batch z x"]:
        return network.apply(params, batch["input"], batch["view"], pixel, True)  # type: ignore[return-value]

    def enhance(
        self, params: Params, frames: Inexact[jax.Array, "*frame z x"], acquisition: Acquisition, grid: Grid
    ) -> Inexact[jax.Array, "*frame z x"]:
        pixel, view = self.domain.pixel_of(acquisition, grid), self.domain.view_of(acquisition, grid)
        return _enhance_frames(self.network, pixel, params, frames, view.array())

    def fewest_pixels(self, analytic: bool) -> tuple[float, float]:
        return self.domain.fewest_pixels((3 if analytic else 6, 2))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _enhance_frames(
    network: GainNetwork,
    pixel: Pixel,
    params: Params,
    frames: Inexact[jax.Array, "*frame z x"],
    view: Float[jax.Array, " field"],
) -> Inexact[jax.Array, "*frame z x"]:
    def enhance_frame(frame: jax.Array, params: Params, view: jax.Array) -> jax.Array:
        output = network.apply(params, frame[None], view[None], pixel)[0]
        return jnp.where(frame == 0, 0, output)  # The filters' tails must not draw where nothing was heard.

    return map_frames(enhance_frame, frames, params, view, pixels=math.prod(frames.shape[-2:]))
