import io

import av
import numpy as np
import pytest
from scipy import ndimage, signal, spatial

import usjax
from tests.tracking.scenes import SHAPE, moving
from tests.tracking.ventricles import APEX, arch, beating, picture, scales
from usjax.simulation.heart.anatomy import Anatomy, Ventricle
from usjax.tracking import beats as finding
from usjax.tracking import find_beats, find_repeats, fit_wall, velocity
from usjax.tracking.beats import end_diastoles_of_part, lattice, turns_back
from usjax.tracking.filling import Filling, Stretch, peaks
from usjax.tracking.landmarks import better_landmarks
from usjax.tracking.segments import standard_segments
from usjax.tracking.strain import LongitudinalStrain, strain_between
from usjax.tracking.verdicts import scatter
from usjax.tracking.walls import FEWEST_FOR_SHAPE, crosses_its_valve, opens_at_its_apex, opens_at_its_side

ROWS, COLUMNS = np.indices(SHAPE)
FAN = lattice((np.hypot(ROWS, COLUMNS - 88) < 155) & (abs(COLUMNS - 88) < 0.7 * ROWS))


def tracks(sizes, noise=0.05):
    moved = APEX + np.multiply.outer(sizes, FAN - APEX)
    return moved + np.random.default_rng(0).normal(0, noise, moved.shape)


def trusted(positions):
    return usjax.Tracks(positions, np.ones(positions.shape[:2]))


def filling(positions, repeated=None):
    return Filling.of(Stretch.of(trusted(positions), repeated))


def end_diastoles(positions, wall_length=None, repeated=None):
    return finding.end_diastoles(filling(positions, repeated), wall_length)


@pytest.mark.parametrize("seed", range(20))
def test_every_end_diastole_is_found_whatever_the_rhythm_start_and_rotation(seed):
    rng = np.random.default_rng(seed)
    lengths = rng.uniform(15, 120) * rng.uniform(0.8, 1.2, 8)
    ends = np.r_[0, lengths.cumsum()] - rng.uniform(0.2, 0.8) * lengths[0]
    phases = np.interp(np.arange(int(ends[-2] + rng.uniform(0.2, 0.8) * lengths[-1])), ends, np.arange(9))
    positions = tracks(scales(phases, rng.uniform(0.1, 0.2, 8), rng.uniform(-0.01, 0.01)))
    turned = positions @ np.linalg.matrix_power([[0, 1], [-1, 0]], seed % 4)
    np.testing.assert_allclose(end_diastoles(turned), ends[1:-1], atol=0.06 * lengths.min() + 0.5)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [
        (0, 30, [0, 30]),  # A scanner's loop of one beat.
        (0, 29, [0, 29]),
        (0, 10, [0]),  # To end-systole.
        (0, 22, [0]),  # To the pause before the atrial kick.
        (4, 52, [26]),
        (21, 62, [9, 39]),
        (5, 23, []),
    ],
)
def test_a_clips_ends_count_only_at_end_diastole(first, last, expected):
    assert end_diastoles(tracks(scales(np.arange(first, last + 1) / 30))).tolist() == expected


def of_part(whole, part, first, wall_length=None):
    return end_diastoles_of_part(filling(part), filling(whole), first + np.arange(len(part)), wall_length)


@pytest.mark.parametrize(
    ("first", "last", "expected"),
    [(20, 51, [20, 50]), (19, 82, [20, 50, 80]), (22, 48, [22, 48]), (25, 70, [50]), (25, 45, [])],
)
def test_a_part_has_the_end_diastoles_of_the_whole_or_ends_that_all_but_reach_them(first, last, expected):
    sizes = scales(np.arange(10, 110) / 30)
    part = sizes[first : last + 1] / sizes[first]
    assert turns_back(filling(tracks(part))) and not turns_back(
        filling(tracks(1 - 0.2 * np.linspace(0, 1, 30)))
    )
    assert (first + of_part(tracks(sizes), tracks(part), first)).tolist() == expected
    assert (first + of_part(tracks(2 - sizes), tracks(2 - part), first, part)).tolist() == expected


def test_a_whole_that_lost_the_heart_or_was_jolted_has_no_say():
    sizes = scales(np.arange(10, 110) / 30)
    lost, jolted = np.r_[sizes[:45], np.full(55, sizes[45])], np.r_[sizes[:10], 0.5, sizes[11:]]
    for whole in lost, jolted:
        assert of_part(tracks(whole), tracks(sizes[50:81]), 50).tolist() == [0, 30]


