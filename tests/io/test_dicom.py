"""DICOM as scanners and converters really write it."""

import io

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom import encaps, uid

import usjax
from tests.tracking.scenes import region, speckle, write_dicom

FRAMES = np.array([speckle(seed, (48, 64)) for seed in range(6)], np.uint8)
RGB = np.stack([FRAMES] * 3, -1)
RGB[:, 16:32, 16:32] = 200, 40, 30
LUMA = RGB @ [0.299, 0.587, 0.114]


def loaded(folder, pixels=FRAMES, model="MONOCHROME2", coded=None, **fields):
    """The cine of a file whose `fields` are set last. `coded` is a transfer syntax, with its pixel data."""
    dataset = write_dicom(folder / "a.dcm", pixels, model)
    dataset.update(fields)
    if coded:
        dataset.file_meta.TransferSyntaxUID, dataset.PixelData = coded
    dataset.save_as(folder / "a.dcm")
    return usjax.load_cine(folder / "a.dcm")


def jpeg(frame, markers=True, **options):
    Image.fromarray(frame).save(file := io.BytesIO(), "JPEG", quality=98, **options)
    data = file.getvalue()
    if markers:
        return data
    data = data[:2] + data[4 + int.from_bytes(data[4:6]) :]  # Less the JFIF or Adobe segment.
    return data.replace(b"R\x11\0G\x11\0B\x11\0", b"\1\x11\0\2\x11\0\3\x11\0").replace(
        b"R\0G\0B\0", b"\1\0\2\0\3\0"
    )


def adobe_ycbcr(frame):
    return b"\xff\xd8\xff\xee\0\x0eAdobe\0\x64\0\0\0\0\1" + jpeg(frame, False, subsampling=0)[2:]


@pytest.mark.parametrize(
    ("model", "code"),
    [
        ("RGB", jpeg),
        ("RGB", lambda frame: jpeg(frame, False, subsampling=1)),
        ("RGB", lambda frame: jpeg(frame, False, subsampling=0)),
        ("RGB", lambda frame: jpeg(frame, False, keep_rgb=True)),
        ("RGB", lambda frame: jpeg(frame, keep_rgb=True)),
        ("RGB", adobe_ycbcr),
        ("YBR_FULL", adobe_ycbcr),
        ("YBR_FULL", lambda frame: jpeg(frame, keep_rgb=True)),
        ("YBR_FULL", lambda frame: jpeg(frame, False)),
    ],
)
def test_jpeg_colours_are_right_whatever_the_tag(model, code, tmp_path):
    cine = loaded(tmp_path, RGB, model, (uid.JPEGBaseline8Bit, encaps.encapsulate([*map(code, RGB)])))
    assert abs(cine.frames - LUMA).mean() < 1.5
    np.testing.assert_allclose(cine.colours[:, 24, 24], RGB[:, 24, 24], atol=4)


@pytest.mark.parametrize("stored", ["halved", "whole", "RGB"])
def test_ybr_full_422(stored, tmp_path):
    ybr = np.array([Image.fromarray(frame).convert("YCbCr") for frame in RGB])
    halved = np.concatenate([ybr[:, :, ::2, :1], ybr[:, :, 1::2]], -1)
    data = {"halved": halved, "whole": ybr, "RGB": RGB}[stored].tobytes()
    cine = loaded(tmp_path, RGB, "RGB", PhotometricInterpretation="YBR_FULL_422", PixelData=data)
    np.testing.assert_allclose(cine.frames, LUMA, atol=1.5)
    np.testing.assert_allclose(cine.colours, RGB, atol=3)


@pytest.mark.parametrize("declared", [{"NumberOfFrames": 2}, {"NumberOfFrames": None}, {"Rows": 40}])
def test_pixels_that_outnumber_the_headers_are_refused(declared, tmp_path):
    with pytest.raises(usjax.io.FileError, match="outnumber the header's"):
        loaded(tmp_path, **declared)


@pytest.mark.parametrize("count", [1, 2])
@pytest.mark.parametrize("has_table", [True, False])
def test_coded_frames_that_outnumber_the_headers_are_refused(count, has_table, tmp_path):
    data = encaps.encapsulate([*map(jpeg, FRAMES)], fragments_per_frame=2, has_bot=has_table)
    assert loaded(tmp_path, coded=(uid.JPEGBaseline8Bit, data)).frames.shape == FRAMES.shape
    with pytest.raises(usjax.io.FileError, match=f"enough for 6 frames, where it declares {count}"):
        loaded(tmp_path, coded=(uid.JPEGBaseline8Bit, data), NumberOfFrames=count)


def test_padding_is_not_pixels(tmp_path):
    cine = loaded(tmp_path, PixelData=FRAMES.tobytes() + bytes(510))
    np.testing.assert_array_equal(cine.frames, FRAMES)
    assert cine.colours is None


