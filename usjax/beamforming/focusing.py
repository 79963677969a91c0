"""Finding the sound speed that focuses a recording."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Float, Inexact, Int

from usjax._core.arguments import ArrayInput, static_number
from usjax._core.pytree import is_concrete, namespace
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming.adaptive import coherent_and_total_power
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.compounding import as_fired, as_received, evened
from usjax.beamforming.das import delayed_signals
from usjax.beamforming.echo import receive_apodization
from usjax.beamforming.frames import check_geometry, checked
from usjax.beamforming.tuning import tuning_for
from usjax.geometry import AnyGrid, DelayedWaves, FocusedWaves, PlaneWaves, SingleElements
from usjax.imaging import default_grid
from usjax.signal import as_float

_WAVES = 7
_REGION = 256, 96
"""Rows and columns of the points that are scored, about λ/2 apart."""
_STEP = 0.01
_CLEAR_PEAK = 0.06
"""Speckle with no focus to find moves the score by less than this."""


def autofocus(
    channels: ArrayInput, acquisition: Acquisition, grid: AnyGrid | None = None, *, margin: float = 0.1
) -> Acquisition:
    """The acquisition with the sound speed at which the first frame is sharpest.

    A coarse scan finds the peak, and the image's derivative in the sound speed refines it. A scanner steers
    by delays worked out for its own sound speed, so plane waves really leave at other angles; a simulation
    usually states the true ones. Both are tried, and the sharper is returned.

    Args:
        channels: As in `beamform`. Pure speckle needs several waves or a focused one.
        acquisition: With the sound speed to start from.
        grid: The region to focus, whose middle is used. By default, the field of view.
        margin: How far to search, as a fraction of the starting speed.

    Raises:
        ValueError: If no speed in that range stands out.
    """
    channels = checked(channels, acquisition)
    if not is_concrete(channels, acquisition, grid):
        raise TypeError("autofocus searches in Python: call it outside jit, vmap and grad")
    if not 0 < static_number("margin", margin) < 0.5:
        raise ValueError(f"margin is a fraction of the sound speed between 0 and 0.5, not {margin}")
    grid = default_grid(acquisition, channels.shape[-1]) if grid is None else grid
    check_geometry(acquisition, grid)
    points = _middle(grid, float(acquisition.wavelength))
    chosen = _some_waves(acquisition, points[points.shape[0] // 2, points.shape[1] // 2])
    part, frame = acquisition.select(chosen), np.asarray(channels[(0,) * (len(channels.shape) - 3)])[chosen]
    heard = as_received(as_float(frame), part)
    data = heard / (jnp.abs(heard).max() or 1), part, points

    steered = isinstance(acquisition.transmits, PlaneWaves) and bool(np.any(acquisition.transmits.angles))
    steered |= isinstance(acquisition.transmits, SingleElements)
    ratios = 1 + _STEP * np.arange(-math.ceil(margin / _STEP), math.ceil(margin / _STEP) + 1)
    scores = np.array(
        [[_score(ratio, float(turn), *data) for ratio in ratios] for turn in range(1 + steered)]
    )
    turn, best = np.unravel_index(scores.argmax(), scores.shape)
    if not (0 < best < len(ratios) - 1 and scores.max() - np.median(scores) > _CLEAR_PEAK):
        low, high = ratios[[0, -1]] * acquisition.sound_speed
        raise ValueError(
            f"no sound speed from {low:.0f} to {high:.0f} m/s focuses this data clearly. It needs several "
            "waves, or bright targets. Give the sound speed as a number"
        )

    def slope(ratio: float) -> float:
        return float(_slope(np.float64(ratio), float(turn), *data))

    ratio = ratios[best]
    neighbour = ratio + math.copysign(_STEP, slope(ratio))
    if slope(ratio) * slope(neighbour) < 0:
        ratio = scipy.optimize.brentq(slope, ratio, neighbour, xtol=1e-4)
    found = _rescaled(acquisition, ratio, float(turn))
    if isinstance(acquisition.transmits, SingleElements) and turn and acquisition.carrier:
        # A new start time would change the meaning of the IQ phase, so the firing times are given instead.
        sources, positions = np.asarray(acquisition.transmits.sources), np.asarray(found.probe.positions)
        gaps = np.linalg.norm(sources[:, None] - positions, axis=-1)
        firing = -np.linalg.norm(sources, axis=1, keepdims=True) / acquisition.sound_speed
        times = np.where(gaps == gaps.min(axis=1, keepdims=True), firing, np.nan)
        fired = DelayedWaves(found.probe, times, found.sound_speed)
        return found.replace(transmits=fired, start_time=acquisition.start_time)
    if isinstance(waves := acquisition.transmits, DelayedWaves):  # With their rays traced anew.
        delays = waves.paths / acquisition.sound_speed
        return found.replace(transmits=DelayedWaves(found.probe, delays, found.sound_speed, waves.firing))
    return found


def _some_waves(acquisition: Acquisition, middle: Float[np.ndarray, " 2"]) -> Int[np.ndarray, " wave"]:
    """Spread over the waves that reach the `middle` of the region. Narrow beams are taken side by side."""
    waves = acquisition.transmits
    count, coverage = min(len(waves), _WAVES), waves.coverage(middle[None], acquisition.wavelength)
    reaching = np.arange(len(waves)) if coverage is None else np.flatnonzero(coverage[:, 0] > 0.5)
    if isinstance(waves, FocusedWaves) or len(reaching) < count:
        return (len(waves) - count) // 2 + np.arange(count)
    return reaching[np.linspace(0, len(reaching) - 1, count).round().astype(int)]


def _rescaled(acquisition: Acquisition, ratio: float | Values, turn: float | Values) -> Acquisition:
    """At `ratio` times the sound speed. With `turn` at 1, the elements keep their firing times.

    Plane waves then leave at other angles, and the waves of single elements cross the origin at other times.
    """
    waves = acquisition.transmits
    if isinstance(waves, SingleElements):
        to_origin = (waves.sources**2).sum(axis=1) ** 0.5 / acquisition.sound_speed
        acquisition = acquisition.replace(start_time=acquisition.start_time + to_origin * (1 - ratio**-turn))
    if isinstance(waves, PlaneWaves):
        xp = namespace(waves, ratio)
        waves = PlaneWaves(xp.arcsin(xp.clip(xp.sin(waves.angles) * ratio**turn, -0.96, 0.96)))
    if isinstance(waves, DelayedWaves):
        waves = waves.stretched(ratio)
    return acquisition.replace(sound_speed=acquisition.sound_speed * ratio, transmits=waves)


@jax.jit
def _score(
    ratio: float | Values,
    turn: float | Values,
    frame: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
) -> Float[Array, ""]:
    """Coherence across the elements, which speckle shows, plus the peakedness that bright targets show."""
    # The same echoes and elements stay in view at every speed, or fewer elements would pass for coherence.
    flat, trial = points.reshape(-1, 2), as_fired(_rescaled(acquisition, ratio, turn))
    if acquisition.carrier:  # IQ phase counts from time zero, which may have moved.
        moved = trial.start_times - acquisition.start_times
        frame = frame * jnp.exp(-2j * jnp.pi * acquisition.carrier * moved)[:, None, None]
    signals = delayed_signals(frame, trial, flat * jnp.array([[1, ratio]]), tuning_for())
    weights = receive_apodization(acquisition, Aperture(f_number=1.0), flat)
    signals, weights = evened(signals, weights, trial, flat * jnp.array([[1, ratio]]))
    coherent, total = (
        power.reshape(points.shape[:2]) for power in coherent_and_total_power(signals, weights)
    )
    coherent /= total.mean(axis=1, keepdims=True) + total.mean()  # Bright depths count little more.
    return jnp.log(coherent.mean()) + jnp.log((coherent**2).mean() / coherent.mean() ** 2) / 4


_slope = jax.jit(jax.jacfwd(_score))


def _middle(grid: AnyGrid, wavelength: float) -> Float[np.ndarray, "row column 2"]:
    points = np.asarray(grid.points())
    for axis, most in enumerate(_REGION):
        count = points.shape[axis]
        spacing = np.linalg.norm(np.diff(points, axis=axis), axis=-1).mean() if count > 1 else wavelength
        kept = np.arange(0, count, max(1, round(wavelength / 2 / spacing)))
        points = points.take(kept[max(0, len(kept) - most) // 2 :][:most], axis=axis)
    return points
