"""RF and IQ images: a B-mode to find the motion in, and the phase that then refines it."""

from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Complex, Float, Shaped, UInt8

from usjax._core.arguments import ArrayInput, static_array
from usjax._core.units import Values
from usjax.signal import analytic_signal
from usjax.tracking.checks import checked_frames
from usjax.tracking.registration import gaussians, sample

DYNAMIC_RANGE = 60.0
WINDOW = np.array([6, 4])
"""Of the phase's Hann window: wavelengths in depth, and speckle widths across."""
_SAMPLES = (33, 13)
_BASEBAND = 0.2  # Radians per row.
_FEWEST_CYCLES = 5  # Of a carrier over the depth. Fewer are layers of tissue.


class BMode(NamedTuple):
    """Grey frames whose pixels each span `step` rows and columns of the images that they show."""

    frames: np.ndarray
    step: Float[np.ndarray, " 2"]

    def to_images(self, points: ArrayInput) -> np.ndarray:
        return (np.asarray(points) + 0.5) * self.step - 0.5

    def from_images(self, points: ArrayInput) -> np.ndarray:
        return (np.asarray(points) + 0.5) / self.step - 0.5

    def resample(self, mask: np.ndarray) -> np.ndarray:
        """A mask of the images, on these pixels."""
        pixels = self.to_images(np.moveaxis(np.indices(self.frames.shape[1:]), 0, -1)).round().astype(int)
        return mask[pixels[..., 0], pixels[..., 1]]


