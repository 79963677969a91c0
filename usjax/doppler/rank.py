"""How many singular components of an ensemble are clutter.

In decibels, the singular values fall steeply through the tissue, and level off on the blood and again on the
noise. The rank is at the first of these knees. An ensemble with no tissue starts level, and has rank 0.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Float, Int

_TISSUE_SPEED, _FASTEST_TISSUE = 0.2, 0.45
"""In Nyquist limits: what tissue is taken to stay below, and the same where blood shows beneath it."""
_BLOOD_BELOW_DB, _BLOOD_ABOVE_NOISE_DB = 18.0, 10.0
_LEAST_CLUTTER_DB, _TERMS_APART_DB = 6.0, 8.0
_FLOOR = 1e-6
"""Singular values below this share of the first are float32's rounding."""


def choose_rank(
    values: Float[Array, " component"], vectors: Complex[Array, "frame component"]
) -> Int[Array, ""]:
    """The rank, from the falling singular values and their vectors along slow time."""
    frames = len(values)
    index = jnp.arange(frames)
    level = 20 * jnp.log10(jnp.maximum(values / jnp.where(values[0] > 0, values[0], 1), _FLOOR))
    steep = 2 + 16 / frames  # In decibels from one component to the next.

    # Blood, however slow, is a level run far below the tissue. Being faster, it has more components.
    signals = jnp.sum(level > level[-1 - frames // 8] + _BLOOD_ABOVE_NOISE_DB)
    is_level = -jnp.diff(level, append=level[-1:]) < steep
    is_blood = is_level & (level < -_BLOOD_BELOW_DB) & (index >= signals // 3) & (index + 1 < signals)

    # Fast components are not tissue either. A short ensemble cannot resolve low frequencies.
    speed = jnp.arccos(jnp.clip(jnp.sum(vectors[1:] * vectors[:-1].conj(), axis=0).real, -1, 1)) / jnp.pi
    limit = jnp.where(jnp.any(is_blood & (2 * index <= signals)), _FASTEST_TISSUE, _TISSUE_SPEED)
    is_fast = speed > limit + jnp.minimum(index + 1, 4) / (2 * frames)
    # The last terms of the tissue's motion swing quickly, but each is still far below the one before.
    is_fast &= ~((jnp.diff(level, prepend=level[:1]) < -_TERMS_APART_DB) & (level < -_BLOOD_BELOW_DB))

    # Up to the first of either, a component goes if that lowers what remains steeply enough. The middle of
    # the blood's run counts, since a few bright pixels can make a short shelf on the way down to it.
    is_past_middle = is_blood & (2 * jnp.cumsum(is_blood) >= jnp.sum(is_blood))
    last = jnp.argmax(is_past_middle | is_fast | (index == frames - 1))
    knee = jnp.argmin(jnp.where(index <= last, level + steep * index, jnp.inf))
    return jnp.where(level[knee] < -_LEAST_CLUTTER_DB, knee, 0)
