"""What is drawn on a scanner's screen stays out of the sector, and slow echoes stay in."""

import io
from unittest import mock

import av
import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import usjax
from tests.tracking.scenes import shifted_iq, write_dicom
from usjax.cli import main
from usjax.plots.overlays import Screen
from usjax.tracking import as_bmode, blank_annotations, find_sector, find_showable, find_trackable
from usjax.tracking.privacy import Blanking
from usjax.tracking.radiofrequency import is_radiofrequency
from usjax.tracking.screens import dilated, eroded, interpolated, median_of_nine
from usjax.training.lettering.copies import compressed, resized
from usjax.training.lettering.inscriptions import Ink, Inscription
from usjax.workflows.cines import scattered_nodes
from usjax.workflows.tracking_options import NodeOptions

ROWS, COLUMNS = np.mgrid[:220, :280]
RADIUS = np.hypot(ROWS + 30, COLUMNS - 140)
FAN = (RADIUS > 70) & (RADIUS < 210) & (abs(np.arctan2(COLUMNS - 140, ROWS + 30)) < 0.6)


def clip(draw=None, *, speed=0.6, noise=2, quality=None, echoes=FAN):
    """Bright speckle that slides under a convex probe, with whatever `draw(pen, index)` adds."""
    rng, frames = np.random.default_rng(0), []
    envelope = np.hypot(*ndimage.gaussian_filter(rng.normal(size=(2, *FAN.shape)), (0, 1, 1.5)))
    tissue = np.clip(110 + 130 * np.log10(envelope / envelope.mean()), 5, 220)
    for index in range(8):
        frame = ndimage.shift(tissue, (0, speed * index), mode="mirror")
        frame = echoes * np.clip(frame + noise * rng.normal(size=FAN.shape), 0, 255)
        picture = Image.fromarray(frame.astype(np.uint8))
        if draw:
            draw(ImageDraw.Draw(picture), index)
        if quality:
            picture.save(page := io.BytesIO(), "JPEG", quality=quality)
            picture = Image.open(page)
        frames.append(np.asarray(picture))
    return np.array(frames)


def name(level=255, size=12):
    return lambda pen, _: pen.text((85, 100), "ROE^JANE", level, font_size=size)


def clock(pen, index):
    pen.text((100, 100), str(1234567 * (index + 1)), 255, font_size=14)


def ecg(row, start=5):
    def draw(pen, index):
        columns = np.arange(start, 280 - start)
        rows = row - 12 * np.exp(-(((columns + 5 * index) % 60 - 30) ** 2) / 6)
        pen.line(np.c_[columns, rows].ravel().tolist(), 210)

    return draw


def drawn(draw):
    return (clip(draw) != clip()).any(axis=0)


@pytest.mark.parametrize(
    ("draw", "quality"),
    [(name(), None), (name(size=24), None), (name(), 75), (name(0), None), (name(160), None), (clock, None)],
    ids=["white", "large", "lossy", "dark", "grey", "changing"],
)
def test_the_whole_box_of_a_line_of_text_is_hidden(draw, quality):
    showable = find_showable(clip(draw, quality=quality))
    (box,) = ndimage.find_objects(drawn(draw).astype(int))
    assert not showable[box].any()
    assert showable[eroded(FAN, 5) & ~dilated(drawn(draw), 31)].mean() > 0.98


@pytest.mark.parametrize("level", range(0, 256, 51))
def test_ink_of_any_level_is_hidden_after_compression_and_costs_the_sector_only_its_box(level):
    frames, ink = clip(name(level, 18), speed=2, quality=70), drawn(name(level, 18))
    sector = find_sector(frames)
    assert not find_showable(frames, sector=sector)[ink].any()
    assert sector[FAN & ~ndimage.maximum_filter(ink, 15)].mean() > 0.98


