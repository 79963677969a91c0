"""A linear scattering simulator: the transpose of beamforming, after the probe's pulse."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Inexact

from usjax.acquisition import Acquisition
from usjax.beamforming import Plan, beamform, plan
from usjax.pytree import is_concrete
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
    how = (
        plan(acquisition, phantom.grid, samples, method=method)
        if is_concrete(acquisition, phantom.grid)
        else None
    )
    return _simulate(phantom, acquisition, samples, how, key, noise_db)


@functools.partial(jax.jit, static_argnames="samples")
def _simulate(
    phantom: Phantom,
    acquisition: Acquisition,
    samples: int,
    how: Plan | None,
    key: Array | None,
    noise_db: Any,
) -> Inexact[Array, "transmit element sample"]:
    dtype = float if acquisition.demodulation_frequency is None else complex
    silence = jnp.zeros((len(acquisition.transmits), acquisition.probe.elements, samples), dtype)
    _, transpose = jax.vjp(
        lambda data: beamform(data, acquisition, phantom.grid, analytic=False, plan=how), silence
    )
    echoes = pulse_filter(transpose(phantom.reflectivity)[0].conj(), acquisition)
    if key is None or noise_db is None:
        return echoes
    noise = pulse_filter(jax.random.normal(key, echoes.shape, echoes.dtype), acquisition)
    return echoes + noise * 10 ** (noise_db / 20) * jnp.linalg.norm(echoes) / jnp.linalg.norm(noise)
