"""Taking out of RF an offset that wanders along the trace.

An amplifier's offset drifts as its gain rises, and an echo with its peaks cut off no longer averages to zero.
Both are alike in neighbouring channels, so beamforming amplifies them, and the envelope spreads them over the
whole depth as a bright background.
"""

import math

import numpy as np
from jaxtyping import Bool, Float, Shaped

from usjax.acquisition import Acquisition
from usjax.io.channels.padding import Padding, Traces
from usjax.io.channels.stretches import hann_means

PERIODS, PERIODS_IF_CLIPPED = 64, 6
"""The length of the Hann windows under which a trace is made to average zero."""
_PILE = 8
"""The fewest samples at one extreme that count as a rail, if they outnumber the others close to it."""


def drift_period(acquisition: Acquisition, samples: int) -> float | None:
    """The samples in a period of the echoes, or None if a drift cannot be told from them."""
    if acquisition.demodulation_frequency is not None or acquisition.band[0] > 0:
        return None  # In IQ and band-pass samples, 0 Hz can be an echo.
    period = float(acquisition.sampling_frequency / acquisition.probe.center_frequency)
    return period if samples >= 1.5 * PERIODS * period else None


def on_a_rail(traces: Traces) -> Bool[np.ndarray, "transmit element"]:
    """Whether each trace reaches a greatest or least value at which its transmit's samples pile up."""
    clipped = np.zeros(traces.shape[:2], bool)
    lows, highs = traces.min(axis=(1, 2), keepdims=True), traces.max(axis=(1, 2), keepdims=True)
    for rails, inward, is_close in (lows, 1, np.less_equal), (highs, -1, np.greater_equal):
        for transmit, touching in enumerate(traces == rails):
            if (count := np.count_nonzero(touching)) < _PILE:
                continue
            near = rails[transmit] + inward * (highs[transmit] - lows[transmit]) / 50
            if 2 * count > np.count_nonzero(is_close(traces[transmit], near)):
                counts = np.bitwise_count(np.packbits(touching, axis=1)).sum(axis=1)
                clipped[transmit] |= (counts > 0) & (counts.max() > 1)
    return clipped


def remove_drift(
    traces: Traces, padding: Padding, clipped: Bool[np.ndarray, "transmit element"], period: float
) -> None:
    """Level `traces` in place. Their offsets are gone, and their padding is 0 and stays so."""
    _, elements, samples = traces.shape
    for transmit in np.flatnonzero(clipped.any(axis=1)):
        chosen, hop = (transmit, clipped[transmit]), round(PERIODS_IF_CLIPPED * period / 2)
        live = ~padding.still[chosen]
        traces[chosen] -= _joined(_local_means(traces[chosen], live, hop), hop, samples) * live

    # Only what the channels share is amplified, and pooling them leaves each one's noise alone.
    windows = round(2 * samples / (PERIODS * period))
    sums = np.ones((1, elements), np.float32) @ traces
    counts = np.full(sums.shape, elements)
    if padding.gapped.any():
        counts -= padding.still.view(np.uint8).sum(axis=1, dtype=np.uint16, keepdims=True)
    means = _local_means(sums, counts, samples // windows)
    # A window that the record cuts short would take echoes for an offset, so the ends are extrapolated.
    inner = means[..., 1:windows]
    first, last = inner[..., :1], inner[..., -1:]
    after = last + (last - inner[..., -2:-1]) * np.arange(1, 3, dtype=np.float32)
    traces -= _joined(
        np.concatenate([2 * first - inner[..., 1:2], inner, after], -1), samples // windows, samples
    )
    padding.fill(traces)


def _local_means(
    sums: Float[np.ndarray, "*transmit trace sample"],
    counts: Shaped[np.ndarray, "*transmit trace sample"],
    hop: int,
) -> Float[np.ndarray, "*transmit trace window"]:
    """Under Hann windows about every `hop`th sample, from the `sums` of some `counts` of live samples."""
    samples = sums.shape[-1]
    padded = np.zeros((2, *sums.shape[:-1], (math.ceil(samples / hop) + 2) * hop), np.float32)
    padded[0, ..., hop : hop + samples], padded[1, ..., hop : hop + samples] = sums, counts
    totals, weights = hann_means(padded, hop).swapaxes(-1, -2)
    return totals / np.maximum(weights, padded[1].max(axis=(-1, -2), keepdims=True, initial=1) / 2)


def _joined(
    means: Float[np.ndarray, "*trace window"], hop: int, samples: int
) -> Float[np.ndarray, "*trace sample"]:
    """By straight lines."""
    rise = (np.arange(hop, dtype=np.float32) + 0.5) / hop
    lines = np.stack([means[..., :-1], means[..., 1:]], axis=-1) @ np.stack([1 - rise, rise])
    return lines.reshape(*means.shape[:-1], -1)[..., :samples]
