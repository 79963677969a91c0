"""Places to read and write: local paths, and `file://`, `gs://` and `s3://` URLs.

`locate` turns what a user gave into a `pathlib.Path` or a `Url`. Both have `/`, `name`, `stem`, `suffix`,
`parent`, `with_name`, `with_suffix`, `resolve`, `exists`, `is_file`, `is_dir`, `iterdir`, `mkdir`, `unlink`,
`read_bytes`, `read_text`, `write_bytes` and `write_text`, and `str` gives back the path or URL.

A library that opens files by itself never gets a URL. It reads a `local_copy`, and writes a draft of
`usjax.io.replacing`. Local paths import no cloud client and touch no network.

>>> folder = locate("memory://bucket/example")
>>> check_writable(folder)
>>> with lease(folder) as held:
...     held.check()
...     (folder / "note.txt").write_text("whole")
>>> (folder / "note.txt").read_text()
'whole'
>>> remove(folder)
"""

from usjax.io.locations.copies import local_copy, local_file, reading_copy
from usjax.io.locations.folders import check_bucket, check_writable, file_sizes, remove
from usjax.io.locations.leases import InUseError, Lease, lease
from usjax.io.urls import BucketError, Listed, Location, PathLike, Url, locate

__all__ = [
    "BucketError",
    "InUseError",
    "Lease",
    "Listed",
    "Location",
    "PathLike",
    "Url",
    "check_bucket",
    "check_writable",
    "file_sizes",
    "lease",
    "local_copy",
    "local_file",
    "locate",
    "reading_copy",
    "remove",
]
