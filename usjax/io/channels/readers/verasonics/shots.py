"""What was sent and heard in each acquisition, from `TX`, `TW` and `Receive`."""

import dataclasses
import functools
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from usjax.io.channels.readers.verasonics.events import Firing
from usjax.io.channels.readers.verasonics.structs import Structs
from usjax.io.channels.readers.verasonics.wiring import Wiring
from usjax.io.containers.tree import Tree

INTERLEAVED = "NS200BWI"
PERIODS_PER_PAIR = {"BS100BW": 1, "BS50BW": 2}
"""The modes that keep pairs of samples, a quarter of a period apart."""
SAME_DELAY = 0.02
"""In periods. Delays that differ by less are one wavefront."""


class Mode(NamedTuple):
    """The settings that B-mode and Doppler acquisitions differ in. One part has one mode.

    Attributes:
        name: `Receive.sampleMode`.
        rate, demodulation: `Receive.decimSampleRate` and `demodFrequency`, in hertz.
        sent, half_cycles: Of a parametric waveform, with its frequency in hertz. Otherwise 0.
        tgc: Which time-gain compensation.
    """

    name: str
    rate: float
    demodulation: float
    sent: float
    half_cycles: float
    tgc: int


class Pulse(NamedTuple):
    """A `TW`. Those of one `shape` differ only in `polarity`. `peak` is in periods of `Trans.frequency`."""

    sent: float
    half_cycles: float
    peak: float
    polarity: int
    shape: bytes


@dataclasses.dataclass(frozen=True, eq=False)
class Shot:
    """One acquisition in a buffer.

    Attributes:
        delays: In periods of `Trans.frequency`.
        sending, hearing: `TX.Apod` and `Receive.Apod`, for all the elements.
        polarity: 1 or -1, or 0 if the scanner has added up both.
        aperture: The multiplexer's, on receive.
        start_depth: In wavelengths.
        rows: Its place in a page of the buffer. Interleaved samples have two, the even ones first.
    """

    firing: Firing
    mode: Mode
    pulse: Pulse
    delays: Float[np.ndarray, " element"]
    sending: Float[np.ndarray, " element"]
    hearing: Float[np.ndarray, " element"]
    polarity: int
    aperture: int
    start_depth: float
    rows: tuple[range, ...]

    @functools.cached_property
    def wave(self) -> tuple[object, ...]:
        """Equal for shots that send the same wave, in either polarity, and start to record together."""
        delays = np.where(self.sending != 0, self.delays, 0).round(4) + 0.0
        return delays.tobytes(), self.sending.tobytes(), self.pulse.shape, self.start_depth

    @functools.cached_property
    def identity(self) -> tuple[object, ...]:
        """Equal for shots that repeat each other."""
        return self.wave, self.polarity, self.hearing.tobytes()


