"""Clipping and drift fog no image, and leave f-k migration as exact as delay-and-sum."""

import numpy as np
import pytest

import usjax
from tests import reference
from tests.io.test_offsets import acquisition, echoes, load

GRID = usjax.Grid(np.linspace(-4e-3, 4e-3, 24), np.linspace(5e-3, 28e-3, 100))


FAULTS = {
    "clipped": lambda data: data.clip(-30, 30),
    "clipped unevenly": lambda data: data.clip(-40, 15),
    "drifting": lambda data: data + 0.5 * np.linspace(0, 1, data.shape[-1]) ** 2,
}


@pytest.mark.parametrize("fault", FAULTS)
def test_there_is_no_fog_and_both_methods_are_exact(tmp_path, fault):
    channels = load(tmp_path / "a.mat", FAULTS[fault](echoes("rf")))[0]
    exact, clean = (
        reference.delay_and_sum(data, acquisition("rf"), *np.meshgrid(GRID.x, GRID.z))
        for data in (channels, echoes("rf"))
    )
    far = GRID.z > 20e-3
    assert abs(20 * np.log10(abs(exact[far]).mean() / abs(clean[far]).mean())) < 0.5
    for method in ("das", "spectral"):
        image = usjax.beamform(channels, acquisition("rf"), GRID, method=method)
        assert reference.error_db(image, exact.real) < -40


def test_only_the_clipped_traces_are_filtered_and_padding_stays_zero(tmp_path):
    data = echoes("rf", speckle=True).copy()
    data[1, 5] *= 20
    before, after = (
        load(tmp_path / f"{rail}.mat", np.pad(data.clip(-rail, rail) + 2048, [(0, 0), (0, 0), (0, 100)]))[0]
        for rail in (np.inf, 1000)
    )
    assert np.argwhere((abs(before - after) > 1).any(axis=-1)).tolist() == [[1, 5]]
    assert abs(after[1, 5].sum()) < 1e-3 * abs(after[1, 5]).sum()
    np.testing.assert_array_equal(after[..., -100:], 0)