@pytest.mark.parametrize("codec", [None, ("mpeg4", 5), ("libx264", 23)])
@pytest.mark.parametrize(
    ("size", "opacity", "speed", "shown"),
    [(20, 1, 0, 8), (56, 1, 0, 8), (20, 0.6, 0, 8), (36, 0.6, 0, 8), (36, 1, 3, 8), (36, 1, 0, 1)],
    ids=["opaque", "large", "translucent", "large and translucent", "moving", "brief"],
)
def test_bold_letters_as_bright_as_the_speckle_are_hidden(size, opacity, speed, shown, codec):
    frames, words = clip(speed=2), Inscription("JANE", "DejaVuSans-Bold", size, (135, 115), speed=(speed, 0))
    words.burn(frames[:shown], Ink(frames[:, FAN].mean(), opacity))
    showable = find_showable(compressed(frames, *codec) if codec else frames)
    ink = words.cover(FAN.shape, frames=shown) > 0.5
    assert showable[ink].mean() < 0.05
    assert showable[eroded(FAN, 5) & ~dilated(ink, 41)].mean() > (0.85 if size < 50 else 0.5)


@pytest.mark.parametrize("text", ["ЖУКОВА", "Ξενάκης", "כהן לוי"], ids=["Cyrillic", "Greek", "Hebrew"])
def test_names_in_other_scripts_are_hidden(text):
    frames, words = clip(speed=2), Inscription(text, "DejaVuSans", 16, (140, 110))
    words.burn(frames, Ink(200, 0.7))
    assert not find_showable(compressed(frames, "jpeg", 75))[words.cover(FAN.shape) > 0].any()


def test_a_name_in_one_frame_of_a_long_clip_is_hidden():
    frames = np.concatenate([clip(speed=2)] * 8)
    frames[1] = clip(name(size=16), speed=2)[1]
    assert not find_showable(frames)[drawn(name(size=16))].any()


@pytest.mark.parametrize(
    ("text", "angle", "opacity", "shown"),
    [
        ("ROE^JANE", 90, 1, np.s_[:]),
        ("ROE^JANE", 35, 1, np.s_[:]),
        ("ROE^JANE", 0, 0.2, np.s_[:]),
        ("J", 0, 1, np.s_[:]),
        ("ROE^JANE", 270, 0.6, np.s_[5:6]),
    ],
    ids=["on its side", "slanted", "faint", "one letter", "turned, translucent and brief"],
)
def test_text_that_is_turned_faint_short_or_brief_is_hidden(text, angle, opacity, shown):
    ImageDraw.Draw(page := Image.new("L", FAN.shape[::-1])).text(
        (140, 110), text, 255, None, "mm", font_size=16
    )
    ink, frames = np.asarray(page.rotate(angle, Image.Resampling.BILINEAR)) / 255, clip(speed=2, quality=80)
    frames[shown] = frames[shown] + opacity * ink * (255 - frames[shown])
    showable = find_showable(frames)
    assert not showable[ink > 0].any() and showable[eroded(FAN, 5) & ~dilated(ink > 0, 31)].mean() > 0.85


def test_a_name_that_moves_and_a_large_watermark_are_hidden():
    def ticker(pen, index):
        pen.text((70 + 4 * index, 100), "Jane Roe", 230, font_size=13)

    assert not find_showable(clip(ticker))[drawn(ticker)].any()
    ImageDraw.Draw(page := Image.new("L", FAN.shape[::-1])).text((85, 75), "ROE", 255, font_size=56)
    ink, frames = np.asarray(page.rotate(25, Image.Resampling.BILINEAR)) / 255, clip(speed=2)
    assert not find_showable(frames + 0.3 * ink * (255 - frames))[ink > 0.5].any()


@pytest.mark.parametrize(("speed", "count"), [(2, 8), (0.3, 8), (2, 2)])
def test_fine_sharp_speckle_with_no_text_is_shown(speed, count):
    assert find_showable(clip(speed=speed)[:count])[eroded(FAN, 5)].mean() > 0.98


@pytest.mark.parametrize("lossy", [False, True])
def test_a_name_that_moves_across_a_doppler_jet_is_hidden(sample_data, lossy):
    """After noise and compression, part of it is found in the whole clip, and the rest only beside that."""
    frames = (2.5 * usjax.load_cine(sample_data / "cines/jpeg-ls-Palette.dcm").frames).clip(0, 255)
    words = Inscription("Vavoho Gehe", "DejaVuSansMono-BoldOblique", 17, (321, 159), speed=(0, -5))
    words.burn(frames := frames.astype(np.uint8), Ink(words.levels_behind(frames)))
    if lossy:
        noisy = (frames + np.random.default_rng(0).normal(16, 3, frames.shape)).clip(0, 255)
        frames = compressed(noisy.astype(np.uint8), "libx264", 24)
    assert find_showable(frames)[words.cover(frames.shape[1:], frames=len(frames)) > 0.5].mean() < 0.05


