"""From a beamformed image to a picture: the grid to use, envelope, B-mode and scan conversion."""

import math
from itertools import zip_longest

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, check_array, refuse_channel_axis, static_number, whole
from usjax._core.pytree import is_concrete
from usjax._core.sharding import on_each_device
from usjax.acquisition import Acquisition, check_acquisition
from usjax.geometry import (
    DelayedWaves,
    DivergingWaves,
    FocusedWaves,
    Grid,
    PlaneWaves,
    PolarGrid,
    SingleElements,
)
from usjax.geometry.transmits import FAN
from usjax.signal import analytic_signal, as_float


def default_grid(acquisition: Acquisition, samples: int) -> Grid | PolarGrid:
    """The field of view of a record, sampled finely enough that the RF image does not alias.

    It is a sector for a convex probe, diverging waves, steered beams, or plane waves that a phased array
    steers widely. Otherwise it spans the aperture, with steps of at most λ/4 in x and λ/8 in z.
    """
    check_acquisition(acquisition)
    samples = whole("samples", samples, 1)
    if not is_concrete(acquisition):
        raise TypeError("default_grid needs the geometry's values: call it outside jit, vmap and grad")
    wavelength, probe = float(acquisition.wavelength), acquisition.probe
    start = np.asarray(acquisition.start_times)
    # Echoes from a depth are timed from the wave's passage, which for these two kinds is not time zero.
    if isinstance(acquisition.transmits, SingleElements):
        start = start + np.linalg.norm(acquisition.transmits.sources, axis=-1) / acquisition.sound_speed
    if isinstance(acquisition.transmits, DelayedWaves):
        start = start - np.asarray(acquisition.transmits.departures) / acquisition.sound_speed
    end = start.min() + (samples - 1) / acquisition.sampling_frequency
    top = max(start.min() * acquisition.sound_speed / 2, 3 * wavelength)
    bottom = end * acquisition.sound_speed / 2
    if bottom <= top:
        raise ValueError(
            f"the record ends at a depth of {bottom * 1e3:.3g} mm, before an image could start at "
            f"{top * 1e3:.3g} mm: check the start time and the sampling frequency"
        )
    depths = _axis(top, bottom, wavelength / 8)
    x, z = np.asarray(probe.positions).T
    facing = np.arctan2(*np.asarray(probe.normals).T)
    if np.ptp(facing) > 0.05:
        radius = np.ptp(x) / np.ptp(np.sin(facing))
        angles = _axis(facing.min(), facing.max(), wavelength / 4 / radius)
        return PolarGrid(angles, depths + radius, z.max() - radius)
    if sector := _sector(acquisition):
        return PolarGrid(_axis(*sector, wavelength / (8 * max(np.ptp(x), wavelength))), depths)
    return Grid(x=_axis(x.min(), x.max(), wavelength / 4), z=depths)


def envelope(image: ArrayInput) -> Float[Array, "*frame z x"]:
    """The modulus of a complex image, or of a real one's analytic signal along z.

    A real image must be sampled at λ/4 or finer in z. For any grid, beamform with `analytic=True`.

    >>> envelope(jnp.array([[3.0], [0.0], [-3.0], [0.0]]))[:3, 0]
    Array([3., 3., 3.], dtype=float32)
    """
    image = as_float(check_array("image", image, "z", "x"))
    refuse_channel_axis(image.shape, lines=True)
    return _envelope(image)


@jax.jit
def _envelope(image: Array) -> Array:
    return jnp.abs(image if jnp.iscomplexobj(image) else analytic_signal(image, axis=-2))


def bmode(
    image: ArrayInput, reference: Number | None = None, dynamic_range: Number | None = None
) -> Float[Array, "*frame z x"]:
    """The envelope in decibels.

    Args:
        image: Real or complex.
        reference: The amplitude that reads 0 dB. By default, each image's peak.
        dynamic_range: Values below `-dynamic_range` dB are raised to that. By default the floor is −300 dB.
    """
    amplitude = envelope(image)
    if (
        dynamic_range is not None
        and is_concrete(dynamic_range)
        and not static_number("dynamic_range", dynamic_range) > 0
    ):
        raise ValueError(f"dynamic_range is in decibels above 0, such as 60, not {dynamic_range}")
    shape = () if reference is None else np.shape(reference)
    sizes = zip_longest(shape[::-1], amplitude.shape[::-1], fillvalue=1)
    if any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"reference must broadcast to {amplitude.shape}, not be {shape}")
    return _decibels(amplitude, reference, dynamic_range)


