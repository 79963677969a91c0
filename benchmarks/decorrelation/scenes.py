"""Pairs of one plane wave and the compound of 87, under more and more motion and noise."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy import special

import usjax
from tfds_builders.simulated_rf import STREAMS, Simulation, simulated
from usjax._core.numerics import fast_length
from usjax._core.platforms import on_platform_of
from usjax.pairs.images import mean_maps
from usjax.simulation.rf.echoes import amplify

PULSE_REPETITION_FREQUENCY = 9e3
"""The paper's, in hertz."""
TILE = (32, 16)
"""The pixels over which a correlation is taken: 4 λ each way."""

Channels = Float[Array | np.ndarray, "transmit element sample"]
Pairs = Float[Array, "level scene 2 z x"]
"""The input, and then the target."""


class Level(NamedTuple):
    """The paper's two causes of decorrelation.

    Attributes:
        speed: The RMS over scenes of the tissue's axial velocity, in m/s.
        noise_db: Against the echoes' RMS. It is new for each wave, as the paper takes multiple scattering
            to be. The simulator's own noise, at −40 dB, is always there.
    """

    speed: float
    noise_db: float


LEVELS = (Level(0, -100), Level(2e-3, -12), Level(3.5e-3, -6), Level(5e-3, -2), Level(8e-3, 2))
IN_VIVO = 3
"""The level most like the paper's test set, whose inputs are 8.7 dB brighter than their targets, and whose
MSLAE images are 9.5 dB darker."""


def normalized_pairs(settings: Simulation) -> tuple[Pairs, Pairs]:
    """The training and test pairs. As in the paper, the maps come from a still phantom of even speckle."""
    speckle = _scenes(settings, "maps", settings.speckle_frames, LEVELS[:1])[0]
    maps = mean_maps(lambda: speckle, (), settings.grid())
    train = _scenes(settings, "train", settings.train, LEVELS) / maps
    test = _scenes(settings, "test", settings.test, LEVELS) / maps
    return jax.device_put((train, test))


def firing_times(angles: Float[np.ndarray, " transmit"]) -> Float[np.ndarray, " transmit"]:
    """Seconds from the 0° wave, in an alternating sequence: from the steepest angles in to 0°.

    >>> (firing_times(np.array([-2.0, -1, 0, 1, 2])) * PULSE_REPETITION_FREQUENCY).round().tolist()
    [-4.0, -2.0, 0.0, -1.0, -3.0]
    """
    place = np.lexsort((angles, -np.abs(angles))).argsort()
    return (place - place.max()) / PULSE_REPETITION_FREQUENCY


def moved(channels: Channels, acquisition: usjax.Acquisition, depths: Float[Array, " transmit"]) -> Channels:
    """The echoes of plane waves, had the whole scene lain so much deeper for each.

    Each plane wave that comes back is delayed by its longer way down and up. The simulator's own `motion`
    would take a whole simulation for each transmit, at each level.
    """
    _, elements, samples = channels.shape
    padded = fast_length(elements + 16), fast_length(samples + 32)
    k = np.fft.rfftfreq(padded[1], 1 / acquisition.sampling_frequency)[None] / float(acquisition.sound_speed)
    across = np.fft.fftfreq(padded[0], float(acquisition.probe.pitch))[:, None]
    up = jnp.sqrt(np.maximum(k**2 - across**2, 0))[None]
    down = jnp.cos(acquisition.transmits.angles)[:, None, None] * k[None]
    delay = jnp.exp(-2j * np.pi * (down + up) * depths[:, None, None])
    return jnp.fft.irfft2(jnp.fft.rfft2(channels, padded) * delay, padded)[:, :elements, :samples]


def rf_correlation(pairs: Float[np.ndarray, "scene 2 z x"]) -> float:
    """The mean over tiles of the input's correlation with the target, so that no bright echo dominates."""
    (rows, columns), (height, width) = np.array(pairs.shape[-2:]) // TILE, TILE
    tiles = pairs[..., : rows * height, : columns * width].reshape(-1, 2, rows, height, columns, width)
    product, powers = (tiles[:, 0] * tiles[:, 1]).sum((-3, -1)), (tiles**2).sum((-3, -1))
    return float(np.mean(product / np.sqrt(powers.prod(axis=1))))


def _scenes(
    settings: Simulation, stream: str, count: int, levels: Sequence[Level]
) -> Float[np.ndarray, "level scene 2 z x"]:
    """Every level has the same tissues and draws of noise. Velocities are even quantiles of a Gaussian."""
    pair, scenes = _pair_former(settings), []
    for index, velocity in enumerate(special.ndtri((np.arange(count) + 0.5) / count).tolist()):
        channels = jax.device_put(simulated(settings, stream, index)[0])
        seed = index * len(STREAMS) + STREAMS.index(stream)
        with on_platform_of(channels):
            # One at a time: XLA's CPU threads can deadlock when several programs take FFTs at once.
            scenes.append([np.asarray(pair(channels, velocity * v, float(db), seed)) for v, db in levels])
    return np.stack(scenes, axis=1)


@functools.cache
def _pair_former(settings: Simulation) -> jax.stages.Wrapped:
    acquisition, grid, middle = settings.acquisition(), settings.grid(), settings.waves // 2
    times, straight = firing_times(np.asarray(acquisition.transmits.angles)), acquisition.select(middle)

    @jax.jit
    def pair(channels: Channels, velocity: Array, noise_db: Array, seed: Array) -> Float[Array, "2 z x"]:
        echoes = moved(channels, acquisition, velocity * times)
        echoes = amplify(echoes, acquisition, jax.random.key(seed), noise_db, attenuation=0)
        one = usjax.beamform(echoes[middle : middle + 1], straight, grid)
        return jnp.stack([one, usjax.beamform(echoes, acquisition, grid)])

    return pair
