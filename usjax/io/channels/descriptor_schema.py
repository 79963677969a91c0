"""What a descriptor may say. docs/descriptors.md explains each key."""

import functools
import math
import re
from collections.abc import Mapping
from typing import Annotated, Literal

import numpy as np
import pydantic
from pydantic_core import ErrorDetails

from usjax.io.containers.tree import suggest
from usjax.io.containers.views import Index, Order

_HERTZ = {"Hz": 1, "kHz": 1e3, "MHz": 1e6}
_SECONDS = {"s": 1, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "um": 1e-6}
_UNITS: dict[str, Mapping[str, float]] = {
    **dict.fromkeys(("sampling_frequency", "center_frequency", "demodulation_frequency"), _HERTZ),
    "sound_speed": {"m/s": 1, "mm/us": 1e3},
    **dict.fromkeys(("positions", "pitch", "radius", "width"), _METRES),
    "bandwidth": {"%": 0.01},
    "angles": {"rad": 1, "deg": math.pi / 180},
    **dict.fromkeys(("sources", "foci", "apertures", "origins"), _METRES),
    **dict.fromkeys(("delays", "start_time", "clock_zero", "pulse_delay", "times"), _SECONDS),
    **dict.fromkeys(("frame_rate", "prf"), _HERTZ),
    **{name: {} for name in ("offset", "normals", "apodizations", "receive_apertures")},
}
"""The keys that hold numbers, each a field of `Contents`, with the units that suit it."""
_DTYPES = [f"{sign}int{bits}" for bits in (8, 16, 32, 64) for sign in ("", "u")]
_DTYPES += ["float16", "float32", "float64", "complex64", "complex128"]
_EXPECTED = {
    "value": "numbers, or a key of the file in quotes",
    "scale": "one number",
    "header_bytes": "a whole number of bytes",
    "shape": "a list of whole numbers, such as [-1, 128, 2048]",
    "reshape": "a list of whole numbers, such as [-1, 128, 2048]",
}
Name = Annotated[str, pydantic.Field(min_length=1)]


class Array(pydantic.BaseModel, extra="forbid", strict=True):
    """Where an array is, and how to cut and reshape it.

    It is under `key`, or it is raw values of `dtype`. It lies in `file`, or else in the recording.
    """

    key: Name | None = None
    file: Name | None = None
    dtype: str | None = None
    byte_order: Literal["little", "big"] = "little"
    header_bytes: pydantic.NonNegativeInt = 0
    shape: list[int] | None = None
    order: Order | None = None
    index: str | int | None = None
    reshape: list[int] | None = None

    @property
    def raw_type(self) -> np.dtype:
        return np.dtype(self.dtype).newbyteorder("<" if self.byte_order == "little" else ">")

    @property
    def picks(self) -> Index:
        """The index, parsed."""
        text = "" if self.index is None else str(self.index).strip().removeprefix("[").removesuffix("]")
        parts = [part.strip() for part in text.removesuffix(",").split(",")] if text else []
        if parts.count("...") > 1:
            raise ValueError
        picks = []
        for part in parts:
            ends = [int(end) if end.strip() else None for end in part.split(":")] if part != "..." else []
            if ends == [None] or len(ends) > 3 or ends[2:] == [0]:
                raise ValueError
            picks.append(slice(*ends) if ends[1:] else int(part) if ends else ...)
        return tuple(picks)


class Quantity(Array):
    """Numbers: a `value`, or an `Array` of them. Times `scale`, they are in SI units."""

    value: float | list[float] | list[list[float]] | list[list[list[float]]] | None = None
    unit: str | None = None
    scale: float = 1


def _as_table(entry: object) -> object:
    """A bare text is a key, and bare numbers are a value."""
    return entry if isinstance(entry, dict) else {"key" if isinstance(entry, str) else "value": entry}


def _checked_array(name: str, array: Array) -> Array:
    given = array.model_fields_set
    if array.dtype is None:
        if "shape" in given:
            raise ValueError(
                f"{name}.shape lays out raw values, which need a dtype: for a stored array, use reshape"
            )
        if raw := given & {"byte_order", "header_bytes"}:
            raise ValueError(f"{name}.{min(raw)} is for raw values, which need a dtype")
        if "order" in given and "reshape" not in given:
            raise ValueError(f"{name}.order is for a reshape or for raw values: axes gives an array's order")
    elif array.dtype not in _DTYPES:
        raise ValueError(f"{name}.dtype must be one of {', '.join(_DTYPES)}, not {array.dtype!r}")
    elif array.key:
        raise ValueError(
            f"{name} has a key and a dtype: raw values have no key, and a stored array has its type"
        )
    for field, sizes in {"shape": array.shape, "reshape": array.reshape}.items():
        if sizes is not None and (not sizes or [size for size in sizes if size < 1] not in ([], [-1])):
            raise ValueError(f"{name}.{field} must be sizes above 0, with at most one -1, not {sizes}")
    try:
        _ = array.picks
    except ValueError:
        raise ValueError(
            f'{name}.index must be written as in NumPy and count from 0, such as "0:2048, :, -1", '
            f"not {array.index!r}"
        ) from None
    return array


