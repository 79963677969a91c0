"""A phased-array scanner: from moving scatterers to the grey levels on its screen."""

import dataclasses
import io

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, UInt8
from PIL import Image
from scipy import ndimage

from usjax.geometry import Grid, PolarGrid
from usjax.imaging import scan_convert
from usjax.simulation.heart.anatomy import require_within

# Fixed, so that every scanner shares one compiled kernel.
SAMPLES, LINES, SCATTERERS = 512, 160, 120_000
_NEAR, _MARGIN = 0.004, 0.012


@dataclasses.dataclass(frozen=True)
class Scanner:
    """The scanner that images a simulated heart.

    Lengths are in metres, angles in radians, and levels in dB relative to the heart's wall.

    Attributes:
        shape: Of a frame. The sector's apex is at the top, in the middle.
        depth: Of the sector, which sets the size of a pixel.
        aspect: A pixel's width over its height.
        angle: The sector's opening.
        frame_rate: In hertz.
        wavelength: The shorter it is, the sooner strain changes the speckle.
        pulse_length: The axial FWHM of a point's echo.
        beam_width: Its lateral FWHM, as an angle.
        slice_thickness: Its FWHM across the image plane.
        noise: Its level at half the depth. It rises by 12 dB from top to bottom.
        clutter: The level of stationary echoes near the probe, which fade with depth.
        dropout: The loss in the deepest of three shadows.
        white: The level shown as 255.
        dynamic_range: From white to black.
        gamma: Of the grey map.
        smoothing: The σ, in pixels, of the blur that stands for speckle reduction.
        persistence: The weight of the previous frame in each frame. It makes the picture lag the truth.
        jpeg_quality: From 1 to 100, or None for no lossy compression.
    """

    shape: tuple[int, int] = (384, 480)
    depth: float = 0.15
    aspect: float = 1.0
    angle: float = 1.35
    frame_rate: float = 50.0
    wavelength: float = 0.55e-3
    pulse_length: float = 1e-3
    beam_width: float = 0.03
    slice_thickness: float = 5e-3
    noise: float = -24.0
    clutter: float = -8.0
    dropout: float = 10.0
    white: float = 22.0
    dynamic_range: float = 52.0
    gamma: float = 1.4
    smoothing: float = 0.5
    persistence: float = 0.0
    jpeg_quality: int | None = None

    def __post_init__(self) -> None:
        if len(self.shape) != 2 or min(self.shape) < 32:
            raise ValueError(f"shape must be (rows, columns), each at least 32, not {self.shape}")
        require_within(self, depth=(0.04, 0.3), aspect=(0.25, 4), angle=(0.3, 2), frame_rate=(1, 1e4))
        require_within(self, wavelength=(1e-4, 2e-3), pulse_length=(2e-4, 5e-3), beam_width=(0.005, 0.2))
        require_within(self, slice_thickness=(5e-4, 0.05), dynamic_range=(10, 120), gamma=(0.2, 5))
        require_within(self, smoothing=(0, 10), persistence=(0, 0.9))
        if self.jpeg_quality is not None:
            require_within(self, jpeg_quality=(1, 100))

    @staticmethod
    def random(rng: np.random.Generator) -> "Scanner":
        """From a pocket device's small, smooth, compressed picture to a cart's large, unsmoothed one."""
        between, rows = rng.uniform, int(rng.choice([240, 320, 400, 480, 600]))
        white = between(14, 26)
        return Scanner(
            shape=(rows, rows * 5 // 4),
            depth=between(0.135, 0.2),
            angle=between(1.2, 1.55),
            frame_rate=between(25, 70),
            wavelength=between(0.4e-3, 0.8e-3),
            pulse_length=between(0.7e-3, 1.6e-3),
            beam_width=between(0.02, 0.05),
            slice_thickness=between(3e-3, 7e-3),
            noise=between(-32, -12),
            clutter=between(-18, 2),
            dropout=between(0, 25),
            white=white,
            dynamic_range=white + between(18, 42),
            gamma=between(0.9, 2),
            smoothing=between(0, 1.8) * rows / 480,
            persistence=max(between(-0.3, 0.3), 0),
            jpeg_quality=int(between(45, 95)) if between() < 0.6 else None,
        )

    @property
    def spacing(self) -> tuple[float, float]:
        """The distance between rows and between columns, in metres."""
        height = self.depth / (self.shape[0] - 1)
        return height, height * self.aspect

    @property
    def grid(self) -> Grid:
        (rows, columns), (height, width) = self.shape, self.spacing
        return Grid(x=(np.arange(columns) - (columns - 1) / 2) * width, z=np.arange(rows) * height)

    @property
    def beams(self) -> PolarGrid:
        return PolarGrid(np.linspace(-0.5, 0.5, LINES) * self.angle, np.linspace(_NEAR, self.depth, SAMPLES))

    @property
    def sector(self) -> Bool[np.ndarray, "row column"]:
        return np.asarray(scan_convert(np.ones((SAMPLES, LINES), np.float32), self.beams, self.grid)[0]) > 0

    def scatter(
        self, rng: np.random.Generator
    ) -> tuple[Float[np.ndarray, "point 2"], Float[np.ndarray, " point"]]:
        """Random `(x, z)` positions, in and around the sector, and the area that each stands for."""
        # Even in angle and radius, like the resolution cells. The fan starts behind the probe for a margin.
        behind, opening = _MARGIN / np.sin(self.angle / 2), self.angle
        reach = self.depth + behind + _MARGIN
        radius, angle = rng.uniform([0, -opening / 2], [reach, opening / 2], (SCATTERERS, 2)).T
        positions = np.stack([radius * np.sin(angle), radius * np.cos(angle) - behind], axis=-1)
        return positions, radius * reach * opening / SCATTERERS

    def echoes(
        self, places: Float[Array | np.ndarray, "point 2"], amplitudes: Complex[Array | np.ndarray, " point"]
    ) -> Complex[Array, "radius angle"]:
        """IQ beams. Scatterers whose power is the area that they stand for give speckle of 0 dB."""
        return _echoes(places, amplitudes, self.beams, self.wavelength, self._widths)

    def speckle(self, rng: np.random.Generator) -> Complex[Array, "radius angle"]:
        """Fresh speckle of 0 dB."""
        white = rng.standard_normal((2, SAMPLES, LINES), np.float32) / 2**0.5
        return _blur(white, self._widths)

    def shadows(self, rng: np.random.Generator) -> Float[np.ndarray, "radius angle"]:
        """The gain of each sample, which is below 1 in the shadows of ribs and lung."""
        radius, angle = np.linspace(0, 1, SAMPLES)[:, None], np.linspace(-1, 1, LINES)[None]
        loss = np.zeros((SAMPLES, LINES))
        for share in 1, 0.6, 0.3:
            centre, width, start = rng.uniform([-1, 0.08, 0], [1, 0.3, 0.5])
            loss += share * np.exp(-(((angle - centre) / width) ** 2)) * np.clip((radius - start) * 8, 0, 1)
        return 10 ** (-self.dropout * loss / 20)

    def display(self, beams: Complex[np.ndarray, "radius angle"]) -> Float[np.ndarray, "row column"]:
        """Log compression, scan conversion and smoothing, to grey levels from 0 to 255."""
        level = 20 * np.log10(np.abs(beams) + 1e-9)
        grey = np.clip(1 + (level - self.white) / self.dynamic_range, 0, 1) ** self.gamma
        picture = np.asarray(scan_convert(255 * grey, self.beams, self.grid)[0])
        return ndimage.gaussian_filter(picture, self.smoothing)

    def store(self, picture: Float[np.ndarray, "row column"]) -> UInt8[np.ndarray, "row column"]:
        """Quantisation and lossy compression."""
        levels = np.rint(picture).astype(np.uint8)
        if self.jpeg_quality is None:
            return levels
        stream = io.BytesIO()
        Image.fromarray(levels).save(stream, "JPEG", quality=self.jpeg_quality)
        return np.asarray(Image.open(stream))

    @property
    def _widths(self) -> tuple[float, float]:
        """The σ of a point's echo, in samples and lines."""
        steps = (self.depth - _NEAR) / (SAMPLES - 1), self.angle / (LINES - 1)
        return self.pulse_length / 2.355 / steps[0], self.beam_width / 2.355 / steps[1]


@jax.jit
def _echoes(positions: Array, amplitudes: Array, beams: PolarGrid, wavelength: Array, widths: tuple) -> Array:
    radius, angle = jnp.hypot(*positions.T), jnp.arctan2(*positions.T)
    pitch, turn = beams.radii[1] - beams.radii[0], beams.angles[1] - beams.angles[0]
    # The phase of the round trip is what makes speckle change under strain and rotation.
    echo = amplitudes * jnp.exp(-4j * jnp.pi * radius / wavelength) / jnp.sqrt(radius * pitch * turn + 1e-12)
    row, column = (radius - beams.radii[0]) / pitch, (angle - beams.angles[0]) / turn
    rows = jnp.floor(row)[:, None] + jnp.array([[0, 0, 1, 1]])
    columns = jnp.floor(column)[:, None] + jnp.array([[0, 1, 0, 1]])
    shares = (1 - jnp.abs(rows - row[:, None])) * (1 - jnp.abs(columns - column[:, None]))
    cells = jnp.zeros((SAMPLES, LINES), echo.dtype).at[rows.astype(int), columns.astype(int)]
    field = cells.add(shares * echo[:, None], mode="drop", wrap_negative_indices=False)
    return _blur(jnp.stack([field.real, field.imag]), widths)


@jax.jit
def _blur(
    parts: Float[Array | np.ndarray, "2 radius angle"], widths: tuple
) -> Complex[Array, "radius angle"]:
    """Convolve real and imaginary parts with a point's echo, keeping the power of white noise."""

    def matrix(size: int, width: Array) -> Array:
        lag = (jnp.arange(size)[:, None] - jnp.arange(size)[None]) / width
        weights = jnp.where(jnp.abs(lag) < 6, jnp.exp(-(lag**2) / 2), 0)
        return weights / jnp.linalg.norm(weights, axis=1, keepdims=True)

    real, imaginary = jnp.einsum(
        "ir,pra,ja->pij", matrix(SAMPLES, widths[0]), parts, matrix(LINES, widths[1]), precision="highest"
    )
    return real + 1j * imaginary
