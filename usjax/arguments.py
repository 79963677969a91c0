"""Checks of the arguments that users pass. They read only shapes and types, so they hold under `jit`."""

import math
import reprlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from usjax.pytree import is_concrete


def numbers(name: str, value: Any, *, real: bool = False) -> Any:
    """`value` as a NumPy or JAX array."""
    try:
        as_array = np.asarray if is_concrete(value) else jnp.asarray
        array = value if isinstance(value, jax.Array) else as_array(value)
    except (ValueError, TypeError):
        raise ValueError(f"{name} must be one array, but its parts differ in shape or type") from None
    if not (jnp.issubdtype(array.dtype, jnp.number) or array.dtype == bool) or array.dtype.kind == "m":
        raise TypeError(f"{name} must be numbers, not {reprlib.repr(value)}")
    if real and array.dtype.kind == "c":
        raise TypeError(f"{name} must be real numbers, not complex ones")
    return array


def static_array(name: str, value: Any, *, real: bool = False) -> np.ndarray:
    """`value` in NumPy, for work that depends on what it holds."""
    if not is_concrete(value):
        raise TypeError(
            f"{name} is static: bind it with functools.partial, list it in static_argnames, or make this "
            "call outside jit"
        )
    return np.asarray(numbers(name, value, real=real))


def static_number(name: str, value: Any) -> float:
    if (array := static_array(name, value)).ndim or array.dtype.kind == "c":
        raise TypeError(f"{name} must be one real number, not {reprlib.repr(value)}")
    return float(array)


def positive(name: str, value: Any) -> float:
    if not 0 < (number := static_number(name, value)) < math.inf:
        raise ValueError(f"{name} must be positive (above zero and finite), not {value}")
    return number


def whole(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not (number := static_number(name, value)).is_integer() or not least <= number <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {span}, not {value}")
    return int(number)


def instance(name: str, value: Any, kind: Any, wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_array(name: str, value: Any, *axes: str) -> Any:
    """`value`, still unread if lazy, once it is known to hold numbers and to end in `axes`."""
    array = value if hasattr(value, "shape") and hasattr(value, "dtype") else numbers(name, value)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"{name} must be numbers, not {array.dtype}")
    if len(array.shape) < len(axes) or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (..., {', '.join(axes)}), none of them 0, not {array.shape}"
        )
    return array
