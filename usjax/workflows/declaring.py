"""How an option is declared once, for Python and for the command line.

Messages name an option in backquotes, as Python spells it. The command line prints `pixel_mm` as --pixel-mm.
"""

import dataclasses
import types
import typing
from typing import Literal, TypeAlias

Form: TypeAlias = Literal["location", "selection", "speed", "numbers", "rows", "landmarks", "settings"]


class OptionError(ValueError):
    """The options of a workflow are wrong, whatever its files hold.

    Attributes:
        cause: What is wrong.
        option: The name of the parameter at fault, if it is one alone.
    """

    def __init__(self, cause: str, option: str | None = None) -> None:
        super().__init__(cause, option)
        self.cause, self.option = cause, option

    def __str__(self) -> str:
        return f"`{self.option}`: {self.cause}" if self.option else self.cause


class Help(typing.NamedTuple):
    """What the command line needs to know of an option, given as `Annotated[float, Help(...)]`.

    Attributes:
        text: Its line in `--help`.
        metavar: What stands for its value there.
        form: How the value is written, if it is not a number, a word or a flag. `usjax.cli.forms` reads each.
        min, max: The range of a number.
        flag: Its name, if that is not the parameter's.
    """

    text: str
    metavar: str | None = None
    form: Form | None = None
    min: float | None = None
    max: float | None = None
    flag: str | None = None


@dataclasses.dataclass(frozen=True)
class Options:
    """A group of options. Making one checks the lengths, choices and ranges that its fields declare."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if hasattr(value, "tolist"):  # An array, which has no truth value and no equality.
                object.__setattr__(self, field.name, value := value.tolist())
            check_option(field.name, value, field.type)

    def given(self) -> dict[str, object]:
        """The fields that were set, among those whose default is None or False."""
        values = vars(self).items()
        return {name: value for name, value in values if value is not None and value is not False}


def check_option(name: str, value: object, annotation: object) -> None:
    """Refuse a value that an `Annotated[type, Help(...)]` rules out by its length, choices or range."""
    if value is None:
        return
    kind, declared = typing.get_args(annotation)
    kinds = typing.get_args(kind) if typing.get_origin(kind) in (typing.Union, types.UnionType) else (kind,)
    for length in [len(typing.get_args(each)) for each in kinds if typing.get_origin(each) is tuple]:
        if not isinstance(value, tuple | list) or len(value) != length:
            raise OptionError(f"it must be {length} numbers, not {value!r}", name)
    choices = [
        choice for each in kinds if typing.get_origin(each) is Literal for choice in typing.get_args(each)
    ]
    if choices and isinstance(value, str) and value not in choices:
        raise OptionError(f"{value!r} is not one of {', '.join(map(repr, choices))}", name)
    if declared.min is not None and not value >= declared.min:
        raise OptionError(f"it must be at least {declared.min}, not {value}", name)
    if declared.max is not None and not value <= declared.max:
        raise OptionError(f"it must be at most {declared.max}, not {value}", name)
