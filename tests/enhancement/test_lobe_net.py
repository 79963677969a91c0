"""LobeNet's filter bank and its loss, whatever the weights."""

import jax
import numpy as np
import pytest
from scipy import ndimage

from tests.reference import error_db
from usjax.losses import enhancement_error, envelope_error
from usjax.models.bands import Bank

PIXEL = (1 / 4, 1 / 3)


def speckle(seed, shape=(129, 97)):
    noise = np.random.default_rng(seed).standard_normal((2, *shape))
    image = ndimage.gaussian_filter(noise[0] + 1j * noise[1], 1.2) * (-1.0) ** np.arange(shape[0])[:, None]
    return (image / image.std()).astype("F")


@pytest.mark.parametrize("down", [0.9, 3.1])
def test_the_wide_bank_passes_echoes_far_from_the_stated_frequency(down):
    z, x = np.arange(-120, 120)[:, None] / 8, np.arange(-18, 18) / 3
    image = np.exp(-(z**2) / 25 - x**2 / 5 + 2j * np.pi * down * z).astype("F")
    banks = (Bank.of(image.shape, (1 / 8, 1 / 3), True, wide=wide) for wide in (True, False))
    wide, plain = (
        jax.jit(lambda rf, bank=bank: bank.join(bank.split(rf)))(image.real[None]) for bank in banks
    )
    assert error_db(wide[0], image) < -55 < -30 < error_db(plain[0], image)


def test_the_loss_is_its_formula():
    target, source = speckle(0), 2 * speckle(1)
    for each in (target, source):
        each[60:64] *= 6  # A needle.
    prediction = source * np.geomspace(0.02, 3, 97, dtype="f")
    images = prediction, target, source

    def level(image, sigma, *floors_db):
        """In float64, on the grid of σ/2."""
        power = np.abs(image.astype("D")) ** 2
        for size in PIXEL:
            places = np.arange(len(power)) * size
            centres = np.linspace(0, places[-1], int(np.ceil(2 * places[-1] / sigma - 1e-6)) + 1)
            weights = np.exp(-((places - centres[:, None]) ** 2) / (2 * sigma**2))
            power = (weights @ power / weights.sum(axis=1, keepdims=True)).T
        return 10 * np.log10(power + sum(10 ** (floor / 10) for floor in floors_db))

    def surroundings(level):
        blurred = (
            ndimage.gaussian_filter(each, 8, mode="constant", truncate=7) for each in (level, level**0)
        )
        return np.divide(*blurred)

    faults = 0
    for sigma, margin in (2, 1), (0.75, 2):
        ours, *others = (level(each, sigma, -40, -30) for each in images)
        allowed = np.clip(ours, np.min(others, axis=0) - margin, np.max(others, axis=0) + margin)
        faults += np.mean((ours - allowed) ** 2)
    stands_out = np.interp(np.min([each - surroundings(each) for each in others], axis=0), [3, 5], [0, 1])
    erasure = np.mean(stands_out * np.maximum(np.min(others, axis=0) - 0.5 - ours, 0) ** 2)

    powers = (np.abs(np.array(images, "D")) ** 2 + 1e-4)[:, :128, :96].reshape(3, 4, 32, 4, 24)
    means, bmodes = powers.mean((2, 4)), 10 * np.log10(powers)
    deviations = np.sqrt(bmodes.var((2, 4)) + 4)
    is_clear = 1 / (1 + (means[2] / means[1] / 10**0.7) ** 3)
    is_tissue = 1 / (1 + np.exp(-(bmodes[1].mean((1, 3)) + 17) / 2))
    wash = np.mean((2 * is_clear + 0.7 * is_tissue) * np.log(deviations[0] / deviations[1]) ** 2)

    terms = [
        float(envelope_error(prediction, target, pixel=PIXEL, source=source, texture_weight=500)) ** 2,
        3 * np.mean((level(prediction, 2, -40) - level(target, 2, -40)) ** 2),
        7 * faults,
        70 * erasure,
        500 * wash,
    ]
    assert min(terms) > 2e-3 * sum(terms)  # So that each is checked.
    weights = {"level_weight": 3, "fault_weight": 7, "texture_weight": 500}
    assert enhancement_error(*images, pixel=PIXEL, **weights) == pytest.approx(np.sqrt(sum(terms)), rel=1e-4)


def test_a_grey_wash_is_priced_over_hidden_tissue_and_not_in_a_cyst():
    source, tissue = 10 * speckle(0), speckle(1)
    for level, is_cheaper in (1, False), (0.03, True):
        wash, speckled = (
            enhancement_error(level * each, level * tissue, source, pixel=PIXEL)
            for each in (source / np.abs(source), source / 10)
        )
        assert (wash < speckled) == is_cheaper
