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
from jaxtyping import Bool, Float, Int

CELL = 1 / 16  # A cell's width, times the logistic's growth rate.
TAIL = 14  # This far outside the bins, in the same unit, every response is a pure exponential.
NEAR = 1 / 4  # Two pixels this close, in cells, are expanded about the same centre.
BLOCK = 4096  # Pixels added into one accumulator: longer float32 sums drift.
TILE = 16  # Blocks in flight, which bounds the scratch memory.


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
        """Cell `i` is centred on `i * cell_db`."""
        top = self.limit_db + TAIL / self.steepness
        return range(math.floor(max(self.floor_db, -top) / self.cell_db), math.ceil(top / self.cell_db) + 1)

    def responses(self) -> tuple[Float[np.ndarray, "cell bin"], Float[np.ndarray, "4 cell bin"]]:
        """The log of each bin's response at each centre, and the Taylor series of the response over that."""
        edges = np.linspace(-self.limit_db, self.limit_db, self.count + 1)
        beyond = CELL * np.array(self.cells)[:, None] - self.steepness * edges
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
        """The cell of `level + change`, the offset from its centre, and the decay past the last cell."""
        start = jnp.round(level / self.cell_db)
        offset = (level / self.cell_db - start) + change / self.cell_db  # keeps a small change's digits
        cell = start + jnp.round(offset)
        inside = jnp.clip(cell, self.cells[0], self.cells[-1])
        # The cap leaves an image that is wholly out of range something to normalise.
        decay = jnp.exp(-jnp.minimum(CELL * jnp.abs(cell - inside), 40))
        return inside.astype(jnp.int32) - self.cells[0], offset - jnp.round(offset), decay


def histogram(bins: Bins, level: Float[Array, " pixel"], keep: Bool[Array, " pixel"]) -> Float[Array, " bin"]:
    """The normalised soft histogram of the levels (dB) that `keep` selects."""
    moments, _, _ = _moments(bins, level, jnp.zeros_like(level), keep)
    return jnp.where(keep.any(), jax.nn.softmax(_log_mass(bins, moments)), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def divergence(
    bins: Bins, level: Float[Array, " pixel"], change: Float[Array, " pixel"], keep: Bool[Array, " pixel"]
) -> Float[Array, ""]:
    """KL(p ‖ q), where p is the soft histogram of `level` and q that of `level + change`."""
    return _compare(bins, *_moments(bins, level, change, keep))[0]


@divergence.defjvp
def _divergence_jvp(bins: Bins, primals: Any, tangents: Any) -> tuple[Array, Array]:
    # A pixel's derivative depends on its own level alone, so it is read from a table of cubics.
    (level, change, keep), (level_dot, change_dot, _) = primals, tangents
    target, prediction, difference = _moments(bins, level, change, keep)
    value, by_log_p, by_log_q = _compare(bins, target, prediction, difference)

    def slope(moments: Array, by_log_mass: Array, change: Array | float) -> Array:
        (cubics,) = jax.vjp(functools.partial(_log_mass, bins), moments)[1](by_log_mass)
        cell, offset, decay = bins.locate(level, change)
        a, b, c = (cubics[:, power].at[cell].get(mode="clip") for power in (1, 2, 3))
        return jnp.where(keep, decay / bins.cell_db * (a + offset * (2 * b + 3 * c * offset)), 0)

    by_target, by_prediction = slope(target, by_log_p, 0.0), slope(prediction, by_log_q, change)
    return value, jnp.sum(by_target * level_dot + by_prediction * (level_dot + change_dot))


def _moments(
    bins: Bins, level: Float[Array, " pixel"], change: Float[Array, " pixel"], keep: Bool[Array, " pixel"]
) -> Float[Array, "3 cell 4"]:
    """Sums of the powers of the offsets in each cell: the target's, the prediction's, and the difference."""
    cells = len(bins.cells)

    def add_block(level: Array, change: Array, keep: Array) -> Array:
        cell, t, decay = bins.locate(level)
        moved_cell, u, moved_decay = bins.locate(level, change)
        step = change / bins.cell_db
        near = jnp.abs(step) < NEAR
        before = [decay * power for power in (1, t, t * t, t**3)]
        # (t + step)ⁿ − tⁿ, with no cancellation.
        growth = (0, step, step * (2 * t + step), step * (3 * t * (t + step) + step * step))
        after = [
            jnp.where(near, decay * grown, moved_decay * power)
            for grown, power in zip(growth, (1, u, u * u, u**3), strict=True)
        ]

        def add(cell: Array, powers: list[Array]) -> Array:
            row = jnp.where(keep, cell + cells * near, 2 * cells)
            return jnp.zeros((2 * cells, 4), level.dtype).at[row].add(jnp.stack(powers, -1), mode="drop")

        return jnp.stack([add(cell, before), add(jnp.where(near, cell, moved_cell), after)])

    def add_tile(tile: tuple[Array, ...]) -> Array:
        (far, near), (far_moved, growth) = jax.vmap(add_block)(*tile).sum(0).reshape(2, 2, cells, 4)
        return jnp.stack([far + near, far_moved + near + growth, (far_moved - far) + growth])

    tiles = math.ceil(level.size / (TILE * BLOCK))
    blocks = math.ceil(level.size / (tiles * BLOCK))
    block = math.ceil(level.size / (tiles * blocks))
    padding = (0, tiles * blocks * block - level.size)
    tiled = tuple(jnp.pad(each, padding).reshape(tiles, blocks, block) for each in (level, change, keep))
    return jax.lax.map(add_tile, tiled).sum(0)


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


def _compare(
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
