"""Networks as a user would write them."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp


class Net(nn.Module):
    """It halves its images, so their sides must be even."""

    features: int = 2
    activation: Callable = nn.relu

    @nn.compact
    def __call__(self, images, train=False):
        x = nn.Conv(self.features, (2, 2), strides=2, use_bias=False)(images[..., None])
        x = self.activation(nn.BatchNorm(use_running_average=not train, momentum=0.5)(x))
        x = nn.Dropout(0.1, deterministic=not train)(x)
        return images + nn.Dense(1)(x)[..., 0].repeat(2, axis=1).repeat(2, axis=2)


class Gain(nn.Module):
    """Simple enough to follow by hand, with a running mean and variance, a counter and a constant."""

    @nn.compact
    def __call__(self, images, train=False):
        calls = self.variable("counters", "calls/seen", lambda: jnp.zeros((), jnp.int32))
        weight = self.variable("constants", "weight", lambda: jnp.float32(0.1))
        if train:
            calls.value += 1
        x = self.param("gain", lambda key: jnp.float32(2)) * images[..., None]
        norm = nn.BatchNorm(use_running_average=not train, momentum=0.9, axis_name="theirs", name="norm")
        return (x + weight.value * norm(x))[..., 0]


class Dropping(nn.Module):
    sizes: list

    @nn.compact
    def __call__(self, images, train=False):
        return self.param("gain", nn.initializers.ones, ()) * nn.Dropout(0.5, deterministic=not train)(images)


class WithChannel(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        return nn.Dense(1)(images[..., None])


class AlwaysTraining(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        return nn.BatchNorm(use_running_average=False)(images[..., None])[..., 0]


class OneWidth(nn.Module):
    @nn.compact
    def __call__(self, images, train=False):
        return nn.Dense(images.shape[-1])(images)


class Weightless(nn.Module):
    def __call__(self, images, train=False):
        return images
