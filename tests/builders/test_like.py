"""What `simulated_probes/like` takes from a recording."""

import dataclasses

import chex
import numpy as np

import usjax
from usjax.pairs.like import recording_digest
from usjax.pairs.tiles import Rig, recorded_tiles

PROBE = usjax.Probe.linear(elements=16, pitch=3e-4, center_frequency=5e6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves(np.deg2rad(np.arange(-7, 8))), 20e6)


def test_a_probe_that_is_not_centred_gives_the_same_tiles(monkeypatch):
    def offsets(channels, acquisition, grid, **options):
        """In place of an image: how far each pixel lies from the first element."""
        return np.linalg.norm(grid.points() - acquisition.probe.positions[:1, None], axis=-1)

    def tiles(shift):
        probe = dataclasses.replace(PROBE, positions=PROBE.positions + np.array([shift, 0]))
        rig, rng = Rig(PROBE, 90, ACQUISITION.angles.tolist()), np.random.default_rng(0)
        return recorded_tiles(np.zeros((15, 16, 720)), ACQUISITION.replace(probe=probe), rig, rng)

    monkeypatch.setattr("usjax.pairs.tiles.beamform", offsets)
    chex.assert_trees_all_close(tiles(2.25e-3), tiles(0), rtol=1e-5)


def test_another_choice_of_frames_is_another_recording():
    frames = np.random.default_rng(0).standard_normal((3, 15, 16, 32), "f")
    choices = [0, 1], [0, 2]
    assert len({recording_digest(usjax.Recording(frames[each], ACQUISITION)) for each in choices}) == 2


def test_a_recording_has_the_digest_that_runs_of_0_1_0_know_it_by():
    acquisition = ACQUISITION.replace(transmits=usjax.PlaneWaves(np.array([-0.125, 0.25])))
    digest = recording_digest(usjax.Recording(np.ones((1, 2, 16, 8), "f"), acquisition))
    assert digest == "35fd35fa8cf42340456fddae737c8ffdb8e546db81aa1ac6fc0eb8da963c8b77"
