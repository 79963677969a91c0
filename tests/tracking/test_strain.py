import numpy as np
import pytest

from usjax import tracking

SPACING = np.array([0.2e-3, 0.5e-3])


def rotation(angle):
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


@pytest.mark.parametrize("seed", range(4))
def test_tensor_of_a_uniform_deformation_in_oblong_pixels(seed):
    rng = np.random.default_rng(seed)
    stretches, axes = np.sort(rng.uniform(0.7, 1.3, 2)), rotation(rng.uniform(0, 3))
    gradient = rotation(rng.uniform(0, 3)) @ axes @ np.diag(stretches) @ axes.T
    places = rng.uniform(0, 0.05, (40, 2))
    positions, confidence = np.array([places, places @ gradient.T + 0.01]) / SPACING, np.ones((2, 40))
    positions[1, 0], confidence[1, 0] = 0, 0
    tensor = tracking.strain_tensor(positions, SPACING, confidence=confidence)
    assert abs(tensor[0]).max() < 1e-12
    assert abs(tensor[1] - (gradient.T @ gradient - np.eye(2)) / 2).max() < 1e-9
    assert abs(tracking.principal_strains(tensor[1]) - (stretches - 1)).max() < 1e-9


@pytest.mark.parametrize("count", [1, 2, 9])
def test_nodes_on_a_line_have_no_tensor(count):
    line = np.arange(count)[:, None] * [1.0, 2.0]
    assert np.isnan(tracking.strain_tensor([line, 2 * line])).all()


def test_segments_shorten_separately_and_rotation_is_no_strain():
    along = np.linspace(0, 0.06, 13)
    squeezed = np.minimum(along, 0.03) * 0.8 + np.maximum(along - 0.03, 0)
    places = [np.outer(along, (1, 0)), np.outer(squeezed, (1, 0)) @ rotation(1.0)]
    strain = tracking.longitudinal_strain(places / SPACING, SPACING, segments=4)
    np.testing.assert_allclose(strain.overall, [0, -0.1], atol=1e-12)
    np.testing.assert_allclose(strain.segments[1], [-0.2, -0.2, 0, 0], atol=1e-12)


def test_displacement_and_velocity_at_uneven_times():
    times = np.array([0, 0.02, 0.05, 0.06])
    positions = (7 + times[:, None, None] * [[0.1, -0.03]]) / SPACING
    np.testing.assert_allclose(tracking.displacement(positions, SPACING)[-1], [[0.006, -0.0018]])
    np.testing.assert_allclose(tracking.velocity(positions, times, SPACING), [[[0.1, -0.03]]] * 4)


def test_a_few_clicks_become_an_even_curve():
    angles = np.array([0, 0.3, 0.3, 0.8, 1.2, 1.7, 2.1, 2.6, 3])
    points = (
        tracking.resample_contour(0.03 * np.c_[np.cos(angles), np.sin(angles)] / SPACING, SPACING) * SPACING
    )
    np.testing.assert_allclose(np.hypot(*points.T), 0.03, rtol=0.01)
    np.testing.assert_allclose(np.hypot(*np.diff(points, axis=0).T), 0.09 / 48, rtol=0.05)


def test_midline_of_a_mask():
    down, across = (np.indices((320, 140)).T * SPACING - (0.032, 0.035)).T
    radius = np.hypot(down, across)
    ring = abs(radius - 0.025) < 0.004
    points = tracking.midline(ring & (down < 0.005), SPACING) * SPACING - (0.032, 0.035)
    np.testing.assert_allclose(np.hypot(*points.T), 0.025, atol=1.3e-3)
    assert points[0, 1] < -0.02 < 0.02 < points[-1, 1]
    for mask, message in (ring, "ring"), (radius < 0.02, "blob"), (ring & (abs(down) > 0.005), "pieces"):
        with pytest.raises(ValueError, match=message):
            tracking.midline(mask, SPACING)
