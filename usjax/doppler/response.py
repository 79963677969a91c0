"""What a clutter filter does to steady flow and to noise, from its response to tones.

The tones are evenly spread from minus the Nyquist limit to just under it, so together they are white noise.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Inexact

from usjax._core.arguments import Number
from usjax.doppler import ensembles
from usjax.doppler.autocorrelation import Autocorrelation, Widths, autocorrelation, smoothed
from usjax.doppler.color import phase


def response(matrix: Inexact[Array, "frame frame"]) -> Autocorrelation:
    """The autocorrelation of each tone after the filter."""
    count = 2 * max(len(matrix), 256)
    halves = jnp.outer(jnp.arange(len(matrix)), 2 * jnp.arange(count) - count) % (2 * count)
    return ensembles.of_transformed(autocorrelation, matrix, jnp.exp(1j * jnp.pi * halves / count))


def unbiased(shifts: Float[Array, "*pixel"], tones: Autocorrelation) -> Float[Array, "*pixel"]:
    """The shifts, in Nyquist limits, of the steady flows that read as `shifts` after the filter.

    A short ensemble cannot part slow flow from the tissue cleanly, and what the filter leaves of it swings
    faster than it did.
    """
    count, notch = len(tones.power), jnp.argmin(tones.power)
    places = notch + jnp.arange(1, count)  # Once round, from one side of the notch to the other.
    true, start = 2 * places / count - 1, 2 * notch / count - 1
    read = true + phase(tones.lagged[places % count] * jnp.exp(-1j * jnp.pi * true)) / jnp.pi
    # Deep in the notch the reading turns back. The tone that passes more strongly is the likelier.
    rising = [jax.lax.cummin(read[: count // 2], reverse=True), jax.lax.cummax(read[count // 2 :])]
    read, true = (jnp.concatenate([start[None], *middle, start[None] + 2]) for middle in (rising, [true]))
    found = jnp.interp((shifts - start) % 2 + start, jnp.clip(jax.lax.cummax(read), start, start + 2), true)
    return (found + 1) % 2 - 1


def cutoff(tones: Autocorrelation, runs: Number) -> Float[Array, ""]:
    """In Nyquist limits, the fastest flow that loses half its power. `tones` is a sum over the `runs`."""
    shifts = np.linspace(-1, 1, len(tones.power), endpoint=False)
    return jnp.max(jnp.where(tones.power < runs / 2, abs(shifts), 0))


def has_flow(
    blood: Autocorrelation, tones: Autocorrelation, frames: Number, widths: Widths
) -> Bool[Array, ""]:
    """Whether any region's R(1) / R(0) differs from that of filtered noise by more than chance.

    Args:
        blood, tones: Summed over the same runs.
        frames: In each run.
        widths: Of the regions, which must hold about ten speckles.
    """
    noise, looks = tones.lagged.sum() / tones.paired.sum(), frames * tones.power.mean()
    excess = abs(smoothed(blood.lagged - noise * blood.paired, widths))
    return jnp.any(excess > (0.15 + looks**-0.5) * smoothed(blood.paired, widths))