def test_a_watermark_stays_in_the_sector_but_is_not_tracked():
    frames, words = clip(speed=2) // 3, Inscription("MORVATH", "DejaVuSans-Bold", 26, (140, 115))
    words.burn(frames, Ink(255, 0.15))
    cine, ink = usjax.Cine(frames), words.cover(FAN.shape) > 0.5
    assert cine.sector[ink].mean() > 0.95 and cine.trackable[ink].mean() < 0.05
    assert cine.trackable[eroded(FAN, 5) & ~dilated(ink, 31)].mean() > 0.98


@pytest.mark.parametrize("lossy", [False, True])
@pytest.mark.parametrize("cine", ["color3d_jpeg_baseline.dcm", "apical_long_axis.mp4"])
def test_a_real_heart_of_112_pixels_is_shown(sample_data, cine, lossy):
    frames = resized(usjax.load_cine(sample_data / "cines" / cine).frames, (112, 112))
    small = usjax.Cine(compressed(frames, "libx264", 18) if lossy else frames)
    ventricle = np.s_[20:85, 45:75]  # A ruler's numbers at the side are hidden.
    assert small.showable[ventricle][eroded(small.sector, 7)[ventricle]].all()


@pytest.mark.parametrize(("zoom", "size"), [(1, 110), (3, 330)])
def test_letters_half_as_tall_as_the_screen_are_hidden(zoom, size):
    frames = resized(clip(speed=2), (220 * zoom, 280 * zoom))
    (words := Inscription("JO", "DejaVuSans", size, (140 * zoom, 115 * zoom))).burn(frames, Ink(255, 0.8))
    assert find_showable(frames)[words.cover(frames.shape[1:]) > 0.5].mean() < 0.05


@pytest.mark.parametrize("frames", [np.s_[:], np.s_[21:30]])
def test_the_landmarks_of_a_real_heart_are_shown(sample_data, frames):
    cine = usjax.load_cine(sample_data / "cines/color3d_jpeg_baseline.dcm")
    ventricle = np.s_[100:290, 300:400]  # From the apex to the valve, model-labelled.
    assert find_showable(cine.frames[frames])[ventricle].mean() > 0.98


@pytest.mark.parametrize("zoom", [1, 8])
def test_pictures_keep_no_thin_stroke_even_where_text_is_missed(zoom):
    frames = np.full((2, 150 * zoom, 200 * zoom), 100, np.uint8)
    frames[:, :, : 20 * zoom], frames[:, :, -20 * zoom :] = 0, 200
    marked = frames.copy()
    marked[:, 40 * zoom, 50 * zoom : 90 * zoom] = marked[:, 60 * zoom : 90 * zoom, 70 * zoom] = 190

    def picture(frames, rf=False):
        return Screen(as_bmode(frames, rf=False), np.ones(frames.shape[1:], bool), rf).reference()

    np.testing.assert_array_equal(picture(marked), picture(frames))
    assert (picture(marked, rf=True) != picture(frames, rf=True)).any()
    assert np.abs(picture(frames) - 255 / 200 * frames[0]).mean() < 1
    blanked = blank_annotations(marked, showable=np.ones(frames.shape[1:], bool))
    assert blanked.dtype == np.uint8 and (blanked[:, :, 25 * zoom : -25 * zoom] == 100).all()


@pytest.mark.parametrize(("black", "rf"), [(0, None), (-300.0, False), (0, True)])
def test_blanked_frames_are_black_over_a_name_and_filtered_elsewhere(black, rf):
    cine = usjax.Cine(clip(name()) + black, rf=rf)
    blanked, inner = cine.blanked(), eroded(cine.showable, 3)
    assert (blanked[:, drawn(name()) | ~FAN] == black).all() and inner.sum() > 0.6 * FAN.sum()
    filtered = ndimage.median_filter(cine.frames, (1, 3, 3))[:, inner]
    np.testing.assert_array_equal(Blanking(cine.showable, black).blank(cine.frames[0])[inner], filtered[0])
    changes = (np.diff(each.astype(float), axis=0).ravel() for each in (blanked[:, inner], filtered))
    assert np.corrcoef(*changes)[0, 1] > 0.9
    np.testing.assert_array_equal(blank_annotations(cine.frames, rf=rf), blanked)


