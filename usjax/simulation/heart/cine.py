"""B-mode cines of a beating ventricle, with the true motion of every point."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, UInt8

from usjax._core.arguments import ArrayInput, whole
from usjax.simulation.heart.anatomy import Anatomy, RestPositions, Ventricle
from usjax.simulation.heart.scanner import Scanner


@dataclasses.dataclass(frozen=True, eq=False)
class SimulatedHeart:
    """A cine and the truth behind it. Points are `(row, column)` pixels.

    Attributes:
        frames: Grey levels.
        times: In seconds. Zero, and every multiple of the ventricle's period, is end-diastole.
    """

    frames: UInt8[np.ndarray, "frame row column"]
    times: Float[np.ndarray, " frame"]
    scanner: Scanner
    anatomy: Anatomy

    @property
    def spacing(self) -> tuple[float, float]:
        """The distance between rows and between columns, in metres."""
        return self.scanner.spacing

    @property
    def sector(self) -> Bool[np.ndarray, "row column"]:
        return self.scanner.sector

    @functools.cached_property
    def myocardium(self) -> Bool[np.ndarray, "row column"]:
        """The ventricle's wall in frame 0, where the sector shows it."""
        mask = self.sector
        mask[mask] = self.anatomy.myocardium(self.at_rest(np.argwhere(mask), 0))
        return mask

    @property
    def contour(self) -> Float[np.ndarray, "point 2"]:
        """49 points along the middle of the wall in frame 0, from base to apex to base."""
        return self._pixels(self.anatomy.contour(49))[0]

    @property
    def end_systole(self) -> int:
        """The frame in which the ventricle is smallest."""
        return int(np.argmax(self.anatomy.contraction(self.times)))

    def positions(self, points: ArrayInput, frame: int = 0) -> Float[np.ndarray, "frame point 2"]:
        """Where the tissue at `points` in `frame` is in every frame. In blood, it is the cavity's stretch."""
        points = np.asarray(points, float)
        if points.ndim != 2 or points.shape[1] != 2:
            raise ValueError(f"points must have shape (point, 2), as (row, column), not {points.shape}")
        return self._pixels(self.at_rest(points, frame))

    def _pixels(self, at_rest: RestPositions) -> Float[np.ndarray, "frame point 2"]:
        weights = np.array([self.anatomy.weights(time) for time in self.times])
        moved = at_rest + np.einsum("pcm,fm->fpc", self.anatomy.modes(at_rest), weights)
        return (moved - self._origin)[..., ::-1] / np.array(self.spacing)

    def at_rest(self, pixels: np.ndarray, frame: int) -> RestPositions:
        """Where the tissue at these pixels of `frame` lies at end-diastole.

        Damped fixed-point steps invert the motion, and converge wherever it does not fold.
        """
        moved = (pixels * np.array(self.spacing))[:, ::-1] + self._origin
        weights = self.anatomy.weights(self.times[frame])
        at_rest, pending = moved.copy(), np.arange(len(moved))
        for _ in range(200 if weights.any() else 0):
            miss = at_rest[pending] + self.anatomy.modes(at_rest[pending]) @ weights - moved[pending]
            at_rest[pending] -= 0.7 * miss
            pending = pending[np.abs(miss).max(axis=1) > 1e-7]
            if not pending.size:
                break
        return at_rest

    @property
    def _origin(self) -> Float[np.ndarray, " 2"]:
        return np.array([float(self.scanner.grid.x[0]), 0.0])