@jax.jit
def _decibels(amplitude: Array, reference: Number | None, dynamic_range: Number | None) -> Array:
    if reference is None:
        peak = amplitude.max(axis=(-2, -1), keepdims=True)
        reference = jnp.where(peak == 0, 1, peak)
    floor = 10 ** ((300 if dynamic_range is None else dynamic_range) / -20)
    return 20 * jnp.log10(jnp.maximum(amplitude / jnp.broadcast_to(reference, amplitude.shape), floor))


def scan_convert(
    image: ArrayInput,
    sector: PolarGrid,
    grid: Grid | None = None,
    fill: float = 0.0,
) -> tuple[Float[Array, "*frame z x"], Grid]:
    """Resample an envelope or a B-mode from a sector onto a Cartesian grid, bilinearly.

    By default the grid holds the whole sector in square pixels, two radial steps wide. Pixels outside the
    sector get `fill`. For RF or phase on a Cartesian grid, beamform onto it instead.
    """
    if not isinstance(sector, PolarGrid) or not isinstance(grid, Grid | None):
        raise TypeError("sector must be the image's PolarGrid, and grid a Grid or None")
    image = as_float(check_array("image", image, "radius", "angle"))
    if jnp.iscomplexobj(image):
        raise TypeError("image must be real: take its envelope or bmode first, or beamform onto a Grid")
    if jnp.shape(image)[-2:] != sector.shape:
        raise ValueError(f"the image has shape {jnp.shape(image)}, but the sector has shape {sector.shape}")
    if grid is None:
        arcs = PolarGrid(sector.angles, np.asarray(sector.radii)[[0, -1]], sector.apex)
        corners = np.asarray(arcs.points()).reshape(-1, 2)
        step = 2 * np.ptp(sector.radii) / max(len(sector.radii) - 1, 1)
        grid = Grid(*(_axis(axis.min(), axis.max(), step) for axis in corners.T))
    return _scan_convert(image, sector, grid, fill), grid


@jax.jit
def _scan_convert(image: Array, sector: PolarGrid, grid: Grid, fill: Number) -> Array:
    return on_each_device(_resample, image, sector, grid, fill, axes=image.ndim - 2)


def _resample(image: Array, sector: PolarGrid, grid: Grid, fill: Number) -> Array:
    x, z = grid.x[None], grid.z[:, None] - sector.apex
    indices = []
    for values, axis in (jnp.hypot(x, z), sector.radii), (jnp.arctan2(x, z), sector.angles):
        order = jnp.argsort(axis)
        indices.append(jnp.interp(values, axis[order], order, left=-1.0, right=-1.0))
    inside = (indices[0] >= 0) & (indices[1] >= 0)

    def resample(frame: Array) -> Array:
        return jnp.where(inside, jax.scipy.ndimage.map_coordinates(frame, indices, 1, "nearest"), fill)

    return jnp.vectorize(resample, signature="(r,a)->(z,x)")(image)


def _sector(acquisition: Acquisition) -> tuple[float, float] | None:
    """The directions that a straight array's waves fan out over, if they do."""
    waves, probe = acquisition.transmits, acquisition.probe
    if isinstance(waves, SingleElements) or not acquisition.aperture_follows_beam:
        return None
    walk = np.ptp(waves.origins[:, 0]) if isinstance(waves, FocusedWaves | DelayedWaves) else 0
    if walk > np.ptp(probe.positions[:, 0]) / 4 and not probe.is_phased:
        return None  # A sector about the centre would miss the ends of a walking aperture.
    if isinstance(waves, PlaneWaves):
        directions = np.asarray(waves.angles)
    elif isinstance(waves, DivergingWaves):
        directions = np.clip(waves.edges(probe), -np.pi / 4, np.pi / 4)
    elif isinstance(waves, FocusedWaves):
        directions = np.asarray(waves.directions)
    elif isinstance(waves, DelayedWaves):
        edges = np.arctan2(waves.rays.sine, waves.rays.cosine)[:, [0, -1]]
        diverging = np.clip(edges[edges[:, 0] < edges[:, 1]], -np.pi / 4, np.pi / 4)
        directions = np.append(waves.directions, diverging)
    else:
        return None
    low, high = directions.min(), directions.max()
    if high - low > FAN:
        return low, high
    if probe.is_phased and not waves.count_everywhere and abs(low + high) > FAN:
        # A narrow fan to one side, such as a colour box, leaves the column under the array.
        return max((low + high - FAN) / 2, -np.pi / 2), min((low + high + FAN) / 2, np.pi / 2)
    return None


def _axis(first: float, last: float, step: float) -> Float[np.ndarray, " point"]:
    return np.linspace(first, last, math.ceil((last - first) / step) + 1)