def test_rf_and_iq_images_are_not_blanked():
    for images in shifted_iq(0.1, 8), shifted_iq(0.1, 8).real:
        np.testing.assert_array_equal(usjax.Cine(images).blanked(), images)


def test_a_cines_masks_share_their_work_and_equal_those_of_its_frames(monkeypatch):
    frames, names = clip(name(size=18), speed=2), ("_evidence", "find_edges", "Logits")
    expected = [find(frames) for find in (find_sector, find_trackable, find_showable)]
    spies = [mock.Mock(wraps=getattr(usjax.tracking.sector, each)) for each in names]
    for each, spy in zip(names, spies, strict=True):
        monkeypatch.setattr(usjax.tracking.sector, each, spy)
    cine = usjax.Cine(frames)
    np.testing.assert_array_equal([cine.sector, cine.trackable, cine.showable], expected)
    assert not cine.sector[drawn(name(size=18))].all() and [spy.call_count for spy in spies] == [1, 1, 1]


@pytest.mark.parametrize("factor", [2, 3])
def test_interpolation_is_scipys(factor):
    picture = np.random.default_rng(0).random((7, 9))
    expected = ndimage.zoom(picture, factor, order=1, mode="nearest", grid_mode=True)[:-1]
    np.testing.assert_allclose(interpolated(picture, factor, expected.shape), expected, atol=1e-5)


def test_the_median_is_scipys():
    picture = np.random.default_rng(0).random((17, 23))
    np.testing.assert_array_equal(median_of_nine(picture), ndimage.median_filter(picture, 3))


@pytest.mark.parametrize("size", [1, 4, 7, (3, 12), 40])
def test_dilation_and_erosion_are_scipys(size):
    picture = np.random.default_rng(0).random((17, 23))
    np.testing.assert_array_equal(dilated(picture, size), ndimage.maximum_filter(picture, size))
    np.testing.assert_array_equal(eroded(picture.T, size), ndimage.minimum_filter(picture.T, size))


def test_nothing_of_a_frozen_clip_or_one_picture_is_shown_and_calling_it_rf_shows_no_name():
    assert not find_showable(clip(name(), speed=0, noise=0)).any() and not find_showable(clip()[0]).any()
    assert not find_showable(clip(name()), rf=True)[drawn(name())].any()


ANGLE = np.arctan2(COLUMNS - 140, ROWS - 8)
PHASED = (np.hypot(ROWS - 8, COLUMNS - 140) < 190) & (abs(ANGLE) < 0.7)
SHAPES = {
    "convex": FAN,
    "phased": PHASED,
    "apex down": PHASED[::-1],
    "cropped": PHASED & (abs(COLUMNS - 140) < 80) & (ROWS < 180),
    "tilted": (np.hypot(ROWS - 8, COLUMNS - 140) < 190) & (abs(ANGLE - 0.25) < 0.4),
    "stretched": (np.hypot(ROWS - 8, 1.4 * (COLUMNS - 140)) < 200) & (abs(ANGLE) < 0.6),
    "linear": (abs(ROWS - 110) < 85) & (abs(COLUMNS - 150) < 70),
    "steered": (abs(ROWS - 110) < 85) & (abs(COLUMNS - 110 - 0.3 * ROWS) < 70),
    "round": np.hypot(ROWS - 110, COLUMNS - 140) < 100,
}


@pytest.mark.parametrize("kind", SHAPES)
def test_each_shape_is_fitted_through_noise_a_dark_chamber_and_saturated_tissue(kind):
    frames, scan = clip(echoes=SHAPES[kind], speed=2), SHAPES[kind]
    frames[:, np.hypot(ROWS - 110, COLUMNS - 160) < 30] = 0
    frames[:, scan & (np.hypot(ROWS - 130, COLUMNS - 105) < 25)] = 255
    sector = find_sector(16 + 0.9 * frames + 3 * np.random.default_rng(0).normal(size=frames.shape))
    assert sector[scan].mean() > 0.98 and sector[~scan].mean() < 0.02


