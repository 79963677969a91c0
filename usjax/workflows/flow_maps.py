"""From runs of analytic frames to each ensemble's maps."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Inexact, Int

from usjax import doppler
from usjax._core.arguments import Number
from usjax.doppler import clutter, ensembles, remnant, response, spectra, svd
from usjax.doppler.autocorrelation import Autocorrelation, Widths, autocorrelation
from usjax.doppler.color import moments
from usjax.doppler.lobes import LowBand, Taps, tilted_low
from usjax.doppler.threads import on_one_thread
from usjax.doppler.vectors import (
    WaveCorrelations,
    fitted_vectors,
    pixel_steps,
    shows_wavenumbers,
    wave_correlations,
)
from usjax.geometry import Grid, PolarGrid
from usjax.io.flow import Flow, Spectra
from usjax.workflows.flow_ensembles import Schedule, runs_of
from usjax.workflows.flow_frames import Frames
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.reporting import OnProgress, Progress

T = TypeVar("T")
_SMOOTHING, _VECTOR_SMOOTHING = 1.0, 4.0
"""The defaults, in wavelengths."""
_REGION_WAVELENGTHS, _REGION_PIXELS = 4.0, 8.0
"""The least width of a region in which flow is told from noise."""
_ROUNDING = 1e-9
"""Of the strongest echo's power. Data with no noise leaves less than this in place of noise."""
_SHORTEST_BEAM = 0.8
_QUICK_FRAMES = 64
"""No progress is shown for so few."""


class Mapped(NamedTuple):
    """One ensemble.

    Attributes:
        cutoff: In m/s, the fastest flow that the clutter filter took half the power of.
        is_noise: Whether it left nothing else.
    """

    flow: Flow
    cutoff: float
    is_noise: bool


class _Filter(NamedTuple):
    """The matrix of a fixed filter. With none, it is the SVD filter of this rank."""

    matrix: Float[np.ndarray | Array, "frame frame"] | None
    rank: Number | None = None

    def fitted(self, images: Complex[Array, "*view frame z x"]) -> tuple[Array, svd.Decomposition | None]:
        if self.matrix is not None:
            return jnp.asarray(self.matrix), None
        parts = svd.decompose(images, self.rank)
        return parts.matrix, parts


class _Means(NamedTuple):
    """What is averaged over the runs of an ensemble."""

    blood: Autocorrelation
    tones: Autocorrelation
    unfiltered_power: Float[Array, "z x"]
    by_view: WaveCorrelations | None
    low_power: Float[Array, "row column"] | None


class _Estimates(NamedTuple):
    color: doppler.ColorDoppler
    power: Float[Array, "z x"]
    vectors: Float[Array, "z x 2"] | None
    cutoff: Float[Array, ""]
    has_flow: Bool[Array, ""]


