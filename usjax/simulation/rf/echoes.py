"""`simulate`: channel data from a phantom."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float, Inexact

from usjax._core.arguments import Number, instance, whole
from usjax._core.limits import MAX_SAMPLES
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition, check_acquisition
from usjax.beamforming import measurement
from usjax.beamforming.compounding import fan_rays, listened_to
from usjax.geometry import DivergingWaves, PlaneWaves
from usjax.signal import pulse_filter, time_gain
from usjax.simulation.rf.phantoms import Phantom
from usjax.simulation.rf.physics import Physics
from usjax.simulation.rf.scanning import record, scatter


def simulate(
    phantom: Phantom,
    acquisition: Acquisition,
    samples: int,
    *,
    physics: Physics | None = None,
    key: Array | None = None,
    noise_db: float | None = None,
    method: str = "auto",
) -> Inexact[Array, "transmit element sample"]:
    """The channel data that `acquisition` would record from `phantom`: RF, band-pass sampled or IQ.

    Args:
        phantom: The scatterers.
        acquisition: The probe, waves and sampling.
        samples: The length of the record.
        physics: With it, each element radiates a spreading wave, with the attenuation, aberration and other
            effects that it sets. Without it, the model is the transpose of beamforming: each scatterer
            returns a Gaussian pulse, scaled by its reflectivity, the element's directivity and the transmit
            beam's amplitude. Plane or diverging waves that sweep a sector each reach only their part of it.
        key: For the noise.
        noise_db: The level of noise in the probe's band, relative to the echoes' RMS before any TGC.
        method: "das" sums over scatterers, "spectral" over plane waves, and "auto" picks the faster.
            With `physics`, "quick" is "spectral" in half the time, with stray echoes at about −20 dB.
    """
    instance("phantom", phantom, Phantom, "a Phantom, such as point_phantom(points)")
    check_acquisition(acquisition)
    instance("physics", physics, Physics | None, "a Physics or None")
    samples = whole(
        "samples", samples, 1, MAX_SAMPLES // (len(acquisition.transmits) * acquisition.probe.elements)
    )
    if noise_db is not None and key is None:
        raise ValueError("noise needs a random key: pass key=jax.random.key(seed)")
    if noise_db is not None and is_concrete(noise_db) and not abs(noise_db) <= 300:
        raise ValueError(f"noise_db must lie between -300 and 300 dB, not {noise_db}")
    if physics is None:
        echoes = _ideal(phantom, acquisition, samples, method)
    else:
        echoes = record(
            scatter(phantom, acquisition, samples, physics, method), acquisition, samples, physics
        )
    return amplify(echoes, acquisition, key, noise_db, physics.time_gain if physics else 0.0)


def _ideal(
    phantom: Phantom, acquisition: Acquisition, samples: int, method: str
) -> Inexact[Array, "transmit element sample"]:
    """The transpose of beamforming, with edges to the waves wherever an F-number makes up for them."""
    model = measurement(acquisition, phantom.grid, samples, method=method)
    waves, is_sector = acquisition.transmits, acquisition.aperture_follows_beam
    is_fan = isinstance(waves, PlaneWaves | DivergingWaves) and len(waves) > 1
    if not is_fan or (is_concrete(is_sector) and not is_sector):
        return model.forward(phantom.reflectivity)
    coverage = _coverage(acquisition, jnp.asarray(phantom.grid.points()).reshape(-1, 2))
    coverage = jnp.where(is_sector, coverage, 1).reshape(-1, *phantom.grid.shape)
    echoes = [
        dataclasses.replace(model, acquisition=acquisition.select(wave)).forward(
            phantom.reflectivity * coverage[wave]
        )
        for wave in range(len(waves))
    ]
    return jnp.concatenate(echoes, axis=-3)


@jax.jit
def _coverage(acquisition: Acquisition, points: Float[Array, "point 2"]) -> Float[Array, "transmit point"]:
    """1 between the rays from the ends of a flat array."""
    return jnp.asarray(fan_rays(acquisition).beam(points, acquisition.wavelength).coverage())


def amplify(
    echoes: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    key: Array | None,
    noise_db: float | None,
    attenuation: float,
) -> Inexact[Array, "transmit element sample"]:
    """Add the electronics' noise, and then the time-gain compensation (TGC) that undoes `attenuation`."""
    echoes = listened_to(echoes, acquisition)
    echoes = echoes if noise_db is None else _add_noise(echoes, acquisition, key, noise_db)
    return jax.jit(time_gain)(echoes, acquisition, attenuation) if attenuation else echoes


@jax.jit
def _add_noise(echoes: Array, acquisition: Acquisition, key: Array, noise_db: Number) -> Array:
    noise = pulse_filter(jax.random.normal(key, echoes.shape, echoes.dtype), acquisition)
    noise = listened_to(noise, acquisition)
    return echoes + noise * 10 ** (noise_db / 20) * jnp.linalg.norm(echoes) / jnp.linalg.norm(noise)
