"""Records in ArrayRecord files, on a disk or in a bucket. ArrayRecord itself is given only local files."""

import bisect
import contextlib
import itertools
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordReader, ArrayRecordWriter

from usjax.io.errors import reading
from usjax.io.locations import Location, local_copy

_TOO_LARGE = (
    "The dataset does not fit in the local cache, so its shards are downloaded again and again: "
    "raise USJAX_CACHE_GB, and point XDG_CACHE_HOME at a disk with that much room"
)


@contextlib.contextmanager
def writing_file(place: Location) -> Iterator[Path]:
    """A path to write, which is `place` itself, or is uploaded there when the block ends."""
    if isinstance(place, Path):
        place.parent.mkdir(parents=True, exist_ok=True)
        yield place
        with place.open("rb+") as file:
            os.fsync(file.fileno())
    else:
        with tempfile.TemporaryDirectory() as folder:
            yield Path(folder, place.name)
            place.upload(Path(folder, place.name))


def write_shard(path: Path, records: Iterable[bytes]) -> None:
    """Write an ArrayRecord file, uncompressed: RF hardly shrinks, and training must read it fast."""
    writer = ArrayRecordWriter(str(path), "group_size:1,uncompressed,max_parallelism:1")
    try:
        for record in records:
            with _writing():
                writer.write(record)
    finally:
        with _writing():
            writer.close()


@contextlib.contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:  # As ArrayRecord reports a full disk.
        raise OSError(str(error)) from error


class Shards:
    """The records of several files by index. A file is opened, or downloaded, when it is first read.

    Threads may read at once, and it can be pickled for other processes.

    Args:
        lengths: How many records each file holds, in order.
        check: Called once a file is open. It raises if the files are no longer the ones that were meant.
    """

    def __init__(self, lengths: Mapping[Location, int], check: Callable[[], object]) -> None:
        self._lengths, self._check = dict(lengths), check
        self._files, self._starts = list(lengths), [0, *itertools.accumulate(lengths.values())]
        self._open: dict[Location, tuple[Path, ArrayRecordReader]] = {}

    def __reduce__(self) -> tuple:
        return Shards, (self._lengths, self._check)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> bytes:
        number = bisect.bisect_right(self._starts, index) - 1
        with reading(file := self._files[number]):
            _, reader = self._open.get(file) or self._opened(file)
            return reader.read([index - self._starts[number]])[0]

    def _opened(self, file: Location) -> tuple[Path, ArrayRecordReader]:
        while True:
            copy = local_copy(file)
            reader = ArrayRecordReader(str(copy), "readahead_buffer_size:0", file_reader_buffer_size=2**15)
            if reader.ok() or copy == file or copy.exists():  # Or another download has just pushed it out.
                break
        self._check()
        if not reader.ok() or reader.num_records() != self._lengths[file]:
            raise ValueError("is missing, damaged or cut short: build the dataset again")
        for other, (path, _) in list(self._open.items()):
            if path != other and not path.exists():  # An open file keeps its room after leaving the cache.
                self._open.pop(other, None)
                warnings.warn(_TOO_LARGE, stacklevel=1)
        self._open[file] = copy, reader
        return copy, reader
