"""Choosing nodes with the shipped weights, on simulated and real cines."""

import json
from unittest import mock

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage, spatial

import usjax
from benchmarks.nodes import returns
from tests.rounding import rounded
from usjax.cli import main
from usjax.evaluation.nodes import summarize_nodes
from usjax.node_selection import SHIPPED, trackability_map
from usjax.simulation import Scanner, Ventricle, hazy_heart, simulate_heart
from usjax.tracking.flow import follow
from usjax.tracking.privacy import Blanking
from usjax.tracking.shortlist import Shortlist
from usjax.tracking.trackability import spread


@pytest.fixture(scope="module")
def heart():
    return simulate_heart(
        frames=10, ventricle=Ventricle(churn=45), scanner=Scanner(shape=(240, 300), frame_rate=30)
    )


def test_the_weights_are_small():
    assert SHIPPED.stat().st_size < 7e6


def test_the_map_tells_tissue_from_blood():
    heart, blood = simulate_heart(frames=3, scanner=Scanner(shape=(240, 300))), np.zeros((240, 300), bool)
    blood[90:130, 145:160] = True
    mask = blood | heart.myocardium
    chance = trackability_map(heart.frames, mask)
    assert chance[heart.myocardium].mean() > 0.8 > 0.3 > chance[blood].mean()
    assert not chance[~mask].any()


def test_the_median_that_patches_pass_hardly_changes_a_probability(heart):
    frames, mask = heart.frames[:2], np.zeros((240, 300), bool)
    mask[110, 60:240] = True  # Across both walls and the blood.
    blanked = np.stack(list(map(Blanking(np.ones_like(mask)).blank, frames)))
    plain, filtered = (trackability_map(each, mask)[mask] for each in (frames, blanked))
    assert np.ptp(plain) > 0.5 and abs(filtered - plain).mean() < 0.03


@pytest.mark.parametrize(("format", "limit"), [("tf32", 0.002), ("bfloat16", 0.02)])
def test_an_accelerators_rounding_hardly_changes_a_probability(heart, format, limit):
    mask = np.zeros((240, 300), bool)
    mask[110, 60:240] = True  # Across both walls and the blood.
    expected = trackability_map(heart.frames[:2], mask)
    with rounded(format):
        found = trackability_map(heart.frames[:2], mask)
    assert np.ptp(expected[mask]) > 0.5
    assert 0 < np.abs(found - expected).max() < limit


def test_nodes_are_spread_in_the_mask_and_repeated_frames_change_nothing(heart):
    nodes = usjax.select_nodes(heart.frames, 20, heart.myocardium)
    assert nodes.shape == (20, 2) and spatial.distance.pdist(nodes).min() >= 8
    assert heart.myocardium[*nodes.astype(int).T].all()
    np.testing.assert_array_equal(
        usjax.select_nodes(heart.frames.repeat(2, axis=0), 20, heart.myocardium), nodes
    )


@pytest.mark.parametrize("seed", [9002, 9008])
def test_nodes_avoid_stationary_clutter_that_lies_over_a_moving_wall(seed):
    """Ranked by the network and the way back alone, 11 of 30 stay behind. In 9008 the flow does too."""
    heart = hazy_heart(seed)
    nodes = usjax.select_nodes(heart.frames, 30, heart.myocardium)
    tracks = heart.positions(nodes), usjax.track(heart.frames, nodes, method="block_matching").positions
    true, found = (np.linalg.norm(each[1:] - nodes[None], axis=-1).mean(axis=0) for each in tracks)
    assert np.sum((true * heart.spacing[0] > 1e-3) & (found < true / 3)) <= 2


@pytest.mark.parametrize(("moving", "kept"), [(6, [0, 1, 2]), (3, [7, 8, 9])])
def test_where_most_nodes_move_those_that_hold_both_trackers_still_rank_last(moving, kept):
    """The last nodes match best. They are taken for tissue at rest only if most nodes are."""
    moved = np.linspace(0, 6, 9)[:, None, None] * (np.arange(10) < moving)[None, :, None] * [[[1, 0]]]
    risk = np.r_[np.linspace(1, 2, moving), np.linspace(0.1, 0.01, 10 - moving)]
    listed = Shortlist(np.zeros((10, 2)), 3, np.arange(9), moved, risk)
    assert sorted(listed.best(moved)) == kept


def test_the_command_runs_the_flow_once_and_keeps_the_nodes_of_select_nodes(heart, tmp_path, monkeypatch):
    frames = np.pad(heart.frames, [(0, 0), (9, 0), (30, 0)])
    for index, frame in enumerate(frames):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    expected, flow = usjax.select_nodes(frames, 20), mock.Mock(wraps=follow)
    monkeypatch.setattr("usjax.tracking.tracks.follow", flow)
    done = usjax.workflows.track(tmp_path, tmp_path / "out", points=usjax.workflows.NodeOptions(count=20))
    assert flow.call_count == 1
    np.testing.assert_allclose(done.motion.positions[0], expected)


