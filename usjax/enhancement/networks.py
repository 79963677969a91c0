"""The networks that an enhancer may be."""

from collections.abc import Mapping
from typing import Any, TypeAlias

import flax.linen as nn
import jax

from usjax.models import BandGains, UNet

Params: TypeAlias = Mapping[str, Any]
"""A network's Flax variables."""
NETWORKS = {"bands": BandGains, "unet": UNet}


def build_network(architecture: Mapping[str, Any]) -> nn.Module:
    options = dict(architecture)
    if (name := options.pop("name")) not in NETWORKS:
        raise ValueError(f"the model's network, {name!r}, is newer than this usjax: upgrade it")
    return NETWORKS[name](**options)


def predict(
    network: nn.Module, pixel: tuple[float, float], params: Any, batch: Mapping[str, Any]
) -> jax.Array:
    """The output for a dataset's examples: analytic images from band gains, and RF from a U-Net."""
    extra = (batch["view"], pixel, True) if isinstance(network, BandGains) else ()
    return network.apply(params, batch["input"], *extra)  # type: ignore[return-value]
