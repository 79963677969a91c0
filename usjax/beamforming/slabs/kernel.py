"""The spectrum of the receive kernel over a slab of depths, as a few separable terms.

An element adds `w(x / z) · exp(2πi k r)` to the pixel at (x, z) from it. The transform of that in x is

    exp(2πi kz z) · Σ_n depth_n(z) · spectrum_n(k, |kx|)

Wavenumbers are in cycles per metre.
"""

import dataclasses
import functools
import math
from typing import NamedTuple, TypeVar

import numpy as np
import scipy
from jax import Array
from jaxtyping import Complex, Float
from numpy.polynomial import chebyshev

from usjax._core.numerics import fast_length
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.layout import Range

Points = TypeVar("Points", np.ndarray, Array)

TOLERANCE_DB = -46.0
"""The most that the terms may leave out at any depth, for echoes of the probe's band."""
_DEPTHS, _DEPTH_POINTS = 28, 513
_ROWS = 24
"""Enough for cubic interpolation between k = 0 and three times `Kernel.fresnel`."""


class Terms(NamedTuple):
    depth: Complex[np.ndarray, "log_depth term"]
    """At even steps in the logarithm of depth, from the slab's top to its bottom."""
    spectrum: Complex[np.ndarray, "k kx term"]
    """At `Kernel.rows` and one more at each end, and from 0 to `Kernel.widest` in `Kernel.kx_steps`."""


@dataclasses.dataclass(frozen=True)
class Kernel:
    """The receive kernel of an `aperture` over some `depths`, for echoes of some `wavenumbers`.

    Attributes:
        band: The probe's −6 dB band, in wavenumbers. The terms are most accurate there.
    """

    aperture: Aperture
    depths: Range
    wavenumbers: Range
    band: Range

    @property
    def edge(self) -> float:
        """sin φ at the edge of the aperture."""
        return math.sin(math.atan(self.aperture.half_width))

    @property
    def tangent_angle(self) -> float:
        """The angle φ from which kz follows the tangent to the circle kx² + kz² = k².

        What lies beyond the aperture in kx was diffracted by its taper, and so travels at the taper's angle.
        """
        return math.atan(self.aperture.half_width * (1 - min(self.aperture.taper / 2, 0.25)))

    @property
    def spread(self) -> float:
        """How far in kx the spectrum reaches beyond the aperture's edge, at the top of the slab."""
        return spread_at_unit_depth(self.aperture) / self.depths.low

    @property
    def widest(self) -> float:
        """The greatest |kx| in the spectrum."""
        return self.wavenumbers.high * self.edge + self.spread

    @property
    def kx_steps(self) -> int:
        """Enough for linear interpolation."""
        return math.ceil(10 * self.depths.high * self.aperture.half_width * self.widest)

    @property
    def fresnel(self) -> float:
        """The k below which the aperture lies within the first few Fresnel zones, at the slab's bottom."""
        return 3 / (self.depths.high * self.aperture.half_width**2)

    @property
    def rows(self) -> range:
        """The table's rows, as `row_of` counts them."""
        low, high = self.row_of(np.array(self.wavenumbers))
        return range(math.floor(low), math.ceil(high) + 1)

    @property
    def entries(self) -> int:
        return len(self.rows) * self.kx_steps

    def row_of(self, k: Points) -> Points:
        """Rows are closest at low k, where the whole aperture is in phase. Above, they spread out as √k."""
        return _ROWS * k / (self.fresnel + (self.fresnel * (self.fresnel + abs(k))) ** 0.5)

    def k_of(self, row: Points) -> Points:
        return self.fresnel / _ROWS * row * (2 + abs(row) / _ROWS)

    def terms(self) -> Terms:
        """The fewest that meet `TOLERANCE_DB`, from a singular value decomposition over depth."""
        return _terms(self)


def spread_at_unit_depth(aperture: Aperture) -> float:
    """Beyond this over the depth, the side lobes of a raised cosine hold −47 dB of the kernel's energy."""
    return 1.5 / (aperture.half_width * aperture.taper**0.8)


@functools.lru_cache(maxsize=16)
def _terms(kernel: Kernel) -> Terms:
    nodes = chebyshev.chebpts1(_DEPTHS)
    depths = kernel.depths.low * (kernel.depths.high / kernel.depths.low) ** ((1 + nodes) / 2)
    k = kernel.k_of(np.arange(kernel.rows.start - 1.0, kernel.rows.stop + 1))
    spectra = _spectra(kernel, depths, k)

    # Clipping and noise fill the rest of the band, so it keeps some weight.
    low, high = kernel.band
    power = 0.25 ** ((2 * k - low - high) / (high - low)) ** 2 + 0.03 * (k > 0)
    power *= np.gradient(k)
    weighted = (spectra * np.sqrt(power, dtype=np.float32)[:, None]).reshape(_DEPTHS, -1)
    norms = np.linalg.norm(weighted, axis=1, keepdims=True)
    energies, basis = np.linalg.eigh((weighted @ weighted.conj().T / (norms * norms.T)).astype(complex))
    left_out = np.cumsum(energies * np.abs(basis) ** 2, axis=1).max(axis=0)
    basis = basis[:, left_out > 10 ** (TOLERANCE_DB / 10)]

    series = chebyshev.chebfit(nodes, basis * norms, _DEPTHS - 1)
    depth = chebyshev.chebvander(np.linspace(-1, 1, _DEPTH_POINTS), _DEPTHS - 1) @ series
    spectrum = np.tensordot(spectra, (basis.conj() / norms).astype(np.complex64), (0, 0))
    return Terms(depth.astype(np.complex64), spectrum)


def _spectra(
    kernel: Kernel, depths: Float[np.ndarray, " z"], k: Float[np.ndarray, " k"]
) -> Complex[np.ndarray, "z k kx"]:
    """The kernel's transform in x, with exp(2πi kz z) divided out."""
    half_aperture = kernel.depths.high * kernel.aperture.half_width
    kx, length = np.linspace(0, kernel.widest, kernel.kx_steps + 1), fast_length(3 * kernel.kx_steps)
    spacing = 1 / (kx[1] * length)
    x = spacing * np.arange(-math.floor(half_aperture / spacing), math.floor(half_aperture / spacing) + 1)
    z, k = depths[:, None, None], k[:, None]

    limit = math.sin(kernel.tangent_angle)
    sine = np.where(kx < k * limit, kx / np.where(k > 0, k, 1), limit)
    kz = (k - kx * sine) / np.sqrt(1 - sine**2)

    weights = (spacing * kernel.aperture.window_at(x / z)).astype(np.float32)
    spectra = scipy.fft.fft(weights * _phasor(k * (np.hypot(x, z) - z)), length)[..., : len(kx)]
    return spectra * _phasor((k - kz) * z - kx * x[0])


def _phasor(turns: Float[np.ndarray, "*shape"]) -> Complex[np.ndarray, "*shape"]:
    """NumPy's sines are ten times as quick in float32."""
    angle = (2 * np.pi * turns).astype(np.float32)
    return np.cos(angle) + 1j * np.sin(angle)
