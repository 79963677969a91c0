"""Soft histograms and their divergence, without a pixels × bins matrix.

A bin's response is a smooth function of a pixel's level. So the level axis is cut into fine cells, on each
of which every response is a cubic, and an image is reduced to four moments per cell. What follows works on
cells, whatever the size of the image.

Float32 cannot subtract two nearly equal histograms, so their difference is accumulated pixel by pixel, and
it cannot hold the far tails, so masses are kept as logarithms.
"""

import dataclasses
import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from usjax._core.platforms import isolated
from usjax.losses.pixels import Pair, compare, sum_over_tiles

CELL = 1 / 16  # A cell's width, times the logistic's growth rate.
TAIL = 14  # This far outside the bins, in the same unit, every response is a pure exponential.
NEAR = 1 / 4  # Two pixels this close, in cells, are expanded about the same centre.
BLOCK = 4096  # Pixels added into one accumulator: longer float32 sums drift.


@dataclasses.dataclass(frozen=True)
class Bins:
    """`count` logistic bins over ±`limit_db`, for levels no lower than `floor_db`."""

    floor_db: float
    limit_db: float
    count: int
    steepness: float

    @property
    def cell_db(self) -> float:
        return CELL / self.steepness

    @property
    def cells(self) -> range:
        """Cell `i` is centred `i * cell_db` above the floor."""
        top = self.limit_db + TAIL / self.steepness
        low, high = (max(0, level - self.floor_db) / self.cell_db for level in (-top, top))
        return range(math.floor(low), math.ceil(high) + 1)

    def responses(self) -> tuple[Float[np.ndarray, "cell bin"], Float[np.ndarray, "4 cell bin"]]:
        """The log of each bin's response at each centre, and the Taylor series of the response over that."""
        edges = np.linspace(-self.limit_db, self.limit_db, self.count + 1)
        beyond = CELL * np.array(self.cells)[:, None] - self.steepness * (edges - self.floor_db)
        # σ(a) − σ(b) is σ(a)·σ(−b) times a constant, which normalising removes.
        logs = -np.logaddexp(0, [-beyond[:, :-1], beyond[:, 1:]])
        rise, fall = sigmoids = np.exp(logs)
        slopes = sigmoids * (1 - sigmoids)
        d1, d2, d3 = fall - rise, -slopes.sum(0), slopes[1] * (1 - 2 * fall) - slopes[0] * (1 - 2 * rise)
        series = [np.ones_like(d1), d1, (d2 + d1**2) / 2, (d3 + 3 * d1 * d2 + d1**3) / 6]
        return logs.sum(0), np.stack([term * CELL**power for power, term in enumerate(series)])

    def locate(
        self, level: Float[Array, "*pixel"], change: Float[Array, "*pixel"] | float = 0.0
    ) -> tuple[Int[Array, "*pixel"], Float[Array, "*pixel"], Float[Array, "*pixel"]]:
        """The cell of `level + change` (dB above the floor), the offset in it, and its decay outside."""
        start = jnp.round(level / self.cell_db)
        offset = (level / self.cell_db - start) + change / self.cell_db  # keeps a small change's digits
        cell = start + jnp.round(offset)
        inside = jnp.clip(cell, self.cells[0], self.cells[-1])
        # The cap leaves an image that is wholly out of range something to normalise.
        decay = jnp.exp(-jnp.minimum(CELL * jnp.abs(cell - inside), 40))
        return inside.astype(jnp.int32) - self.cells[0], offset - jnp.round(offset), decay


