"""Delay-and-sum in the order that suits an accelerator: many echoes as one array, and one sum over it.

XLA fuses the array into its sum, so that a GPU never stores it. Each piece of the waves and elements is then
one kernel, in which neighbouring threads take neighbouring pixels and read neighbouring rows of the table.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.sharding import varying_like
from usjax.acquisition import Acquisition
from usjax.beamforming.echo import Leg, Setup, echo, receive_legs, some_channels, some_waves, transmit_leg
from usjax.beamforming.frames import in_batches, slots
from usjax.beamforming.fusion import fused_sum, weighted_rows
from usjax.beamforming.tiles import Tiling

_PIXELS, _WAVES = 2**21, 96
"""The most whose transmit delays are held at once."""
_ELEMENTS = 8
"""The fewest that share those delays in one kernel."""
_STRIP = 1024
"""Pixels whose receive delays stay in the cache while every frame uses them."""


def images(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "row column 2"],
    setup: Setup,
) -> Inexact[Array, "frame row column"]:
    """The sum of the echoes over waves and elements."""
    flat = points.reshape(-1, 2)
    table = channels[0, ..., 0].size * setup.upsampling.fine

    def some_frames(frames: Array) -> Inexact[Array, "frame point"]:
        kernel = functools.partial(_sum, frames, acquisition, setup, by_element=False)
        return in_batches(lambda points: kernel(points).T, flat, _PIXELS).T

    most = setup.tuning.scratch // max(table, len(flat))
    return in_batches(some_frames, channels, most).reshape(-1, *points.shape[:2])


def delayed_signals(
    channels: Inexact[Array, "transmit element sample"],
    acquisition: Acquisition,
    points: Float[Array, "point 2"],
    setup: Setup,
) -> Complex[Array, "element point"]:
    """The sum of the echoes over waves alone."""
    return _sum(channels[None], acquisition, setup, points, by_element=True)[0]


def _sum(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    setup: Setup,
    points: Float[Array, "point 2"],
    *,
    by_element: bool,
) -> Inexact[Array, "frame *element point"]:
    """The sum over waves, and over elements too unless `by_element`, in one kernel for each piece."""
    tiling = Tiling.of((1, len(points)), _STRIP)
    strips, (frames, _, count, _) = tiling.split(points[None]), channels.shape
    wave_batches, element_groups = _pieces(channels.shape, len(points), setup)
    apodization, steering = setup.apodization(acquisition), setup.steering(acquisition, strips)

    @jax.checkpoint
    def add_waves(total: Array, waves: Int[Array, " wave"]) -> tuple[Array, None]:
        transmit = jax.vmap(functools.partial(transmit_leg, some_waves(acquisition, waves)))(strips)

        @jax.checkpoint
        def add_elements(total: Array, elements: Int[Array, " member"]) -> tuple[Array, Array | None]:
            signals, part = some_channels(channels, acquisition, waves, elements)
            table = setup.upsampling.table(signals, part)
            receive = jax.vmap(functools.partial(receive_legs, part, apodization))(strips, steering)
            echoes = _echoes(table if setup.analytic else table.real, setup, transmit, receive)
            if by_element:
                return total, fused_sum(echoes, (2,), setup.tuning)
            return total + fused_sum(echoes, (2, 3), setup.tuning), None

        total, groups = jax.lax.scan(add_elements, total, element_groups)
        if groups is not None:
            total += jnp.concatenate(groups, axis=2)[:, :, :count]
        return total, None

    shape = len(strips), frames, *[count] * by_element, strips.shape[1]
    blank = jnp.zeros(shape, jnp.result_type(channels, 1j) if setup.analytic else channels.real.dtype)
    total, _ = jax.lax.scan(add_waves, varying_like(blank, channels), wave_batches)
    return jnp.moveaxis(total, 0, -2).reshape(*shape[1:-1], -1)[..., : len(points)]


def _pieces(
    shape: tuple[int, ...], pixels: int, setup: Setup
) -> tuple[Int[np.ndarray, "batch wave"], Int[np.ndarray, "group member"]]:
    """The waves and the elements of each kernel: as many as the limits on its terms and its arrays allow."""
    (frames, waves, elements, _), tuning = shape, setup.tuning
    channels = min(tuning.terms // pixels, tuning.scratch // setup.upsampling.fine) // frames
    wave_batches = slots(waves, min(_WAVES, channels // _ELEMENTS))
    members = min(channels // wave_batches.shape[1], 2 * tuning.scratch // pixels)
    return wave_batches, slots(elements, members)


def _echoes(
    table: Inexact[Array, "frame wave member row"], setup: Setup, transmit: Leg, receive: Leg
) -> Inexact[Array, "strip frame wave member point"]:
    """From legs of `(strip, wave, point)` and `(strip, member, point)`."""
    frames, waves, members, _ = table.shape
    channel = jnp.arange(frames * waves * members).reshape(1, frames, waves, members, 1)
    transmit = jax.tree.map(lambda leaf: leaf[:, None, :, None], transmit)
    receive = jax.tree.map(lambda leaf: leaf[:, None, None], receive)
    if frames > 1:
        # Store the receive legs, and nothing more. If XLA saw that the frames share their delays, it would
        # store every tap of the spline, and reading those back takes longer than computing them.
        receive, zeros = jax.lax.optimization_barrier(
            (receive, jnp.zeros((1, frames, 1, 1, 1), table.real.dtype))
        )
        transmit = transmit._replace(delay=transmit.delay + zeros)
    return echo(functools.partial(weighted_rows, table.ravel()), setup.upsampling, channel, transmit, receive)