@pytest.mark.parametrize(("views", "kind"), [((1, 2), "phased"), ((2, 2), "convex"), ((1, 2), "linear")])
def test_each_of_several_views_has_its_own_outline(views, kind):
    scan = np.tile(SHAPES[kind], views)
    sector = find_sector(np.tile(clip(echoes=SHAPES[kind], speed=2), (1, *views)))
    assert sector[scan].mean() > 0.98 and sector[~scan].mean() < 0.02


@pytest.mark.parametrize(
    ("kind", "dark"),
    [
        ("phased", (ROWS > 50) & (abs(COLUMNS - 140) < 25)),
        ("phased", abs(ROWS - 110) < 15),
        ("linear", abs(ROWS - 110) < 15),
        ("phased", np.hypot(ROWS - 153, abs(COLUMNS - 140) - 122) < 50),
    ],
    ids=["open chamber", "chamber across", "vessel", "corners"],
)
def test_darkness_neither_parts_a_view_nor_cuts_its_corners(kind, dark):
    assert find_sector(clip(echoes=SHAPES[kind] & ~dark, speed=2))[SHAPES[kind]].mean() > 0.98


def test_two_frames_keep_a_still_chest_wall_beyond_a_dark_gap():
    still, moving = (clip(echoes=PHASED & (abs(ROWS - 60) > 8), speed=speed, noise=0.5) for speed in (0, 2))
    assert find_trackable(np.where(ROWS < 60, still, moving)[:2])[PHASED].mean() > 0.98


@pytest.mark.parametrize("count", [2, 3, 8])
@pytest.mark.parametrize("rows", [(40, 70), (100, 112)])
def test_sharp_still_speckle_is_trackable_but_a_name_is_not(count, rows):
    patch = (rows[0] < ROWS) & (rows[1] > ROWS) & (abs(COLUMNS - 140) < 45)
    moving = ndimage.gaussian_filter(clip(speed=2), (0, 1, 1)) * FAN
    frames = np.where(patch, clip(speed=0, noise=0), moving)[:count]
    written = drawn(lambda pen, _: pen.text((95, 140), "ROE^JANE", 255, font_size=16))
    trackable = find_trackable(np.where(written, 255, frames))
    assert trackable[patch & eroded(FAN, 5)].all() and trackable[written].mean() < 0.05


@pytest.mark.parametrize(("level", "quality"), [(110, 50), (140, 75)])
def test_a_level_line_as_bright_as_the_speckle_is_no_ecg(level, quality):
    frames = clip(lambda pen, _: pen.line([75, 130, 205, 130], level), speed=2, quality=quality)
    assert find_sector(frames)[FAN].mean() > 0.98


def test_the_arc_of_a_real_doppler_box_is_no_ecg(sample_data):
    frames = usjax.load_cine(sample_data / "cines/jpeg-ls-Palette.dcm").frames[:, :360, 120:480]
    assert find_sector(frames)[280:320, 130:250].all()


