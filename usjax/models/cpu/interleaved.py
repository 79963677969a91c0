"""3×3 convolutions in the shapes that XLA runs well on a CPU.

Features here are `(z, x, batch, channel)`: the batch is one image, with its members' columns interleaved.
That and the rest follow from how XLA treats a convolution:

- It shares each row between cores, and only if the row is long.
- It uses its quick library only above 16 channels, and never for a dilated input.
- It forms a kernel's gradient from products of three rows, and reads all the features again for each.
- It reorders the axes of that gradient only outside loops. Inside one it falls back on scalar code.
"""

import functools
import math
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from usjax._core.numerics import added

Features: TypeAlias = Float[Array, "_ _ _ _"]
Kernel: TypeAlias = Float[Array, "_ _ _ _"]
Padding: TypeAlias = list[tuple[int, int]]

LAYOUT = ("NHWC", "HWIO", "NHWC")
TRANSPOSE = {"same": "same", "down": "up", "up": "down"}
STRIP, WHOLE = 2**17, 2**20
"""A kernel's gradient reads this many values at a time, to stay in a core's cache, if it has over `WHOLE`."""
WINOGRAD_CHANNELS, WINOGRAD_WORK = 128, 2**28
"""Winograd's transforms repay their time from this width, and their compilation from this many products."""


@functools.partial(jax.custom_jvp, nondiff_argnums=(2,))
def convolve(x: Features, kernel: Kernel, resample: str) -> Features:
    """Keep the size (`same`), halve it (`down`) or double it (`up`)."""
    large = x.shape[3] >= WINOGRAD_CHANNELS and x.size * kernel.shape[3] >= WINOGRAD_WORK
    if resample == "same" and large and x.dtype.itemsize >= 4:
        return _winograd(x, kernel)
    return _forward(x, kernel, resample)


@functools.partial(convolve.defjvp, symbolic_zeros=True)
def _convolve_jvp(resample: str, primals: tuple[Features, Kernel], tangents: tuple) -> tuple[Array, Array]:
    # Each term is written so that its transpose, which is what a gradient runs, is quick.
    (x, kernel), (x_dot, kernel_dot) = primals, tangents
    y, terms = convolve(x, kernel, resample), []
    if not isinstance(x_dot, SymbolicZero):
        flipped = kernel[::-1, ::-1].swapaxes(2, 3)
        terms += jax.linear_transpose(lambda y: _forward(y, flipped, TRANSPOSE[resample]), y)(x_dot)
    if not isinstance(kernel_dot, SymbolicZero):
        terms.append(_kernel_term(x, kernel_dot, resample))
    return y, functools.reduce(jnp.add, terms)


def four_phases(kernel: Kernel) -> Kernel:
    """A kernel that doubles the size, as one from 2×2 inputs to the channels of 2×2 outputs."""
    kernel = jnp.pad(kernel, [(0, 1), (0, 1), (0, 0), (0, 0)]).reshape(2, 2, 2, 2, *kernel.shape[2:])
    return lax.collapse(kernel[:, ::-1, :, ::-1].transpose(0, 2, 4, 1, 3, 5), 3)


def _forward(x: Features, kernel: Kernel, resample: str) -> Features:
    if resample == "up":
        return _up(x, kernel)
    if resample == "down":  # A stride cannot step over interleaved columns.
        y = lax.conv_general_dilated(jnp.moveaxis(x, 2, 0), kernel, (2, 2), [(1, 1)] * 2, None, None, LAYOUT)
        return jnp.moveaxis(y, 0, 2)
    fold = _fold(len(x), max(kernel.shape[2:]))
    return _unfold(_slide(x, _folded(kernel, fold), [(1, 1)] * 2, fold), fold)


def _slide(x: Features, kernel: Kernel, padding: Padding, stride: int = 1) -> Features:
    _, columns, batch, _ = x.shape
    x, padding = lax.collapse(x, 1, 3)[None], [padding[0], (batch * padding[1][0], batch * padding[1][1])]
    y = lax.conv_general_dilated(x, kernel, (stride, 1), padding, None, (1, max(batch, 1)), LAYOUT)
    return y.reshape(y.shape[1], columns, batch, y.shape[3])


