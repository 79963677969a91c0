"""Phantoms that look like tissue: layers, fibres, vessels with bright walls, lesions and points."""

import math
from collections.abc import Callable

import numpy as np
import scipy
from jax import Array
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from usjax._core.arguments import Number
from usjax._core.limits import MAX_PIXELS
from usjax._core.units import LENGTH
from usjax.geometry import AnyGrid, Points
from usjax.simulation.rf.draws import generator
from usjax.simulation.rf.phantoms import Phantom

LATTICE = (1 / 6, 1 / 3)
"""Between the scatterers of speckle in z and x, in wavelengths."""
_SHEET_STEP = 1 / 4
_PADDING = 2**15


class Canvas:
    """A phantom that you paint yourself. Lengths are in wavelengths.

    Speckle of 0 dB is as bright as a point scatterer of amplitude 1.

    Attributes:
        x, z: The speckle's lattice, as a row and a column.
        decibels: Its echogenicity, to paint on.
    """

    def __init__(self, key: Array | np.random.Generator, grid: AnyGrid, wavelength: Number) -> None:
        self.rng = key if isinstance(key, np.random.Generator) else generator(key)
        self.wavelength = LENGTH.number("wavelength", wavelength)
        places = np.asarray(grid.points()).reshape(-1, 2) / self.wavelength
        self.low, self.high = places.min(axis=0), places.max(axis=0)
        if np.prod((self.high - self.low) / LATTICE) > MAX_PIXELS:
            raise ValueError(
                f"the grid is too many wavelengths across for {MAX_PIXELS:,} scatterers: make it smaller"
            )
        z, x = (
            np.arange(self.low[axis], self.high[axis] + step / 2, step, dtype=np.float32)
            for axis, step in zip((1, 0), LATTICE, strict=True)
        )
        self.x, self.z = x[None], z[:, None]
        self.decibels = np.zeros((len(z), len(x)), np.float32)
        self._scatterers = [np.zeros((0, 3))]

    def add_points(self, x: ArrayLike, z: ArrayLike, amplitudes: ArrayLike) -> None:
        """Single scatterers. Those outside the canvas are left out."""
        new = np.stack(np.broadcast_arrays(x, z, amplitudes), axis=-1, dtype=float).reshape(-1, 3)
        self._scatterers.append(new[((new[:, :2] >= self.low) & (new[:, :2] <= self.high)).all(axis=1)])

    def add_sheet(self, x: ArrayLike, z: ArrayLike, decibels: float, roughness: float = 0.3) -> None:
        """A thin specular reflector along a curve. `roughness` is how much its strength varies."""
        x, z = np.asarray(x), np.asarray(z)
        along = np.concatenate([[0], np.cumsum(np.hypot(np.diff(x), np.diff(z)))])
        even = np.arange(0, along[-1], _SHEET_STEP)
        strength = 1 + roughness * self.noise(even.shape, self.rng.uniform(1, 12))
        amplitude = self.rng.choice([-1, 1]) * _SHEET_STEP * 10 ** (decibels / 20) * strength
        self.add_points(np.interp(even, along, x), np.interp(even, along, z), amplitude)

    def erase(self, inside: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """Remove the points and sheets where `inside(x, z)` holds."""
        self._scatterers = [each[~inside(each[:, 0], each[:, 1])] for each in self._scatterers]

    def noise(self, shape: tuple[int, ...], *cells: float) -> Float[np.ndarray, "..."]:
        """About unit noise, smooth over so many samples along each axis."""
        counts = [math.ceil(length / cell) + 1 for length, cell in zip(shape, cells, strict=True)]
        coarse = 1.3 * self.rng.standard_normal(counts, np.float32)
        for axis, (length, cell) in enumerate(zip(shape, cells, strict=True)):
            line = scipy.interpolate.make_interp_spline(np.arange(counts[axis]), coarse, k=1, axis=axis)
            coarse = line(np.arange(length) / cell)
        return coarse

    def anywhere(self) -> Float[np.ndarray, " 2"]:
        return self.rng.uniform(self.low, self.high)

    def dim(self, decibels: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> None:
        """Weaken all that is there so far by `decibels(x, z)`, as a shadow does."""
        self.decibels -= decibels(self.x, self.z)
        for each in self._scatterers:
            each[:, 2] *= 10 ** (-decibels(each[:, 0], each[:, 1]) / 20)

    def scatterers(self) -> Float[np.ndarray, "scatterer 3"]:
        """The x, z and amplitude of each: a new draw of the speckle, and then the points and sheets."""
        amplitude = math.sqrt(math.prod(LATTICE)) * 10 ** (self.decibels / 20)
        speckle = np.broadcast_arrays(self.x, self.z, amplitude * self.rng.standard_normal(amplitude.shape))
        return np.concatenate([np.stack(speckle, axis=-1).reshape(-1, 3), *self._scatterers])

    def phantom(self) -> Phantom:
        """Padded with silent scatterers, so that phantoms of one size share compiled code."""
        others = sum(map(len, self._scatterers))
        silent = np.zeros((_PADDING * max(math.ceil(others / _PADDING), 1) - others, 3))
        silent[:, :2] = self.high
        every = np.concatenate([self.scatterers(), silent])
        return Phantom(every[None, :, 2], Points(every[:, :2] * self.wavelength))


def tissue_phantom(key: Array, grid: AnyGrid, wavelength: Number) -> Phantom:
    """A random scene over the extent of `grid`, with its parts sized to `wavelength`.

    Most are layered tissue. One in five is a calibration phantom: lesions and wires in speckle or water.
    """
    canvas = Canvas(key, grid, wavelength)
    rng, area = canvas.rng, np.prod(canvas.high - canvas.low) / 100**2
    kind = rng.choice(["tissue", "speckle", "water"], p=[0.8, 0.16, 0.04])
    if kind == "tissue":
        add_layers(canvas)
    elif kind == "water":
        canvas.decibels -= rng.uniform(15, 40)
    for _ in range(rng.poisson(area * rng.uniform(1, 8))):
        add_lesion(canvas)
    for _ in range(rng.poisson(0.6 + 0.35 * area) if kind == "tissue" else 0):
        add_vessel(canvas)
    for _ in range(rng.poisson(area * rng.uniform(1, 6 if kind == "tissue" else 14))):
        x, z = canvas.anywhere()
        canvas.add_points(x, z, 10 ** (rng.uniform(5, 42) / 20))
    return canvas.phantom()


def curve(canvas: Canvas, depth: float, tilt: float) -> Float[np.ndarray, " x"]:
    """A gently winding depth for each column."""
    x, rng = canvas.x[0], canvas.rng
    waves = np.sin(2 * np.pi * (x[:, None] / rng.uniform([25, 80], [80, 300]) + rng.random(2)))
    return depth + tilt * (x - x.mean()) + waves @ rng.uniform(0, [0.7, 4])


def add_layers(canvas: Canvas) -> None:
    rng, x = canvas.rng, canvas.x[0]
    depth, tilt = canvas.low[1] - 30, rng.normal(0, 0.1)
    while depth < canvas.high[1]:
        top = curve(canvas, depth, tilt + rng.normal(0, 0.05))
        thickness, level = 3 + rng.exponential(20), rng.normal(-2, 8.5)
        canvas.decibels = np.where(canvas.z > top, np.float32(level), canvas.decibels)
        if rng.random() < 0.6:
            canvas.add_sheet(x, top, rng.uniform(0, 22), rng.uniform(0.1, 1.2))
        if rng.random() < 0.4:  # Muscle, whose fibres share a direction.
            slope = tilt + rng.normal(0, 0.25)
            for _ in range(rng.poisson(thickness * np.ptp(x) / rng.uniform(30, 150))):
                column, run = rng.integers(len(x)), rng.uniform(1.5, 10) * np.array([-1, 1])
                z = top[column] + rng.uniform(0, thickness) + run * (slope + rng.normal(0, 0.06))
                canvas.add_sheet(x[column] + run, z, level + rng.uniform(0, 16))
        depth += thickness
    patch_size = rng.uniform(1, 8) * np.array([1, rng.uniform(1, 3)]) / LATTICE
    canvas.decibels += rng.uniform(0, 6) * canvas.noise(canvas.decibels.shape, *patch_size)


def add_lesion(canvas: Canvas) -> None:
    rng, (across, down) = canvas.rng, canvas.anywhere()
    major = 2 + rng.exponential(7)
    minor, turn = major * rng.uniform(0.5, 1), rng.uniform(0, np.pi)

    def inside(x: np.ndarray, z: np.ndarray) -> Bool[np.ndarray, "..."]:
        x, z = x - np.float32(across), z - np.float32(down)
        cosine, sine = math.cos(turn), math.sin(turn)
        return ((x * cosine + z * sine) / major) ** 2 + ((z * cosine - x * sine) / minor) ** 2 < 1

    where = inside(canvas.x, canvas.z)
    if rng.random() < 0.4:  # A faint one, which differs from what is around it by a few decibels.
        canvas.decibels[where] += rng.uniform(-12, 12)
    else:
        canvas.decibels[where] = rng.uniform(-55, 22)
        canvas.erase(inside)


def add_vessel(canvas: Canvas) -> None:
    """Seen along its length or across it: dark blood, in a wall of bright speckle between two mirrors."""
    rng, (across, down) = canvas.rng, canvas.anywhere()
    radius, wall = rng.uniform(3, 20), rng.uniform(1, 4)
    if lengthwise := rng.random() < 0.55:
        axis = curve(canvas, down, rng.normal(0, 0.12))

    def distance(x: np.ndarray | float, z: np.ndarray | float) -> Float[np.ndarray, "..."]:
        return np.abs(z - np.interp(x, canvas.x[0], axis)) if lengthwise else np.hypot(x - across, z - down)

    away = distance(canvas.x, canvas.z)
    canvas.decibels[away < radius + wall] = rng.uniform(0, 16)
    canvas.decibels[away < radius] = rng.uniform(-55, -22)
    canvas.erase(lambda x, z: distance(x, z) < radius + wall)
    angles = np.linspace(0, 2 * np.pi, 181)
    for size, level in (radius, rng.uniform(-8, 10)), (radius + wall / 2, rng.uniform(5, 24)):
        ring = [(across + size * np.cos(angles), down + size * np.sin(angles))]
        for x, z in [(canvas.x[0], axis + side * size) for side in (-1, 1)] if lengthwise else ring:
            canvas.add_sheet(x, z, level, rng.uniform(0.1, 0.8))
