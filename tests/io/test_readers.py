"""Every reader puts an off-axis point where it is, and with the right phase."""

import dataclasses
from pathlib import Path

import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import EVERY_GEOMETRY, FREQUENCY, PLANE, POINT, SPHERICAL, WAVELENGTH, WIDTH, Scene

FIXTURES = Path(__file__).parent / "fixtures"
OFFSETS = WAVELENGTH * np.linspace(-2, 2, 65)
GRID = usjax.Grid(POINT[0] + OFFSETS, POINT[1] + OFFSETS)
KINDS = {
    "plane": usjax.PlaneWaves,
    "diverging": usjax.DivergingWaves,
    "focused": usjax.FocusedWaves,
    "single": usjax.SingleElements,
}


def image(recording):
    """With the probe's static values made the same for all files, so that they share compiled code."""
    found = recording.acquisition
    assert found.probe.center_frequency == pytest.approx(FREQUENCY, rel=0.03)
    probe = dataclasses.replace(found.probe, width=WIDTH, center_frequency=FREQUENCY)
    return np.asarray(
        usjax.beamform(recording.channels[0], found.replace(probe=probe), GRID, method="das", analytic=True)
    )


def assert_in_place(picture):
    row, column = np.unravel_index(np.abs(picture).argmax(), picture.shape)
    assert np.hypot(OFFSETS[row], OFFSETS[column]) < WAVELENGTH / 4


def assert_right(recording, scene):
    assert_in_place(image(recording))
    assert_on_clock(recording, scene)


def assert_on_clock(recording, scene):
    """Each sample is the closed form at the time that the acquisition gives it."""
    acquisition = recording.acquisition
    assert type(acquisition.transmits) is KINDS[scene.wave]
    times = acquisition.start_times[:, None] + np.arange(recording.channels.shape[-1]) / scene.rate
    expected = scene.analytic(times)
    expected = (
        expected * np.exp(-2j * np.pi * FREQUENCY * times[:, None]) if scene.signal == "iq" else expected.real
    )
    frame = recording.channels[0]
    np.testing.assert_allclose(frame / np.abs(frame).max() * np.abs(expected).max(), expected, atol=3e-3)
    np.testing.assert_allclose(acquisition.probe.positions, scene.positions, atol=1e-8)


@pytest.mark.parametrize("scene", EVERY_GEOMETRY, ids=str)
def test_must(scene, tmp_path):
    assert_right(usjax.load(writers.must(tmp_path / "a", scene)), scene)


@pytest.mark.parametrize("version", ["7", "7.3"])
@pytest.mark.parametrize("scene", PLANE, ids=str)
def test_must_with_angles(scene, version, tmp_path):
    path = writers.must(tmp_path / "a", scene, version, TXdelay=None, TXangle=np.array(scene.angles))
    assert_right(usjax.load(path), scene)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("simus-*.mat")), ids=lambda path: path.stem)
def test_must_as_simus_makes_it(path):
    recording = usjax.load(path)
    assert type(recording.acquisition.transmits) is KINDS[path.stem.split("-")[-1]]
    assert_in_place(image(recording))


def test_must_third_axis_is_frames_for_one_wave(tmp_path):
    scene = Scene(angles=(0.19,))
    variables = writers.must_variables(scene, PRF=500.0)
    variables["RF"] = np.repeat(variables["RF"], 4, axis=2)
    recording = usjax.load(writers.save_mat(tmp_path / "a", variables))
    assert recording.channels.shape == (4, 1, 32, 192)
    np.testing.assert_allclose(recording.times, [0, 2e-3, 4e-3, 6e-3])


def test_must_cells_of_unequal_length_with_delays_beside_them(tmp_path):
    variables = writers.must_variables(Scene(), TXdelay=None)
    rf = variables["RF"]
    variables |= {"RF": writers.cells(rf[:170, :, 0], rf[..., 1], rf[:180, :, 2]), "txdel": Scene().delays}
    assert_right(usjax.load(writers.save_mat(tmp_path / "a", variables)), Scene())


def test_one_of_several_parts(tmp_path):
    first, second = (writers.must_variables(scene) for scene in PLANE[:2])
    variables = {f"{name}{n}": each[name] for n, each in [(1, first), (2, second)] for name in each}
    path = writers.save_mat(tmp_path / "a", variables)
    assert "part param1 (of param1, param2)" in usjax.load(path).format
    assert_right(usjax.load(path, part="param2"), PLANE[1])
    with pytest.raises(ValueError, match="It has param1, param2"):
        usjax.load(path, part="3")


@pytest.mark.parametrize("scene", [*PLANE, Scene(array="convex")], ids=str)
def test_picmus(scene, tmp_path):
    # No spectrum tells which alias band-pass samples stand for.
    given = FREQUENCY if scene.signal == "bandpass" else None
    recording = usjax.load(writers.picmus(tmp_path / "a", scene), center_frequency=given)
    assert recording.provenance["center_frequency"] == ("option" if given else "estimate")
    assert_right(recording, scene)