def test_a_flat_layer_is_no_ecg():
    frames = clip(speed=2, quality=75)
    frames[:, 120:122] = np.where(FAN[120:122], 150 + frames[:, 120:122] // 3, 0)
    assert find_sector(frames)[FAN].mean() > 0.98


@pytest.mark.parametrize(("file", "deviation"), [("examples_ybr_color.dcm", 2), ("jpeg-ls-Palette.dcm", 4)])
def test_noise_that_black_clips_does_not_turn_grey_menus_into_echoes(sample_data, file, deviation):
    frames = np.asarray(usjax.load_cine(sample_data / "cines" / file).frames)
    noisy = np.clip(frames + np.random.default_rng(0).normal(0, deviation, frames.shape), 0, 255)
    sector, clean = find_sector(noisy.astype(np.uint8)), find_sector(frames)
    assert sector[clean & (frames.mean(axis=0) > 20)].mean() > 0.98 and sector[~clean].mean() < 0.02


def test_bright_sharp_speckle_and_a_ruler_beside_the_fan_cost_it_nothing():
    frames = clip(lambda pen, _: pen.line([175, 35, 215, 82], 235), echoes=PHASED, speed=1)[:, ::2, ::2]
    sector = find_sector(np.clip(2.0 * frames - 120, 0, 255))
    assert sector[PHASED[::2, ::2]].mean() > 0.98 and sector[~PHASED[::2, ::2]].mean() < 0.02


def test_size_and_scale_change_neither_the_sector_nor_that_frames_are_grey():
    frames = clip(speed=2)[:4]
    sector = find_sector(frames)
    for scaled in frames / 127.5 - 1, frames * 1e-9, frames / 4.0 - 60, frames.astype(np.int16) * 100 - 9000:
        assert not is_radiofrequency(scaled) and (find_sector(scaled) == sector).mean() > 0.995
    tall = frames.repeat(10, axis=1).repeat(2, axis=2)
    assert not is_radiofrequency(tall) and not is_radiofrequency(tall[:, 700:1500, 200:360] - 128.0)
    assert (find_sector(tall)[5::10, ::2] == sector).mean() > 0.98


def test_nodes_in_an_enlarged_clip_keep_clear_of_the_edge():
    frames = clip(speed=1)[:3]
    enlarged = usjax.Cine(frames.repeat(5, 1).repeat(5, 2), rf=False)
    nodes = scattered_nodes(enlarged, 0, NodeOptions(count=20)).nodes
    assert len(nodes) >= 20 and ndimage.minimum_filter(FAN, 7)[*(nodes // 5).astype(int).T].all()


def test_the_caller_says_whether_frames_are_rf():
    images = shifted_iq(0.1, 8)
    assert usjax.tracking.as_bmode(images.real, rf=False).frames.shape == images.shape
    assert find_sector(clip(), rf=True).all()
    with pytest.raises(ValueError, match="complex frames are IQ"):
        usjax.track(images, [[120, 40]], rf=False)


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 0.75, 0.4)], ids=["grey", "sepia"])
def test_colour_doppler_and_a_cursor_are_not_trackable_but_a_tint_is(tint):
    def cursor(pen, _):
        pen.line([100, 55, 75, 160], 255)

    frames, jet = clip(cursor, speed=2), np.hypot(ROWS - 110, COLUMNS - 160) < 20
    colours = (frames[..., None] * np.array(tint)).astype(np.uint8)
    colours[:2, jet], colours[2:4, jet] = (200, 20, 10), (10, 60, 220)
    cine = usjax.Cine(frames, colours=colours[:, ::2, ::2])
    assert cine.sector[jet].all() and not cine.trackable[jet].any()
    assert find_trackable(frames)[drawn(cursor) & FAN].mean() < 0.1
    assert cine.trackable[FAN & ~ndimage.maximum_filter(jet | drawn(cursor), 11)].mean() > 0.98


@pytest.mark.parametrize(
    ("draw", "quality"),
    [(ecg(200), 75), (ecg(140), None), (ecg(140), 75), (ecg(130, 60), None), (ecg(130, 60), 75)],
)
def test_an_ecg_below_across_or_within_the_sector_is_left_out(draw, quality):
    sector = find_sector(clip(draw, quality=quality))
    assert not (sector & drawn(draw)).any()
    assert ndimage.distance_transform_edt(~FAN)[sector].max() < 5
    assert sector[FAN].mean() > 0.7


@pytest.mark.parametrize(("level", "height"), [(80, 14), (140, 14), (140, 7), (170, 14), (170, 7), (230, 7)])
def test_a_grey_ecg_that_crosses_a_cursor_in_a_lossy_sector_costs_only_its_own_rows(level, height):
    def trace(pen, index):
        phases = (np.arange(75, 205) + 5 * index) % 50
        waves = np.exp(-((phases - 15) ** 2) / 2) + 0.25 * np.exp(-((phases - 32) ** 2) / 12)
        pen.line(np.c_[75:205, 130 - height * waves].ravel().tolist(), level)

    def both(pen, index):
        trace(pen, index)
        pen.line([150, 60, 160, 170], level)

    sector, swept = find_sector(clip(both, speed=2, quality=75)), drawn(trace)
    assert not sector[swept].any()
    assert sector[FAN & ~ndimage.maximum_filter1d(swept.any(axis=1), 21)[:, None]].mean() > 0.98


