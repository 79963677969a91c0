"""RF and IQ images."""

import numpy as np


def is_radiofrequency(frames: np.ndarray) -> bool:
    """Whether frames are complex, or swing about zero down each column as no B-mode does."""
    if frames.dtype.kind in "cub":
        return frames.dtype.kind == "c"
    first = frames[0].astype(np.float32)
    power = np.abs(np.fft.rfft(first, axis=0)).mean(axis=1) ** 2
    slow = max(1, len(power) // 40)
    return bool(0.3 < (first < 0).mean() < 0.7 and power[:slow].mean() < 0.25 * power.max())
