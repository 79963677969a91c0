"""Contrast, resolution and speckle statistics of an envelope image.

Each takes envelopes `(..., z, x)`, linear and not in dB, and gives a value per image. Regions select varying
numbers of pixels, so these run in NumPy, in float64, outside `jit`.
"""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias, cast

import numpy as np
import scipy
from jaxtyping import Bool, Float

from usjax._core.arguments import ArrayInput, Number, instance, static_array, whole
from usjax._core.limits import MAX_BINS
from usjax._core.units import LENGTH
from usjax.geometry import AnyGrid
from usjax.metrics.regions import Disc, Point, Rectangle, Region, Ring, surroundings

Scores: TypeAlias = Float[np.ndarray, "..."] | np.floating


class Widths(NamedTuple):
    """Full widths at half maximum, in metres. On a sector, along the radius and along the arc."""

    axial: Scores
    lateral: Scores


def contrast(envelope: ArrayInput, grid: AnyGrid, inside: Region, outside: Region) -> Scores:
    """`20·log10(μi / μo)` of the mean envelopes: negative for a dark lesion.

    >>> from usjax import Grid
    >>> grid = Grid(x=np.linspace(-0.01, 0.01, 64), z=np.linspace(0.01, 0.03, 64))
    >>> cyst, around = Disc((0, 0.02), 0.003), Ring((0, 0.02), 0.004, 0.006)
    >>> round(float(contrast(np.where(cyst.mask(grid), 0.1, 1.0), grid, cyst, around)), 6)
    -20.0
    """
    a, b = _pixels(envelope, grid, inside, outside)
    return 20 * np.log10(a.mean(-1) / b.mean(-1))


def cnr(envelope: ArrayInput, grid: AnyGrid, inside: Region, outside: Region) -> Scores:
    """The contrast-to-noise ratio of the envelope, `|μi − μo| / √(σi² + σo²)`, as a plain ratio."""
    a, b = _pixels(envelope, grid, inside, outside)
    return np.abs(a.mean(-1) - b.mean(-1)) / np.sqrt(a.var(-1) + b.var(-1))


def gcnr(
    envelope: ArrayInput, grid: AnyGrid, inside: Region, outside: Region, bins: int | None = None
) -> Scores:
    """The generalised CNR: 1 minus the overlap of the two regions' distributions.

    The bins hold equal shares of the two distributions together, so no monotonic compression changes the
    result. Their number defaults to twice the cube root of the smaller region's pixel count: finer bins would
    mistake sampling noise for contrast. Reference: Rodriguez-Molares et al., IEEE TUFFC 67:745, 2020.
    """
    a, b = _pixels(envelope, grid, inside, outside)
    count = round(2 * min(a.shape[-1], b.shape[-1]) ** (1 / 3)) if bins is None else bins
    count = whole("bins", count, 2, MAX_BINS)

    def separation(a: np.ndarray, b: np.ndarray) -> float:
        weights = np.repeat([1 / a.size, 1 / b.size], [a.size, b.size])
        edges = np.quantile(np.r_[a, b], np.arange(count + 1) / count, weights=weights, method="inverted_cdf")
        p, q = (np.bincount(np.searchsorted(edges[1:], x), minlength=count) / x.size for x in (a, b))
        return 1 - np.minimum(p, q).sum()

    return np.vectorize(separation, signature="(a),(b)->()")(a, b)[()]


