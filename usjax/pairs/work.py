"""The tasks of a build, none of which is done twice.

A task makes the examples of one acquisition, probe or subject. Its key is a hash of all that decides them, so
whatever is found under that key is right, whether a killed build left it or an earlier dataset holds it.
"""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from flax import serialization

from usjax.io.datasets.stored import Example, Row, Stored
from usjax.io.errors import FileError
from usjax.io.locations import Location, Url, file_sizes, local_copy
from usjax.io.outputs.atomic import replacing
from usjax.pairs.devices import HoldDevice


class Made(NamedTuple):
    """A task's examples, each with its row of the index. Or else why its source file is `corrupt`."""

    examples: Sequence[Example] = ()
    rows: Sequence[Row] = ()
    corrupt: str = ""


Make: TypeAlias = Callable[..., Made]
"""From a task's argument and a `HoldDevice` to what the task makes."""
Task: TypeAlias = tuple[str, object]
"""A key, and the argument of a `Make`."""


@dataclasses.dataclass(frozen=True)
class Work:
    """Does tasks, and keeps and finds their results. It runs alike in a thread and on a Beam worker.

    Attributes:
        folder: Holds a file for each finished task: a line of JSON, and then the examples.
        earlier: By key, a stored dataset and the indices of that task's examples in it.
    """

    folder: Location
    earlier: dict[str, tuple[Stored, list[int]]]

    @classmethod
    def reusing(cls, folder: Location, datasets: Sequence[Stored]) -> "Work":
        earlier: dict[str, tuple[Stored, list[int]]] = {}
        for stored in (each for each in datasets if not each.is_cut_short):
            for index, row in enumerate(stored.rows):
                if "task" in row and earlier.setdefault(row["task"], (stored, []))[0] is stored:
                    earlier[row["task"]][1].append(index)
        return cls(folder, earlier)

    def finished(self) -> dict[str, int]:
        """The size of each finished task's file. The folder is made if it is missing."""
        self.folder.mkdir(exist_ok=True)
        return {name: size for name, size in file_sizes(self.folder).items() if not name.startswith(".")}

    def do(self, make: Make, task: Task, hold_device: HoldDevice = contextlib.nullcontext) -> Made:
        key, argument = task
        if (made := self.find(key)) and not made.corrupt:
            return made
        made = make(argument, hold_device)
        header = json.dumps([made.rows, made.corrupt]).encode() + b"\n"
        body = serialization.msgpack_serialize([dict(example) for example in made.examples], in_place=True)
        if isinstance(file := self.folder / key, Url):
            file.write_bytes(header + body)
        else:
            with replacing(file) as (draft,), draft.open("wb") as opened:
                opened.writelines([header, body])
        return made

    def find(self, key: str) -> Made | None:
        if key in self.earlier:
            stored, indices = self.earlier[key]
            with contextlib.suppress(FileError):  # What is damaged there is made again.
                return Made([stored[index] for index in indices], [stored.rows[index] for index in indices])
        if not (self.folder / key).exists():
            return None
        header, _, body = (self.folder / key).read_bytes().partition(b"\n")
        return Made(serialization.msgpack_restore(body), *json.loads(header))

    def on_worker(self, task: tuple[int, Task], make: Make) -> Iterator[tuple[int, Example]]:
        """On Beam a task makes at most one example, so its number is that example's key."""
        yield from ((task[0], example) for example in self.do(make, task[1]).examples)

    def report(self, key: str) -> Made:
        """What a worker made of a task, less the examples."""
        if key in self.earlier and not (self.folder / key).exists():
            stored, indices = self.earlier[key]
            return Made((), [stored.rows[index] for index in indices])
        with local_copy(self.folder / key).open("rb") as file:
            return Made((), *json.loads(file.readline()))
