"""The clips that the tracker's network learns from show the motion that they claim."""

import numpy as np
import pytest

import usjax
from usjax._core.shipped import shipped_arrays
from usjax.training.tracker import clips, fitting


def test_the_shipped_weights_are_those_that_training_starts_from():
    start = fitting.initial_weights(np.random.default_rng(0))
    assert {name: each.shape for name, each in start.items()} == {
        name: each.shape for name, each in shipped_arrays("tracker").items()
    }


@pytest.mark.parametrize("seed", [4, 7])
def test_block_matching_finds_the_true_tracks_of_a_deformed_picture(seed):
    heart = usjax.simulation.simulate_heart(frames=1, scanner=usjax.simulation.Scanner(shape=(160, 200)))
    clip = clips._deformed(heart, 12, np.random.default_rng(seed))
    truth = clip.tracks[:, clip.weights > 0][:, :64]
    found = usjax.track(clip.frames[[0, 4]], truth[0], method="block_matching", rf=False).positions[1]
    assert (
        np.median(np.linalg.norm(found - truth[4], axis=-1))
        < 0.7
        < np.median(abs(truth[4] - truth[0]).sum(-1))
    )