def picmus_contrast(envelope: ArrayInput, grid: AnyGrid, lesion: Disc, resolution: Number) -> Scores:
    """The PICMUS challenge's contrast, `20·log10(|μi − μo| / √((σi² + σo²) / 2))` of the dB image.

    With r the lesion's radius and p the lateral `resolution` in metres, the inside is the disc of r − p, and
    the outside is the ring from r + p to `1.2·√((r − p)² + (r + p)²)`.
    """
    instance("lesion", lesion, Disc, "a Disc")
    margin = LENGTH.number("resolution", resolution)
    if margin >= lesion.radius:
        raise ValueError(
            f"resolution ({1e3 * margin:g} mm) must be less than the lesion's radius, for {lesion}"
        )
    inner, outer = lesion.radius - margin, lesion.radius + margin
    regions = Disc(lesion.center, inner), Ring(lesion.center, outer, 1.2 * np.hypot(inner, outer))
    pixels = _pixels(envelope, grid, *regions)
    if not all(each.all() for each in pixels):
        raise ValueError(
            f"the envelope is 0 in or around {lesion}, which has no dB value: clip it to a floor"
        )
    a, b = (20 * np.log10(each) for each in pixels)
    return 20 * np.log10(
        np.abs(a.mean(-1) - b.mean(-1)) / np.sqrt((a.var(-1, ddof=1) + b.var(-1, ddof=1)) / 2)
    )


def speckle_snr(envelope: ArrayInput, grid: AnyGrid, region: Region) -> Scores:
    """The envelope's mean over its standard deviation: 1.91 for fully developed speckle."""
    (pixels,) = _pixels(envelope, grid, region)
    return pixels.mean(-1) / pixels.std(-1)


def point_fwhm(envelope: ArrayInput, grid: AnyGrid, target: Region | ArrayInput) -> Widths:
    """The −6 dB widths of a point's echo, along the column and the row through its peak.

    Args:
        target: A region that holds the echo, or a point `(x, z)`, for PICMUS's 3.6 mm square about it.

    A width is NaN if the echo does not fall to half on both sides within the region, or is under 1.5 pixels.
    """
    return _through_peak(_half_maximum_width, envelope, grid, target)


def picmus_fwhm(envelope: ArrayInput, grid: AnyGrid, target: Region | ArrayInput) -> Widths:
    """`point_fwhm` as the PICMUS challenge takes it, for comparison with its published tables.

    It is the span of the samples within 6 dB of the top, on the dB profile interpolated tenfold. That
    underestimates the width on a coarse grid, and for an echo that the image's edge cuts off.
    """
    return _through_peak(_picmus_width, envelope, grid, target)


def speckle_resolution(envelope: ArrayInput, grid: AnyGrid, region: Region) -> Widths:
    """The widths at half maximum of the envelope's autocovariance in a region of uniform speckle.

    The grid must be evenly spaced there. A width is NaN if the autocovariance does not fall to half.
    """
    patches, mask, points = _crop(envelope, grid, region)
    centred = np.where(mask, patches - patches[..., mask].mean(-1)[..., None, None], 0)

    def width(axis: int) -> Scores:
        def lagged(image: np.ndarray) -> np.ndarray:
            products = scipy.signal.fftconvolve(image, np.flip(image, axis), axes=axis)
            return np.moveaxis(products, axis, -1).sum(-2)[..., mask.shape[axis] - 1 :]

        steps = np.linalg.norm(np.diff(points, axis=axis - 1), axis=-1)
        if not np.allclose(steps, steps.mean(axis, keepdims=True), rtol=0.01, atol=0):
            raise ValueError("the autocovariance needs an evenly spaced grid: beamform onto one")
        step = steps[np.delete(mask, 0, axis)].mean()
        # Dividing by the pairs at each lag removes the region's own shape.
        pairs = np.rint(lagged(mask.astype(float)))
        covariance = lagged(centred) / np.where(pairs > 0, pairs, np.nan)
        return 2 * step * np.apply_along_axis(lambda curve: _fall(curve, curve[0] / 2), -1, covariance)[()]

    return Widths(width(-2), width(-1))


def _through_peak(
    width: Callable[..., float], envelope: ArrayInput, grid: AnyGrid, target: Region | ArrayInput
) -> Widths:
    """Apply `width(profile, distances)` to the column and the row through each image's peak."""
    region = target if isinstance(target, Region) else Rectangle(cast(Point, target), 3.6e-3, 3.6e-3)
    patches, mask, points = _crop(envelope, grid, region)

    def along(patch: np.ndarray, line: np.integer | tuple[slice, np.integer]) -> float:
        steps = np.linalg.norm(np.diff(points[line][mask[line]], axis=0), axis=-1)
        return width(patch[line][mask[line]], np.r_[0, steps.cumsum()]) if patch[mask].any() else np.nan

    def both(patch: np.ndarray) -> tuple[float, float]:
        row, column = np.unravel_index(np.where(mask, patch, -1).argmax(), patch.shape)
        return along(patch, np.s_[:, column]), along(patch, row)

    return Widths(*(each[()] for each in np.vectorize(both, signature="(z,x)->(),()")(patches)))


