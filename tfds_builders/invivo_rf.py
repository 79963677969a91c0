"""The in vivo corpus of Viñals and Thiran (2023), from the archives that EPFL publishes."""

import collections
import dataclasses
import functools
import io
import re
import zipfile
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
from usjax.io.channels.readers import epfl
from usjax.io.containers.streams import check_held, open_member
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import reading

REGIONS = ("carotid", "back")
"""Those that the paper holds out in turn."""
PHANTOM, SPECKLE = "054GS", "FullSpeckle"
_BODY_PARTS = (*REGIONS, "abdom", "breast", "limb|leg|arm")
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
    check_body_region: bool = True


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
        grid = settings.grid_for(acquisition.wavelength)
        shape = 1, len(angles), settings.elements, len(times)
        items = [
            Item(labels, member.stamp, functools.partial(_read, member, acquisition, shape, labels, settings))
            for labels, member in _frames(found)
        ]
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
        timing = float(acquisition.start_time), acquisition.sampling_frequency
        method = [angles.round(9).tolist(), *timing, shape, settings.sound_speed]
        notes = [*_census(examples), f"Maps: {used.origin}"]
        return Survey(acquisition, grid, method, examples, used, notes, damaged)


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
                axis = axes[file] = np.lib.format.read_array(io.BytesIO(content)).astype(np.float64).ravel()
                if len(axis) < 2 or not np.isfinite(axis).all():
                    raise ValueError("must hold several finite values")
                step = 1 / epfl.SAMPLING_FREQUENCY
                if file == "time_axis.npy" and not np.allclose(np.diff(axis), step, 1e-3, 0):
                    raise ValueError("is not in seconds at 250/12 MHz, as the published one is")
    return list(axes.values())


def _acquisition(settings: Corpus, angles: np.ndarray, times: np.ndarray) -> usjax.Acquisition:
    probe = usjax.Probe.preset("9L-D", elements=settings.elements)
    start = times[0] - settings.pulse_delay_us * 1e-6
    return usjax.Acquisition(
        probe, usjax.PlaneWaves(angles), epfl.SAMPLING_FREQUENCY, start, settings.sound_speed
    )


def _read(
    member: Member, acquisition: Any, shape: tuple[int, ...], labels: dict[str, Any], settings: Corpus
) -> tuple[np.ndarray, Any]:
    content = member.read()
    with reading(str(member)):
        if not content.startswith(b"PK"):
            raise ValueError("is not an .npz file")
        archive = zipfile.ZipFile(io.BytesIO(content))
        if "data.npy" not in archive.namelist():
            raise ValueError("holds no `data`")
        data = _array(archive, "data")
        if data.shape != shape or data.dtype.kind not in "if":
            raise ValueError(f"must hold real RF of shape {shape}, not {data.dtype} of {data.shape}")
        lows, highs = data[0].min((1, 2)).astype(float), data[0].max((1, 2)).astype(float)
        if not np.abs([lows, highs]).max() < 1e30:
            raise ValueError("holds NaN, infinity or absurdly large samples")
        if (blank := lows == highs).any():
            raise ValueError(f"is blank in {blank.sum()} of its {len(blank)} waves")
        volunteer, region = (_label(archive, name) for name in ("volunteer_id", "body_region"))
    if labels["volunteer"]:  # Either fault could put one person, or a held-out region, in two splits.
        number = re.search(r"\d+", volunteer)
        if settings.check_volunteer_id and number and int(number[0]) != labels["volunteer"]:
            raise ValueError(
                f"{member} has volunteer_id {int(number[0])}, but lies with volunteer {labels['volunteer']}: "
                "move it, or trust the folders with --set check_volunteer_id=false"
            )
        stated, filed = _body_parts(region), _body_parts(labels["region"])
        if settings.check_body_region and stated and filed and not stated & filed:
            raise ValueError(
                f"{member} has body_region {region[:40]!r}, but lies with {labels['region']}: "
                "move it, or trust the folders with --set check_body_region=false"
            )
    return data[0].astype(np.float32, copy=False), acquisition


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    check_held(archive.getinfo(f"{name}.npy").file_size)
    with open_member(archive, f"{name}.npy") as member:
        return np.lib.format.read_array(member)


def _label(archive: zipfile.ZipFile, name: str) -> str:
    try:
        return str(_array(archive, name).item())
    except (KeyError, ValueError):  # Absent, or pickled. Its type is not documented.
        return ""


def _body_parts(text: str) -> set[str]:
    """The spellings are not documented, so only words that we know can contradict each other."""
    return {part for part in _BODY_PARTS if re.search(part, text.lower())}