def test_without_an_atrial_kick_diastole_ends_where_emptying_starts():
    sizes = 1 - 0.15 * np.sin(np.pi * np.minimum(np.arange(15, 115) % 40 / 24, 1)) ** 2
    np.testing.assert_allclose(end_diastoles(tracks(sizes)), [25, 65], atol=2)


def test_a_clip_that_ends_early_in_such_a_pause_does_not_end_at_end_diastole():
    sizes = 1 - 0.15 * np.sin(np.pi * np.minimum(np.arange(28, 80) % 40 / 24, 1)) ** 2
    np.testing.assert_allclose(end_diastoles(tracks(sizes[:40], noise=0.01)), [12], atol=2)


def test_a_weak_beat_is_found_under_a_sliding_probe():
    positions = tracks(scales(np.arange(10, 72) / 20, [0.04])) + np.linspace([0, 0], [20, 15], 62)[:, None]
    assert end_diastoles(positions).tolist() == [10, 30, 50]


def test_a_repeated_frame_is_never_the_end_diastole():
    shown = np.repeat(np.arange(21), 2)
    repeated = np.diff(shown, prepend=-1) == 0
    assert end_diastoles(tracks(scales(shown / 20)), repeated=repeated).tolist() == [0, 40]


def test_the_wall_tells_filling_from_emptying_when_the_atrium_is_nearest():
    sizes = scales(np.arange(15, 80) / 30)
    assert end_diastoles(tracks(2 - sizes), sizes).tolist() == [15, 45]


@pytest.mark.parametrize("tilt", [np.pi, 2.2], ids=["atrium nearest", "oblique"])
def test_end_diastole_is_found_with_the_atrium_nearer_the_probe(tilt):
    axis = np.array([np.sin(tilt), np.cos(tilt)])
    anatomy = Anatomy(Ventricle(apex=tuple([0, 0.05] - 0.085 * axis), tilt=tilt), np.random.default_rng(0))
    nodes = 1e-3 * (FAN - [0, 88])[:, ::-1]
    weights = np.array([anatomy.weights(0.8 * phase) for phase in np.arange(15, 80) / 30])
    moved = nodes + np.einsum("pcm,fm->fpc", anatomy.modes(nodes), weights)
    assert end_diastoles(1e3 * moved[..., ::-1]).tolist() == [15, 45]


@pytest.mark.parametrize(("beat", "count"), [(25, 3000), (700, 2000)], ids=["many beats", "ultrafast"])
def test_a_long_file_is_tracked_in_short_stretches(beat, count, monkeypatch):
    def drifting(frames, nodes, **_):
        assert len(frames) <= finding.STRETCH + 1
        shown = sizes[frames[:, 0, 0].astype(int)]
        grown = shown / shown[0] + np.linspace(0, 0.5 / beat, len(frames))
        return trusted(APEX + np.multiply.outer(grown, FAN - APEX))

    sizes = scales((np.arange(count) + 0.6 * beat) / beat)
    monkeypatch.setattr("usjax.tracking.beats.track", drifting)
    monkeypatch.setattr("usjax.tracking.beats.find_repeats", lambda *_, **__: None)
    frames = np.broadcast_to(np.arange(count, dtype=np.float32)[:, None, None], (count, 32, 32))
    found = find_beats(frames, sector=np.ones((32, 32)))
    np.testing.assert_allclose(found, np.arange(0.4 * beat, count, beat), atol=0.03 * beat)


def test_what_does_not_beat_has_no_beats():
    noise = FAN + np.random.default_rng(0).normal(0, 0.5, (60, *FAN.shape)).cumsum(axis=0)
    for positions in noise, tracks(np.ones(30), 0), tracks(np.linspace(1, 0.8, 30)), tracks([1, 0.9]):
        assert not len(end_diastoles(positions))
    assert not len(find_beats(np.zeros((5, *SHAPE))))
    air = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(20, *SHAPE)), (0, 1, 2))
    assert not len(find_beats(air, sector=np.ones(SHAPE), rf=False))


def test_beats_are_found_from_frames_alone():
    assert find_beats(beating(scales(np.arange(8, 28) / 12))).tolist() == [4, 16]


