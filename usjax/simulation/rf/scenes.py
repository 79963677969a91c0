"""Scenes of all that an enhancer must neither erase nor invent. Lengths are in wavelengths.

Beside tissue they hold what looks like an artefact and is real (needles, gratings, shadows), and what makes
the worst artefacts (bright masses beside weak tissue).
"""

import math
from collections.abc import Callable

import numpy as np
import scipy
from jaxtyping import Bool, Float

from usjax.simulation.rf.draws import log_uniform
from usjax.simulation.rf.tissue import Canvas, add_layers, add_vessel, curve

Region = Callable[[np.ndarray, np.ndarray], Bool[np.ndarray, "..."]]
"""Whether each (x, z) is inside."""
KINDS = {"tissue": 0.36, "muscle": 0.1, "speckle": 0.22, "patchwork": 0.2, "water": 0.08, "sparse": 0.04}
"""The share of scenes that has each background."""


def paint_scene(canvas: Canvas) -> None:
    """A random background, with random things in it."""
    rng, area = canvas.rng, np.prod(canvas.high - canvas.low) / 100**2
    kind = rng.choice(list(KINDS), p=list(KINDS.values()))
    is_living = kind in ("tissue", "muscle")

    def sometimes(add: Callable[[Canvas], None], chance: float, density: float) -> None:
        """In a `chance` of scenes, at least one, and about `density` more in each 100 λ square."""
        for _ in range(1 + rng.poisson(area * density * rng.uniform(0, 2)) if rng.random() < chance else 0):
            add(canvas)

    if is_living:
        add_layers(canvas)
    if kind == "muscle":
        sometimes(_add_muscle, 1, 0.3)
    elif kind == "patchwork":
        _add_patchwork(canvas)
    elif kind == "sparse":
        _add_sparse_speckle(canvas)
    elif kind == "water":
        canvas.decibels -= rng.choice([80, rng.uniform(20, 50)])
    elif kind == "speckle":
        canvas.decibels += rng.uniform(-8, 3)
    sometimes(_add_cyst, {"speckle": 0.75, "water": 0}.get(kind, 0.4), 1.5)
    sometimes(_add_faint_lesion, 0.6, 1.5)
    sometimes(add_vessel, 0.65 * is_living, 0.2)
    sometimes(_add_bright_mass, 0.42, 0.35)
    sometimes(_add_point, 1 if kind == "water" else 0.65, 2 if is_living else 4)
    sometimes(_add_grating, {"water": 0.7, "speckle": 0.45}.get(kind, 0.2), 1.1)
    sometimes(_add_needle, 0.55, 0.7)
    sometimes(_add_shadow, 0.25 * (kind != "water"), 0.2)


def _somewhere(canvas: Canvas) -> Float[np.ndarray, " 2"]:
    """Anywhere, but more often near the top."""
    return canvas.low + (canvas.high - canvas.low) * canvas.rng.random(2) ** np.array([1, 1.3])


def _shape(rng: np.random.Generator, centre: np.ndarray, size: float, corners: int = 0) -> Region:
    """A circle, an ellipse, or a convex polygon of so many `corners`, within `size` of the centre."""
    turn, squash = rng.uniform(0, np.pi), min(rng.uniform(0.3, 1.4), 1)
    cosine, sine, (across, down) = math.cos(turn), math.sin(turn), centre.tolist()
    sides = 2 * np.pi * (np.arange(corners) + rng.uniform(-0.12, 0.12, corners)) / max(corners, 1)

    def inside(x: np.ndarray, z: np.ndarray) -> Bool[np.ndarray, "..."]:
        x, z = (x - across) / size, (z - down) / size
        u, v = x * cosine + z * sine, (z * cosine - x * sine) / squash
        within = u**2 + v**2 < 1
        for side in sides:
            within &= u * math.cos(side) + v * math.sin(side) < 0.85 * math.cos(math.pi / corners)
        return within

    return inside


def _fill(
    canvas: Canvas, centre: np.ndarray, size: float, decibels: float, corners: int = 0, relative: bool = False
) -> Region:
    """Paint a random shape over what is there, or with `relative`, make that so much brighter."""
    inside, size = _shape(canvas.rng, centre, float(size), corners), float(size)
    columns, rows = (
        slice(*np.searchsorted(axis.ravel(), [middle - size, middle + size]))
        for axis, middle in zip((canvas.x, canvas.z), centre, strict=True)
    )
    box, where = canvas.decibels[rows, columns], inside(canvas.x[:, columns], canvas.z[rows])
    box[where] = decibels + (box[where] if relative else 0)
    if not relative:
        canvas.erase(inside)
    return inside


