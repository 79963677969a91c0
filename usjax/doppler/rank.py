"""How many singular components of an ensemble are clutter.

In decibels, the singular values fall steeply through the tissue, and level off on the blood and again on the
noise. The rank is at the first of these knees. An ensemble with no tissue starts level, and has rank 0.

A short ensemble has too few components to level off, so there the blood is known by its Doppler shift.
"""

import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float, Int

_TISSUE_SPEED, _FASTEST_TISSUE = 0.2, 0.45
"""In Nyquist limits: what tissue is taken to stay below, and the same where blood shows beneath it."""
_SHIFTS_APART = 0.15
"""In Nyquist limits: a mean shift this far from the strongest component's belongs to another motion."""
_SHORT = 24
"""With more frames, the tissue's own components can have shifts that far apart."""
_LONE_SPEED, _LONE_SPREAD, _NOISE_SPREAD_DB = 0.1, 0.06, 3.0
"""The least shift of flow that is alone in view, its spread, and how level the noise's components lie."""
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
    lagged = jnp.sum(vectors[1:] * vectors[:-1].conj(), axis=0)
    speed = jnp.arccos(jnp.clip(lagged.real, -1, 1)) / jnp.pi
    limit = jnp.where(jnp.any(is_blood & (2 * index <= signals)), _FASTEST_TISSUE, _TISSUE_SPEED)
    is_fast = speed > limit + jnp.minimum(index + 1, 4) / (2 * frames)
    # The last terms of the tissue's motion swing quickly, but each is still far below the one before.
    is_fast &= ~((jnp.diff(level, prepend=level[:1]) < -_TERMS_APART_DB) & (level < -_BLOOD_BELOW_DB))
    # However quickly they swing, those terms keep the tissue's mean shift, even in a short ensemble.
    shift, apart = (abs(jnp.angle(each)) / jnp.pi for each in (lagged, lagged * lagged[0].conj()))
    is_fast |= (shift > limit) | ((frames <= _SHORT) & (jnp.minimum(shift, apart) > _SHIFTS_APART))

    # Up to the first of either, and to half the frames, a component goes if that lowers what remains steeply
    # enough. The middle of the blood's run counts, since a few bright pixels can make a shelf above it.
    is_past_middle = is_blood & (2 * jnp.cumsum(is_blood) >= jnp.sum(is_blood))
    last = jnp.argmax(is_past_middle | is_fast | (2 * index >= frames))
    knee = jnp.argmin(jnp.where(index <= last, level + steep * index, jnp.inf))
    has_tissue = (level[knee] < -_LEAST_CLUTTER_DB) & ~_is_lone_flow(level, shift[0], apart)

    # A last term of the tissue can lie among the blood's first. It goes if the blood has many to spare.
    past = index - knee
    is_blood_next = jnp.sum((past >= 0) & (past < 5) & (apart > _TISSUE_SPEED)) >= 4
    is_stray = (past >= 0) & (past < 2) & (level > level[knee] - _NOISE_SPREAD_DB)
    is_stray &= (apart < _SHIFTS_APART) & (speed < 2 * _SHIFTS_APART) & is_blood_next & (signals >= knee + 10)
    return jnp.where(has_tissue, jnp.max(jnp.where(is_stray, index + 1, knee)), 0)


def _is_lone_flow(
    level: Float[Array, " component"], shift: Float[Array, ""], apart: Float[Array, " component"]
) -> Bool[Array, ""]:
    """Whether one brisk, steady motion is all that stands above the noise, so that it hides no blood."""
    frames = len(level)
    noise = level[-1 - frames // 8]
    is_signal = level > noise + _NOISE_SPREAD_DB
    # In so few frames, the motion's faint last term swings too quickly to show its shift.
    margin = _NOISE_SPREAD_DB * (2 if frames < 8 else 1)
    is_alone = jnp.all((apart < _LONE_SPREAD) | (level < noise + margin))
    return (shift > _LONE_SPEED) & is_alone & (2 * jnp.sum(is_signal) <= frames + 1)
