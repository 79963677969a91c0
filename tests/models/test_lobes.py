import jax.numpy as jnp
import numpy as np
import pytest

import usjax
from tests import reference
from usjax.models import View
from usjax.models.bands import Bank
from usjax.models.evidence import evidence_of
from usjax.models.lobes import lobe_levels, twin_of


@pytest.mark.parametrize("degrees", [0, 10])
def test_the_twin_of_a_points_grating_lobe_is_the_point(degrees):
    probe = usjax.Probe.linear(elements=64, pitch=460e-6, width=400e-6, center_frequency=5e6, bandwidth=0.3)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(np.radians([degrees])), 20e6)
    unit, point = float(acquisition.wavelength), np.array([-15.0, 50.0])
    channels = reference.point_echoes(acquisition, 800, point * unit)
    x, z = np.meshgrid(np.arange(0, 40, 1 / 4), np.arange(25, 55, 1 / 8))
    image = reference.delay_and_sum(channels, acquisition, x * unit, z * unit)

    at = np.unravel_index(np.abs(image[:-1, :-1]).argmax(), (len(x) - 1, x.shape[1] - 1))
    steps = image[at[0], at[1] + 1], image[at[0] + 1, at[1]]
    Kx, Kz = np.angle(np.array(steps) / image[at]) / (2 * np.pi) * [4, 8]
    view = View.of(acquisition, usjax.Grid(x[0] * unit, z[:, 0] * unit))
    twin = twin_of(view, *map(jnp.asarray, (x[at], z[at], Kx, Kz, np.sign(Kx))))

    assert np.hypot(x[at] - point[0], z[at] - point[1]) > 25
    assert np.hypot(twin.x - point[0], twin.z - point[1]) < 2
    assert twin.is_received
    assert twin.directivity > 0.5


def evidence_for(image, view):
    pixel, image, views = (1 / 8, 1 / 4), jnp.asarray(image), jnp.asarray(view.array()[None])
    samples = Bank.of(image.shape, pixel, False, wide=True).split(image[None])
    return np.asarray(samples[0]), evidence_of(image[None], views, samples, pixel)


def test_a_lobes_strongest_band_finds_its_source_from_the_image_alone():
    probe = usjax.Probe.linear(elements=64, pitch=460e-6, width=400e-6, center_frequency=5e6, bandwidth=0.6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    unit, point = float(acquisition.wavelength), np.array([-15.0, 50.0])
    x, z = np.arange(-24, 42, 1 / 4), np.arange(25, 58, 1 / 8)
    grid = usjax.Grid(x * unit, z * unit)
    channels = reference.point_echoes(acquisition, 800, point * unit)
    image = np.complex64(reference.delay_and_sum(channels, acquisition, *np.meshgrid(grid.x, grid.z)))
    samples, evidence = evidence_for(image, View.of(acquisition, grid))

    rows, columns = evidence.levels.shape[1:3]
    power = (np.abs(samples) ** 2).reshape(rows, 2, columns, 2, 2, 4, 9).sum((1, 3, 4))
    power[:, : int((5 - x[0]) / 3)] = 0  # Leaves the lobe.
    power = np.insert(power, 4, power[..., 4], axis=-1).reshape(rows, columns, -1)
    strong = power > power.max() / 4
    row, column = np.divmod(np.asarray(evidence.twins.block[0])[strong], columns)
    misses = np.hypot(x[0] + 0.75 + 3 * column - point[0], z[0] + 1.1 + 3 * row - point[1])
    assert strong.sum() > 10 and np.median(misses) < 3
    lobes = np.asarray(lobe_levels(evidence.levels[..., :1], evidence.twins)[0])[strong]
    assert np.median(3 * lobes - 4) > 0  # The source is bright enough to explain all of it.


def test_the_focus_is_the_coherence_of_bands_at_each_lag():
    noise = np.random.default_rng(0).standard_normal((2, 48, 24))
    samples, evidence = evidence_for(np.complex64(noise[0] + 1j * noise[1]), View(5, 0, 64, 1, 0.9, 1, 0, 0))
    bands = samples.astype("D").reshape(*samples.shape[:2], 2, 36)
    sums = [(bands[..., lag:] * bands[..., :-lag].conj()).sum(-1) for lag in (1, 2, 9, 18, 10, 8)]
    coherence = np.abs(np.stack(sums, -1)) / (np.abs(bands) ** 2).sum(-1, keepdims=True)
    np.testing.assert_allclose(evidence.focus[0], (4 * coherence - 1).reshape(8, 8, -1), atol=2e-3)
