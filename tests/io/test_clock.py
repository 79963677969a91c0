"""The clock of single elements, where a file does not name it."""

import h5py
import numpy as np
import pytest

import usjax
from tests.io import test_uff
from tests.io.scenes import FREQUENCY, PITCH, SPEED, START
from usjax.io.channels.reciprocity import likelier_clock
from usjax.io.channels.summary import assumptions

X, FIRED = (np.arange(32) - 15.5) * PITCH, np.arange(0, 32, 5)
SOURCES, TO_ORIGIN = np.stack([X, 0 * X], axis=1)[FIRED], np.abs(X[FIRED]) / SPEED
CLOCKS = {"each element's firing": 0, "each wave's crossing of the origin": -1, "USTB's": 1}


def echoes(firing, rate, iq=False):
    """Of speckle, under noise of half its level, with each element firing when the clock reads `firing`."""
    rng, clock = np.random.default_rng(0), START + np.arange(round(16e-6 * rate)) / rate
    x, z = rng.uniform([-6e-3, 7e-3], [6e-3, 20e-3], (25, 2)).T
    legs = np.hypot(x[:, None] - X, z[:, None]) / SPEED
    periods = FREQUENCY * (clock - (firing[:, None] + legs[:, FIRED, None] + legs[:, None])[..., None])
    near = np.abs(periods) < 3
    pulses = np.zeros(periods.shape, complex)
    pulses[near] = np.exp(-(periods[near] ** 2) + 2j * np.pi * periods[near])
    traces = pulses.sum(axis=0) * np.exp(-2j * np.pi * FREQUENCY * clock) if iq else pulses.sum(axis=0).real
    return traces + traces.std() / 2 * rng.normal(size=traces.shape)


def assert_fires_at(recording, firing, clock):
    chosen = list(recording.transmit_numbers)
    np.testing.assert_allclose(
        recording.acquisition.start_times, (START - firing - TO_ORIGIN)[chosen], atol=1e-10
    )
    assert any(name == "time zero" and value.startswith(clock) for name, value, _ in assumptions(recording))


@pytest.mark.parametrize("clock", CLOCKS)
def test_uff_with_no_delays(clock, tmp_path):
    firing = CLOCKS[clock] * TO_ORIGIN
    path = test_uff.write(tmp_path / "a.uff", [*map(test_uff.wave, SOURCES)])
    with h5py.File(path, "r+") as file:
        del file["channel_data/data"]
        file["channel_data/data"] = 2048 + 100 * echoes(firing, 4 * FREQUENCY)
    for transmits in None, 2:
        assert_fires_at(usjax.load(path, transmits=transmits), firing, clock)


@pytest.mark.parametrize(("rate", "iq"), [(FREQUENCY, True), (4 / 3 * FREQUENCY, False)])
@pytest.mark.parametrize("clock", CLOCKS)
def test_a_descriptor_with_no_time_zero(clock, rate, iq, tmp_path):
    firing, toml = CLOCKS[clock] * TO_ORIGIN, tmp_path / "a.toml"
    np.save(path := tmp_path / "a.npy", echoes(firing, rate, iq))
    text = f"""data = "data"
        axes = ["transmit", "element", "sample"]
        sampling_frequency = {rate}
        center_frequency = {FREQUENCY}
        sound_speed = {SPEED}
        start_time = {START}
        pitch = {PITCH}
        sources = {SOURCES.tolist()}"""
    toml.write_text(text)
    assert_fires_at(usjax.load(path, describe=toml), firing, clock)
    toml.write_text(text + '\ntime_zero = "origin"')  # A clock that is named is never overruled.
    np.testing.assert_allclose(usjax.load(path, describe=toml).acquisition.start_times, START)


@pytest.mark.parametrize(("count", "samples"), [(1, 64), (2, 64), (7, 400)])
def test_noise_never_overrules_the_presumed_clock(count, samples):
    rng, steps = np.random.default_rng(0), 3.0 * np.arange(count)
    for traces in rng.normal(size=(40, count, count, samples)):
        assert likelier_clock(traces, 0 * steps, {"early": -steps, "late": steps}) is None
