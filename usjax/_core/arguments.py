"""Checks of the arguments that users pass. They read only shapes and types, so they hold under `jit`."""

import math
import reprlib
from collections.abc import Sequence
from types import UnionType
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from usjax._core.pytree import is_concrete

ArrayT = TypeVar("ArrayT", jax.Array, np.ndarray)


@runtime_checkable
class LazyArray(Protocol):
    """An array that is read when it is indexed, such as a recording's channels or an HDF5 dataset."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> np.dtype: ...
    def __getitem__(self, index: Any, /) -> Any: ...


if TYPE_CHECKING:
    ArrayInput: TypeAlias = ArrayLike | LazyArray | Sequence[object]
    """What a user may pass for an array."""
    Number: TypeAlias = ArrayLike
    """One number, which may be an array with no axes."""
else:  # The checks below refuse anything else with a better message than a run-time type checker's.
    ArrayInput = Number = object


def numbers(name: str, value: object, *, real: bool = False) -> Any:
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


def static_array(name: str, value: object, *, real: bool = False) -> np.ndarray:
    """`value` in NumPy, for work that depends on what it holds."""
    if not is_concrete(value):
        raise TypeError(
            f"{name} is static: bind it with functools.partial, list it in static_argnames, or make this "
            "call outside jit"
        )
    return np.asarray(numbers(name, value, real=real))


def static_number(name: str, value: object) -> float:
    if (array := static_array(name, value)).ndim or array.dtype.kind == "c":
        raise TypeError(f"{name} must be one real number, not {reprlib.repr(value)}")
    return float(array)


def positive(name: str, value: object) -> float:
    if not 0 < (number := static_number(name, value)) < math.inf:
        raise ValueError(f"{name} must be positive (above zero and finite), not {value}")
    return number


def whole(name: str, value: object, least: int, most: float = math.inf) -> int:
    if not (number := static_number(name, value)).is_integer() or not least <= number <= most:
        span = f"of at least {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {span}, not {value}")
    return int(number)


def instance(name: str, value: object, kind: type | UnionType | tuple[type, ...], wanted: str) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be {wanted}, not {type(value).__name__}")


def check_array(name: str, value: object, *axes: str) -> Any:
    """`value`, still unread if lazy, once it is known to hold numbers and to end in `axes`."""
    array = value if hasattr(value, "shape") and hasattr(value, "dtype") else numbers(name, value)
    if not jnp.issubdtype(array.dtype, jnp.number):
        raise TypeError(f"{name} must be numbers, not {array.dtype}")
    if len(array.shape) < len(axes) or 0 in array.shape:
        raise ValueError(
            f"{name} must have shape (..., {', '.join(axes)}), none of them 0, not {array.shape}"
        )
    return array


def aligned(name: str, array: ArrayT, shape: tuple[int, ...]) -> ArrayT:
    """`array` with as many axes as images of this shape, once it is known to broadcast to them."""
    padded = (1,) * (len(shape) - array.ndim) + array.shape
    if len(padded) > len(shape) or any(n not in (1, m) for n, m in zip(padded, shape, strict=True)):
        raise ValueError(f"{name} of shape {array.shape} does not broadcast to the images' {shape}")
    return array.reshape(padded)


def refuse_channel_axis(shape: tuple[int, ...], *, lines: bool = False) -> None:
    """Refuse a network's `(..., z, x, 1)`, in which each row would pass for an image of one column.

    With `lines`, three axes are taken as the frames of one scan line, `(frame, z, 1)`.
    """
    if len(shape) > (3 if lines else 2) and shape[-1] == 1:
        raise ValueError(
            f"images must be (..., z, x), but shape {shape} ends in a channel axis: pass images[..., 0]"
        )
