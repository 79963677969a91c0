"""Transmits from the delays at which the elements fired, which is how scanners record them."""

from typing import Any

import numpy as np
from jaxtyping import Float

from usjax._core.arguments import Number, static_array
from usjax._core.units import SPEED, TIME
from usjax.geometry.probes import Probe
from usjax.geometry.transmits import DivergingWaves, FocusedWaves, PlaneWaves, SingleElements, Transmits

FLAT = 1 / 16
"""A wavefront is plane if no element is further from a plane than this, in wavelengths."""
ROUGH = 1 / 8
"""The most that delays may differ from their wavefront, as a root mean square in wavelengths."""


def fit_transmits(
    probe: Probe, delays: Any, sound_speed: Number = 1540.0
) -> tuple[Transmits, Float[np.ndarray, " transmit"]]:
    """Find the plane, diverging, focused or single-element waves that `delays` send.

    Args:
        probe: The array that fired.
        delays: `(transmit, element)`, in seconds. NaN marks an element that did not fire.
        sound_speed: In metres per second.

    Returns:
        The waves, and for each the time, as an `Acquisition` counts it, at which its delays start.

    >>> probe = Probe.preset("L7-4")
    >>> waves, _ = fit_transmits(probe, [probe.positions[:, 0] * np.sin(0.1) / 1540])
    >>> waves.angles.round(6)
    array([0.1])
    """
    delays = static_array("delays", delays, real=True).astype(np.float64)
    if delays.ndim != 2 or delays.shape[1] != probe.elements or not delays.size:
        raise ValueError(f"delays must have shape (transmit, {probe.elements}), but have {delays.shape}")
    fired = ~np.isnan(delays)
    if not fired.any(axis=1).all():
        raise ValueError(f"no element fires in transmit {fired.any(axis=1).argmin()}")
    TIME.array("delays", delays[fired])
    speed = SPEED.number("sound_speed", sound_speed)
    positions, wavelength = np.asarray(probe.positions), speed / probe.center_frequency

    waves = [
        _fit(positions[on], speed * row[on], wavelength, probe.pitch)
        for row, on in zip(delays, fired, strict=True)
    ]
    transmits = join(waves)
    lags = transmits.arrival(positions) - speed * delays
    misfit = np.nanstd(lags, axis=1) / wavelength
    if misfit.max() > ROUGH:
        raise ValueError(
            f"the delays of transmit {misfit.argmax()} are {misfit.max():.2g} wavelengths from any plane, "
            "diverging or focused wave. Check their unit (seconds), the pitch and the element order"
        )
    return transmits, np.nanmean(lags, axis=1) / speed


def join(waves: list[Transmits]) -> Transmits:
    """One sequence from several of the same kind."""
    kinds = sorted({type(wave).__name__ for wave in waves})
    if len(kinds) > 1:
        raise ValueError(f"the sequence mixes {' and '.join(kinds)}: select transmits of one kind")
    return type(waves[0])(
        **{name: np.concatenate([vars(wave)[name] for wave in waves]) for name in vars(waves[0])}
    )


def first_firing(probe: Probe, transmits: Transmits, sound_speed: Number) -> Float[np.ndarray, " transmit"]:
    """When the first element fires in each transmit, in seconds from the wave's crossing of the origin."""
    positions = np.asarray(probe.positions)
    arrivals = np.asarray(transmits.arrival(positions))
    if isinstance(transmits, FocusedWaves):
        distances = np.linalg.norm(positions[None] - np.asarray(transmits.origins)[:, None], axis=-1)
        reach = np.maximum(np.asarray(transmits.apertures) / 2, distances.min(axis=1))
        arrivals = np.where(distances <= reach[:, None], arrivals, np.inf)
    return arrivals.min(axis=1) / sound_speed


def _fit(points: np.ndarray, paths: np.ndarray, wavelength: float, pitch: float) -> Transmits:
    """The one wave that reaches `points` after `paths`, give or take a constant."""
    if len(points) == 1:
        return SingleElements(points)
    origin = points[[(len(points) - 1) // 2, len(points) // 2]].mean(axis=0)
    offsets, paths = (points - origin) / wavelength, paths / wavelength
    chord = offsets[-1] - offsets[0]
    facing = np.arctan(-chord[1] / chord[0])

    angle, _, misfit = _wavefront(offsets, paths, facing, curved=False)
    if misfit <= FLAT:
        return PlaneWaves([angle])
    angle, curvature, _ = _wavefront(offsets, paths, facing, curved=True)
    centre = origin - wavelength / curvature * np.array([np.sin(angle), np.cos(angle)])
    if curvature > 0:
        return DivergingWaves([centre])
    return FocusedWaves([centre], np.linalg.norm(chord) * wavelength + pitch, [origin])


def _wavefront(
    offsets: np.ndarray, paths: np.ndarray, facing: float, *, curved: bool
) -> tuple[float, float, float]:
    """The direction and curvature at offset zero that fit best, and the largest error left.

    Curvature κ is positive for a diverging wave. The path (|κq + u| − 1) / κ to an offset q is written
    so that it passes smoothly through the plane wave at κ = 0.
    """
    from scipy.optimize import least_squares  # A third of a second to import, and most files need no fit.

    def errors(unknowns: np.ndarray) -> np.ndarray:
        direction = np.array([np.sin(unknowns[0]), np.cos(unknowns[0])])
        curvature = unknowns[1] if curved else 0.0
        model = (curvature * (offsets**2).sum(axis=1) + 2 * offsets @ direction) / (
            np.linalg.norm(curvature * offsets + direction, axis=1) + 1
        )
        return (model - paths) - (model - paths).mean()

    # The bounds keep the wave going into the tissue: its mirror image has the same delays.
    bounds = [facing - np.pi / 2, -np.inf], [facing + np.pi / 2, np.inf]
    fit = least_squares(errors, [facing, 0.0], bounds=bounds, x_scale=[1, 0.01], gtol=1e-12)
    return float(fit.x[0]), float(fit.x[1]), float(np.abs(fit.fun).max())
