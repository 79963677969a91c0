"""The bins of a soft histogram, and their responses to a pixel's level.

With `a` the level's height above a bin's lower edge and `b` that above its upper one, both times the growth
rate, the response is σ(a) − σ(b). That is σ(a)·σ(−b) times a constant, which normalising removes.

A response is smooth. So the level axis is cut into fine cells, on each of which every response is a cubic.
"""

import dataclasses
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

CELL = 1 / 16  # A cell's width, times the logistic's growth rate.
TAIL = 14  # This far outside the bins, in the same unit, every response is a pure exponential.
DECAY = 40  # It falls by this much more and no further, which leaves any image something to normalise.


class Masses(NamedTuple):
    """Each bin's response, summed over the pixels of a target and of a prediction.

    Float32 cannot hold the far tails, so the sums are kept as logarithms. Nor can it subtract two nearly
    equal sums, so their difference is accumulated pixel by pixel.
    """

    log_target: Array
    log_prediction: Array
    excess: Array
    """`prediction / target − 1`. It holds only where the two are alike."""


@dataclasses.dataclass(frozen=True)
class Bins:
    """`count` logistic bins over ±`limit_db`, for levels no lower than `floor_db`."""

    floor_db: float
    limit_db: float
    count: int
    steepness: float

    @property
    def width(self) -> float:
        """A bin's width, times the growth rate."""
        return 2 * self.limit_db * self.steepness / self.count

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
        """The log of each bin's response at each cell's centre, and a cubic for the rest of the cell.

        The cubic is the Taylor series, in the offset from the centre, of the response divided by its value
        there.
        """
        edges = np.linspace(-self.limit_db, self.limit_db, self.count + 1)
        beyond = CELL * np.array(self.cells)[:, None] - self.steepness * (edges - self.floor_db)
        logs = -np.logaddexp(0, [-beyond[:, :-1], beyond[:, 1:]])
        rise, fall = sigmoids = np.exp(logs)
        slopes = sigmoids * (1 - sigmoids)
        d1, d2, d3 = fall - rise, -slopes.sum(0), slopes[1] * (1 - 2 * fall) - slopes[0] * (1 - 2 * rise)
        series = [np.ones_like(d1), d1, (d2 + d1**2) / 2, (d3 + 3 * d1 * d2 + d1**3) / 6]
        return logs.sum(0), np.stack([term * CELL**power for power, term in enumerate(series)])

    def locate(
        self, level: Float[Array, "*pixel"], change: Float[Array, "*pixel"] | float = 0.0
    ) -> tuple[Int[Array, "*pixel"], Float[Array, "*pixel"], Float[Array, "*pixel"]]:
        """For `level + change`, in dB above the floor: its cell, its offset in cells, and a factor.

        The factor is 1 within `cells`. Beyond them it is the responses' exponential decay from the nearest.
        """
        start = jnp.round(level / self.cell_db)
        offset = (level / self.cell_db - start) + change / self.cell_db  # keeps a small change's digits
        cell = start + jnp.round(offset)
        inside = jnp.clip(cell, self.cells[0], self.cells[-1])
        decay = jnp.exp(-jnp.minimum(CELL * jnp.abs(cell - inside), DECAY))
        return inside.astype(jnp.int32) - self.cells[0], offset - jnp.round(offset), decay