def test_a_real_cines_beats_and_repeats(sample_data):
    cine = usjax.load_cine(sample_data / "cines/examples_ybr_color.dcm")
    assert np.flatnonzero(find_repeats(cine.frames, cine.sector)).tolist() == [11, 28]
    # The mitral valve closes in frame 21, and a beat lasts 27.
    np.testing.assert_allclose(find_beats(cine.frames, sector=cine.sector), [21], atol=2)


@pytest.mark.parametrize("levels", [(1, 0.3), (0.3, 1)], ids=["dark cavity", "bright cavity"])
@pytest.mark.parametrize(("left", "right"), [(25, 40), (38, 27)])
def test_the_fitted_wall_follows_the_image_between_the_landmarks(left, right, levels):
    plain = arch()
    bulge = np.sin(np.pi * (plain[:, 0] - APEX[0]) / 90) * np.where(
        plain[:, 1] < APEX[1], 32 - left, right - 32
    )
    wall = plain + np.c_[0 * bulge, bulge]
    frame, landmarks = picture(wall, *levels), wall[[0, 200, 100]]
    fitted = fit_wall(frame, landmarks)
    np.testing.assert_allclose(fitted[[0, 48, 24]], landmarks, atol=1e-3)
    misses = [spatial.KDTree(wall).query(each)[0].max() for each in (fitted, fit_wall(0 * frame, landmarks))]
    assert misses[0] < 3.5 and misses[1] > 5
    np.testing.assert_allclose(fit_wall(frame / 100 - 1, landmarks[::-1]), fitted, atol=0.01)
    np.testing.assert_allclose(fit_wall(frame[::2], landmarks / [2, 1], (2, 1)) * [2, 1], fitted, atol=1.5)
    np.testing.assert_allclose(
        fit_wall(frame[::-1], [159, 0] + landmarks * [-1, 1])[:, 1], fitted[:, 1], atol=0.01
    )


@pytest.mark.parametrize("levels", [(1, 0.3), (0.3, 1)], ids=["dark cavity", "bright cavity"])
@pytest.mark.parametrize("inwards", [(0, 14, 0), (0, 0, 10), (10, 10, 10)], ids=str)
def test_landmarks_in_the_cavity_are_kept_and_others_on_the_wall_suggested(inwards, levels):
    """The wall is 14 px thick."""
    true = arch()[[0, 200, 100]]
    given = true + np.array(inwards)[:, None] * [[0, 1], [0, -1], [1, 0]]
    frame = picture(arch(), *levels)
    np.testing.assert_allclose(fit_wall(frame, given)[[0, 48, 24]], given, atol=1e-3)
    assert better_landmarks(frame, true, None, None) is None
    fitted = fit_wall(frame, better_landmarks(frame, given, None, None))
    assert spatial.KDTree(arch()).query(fitted)[0].max() < 4
    stay = np.equal(inwards, 0)
    np.testing.assert_allclose(fitted[[0, 48, 24]][stay], true[stay], atol=1e-3)


@pytest.mark.parametrize(
    ("landmarks", "message"),
    [
        ([[9, 9], [50, 50]], "three landmarks"),
        ([[9, 9], [50, 50], [90, 91]], "on a line"),
        ([[0.8, 0.3], [0.8, 0.7], [0.1, 0.5]], "too close"),
        ([[9, 9], [50, 50], [900, 9]], "outside frames"),
    ],
)
def test_impossible_landmarks_are_refused(landmarks, message):
    with pytest.raises(ValueError, match=message):
        fit_wall(np.ones(SHAPE), landmarks)


def test_standard_segments_are_thirds_of_each_side_and_keep_their_names_either_way_round():
    wall = np.r_[np.linspace([60, 0], [0, 20], 13), np.linspace([0, 20], [90, 50], 19)[1:]]
    names, borders = standard_segments(wall, "a4c")
    np.testing.assert_allclose(borders, [0, 4, 8, 12, 18, 24, 30])
    assert names[:3] == ("basal inferoseptal", "mid inferoseptal", "apical inferoseptal")
    assert names[3:] == ("apical anterolateral", "mid anterolateral", "basal anterolateral")
    assert standard_segments(wall[::-1], "a4c").names == names[::-1]
    assert standard_segments(wall, "a4c", mirrored=True).names == names[::-1]
    assert [standard_segments(wall, view).names[0] for view in ("a2c", "a3c")] == [
        "basal inferior",
        "basal inferolateral",
    ]
    shortened = np.r_[np.linspace((wall[0] + wall[4]) / 2, wall[4], 5), wall[5:]]
    np.testing.assert_allclose(
        strain_between([wall, shortened], None, borders).segments[1], [-0.5, 0, 0, 0, 0, 0], atol=1e-9
    )
    with pytest.raises(ValueError, match="through the apex"):
        standard_segments(wall[:13], "a4c")