def _checked_samples(name: str, array: Array) -> Array:
    if array.dtype and not array.shape:
        raise ValueError(f"{name} is raw values, which need a shape, such as [-1, 128, 2048]")
    return _checked_array(name, array)


def _in_si_units(name: str, quantity: Quantity) -> Quantity:
    is_stored = bool(quantity.key or quantity.file or quantity.dtype)
    if is_stored == (quantity.value is not None):
        raise ValueError(f"{name} needs either a key or a value")
    if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", quantity.key or "") and not quantity.file:
        raise ValueError(f"{name} is in quotes, which makes it a key of the file: write the number bare")
    _checked_array(name, quantity)
    if quantity.unit is None:
        return quantity
    units = _UNITS[name]
    if (unit := re.sub("[µμ]", "u", quantity.unit)) not in units:  # The micro sign, and the Greek letter.
        raise ValueError(
            f"{name} cannot be in {quantity.unit!r}. Its units are: {', '.join(units) or 'none'}"
        )
    return quantity.model_copy(update={"unit": None, "scale": quantity.scale * units[unit]})


class Descriptor(pydantic.BaseModel, extra="forbid"):
    """The samples, and the keys that hold text. `checked_descriptor` adds a `Quantity` for each other key."""

    data: Annotated[Array, pydantic.BeforeValidator(_as_table)]
    imaginary: Annotated[Array | None, pydantic.BeforeValidator(_as_table)] = None
    axes: list[Name]
    probe: str | None = None
    time_zero: Literal["origin", "first_firing"] | None = None
    phase_zero: Literal["clock", "first_sample"] = "clock"

    @pydantic.model_validator(mode="after")
    def _is_consistent(self) -> "Descriptor":
        given = [name for name in ("angles", "sources", "foci", "delays") if name in self.model_fields_set]
        if len(given) > 1:
            raise ValueError(f"gives both {' and '.join(given)}: keep one")
        _checked_samples("data", self.data)
        if self.imaginary:
            _checked_samples("imaginary", self.imaginary)
        return self

    def parameters(self) -> dict[str, Quantity | str]:
        """The fields of `Contents` that it gives."""
        given = self.model_fields_set - {"data", "imaginary", "axes"}
        return {name: value for name, value in self if name in given}

    def files(self) -> list[str]:
        """The names of the files that it reads beside the recording."""
        return sorted({entry.file for _, entry in self if isinstance(entry, Array) and entry.file})


def _numbers(name: str) -> tuple[object, None]:
    """The type and default of an optional key that holds numbers."""
    to_si = pydantic.AfterValidator(functools.partial(_in_si_units, name))
    return Annotated[Quantity, pydantic.BeforeValidator(_as_table), to_si], None


_Whole = pydantic.create_model(  # type: ignore[call-overload]
    "WholeDescriptor", __base__=Descriptor, **{name: _numbers(name) for name in _UNITS}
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
        case "string_too_short", (name, *_) if name != "axes":
            return f"{name} is empty: fill it in, or leave it out"
        case "missing", _:
            pass
        case "extra_forbidden", (*within, str(key)) if within != ["data"] or key != "value":
            return _unknown_key(key, str(within[0]) if within else None)
        case "literal_error", place:
            return f"{'.'.join(map(str, place))} must be {fault['ctx']['expected']}, not {fault['input']!r}"
        case _, (name, "value", *_) if name != "data":
            return f"{name} must be {_EXPECTED['value']}"
        case _, (name, str(field), *_) if field in _EXPECTED and field != "value":
            return f"the {field} of {name} must be {_EXPECTED[field]}"
        case _, (name, *rest) if name != "axes" and rest != ["value"]:
            return f"{'.'.join(map(str, fault['loc'][:2]))} must be text in quotes, not {fault['input']!r}"
    return 'needs the array\'s name and its axes, as in data = "rf", axes = ["sample", "element"]'


def _unknown_key(key: str, table: str | None) -> str:
    in_table = list((Quantity if table in _UNITS else Array).model_fields)
    if table and key in _Whole.model_fields:
        return f"{key} has fallen into the table of {table}: in TOML, it must come before any [{table}] line"
    if not table and key in in_table:
        return f"{key} belongs to an array, as in data.{key} = ..."
    known = in_table if table else list(_Whole.model_fields)
    return f"unknown key {key!r}.{suggest(key, known) or ' The keys are ' + ', '.join(known)}"
