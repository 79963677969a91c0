"""How a workflow tells its caller what it is doing."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias


class Progress(NamedTuple):
    """How far a long job has come.

    Attributes:
        job: Such as `Training`. A workflow may do several, one after the other.
        done, total: In the job's own units, such as steps or frames.
        detail: Such as the latest loss, or those units.
    """

    job: str
    done: int
    total: int
    detail: str = ""


OnProgress: TypeAlias = Callable[[Progress], object]
OnNote: TypeAlias = Callable[[str], object]


def ignore(_: object) -> None:
    """The default of every callback."""
