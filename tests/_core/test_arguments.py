"""Wrong shapes and types get an error that states the fix."""

import jax
import numpy as np
import pytest

import usjax
from tests.tracking.scenes import NODES
from usjax import losses, metrics, tracking
from usjax.metrics.classification import curves
from usjax.normalization import depth_profile

IMAGE, FRAMES, MASK = np.ones((16, 16), "f4"), np.zeros((2, 160, 176), "u1"), np.ones((160, 176), bool)
GRID, DISC = usjax.Grid(*[np.arange(16) * 1e-3] * 2), metrics.Disc((8e-3, 8e-3), 4e-3)
PROBE, WAVES = usjax.Probe.preset("L7-4"), usjax.PlaneWaves([0.0, 0.1])
CHANNEL = r"channel axis: pass images\[\.\.\., 0\]"


@pytest.mark.parametrize("transform", [lambda function: function, jax.jit], ids=["eager", "jit"])
@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: losses.mslae(x, None), "target must be numbers, not None"),
        (lambda x: losses.mslae(x, [[1.0, 2.0], [3.0]]), "parts differ"),
        (lambda x: losses.mslae(x, x, reference=np.nan), "amplitude of 0 dB"),
        (lambda x: losses.mslae(x, x, reference=1j * x), "must be real"),
        (lambda x: losses.mslae(x, x, floor_db=np.array([-60, -50])), "one real number"),
        (lambda x: losses.kld_mslae(x, x, kl_weight=x), "kl_weight must be one number"),
        (lambda x: losses.kld_mslae(x, x, bins=10**9), "from 1 to 4,096"),
        (lambda x: losses.envelope_error(x, None, pixel=(0.1, 0.3)), "target must be numbers"),
        (lambda x: losses.envelope_error(x, x, pixel=(4e-5, 1e-4)), "given in metres"),
        (lambda x: losses.envelope_error(x, x, pixel=0.1), r"pixel must have shape \(2\)"),
        (lambda x: losses.envelope_error(x, x, pixel=(0.1, 0.3), reference=x[:3]), "does not broadcast"),
        (lambda x: losses.envelope_error(*[x[None, ..., None]] * 2, pixel=(0.1, 0.3)), CHANNEL),
        (lambda x: usjax.envelope(x[None, ..., None]), CHANNEL),
        (lambda x: usjax.bmode(x[None, ..., None]), CHANNEL),
        (lambda x: depth_profile(x[None, ..., None], GRID), CHANNEL),
        (lambda x: metrics.psnr(x[..., None], x[..., None]), CHANNEL),
        (lambda x: metrics.histogram(x[None, ..., None]), CHANNEL),
        (lambda x: metrics.psnr(x, "a.png"), "target must be numbers"),
        (lambda x: metrics.psnr(x.astype("u1"), x), r"range_db such as \(0, 255\)"),
        (lambda x: metrics.ssim(x, x, range_db=(0, np.inf)), r"\(low, high\)"),
        (lambda x: metrics.histogram(x, bins=0), "whole number"),
        (lambda x: usjax.track(x, NODES), r"shape \(frame, row, column\)"),
        (lambda x: usjax.track(FRAMES, x), "pairs"),
        (lambda x: usjax.track(FRAMES, 1j * x[:, :2]), "must be real"),
        (lambda x: usjax.track(FRAMES, x[:, :2], window=10**4), "from 3 to 255"),
        (lambda x: usjax.Grid(x, x[0]), r"shape \(x\)"),
        (lambda x: usjax.PlaneWaves(1j * x[0]), "must be real"),
        (lambda x: usjax.Acquisition("L7-4", WAVES, 2e7), "Probe.preset"),
    ],
)
def test_wrong_shapes_and_types(transform, call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        transform(call)(IMAGE)


@pytest.mark.parametrize(
    "call",
    [
        lambda x: losses.calibrate(x),
        lambda x: metrics.speckle_snr(x, GRID, DISC),
        lambda x: metrics.psnr(x, x, range_db=x[0, :2]),
        lambda x: usjax.track(FRAMES, NODES, mask=MASK * x[0, 0]),
        lambda x: usjax.select_nodes(x[None]),
        lambda x: tracking.find_sector(x),
        lambda x: tracking.displacement(x[..., None] * np.ones((1, 1, 2))),
        lambda x: WAVES[x[0, 0].astype(int)],
    ],
)
def test_what_must_be_known_says_so_under_jit(call):
    with pytest.raises(TypeError, match=r"is static.*outside jit"):
        jax.jit(call)(IMAGE)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: curves([0.1, 0.2, 0.3], [0, 1]), "one length"),
        (lambda: curves([0.1, 0.2], [0, 2]), "labels 0 or 1"),
        (lambda: tracking.principal_strains(np.ones((4, 3))), r"\(\.\.\., 2, 2\)"),
        (lambda: tracking.midline(MASK, spacing=0.3), "two positive sizes"),
        (lambda: usjax.select_nodes(usjax.Cine(FRAMES)), "frames must be numbers, not Cine"),
        (lambda: usjax.Acquisition(PROBE, WAVES, 2e7).select(slice(5, 9)), "transmits 0 to 1"),
        (lambda: usjax.Acquisition(PROBE, usjax.DivergingWaves([[0, -0.01]]), 2e7).angles, "only plane"),
        (lambda: usjax.Grid(*[np.linspace(0, 0.1, 10**5)] * 2).points(), "past the limit"),
        (lambda: usjax.PolarGrid(*[np.linspace(0, 0.1, 10**5)] * 2).shape, "past the limit"),
    ],
)
def test_other_mistakes(call, message):
    with pytest.raises((ValueError, TypeError), match=message):
        call()


def test_lists_are_arrays():
    assert metrics.psnr([[8.0]], [[0.0]], range_db=[-40, 40]) == pytest.approx(20)
    assert losses.mslae([10.0], [1.0]) == pytest.approx(1 / 3)
