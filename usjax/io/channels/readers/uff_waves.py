"""The waves of a UFF sequence, and their clock, as USTB's beamformer takes them.

A wave's `delay` is the time from its crossing of the origin to the start of the file's clock, from which
IQ phase counts too.
"""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from usjax.io.channels.clock import on_array
from usjax.io.channels.contents import Contents
from usjax.io.containers.tree import Tree

_PLANE, _SPHERICAL, _PHOTOACOUSTIC = 0, 1, 2
_ROUNDING = 1e-6
"""In metres. Points are stored as a distance and an angle, often in single precision."""
_WALKING_F_NUMBER = 2.0
"""What USTB takes for the beams of a linear scan where it needs their width."""


def with_waves(
    contents: Contents, waves: list[Tree], elements: Float[np.ndarray, "element 2"], sound_speed: float
) -> Contents:
    """`contents`, with the waves of the sequence."""
    kinds, delays = _column(waves, "wavefront", _SPHERICAL), _column(waves, "delay")
    if (kinds == _PHOTOACOUSTIC).any():
        raise ValueError("holds photoacoustic data, which is not supported")
    if not all("source" in wave for wave in waves):
        raise ValueError("has a wave with no source, which gives a wave's direction or its focus")
    if np.abs(_column(waves, "source/elevation")).max() > 1e-6:
        raise ValueError("has waves steered in elevation: 3-D sequences are not supported")
    angles = _column(waves, "source/azimuth")
    plane = (kinds == _PLANE) | np.isinf(_column(waves, "source/distance"))
    if plane.all():
        return dataclasses.replace(contents, angles=angles, clock_zero=delays)

    sources = np.where(plane[:, None], 0, _points(waves, "source"))
    single = ~plane & on_array(sources, elements)
    focused = ~plane & ~single & (sources[:, 1] > _ROUNDING)
    to_origin = np.linalg.norm(sources, axis=1) / _column(waves, "sound_speed", sound_speed)
    if single.all():
        firing = _firing_times(sources, to_origin, delays)
        if not np.ptp(delays) and np.asarray(contents.start_time).size == 1:
            # Either the samples were moved onto USTB's clock, or the writer left the delays out.
            return dataclasses.replace(
                contents, sources=sources, time_zero=None, clock_zero=delays, presumed_firing=firing
            )
        return dataclasses.replace(
            contents, sources=sources, time_zero="first_firing", clock_zero=delays - firing
        )
    if focused.all():
        return _with_beams(dataclasses.replace(contents, foci=sources, clock_zero=delays), waves, elements)
    if not (plane | single | focused).any():
        return dataclasses.replace(contents, sources=sources, clock_zero=delays)

    # Of several kinds: give when each element fires, so that the chosen transmits are fitted alone.
    gaps = np.linalg.norm(sources[:, None] - elements[None], axis=-1) / sound_speed
    firing = np.where(focused, -1, 1)[:, None] * (gaps - to_origin[:, None])
    firing[plane] = (np.stack([np.sin(angles), np.cos(angles)], axis=1) @ elements.T)[plane] / sound_speed
    firing[single] = _firing_times(sources, to_origin, delays)[single, None]
    fired = np.where(
        single[:, None], gaps == gaps.min(axis=1, keepdims=True), _fired(waves, len(elements))[0]
    )
    return dataclasses.replace(contents, delays=np.where(fired, firing, np.nan), clock_zero=delays)


def _column(waves: list[Tree], key: str, default: float = 0.0) -> Float[np.ndarray, " wave"]:
    return np.array([wave.number(key, default) for wave in waves], float)


def _points(waves: list[Tree], key: str) -> Float[np.ndarray, "wave 2"]:
    azimuth = _column(waves, f"{key}/azimuth")
    return (_column(waves, f"{key}/distance") * np.array([np.sin(azimuth), np.cos(azimuth)])).T


def _firing_times(
    sources: Float[np.ndarray, "wave 2"],
    to_origin: Float[np.ndarray, " wave"],
    delays: Float[np.ndarray, " wave"],
) -> Float[np.ndarray, " wave"]:
    """When single elements fire. USTB takes one on z = 0 for a focus, reached after the origin.

    The elements of a convex array lie behind z = 0. USTB's simulator has all of those fire before the origin
    is reached, its beamformer those more than 1 mm behind, and its readers of recordings none. Records
    start equally long after each firing, which tells these apart.
    """
    rules = [np.where(sources[:, 1] < depth, -to_origin, to_origin) for depth in (-_ROUNDING, -1e-3, -np.inf)]
    return min(rules, key=lambda firing: round(1e9 * np.ptp(delays - firing)))


