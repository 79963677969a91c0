import json
import tomllib

import chex
import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import SPEED, START, Scene
from tests.io.test_readers import assert_on_clock
from usjax.io.channels.summary import assumptions
from usjax.io.locations import locate, remove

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
        ("= 1500", '= ""', "sound_speed is empty"),
        ("= 1500", "=\u00a01500", "It holds a no-break space"),
        ('"echoes"', "\u201cechoes\u201d", "It holds a left double quotation mark"),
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
        ('data = "echoes"', "data = 3", "needs the array's name and its axes"),
        ('data = "echoes"', '[data]\nkey = "echoes"', "axes has fallen into the table of data"),
        ("axes =", 'index = "0"\naxes =', r"index belongs to an array, as in data\.index"),
        ('"echoes"', '{ key = "echoes", index = "1:end" }', r"data\.index must be written as in NumPy"),
        ('"echoes"', '{ key = "echoes", index = "0:193" }', r"for data, .*0:193 .* past the end of axis 0"),
        ('"echoes"', '{ key = "echoes", index = ":, 3" }', r"3 is past the end of axis 1 .* count from 0"),
        ('"echoes"', '{ key = "echoes", index = "0, 0, 0, 0" }', "more entries than"),
        ('"echoes"', '{ key = "echoes", reshape = [-1, 5, 32] }', "18,432 values, .* a multiple of 160"),
        ('"echoes"', '{ key = "echoes", reshape = [-1, -1] }', "at most one -1"),
        ('"echoes"', '{ key = "echoes", reshape = "3, 32" }', "the reshape of data must be a list"),
        ('"echoes"', '{ key = "echoes", shape = [3] }', "for a stored array, use reshape"),
        ('"echoes"', '{ dtype = "int", shape = [3] }', "must be one of int8, uint8"),
        ('"echoes"', '{ dtype = "int16" }', "need a shape"),
        ('"echoes"', '{ dtype = "int16", byte_order = "BE" }', "data.byte_order must be 'little' or 'big'"),
        ("= 1500", '= { file = "c.npy" }', r"c\.npy: no such file"),
        ("= 1500", '= { file = "a.npz" }', "needs a key, to choose among echoes, fs"),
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


def described(path, text):
    (toml := locate(path).parent / "layout.toml").write_text(text)
    return usjax.load(path, describe=toml)


@pytest.mark.parametrize("version", ["5", "7.3"])
def test_a_buffer_is_cut_and_reshaped_as_matlab_would(version, tmp_path):
    """Each column holds one element's records end to end, then padding. The last column is a trigger."""
    frames = np.random.default_rng(0).normal(size=(2, 3, 4, 16))
    buffer = np.pad(
        frames.transpose(1, 3, 2, 0).reshape(48, 4, 2), [(0, 5), (0, 1), (0, 0)], constant_values=9
    )
    path = writers.save_mat(
        tmp_path / "a.mat", {"buffer": buffer, "steer": np.array([[7, 7, 7], [-5, 0, 5]])}, version
    )
    text = f"""{BASICS}offset = 0
        data = {{ key = "buffer", index = "0:48, 3::-1", reshape = [16, 3, 4, -1] }}
        axes = ["sample", "transmit", "element", "frame"]
        angles = {{ key = "steer", index = 1, unit = "deg" }}"""
    recording = described(path, text)
    np.testing.assert_allclose(recording.channels, frames[:, :, ::-1], rtol=1e-6)
    np.testing.assert_allclose(recording.acquisition.angles, np.radians([-5, 0, 5]))


@pytest.mark.parametrize(("dtype", "order"), [("<i2", "C"), (">i2", "F"), (">f4", "C")])
def test_raw_interleaved_iq(dtype, order, tmp_path):
    parts = np.random.default_rng(0).integers(-999, 999, (5, 4, 16, 2))
    header = np.array([77, 16e6], ">f8").tobytes() + b"odd"
    (tmp_path / "a.bin").write_bytes(header + parts.astype(dtype).tobytes())
    step = 1 if order == "C" else -1
    text = f"""{BASICS.replace("16e6", '{ dtype = "float64", byte_order = "big", header_bytes = 8 }')}
        data.dtype = "{np.dtype(dtype).name}"
        data.byte_order = "{"big" if ">" in dtype else "little"}"
        data.header_bytes = 19
        data.shape = {[-1, 4, 16, 2][::step]}
        data.order = "{order}"
        axes = {["frame", "element", "sample", "iq"][::step]}
        offset = 0
        angles = 0"""
    recording = described(tmp_path / "a.bin", text)
    assert recording.acquisition.sampling_frequency == 16e6
    np.testing.assert_array_equal(recording.channels[:, 0], parts @ [1, 1j])


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([2, 4, 16], r"has 1,000 bytes, 900 of them after a header of 100, but int16 .* take 256"),
        ([-1, 4, 16], "take a multiple of 128, which leaves 4 over"),
        ([10**9, 4, 16], "take 128,000,000,000"),
    ],
)
def test_a_raw_file_of_another_size_is_refused(shape, message, tmp_path):
    (tmp_path / "a.bin").write_bytes(bytes(1000))
    layout = f'data = {{ dtype = "int16", header_bytes = 100, shape = {shape} }}'
    with pytest.raises(usjax.io.FileError, match=rf"a\.bin: .*{message}"):
        described(tmp_path / "a.bin", f'{layout}\naxes = ["frame", "element", "sample"]\n{BASICS}angles = 0')


