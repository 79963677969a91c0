"""Telling blood from echoes that leak in from elsewhere, by their mean wavenumber.

A pixel's own blood fills the pulse's band. A grating lobe comes from the high end of the band, as do the
tissue echoes that pass a clutter filter. So their mean wavenumber is longer than the blood's.

Its direction is no evidence: where only some of the waves insonify a vessel, it points off the beam too.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax.doppler.autocorrelation import Autocorrelation, Widths, broadly_smoothed
from usjax.doppler.color import phase
from usjax.doppler.lobes import AROUND, NEAR, STRONGEST_LOBE
from usjax.doppler.wavenumbers import length_along

_SURELY_BLOOD, _SURELY_STRAY = 0.1, 0.18
"""How much longer the wavenumber is than the blood's, as a share of `4π / λ`."""
_NEAR_WEIGHT = 1.5
_FILTER_BIAS = 0.1
"""By this much a clutter filter can lengthen the wavenumber of slow flow, as it takes the low band."""
_NOISE, _SIGNAL = 0.25, 0.4
"""Of `|R(1)| / R(0)`. Noise has no wavenumber, and is left as it is."""
_LEAST_SHARE = 0.03
_REFERENCE = 0.3
"""Flow with this share of the strongest power shows what the wavenumber of blood is."""


def true_share(
    blood: Autocorrelation,
    found: Float[Array, "z x 2"],
    beams: Float[Array, "z x 2"],
    cutoff: Float[Array, ""],
    wavelength: Widths,
) -> Float[Array, "z x"]:
    """How much of each pixel's power is its own. It is exactly 1 unless its wavenumber is too long.

    Args:
        blood: After the clutter filter.
        found, beams: The wavenumbers that were measured in it, and those that the geometry gives.
        cutoff: The filter's, in Nyquist limits.
        wavelength: In rows and in columns.
    """
    near, around = ((width * wavelength[0], width * wavelength[1]) for width in (NEAR, AROUND))
    top = jnp.maximum(blood.power.max(), jnp.finfo(blood.power.dtype).tiny)
    power, paired, real, imaginary = broadly_smoothed(
        jnp.stack([blood.power, blood.paired, blood.lagged.real, blood.lagged.imag]) / top, near
    )
    lagged, is_strong = real + 1j * imaginary, power > STRONGEST_LOBE * power.max()
    excess = _excess(found, beams, power)
    # Without the ceiling, a strong vessel would outweigh the stray echoes far around it.
    weights = jnp.minimum(blood.power / top, STRONGEST_LOBE / 2 * power.max())
    bias = jnp.where(abs(phase(lagged)) / jnp.pi < cutoff, _FILTER_BIAS, 0)

    def longer(widths: Widths) -> Float[Array, "z x"]:
        total, weighted = broadly_smoothed(jnp.stack([weights, weights * excess]), widths)
        return weighted / jnp.where(total > 0, total, 1) - bias

    # The narrow mean spares a thin vessel within a lobe, and the wide one spares speckle's chance values.
    lost = _ramp(jnp.minimum(_NEAR_WEIGHT * longer(near), longer(around)), _SURELY_BLOOD, _SURELY_STRAY)
    lost *= _ramp(abs(lagged) / jnp.where(paired > 0, paired, 1), _NOISE, _SIGNAL)
    return 1 - (1 - _LEAST_SHARE) * jnp.where(is_strong, 0, lost)


def _excess(
    found: Float[Array, "z x 2"], beams: Float[Array, "z x 2"], power: Float[Array, "z x"]
) -> Float[Array, "z x"]:
    """Along each beam, over the blood's wavenumber.

    Attenuation shortens that with depth. So it is taken from the strongest flow down to each row, or the
    strongest of all, or the geometry: whichever is longest.
    """
    along = length_along(found, beams, longest=jnp.inf) - length_along(beams, beams)
    weights = jnp.where(power > _REFERENCE * jax.lax.cummax(power.max(axis=1))[:, None], power, 0)
    total, weighted = jnp.cumsum(jnp.stack([weights, weights * along]).sum(axis=2), axis=1)
    so_far = weighted / jnp.where(total > 0, total, 1)
    return along - jnp.maximum(so_far, jnp.maximum(so_far[-1], 0))[:, None]


def _ramp(values: Float[Array, "z x"], low: float, high: float) -> Float[Array, "z x"]:
    return jnp.clip((values - low) / (high - low), 0, 1)
