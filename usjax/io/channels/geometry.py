"""The probe and the waves, from whichever way a file states them."""

import functools

import numpy as np

from usjax._core.units import ELEMENT_SIZE, POSITION
from usjax.geometry import (
    DelayedWaves,
    DivergingWaves,
    FocusedWaves,
    PlaneWaves,
    Probe,
    SingleElements,
    Transmits,
)
from usjax.geometry.fitting import first_firing, fit_transmits
from usjax.io.channels.parameters import Parameters


def build_probe(given: Parameters, center_frequency: float) -> Probe:
    """A preset named as an option replaces the file's probe. One that a file names only fills its gaps."""
    elements = given.contents.channels.shape[2]
    preset = given.preset()
    if preset and "probe" in given.options:
        given.provenance |= dict.fromkeys(("pitch", "width", "bandwidth"), "preset")
        return Probe(preset.positions, preset.normals, preset.width, center_frequency, preset.bandwidth)

    source = "preset" if preset else "default"
    bandwidth = given.number("bandwidth", preset.bandwidth if preset else 0.75, source)
    if "pitch" not in given.options and (stated := given.array("positions")) is not None:
        given.provenance["pitch"] = given.provenance["positions"]
        positions = in_plane("element positions", _rows(stated, elements))
        normals = (
            face_normals(positions) if (stated := given.array("normals")) is None else stated.reshape(-1, 2)
        )
    elif (pitch := given.number("pitch")) is not None:
        radius = given.number("radius", np.inf)
        lay_out = Probe.linear if np.isinf(radius) else functools.partial(Probe.convex, radius=radius)
        probe = lay_out(elements=elements, pitch=pitch, center_frequency=center_frequency)
        positions, normals = np.asarray(probe.positions), np.asarray(probe.normals)
    elif preset:
        given.provenance["pitch"] = source
        positions, normals = np.asarray(preset.positions), np.asarray(preset.normals)
    else:
        raise ValueError("does not say where the elements are: give the pitch or a probe's name")

    pitch = ELEMENT_SIZE.number("pitch", Probe(positions, normals, 1e-4, center_frequency).pitch)
    width = given.number("width", preset.width if preset else 0.9 * pitch, source)
    return Probe(positions, normals, width, center_frequency, bandwidth)


def build_transmits(given: Parameters, probe: Probe, sound_speed: float) -> tuple[Transmits, np.ndarray]:
    """The waves, and for each the time that we count when the file's clock reads zero."""
    for name in ("angles", "sources", "foci", "delays"):
        if (values := given.array(name)) is not None:
            break
    else:
        raise ValueError(
            "does not say which waves were sent: give the angles of plane waves as an option, or "
            "their angles, sources, foci or delays in a descriptor"
        )
    given.provenance["transmits"] = given.provenance[name]
    transmits: Transmits
    if name == "delays":
        if (apodizations := given.array("apodizations")) is not None:
            if ((apodizations > 0).any(axis=1) & (apodizations < 0).any(axis=1)).any():
                raise ValueError(
                    "has elements firing in opposite polarities: coded transmits are not supported"
                )
            values = np.where(apodizations == 0, np.nan, values)
        if not given.contents.fit_delays:
            return DelayedWaves(probe, values, sound_speed), np.zeros(len(values))
        given.provenance["transmits"] += ", fitted to the delays"
        transmits, starts = fit_transmits(probe, values, sound_speed)
        return (transmits if apodizations is None else _tapered(transmits, apodizations)), starts
    if name == "angles":
        transmits = PlaneWaves(values)
        if values.any() and not (values % 1).any():
            raise ValueError(
                "the plane wave angles are whole numbers of radians. Were they given in degrees?"
            )
    elif name == "sources":
        sources = in_plane(name, values)
        gaps = np.linalg.norm(sources[:, None] - np.asarray(probe.positions)[None], axis=-1).min(axis=1)
        transmits = (SingleElements if gaps.max() < probe.pitch / 10 else DivergingWaves)(sources)
    else:
        origins = given.array("origins")
        transmits = FocusedWaves(
            in_plane(name, values),
            given.per_transmit("apertures", np.ptp(probe.positions[:, 0]) + probe.pitch),
            None if origins is None else in_plane("origins", origins),
        )
    if given.contents.time_zero == "first_firing":
        return transmits, first_firing(probe, transmits, sound_speed)
    return transmits, np.zeros(len(transmits))


def _tapered(waves: Transmits, apodizations: np.ndarray) -> Transmits:
    """A tapered aperture focuses like a plain one of the same area, which is narrower."""
    if not isinstance(waves, FocusedWaves):
        return waves
    levels = np.abs(apodizations) / np.abs(apodizations).max(axis=1, keepdims=True)
    return FocusedWaves(waves.foci, waves.apertures * levels.mean(axis=1, where=levels > 0), waves.origins)


def in_plane(name: str, points: np.ndarray) -> np.ndarray:
    """`(x, z)` from rows of `x`, `(x, z)` or `(x, y, z)`."""
    points = POSITION.array(name, points, ("count", "coordinate"))
    if points.shape[1] == 1:
        return np.pad(points, [(0, 0), (0, 1)])
    if points.shape[1] > 3:
        raise ValueError(f"{name} must be rows of (x, z) or (x, y, z), but have shape {points.shape}")
    if points.shape[1] == 3 and np.ptp(points[:, 1]) > 1e-6:
        raise ValueError(f"the {name} vary in y: matrix arrays and 3-D sequences are not supported")
    return points[:, [0, -1]]


def _rows(positions: np.ndarray, elements: int) -> np.ndarray:
    if positions.ndim > 2 or elements not in positions.shape:
        raise ValueError(
            f"the data has {elements} channels, but the element positions have shape {positions.shape}. "
            "Multiplexed and partial apertures are not supported"
        )
    return (positions if len(positions) == elements else positions.T).reshape(elements, -1)


def face_normals(positions: np.ndarray) -> np.ndarray:
    """At right angles to the array's face, towards the tissue."""
    if np.ptp(positions[:, 1]) < 1e-7 or len(positions) < 3:
        return np.tile([0.0, 1.0], (len(positions), 1))
    along_x, along_z = np.gradient(positions, axis=0, edge_order=2).T
    angles = np.arctan(-along_z / along_x)
    return np.stack([np.sin(angles), np.cos(angles)], axis=-1)