def simulate_heart(
    seed: int = 0,
    *,
    frames: int | None = None,
    ventricle: Ventricle | None = None,
    scanner: Scanner | None = None,
    start: float = 0.0,
) -> SimulatedHeart:
    """Image a beating ventricle of moving scatterers.

    Speckle decorrelates because strain changes the scatterers' phases, and because tissue crosses the image
    plane. Blood is new in every frame. Clutter and shadows stay where they are.

    Args:
        seed: Draws the scatterers, the tissue's texture, the shadows and the noise.
        frames: How many. By default one beat, with the end-diastole that closes it.
        ventricle: By default a healthy one, `Ventricle()`.
        scanner: By default `Scanner()`: 384 × 480 pixels at 50 Hz.
        start: The time of frame 0, in beats after end-diastole.
    """
    ventricle, scanner = ventricle or Ventricle(), scanner or Scanner()
    frames = round(ventricle.period * scanner.frame_rate) + 1 if frames is None else frames
    frames = whole("frames", frames, 1)
    rng = np.random.default_rng(seed)
    anatomy = Anatomy(ventricle, rng)
    times = start * ventricle.period + np.arange(frames) / scanner.frame_rate

    at_rest, areas = scanner.scatter(rng)
    decibels, blood = anatomy.echogenicity(at_rest)
    amplitudes = 10 ** (decibels / 20) * np.sqrt(areas)
    # Each scatterer stands for one wave across the slice. Over Gaussian wavenumbers, the correlation falls
    # with displacement just as it does for scatterers that cross a Gaussian beam.
    wavenumbers = rng.standard_normal(len(at_rest)) * 2.355 / scanner.slice_thickness / 2**0.5
    phases, turns = rng.uniform(0, 2 * np.pi, len(at_rest)), wavenumbers * anatomy.elevation(at_rest)
    rates = rng.spawn(1)[0].standard_normal(len(at_rest)) * anatomy.churn(at_rest)
    turns = np.stack([turns, np.zeros_like(turns), rates], axis=-1)  # Of the phase, for each mode.
    tissue = jax.device_put((at_rest, anatomy.modes(at_rest), amplitudes, phases, turns, blood))

    depths = np.asarray(scanner.beams.radii)[:, None]
    shadows = scanner.shadows(rng)
    clutter = np.asarray(scanner.speckle(rng)) * 10 ** ((scanner.clutter - 250 * depths) / 20)
    noise = 10 ** ((scanner.noise + 12 * (depths / scanner.depth - 0.5)) / 20)
    sector, pictures, shown = scanner.sector, [], None
    for time in times:
        moved = _move(*tissue, anatomy.weights(time), rng.random(len(at_rest), np.float32))
        beams = (
            np.asarray(scanner.echoes(*moved)) * shadows + clutter + np.asarray(scanner.speckle(rng)) * noise
        )
        picture = scanner.display(beams.astype(np.complex64))
        shown = picture if shown is None else picture + scanner.persistence * (shown - picture)
        pictures.append(scanner.store(shown * sector))
    return SimulatedHeart(np.stack(pictures), times, scanner, anatomy)


def random_heart(
    seed: int, *, frames: int | None = None, start: float = 0.0, difficulty: float = 0.0
) -> SimulatedHeart:
    """A random subject on a random scanner. The same seed gives the same subject at any `start`.

    At `difficulty` 0 the view is clear and speckle lasts. Towards 1 there is more churn, noise, clutter,
    drop-out and smoothing, and a lower frame rate, until block matching strays as it does in real cines.
    """
    if not 0 <= difficulty <= 1:
        raise ValueError(f"difficulty must be from 0 to 1, not {difficulty}")
    rng = np.random.default_rng([seed, 1])
    ventricle, scanner = Ventricle.random(rng), Scanner.random(rng)
    ventricle = dataclasses.replace(ventricle, churn=difficulty * rng.uniform(25, 50))
    scanner = dataclasses.replace(
        scanner,
        noise=scanner.noise + 4 * difficulty,
        clutter=scanner.clutter + 3 * difficulty,
        dropout=scanner.dropout + 10 * difficulty,
        smoothing=scanner.smoothing * (1 + difficulty),
        frame_rate=scanner.frame_rate * (1 - 0.2 * difficulty),
    )
    return simulate_heart(seed, frames=frames, ventricle=ventricle, scanner=scanner, start=start)


@jax.jit
def _move(
    at_rest: Array,
    modes: Array,
    amplitudes: Array,
    phases: Array,
    turns: Array,
    blood: Array,
    weights: Array,
    blood_phases: Array,
) -> tuple[Array, Array]:
    phases = jnp.where(blood, 2 * jnp.pi * blood_phases, phases + jnp.sum(turns * weights[None], axis=-1))
    return at_rest + jnp.sum(modes * weights[None, None], axis=-1), amplitudes * jnp.exp(1j * phases)
