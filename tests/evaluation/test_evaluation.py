import numpy as np
import pytest
from scipy.signal import hilbert
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from tests.training import pairs
from usjax.evaluation import evaluate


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
