"""From runs of analytic frames to each ensemble's maps."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Complex, Float, Int

from usjax import doppler
from usjax._core.arguments import Number
from usjax._core.units import Values
from usjax.doppler import clutter, ensembles, remnant, response, spectra, stray_echoes, svd, wavenumbers
from usjax.doppler.autocorrelation import Autocorrelation, Widths, autocorrelation, smoothed, widths_of
from usjax.doppler.color import moments
from usjax.doppler.filtered import of_blood
from usjax.doppler.lobes import LowBand, Taps, tilted_low
from usjax.doppler.threads import on_one_thread
from usjax.doppler.vectors import WaveCorrelations, fitted_vectors, wave_correlations
from usjax.doppler.wavenumbers import Neighbours, neighbours
from usjax.io.flow import Flow, Spectra
from usjax.workflows.flow_ensembles import Schedule, runs_of
from usjax.workflows.flow_frames import Frames
from usjax.workflows.flow_gate import Gate
from usjax.workflows.flow_options import DopplerOptions
from usjax.workflows.reporting import OnProgress, Progress

_SMOOTHING, _VECTOR_SMOOTHING = 1.0, 4.0
"""The defaults, in wavelengths."""
_WAVENUMBER_SMOOTHING = 2.0
"""The least, in wavelengths."""
_REGION_WAVELENGTHS, _REGION_PIXELS = 4.0, 8.0
"""The least width of a region in which flow is told from noise. The tissue's last term takes twice that."""
_ROUNDING = 1e-9
"""Of the strongest echo's power. Data with no noise leaves less than this in place of noise."""
_HIGHEST_CUTOFF = 0.75
"""In Nyquist limits. Above it, the little that a filter leaves of flow aliases, and reads as reversed."""
_QUICK_FRAMES = 64
"""No progress is shown for so few."""


class Mapped(NamedTuple):
    """One ensemble.

    Attributes:
        cutoff: In m/s, the fastest flow that the clutter filter took half the power of.
        is_noise: Whether it left nothing else.
        is_swamped: Whether tissue filled so much of the spectrum that the maps were left blank.
    """

    flow: Flow
    cutoff: float
    is_noise: bool
    is_swamped: bool


class _Filter(NamedTuple):
    """The matrix of a fixed filter. With none, it is the SVD filter of this rank."""

    matrix: Float[np.ndarray | Array, "frame frame"] | None
    rank: Number | None = None

    def fitted(self, images: Complex[Array, "*view frame z x"]) -> tuple[Array, svd.Decomposition | None]:
        if self.matrix is not None:
            return jnp.asarray(self.matrix), None
        parts = svd.decompose(images, self.rank)
        return parts.matrix, parts


class _Scales(NamedTuple):
    """What the size of the pixels decides, in rows and columns.

    Attributes:
        color, wavenumber, vectors: The widths of their smoothing.
        region: The widths over which flow is told from noise.
        columns: How many make about λ/2. It is 0 if no pixels are close enough to show the wavenumber.
        low: The filter of the test for grating lobes.
        strays: The wavelength, if stray echoes are to be found by their wavenumber.
        tilt: The wavelength in rows, if vector flow is to lean on the frequencies that have no lobes.
    """

    color: Widths
    wavenumber: Widths
    vectors: Widths
    region: Widths
    columns: int
    low: LowBand | None
    strays: Widths | None
    tilt: float | None


class _Means(NamedTuple):
    """What is averaged over the runs of an ensemble."""

    blood: Autocorrelation
    neighbours: Neighbours | None
    tones: Autocorrelation
    unfiltered_power: Float[Array, "z x"]
    by_view: WaveCorrelations | None
    low_power: Float[Array, "row column"] | None


class _Estimates(NamedTuple):
    color: doppler.ColorDoppler
    power: Float[Array, "z x"]
    true_share: Float[Array, "z x"]
    vectors: Float[Array, "z x 2"] | None
    cutoff: Float[Array, ""]
    has_flow: Bool[Array, ""]


