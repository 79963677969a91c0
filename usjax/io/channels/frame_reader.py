"""The chosen frames of a file, read on demand: checked, as float32 or complex64, and with no offsets."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Complex, Inexact

from usjax.acquisition import Acquisition
from usjax.io.channels.drift import remove_drift
from usjax.io.channels.offsets import remove_offsets
from usjax.io.channels.recording import Channels
from usjax.io.channels.stored_samples import Frames
from usjax.io.errors import PathLike, reading

Frame = Inexact[np.ndarray, "transmit element sample"]


@dataclasses.dataclass(frozen=True)
class FrameReader:
    """Frames are counted among the chosen ones.

    Attributes:
        stored: All that the file holds.
        frames, transmits: The file's index of each that was chosen.
        offset: The one that the file states, if any. With 0, the samples stay as they are.
        listened: For the chosen transmits, which elements did, unless all did. The rest read zero.
    """

    path: PathLike
    stored: Frames
    frames: np.ndarray
    transmits: np.ndarray
    offset: float | None
    listened: Bool[np.ndarray, "transmit element"] | None

    def without_offsets(self, frame: int) -> tuple[Frame, float]:
        """A frame, and the mean of its traces' offsets: 0 if that is under a thousandth of the echoes."""
        with reading(self.path), np.errstate(all="ignore"):
            block = self._read(frame)
            samples = np.empty((len(self.transmits), *block.shape[1:]), _computed_type(block))
            mean = self._convert(block, samples)
        return samples, mean if abs(mean) > 1e-3 * np.abs(samples[0]).mean() else 0.0

    def channels(
        self, first: Frame, acquisition: Acquisition, turns: Complex[np.ndarray, " transmit"]
    ) -> Channels:
        """Frames of the shape and type of the `first`, with each transmit's IQ phase turned by `turns`."""
        shape, dtype, turns = first.shape, first.dtype, turns.astype(np.complex64)[:, None, None]

        def fill(frame: int, samples: Frame) -> None:
            with reading(self.path), np.errstate(all="ignore"):
                self._convert(block := self._read(frame), samples)
            for transmit, traces in zip(self.transmits, samples, strict=True) if self.offset != 0 else ():
                remove_drift(block[transmit], traces, acquisition)
            if (turns != 1).any():
                samples *= turns

        def read(frame: int) -> Frame:
            return read_run(frame, frame + 1)[0]

        def read_run(start: int, stop: int) -> Inexact[np.ndarray, "frame transmit element sample"]:
            if is_as_stored and self.stored.read_run:  # The file is read straight into the result.
                with reading(self.path), np.errstate(all="ignore"):
                    run = self.stored.read_run(slice(self.frames[start], self.frames[stop - 1] + 1))
                    for samples, frame in zip(run, self.frames[start:stop], strict=True):
                        _check(samples, frame)
                    return np.require(run, dtype, ["C", "W"])
            run = np.empty((stop - start, *shape), dtype)
            for frame, samples in enumerate(run, start):
                fill(frame, samples)
            return run

        in_order = (
            np.array_equal(self.transmits, range(self.stored.shape[1])) and (np.diff(self.frames) == 1).all()
        )
        is_as_stored = in_order and self.offset == 0 and self.listened is None and dtype == np.float32
        return Channels((len(self.frames), *shape), dtype, read, read_run)

    def _read(self, frame: int) -> np.ndarray:
        block = self.stored.read(int(self.frames[frame]))
        for transmit in range(len(block)) if np.iscomplexobj(block) else self.transmits:
            _check(block[transmit], self.frames[frame])  # Every transmit has a say in IQ data's offsets.
        return block

    def _convert(self, block: np.ndarray, samples: Frame) -> float:
        offset = remove_offsets(block, self.transmits, samples, self.offset)
        if self.listened is not None:
            samples[~self.listened] = 0
        return offset


def _computed_type(stored: np.ndarray) -> type[np.inexact]:
    return np.complex64 if np.iscomplexobj(stored) else np.float32


def _check(samples: np.ndarray, frame: int | np.integer) -> None:
    if samples.dtype.kind in "fc":
        parts = samples.ravel("K").view(samples.real.dtype)  # No copy, as `abs` would make.
        if not -1e30 < float(parts.min()) <= float(parts.max()) < 1e30:
            raise ValueError(f"frame {frame} holds NaN, infinity or absurdly large samples")
