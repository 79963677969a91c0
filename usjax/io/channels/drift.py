"""Taking out of RF an offset that wanders along the trace.

An amplifier's offset drifts as its gain rises, and an echo with its peaks cut off no longer averages to zero.
Both are alike in neighbouring channels, so beamforming amplifies them, and the envelope spreads them over the
whole depth as fog.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Inexact, Num, Shaped

from usjax.acquisition import Acquisition

PERIODS, PERIODS_IF_CLIPPED = 64, 6
"""The length of the Hann windows under which a trace is made to average zero."""
_PILE = 8
"""The fewest samples at one extreme that count as a rail, if they outnumber the others close to it."""


def remove_drift(
    stored: Num[np.ndarray, "element sample"],
    traces: Inexact[np.ndarray, "element sample"],
    acquisition: Acquisition,
) -> None:
    """Level a transmit's `traces` in place. Their offsets are gone, and their padding is 0 and stays so."""
    if acquisition.demodulation_frequency is not None or acquisition.band[0] > 0:
        return  # In IQ and band-pass samples, 0 Hz can be an echo.
    live, period = traces != 0, acquisition.sampling_frequency / acquisition.probe.center_frequency
    if (samples := traces.shape[1]) < 1.5 * PERIODS * period:
        return  # Too short to tell a drift from an echo.
    if (clipped := _on_a_rail(stored, live)).any():
        hop = round(PERIODS_IF_CLIPPED * period / 2)
        means = _local_means(traces[clipped], live[clipped], hop)
        traces[clipped] -= _joined(means, hop, samples) * live[clipped]

    # Only what the channels share is amplified, and pooling them leaves each one's noise alone.
    windows = round(2 * samples / (PERIODS * period))
    counts = np.full(samples, len(live)) if live.all() else np.count_nonzero(live, axis=0)
    sums = np.ones((1, len(traces)), np.float32) @ traces
    # A window that the record cuts short would take echoes for an offset, so the ends are extrapolated.
    means = _local_means(sums, counts[None], samples // windows)[0, 1:windows]
    means = np.concatenate(
        [[2 * means[0] - means[1]], means, means[-1] + (means[-1] - means[-2]) * np.arange(1, 3)]
    )
    traces -= _joined(means[None].astype(np.float32), samples // windows, samples)
    traces *= live


def _local_means(
    sums: Float[np.ndarray, "trace sample"], counts: Shaped[np.ndarray, "trace sample"], hop: int
) -> Float[np.ndarray, "trace window"]:
    """Under Hann windows about every `hop`th sample, from the `sums` of some `counts` of live samples."""
    traces, samples = sums.shape
    rise = np.sin(np.pi / 2 * (np.arange(hop, dtype=np.float32) + 0.5) / hop) ** 2
    padded = np.zeros((2, traces, (math.ceil(samples / hop) + 2) * hop), np.float32)
    padded[0, :, hop : hop + samples], padded[1, :, hop : hop + samples] = sums, counts
    hops = padded.reshape(2, traces, -1, hop)
    totals, weights = hops[:, :, :-1] @ rise + hops[:, :, 1:] @ (1 - rise)
    return totals / np.maximum(weights, hop / 2 * max(int(counts.max()), 1))


def _joined(
    means: Float[np.ndarray, "trace window"], hop: int, samples: int
) -> Float[np.ndarray, "trace sample"]:
    """By straight lines."""
    rise = (np.arange(hop, dtype=np.float32) + 0.5) / hop
    lines = np.stack([means[:, :-1], means[:, 1:]], axis=-1).reshape(-1, 2) @ np.stack([1 - rise, rise])
    return lines.reshape(len(means), -1)[:, :samples]


def _on_a_rail(
    stored: Num[np.ndarray, "element sample"], live: Bool[np.ndarray, "element sample"]
) -> Bool[np.ndarray, " element"]:
    """Whether each trace reaches a greatest or least value at which the samples pile up."""
    values = stored if live.all() else np.where(live, stored, stored.flat[live.argmax()])
    low, high = values.min(), values.max()
    near, clipped = values.dtype.type((float(high) - float(low)) / 50), np.zeros(len(stored), bool)
    for rail, close in (low, values <= low + near), (high, values >= high - near):
        touching = values == rail
        if (count := np.count_nonzero(touching)) >= _PILE and 2 * count > np.count_nonzero(close):
            counts = np.count_nonzero(touching, axis=1)
            clipped |= (counts > 0) & (counts.max() > 1)
    return clipped
