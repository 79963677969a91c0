"""The task of turning one plane wave's image into the compound of many."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from scipy import optimize

from usjax import losses
from usjax.enhancement import mean_level, open_model
from usjax.enhancement.networks import build_network, predict
from usjax.io.models import Enhancer, Setup, save_enhancer
from usjax.metrics.similarity import RANGE_DB
from usjax.models.view import View
from usjax.training.config import BandConfig, Config
from usjax.training.interface import PICTURE, Arrays, Params, Source
from usjax.training.scoring import compare, decibels, pair

SURVEYED_IMAGES, SURVEYED_PIXELS = 64, 2**15


class EnhancerTask:
    """Train on examples with `input` and `target`: RF images, divided by the maps of `setup`.

    It surveys the training `examples` once, and refuses them if the loss would be flat on them.
    """

    score = "psnr"
    validation_batch = 1

    def __init__(self, config: Config, examples: Source, setup: Setup) -> None:
        self.config, self.setup = config, setup
        self._view, self._pixel = setup.view().array(), setup.pixel
        self.architecture = config.model.model_dump()
        self.network = build_network(self.architecture)
        inputs, targets, self.levels_db = _survey(examples, config)
        self.gain_db = matching_gain(inputs, targets)

    def init(self, key: jax.Array) -> Params:
        extra = (self._view[None], self._pixel) if isinstance(self.config, BandConfig) else ()
        return self.network.init(key, jnp.zeros((1, 1, 1)), *extra)

    def prepare(self, example: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        images = pair(example, self._view)
        if rng is None:
            return images
        view, (down, across) = View(*images.pop("view")), self._pixel
        crop, flip = self.config.augmentation.crop, self.config.augmentation.flip
        window = [slice(0, full) for full in images["input"].shape]
        for axis, wanted in enumerate(crop):
            start = int(rng.integers(max(window[axis].stop - wanted, 0) + 1))
            window[axis] = slice(start, start + wanted)
        # A mirrored scene, or one of the opposite polarity, is as likely. One upside down is not.
        side, polarity = (2 * int(rng.integers(2)) - 1 for _ in range(2)) if flip else (1, 1)
        images = {name: polarity * image[tuple(window)][:, ::side] for name, image in images.items()}
        if (most := self.config.augmentation.noise_db) is not None:
            level = self.config.loss.reference * 10 ** (rng.uniform(most - 60, most) / 20)
            images["input"] += level * rng.standard_normal(images["input"].shape, np.float32)
        view = view.moved(window[0].start * down, window[1].start * across)
        view = view if side > 0 else view.mirrored((images["input"].shape[1] - 1) * across)
        return images | {"view": view.array()}

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        prediction = predict(self.network, self._pixel, params, batch)
        options = self.config.loss.model_dump()
        if isinstance(self.config, BandConfig):
            return losses.envelope_error(
                prediction, batch["target"], pixel=self._pixel, source=batch["input"], **options
            )
        return losses.kld_mslae(prediction, batch["target"], axis=(-2, -1), **options)

    def measure(self, params: Params, batch: Arrays) -> Arrays:
        prediction = predict(self.network, self._pixel, params, batch).real
        images = [decibels(image) for image in (batch["input"], prediction, batch["target"])]
        low, high = RANGE_DB
        shades = jnp.clip((jnp.concatenate(images, axis=-1) - low) / (high - low), 0, 1)
        return compare(*images[1:]) | {PICTURE: (255 * shades).astype(jnp.uint8)}

    def summarize(self, measures: Arrays) -> dict[str, float]:
        return {name: float(np.mean(values)) for name, values in measures.items()}

    def export(self, params: Params, workdir: Path) -> None:
        save_enhancer(workdir, Enhancer(self.architecture, params, self.setup, self.gain_db, self.levels_db))

    def load(self, workdir: Path | None) -> Params:
        return open_model(workdir).params


def matching_gain(inputs: np.ndarray, targets: np.ndarray) -> float:
    """The gain in dB that gives pixels `inputs` the mean echogenicity of `targets`, as the metrics clip it.

    >>> round(matching_gain(np.array([0.0, 10.0]), np.array([-4.0, 0.0])), 3)
    -7.0
    """
    wanted = np.clip(targets, *RANGE_DB).mean(dtype=float)
    return optimize.brentq(
        lambda gain: np.clip(inputs + gain, *RANGE_DB).mean(dtype=float) - wanted, -1e3, 1e3, xtol=1e-6
    )


def _survey(examples: Source, config: Config) -> tuple[np.ndarray, np.ndarray, tuple[float, float]]:
    """B-mode pixels of inputs and targets, and the range of the inputs' mean levels."""
    rng = np.random.default_rng(0)
    inputs, targets, amplitudes, levels = [], [], [], []
    for index in rng.permutation(len(examples))[:SURVEYED_IMAGES].tolist():
        example = examples[index]
        if not (np.isfinite(example["input"]).all() and np.isfinite(example["target"]).all()):
            raise ValueError(f"training example {index} holds NaN or infinity: remove it from the dataset")
        pixels = rng.integers(example["input"].size, size=SURVEYED_PIXELS)
        inputs.append(np.take(np.asarray(decibels(example["input"])), pixels))
        targets.append(np.take(np.asarray(decibels(example["target"])), pixels))
        amplitudes.append(np.take(example["target"], pixels))
        levels.append(float(mean_level(example["input"])))
    losses.check_range(amplitudes, **config.loss.model_dump(exclude={"texture_weight"}))
    return np.concatenate(inputs), np.concatenate(targets), (min(levels), max(levels))
