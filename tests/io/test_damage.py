"""Each reader's small sample, damaged in seeded ways. Every case ends in a result or in our own error."""

import pickle
import shutil

import h5py
import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import Scene
from tests.io.test_cines import FRAMES, write_every_kind
from tests.io.test_cubdl import site_file
from tests.io.test_readers import FIXTURES
from usjax.io import FileError, archives
from usjax.io.containers.opening import open_tree
from usjax.io.patches import load_patches
from usjax.io.points import load_points

pytestmark = pytest.mark.filterwarnings("error")
SEEDS = [*range(16), 49]  # The last blanks part of the heap of strings in the UFF file.
SAMPLES = {
    "must": lambda path: writers.must(path, Scene(signal="iq")),
    "must-7": lambda path: writers.must(path, Scene(), "7"),
    "must-7.3": lambda path: writers.must(path, Scene(), "7.3"),
    "picmus": lambda path: writers.picmus(path, Scene(signal="iq")),
    "verasonics": lambda path: writers.verasonics(path, Scene(signal="bandpass")),
    "described": lambda path: writers.described(path, Scene(signal="iq")),
    "epfl": lambda path: np.savez_compressed(path, data=np.ones((1, 87, 192, 4), "f2"), body_region="arm"),
    "uff": lambda path: path.write_bytes((FIXTURES / "one-wave.uff").read_bytes()),
    "cubdl": lambda path: writers.save_hdf5(path, site_file("OSL")[1]),
    "zea": lambda path: path.write_bytes((FIXTURES / "linear-plane-iq.zea.h5").read_bytes()),
    "usjax": lambda path: usjax.io.save(path, usjax.load(FIXTURES / "linear-plane-iq.uff")),
}


def damaged(whole, seed):
    """Cut short, with a run blanked, or with bytes changed where the file has content."""
    rng, data = np.random.default_rng(seed), np.frombuffer(whole, np.uint8).copy()
    places = rng.choice(np.flatnonzero(data), 12)
    if seed % 4 == 0:
        return whole[: places[0]]
    if seed % 4 == 1:
        data[places[0] :][:64] = 0
    else:
        data[places if seed % 4 == 2 else places % min(len(data), 4096)] = rng.integers(256, size=12)
    return data.tobytes()


def assert_survives(path, read, refused=4):
    whole, refusals = path.read_bytes(), 0
    for seed in SEEDS:
        (copy := path.with_name(f"{seed}-{path.name}")).write_bytes(damaged(whole, seed))
        try:
            assert np.isfinite(read(copy)).all()
        except FileError as error:
            refusals += 1
            assert str(copy) in str(error) and "\n" not in str(error)
    assert refusals >= refused, path.name


@pytest.mark.parametrize("name", SAMPLES)
def test_channel_data(name, tmp_path):
    SAMPLES[name](path := tmp_path / "a.npz")
    describe = tmp_path / "a.toml" if name == "described" else None
    assert_survives(path, lambda copy: usjax.load(copy, describe=describe).channels)
    if describe:
        assert_survives(describe, lambda copy: usjax.load(path, describe=copy).channels)


def test_cines_with_nothing_printed(tmp_path, capfd):
    for path in write_every_kind(tmp_path):
        assert_survives(path, lambda copy: usjax.load_cine(copy).frames)
    assert capfd.readouterr() == ("", "")


def test_images_and_phantoms(tmp_path):
    grid = usjax.Grid(np.arange(64) * 1e-4, np.arange(48) * 1e-4)
    with usjax.io.writing_images(tmp_path / "a.h5", grid, times=np.arange(2.0)) as write:
        write(image=FRAMES[:2].astype("f4"), envelope=FRAMES[:2].astype("f4"))
    assert_survives(tmp_path / "a.h5", lambda copy: usjax.io.load_images(copy).envelope(0))
    assert_survives(tmp_path / "a.h5", lambda copy: usjax.load_cine(copy).frames)
    points = {f"US/US_DATASET0000/phantom_{axis}Pts": [0.01, 0.02] for axis in "xz"}
    assert_survives(writers.save_hdf5(tmp_path / "b.h5", points), lambda at: usjax.io.load_targets(at).points)


def test_a_blanked_heap_of_text_does_not_hang_the_reader(tmp_path):
    with h5py.File(path := tmp_path / "a.h5", "w") as file:
        file.attrs["format"] = "another's"
    assert open_tree(path).text("format") == "another's"
    start = (whole := path.read_bytes()).index(b"GCOL") + 16
    (tmp_path / "b.h5").write_bytes(whole[:start] + bytes(64) + whole[start + 64 :])
    with pytest.raises(FileError, match="heap"):
        usjax.load(tmp_path / "b.h5")


def test_tables_pickles_and_zips(tmp_path):
    def unzip(path):
        found, broken = archives.members([str(path)], (".csv",))
        if broken:
            raise broken[0]
        return [len(member.read()) for member in found]

    np.savetxt(tmp_path / "a.csv", FRAMES[0, :, :2], "%g", ",", header="x,y", comments="")
    shutil.make_archive(tmp_path / "a", "zip", tmp_path, "a.csv")
    (tmp_path / "a.pickle").write_bytes(pickle.dumps([list(FRAMES[:3, :4, :4])] * 2 + [[0, 1, 0]]))
    assert_survives(tmp_path / "a.csv", load_points)
    assert_survives(tmp_path / "a.zip", unzip)
    assert_survives(tmp_path / "a.pickle", lambda copy: load_patches(copy)[2])
