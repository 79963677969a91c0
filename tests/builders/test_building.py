"""Builds that are killed, repeated, fed bad files, or run elsewhere."""

import contextlib
import functools
import http.server
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.builders import epfl
from tests.builders.epfl import SMALL
from tfds_builders import store
from tfds_builders.invivo_rf import InvivoRf
from usjax.io import archives
from usjax.pairs import devices, images


def build(data_dir, source, settings=(), **options):
    return store.build("invivo_rf", data_dir, SMALL | dict(settings), source=source, **options)


def fingerprints(data_dir):
    return [store.load(f"invivo_rf/{name}", data_dir).fingerprint for name in InvivoRf.builder_configs]


def assert_same(data_dir, other):
    assert fingerprints(data_dir) == fingerprints(other)
    ours, theirs = (store.load("invivo_rf", each).splits for each in (data_dir, other))
    for split in theirs:
        for a, b in zip(ours[split], theirs[split], strict=True):
            np.testing.assert_allclose([a["input"], a["target"]], [b["input"], b["target"]], atol=1e-4)


def test_a_killed_build_goes_on_where_it_was(published, built, tmp_path, beamformed):
    script = f"""
import os, signal
from tfds_builders import store
def kill(done, total):
    if done == 10:
        os.kill(os.getpid(), signal.SIGKILL)
store.build("invivo_rf", {str(tmp_path)!r}, {SMALL}, source={str(published)!r}, on_progress=kill)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == -signal.SIGKILL
    assert store.load("invivo_rf", tmp_path) is None
    build(tmp_path, published)
    assert 0 < len(beamformed) <= 19 - 10
    assert_same(tmp_path, built)
    assert {path.name for path in (tmp_path / "invivo_rf" / "volunteer").iterdir()} <= {".lock", "1.0.0"}


def test_the_old_data_stays_until_the_new_is_whole(published, data):
    before = fingerprints(data)

    def interrupt(done, total):
        if done == total:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        build(data, published, {"pulse_delay_us": 0}, on_progress=interrupt)
    assert fingerprints(data) == before
    build(data, published, {"pulse_delay_us": 0})
    after = fingerprints(data)
    assert not set(after) & set(before)
    folder = store.load("invivo_rf/back", data).folder
    folder.rename(folder.with_name(".new"))  # As a kill in the middle of the swap leaves it.
    assert fingerprints(data) == after
    assert build(data, published, {"pulse_delay_us": 0}, on_progress=pytest.fail).folder == folder


def test_only_what_changed_is_made_again(source, data, beamformed):
    old = build(data, source, on_progress=pytest.fail)  # The source has moved, and that is all.
    before = old.splits["validation"][1]["input"]
    os.utime(source / "volunteer_004.zip")
    assert (build(data, source).fingerprint, len(beamformed)) == (old.fingerprint, 2)

    stamp = (source / "volunteer_004.zip").stat()
    epfl.write_volunteer(source, 4, {"carotid": [epfl.noise(100), epfl.noise(101)]})
    os.utime(source / "volunteer_004.zip", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert not InvivoRf(data_dir=data, source=source).is_prepared()
    new = build(data, source)
    assert new.fingerprint != old.fingerprint and len(beamformed) == 4
    assert not np.array_equal(new.splits["validation"][1]["input"], before)

    shutil.rmtree(store.load("invivo_rf", data, old.fingerprint).folder)  # It has the same phantom.
    next(new.folder.glob("*phantom*")).write_bytes(b"cut short")
    assert build(data, source).splits["phantom"][0]["volunteer"] == 0 and len(beamformed) == 5
    assert {row["volunteer"] for row in build(data, source, {"validation": 2}).splits["validation"].rows} == {
        2
    }


def flip_a_byte(source):
    content = bytearray((source / "volunteer_008.zip").read_bytes())
    content[5000] ^= 1
    (source / "volunteer_008.zip").write_bytes(content)


def add(content):
    return lambda source: epfl.write_zip(
        source / "volunteer_003.zip", {"volunteer_003/back/invivo_1.npz": content}
    )


@pytest.mark.parametrize(
    ("damage", "named", "left"),
    [
        (flip_a_byte, "volunteer_008/breast/invivo_80000.npz", 5),
        (lambda source: os.truncate(source / "volunteer_008.zip", 5000), "volunteer_008.zip", 4),
        (add(b"text"), "invivo_1.npz: is not an .npz", 6),
        (add(epfl.npz(epfl.noise(0))[:5000]), "invivo_1.npz: damaged", 6),
        (add(epfl.npz(epfl.noise(0) * np.nan)), "invivo_1.npz: holds NaN", 6),
    ],
)
def test_a_corrupt_file_is_named_and_skipped_only_on_request(source, data, damage, named, left):
    before, notes = fingerprints(data), []
    damage(source)
    with pytest.raises(ValueError, match=f"{named}.*`skip_corrupt`"):
        build(data, source)
    assert fingerprints(data) == before
    assert len(build(data, source, skip_corrupt=True, on_note=notes.append).splits["test"]) == left
    assert sum(note.startswith("Skipped") and named in note for note in notes) == 1
    build(data, source, skip_corrupt=True, on_progress=pytest.fail)
    with pytest.raises(ValueError, match=named):
        build(data, source)


def test_too_little_disk_is_reported_before_any_work(published, tmp_path, monkeypatch, beamformed):
    usage = shutil.disk_usage(tmp_path)._replace(free=16 * 8 * SMALL["rows"] * SMALL["columns"])
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage)
    with pytest.raises(OSError, match="GB free and needs"):
        build(tmp_path, published)
    assert not beamformed


class Plain(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *arguments):
        pass


class Ranges(Plain):
    def do_GET(self):
        if "Range" not in self.headers or not Path(self.translate_path(self.path)).is_file():
            return super().do_GET()
        content = Path(self.translate_path(self.path)).read_bytes()
        first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
        if first >= len(content):
            return self.send_error(416)
        self.send_response(206)
        self.send_header("Last-Modified", self.date_time_string(0))
        self.send_header("Content-Range", f"bytes {first}-{last}/{len(content)}")
        self.send_header("Content-Length", str(len(content[first : last + 1])))
        self.end_headers()
        return self.wfile.write(content[first : last + 1])


class NoLength(Ranges):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("Content-Length", "0")
        self.end_headers()


class NoHead(Ranges):
    def do_HEAD(self):
        self.send_error(405)


class Failing(Ranges):
    def do_GET(self):
        return self.send_error(503) if "008" in self.path else super().do_GET()


@contextlib.contextmanager
def serving(folder, handler):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(handler, directory=folder))
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    try:
        yield f"http://127.0.0.1:{server.server_port}/"
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("handler", [Ranges, NoLength, NoHead])
def test_a_files_size_does_not_rest_on_head(tmp_path, handler):
    for name, content in {"a.npz": b"12345", "empty.npz": b""}.items():
        (tmp_path / name).write_bytes(content)
    epfl.write_zip(tmp_path / "b.zip", {"c.npz": b"678"})
    with serving(tmp_path, handler) as url:
        found, damaged = archives.members([url, f"{url}b.zip"], (".npz",))
        assert [(each.size, each.read()) for each in found] == [
            (5, b"12345"),
            (3, b"678"),
            (0, b""),
            (3, b"678"),
        ]
        assert not damaged and "GMT" in found[0].stamp


def test_a_url(published, built, tmp_path):
    with serving(published, NoLength) as url:
        build(tmp_path, url)
        build(tmp_path, url, on_progress=pytest.fail)
        with pytest.raises(OSError, match=r"volunteer_009.zip cannot be read: 404"):
            build(tmp_path, url + "volunteer_009.zip")
    assert_same(tmp_path, built)


def test_a_server_without_ranges_needs_a_cache(published, built, tmp_path):
    with serving(published, Plain) as url:
        with pytest.raises(OSError, match="simplecache::"):
            build(tmp_path, url)
        build(tmp_path, f"simplecache::{url}")
    assert_same(tmp_path, built)


def test_a_failing_server_is_not_taken_for_corruption(published, tmp_path):
    with (
        serving(published, Failing) as url,
        pytest.raises(OSError, match=r"volunteer_008.zip cannot be read"),
    ):
        build(tmp_path, url, skip_corrupt=True)


def test_every_device_works_while_another_thread_reads(all_devices, monkeypatch):
    monkeypatch.setattr(jax, "local_devices", lambda: all_devices)
    together = threading.Barrier(len(all_devices) + 1, timeout=60)

    def job(number, device):
        if number == len(all_devices):
            return together.wait()
        with device():
            together.wait()
            return jax.device_put(number).device

    assert set(list(devices.on_devices(job, range(together.parties)))[:-1]) == set(all_devices)


def test_beam_makes_the_same_data_and_names_a_corrupt_file(source, built, tmp_path):
    pytest.importorskip("apache_beam", reason="needs the beam extra")
    progress = []
    build(tmp_path / "data", source, beam=[], on_progress=lambda done, total: progress.append(done))
    assert_same(tmp_path / "data", built)
    assert progress == [0, 1, 2]  # Beam left only the maps to this process.
    flip_a_byte(source)
    with pytest.raises(ValueError, match=r"invivo_80000.npz"):
        build(tmp_path / "data", source, beam=[])
    assert len(build(tmp_path / "data", source, beam=[], skip_corrupt=True).splits["test"]) == 5


def test_a_newer_format_is_refused_by_name(data):
    record = store.load("invivo_rf", data).folder / "usjax.json"
    record.write_text(json.dumps({"version": 2}))
    with pytest.raises(ValueError, match="version 2 of the format"):
        store.load("invivo_rf", data)


def test_a_smaller_source_keeps_the_old_data_for_its_runs_and_for_reuse(source, data, beamformed):
    old = build(data, source)
    expected = old.splits["validation"][0]["input"]
    (source / "volunteer_004.zip").rename(source / "aside")
    assert "validation" not in build(data, source).splits
    np.testing.assert_array_equal(
        store.load("invivo_rf", data, old.fingerprint).splits["validation"][0]["input"], expected
    )
    (source / "aside").rename(source / "volunteer_004.zip")
    assert (build(data, source).fingerprint, len(beamformed)) == (old.fingerprint, 0)


def test_every_variant_stays_for_the_runs_on_any_of_its_splittings(published, data):
    variants = [fingerprints(data)]
    for seed in 1, 2:  # It changes only the splittings by region.
        build(data, published, {"seed": seed})
        variants.append(fingerprints(data))
    assert len({tuple(each) for each in variants}) == 3
    for variant in variants:
        for name, fingerprint in zip(InvivoRf.builder_configs, variant, strict=True):
            assert store.load(f"invivo_rf/{name}", data, fingerprint).fingerprint == fingerprint


def test_the_last_digits_of_the_images_do_not_strand_a_run(published, built, tmp_path, monkeypatch):
    form_pair = images.form_pair
    monkeypatch.setattr(images, "form_pair", lambda *arguments: form_pair(*arguments) * (1 + 1e-6))
    build(tmp_path, published)
    assert_same(tmp_path, built)


def test_a_zip_cut_just_after_a_member_is_named(source, tmp_path):
    path, member = source / "volunteer_004.zip", io.BytesIO()
    np.savez(member, data=np.zeros(3))
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("volunteer_004/back/invivo_00001.npz", member.getvalue())
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=r"volunteer_004\.zip: damaged or cut short"):
        build(tmp_path / "data", source)
