"""A trace's offset is the mean of its quietest stretches, which clipped and cut-off echoes do not move."""

import numpy as np
from jaxtyping import Bool, Inexact

from usjax.io.channels.padding import Padding, PerTrace, Traces
from usjax.io.channels.stretches import HOPS, across_gaps, hann_means, ratio


def quiet_means(centred: Traces, padding: Padding) -> PerTrace:
    """What is left of the offsets of real traces whose plain means are gone, and whose padding is 0.

    Stretches within 6 dB of the quietest count fully, and louder ones by the inverse fourth power of their
    magnitude.
    """
    hop = _hop(centred)
    gaps = padding.gaps(hop)
    loudness = across_gaps(hann_means(np.abs(centred), hop), gaps)
    limit = 2 * loudness.min(axis=1, keepdims=True)
    gains = np.divide(limit, loudness, np.ones_like(loudness), where=loudness > limit)
    gains = np.square(np.square(gains))
    return ratio((gains * hann_means(centred, hop)).sum(axis=1), (gains * (1 - gaps)).sum(axis=1))


def exact_offsets(traces: Traces, padding: Padding) -> tuple[Bool[np.ndarray, "transmit element"], PerTrace]:
    """Which traces rest at their offset between echoes, as a simulation with no noise does, and its value."""
    exact, offsets = padding.resting(), np.zeros(traces.shape[:2], traces.dtype)
    if not exact.any():
        return exact, offsets
    is_iq, hop = np.iscomplexobj(traces), _hop(traces)
    rows, live, counts = traces[exact], ~padding.still[exact], padding.counts[exact]
    rest, means = _middle(rows), (rows * live).sum(axis=1) / counts
    gaps = padding.gaps(hop).swapaxes(1, 2)[exact]
    magnitudes = np.abs(rows - means[:, None]) * live
    loudness = across_gaps(hann_means(magnitudes[:, None], hop), gaps[..., None])
    offsets[exact] = rest
    # A channel that stuck halfway is as still, but its echoes do not swing about that value.
    exact[exact.copy()] = np.abs(means - rest) <= loudness.min(axis=(1, 2)) * (3 if is_iq else 0.05)
    return exact, offsets


def _hop(traces: Traces) -> int:
    """Half a stretch, which spans eight periods or more in a short record too."""
    samples = traces.shape[-1]
    return samples // min(samples // (4 if np.iscomplexobj(traces) else 16), HOPS)


def _middle(rows: Inexact[np.ndarray, "trace sample"]) -> Inexact[np.ndarray, " trace"]:
    """The median of each row, with its real and imaginary parts taken apart."""
    if np.iscomplexobj(rows):
        return _middle(rows.real) + 1j * _middle(rows.imag)
    return np.sort(rows, axis=1)[:, rows.shape[1] // 2]
