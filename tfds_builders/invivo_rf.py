"""The in vivo corpus of Viñals and Thiran (2023), from the archives that EPFL publishes."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Annotated, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from pydantic import BeforeValidator, Field, PositiveInt

import usjax
from tfds_builders.base import BuilderConfig
from tfds_builders.generating import refusal_of
from tfds_builders.pairs import PairBuilder, Survey
from usjax.io import archives
from usjax.io.channels.readers import epfl
from usjax.io.epfl import SPECKLE, SUFFIXES, find_frames, read_axes, read_frame
from usjax.pairs import maps
from usjax.pairs.digests import digest
from usjax.pairs.geometry import Geometry
from usjax.pairs.maps import Item

REGIONS = ("carotid", "back")
"""Those that the paper holds out in turn."""
Volunteers = Annotated[tuple[PositiveInt, ...], BeforeValidator(lambda given: np.ravel(given).tolist())]


class Corpus(Geometry, frozen=True):
    """The paper does not say which volunteer validates, nor whether it allows for the pulse's delay."""

    test: Volunteers = (5, 8)
    validation: Volunteers = (4,)
    seed: int = 0
    maps: str | None = None
    simulated_frames: PositiveInt = 8
    elements: Annotated[int, Field(ge=8)] = epfl.SHAPE[1]
    sound_speed: Annotated[float, Field(ge=1000, le=2000)] = 1540.0
    pulse_delay_us: Annotated[float, Field(ge=-10, le=10)] = round(epfl.PULSE_DELAY * 1e6, 6)
    remove_offsets: bool = True
    check_volunteer_id: bool = True
    check_body_region: bool = True


class InvivoRf(PairBuilder):
    """Normalised RF images of healthy volunteers, from the EPFL ultrafast ultrasound dataset.

    The input is the 0° plane wave, and the target is the sum of all 87. The configs split the same images.
    """

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Put the zips that EPFL publishes, or some of them, in `manual_dir`."
    ONE_COPY = True
    BUILDER_CONFIGS = (
        BuilderConfig(
            name="volunteer", description="The EPFL corpus, split by volunteer.", settings=Corpus()
        ),
        *(
            BuilderConfig(
                name=name, description=f"The same images, with the {name} held out.", settings=Corpus()
            )
            for name in REGIONS
        ),
    )
    LABELS: ClassVar = {
        "name": tfds.features.Text(doc="The source file, as volunteer_005/carotid/invivo_01234.npz."),
        "volunteer": tfds.features.Scalar(np.int32, doc="The volunteer's number. The phantom's is 0."),
        "region": tfds.features.Text(doc="The part of the body, as its folder is named, or `phantom`."),
    }
    ABOUT: ClassVar = {
        "homepage": "https://datasets.epfl.ch/epfl_ultrafast_ultrasound/",
        "license": "CC BY 4.0. These images are beamformed from the channel data of Viñals and Thiran, EPFL.",
    }

    def _survey(self) -> Survey:
        settings = self.settings
        if both := set(settings.test) & set(settings.validation):
            raise ValueError(f"volunteer {min(both)} cannot be in both test and validation: set them apart")
        found, damaged = archives.members(self.source, SUFFIXES)
        angles, times = read_axes(found)
        acquisition = _acquisition(settings, angles, times)
        grid = settings.grid_for(acquisition.wavelength)
        shape = 1, len(angles), settings.elements, len(times)
        checks = settings.check_volunteer_id, settings.check_body_region
        items = [
            Item(
                labels,
                member.stamp,
                functools.partial(_read, acquisition, read),
                has_offsets=settings.remove_offsets,
            )
            for labels, member in find_frames(found)
            for read in [functools.partial(read_frame, member, labels, shape, *checks)]
        ]
        speckle = [item for item in items if item.labels["region"] == SPECKLE]
        examples = [item for item in items if item.labels["region"] != SPECKLE]
        examples = split(examples, settings, self.configs[0].name)
        if damaged and not (examples and self.skip_corrupt):
            raise refusal_of(damaged[0])
        if not examples:
            raise ValueError(
                f"{', '.join(self.source)} holds no <region>/invivo_NNNNN.npz, loose or in a zip: "
                "give `source` the published archives, or the folder that they are in"
            )
        known = {*range(1, 10), *(item.labels["volunteer"] for item in examples)}
        if unknown := {*settings.test, *settings.validation} - known:
            raise ValueError(f"there is no volunteer {min(unknown)}: the published ones are 1 to 9")
        if settings.maps:
            used = maps.chosen(
                settings.maps, settings.simulated_frames, examples, acquisition, grid, len(times)
            )
        elif speckle:
            used = maps.Maps(f"{len(speckle)} frames of the speckle phantom", speckle)
        else:
            raise ValueError(
                f"the maps need the {SPECKLE} frames of invitro_CIRS054GS.zip, which the source lacks: "
                f"add it, or give {maps.OPTIONS}"
            )
        timing = float(acquisition.start_time), acquisition.sampling_frequency
        method = [angles.round(9).tolist(), *timing, shape, settings.sound_speed]
        method += ["without offsets"] if settings.remove_offsets else []
        notes = [*_census(examples), f"Maps: {used.origin}"]
        return Survey(acquisition, grid, method, examples, used, notes, damaged)


