"""A stored split of RF pairs, with what is known of its examples without reading them."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

SPLITS = ("train", "validation", "test")
INDEX = "examples.json"
LABELS = ("name", "volunteer", "region", "subject")


class Split:
    """Examples by index. Their text is `str`, where TFDS gives bytes.

    Attributes:
        rows: For each example, those of `LABELS` that it has, and its `echogenicity`. In vivo examples have
            a `volunteer` (a number, 0 for the phantom) and a `region`.
        names: Each example's `name`, which no other in the dataset has, under any splitting.
        aliases: What else each is known by. A user's recording is the same wherever its file is moved.
    """

    def __init__(self, source: Any, rows: list[dict[str, Any]]) -> None:
        self._source, self.rows = source, rows
        self.names = tuple(row["name"] for row in rows)
        self.aliases = tuple(row["checksum" if "subject" in row else "name"] for row in rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: Any) -> dict[str, Any]:
        index = range(len(self))[index]
        return self._source[index] | {key: value for key, value in self.rows[index].items() if key in LABELS}

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return map(self.__getitem__, range(len(self)))


def indexed(folder: Path, sources: Mapping[str, Any]) -> dict[str, Split]:
    rows = json.loads((folder / INDEX).read_bytes())
    return {str(split): Split(source, rows[split]) for split, source in sources.items()}
