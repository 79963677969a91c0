import h5py
import jax
import numpy as np
import pytest

import usjax

LINEAR = {"elements": 8, "pitch": 3e-4, "center_frequency": 5e6}
PROBE = usjax.Probe.linear(**LINEAR)
WAVES = usjax.PlaneWaves([0.0, 0.1, 0.2])


def test_a_positive_angle_fires_the_lowest_x_first():
    assert np.all(np.diff(WAVES.arrival(PROBE.positions)[1]) > 0)


@pytest.mark.parametrize(
    "waves", [WAVES, usjax.DivergingWaves([[2e-3, -5e-3]]), usjax.FocusedWaves([[4e-3, 0.02]], 0.01)]
)
def test_time_zero_is_at_the_origin(waves):
    np.testing.assert_allclose(waves.arrival(np.zeros((1, 2))), 0, atol=1e-12)


def test_known_values_stay_numpy_inside_jit_and_any_values_unflatten():
    @jax.jit
    def build():
        acquisition = usjax.Acquisition(PROBE, WAVES, 20e6, [0, 1e-6, 2e-6]).select([2, 0])
        assert all(isinstance(leaf, np.ndarray) for leaf in jax.tree.leaves(acquisition))
        return acquisition

    chosen = build()
    np.testing.assert_allclose([chosen.transmits.angles, chosen.start_time], [[0.2, 0], [2e-6, 0]])
    assert jax.tree.map(np.zeros_like, chosen).sound_speed == 0


@pytest.mark.parametrize("name", usjax.geometry.PRESETS)
def test_presets_have_their_pitch(name):
    assert usjax.Probe.preset(name.lower()).pitch == pytest.approx(
        usjax.geometry.PRESETS[name]["pitch"], rel=1e-4
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: usjax.Probe.linear(**LINEAR | {"center_frequency": 5}), "center_frequency.*megahertz"),
        (lambda: usjax.Probe.linear(**LINEAR | {"pitch": 0.3}), "pitch.*millimetres"),
        (lambda: usjax.Probe.linear(**LINEAR, width=4e-4), "overlap"),
        (lambda: usjax.Probe.preset("L74"), "Did you mean L7-4"),
        (lambda: usjax.PlaneWaves([-16, 16]), "angles.*degrees"),
        (lambda: usjax.PlaneWaves([np.nan]), "NaN"),
        (lambda: usjax.PlaneWaves([]), r"shape \(transmit\)"),
        (lambda: usjax.FocusedWaves([[0, -0.01]], 0.01), "DivergingWaves"),
        (lambda: usjax.Grid(x=[-10, 10], z=[0.01]), "grid x.*millimetres"),
        (lambda: usjax.Acquisition(PROBE, WAVES, 20), "sampling_frequency.*megahertz"),
        (lambda: usjax.Acquisition(PROBE, WAVES, 20e6, 9.95), "start_time.*microseconds"),
        (lambda: usjax.Acquisition(PROBE, WAVES, 20e6, [0, 0]), "each of the 3 transmits"),
        (lambda: usjax.Acquisition(PROBE, WAVES, 20e6, sound_speed=1.54), "sound_speed"),
    ],
)
def test_values_that_cannot_be_right_are_refused_by_name(build, message):
    with pytest.raises(ValueError, match=message):
        build()


def test_receive_apertures_stay_booleans_through_select_replace_and_transformations():
    listened = np.arange(8)[None] >= np.array([[0], [2], [4]])
    acquisition = usjax.Acquisition(PROBE, WAVES, 20e6, receive_apertures=listened)
    chosen = jax.jit(lambda each: each.replace(sound_speed=1500).select([2, 1]))(acquisition)
    np.testing.assert_array_equal(chosen.receive_apertures, listened[[2, 1]], strict=True)
    assert acquisition.select(0).receive_apertures is None

    def heard(each):
        return each.receive_apertures.sum() * each.sound_speed

    assert jax.grad(heard)(acquisition).sound_speed == 18
    stacked = jax.vmap(lambda mask: acquisition.replace(receive_apertures=mask))(
        np.stack([listened, ~listened])
    )
    np.testing.assert_array_equal(jax.vmap(heard)(stacked), [18 * 1540, 6 * 1540])
    with pytest.raises(ValueError, match=r"receive_apertures must have shape \(transmit, element\)"):
        acquisition.replace(receive_apertures=listened.T)
    with pytest.raises(ValueError, match="must be booleans"):
        acquisition.replace(receive_apertures=listened / 2)


def test_delays_and_receive_apertures_are_stored_under_a_new_version(tmp_path):
    listened = np.arange(8)[None] >= np.array([[0], [2], [4]])
    delays = np.where(listened, WAVES.arrival(PROBE.positions) / 1500, np.nan)
    plain = usjax.Acquisition(PROBE, WAVES, 20e6, 1e-6, 1500)
    points, path = np.array([[1e-3, 5e-3]]), tmp_path / "a.h5"
    for version, acquisition in [
        (1, plain),
        (2, plain.replace(transmits=usjax.DelayedWaves(PROBE, delays, 1500))),
        (2, plain.replace(receive_apertures=listened)),
    ]:
        usjax.io.save(path, usjax.Recording(np.zeros((1, 3, 8, 50), np.float32), acquisition))
        with h5py.File(path) as file:
            assert file.attrs["version"] == version
        loaded, wanted = usjax.load(path, transmits=[0, 2]).acquisition, acquisition.select([0, 2])
        assert type(loaded.transmits) is type(wanted.transmits) and loaded.start_time == 1e-6
        np.testing.assert_allclose(loaded.transmits.arrival(points), wanted.transmits.arrival(points))
        np.testing.assert_array_equal(loaded.receive_apertures, wanted.receive_apertures)
