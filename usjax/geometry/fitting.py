"""Transmits from the delays at which the elements fired, which is how scanners record them."""

import jax
import numpy as np
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, static_array
from usjax._core.units import SPEED
from usjax.geometry.delayed import DelayedWaves, checked_delays
from usjax.geometry.probes import Probe
from usjax.geometry.transmits import DivergingWaves, FocusedWaves, PlaneWaves, SingleElements, Transmits

FLAT = 1 / 16
"""A wavefront is plane if it bends no further from a plane than this, in wavelengths."""
_CLOSE = 1 / 16
"""The most that delays may differ from an ideal wave, as a root mean square in wavelengths."""
_SPARE = 1 / 16
"""The share of the elements at each end that a whole-array wave may leave out, as a taper does."""


def fit_transmits(
    probe: Probe, delays: ArrayInput, sound_speed: Number = 1540.0
) -> tuple[Transmits, Float[np.ndarray, " transmit"]]:
    """Find the waves that `delays` send.

    They are plane, diverging, focused or single-element waves if one of those kinds fits every transmit.
    Otherwise they are `DelayedWaves`, as are plane and diverging waves from only part of the array.

    Args:
        probe: The array that fired.
        delays: `(transmit, element)`, in seconds. NaN marks an element that did not fire.
        sound_speed: In metres per second.

    Returns:
        The waves; and for each, the time that a delay of 0 corresponds to, counted from usjax's time zero.

    Raises:
        ValueError: If the delays make no smooth wavefront, as when their unit or their order is wrong.

    >>> probe = Probe.preset("L7-4")
    >>> waves, _ = fit_transmits(probe, [probe.positions[:, 0] * np.sin(0.1) / 1540])
    >>> waves.angles.round(6)
    array([0.1])
    """
    delays, fired = checked_delays(probe, static_array("delays", delays, real=True))
    speed = SPEED.number("sound_speed", sound_speed)
    delays = np.where(fired, delays, np.nan)
    if (ideal := _ideal(probe, speed * delays, speed / probe.center_frequency)) is not None:
        return ideal[0], ideal[1] / speed
    starts = -np.asarray(DelayedWaves(probe, delays, speed).departures) / speed
    return DelayedWaves(probe, delays + starts[:, None], speed), starts


def _ideal(
    probe: Probe, paths: Float[np.ndarray, "transmit element"], wavelength: float
) -> tuple[Transmits, Float[np.ndarray, " transmit"]] | None:
    """Waves of one ideal kind and how far each has travelled when its delays start, if such waves fit."""
    waves: list[Transmits] = []
    positions, lags = np.asarray(probe.positions), []
    for row in paths:
        fired = np.flatnonzero(~np.isnan(row))
        try:
            wave = _fit(positions[fired], row[fired], wavelength, probe.pitch)
        except ValueError:  # Such as a source metres away, or a wave that runs along the array.
            return None
        lag = wave.arrival(positions[fired])[0] - row[fired]
        partial = max(fired[0], probe.elements - 1 - fired[-1]) > max(1, _SPARE * probe.elements)
        if partial and type(wave) in (PlaneWaves, DivergingWaves):  # These would count everywhere.
            return None
        if lag.std() > _CLOSE * wavelength or (waves and type(wave) is not type(waves[0])):
            return None
        waves.append(wave)
        lags.append(lag.mean())
    return jax.tree.map(lambda *leaves: np.concatenate(leaves), *waves), np.array(lags)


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

    steering, _, from_plane = _wavefront(offsets, paths, facing, curved=False)
    if np.abs(from_plane).max() <= FLAT:
        return PlaneWaves([steering])
    angle, curvature, from_arc = _wavefront(offsets, paths, facing, curved=True)
    if np.abs(from_plane - from_arc).max() <= FLAT:  # The rest is rounding, as by a scanner's clock.
        return PlaneWaves([steering])
    centre = origin - wavelength / curvature * np.array([np.sin(angle), np.cos(angle)])
    if curvature > 0:
        return DivergingWaves([centre])
    return FocusedWaves([centre], np.linalg.norm(chord) * wavelength + pitch, [origin])


def _wavefront(
    offsets: np.ndarray, paths: np.ndarray, facing: float, *, curved: bool
) -> tuple[float, float, Float[np.ndarray, " element"]]:
    """The direction and curvature at offset zero that fit best, and the errors left.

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
    return float(fit.x[0]), float(fit.x[1]), fit.fun
