"""Fitting the losses' constants to data. These read values, so they run outside `jit`."""

import math
from collections.abc import Iterable

import numpy as np
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, static_array
from usjax._core.records import Record
from usjax.losses.objectives import (
    BINS,
    FLOOR_DB,
    KL_WEIGHT,
    LIMIT_DB,
    STEEPNESS,
    checked_bins,
    checked_reference,
)

# The median magnitude of fully developed speckle whose B-mode averages 0 dB.
RF_MEDIAN, IQ_MEDIAN = 0.6365, 1.1111
WIDEST_DB = 120


def calibrate(targets: ArrayInput | Iterable[ArrayInput]) -> Record:
    """Propose `reference`, `floor_db`, `limit_db` and `bins` for images like `targets`.

    `reference` puts speckle of the median brightness at 0 dB. The others stay the paper's unless that would
    leave more than 1% of the pixels under the floor or 0.01% over the limit. Exact zeros count as padding.

    Args:
        targets: An image, a batch, or any number of either.

    Returns:
        Keywords for `kld_mslae`, `echogenicity_kl` and `soft_histogram`.

    >>> counts = 3000 * np.random.default_rng(0).normal(size=(256, 256))
    >>> constants = calibrate(counts)
    >>> round(constants["reference"], -2), constants["floor_db"]
    (3200.0, -60.0)
    """
    return _propose(*_sample(targets, 1.0))


def check_range(
    targets: ArrayInput | Iterable[ArrayInput],
    *,
    reference: ArrayInput = 1.0,
    floor_db: float = FLOOR_DB,
    limit_db: float = LIMIT_DB,
    bins: int = BINS,
    steepness: float = STEEPNESS,
    kl_weight: float = KL_WEIGHT,
) -> None:
    """Raise `ValueError` if most pixels lie where `kld_mslae`, given the same keywords, is flat.

    Exact zeros are taken as padding. NaN and infinity are refused too.
    """
    checked_bins(floor_db, limit_db, bins, steepness)
    amplitudes = static_array("reference", checked_reference(reference))
    levels, speckle = _sample(targets, amplitudes)
    low = max(floor_db, -limit_db)
    outside = np.mean((levels < low) | (levels > limit_db))
    if outside > 0.5:
        proposal = _propose(levels, speckle)
        proposal["reference"] *= float(np.median(amplitudes))
        keywords = ", ".join(f"{name}={value:.3g}" for name, value in proposal.items())
        raise ValueError(
            f"{outside:.0%} of the target pixels lie outside the loss's range of {low:g} to {limit_db:g} dB "
            f"(their median is {np.median(levels):.0f} dB), where it goes flat. Normalise the images until "
            f"speckle is near 0 dB, or use what usjax.losses.calibrate(targets) proposes: {keywords}"
        )


def _sample(
    targets: ArrayInput | Iterable[ArrayInput], reference: np.ndarray | float
) -> tuple[Float[np.ndarray, " pixel"], float]:
    """The levels in dB of all pixels but zeros, and `RF_MEDIAN` or `IQ_MEDIAN` as suits the images."""
    levels, speckle = [np.empty(0, np.float32)], RF_MEDIAN
    batches: Iterable[object] = (
        [targets] if hasattr(targets, "shape") or not isinstance(targets, Iterable) else targets
    )
    for images in (static_array("targets", batch) for batch in batches):
        speckle = IQ_MEDIAN if np.iscomplexobj(images) else RF_MEDIAN
        magnitude = (
            np.abs(np.asarray(images, np.complex64 if np.iscomplexobj(images) else np.float32)) / reference
        )
        if not np.isfinite(magnitude).all():
            raise ValueError("the targets hold NaN or infinity: remove those images, or set such pixels to 0")
        levels.append(20 * np.log10(magnitude[magnitude > 0]))
    if not any(map(len, levels)):
        raise ValueError("the targets are blank: pass images with pixels other than 0")
    return np.concatenate(levels), speckle


def _propose(levels: Float[np.ndarray, " pixel"], speckle: float) -> Record:
    faint, median, bright = map(float, np.percentile(levels, [1, 50, 99.99]))
    zero = median - 20 * math.log10(speckle)
    depth = min(max(-FLOOR_DB, math.ceil(zero - faint)), WIDEST_DB)
    width = 2 * LIMIT_DB / BINS
    half = math.ceil(min(max(LIMIT_DB, depth, bright - zero), WIDEST_DB) / width)
    return {
        "reference": 10 ** (zero / 20),
        "floor_db": -float(depth),
        "limit_db": half * width,
        "bins": 2 * half,
    }
