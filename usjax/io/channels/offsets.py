"""Taking a converter's offsets out of stored samples, so that silence reads zero.

Each trace has an offset of its own: the mean of its quietest stretches. Where a trace stands still, as in
padding, a blanked near field or a stuck channel, it holds no echo: it counts for nothing, and becomes zero.
A frame's offsets come from that frame alone, so its samples do not depend on what else is read.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Complex, Float, Inexact, Int, Num

STILL, STILL_AT_AN_END = 32, 8
"""How many equal samples in a row hold no echo. A clipped half cycle is shorter than the first."""
STRETCHES = 16
"""How many a trace is cut into, to weigh them by their loudness."""

Traces = Inexact[np.ndarray, "element sample"]
Still = Bool[np.ndarray, "element sample"]


class _Estimate(NamedTuple):
    """What one transmit's traces say of their offsets.

    Attributes:
        offsets: The weighted mean of each trace.
        still: The samples that hold no echo.
        is_live: Whether a trace has any others.
        sums, weights: Of each stretch, about that mean. No weight stands for an offset that is exact.
        loudness: The mean magnitude of each trace's quietest stretch.
    """

    offsets: Inexact[np.ndarray, " element"]
    still: Still
    is_live: Bool[np.ndarray, " element"]
    sums: Inexact[np.ndarray, "element stretch"]
    weights: Float[np.ndarray, "element stretch"]
    loudness: Float[np.ndarray, " element"]


def remove_offsets(
    stored: Num[np.ndarray, "transmit element sample"],
    transmits: Int[np.ndarray, " chosen"],
    out: Inexact[np.ndarray, "chosen element sample"],
    stated: float | None = None,
) -> float:
    """Write some transmits of a frame to `out` without their offsets, and return the mean of those.

    Args:
        stored: The frame, in the file's own type.
        transmits: The index of each one that is wanted.
        out: float32 or complex64.
        stated: The file's own offset, which stands where the samples tell no better one. With 0 they are
            left as they are.
    """
    unit = 1 + 1j if np.iscomplexobj(out) else 1
    if stated == 0 or out.shape[-1] < STILL:  # Too few samples to tell an offset from an echo.
        for transmit, traces in zip(transmits, out, strict=True):
            np.subtract(stored[transmit], out.dtype.type(unit * (stated or 0)), traces, casting="same_kind")
        return stated or 0.0

    every = _iq_estimates(stored, out[0], unit * (stated or 0)) if np.iscomplexobj(out) else None
    removed = []
    for transmit, traces in zip(transmits, out, strict=True):
        estimate = every[transmit] if every else _estimate(stored[transmit], traces)
        np.subtract(stored[transmit], estimate.offsets[:, None], traces, casting="same_kind")
        np.copyto(traces, 0, where=estimate.still)
        removed.append(estimate.offsets[estimate.is_live])
    offsets = np.concatenate(removed)
    return float((offsets.mean() / unit).real) if offsets.size else 0.0


def _estimate(stored: Num[np.ndarray, "element sample"], scratch: Traces) -> _Estimate:
    scratch[...] = stored
    still, is_iq, samples = _still(scratch), np.iscomplexobj(scratch), scratch.shape[1]
    packed = np.packbits(still, axis=1)
    counts = samples - np.bitwise_count(packed).sum(axis=1, dtype=np.int32)
    # Padding lies alike in most traces, whereas the silence between simulated echoes does not.
    alike = np.bitwise_count(packed ^ packed[counts.argmax()]).sum(axis=1) <= 2
    is_padded = counts.max() >= 2 * STILL and 2 * alike.sum() > np.count_nonzero(counts)
    resting = np.flatnonzero((2 * counts < samples) & (not is_padded))
    rest = _middle(scratch[resting])

    np.copyto(scratch, 0, where=still)
    means = (scratch.sum(axis=1) / np.maximum(counts, 1)).astype(scratch.dtype)
    offsets, step = means.copy(), means
    # The plain mean of IQ data is far enough out to hide which stretches are the quietest.
    for _ in range(2 if is_iq else 1):
        scratch -= step[:, None]
        np.copyto(scratch, 0, where=still)
        sums, weights, loudness = _quiet_stretches(scratch, still, counts)
        step = _ratio(sums.sum(axis=1), weights.sum(axis=1))
        offsets += step

    # A simulation with no noise rests at its offset between echoes, which gives that exactly.
    swings_about_rest = np.abs(means[resting] - rest) <= loudness[resting] * (3 if is_iq else 0.05)
    exact = resting[swings_about_rest]
    offsets[exact], sums[exact], weights[exact] = rest[swings_about_rest], 0, 0
    return _Estimate(offsets, still, counts > 0, sums - weights * step[:, None], weights, loudness)


def _still(traces: Traces) -> Still:
    """The samples in long runs of one value, in shorter ones at either end, and in any of zeros there."""
    still = np.zeros(traces.shape, bool)

    starts = traces[:, 1:] == traces[:, :-1]
    steps = [2**power for power in range(STILL.bit_length() - 2)] + [STILL // 2 - 1]
    for step in steps:  # Each doubles the length of the runs that `starts` marks the starts of.
        starts = starts[:, step:] & starts[:, :-step]
    if starts.any():
        still[:, : starts.shape[1]] = starts
        for step in [*steps, 1]:
            still[:, step:] |= still[:, :-step].copy()

    for way in (1, -1):
        end = traces[:, ::way][:, :STILL]
        run = np.logical_and.accumulate(end == end[:, :1], axis=1)
        still[:, ::way][:, :STILL] |= run & (run[:, [STILL_AT_AN_END - 1]] | (end[:, :1] == 0))
    return still


def _quiet_stretches(
    centred: Traces, still: Still, counts: Int[np.ndarray, " element"]
) -> tuple[
    Inexact[np.ndarray, "element stretch"],
    Float[np.ndarray, "element stretch"],
    Float[np.ndarray, " element"],
]:
    """Each stretch's weighted sum and total weight, and the mean magnitude of the quietest stretch.

    The stretches are Hann windows that overlap by half, so an echo that the record cuts short adds little.
    Those within 6 dB of the quietest count fully, and louder ones by the inverse fourth power of their
    magnitude, which keeps clipped echoes out. A window spans eight periods or so, in a short record too.
    """
    hops = min(centred.shape[1] // (4 if np.iscomplexobj(centred) else 16), STRETCHES)
    hop = centred.shape[1] // hops
    rise = np.sin(np.pi / 2 * (np.arange(hop) + 0.5) / hop) ** 2
    halves = (np.stack([rise, 1 - rise], axis=1) / hop).astype(np.float32)

    def windowed(values: np.ndarray) -> np.ndarray:
        both = values[:, : hops * hop].reshape(len(values), hops, hop) @ halves
        return both[:, :-1, 0] + both[:, 1:, 1]

    magnitudes, gaps = np.abs(centred), np.zeros((len(centred), hops - 1), np.float32)
    gapped = counts < centred.shape[1]
    gaps[gapped] = windowed(still[gapped].astype(np.float32)).clip(0, 1)
    # A gap is taken to be as loud as the trace, or a stretch with hardly a sample would be the quietest.
    loudness = (
        windowed(magnitudes) + gaps * _ratio(magnitudes.sum(axis=1), counts.astype(np.float32))[:, None]
    )
    quietest = loudness.min(axis=1)
    gains = _at_most_one(2 * quietest[:, None], loudness) ** 4
    return gains * windowed(centred), gains * (1 - gaps), quietest


def _iq_estimates(
    stored: Num[np.ndarray, "transmit element sample"], scratch: Traces, stated: complex
) -> list[_Estimate]:
    """Those of a frame of IQ data, cut down to what its echoes do not account for.

    Here 0 Hz is the middle of the band, and taking out every mean would smear each echo down its column.
    So the offset of the frame, then of each element, then of each trace is shrunk by a Wiener gain.
    """
    estimates = [_estimate(traces, scratch) for traces in stored]
    means, sums, weights, loudness = (
        np.stack([getattr(each, name) for each in estimates])
        for name in ("offsets", "sums", "weights", "loudness")
    )
    is_estimated = weights.any(axis=-1)
    if not is_estimated.any():
        return estimates
    trust = _at_most_one(float(np.median(loudness[is_estimated])), loudness)[..., None].astype(float) ** 2
    sums, weights, offsets = trust * sums, trust * weights, np.full(means.shape, complex(stated))
    for pooled, margin in ((0, 1), 8), ((0,), 3), ((), 3):  # One mean's error is known less well than many's.
        left = sums + weights * (means - offsets)[..., None]
        offsets += _beyond_chance(left.sum(pooled, keepdims=True), weights.sum(pooled, keepdims=True), margin)
    offsets = np.where(is_estimated, offsets, means).astype(scratch.dtype)
    return [each._replace(offsets=row) for each, row in zip(estimates, offsets, strict=True)]


def _beyond_chance(
    sums: Complex[np.ndarray, "*trace stretch"], weights: Float[np.ndarray, "*trace stretch"], margin: float
) -> Complex[np.ndarray, "*trace"]:
    """Weighted means, or 0 unless their power is `margin` times what their stretches' scatter explains."""
    total = weights.sum(axis=-1, keepdims=True)
    shares, parts = _ratio(weights, total), _ratio(sums, total)
    means = parts.sum(axis=-1)
    scatter = (np.abs(parts - shares * means[..., None]) ** 2).sum(axis=-1)
    # Overlapping stretches share echoes, and the mean was fitted to them: both make the scatter read low.
    variances = 1.5 * scatter / np.maximum(1 - (shares**2).sum(axis=-1), 0.01) ** 2
    excess = max(np.average(np.abs(means) ** 2 - margin * variances, weights=total[..., 0]), 0)
    return means * _ratio(excess, excess + variances)


def _at_most_one(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    return np.where(below > above, _ratio(above, below), 1)


def _middle(rows: Traces) -> Inexact[np.ndarray, " element"]:
    """The median of each row, with its real and imaginary parts taken apart."""
    if np.iscomplexobj(rows):
        return _middle(rows.real) + 1j * _middle(rows.imag)
    return np.sort(rows, axis=1)[:, rows.shape[1] // 2]


def _ratio(above: np.ndarray | float, below: np.ndarray) -> np.ndarray:
    """0 where `above` is."""
    return above / np.where(below > 0, below, 1)
