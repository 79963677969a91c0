"""HDF5 files of the zea toolbox, with tracks or in its earlier layout."""

import numpy as np

from usjax._core.limits import MAX_COUNT
from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import arrange
from usjax.io.containers.tree import Tree

NAME = "zea"
_WAVEFORM_RATE = 250e6


def parts(tree: Tree) -> list[str]:
    if isinstance(tracks := tree.get("tracks"), Tree):
        return [name for name in tracks.ordered() if f"{name}/data/raw_data" in tracks]
    return ["data"] if "data/raw_data" in tree and "scan/t0_delays" in tree else []


def read(tree: Tree, part: str) -> Contents:
    """The clock starts with the delays, and IQ phase is counted from the first sample."""
    track = tree if part == "data" else tree["tracks"][part]
    scan = track["scan"]
    channels = arrange(track.stored("data/raw_data"), ["frame", "transmit", "sample", "element", "iq"])
    frames, transmits, elements, _ = channels.shape
    receiving = scan.optional("rx_aperture_indices")
    if receiving is not None and (receiving != np.arange(elements)).any():
        raise ValueError("has a multiplexed receive aperture (rx_aperture_indices), which is not supported")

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
    return Contents(
        channels,
        sampling_frequency=scan.array("sampling_frequency"),
        center_frequency=center,
        demodulation_frequency=scan.optional("demodulation_frequency"),
        sound_speed=scan.optional("sound_speed"),
        positions=tree.array("probe/probe_geometry") if "probe" in tree else scan.array("probe_geometry"),
        width=tree.optional("probe/element_width") if "probe" in tree else scan.optional("element_width"),
        bandwidth=None if bandwidth is None else bandwidth / 100,
        delays=delays,
        apodizations=apodizations,
        start_time=scan.optional("initial_times"),
        pulse_delay=_time_to_peak(scan, center),
        phase_zero="first_sample",
        times=times,
    )


def _time_to_peak(scan: Tree, center_frequency: np.ndarray) -> np.ndarray:
    """Where the two-way pulse's envelope peaks, or one period if the file has no pulse."""
    if "waveforms_two_way" not in scan:
        return np.asarray(1 / center_frequency)
    from scipy.signal import hilbert

    def peak(pulse: np.ndarray) -> float:
        return np.abs(hilbert(pulse.ravel(), 2 * pulse.size)).argmax() / _WAVEFORM_RATE

    stored = scan["waveforms_two_way"]
    listed = isinstance(stored, Tree)  # Earlier files list the different pulses, and index them.
    rows = scan.array("tx_waveform_indices").ravel() if listed else scan.array("waveforms_two_way")
    if len(rows) > MAX_COUNT:
        raise ValueError(f"has {len(rows):,} pulses, past the limit of {MAX_COUNT:,} transmits")
    names = stored.ordered() if listed else []
    return np.array([peak(stored.array(names[int(row)]) if listed else row) for row in rows])
