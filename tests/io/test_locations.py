import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

from usjax.io import FileError, replacing
from usjax.io.locations import (
    BucketError,
    InUseError,
    Url,
    check_writable,
    lease,
    local_copy,
    locate,
    remove,
)


@pytest.mark.parametrize(
    ("given", "located"),
    [
        ("runs/a", Path("runs/a")),
        ("scan:1/a", Path("scan:1/a")),
        ("file:///data/my%20scan", Path("/data/my scan")),
        ("file://localhost/data", Path("/data")),
        (Path("file:///data"), Path("/data")),
        ("gs://b/x/", Url("gs", "b/x")),
        ("GCS://b//x", Url("gs", "b/x")),
        (Path("s3://b/x"), Url("s3", "b/x")),
    ],
)
def test_locate(given, located):
    assert locate(given) == located


def test_a_url_never_passes_for_a_local_name():
    with pytest.raises(TypeError):
        Path(locate("gs://b/x"))
    assert str(FileError("https://host/a.zip", "is empty")) == "https://host/a.zip: is empty"
    for url in "ftp://host/x", "file://host/x", "s3://":
        with pytest.raises(FileError, match="give a local path"):
            check_writable(url)


def test_a_missing_client_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "s3fs", None)
    with pytest.raises(ImportError, match=r"cloud extra.*pip install s3fs"):
        check_writable("s3://b/x")


def test_local_files_import_no_client(tmp_path):
    script = f"""
import sys
from usjax.io import locations, replacing
with replacing("file://{tmp_path}/a") as (draft,): draft.write_text("a")
assert locations.local_copy("{tmp_path}/a").read_text() == "a"
assert not {{"fsspec", "aiohttp", "filelock"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_objects_and_their_copies(bucket, cache):
    folder = locate(bucket) / "a"
    assert not folder.exists() and folder.files() == {}
    check_writable(folder)
    for name in "x [1]#?.txt", "deep/y", "../ab":
        (folder / name).write_text(name)
    assert folder.is_dir() and (folder / "deep/y").is_file() and locate(bucket).is_dir()
    assert [each.name for each in folder.iterdir()] == ["deep", "x [1]#?.txt"]
    assert {name: each.size for name, each in folder.files().items()} == {"deep/y": 6, "x [1]#?.txt": 11}
    assert (local_copy(folder) / "x [1]#?.txt").read_text() == "x [1]#?.txt"
    first = local_copy(folder / "deep/y")
    inode = first.stat().st_ino
    assert local_copy(folder / "deep/y").stat().st_ino == inode and first.is_relative_to(cache)
    (folder / "deep/y").write_text("DEEP/Y")
    assert local_copy(folder / "deep/y").read_text() == "DEEP/Y"
    with pytest.raises(FileError, match="is a file"):
        check_writable(folder / "deep/y")
    remove(folder)
    assert list(locate(bucket).files()) == ["ab"]
    with pytest.raises(FileNotFoundError, match=f"{bucket}/a"):
        local_copy(folder)


def test_a_missing_bucket_is_named(bucket):
    with pytest.raises(FileError, match=r"cannot be written: there is no bucket named test-\w+-not$"):
        check_writable(f"{bucket}-not/run")
    with pytest.raises(BucketError, match="there is no bucket named"):
        local_copy(f"{bucket}-not/scan.mat")


def test_the_cache_drops_what_was_asked_for_longest_ago(memory, monkeypatch):
    monkeypatch.setenv("USJAX_CACHE_GB", "25e-9")
    copies = {}
    for name in "abc":
        (locate(memory) / name).write_bytes(bytes(10))
    for when, name in enumerate("abac"):
        copies[name] = local_copy(f"{memory}/{name}")
        os.utime(copies[name].parent, (when, when))
    assert [name for name in copies if copies[name].exists()] == ["a", "c"]


def test_outputs_appear_whole_or_not_at_all(bucket, tmp_path):
    large = os.urandom(6 * 2**20)  # gcsfs sends this much in a resumable upload.
    with replacing(f"{bucket}/out/a.h5", tmp_path / "b") as drafts:
        assert drafts[0].suffix == ".h5" and locate(bucket).files() == {}
        drafts[0].write_bytes(large)
    with pytest.raises(KeyboardInterrupt), replacing(f"{bucket}/out/a.h5") as (draft,):
        draft.write_bytes(b"half")
        raise KeyboardInterrupt
    assert local_copy(f"{bucket}/out/a.h5").read_bytes() == large
    assert list(locate(bucket).files()) == ["out/a.h5"] and not draft.exists() and not drafts[0].exists()
    for output, cause in {"/out/a.h5": "is an input", "/out": "is a folder", "-not/a": "no bucket"}.items():
        with pytest.raises(FileError, match=cause), replacing(bucket + output, inputs=[f"{bucket}/out/a.h5"]):
            pytest.fail("the work began")


def test_a_live_writer_keeps_others_out(bucket, tmp_path, monkeypatch):
    monkeypatch.setenv("USJAX_LEASE_SECONDS", "2")
    for folder in bucket, tmp_path:
        with lease(folder) as held:
            with pytest.raises(InUseError, match="in use by a live process"), lease(folder):
                pass
            held.check()
        with lease(folder):
            pass
    assert locate(bucket).files() == {}


def test_writers_that_start_together_take_turns(memory, monkeypatch):
    monkeypatch.setenv("USJAX_LEASE_SECONDS", "1")
    events = []

    def write():
        with lease(memory, wait=True):
            events.append("in")
            time.sleep(0.02)
            events.append("out")

    threads = [threading.Thread(target=write) for _ in range(6)]
    for act in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            act(thread)
    assert events == ["in", "out"] * 6


def test_a_stalled_writer_is_waited_out_and_then_stops(bucket, monkeypatch):
    monkeypatch.setenv("USJAX_LEASE_SECONDS", "0.5")
    with monkeypatch.context() as patch:
        patch.setattr("usjax.io.locations.leases._BucketLease._keep_renewing", lambda self: None)
        with lease(bucket) as stalled:
            time.sleep(0.6)
            monkeypatch.setattr(stalled, "_term", 60)  # However slow this machine is, it renews in time.
            stalled.check()
            with lease(bucket):
                pass
            with pytest.raises(InUseError, match="our lease ran out"):
                stalled.check()
