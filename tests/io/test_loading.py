import h5py
import numpy as np
import pytest
import scipy.io

import usjax
from tests.io import writers
from tests.io.scenes import Scene
from tests.io.test_readers import FIXTURES
from usjax.io import FileError
from usjax.io.containers.opening import open_tree


@pytest.mark.parametrize(
    "key",
    [
        *(2, -1, np.s_[::-2], np.s_[1:1], np.s_[..., 3], np.s_[None, 1], (), [3, 0, 3]),
        *(np.s_[[0, 2], :, [1, 3]], np.s_[1, :, [0, 2]], np.arange(5) > 2, np.array([[0, 1], [4, 4]])),
    ],
    ids=str,
)
def test_channels_index_like_numpy(key):
    data = np.random.default_rng(0).normal(size=(5, 2, 4, 6)).astype(np.float32)
    channels = usjax.io.Channels(data.shape, data.dtype, data.__getitem__)
    np.testing.assert_array_equal(channels[key], data[key], strict=True)


@pytest.mark.parametrize(("dtype", "offset"), [("u1", 128), ("u2", 2048), ("i2", 2048), ("i2", 0)])
def test_integers_lose_their_offset(dtype, offset, tmp_path):
    variables = writers.must_variables(Scene())
    counts = np.round(100 * variables["RF"])
    recording = usjax.load(
        writers.save_mat(tmp_path / "a", variables | {"RF": (counts + offset).astype(dtype)})
    )
    assert recording.channels.dtype == recording.channels[0].dtype == np.float32
    np.testing.assert_allclose(recording.channels[0], counts.T, atol=0.05)


def test_selection_and_options(tmp_path):
    path = writers.verasonics(tmp_path / "a", Scene(), rounds=2)
    whole = usjax.load(path)
    part = usjax.load(path, frames=[3, 1], transmits=slice(1, None), frame_rate=10)
    np.testing.assert_array_equal(part.channels, whole.channels[[3, 1], 1:])
    np.testing.assert_allclose(part.acquisition.start_time, whole.acquisition.start_time[1:])
    np.testing.assert_allclose(part.times, [0.3, 0.1])
    slower = usjax.load(path, sound_speed=1450)
    assert (slower.acquisition.sound_speed, slower.provenance["sound_speed"]) == (1450, "option")
    with pytest.raises(FileError, match="has frames 0 to 3"):
        usjax.load(path, frames=4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"fs": 16.0}, "sampling_frequency of 16 .* megahertz"),
        ({"c": 1.5}, "sound_speed of 1.5"),
        ({"pitch": 0.25}, "pitch of 0.25 .* millimetres"),
        ({"t0": 11.0}, "start_time of 11 .* microseconds"),
        ({"fc": np.nan}, "center_frequency holds NaN"),
        ({"fc": 5e9, "fs": 2e4}, "wavelengths, past the limit"),
        ({"Nelements": 64}, "Nelements is 64, but the data has 32"),
        ({"TXdelay": None}, "does not say which waves"),
        ({"TXdelay": None, "TXangle": [-5.0, 0.0, 5.0]}, "degrees"),
        ({"TXdelay": None, "TXangle": [0.0, 0.1]}, "3 transmits, but angles has shape"),
    ],
)
def test_impossible_values_are_refused_by_name(change, message, tmp_path):
    with pytest.raises(FileError, match=message):
        usjax.load(writers.must(tmp_path / "a", Scene(), **change))


def test_an_option_rescues_a_wrong_value(tmp_path):
    path = writers.must(tmp_path / "a", Scene(), fs=16.0, t0=11.0)
    assert usjax.load(path, sampling_frequency=16e6, start_time=11e-6).acquisition.start_time == 11e-6


def test_matlab_files_read_as_scipy_reads_them(sample_data):
    for name, key in [("PWI_disk", "RF"), ("RFdata1", "RF1"), ("bmode_PWI_disk", "I")]:
        path = sample_data / "channels" / f"{name}.mat"
        np.testing.assert_array_equal(open_tree(path).stored(key).whole(), scipy.io.loadmat(path)[key])


@pytest.fixture
def ours(tmp_path):
    usjax.io.save(tmp_path / "ours.h5", usjax.load(FIXTURES / "linear-plane-iq.uff"))
    return tmp_path / "ours.h5"


def test_runs_of_frames_are_read_and_checked_like_single_ones(tmp_path):
    acquisition = usjax.load(FIXTURES / "linear-plane-rf.uff").acquisition
    data = np.random.default_rng(0).normal(size=(6, 3, 32, 48)).astype(np.float32)
    data[5, 1, 2, 3] = np.inf
    usjax.io.save(tmp_path / "a.h5", usjax.Recording(data, acquisition))
    for frames in np.s_[1:], [4, 3, 1, 5]:
        channels = usjax.load(tmp_path / "a.h5", frames=frames).channels
        np.testing.assert_array_equal(channels[1:3], data[frames][1:3], strict=True)
        with pytest.raises(FileError, match="frame 5 holds NaN"):
            channels[:]


def test_a_newer_version_is_refused(ours):
    with h5py.File(ours, "r+") as file:
        file.attrs["version"] = 3
    with pytest.raises(FileError, match="version 3 of the format"):
        usjax.load(ours)


