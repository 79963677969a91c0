"""The rows of the table, and the sizes at which they are measured."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import jax
import numpy as np
from jax.typing import ArrayLike

from tests.reference import error_db

FAILED = "FAILED"


class Row(NamedTuple):
    name: str
    result: str = ""
    wanted: str = ""
    verdict: str = ""


Check: TypeAlias = Callable[[], Iterator[Row]]


def at_full_size() -> bool:
    return jax.default_backend() != "cpu"


def accuracy(name: str, found: ArrayLike, exact: ArrayLike, limit_db: float) -> Row:
    """‖found − exact‖ / ‖exact‖. A NaN fails."""
    error = error_db(np.asarray(found).astype(complex), np.asarray(exact))
    return requirement(name, f"{max(error, -200):.0f} dB", f"{limit_db} dB", error <= limit_db)


def requirement(name: str, result: str, wanted: str, holds: bool) -> Row:
    """What must hold on any machine."""
    return Row(name, result, wanted, "passed" if holds else FAILED)


def goal(name: str, result: str, wanted: str, reached: bool) -> Row:
    """What we aim for on an H100, at full size. Falling short is no failure."""
    return Row(name, result, wanted, ("met" if reached else "short") if at_full_size() else "not judged")


def duration(seconds: float) -> str:
    return f"{1e3 * seconds:.3g} ms" if seconds < 1 else f"{seconds:.3g} s"
