"""Means over stretches of a trace: Hann windows that overlap by half, so an echo cut short adds little."""

import numpy as np
from jaxtyping import Float, Inexact

HOPS = 16
"""How many half windows a trace is cut into, to weigh its stretches by their loudness."""


def hann_means(
    values: Inexact[np.ndarray, "*transmit trace sample"], hop: int
) -> Inexact[np.ndarray, "*transmit stretch trace"]:
    """Under each window of `2 * hop` samples that fits.

    Each transmit gets matrix products of its own, so its rounding does not depend on the others.
    """
    hops = values.shape[-1] // hop
    halves = values[..., : hops * hop].reshape(*values.shape[:-1], hops, hop).swapaxes(-2, -3)
    rise = np.sin(np.pi / 2 * (np.arange(hop, dtype=np.float32) + 0.5) / hop) ** 2
    return halves[..., :-1, :, :] @ (rise / hop) + halves[..., 1:, :, :] @ ((1 - rise) / hop)


def across_gaps(
    loudness: Float[np.ndarray, "*transmit stretch trace"], gaps: Float[np.ndarray, "*transmit stretch trace"]
) -> Float[np.ndarray, "*transmit stretch trace"]:
    """With gaps as loud as the whole trace, or a stretch with hardly a sample would be the quietest."""
    if not gaps.any():
        return loudness
    return loudness + gaps * ratio(loudness.sum(-2, keepdims=True), (1 - gaps).sum(-2, keepdims=True))


def ratio(above: Inexact[np.ndarray, "..."], below: Float[np.ndarray, "..."]) -> Inexact[np.ndarray, "..."]:
    """`above / below`, where a mean of nothing is 0."""
    return above / np.where(below > 0, below, 1)
