"""Verasonics workspaces, built in the steps of a SetUp script, with echoes by Huygens' principle.

The fields and their units are those that the scanner's example scripts set and that its software adds.
Nothing here uses usjax.
"""

import dataclasses

import numpy as np

from tests.io import writers

SPEED, MHZ = 1540.0, 5.0
WAVELENGTH = SPEED / (1e6 * MHZ)
PEAK, LENS, START_DEPTH, PERIODS = 1.5, 0.7, 4.0, 128
POINTS = np.array([[-2e-3, 8e-3], [1.5e-3, 13e-3]])
MODES = {
    "NS200BW": (4, 1, np.arange(4) / 4, 1),
    "NS200BWI": (4, 1, np.arange(2) / 2, 1),
    "BS100BW": (4, 2, np.arange(2) / 4, 1),
    "BS67BW": (4 / 3, 1, np.arange(4) * 3 / 4, 3),
    "BS50BW": (4, 4, np.arange(2) / 4, 2),
}
"""`decimSampleRate` over `demodFrequency`, `quadDecim`, and when it samples in a cycle of so many periods."""


@dataclasses.dataclass
class Script:
    """Add to `TW` and `TX`, `acquire` each event of a frame, and then `run`. Lengths are in wavelengths."""

    elements: int = 32
    pitch: float = 1.0
    radius: float = np.inf
    columns: int = 48
    points: np.ndarray = dataclasses.field(default_factory=POINTS.copy)
    bandwidth: float = 0.4

    def __post_init__(self):
        self.arc = self.pitch * (np.arange(self.elements) - (self.elements - 1) / 2)
        turns, flat = self.arc / self.radius, np.isinf(self.radius)
        x, z = (self.arc, 0 * turns) if flat else self.radius * np.array([np.sin(turns), np.cos(turns) - 1])
        self.positions = np.stack([x, z], axis=1)
        self.apertures = np.random.default_rng(0).permutation(self.columns)[: self.elements, None] + 1.0
        self.trans = {
            "frequency": MHZ,
            "units": "wavelengths",
            "ElementPos": np.stack([x, 0 * x, z, turns, 0 * x], axis=1),
            "lensCorrection": LENS,
            "Connector": self.apertures,
            "ConnectorES": np.arange(1.0, self.elements + 1)[:, None],
        }
        self.tw, self.tx, self.acquisitions = [], [], []
        self.pulse()

    def multiplex(self, channels):
        """Aperture n connects `channels` elements from the nth, as on an L12-3v."""
        element, aperture = np.ogrid[: self.elements, : self.elements - channels + 1]
        at_plug = np.where((element >= aperture) & (element < aperture + channels), element % channels + 1, 0)
        self.apertures = np.r_[0, np.random.default_rng(0).permutation(channels) + 1.0][at_plug]
        self.trans |= {"HVMux": {"Aperture": self.apertures, "ApertureES": 1.0 * at_plug}}
        self.columns = channels
        del self.trans["Connector"]

    def pulse(self, mhz=MHZ, half_cycles=2, polarity=1):
        self.tw.append(
            {"type": "parametric", "Parameters": np.r_[mhz, 0.67, half_cycles, polarity], "peak": PEAK}
        )
        return len(self.tw)

    def transmit(self, degrees=0.0, delays=None, apod=1.0, waveform=1, **more):
        """By default, delays that rise evenly along the face, from 0 at one end of the whole array."""
        delays = self.arc * np.sin(np.radians(degrees)) if delays is None else delays
        delays, apod = delays - delays.min() + more.pop("lag", 0), apod * np.ones(self.elements)
        self.tx.append({"waveform": float(waveform), "Apod": apod, "Delay": delays * (apod != 0), **more})
        return len(self.tx)

    def focused(self, focus):
        return -np.linalg.norm(self.positions - focus, axis=1)

    def acquire(self, tx, apod=1.0, wait=100.0, periods=PERIODS, **fields):
        """One event. `fields` are those of its `Receive`, and `mode=1` adds to the acquisition before."""
        defaults = {"sampleMode": "NS200BW", "demodFrequency": MHZ, "bufnum": 1, "mode": 0, "TGC": 1}
        fields = defaults | {"Apod": apod * np.ones(self.elements), "startDepth": START_DEPTH} | fields
        self.acquisitions.append((tx, wait, periods, fields))

    def analytic(self, tx, times, harmonic=0.0):
        """`(element, time)` in counts, at times in periods from the start of the delays to a peak."""
        transmit = self.tx[tx - 1]
        sent, _, _, polarity = self.tw[int(transmit["waveform"]) - 1]["Parameters"]
        total = 0
        for point in self.points / WAVELENGTH:
            paths = np.linalg.norm(self.positions - point, axis=1)
            reach = 2.5 * MHZ / sent / self.bandwidth
            fine = np.arange(-reach, np.ptp(transmit["Delay"] + paths) + reach, 1 / 32)
            first = (transmit["Delay"] + paths).min()
            lags = fine[:, None] + first - (transmit["Delay"] + paths)
            for frequency, gain in [(sent / MHZ, polarity * transmit["Apod"])] + [
                (2 * sent / MHZ, harmonic * transmit["Apod"] ** 2)
            ] * bool(harmonic):
                pulses = np.exp(
                    -((1.9 * self.bandwidth * frequency * lags) ** 2) + 2j * np.pi * frequency * lags
                )
                total = total + 300 * np.interp(times - paths[:, None] - first, fine, pulses @ gain, 0, 0)
        return total

    def expected(self, tx, periods=PERIODS, **options):
        """What each element hears, at four samples a period."""
        return self.analytic(
            tx, 2 * START_DEPTH - PEAK - 2 * LENS + np.arange(4 * periods) / 4, **options
        ).real

    def run(self, pages=1, gains=None, harmonic=0.0, connected_only=False):
        """The workspace once the ring is full. `gains` tell its pages apart, and 0 leaves one unwritten."""
        gains, blocks, rows, receives = gains or [1] * pages, {}, {}, []
        for tx, _, periods, fields in self.acquisitions:
            ratio, decimation, offsets, cycle = MODES[fields["sampleMode"]]
            scale = MHZ / fields["demodFrequency"]
            times = scale * (np.arange(0, periods / scale, cycle)[:, None] + offsets).ravel()
            heard = self.analytic(tx, 2 * fields["startDepth"] - PEAK - 2 * LENS + times, harmonic).real
            columns = self.apertures[:, int(fields.get("aperture", 1)) - 1].astype(int)
            block, on = np.zeros((len(times), self.columns)), (columns > 0) & (fields["Apod"] != 0)
            block[:, columns[on] - 1] = (heard * fields["Apod"][:, None])[on].T
            buffer = blocks.setdefault(fields["bufnum"], [])
            if fields["mode"]:
                buffer[-1] += block
            else:
                buffer.append(block)
            end = sum(map(len, buffer))
            rows = {"startSample": end - len(block) + 1.0, "endSample": float(end), "acqNum": len(buffer)}
            rates = {"decimSampleRate": ratio * fields["demodFrequency"], "quadDecim": decimation}
            receives.append(fields | rows | rates)

        order = sorted(
            (fields["bufnum"], page, n) for page in range(pages) for n, fields in enumerate(receives)
        )
        numbers = {(page, n): index for index, (_, page, n) in enumerate(order, 1)}
        waits = sorted({wait for _, wait, _, _ in self.acquisitions if wait})
        events = []
        for page in range(pages):
            for n, (tx, wait, _, _) in enumerate(self.acquisitions):
                steps = np.array([waits.index(wait) + 2.0] if wait else [0.0])
                events.append({"tx": float(tx), "rcv": float(numbers[page, n]), "seqControl": steps})
            events.append({"tx": 0.0, "rcv": 0.0, "seqControl": 1.0})

        def listed(rows):
            """Older releases give `Apod` and `Delay` only for the elements that are connected."""
            for row in rows:
                on = self.apertures[:, int(row["aperture"]) - 1] > 0 if connected_only else slice(None)
                yield row | {name: row[name][on] for name in ("Apod", "Delay") if name in row}

        pads = [(0, 64), (0, 0)]  # A page has rows to spare.
        data = [np.pad(np.concatenate(blocks[n]), pads)[..., None] * gains for n in sorted(blocks)]
        control = [{"command": "timeToNextAcq", "argument": wait} for wait in waits]
        ring = [
            {"numFrames": float(pages), "lastFrame": float(np.argmax(gains) + 1 if np.ptp(gains) else pages)}
        ]
        return {
            "RcvData": writers.cells(*(each.round().astype(np.int16) for each in data)),
            "Trans": self.trans,
            "TW": writers.structs(self.tw),
            "TX": writers.structs([*listed(self.tx)]),
            "Receive": writers.structs(
                [*listed(receives[n] | {"framenum": page + 1.0} for _, page, n in order)]
            ),
            "Event": writers.structs(events),
            "SeqControl": writers.structs([{"command": "transferToHost", "argument": np.zeros(0)}, *control]),
            "Resource": {
                "Parameters": {"speedOfSound": SPEED},
                "RcvBuffer": writers.structs(ring * len(data)),
            },
        }
