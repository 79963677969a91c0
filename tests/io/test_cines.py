import io

import av
import nibabel
import numpy as np
import pytest
from PIL import Image
from pydicom import encaps, uid
from scipy import ndimage

import usjax
from tests.tracking.scenes import region, screen, speckle, write_dicom
from usjax.tracking import find_sector

FRAMES = np.array([speckle(seed, (48, 64)) for seed in range(11)], np.uint8)


def write_video(path, frames, codec="libx264", **options):
    with av.open(path, "w", options=options, format="mp4" if codec == "libx264" else "avi") as movie:
        stream = movie.add_stream(codec, 25, {"crf": "4"} if codec == "libx264" else {})
        stream.codec_context.height, stream.codec_context.width = frames.shape[1:]
        stream.codec_context.pix_fmt = "yuv420p" if codec == "libx264" else "gray"
        for frame in frames:
            movie.mux(stream.encode(av.VideoFrame.from_ndarray(frame, "gray")))
        movie.mux(stream.encode())


def write_every_kind(folder):
    write_dicom(folder / "plain.dcm", FRAMES, FrameTime=40)
    write_dicom(folder / "IM0001", FRAMES, syntax=uid.RLELossless, FrameTime=40)
    write_dicom(folder / "ls.dcm", FRAMES, syntax=uid.JPEGLSLossless, FrameTime=40)
    write_dicom(folder / "inverted.dcm", 255 - FRAMES, "MONOCHROME1", FrameTime=40)
    write_dicom(folder / "rgb.dcm", np.stack([FRAMES] * 3, -1), "RGB", FrameTime=40)
    ybr = np.stack(np.broadcast_arrays(FRAMES, np.uint8(128), np.uint8(128)), -1)
    write_dicom(folder / "ybr.dcm", ybr, "YBR_FULL", FrameTime=40)
    write_video(folder / "a.mp4", FRAMES, movflags="faststart")
    write_video(folder / "a.avi", FRAMES, "ffv1")
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(folder / "a.gif", append_images=rest, duration=40)
    first.save(folder / "a.png", save_all=True, append_images=rest, duration=40)
    image = nibabel.Nifti1Image(FRAMES.T[:, :, None], np.diag([0.5, 0.25, 1, 1]))
    image.header.set_xyzt_units("mm", "msec")
    image.header.set_zooms((0.5, 0.25, 1, 40))
    image.to_filename(folder / "a.nii.gz")
    nibabel.Nifti2Image.from_image(image).to_filename(folder / "a.nii")
    deflated = write_dicom(folder / "deflated.dcm", FRAMES, FrameTime=40)
    deflated.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    deflated.save_as(folder / "deflated.dcm")
    pages = [io.BytesIO() for _ in FRAMES]
    for frame, page in zip(FRAMES, pages, strict=True):
        Image.fromarray(frame).save(page, "JPEG2000", no_jp2=True)
    for syntax, fragments in [
        (uid.JPEG2000Lossless, [page.getvalue() for page in pages]),
        (uid.MPEG4HP41, [(folder / "a.mp4").read_bytes()]),
    ]:
        dataset = write_dicom(folder / f"{syntax.keyword}.dcm", FRAMES, FrameTime=40)
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = syntax, encaps.encapsulate(fragments)
        dataset.save_as(folder / f"{syntax.keyword}.dcm")
    write_lossless_jpeg(folder / "plain.dcm", folder / "lossless.dcm")
    return sorted(folder.iterdir())


def write_lossless_jpeg(source, target):
    import gdcm

    reader, change, writer = gdcm.ImageReader(), gdcm.ImageChangeTransferSyntax(), gdcm.ImageWriter()
    reader.SetFileName(str(source))
    assert reader.Read()
    change.SetTransferSyntax(gdcm.TransferSyntax(gdcm.TransferSyntax.JPEGLosslessProcess14_1))
    change.SetInput(reader.GetImage())
    assert change.Change()
    writer.SetFileName(str(target))
    writer.SetFile(reader.GetFile())
    writer.SetImage(change.GetOutput())
    assert writer.Write()


