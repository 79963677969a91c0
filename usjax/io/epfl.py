"""The archives of the EPFL ultrafast ultrasound dataset: which frames they hold, and each one's RF."""

import io
import re
import zipfile
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
from jaxtyping import Float

from usjax.io.archives import Member
from usjax.io.channels.readers import epfl
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import reading
from usjax.io.pairs import open_npz, read_array

SUFFIXES = (".npz", "steering_angles.npy", "time_axis.npy")
PHANTOM, SPECKLE = "054GS", "FullSpeckle"
_BODY_PARTS = ("carotid", "back", "abdom", "breast", "limb|leg|arm")


class Labels(TypedDict):
    """A phantom's `volunteer` is 0, and its `region` is `phantom` or `SPECKLE`."""

    name: str
    volunteer: int
    region: str


def find_frames(found: Sequence[Member]) -> list[tuple[Labels, Member]]:
    """The labels of each frame, from its path. One that is both zipped and unpacked counts once."""
    frames: dict[str, tuple[Labels, Member]] = {}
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
        _, first = frames.setdefault(name, (Labels(name=name, volunteer=number, region=region), member))
        if first.size != member.size:
            raise ValueError(f"{first} and {member} are the same frame, but differ in size: remove one")
    return [frames[name] for name in sorted(frames)]


def read_axes(found: Sequence[Member]) -> list[np.ndarray]:
    """The angles and the samples' times: those of settings.zip if it is there, or else the published ones."""
    published = epfl.read(Tree.of({"data": Stored.holding(np.broadcast_to(0.0, epfl.SHAPE))}), "data")
    axes = {
        "steering_angles.npy": np.asarray(published.angles),
        "time_axis.npy": np.asarray(published.start_time)
        + np.arange(epfl.SHAPE[2]) / epfl.SAMPLING_FREQUENCY,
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


def read_frame(
    member: Member, labels: Labels, shape: tuple[int, ...], check_volunteer_id: bool, check_body_region: bool
) -> Float[np.ndarray, "wave element sample"]:
    """The RF of one frame, whose `data` must have `shape`. The checks compare its labels with its path's."""
    content = member.read()
    with reading(str(member)):
        archive = open_npz(content)
        if "data.npy" not in archive.namelist():
            raise ValueError("holds no `data`")
        data = read_array(archive, "data")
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
        if check_volunteer_id and number and int(number[0]) != labels["volunteer"]:
            raise ValueError(
                f"{member} has volunteer_id {int(number[0])}, but lies with volunteer {labels['volunteer']}: "
                "move it, or trust the folders with `settings` check_volunteer_id=false"
            )
        stated, filed = _body_parts(region), _body_parts(labels["region"])
        if check_body_region and stated and filed and not stated & filed:
            raise ValueError(
                f"{member} has body_region {region[:40]!r}, but lies with {labels['region']}: "
                "move it, or trust the folders with `settings` check_body_region=false"
            )
    return data[0].astype(np.float32, copy=False)


def _label(archive: zipfile.ZipFile, name: str) -> str:
    try:
        return str(read_array(archive, name).item())
    except (KeyError, ValueError):  # Absent, or pickled. Its type is not documented.
        return ""


def _body_parts(text: str) -> set[str]:
    """The parts of the body that `text` names. Unknown words are ignored: the spellings are undocumented."""
    return {part for part in _BODY_PARTS if re.search(part, text.lower())}