def test_one_frame_falls_back_on_corners_and_a_small_mask_gives_what_fits(heart):
    mask = np.zeros((240, 300), bool)
    mask[100, 100:112] = True
    assert 1 <= len(usjax.select_nodes(heart.frames[:1], 5, mask)) <= 2


@pytest.mark.parametrize("shape", [(2, 12, 12), (3, 40, 200)])
def test_a_mask_needs_no_sector_around_it(shape):
    frames = np.zeros(shape, np.uint8)
    frames[:, 3:9, 3:9] = np.random.default_rng(0).integers(1, 256, (shape[0], 6, 6))
    nodes = usjax.select_nodes(frames, 1, frames[0] > 0)
    assert frames[0][*nodes.astype(int).T].all() and len(nodes) == 1


def test_nodes_in_iq_images_keep_to_the_speckle_that_lasts():
    noise = np.random.default_rng(0).standard_normal((2, 3, 400, 90))
    noise[:, :, :200] = noise[:, :1, :200]
    images = ndimage.gaussian_filter(noise[0] + 1j * noise[1], (0, 4, 1))
    nodes = usjax.select_nodes(images, 8)
    assert nodes.shape == (8, 2) and nodes[:, 0].max() < 200


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames": np.ones((40, 40))}, r"shape \(frame, row, column\)"),
        ({"frames": np.full((2, 40, 40), np.nan)}, "NaN"),
        ({"frames": np.zeros((2, 40, 40))}, "no sector"),
        ({"count": 0}, "count must"),
        ({"mask": np.ones((4, 4))}, "a frame's shape"),
        ({"mask": np.zeros((240, 300))}, "mask is empty"),
        ({"window": 100}, "12 to 48"),
    ],
)
def test_bad_arguments(heart, arguments, message):
    with pytest.raises(ValueError, match=message):
        usjax.select_nodes(**{"frames": heart.frames} | arguments)


def test_the_experiment_on_a_cine_with_true_tracks(heart, tmp_path, capsys):
    (tmp_path / "cine").mkdir()
    for index, frame in enumerate(heart.frames):
        Image.fromarray(frame).save(tmp_path / "cine" / f"{index}.png")
    truth = heart.positions(np.argwhere(heart.myocardium)[::11] + 0.25)
    rows = [
        f"{frame},{node},{truth[frame, node, 0]},{truth[frame, node, 1]}"
        for frame, node in np.ndindex(truth.shape[:2])
    ]
    (tmp_path / "true.csv").write_text("\n".join(["frame,node,row,column", *rows]))
    command = ["speckle", "nodes", "--cine", f"{tmp_path}/cine", "--tracks", f"{tmp_path}/true.csv"]
    command += ["--count", "10", "--count", "20", "--out", f"{tmp_path}/out"]
    main(command)
    record = json.loads((tmp_path / "out" / "nodes.json").read_text())
    assert record["unit"] == "px" and record["summary"]["random"]["reduction"] > 0.25

    (tmp_path / "true.csv").write_text("\n".join(["frame,node,row,column", *rows[1:]]))
    with pytest.raises(SystemExit):
        main(command)
    assert "true.csv: must give every node once in every frame" in capsys.readouterr().err


def test_the_significance_tests():
    errors = np.arange(1.0, 7)[:, None] + np.array([[0, 1.0]])
    results = {
        name: {"error": scale * errors, "motion": errors} for name, scale in [("selected", 1), ("random", 2)]
    }
    row = summarize_nodes(results)["random"]
    assert row["reduction"] == 0.5 and row["p_cines"] == pytest.approx(2 / 2**6)  # Six gaps of one sign.
    assert 0.05 < row["p_counts"] < 0.2


def test_selected_nodes_return_closer_than_corners_in_a_real_beat(sample_data):
    frames = usjax.load_cine(sample_data / "cines" / "apical_long_axis.mp4").frames[:16]
    for selected, corners, _ in np.reshape(returns(frames), (2, 3)):
        assert selected < corners


@pytest.mark.parametrize(("count", "distance"), [(20, 5.0), (500, 5.0), (30, 0.0), (3, 100.0)])
def test_spreading_takes_the_best_point_that_keeps_its_distance(count, distance):
    rng = np.random.default_rng(0)
    points, scores, expected = rng.integers(0, 40, (400, 2)), rng.random(400), []
    for index in np.argsort(-scores):
        if all(np.linalg.norm(points[index] - points[other]) >= distance for other in expected):
            expected.append(index)
    assert spread(points, scores, count, distance).tolist() == expected[:count]
