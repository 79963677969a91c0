"""Reading the analytic images back from the RF images that `usjax beamform` stores."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np
import scipy
from jaxtyping import Complex, Float

from usjax.geometry import Grid, PolarGrid
from usjax.io.containers.opening import open_tree
from usjax.io.containers.tree import Stored
from usjax.io.errors import PathLike, reading
from usjax.io.images import stored_grid, stored_settings
from usjax.io.outputs import hdf5

_BAND_EDGE = 0.08
"""In cycles a row."""
_MOST_ERROR = 0.12
"""Of the envelope that comes back, in RMS over the stored one's."""


@dataclasses.dataclass(frozen=True, eq=False)
class RfImages:
    """`(frame, z, x)` RF images that stay in their file, with their envelopes if it has them.

    Attributes:
        margin: If the file has it, the images' `usjax.beamforming.margins.image_margin`.
    """

    path: PathLike
    grid: Grid | PolarGrid
    times: np.ndarray | None
    settings: dict[str, object]
    image: Stored
    envelope: Stored | None
    margin: Float[np.ndarray, "z x"] | None

    def analytic(
        self,
        wavelength: float,
        gain: Callable[[Float[np.ndarray, " bin"]], Float[np.ndarray, " bin"]] = np.ones_like,
        cosines: Float[np.ndarray, "z x"] | None = None,
    ) -> Callable[[int], Complex[np.ndarray, "z x"]]:
        """A function that reads a frame and takes its Hilbert transform in depth.

        Rows may alias the echoes, as long as the band does not fold.

        Args:
            wavelength: At the centre frequency.
            gain: Of frequencies over the centre frequency.
            cosines: Of the angle between each pixel's beam and its column. An oblique beam has a lower
                frequency down the column, and the gain is centred on that.
        """
        rows = self.grid.shape[0]
        length = scipy.fft.next_fast_len(rows + 32)  # So that the two ends do not meet.
        centre = 2 * self._steps().mean() / wavelength  # In cycles a row.
        low = math.floor(2 * centre) / 2
        above = (np.fft.fftfreq(length) - low) % 1
        # With sharp edges to the band, the image's last row would ring all the way up each column.
        inside = np.clip(np.minimum(above, 0.5 - above) / _BAND_EDGE, 0, 1)
        gains = (2 * np.sin(np.pi / 2 * inside) ** 2 * gain((low + above) / centre)).astype(np.float32)
        lag = 0 if cosines is None else np.cumsum(1 - cosines, axis=0, dtype=float)
        turn = np.asarray(np.exp(2j * np.pi * centre * lag), np.complex64)

        def read(frame: int) -> Complex[np.ndarray, "z x"]:
            rf = self._read(self.image, frame).astype(np.float32)
            spectra = scipy.fft.fft(rf * turn, length, axis=0) * gains[:, None]
            return scipy.fft.ifft(spectra, axis=0, overwrite_x=True)[:rows] * turn.conj()

        return read

    def check_phase(self, frame: int, wavelength: float) -> None:
        """Refuse rows from which `analytic` cannot recover the phase."""
        steps = self._steps()
        is_sound = bool(steps.size and np.allclose(steps, steps[0], rtol=0.01, atol=0) and steps[0] > 0)
        if is_sound and steps[0] > wavelength / 5.9:
            # Past the second Nyquist zone, an error in the centre frequency could turn the flow round.
            is_sound = self.envelope is not None and steps[0] < wavelength / 2
            if is_sound and self.envelope is not None:
                stored = self._read(self.envelope, frame).astype(float)
                error = np.linalg.norm(abs(self.analytic(wavelength)(frame)) - stored)
                is_sound = bool(error <= _MOST_ERROR * np.linalg.norm(stored))
        if not is_sound:
            raise ValueError(
                f"its RF images need evenly spaced rows at most {1e3 * wavelength / 6:.2g} mm apart to keep "
                "their phase: beamform on the default grid, or give the channel data"
            )

    def _steps(self) -> np.ndarray:
        return np.diff(self.grid.z if isinstance(self.grid, Grid) else self.grid.radii)

    def _read(self, data: Stored, frame: int) -> np.ndarray:
        with reading(self.path):
            if not np.isfinite(image := data.read((frame, slice(None), slice(None)))).all():
                raise ValueError(f"frame {frame} holds NaN or infinity")
        return image


def open_rf_images(path: PathLike) -> RfImages:
    with reading(path):
        tree = open_tree(path)
        hdf5.check_format(tree, hdf5.IMAGES)
        if "input" in tree:
            raise ValueError(
                "holds enhanced images, whose gains change from frame to frame: give the channel data"
            )
        grid, image, times = stored_grid(tree), tree.stored("image"), tree.optional("times")
        envelope = tree.stored("envelope") if "envelope" in tree else None
        if image.dtype.kind == "c":
            raise ValueError("its `image` is complex, where RF images belong")
        if image.shape[1:] != grid.shape or (envelope is not None and envelope.shape != image.shape):
            raise ValueError(f"its images of shape {image.shape} do not fit axes of {grid.shape}")
        if times is not None and times.shape != image.shape[:1]:
            raise ValueError(f"has {image.shape[0]} frames, but frame times of shape {times.shape}")
        margin = tree.stored("margin") if "margin" in tree else None
        if margin is not None and margin.shape != grid.shape:
            raise ValueError(f"its `margin` of shape {margin.shape} does not fit axes of {grid.shape}")
        margins = None if margin is None else margin.whole(margin.size)
        return RfImages(path, grid, times, stored_settings(tree), image, envelope, margins)
