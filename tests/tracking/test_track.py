import re

import chex
import jax
import numpy as np
import pytest
from scipy import ndimage
from skimage.feature import match_template

import usjax
from tests.rounding import rounded
from tests.tracking.scenes import NODES, endocardium, moving, screen, shifted_iq, speckle
from usjax.tracking.beats import lattice
from usjax.tracking.canvas import CANVAS, Canvas
from usjax.tracking.confidence import chance_despite_drift
from usjax.tracking.registration import gaussians


def errors(tracks, truth):
    return np.linalg.norm(np.asarray(tracks.positions) - truth, axis=-1)


@pytest.fixture(scope="module")
def clip():
    frames, truth = moving()
    return frames, truth(NODES), usjax.track(frames, NODES)


def test_follows_an_open_path_to_a_fraction_of_a_pixel(clip):
    frames, truth, tracks = clip
    chex.assert_shape(list(tracks), [(10, 30, 2), (10, 30)])
    assert errors(tracks, truth)[0].max() < 1e-5
    assert errors(tracks, truth)[-1].mean() < 0.15
    assert tracks.confidence.min() > 0.8
    blocks = usjax.track(frames, NODES, method="block_matching")
    assert errors(tracks, truth).mean() < 0.2 * errors(blocks, truth).mean()


def test_a_node_depends_on_neither_the_others_nor_the_grey_scale(clip):
    frames, _, tracks = clip
    alone = usjax.track(frames / 4 - 80, NODES[:1])
    np.testing.assert_allclose(alone.positions, tracks.positions[:, :1], atol=0.02)


def test_another_shape_of_clip_and_number_of_nodes_compiles_only_its_resampling(clip, caplog):
    with jax.log_compiles():
        usjax.track(clip[0][:3, :140, :150], NODES[:17])
    assert set(re.findall(r"Compiling jit\((\w+)", caplog.text)) - {"stage"} == {"_resample"}


def test_under_jit(clip):
    frames, everywhere = clip[0][:3], np.ones(clip[0].shape[1:], bool)
    expected = usjax.track(frames, NODES, mask=everywhere)
    chex.assert_trees_all_close(jax.jit(usjax.track)(frames, NODES), expected, atol=2e-3)


def test_blocks_match_alike_under_jit(clip):
    def blocks(frames):
        return usjax.track(frames, [*NODES, [0, 175]], method="block_matching")

    chex.assert_trees_all_close(jax.jit(blocks)(clip[0]), blocks(clip[0]), atol=1e-4)


def test_a_long_noisy_clip_does_not_drift():
    """The last frames show the same shifts as the first, so any error that they add has come with time."""
    clean, truth = moving(6, shortening=0, angle=0, shift=(3, 2), noise=0)
    shown = np.r_[0, np.tile([1, 2, 3, 4, 5, 4, 3, 2, 1, 0], 4)]
    frames = np.clip(clean[shown] + np.random.default_rng(1).normal(0, 25, (41, *clean.shape[1:])), 0, 255)
    error = errors(usjax.track(frames, NODES), truth(NODES)[shown]).mean(axis=1)
    assert error[-10:].mean() < min(0.125, 1.3 * error[1:11].mean())


def test_confidence_stays_low_once_the_tissue_is_replaced_or_out_of_view():
    frames, _ = moving(shortening=0, angle=0, shift=(0, 27), noise=2)
    frames[4:, 90:] = speckle(9)[90:]
    confidence = usjax.track(frames, [[35, 60], [135, 60], [35, 165]]).confidence
    assert confidence[:, 0].min() > 0.8
    assert confidence[3, 1] > 0.8 > 0.5 > confidence[4:, 1].max()
    assert confidence[-1, 2] < 0.1


@pytest.mark.parametrize("lasting", [0.01, 1.5, 3])
def test_a_probe_in_air_has_no_confidence(lasting):
    air = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(16, 160, 176)), (lasting, 1, 2))
    assert np.median(usjax.track(air, NODES, rf=False).confidence[1:], axis=1).max() < 0.5


def test_a_menu_has_no_confidence():
    frames, nodes = screen(noise=1)[0], [[150, 200], [12, 20]]
    for mask, given in (None, frames), (np.ones(frames.shape[1:], bool), screen()[0]):
        confidence = usjax.track(given, nodes, mask=mask).confidence[1:]
        assert confidence[:, 0].min() > 0.8 > 0.2 > confidence[:, 1].max()


def test_frames_that_grow_darker_than_the_first_are_tracked(clip):
    frames, truth, _ = clip
    dimmed = frames - np.linspace(0, 150, len(frames))[:, None, None]
    assert errors(usjax.track(dimmed, NODES, mask=frames[0] >= 0), truth)[-1].mean() < 0.3