def _add_patchwork(canvas: Canvas) -> None:
    """Polygons and ellipses of even speckle, or now and then chequers."""
    rng, size = canvas.rng, log_uniform(canvas.rng, 8, 35)
    low, high = rng.uniform(-45, -15), rng.uniform(5, 25)
    if rng.random() < 0.15:
        turn = rng.choice([0, rng.uniform(0, np.pi)])
        along = canvas.x * math.cos(turn) + canvas.z * math.sin(turn)
        down = canvas.z * math.cos(turn) - canvas.x * math.sin(turn)
        levels = rng.uniform(low, high, (16, 16)).astype(np.float32)
        canvas.decibels += levels[
            np.floor(along / size).astype(int) % 16, np.floor(down / size).astype(int) % 16
        ]
        return
    canvas.decibels += rng.uniform(-15, 3)
    for _ in range(min(round(np.prod(canvas.high - canvas.low) / size**2 * rng.uniform(0.2, 0.9)), 150) + 1):
        level = rng.choice([rng.uniform(low, high), rng.normal(-2, 7)])
        _fill(
            canvas,
            canvas.anywhere(),
            size * rng.uniform(0.3, 1.6),
            level,
            int(rng.choice([0, 0, 3, 4, 4, 5])),
        )


def _add_sparse_speckle(canvas: Canvas) -> None:
    """Too few scatterers in a resolution cell for Rayleigh's statistics."""
    rng, area = canvas.rng, np.prod(canvas.high - canvas.low)
    count = min(int(area * log_uniform(rng, 0.01, 0.8)) + 1, 20_000)
    x, z = rng.uniform(canvas.low, canvas.high, (count, 2)).T
    canvas.decibels -= rng.uniform(10, 60)
    canvas.add_points(x, z, rng.standard_normal(count) * min(math.sqrt(area / count), 5))


def _add_muscle(canvas: Canvas) -> None:
    """A band of parallel fibres at any tilt, between two fasciae."""
    rng, x = canvas.rng, canvas.x[0]
    top, thickness = curve(canvas, _somewhere(canvas)[1] - 15, rng.normal(0, 0.12)), rng.uniform(20, 70)

    def inside(across: np.ndarray, down: np.ndarray) -> Bool[np.ndarray, "..."]:
        return np.abs(down - np.interp(across, x, top) - thickness / 2) < thickness / 2

    level, tilt, length = rng.uniform(-18, 0), rng.uniform(-0.9, 0.9), log_uniform(rng, 3, 20)
    canvas.decibels[inside(canvas.x, canvas.z)] = level
    canvas.erase(inside)
    for _ in range(min(rng.poisson(thickness * np.ptp(x) / length / rng.uniform(4, 16)), 200)):
        column, angle = rng.integers(len(x)), tilt + rng.normal(0, 0.05)
        run = length * rng.uniform(0.4, 1.2) * np.array([-1, 1])
        z = top[column] + rng.uniform(0.1, 0.9) * thickness + run * math.sin(angle)
        canvas.add_sheet(
            x[column] + run * math.cos(angle), z, level + rng.uniform(4, 22), rng.uniform(0.3, 1.5)
        )
    for depth in top, top + thickness:
        canvas.add_sheet(x, depth, rng.uniform(5, 25), rng.uniform(0.2, 1.2))


def _add_cyst(canvas: Canvas) -> None:
    rng = canvas.rng
    _fill(canvas, _somewhere(canvas), log_uniform(rng, 1.5, 28), rng.choice([-200, rng.uniform(-50, -15)]))


def _add_faint_lesion(canvas: Canvas, centre: np.ndarray | None = None) -> None:
    rng, centre = canvas.rng, _somewhere(canvas) if centre is None else centre
    contrast = rng.choice([-rng.uniform(2, 13), -rng.uniform(2, 22), rng.uniform(2, 13)])
    _fill(canvas, centre, log_uniform(rng, 3, 20), contrast, relative=True)


def _add_bright_mass(canvas: Canvas) -> None:
    """Often with faint lesions and cysts where its side lobes and grating lobes fall."""
    rng, centre, size = canvas.rng, _somewhere(canvas), 2 + 28 * canvas.rng.random() ** 1.5
    for _ in range(rng.poisson(1.2)):
        offset = np.array([rng.choice([-1, 1]) * (size + rng.uniform(5, 55)), rng.uniform(-15, 30)])
        _add_faint_lesion(canvas, centre + offset)
    _fill(canvas, centre, size, rng.uniform(15, 40), int(rng.choice([0, 0, 0, 4, 5])))


def _add_point(canvas: Canvas) -> None:
    x, z = _somewhere(canvas)
    canvas.add_points(x, z, 10 ** (canvas.rng.uniform(5, 42) / 20))


