"""Running a user's Flax module, `module(images, train=False)`, on images of any size."""

import dataclasses
import functools
from collections.abc import Mapping

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from usjax._core.units import Values
from usjax.enhancement.interface import Params
from usjax.enhancement.networks import name_of, one_line

MULTIPLES = (1, 2, 4, 8, 16, 32, 64, 128)
"""A network that halves its images gives their shape back only if the sides divide by one of these."""


@dataclasses.dataclass(frozen=True)
class OwnNetwork:
    """A user's module. If it cannot take images of their size, they are padded with zeros until it can."""

    module: nn.Module

    def __hash__(self) -> int:
        return hash(type(self.module))  # A module with a list among its fields has no hash of its own.

    def init(self, key: jax.Array, images: Float[Values, "batch z x"]) -> Params:
        padded = _padded(images, _fitted(self, images.shape[1:])[0])
        return nn.unbox(self.module.init(streams(key), padded, train=False))

    def apply(self, variables: Params, images: Float[Values, "batch z x"]) -> Float[jax.Array, "batch z x"]:
        """The output outside training. A module that draws random numbers there always gets the same."""
        return self.run(variables, images, train=False, rngs=streams(jax.random.key(0)))[0]

    def run(
        self,
        variables: Params,
        images: Float[Values, "batch z x"],
        *,
        train: bool,
        rngs: Mapping[str, jax.Array],
    ) -> tuple[Float[jax.Array, "batch z x"], Params]:
        """The output, and in training the new value of every collection but `params`."""
        _, rows, columns = images.shape
        shape, needed = _fitted(self, (rows, columns))
        if _shapes(variables) != _shapes(needed):
            raise ValueError(
                f"the weights do not fit {name_of(self.module)} on images of {rows} × {columns}: give the "
                "network as it was in training, with no layer whose size depends on the image's"
            )
        mutable = [name for name in variables if train and name != "params"]
        output, state = self.module.apply(
            variables, _padded(images, shape), train=train, rngs=dict(rngs), mutable=mutable
        )
        return output[:, :rows, :columns].astype(jnp.float32), state

    def response(self, variables: Params, shape: tuple[int, ...]) -> Float[np.ndarray, "z x"]:
        """Its output for a fixed image of noise, in full float32, to be stored with its weights."""
        with jax.ensure_compile_time_eval(), jax.default_matmul_precision("highest"):
            return np.asarray(_apply(self, variables, fixed_noise(1, *shape))[0])

    def check_unchanged(self, variables: Params, response: Float[np.ndarray, "z x"]) -> None:
        """Refuse a network whose output for the fixed image is no longer the stored `response`."""
        change = np.linalg.norm(self.response(variables, response.shape) - response)
        whole, correction = (np.linalg.norm(response - each) for each in (0, fixed_noise(*response.shape)))
        # Room for another platform's rounding, even of a network in bfloat16.
        if not change <= max(0.05 * min(whole, correction), 0.005 * whole):
            raise ValueError(
                f"{name_of(self.module)} gives another result than it did in training, so its code has "
                "changed. Give the class as it was, or train the new one in another workdir"
            )


_apply = jax.jit(OwnNetwork.apply, static_argnums=0)


def fixed_noise(*shape: int) -> Float[np.ndarray, "..."]:
    """Noise at the level of normalised speckle. Stored results depend on it, so it must never change."""
    return np.random.RandomState(0).standard_normal(shape).astype(np.float32)  # NumPy keeps this stream.


def streams(key: jax.Array) -> dict[str, jax.Array]:
    """Flax's random streams from one key. Flax falls back on `params` for a stream that is not among them."""
    return {"params": key, "dropout": jax.random.fold_in(key, 1)}


@functools.lru_cache(64)
def _fitted(network: OwnNetwork, shape: tuple[int, int]) -> tuple[tuple[int, int], Params]:
    """The least shape that holds `shape` and comes back unchanged, and the shapes of the variables for it."""
    faults: list[Exception] = []
    for rows, columns in dict.fromkeys(tuple(side + -side % each for side in shape) for each in MULTIPLES):
        images = jax.ShapeDtypeStruct((2, rows, columns), np.float32)
        try:
            output, variables = jax.eval_shape(
                lambda x: network.module.init_with_output(streams(jax.random.key(0)), x, train=False), images
            )
            if getattr(output, "shape", None) != images.shape:
                found = getattr(output, "shape", f"a {type(output).__name__}")
                raise ValueError(f"it gives {found} for {images.shape}")
            if not jnp.issubdtype(output.dtype, jnp.floating):
                raise TypeError(f"it gives {output.dtype}, not real numbers")
            return (rows, columns), nn.unbox(variables)
        except Exception as error:  # The user's code may raise anything.
            faults.append(error)
    raise ValueError(
        f"{name_of(network.module)} must take (images (batch, z, x), train=False) and give the same shape, "
        f"but {one_line(faults[0])}"
    ) from faults[0]


def _padded(images: Float[Values, "batch z x"], shape: tuple[int, int]) -> Float[jax.Array, "batch _ _"]:
    return jnp.pad(images, [(0, 0), (0, shape[0] - images.shape[1]), (0, shape[1] - images.shape[2])])


def _shapes(variables: Params) -> dict[str, tuple[int, ...]]:
    return {jax.tree_util.keystr(path): np.shape(leaf) for path, leaf in jax.tree.leaves_with_path(variables)}
