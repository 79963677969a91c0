"""The splits and file formats that TFDS asks for by name, copied from the stored examples."""

import json
from collections.abc import Collection, Iterable

import tensorflow_datasets as tfds

from usjax._core.extras import require
from usjax.io.datasets.folders import require_space
from usjax.io.datasets.shards import write_shard, writing_file
from usjax.io.datasets.stored import FEATURES, INFO, Stored, read_json, shard_name
from usjax.io.locations import Location, PathLike, file_sizes, locate
from usjax.io.outputs.atomic import write_text

OURS = "array_record"
"""The format of the stored copy. It needs no TensorFlow, and any example can be read at once."""


class ShardWriter(tfds.core.ExampleWriter):
    """Writes ArrayRecord uncompressed, and any format to a bucket."""

    def write(self, path: PathLike, examples: Iterable[tuple[object, bytes]]) -> None:
        with writing_file(locate(path)) as file:
            if self.file_format.value == OURS:
                write_shard(file, (record for _, record in examples))
            else:
                super().write(file, examples)


def format_name(file_format: str | tfds.core.FileFormat) -> str:
    """A file format's name. One that is unknown, or needs a missing package, is refused."""
    if (name := tfds.core.FileFormat.from_value(file_format).value) == "tfrecord":
        require("TFRecord", tensorflow="tensorflow")
    return name


def are_missing(folder: Location, splits: Collection[str], file_format: str) -> bool:
    info = read_json(folder / INFO) if (folder / INFO).exists() else {"splits": []}
    return file_format not in _formats(info) or not {*splits} <= {split["name"] for split in info["splits"]}


def add(
    stored: Stored,
    config: tfds.core.BuilderConfig,
    folder: Location,
    splits: Collection[str],
    file_format: str,
) -> None:
    """Give TFDS's `folder` of `config` these splits and this format. It lists them once they are written."""
    if (folder / INFO).exists():
        info = read_json(folder / INFO)
    else:
        named = {"configName": config.name, "configDescription": config.description}
        info = stored.info | named | {"splits": [], "fileFormat": None, "alternativeFileFormats": []}
        write_text(folder / FEATURES, (stored.folder / FEATURES).read_text())
    listed = {split["name"]: list(map(int, split["shardLengths"])) for split in info["splits"]}
    sources, formats = stored.splits(config.name), list(dict.fromkeys([file_format, *_formats(info)]))
    most = max(max(lengths) for lengths in stored.shard_lengths.values())
    each = sum(size for name, size in file_sizes(stored.folder).items() if f".{OURS}-" in name) // len(stored)
    for split in dict.fromkeys([*listed, *splits]):
        indices = sources[split]
        lengths = listed.get(split) or [len(indices[at : at + most]) for at in range(0, len(indices), most)]
        for kind in (kind for kind in formats if split not in listed or kind not in _formats(info)):
            require_space(folder, each * len(indices))
            writer, records = ShardWriter(tfds.core.FileFormat(kind)), (stored.records[at] for at in indices)
            for number, length in enumerate(lengths):
                shard = folder / shard_name(info["name"], split, kind, number, len(lengths))
                writer.write(shard, zip(range(length), records, strict=False))
        if split not in listed:
            info["splits"].append({"name": split, "shardLengths": lengths, "numBytes": each * len(indices)})
    # `tfds.load` reads the main format alone, while `tfds.data_source` also looks at the alternatives.
    main, *others = sorted(formats, key=lambda kind: kind == OURS)
    write_text(
        folder / INFO, json.dumps(info | {"fileFormat": main, "alternativeFileFormats": others}, indent=2)
    )


def _formats(info: dict) -> list[str]:
    return list(filter(None, [info.get("fileFormat"), *info.get("alternativeFileFormats", [])]))
