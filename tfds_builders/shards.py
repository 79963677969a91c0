"""Writing ArrayRecord shards. TFDS's own writer cannot resume, and past 1 GB it needs TensorFlow."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from array_record.python.array_record_module import ArrayRecordWriter


def shard_name(builder: str, split: str, number: int, count: int) -> str:
    return f"{builder}-{split}.array_record-{number:05}-of-{count:05}"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[Callable[[bytes], Any]]:
    # RF hardly compresses, and training must read it fast.
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")

    def checked(call: Callable[..., Any], *arguments: Any) -> None:
        try:
            call(*arguments)
        except RuntimeError as error:  # As a full disk is reported.
            raise OSError(str(error)) from error

    try:
        yield lambda record: checked(writer.write, record)
    finally:
        checked(writer.close)
