"""A second call with the same geometry neither plans again nor sends it to the device again."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import usjax
from usjax.beamforming import planning

PROBE = usjax.Probe.linear(elements=4, pitch=3e-4, center_frequency=5e6)
CHANNELS = np.random.default_rng(0).standard_normal((1, 4, 100), np.float32)


def image(channels, speed=1540.0, x=(-1e-3, 0, 1e-3)):
    acquisition = usjax.Acquisition(PROBE, usjax.PlaneWaves([0.0]), 20e6, sound_speed=speed)
    return usjax.beamform(channels, acquisition, usjax.Grid(x, [2e-3, 3e-3]), method="das")


@pytest.mark.parametrize("device", [0, 1])
def test_equal_geometry_is_planned_and_sent_once(device, monkeypatch):
    channels = jax.device_put(CHANNELS, jax.devices()[device])
    first = image(channels)
    monkeypatch.setattr(planning, "settle", None)
    with jax.transfer_guard("disallow"):
        second = image(channels)
    assert second.devices() == channels.devices()
    np.testing.assert_array_equal(first, second)


def test_changed_geometry_is_not_mistaken_for_the_last():
    channels = jnp.asarray(CHANNELS)
    for change in [{}, {"speed": 1541.0}, {"x": (-1e-3, 1e-5, 1e-3)}, {}]:
        np.testing.assert_array_equal(image(channels, **change), image(CHANNELS, **change))
    assert not np.array_equal(image(channels), image(channels, speed=1541.0))
    assert not image(channels).committed
