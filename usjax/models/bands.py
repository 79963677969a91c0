"""An image as 36 narrow bands that add up to it, each sampled only as finely as it needs.

Wavenumbers are in cycles per wavelength. An echo that comes back at an angle φ from a 0° wave lies at
(Kx, Kz) = (sin φ, 1 + cos φ) times its relative frequency, so a band holds a direction and a frequency.
The windows are half sines that overlap by half, applied on the way in and again on the way out.
"""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Complex, Float, Inexact

from usjax._core.platforms import isolated

CELL = 1.5
"""In wavelengths. A band has one sample a cell in x, and two in z."""
DIRECTIONS, FREQUENCIES = 9, 4
"""Centred on Kx = −4/3 to 4/3, and on Kz = 1 to 3."""
BANDS = 2 * DIRECTIONS * FREQUENCIES
"""Samples in each cell."""
KZ, KX = np.meshgrid(
    1 + np.arange(FREQUENCIES) / CELL, (np.arange(DIRECTIONS) - 4) / (2 * CELL), indexing="ij"
)
"""The centre of each band, as `(frequency, direction)`."""
_MARGIN = 6  # Wavelengths of silence, which keep the image's far edge from its near one.


@dataclasses.dataclass(frozen=True)
class Axis:
    """One axis of the transform.

    Attributes:
        pixels: Of the image.
        length: Of its FFT, which spans the cells.
        bands: How many there are along this axis.
        hop: From one band to the next, in bins.
        first: The lowest bin of the lowest band.
        held: The lowest bin that the samples stand for.
        flat_ends: Whether the first and last bands stay flat for two thirds of their outer halves.
    """

    pixels: int
    length: int
    cells: int
    bands: int
    hop: int
    first: int
    held: int
    flat_ends: bool = False

    def window(self, spectrum: Array) -> Array:
        """Cut a spectrum `(..., bin)` into tapered bands that overlap by half, `(..., band, bin)`."""
        low, high, padding = self._overlap(spectrum.shape[-1])
        part = jnp.roll(spectrum, -low, -1)[..., : high - low]
        halves = _pad(part, *padding).reshape(*part.shape[:-1], self.bands + 1, self.hop)
        return self._tapered(jnp.concatenate([halves[..., :-1, :], halves[..., 1:, :]], axis=-1))

    def overlay(self, bands: Array, bins: int) -> Array:
        """The transpose of `window`."""
        lower, upper = (jax.lax.collapse(half, -2) for half in jnp.split(self._tapered(bands), 2, axis=-1))
        low, high, (before, _) = self._overlap(bins)
        part = (_pad(lower, 0, self.hop) + _pad(upper, self.hop, 0))[..., before : before + high - low]
        return jnp.roll(_pad(part, 0, bins - (high - low)), low, -1)

    def interpolator(self, middle: float) -> Float[Array, "pixel cell"]:
        in_cells = jnp.maximum(jnp.arange(self.pixels) * (self.cells / self.length) - middle, 0)
        return jnp.maximum(1 - jnp.abs(in_cells[:, None] - jnp.arange(self.cells)[None]), 0)

    def _overlap(self, bins: int) -> tuple[int, int, tuple[int, int]]:
        """The bins that both the bands and the samples have, and how many more the bands have each side."""
        last = self.first + (self.bands + 1) * self.hop
        low, high = max(self.first, self.held), min(last, self.held + bins)
        return low, high, (low - self.first, last - high)

    def _tapered(self, bands: Array) -> Array:
        place = np.tile(np.arange(2 * self.hop) / self.hop, (self.bands, 1))  # From 0 to 2 across a band.
        if self.flat_ends:
            place[0] = np.maximum(place[0], np.minimum(3 * place[0], 1))
            place[-1] = np.minimum(place[-1], np.maximum(3 * place[-1] - 4, 1))
        taper = np.sin(np.pi / 2 * place).astype(np.float32)
        return bands * jax.lax.broadcast_to_rank(taper, bands.ndim)