def is_radiofrequency(frames: Shaped[Values, "..."], rf: bool | None = None) -> bool:
    """`rf` if it is known. Otherwise whether frames are complex, or oscillate in depth as no B-mode does.

    RF is band-pass: under 7% of its power lies below a third of its median frequency. A B-mode's spectrum
    falls with frequency, which puts at least a sixth there, at any size, scale or offset.
    """
    if rf not in (None, True, False):
        raise ValueError(f"rf must be True, False or None, not {rf!r}")
    if frames.dtype.kind == "c" and rf is not None and not rf:
        raise ValueError(
            "complex frames are IQ images, not grey levels: leave out `rf`, or track their B-mode"
        )
    if rf is not None or frames.dtype.kind in "cb":
        return bool(rf) or frames.dtype.kind == "c"
    lines = np.asarray(frames[:: max(1, len(frames) // 2), :, :: 1 + frames.shape[2] // 256], np.float64)
    lines = lines - lines.mean(axis=(1, 2), keepdims=True)
    lines /= np.abs(lines).max() or 1
    power = np.cumsum((np.abs(np.fft.rfft(lines, axis=1)) ** 2).sum(axis=(0, 2)))
    median = np.searchsorted(power, power[-1] / 2)
    return bool(median >= _FEWEST_CYCLES and power[median // 3] < 0.07 * power[-1])


def as_bmode(frames: ArrayInput, *, rf: bool | None = None) -> BMode:
    """RF or IQ frames as grey levels with about three pixels to a speckle. Other frames stay as they are."""
    frames = np.asarray(checked_frames(static_array("frames", frames), 2))
    if not is_radiofrequency(frames, rf):
        return BMode(frames, np.ones(2))
    size = np.array(frames.shape[1:])
    shape = np.ceil(size / np.maximum(_speckle(next(_analytic(frames)))[0] / 3, 1)).astype(int)
    down, across = (
        gaussians((np.arange(new) + 0.5) * old / new - 0.5, int(old), 0.5 * old / new)
        for old, new in zip(size, shape, strict=True)
    )
    envelopes = np.array([down @ np.abs(image) @ across.T for image in _analytic(frames)])
    return BMode(grey_levels(envelopes), size / shape)


def grey_levels(envelopes: Float[np.ndarray, "frame row column"]) -> UInt8[np.ndarray, "frame row column"]:
    """Log-compress. The brightest thousandth saturates, so that a wire does not push the speckle to black."""
    white = np.percentile(envelopes[0], 99.9) or envelopes.max() or 1
    decibels = 20 * np.log10(np.clip(envelopes / white, 10 ** (-DYNAMIC_RANGE / 20), 1))
    return np.rint(255 * (1 + decibels / DYNAMIC_RANGE)).astype(np.uint8)


def refine_by_phase(
    frames: Shaped[Values, "frame row column"],
    positions: Float[np.ndarray, "frame node 2"],
    wavelength: float | None,
) -> Float[np.ndarray, "frame node 2"]:
    """Correct each axial step by the phase between its windows. It must be within λ/4 already."""
    images = _analytic(frames)
    before = next(images)
    speckle, apparent = _speckle(before)
    # An aliased or demodulated carrier seems slower than it is, but no pulse is far below a wavelength.
    rows = wavelength or min(4 * np.pi / max(abs(apparent), 1e-3), 2 * speckle[0])
    window, pairs = (WINDOW * [rows, speckle[1]]).astype(np.float32), []
    for index, after in enumerate(images):
        pairs.append(_correlate(before, after, positions[index : index + 2], window, apparent))
        before = after
    correlation, detuning = (np.array(each) for each in zip(*pairs, strict=True))
    steps = np.diff(positions[..., 0], axis=0)

    if abs(apparent) > _BASEBAND or not np.iscomplexobj(frames):
        carriers = apparent + 2 * np.pi * np.array([0, -1, 1])
    else:
        carriers = np.array([4 * np.pi / wavelength]) if wavelength else np.geomspace(0.1, 13, 500)
    # The envelope's motion tells which carrier the rows have sampled.
    carrier = max(carriers, key=lambda k: (correlation * np.exp(1j * k * steps)).real.sum())
    local = carrier + np.clip(detuning, -abs(carrier) / 2, abs(carrier) / 2)
    excess = np.angle(correlation * np.exp(1j * carrier * steps)) / local
    refined = positions.copy()
    refined[1:, :, 0] -= np.cumsum(excess * np.clip(5 * np.abs(correlation) - 2, 0, 1), axis=0)
    return refined


def _analytic(frames: Shaped[Values, "frame row column"]) -> Iterator[np.ndarray]:
    """Each frame's analytic image, scaled by the first one's peak so that no square overflows."""
    offset = 0 if np.iscomplexobj(frames) else np.asarray(frames[0]).mean(dtype=np.float64)
    peak = np.abs(frames[0] - offset).max() or 1
    for frame in frames:
        scaled = (np.asarray(frame) - offset) / peak
        yield np.asarray(scaled if np.iscomplexobj(scaled) else analytic_signal(scaled, 0), np.complex64)


def _speckle(image: Complex[np.ndarray, "row column"]) -> tuple[Float[np.ndarray, " 2"], float]:
    """The speckle's FWHM in rows and columns, and the carrier as it appears, in radians per row."""
    image = image / (np.abs(image) + 3 * np.abs(image).mean() + 1e-30)  # Tames bright reflectors.
    pairs = (image[:-1], image[1:]), (image[:, :-1], image[:, 1:])
    lags = np.array([np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-30) for a, b in pairs])
    widths = np.sqrt(-2 * np.log(2) / np.log(np.clip(np.abs(lags), 0.25, 0.9999)))
    return np.minimum(widths, np.array(image.shape) / 8), float(np.angle(lags[0]))


@jax.jit
@jax.default_matmul_precision("highest")
def _correlate(
    before: Array, after: Array, centres: Array, window: Array, carrier: ArrayLike
) -> tuple[Array, Array]:
    """Each node's complex correlation at baseband, and its frequency's offset from `carrier`."""
    down, across = (np.linspace(-0.5, 0.5, count + 2, dtype=np.float32)[1:-1] for count in _SAMPLES)
    down, across = (each.reshape(1, -1) for each in np.meshgrid(down, across))
    taper = np.cos(np.pi * down) * np.cos(np.pi * across)
    mixer = jnp.exp(-1j * carrier * jnp.arange(len(before)))[:, None]

    def patches(image: Array, centres: Array, lag: float = 0.0) -> Array:
        rows, columns = centres[:, :1] + window[0] * down + lag, centres[:, 1:] + window[1] * across
        inside = (rows >= 0) & (rows <= len(image) - 1)
        return inside * taper * sample(image * mixer, rows, columns)

    first, second = patches(before, centres[0]), patches(after, centres[1])
    norms = jnp.linalg.norm(first, axis=1) * jnp.linalg.norm(second, axis=1)
    turn = jnp.vecdot(patches(before, centres[0], -0.5), patches(before, centres[0], 0.5))
    return jnp.vecdot(first, second) / (norms + 1e-30), jnp.angle(turn)