def _add_grating(canvas: Canvas) -> None:
    """A row or a lattice of equal points. A fine one echoes only into its orders of diffraction.

    In some, the points alternate in sign, so that nothing comes straight back.
    """
    rng = canvas.rng
    spacing = log_uniform(rng, 0.6, rng.choice([4.0, 12.0]))
    if rng.random() < 0.15:  # The wires of a test object.
        spacing = rng.uniform(12, 40)
    turn = rng.choice([0, np.pi / 2, rng.uniform(0, np.pi)], p=[0.5, 0.1, 0.4])
    along = spacing * np.arange(max(round(log_uniform(rng, 12, 220) / spacing), 3))
    if rng.random() < 0.15:  # Ever further apart, as in a test of resolution.
        along *= np.linspace(1, 2, len(along))
    rows = rng.choice([1, int(rng.integers(2, 9))])
    down = np.arange(rows) * rng.choice([spacing, log_uniform(rng, 1, 20)])
    u, v, (x, z) = (along - along.mean())[None], (down - down.mean())[:, None], _somewhere(canvas)
    cosine, sine = math.cos(turn), math.sin(turn)
    signs = rng.choice([1.0, -1.0], p=[0.65, 0.35]) ** np.arange(len(along))
    amplitudes = signs[None] * 10 ** (rng.uniform(3, 36) / 20)
    canvas.add_points(x + u * cosine - v * sine, z + u * sine + v * cosine, amplitudes)


def _add_needle(canvas: Canvas) -> None:
    """A needle, a plate or a bone's surface: smooth or rough, thin or thick, and perhaps ringing."""
    rng, (x, z) = canvas.rng, _somewhere(canvas)
    tilt = np.deg2rad(
        rng.choice([rng.uniform(-35, 35), rng.uniform(-65, 65), rng.normal(0, 3)], p=[0.55, 0.3, 0.15])
    )
    if rng.random() < 0.45:  # So near the top, and so aimed, that its mirror echo meets the array.
        tilt, z = np.deg2rad(rng.choice([-1, 1]) * rng.uniform(12, 36)), canvas.low[1] + rng.uniform(8, 60)
        heard_at = rng.uniform(canvas.low[0], canvas.high[0]) * 0.7
        x = np.clip(heard_at - z * math.tan(2 * tilt), 0.7 * canvas.low[0], 0.7 * canvas.high[0])
    run = np.arange(-(half := log_uniform(rng, 8, 90)), half, 0.25)
    sag = run**2 * rng.choice([0, rng.normal(0, 0.3) / half], p=[0.8, 0.2])
    xs, zs = x + run * math.cos(tilt) - sag * math.sin(tilt), z + run * math.sin(tilt) + sag * math.cos(tilt)
    level, roughness = rng.uniform(8, 38), rng.choice([0, rng.uniform(0, 1)])
    grain = rng.choice([0, 10 ** (rng.uniform(-25, 0) / 20)])  # Scatters in all directions.
    gap, fall = log_uniform(rng, 0.7, 7), rng.uniform(2, 9)
    for echo in range(rng.choice([1, 2, int(rng.integers(3, 9))], p=[0.55, 0.27, 0.18])):
        across, down = xs - echo * gap * math.sin(tilt), zs + echo * gap * math.cos(tilt)
        canvas.add_sheet(across, down, level - echo * fall, roughness)
        canvas.add_points(
            across, down, grain * 10 ** ((level - echo * fall) / 20) * rng.normal(0, 0.5, len(run))
        )
    if rng.random() < 0.3:  # A comet tail from the tip.
        below = np.arange(0, length := rng.uniform(5, 40), rng.uniform(0.4, 2))
        tail = 10 ** ((level - 25 * below / length) / 20) * rng.normal(0, 0.7, len(below))
        canvas.add_points(xs[zs.argmax()], zs.max() + below, tail)


def _add_shadow(canvas: Canvas) -> None:
    """Below a stone or a rib, or the enhancement below a cyst, or the dark under a probe that has lifted."""
    rng, centre, size = canvas.rng, _somewhere(canvas), log_uniform(canvas.rng, 2.5, 22)
    (across, down), kind = centre.tolist(), rng.choice(["stone", "cyst", "lifted"], p=[0.55, 0.3, 0.15])
    loss = -rng.uniform(3, 9) if kind == "cyst" else rng.uniform(8, 40)
    if kind == "lifted":
        down = -size
    else:
        _fill(canvas, centre, size, -60.0 if kind == "cyst" else rng.uniform(0, 28))

    def decibels(x: np.ndarray, z: np.ndarray) -> np.ndarray:
        blur = 0.4 + 0.15 * np.sqrt(np.maximum(z - down, 0))
        return (
            loss
            * scipy.special.expit((size - np.abs(x - across)) / blur)
            * np.clip((z - down) / size + 0.5, 0, 1)
        )

    canvas.dim(decibels)
