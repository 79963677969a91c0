"""Tables, videos and folders as people really save them."""

from fractions import Fraction

import av
import nibabel
import numpy as np
import pytest
from PIL import Image

import usjax
from tests.io.test_cines import write_video
from tests.tracking.scenes import speckle, write_dicom
from usjax.io.cines.masks import load_mask
from usjax.io.points import load_points

FRAMES = np.array([speckle(seed, (48, 64)) for seed in range(12)], np.uint8)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffRow,Column\r\n70.5,130\r\n150,131\r\n,\r\n",
        "row;column\n70,5;130,0\n150;131\n",
        "sep=;\nx;y\n130;70.5\n131;150\n",
        "Wall\n\nx (px)\ty (px)\n130\t70.5\n\n131\t150\n",
        ' ,"X","Y"\n1, 130, 70.5,\n2, 131, 150,',
    ],
)
def test_points_from_a_spreadsheet(text, tmp_path):
    (tmp_path / "a.csv").write_bytes(text.encode())
    np.testing.assert_array_equal(load_points(tmp_path / "a.csv"), [[70.5, 130], [150, 131]])


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"x,y\n130,5,70,5\n", "line 2: it has more cells"),
        (b'x,y\n1,2\n"1,305",7\n', "line 3: column is '1,305'"),
        (b"x,y\n1\n", "line 2: row is ''"),
        (b"x,y,x\n1,2,3\n", "two columns"),
        (b"x (mm),y (mm)\n1,2\n", "header row,column"),
        ("x,y\n1,2\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_ambiguous_points_are_refused_by_line(data, message, tmp_path):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(ValueError, match=message):
        load_points(tmp_path / "a.csv")


@pytest.mark.parametrize(("name", "codec"), [("a.mkv", "mpeg4"), ("a.wmv", "wmv2")])
def test_videos_that_do_not_count_their_frames_are_refused_when_cut(name, codec, tmp_path):
    path = tmp_path / name
    with av.open(path, "w") as movie:
        stream = movie.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = FRAMES.shape[1:]
        for frame in FRAMES:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(stream.encode())
    assert usjax.load_cine(path).frames.shape == FRAMES.shape
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(ValueError, match="cut short"):
        usjax.load_cine(path)


def test_names_with_points_are_read_only_if_their_order_is_plain(tmp_path):
    for folder, names in {
        "counts": [f"a1.{n}" for n in range(1, 13)],
        "times": ["t0.025", "t0.05", "t0.1"],
    }.items():
        (tmp_path / folder).mkdir()
        for name, frame in zip(names, FRAMES, strict=False):
            Image.fromarray(frame).save(tmp_path / folder / f"{name}.png")
    np.testing.assert_array_equal(usjax.load_cine(tmp_path / "counts").frames, FRAMES)
    with pytest.raises(ValueError, match="decimal points"):
        usjax.load_cine(tmp_path / "times")


def test_a_palette_gives_labels_unless_it_only_saves_space(tmp_path):
    labels = np.arange(48, dtype=np.uint8).reshape(6, 8) % 3
    picture = Image.fromarray(labels)
    picture.putpalette([0, 0, 0, 128, 0, 0, 0, 65, 0])  # Two colours of one luma.
    picture.save(tmp_path / "labels.png")
    np.testing.assert_array_equal(load_mask(tmp_path / "labels.png", (6, 8), label=2), labels == 2)
    with pytest.raises(ValueError, match=r"\[0, 1, 2\]: choose one"):
        load_mask(tmp_path / "labels.png", (6, 8))
    picture.putpalette([255] * 3 + [0] * 6)
    picture.save(tmp_path / "white first.png")
    np.testing.assert_array_equal(load_mask(tmp_path / "white first.png", (6, 8)), labels == 0)


def test_a_frame_time_vector_may_omit_its_first_zero(tmp_path):
    write_dicom(tmp_path / "a.dcm", FRAMES[:3], FrameTimeVector=[20, 30])
    np.testing.assert_allclose(usjax.load_cine(tmp_path / "a.dcm").times, [0, 0.02, 0.05])


def test_a_tag_that_is_not_utf_8_does_no_harm(tmp_path):
    write_video(path := tmp_path / "a.mp4", FRAMES)
    assert b"Lavf" in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(b"Lavf", b"L\xe4vf"))
    assert usjax.load_cine(path).frames.shape == FRAMES.shape


def test_only_nifti_may_be_called_rf(tmp_path):
    nibabel.save(nibabel.Nifti1Image(FRAMES.T / 127.5 - 1, np.eye(4)), tmp_path / "a.nii")
    assert usjax.load_cine(tmp_path / "a.nii").rf is False
    assert usjax.load_cine(tmp_path / "a.nii", rf=True).rf is True
    write_dicom(tmp_path / "a.dcm", FRAMES)
    write_video(tmp_path / "a.mp4", FRAMES)
    Image.fromarray(FRAMES[0]).save(tmp_path / "a.png")
    for name in "a.dcm", "a.mp4", "a.png", ".":
        assert usjax.load_cine(tmp_path / name).rf is False
        with pytest.raises(ValueError, match="grey levels, not RF"):
            usjax.load_cine(tmp_path / name, rf=True)


@pytest.mark.parametrize("turns", range(4))
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_video_is_read_as_a_player_shows_it(turns, mirrored, tmp_path):
    with av.open(tmp_path / "a.mov", "w") as movie:
        stream = movie.add_stream("png", 25)
        stream.codec_context.height, stream.codec_context.width = FRAMES.shape[1:]
        stream.codec_context.pix_fmt, stream.codec_context.sample_aspect_ratio = "gray", Fraction(2)
        stream.set_display_rotation(90 * turns, hflip=mirrored)  # Anticlockwise, and then mirrored.
        for frame in FRAMES[:3]:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(stream.encode())
    cine, shown = usjax.load_cine(tmp_path / "a.mov"), np.rot90(FRAMES[:3], turns, (1, 2))
    np.testing.assert_array_equal(cine.frames, shown[..., ::-1] if mirrored else shown)
    assert (cine.aspect, cine.colours) == (2 if turns % 2 else 0.5, None)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.jpg"])
def test_a_picture_is_read_as_a_viewer_shows_it(name, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # Turn it clockwise.
    Image.fromarray(FRAMES[0]).save(tmp_path / name, exif=exif, **{"quality": 100} if "j" in name else {})
    for path in tmp_path / name, tmp_path:
        np.testing.assert_allclose(usjax.load_cine(path).frames[0], np.rot90(FRAMES[0], -1), atol=2)


def test_colours_are_kept_for_a_few_frames_spread_over_the_clip(tmp_path):
    clip = np.zeros((31, 4, 700, 3), np.uint8)
    clip[..., 0] = 8 * np.arange(31)[:, None, None]
    first, *rest = map(Image.fromarray, clip)
    first.save(tmp_path / "a.png", save_all=True, append_images=rest)
    with av.open(tmp_path / "a.mov", "w") as movie:
        stream = movie.add_stream("png", 25, height=4, width=700, pix_fmt="rgb24")
        for frame in [*(av.VideoFrame.from_ndarray(each, "rgb24") for each in clip), None]:
            movie.mux(stream.encode(frame))
    for name in "a.png", "a.mov":
        np.testing.assert_array_equal(usjax.load_cine(tmp_path / name).colours, clip[::2, ::2, ::2])
