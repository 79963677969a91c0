"""Data folders in buckets."""

import itertools
import pickle
import shutil
import threading
import zipfile

import numpy as np
import pytest
import tensorflow_datasets as tfds
from fsspec.asyn import AsyncFileSystem

from tests.builders.test_rf_pairs import IMAGE, write
from tfds_builders import RfPairs, store
from usjax.io.datasets.pseudonyms import pair_name
from usjax.io.locations import BucketError, Url, lease, locate
from usjax.workflows import list_datasets


@pytest.fixture
def pairs(tmp_path):
    return write(tmp_path / "pairs")


def first_pixels(data, fingerprint=None):
    dataset = store.load("rf_pairs", data, fingerprint)
    return dataset and [each["input"][0, 0] for source in dataset.splits.values() for each in source]


def test_build_list_rebuild_and_load_from_an_empty_disk(bucket, cache, pairs, tmp_path):
    local = store.build("rf_pairs", (tmp_path / "data").as_uri(), source=pairs.as_uri())
    assert local.folder == tmp_path / "data/rf_pairs/folders/1.0.0"
    assert store.build("rf_pairs", bucket, source=pairs).fingerprint == local.fingerprint
    listed = {entry.name: entry.versions for entry in list_datasets(bucket).entries if entry.versions}
    assert listed == {"rf_pairs/folders": {"1.0.0": {"train": 2, "validation": 1}}} and not cache.exists()
    assert first_pixels(bucket) == first_pixels(tmp_path / "data")

    np.savez(pairs / "train" / "a.npz", input=IMAGE, target=IMAGE)
    store.build("rf_pairs", bucket, source=pairs)
    shutil.rmtree(cache)
    assert first_pixels(bucket) == [IMAGE[0, 0], *first_pixels(tmp_path / "data")[1:]]
    current, kept = sorted({name.split("/")[0] for name in locate(f"{bucket}/rf_pairs/folders").files()})
    assert current == "1.0.0" and store.load("rf_pairs", bucket, local.fingerprint).folder.name == kept
    with pytest.raises(ValueError, match="no bucket named"):
        store.build("rf_pairs", f"{bucket}-absent", source=pairs, on_progress=pytest.fail)


@pytest.mark.parametrize("has_old", [False, True])
def test_a_connection_lost_at_any_write_leaves_the_old_data_or_the_new(memory, pairs, monkeypatch, has_old):
    root, shutdown = locate(memory), {"after": np.inf}
    monkeypatch.setattr("tfds_builders.base.check_writable", lambda folder: None)

    def failing(method):
        def call(url, *arguments, **options):
            shutdown["after"] -= ".lock" not in url.key
            if shutdown["after"] < 0 and ".lock" not in url.key:
                raise BucketError(0, "the connection failed", str(url))
            return method(url, *arguments, **options)

        return call

    for name in ("write_bytes", "upload", "unlink"):
        monkeypatch.setattr(Url, name, failing(getattr(Url, name)))
    (pairs / "train" / "b.npz").unlink()
    if has_old:
        store.build("rf_pairs", root / "old", source=pairs)
    old, seen = first_pixels(root / "old"), []
    np.savez(pairs / "train" / "a.npz", input=IMAGE, target=IMAGE)
    store.build("rf_pairs", root / "new", source=pairs)
    new = first_pixels(root / "new")
    for writes in itertools.count():
        data = root / str(writes)
        for name in (root / "old").files():
            (data / name).write_bytes((root / "old" / name).read_bytes())
        shutdown["after"] = writes
        try:
            store.build("rf_pairs", data, source=pairs)
            break
        except (OSError, ValueError) as error:
            assert "the connection failed" in str(error)
        finally:
            shutdown["after"] = np.inf
        seen.append(first_pixels(data))
        store.build("rf_pairs", data, source=pairs)
        assert first_pixels(data) == new
    assert [each for each, _ in itertools.groupby(seen)] == [old, new]


def test_a_second_builder_waits(memory, pairs):
    waiting = threading.Event()
    options = {"source": pairs, "on_note": lambda note: waiting.set()}
    second = threading.Thread(target=store.build, args=["rf_pairs", memory], kwargs=options)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("USJAX_LEASE_SECONDS", "3")
        with lease(f"{memory}/rf_pairs/folders"):
            second.start()
            assert waiting.wait(60) and not first_pixels(memory)
        second.join()
    assert len(first_pixels(memory)) == 3


def test_shards_leave_a_full_cache_and_replaced_data_is_never_mixed_in(memory, cache, pairs, monkeypatch):
    monkeypatch.setenv("USJAX_CACHE_GB", "0.0002")
    config = tfds.download.DownloadConfig(num_shards=2)
    RfPairs(data_dir=memory, source=pairs).update(config)
    train = pickle.loads(pickle.dumps(store.load("rf_pairs", memory).splits["train"]))
    with pytest.warns(UserWarning, match="USJAX_CACHE_GB"):
        assert [train[n]["name"] for n in (0, 1, 0, 1)] == [
            pair_name("train/a.npz"),
            pair_name("train/b.npz"),
        ] * 2
    assert len(list(cache.rglob("*record*"))) == 1
    monkeypatch.delenv("USJAX_CACHE_GB")
    np.savez(pairs / "train" / "a.npz", input=IMAGE, target=IMAGE)
    RfPairs(data_dir=memory, source=pairs).update(config)
    with pytest.raises(ValueError, match="was replaced while it was being read"):
        train[0]


def test_an_unwritable_folder_is_refused_before_any_work(pairs):
    with pytest.raises(ValueError, match="is a file, where a folder is needed"):
        store.build("rf_pairs", pairs / ".DS_Store", source=pairs, on_progress=pytest.fail)


def test_beam_builds_into_a_bucket(bucket, pairs, monkeypatch):
    pytest.importorskip("apache_beam", reason="needs the beam extra")
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr("etils.epath.gpath._is_tf_installed", lambda: False)  # It read the variable earlier.
    # The emulator lacks GCS's request to move an object. gcsfs falls back on this, after a minute of retries.
    monkeypatch.setattr("gcsfs.core.GCSFileSystem._mv_file", AsyncFileSystem._mv_file)
    store.build("rf_pairs", bucket, source=pairs, beam=[])
    assert len(first_pixels(bucket)) == 3


@pytest.mark.parametrize("kind", ["bucket", "zip"])
def test_patches_from_a_url_are_the_same_dataset_on_a_new_machine(kind, memory, cache, tmp_path):
    def publish(grey):
        content = pickle.dumps((np.full((2, 12, 12), grey), np.zeros((2, 24, 24)), [0, 1]))
        (locate(memory) / "train.pickle").write_bytes(content)
        with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
            archive.writestr("patches/train.pickle", content)
        return memory if kind == "bucket" else f"zip://patches::{tmp_path}/all.zip"

    first = store.build("echo_patches/pickles", tmp_path, source=(source := publish(1)))
    shutil.rmtree(cache)
    again = store.build("echo_patches/pickles", tmp_path, source=source, on_progress=pytest.fail)
    changed = store.build("echo_patches/pickles", tmp_path, source=publish(2))
    assert first.fingerprint == again.fingerprint != changed.fingerprint
    assert changed.splits["train"][0]["target"].max() == 2
