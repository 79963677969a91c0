"""The spectrogram of a gate, a run of frames at a time."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Complex, Float

from usjax import doppler
from usjax.doppler import wavenumbers
from usjax.doppler.autocorrelation import widths_of
from usjax.geometry import Grid
from usjax.io.flow import Spectra
from usjax.workflows.flow_frames import Frames


class Gate:
    """The pixels within a square, or else the nearest one, and how far their spectrogram has come."""

    def __init__(self, centre_mm: Sequence[float], size_mm: float, frames: Frames, nyquist: float) -> None:
        self.place, self.latest = 1e-3 * np.array([*centre_mm, size_mm]), -np.inf
        self.frames, self.nyquist, self.length, grid = frames, nyquist, 0.0, frames.grid
        points = np.asarray(grid.points()).reshape(-1, 2)
        distances = abs(points - self.place[:2]).max(axis=1)
        pixel = max((1 / count for count in widths_of(grid, 1.0) if count), default=0)
        if not distances.min() <= pixel + 1e-9:
            (left, top), (right, bottom) = 1e3 * points.min(axis=0), 1e3 * points.max(axis=0)
            raise ValueError(
                f"`gate_mm` {centre_mm[0]:g},{centre_mm[1]:g} lies outside the image, "
                f"{'which' if isinstance(grid, Grid) else 'whose sector'} spans "
                f"x from {left:.1f} to {right:.1f} mm and z from {top:.1f} to {bottom:.1f} mm"
            )
        self.pixels = np.flatnonzero(distances <= max(self.place[2] / 2, distances.min()))

    def calibrate(self, views: Complex[np.ndarray, "view z x"]) -> None:
        """All spectra share one axis, so the first frame's echoes about the gate give the wavenumber."""
        if not self.length:
            frames = self.frames
            found = wavenumbers.of_image(views.sum(axis=0), frames.beams, frames.grid, frames.wavelength)
            self.length = float(np.ravel(wavenumbers.length_along(found, frames.beams))[self.pixels].mean())

    def less_lobes(
        self, pieces: list[Spectra], power: Float[np.ndarray, "z x"], true_share: Float[np.ndarray, "z x"]
    ) -> list[Spectra]:
        """With as much of the gate's power as the maps keep."""
        power, true_share = (each.flat[self.pixels].astype(float) for each in (power, true_share))
        share = power @ true_share / (power.sum() or 1)
        return [dataclasses.replace(each, power=share * each.power) for each in pieces]

    def new_spectra(
        self, blood: Complex[np.ndarray, "frame 1 pixel"], scale: float, times: Float[np.ndarray, " frame"]
    ) -> Spectra:
        """Those of one run that no earlier, overlapping run has given."""
        power, velocities, frames = jax.device_get(doppler.spectrogram(blood, self.nyquist / self.length))
        middles = np.interp(frames, np.arange(len(times)), times)
        is_new, self.latest = middles > self.latest, middles[-1]
        return Spectra(scale**2 * power[is_new].astype(float), middles[is_new], velocities, self.place)
