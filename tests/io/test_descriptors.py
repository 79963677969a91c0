import tomllib

import chex
import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import Scene

BASICS = 'sampling_frequency = 16e6\ncenter_frequency = 4e6\nprobe = "P4-2v"\npitch = 3e-4\nwidth = 2e-4\n'


@pytest.fixture
def load(tmp_path):
    """Load the usual scene, with its descriptor's text changed."""
    path = writers.described(tmp_path / "a.npz", Scene())
    text = path.with_suffix(".toml").read_text()

    def load(change=lambda text: text):
        (tmp_path / "b.toml").write_bytes(change(text).encode())
        return usjax.load(path, describe=tmp_path / "b.toml")

    return load


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace("= 1500", "= 1500.0"),
        lambda text: text.replace("= 1500", '= { value = 1.5, unit = "mm/us" }'),
    ],
)
def test_as_people_save_it(load, change):
    chex.assert_trees_all_equal(load(change).acquisition, load().acquisition)
    np.testing.assert_array_equal(load(change).channels, load().channels)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("sound_speed", "sound_sped", r"b\.toml: unknown key 'sound_sped'. Did you mean 'sound_speed'"),
        ('"echoes"', '"echos"', r"a\.npz: holds no 'echos'. Did you mean 'echoes'"),
        ('"element"', '"elements"', "Did you mean 'element'"),
        ('"transmit", ', "", "does not fit the axes"),
        ('"transmit", "element"', '"element", "transmit"', "has 32 transmits, but angles has shape"),
        (', unit = "MHz"', "", "sampling_frequency of 16 .* megahertz"),
        (', unit = "deg"', "", "angles of .* degrees"),
        (', unit = "mm"', "", "pitch of 0.25 .* millimetres"),
        ('"mm"', '"MHz"', "pitch cannot be in 'MHz'"),
        ("= 1500", "= nan", "sound_speed holds NaN"),
        ("= 1500", '= "1500"', "sound_speed is in quotes"),
        ("= 1500", "= true", "sound_speed must be numbers"),
        ("= 1500", "= { value = 1500, scale = [1, 2] }", "the scale of sound_speed must be one number"),
        ("= 1500", "= { valeu = 1500 }", "unknown key 'valeu'. Did you mean 'value'"),
        ("= 1500", '= { unit = "m/s" }', "sound_speed needs either a key or a value"),
        ("= 1500", "= { key = 3 }", "sound_speed.key must be text in quotes, not 3"),
        ("angles =", "foci = [0, 1]\nangles =", "gives both angles and foci"),
        ("data =", "# data =", "needs the array's name and its axes"),
        ("= 1500", "= 1,500", "is not TOML.* line 7"),
        ('"first_firing"', '"first"', "time_zero must be 'origin' or 'first_firing'"),
        ("data =", "version = 2\ndata =", "has version 2"),
        ("angles =", "# angles =", "does not say which waves"),
    ],
)
def test_mistakes_are_named(load, old, new, message):
    with pytest.raises(usjax.io.FileError, match=message):
        load(lambda text: text.replace(old, new))


def test_one_array_for_each_frame_and_wave_in_numeric_order(tmp_path):
    entries = {f"f{f}/w_{w}": np.full((4, 8), 100.0 * f + w) for f in (1, 2, 10) for w in (9, 10)}
    path = writers.save_hdf5(tmp_path / "a.h5", entries)
    draft = usjax.io.draft_descriptor(path)
    assert tomllib.loads(draft)["data"] == "f{frame}/w_{transmit}"
    (tmp_path / "a.toml").write_text(draft + BASICS + "angles = [0, 0.1]")
    channels = usjax.load(path, describe=tmp_path / "a.toml").channels
    np.testing.assert_array_equal(channels[:, :, 0, 0], [[109, 110], [209, 210], [1009, 1010]])

    del entries["f2/w_9"]
    with pytest.raises(ValueError, match="do not all have the same transmits"):
        usjax.load(writers.save_hdf5(tmp_path / "b.h5", entries), describe=tmp_path / "a.toml")


@pytest.mark.parametrize("container", ["npy", "5", "7.3", "parts"])
def test_iq_in_every_container(container, tmp_path):
    iq = np.random.default_rng(0).normal(size=(8, 4, 2)) @ [1, 1j]
    path, layout = tmp_path / "a.npy", 'data = "scan.iq"\naxes = ["sample", "element"]'
    if container == "npy":
        np.save(path, np.asfortranarray([iq.real, iq.imag]))
        layout = 'data = "data"\naxes = ["iq", "sample", "element"]'
    elif container == "parts":
        writers.save_hdf5(path, {"scan/iq": iq.real, "q": iq.imag})
        layout += '\nimaginary = "q"'
    else:
        writers.save_mat(path, {"scan": {"iq": iq}}, container)
    (tmp_path / "a.toml").write_text(f"{layout}\n{BASICS}angles = 0")
    np.testing.assert_allclose(usjax.load(path, describe=tmp_path / "a.toml").channels[0, 0], iq.T, rtol=1e-6)
