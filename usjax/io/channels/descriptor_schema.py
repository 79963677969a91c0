"""What a descriptor may say. docs/descriptors.md explains each key."""

import dataclasses
import functools
import math
import re
from collections.abc import Mapping
from typing import Annotated, Literal

import pydantic
from pydantic_core import ErrorDetails

from usjax.io.channels.contents import Contents
from usjax.io.containers.tree import suggest

_UNITS: dict[str, dict[str, float]] = {
    "frequency|frame_rate|prf": {"Hz": 1, "kHz": 1e3, "MHz": 1e6},
    "time|delay|clock": {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9},
    "positions|pitch|radius|^width|sources|foci|apertures|origins": {
        "m": 1,
        "cm": 1e-2,
        "mm": 1e-3,
        "um": 1e-6,
    },
    "angles": {"rad": 1, "deg": math.pi / 180},
    "speed": {"m/s": 1, "mm/us": 1e3},
    "bandwidth": {"%": 0.01},
}
"""The units that suit the parameters whose names match each pattern."""
Name = Annotated[str, pydantic.Field(min_length=1)]


class Quantity(pydantic.BaseModel, extra="forbid", strict=True):
    """Numbers: a `value`, or those under a `key` of the file. Times `scale`, they are in SI units."""

    key: str | None = None
    value: float | list[float] | list[list[float]] | list[list[list[float]]] | None = None
    unit: str | None = None
    scale: float = 1


def _as_table(entry: object) -> object:
    """A bare text is a key, and bare numbers are a value."""
    return entry if isinstance(entry, dict) else {"key" if isinstance(entry, str) else "value": entry}


def _in_si_units(name: str, quantity: Quantity) -> Quantity:
    if (quantity.key is None) == (quantity.value is None):
        raise ValueError(f"{name} needs either a key or a value")
    if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", quantity.key or ""):
        raise ValueError(f"{name} is in quotes, which makes it a key of the file: write the number bare")
    if quantity.unit is None:
        return quantity
    units = next((units for pattern, units in _UNITS.items() if re.search(pattern, name)), {})
    if (unit := re.sub("[µμ]", "u", quantity.unit)) not in units:  # The micro sign, and the Greek letter.
        raise ValueError(
            f"{name} cannot be in {quantity.unit!r}. Its units are: {', '.join(units) or 'none'}"
        )
    return quantity.model_copy(update={"unit": None, "scale": quantity.scale * units[unit]})


class Descriptor(pydantic.BaseModel, extra="forbid"):
    """The keys that hold text. `checked_descriptor` adds a `Quantity` for each other field of `Contents`."""

    data: Name
    imaginary: Name | None = None
    axes: list[Name]
    probe: str | None = None
    time_zero: Literal["origin", "first_firing"] = "origin"
    phase_zero: Literal["clock", "first_sample"] = "clock"

    @pydantic.model_validator(mode="after")
    def _one_kind_of_wave(self) -> "Descriptor":
        given = [name for name in ("angles", "sources", "foci", "delays") if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"gives both {' and '.join(given)}: keep one")
        return self

    def parameters(self) -> dict[str, Quantity | str]:
        """The fields of `Contents` that it gives."""
        given = self.model_fields_set - {"data", "imaginary", "axes"}
        return {name: value for name, value in self if name in given}


def _numbers(name: str) -> tuple[object, None]:
    """The type and default of an optional key that holds numbers."""
    to_si = pydantic.AfterValidator(functools.partial(_in_si_units, name))
    return Annotated[Quantity, pydantic.BeforeValidator(_as_table), to_si], None


_NOT_NUMBERS = {"fit_delays", "channels", "provenance", *Descriptor.model_fields}
_NUMBERS = [field.name for field in dataclasses.fields(Contents) if field.name not in _NOT_NUMBERS]
_Whole = pydantic.create_model(  # type: ignore[call-overload]
    "WholeDescriptor", __base__=Descriptor, **{name: _numbers(name) for name in _NUMBERS}
)


def checked_descriptor(entries: Mapping[str, object]) -> Descriptor:
    """From the tables of a TOML file, or a one-line error that names its first mistake."""
    try:
        return _Whole.model_validate(entries)
    except pydantic.ValidationError as error:
        # A misspelt key also leaves the right one missing.
        first = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
        raise ValueError(_in_words(first)) from None


def _in_words(fault: ErrorDetails) -> str:
    match fault["type"], fault["loc"]:
        case "value_error", _:
            return str(fault["ctx"]["error"])
        case "extra_forbidden", (*within, key):
            known = list((Quantity if within else _Whole).model_fields)
            return f"unknown key {key!r}.{suggest(str(key), known) or ' The keys are ' + ', '.join(known)}"
        case "literal_error", (name,):
            return f"{name} must be {fault['ctx']['expected']}, not {fault['input']!r}"
        case _, ("data" | "imaginary" | "axes", *_):
            return 'needs the array\'s name and its axes, as in data = "rf", axes = ["sample", "element"]'
        case _, (name, "value", *_):
            return f"{name} must be numbers, or a key of the file in quotes"
        case _, (name, "scale"):
            return f"the scale of {name} must be one number"
    return f"{'.'.join(map(str, fault['loc']))} must be text in quotes, not {fault['input']!r}"