def _winograd(x: Features, kernel: Kernel) -> Features:
    """Four rows from six products, not twelve: F(4, 3) of Lavin and Gray (CVPR 2016), along z only.

    Rows and taps are read as polynomials, multiplied at 0, ±1, ±2 and infinity, and interpolated.
    """
    points = np.array([0, 1, -1, 2, -2])

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(points, terms, increasing=True), np.eye(terms)[-1]])

    def combine(weights: np.ndarray, terms: Array | list[Array]) -> Array:
        pairs = zip(weights.round(15).tolist(), terms, strict=True)
        return added(weight * term for weight, term in pairs if weight)

    rows, y = [_rows(x, jnp.arange(0, len(x), 4) + shift) for shift in range(-1, 5)], []
    for into, taps, out in zip(np.linalg.inv(evaluation(6)).T, evaluation(3), evaluation(4), strict=True):
        product = _slide(combine(into, rows), combine(taps, kernel)[None], [(0, 0), (1, 1)])
        y.append(product[:, None] * jnp.asarray(out, x.dtype).reshape(1, 4, 1, 1, 1))
    return lax.collapse(functools.reduce(jnp.add, y), 0, 2)[: len(x)]


def _rows(x: Features, index: Int[Array, " _"]) -> Features:
    """`x[index]`, with zeros beyond the edges. A pad would be slow."""
    inside = (index >= 0) & (index < len(x))
    return jnp.where(inside[:, None, None, None], jnp.take(x, index, 0, mode="clip"), 0)


def _up(x: Features, kernel: Kernel) -> Features:
    """Along each axis, even outputs see the middle tap, and odd ones the outer two."""
    rows, columns, batch, _ = x.shape
    taps = [slice(1, 2), slice(0, 3, 2)]
    phase = jnp.arange(4).reshape(1, 2, 1, 2, 1, 1)

    def outputs(i: int, j: int) -> Array:
        y = _slide(x, kernel[taps[i], taps[j]], [(0, i), (0, j)])
        return jnp.where(phase == 2 * i + j, y[:, None, :, None], 0)  # Unlike a stack, this fuses.

    y = outputs(0, 0) + outputs(0, 1) + outputs(1, 0) + outputs(1, 1)
    return y.reshape(2 * rows, 2 * columns, batch, y.shape[-1])


def _fold(rows: int, channels: int) -> int:
    """How many rows of the output to form at once, as channels, to have more than 16."""
    return math.gcd(rows, 1 if channels > 16 else 2 if channels > 8 else 4)


def _folded(kernel: Kernel, fold: int, stride: int = 1) -> Kernel:
    shifts = [(stride * row, stride * (fold - 1 - row)) for row in range(fold)]
    return jnp.concatenate([jnp.pad(kernel, [shift, (0, 0), (0, 0), (0, 0)]) for shift in shifts], -1)


def _unfold(y: Features, down: int, across: int = 1) -> Features:
    """Spread each pixel's channels over `down` × `across` pixels."""
    rows, columns, batch, channels = y.shape
    y = y.reshape(rows, columns, batch, down, across, channels // (down * across))
    return y.transpose(0, 3, 1, 4, 2, 5).reshape(rows * down, columns * across, batch, y.shape[-1])


def _kernel_term(x: Features, kernel: Kernel, resample: str) -> Features:
    """The convolution again, a strip at a time, with the channels laid along each row.

    Its transpose in `kernel` is then a product with 3 × channels rows, and has its axes in XLA's order.
    """
    _, columns, batch, channels = x.shape
    stride = 2 if resample == "down" else 1
    if resample == "up":
        kernel = four_phases(kernel)
        before, step, spread = 0, 1, (2, 2)
    else:
        fold = _fold(len(x) // stride, kernel.shape[3])
        kernel = _folded(kernel, fold, stride)
        before, step, spread = 1, stride * fold, (fold, 1)
    rows, row_size = len(x) // step, columns // stride * batch * kernel.shape[3]
    most = rows if rows * row_size <= WHOLE else max(STRIP // row_size, 1)
    height = max(n for n in range(1, most + 1) if rows % n == 0)
    kernel = lax.collapse(kernel, 1, 3)[None]

    @functools.partial(jax.checkpoint, prevent_cse=False)  # Or a gradient would store every strip of x.
    def strip(start: ArrayLike) -> Features:
        window = _rows(x, start - before + jnp.arange((height - 1) * step + kernel.shape[1]))
        y = lax.conv_general_dilated(
            lax.collapse(window.swapaxes(2, 3), 1, 3)[None],
            kernel,
            (step, stride * channels),
            [(0, 0), (before * channels, channels)],
            dimension_numbers=("CHWN", "IHWO", "HWNC"),
        )
        return _unfold(y, *spread)

    if height == rows:
        return strip(0)
    return lax.collapse(lax.map(strip, jnp.arange(0, len(x), height * step)), 0, 2)