def _half_maximum_width(profile: Float[np.ndarray, " n"], distance: Float[np.ndarray, " n"]) -> float:
    if not 0 < profile.argmax() < len(profile) - 1:
        return np.nan
    # An echo may be only three pixels wide, with its peak between two of them.
    fine, step = np.linspace(0, distance[-1], 16 * len(distance), retstep=True)
    curve = scipy.interpolate.CubicSpline(distance, profile)(fine)
    peak = curve.argmax()
    width = float(step * (_fall(curve[peak::-1], curve[peak] / 2) + _fall(curve[peak:], curve[peak] / 2)))
    return width if width > 1.5 * np.diff(distance).max() else np.nan  # Less is the spline's own width.


def _picmus_width(profile: Float[np.ndarray, " n"], distance: Float[np.ndarray, " n"]) -> float:
    fine = np.linspace(0, distance[-1], 10 * len(distance))
    levels = np.interp(fine, distance, 20 * np.log10(np.maximum(profile / profile.max(), 1e-15)))
    return float(np.ptp(fine[levels >= levels.max() - 6]))


def _fall(curve: Float[np.ndarray, " n"], level: float | np.floating) -> float:
    """The fractional index at which `curve` first falls to `level`, or NaN if it ends before."""
    index = np.argmin(curve > level)
    if index == 0:
        return np.nan
    return float(index - (level - curve[index]) / (curve[index - 1] - curve[index]))


def _pixels(envelope: ArrayInput, grid: AnyGrid, *regions: Region) -> list[np.ndarray]:
    crops = (_crop(envelope, grid, region) for region in regions)
    return [patches[..., mask] for patches, mask, _ in crops]


def _crop(
    envelope: ArrayInput, grid: AnyGrid, region: Region
) -> tuple[Float[np.ndarray, "*batch z x"], Bool[np.ndarray, "z x"], Float[np.ndarray, "z x 2"]]:
    """The envelope, the region's mask and the grid's points, in the region's bounding box."""
    instance("grid", grid, AnyGrid, "the Grid or PolarGrid that the image was formed on")
    instance("a region", region, Region, "a Disc, a Ring or a Rectangle")
    if (envelope := static_array("envelope", envelope)).shape[-2:] != grid.shape:
        raise ValueError(
            f"the envelope must be (..., z, x) with the grid's {grid.shape}, not {envelope.shape}"
        )
    if np.iscomplexobj(envelope):
        raise TypeError("the image is complex: pass usjax.envelope(image)")
    window, part = surroundings(region, grid)
    mask = region.mask(part)
    rows, columns = np.flatnonzero(mask.any(1)), np.flatnonzero(mask.any(0))
    if min(len(rows), len(columns)) < 2:
        points = np.asarray(grid.points(), float)
        (left, top), (right, bottom) = 1e3 * points.min((0, 1)), 1e3 * points.max((0, 1))
        raise ValueError(
            f"{region} covers {mask.sum()} pixels, too few to measure. The grid spans "
            f"x from {left:.4g} to {right:.4g} mm and z from {top:.4g} to {bottom:.4g} mm"
        )
    box = slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)
    patches, mask = np.asarray(envelope[..., *window][..., *box], float), mask[box]
    if not np.isfinite(patches[..., mask]).all():
        raise ValueError(f"the envelope holds NaN or infinity in {region}")
    if (patches[..., mask] < 0).any():
        raise ValueError("the image has negative values, like RF or dB: pass usjax.envelope(image)")
    return patches, mask, np.asarray(part.points(), float)[box]
