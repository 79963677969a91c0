"""From a file to a `Recording`. Every format's time zero and IQ phase become ours here."""

import contextlib
import dataclasses
from collections.abc import Iterator

import numpy as np

from usjax._core.arguments import ArrayInput, Number
from usjax._core.limits import MAX_WAVELENGTHS
from usjax._core.units import FRAME_RATE, FREQUENCY, SPEED, TIME
from usjax.acquisition import Acquisition
from usjax.io.channels import readers
from usjax.io.channels.clock import FirstFrame, start_times
from usjax.io.channels.descriptor import read_described
from usjax.io.channels.frame_reader import FrameReader
from usjax.io.channels.geometry import build_probe, build_transmits
from usjax.io.channels.parameters import Parameters
from usjax.io.channels.readers.verasonics import ChannelMap
from usjax.io.channels.recording import Recording
from usjax.io.channels.stored_samples import Selection, choose, frames_as_transmits
from usjax.io.errors import FileError, PathLike, reading
from usjax.io.locations import locate
from usjax.signal import estimate_center_frequency


def load(
    path: PathLike,
    *,
    describe: PathLike | None = None,
    part: str | None = None,
    frames: Selection | None = None,
    transmits: Selection | None = None,
    probe: str | None = None,
    sound_speed: Number | None = None,
    center_frequency: Number | None = None,
    sampling_frequency: Number | None = None,
    demodulation_frequency: Number | None = None,
    start_time: ArrayInput | None = None,
    pulse_delay: ArrayInput | None = None,
    pitch: Number | None = None,
    angles: ArrayInput | None = None,
    frame_rate: Number | None = None,
    channel_map: ChannelMap | None = None,
) -> Recording:
    """Open channel data in any of the supported formats. Frames are read when indexed.

    Args:
        path: The file. Its content decides the format.
        describe: A TOML descriptor, for any other layout.
        part: Which recording, if the file holds several. By default, the first.
        frames, transmits: Which to keep: an index, a list of them or a slice.
        probe: The name of a preset, in place of the file's elements.
        start_time: The time of the first sample, from when the wave crosses the origin. For single-element
            transmits, a single number is counted from each element's firing.
        pulse_delay: How long after its travel time an echo peaks. It is taken off the file's start time.
        angles: The plane waves' steering angles, one for each transmit in the file.
        channel_map: For a Verasonics workspace: `"Connector"`, `"ConnectorES"`, `"none"` if the columns of
            `RcvData` are in the elements' order, or each element's column, from 1.

    The other arguments replace the file's values. All are in SI units.

    Raises:
        FileError: If the file is missing, damaged or of an unknown layout, or a value cannot be right.
    """
    options = {
        "probe": probe,
        "sound_speed": sound_speed,
        "center_frequency": center_frequency,
        "sampling_frequency": sampling_frequency,
        "demodulation_frequency": demodulation_frequency,
        "start_time": start_time,
        "pulse_delay": pulse_delay,
        "pitch": pitch,
        "angles": angles,
        "frame_rate": frame_rate,
    }
    with _naming(path, describe), reading(path), np.errstate(all="ignore"):
        if describe:
            name, contents = "described", read_described(path, describe)
        else:
            name, contents = readers.read(path, part, channel_map)
        if channel_map is not None and not name.startswith(readers.verasonics.NAME):
            raise ValueError(f"is read as {name}, and only a Verasonics workspace takes a channel map")
        if name.startswith("MUST") and contents.channels.shape[:2] == (np.asarray(angles).size, 1):
            # Only the count of angles says what the third axis of such a file is.
            contents = dataclasses.replace(contents, channels=frames_as_transmits(contents.channels))
        given = Parameters(contents, options, choose("transmits", transmits, contents.channels.shape[1]))
        return _assemble(path, name, given, choose("frames", frames, contents.channels.shape[0]))


@contextlib.contextmanager
def _naming(path: PathLike, descriptor: PathLike | None) -> Iterator[None]:
    """The fault in a described file may be its descriptor's."""
    try:
        yield
    except FileError as error:
        if descriptor is None or error.path != locate(path):
            raise
        raise FileError(path, f"{error.cause} (read with {descriptor})") from error


