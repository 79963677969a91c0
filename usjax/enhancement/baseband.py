"""Complex images, analytic or at baseband, as the analytic images on fine rows that the networks take."""

import dataclasses
import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jaxtyping import Bool, Complex

from usjax._core.arguments import static_number
from usjax._core.sharding import on_each_device
from usjax.acquisition import Acquisition
from usjax.geometry import Grid

FEWEST_ROWS = 2
"""In a wavelength, for a complex image. They hold a band as wide as the centre frequency."""
ECHO, _REACH = 1.75, 0.75
"""In cycles per wavelength of depth. A straight echo has 2; attenuation and oblique paths both lower that."""

Frames: TypeAlias = Complex[jax.Array, "*frame z x"]
Fine: TypeAlias = Complex[jax.Array, "*frame fine x"]


@dataclasses.dataclass(frozen=True)
class Modulation:
    """The way from a caller's complex images to analytic ones, and back. Lengths are in wavelengths.

    Attributes:
        top, row: The first row's depth, and the rows' spacing.
        carrier: In cycles per wavelength of depth, what a baseband image has had removed.
        is_stated: Whether the caller said so. Otherwise each frame shows whether it still has its carrier.
        factor: How many analytic rows stand for each of the images'.
    """

    top: float
    row: float
    carrier: float
    is_stated: bool
    factor: int

    @classmethod
    def of(cls, acquisition: Acquisition, grid: Grid, stated: float | None, coarsest: float) -> "Modulation":
        """For images demodulated at `stated` hertz, and a network that needs rows of `coarsest` or less."""
        center = acquisition.probe.center_frequency
        frequency = acquisition.demodulation_frequency or center
        if stated is not None:
            frequency = static_number("demodulation_frequency", stated)
            if frequency and not center / 10 < frequency < 10 * center:
                raise ValueError(
                    f"demodulation_frequency must be in hertz, near the centre frequency of {center:g}, or 0 "
                    f"for analytic images, not {frequency:g}"
                )
        top, bottom = (grid.z[[0, -1]].astype(float) / acquisition.wavelength).tolist()
        row = (bottom - top) / (len(grid.z) - 1)
        return cls(top, row, 2 * frequency / center, stated is not None, math.ceil(row / coarsest))

    def fine(self, grid: Grid) -> Grid:
        """The grid of the analytic images."""
        if self.factor == 1:
            return grid
        return Grid(grid.x, np.linspace(grid.z[0], grid.z[-1], (len(grid.z) - 1) * self.factor + 1))

    @functools.partial(jax.jit, static_argnums=0)
    def to_analytic(self, images: Frames) -> tuple[Fine, Bool[jax.Array, "*frame 1 1"]]:
        """The analytic images, and which frames were at baseband."""

        def convert(images: Frames) -> tuple[Fine, jax.Array]:
            at_baseband = self._at_baseband(images)
            analytic = jnp.where(at_baseband, images * self._wave(self.carrier, images), images)
            return analytic if self.factor == 1 else self._interpolated(analytic), at_baseband

        return on_each_device(convert, images, axes=images.ndim - 2)

    @functools.partial(jax.jit, static_argnums=0)
    def like(self, analytic: Fine, images: Frames, at_baseband: Bool[jax.Array, "*frame 1 1"]) -> Frames:
        """`analytic` images in the form of the caller's `images`, and blank where those are."""

        def convert(batch: tuple[Fine, Frames, jax.Array]) -> Frames:
            rows, images, at_baseband = batch[0][..., :: self.factor, :], batch[1], batch[2]
            restored = jnp.where(at_baseband, rows * self._wave(-self.carrier, rows), rows)
            return jnp.where(images == 0, 0, restored)

        return on_each_device(convert, (analytic, images, at_baseband), axes=images.ndim - 2)

    def _at_baseband(self, images: Frames) -> jax.Array:
        """Pixels vote by how their phase turns with depth. Baseband must win by count and by amplitude.

        A bright offset would decide the second alone, and the silence around a few points the first.
        """
        some = jax.lax.stop_gradient(images[..., :: max(1, images.shape[-1] // 32)])
        if self.is_stated:
            return jnp.ones_like(some[..., :1, :1], bool)
        turns, heard = jnp.diff(jnp.angle(some), axis=-2), (some[..., 1:, :] != 0) & (some[..., :-1, :] != 0)

        def are_near(frequency: float) -> jax.Array:
            near = jnp.cos(turns - 2 * np.pi * self.row * frequency) > np.cos(2 * np.pi * self.row * _REACH)
            return (near & heard).astype(turns.dtype)

        votes = are_near(ECHO - self.carrier) - are_near(ECHO)
        by_count, by_amplitude = (
            each.sum((-2, -1), keepdims=True) for each in (votes, votes * jnp.abs(some[..., 1:, :]))
        )
        return (by_count > 0) & (by_amplitude > 0)

    def _wave(self, frequency: float, images: jax.Array) -> Complex[np.ndarray, "*one z 1"]:
        depths = self.top + np.arange(images.shape[-2])[:, None] * self.row
        return np.exp(2j * np.pi * frequency * depths).astype(images.dtype)[(None,) * (images.ndim - 2)]

    def _interpolated(self, analytic: Frames) -> Fine:
        """On `factor` times the rows, taking the band that the given rows hold to lie about `ECHO`."""
        rows = analytic.shape[-2]
        length = scipy.fft.next_fast_len(rows + 16)  # So that the last rows do not wrap onto the first.
        spectrum = jnp.fft.fft(analytic, length, axis=-2)
        bins = np.arange(length * self.factor)
        first = round((ECHO * self.row - 0.5) * length)
        held = (self.factor * ((bins - first) % len(bins) < length)).astype(np.float32)[:, None]
        repeated = jnp.concatenate([spectrum] * self.factor, axis=-2)
        fine = jnp.fft.ifft(repeated * jnp.broadcast_to(held, repeated.shape), axis=-2)
        return fine[..., : (rows - 1) * self.factor + 1, :]
