"""From runs of analytic frames to each ensemble's maps."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax import doppler
from usjax._core.arguments import Number
from usjax.doppler.autocorrelation import Autocorrelation, Widths, autocorrelation
from usjax.doppler.color import moments
from usjax.doppler.svd import filtered_with_rank
from usjax.doppler.vectors import fitted_vectors
from usjax.geometry import Grid, PolarGrid
from usjax.io.flow import Flow, Spectra
from usjax.workflows.flow_ensembles import Schedule, runs_of
from usjax.workflows.flow_frames import Frames
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.reporting import OnProgress, Progress

_SMOOTHING, _VECTOR_SMOOTHING = 1.0, 4.0
"""The defaults, in wavelengths."""
_QUICK_FRAMES = 64
"""No progress is shown for so few."""


class _Filter(NamedTuple):
    clutter: str
    rank: int | None
    degree: int | None
    cutoff: float
    frame_rate: float

    def __call__(
        self, images: Complex[Array, "*view frame z x"]
    ) -> tuple[Complex[Array, "*view frame z x"], Array | None]:
        if self.clutter == "svd":
            return filtered_with_rank(images, self.rank, jointly=images.ndim > 3)
        if self.clutter == "polynomial":
            return doppler.polynomial_filter(images, self.degree), None
        if self.clutter == "highpass":
            return doppler.highpass_filter(images, self.cutoff, self.frame_rate), None
        return images, None


class _Means(NamedTuple):
    """What is averaged over the runs of an ensemble."""

    blood: Autocorrelation
    unfiltered_power: Float[Array, "z x"]
    lagged_by_view: Complex[Array, "view z x"] | None


def flow_maps(
    frames: Frames, plan: Schedule, nyquist: float, options: DopplerOptions, on_progress: OnProgress
) -> Iterator[Flow]:
    """One ensemble after another, each with the part of the spectrogram that is new."""
    grid, wavelength = frames.grid, frames.sound_speed / frames.center_frequency
    widths = tuple(
        _widths(grid, wavelength * default if options.smoothing_mm is None else 1e-3 * options.smoothing_mm)
        for default in (_SMOOTHING, _VECTOR_SMOOTHING)
    )
    cutoff = options.cutoff or plan.frame_rate / 20
    remove = _Filter(options.clutter, options.rank, options.degree, cutoff, plan.frame_rate)
    gate = None if options.gate_mm is None else _Gate(options.gate_mm, options.gate_size_mm, grid, nyquist)
    runs = runs_of(_counted(frames.images(), plan.end, on_progress), plan)
    for starts in plan.starts.tolist():
        sums, scale, ranks, spectra = None, 1.0, [], []
        for start in starts:
            run = next(runs)
            if sums is None:  # The scale keeps the squares within float32.
                scale = float(max(abs(frame.view(frame.real.dtype)).max() for frame in run[0])) or 1.0
            # It must finish before the next run takes this one's array.
            means, rank, gated = jax.block_until_ready(_measured(run, scale, remove, gate and gate.pixels))
            sums = means if sums is None else jax.tree.map(jnp.add, sums, means)
            ranks += [] if rank is None else [int(rank)]
            if gate is not None:
                spectra.append(gate.new_spectra(gated, scale, plan.times[start : start + plan.length]))
        assert sums is not None
        color, vectors = _estimated(sums, frames.directions, nyquist, widths)
        blood, whole = (
            scale**2 / len(starts) * np.asarray(each, float)[None]
            for each in (sums.blood.power, sums.unfiltered_power)
        )
        if not np.isfinite(blood).all():
            raise ValueError("its frames differ too much in level to be averaged: give an `ensemble`")
        vx, vz = (None, None) if vectors is None else np.moveaxis(np.asarray(vectors)[None], -1, 0)
        yield Flow(
            grid,
            nyquist,
            times=np.array([plan.times[starts[0] : starts[-1] + plan.length].mean()]),
            velocity=np.asarray(color.velocity)[None],
            variance=np.asarray(color.variance)[None],
            power=blood,
            envelope=np.sqrt(whole).astype(np.float32),
            vx=vx,
            vz=vz,
            rank=np.array([max(ranks)]) if ranks else None,
            spectra=Spectra.joined(spectra),
        )


class _Gate:
    """The pixels within a square, or else the nearest one, and how far their spectrogram has come."""

    def __init__(
        self, centre_mm: Sequence[float], size_mm: float, grid: Grid | PolarGrid, nyquist: float
    ) -> None:
        self.place, self.nyquist, self.latest = 1e-3 * np.array([*centre_mm, size_mm]), nyquist, -np.inf
        points = np.asarray(grid.points()).reshape(-1, 2)
        distances = abs(points - self.place[:2]).max(axis=1)
        pixel = max((1 / count for count in _widths(grid, 1.0) if count), default=0)
        if not distances.min() <= pixel + 1e-9:
            (left, top), (right, bottom) = 1e3 * points.min(axis=0), 1e3 * points.max(axis=0)
            raise ValueError(
                f"`gate_mm` {centre_mm[0]:g},{centre_mm[1]:g} lies outside the image, "
                f"{'which' if isinstance(grid, Grid) else 'whose sector'} spans "
                f"x from {left:.1f} to {right:.1f} mm and z from {top:.1f} to {bottom:.1f} mm"
            )
        self.pixels = np.flatnonzero(distances <= max(self.place[2] / 2, distances.min()))

    def new_spectra(
        self, blood: Complex[Array, "frame 1 pixel"], scale: float, times: Float[np.ndarray, " frame"]
    ) -> Spectra:
        """Those of one run that no earlier, overlapping run has given."""
        power, velocities, frames = jax.device_get(doppler.spectrogram(blood, self.nyquist))
        middles = np.interp(frames, np.arange(len(times)), times)
        is_new, self.latest = middles > self.latest, middles[-1]
        return Spectra(scale**2 * power[is_new].astype(float), middles[is_new], velocities, self.place)


def _counted(images: Iterator[np.ndarray], total: int, on_progress: OnProgress) -> Iterator[np.ndarray]:
    for done, image in enumerate(images, 1):
        if total > _QUICK_FRAMES:
            on_progress(Progress("Doppler", done, total))
        yield image


@functools.partial(jax.jit, static_argnames="remove")
def _measured(
    run: Complex[Array, "view frame z x"], scale: Number, remove: _Filter, gate: Int[Array, " pixel"] | None
) -> tuple[_Means, Array | None, Array | None]:
    """The means of one run over `scale`, the SVD filter's rank, and the blood's signal in the gate."""
    compound = run[0] if len(run) == 1 else run.sum(axis=0)
    blood, rank = remove(compound)
    by_view = None
    if len(run) > 1:
        by_view = jax.vmap(autocorrelation, (0, None))(remove(run)[0], scale).lagged
    gated = None if gate is None else blood.reshape(len(blood), 1, -1)[..., gate] / scale
    return _Means(autocorrelation(blood, scale), autocorrelation(compound, scale).power, by_view), rank, gated


@functools.partial(jax.jit, static_argnames="widths")
def _estimated(
    means: _Means, directions: Array | None, nyquist: Number, widths: tuple[Widths, ...]
) -> tuple[doppler.ColorDoppler, Array | None]:
    color = moments(means.blood, nyquist, widths[0])
    if directions is None or means.lagged_by_view is None:
        return color, None
    return color, fitted_vectors(means.lagged_by_view, directions, nyquist, widths[1])


def _widths(grid: Grid | PolarGrid, metres: float) -> Widths:
    """In rows and in columns, by the size of the pixels in the middle of the grid."""
    points, (rows, columns) = np.asarray(grid.points()), grid.shape
    lines = points[:, columns // 2], points[rows // 2]
    lengths = [float(np.linalg.norm(np.diff(line, axis=0), axis=1).sum()) for line in lines]
    down, across = (
        metres * (len(line) - 1) / (length or 1) for line, length in zip(lines, lengths, strict=True)
    )
    return down, across
