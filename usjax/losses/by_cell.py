"""A CPU's way to sum the bins' responses: reduce an image to four moments in each cell of the level axis.

The work for a pixel is then the same for any number of bins. It takes a scatter, whose additions a CPU makes
in order and an accelerator does not.
"""

import functools
import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax.losses.binning import Bins, Masses
from usjax.losses.pixels import Pair, compare
from usjax.losses.summing import sum_over_tiles

NEAR = 1 / 4  # Two pixels this close, in cells, are expanded about the same centre.
BLOCK = 4096  # Pixels added into one accumulator: longer float32 sums drift.


def masses(bins: Bins, pair: Pair) -> Masses:
    """The masses of one pair of images."""
    target, prediction, difference = sum_over_tiles(functools.partial(_moments, bins), pair)
    (wanted, scale), (predicted, predicted_scale) = (
        _scaled_mass(bins, each, each) for each in (target, prediction)
    )
    wanted, predicted = (jnp.where(mass == 0, 1, mass) for mass in (wanted, predicted))  # if all is masked
    excess = _scaled_mass(bins, difference, target)[0] / wanted
    return Masses(jnp.log(wanted) + scale, jnp.log(predicted) + predicted_scale, excess)


def _moments(bins: Bins, pair: Pair) -> Float[Array, "3 cell 4"]:
    """Sums of the powers of the offsets in each cell: the target's, the prediction's, and the difference."""
    _, target, change = compare(pair, bins.floor_db)
    cell, t, decay = bins.locate(target.above_floor)
    moved_cell, u, moved_decay = bins.locate(target.above_floor, change)
    step = change / bins.cell_db
    near = jnp.abs(step) < NEAR
    cells, blocks = len(bins.cells), math.ceil(t.size / BLOCK)

    def add(cell: Array, terms: list[Array]) -> Array:
        """Sum each term by cell, the far pixels apart from the near ones."""
        row = jnp.where(pair.keep, (jnp.arange(t.size) // BLOCK * 2 + near) * cells + cell, -1)

        def scatter(values: Array) -> Array:
            sums = jnp.zeros((blocks * 2 * cells, *values.shape[1:]), values.dtype)
            sums = sums.at[row].add(values, mode="drop", wrap_negative_indices=False)
            return sums.reshape(blocks, -1).sum(0).reshape(2, cells, -1)

        # Complex numbers are the one interleaved layout that XLA writes quickly.
        low, high = scatter(jax.lax.complex(*terms[:2])), scatter(jax.lax.complex(*terms[2:]))
        return jnp.concatenate([low.real, low.imag, high.real, high.imag], -1)

    # A near pixel adds (t + step)ⁿ − tⁿ, written so that nothing cancels.
    growth = (0, step, step * (2 * t + step), step * (3 * t * (t + step) + step * step))
    moved = [jnp.where(near, decay * growth[n], moved_decay * u**n) for n in range(4)]
    far, close = add(cell, [decay * t**n for n in range(4)])
    far_moved, grown = add(jnp.where(near, cell, moved_cell), moved)
    return jnp.stack([far + close, far_moved + close + grown, (far_moved - far) + grown])


def _scaled_mass(
    bins: Bins, moments: Float[Array, "cell 4"], scaled_for: Float[Array, "cell 4"]
) -> tuple[Float[Array, " bin"], Float[Array, " bin"]]:
    """Each bin's mass, as a factor and the log of a scale at which `scaled_for` does not underflow."""
    log_response, series = (jnp.asarray(table, moments.dtype) for table in bins.responses())
    scale = jnp.max(log_response, 0, where=scaled_for[:, :1] != 0, initial=jnp.min(log_response))
    response = jnp.exp(jnp.minimum(log_response - scale[None], 1))  # only empty cells reach the cap
    return jnp.sum(response * sum(moments[:, n, None] * series[n] for n in range(4)), 0), scale
