"""The RF image of one plane wave and the compound of many, with the maps that normalise them."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Num

from usjax.acquisition import Acquisition
from usjax.beamforming import beamform
from usjax.beamforming.processing import PLAIN, Processing
from usjax.enhancement import mean_level, straightest_wave
from usjax.geometry import Grid
from usjax.imaging import bmode
from usjax.io.pairs import IMAGES
from usjax.metrics.similarity import RANGE_DB
from usjax.normalization import normalization_map
from usjax.simulation import simulate, uniform_phantom


def form_pair(
    channels: Num[np.ndarray, "transmit element sample"],
    acquisition: Acquisition,
    grid: Grid,
    processing: Processing = PLAIN,
) -> Float[np.ndarray, "2 z x"]:
    """The RF image of the wave nearest 0°, and that of all the waves."""
    wave, traces = straightest_wave(acquisition), processing.filtered(channels, acquisition)
    form = functools.partial(beamform, grid=grid, f_number=processing.f_number, window=processing.window)
    one = form(traces[wave : wave + 1], acquisition.select(wave))
    return np.stack([np.asarray(image).real for image in (one, form(traces, acquisition))])


def mean_maps(
    speckle: Callable[[], Iterable[np.ndarray]], tissue: Iterable[np.ndarray], grid: Grid
) -> Float[np.ndarray, "2 z x"]:
    """The normalisation maps of the input and of the target.

    Args:
        speckle: Gives the pairs `(2, z, x)` of uniform speckle. It is called once for each map.
        tissue: Pairs for simulated speckle, which has no scanner's units. Both maps are scaled by the one
            gain that brings the median of these inputs to 0 dB.
    """
    maps = np.stack([normalization_map((pair[side] for pair in speckle()), grid) for side in range(2)])
    levels = [float(mean_level(pair[0] / maps[0])) for pair in tissue]
    return np.float32(10 ** (np.median(levels or 0) / 20)) * maps


def simulated_speckle(
    acquisition: Acquisition, grid: Grid, samples: int, frame: int
) -> tuple[Num[np.ndarray, "transmit element sample"], Acquisition]:
    """The channel data of uniform speckle number `frame`, with its acquisition."""
    key, _ = jax.random.split(jax.random.fold_in(jax.random.key(0), frame))
    return np.asarray(simulate(uniform_phantom(key, grid), acquisition, samples)), acquisition


def echogenicity(pair: Float[np.ndarray, "2 z x"]) -> dict[str, list[float]]:
    """The mean and variance of each image's B-mode in dB, over the range that evaluation uses."""
    return dict(zip(IMAGES, np.round(np.asarray(_moments(pair), float), 4).tolist(), strict=True))


@jax.jit
def _moments(pair: Float[jax.Array, "2 z x"]) -> Float[jax.Array, "2 2"]:
    levels = jnp.clip(bmode(pair, reference=1.0), *RANGE_DB)
    return jnp.stack([levels.mean((1, 2)), levels.var((1, 2))], axis=1)
