"""Running code on the CPU with the products of a GPU or TPU.

Unless its precision is pinned to "highest", a float32 product or convolution has its inputs rounded first: to
TF32 on a GPU, and to bfloat16 on a TPU. The sums stay in float32.

    with rounded("bfloat16"):
        tracks = usjax.track(frames)
"""

import contextlib
import functools

import jax
import jax.numpy as jnp
from jax import lax
from jax._src.interpreters import mlir  # The public module can replace a rule, but not read it.

from usjax._core.platforms import assuming

MANTISSA_BITS = {"tf32": 10, "bfloat16": 7}
FORMATS = list(MANTISSA_BITS)
_PINNED = [(lax.Precision.HIGHEST, lax.Precision.HIGHEST), lax.DotAlgorithmPreset.F32_F32_F32]

_bits = jax.make_user_context(None)  # Part of the key under which `jit` keeps its programs.


@contextlib.contextmanager
def rounded(format):
    """Whatever this thread runs in the block takes its accelerator branches, with unpinned products rounded.

    `format` is one of `FORMATS`, or None for the same branches in full float32.
    """
    rules = mlir._platform_specific_lowerings["cpu"]
    originals = {primitive: rules[primitive] for primitive in (lax.dot_general_p, lax.conv_general_dilated_p)}
    for primitive, entry in originals.items():
        mlir.register_lowering(primitive, functools.partial(_lower, entry.rule), platform="cpu")
    try:
        with assuming("gpu"), _bits(format and MANTISSA_BITS[format]):
            yield
    finally:
        rules.update(originals)


def _lower(rule, context, *operands, precision, **options):
    if _bits.value is not None and precision not in _PINNED:
        rounding = mlir.lower_fun(lambda *values: [_round(each) for each in values])
        operands = rounding(context.replace(primitive=None, avals_out=context.avals_in), *operands)
    return rule(context, *operands, precision=precision, **options)


def _round(values):
    if values.dtype == jnp.complex64:
        return lax.complex(_round(values.real), _round(values.imag))
    return lax.reduce_precision(values, 8, _bits.value) if values.dtype == jnp.float32 else values
