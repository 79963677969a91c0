"""What the tiles of a simulated probe take from a recording that they are to be like."""

import dataclasses
import zlib

import numpy as np
from jaxtyping import Num

from usjax.enhancement.requirements import MANY_WAVES, plane_angles
from usjax.geometry import Grid, Probe
from usjax.imaging import default_grid
from usjax.io.channels.recording import Recording
from usjax.io.models import Setup
from usjax.models.scope import Scope
from usjax.pairs import random_tiles
from usjax.pairs.digests import digest
from usjax.pairs.tiles import FAN, INPUTS, MOST_WAVES, PIXEL, TILE, Rig

RANDOM_SCOPE = Scope((0.4, 2), (64, 256), (2, 25), tuple(np.rad2deg(FAN[[0, -1]]).tolist()), (1, MOST_WAVES))
LEAST_SPAN_DEG = 10
"""Of the angles of a recording, for their compound to serve as a target."""
FRAMES = 4
DEEPEST = 300
"""In wavelengths. A scene's cost grows as the cube of its depth."""


def compounded_frames(recording: Recording, most: int) -> list[np.ndarray]:
    """Up to `most` frames, or none if the recording has too few angles for its compound to be a target."""
    angles = plane_angles(recording.acquisition)
    if len(angles) < MANY_WAVES or np.rad2deg(np.ptp(angles)) < LEAST_SPAN_DEG:
        return []
    return list(spread_frames(recording, most))


def spread_frames(
    recording: Recording, most: int = FRAMES
) -> Num[np.ndarray, "frame transmit element sample"]:
    """Up to `most` frames, evenly from the first to the last."""
    count = len(recording.channels)
    return np.asarray(recording.channels[np.linspace(0, count - 1, min(count, most)).round().astype(int)])


def recording_digest(recording: Recording) -> str:
    """A hash of a recording of plane waves: its geometry, its size and a few of its frames.

    Stored runs know their data by it, so it names each field, and keeps the text that 0.1.0 hashed.
    """
    acquisition, probe = recording.acquisition, recording.acquisition.probe
    timing = acquisition.start_time, acquisition.sound_speed
    arrays = probe.positions, probe.normals, acquisition.angles, *timing, acquisition.receive_apertures
    geometry = [np.asarray(array, float).tolist() for array in arrays if array is not None]
    rates = acquisition.sampling_frequency, acquisition.demodulation_frequency
    element = probe.width, probe.center_frequency, probe.bandwidth
    constants = (
        f"PyTreeDef(CustomNode(Acquisition[{rates}], [CustomNode(Probe[{element}], [*, *]), "
        "CustomNode(PlaneWaves[()], [*]), *, *]))"
    )
    samples = zlib.crc32(spread_frames(recording).tobytes())
    return digest(geometry, constants, recording.channels.shape, samples)


def read_earlier(recording: Recording, stored: Recording, *, estimated_frequency: bool) -> Recording | None:
    """The recording with a `stored` copy's samples, and its centre frequency if that is an estimate.

    None unless the two hold the same echoes. Only the steps between samples are compared, not their offsets.
    """
    if recording.channels.shape != stored.channels.shape:
        return None
    now, then = (np.diff(each.channels[:]).ravel() for each in (recording, stored))
    if abs(np.vdot(now, then)) < 0.9 * np.linalg.norm(now) * np.linalg.norm(then):
        return None
    acquisition = recording.acquisition
    if estimated_frequency:
        frequency = stored.acquisition.probe.center_frequency
        acquisition = acquisition.replace(
            probe=dataclasses.replace(acquisition.probe, center_frequency=frequency)
        )
    return Recording(stored.channels, acquisition)


def rig_of(recording: Recording) -> Rig:
    """The rig that simulates a recording: its probe, centred and evenly spaced, its angles and its depth."""
    acquisition, given = recording.acquisition, recording.acquisition.probe
    fields = ("elements", "pitch", "width", "center_frequency", "bandwidth")
    probe = Probe.linear(**{name: getattr(given, name) for name in fields})
    bottom = default_grid(acquisition, recording.channels.shape[-1]).points()[-1, :, 1].max()
    depth = min(float(bottom / acquisition.wavelength), DEEPEST)
    return Rig(probe, depth, plane_angles(acquisition).tolist(), float(acquisition.sound_speed))


def setup_of(rig: Rig | None) -> Setup:
    """The set-up of a dataset of tiles: of `rig`, or with None, of random probes.

    Tiles have no maps, so those are 1. Random probes share no wavelength, so reports draw their tiles in an
    L7-4's.
    """
    scope, tile = RANDOM_SCOPE, TILE if rig else random_tiles.TILE
    if rig:
        most = len(rig.choose(np.random.default_rng(0), INPUTS - 1))
        scope = Scope.of(rig.acquisition().select(slice(len(FAN), None)))._replace(waves=(1, most))
    rig = rig or Rig(Probe.preset("L7-4"), 0)
    z, x = (rig.wavelength * size * np.arange(count) for size, count in zip(PIXEL, tile, strict=True))
    return Setup(rig.probe, rig.sound_speed, Grid(x, z), np.ones((1, 1)), np.ones((1, 1)), scope)
