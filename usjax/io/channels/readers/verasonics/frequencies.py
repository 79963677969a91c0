"""The frequency that the echoes lie about, which in harmonic imaging is not the one sent."""

import numpy as np

from usjax.io.channels.readers.verasonics.sequences import Sequence
from usjax.io.channels.readers.verasonics.structs import Structs
from usjax.io.containers.tree import Tree

HALF_BANDS = {
    "NS200BW": 1,
    "NS200BWI": 1,
    "BS100BW": 1 / 2,
    "BS67BW": 1 / 3,
    "BS50BW": 1 / 4,
    "custom": np.inf,
}
"""How far each sample mode's band reaches from `Receive.demodFrequency`, as a share of it."""


def center_frequency(tree: Tree, sequence: Sequence) -> tuple[float, str]:
    """In hertz, and where it comes from."""
    mode = sequence.first.mode
    sent, heard = mode.sent or 1e6 * tree.number("Trans/frequency"), mode.demodulation
    reach = HALF_BANDS[mode.name] * heard
    harmonic = f"default: a harmonic of the {sent / 1e6:.4g} MHz sent"
    if sequence.is_pulse_inverted:
        if mode.name != "custom" and 1.4 <= heard / sent <= 2.6:
            return heard, harmonic
        if mode.sent and abs(2 * sent - heard) < 0.6 * reach:
            return 2 * sent, harmonic
    if mode.name == "custom":  # Its demodFrequency is a quarter of the sampling frequency, and means nothing.
        return sent, "file"
    if heard / sent >= 1.5 and not _is_passed(tree, sequence, sent):
        return heard, harmonic
    return (sent, "file") if abs(sent - heard) < 0.95 * reach else (heard, "file, Receive.demodFrequency")


def _is_passed(tree: Tree, sequence: Sequence, frequency: float) -> bool:
    """Whether `Receive.InputFilter` keeps it whole, as when a script samples faster than it needs to."""
    mode = sequence.first.mode
    half = Structs(tree, "Receive").optional("InputFilter", sequence.first.firing.receive)
    if half is None or half.size != 21 or mode.name != "NS200BW":
        return False
    lags = np.arange(-20, 1)  # The filter is symmetric, and its middle tap comes last.
    waves = np.cos(2 * np.pi * np.outer([frequency, mode.demodulation], lags) / mode.rate)
    at_frequency, in_band = np.abs(waves @ (half.ravel() * np.where(lags, 2, 1)))
    return bool(at_frequency >= 0.9 * in_band)
