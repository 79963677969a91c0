"""From runs of analytic frames to each ensemble's maps."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Int

from usjax import doppler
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
_QUICK_FRAMES = 32
"""No progress is shown for so few."""


class _Filter(NamedTuple):
    clutter: str
    rank: int | None
    degree: int | None
    cutoff: float
    frame_rate: float

    def __call__(
        self, images: Complex[Array, "frame z x"]
    ) -> tuple[Complex[Array, "frame z x"], Array | None]:
        if self.clutter == "svd":
            return filtered_with_rank(images, self.rank)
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
    gate = None if options.gate_mm is None else 1e-3 * np.array([*options.gate_mm, options.gate_size_mm])
    pixels = None if gate is None else _pixels_in(gate, grid)

    def counted() -> Iterator[np.ndarray]:
        for done, image in enumerate(frames.images(), 1):
            if plan.end > _QUICK_FRAMES:
                on_progress(Progress("Doppler", done, plan.end))
            yield image

    runs, latest = runs_of(counted(), plan), -np.inf
    for starts in plan.starts.tolist():
        means, scale, ranks, powers, moments_in_time = None, 1.0, [], [], []
        for start in starts:
            run = next(runs)
            if means is None:  # It keeps the squares within float32.
                scale = float(max(abs(frame.view(frame.real.dtype)).max() for frame in run[0])) or 1.0
            share, rank, gated = jax.block_until_ready(_measured(run, scale, remove, pixels))
            means = share if means is None else jax.tree.map(jnp.add, means, share)
            ranks.append(rank)
            if gated is not None:
                spectra = doppler.spectrogram(gated, nyquist)
                times = np.interp(
                    spectra.frames, np.arange(plan.length), plan.times[start : start + plan.length]
                )
                powers.append(scale**2 * np.asarray(spectra.power, float)[times > latest])
                moments_in_time.append(times[times > latest])
                latest = times[-1]
        assert means is not None
        color, vectors = _estimated(means, frames.directions, nyquist, widths)
        power, unfiltered = (
            np.asarray(each, float) / len(starts) for each in (means.blood.power, means.unfiltered_power)
        )
        if not np.isfinite(power).all():
            raise ValueError("its frames differ too much in level to be averaged: give an `ensemble`")
        vx, vz = (None, None) if vectors is None else np.moveaxis(np.asarray(vectors)[None], -1, 0)
        yield Flow(
            grid,
            nyquist,
            times=np.array([plan.times[starts[0] : starts[-1] + plan.length].mean()]),
            velocity=np.asarray(color.velocity)[None],
            variance=np.asarray(color.variance)[None],
            power=scale**2 * power[None],
            envelope=(scale * np.sqrt(unfiltered[None])).astype(np.float32),
            vx=vx,
            vz=vz,
            rank=None if ranks[0] is None else np.array([max(map(int, ranks))]),
            spectra=None
            if gate is None
            else Spectra(
                np.concatenate(powers), np.concatenate(moments_in_time), np.asarray(spectra.velocities), gate
            ),
        )


@functools.partial(jax.jit, static_argnames="remove")
def _measured(
    run: Complex[Array, "view frame z x"], scale: float, remove: _Filter, gate: Int[Array, " pixel"] | None
) -> tuple[_Means, Array | None, Array | None]:
    """The means of one run over `scale`, the SVD filter's rank, and the blood's signal in the gate."""
    compound = run[0] if len(run) == 1 else run.sum(axis=0)
    blood, rank = remove(compound)
    by_view = (
        None
        if len(run) == 1
        else jax.lax.map(lambda view: autocorrelation(remove(view)[0], scale).lagged, run)
    )
    gated = None if gate is None else blood.reshape(len(blood), 1, -1)[..., gate] / scale
    return _Means(autocorrelation(blood, scale), autocorrelation(compound, scale).power, by_view), rank, gated


@functools.partial(jax.jit, static_argnames="widths")
def _estimated(
    means: _Means, directions: Array | None, nyquist: float, widths: tuple[Widths, ...]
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


def _pixels_in(gate: Float[np.ndarray, " 3"], grid: Grid | PolarGrid) -> Int[np.ndarray, " pixel"]:
    """Those within the square, or else the nearest."""
    distances = abs(np.asarray(grid.points()).reshape(-1, 2) - gate[:2]).max(axis=1)
    pixel = max((1 / count for count in _widths(grid, 1.0) if count), default=0)
    if not distances.min() <= pixel + 1e-9:
        raise ValueError(f"`gate_mm` {1e3 * gate[0]:g},{1e3 * gate[1]:g} lies outside the image")
    return np.flatnonzero(distances <= max(gate[2] / 2, distances.min()))