@pytest.fixture(params=["disk", "bucket"])
def folder(request, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = tmp_path / "scan" if request.param == "disk" else locate(f"memory://described/{tmp_path.name}")
    (folder / "settings").mkdir(parents=True)
    yield folder
    remove(folder)


def test_values_come_from_files_in_the_recordings_folder(folder, tmp_path):
    scene = Scene()
    np.save(tmp_path / "t.npy", START + np.arange(192) / scene.rate)
    for name, content in {
        "a.bin": scene.record(0.0).tobytes(),
        "settings/time.npy": (tmp_path / "t.npy").read_bytes(),
        "scan.json": json.dumps({"rates": {"fs": 16, "fc": 4e6}, "medium": [{"c": SPEED}]}).encode(),
        "angles.txt": "\r\n".join(map(str, scene.angles)).encode(),
        "probe.csv": "\n".join(
            ["n;X", *(f"{n};{1e3 * x}" for n, x in enumerate(scene.positions[:, 0]))]
        ).encode(),
    }.items():
        (folder / name).write_bytes(content)
    text = r"""data = { dtype = "float32", shape = [3, 32, 192] }
        axes = ["transmit", "element", "sample"]
        sampling_frequency = { file = "scan.json", key = "rates.fs", unit = "MHz" }
        center_frequency = { file = "./scan.json", key = "rates/fc" }
        sound_speed = { file = "scan.json", key = "medium/0/c" }
        start_time = { file = 'settings\time.npy', index = 0 }
        positions = { file = "probe.csv", key = "X", unit = "mm" }
        angles = { file = "angles.txt" }"""
    recording = described(folder / "a.bin", text)
    assert_on_clock(recording, scene)
    assert recording.provenance["sound_speed"] == "file, scan.json, medium/0/c"
    for name in (
        "../t.npy",
        "settings/../../t.npy",
        r"..\t.npy",
        tmp_path / "t.npy",
        "C:/t.npy",
        "file:///t.npy",
    ):
        with pytest.raises(usjax.io.FileError, match=r"layout\.toml: .* must be named from the recording's"):
            described(folder / "a.bin", text.replace(r"settings\time.npy", str(name)))


def test_a_link_may_not_lead_out_of_the_folder(tmp_path):
    (folder := tmp_path / "scan").mkdir()
    path = writers.described(folder / "a.npz", Scene())
    for place in (tmp_path, folder):
        np.save(place / "c.npy", 1480.0)
    for link, target in {"out.npy": "../c.npy", "up": "..", "in.npy": "c.npy"}.items():
        (folder / link).symlink_to(target)
    text = path.with_suffix(".toml").read_text().replace("= 1500", '= { file = "NAME" }')
    assert described(path, text.replace("NAME", "in.npy")).acquisition.sound_speed == 1480
    for name in ("out.npy", "up/c.npy"):
        with pytest.raises(usjax.io.FileError, match="leads out of the recording's folder"):
            described(path, text.replace("NAME", name))


@pytest.mark.parametrize("array", ["linear", "convex"])
def test_single_elements_start_their_clock_as_they_fire(array, tmp_path):
    scene = Scene("single", array=array)
    path = writers.described(tmp_path / "a.npz", scene)
    text = path.with_suffix(".toml").read_text().replace('time_zero = "first_firing"', "")
    assert_on_clock(recording := described(path, text), scene)
    assert ("time zero", "each element's firing", "default") in assumptions(recording)

    toml, starts = tmp_path / "layout.toml", recording.acquisition.start_time
    for option in (START, starts):  # One number counts from each firing, and several as an Acquisition does.
        assert_on_clock(usjax.load(path, describe=toml, start_time=option), scene)
    each = text.replace(f"= {START}", f"= {starts.tolist()}")
    assert_on_clock(described(path, each + '\ntime_zero = "origin"'), scene)
    with pytest.raises(usjax.io.FileError, match="their clock must be named"):
        described(path, each)


def test_receive_apertures(load):
    listening = np.arange(32) % 3 != np.arange(3)[:, None]
    acquisition = load(lambda text: f"{text}\nreceive_apertures = {(1 * listening).tolist()}").acquisition
    np.testing.assert_array_equal(acquisition.receive_apertures, listening)


def test_autofocus_keeps_single_elements_firing_as_their_records_start(tmp_path):
    """IQ data, whose phase counts from each firing too."""
    x, times = (np.arange(32) - 15.5) * 3e-4, np.arange(128) / 5e6
    points = np.random.default_rng(0).uniform([-3e-3, 6e-3], [3e-3, 14e-3], (6, 2))
    legs = np.hypot(points[:, :1] - x, points[:, 1:]) / 1470
    echoes = (legs[:, ::4, None] + legs[:, None])[..., None]
    np.save(
        tmp_path / "a.npy", np.exp(-((2.5e6 * (times - echoes)) ** 2) - 1e7j * np.pi * echoes).sum(axis=0)
    )
    text = f"""data = "data"
        axes = ["transmit", "element", "sample"]
        sampling_frequency = 5e6
        center_frequency = 5e6
        pitch = 3e-4
        sources = {np.stack([x, 0 * x], axis=1)[::4].tolist()}"""
    recording = described(tmp_path / "a.npy", text)
    found = usjax.beamforming.autofocus(recording.channels, recording.acquisition)
    assert found.sound_speed == pytest.approx(1470, abs=8)
    travel = found.transmits.arrival(points) / found.sound_speed - found.start_times[:, None]
    np.testing.assert_allclose(travel, legs[:, ::4].T * 1470 / found.sound_speed, atol=1e-9)
