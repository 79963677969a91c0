"""The offsets of IQ data, whose 0 Hz is the middle of the band.

Taking out every trace's mean would smear each echo down its column, and speckle leaves a trace no quiet
stretch. But a beam from a few neighbouring elements falls quiet wherever it crosses something dark. So the
means are taken in such beams, with each stretch weighted by the inverse of its power. Then the offset of the
frame, of each element and of each trace in turn is shrunk by a Wiener gain, which is 0 for clean data.
"""

import functools
import math

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, Shaped

from usjax.io.channels.padding import Padding, PerTrace, Traces
from usjax.io.channels.stretches import HOPS, across_gaps, hann_means, ratio

_BLOCKS = 4 * HOPS
"""A trace is first averaged into at most so many blocks, which keeps the frequencies near the carrier."""
_GROUP = 16
"""How many elements form a fan of as many beams. Groups overlap by half, and their fans can be undone."""
_HALF = _GROUP // 2
_TAPER = np.sin(np.pi * (np.arange(_GROUP) + 0.5) / _GROUP) / math.sqrt(_GROUP)
_FAN = (_TAPER[:, None] * np.fft.fft(np.eye(_GROUP))).astype(np.complex64)
_SCATTER = 2.2
"""By how much the stretches' scatter understates their mean's variance in white noise, as they overlap."""

Stretches = Inexact[np.ndarray, "frame transmit stretch beam"]
PerBeam = Inexact[np.ndarray, "frame transmit 1 beam"]