def test_every_format_gives_the_same_frames_and_refuses_a_cut(tmp_path, capfd):
    for path in write_every_kind(tmp_path):
        cine = usjax.load_cine(path)
        lossy = path.name in ("a.mp4", "MPEG4HP41.dcm")
        assert abs(cine.frames.astype(int) - FRAMES).mean() <= lossy, path.name
        np.testing.assert_allclose(cine.times, 0.04 * np.arange(11), err_msg=path.name)
        assert cine.spacing == (pytest.approx((0.25e-3, 0.5e-3)) if ".nii" in path.name else None)
        whole = path.read_bytes()
        for share in 0.02, 0.5, 0.9:
            path.write_bytes(whole[: int(share * len(whole))])
            with pytest.raises(usjax.io.FileError, match=path.name):
                usjax.load_cine(path)
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    ("pixels", "model", "fields"),
    [
        (FRAMES * np.uint16(250), "MONOCHROME2", {}),
        (FRAMES * np.int16(8) - 1000, "MONOCHROME2", {"BitsStored": 12, "HighBit": 11}),
        (np.stack([FRAMES, FRAMES[::-1], ~FRAMES], -1), "RGB", {}),
        (np.stack([FRAMES, FRAMES[::-1] // 16 + 120, FRAMES // 16 + 120], -1), "YBR_FULL", {}),
    ],
)
def test_lossless_jpeg_loses_nothing(tmp_path, pixels, model, fields):
    write_dicom(tmp_path / "plain", pixels, model, **fields)
    write_lossless_jpeg(tmp_path / "plain", tmp_path / "coded")
    plain, coded = (usjax.load_cine(tmp_path / name).frames for name in ("plain", "coded"))
    np.testing.assert_allclose(coded.astype(int), plain, atol="YBR" in model)


def test_a_tiff_gives_all_its_pages_or_none(tmp_path):
    first, *rest = map(Image.fromarray, FRAMES)
    first.save(path := tmp_path / "a.tif", append_images=rest)
    np.testing.assert_array_equal(usjax.load_cine(path).frames, FRAMES)
    whole = path.read_bytes()
    for end in range(len(whole) // 11 - 40, len(whole) // 11 + 200, 12):  # Through the second page's tags.
        path.write_bytes(whole[:end])
        with pytest.raises(usjax.io.FileError):
            usjax.load_cine(path)


def test_a_folder_is_read_in_counting_order(tmp_path):
    for index, frame in enumerate(FRAMES):
        Image.fromarray(frame).save(tmp_path / f"frame{index}.png")
    cine = usjax.load_cine(tmp_path)
    np.testing.assert_array_equal(cine.frames, FRAMES)
    assert (cine.spacing, cine.times) == (None, None)


TISSUE = region((2, 4, 40, 60), (0.02, 0.03))


@pytest.mark.parametrize(
    ("regions", "spacing"),
    [
        (
            [region((0, 0, 47, 63), (1, 1), units=0), region((0, 0, 9, 9), (5, 5), kind=4), TISSUE],
            (2e-4, 3e-4),
        ),
        ([region((2, 4, 80, 120), (0.02, 0.03))], None),
        ([TISSUE, region((2, 4, 40, 60), (0.04, 0.06))], None),
        ([region((2, 4, 40, 60), (0.0, 0.0))], None),
    ],
)
def test_spacing_is_the_tissue_regions_or_none(tmp_path, regions, spacing):
    write_dicom(tmp_path / "a", FRAMES, regions=regions)
    assert usjax.load_cine(tmp_path / "a").spacing == (spacing and pytest.approx(spacing))


def test_a_resized_picture_keeps_the_shape_of_its_pixels(tmp_path):
    write_dicom(tmp_path / "a", FRAMES, regions=[region((2, 4, 80, 120), (0.02, 0.04))])
    assert usjax.load_cine(tmp_path / "a").aspect == 0.5


def test_uneven_times_aspect_and_a_single_frame(tmp_path):
    timing = {"FrameTime": 5, "FrameTimeVector": [0, 20, 30], "FrameIncrementPointer": 0x00181065}
    write_dicom(tmp_path / "a", FRAMES[:3], PixelAspectRatio=[4, 5], **timing)
    cine = usjax.load_cine(tmp_path / "a")
    assert (cine.times.tolist(), cine.aspect, cine.spacing) == ([0, 0.02, 0.05], 0.8, None)
    write_dicom(tmp_path / "b", FRAMES[0])
    cine = usjax.load_cine(tmp_path / "b")
    assert (cine.frames.shape, cine.times) == ((1, 48, 64), None)


@pytest.mark.parametrize(
    ("name", "shape", "spacing", "step", "box"),
    [
        ("color3d_jpeg_baseline.dcm", (120, 480, 640), 0.5105e-3, 0.033333, np.s_[36:410, 80:596]),
        ("examples_ybr_color.dcm", (30, 240, 320), None, 0.033333, np.s_[16:208, 38:298]),
        ("jpeg-ls-Palette.dcm", (10, 430, 600), None, 0.076, np.s_[:360, 72:530]),
        ("apical_long_axis.mp4", (68, 584, 630), None, 0.04, np.s_[:, :]),
    ],
)
def test_real_cines(sample_data, name, shape, spacing, step, box):
    cine = usjax.load_cine(sample_data / "cines" / name)
    assert cine.frames.shape == shape
    assert cine.spacing == (spacing and pytest.approx((spacing, spacing), rel=1e-4))
    np.testing.assert_allclose(np.diff(cine.times), step)
    sector = find_sector(cine.frames)
    assert sector.sum() == sector[box].sum() > 0.2 * sector.size
    if name.endswith("mp4"):  # The ruler's 5 and 10.
        assert not sector[205:220, 135:150].any()
        assert not sector[423:438, 14:40].any()
    if name.startswith("jpeg-ls"):
        other = usjax.load_cine(sample_data / "cines/US-PAL-8-10x-echo.dcm")
        np.testing.assert_array_equal(cine.frames, other.frames)


@pytest.mark.parametrize("kind", ["fan", "box"])
@pytest.mark.parametrize("spoilt", ["clean", "noisy", "jpeg", "two frames"])
def test_the_sector_leaves_out_all_writing(kind, spoilt):
    frames, echoes, written = screen(kind, 2 if spoilt == "two frames" else 8, 1.5 * (spoilt == "noisy"))
    for frame in frames if spoilt == "jpeg" else ():
        Image.fromarray(frame).save(page := io.BytesIO(), "JPEG", quality=70)
        frame[:] = Image.open(page)
    sector = find_sector(frames)
    assert not (sector & written).any()
    assert sector[echoes].mean() > 0.7
    assert ndimage.distance_transform_edt(~echoes)[sector].max() < 12  # The diagonal of a JPEG block.


def test_the_sector_of_a_still_picture_and_of_a_full_frame():
    frames, echoes, _ = screen()
    sector = find_sector(frames[:1])
    assert min(sector[echoes].mean(), echoes[sector].mean()) > 0.95
    assert find_sector(FRAMES).mean() > 0.99