@dataclasses.dataclass(frozen=True)
class Bank:
    """The transform for images of one shape, pixel size and kind."""

    z: Axis
    x: Axis
    real: bool

    @classmethod
    def of(
        cls,
        shape: tuple[int, ...],
        pixel: tuple[float, float],
        real: bool,
        multiple: int = 2,
        wide: bool = False,
    ) -> "Bank":
        """The bank for `pixel` sizes in wavelengths, with a `multiple` of cells along each axis.

        It passes Kz from 1 to 3 unchanged, or if `wide`, from 0.56 to 3.44.
        """
        cells = [
            multiple * math.ceil((n * size + _MARGIN) / (CELL * multiple) - 1e-3)
            for n, size in zip(shape, pixel, strict=True)
        ]
        down, across = (
            scipy.fft.next_fast_len(math.ceil(0.992 * n * CELL / size))
            for n, size in zip(cells, pixel, strict=True)
        )
        # Complex samples too sparse to reach the carrier at Kz = 2 stand for the band about it.
        held = 0 if real else max(3 * cells[0] - down // 2, 0)
        z = Axis(shape[0], down, cells[0], FREQUENCIES, cells[0], cells[0] // 2, held, wide)
        x = Axis(shape[1], across, cells[1], DIRECTIONS, cells[1] // 2, -5 * cells[1] // 2, -(across // 2))
        return cls(z, x, real)

    def split(self, images: Inexact[Array, "batch z x"]) -> Complex[Array, "batch down across band"]:
        """Split images into their bands, each sampled once a cell in x and twice in z."""
        columns = (jnp.fft.rfft if self.real else jnp.fft.fft)(
            _pad(_moved(images, 0, 2, 1), 0, self.z.length - self.z.pixels)
        )
        rows = jnp.fft.fft(_pad(_moved(self.z.window(columns), 0, 2, 3, 1), 0, self.x.length - self.x.pixels))
        bands = jnp.fft.ifft2(self.x.window(rows).transpose(0, 1, 3, 2, 4))
        bands = bands.reshape(len(images), -1, self.z.cells, 2, self.x.cells)
        return bands.transpose(0, 2, 4, 3, 1).reshape(len(images), self.z.cells, self.x.cells, BANDS)

    def join(self, samples: Complex[Array, "batch down across band"]) -> Complex[Array, "batch z x"]:
        """The inverse of `split`: the analytic image of all that lies within the bands."""
        bands = samples.reshape(*samples.shape[:3], 2, -1).transpose(0, 4, 1, 3, 2)
        bands = jnp.fft.fft2(bands.reshape(len(samples), FREQUENCIES, DIRECTIONS, 2 * self.z.cells, -1))
        rows = jnp.fft.ifft(self.x.overlay(_moved(bands, 0, 1, 3, 2, 4), self.x.length))[..., : self.x.pixels]
        columns = self.z.overlay(_moved(rows * (1 + self.real), 0, 3, 1, 2), self.z.length)
        return _moved(jnp.fft.ifft(columns)[..., : self.z.pixels], 0, 2, 1)

    def power(self, samples: Complex[Array, "batch down across band"]) -> Float[Array, "batch down across 1"]:
        """The mean square of the envelope in each cell."""
        gain = (1 + self.real) * 2 * self.z.cells * self.x.cells / (self.z.length * self.x.length)
        return gain**2 / 2 * (samples.real**2 + samples.imag**2).sum(-1, keepdims=True)

    def at_pixels(self, values: Float[Array, "batch down across 1"]) -> Float[Array, "batch z x"]:
        """Interpolate a value for each cell linearly onto the pixels.

        A cell has two samples in z, so its middle lies a quarter of the way down.
        """
        down, across = self.z.interpolator(0.25), self.x.interpolator(0)
        return jnp.einsum("zd,bda,xa->bzx", down, values[..., 0], across, precision="highest")


def _pad(values: Array, before: int, after: int) -> Array:
    return jnp.pad(values, [(0, 0)] * (values.ndim - 1) + [(before, after)])


def _moved(values: Array, *axes: int) -> Array:
    """`values.transpose(axes)`, compiled by itself. Fused into a pad, it would take ten times as long."""
    return isolated(lambda values: values.transpose(axes), values)
