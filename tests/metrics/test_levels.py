import functools

import jax
import numpy as np
import pytest
from scipy import ndimage, signal

from usjax import metrics

PIXEL, SHAPE = (1 / 8, 1 / 3), (2, 161, 73)


def speckle(seed=0):
    """RF, with a patch 60 dB down."""
    rf = np.random.default_rng(seed).standard_normal(SHAPE)
    rf[:, :, :30] /= 1000
    return rf.astype("f")


def power(rf):
    blur = functools.partial(ndimage.gaussian_filter, sigma=(0, 16, 6), mode="constant", truncate=7)
    return (blur(np.abs(signal.hilbert(rf.astype(float), axis=1)) ** 2) / blur(np.ones(SHAPE)))[:, ::8, ::3]


def test_the_level_its_error_and_its_tails_match_scipy():
    ours, theirs = 2 * speckle(1) + 0.1 * speckle(2)[..., ::-1], speckle()
    np.testing.assert_allclose(metrics.local_level(ours, pixel=PIXEL), 10 * np.log10(power(ours)), atol=1e-3)
    floor = 1e-4 * np.quantile(power(theirs), 0.75, (1, 2), keepdims=True)
    expected = 10 * np.log10((power(ours) + floor) / (power(theirs) + floor))
    for units in 1e-25, 1, 1e25:
        difference = metrics.level_difference(units * ours, units * theirs, pixel=PIXEL)
        np.testing.assert_allclose(difference, expected, atol=1e-3)
    rms = np.sqrt(np.mean(expected**2, (1, 2)))
    np.testing.assert_allclose(metrics.level_error(ours, theirs, pixel=PIXEL), rms, atol=1e-3)
    tails = np.quantile(expected, [0.01, 0.99], (1, 2))
    np.testing.assert_allclose(metrics.level_tails(difference), tails, atol=1e-3)


def test_a_smooth_gain_is_fitted_away_and_a_hole_is_not():
    target = signal.hilbert(speckle(), axis=1).astype("F")
    z, x = np.ogrid[-1:1:161j, -1:1:73j]
    tilted = (target * 10 ** ((40 + 3 * z - 2 * z**2) / 20)).astype("F")
    assert (metrics.level_error(tilted, target, pixel=PIXEL, fit_gain=True) < 0.15).all()
    holed = np.where(np.hypot(z, x - 0.4) < 0.5, 0, tilted)
    difference = metrics.level_difference(holed, target, pixel=PIXEL, fit_gain=True)
    assert (metrics.level_tails(difference).darkest < -5).all()


def test_the_gradient_is_right_and_is_finite_where_images_are_blank_or_equal():
    target = speckle()
    slope = jax.jit(jax.grad(lambda a, b: metrics.level_error(a, b, pixel=PIXEL, floor_db=-120).sum()))
    # Each image's error is 20·log10(gain), so it rises by 20 / ln 10 for each unit of ln(gain).
    assert np.vdot(slope(2 * target, target), 2 * target) == pytest.approx(2 * 20 / np.log(10), rel=1e-3)
    for pair in (0 * target, target), (target, 0 * target), (0 * target, 0 * target), (target, target):
        assert np.isfinite(slope(*pair)).all()


@pytest.mark.parametrize(("error", "waves"), [(9, 1), (4, 1), (3, 3), (2.5, 27**0.5), (0, 9)])
def test_equivalent_waves_pass_over_a_compound_that_is_no_better_than_a_smaller_one(error, waves):
    assert metrics.equivalent_waves(error, [1, 3, 5, 9], [4, 3, 3.2, 2]) == pytest.approx(waves)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: metrics.level_error(x, x[0], pixel=PIXEL), "share one shape"),
        (lambda x: metrics.level_error(x, x, pixel=(4e-5, 1e-4)), "given in metres"),
        (lambda x: metrics.level_error(x, x, pixel=PIXEL, reference=x), "one number"),
        (lambda x: metrics.local_level(x[..., None], pixel=PIXEL), "channel axis"),
        (lambda x: metrics.equivalent_waves(1, [3, 1], [1, 2]), "must rise"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(speckle())