def test_a_hazy_wall_is_followed_and_its_doubtful_points_are_known():
    heart = usjax.simulation.hazy_heart(701, frames=14)
    points = np.argwhere(heart.myocardium)[::20]
    tracks, truth = usjax.track(heart.frames, points, sector=heart.sector), heart.positions(points)
    error, confidence = errors(tracks, truth)[-1], np.asarray(tracks.confidence[-1])
    assert error.mean() < 0.2 * np.linalg.norm(truth[-1] - points, axis=-1).mean()
    assert error[confidence < np.quantile(confidence, 0.25)].mean() > 1.3 * error.mean()


def test_writing_over_the_tissue_does_not_hold_nodes_back():
    frames, truth = moving()
    frames[:, 78:80, 30:140] = frames[:, 30:130, 84:86] = 255
    assert errors(usjax.track(frames, NODES), truth(NODES))[-1].mean() < 0.3


@pytest.mark.parametrize("method", ["flow", "block_matching"])
def test_blank_frames_give_no_motion_and_no_confidence(method):
    tracks = usjax.track(np.zeros((10, 160, 176), np.uint8), NODES, method=method)
    assert errors(tracks, NODES).max() < 1e-5
    assert not tracks.confidence[1:].any()


def test_block_matching_agrees_with_scikit_image(clip):
    frames = clip[0]
    tracks = usjax.track(frames, NODES, method="block_matching")
    for node, (row, column) in enumerate(NODES.round().astype(int)):
        block = frames[0, row - 12 : row + 13, column - 12 : column + 13]
        scores = match_template(frames[1, row - 24 : row + 25, column - 24 : column + 25], block)
        shift = np.subtract(np.unravel_index(scores.argmax(), scores.shape), 12)
        np.testing.assert_allclose(tracks.positions[1, node] - NODES[node], shift, atol=1e-4)
        assert tracks.confidence[1, node] == pytest.approx(scores.max(), abs=1e-4)


@pytest.fixture(scope="module")
def heart():
    return usjax.simulation.simulate_heart(700, frames=14, scanner=usjax.simulation.Scanner(frame_rate=30))


def test_the_endocardium_closes_in_as_far_as_the_wall_thickens(heart):
    border = endocardium(heart)
    found, true = (
        np.sum((positions[heart.end_systole] - border) * (border - heart.contour))
        for positions in (usjax.track(heart.frames, border).positions, heart.positions(border))
    )
    assert found / true == pytest.approx(1, abs=0.06)


def test_global_strain_of_a_simulated_heart(heart):
    contour = usjax.tracking.midline(heart.myocardium, heart.spacing)
    found, true = (
        usjax.tracking.longitudinal_strain(positions, heart.spacing).overall
        for positions in (usjax.track(heart.frames, contour).positions, heart.positions(contour))
    )
    assert true.min() < -0.12
    np.testing.assert_allclose(found, true, atol=0.01)


@pytest.mark.parametrize("shift", [0.01, -0.1, 0.25, 0.5])
@pytest.mark.parametrize("kind", ["rf", "aliased rf", "baseband"])
def test_axial_shifts_from_the_phase(kind, shift):
    rows = 3 if kind == "aliased rf" else 8
    images, options = shifted_iq(shift, rows), {}
    if kind == "baseband":
        images, options = images * np.exp(-4j * np.pi * np.arange(320) / rows)[:, None], {"wavelength": rows}
    nodes = np.random.default_rng(6).uniform((10 * rows, 25), (30 * rows, 70), (30, 2))
    positions = usjax.track(images if options else 1e-9 * images.real, nodes, **options).positions
    np.testing.assert_allclose(np.diff(positions[..., 0], axis=0), shift * rows, rtol=0.1)


def test_an_accelerators_rounding_moves_no_node_by_a_thousandth_of_a_pixel(clip):
    """Every product is pinned, so what holds for bfloat16 holds for the finer TF32."""
    images, nodes = shifted_iq(0.1, 8), NODES * [2, 0.6]

    def tracks():
        blocks = usjax.track(clip[0][:3], NODES, method="block_matching")
        return usjax.track(clip[0][:3], NODES), blocks, usjax.track(images, nodes)

    with rounded("bfloat16"):
        found = tracks()
    chex.assert_trees_all_close(found, tracks(), rtol=0, atol=1e-3)


