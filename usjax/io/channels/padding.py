"""Where a trace stands still, as in padding, a blanked near field or a stuck channel, it holds no echo."""

import numpy as np
from jaxtyping import Bool, Float, Inexact

from usjax.io.channels.stretches import hann_means, ratio

STILL, STILL_AT_AN_END = 32, 8
"""How many equal samples in a row hold no echo. A clipped half cycle is shorter than the first."""

Traces = Inexact[np.ndarray, "transmit element sample"]
PerTrace = Inexact[np.ndarray, "transmit element"]


class Padding:
    """The still samples of contiguous traces.

    Attributes:
        still: Whether each sample is.
        gapped: Whether each trace has any.
        counts: How many others each trace has.
    """

    def __init__(self, traces: Traces) -> None:
        self.still = _long_runs(traces)
        for way in (1, -1):
            _mark_first_run(traces[..., ::way], self.still[..., ::way])
        self.gapped = self.still.any(axis=-1)
        self.counts = np.full(self.gapped.shape, traces.shape[-1], np.float32)
        self.counts[self.gapped] -= np.bitwise_count(np.packbits(self.still[self.gapped], axis=-1)).sum(-1)

    def fill(self, traces: Traces, values: Inexact[np.ndarray, "transmit element 1"] | float = 0) -> None:
        if self.gapped.any():
            np.copyto(traces, values, where=self.still)

    def mean(self, values: Traces) -> PerTrace:
        """Of the other samples, given `values` whose still ones are 0."""
        return ratio(values @ np.ones(values.shape[-1], values.dtype), self.counts)

    def gaps(self, hop: int) -> Float[np.ndarray, "transmit stretch element"]:
        """The share of each stretch that is still."""
        gaps = np.zeros((*self.gapped.shape, self.still.shape[-1] // hop - 1), np.float32)
        gaps[self.gapped] = hann_means(self.still[self.gapped][:, None].astype(np.float32), hop)[..., 0]
        return np.minimum(gaps.swapaxes(1, 2), 1, order="C")

    def resting(self) -> Bool[np.ndarray, "transmit element"]:
        """The traces that are mostly still in places of their own, as between a simulation's echoes.

        Padding is told from those by lying alike in most of a transmit's traces.
        """
        resting = 2 * self.counts < self.still.shape[-1]
        for transmit in np.flatnonzero(resting.any(axis=1)):
            packed, counts = np.packbits(self.still[transmit], axis=1), self.counts[transmit]
            alike = np.bitwise_count(packed ^ packed[counts.argmax()]).sum(axis=1) <= 2
            if counts.max() >= 2 * STILL and 2 * alike.sum() > np.count_nonzero(counts):
                resting[transmit] = False
        return resting & (self.counts > 0)


def _long_runs(traces: Traces) -> Bool[np.ndarray, "transmit element sample"]:
    parts = traces.reshape(-1).view(np.float32)  # NumPy is quickest along one real axis.
    width = len(parts) // traces.size
    marks = np.zeros(len(parts), bool)
    np.equal(parts[width:], parts[:-width], marks[:-width])
    marks = marks.view(np.uint16) == 0x0101 if width == 2 else marks
    marks.reshape(traces.shape)[..., -1] = False

    steps = [2**power for power in range(STILL.bit_length() - 2)] + [STILL // 2 - 1]
    for step in steps:  # Each doubles the length of the runs whose starts are marked.
        marks = marks[step:] & marks[:-step]
        if not marks.any():
            return np.zeros(traces.shape, bool)
    still = np.zeros(traces.size, bool)
    still[: len(marks)] = marks
    for step in [*steps, 1]:
        still[step:] |= still[:-step].copy()
    return still.reshape(traces.shape)


def _mark_first_run(traces: Traces, still: Bool[np.ndarray, "transmit element sample"]) -> None:
    """If it is of zeros, or `STILL_AT_AN_END` long."""
    first = traces[..., 0]
    likely = np.nonzero((first == 0) | (first == traces[..., STILL_AT_AN_END - 1]))
    end = traces[..., :STILL][likely]
    run = np.logical_and.accumulate(end == end[:, :1], axis=1)
    still[..., :STILL][likely] |= run & (run[:, [STILL_AT_AN_END - 1]] | (end[:, :1] == 0))
