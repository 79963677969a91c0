import jax
import numpy as np
import pytest

import usjax
from tests.reference import error_db
from tests.training import pairs
from usjax.enhancement.baseband import Modulation

ACQUISITION = pairs.ACQUISITION
CENTER, UNIT = ACQUISITION.probe.center_frequency, ACQUISITION.wavelength


def grid(rows, depth=24):
    """With `rows` in a wavelength."""
    return usjax.Grid(UNIT * np.arange(16) / 4, UNIT * (10.3 + np.arange(round(depth * rows) + 1) / rows))


def speckle(grid, echo=1.8):
    """An analytic image with about `echo` cycles in a wavelength of depth, the same on any rows."""
    rng, z = np.random.default_rng(0), grid.z[:, None, None] / UNIT
    frequencies, phases = echo + rng.triangular(-0.7, 0, 0.7, (16, 60)), rng.random((16, 60))
    fade = np.sin(np.pi * (z[..., 0] - z.min()) / np.ptp(z))
    return (fade * np.exp(2j * np.pi * (frequencies * z + phases)).mean(axis=-1)).astype("F")


def carrier(grid, frequency=CENTER):
    return np.exp(-4j * np.pi * frequency * grid.z[:, None] / 1540).astype("F")


def test_baseband_frames_are_enhanced_as_analytic_ones_under_jit_and_on_coarse_rows():
    fine, coarse, model = grid(8), grid(2), pairs.model()
    expected = usjax.enhance(speckle(fine), ACQUISITION, fine, model)
    assert error_db(expected, speckle(fine)) > -15
    mixed = np.stack([speckle(fine), speckle(fine) * carrier(fine)])
    analytic, baseband = jax.jit(lambda images: usjax.enhance(images, ACQUISITION, fine, model))(mixed)
    assert error_db(analytic, expected) < -80
    assert error_db(baseband, expected * carrier(fine)) < -60
    same = pairs.model(spread=0)
    iq = speckle(coarse) * carrier(coarse, 0.8 * CENTER)
    assert (
        error_db(usjax.enhance(iq, ACQUISITION, coarse, same, demodulation_frequency=0.8 * CENTER), iq) < -30
    )


@pytest.mark.parametrize("rows", [2, 2.5, 3])
def test_the_analytic_image_comes_back_from_any_rows(rows):
    given = grid(rows)
    modulation = Modulation.of(ACQUISITION, given, None, 1 / 3)
    images = np.stack([speckle(given), speckle(given) * carrier(given)])
    analytic, at_baseband = modulation.to_analytic(images)
    # On rows λ/2 apart the two forms differ only by a constant phase, so nothing can tell them apart.
    for each in analytic[: 1 if rows == 2 else 2]:
        assert error_db(each, speckle(modulation.fine(given))) < -40
    assert error_db(modulation.like(analytic, images, at_baseband), images) < -80


@pytest.mark.parametrize("echo", [1.1, 1.5, 2.5])
def test_neither_a_shifted_band_nor_a_bright_offset_nor_blank_rows_decide(echo):
    given = grid(12)
    image = speckle(given, echo)
    image[:30] += 1e4
    image[150:] = 0
    iq = ACQUISITION.replace(demodulation_frequency=0.9 * CENTER)
    images = np.stack([image, image * carrier(given, 0.9 * CENTER)])
    analytic, _ = Modulation.of(iq, given, None, 1 / 3).to_analytic(images)
    np.testing.assert_array_equal(analytic[0], image)
    assert error_db(analytic[1, 30:], image[30:]) < -80


@pytest.mark.parametrize(
    ("spoil", "stated", "message"),
    [
        (lambda image: image.real.astype("F"), None, "no imaginary part"),
        (lambda image: np.abs(image).astype("F"), None, "no imaginary part"),
        (lambda image: image, CENTER, "still have their carrier"),
        (lambda image: image * carrier(grid(8)), 0, "give their `demodulation_frequency`"),
    ],
)
def test_images_that_are_not_what_they_are_said_to_be_are_refused(spoil, stated, message):
    with pytest.raises(ValueError, match=message):
        usjax.enhance(
            spoil(speckle(grid(8))), ACQUISITION, grid(8), pairs.model(), demodulation_frequency=stated
        )
