"""Colour: reduced to grey for tracking, and kept for a few frames so that colour Doppler can be found."""

import math

import numpy as np
from jaxtyping import Integer, UInt8

_FRAMES, _SIDE = 16, 640
_ROUNDING = 4
"""Channels that differ by no more than this are a grey, after conversion from YCbCr."""


def luma(colour: Integer[np.ndarray, "*pixel 3"]) -> Integer[np.ndarray, "*pixel"]:
    """Grey levels of RGB, in its own type."""
    return np.rint(colour @ np.array([0.299, 0.587, 0.114], np.float32)).astype(colour.dtype)


class ColourSample:
    """Gathers `Cine.colours` while a clip of `count` frames is decoded."""

    def __init__(self, count: int) -> None:
        self.indices = set(np.linspace(0, count - 1, _FRAMES).round().astype(int).tolist())
        self._frames: list[np.ndarray] = []

    def add(self, frame: Integer[np.ndarray, "row column 3"]) -> None:
        step = math.ceil(max(frame.shape[:2]) / _SIDE)
        self._frames.append(frame[::step, ::step].copy())

    def colours(self) -> UInt8[np.ndarray, "frame row column 3"] | None:
        if len({frame.shape for frame in self._frames}) != 1:
            return None
        frames = np.stack(self._frames)
        frames = (frames >> max(int(frames.max()).bit_length() - 8, 0)).astype(np.uint8)
        red, green, blue = np.moveaxis(frames, -1, 0)
        spread = np.maximum(np.maximum(red, green), blue) - np.minimum(np.minimum(red, green), blue)
        return frames if spread.max() > _ROUNDING else None