@pytest.mark.parametrize(
    "vector",
    [[0] * 6, [0, 20], [20] * 9, [0, 20, 0, 20, 20, 20], [0, 20, -20, 20, 20, 20], [0.02] * 6, None],
)
@pytest.mark.parametrize("sound", [{"FrameTime": 20, "CineRate": 30}, {"FrameTime": 0, "CineRate": 50}])
def test_a_faulty_clock_gives_way_to_a_sound_one(vector, sound, tmp_path):
    cine = loaded(tmp_path, FrameTimeVector=vector, FrameIncrementPointer=0x00181065, **sound)
    np.testing.assert_allclose(cine.times, 0.02 * np.arange(6))


def test_running_times_and_a_playback_rate(tmp_path):
    times = [0, 20, 41, 60, 80, 101]
    np.testing.assert_allclose(1e3 * loaded(tmp_path, FrameTimeVector=times).times, times)
    assert loaded(tmp_path, RecommendedDisplayFrameRate=30).times is None


def groups(**sequences):
    """An item of functional groups, from the attributes of each group."""
    item = pydicom.Dataset()
    for name, fields in sequences.items():
        setattr(item, f"{name}Sequence", [inner := pydicom.Dataset()])
        inner.update(fields)
    return item


def test_enhanced_files_give_their_tissue_frames_in_order(tmp_path):
    offsets, kinds = [0.5, 0.5, 0.56, 0.56, 0.52, 0.52], ["FLOW_VELOCITY", "TISSUE_INTENSITY"] * 3
    cine = loaded(
        tmp_path,
        SharedFunctionalGroupsSequence=[groups(PixelMeasures={"PixelSpacing": [0.2, 0.3]})],
        PerFrameFunctionalGroupsSequence=[
            groups(
                TemporalPosition={"TemporalPositionTimeOffset": offset},
                ImageDataType={"DataType": kind},
                PlanePositionVolume={"ImagePositionVolume": [0, 0, 4]},
            )
            for offset, kind in zip(offsets, kinds, strict=True)
        ],
    )
    np.testing.assert_array_equal(cine.frames, FRAMES[[1, 5, 3]])
    np.testing.assert_allclose(cine.times, [0, 0.02, 0.06])
    assert cine.spacing == pytest.approx((2e-4, 3e-4))


@pytest.mark.parametrize("zoom", [0, 0.1])
def test_enhanced_files_with_a_spacing_and_a_date_for_each_frame(zoom, tmp_path):
    each = [
        groups(
            PixelMeasures={"PixelSpacing": [0.5 + zoom * (index > 3), 0.25]},
            FrameContent={"FrameAcquisitionDateTime": f"20200101120000.{25 * index:03}"},
        )
        for index in range(6)
    ]
    cine = loaded(tmp_path, PerFrameFunctionalGroupsSequence=each)
    np.testing.assert_allclose(cine.times, 0.025 * np.arange(6))
    assert cine.spacing == (None if zoom else pytest.approx((5e-4, 2.5e-4)))


def test_slices_are_not_taken_for_time(tmp_path):
    places = [groups(PlanePositionVolume={"ImagePositionVolume": [0, 0, index % 3]}) for index in range(6)]
    for fields in [
        {"PerFrameFunctionalGroupsSequence": places},
        {"SliceLocationVector": list(range(6))},
        {"DimensionOrganizationType": "3D"},
    ]:
        with pytest.raises(usjax.io.FileError, match="slices of a volume"):
            loaded(tmp_path, FrameTime=20, **fields)


def test_info_describes_a_cine_and_no_patient(tmp_path):
    who = {"PatientName": "Marlow^Ines", "PatientID": "77120", "StudyDate": "20190304"}
    tissue = region((2, 4, 40, 60), (0.02, 0.03))
    write_dicom(tmp_path / "a.dcm", RGB, "RGB", regions=[tissue], CineRate=50, **who)
    assert {name: value for name, value, _ in usjax.workflows.info(tmp_path / "a.dcm").parameters} == {
        "format": "a cine, for `usjax track`",
        "frames": "6",
        "size": "48 rows of 64 pixels",
        "values": "colour, tracked as grey, uint8",
        "pixel": "0.2 mm tall by 0.3 mm wide",
        "region": "rows 2:41, columns 4:61",
        "frame rate": "50 Hz",
        "duration": "0.1 s",
    }
    write_dicom(tmp_path / "a.dcm", FRAMES, NumberOfFrames=2)
    with pytest.raises(usjax.io.FileError, match="outnumber"):
        usjax.workflows.info(tmp_path / "a.dcm")
    Image.fromarray(FRAMES[0]).save(tmp_path / "0.png")
    assert ("frames", "1", "file") in usjax.workflows.info(tmp_path).parameters
