"""Taking a converter's offsets, their drift and padding out of samples, so that silence reads zero.

Real samples are levelled a transmit at a time, and IQ samples a frame at a time. So the result does not
depend on what else is read.
"""

import numpy as np
from jaxtyping import Inexact

from usjax.acquisition import Acquisition
from usjax.io.channels import drift
from usjax.io.channels.iq_offsets import iq_offsets
from usjax.io.channels.offsets import exact_offsets, quiet_means
from usjax.io.channels.padding import STILL, Padding, PerTrace, Traces

_BATCH_BYTES = 2**22
"""Enough samples to repay NumPy's calls, and few enough to stay in the processor's cache."""

Run = Inexact[np.ndarray, "frame transmit element sample"]


def batches(values: Inexact[np.ndarray, "item *rest"]) -> list[slice]:
    """The frames or transmits that are best levelled together."""
    size = max(_BATCH_BYTES // values[0].nbytes, 1)
    return [slice(start, start + size) for start in range(0, len(values), size)]


def level(frames: Run, acquisition: Acquisition | None, stated: float | None = None) -> float:
    """Level frames in place, and return the mean of their traces' offsets.

    Args:
        frames: Contiguous float32, or complex64 with all the transmits.
        acquisition: Without it, drift stays.
        stated: The file's own offset, which stands where the samples tell no better one.
    """
    is_iq, (_, transmits, elements, samples) = np.iscomplexobj(frames), frames.shape
    unit, period = 1 + 1j if is_iq else 1, drift.drift_period(acquisition, samples) if acquisition else None
    if samples < STILL:  # Too few to tell an offset from an echo.
        frames -= unit * (stated or 0)
        return stated or 0.0

    traces, removed = frames.reshape(-1, elements, samples), []
    with np.errstate(all="ignore"):
        np.setbufsize(256)  # Until this block ends. With more, NumPy copies an offset to every sample first.
        for batch in [traces] if is_iq else [traces[part] for part in batches(traces)]:
            padding = Padding(batch)
            if is_iq:
                offsets = _level_iq(batch, padding, transmits, unit * (stated or 0))
            else:
                offsets = _level_rf(batch, padding, period)
            removed.append(offsets[padding.counts > 0])
    offsets = np.concatenate(removed)
    return float((offsets.mean() / unit).real) if offsets.size else 0.0


def _level_rf(traces: Traces, padding: Padding, period: float | None) -> PerTrace:
    exact, rest = exact_offsets(traces, padding)
    padding.fill(traces)
    means = np.where(exact, rest, padding.mean(traces))
    # Padding takes a value from among the echoes, so that it is no rail, and is 0 once the means are gone.
    fullest = np.take_along_axis(means, padding.counts.argmax(axis=1, keepdims=True), axis=1)
    means = np.where(padding.counts > 0, means, fullest)
    padding.fill(traces, means[..., None])
    clipped = drift.on_a_rail(traces) if period else np.zeros_like(exact)
    traces -= means[..., None]
    steps = np.where(exact, 0, quiet_means(traces, padding))
    traces -= steps[..., None]
    padding.fill(traces)
    if period:
        drift.remove_drift(traces, padding, clipped, period)
    return means + steps


def _level_iq(traces: Traces, padding: Padding, transmits: int, stated: complex | float) -> PerTrace:
    exact, rest = exact_offsets(traces, padding)
    padding.fill(traces)
    unknown = ~exact & (padding.counts > 0)
    offsets = np.where(exact, rest, iq_offsets(traces, padding, unknown, transmits, stated))
    if offsets.any():
        traces -= offsets[..., None]
        padding.fill(traces)
    return offsets