def histogram(bins: Bins, pair: Pair) -> Float[Array, " bin"]:
    """The normalised soft histogram of a flattened target."""
    moments, _, _ = sum_over_tiles(functools.partial(_moments, bins), pair)
    return jnp.where(pair.keep.any(), jax.nn.softmax(_log_mass(bins, moments)), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def divergence(bins: Bins, pair: Pair) -> Float[Array, ""]:
    """KL(target ‖ prediction) between the soft histograms of a flattened pair."""
    return _kl(bins, *sum_over_tiles(functools.partial(_moments, bins), pair))[0]


@divergence.defjvp
def _divergence_jvp(bins: Bins, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A pixel's derivative depends on its own level alone, so it is read from a table of cubics.
    target, prediction, difference = sum_over_tiles(functools.partial(_moments, bins), *primals)
    value, by_log_p, by_log_q = _kl(bins, target, prediction, difference)

    def slope(moments: Array, by_log_mass: Array, level: Array) -> Array:
        (cubics,) = jax.vjp(functools.partial(_log_mass, bins), moments)[1](by_log_mass)

        def read(cubics: Array, level: Array) -> Array:
            cell, offset, _ = bins.locate(level)
            a, b, c = (cubics[n].at[cell].get(mode="clip", wrap_negative_indices=False) for n in (1, 2, 3))
            return a + offset * (2 * b + 3 * c * offset)

        return isolated(read, cubics.T / bins.cell_db, level) * bins.locate(level)[2]

    (predicted, wanted, _), (predicted_dot, wanted_dot, _) = jax.jvp(
        functools.partial(compare, floor_db=bins.floor_db), primals, tangents
    )
    return value, jnp.sum(
        slope(prediction, by_log_q, predicted.above_floor) * predicted_dot.above_floor
        + slope(target, by_log_p, wanted.above_floor) * wanted_dot.above_floor
    )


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

        if jax.default_backend() != "cpu":
            return scatter(jnp.stack(terms, -1))
        # Complex numbers are the one interleaved layout that XLA writes quickly on a CPU.
        low, high = scatter(jax.lax.complex(*terms[:2])), scatter(jax.lax.complex(*terms[2:]))
        return jnp.concatenate([low.real, low.imag, high.real, high.imag], -1)

    # A near pixel adds (t + step)ⁿ − tⁿ, written so that nothing cancels.
    growth = (0, step, step * (2 * t + step), step * (3 * t * (t + step) + step * step))
    moved = [jnp.where(near, decay * growth[n], moved_decay * u**n) for n in range(4)]
    far, close = add(cell, [decay * t**n for n in range(4)])
    far_moved, grown = add(jnp.where(near, cell, moved_cell), moved)
    return jnp.stack([far + close, far_moved + close + grown, (far_moved - far) + grown])


def _masses(
    bins: Bins, moments: Float[Array, "cell 4"], scaled_for: Float[Array, "cell 4"]
) -> tuple[Float[Array, " bin"], Float[Array, " bin"]]:
    """Each bin's mass, as a factor and the log of a scale at which `scaled_for` does not underflow."""
    log_response, series = (jnp.asarray(table, moments.dtype) for table in bins.responses())
    scale = jnp.max(log_response, 0, where=scaled_for[:, :1] != 0, initial=jnp.min(log_response))
    response = jnp.exp(jnp.minimum(log_response - scale[None], 1))  # only empty cells reach the cap
    return jnp.sum(response * sum(moments[:, n, None] * series[n] for n in range(4)), 0), scale


def _log_mass(bins: Bins, moments: Float[Array, "cell 4"]) -> Float[Array, " bin"]:
    mass, scale = _masses(bins, moments, moments)
    return jnp.log(jnp.where(mass == 0, 1, mass)) + scale  # zero only if every pixel is masked


def _kl(
    bins: Bins,
    target: Float[Array, "cell 4"],
    prediction: Float[Array, "cell 4"],
    difference: Float[Array, "cell 4"],
) -> tuple[Float[Array, ""], Float[Array, " bin"], Float[Array, " bin"]]:
    """The divergence, and its derivatives by the log masses of the target and of the prediction."""
    log_target, log_prediction = _log_mass(bins, target), _log_mass(bins, prediction)
    log_p = jax.nn.log_softmax(log_target)
    p = jnp.exp(log_p)

    def refine(log_ratio: Array, excess: Array) -> Array:
        """A ratio near 1 is known better from its excess over 1."""
        close = jnp.abs(log_ratio) < 0.3
        return jnp.where(close, jnp.log1p(jnp.where(close, excess, 0)), log_ratio)

    def gain(log_ratio: Array) -> Array:
        """p · (ratio − 1), also where p underflows."""
        return jnp.where(
            log_ratio < 1, p * jnp.expm1(jnp.minimum(log_ratio, 1)), jnp.exp(log_p + log_ratio) - p
        )

    mass, _ = _masses(bins, target, target)
    growth = refine(
        log_prediction - log_target, _masses(bins, difference, target)[0] / jnp.where(mass == 0, 1, mass)
    )
    total = jax.nn.logsumexp(log_prediction) - jax.nn.logsumexp(log_target)
    log_ratio = growth - refine(total, gain(growth).sum())
    # Adding Σ(q − p) = 0 makes every term positive and of second order, so that nothing cancels.
    series = p * log_ratio**2 * (1 / 2 + log_ratio * (1 / 6 + log_ratio * (1 / 24 + log_ratio / 120)))
    value = jnp.where(jnp.abs(log_ratio) < 0.1, series, gain(log_ratio) - p * log_ratio).sum()
    return value, -p * (log_ratio + value), gain(log_ratio)
