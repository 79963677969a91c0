import numpy as np
import pytest

from usjax.beamforming.aperture import Aperture
from usjax.beamforming.narrowing import narrowed


@pytest.mark.parametrize("steering", [0.0, 0.2])
@pytest.mark.parametrize(("tangent", "weight"), [(0, 1), (-1 / 6, 0.5), (1 / 9, 0.75), (0.45, 0), (-2, 0)])
def test_an_echo_gets_the_weight_of_the_direction_that_it_was_received_from(steering, tangent, weight):
    """At F/1.5, the aperture ends at tan φ = 1/3. An echo's wavenumber is the sum of its two paths'."""
    z, x, received = *np.ogrid[-40 : 40 : 1 / 8, -120 : 120 : 1 / 2], np.arctan(tangent)
    phase = x * (np.sin(steering) + np.sin(received)) + z * (np.cos(steering) + np.cos(received))
    image = np.exp(-((z / 15) ** 2) - (x / 45) ** 2) * np.cos(2 * np.pi * phase)
    found = narrowed(image, (1 / 8, 1 / 2), steering, Aperture(1.5, "hann"))
    assert found[320, 240] == pytest.approx(weight, abs=0.01)