def test_the_measured_disc_turns_rigidly(sample_data):
    recording = usjax.load(sample_data / "channels/PWI_disk.mat", frames=slice(12))
    grid = usjax.Grid(np.linspace(-12.5e-3, 12.5e-3, 251), np.linspace(10e-3, 35e-3, 251))
    images = usjax.beamform(recording.channels, recording.acquisition, grid, f_number=1.0, analytic=True)
    nodes = np.random.default_rng(7).uniform(70, 175, (30, 2))
    places = np.asarray(usjax.track(images, nodes).positions) @ [1, 1j]
    places -= places.mean(axis=1, keepdims=True)
    turns = places @ places[0].conj() / np.vdot(places[0], places[0])
    np.testing.assert_allclose(abs(turns), 1, atol=0.005)
    np.testing.assert_allclose(np.angle(turns) / np.angle(turns[-1]), np.linspace(0, 1, 12), atol=0.05)
    assert abs(np.angle(turns[-1])) > 0.05
    assert abs(places[-1] - turns[-1] * places[0]).mean() < 0.2 * abs(places[-1] - places[0]).mean()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"frames": np.zeros((1, 160, 176))}, "at least two frames"),
        ({"frames": np.zeros((2, 160, 176, 3))}, "no colour axis"),
        ({"frames": np.full((2, 160, 176), np.nan)}, "NaN"),
        ({"nodes": [[170, 20]]}, "outside frames of 160 × 176"),
        ({"nodes": [[np.nan, 20]]}, "outside"),
        ({"nodes": [1, 2]}, "pairs"),
        ({"method": "lk"}, "flow, block_matching"),
        ({"mask": np.ones((3, 3))}, "a frame's shape"),
        ({"smoothness": 0}, "positive"),
    ],
)
def test_refusals(change, message):
    with pytest.raises(ValueError, match=message):
        usjax.track(**{"frames": np.zeros((2, 160, 176)), "nodes": NODES} | change)


def test_new_data_of_the_same_shape_compiles_nothing(caplog):
    """The second data has repeated frames, room for fewer nodes, and wider speckle."""

    def run(frames, mask, iq):
        usjax.select_nodes(frames, 30, mask)
        for method in "flow", "block_matching":
            usjax.track(frames, NODES, method=method)
            usjax.track(iq, NODES[:2] / 2, method=method)
        image = frames[0, :16, :16].astype("f4")
        usjax.losses.kld_mslae(image, image.T, reference=float(image.max()), kl_weight=float(image.mean()))
        usjax.metrics.psnr(image, image.T)

    iq = shifted_iq(0.1, 8)
    wider = ndimage.gaussian_filter1d(iq, 4, axis=2)
    assert usjax.tracking.as_bmode(iq).frames.shape != usjax.tracking.as_bmode(wider).frames.shape
    everywhere = np.ones((160, 176), bool)
    run(moving(3)[0], everywhere, iq)
    with jax.log_compiles():
        run(moving(3, seed=1)[0][[0, 0, 2]], np.pad(everywhere[:40, :56], 60), wider)
        jax.jit(lambda x: x + 1)(0)  # To show that a compilation would be seen.
    assert caplog.text.count("Compiling") == 1, caplog.text


def test_confidence_falls_with_the_distance_that_fading_speckle_has_travelled():
    """Steps of 2 px at a correlation of 0.75 make a walk of √n px, and the view's 1% is 3.6 px."""
    canvas, steps = Canvas.around(np.ones((360, 100), bool)), np.arange(65.0)
    moved = np.stack([np.c_[2 * steps, 0 * steps]] * 2 + [np.zeros((65, 2))], axis=1)
    chance = chance_despite_drift(
        moved / canvas.step, np.full((64, 3), 0.75), np.tile([0.0, 1, 0], (64, 1)), canvas
    )
    np.testing.assert_allclose(chance[[3, 15, 63], 0], [8 / 9, 1 / 2, 1 / 9], rtol=1e-5)
    assert (chance[:, 1:] == 1).all()  # One still matches the first frame, and the other has not moved.


def test_confidence_in_a_real_beat_is_the_share_of_nodes_that_retrace_their_tracks(sample_data):
    cine = usjax.load_cine(sample_data / "cines/apical_long_axis.mp4")
    frames, nodes = cine.frames[23:47], lattice(cine.trackable)
    nodes = nodes[ndimage.gaussian_filter(frames[0], 4)[tuple(nodes.T.astype(int))] > 40]
    forwards, confidence = map(np.asarray, usjax.track(frames, nodes, sector=cine.trackable))
    ends = forwards[-1].clip(0, np.array(frames.shape[1:]) - 1)
    backwards = np.asarray(usjax.track(frames[::-1], ends, sector=cine.trackable).positions)[::-1]
    # Each direction has half the squared error of their difference.
    error = np.linalg.norm((forwards - forwards[0]) - (backwards - backwards[0]), axis=-1) / 2**0.5
    is_near = error < 0.01 * np.ptp(np.argwhere(cine.trackable), axis=0).max()
    assert is_near.mean() < 0.8 and confidence.mean() == pytest.approx(is_near.mean(), abs=0.08)


@pytest.mark.parametrize("shape", [(9, 12), (160, 176), (1000, 300)])
@pytest.mark.parametrize("share", [1, 0.4])
def test_the_canvas_holds_gaussian_means_of_the_frame(shape, share):
    mask, frame = np.zeros(shape, bool), np.random.default_rng(0).random(shape, np.float32)
    mask[-round(share * shape[0]) :, : round(share * shape[1])] = True
    canvas = Canvas.around(mask, on_host=True)
    down, across = (
        gaussians(start + canvas.step * np.arange(count), length, max(0.45 * canvas.step, 0.6))
        for start, count, length in zip(canvas.origin, CANVAS, shape, strict=True)
    )
    np.testing.assert_allclose(canvas.draw(frame), down @ (frame * mask) @ across.T, atol=1e-5)
