"""Taking a stack of images through a network, whatever the platform and however they are sharded."""

import functools
import math
from collections.abc import Callable

import jax
from jax import Array
from jaxtyping import Inexact

from usjax._core.batches import map_in_groups
from usjax._core.platforms import by_platform
from usjax._core.sharding import on_each_device

PIXELS_AT_ONCE = 2**22
"""On an accelerator. The paper's U-Net needs about 1.5 GB for them, and the band gains a tenth of that."""


def map_frames(
    function: Callable[..., Array], images: Inexact[Array, "*frame z x"], *shared: object, pixels: int
) -> Inexact[Array, "*frame z x"]:
    """`function(frame, *shared)` for each frame, on the device that holds it. Call it under `jit`.

    A CPU takes one frame at a time, which then stays in its cache. An accelerator takes as many as have
    `PIXELS_AT_ONCE` between them, where the network sees `pixels` in each.
    """

    def on_device(images: Array, *shared: object) -> Array:
        frames = images.reshape(math.prod(images.shape[:-2]), *images.shape[-2:])
        if len(frames) <= 1:
            return jax.lax.map(lambda frame: function(frame, *shared), frames).reshape(images.shape)
        # Traced once, and not again for each platform.
        traced, constants = jax.closure_convert(jax.jit(lambda frame: function(frame, *shared)), frames[0])

        def enhance(frame: Array) -> Array:
            return traced(frame, *constants)

        singly = functools.partial(jax.lax.map, enhance)
        together = functools.partial(map_in_groups, enhance, most=PIXELS_AT_ONCE // pixels)
        return by_platform(frames, cpu=singly, accelerator=together).reshape(images.shape)

    return on_each_device(on_device, images, *shared, axes=images.ndim - 2)
