import jax.numpy as jnp
import numpy as np
import pytest

import usjax
from tests import reference
from usjax.models import View
from usjax.models.lobes import twin_of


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
