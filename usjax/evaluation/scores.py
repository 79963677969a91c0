"""An enhancer's scores on whole images, beside its input's: as it is, at the best gain, and at F/1.5."""

import contextlib
import dataclasses
import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeAlias

import grain
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from usjax import metrics
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.narrowing import narrowed
from usjax.enhancement import Method, Network, networks, open_enhancer
from usjax.enhancement.domains import Domain, Pixel, domain_of
from usjax.io.models import TARGET_WAVES, Enhancer, References, Setup
from usjax.metrics.similarity import RANGE_DB
from usjax.models.view import View
from usjax.training import scoring
from usjax.training.interface import Arrays, Params, Source
from usjax.training.scoring import LEVELS, METRICS, compare, decibels, pair
from usjax.training.validation import Measurer

BASELINES = ("input", "gain_matched", "F/1.5")
Models: TypeAlias = Mapping[str, Enhancer]
Networks: TypeAlias = Network | Sequence[Network] | None


@dataclasses.dataclass(frozen=True)
class Scores:
    """Values for each image, as `images[row][name]`.

    The rows are `input`, `gain_matched`, `F/1.5`, one for each model, and `target`. The target's row has only
    its echogenicity and histogram. Pairs with no probe have no `waves`.
    """

    images: Arrays

    def __len__(self) -> int:
        return len(self.images["target"]["mean"])

    def summary(self) -> dict[str, dict[str, dict[str, float]]]:
        """Mean and standard deviation: over pixels for echogenicity, and over images for the rest."""
        return {
            row: {name: spread(values[name]) for name in METRICS}
            | {"echogenicity": self.echogenicity(row)}
            | {name: spread(values[name]) for name in LEVELS if name in values}
            for row, values in self.images.items()
            if row != "target"
        }

    def echogenicity(self, row: str) -> dict[str, float]:
        means, variances = self.images[row]["mean"], self.images[row]["variance"]
        return {"mean": float(means.mean()), "std": float(np.sqrt(variances.mean() + means.var()))}

    def take(self, which: int | Sequence[int] | np.ndarray) -> "Scores":
        """The scores of some images, chosen by indices or a mask."""
        return Scores(
            {row: {name: each[which] for name, each in values.items()} for row, values in self.images.items()}
        )


def evaluate(
    models: Enhancer | Models,
    examples: Source,
    setup: Setup | None = None,
    *,
    network: Networks = None,
    references: References | None = None,
) -> Scores:
    """Score models on pairs, each with an `input` and a `target`.

    A single model's row is named `model`. For several, pass a dict, whose keys name the rows. `gain_matched`
    uses the first model's gain. By default the examples are assumed to have the probe, grid and units of the
    first model's training data.

    Args:
        setup: The examples' probe, grid and maps, if they differ from those of the training data.
        network: For a model that was trained with a network of your own, that network. Or several.
        references: The amplitudes that read 0 dB in the examples, if they are in other units.
    """
    models = {"model": models} if isinstance(models, Enhancer) else models
    if not len(examples):
        raise ValueError("there are no examples to evaluate on")
    if not models or {*BASELINES, "target"} & set(models):
        raise ValueError(f"give one model or more, and call none of them {', '.join(BASELINES)} or target")
    methods = open_methods(models, network)
    domain, references = _like(methods, setup, references)
    prepare = functools.partial(pair, shared_view=domain.training_view().array(), references=references)
    examples = grain.MapDataset.source(examples).map(prepare)
    setup = setup or next(iter(models.values())).setup
    plain = _measure_baselines(domain.pixel, setup.waves if setup else TARGET_WAVES)(_gain(models), examples)
    enhanced = {
        row: _measure_network(type(method), method.network, domain.pixel)(method.model.params, examples)
        for row, method in methods.items()
    }
    rows = {row: plain[row] for row in BASELINES} | enhanced
    if setup:  # Otherwise the input's number of waves is unknown.
        for row, values in rows.items():
            waves = scoring.equivalent_waves(values["level_error"], plain["compound_errors"], setup.waves)
            rows[row] = {**values, "waves": waves}
    return Scores(rows | {"target": plain["target"]})


def listed(network: Networks) -> Sequence[Network]:
    if network is None:
        return []
    return network if isinstance(network, Sequence) and not isinstance(network, str) else [network]


