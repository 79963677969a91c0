"""How many singular components of an ensemble are clutter.

In decibels, the singular values fall steeply through the tissue, and level off on the blood and again on the
noise. The rank is at the first of these knees. An ensemble with no tissue starts level, and has rank 0.

Slow blood, or a short ensemble, has too few components to level off. Then the blood is known by its Doppler
shift, since all the components of the tissue keep about the tissue's own.

Fast tissue, or tissue under a still reflector, can pass for blood by both signs. But its shift changes little
from one component to the next, and then jumps to the blood's. The rank reaches at least to such a jump.

Where the components lie has the last word. The tissue's are in bright pixels. Those of a vessel that the
image resolves are in its dark lumen, however slow its flow is. So bright components are tissue, even if they
are fast, when faster and far fainter ones lie beneath them in the dark.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Complex, Float, Int

from usjax.doppler.ensembles import product

_TISSUE_SHIFT, _FASTEST_TISSUE = 0.2, 0.45
"""In Nyquist limits: what tissue is taken to stay below, and the same where blood shows beneath it."""
_FASTEST_WALL = 0.55
"""The same where that blood is seen to lie in a lumen."""
_SAME_MOTION, _OTHER_MOTION = 0.07, 0.15
"""In Nyquist limits: shifts this near belong to one motion, and shifts this far apart to two."""
_SHORT = 24
"""With more frames, the tissue's own components can have shifts that far apart."""
_SLOWEST_LONE_FLOW = 0.1
_BLOOD_BELOW_DB, _LEAST_CLUTTER_DB = 18.0, 6.0
"""How far the blood lies below the tissue's first component, and the least drop that a knee must make."""
_NOISE_SPREAD_DB, _BLOOD_ABOVE_NOISE_DB = 3.0, 10.0
_LUMEN_BELOW_TISSUE_DB, _LUMEN_BELOW_MEAN_DB = 8.0, 3.0
_LOBES_ABOVE_MEAN_DB = 2.0
"""With no tissue in view, even a vessel's grating lobes lie in pixels that are this much above the mean."""
_SIGNAL_ABOVE_LAST_DB = 5.0
_BLOOD_SPREAD_DB = 10.0
"""The strongest components of two vessels lie this close."""
_FLOOR = 1e-6
"""Singular values below this share of the first are float32's rounding."""


class _Components(NamedTuple):
    """Levels are in decibels, and frequencies in Nyquist limits.

    Attributes:
        level, above_noise: Relative to the first component, and to the noise's.
        shift, apart: The size of the mean Doppler shift, and its distance from the first component's.
        step: The distance of that shift from the one before.
        speed: The RMS frequency, which counts a swing to and fro as well.
    """

    level: Float[Array, " component"]
    above_noise: Float[Array, " component"]
    shift: Float[Array, " component"]
    apart: Float[Array, " component"]
    step: Float[Array, " component"]
    speed: Float[Array, " component"]


