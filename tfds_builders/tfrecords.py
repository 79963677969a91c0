"""TFRecord files beside a stored dataset's own, which `tfds.load` needs. The examples stay as they are."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

from array_record.python.array_record_module import ArrayRecordReader

from usjax._core.extras import require
from usjax.io.outputs.atomic import replacing, write_text


def require_tensorflow() -> None:
    require("TFRecord", tensorflow="tensorflow")


def require_space(folder: Path, size: int) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise OSError(
            f"{folder} has {free / 1e9:.3g} GB free and needs {size / 1e9:.3g}: choose another --data-dir"
        )


def add(folders: Sequence[Path]) -> None:
    """Shards that are one file under several names are converted once, and stay one file."""
    require_tensorflow()
    twins: dict[tuple[int, int], dict[Path, Path]] = {}
    for shard in (shard for folder in folders for shard in folder.glob("*.array_record-*")):
        copy = shard.with_name(shard.name.replace(".array_record-", ".tfrecord-"))
        twins.setdefault((shard.stat().st_ino, shard.stat().st_size), {})[shard] = copy
    missing = [size for (_, size), names in twins.items() if not any(map(Path.exists, names.values()))]
    require_space(folders[0], sum(missing))
    for names in twins.values():
        (shard, first), *others = names.items()
        if not first.exists():
            _convert(shard, first)
        for _, copy in others:
            if not copy.exists():
                copy.hardlink_to(first)
    for path in (folder / "dataset_info.json" for folder in folders):
        # `tfds.load` reads the main format alone, while `tfds.data_source` also looks at the alternatives.
        formats = {"fileFormat": "tfrecord", "alternativeFileFormats": ["array_record"]}
        write_text(path, json.dumps(json.loads(path.read_bytes()) | formats, indent=2))


def _convert(shard: Path, copy: Path) -> None:
    import tensorflow as tf

    reader = ArrayRecordReader(str(shard))
    with replacing(copy) as (draft,), tf.io.TFRecordWriter(str(draft)) as writer:
        for _ in range(reader.num_records()):
            writer.write(reader.read())
    reader.close()