@pytest.mark.parametrize("form", ["array", "cell", "struct array", "option"])
def test_must_waves_are_found_however_a_loop_saved_them(form, tmp_path):
    scene = Scene()
    expected = usjax.load(writers.must(tmp_path / "clean", scene))
    variables, options = writers.must_variables(scene, TXdelay=scene.delays[-1]), {}
    if form == "struct array":
        variables["param"] = writers.structs([variables["param"] | {"TXdelay": row} for row in scene.delays])
    elif form == "option":
        options["angles"] = expected.acquisition.transmits.angles
    else:
        variables["txdel"] = scene.delays if form == "array" else writers.cells(*scene.delays)
    recording = usjax.load(writers.save_mat(tmp_path / "looped", variables), **options)
    np.testing.assert_array_equal(recording.channels, expected.channels)
    np.testing.assert_allclose(recording.acquisition.transmits.angles, expected.acquisition.transmits.angles)


@pytest.mark.parametrize(("signal", "offset"), [("rf", 2048), ("iq", 128 + 128j)])
def test_counts_saved_as_floats_or_iq_lose_their_offset(signal, offset, tmp_path):
    variables = writers.must_variables(Scene(signal=signal))
    counts = np.round(100 * variables["RF"])
    shifted, plain = (
        usjax.load(writers.save_mat(tmp_path / name, variables | {"RF": counts + shift}))
        for name, shift in [("shifted", offset), ("plain", 0)]
    )
    np.testing.assert_allclose(shifted.channels, plain.channels, atol=1)


def test_a_new_centre_frequency_leaves_the_demodulation_frequency_alone(tmp_path):
    path = writers.must(tmp_path / "a", Scene(signal="iq"))
    expected = usjax.load(path).acquisition.demodulation_frequency
    assert usjax.load(path, center_frequency=3.3e6).acquisition.demodulation_frequency == expected


def test_the_centre_frequency_of_tiny_samples_is_estimated(tmp_path):
    variables = writers.must_variables(Scene(), fc=None)
    tiny, plain = (
        usjax.load(writers.save_mat(tmp_path / str(scale), variables | {"RF": scale * variables["RF"]}))
        for scale in (1e-25, 1)
    )
    assert tiny.acquisition.probe.center_frequency == plain.acquisition.probe.center_frequency


def test_picmus_data_is_iq_only_if_it_has_an_imaginary_part(tmp_path):
    rf, iq = (writers.picmus(tmp_path / signal, Scene(signal=signal)) for signal in ("rf", "iq"))
    for path, modulation in (rf, 4e6), (iq, 0):
        with h5py.File(path, "r+") as file:
            file["US/US_DATASET0000/modulation_frequency"][...] = modulation
    assert usjax.load(rf).channels.dtype == np.float32
    with pytest.raises(FileError, match="does not give the demodulation frequency"):
        usjax.load(iq)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('axes = ["element", "sample"]\npitch = 3e-4\nangles = [0]', "axes swapped"),
        ('axes = ["sample", "element"]\npositions = [0, 3e-4, 6e-4]\nangles = [0.1]', "not centred"),
        ('axes = ["sample", "element"]\npitch = 3e-4\nangles = [1]', "in degrees"),
    ],
)
def test_descriptions_that_would_blur_the_image_are_refused(lines, message, tmp_path):
    np.savez(tmp_path / "a.npz", rf=np.random.default_rng(0).normal(size=(600, 3)))
    (tmp_path / "a.toml").write_text(f'data = "rf"\nsampling_frequency = 2e7\n{lines}')
    with pytest.raises(FileError, match=message):
        usjax.load(tmp_path / "a.npz", describe=tmp_path / "a.toml")


@pytest.mark.parametrize("flat", [{}, {"radius": 0.0}])
def test_a_workspaces_other_variables_do_not_change_a_must_recording(flat, tmp_path):
    param = {"fs": 2e7, "fc": 5e6, "pitch": 3e-4, "c": 1480.0, "TXangle": 0.1} | flat
    others = {"radius": 8e-3, "width": 0.02, "c": np.array(1j), "tilt": "yes", "elements": np.eye(2)}
    path = writers.save_mat(tmp_path / "a.mat", {"RF": np.eye(40, 8), "param": param} | others, "5")
    acquisition = usjax.load(path).acquisition
    assert acquisition.sound_speed == 1480 and acquisition.probe.width == pytest.approx(2.7e-4)
    assert not np.any(acquisition.probe.positions[:, 1])


@pytest.mark.filterwarnings("error:the file has only")
def test_a_slice_past_either_end_is_cut_with_a_warning_that_gives_the_count(tmp_path):
    path = writers.verasonics(tmp_path / "a", Scene(), rounds=2)
    whole = usjax.load(path, frames=slice(-4, 4))
    for frames, words in (slice(1, 10), "1:10 selects 3"), (slice(-9, None), "-9: selects 4"):
        with pytest.warns(UserWarning, match=f"has only 4 frames, so {words}"):
            np.testing.assert_array_equal(usjax.load(path, frames=frames).channels, whole.channels[frames])
    with pytest.warns(UserWarning, match=f"has only {whole.channels.shape[1]} transmits"):
        usjax.load(path, transmits=slice(99))
