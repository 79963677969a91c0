"""Telling blood from the grating lobes of blood elsewhere, by its lowest frequencies.

An array aliases an echo from the angle ψ only above the frequency `c / (pitch · sin ψ)`. So a narrower
aperture hardly weakens a grating lobe. But the lobe lacks the low end of the pulse's band, which blood has.
"""

import dataclasses
import math
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Int

from usjax.doppler.autocorrelation import Autocorrelation, Widths, smoothed, widths_of
from usjax.doppler.color import phase
from usjax.geometry import Grid, PolarGrid

Image = TypeVar("Image", np.ndarray, Array)

_CENTRE, _SPREAD = 0.7, 0.09
"""The low band's Gaussian gain, in centre frequencies."""
_COARSEST_ROWS = 0.6
"""In wavelengths. Rows that are further apart fold the high frequencies onto the low band."""
NEAR, AROUND = 3.0, 8.0
"""In wavelengths. A lobe lacks the band over both widths: the first spares thin vessels, and the second
spares the chance nulls of speckle."""
_SURELY_LOBE, _SURELY_BLOOD = 0.35, 0.5
"""How much of the low band a place has, as a share of what blood of its power would have."""
STRONGEST_LOBE = 0.1
"""As a share of the strongest flow's power."""
_FULL_WEIGHT = 0.01
"""The share of that power from which places count alike in a mean."""


class Taps(NamedTuple):
    """The pixels along each beam, as indices into a flattened image, and their weights."""

    pixels: Int[np.ndarray | Array, "tap row column"]
    weights: Complex[np.ndarray | Array, "tap row column"]


@dataclasses.dataclass(frozen=True)
class LowBand:
    """A filter along the beams of analytic images, which is sampled about once in a wavelength.

    Attributes:
        wavelength: In rows and in columns.
    """

    wavelength: Widths

    def along(self, beams: Float[np.ndarray, "z x 2"], points: Float[np.ndarray, "z x 2"]) -> Taps:
        """For beams that cross the columns. It takes two pixels of each row, each at its own phase.

        The pixels' `points` are in wavelengths.
        """
        rows, columns = (self.sampled(np.asarray(each)) for each in np.indices(points.shape[:2]))
        beams, last = beams[rows, columns], points.shape[1] - 1
        sideways = beams[..., ::-1] * [1, -1]
        down, across = (
            np.sum(np.gradient(points, axis=axis)[rows, columns] * sideways, -1) for axis in (0, 1)
        )
        slopes = np.clip(-down / np.where(across == 0, np.inf, across), -last, last)
        offsets = np.arange(-self._reach, self._reach + 1).repeat(2)[:, None, None]
        crossings = columns + offsets * slopes
        beside = np.floor(crossings).astype(int) + np.arange(len(offsets))[:, None, None] % 2
        near = rows + offsets, np.clip(beside, 0, last)
        depths = np.sum((points[near] - points[rows, columns]) * beams, axis=-1)
        weights = _weights(depths, 1 - abs(beside - crossings)).astype(np.complex64)
        return Taps(np.ravel_multi_index(near, points.shape[:2]), weights)

    def of(
        self, images: Complex[Array, "frame z x"], along: Taps | None = None
    ) -> Complex[Array, "frame row column"]:
        """Down the columns, unless it is to run `along` other beams."""
        if along is not None:

            def one(image: Array) -> Array:
                first, *others = (
                    weight * image.ravel()[pixels] for pixels, weight in zip(*along, strict=True)
                )
                return sum(others, first)

            return jax.lax.map(one, images)
        taps = _weights(np.arange(-self._reach, self._reach + 1) / self.wavelength[0])
        down, across = self._strides
        columns, rows = images[:, :, ::across], images.shape[1] - 2 * self._reach
        first, *others = (tap * columns[:, row : row + rows : down] for row, tap in enumerate(taps.tolist()))
        return sum(others, first)

    def sampled(self, image: Image) -> Image:
        """At the places where the band is."""
        down, across = self._strides
        return image[self._reach : len(image) - self._reach : down, ::across]

    def true_share(
        self, blood: Autocorrelation, low_power: Float[Array, "row column"], cutoff: Float[Array, ""]
    ) -> Float[Array, "z x"]:
        """How much of each pixel's power is its own. It is exactly 1 unless most is a grating lobe's.

        Args:
            blood: After the clutter filter.
            low_power: Of the low band, after the same filter.
            cutoff: That filter's, in Nyquist limits.
        """
        (down, across), (rows, columns) = self._strides, blood.power.shape
        near, around = (
            (width * self.wavelength[0] / down, width * self.wavelength[1] / across)
            for width in (NEAR, AROUND)
        )
        blood = jax.tree.map(lambda each: smoothed(self.sampled(each), near), blood)
        low = smoothed(low_power, near)
        content = low / jnp.where(blood.power > 0, blood.power, 1)
        # Where the image fades out, its little power is mostly in the low band, and must not spare a lobe.
        weights = jnp.minimum(blood.power / jnp.where(blood.power > 0, blood.power.max(), 1), _FULL_WEIGHT)
        total = smoothed(weights, around)
        mean = smoothed(weights * content, around) / jnp.where(total > 0, total, 1)
        expected = _content_of_blood(content, blood.power)
        found = jnp.where(expected > 0, jnp.maximum(content, mean) / jnp.where(expected > 0, expected, 1), 1)
        share = jnp.interp(
            found, jnp.array([0, _SURELY_LOBE, _SURELY_BLOOD]), jnp.array([0, _SURELY_LOBE, 1])
        )
        is_spared = _is_slow(blood, cutoff) | (blood.power > STRONGEST_LOBE * blood.power.max())
        lost = jnp.where(is_spared, 0, 1 - share)
        places = np.meshgrid(
            (np.arange(rows) - self._reach) / down, np.arange(columns) / across, indexing="ij"
        )
        return 1 - jax.scipy.ndimage.map_coordinates(lost, list(places), order=1, mode="nearest")

    @property
    def _reach(self) -> int:
        """Of the filter, in rows each way: 2.5 standard deviations."""
        return math.ceil(2.5 * self.wavelength[0] / (4 * math.pi * _SPREAD))

    @property
    def _strides(self) -> tuple[int, int]:
        return max(1, round(self.wavelength[0])), max(1, round(self.wavelength[1]))


