"""A user's own network: its settings, and training it with state and dropout."""

import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import ClassVar

import flax
import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.linen.module import InterceptorContext

from usjax._core.settings import Settings
from usjax.enhancement import Method, Network, open_enhancer
from usjax.enhancement.networks import one_line
from usjax.enhancement.own_network import OwnNetwork, streams
from usjax.io.locations import Location
from usjax.io.models import MODEL_FILE, Enhancer, Setup, load_enhancer, save_enhancer
from usjax.training.interface import Arrays, Params, Source
from usjax.training.settings import RunSettings
from usjax.training.tasks.enhancer import EnhancerTask, LossFunction
from usjax.training.tasks.unet import Config

RESPONSE_SHAPE = (32, 32)


class OwnOptions(Settings, frozen=True, extra="allow"):
    """The network's `name`, as `module:Class`, and each of its fields."""

    name: str = "module:Class"


class OwnConfig(Config, frozen=True):
    """The settings of a run of your own network: the U-Net's, with the network's fields as `model`."""

    search_space: ClassVar[Mapping[str, object]] = RunSettings.search_space

    model: OwnOptions = OwnOptions()  # type: ignore[assignment]


class OwnNetworkTask(EnhancerTask):
    """Train a Flax module, `network(images (batch, z, x), train)`, in the U-Net's place.

    It may draw random numbers, and keep state in collections other than `params`. Each `nn.BatchNorm` takes
    its statistics over all devices.
    """

    network: OwnNetwork

    def __init__(
        self,
        config: Config,
        examples: Source,
        setup: Setup | None = None,
        *,
        network: Network | None,
        loss: LossFunction | None = None,
    ) -> None:
        self._given = network
        super().__init__(config, examples, setup, loss=loss)
        self._crop = self.prepare(examples[0], np.random.default_rng(0))["input"].shape
        self._takes_examples_singly = self._try_out(np.shape(examples[0]["input"]))

    def _open(self, model: Enhancer) -> Method:
        return open_enhancer(model, self._given)

    def init(self, key: jax.Array) -> Params:
        return self.method.init(key, self._crop)

    def export(self, params: Params, workdir: Path) -> None:
        try:
            response = self.network.response(params, RESPONSE_SHAPE)
        except ValueError:  # It takes only the size that it was trained on.
            response = self.network.response(params, self._crop)
        save_enhancer(workdir, dataclasses.replace(self.method.model, params=params, response=response))

    def check_model(self, workdir: Location) -> None:
        if (workdir / MODEL_FILE).exists():
            self._open(load_enhancer(workdir))

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        return self.loss_and_state(params, batch, keys, None)[0]

    def loss_and_state(
        self, params: Params, batch: Arrays, keys: jax.Array, axis: str | None
    ) -> tuple[jax.Array, Params]:
        def run(images: jax.Array, key: jax.Array) -> tuple[jax.Array, Params]:
            return self.network.run(params, images, train=True, rngs=streams(key))

        if self._takes_examples_singly:  # Each then has its own dropout, whatever device it is on.
            return self.loss_of(jax.vmap(run)(batch["input"][:, None], keys)[0][:, 0], batch), {}
        with _batch_norm_over(axis):
            prediction, state = run(batch["input"], keys[0])
        return self.loss_of(prediction, batch), state

    def _try_out(self, whole: tuple[int, ...]) -> bool:
        """Refuse a network that cannot be trained. Return whether it draws at random and has no state."""
        name, variables = self.architecture["name"], jax.eval_shape(self.init, jax.random.key(0))
        if "params" not in variables:
            raise ValueError(f"{name} has no parameters to train")
        kept = {collection: each for collection, each in variables.items() if collection != "params"}

        def state_after(shape: tuple[int, ...], train: bool, rngs: Mapping[str, jax.Array]) -> Params:
            def run(variables: Params) -> Params:
                return self.network.run(variables, jnp.zeros((2, *shape)), train=train, rngs=rngs)[1]

            return jax.eval_shape(run, variables)

        try:
            with _batch_norm_over(None):
                state_after(whole, False, streams(jax.random.key(0)))
                state = state_after(self._crop, True, streams(jax.random.key(0)))
        except flax.errors.FlaxError as error:
            raise ValueError(
                f"{name} must change its state only when train=True: {one_line(error)}"
            ) from error
        if jax.tree.map(np.shape, state) != jax.tree.map(np.shape, kept):
            raise ValueError(f"{name} must keep the shapes of its {' and '.join(kept)} from step to step")
        if kept:
            return False
        try:
            state_after(self._crop, True, {})
        except flax.errors.InvalidRngError:
            return True
        return False


def _batch_norm_over(axis: str | None) -> contextlib.AbstractContextManager[None]:
    """Within this block, every `nn.BatchNorm` averages over the devices of `axis`, whatever its own is."""

    def intercept(
        call: Callable[..., object], arguments: tuple, keywords: dict, context: InterceptorContext
    ) -> object:
        if isinstance(context.module, nn.BatchNorm):
            object.__setattr__(context.module, "axis_name", axis)  # On the copy that Flax has bound.
        return call(*arguments, **keywords)

    return nn.intercept_methods(intercept)