def flow_maps(
    frames: Frames, plan: Schedule, nyquist: float, options: DopplerOptions, on_progress: OnProgress
) -> Iterator[Mapped]:
    """One ensemble after another, each with the part of the spectrogram that is new."""
    grid, wavelength = frames.grid, frames.sound_speed / frames.center_frequency
    widths = [
        _widths(grid, wavelength * default if options.smoothing_mm is None else 1e-3 * options.smoothing_mm)
        for default in (_SMOOTHING, _VECTOR_SMOOTHING)
    ]
    rows, columns = _widths(grid, wavelength * _REGION_WAVELENGTHS)
    widths.append((max(rows, _REGION_PIXELS), max(columns, _REGION_PIXELS)))
    steps = None if frames.directions is None else pixel_steps(grid, wavelength)
    low = LowBand(_widths(grid, wavelength))
    band = low if frames.shows_lobes and low.fits(grid.shape[0]) and not options.keep_lobes else None
    taps = None
    if band is not None and frames.beams is not None and not frames.is_upright and grid.shape[1] > 1:
        taps = band.along(frames.beams, np.asarray(grid.points()) / wavelength)
    # Steering and the receive aperture lower each Doppler shift by this factor.
    obliquity = np.ones(grid.shape, np.float32) if frames.beams is None else _lengths(frames.beams)
    tilt = low.wavelength[0] if steps is not None and shows_wavenumbers(steps) else None
    remove, gate = _chosen_filter(options, plan), None
    if options.gate_mm is not None:
        ensembles.check_frames(plan.length, "a spectrogram", spectra.LEAST_FRAMES)
        gate = _Gate(options.gate_mm, options.gate_size_mm, grid, nyquist, obliquity)
    runs = runs_of(_counted(frames.images(), plan.end, on_progress), plan)
    for starts in plan.starts.tolist():
        sums, scale, ranks, pieces = None, 1.0, [], []
        for start in starts:
            run = next(runs)
            if sums is None:  # The scale keeps the squares within float32.
                scale = float(max(abs(frame.view(frame.real.dtype)).max() for frame in run[0])) or 1.0
            # It must finish before the next run takes this one's array.
            means, rank, gated = jax.device_get(
                on_one_thread(
                    _measured, run, scale, remove, gate and gate.pixels, widths[2], band, taps, tilt
                )
            )
            sums = means if sums is None else jax.tree.map(np.add, sums, means)
            ranks += [] if rank is None else [int(rank)]
            if gate is not None:
                pieces.append(gate.new_spectra(gated, scale, plan.times[start : start + plan.length]))
        assert sums is not None
        found = _estimated(
            sums, frames.directions, steps, nyquist, len(starts), plan.length, tuple(widths), band
        )
        blood, whole = (
            scale**2 / len(starts) * np.asarray(each, float)[None]
            for each in (found.power, sums.unfiltered_power)
        )
        if not np.isfinite(blood).all():
            raise ValueError("its frames differ too much in level to be averaged: give an `ensemble`")
        vx, vz = (
            (None, None) if found.vectors is None else np.moveaxis(np.asarray(found.vectors), -1, 0)[:, None]
        )
        flow = Flow(
            grid,
            nyquist,
            times=np.array([plan.times[starts[0] : starts[-1] + plan.length].mean()]),
            velocity=np.clip(np.asarray(found.color.velocity) / obliquity, -nyquist, nyquist)[None],
            variance=np.asarray(found.color.variance)[None],
            power=blood,
            envelope=np.sqrt(whole).astype(np.float32),
            vx=vx,
            vz=vz,
            rank=np.array([max(ranks)]) if ranks else None,
            spectra=Spectra.joined(pieces),
        )
        cutoff, has_flow = float(found.cutoff), bool(found.has_flow) and blood.max() > _ROUNDING * whole.max()
        yield Mapped(flow, cutoff, is_noise=cutoff > 0 and not has_flow)


def _chosen_filter(options: DopplerOptions, plan: Schedule) -> _Filter:
    """Before any frame is formed, so that a filter which does not fit the ensembles is refused at once."""
    if options.clutter == "svd":
        return _Filter(None, svd.checked_rank(plan.length, options.rank))
    if options.clutter == "polynomial":
        return _Filter(clutter.polynomial_matrix(plan.length, options.degree))
    if options.clutter == "highpass":
        cutoff = options.cutoff or plan.frame_rate / 20
        return _Filter(clutter.highpass_matrix(plan.length, cutoff, plan.frame_rate))
    return _Filter(np.eye(plan.length))