def iq_offsets(
    traces: Traces,
    padding: Padding,
    unknown: Bool[np.ndarray, "transmit element"],
    transmits: int,
    stated: complex | float,
) -> PerTrace:
    """Of the `unknown` traces, whose padding is 0. The `stated` offset stands unless they refute it.

    Each frame has so many `transmits`, and is estimated alone.
    """
    frames, elements = len(traces) // transmits, traces.shape[1]
    means = padding.mean(traces)
    size = math.ceil(traces.shape[-1] / _BLOCKS)
    count = traces.shape[-1] // size
    hop = max(count // HOPS, 4)
    blocks, gaps = _blocks(traces, means, padding, size, count), padding.gaps(hop * size)
    blocks, gaps = (each.reshape(frames, transmits, -1, elements) for each in (blocks, gaps))
    heard = unknown.reshape(frames, transmits, 1, elements).astype(np.float32)
    unit = np.abs(blocks.view(np.float32)).max(axis=(1, 2, 3), keepdims=True)  # So that no power overflows.
    scale = ratio(heard, unit)
    shares = _shares(heard)
    steps, deviations, weights = _weighted_means(blocks * scale, ratio(_shares(gaps * heard), shares), hop)
    weights *= shares > 0

    excess = (means.reshape(heard.shape) - np.complex64(stated)) * scale
    response, totals = _to_beams(heard), weights.sum(axis=2, keepdims=True)
    found = np.zeros_like(excess)

    def left() -> PerBeam:
        return totals * (_to_beams((excess - found) * heard) + steps)

    # The frame's offset shows in each beam as much as that responds to all elements alike.
    back, gain = response.conj(), np.abs(response) ** 2
    whole = functools.partial(np.sum, axis=(1, 3), keepdims=True)
    found += _beyond_chance(
        whole(left() * back), whole(deviations * back), whole(weights * gain), np.ones_like(unit)
    )
    if transmits > 1:
        pooled, widest = functools.partial(np.sum, axis=1, keepdims=True), shares.max(axis=1, keepdims=True)
        found += _to_elements(
            _beyond_chance(pooled(left()), pooled(deviations), pooled(weights), widest), elements
        )
    found += _to_elements(_beyond_chance(left(), deviations, weights, shares), elements)
    return (np.complex64(stated) + found * unit).reshape(means.shape)


def _blocks(
    traces: Traces, means: PerTrace, padding: Padding, size: int, count: int
) -> Complex[np.ndarray, "transmit block element"]:
    """The first `count` means of `size` samples, about the traces' own `means`."""

    def averaged(values: Inexact[np.ndarray, "*trace sample"]) -> Inexact[np.ndarray, "*trace block"]:
        return functools.reduce(np.add, (values[..., at : count * size : size] for at in range(size))) * (
            1 / size
        )

    blocks, gapped = averaged(traces), padding.gapped
    blocks -= means[..., None]
    blocks[gapped] += averaged(padding.still[gapped].astype(np.float32)) * means[gapped][:, None]
    return np.ascontiguousarray(blocks.swapaxes(1, 2))


def _weighted_means(
    blocks: Complex[np.ndarray, "frame transmit block element"], gaps: Stretches, hop: int
) -> tuple[PerBeam, Stretches, Stretches]:
    """Each beam's weighted mean, and each stretch's weighted deviation from that and its weight."""
    windows, beams = hann_means(np.eye(blocks.shape[2], dtype=np.float32), hop), _to_beams(blocks)
    parts = beams.view(np.float32)
    sums, squares = (windows @ parts).view(np.complex64), windows @ np.square(parts, parts)
    powers, covered = squares[..., ::2] + squares[..., 1::2], 1 - gaps
    floor, about_mean = 1e-6 * powers + 1e-12, powers
    for again in (True, False):  # The plain mean is far enough out to hide which stretches are the quietest.
        inverse = 1 / np.maximum(across_gaps(about_mean, gaps), floor)
        weights, weighted = inverse * covered, inverse * sums
        means = ratio(weighted.sum(axis=2, keepdims=True), weights.sum(axis=2, keepdims=True))
        if again:
            about_mean = powers - 2 * (means.conj() * sums).real + np.abs(means) ** 2 * covered
    return means, weighted - weights * means, weights


def _beyond_chance(sums: PerBeam, deviations: Stretches, weights: Stretches, shares: PerBeam) -> PerBeam:
    """Weighted means, shrunk by how much of their power the scatter of their stretches explains.

    `shares` is the power in each beam of offsets of unit power that differ at random between elements.
    """

    def total(values: Shaped[np.ndarray, "frame transmit row beam"]) -> Shaped[np.ndarray, "frame 1 1 1"]:
        return values.sum(axis=(1, 2, 3), keepdims=True)

    totals = weights.sum(axis=2, keepdims=True).astype(float)
    means, scatter = ratio(sums, totals), total(ratio(np.abs(deviations), np.sqrt(weights)) ** 2)
    variances = ratio(_SCATTER * scatter / (total(weights > 0) - total(totals > 0)).clip(1), totals)
    powers = np.abs(means) ** 2

    def spread(among: Float[np.ndarray, "frame transmit 1 beam"]) -> Float[np.ndarray, "frame 1 1 1"]:
        count = total(among > 0).clip(1)
        margin = 1.2 + 6 / np.sqrt(count) + 4 / count  # Chance does more with fewer means.
        return ratio(total(among * (powers - margin * variances)), total(among * shares)).clip(0)

    # An offset that neighbours share shows only straight ahead, and one bad channel only in its own groups.
    ahead = (np.arange(sums.shape[-1]) % _GROUP == 0).reshape(1, 1, 1, -1)
    expected = shares * np.maximum(spread(totals), ahead * spread(ahead * totals))
    expected = np.maximum(expected, powers - 25 * variances)
    return (means * ratio(expected, expected + variances)).astype(np.complex64)


def _grouped(values: Inexact[np.ndarray, "*rest row element"]) -> Inexact[np.ndarray, "*rest groups member"]:
    """Each row's groups in turn. Every element is in two."""
    elements = values.shape[-1]
    padded = np.zeros((*values.shape[:-1], (math.ceil(elements / _HALF) + 2) * _HALF), values.dtype)
    padded[..., _HALF : _HALF + elements] = values
    groups = np.lib.stride_tricks.sliding_window_view(padded, _GROUP, axis=-1)[..., ::_HALF, :]
    return np.ascontiguousarray(groups).reshape(*values.shape[:-2], -1, _GROUP)


def _to_beams(values: Inexact[np.ndarray, "*rest row element"]) -> Complex[np.ndarray, "*rest row beam"]:
    return (_grouped(values) @ _FAN).reshape(*values.shape[:-1], -1)


def _shares(values: Float[np.ndarray, "*rest row element"]) -> Float[np.ndarray, "*rest row beam"]:
    """The sum of `values` by each element's power in each beam."""
    return (_grouped(values) @ np.abs(_FAN) ** 2).reshape(*values.shape[:-1], -1)


def _to_elements(
    beams: Complex[np.ndarray, "*rest beam"], elements: int
) -> Complex[np.ndarray, "*rest element"]:
    groups = beams.reshape(*beams.shape[:-1], -1, _GROUP) @ _FAN.conj().T
    return (groups[..., :-1, _HALF:] + groups[..., 1:, :_HALF]).reshape(*beams.shape[:-1], -1)[..., :elements]
