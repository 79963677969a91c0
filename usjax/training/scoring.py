"""How an enhancer's images are scored, in validation and in evaluation alike."""

import jax
import jax.numpy as jnp
import numpy as np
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

    The mean of n waves drawn from N differs from the mean of all with a variance in proportion to 1/n − 1/N.
    So the input's own difference from the target is scaled by that law.
    """
    before, target = (analytic_signal(batch[name], axis=-2) for name in References._fields)
    sizes = _sizes(total)
    own = jnp.minimum(View(*batch["view"].T).waves, sizes[-2])[:, None, None]

    def error(waves: jax.Array) -> jax.Array:
        share = jnp.sqrt(jnp.maximum(1 / waves - 1 / sizes[-1], 0) / (1 / own - 1 / sizes[-1]))
        return metrics.level_error(target + share * (before - target), target, pixel=pixel, reference=1.0)

    return jax.lax.map(error, np.array(sizes, np.float32)).T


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