@pytest.mark.parametrize("quality", [None, 90])
@pytest.mark.parametrize("level", [95, 110])
def test_a_standing_ecg_as_bright_as_the_speckle_is_left_out_and_holds_no_track(level, quality):
    def trace(pen, _):
        waves = np.exp(-((np.arange(75, 205) % 50 - 15) ** 2) / 6)
        pen.line(np.c_[75:205, 130 - 12 * waves].round().ravel().tolist(), level)

    frames, ink = clip(trace, speed=2, quality=quality), drawn(trace)
    assert not find_sector(frames)[ink].any()
    positions, confidence = map(np.asarray, usjax.track(frames, nodes := np.argwhere(ink)[::7]))
    assert confidence[-1, np.hypot(*(positions[-1] - nodes - [0, 14]).T) > 2].max(initial=0) < 0.75


def test_a_node_where_an_ecg_was_cut_out_has_no_confidence_even_at_the_fans_side():
    sector = FAN.copy()
    sector[105:130] = False
    nodes = np.c_[np.full(6, 124), np.flatnonzero(FAN[124])[[2, 10, 60, 90, -11, -3]]]
    assert usjax.track(clip(), nodes, sector=sector).confidence[1:].max() < 0.25


@pytest.mark.parametrize("quality", [None, 75])
@pytest.mark.parametrize("speed", [0.15, 0.3, 0.6])
def test_slow_speckle_has_no_holes_and_the_notch_is_left_out(speed, quality):
    sector = find_sector(clip(speed=speed, quality=quality))
    assert (ndimage.binary_fill_holes(sector) == sector).all() and sector[FAN].mean() > 0.93
    assert not sector[RADIUS < 66].any()


def test_a_clean_clip_that_barely_moves_is_neither_writing_nor_frozen():
    frames = clip(speed=0.02, noise=0)
    usjax.Cine(frames).check_moving()
    assert find_sector(frames)[FAN].mean() > 0.95


@pytest.mark.parametrize("mask", [None, np.ones_like(FAN)])
def test_confidence_is_low_without_texture(mask):
    confidence = usjax.track(clip(), [[100, 140], [31, 140], [70, 20]], mask=mask).confidence[1:]
    assert confidence[:, 0].min() > 0.8 and confidence[:, 1:].max() < 0.1


def test_rf_with_an_offset_is_tracked_as_rf():
    images = shifted_iq(0.1, 8).real
    stored = np.rint(128 + 120 * images / np.abs(images).max()).astype(np.uint8)
    assert is_radiofrequency(stored) and not is_radiofrequency(clip(echoes=True))
    positions = usjax.track(stored, [[120, 40], [200, 60]]).positions
    np.testing.assert_allclose(np.diff(positions[..., 0], axis=0), 0.8, rtol=0.1)


def test_the_overlay_shows_no_letters_and_a_shortfall_of_nodes_is_told(tmp_path, capsys):
    write_dicom(tmp_path / "a.dcm", clip(name(size=24)))
    main(["track", str(tmp_path / "a.dcm"), "--out", str(tmp_path / "out"), "--count", "400"])
    assert "of the 400 nodes fit" in capsys.readouterr().out
    (box,) = ndimage.find_objects(drawn(name(size=24)).astype(int))
    with av.open(tmp_path / "out/overlay.mp4") as movie:
        for frame in movie.decode(video=0):
            assert np.asarray(frame.to_image().resize((280, 220)))[box].max() < 16


@pytest.mark.parametrize(("speed", "message"), [(0, "frozen"), (0.6, "swapped")])
def test_a_frozen_clip_or_a_contour_off_the_echoes_is_refused(tmp_path, capsys, speed, message):
    write_dicom(tmp_path / "a.dcm", clip(ecg(200), speed=speed, noise=0))
    (wall := tmp_path / "wall.csv").write_text("x,y\n10,70\n15,120\n")
    with pytest.raises(SystemExit):
        main(["track", str(tmp_path / "a.dcm"), "--out", str(tmp_path / "out"), "--contour", str(wall)])
    assert message in capsys.readouterr().err
    assert not list(tmp_path.glob("out/*"))