class ShotReader:
    """Reads each `TX` and `TW` once."""

    def __init__(self, tree: Tree, wiring: Wiring) -> None:
        self.tx, self.tw, self.receive = (Structs(tree, name) for name in ("TX", "TW", "Receive"))
        self.wiring, self.frequency = wiring, 1e6 * tree.number("Trans/frequency")
        self._pulse, self._transmit = functools.cache(self._read_pulse), functools.cache(self._read_transmit)

    def shots(self, firings: list[Firing]) -> list[Shot]:
        """One for each place in the buffer that `firings` fill. Those that fire no element are left out."""
        by_place: dict[tuple[int, int], Shot] = {}
        for firing in firings:
            shot = self._shot(firing)
            place = firing.page, shot.rows[0].start
            if self.receive.whole("mode", firing.receive, 0) and place in by_place:
                shot = _accumulated(by_place[place], shot)
            by_place[place] = shot
        return [shot for shot in by_place.values() if shot.sending.any() and shot.hearing.any()]

    def _shot(self, firing: Firing) -> Shot:
        receive, index = self.receive, firing.receive
        pulse, delays, sending = self._transmit(firing.tx)
        aperture = receive.whole("aperture", index, 0)
        hearing = 1.0 * (self.wiring.columns(aperture) >= 0)
        if (apodization := receive.optional("Apod", index)) is not None:
            hearing *= self.wiring.by_element(f"Receive({index}).Apod", apodization, aperture)

        name, rate = receive.text("sampleMode", index), self._rate(index)
        name = name or {2: "BS100BW", 4: "BS50BW"}.get(receive.whole("quadDecim", index, 1), "NS200BW")
        demodulation = 1e6 * receive.number("demodFrequency", index, 0) or rate / (
            4 / 3 if name == "BS67BW" else 4
        )
        mode = Mode(name, rate, demodulation, pulse.sent, pulse.half_cycles, receive.whole("TGC", index, 1))
        rows = range(receive.whole("startSample", index) - 1, receive.whole("endSample", index))
        signs = _sign(sending), _sign(hearing)
        return Shot(
            firing,
            mode,
            pulse,
            delays,
            sending * signs[0] + 0.0,  # Which also makes -0.0 equal to 0.0 as bytes.
            hearing * signs[1] + 0.0,
            pulse.polarity * signs[0] * signs[1],
            aperture,
            receive.number("startDepth", index),
            (rows,),
        )

    def _rate(self, index: int) -> float:
        """In hertz. Early releases give only `samplesPerWave`, and below 3 those may be pairs of IQ."""
        is_early = self.receive.optional("decimSampleRate", index) is None
        if is_early and (per_wave := self.receive.number("samplesPerWave", index, 0)) >= 3:
            return per_wave * self.frequency
        return 1e6 * self.receive.number("decimSampleRate", index)

    def _read_transmit(self, index: int) -> tuple[Pulse, np.ndarray, np.ndarray]:
        aperture = self.tx.whole("aperture", index, 0)
        delays, sending = (
            self.wiring.by_element(f"TX({index}).{name}", self.tx.array(name, index), aperture)
            for name in ("Delay", "Apod")
        )
        if aperture:
            sending = sending * (self.wiring.columns(aperture) >= 0)
        return self._pulse(self.tx.whole("waveform", index, 1)), delays, sending

    def _read_pulse(self, index: int) -> Pulse:
        peak = float(self.tw.array("peak", index).mean())
        if self.tw.text("type", index) == "parametric":
            values = self.tw.array("Parameters", index)
            if values.shape[-1] != 4 and values.size != 4:
                raise ValueError(f"TW({index}).Parameters must be rows of four numbers")
            first = values.reshape(-1, 4)[0]  # There may be a row for each channel.
            return Pulse(1e6 * float(first[0]), float(first[2]), peak, _sign(first[3:]), first[:3].tobytes())
        if (waveform := self.tw.optional("Wvfm1Wy", index)) is None:
            return Pulse(0.0, 0.0, peak, 1, str(index).encode())
        polarity = _sign(waveform)
        return Pulse(0.0, 0.0, peak, polarity, ((polarity * waveform).round(6) + 0.0).tobytes())


def _sign(values: np.ndarray) -> int:
    """Of the largest value."""
    return -1 if values.flat[np.abs(values).argmax()] < 0 else 1


def _accumulated(first: Shot, added: Shot) -> Shot:
    """What the buffer holds once the scanner has added one acquisition to another."""
    both = (first.sending != 0) & (added.sending != 0)
    if np.abs(first.delays - added.delays)[both].max(initial=0) > SAME_DELAY:
        raise ValueError(
            f"adds the echoes of TX({added.firing.tx}) to those of another wave, TX({first.firing.tx}): "
            "coded sequences are not supported"
        )
    return dataclasses.replace(
        first,
        delays=np.where(first.sending != 0, first.delays, added.delays),
        sending=np.where(first.sending != 0, first.sending, added.sending),
        polarity=first.polarity if first.polarity == added.polarity else 0,
    )


def interleaved(shots: list[Shot], frequency: float) -> list[Shot]:
    """Join the pairs of acquisitions that each hold every other sample.

    One of a pair fires a sample later, so its samples are the earlier ones on its own clock.
    """
    joined, waiting = [], []
    for shot in shots:
        if shot.mode.name != INTERLEAVED:
            joined.append(shot)
            continue
        waiting.append(shot)
        if len(waiting) == 2:
            (odd, even), waiting = sorted(waiting, key=lambda each: each.delays[each.sending != 0].mean()), []
            lag = (even.delays - odd.delays)[even.sending != 0] * even.mode.rate / frequency
            if np.abs(lag - 1).max() > 0.25 or (even.hearing != odd.hearing).any():
                waiting = [shot]
                break
            joined.append(dataclasses.replace(even, rows=even.rows + odd.rows))
    if waiting:
        raise ValueError(
            f"Receive({waiting[0].firing.receive}) is interleaved, but no acquisition next to it has the "
            "same aperture and a TX.Delay that differs by one sample"
        )
    return joined