def unmet_requirement(grid: Grid | PolarGrid, wavelength: float, lowest: float) -> str | None:
    """What the test needs and these images lack. Their `lowest` frequency is in centre frequencies."""
    steps = np.diff(grid.z if isinstance(grid, Grid) else grid.radii)
    low = LowBand(widths_of(grid, wavelength))
    if not len(steps) or np.ptp(steps) >= 0.01 * steps.mean() or low.wavelength[0] * _COARSEST_ROWS < 1:
        return f"even rows at most {1e3 * _COARSEST_ROWS * wavelength:.2g} mm apart"
    if grid.shape[0] <= 2 * low._reach or grid.shape[1] < 2:
        return f"at least {2 * low._reach + 1} rows and 2 columns"
    return "a `band` that keeps the low frequencies" if lowest > _CENTRE + 1.5 * _SPREAD else None


def tilted_low(images: Complex[Array, "frame z x"], wavelength: float) -> Complex[Array, "frame z x"]:
    """Under a raised cosine that peaks at 3/4 of the centre frequency, and nulls the lobes' at 5/4.

    It lowers every Doppler shift, so it is only for estimators that measure the frequency too. The
    `wavelength` is in rows.
    """
    apart = max(1, round(wavelength / 2))
    padded = jnp.pad(images, [(0, 0), (apart, apart), (0, 0)])
    tap = complex(np.exp(-3j * np.pi * apart / wavelength)) / 2
    return images + tap * padded[:, 2 * apart :] + tap.conjugate() * padded[:, : -2 * apart]


def _weights(
    depths: Float[np.ndarray, "tap *place"], shares: Float[np.ndarray, "tap *place"] | float = 1.0
) -> Complex[np.ndarray, "tap *place"]:
    """The low band's filter, for taps at these distances along the beam, in wavelengths."""
    taps = shares * np.exp(-0.5 * (4 * np.pi * _SPREAD * depths) ** 2 - 4j * np.pi * _CENTRE * depths)
    return np.asarray(taps / abs(taps).sum(axis=0))


def _content_of_blood(
    content: Float[Array, "row column"], power: Float[Array, "row column"]
) -> Float[Array, "row 1"]:
    """The low band's share in the strongest flow down to each row, or in the strongest of all if less.

    A lobe lies deeper than its source, and is weaker. Attenuation and noise both add to the low band's share,
    so neither makes blood that is deeper or weaker than this look like a lobe. Nor does a narrow-band pulse.
    """
    rows, strongest = jnp.arange(len(power)), power.max(axis=1)
    in_row = content[rows, power.argmax(axis=1)]
    so_far = in_row[jax.lax.cummax(jnp.where(strongest >= jax.lax.cummax(strongest), rows, 0))]
    return jnp.minimum(so_far, so_far[-1])[:, None]


def _is_slow(blood: Autocorrelation, cutoff: Float[Array, ""]) -> Bool[Array, "row column"]:
    """Whether the clutter filter itself may have taken the low band, whose Doppler shift is the least."""
    shift = abs(phase(blood.lagged)) / jnp.pi
    return (shift * (_CENTRE - _SPREAD) < cutoff) & (2 * abs(blood.lagged) > blood.paired)