@pytest.mark.parametrize(
    "order", [[1, 2, 3, 4, 0], [0, 4, 3, 2, 1], [1, 2, 3, 4, 5, 0, 6], [1, 2, 3, 4, 0, 5]]
)
def test_a_view_refuses_points_that_leap_across_the_valve(order):
    points = usjax.tracking.resample_contour(arch(), count=len(order))
    standard_segments(usjax.tracking.resample_contour(points), "a4c")
    with pytest.raises(ValueError, match="through the apex"):
        standard_segments(usjax.tracking.resample_contour(points[order]), "a4c")


def test_a_segment_that_differs_between_beats_is_uncertain_unless_the_whole_wall_does():
    def beat(overall, *segments):
        return LongitudinalStrain(np.array([0, overall]), np.array([[0, 0], segments]))

    beats = [beat(-0.1, -0.1, -0.05), beat(-0.2, -0.2, -0.25)]
    np.testing.assert_allclose(scatter(beats, beats), [0, 0, 0.05], atol=1e-12)


def has_misplaced_ends(points, still=APEX):
    wall = usjax.tracking.resample_contour(points)
    tracked = np.array([wall, still + 0.85 * (wall - still)])
    probe = APEX - [30, 0]
    crosses = crosses_its_valve(tracked, probe, is_sketch=len(points) < FEWEST_FOR_SHAPE)
    return opens_at_its_side(wall) or opens_at_its_apex(tracked, probe) or crosses


@pytest.mark.parametrize("count", [3, 4, 5, 6, 7, 9])
@pytest.mark.parametrize("widths", [(25, 30), (32, 32), (42, 40)])
def test_a_few_points_are_a_wall_only_if_they_start_at_the_valve(count, widths):
    points = usjax.tracking.resample_contour(arch(*widths), count=count)
    found = [has_misplaced_ends(np.roll(points, first, axis=0)) for first in range(count)]
    assert found == [False] + (count - 1) * [True]


@pytest.mark.parametrize("degrees", range(120, 360, 30))
def test_an_arc_of_a_short_axis_wall_is_a_wall_even_if_its_far_side_moves_most(degrees):
    for start in range(0, 360, 30):
        angles = np.radians(start + np.linspace(0, degrees, 9))
        wall = usjax.tracking.resample_contour([68, 88] + np.c_[42 * np.sin(angles), 38 * np.cos(angles)])
        assert not crosses_its_valve(np.array([wall, APEX + 0.85 * (wall - APEX)]), APEX - [30, 0])


def test_part_of_a_wall_a_ring_and_an_atrium_are_walls():
    angles = np.linspace(0, 2 * np.pi, 24)
    ring = 80 + np.c_[45 * np.sin(angles), 30 * np.cos(angles)]
    for points in arch()[:150], arch()[60:], arch()[:90], ring, ring[:-1], 80 + (ring[:18] - 80) * [2 / 3, 1]:
        assert not has_misplaced_ends(points)
    atrium = [170, 0] + arch() * [-1, 1]  # It opens towards the probe, and its far end stands still.
    for points in atrium, atrium[[0, 100, 200]], atrium[[0, 100, 150]]:
        assert not has_misplaced_ends(points, still=atrium[100])


@pytest.mark.parametrize(
    ("shown", "speed"),
    [
        ([0, 1, 2, 2, 4, 5, 6, 6, 6, 9], 1),  # Frames were lost.
        ([0, 1, 2, 2, 3, 4, 5, 5, 6], 0.75),  # Three were taken for every four that play.
        ([0, 0, 1, 1, 2, 2, 3, 3], 0.5),
        ([0, 0, 0, 1, 1, 1, 2, 2, 2], 1 / 3),
        ([0, 1, 2, 3], 1),
    ],
)
def test_repeated_frames_leave_the_velocity_level(shown, speed):
    frames = moving()[0][shown] + np.random.default_rng(0).normal(0, 1, (len(shown), *SHAPE))
    repeated = find_repeats(frames)
    assert repeated.tolist() == [False, *(np.diff(shown) == 0)]
    positions = np.multiply.outer(shown, [[1.0, 2.0]])
    found = velocity(positions, np.arange(len(shown)) / 30, repeated=repeated)
    np.testing.assert_allclose(found, np.broadcast_to([30 * speed, 60 * speed], found.shape))