def open_methods(models: Models, network: Networks) -> dict[str, Method]:
    """Each model with the network that has its name. A network that is no model's is refused."""
    given = listed(network)
    names = {row: model.architecture["name"] for row, model in models.items()}
    for each in given:
        if not any(networks.is_named(each, name) for name in names.values()):
            networks.check_named(each, max(names.values(), key=networks.is_own))

    def method(row: str) -> Method:
        named = [each for each in given if networks.is_named(each, names[row])]
        for each in named[:-1]:  # Instances of one class may differ in their fields.
            with contextlib.suppress(ValueError):
                return open_enhancer(models[row], each)
        return open_enhancer(models[row], named[-1] if named else None)

    return {row: method(row) for row in models}


def rf_images(
    models: Models,
    example: Arrays,
    setup: Setup | None,
    network: Networks = None,
    references: References | None = None,
) -> dict[str, np.ndarray]:
    """One example's normalised RF image in each row of `Scores`. The arguments are those of `evaluate`."""
    methods = open_methods(models, network)
    domain, references = _like(methods, setup, references)
    batch = {
        name: each[None] for name, each in pair(example, domain.training_view().array(), references).items()
    }
    plain = _baselines(_gain(models), batch, domain.pixel)
    enhanced = {
        row: np.asarray(_predict(type(each), each.network, domain.pixel, each.model.params, batch))[0]
        for row, each in methods.items()
    }
    return {row: np.asarray(plain[row][0]) for row in BASELINES} | enhanced | {"target": batch["target"][0]}


def _like(
    methods: Mapping[str, Method], setup: Setup | None, references: References | None
) -> tuple[Domain, References]:
    """The examples' domain and references: as given, or else those of the first model's training pairs."""
    first = next(iter(methods.values()))
    if references is None:  # Pairs with maps are never in the units of pairs that had none.
        references = References() if setup and not first.model.setup else first.model.references
    return domain_of(setup, None) if setup else first.domain, references


def _echogenicity(image: jax.Array) -> dict[str, jax.Array]:
    clipped = jnp.clip(image, *RANGE_DB)
    return {
        "mean": clipped.mean((-2, -1)),
        "variance": clipped.var((-2, -1)),
        "histogram": metrics.histogram(image),
    }


def spread(values: Sequence[float] | np.ndarray) -> dict[str, float]:
    return {"mean": float(np.mean(values)), "std": float(np.std(values))}


def _gain(models: Models) -> float:
    return next(iter(models.values())).gain_db


@functools.partial(jax.jit, static_argnames="pixel")
def _baselines(gain_db: ArrayLike, batch: Arrays, pixel: Pixel) -> dict[str, Float[jax.Array, "batch z x"]]:
    """The RF images of `BASELINES`. The F/1.5 image gets the median local level of the gain-matched one."""
    matched = batch["input"] * 10 ** (gain_db / 20)
    steering = jnp.asarray(View(*batch["view"].T).steering)[:, None, None]
    narrow = jnp.asarray(narrowed(matched, pixel, steering, Aperture(1.5)))
    lost = metrics.level_difference(matched, narrow, pixel=pixel, reference=1.0)
    narrow *= 10 ** (jnp.median(lost, (-2, -1), keepdims=True) / 20)
    return dict(zip(BASELINES, (batch["input"], matched, narrow), strict=True))


def _measures(image: jax.Array, target: jax.Array, pixel: Pixel) -> dict[str, jax.Array]:
    bmode = decibels(image)
    return (
        _echogenicity(bmode) | compare(bmode, decibels(target)) | scoring.compare_levels(image, target, pixel)
    )


@functools.cache
def _measure_baselines(pixel: Pixel, target_waves: int) -> Measurer:
    def measure(gain_db: ArrayLike, batch: Arrays) -> Arrays:
        images = _baselines(gain_db, batch, pixel)
        # In a loop, the measures compile once for all the rows.
        stacked = jnp.stack([images[row] for row in BASELINES])
        values = jax.lax.map(lambda image: _measures(image, batch["target"], pixel), stacked)
        return {
            **{
                row: {name: each[index] for name, each in values.items()}
                for index, row in enumerate(BASELINES)
            },
            "target": _echogenicity(decibels(batch["target"])),
            "compound_errors": scoring.compound_errors(batch, pixel, target_waves),
        }

    return Measurer(measure, dict)


@functools.cache  # Runs of one architecture share their compiled code.
def _measure_network(method: type[Method], network: Hashable, pixel: Pixel) -> Measurer:
    def measure(params: Params, batch: Arrays) -> Arrays:
        return _measures(method.predict(network, pixel, params, batch).real, batch["target"], pixel)

    return Measurer(measure, dict)


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _predict(
    method: type[Method], network: Hashable, pixel: Pixel, params: Params, batch: Arrays
) -> jax.Array:
    return method.predict(network, pixel, params, batch).real