@pytest.mark.parametrize("scene", PLANE + SPHERICAL, ids=str)
def test_uff(scene):
    assert_right(usjax.load(FIXTURES / f"{scene}.uff"), scene)


def test_uff_with_one_wave_in_a_folder():
    recording = usjax.load(FIXTURES / "one-wave.uff")
    assert_right(recording, Scene(signal="iq", angles=(0.19,)))
    np.testing.assert_allclose(recording.times, [0, 1 / 3000])


@pytest.mark.parametrize("scene", PLANE + SPHERICAL, ids=str)
def test_zea(scene):
    recording = usjax.load(FIXTURES / f"{scene}.zea.h5")
    assert_right(recording, scene)
    np.testing.assert_allclose(recording.times, [0, 3e-4])


def test_zea_earlier_layout_with_a_stored_pulse(tmp_path):
    scene, periods = Scene(), FREQUENCY * (np.arange(400) - 150) / 250e6
    scan = {
        "probe_geometry": np.insert(scene.positions, 1, 0, axis=1),
        "sampling_frequency": scene.rate,
        "center_frequency": FREQUENCY,
        "sound_speed": 1500,
        "t0_delays": scene.delays,
        "initial_times": [11e-6] * 3,
        "waveforms_two_way": [np.exp(-(periods**2)) * np.sin(2 * np.pi * periods)] * 3,
    }
    data = scene.record(scene.lead + 150 / 250e6, start=11e-6).transpose(0, 2, 1)[None, ..., None]
    entries = {f"scan/{name}": value for name, value in scan.items()} | {"data/raw_data": data}
    assert_right(usjax.load(writers.save_hdf5(tmp_path / "a", entries)), scene)


@pytest.mark.parametrize("scene", EVERY_GEOMETRY, ids=str)
def test_verasonics(scene, tmp_path):
    assert_right(usjax.load(writers.verasonics(tmp_path / "a", scene)), scene)


@pytest.mark.parametrize("version", ["7", "7.3"])
def test_verasonics_frames_come_in_the_order_taken(version, tmp_path):
    recording = usjax.load(writers.verasonics(tmp_path / "a", Scene(), version, units="mm", rounds=2))
    assert_right(recording, Scene())
    peaks = np.abs(recording.channels).max(axis=(1, 2, 3))
    np.testing.assert_allclose(peaks / peaks[0], [1, 1.1, 1.2, 1.3], atol=1e-3)
    np.testing.assert_allclose(recording.times, 6e-4 * np.arange(4))


def test_verasonics_multiplexer_is_refused(tmp_path):
    variables = writers.verasonics_variables(Scene())
    variables["Trans"]["HVMux"] = {"highVoltageRails": 90.0}
    with pytest.raises(ValueError, match="multiplexed aperture"):
        usjax.load(writers.save_mat(tmp_path / "a", variables))


def test_epfl(tmp_path):
    angles = np.radians(0.38) * np.array([*np.ravel([(-n, n) for n in range(43, 0, -1)]), 0])
    x, times = (np.arange(192) - 95.5) * 230e-6, (np.arange(500) - 89) / (250e6 / 12)
    data, used = np.zeros((1, 87, 192, 500), np.float16), [0, 3, 86]
    for wave in used:
        path = POINT @ [np.sin(angles[wave]), np.cos(angles[wave])] + np.hypot(POINT[0] - x, POINT[1])
        periods = 5.208e6 * (times - path[:, None] / 1540 - 0.218e-6)
        data[0, wave] = np.exp(-(periods**2)) * np.cos(2 * np.pi * periods)
    np.savez(tmp_path / "a.npz", data=data, body_region="carotid", volunteer_id=5)
    recording = usjax.load(tmp_path / "a.npz", transmits=used)
    picture = usjax.beamform(recording.channels[0], recording.acquisition, GRID, method="das", analytic=True)
    assert np.unravel_index(np.abs(picture).argmax(), GRID.shape) == (32, 32)


@pytest.mark.parametrize("scene", EVERY_GEOMETRY, ids=str)
def test_descriptor_and_our_own_format(scene, tmp_path):
    recording = usjax.load(writers.described(tmp_path / "a", scene), describe=tmp_path / "a.toml")
    assert_right(recording, scene)
    usjax.io.save(tmp_path / "b", recording)
    again = usjax.load(tmp_path / "b")
    assert_right(again, scene)
    np.testing.assert_array_equal(again.channels, recording.channels)


def test_rf_iq_and_bandpass_files_give_one_image():
    rf, *others = (image(usjax.load(FIXTURES / f"{scene}.uff")) for scene in PLANE)
    for other in others:
        assert 20 * np.log10(np.linalg.norm(other - rf) / np.linalg.norm(rf)) < -35
