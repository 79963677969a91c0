import dataclasses

import numpy as np
import pytest
from scipy.signal import hilbert
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.training import pairs
from usjax.evaluation import evaluate
from usjax.models.view import View
from usjax.training import scoring


def test_scores_match_an_independent_computation():
    examples = pairs.examples(count=5)  # Four devices do not divide five.
    summary = evaluate(pairs.model(spread=0), examples).summary()
    inputs, targets = (
        20 * np.log10(abs(hilbert([example[name] for example in examples], axis=1)))
        for name in ("input", "target")
    )
    for row, gain in {"input": 0, "gain_matched": -4, "model": 0}.items():
        images = np.clip([inputs + gain, targets], -40, 40)
        psnr = [peak_signal_noise_ratio(*pair, data_range=80) for pair in zip(*images, strict=True)]
        ssim = [
            structural_similarity(*pair, data_range=80, gaussian_weights=True, use_sample_covariance=False)
            for pair in zip(*images, strict=True)
        ]
        for name, values in {"psnr": psnr, "ssim": ssim, "echogenicity": images[0]}.items():
            assert summary[row][name] == pytest.approx(
                {"mean": np.mean(values), "std": np.std(values)}, abs=1e-3
            )
    assert summary["gain_matched"]["kl"]["mean"] < summary["input"]["kl"]["mean"]
    for row, error in {
        "input": 6.02,
        "gain_matched": 2.02,
        "model": 6.02,
    }.items():  # Inputs are twice targets.
        for name in "level_error", "darkest", "brightest":
            assert summary[row][name]["mean"] == pytest.approx(error, abs=0.01)
    # A gain of 2 dB leaves 0.262 of the difference, which the manual's law puts at 16.4 waves.
    assert summary["gain_matched"]["waves"]["mean"] == pytest.approx(16.4, abs=0.2)
    assert summary["input"]["waves"]["mean"] == pytest.approx(1, abs=0.01)
    assert summary["F/1.5"]["level_error"]["mean"] == pytest.approx(2.02, abs=0.5)


def test_equivalent_waves_follow_the_size_of_the_target():
    model = pairs.model(spread=0)
    summary = evaluate(model, pairs.examples(count=5), dataclasses.replace(model.setup, waves=11)).summary()
    # As above, but with N = 11 the law gives 7.2 waves.
    assert summary["gain_matched"]["waves"]["mean"] == pytest.approx(7.2, abs=0.2)
    assert summary["input"]["waves"]["mean"] == pytest.approx(1, abs=0.01)


def test_an_input_that_is_itself_an_even_compound_is_worth_its_own_waves_and_others_fewer():
    def worth(degrees):
        angles = np.deg2rad(degrees)
        view = View(0, 0, 128, 1, 1, len(angles), angles.mean(), angles.std())
        batch = {name: each[None] for name, each in (pairs.examples(1)[0] | {"view": view.array()}).items()}
        return scoring.waves_worth(np.array([6.02]), scoring.compound_errors(batch, (1 / 8, 1 / 4)))

    assert worth(np.linspace(-16.33, 16.33, 9)) == pytest.approx(9, abs=0.05)
    assert worth(np.linspace(-1, 1, 9)) < 5
    assert worth(np.linspace(0, 16.33, 9)) < 5
