"""The base class of a run's settings and of a dataset's."""

import tomllib
from collections.abc import Iterable, Mapping
from typing import Annotated, TypeVar

import pydantic
from flax import traverse_util
from pydantic import Field

from usjax._core.records import Record

Seed = Annotated[int, Field(ge=0, lt=2**31)]


class Settings(pydantic.BaseModel, frozen=True, extra="forbid", allow_inf_nan=False):
    """Checked values. A misspelt name is an error."""


S = TypeVar("S", bound=Settings)


def checked(kind: type[S], values: Mapping[str, object]) -> S:
    """Settings from `values`, or a one-line error that names each bad one."""
    try:
        return kind.model_validate(values)
    except pydantic.ValidationError as error:
        known = ", ".join(traverse_util.flatten_dict(kind.model_construct().model_dump(), sep="."))
        faults = [
            f"unknown setting {name!r}: the settings are {known}"
            if fault["type"] == "extra_forbidden"
            else f"{name} cannot be {fault['input']!r}: {fault['msg'].lower()}"
            for fault in error.errors()
            for name in [".".join(map(str, fault["loc"]))]
        ]
        raise ValueError("; ".join(faults)) from None


def parse_overrides(assignments: Iterable[str]) -> Record:
    """Read `name=value` pairs. A value is TOML, where a string needs no quotes.

    >>> parse_overrides(["augmentation.crop=[64, 32]", "model.dtype=bfloat16"])
    {'augmentation.crop': [64, 32], 'model.dtype': 'bfloat16'}
    """
    overrides = {}
    for assignment in assignments:
        name, equals, text = (part.strip() for part in assignment.partition("="))
        if not (name and equals):
            raise ValueError(f"cannot read the setting {assignment!r}: write it as name=value")
        try:
            overrides[name] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            overrides[name] = text
    return overrides
