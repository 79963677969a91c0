"""The chosen frames of a file, read on demand: checked, as float32 or complex64, and with no offsets."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Complex, Int, Num

from usjax.acquisition import Acquisition
from usjax.io.channels.levelling import Run, batches, level
from usjax.io.channels.recording import Channels
from usjax.io.channels.stored_samples import Frames
from usjax.io.errors import PathLike, reading

StoredFrame = Num[np.ndarray, "transmit element sample"]


@dataclasses.dataclass(frozen=True)
class FrameReader:
    """Reads some `transmits` of a file's frames.

    Attributes:
        stored: All that the file holds.
        is_iq: Whether that is complex.
        transmits: The file's index of each that was chosen.
        offset: The one that the file states, if any. With 0, the samples stay as they are.
        listened: For the chosen transmits, which elements did, unless all did. The rest read zero.
    """

    path: PathLike
    stored: Frames
    is_iq: bool
    transmits: Int[np.ndarray, " chosen"]
    offset: float | None
    listened: Bool[np.ndarray, "chosen element"] | None

    def mean_offset(self, block: StoredFrame, frame: int) -> float:
        """Check a stored frame, and give the mean offset of its first chosen transmit, or of all if it is IQ.

        It is 0 if it is under a thousandth of the echoes.
        """
        self._check(block, frame)
        if self.offset == 0:
            return 0.0
        samples = (block if self.is_iq else block[self.transmits[:1]]).astype(self._dtype, order="C")
        mean = level(samples[None], None, self.offset)
        return mean if abs(mean) > 1e-3 * np.abs(samples[0]).mean() else 0.0

    def read(self, frames: Int[np.ndarray, " frame"], acquisition: Acquisition | None) -> Run:
        """The file's `frames`. Their drift stays unless there is an `acquisition` to tell it by."""
        with reading(self.path), np.errstate(all="ignore"):
            if self._has_every_transmit or not self.is_iq or self.offset == 0:
                run = self._levelled(frames, self.transmits, acquisition)
            else:
                run = np.empty((len(frames), *self._frame_shape), self._dtype)
                for samples, frame in zip(run, frames[:, None], strict=True):
                    samples[...] = self._levelled(frame, self._needed, acquisition)[0, self.transmits]
        if self.listened is not None:
            run[:, ~self.listened] = 0
        return run

    def channels(
        self,
        frames: Int[np.ndarray, " frame"],
        acquisition: Acquisition,
        turns: Complex[np.ndarray, " chosen"],
    ) -> Channels:
        """The file's `frames`, left in it, with each transmit's IQ phase turned by `turns`."""
        turns = turns.astype(np.complex64)[:, None, None]

        def read_run(start: int, stop: int) -> Run:
            run = self.read(frames[start:stop], acquisition)
            if (turns != 1).any():
                run *= turns
            return run

        shape = len(frames), *self._frame_shape
        return Channels(shape, self._dtype, lambda frame: read_run(frame, frame + 1)[0], read_run)

    def _levelled(
        self,
        frames: Int[np.ndarray, " frame"],
        transmits: Int[np.ndarray, " read"],
        acquisition: Acquisition | None,
    ) -> Run:
        is_whole = self._has_every_transmit and (np.diff(frames) == 1).all()
        if (
            self.offset == 0 and is_whole and self.stored.read_run
        ):  # The file is read straight into the result.
            run = self.stored.read_run(slice(frames[0], frames[-1] + 1))
            for samples, frame in zip(run, frames, strict=True):
                self._check(samples, frame)
            return np.require(run, self._dtype, ["C", "W"])

        run = np.empty((len(frames), len(transmits), *self.stored.shape[2:]), self._dtype)
        for batch in batches(run):
            for samples, frame in zip(run[batch], frames[batch], strict=True):
                self._check(block := self.stored.read(int(frame)), frame)
                for traces, transmit in zip(samples, transmits, strict=True):
                    np.copyto(traces, block[transmit], "same_kind")
            if self.offset != 0:
                level(run[batch], acquisition, self.offset)
        return run

    def _check(self, block: StoredFrame, frame: int | np.integer) -> None:
        for transmit in self._needed if block.dtype.kind in "fc" else ():
            parts = block[transmit].ravel("K").view(block.real.dtype)  # No copy, as `abs` would make.
            if not -1e30 < float(parts.min()) <= float(parts.max()) < 1e30:
                raise ValueError(f"frame {frame} holds NaN, infinity or absurdly large samples")

    @property
    def _needed(self) -> Int[np.ndarray, " read"]:
        """Every transmit has a say in IQ data's offsets."""
        return np.arange(self.stored.shape[1]) if self.is_iq else self.transmits

    @property
    def _has_every_transmit(self) -> bool:
        return np.array_equal(self.transmits, range(self.stored.shape[1]))

    @property
    def _frame_shape(self) -> tuple[int, ...]:
        return len(self.transmits), *self.stored.shape[2:]

    @property
    def _dtype(self) -> type[np.inexact]:
        return np.complex64 if self.is_iq else np.float32
