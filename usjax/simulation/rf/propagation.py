"""Single scattering in two dimensions, summed over the scatterers at each frequency.

Lengths are in wavelengths and wavenumbers in cycles per wavelength. An element of width w, driven at
wavenumber k, makes the field h = √(ik / r) · cos φ · sinc(k w sin φ) · exp(−2πi k r), and hears with the
same h. So it records Σ reflectivity · (Σ drive · h) · h, summed over scatterers and firing elements.
`angular_spectrum` gives the same sum from plane waves.
"""

import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float

from usjax._core.numerics import phasor
from usjax._core.platforms import by_platform
from usjax._core.sharding import varying_like
from usjax._core.units import Values

Spectra: TypeAlias = Complex[Array, "bin transmit element"]

CPU_SCATTERERS = 512
"""At a time. Their field at one frequency stays in a core's cache."""
ACCELERATOR_VALUES = 2**27
"""Complex values at a time, over all frequencies: 1 GB, if they are stored."""


@jax.jit
def direct(
    drive: Spectra,
    wavenumbers: Float[Values, " bin"],
    points: Float[Values, "point 2"],
    reflectivity: Float[Values, " point"],
    positions: Float[Values, "element 2"],
    normals: Float[Values, "element 2"],
    width: Float[Values, ""],
) -> Spectra:
    """The sum as it is written, for any array. Its cost is scatterers × elements × frequencies."""

    def summed(size: int, over_frequencies: Callable[..., Array]) -> Array:
        @jax.checkpoint
        def add_chunk(total: Array, chunk: tuple[Array, Array]) -> tuple[Array, None]:
            field_at, strengths = _element_fields(chunk[0], positions, normals, width), chunk[1][None]

            def echoes(inputs: tuple[Array, Array]) -> Array:
                k, weights = inputs
                field = field_at(k)
                scattered = strengths * jnp.matmul(weights, field, precision="highest")
                return 1j / k * jnp.matmul(scattered, field.T, precision="highest")

            return total + over_frequencies(echoes, (wavenumbers, drive)), None

        padding = -len(points) % size
        places = jnp.pad(points, [(0, padding), (0, 0)]).reshape(-1, size, 2)
        chunks = places, jnp.pad(reflectivity, (0, padding)).reshape(-1, size)
        return jax.lax.scan(add_chunk, varying_like(jnp.zeros_like(drive), chunks), chunks)[0]

    def on_cpu() -> Array:
        return summed(min(CPU_SCATTERERS, len(points)), jax.lax.map)

    def on_accelerator() -> Array:
        bins, transmits, elements = drive.shape
        chunks = math.ceil(len(points) * bins * (elements + transmits) / ACCELERATOR_VALUES)
        return summed(math.ceil(len(points) / chunks), lambda echoes, each: jax.vmap(echoes)(each))

    return by_platform(cpu=on_cpu, accelerator=on_accelerator)


def _element_fields(
    points: Float[Array, "point 2"],
    positions: Float[Values, "element 2"],
    normals: Float[Values, "element 2"],
    width: Float[Values, ""],
) -> Callable[[Float[Array, ""]], Complex[Array, "element point"]]:
    """The function from k to h · √(k / i). What does not depend on k is worked out once, as `scale`."""
    x, z = (points[None, :, axis] - positions[:, axis, None] for axis in (0, 1))
    distance = jnp.sqrt(x**2 + z**2 + 1e-12)
    sine = jnp.abs(x * normals[:, 1:] - z * normals[:, :1]) / distance + 1e-6
    cosine = jnp.maximum(x * normals[:, :1] + z * normals[:, 1:], 0) / distance
    scale = cosine / (jnp.sqrt(jnp.maximum(distance, 0.25)) * jnp.pi * width * sine)
    return lambda k: scale * phasor(k * width * sine / 2).imag * phasor(-k * distance)
