"""Physical quantities in SI units, and the refusal of values that cannot be right."""

import dataclasses
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from usjax._core.arguments import numbers, static_array
from usjax._core.pytree import is_concrete

Values: TypeAlias = np.ndarray | jax.Array
"""A NumPy array where the values are known, and a tracer under a JAX transformation."""


@dataclasses.dataclass(frozen=True)
class Quantity:
    """The values that a physical quantity can take. The range is wide: it catches wrong units."""

    unit: str
    low: float
    high: float
    mistaken_for: str

    def array(self, name: str, value: object, shape: tuple[int | str, ...] | None = None) -> Any:
        """Check `value` and return it as float64 NumPy, or as it is if it is traced.

        In `shape`, a name stands for any length above zero.
        """
        concrete, value = is_concrete(value), numbers(name, value, real=True)
        if value.dtype == bool:
            raise TypeError(f"{name} must be numbers in {self.unit}, not booleans")
        array = np.array(value, np.float64) if concrete else jnp.asarray(value, float)
        if shape is not None and not _matches(array.shape, shape):
            wanted = f"have shape ({', '.join(map(str, shape))})" if shape else "be one number"
            raise ValueError(f"{name} must {wanted}, but has shape {array.shape}")
        if concrete:
            self._check_range(name, np.asarray(array))
        return array

    def number(self, name: str, value: object) -> float:
        """Check a static value and return it as a Python number."""
        return float(self.array(name, static_array(name, value), ()))

    def _check_range(self, name: str, array: np.ndarray) -> None:
        if not np.isfinite(array).all():
            raise ValueError(f"{name} holds NaN or infinity")
        outside = array[(array < self.low) | (array > self.high)]
        if outside.size:
            raise ValueError(
                f"{name} of {outside[np.abs(outside).argmax()]:g} cannot be right: it must lie between "
                f"{self.low:.3g} and {self.high:.3g} {self.unit}. Was it given in {self.mistaken_for}?"
            )


def flags(name: str, value: object, shape: tuple[int, ...]) -> Values:
    """`(transmit, element)` booleans, checked, as the zeros and ones that a `Flags` field holds."""
    array = numbers(name, value, real=True)
    if array.shape != shape:
        raise ValueError(f"{name} must have shape (transmit, element), here {shape}, but has {array.shape}")
    if not is_concrete(array):
        return jnp.asarray(array, float)
    if not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must be booleans, one for each transmit and element")
    return np.array(array, np.float64)


def _matches(actual: tuple[int, ...], wanted: tuple[int | str, ...]) -> bool:
    return len(actual) == len(wanted) and all(
        length > 0 if isinstance(want, str) else length == want
        for length, want in zip(actual, wanted, strict=True)
    )


FREQUENCY = Quantity("hertz", 2e4, 1e10, "megahertz")
FRAME_RATE = Quantity("hertz", 1e-4, 1e6, "another unit")
SPEED = Quantity("metres per second", 200, 2e4, "millimetres per microsecond")
TIME = Quantity("seconds", -0.01, 0.01, "microseconds")
ELEMENT_SIZE = Quantity("metres", 1e-6, 0.015, "millimetres")
POSITION = Quantity("metres", -1.5, 1.5, "millimetres")
LENGTH = Quantity("metres", 1e-6, 1.5, "millimetres")
STEERING = Quantity("radians", -1.31, 1.31, "degrees")  # ±75°
DIRECTION = Quantity("radians", -3.15, 3.15, "degrees")
BANDWIDTH = Quantity("times the centre frequency", 0.02, 2, "percent")