def test_repeats_are_found_under_heavy_compression():
    shown, stream = (np.arange(30) * 0.7).astype(int), io.BytesIO()
    with av.open(stream, "w", format="mp4") as movie:
        video = movie.add_stream("libx264", 30, {"crf": "32", "threads": "1"}, height=160, width=176)
        for frame in moving(21, shortening=0.08, angle=0.05, shift=(4, 3), noise=10)[0][shown]:
            movie.mux(video.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(video.encode())
    with av.open(io.BytesIO(stream.getvalue())) as movie:
        frames = [each.to_ndarray(format="gray") for each in movie.decode(video=0)]
    assert find_repeats(frames).tolist() == [False, *(np.diff(shown) == 0)]


def flickering(shown, hidden):
    """Frames and tracks of a beat. The `hidden` repeats differ as much as new frames, as key frames do."""
    rng = np.random.default_rng(0)
    changes = np.where(np.diff(shown, prepend=-1) == 0, 0.2, 1)
    changes[hidden] = 1
    frames = (changes[:, None, None] * rng.normal(size=(len(shown), 32, 32))).cumsum(axis=0)
    return frames, tracks(scales(shown / 24), noise=0.02)


@pytest.mark.parametrize("rate", [0.5, 2 / 3, 0.75, 0.8])
def test_the_rhythm_of_a_padded_clip_finds_repeats_that_the_pixels_hide(rate):
    shown = (np.arange(60) * rate + 1e-9).astype(int)
    expected = np.diff(shown, prepend=-1) == 0
    frames, positions = flickering(shown, np.flatnonzero(expected)[::3])
    assert find_repeats(frames).sum() < expected.sum()
    np.testing.assert_array_equal(find_repeats(frames, positions=positions), expected)


def test_a_repeat_that_the_pixels_hide_is_never_the_end_diastole(monkeypatch):
    shown = np.arange(20, 130) // 2
    frames, positions = flickering(shown, np.flatnonzero(np.diff(shown, prepend=-1) == 0)[::2])
    monkeypatch.setattr("usjax.tracking.beats.track", lambda *_, **__: trusted(positions))
    assert find_beats(frames, sector=np.ones((32, 32))).tolist() == [28, 76]


@pytest.mark.parametrize("repeats", [[], [3, 13, 27, 30, 38]])
def test_no_rhythm_is_made_up_and_turning_back_is_no_repeat(repeats):
    shown = np.sort(np.r_[np.arange(50), repeats])
    frames, positions = flickering(shown, [])
    np.testing.assert_array_equal(find_repeats(frames, positions=positions), np.diff(shown, prepend=-1) == 0)
    with pytest.raises(ValueError, match="positions must be finite and of shape"):
        find_repeats(frames, positions=positions[1:])


def test_frames_that_only_lost_their_detail_are_no_repeats():
    shown = np.sort(np.r_[np.arange(50), 28])
    changes = np.where(np.diff(shown, prepend=-1) == 0, 0.3, 1)
    changes[[4, 9, 17, 18, 38]] = 0.3  # While the tissue moves on, turns back and rests.
    frames = (changes[:, None, None] * np.random.default_rng(0).normal(size=(51, 32, 32))).cumsum(axis=0)
    assert find_repeats(frames).sum() == 6
    assert np.flatnonzero(find_repeats(frames, positions=tracks(scales(shown / 24), 0.02))).tolist() == [29]


def test_tissue_that_rests_is_not_taken_for_repeats():
    assert not find_repeats(moving()[0][[0, 1, 2, *[3] * 9, 4, 5]]).any()


def test_peaks_are_those_of_scipy():
    for curve in np.random.default_rng(0).integers(0, 6, (50, 20)).astype(float):
        places, found = signal.find_peaks(curve, prominence=0)
        np.testing.assert_array_equal(peaks(curve), [places, found["prominences"]])
