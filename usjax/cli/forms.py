"""Reading the values that are more than a number or a word. Each reader takes the text, flag and metavar."""

import math
from collections.abc import Callable
from typing import Annotated, NamedTuple

from typer import Argument, BadParameter, Option

from usjax.workflows.options import SELECTION

File = Annotated[str, Argument(metavar="FILE", help="A file of channel data.")]
LOCATION, NETWORK = "PATH|URL", "NAME|MODULE:CLASS"
NetworkToTrain = Annotated[
    str | None,
    Option(metavar=NETWORK, help="bands, lobenet, unet, specklednet, or your own Flax module: mynets:Net."),
]


def out_help(suffixes: str) -> str:
    return f"The file to write: {suffixes}. Repeat it for several. If none is a picture, a PNG is added."


class Form(NamedTuple):
    """How one kind of value is written: the type that Typer reads, and the function that takes it on."""

    written: object
    read: Callable[..., object]
    metavar: str | None = None


def _location(text: str, flag: str, metavar: str | None) -> str:
    """It stays text: a `Path` would take gs://bucket for a local folder."""
    return text


def _selection(text: str, flag: str, metavar: str | None) -> slice | list[int]:
    try:
        if ":" in text:
            return slice(*(int(part) if part else None for part in text.split(":")))
        return [int(part) for part in text.split(",")]
    except (ValueError, TypeError):
        raise BadParameter(f"{text!r} must be {SELECTION}", param_hint=flag) from None


def _numbers(text: str, flag: str, metavar: str) -> tuple[float, ...]:
    """Finite numbers with commas between them: as many as the metavar shows, as in X,Z or A,B,..."""
    count = None if metavar.endswith("...") else metavar.count(",") + 1
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)) or count not in (None, len(values)):
        wanted = "a number" if count == 1 else f"{count or 'a list of'} numbers with commas between them"
        raise BadParameter(f"{text!r} is not {wanted}", param_hint=flag)
    return values


def _rows(texts: list[str], flag: str, metavar: str) -> list[tuple[float, ...]]:
    return [_numbers(text, flag, metavar) for text in texts]


def _landmarks(texts: tuple[str, ...], flag: str, metavar: str) -> list[tuple[float, ...]]:
    return _rows(list(texts), flag, metavar.split()[0])


def _speed(text: str, flag: str, metavar: str) -> float | str:
    return text if text == "auto" else _numbers(text, flag, metavar)[0]


def _settings(texts: list[str], flag: str, metavar: str) -> dict[str, object]:
    from usjax._core.settings import parse_overrides

    return parse_overrides(texts)


FORMS = {
    "location": Form(str | None, _location, LOCATION),
    "selection": Form(str | None, _selection),
    "speed": Form(str | None, _speed),
    "numbers": Form(str | None, _numbers),
    "rows": Form(list[str] | None, _rows),
    "landmarks": Form(tuple[str, str, str] | None, _landmarks),
    "settings": Form(list[str] | None, _settings),
}