def _assemble(path: PathLike, name: str, given: Parameters, frames: np.ndarray) -> Recording:
    stored, listened = given.contents.channels, _listened(given)
    first = stored.read(int(frames[0]))
    reader = FrameReader(
        path, stored, np.iscomplexobj(first), given.transmits, given.number("offset"), listened
    )
    if offset := reader.mean_offset(first, int(frames[0])):
        given.provenance.setdefault("offset", "estimate")

    def first_in_file(transmits: np.ndarray) -> np.ndarray:
        return dataclasses.replace(reader, transmits=transmits, listened=None).read(np.array([0]), None)[0]

    acquisition, phase_zero = _acquisition(given, reader, frames[:1], first_in_file)
    channels = reader.channels(frames, acquisition, np.exp(-2j * np.pi * acquisition.carrier * phase_zero))
    times = _times(given)
    return Recording(
        channels,
        acquisition,
        None if times is None else times[frames],
        name,
        offset,
        given.provenance,
        transmit_numbers=tuple(given.transmits.tolist()),
        transmits_in_file=stored.shape[1],
        notes=given.notes,
    )


def _acquisition(
    given: Parameters, reader: FrameReader, first: np.ndarray, first_in_file: FirstFrame
) -> tuple[Acquisition, np.ndarray]:
    """The acquisition, and the time in each transmit from which the file counts IQ phase."""
    if (sampling := given.number("sampling_frequency")) is None:
        raise ValueError("does not give the sampling frequency")
    FREQUENCY.number("sampling_frequency", sampling)
    speed = SPEED.number("sound_speed", given.number("sound_speed", 1540.0))
    preset = named.center_frequency if (named := given.preset()) else None
    center = given.number("center_frequency", preset, "preset")

    demodulation = None
    if reader.is_iq:
        # An option that changes the centre frequency does not change how the file was demodulated.
        carrier = given.stated().number("center_frequency") or center
        demodulation = given.number("demodulation_frequency", carrier, "default: the centre frequency")
        if demodulation is None:
            raise ValueError("holds IQ data, but does not give the demodulation frequency")
    elif "demodulation_frequency" in given.options:
        raise ValueError("holds real samples, which have no demodulation frequency")
    if center is None:
        estimate = _estimate_center(reader.read(first, None)[0], sampling, demodulation)
        center = given.number("center_frequency", estimate, "estimate")

    probe = build_probe(given, FREQUENCY.number("center_frequency", center))
    extent = (
        max(reader.stored.shape[-1] / sampling / 2, np.ptp(probe.positions[:, 0]) / speed)
        * probe.center_frequency
    )
    if extent > MAX_WAVELENGTHS:
        raise ValueError(
            f"its record or probe spans {extent:,.0f} wavelengths, past the limit of {MAX_WAVELENGTHS:,}: "
            "check the sampling and centre frequencies"
        )
    transmits, clock_zero = build_transmits(given, probe, speed)
    start = TIME.array("start_time", start_times(given, probe, transmits, clock_zero, speed, first_in_file))
    stated = given.stated().array("start_time") if given.contents.phase_zero == "clock" else None
    phase_zero = start if stated is None else start - np.nan_to_num(stated)
    start = start[0] if np.ptp(start) == 0 else start
    return Acquisition(probe, transmits, sampling, start, speed, demodulation, _listened(given)), phase_zero


def _listened(given: Parameters) -> np.ndarray | None:
    if (apertures := given.array("receive_apertures")) is None:
        return None
    if apertures.shape[1] != (elements := given.contents.channels.shape[2]):
        raise ValueError(f"the data has {elements} channels, but receive_apertures has {apertures.shape[1]}")
    return apertures != 0


def _estimate_center(frame: np.ndarray, sampling: float, demodulation: float | None) -> float:
    if not frame.any():
        raise ValueError("gives no centre frequency, and its first frame is blank: give one")
    return float(f"{(demodulation or 0) + estimate_center_frequency(frame, sampling):.4g}")


def _times(given: Parameters) -> np.ndarray | None:
    frames, transmits = given.contents.channels.shape[:2]
    if "frame_rate" not in given.options and (times := given.array("times")) is not None:
        if times.shape != (frames,) or not np.isfinite(times).all():
            raise ValueError(f"its {frames} frames need as many finite times, not an array of {times.shape}")
        return times
    rate = given.number(
        "frame_rate", prf / transmits if (prf := given.number("prf")) else None, "file, from the PRF"
    )
    if rate is None:
        return None
    given.provenance["times"] = given.provenance["frame_rate"]
    return np.arange(frames) / FRAME_RATE.number("frame_rate", rate)