def flow_maps(
    frames: Frames, plan: Schedule, nyquist: float, options: DopplerOptions, on_progress: OnProgress
) -> Iterator[Mapped]:
    """One ensemble after another, each with the part of the spectrogram that is new."""
    grid, steps = frames.grid, wavenumbers.pixel_steps(frames.grid, frames.wavelength)
    scales, taps = _scales(frames, steps, options), None
    if scales.low is not None and not frames.is_upright:
        taps = scales.low.along(frames.beams, np.asarray(grid.points()) / frames.wavelength)
    remove, gate = _chosen_filter(options, plan), None
    if options.gate_mm is not None:
        ensembles.check_frames(plan.length, "a spectrogram", spectra.LEAST_FRAMES)
        gate = Gate(options.gate_mm, options.gate_size_mm, frames, nyquist)
    runs = runs_of(_counted(frames.images(), plan.end, on_progress), plan)
    for starts in plan.starts.tolist():
        sums, scale, ranks, pieces = None, 1.0, [], []
        for start in starts:
            run = next(runs)
            if sums is None:  # The scale keeps the squares within float32.
                scale = float(max(abs(frame.view(frame.real.dtype)).max() for frame in run[0])) or 1.0
            # It must finish before the next run takes this one's array.
            means, rank, gated = jax.device_get(
                on_one_thread(_measured, run, scale, remove, gate and gate.pixels, taps, scales)
            )
            sums = means if sums is None else jax.tree.map(np.add, sums, means)
            ranks += [] if rank is None else [int(rank)]
            if gate is not None:
                gate.calibrate(run[:, 0])
                pieces.append(gate.new_spectra(gated, scale, plan.times[start : start + plan.length]))
        assert sums is not None
        found = _estimated(
            sums, frames.beams, frames.directions, steps, nyquist, len(starts), plan.length, scales
        )
        cutoff = float(found.cutoff)
        # A narrow notch near the Nyquist limit, as for a tone of interference, leaves room enough.
        is_wide = options.rank is None and 3 * max(ranks, default=0) >= plan.length
        if is_swamped := is_wide and cutoff > _HIGHEST_CUTOFF * nyquist:
            found = _blank(found, nyquist)
        if gate is not None:
            pieces = gate.less_lobes(pieces, sums.blood.power, np.asarray(found.true_share))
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
            velocity=np.asarray(found.color.velocity)[None],
            variance=np.asarray(found.color.variance)[None],
            power=blood,
            envelope=np.sqrt(whole).astype(np.float32),
            vx=vx,
            vz=vz,
            rank=np.array([max(ranks)]) if ranks else None,
            spectra=Spectra.joined(pieces),
        )
        has_flow = bool(found.has_flow) and blood.max() > _ROUNDING * whole.max()
        yield Mapped(flow, cutoff, cutoff > 0 and not (has_flow or is_swamped), is_swamped)


def _blank(found: _Estimates, nyquist: float) -> _Estimates:
    """With no power, no velocity and the variance of noise."""
    blank = jax.tree.map(np.zeros_like, found)
    return blank._replace(color=blank.color._replace(variance=blank.power + 2 * (nyquist / np.pi) ** 2))


def _scales(frames: Frames, steps: Float[Values, "side z x 2"], options: DopplerOptions) -> _Scales:
    rows, columns = widths_of(frames.grid, frames.wavelength)

    def widths(wavelengths: float, least: float = 0.0) -> Widths:
        return max(wavelengths * rows, least), max(wavelengths * columns, least)

    given = None if options.smoothing_mm is None else 1e-3 * options.smoothing_mm / frames.wavelength
    color, vectors = (_SMOOTHING, _VECTOR_SMOOTHING) if given is None else (given, given)
    is_close = any(
        count * widest >= 1 for count, widest in zip((rows, columns), wavenumbers.WIDEST_STEPS, strict=True)
    )
    return _Scales(
        color=widths(color),
        wavenumber=widths(max(color, _WAVENUMBER_SMOOTHING)),
        vectors=widths(vectors),
        region=widths(_REGION_WAVELENGTHS, _REGION_PIXELS),
        columns=is_close * max(1, min(round(columns / 2), frames.grid.shape[1] - 1)),
        low=LowBand((rows, columns)) if frames.tests_lobes else None,
        strays=None if options.keep_lobes else (rows, columns),
        tilt=rows if frames.directions is not None and wavenumbers.shows_wavenumbers(steps) else None,
    )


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


def _counted(images: Iterator[np.ndarray], total: int, on_progress: OnProgress) -> Iterator[np.ndarray]:
    for done, image in enumerate(images, 1):
        if total > _QUICK_FRAMES:
            on_progress(Progress("Doppler", done, total))
        yield image


