"""The simulated heart's truth is the motion that its pictures show."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from tests.rounding import FORMATS, rounded
from usjax.simulation import Scanner, Ventricle, hazy_heart, random_heart, simulate_heart

CLEAN = Scanner(shape=(240, 300), noise=-60, clutter=-60, dropout=0, frame_rate=12.5)


@pytest.fixture(scope="module")
def beat():
    return simulate_heart(scanner=CLEAN)


def likeness(heart, points, moved):
    """The correlation of frame 0 at `points` with frame 1 at `moved`, less their slow changes."""
    first, second = (frame - ndimage.gaussian_filter(frame, 3) for frame in heart.frames[:2].astype(float))
    return np.corrcoef(first[*points.T], ndimage.map_coordinates(second, moved.T))[0, 1]


def systolic(**changes):
    scanner = dataclasses.replace(CLEAN, frame_rate=50)
    return simulate_heart(frames=2, start=0.17, ventricle=Ventricle(**changes), scanner=scanner)


def test_speckle_follows_the_true_motion_to_a_fraction_of_a_pixel():
    heart = systolic()
    points = np.argwhere(heart.myocardium)
    moved = heart.positions(points)[1]
    best = likeness(heart, points, moved)
    assert best > max(0.75, likeness(heart, points, points) + 0.3)
    for offset in [0.3, 0], [-0.3, 0], [0, 0.3], [0, -0.3]:
        assert likeness(heart, points, moved + offset) < best
    blood = np.argwhere(np.ones((30, 20))) + np.array([90, 143])
    assert abs(likeness(heart, blood, heart.positions(blood)[1])) < 0.25


@pytest.mark.parametrize("cause", [{"out_of_plane": 0.04}, {"churn": 60}])
def test_speckle_decorrelates(cause):
    heart = systolic(**cause)
    points = np.argwhere(heart.myocardium)
    assert likeness(heart, points, heart.positions(points)[1]) < 0.55


def test_a_beat_shortens_the_wall_and_closes(beat):
    positions = beat.positions(beat.contour)
    lengths = np.linalg.norm(np.diff(positions, axis=1), axis=-1).sum(axis=1)
    assert lengths.argmin() == beat.end_systole
    assert lengths.min() / lengths[0] - 1 == pytest.approx(-0.17, abs=0.02)
    np.testing.assert_allclose(positions[-1], positions[0], atol=1e-6)
    assert beat.myocardium[*np.rint(beat.contour).astype(int).T].all()
    assert not beat.frames[:, ~beat.sector].any()


def test_points_can_be_given_in_any_frame(beat):
    positions = beat.positions(np.argwhere(beat.sector)[::97])
    np.testing.assert_allclose(beat.positions(positions[4], frame=4), positions, atol=0.01)


def test_speckle_is_rayleigh_of_the_stated_power():
    rng = np.random.default_rng(0)
    places, areas = CLEAN.scatter(rng)
    amplitudes = np.sqrt(areas) * np.exp(2j * np.pi * rng.random(len(areas)))
    envelope = np.abs(CLEAN.echoes(jnp.asarray(places), jnp.asarray(amplitudes)))[150:-10, 10:-10]
    assert envelope.mean() / envelope.std() == pytest.approx(1.91, abs=0.08)
    assert 10 * np.log10(np.mean(envelope**2)) == pytest.approx(0, abs=1)


@pytest.mark.parametrize("format", FORMATS)
def test_an_accelerators_rounding_changes_no_echo(format):
    with rounded(format):
        found = CLEAN.speckle(np.random.default_rng(0))
    np.testing.assert_allclose(found, CLEAN.speckle(np.random.default_rng(0)), atol=1e-5)


def test_a_seed_decides_the_subject():
    first, again, other = (random_heart(seed, frames=1, difficulty=1) for seed in (3, 3, 7))
    np.testing.assert_array_equal(first.frames, again.frames)
    assert first.scanner != other.scanner


def test_millimetres_are_refused():
    with pytest.raises(ValueError, match="length must be from"):
        Ventricle(length=85)
    with pytest.raises(ValueError, match="depth must be from"):
        Scanner(depth=150)


def test_a_hazy_hearts_wall_follows_its_true_motion():
    heart = hazy_heart(3, frames=2, start=0.17)
    points = np.argwhere(heart.myocardium)
    moved = heart.positions(points)[1]
    for offset in [1, 0], [-1, 0], [0, 1], [0, -1]:
        assert likeness(heart, points, moved + offset) < likeness(heart, points, moved)