def _fired(waves: list[Tree], elements: int) -> tuple[Bool[np.ndarray, "wave element"], bool]:
    """The elements that fire, and whether each wave says so. All fire in a wave that does not."""
    rows = [wave.optional("apodization/apodization_vector") for wave in waves]
    stated = [
        row.ravel() != 0 if row is not None and row.size == elements and row.any() else None for row in rows
    ]
    fired = np.array([np.ones(elements, bool) if row is None else row for row in stated])
    return fired, all(row is not None for row in stated)


def _with_beams(contents: Contents, waves: list[Tree], elements: Float[np.ndarray, "element 2"]) -> Contents:
    """With the centre and the width of each focused beam's aperture."""
    foci, (fired, is_stated) = np.asarray(contents.foci), _fired(waves, len(elements))
    pitch = np.linalg.norm(np.diff(elements, axis=0), axis=1).mean() if len(elements) > 1 else 0.0
    if is_stated:
        groups = [elements[row] for row in fired]
        origins = np.array([each[[(len(each) - 1) // 2, len(each) // 2]].mean(axis=0) for each in groups])
        apertures = np.array([np.linalg.norm(each[-1] - each[0]) + pitch for each in groups])
        return dataclasses.replace(contents, origins=origins, apertures=apertures)

    origins, assumed = _points(waves, "origin"), {}
    # Files from before 2023 have no origins. USTB reads those as zeros, and may move them under the foci.
    if not origins.any() or np.allclose(origins, foci * [1, 0], rtol=0, atol=_ROUNDING):
        scan, inferred = _scan_origins(foci, elements)
        if not (np.allclose(origins, inferred, rtol=0, atol=10 * _ROUNDING) and "origin" in waves[0]):
            origins, assumed["origins"] = inferred, f"estimate: the foci are those of a {scan} scan"

    lengths, whole = np.linalg.norm(foci - origins, axis=1), np.ptp(elements[:, 0]) + pitch
    f_numbers = [wave.optional("apodization/f_number") for wave in waves]
    if _column(waves, "apodization/window").all() and all(
        each is not None and each.flat[0] > 0 for each in f_numbers
    ):
        apertures = lengths / [each.flat[0] for each in f_numbers if each is not None]
    elif np.ptp(origins[:, 0]) > whole / 4:  # An aperture that walks so far is not the whole array.
        apertures, assumed["apertures"] = lengths / _WALKING_F_NUMBER, f"default: F/{_WALKING_F_NUMBER:g}"
    else:
        return dataclasses.replace(contents, origins=origins, provenance=assumed)
    return dataclasses.replace(
        contents, origins=origins, apertures=np.minimum(apertures, whole), provenance=assumed
    )


def _scan_origins(
    foci: Float[np.ndarray, "wave 2"], elements: Float[np.ndarray, "element 2"]
) -> tuple[str, Float[np.ndarray, "wave 2"]]:
    """A scan's beams leave the array at right angles or from its centre, and share a few focal lengths."""
    starts, steps = elements[:-1], np.diff(elements, axis=0)
    if not len(steps):
        return "phased", np.zeros_like(foci)
    feet = []
    for focus in foci:  # The nearest point of the array's face.
        shares = np.clip(((focus - starts) * steps).sum(axis=1) / (steps**2).sum(axis=1), 0, 1)
        nearest = starts + shares[:, None] * steps
        feet.append(nearest[np.linalg.norm(nearest - focus, axis=1).argmin()])
    scans = {"linear": np.array(feet), "phased": np.zeros_like(foci)}

    def unevenness(scan: str) -> float:
        """The spread of the focal lengths, within zones that are more than a millimetre apart."""
        gaps = np.diff(np.sort(np.linalg.norm(foci - scans[scan], axis=1)))
        return np.minimum(gaps, 1e-3).sum()

    is_flat = np.ptp(elements[:, 1]) < _ROUNDING
    # Foci on a line that is far longer than the array can only have been steered to.
    is_steered = is_flat and np.abs(foci[:, 0]).max() > 1.5 * np.abs(elements[:, 0]).max()
    scan = "phased" if is_steered else min(scans, key=unevenness)
    return scan, scans[scan]
