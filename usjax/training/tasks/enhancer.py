"""The task that all enhancers share: turning one plane wave's image into the compound of many."""

import dataclasses
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Complex, Float, Inexact

from usjax._core.records import Record
from usjax.enhancement import Method, open_enhancer, open_model
from usjax.enhancement.own_network import fixed_noise
from usjax.io.locations import Location
from usjax.io.models import TARGET_WAVES, Enhancer, References, Sampling, Setup, save_enhancer
from usjax.metrics.similarity import RANGE_DB
from usjax.models.view import View
from usjax.signal import analytic_signal
from usjax.training import scoring
from usjax.training.interface import PICTURE, Arrays, Params, Source
from usjax.training.scoring import compare, decibels, pair
from usjax.training.tasks.augmenting import as_scanned, cropped
from usjax.training.tasks.survey import Survey
from usjax.training.tasks.unet import Config

LossFunction: TypeAlias = Callable[[jax.Array, jax.Array], jax.Array]
"""From normalised RF predictions and targets `(batch, z, x)` to one value, or to values for each example."""


class EnhancerTask:
    """Train band gains or a U-Net on examples with `input` and `target`, RF images `(z, x)`.

    The network, the loss and the scores all see the images over their `references`, so that speckle is near
    0 dB. That is `loss.reference`. If it is left at 1 and there is no `setup`, it is measured.

    Args:
        examples: The training split. It is surveyed once, and refused if the loss would be flat on it.
        setup: The probe and the maps that the images were divided by, if they have any.
        loss: In place of the loss of `config`. It takes predictions and targets `(batch, z, x)`, and gives
            a value for the batch, for each example or for each pixel.
    """

    score = scoring.LEVEL_SCORE
    validation_batch = 1

    def __init__(
        self,
        config: Config,
        examples: Source,
        setup: Setup | None = None,
        *,
        loss: LossFunction | None = None,
    ) -> None:
        if setup is not None and config.data.pixel is not None:
            raise ValueError(f"{config.data.name} has a grid of its own: leave out data.pixel")
        self.config, self.setup, self._own_loss, self._survey = config, setup, loss, Survey(examples)
        self.architecture = config.model.model_dump()
        self._target_waves = setup.waves if setup else TARGET_WAVES
        self._sampling = None
        if setup is None:
            self._sampling = (
                Sampling(config.data.pixel, True) if config.data.pixel else self._survey.sampling()
            )
        stated = config.loss.reference
        self._measures_units = setup is None and stated == 1
        self._normalize_by(self._survey.references() if self._measures_units else References(stated, stated))
        if loss is None:
            in_stored_units = config.loss.model_copy(update={"reference": self.references.target})
            in_stored_units.check(self._survey.amplitudes["target"])
        self._loss_value = self._try_loss(examples) if loss else None

    def _try_loss(self, examples: Source) -> float:
        """The value of the user's loss on fixed noise.

        The run records it, to tell this loss from an edited one. A faulty loss fails here, before training.
        """
        crop = self.prepare(examples[0], np.random.default_rng(0))["target"].shape
        target, error = jnp.asarray(fixed_noise(2, 2, *crop))
        return float(np.nan_to_num(jax.jit(self.loss_of)(target + error / 2, {"target": target}).mean()))

    def _normalize_by(self, references: References) -> None:
        levels = self._survey.levels_db(references)
        # Where nothing but a gain normalises a new image, one level makes the result scale with it.
        span = (levels.min(), levels.max()) if self.setup else (np.median(levels),) * 2
        self.references, self.levels_db = references, (float(span[0]), float(span[1]))
        self.gain_db = self._survey.gain_db(references)
        self.method = self._open(
            Enhancer(
                self.architecture, {}, self.setup, self.gain_db, self.levels_db, references, self._sampling
            )
        )
        self.network = self.method.network
        self._view, self._pixel = self.method.domain.training_view().array(), self.method.domain.pixel
        # What is left of `loss.reference` once the images have been divided.
        left = 1.0 if self._measures_units else self.config.loss.reference / references.target
        self._loss = self.config.loss.model_copy(update={"reference": left})

    def _open(self, model: Enhancer) -> Method:
        return open_enhancer(model)

    def settings(self, run: Config) -> Config:
        return self.config.run_like(run)

    def record(self) -> Record:
        loss = self.config.loss.function if self._own_loss is None else _name_of(self._own_loss)
        record: Record = {
            "network": self.architecture["name"],
            "loss": loss,
            "references": list(self.references),
        }
        record["score"] = self.score
        return record if self._loss_value is None else record | {"loss_value": self._loss_value}

    def resume(self, record: Record) -> None:
        """Go on in the units and by the score that the run began with, and only with the same loss."""
        if "loss_value" in record and not np.isclose(self._loss_value or 0, record["loss_value"], rtol=0.02):
            raise ValueError(
                f"the run began with another loss of the name {record['loss']}: give that one, or train in "
                "another workdir"
            )
        if (references := References(*record.get("references", ()))) != self.references:
            self._normalize_by(references)
        self.score = record.get("score", scoring.score_before_levels(self.score))

    def check_model(self, workdir: Location) -> None:
        """The built-in networks cannot have been edited."""

    def init(self, key: jax.Array) -> Params:
        return self.method.init(key, (1, 1))  # No weight depends on the size, and one pixel compiles soonest.

    def prepare(self, example: Arrays, rng: np.random.Generator | None = None) -> Arrays:
        if rng is None:
            return pair(example, self._view, self.references)
        images = {name: np.asarray(example[name]) for name in References._fields}
        view, units = View(*np.asarray(example.get("view", self._view))), self.references._asdict()
        images, view = cropped(images, view, self._pixel, self.config.augmentation, units, rng)
        as_scanned(images, self.config.augmentation, self._loss.reference, rng)
        return images | {"view": view.array()}

    def loss(self, params: Params, batch: Arrays, keys: jax.Array) -> jax.Array:
        stride = int(self.config.analytic_row / self._pixel[0] + 0.01)
        if self._own_loss is not None or stride < 2:
            return self.loss_of(self.method.predict(self.network, self._pixel, params, batch), batch)
        batch = {**batch, **{name: _thinned(batch[name], stride) for name in References._fields}}
        pixel = stride * self._pixel[0], self._pixel[1]
        return self._loss.of(self.method.predict(self.network, pixel, params, batch), batch, pixel)

    def loss_of(
        self, prediction: Inexact[jax.Array, "batch z x"], batch: Arrays
    ) -> Float[jax.Array, " batch"]:
        """The loss of each example, given the network's output."""
        if self._own_loss is None:
            return self._loss.of(prediction, batch, self._pixel)
        result, count = self._own_loss(prediction.real, batch["target"]), len(prediction)
        if not isinstance(result, jax.Array | np.ndarray | float):
            raise ValueError(f"the loss must give an array, not {type(result).__name__}")
        values = jnp.asarray(result)
        if values.shape[:1] not in ((), (count,)) or not jnp.issubdtype(values.dtype, jnp.floating):
            raise ValueError(
                f"the loss must give one real number, or some for each of the {count} examples, not "
                f"{values.dtype} {values.shape}"
            )
        return values.reshape(count, -1).mean(axis=1) if values.ndim else jnp.full(count, values)

    def measure(self, params: Params, batch: Arrays) -> Arrays:
        prediction = self.method.predict(self.network, self._pixel, params, batch).real
        images = [decibels(image) for image in (batch["input"], prediction, batch["target"])]
        low, high = RANGE_DB
        shades = jnp.clip((jnp.concatenate(images, axis=-1) - low) / (high - low), 0, 1)
        return {
            **scoring.compare_levels(prediction, batch["target"], self._pixel),
            **compare(*images[1:]),
            "compound_errors": scoring.compound_errors(batch, self._pixel, self._target_waves),
            PICTURE: (255 * shades).astype(jnp.uint8),
        }

    def summarize(self, measures: Arrays) -> dict[str, float]:
        means = {name: float(np.mean(each)) for name, each in measures.items() if name != "compound_errors"}
        if "compound_errors" in measures:  # A subclass may measure other things.
            means["waves"] = scoring.waves_worth(
                measures["level_error"], measures["compound_errors"], self._target_waves
            )
        return means

    def export(self, params: Params, workdir: Path) -> None:
        save_enhancer(workdir, dataclasses.replace(self.method.model, params=params))

    def load(self, workdir: Location | None) -> Params:
        model = open_model(workdir)
        if (theirs := model.architecture["name"]) != (ours := self.architecture["name"]):
            raise ValueError(f"{workdir or 'the shipped file'} holds another network: {theirs}, not {ours}")
        return model.params


def _thinned(images: Float[jax.Array, "batch z x"], stride: int) -> Complex[jax.Array, "batch row x"]:
    """One row in `stride` of the analytic images. Pixels that are 0 stay 0."""
    return jnp.where(images[:, ::stride] == 0, 0, analytic_signal(images, axis=-2)[:, ::stride])


def _name_of(function: Callable[..., object]) -> str:
    """A function's `module:name`. A `functools.partial` goes by its function, and other objects by class."""
    function = getattr(function, "func", function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}:{named.__qualname__}"
