"""Any other layout, through a TOML file that says where each thing is."""

import dataclasses
import itertools
import math
import re
import tomllib
from typing import Any

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import Frames, arrange, concatenate
from usjax.io.containers.streams import read_text
from usjax.io.containers.tree import Stored, Tree, suggest
from usjax.io.errors import PathLike, check_version, reading

VERSION = 1
CHOICES = {"time_zero": ("origin", "first_firing"), "phase_zero": ("clock", "first_sample")}
PARAMETERS = [
    field.name for field in dataclasses.fields(Contents) if field.name not in ("channels", "provenance")
]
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


def read_described(tree: Tree, descriptor: PathLike) -> Contents:
    with reading(descriptor):
        entries = _parse(descriptor)
    pattern, imaginary, axes = entries.pop("data"), entries.pop("imaginary", None), entries.pop("axes")
    channels = _channels(tree, pattern, imaginary, axes)
    values = {name: _value(tree, entry) for name, entry in entries.items()}
    _check_origin(values)
    in_file = [name for name, entry in entries.items() if isinstance(entry, dict) and "key" in entry]
    provenance = dict.fromkeys(entries, "descriptor") | {
        name: f"file, {entries[name]['key']}" for name in in_file
    }
    return Contents(channels, **values, provenance=provenance)


def _check_origin(values: dict[str, Any]) -> None:
    """Positions that run from the first element leave it open where a steered wave's clock starts."""
    steered = "time_zero" not in values and np.any(values.get("angles", 0))
    if steered and np.min(values.get("positions", -1)) >= 0:
        raise ValueError(
            "the element positions are not centred on x = 0, where a wave's clock starts: centre them, "
            'or state time_zero as "origin" or "first_firing"'
        )


def _parse(path: PathLike) -> dict[str, Any]:
    """The checked entries, with each number as a table of its `key` or `value`, and its `scale`."""
    try:
        entries = tomllib.loads(read_text(path, "UTF-8"))
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"is not TOML: {error}") from error
    check_version(entries.pop("version", VERSION), VERSION)
    _check_keys(entries, ["data", "imaginary", "axes", *PARAMETERS])
    axes = entries.get("axes")
    names = [
        entries.get("data"),
        entries.get("imaginary", "none"),
        *(axes if isinstance(axes, list) else [0]),
    ]
    if not all(name and isinstance(name, str) for name in names):
        raise ValueError(
            'needs the array\'s name and its axes, as in data = "rf", axes = ["sample", "element"]'
        )
    if len(waves := [name for name in ("angles", "sources", "foci", "delays") if name in entries]) > 1:
        raise ValueError(f"gives both {' and '.join(waves)}: keep one")
    for name, choices in CHOICES.items():
        if entries.get(name, choices[0]) not in choices:
            raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {entries[name]!r}")
    words = ("data", "imaginary", "axes", "probe", *CHOICES)
    return {name: entry if name in words else _quantity(name, entry) for name, entry in entries.items()}


def _quantity(name: str, entry: Any) -> dict[str, Any]:
    if not isinstance(entry, dict):
        entry = {"key" if isinstance(entry, str) else "value": entry}
    _check_keys(entry, ["key", "value", "unit", "scale"])
    if ("key" in entry) == ("value" in entry):
        raise ValueError(f"{name} needs either a key or a value")
    if re.fullmatch(r"[-+]?[\d.]+([eE][-+]?\d+)?", str(entry.get("key"))):
        raise ValueError(f"{name} is in quotes, which makes it a key of the file: write the number bare")
    if any(np.asarray(entry.get(part, 1)).dtype.kind not in "iuf" for part in ("value", "scale")):
        raise ValueError(f"{name} must be numbers, or a key of the file in quotes")
    if np.ndim(entry.get("scale", 1)):
        raise ValueError(f"the scale of {name} must be one number")
    units = next((units for pattern, units in _UNITS.items() if re.search(pattern, name)), {})
    unit = re.sub("[µμ]", "u", str(entry.get("unit", "")))  # The micro sign, and the Greek letter.
    if "unit" in entry and unit not in units:
        raise ValueError(
            f"{name} cannot be in {entry['unit']!r}. Its units are: {', '.join(units) or 'none'}"
        )
    return entry | {"scale": entry.get("scale", 1) * units.get(unit, 1)}


def _check_keys(table: dict[str, Any], known: list[str]) -> None:
    for key in table:
        if key not in known:
            raise ValueError(
                f"unknown key {key!r}.{suggest(key, known) or ' The keys are ' + ', '.join(known)}"
            )


def _value(tree: Tree, entry: Any) -> Any:
    if not isinstance(entry, dict):
        return str(entry)
    return entry["scale"] * (
        tree.array(_key(tree, entry["key"])) if "key" in entry else np.array(entry["value"])
    )


def _key(tree: Tree, key: str) -> str:
    """MATLAB's users write `param.fs`."""
    return key.replace(".", "/") if key not in tree and key.replace(".", "/") in tree else key


def _channels(tree: Tree, pattern: str, imaginary: str | None, axes: list[str]) -> Frames:
    def piece(numbers: dict[str, str]) -> Frames:
        def stored() -> Stored:
            keys = [_key(tree, _filled(each, numbers)) for each in (pattern, imaginary) if each]
            return Stored.complex(*map(tree.stored, keys)) if imaginary else tree.stored(keys[0])

        # Opened afresh for each read: a thousand open arrays would each keep a cache.
        return arrange(dataclasses.replace(stored(), read=lambda at: stored().read(at)), axes)

    matches = sorted(_matches(tree, pattern.strip("/").split("/")), key=_position)
    if not matches:
        raise ValueError(f"holds nothing that matches {pattern!r}")
    rows = [list(row) for _, row in itertools.groupby(matches, lambda numbers: _position(numbers)[0])]
    if len({tuple(_position(numbers)[1] for numbers in row) for row in rows}) > 1:
        raise ValueError(f"the frames that match {pattern!r} do not all have the same transmits")
    frames = [
        concatenate([*map(piece, row)], "transmit") if "{transmit}" in pattern else piece(row[0])
        for row in rows
    ]
    return concatenate(frames, "frame") if "{frame}" in pattern else frames[0]


def _matches(tree: Any, steps: list[str]) -> list[dict[str, str]]:
    """The digits that stand for `{frame}` and `{transmit}` in each key that fits the pattern."""
    if not any("{" in step for step in steps):
        return [{}]
    if not isinstance(tree, Tree):
        return []
    shape = re.sub(r"\\\{(frame|transmit)\\\}", r"(?P<\1>\\d+)", re.escape(steps[0]))
    return [
        found.groupdict() | deeper
        for name in tree.names
        if (found := re.fullmatch(shape, name))
        for deeper in _matches(tree[name] if steps[1:] else None, steps[1:])
    ]


def _position(numbers: dict[str, str]) -> tuple[int, int]:
    return int(numbers.get("frame", 0)), int(numbers.get("transmit", 0))


def _filled(pattern: str, numbers: dict[str, str]) -> str:
    return re.sub(r"\{(frame|transmit)\}", lambda found: numbers.get(found[1], found[0]), pattern)
