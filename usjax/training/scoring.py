"""How an enhancer's images are scored, in validation and in evaluation alike."""

import jax
import numpy as np
from jaxtyping import Float

from usjax import metrics
from usjax._core.units import Values
from usjax.imaging import bmode
from usjax.io.models import References
from usjax.training.interface import Arrays

METRICS = {"psnr": metrics.psnr, "ssim": metrics.ssim, "kl": metrics.histogram_kl}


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