def split(examples: Sequence[Item], settings: Corpus, by_volunteer: str = "volunteer") -> list[Item]:
    """The examples with their splits under the config named `by_volunteer`, and under each of `REGIONS`."""
    people = [item.labels for item in examples if item.labels["volunteer"]]
    validating = {}
    for region in REGIONS:
        rest = [labels["name"] for labels in people if region not in labels["region"]]
        rest.sort(key=lambda name: digest(settings.seed, name))  # At random, and alike in every release.
        validating[region] = set(rest[: max(round(len(rest) / 10), len(rest) > 1)])

    def splits(name: str, volunteer: int, region: str) -> dict[str, list[str]]:
        if not volunteer:
            return {config: ["phantom"] for config in (by_volunteer, *REGIONS)}
        main = next(
            (part for part in ("test", "validation") if volunteer in getattr(settings, part)), "train"
        )
        chosen = {by_volunteer: [main]}
        for held in REGIONS:
            subset = [f"test_{held}"] if held in region and main == "test" else []
            others = "validation" if name in validating[held] else "train"
            chosen[held] = ["test" if held in region else others, *subset]
            chosen[by_volunteer] += subset
        return chosen

    return [dataclasses.replace(item, splits=splits(**item.labels)) for item in examples]


def _census(examples: Sequence[Item]) -> list[str]:
    counts: dict[int, collections.Counter] = collections.defaultdict(collections.Counter)
    for item in examples:
        counts[item.labels["volunteer"]][item.labels["region"]] += 1
    lines = [
        (f"Found volunteer {number}: " if number else "Found ")
        + ", ".join(f"{count} {region}" for region, count in regions.items())
        for number, regions in sorted(counts.items())
    ]
    absent = [str(number) for number in range(1, 10) if number not in counts]
    return lines + ([f"Volunteers not found: {', '.join(absent)}"] if absent else [])


def _acquisition(settings: Corpus, angles: np.ndarray, times: np.ndarray) -> usjax.Acquisition:
    probe = usjax.Probe.preset("9L-D", elements=settings.elements)
    start = times[0] - settings.pulse_delay_us * 1e-6
    return usjax.Acquisition(
        probe, usjax.PlaneWaves(angles), epfl.SAMPLING_FREQUENCY, start, settings.sound_speed
    )


def _read(
    acquisition: usjax.Acquisition, read: Callable[[], np.ndarray]
) -> tuple[np.ndarray, usjax.Acquisition]:
    return read(), acquisition
