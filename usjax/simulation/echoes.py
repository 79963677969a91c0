"""A linear scattering simulator: the transpose of beamforming, after the probe's pulse."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Inexact

from usjax.acquisition import Acquisition
from usjax.beamforming import measurement
from usjax.signal import pulse_filter
from usjax.simulation.phantoms import Phantom


def simulate(
    phantom: Phantom,
    acquisition: Acquisition,
    samples: int,
    *,
    key: Array | None = None,
    noise_db: float | None = None,
    method: str = "auto",
) -> Inexact[Array, "transmit element sample"]:
    """The channel data that `acquisition` would record from `phantom`: RF, band-pass sampled or IQ.

    Each scatterer returns a Gaussian pulse of the probe's bandwidth, with a peak of its reflectivity times
    the element's directivity. That gives speckle, side lobes and grating lobes.

    Args:
        phantom: The scatterers.
        acquisition: The probe, waves and sampling.
        samples: The length of the record.
        key: For the noise.
        noise_db: The level of noise in the probe's band, relative to the echoes' RMS. By default, none.
        method: As in `beamform`.
    """
    if noise_db is not None and key is None:
        raise ValueError("noise needs a random key: pass key=jax.random.key(seed)")
    echoes = measurement(acquisition, phantom.grid, samples, method=method).forward(phantom.reflectivity)
    return echoes if noise_db is None else _add_noise(echoes, acquisition, key, noise_db)


@jax.jit
def _add_noise(echoes: Array, acquisition: Acquisition, key: Array, noise_db: Any) -> Array:
    noise = pulse_filter(jax.random.normal(key, echoes.shape, echoes.dtype), acquisition)
    return echoes + noise * 10 ** (noise_db / 20) * jnp.linalg.norm(echoes) / jnp.linalg.norm(noise)