@functools.partial(jax.jit, static_argnames="scales")
def _measured(
    run: Complex[Array, "view frame z x"],
    scale: Number,
    remove: _Filter,
    gate: Int[Array, " pixel"] | None,
    taps: Taps | None,
    scales: _Scales,
) -> tuple[_Means, Array | None, Array | None]:
    """The means of one run over `scale`, the SVD filter's rank, and the blood's signal in the gate."""
    views, frames, *shape = run.shape
    compound = run.reshape(frames, *shape) if views == 1 else run.sum(axis=0)
    (matrix, parts), whole, left = remove.fitted(compound), autocorrelation(compound, scale).power, None
    if parts is not None and remove.rank is None:  # A rank that the user gives is kept to.
        left = remnant.find(parts, compound, whole, scale, (2 * scales.region[0], 2 * scales.region[1]))

    def correlations(blood: Array) -> tuple[Autocorrelation, Neighbours | None]:
        # Every other pair of frames holds nearly all that there is to know of the wavenumber.
        products = neighbours(blood, columns=scales.columns, stride=2) if scales.columns else None
        return autocorrelation(blood), products

    blood, products = of_blood(correlations, compound, matrix / scale, left)
    by_view, low_power, gated = None, None, None
    if (low := scales.low) is not None:
        low_left = None if left is None else left._replace(image=low.of(left.image[None], taps)[0])
        low_power = of_blood(autocorrelation, low.of(compound, taps), matrix / scale, low_left).power
    if views > 1:
        shared = remove.fitted(run)[0] / scale

        def of_view(view: Array) -> WaveCorrelations:
            view = view if scales.tilt is None else tilted_low(view, scales.tilt)
            return wave_correlations(
                ensembles.transformed(shared, view.reshape(frames, -1)).reshape(view.shape)
            )

        by_view = jax.lax.map(of_view, run)
    if gate is not None:
        gated = ensembles.transformed(matrix / scale, compound.reshape(frames, -1)[:, gate])
        gated = (gated if left is None else gated - jnp.outer(left.term, left.image.ravel()[gate]))[:, None]
    means = _Means(blood, products, response.response(matrix), whole, by_view, low_power)
    return means, None if parts is None else parts.rank, gated


@functools.partial(jax.jit, static_argnames="scales")
def _estimated(
    sums: _Means,
    beams: Float[Array, "z x 2"],
    directions: Float[Array, "view z x 2"] | None,
    steps: Float[Array, "side z x 2"],
    nyquist: Number,
    runs: Number,
    frames: Number,
    scales: _Scales,
) -> _Estimates:
    blood, cutoff, share = sums.blood, response.cutoff(sums.tones, runs), jnp.ones_like(sums.blood.power)
    if scales.low is not None and sums.low_power is not None:
        share = scales.low.true_share(blood, sums.low_power, cutoff)
    turn, found = jnp.zeros_like(share), beams
    if sums.neighbours is not None:
        turn, found = _from_neighbours(blood.lagged, sums.neighbours, beams, steps, scales)
        if scales.strays is not None:
            share *= stray_echoes.true_share(blood, found, beams, cutoff, scales.strays)
    # `paired` stays, so a lobe's velocity gets the variance of noise.
    blood = blood._replace(power=share * blood.power, lagged=share * blood.lagged)
    velocity, variance = moments(blood, nyquist, scales.color)
    shifts = response.unbiased(velocity / nyquist + turn / jnp.pi, sums.tones)
    velocity = jnp.clip(shifts / wavenumbers.length_along(found, beams), -1, 1) * nyquist
    vectors = None
    if directions is not None and sums.by_view is not None:
        vectors = fitted_vectors(sums.by_view, directions, steps, nyquist, scales.vectors)
    has_flow = response.has_flow(sums.blood, sums.tones, frames, scales.region)
    color = doppler.ColorDoppler(velocity, variance)
    return _Estimates(color, blood.power, share, vectors, cutoff * nyquist, has_flow)


def _from_neighbours(
    lagged: Complex[Array, "z x"],
    products: Neighbours,
    beams: Float[Array, "z x 2"],
    steps: Float[Array, "side z x 2"],
    scales: _Scales,
) -> tuple[Float[Array, "z x"], Float[Array, "z x 2"]]:
    """The `imbalance` of each pixel's phase, and the blood's wavenumber."""
    steps, spatial = steps.at[1].multiply(scales.columns), products.spatial(smoothed(lagged, scales.color))
    found = wavenumbers.measured(beams, spatial, steps, scales.wavenumber)
    along = (
        beams * (wavenumbers.length_along(found, beams) / wavenumbers.length_along(beams, beams))[..., None]
    )
    return wavenumbers.imbalance(lagged, products, along, steps, scales.columns, scales.color), found