class _Gate:
    """The pixels within a square, or else the nearest one, and how far their spectrogram has come."""

    def __init__(
        self,
        centre_mm: Sequence[float],
        size_mm: float,
        grid: Grid | PolarGrid,
        nyquist: float,
        obliquity: Float[np.ndarray, "z x"],
    ) -> None:
        self.place, self.latest = 1e-3 * np.array([*centre_mm, size_mm]), -np.inf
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
        self.nyquist = nyquist / float(obliquity.flat[self.pixels].mean())

    def new_spectra(
        self, blood: Complex[np.ndarray, "frame 1 pixel"], scale: float, times: Float[np.ndarray, " frame"]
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


@functools.partial(jax.jit, static_argnames=("region", "band", "tilt"))
def _measured(
    run: Complex[Array, "view frame z x"],
    scale: Number,
    remove: _Filter,
    gate: Int[Array, " pixel"] | None,
    region: Widths,
    band: LowBand | None,
    taps: Taps | None,
    tilt: float | None,
) -> tuple[_Means, Array | None, Array | None]:
    """The means of one run over `scale`, the SVD filter's rank, and the blood's signal in the gate.

    With a `tilt`, the wavelength in rows, vector flow leans on the frequencies that have no grating lobes.
    """
    views, frames, *shape = run.shape
    compound = run.reshape(frames, *shape) if views == 1 else run.sum(axis=0)
    (matrix, parts), ensemble = remove.fitted(compound), compound.reshape(frames, -1)
    whole, left = autocorrelation(compound, scale).power, None
    if parts is not None and remove.rank is None:  # A rank that the user gives is kept to.
        left = remnant.find(parts, compound, whole, scale, region)
    blood, by_view, low_power = _of_blood(compound, matrix / scale, left), None, None
    if band is not None:
        low_left = None if left is None else left._replace(share=band.sampled(left.share))
        low_power = _of_blood(band.of(compound, taps), matrix / scale, low_left).power
    if views > 1:
        shared = remove.fitted(run)[0] / scale

        def correlations(view: Array) -> WaveCorrelations:
            view = view if tilt is None else tilted_low(view, tilt)
            return wave_correlations(
                ensembles.transformed(shared, view.reshape(frames, -1)).reshape(view.shape)
            )

        by_view = jax.lax.map(correlations, run)
    gated = None if gate is None else ensembles.transformed(matrix / scale, ensemble[:, gate])[:, None]
    rank = None if parts is None else parts.rank
    return _Means(blood, response.response(matrix), whole, by_view, low_power), rank, gated


def _of_blood(
    images: Complex[Array, "frame z x"], matrix: Inexact[Array, "frame frame"], left: remnant.Remnant | None
) -> Autocorrelation:
    """After the filter's `matrix`, and less what it has `left` of the tissue."""

    def mapped(function: Callable[[ensembles.Ensemble], T]) -> T:
        flat = ensembles.of_transformed(function, matrix, images.reshape(len(images), -1))
        return jax.tree.map(lambda each: each.reshape(images.shape[1:]), flat)

    if left is None:
        return mapped(autocorrelation)
    both = mapped(lambda strip: (autocorrelation(strip), autocorrelation(left.removed_from(strip))))
    return jax.tree.map(lambda kept, removed: kept + left.share * (removed - kept), *both)


@functools.partial(jax.jit, static_argnames=("widths", "band"))
def _estimated(
    sums: _Means,
    directions: Array | None,
    steps: Array | None,
    nyquist: Number,
    runs: Number,
    frames: Number,
    widths: tuple[Widths, ...],
    band: LowBand | None,
) -> _Estimates:
    """`widths` are those for colour, for vectors, and for telling flow from noise."""
    blood, cutoff = sums.blood, response.cutoff(sums.tones, runs)
    if band is not None and sums.low_power is not None:
        # `paired` stays, so a lobe's velocity gets the variance of noise.
        share = band.true_share(blood, sums.low_power, cutoff)
        blood = blood._replace(power=share * blood.power, lagged=share * blood.lagged)
    velocity, variance = moments(blood, nyquist, widths[0])
    color = doppler.ColorDoppler(response.unbiased(velocity / nyquist, sums.tones) * nyquist, variance)
    vectors = None
    if directions is not None and sums.by_view is not None:
        vectors = fitted_vectors(sums.by_view, directions, steps, nyquist, widths[1])
    has_flow = response.has_flow(sums.blood, sums.tones, frames, widths[2])
    return _Estimates(color, blood.power, vectors, cutoff * nyquist, has_flow)


def _lengths(beams: Float[np.ndarray, "z x 2"]) -> Float[np.ndarray, "z x"]:
    """Where no element listens, a beam is only its transmit half, and must not double the noise's speed."""
    return np.asarray(np.maximum(np.linalg.norm(beams, axis=-1), _SHORTEST_BEAM))


def _widths(grid: Grid | PolarGrid, metres: float) -> Widths:
    """In rows and in columns, by the size of the pixels in the middle of the grid."""
    points, (rows, columns) = np.asarray(grid.points()), grid.shape
    lines = points[:, columns // 2], points[rows // 2]
    lengths = [float(np.linalg.norm(np.diff(line, axis=0), axis=1).sum()) for line in lines]
    down, across = (
        metres * (len(line) - 1) / (length or 1) for line, length in zip(lines, lengths, strict=True)
    )
    return down, across
