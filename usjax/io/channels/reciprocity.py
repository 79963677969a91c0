"""When single elements fired, from their echoes: a hears of b just what b hears of a."""

import itertools
from collections.abc import Mapping

import numpy as np
import scipy
from jaxtyping import Float, Inexact


def likelier_clock(
    traces: Inexact[np.ndarray, "transmit listener sample"],
    presumed: Float[np.ndarray, " transmit"],
    others: Mapping[str, Float[np.ndarray, " transmit"]],
) -> str | None:
    """The name of the one of `others` that the echoes plainly bear out against the `presumed` clock.

    Args:
        traces: What the elements that fire hear of each other, in the same order on both axes.
        presumed, others: The sample at which each element fires.
    """
    count = traces.shape[-1]
    traces = traces.astype(complex)
    spectra = scipy.fft.fft(traces, size := scipy.fft.next_fast_len(2 * count))
    if not traces.imag.any():  # Analytic signals still correlate at a lag of part of a sample.
        spectra[..., size // 2 :] = 0
    spectra /= np.linalg.norm(spectra, axis=-1, keepdims=True) + 1e-300
    pairs = itertools.combinations(range(len(traces)), 2)
    a, b = (
        np.array([(a, b) for a, b in pairs if traces[a, b].any() and traces[b, a].any()], int)
        .reshape(-1, 2)
        .T
    )
    correlations = np.abs(scipy.fft.ifft(spectra[a, b] * spectra[b, a].conj(), norm="forward"))

    def lags(firing: Float[np.ndarray, " transmit"]) -> np.ndarray:
        return np.rint(firing[a] - firing[b]).astype(int) % size

    chance = correlations[:, np.arange(-count // 4, count // 4)].mean(axis=1)
    best, found = 0.0, None
    for name, firing in others.items():
        if (differ := np.flatnonzero(lags(firing) != lags(presumed))).size:
            theirs, ours = (correlations[differ, lags(each)[differ]].mean() for each in (firing, presumed))
            # A chance correlation scatters by half of its mean, so this is six standard errors above it.
            least = chance[differ].mean() * (1 + 3 / np.sqrt(len(differ)))
            if theirs > max(best, least, 2 * ours):
                best, found = theirs, name
    return found
