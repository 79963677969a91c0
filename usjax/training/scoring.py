"""How an enhancer's images are scored, in validation and in evaluation alike."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float, Inexact

from usjax import metrics
from usjax._core.units import Values
from usjax.imaging import bmode
from usjax.io.models import TARGET_WAVES, References
from usjax.metrics.levels import Pixel, root_mean_square
from usjax.models.view import View
from usjax.signal import analytic_signal
from usjax.training.interface import Arrays

METRICS = {"psnr": metrics.psnr, "ssim": metrics.ssim, "kl": metrics.histogram_kl}
LEVELS = ("level_error", "darkest", "brightest", "waves")
"""The names of the measures of the local level."""
LEVEL_SCORE = "-level_error"
"""The `Task.score` of a new enhancer run."""
WAVES = (1, 2, 3, 5, 9, 15, 29)
"""The sizes of compound that an error is compared with, besides the target's own."""
# Angles are in radians. The last three were fitted to the level errors of simulated compounds.
_WIDEST = 0.285
_ALIKE, _SPREAD, _STEERING = 0.035, 2.0, 14.0


def pair(example: Arrays, shared_view: np.ndarray, references: References) -> dict[str, np.ndarray]:
    """An example's images divided by their `references`, with its own view, or else `shared_view`."""
    images = {name: np.asarray(example[name], np.float32) for name in References._fields}
    if references != References():
        images = {name: images[name] / np.float32(each) for name, each in references._asdict().items()}
    return images | {"view": np.asarray(example.get("view", shared_view))}


@jax.jit
def decibels(images: Float[Values, "*batch z x"]) -> Float[jax.Array, "*batch z x"]:
    """The B-mode of normalised RF images, in which uniform speckle reads 0 dB."""
    return bmode(images, reference=1.0)


def compare(image: jax.Array, target: jax.Array) -> dict[str, jax.Array]:
    return {name: metric(image, target) for name, metric in METRICS.items()}


def compare_levels(
    image: Inexact[jax.Array, "batch z x"], target: Float[jax.Array, "batch z x"], pixel: Pixel
) -> dict[str, Float[jax.Array, " batch"]]:
    """The level error of normalised images and its two tails, in dB."""
    difference = metrics.level_difference(image, target, pixel=pixel, reference=1.0)
    darkest, brightest = metrics.level_tails(difference)
    return {"level_error": root_mean_square(difference), "darkest": darkest, "brightest": brightest}


def compound_errors(batch: Arrays, pixel: Pixel, total: int = TARGET_WAVES) -> Float[jax.Array, "batch size"]:
    """The level errors of compounds of `WAVES`, modelled from a normalised pair whose target has `total`.

    The input's own difference from the target is scaled by the law of `_variance`. Each compound's waves are
    evenly spaced from one end of the target's ±16.3° to the other.
    """
    before, target = (analytic_signal(batch[name], axis=-2) for name in References._fields)
    sizes = _sizes(total)
    view = View(*batch["view"].T)
    own = _variance(jnp.minimum(view.waves, sizes[-2]), view.steering, view.spread, sizes[-1])
    spreads = np.array([np.linspace(-_WIDEST, _WIDEST, size).std() for size in sizes], np.float32)
    variances = _variance(np.array(sizes, np.float32), 0.0, spreads, sizes[-1]).at[-1].set(0)

    def error(variance: jax.Array) -> jax.Array:
        share = jnp.sqrt(variance / own)[:, None, None]
        return metrics.level_error(target + share * (before - target), target, pixel=pixel, reference=1.0)

    return jax.lax.map(error, variances).T


def _variance(waves: ArrayLike, steering: ArrayLike, spread: ArrayLike, total: int) -> jax.Array:
    """How far a compound differs from that of all `total` waves, up to a factor that the scene sets.

    For n independent waves drawn from N it would be 1/n − 1/N. But waves at close angles count as fewer, and
    steered waves differ more. `steering` and `spread` are the angles' mean and standard deviation.
    """
    independent = 1 - (jnp.asarray(waves) - 1) * jnp.expm1(-jnp.asarray(spread) / _ALIKE)
    return (1 / independent - 1 / total) * (1 + _SPREAD * spread + _STEERING * jnp.abs(steering))


def equivalent_waves(
    errors: Float[Values, " image"], compounds: Float[Values, "image size"], total: int = TARGET_WAVES
) -> Float[np.ndarray, " image"]:
    """For each image, the size of the compound that has its level error, given its `compound_errors`."""
    pairs = zip(np.asarray(errors), np.asarray(compounds), strict=True)
    return np.array([metrics.equivalent_waves(error, _sizes(total), ladder) for error, ladder in pairs])


def waves_worth(
    errors: Float[Values, " image"], compounds: Float[Values, "image size"], total: int = TARGET_WAVES
) -> float:
    """The mean of `equivalent_waves`."""
    return float(equivalent_waves(errors, compounds, total).mean())


def _sizes(total: int) -> list[int]:
    """At least two, so that there is something to interpolate between."""
    return [size for size in WAVES if size < max(total, 2)] + [max(total, 2)]


def score_before_levels(score: str) -> str:
    """What a task with this `score` validated by in release 0.1.0."""
    return "psnr" if score == LEVEL_SCORE else score
