"""The slabs' spectra transformed onto the grid's rows, under the shallow rows of delay-and-sum."""

import functools
import itertools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.numerics import added
from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming import das, fourier
from usjax.beamforming.frames import in_batches
from usjax.beamforming.slabs.migration import Migration, kernel_table
from usjax.beamforming.slabs.sizes import Record, Slab, Stack
from usjax.beamforming.slabs.summing import image_spectra
from usjax.beamforming.tiles import where_needed
from usjax.beamforming.tuning import Tuning
from usjax.geometry import Grid
from usjax.geometry.beams import smoothstep


def migrate(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    grid: Grid,
    stack: Stack,
    tuning: Tuning,
    *,
    analytic: bool,
) -> Inexact[Array, "frame z x"]:
    """Each frame's image. Rows below the last slab are 0, as the record holds no echo from there."""
    migrations = [
        Migration(stack.record, slab, kernel_table(slab.kernel), acquisition.sound_speed)
        for slab in stack.slabs
    ]
    order = jnp.argsort(grid.z)
    x, z = jnp.asarray(grid.x), jnp.asarray(grid.z)[order]

    def deep(frame: Inexact[Array, "transmit element sample"]) -> Inexact[Array, "z x"]:
        spectra = image_spectra(frame, acquisition, migrations, tuning)
        image = varying_like(jnp.zeros(grid.shape, spectra[0].dtype), frame)
        image = image if analytic else image.real
        for part, slab, spectrum in zip(itertools.count(1), stack.slabs, spectra):
            form = functools.partial(_rows, spectrum, x, acquisition, stack.record, slab, tuning)
            image = _fill(image, form, part, z, stack)
        return image

    def shallow(z: Float[Array, " row"]) -> Inexact[Array, "frame row x"]:
        points, aperture = jnp.stack(jnp.meshgrid(x, z), axis=-1), stack.slabs[0].kernel.aperture
        return das.delay_and_sum(
            _opening(channels, stack), acquisition, points, aperture, tuning, analytic=analytic
        )

    return _fill(jax.lax.map(deep, channels), shallow, 0, z, stack)[:, jnp.argsort(order)]


def _fill(
    image: Inexact[Array, "*frame z x"],
    form: Callable[[Array], Array],
    part: int,
    z: Float[Array, " z"],
    stack: Stack,
) -> Inexact[Array, "*frame z x"]:
    """Put `form(depths)` in one part's rows of an `image` whose depths `z` are sorted.

    Part 0 lies above the slabs. If the count of its rows is not exact, it is formed as often as it takes.
    """
    assert stack.rows is not None
    counts = stack.rows.counts

    def rows_from(start: Array | int, size: int) -> Array:
        rows = form(jax.lax.dynamic_slice_in_dim(z, start, size))
        return rows if jnp.iscomplexobj(image) else rows.real

    if stack.rows.exact:
        start, size = sum(counts[:part]), counts[part]
        return (
            jax.lax.dynamic_update_slice_in_dim(image, rows_from(start, size), start, -2) if size else image
        )

    first, last = ((z < depth).sum() for depth in [-math.inf, *stack.depths][part : part + 2])
    size = min(max(counts[part], 8), len(z))

    def step(index: Int[Array, ""], image: Array) -> Array:
        start = jnp.minimum(first + index * size, len(z) - size)
        row = (start + jnp.arange(size)).reshape(*[1] * (image.ndim - 2), size, 1)
        before = jax.lax.dynamic_slice_in_dim(image, start, size, -2)
        after = jnp.where((row >= first) & (row < last), rows_from(start, size), before)
        return jax.lax.dynamic_update_slice_in_dim(image, after, start, -2)

    return where_needed(step, first + size * jnp.arange(math.ceil(len(z) / size)) < last, image)


def _opening(
    channels: Inexact[Array, "frame transmit element sample"], stack: Stack
) -> Inexact[Array, "frame transmit element shallow"]:
    """The samples that the shallow rows need, fading out where the record goes on."""
    count, record = stack.shallow_samples, stack.record
    if count == channels.shape[-1]:
        return channels
    fall = smoothstep(np.arange(count, 0, -1) / (stack.slabs[0].ramp * record.coarse / record.fine))
    return channels[..., :count] * jnp.asarray(fall, channels.real.dtype)[None, None, None]


def _rows(
    spectrum: Complex[Array, "row column term"],
    x: Float[Array, " x"],
    acquisition: Acquisition,
    record: Record,
    slab: Slab,
    tuning: Tuning,
    z: Float[Array, " z"],
) -> Complex[Array, "z x"]:
    """Transform each term back in z, add them with their functions of depth, and transform the sum in x."""
    (top, bottom), table = slab.kernel.depths, slab.kernel.terms().depth
    position = jnp.clip(jnp.log(jnp.maximum(z, top) / top) / math.log(bottom / top), 0, 1) * (len(table) - 1)
    weights = jax.vmap(lambda term: jnp.interp(position, jnp.arange(len(table)), term))(table.T)
    weights *= acquisition.sound_speed / (record.width * slab.depth_period)

    def along_z(columns: Complex[Array, "column term row"]) -> Complex[Array, "column z"]:
        terms = fourier.fourier_series(columns, slab.rows.start, z / slab.depth_period)
        return added(terms[:, n] * weight[None] for n, weight in enumerate(weights))

    def along_x(rows: Complex[Array, "z column"]) -> Complex[Array, "z x"]:
        from_first = x / record.width + (acquisition.probe.elements - 1) / 2 / record.element_length
        return fourier.fourier_series(rows, slab.columns.start, from_first)

    lines = in_batches(along_z, spectrum.transpose(1, 2, 0), max(1, tuning.lines // 4))
    return in_batches(along_x, lines.T, tuning.lines)
