"""The in vivo corpus of Viñals and Thiran (2023), from the archives that EPFL publishes."""

import collections
import dataclasses
import functools
import io
import re
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from pydantic import BeforeValidator, Field, PositiveInt

import usjax
from tfds_builders import archives, maps
from tfds_builders.archives import Member
from tfds_builders.base import BuilderConfig, digest
from tfds_builders.geometry import Geometry
from tfds_builders.pairs import PairBuilder, Survey
from tfds_builders.workshop import Item
from usjax.io.errors import reading
from usjax.io.readers import epfl
from usjax.io.tree import Stored, Tree

REGIONS = ("carotid", "back")
"""Those that the paper holds out in turn."""
PHANTOM, SPECKLE = "054GS", "FullSpeckle"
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
    check_volunteer_id: bool = True


class InvivoRf(PairBuilder):
    """Normalised RF images of healthy volunteers, from the EPFL ultrafast ultrasound dataset.

    The input is the 0° plane wave, and the target is the sum of all 87. The configs split the same images.
    """

    VERSION = tfds.core.Version("1.0.0")
    NEEDS_SOURCE = ONE_BUILD = True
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
        found, damaged = archives.members(self.source, (".npz", "steering_angles.npy", "time_axis.npy"))
        angles, times = _axes(found)
        acquisition = _acquisition(settings, angles, times)
        grid, shape = (
            settings.grid_for(acquisition.wavelength),
            (1, len(angles), settings.elements, len(times)),
        )
        items = []
        for labels, member in _frames(found):
            expected = labels["volunteer"] if settings.check_volunteer_id else 0
            items.append(
                Item(labels, member.stamp, functools.partial(_read, member, acquisition, shape, expected))
            )
        speckle = [item for item in items if item.labels["region"] == SPECKLE]
        examples = split([item for item in items if item.labels["region"] != SPECKLE], settings)
        if damaged and not (examples and self.job.skip_corrupt):
            raise ValueError(f"{damaged[0]}. Replace it, or pass --skip-corrupt")
        if not examples:
            raise ValueError(
                f"{', '.join(self.source)} holds no <region>/invivo_NNNNN.npz, loose or in a zip: "
                "give --source the published archives, or the folder that they are in"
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
        method = [
            angles.round(9).tolist(),
            float(acquisition.start_time),
            acquisition.sampling_frequency,
            shape,
        ]
        method.append(settings.sound_speed)
        return Survey(
            acquisition, grid, method, examples, used, [*_census(examples), f"Maps: {used.origin}"], damaged
        )


def _frames(found: Sequence[Member]) -> list[tuple[dict[str, Any], Member]]:
    """The labels of each frame, from its path. One that is both zipped and unpacked counts once."""
    frames: dict[str, tuple[dict[str, Any], Member]] = {}
    for member in sorted(found, key=lambda member: member.inside is not None):
        *_, above, folder, file = ["", *str(member).split("/")]
        if re.fullmatch(r"invivo_\d+\.npz", file):
            # Volunteer 1's archives alone have no folder for the volunteer.
            number = int(named[1]) if (named := re.match(r"volunteer_(\d+)", above)) else 1
            name, region = f"volunteer_{number:03}/{folder}/{file}", folder.lower()
            if folder.startswith("volunteer_") or folder.endswith(".zip"):
                raise ValueError(f"{member} is in no region's folder: keep the published layout")
        elif re.fullmatch(r"invitro_\d+\.npz", file):
            if folder not in (PHANTOM, SPECKLE):
                raise ValueError(f"{member} is in neither {PHANTOM} nor {SPECKLE}: keep the published layout")
            number, name = 0, f"invitro_CIRS054GS/{folder}/{file}"
            region = SPECKLE if folder == SPECKLE else "phantom"
        else:
            continue
        _, first = frames.setdefault(name, ({"name": name, "volunteer": number, "region": region}, member))
        if first.size != member.size:
            raise ValueError(f"{first} and {member} are the same frame, but differ in size: remove one")
    return [frames[name] for name in sorted(frames)]


def split(examples: Sequence[Item], settings: Corpus) -> list[Item]:
    people = [item.labels for item in examples if item.labels["volunteer"]]
    validating = {}
    for region in REGIONS:
        rest = [labels["name"] for labels in people if region not in labels["region"]]
        rest.sort(key=lambda name: digest(settings.seed, name))  # At random, and alike in every release.
        validating[region] = set(rest[: max(round(len(rest) / 10), len(rest) > 1)])

    def splits(name: str, volunteer: int, region: str) -> dict[str, list[str]]:
        if not volunteer:
            return {config: ["phantom"] for config in ("volunteer", *REGIONS)}
        main = next(
            (part for part in ("test", "validation") if volunteer in getattr(settings, part)), "train"
        )
        chosen = {"volunteer": [main]}
        for held in REGIONS:
            subset = [f"test_{held}"] if held in region and main == "test" else []
            others = "validation" if name in validating[held] else "train"
            chosen[held] = ["test" if held in region else others, *subset]
            chosen["volunteer"] += subset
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


def _axes(found: Sequence[Member]) -> list[np.ndarray]:
    """The angles and the samples' times: those of settings.zip if it is there, or else the published ones."""
    published = epfl.read(Tree.of({"data": Stored.holding(np.broadcast_to(0.0, epfl.SHAPE))}), "data")
    axes = {
        "steering_angles.npy": published.angles,
        "time_axis.npy": published.start_time + np.arange(epfl.SHAPE[2]) / epfl.SAMPLING_FREQUENCY,
    }
    for member in found:
        if (file := str(member).rpartition("/")[2]) in axes:
            content = member.read()
            with reading(str(member)):
                axis = axes[file] = np.load(io.BytesIO(content)).astype(np.float64).ravel()
                if len(axis) < 2 or not np.isfinite(axis).all():
                    raise ValueError("must hold several finite values")
                if file == "time_axis.npy" and not np.allclose(
                    np.diff(axis), 1 / epfl.SAMPLING_FREQUENCY, 1e-3, 0
                ):
                    raise ValueError("is not in seconds at 250/12 MHz, as the published one is")
    return list(axes.values())


def _acquisition(settings: Corpus, angles: np.ndarray, times: np.ndarray) -> usjax.Acquisition:
    probe = usjax.Probe.preset("9L-D", elements=settings.elements)
    start = times[0] - settings.pulse_delay_us * 1e-6
    return usjax.Acquisition(
        probe, usjax.PlaneWaves(angles), epfl.SAMPLING_FREQUENCY, start, settings.sound_speed
    )


def _read(member: Member, acquisition: Any, shape: tuple[int, ...], volunteer: int) -> tuple[np.ndarray, Any]:
    content = member.read()
    with reading(str(member)):
        if not content.startswith(b"PK"):
            raise ValueError("is not an .npz file")
        arrays = np.load(io.BytesIO(content))
        if "data" not in arrays:
            raise ValueError("holds no `data`")
        data = arrays["data"]
        if data.shape != shape or data.dtype.kind not in "if":
            raise ValueError(f"must hold real RF of shape {shape}, not {data.dtype} of {data.shape}")
        if not np.abs([float(data.min()), float(data.max())]).max() < 1e30:
            raise ValueError("holds NaN, infinity or absurdly large samples")
        stated = _stated_volunteer(arrays)
    if volunteer and stated not in (None, volunteer):  # It could put one person in two splits.
        raise ValueError(
            f"{member} has volunteer_id {stated}, but lies with volunteer {volunteer}: "
            "move it, or trust the folders with --set check_volunteer_id=false"
        )
    return data[0].astype(np.float32, copy=False), acquisition


def _stated_volunteer(arrays: Any) -> int | None:
    try:
        digits = re.search(r"\d+", str(arrays["volunteer_id"].item()))
    except (KeyError, ValueError):  # Absent, or pickled. Its type is not documented.
        return None
    return int(digits[0]) if digits else None
