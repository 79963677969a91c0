"""The band transform, the network around it and its loss, whatever the weights."""

import jax
import numpy as np
import pytest
from scipy.signal import hilbert

from tests.lowering import convolutions_on
from tests.reference import error_db
from tests.training import pairs
from usjax.losses import envelope_error
from usjax.models import BandGains, View
from usjax.models.bands import BANDS, Bank
from usjax.training import EnhancerTask, load_config


def burst(pixel, across=0.3, down=2.0, extent=(21, 19)):
    """A packet at the wavenumbers (across, down), centred on (9.75, 9) wavelengths."""
    z, x = (np.arange(round(length / size)) * size for length, size in zip(extent, pixel, strict=True))
    z, x = z[:, None] - 9.75, x - 9
    return np.exp(-(x**2 + z**2) / 9 + 2j * np.pi * (across * x + down * z)).astype("F")


@pytest.mark.parametrize(("pixel", "real"), [((1 / 8, 1 / 3), True), ((0.33, 0.47), False)])
def test_the_bands_add_up_to_the_image_and_each_holds_its_direction(pixel, real):
    image = burst(pixel, across=-1 / 3, down=7 / 3)
    bank = Bank.of(image.shape, pixel, real)

    @jax.jit
    def both_ways(image):
        samples = bank.split(image[None])
        return samples[0], bank.join(samples)[0], bank.at_pixels(bank.power(samples))[0]

    samples, again, power = both_ways(image.real if real else image)
    assert error_db(again, image) < -60
    assert power.sum() == pytest.approx((np.abs(image) ** 2).sum(), rel=0.02)
    row, column, band = np.unravel_index(np.abs(samples).argmax(), samples.shape)
    assert (row, column, *np.unravel_index(band, (2, 4, 9))[1:]) == (6, 6, 2, 3)
    assert samples.shape[-1] == BANDS


def test_a_new_network_is_nearly_the_identity_and_lowers_for_accelerators():
    image, view = burst((1 / 6, 1 / 2)).real[None], View(5, -9, 40, 1, 0.9, 1, 0, 0).array()[None]
    network, pixel = BandGains(2, 1), (1 / 6, 1 / 2)
    output, params = jax.jit(lambda: network.init_with_output(jax.random.key(0), image, view, pixel))()
    assert error_db(output, image) < -35
    run = jax.jit(lambda image: network.apply(params, image, view, pixel))
    for platform in "cuda", "tpu":  # A CPU's kernels would have several rows folded into their channels.
        assert convolutions_on(platform, run, image) == {"3x3x2x2", "3x3x4x4"}


def test_a_crop_keeps_its_place_under_the_probe():
    setup, rng = pairs.setup(), np.random.default_rng(0)
    task = EnhancerTask(load_config(overrides={"augmentation.crop": [12, 8]}), pairs.examples(), setup)
    x, z = np.moveaxis(setup.grid.points() / pairs.ACQUISITION.wavelength, -1, 0)
    for _ in range(20):
        crop = task.prepare({"input": 100 + x, "target": z}, rng)
        view, across = View(*crop["view"]), np.abs(crop["input"][0]) - 100
        assert view.top == pytest.approx(abs(crop["target"][0, 0]))
        assert view.left == pytest.approx(across[0] * np.sign(across[1] - across[0]), abs=1e-3)


def test_the_envelope_error_is_the_bmodes_rms_plus_a_price_on_blurring():
    rng, pixel = np.random.default_rng(0), (1 / 4, 1 / 3)
    spectra = np.fft.fft2(rng.standard_normal((2, 512, 384)))
    down, across = np.meshgrid(np.arange(512) / 128, np.fft.fftfreq(384, 1 / 3), indexing="ij")

    def speckle(which, width):
        image = np.fft.ifft2(spectra[which] * np.exp(-(((down - 2) / 0.6) ** 2) - (across / width) ** 2))
        return (image / image.std()).astype("F")

    error = jax.jit(lambda a, b, weight: envelope_error(a, b, pixel=pixel, texture_weight=weight))
    target, other, blurred = speckle(0, 0.6), speckle(1, 0.6), speckle(1, 0.4)
    levels = 10 * np.log10(np.abs([other, target]) ** 2 + 1e-4)
    assert error(other, target, 0.0) == pytest.approx(
        np.sqrt(np.mean(np.diff(levels, axis=0) ** 2)), rel=1e-4
    )
    assert error(blurred, target, 0.0) == pytest.approx(float(error(other, target, 0.0)), rel=0.05)
    # A Rayleigh envelope correlates about as exp(−(π · width · lag)²).
    change = 1.03 - np.exp(-((np.pi * np.outer([0.6, 0.4], [1 / 3, 2 / 3])) ** 2))
    sharp, wide = (error(each, target, 1.0) ** 2 - error(each, target, 0.0) ** 2 for each in (other, blurred))
    assert wide - sharp == pytest.approx(1.7 * (np.log(change[0] / change[1]) ** 2).sum() / 4, rel=0.25)
    in_haze = envelope_error(blurred, target, pixel=pixel, source=30 * other)
    assert in_haze == pytest.approx(float(error(blurred, target, 0.0)), rel=1e-3)
    rf = rng.standard_normal((16, 8)).astype("f")
    assert error(rf, hilbert(rf, axis=0).astype("F"), 400.0) < 1e-2
    assert np.isfinite(jax.jit(jax.grad(error))(0 * rf, 0 * rf, 400.0)).all()
