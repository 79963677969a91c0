import math
import os
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import usjax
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
from usjax.io.points import load_points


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


def write_set(files, content):
    with replacing(*files) as drafts:
        for draft in drafts:
            draft.write_text(content)


def test_a_set_of_outputs_replaces_an_older_one(bucket, tmp_path):
    files = [locate(bucket) / "a [1].h5", locate(bucket) / "a.png", tmp_path / ("é" * 120 + ".csv")]
    for content in "old", "new":
        write_set(files, content)
        assert [file.read_text() for file in files] == [content] * 3
    assert len(locate(bucket).files()) == 2 and len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("fault", [KeyboardInterrupt(), OSError(5, "")], ids=["ctrl-c", "failure"])
@pytest.mark.parametrize("in_bucket", [False, True])
def test_old_and_new_outputs_are_never_mixed_or_lost(in_bucket, fault, memory, tmp_path, monkeypatch):
    """A kill leaves the folder as it was between two writes. Each of those moments fails in turn."""
    root, left = locate(memory) if in_bucket else tmp_path, {"writes": math.inf}

    def visible():
        return [file.read_text() if file.exists() else None for file in files]

    def watched(method):
        def write(*arguments, **options):
            method(*arguments, **options)
            if left["writes"] < math.inf:
                assert not {"old", "new"} <= {*visible()} and (visible()[0] is None or None not in visible())
                held = [file.read_text() for file in folder.iterdir()]
                assert held.count("old") == 3 or held.count("new") >= 3
                left["writes"] -= 1
                if left["writes"] == 0:
                    raise fault

        return write

    kind = Url if in_bucket else Path
    for name in ("replace", "unlink", "upload")[: 2 + in_bucket]:
        monkeypatch.setattr(kind, name, watched(getattr(kind, name)))
    for writes in range(1, 9):
        folder, left["writes"] = root / str(writes), math.inf
        write_set(files := [folder / name for name in "abc"], "old")
        left["writes"] = writes
        with pytest.raises((KeyboardInterrupt, FileError)) as stop:
            write_set(files, "new")
        assert None not in visible() or "lie beside it" in str(stop.value)
    left["writes"] = math.inf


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
            with pytest.raises(InUseError, match="the lease ran out"):
                stalled.check()


def test_a_dropped_connection_gives_one_line_and_no_part_of_a_file(bucket, relay, cache, capfd):
    scan, content = locate(bucket) / "scan.h5", os.urandom(2**20)
    scan.write_bytes(content)
    failed = rf"^{scan}: (cannot be written: )?the connection failed: check the network[^\n]*$"
    relay.budget = 2**19
    with pytest.raises(FileError, match=failed):
        usjax.load(scan)
    assert not [file for file in cache.rglob("*") if file.suffix != ".lock"]
    with pytest.raises(BucketError, match=failed):
        scan.exists()  # It is not taken for missing.
    relay.budget = math.inf
    with pytest.raises(FileError, match=failed), replacing(scan) as (draft,):
        draft.write_bytes(os.urandom(2**20))
        relay.budget = 0
    relay.budget = math.inf
    assert local_copy(scan).read_bytes() == content
    assert not capfd.readouterr().err


def test_denied_access_gives_one_line(bucket, relay):
    relay.denies = True
    for attempt in check_writable, usjax.load_cine:
        with pytest.raises(
            FileError, match=rf"^{bucket}/a: .*access is denied: check your credentials[^\n]*$"
        ):
            attempt(f"{bucket}/a")


def test_every_kind_of_input_and_picture_takes_a_url(memory, cache):
    folder, local = locate(memory), Path(__file__).parent / "fixtures" / "linear-plane-rf.uff"
    recording = usjax.load(local.as_uri())
    usjax.io.save(f"{memory}/scan.h5", recording)
    (folder / "scan.toml").write_text(
        'data = "channels"\naxes = ["frame", "transmit", "element", "sample"]\n'
        'sampling_frequency = "sampling_frequency"\npositions = "positions"\nangles = "angles"'
    )
    for describe in None, f"{memory}/scan.toml":
        np.testing.assert_array_equal(
            usjax.load(f"{memory}/scan.h5", describe=describe).channels[0], recording.channels[0]
        )

    grid, frames = usjax.Grid(np.arange(6) * 1e-4, np.arange(8) * 1e-4), np.arange(1, 97.0).reshape(2, 8, 6)
    with usjax.io.writing_images(f"{memory}/images.h5", grid) as write:
        write(envelope=frames)
    np.testing.assert_array_equal(usjax.io.load_images(f"{memory}/images.h5").envelope(1), frames[1])
    usjax.plots.save_bmode(f"{memory}/a.png", {"a": frames[0]}, grid)
    with usjax.plots.writing_movie(f"{memory}/a.mp4", grid) as write:
        write(frames)
    assert (folder / "a.png").read_bytes().startswith(b"\x89PNG")
    assert len(usjax.load_cine(f"{memory}/a.mp4").frames) == 2

    for index, frame in enumerate(frames):
        with replacing(f"{memory}/pictures/{index}.png") as (draft,):
            Image.fromarray(frame.astype(np.uint8)).save(draft)
    np.testing.assert_array_equal(usjax.load_cine(f"{memory}/pictures").frames, frames)
    (folder / "pictures/2.png").write_bytes(b"no picture")
    with pytest.raises(FileError, match=f"^{memory}/pictures/2.png: is damaged"):
        usjax.load_cine(f"{memory}/pictures")
    (folder / "wall.csv").write_text("x,y\n1,2\n")
    assert load_points(f"{memory}/wall.csv").tolist() == [[2, 1]]
    with pytest.raises(FileError, match=f"^{memory}: is not a regular file"):
        usjax.load(memory)
    assert not list(cache.glob(f"*/{folder.name}/*"))  # A folder named by mistake is not downloaded.
    with pytest.raises(FileError, match=f"^{memory}/none.mat: no such file"):
        usjax.load(f"{memory}/none.mat")
