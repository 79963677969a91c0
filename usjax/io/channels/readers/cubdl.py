"""Plane waves of the Challenge on Ultrasound Beamforming with Deep Learning (CUBDL).

Each site has a layout and a clock of its own. What the files leave out comes from the challenge's loaders.
"""

import numpy as np
from jaxtyping import Float

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import Frames, arrange
from usjax.io.containers.tree import Tree
from usjax.io.containers.views import reshaped

NAME = "CUBDL"
_PITCHES = {"MYO": 0.3e-3, "TSH": 0.3e-3, "UFL": 0.245e-3}
_START_TIMES = {"UFL": "channel_data_t0", "JHU": "time_zero", "OSL": "start_time", "INS": "start_time"}
_FROM_FIRST_FIRING = ("MYO", "TSH", "EUT", "INS")
_TSH_ELEMENTS = 128
_INS_STEERING_DEG = 16
_EUT_PULSE_PERIODS = 10


def parts(tree: Tree) -> list[str]:
    """The one part is named for the site."""
    names = set(tree.names)
    is_sampled = names & {"sampling_frequency", "channel_data_sampling_frequency"}
    has_waves = (
        names & {"angles", "transmit_direction", "transmit_focus"}
        or {"element_positions", "start_time"} <= names
    )
    return (
        [_site(tree)]
        if {"channel_data", "modulation_frequency"} <= names and is_sampled and has_waves
        else []
    )


def read(tree: Tree, site: str) -> Contents:
    """The samples are RF, and `modulation_frequency` is their centre frequency."""
    channels, angles = _waves(tree, site)
    positions, pitch = tree.optional("element_positions"), tree.number("pitch", 0.0)
    if positions is not None and site != "JHU":
        positions = positions.T if len(positions) != channels.shape[2] else positions
        positions = positions - positions.mean(axis=0) * (np.arange(positions[0].size) == 0)
    center = tree.number("modulation_frequency") or None
    from_loader = {
        "angles": site == "INS",
        "pitch": not pitch,
        "start_time": site in _FROM_FIRST_FIRING,
    }
    provenance = {name: f"default: CUBDL's for {site}" for name, used in from_loader.items() if used}
    provenance["pulse_delay"] = f"default: CUBDL's for {site}, {_EUT_PULSE_PERIODS} periods"
    if site == "EUT" and center is None:
        raise ValueError("has a modulation_frequency of 0, where CUBDL's files from EUT have the pulse's")
    return Contents(
        channels,
        sampling_frequency=tree.array(
            "channel_data_sampling_frequency" if site == "UFL" else "sampling_frequency"
        ),
        center_frequency=center,
        sound_speed=tree.optional("sound_speed"),
        positions=positions,
        pitch=pitch or _PITCHES.get(site),
        angles=angles,
        start_time=tree.array(_START_TIMES[site]) if site in _START_TIMES else 0.0,
        time_zero="first_firing" if site in _FROM_FIRST_FIRING else "origin",
        pulse_delay=_EUT_PULSE_PERIODS / center if site == "EUT" and center else None,
        provenance=provenance,
    )


def _site(tree: Tree) -> str:
    if max(shape := tree.stored("channel_data").shape, default=0) < 2:
        raise ValueError(f"its channel_data has shape {shape}, which is empty")
    if "channel_data_sampling_frequency" in tree:
        return "UFL"
    if "angles" in tree and "time_zero" in tree:
        return "JHU"
    if "angles" in tree and "start_time" not in tree:
        waves, sizes = tree.stored("angles").size, [size for size in shape if size > 1]
        by_wave = len(shape) == 3 and shape[0] == waves
        by_element = len(sizes) == 1 or sizes[0] in (_TSH_ELEMENTS, _TSH_ELEMENTS * waves)
        return "TSH" if by_element and not by_wave else "MYO"
    # The other three share their keys. Where a file still has its published name, that settles it.
    if (named := tree.file_name[:3].upper()) in ("EUT", "INS") and tree.file_name[3:6].isdigit():
        return named
    _check_plane(tree, shape)
    directions = tree.optional("transmit_direction")
    if directions is None or (shape[0] > 1 and not directions.any()):
        return "INS"
    by_rows = directions.ndim == 2 and len(directions) == shape[0] and not directions[:, 1:].any()
    return "EUT" if by_rows else "OSL"


def _check_plane(tree: Tree, shape: tuple[int, ...]) -> None:
    """A plane wave's focus is stored as infinite, or as 0."""
    foci, origins = tree.optional("transmit_focus"), tree.optional("transmit_origin")
    is_focused = foci is not None and ((np.abs(foci) > 0) & (np.abs(foci) < 1)).any()
    each_from_its_own = origins is not None and len(np.unique(origins)) >= max(shape[0], 4)
    is_single = (
        each_from_its_own and shape[:1] == shape[1:2] and not (foci is not None and np.isinf(foci).all())
    )
    if is_focused or is_single or "element_positions" not in tree:
        raise ValueError(
            "is a CUBDL file of focused beams or single elements, and only the challenge's plane waves are "
            "read as they are: give a descriptor"
        )


def _waves(tree: Tree, site: str) -> tuple[Frames, Float[np.ndarray, " transmit"]]:
    data = tree.stored("channel_data")
    if site == "TSH":
        angles = tree.array("angles").ravel()
        data = reshaped(data, (_TSH_ELEMENTS, len(angles), -1), "C")
        return arrange(data, ("element", "transmit", "sample")), angles
    channels = arrange(data, ("transmit", "element", "sample")[-len(data.shape) :])
    if site == "INS":
        count = channels.shape[1]
        return channels, np.radians(np.linspace(-1, 1, count) * _INS_STEERING_DEG * (count > 1))
    if site in ("OSL", "EUT"):
        directions = np.atleast_2d(tree.array("transmit_direction"))
        return channels, directions[0] if site == "OSL" else directions[:, 0]
    angles = tree.array("angles").ravel()
    return channels, np.radians(angles) if site == "UFL" else angles
