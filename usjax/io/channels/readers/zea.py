"""HDF5 files of the zea toolbox, with tracks or in its earlier layout."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float

from usjax._core.limits import MAX_COUNT
from usjax._core.units import SPEED
from usjax.io.channels.contents import Contents
from usjax.io.channels.geometry import face_normals, in_plane
from usjax.io.channels.stored_samples import Frames, arrange
from usjax.io.containers.tree import Tree

NAME = "zea"
_WAVEFORM_RATE = 250e6
_LENS_SPEED = 1000.0
"""zea's, for a file that gives none."""


def parts(tree: Tree) -> list[str]:
    if isinstance(tracks := tree.get("tracks"), Tree):
        return [name for name in tracks.ordered() if f"{name}/data/raw_data" in tracks]
    return ["data"] if "data/raw_data" in tree and "scan/t0_delays" in tree else []


def read(tree: Tree, part: str) -> Contents:
    """The clock starts with the delays, and IQ phase is counted from the first sample."""
    track = tree if part == "data" else tree.group(f"tracks/{part}")
    scan = track.group("scan")
    channels = arrange(track.stored("data/raw_data"), ["frame", "transmit", "sample", "element", "iq"])
    (frames, transmits, *_), probe = channels.shape, tree.group("probe") if "probe" in tree else scan
    positions, listening = probe.array("probe_geometry"), None
    if (receiving := scan.optional("rx_aperture_indices")) is not None:
        channels, listening = _on_elements(channels, receiving, len(positions))
    elif channels.shape[2] < len(positions):
        raise ValueError(
            f"has {channels.shape[2]} channels for {len(positions)} elements, and no rx_aperture_indices to "
            "say which elements they are"
        )

    delays, angles = scan.array("t0_delays"), scan.optional("polar_angles")
    apodizations = scan.optional("tx_apodizations")
    if (
        angles is not None
        and np.ptp(angles)
        and not delays.any()
        and (apodizations is None or apodizations.all())
    ):
        raise ValueError("has steered polar_angles, but t0_delays that are all zero: fill in the delays")

    center, bandwidth = scan.array("center_frequency"), tree.optional("probe/probe_bandwidth_percent")
    intervals = scan.optional("time_to_next_transmit")
    times = None
    if intervals is not None and intervals.size >= frames * transmits - 1 and intervals.any():
        times = np.append(0, np.cumsum(intervals))[::transmits][:frames]
    contents = Contents(
        channels,
        sampling_frequency=scan.array("sampling_frequency"),
        center_frequency=center,
        demodulation_frequency=scan.optional("demodulation_frequency"),
        sound_speed=scan.optional("sound_speed"),
        positions=positions,
        width=probe.optional("element_width"),
        bandwidth=None if bandwidth is None else bandwidth / 100,
        delays=delays,
        apodizations=apodizations,
        receive_apertures=listening,
        start_time=scan.optional("initial_times"),
        pulse_delay=_time_to_peak(scan, center),
        phase_zero="first_sample",
        times=times,
    )
    lens_speed = probe.number("lens_sound_speed", _LENS_SPEED)
    # Earlier files give the time through the lens in periods, as Verasonics does.
    thickness = probe.number(
        "lens_thickness", scan.number("lens_correction", 0.0) * lens_speed / center.mean()
    )
    return (
        _through_lens(contents, thickness, lens_speed, scan.number("sound_speed", 1540.0))
        if thickness
        else contents
    )


def _through_lens(contents: Contents, thickness: float, lens_speed: float, sound_speed: float) -> Contents:
    """With the elements where they seem to be through the lens, and their echoes' lag from there.

    zea's lens is a layer of thickness d and speed v on the elements, from which depth is measured. Sound
    refracts through it on the way out and on the way back. To within the fourth power of the angle, that is
    a straight path at the tissue's speed c, which starts d · (1 − v / c) in front of the element and
    d · (1 / v − v / c²) late.
    """
    if not (0 < thickness < 0.01 and 300 < lens_speed < 7000):
        raise ValueError(
            f"has a lens of {thickness:g} m at {lens_speed:g} m/s, which cannot be right: check their units"
        )
    ratio = lens_speed / SPEED.number("sound_speed", sound_speed)
    positions = in_plane("element positions", np.asarray(contents.positions))
    return dataclasses.replace(
        contents,
        positions=positions + thickness * (1 - ratio) * face_normals(positions),
        pulse_delay=np.asarray(contents.pulse_delay) + 2 * thickness * (1 - ratio**2) / lens_speed,
    )


def _on_elements(
    channels: Frames, indices: Float[np.ndarray, "..."], elements: int
) -> tuple[Frames, Bool[np.ndarray, "transmit element"]]:
    """Each transmit's channels at the elements that `indices` names, and which elements those are."""
    frames, transmits, count, samples = channels.shape
    if indices.shape not in [(transmits, count), (count,)] or not np.isin(indices, np.arange(elements)).all():
        raise ValueError(
            f"its rx_aperture_indices must be {(transmits, count)} elements from 0 to {elements - 1}, "
            f"but are {indices.shape} from {indices.min():g} to {indices.max():g}"
        )
    places = np.arange(transmits)[:, None], indices.astype(int)

    def read(frame: int) -> np.ndarray:
        stored = channels.read(frame)
        block = np.zeros((transmits, elements, samples), stored.dtype)
        block[places] = stored
        return block

    placed, listening = (
        Frames((frames, transmits, elements, samples), read),
        np.zeros((transmits, elements), bool),
    )
    listening[places] = True
    if (listening.sum(axis=1) < count).any():
        raise ValueError("its rx_aperture_indices put two channels of a transmit on one element")
    return placed, listening


def _time_to_peak(scan: Tree, center_frequency: np.ndarray) -> np.ndarray:
    """Where the two-way pulse's envelope peaks, or one period if the file has no pulse."""
    if "waveforms_two_way" not in scan:
        return np.asarray(1 / center_frequency)
    from scipy.signal import hilbert

    def peak(pulse: np.ndarray) -> float:
        return np.abs(hilbert(pulse.ravel(), 2 * pulse.size)).argmax() / _WAVEFORM_RATE

    # Earlier files list the different pulses, and index them.
    listed = stored if isinstance(stored := scan["waveforms_two_way"], Tree) else None
    rows = scan.array("tx_waveform_indices").ravel() if listed else scan.array("waveforms_two_way")
    if len(rows) > MAX_COUNT:
        raise ValueError(f"has {len(rows):,} pulses, past the limit of {MAX_COUNT:,} transmits")
    names = listed.ordered() if listed else []
    return np.array([peak(listed.array(names[int(row)]) if listed else row) for row in rows])
