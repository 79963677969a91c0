"""Any other layout, through a TOML file that says where each thing is."""

import dataclasses
import itertools
import re
import tomllib
import unicodedata
from typing import TYPE_CHECKING

import numpy as np

from usjax.io.channels.contents import Contents
from usjax.io.channels.descriptor_arrays import Arrays, within_folder
from usjax.io.channels.stored_samples import Frames, arrange, concatenate
from usjax.io.containers.streams import read_text
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import PathLike, check_version, reading
from usjax.io.locations import Location

if TYPE_CHECKING:
    from usjax.io.channels.descriptor_schema import Array, Descriptor

VERSION = 1


def read_described(recording: PathLike, path: PathLike) -> Contents:
    """What the file `recording` holds, according to the descriptor at `path`."""
    descriptor, arrays = _descriptor(path), Arrays(recording)
    _files(recording, descriptor, path)  # Refuses one outside the folder before anything is opened.
    channels = _channels(arrays, descriptor)
    values: dict = {"time_zero": None}
    provenance = dict.fromkeys(descriptor.parameters(), "descriptor")
    for name, entry in descriptor.parameters().items():
        if isinstance(entry, str):
            values[name] = entry
            continue
        values[name] = entry.scale * arrays.numbers(name, entry, entry.value)
        if entry.value is None:
            provenance[name] = ", ".join(filter(None, ["file", entry.file, entry.key]))
    contents = Contents(channels, **values, provenance=provenance)
    _check_origin(contents)
    return contents


def files_beside(recording: PathLike, path: PathLike | None) -> list[Location]:
    """The files that the descriptor at `path`, if there is one, reads in the folder of `recording`."""
    return _files(recording, _descriptor(path), path) if path else []


def _files(recording: PathLike, descriptor: "Descriptor", path: PathLike) -> list[Location]:
    with reading(path):
        return [within_folder(recording, name) for name in descriptor.files()]


def _descriptor(path: PathLike) -> "Descriptor":
    from usjax.io.channels.descriptor_schema import checked_descriptor  # Pydantic is slow to import.

    with reading(path):
        text = read_text(path, "UTF-8")
        try:
            entries = tomllib.loads(text)
        except tomllib.TOMLDecodeError as error:
            pasted = re.search(
                "[\u00a0\u2018\u2019\u201c\u201d\u2212]", text
            )  # From a page or a word processor.
            hint = f". It holds a {unicodedata.name(pasted[0]).lower()}: type the plain one" if pasted else ""
            raise ValueError(f"is not TOML: {error}{hint}") from error
        check_version(entries.pop("version", VERSION), VERSION)
        return checked_descriptor(entries)


def _check_origin(contents: Contents) -> None:
    """Positions that run from the first element leave it open where a steered wave's clock starts."""
    steered = contents.time_zero is None and contents.angles is not None and np.any(contents.angles)
    if steered and contents.positions is not None and np.min(contents.positions) >= 0:
        raise ValueError(
            "the element positions are not centred on x = 0, where a wave's clock starts: centre them, "
            'or state time_zero as "origin" or "first_firing"'
        )


def _channels(arrays: Arrays, descriptor: "Descriptor") -> Frames:
    data, imaginary, pattern = descriptor.data, descriptor.imaginary, descriptor.data.key or ""

    def piece(numbers: dict[str, str]) -> Frames:
        def stored() -> Stored:
            real = arrays.samples("data", _filled(data, numbers))
            if imaginary is None:
                return real
            return Stored.complex(real, arrays.samples("imaginary", _filled(imaginary, numbers)))

        if not numbers:
            return arrange(stored(), descriptor.axes)
        # Opened afresh for each read: a thousand open arrays would each keep a cache.
        return arrange(dataclasses.replace(stored(), read=lambda at: stored().read(at)), descriptor.axes)

    if "{" not in pattern:
        return piece({})
    matches = sorted(_matches(arrays.tree(data), pattern.strip("/").split("/")), key=_position)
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


def _filled(array: "Array", numbers: dict[str, str]) -> "Array":
    """With the digits in place of `{frame}` and `{transmit}` in its key."""
    key = re.sub(r"\{(frame|transmit)\}", lambda found: numbers.get(found[1], found[0]), array.key or "")
    return array.model_copy(update={"key": key or None})
