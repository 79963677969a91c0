"""Gauss–Newton steps towards the smooth displacement between two pictures.

A field is `(2, row, column)`: a displacement in pixels for each cell of `CELL` × `CELL` pixels.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeVar, cast

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array
from jaxtyping import Float

from usjax._core.numerics import take
from usjax._core.platforms import isolated

Planes = TypeVar("Planes", bound=Array | np.ndarray)

CELL, LEVELS = 4, 4
_SURROUNDINGS = 6.0  # In cells. Wide enough to keep a wall's outline, which outlasts its speckle.
_FAINT = 0.07  # Of the grey range. Fainter texture is mostly noise, and is not raised to unit contrast.
_SOLVER_STEPS = 5


class Match(NamedTuple):
    """How two pictures agree in each cell. A step `d` changes their squared difference by `d·(Jd + 2b)`.

    `tensor` holds J's row-row, row-column and column-column entries, and `slope` holds b.
    """

    tensor: Float[Array, "3 row column"]
    slope: Float[Array, "2 row column"]
    correlation: Float[Array, "row column"]


def pyramid(picture: Float[Array, "row column"], mask: Float[Array, "row column"]) -> list[Array]:
    """The texture within `mask` at each scale, finest first. `picture` has been multiplied by `mask`."""
    levels = []
    for _ in range(LEVELS):
        levels.append(_texture(picture, mask))
        picture, mask = halve(picture), halve(mask)
    return levels


def compare(first: Float[Array, "row column"], second: Float[Array, "row column"], width: float) -> Match:
    """Linearise the difference between two textures, and correlate them over `width` cells."""
    sums = moments(first, second, CELL)
    product, power = blur(sums[5:], width)
    return Match(sums[:3], sums[3:5], jnp.clip(product / (power + 1e-3), 0, 1))


def moments(first: Array, second: Array, cell: int) -> Float[Array, "7 row column"]:
    """Over each cell: a `Match`'s tensor and slope, the textures' product, and their power."""
    total, change = jnp.pad(first + second, 1, "edge"), second - first
    down, across = (total[2:, 1:-1] - total[:-2, 1:-1]) / 4, (total[1:-1, 2:] - total[1:-1, :-2]) / 4
    pairs = (down, down), (down, across), (across, across), (down, change), (across, change)
    products = [a * b for a, b in pairs] + [first * second, (first**2 + second**2) / 2]
    return jnp.stack([pool(each, cell) for each in products])  # Stacked first, they would all be stored.


def solve(
    match: Match,
    weight: Float[Array, "row column"],
    field: Float[Array, "2 row column"],
    penalties: Float[Array, "4"],
) -> Float[Array, "2 row column"]:
    """`field` after a step that weighs the match against the squares of its derivatives of order 0 to 3."""
    tensor, penalty = weight[None] * match.tensor, roughness(penalties, weight.shape)[None]
    target = -cosines(weight[None] * match.slope) - penalty * cosines(field)
    typical = (tensor[0] + tensor[2]).mean() / 2
    return field + conjugate_gradients(partial(times, tensor), penalty, typical, target, _SOLVER_STEPS)


def times(tensor: Float[Array, "3 ..."], vector: Float[Array, "2 ..."]) -> Float[Array, "2 ..."]:
    """The product of a symmetric 2 × 2 tensor and a vector."""
    (rr, rc, cc), (r, c) = tensor, vector
    return jnp.stack([rr * r + rc * c, rc * r + cc * c])


def roughness(
    penalties: Float[Array, "*field 4"], shape: tuple[int, ...]
) -> Float[Array, "*field row column"]:
    """What each of the `cosines` costs, under penalties on the squares of derivatives of order 0 to 3."""
    laplacian = np.add.outer(*(2 - 2 * np.cos(np.pi * np.arange(n) / n) for n in shape))
    return jnp.tensordot(penalties, np.array([laplacian**order for order in range(4)], np.float32), 1)


def cosines(values: Array, *, inverse: bool = False) -> Array:
    """The orthonormal cosine transform of the last two axes."""
    down, across = (
        scipy.fft.dct(np.eye(n, dtype=np.float32), axis=int(inverse), norm="ortho") for n in values.shape[-2:]
    )
    return down @ values @ across.T


def conjugate_gradients(
    operator: Callable[[Array], Array], penalty: Array, typical: Array, target: Array, steps: int
) -> Array:
    """The field x for which `cosines(operator(x)) + penalty · cosines(x)` is `target`.

    Penalties on derivatives are diagonal in cosines, where a few steps settle the widest modes too.
    `typical` is the operator's mean diagonal. JAX's own solver would be no quicker on a CPU, and make a GPU
    wait on the host to test each step for convergence.
    """
    diagonal = penalty + typical

    def iterate(_: Array, state: tuple[Array, ...]) -> tuple[Array, ...]:
        found, residual, direction, last_size = state
        size = jnp.vdot(residual, residual / diagonal) + 1e-12
        direction = residual / diagonal + size / last_size * direction
        image = cosines(operator(cosines(direction, inverse=True))) + penalty * direction
        length = size / (jnp.vdot(direction, image) + 1e-12)
        return found + length * direction, residual - length * image, direction, size

    start = jnp.zeros_like(target), target, jnp.zeros_like(target), jnp.float32(1)
    return cosines(jax.lax.fori_loop(0, steps, iterate, start)[0], inverse=True)


def warp(picture: Float[Array, "*plane row column"], shift: Float[Array, "2 row column"]) -> Array:
    """`picture`, or each of a stack, read at each pixel plus its `shift`."""
    rows, columns = (jax.lax.broadcasted_iota(jnp.float32, shift.shape[1:], axis) for axis in (0, 1))
    return isolated(lambda shift: sample(picture, rows + shift[0], columns + shift[1]), shift)


def sample(values: Array, rows: Float[Array, "*point"], columns: Float[Array, "*point"]) -> Array:
    """Interpolate a plane, or each of a stack, bilinearly. Past its edges it stays as it is there."""
    height, width = values.shape[-2:]

    def locate(rows: Array, columns: Array) -> tuple[Array, Array, Array]:
        rows, columns = jnp.clip(rows, 0, height - 1), jnp.clip(columns, 0, width - 1)
        top, left = jnp.minimum(jnp.floor(rows), height - 2), jnp.minimum(jnp.floor(columns), width - 2)
        return (top.astype(int) * width + left.astype(int)).ravel(), rows - top, columns - left

    def read(plane: Array) -> Array:
        a, b, c, d = (take(plane.ravel()[k:], index).reshape(rows.shape) for k in (0, 1, width, width + 1))
        upper, lower = a + across * (b - a), c + across * (d - c)
        return upper + down * (lower - upper)

    index, down, across = isolated(locate, rows, columns)
    return read(values) if values.ndim == 2 else jax.vmap(read)(values)


def pool(values: Array, factor: int) -> Array:
    """The mean of each block of the last two axes."""
    rows = sum(values[..., k::factor, :] for k in range(factor))
    blocks = np.repeat(np.eye(values.shape[-1] // factor, dtype=np.float32), factor, axis=0)
    return jnp.matmul(rows, blocks) / factor**2


def enlarge(values: Array, factor: int) -> Array:
    """Interpolate the last two axes linearly, from blocks to their pixels."""

    def tents(length: int) -> np.ndarray:
        at = np.clip((np.arange(length * factor) + 0.5) / factor - 0.5, 0, length - 1)
        return np.maximum(1 - np.abs(np.subtract.outer(at, np.arange(length))), 0).astype(np.float32)

    return tents(values.shape[-2]) @ (values @ tents(values.shape[-1]).T)


def blur(values: Planes, width: float) -> Planes:
    """A Gaussian mean over the last two axes."""
    down, across = (gaussians(np.arange(n), n, width) for n in values.shape[-2:])
    return cast(Planes, down @ values @ across.T)


def gaussians(centres: np.ndarray, length: int, width: float) -> Float[np.ndarray, "centre length"]:
    """Weights that take a mean about each centre. They fade for centres past the ends."""
    weights = np.exp(-0.5 * (np.subtract.outer(centres, np.arange(length)) / width) ** 2)
    weights[weights < 1e-4] = 0  # Denormal numbers are slow.
    return (weights / np.maximum(weights.sum(axis=1, keepdims=True), 0.5)).astype(np.float32)


def _texture(picture: Array, mask: Array) -> Array:
    def local_mean(masked: Array) -> Array:
        return enlarge(blur(pool(masked, CELL), _SURROUNDINGS) / coverage, CELL)

    coverage = blur(pool(mask, CELL), _SURROUNDINGS) + 1e-4
    detail = picture - mask * local_mean(picture)
    return detail * jax.lax.rsqrt(local_mean(detail**2) + _FAINT**2)


def halve(values: Array) -> Array:
    """A picture at half the size, without aliasing."""
    x = jnp.pad(values, 1, "edge")
    x = x[:-3:2] + 3 * (x[1:-2:2] + x[2:-1:2]) + x[3::2]
    return (x[:, :-3:2] + 3 * (x[:, 1:-2:2] + x[:, 2:-1:2]) + x[:, 3::2]) / 64
