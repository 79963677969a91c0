"""Any other layout, through a TOML file that says where each thing is."""

import dataclasses
import itertools
import re
import tomllib
from typing import Any

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import Frames, arrange, concatenate
from usjax.io.containers.streams import read_text
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import PathLike, check_version, reading

VERSION = 1


def read_described(tree: Tree, path: PathLike) -> Contents:
    """What the file of this `tree` holds, according to the descriptor at `path`."""
    from usjax.io.channels.descriptor_schema import checked_descriptor  # Pydantic is slow to import.

    with reading(path):
        try:
            entries = tomllib.loads(read_text(path, "UTF-8"))
        except tomllib.TOMLDecodeError as error:
            raise ValueError(f"is not TOML: {error}") from error
        check_version(entries.pop("version", VERSION), VERSION)
        descriptor = checked_descriptor(entries)
    channels = _channels(tree, descriptor.data, descriptor.imaginary, descriptor.axes)
    values: dict[str, Any] = {}
    provenance = dict.fromkeys(descriptor.parameters(), "descriptor")
    for name, entry in descriptor.parameters().items():
        if isinstance(entry, str):
            values[name] = entry
        elif entry.key is None:
            values[name] = entry.scale * np.array(entry.value)
        else:
            values[name] = entry.scale * tree.array(_key(tree, entry.key))
            provenance[name] = f"file, {entry.key}"
    _check_origin(values)
    return Contents(channels, **values, provenance=provenance)


def _check_origin(values: dict[str, Any]) -> None:
    """Positions that run from the first element leave it open where a steered wave's clock starts."""
    steered = "time_zero" not in values and np.any(values.get("angles", 0))
    if steered and np.min(values.get("positions", -1)) >= 0:
        raise ValueError(
            "the element positions are not centred on x = 0, where a wave's clock starts: centre them, "
            'or state time_zero as "origin" or "first_firing"'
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


def _matches(tree: object, steps: list[str]) -> list[dict[str, str]]:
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