def choose_rank(
    values: Float[Array, " component"],
    vectors: Complex[Array, "frame component"],
    sample: Complex[Array, "component pixel"] | None = None,
) -> Int[Array, ""]:
    """The rank, from the falling singular values, their vectors along slow time, and some pixels' shares."""
    frames, parts = len(values), _described(values, vectors)
    index, level = jnp.arange(frames), parts.level
    steep = 2 + 16 / frames  # In decibels from one component to the next.

    # The blood's plateau is a level run far below the tissue. Being faster, blood has more components.
    signals = jnp.sum(parts.above_noise > _BLOOD_ABOVE_NOISE_DB)
    is_plateau = (-jnp.diff(level, append=level[-1:]) < steep) & (level < -_BLOOD_BELOW_DB)
    is_plateau &= (index >= signals // 3) & (index + 1 < signals)
    # Its middle ends the search, since a few bright pixels can make a shelf above it.
    is_blood = is_plateau & (2 * jnp.cumsum(is_plateau) >= jnp.sum(is_plateau))
    limit = jnp.where(jnp.any(is_plateau & (2 * index <= signals)), _FASTEST_TISSUE, _TISSUE_SHIFT)
    is_blood |= _is_too_fast(parts, limit) | _is_another_motion(parts)

    # Up to the blood, and to half the frames, a component goes if that lowers what remains steeply enough.
    last = jnp.argmax(is_blood | (2 * index >= frames))
    knee = jnp.argmin(jnp.where(index <= last, level + steep * index, jnp.inf))
    has_tissue = (level[knee] < -_LEAST_CLUTTER_DB) & ~_is_lone_flow(parts)
    is_stray = _is_stray_tissue(parts, knee) & (signals >= knee + 10)  # The blood has many to spare.
    rank = jnp.where(has_tissue, jnp.max(jnp.where(is_stray, index + 1, knee)), 0)
    rank = jnp.maximum(rank, _jump_to_blood(parts, rank, steep))
    if sample is None:
        return rank
    brightness = _brightness(sample)
    return _past_fast_tissue(parts, brightness, _first_in_lumen(parts, brightness, rank))


def _described(values: Float[Array, " component"], vectors: Complex[Array, "frame component"]) -> _Components:
    level = 20 * jnp.log10(jnp.maximum(values / jnp.where(values[0] > 0, values[0], 1), _FLOOR))
    lagged = jnp.sum(vectors[1:] * vectors[:-1].conj(), axis=0)
    before = jnp.concatenate([lagged[:1], lagged[:-1]])
    shift, apart, step = (
        abs(jnp.angle(lagged * each.conj())) / jnp.pi for each in (jnp.ones(()), lagged[0], before)
    )
    speed = jnp.arccos(jnp.clip(lagged.real, -1, 1)) / jnp.pi
    return _Components(level, level - level[-1 - len(level) // 8], shift, apart, step, speed)


def _is_too_fast(parts: _Components, limit: Float[Array, ""]) -> Bool[Array, " component"]:
    """For tissue. Its faint last terms swing quickly, so only the bright ones are judged by their speed."""
    frames = len(parts.level)
    resolution = jnp.minimum(jnp.arange(frames) + 1, 4) / (2 * frames)
    return (parts.shift > limit) | ((parts.speed > limit + resolution) & (parts.level > -_BLOOD_BELOW_DB))


def _is_another_motion(parts: _Components) -> Bool[Array, " component"]:
    """Than the first component's. A small difference counts if nothing much faster lies beneath it.

    Otherwise it is tissue that moves under a still reflector, and the blood is yet to come.
    """
    index, own = jnp.arange(len(parts.level)), jnp.minimum(parts.shift, parts.apart)
    is_beneath = (index[None] > index[:, None]) & (parts.above_noise > _NOISE_SPREAD_DB)[None]
    is_faster = is_beneath & (parts.shift[None] > parts.shift[:, None] + _OTHER_MOTION)
    is_last = (2 * is_faster.sum(axis=1) <= is_beneath.sum(axis=1)) & (parts.level < -_BLOOD_BELOW_DB)
    return ((own > _SAME_MOTION) & is_last) | ((own > _OTHER_MOTION) & (len(index) <= _SHORT))


def _is_lone_flow(parts: _Components) -> Bool[Array, ""]:
    """Whether one brisk, steady motion is all that stands above the noise, so that it hides no blood."""
    is_signal = parts.above_noise > _NOISE_SPREAD_DB
    is_alone = jnp.all((parts.apart < _SAME_MOTION) | ~is_signal)
    return (parts.shift[0] > _SLOWEST_LONE_FLOW) & is_alone & (2 * jnp.sum(is_signal) <= len(is_signal) + 1)


def _is_stray_tissue(parts: _Components, knee: Int[Array, ""]) -> Bool[Array, " component"]:
    """A last term of the tissue that lies among the blood's first, and is the only slow one there."""
    past = jnp.arange(len(parts.level)) - knee
    is_among_blood = jnp.sum((past >= 0) & (past < 5) & (parts.apart > _TISSUE_SHIFT)) >= 4
    is_near = (past >= 0) & (past < 2) & (parts.level > parts.level[knee] - _NOISE_SPREAD_DB)
    return is_among_blood & is_near & (parts.apart < _OTHER_MOTION) & (parts.speed < 2 * _OTHER_MOTION)


def _jump_to_blood(parts: _Components, rank: Int[Array, ""], steep: float) -> Int[Array, ""]:
    """Where a chain of components that could all be tissue gives way to much faster, fainter ones, or 0."""
    index, level, shift = jnp.arange(len(parts.level)), parts.level, parts.shift
    fall, is_faint = -jnp.diff(level, append=level[-1:]), level < -_BLOOD_BELOW_DB
    # A level run past the rank is slow blood, whatever lies beneath it.
    is_link = (parts.step <= _OTHER_MOTION) & ~jnp.roll(is_faint & (fall < steep) & (index >= rank), 1).at[
        0
    ].set(False)
    is_link &= (shift <= _FASTEST_TISSUE) & (parts.speed <= _FASTEST_TISSUE + 0.05)
    is_chained = jnp.cumsum(~is_link) == 0
    # Two components must agree, and stand above the noise, whose shifts are fast too.
    is_jump = jnp.minimum(shift, jnp.roll(shift, -1)) > jnp.roll(shift, 1) + _OTHER_MOTION
    is_jump &= is_faint & (fall < 2 * steep) & (jnp.roll(parts.above_noise, -1) > _BLOOD_ABOVE_NOISE_DB)
    return jnp.argmax(is_jump & jnp.roll(is_chained, 1) & (index > rank) & (2 * index <= len(index)))


def _brightness(sample: Complex[Array, "component pixel"]) -> Float[Array, " component"]:
    """The mean level of the pixels that each component lies in, in decibels above that of all pixels."""
    powers = sample.real**2 + sample.imag**2
    total = powers.sum(axis=0)
    levels = 10 * jnp.log10(jnp.where(total > 0, total, 1))
    mean = levels.sum() / jnp.maximum(jnp.sum(total > 0), 1)  # Pixels outside the field of view are blank.
    return product(powers, levels - mean) / jnp.maximum(powers.sum(axis=1), 1e-30)


def _first_in_lumen(
    parts: _Components, brightness: Float[Array, " component"], rank: Int[Array, ""]
) -> Int[Array, ""]:
    """Where the components pass from the tissue into a lumen, if that shows the `rank` wrong."""
    index, level = jnp.arange(len(brightness)), parts.level
    is_dark = (brightness < -_LUMEN_BELOW_MEAN_DB) & (level < -_BLOOD_BELOW_DB)

    # A slow vessel is about as strong as the blood past the rank. Tissue under a reflector is far stronger.
    before = jnp.maximum(*(brightness[jnp.maximum(index - back, 0)] for back in (1, 2)))
    is_earlier = (index < rank) & (brightness < before - _LUMEN_BELOW_TISSUE_DB)
    is_earlier &= level < level[rank] + _BLOOD_SPREAD_DB

    # Likewise, what lies in bright pixels is a vessel too thin to resolve, unless it is far stronger.
    dimmest = jnp.roll(jax.lax.cummin(jnp.where(index >= rank, brightness, jnp.inf)), 1)
    # What is far stronger must be one motion. The tissue's last term mixes with blood, and has any shift.
    is_other = (parts.step > 2 * _OTHER_MOTION) | (parts.shift > _FASTEST_WALL)
    strongest_other = jnp.max(jnp.where(is_other, level, -jnp.inf))
    is_later = (index > rank) & (2 * index <= len(index)) & (brightness < dimmest - _LUMEN_BELOW_TISSUE_DB)
    is_later &= (strongest_other < level + _BLOOD_SPREAD_DB) & (level < level[rank] - _BLOOD_SPREAD_DB)

    is_found = is_dark & (is_earlier | is_later)
    return jnp.where(jnp.any(is_found), jnp.argmax(is_found), rank)


def _past_fast_tissue(
    parts: _Components, brightness: Float[Array, " component"], rank: Int[Array, ""]
) -> Int[Array, ""]:
    """The first component in far dimmer pixels than the strongest, if those before it are fast tissue.

    Flow with no tissue around it passes into dim pixels too, but only into its own lobes and into noise.
    """
    frames, level = len(brightness), parts.level
    is_dim = (brightness < brightness[0] - _LUMEN_BELOW_TISSUE_DB) & (level < -_BLOOD_BELOW_DB)
    # Blood may fill every component of a short ensemble, and then only its darkness tells it from noise.
    is_blood = brightness < jnp.minimum(brightness[-1], 0) - _LUMEN_BELOW_MEAN_DB
    is_blood |= (brightness < _LOBES_ABOVE_MEAN_DB) & (
        level > level[-1 - frames // 12] + _SIGNAL_ABOVE_LAST_DB
    )
    first = jnp.argmax(is_dim)
    is_tissue = (parts.shift[0] <= _FASTEST_TISSUE) & (parts.shift[0] < parts.shift[first])
    is_tissue &= (parts.step[rank] < _OTHER_MOTION) & (level[first] < level[rank] - _LEAST_CLUTTER_DB)
    return jnp.where(is_tissue & jnp.any(is_dim & is_blood), first, rank)
