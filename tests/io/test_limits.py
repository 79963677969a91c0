"""Small files that declare too much, or that name code or another file."""

import gzip
import io
import os
import pickle
import struct
import tracemalloc
import zipfile
import zlib

import h5py
import nibabel
import numpy as np
import pytest
from PIL import EpsImagePlugin, Image
from pydicom import encaps, uid

import usjax
from tests.builders import epfl
from tests.io import writers
from tests.io.scenes import Scene
from tests.io.test_cines import FRAMES, write_video
from tests.io.test_readers import FIXTURES
from tests.tracking.scenes import write_dicom
from tfds_builders.echo_patches_sources import Cines
from usjax.io import FileError, archives
from usjax.io.cines import cine as cines
from usjax.io.containers import streams
from usjax.io.patches import load_patches
from usjax.io.points import load_points

LIMIT, SHAPE = "past the limit", (1, 3, 32, 48)


def assert_refused(read, path, message):
    """Having allocated little."""
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=message):
            read(path)
        assert tracemalloc.get_traced_memory()[1] < 2**27
    finally:
        tracemalloc.stop()


def filtered(file, *filters):
    settings = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    settings.set_chunk(SHAPE)
    for code in filters:
        settings.set_filter(code, h5py.h5z.FLAG_OPTIONAL, (1,))
    h5py.h5d.create(file.id, b"channels", h5py.h5t.NATIVE_FLOAT, h5py.h5s.create_simple(SHAPE), settings)


def virtual(file, other):
    layout = h5py.VirtualLayout(SHAPE, "f8")
    layout[:] = h5py.VirtualSource(other, "x", SHAPE)
    file.create_virtual_dataset("channels", layout)


def linked(file, other):
    file["door"], file["channels"] = h5py.ExternalLink(other, "/"), h5py.SoftLink("/door/x")


def huge_parameter(file, _):
    file.pop("angles")
    file.update(channels=np.ones(SHAPE), angles=file.create_dataset(None, (2**40,), "f4", chunks=True))


def dataset(shape=SHAPE, **options):
    return lambda file, _: file.create_dataset("channels", shape, "u1", **options)


@pytest.mark.parametrize(
    ("trick", "message"),
    [
        (linked, "another file"),
        (virtual, "another file"),
        (lambda file, other: dataset(external=[(other, 0, 4608)])(file, other), "another file"),
        (lambda file, _: filtered(file, 400), "unknown filter 400"),
        (lambda file, _: filtered(file, 1, 1), "twice over"),
        (dataset((1, 3, 32, 2**40), chunks=True), LIMIT),
        (dataset(chunks=(2**19, 3, 32, 48), maxshape=(None, 3, 32, 48), compression="gzip"), LIMIT),
        (huge_parameter, LIMIT),
    ],
)
def test_hdf5(trick, message, tmp_path):
    usjax.io.save(path := tmp_path / "a.h5", usjax.load(FIXTURES / "linear-plane-iq.uff"))
    with h5py.File(path, "r+") as file:
        del file["channels"]
        trick(file, str(writers.save_hdf5(tmp_path / "other", {"x": np.ones(SHAPE)})))
    assert_refused(usjax.load, path, message)


def test_picmus_data_is_sized_before_its_imaginary_part_is_tried(tmp_path):
    with h5py.File(path := writers.picmus(tmp_path / "a", Scene()), "r+") as file:
        for part in "real", "imag":
            file["US/US_DATASET0000/data"].pop(part, None)
            file.create_dataset(f"US/US_DATASET0000/data/{part}", (3, 32, 2**24), "f4", chunks=True)
    assert_refused(usjax.load, path, LIMIT)


def test_cycles_of_links_and_named_types_are_only_an_unknown_layout(tmp_path):
    with h5py.File(tmp_path / "a", "w") as file:
        file.update({"a type": np.dtype("f4")} | {f"link{index}": file["/"] for index in range(100)})
    with pytest.raises(usjax.io.UnknownLayoutError):
        usjax.load(tmp_path / "a")


def element(kind, content, size=None):
    return struct.pack("<II", kind, len(content) if size is None else size) + content


CELL = (
    element(6, struct.pack("<II", 1, 0)) + element(5, struct.pack("<ii", 2**15, 2**15)) + element(1, b"c" * 8)
)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ([element(14, b"", 2**32 - 8)] * 5, LIMIT),
        ([element(14, bytes(2**22), 8)], "more than it declares"),
        ([element(14, CELL + element(14, b"") * 1000)], LIMIT),
    ],
)
def test_mat(variables, message, tmp_path):
    packed = b"".join(element(15, zlib.compress(variable)) for variable in variables)
    (tmp_path / "a").write_bytes(b"MATLAB".ljust(124) + b"\0\1IM" + packed)
    assert_refused(usjax.load, tmp_path / "a", message)


def test_zips(tmp_path):
    fields = {"descr": "<f4", "fortran_order": False, "shape": (1, 87, 192, 2**16)}
    np.lib.format.write_array_header_1_0(header := io.BytesIO(), fields)
    members = {"data.npy": header.getvalue(), "body_region.npy": b""}
    epfl.write_zip(tmp_path / "bzip2.npz", members, zipfile.ZIP_BZIP2)
    assert_refused(usjax.load, tmp_path / "bzip2.npz", "other than deflate")

    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data.npy", header.getvalue() + bytes(2**15))
        archive.writestr("../../a.csv", "text")
        archive.getinfo("data.npy").file_size = 2**33
        np.save(archive.open("body_region.npy", "w"), "arm")
    assert_refused(usjax.load, tmp_path / "a.zip", LIMIT)
    (large, climbing, _), _ = archives.members([str(tmp_path / "a.zip")], (".npy", ".csv"))
    assert_refused(archives.Member.read, large, LIMIT)
    assert climbing.read() == b"text"  # From the zip, which is never unpacked.


def test_pickles(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    np.savez(tmp_path / "a.npz", data=np.array([Touch()]), body_region="arm")
    (tmp_path / "b.npy").write_bytes(pickle.dumps(Touch()))
    assert_refused(usjax.load, tmp_path / "a.npz", "not an array of numbers")
    assert_refused(usjax.load, tmp_path / "b.npy", "is not an HDF5")
    assert not (tmp_path / "ran").exists()

    nest = [0]
    for _ in range(40):
        nest = [nest, nest]
    for content, message in [
        (pickle.dumps(nest), LIMIT),
        (b"\x80\x02]r\xff\xff\xff\x0f.", "numbers more objects"),
        (b"\x80\x05\x96" + struct.pack("<Q", 2**32) + b".", "only 1 remain"),
    ]:
        (tmp_path / "a.pickle").write_bytes(content)
        assert_refused(load_patches, tmp_path / "a.pickle", message)


def test_dicom(tmp_path, monkeypatch):
    path = tmp_path / "a.dcm"
    write_dicom(path, FRAMES, NumberOfFrames=10**6)
    assert_refused(usjax.load_cine, path, LIMIT)

    small = write_dicom(path, FRAMES[0], syntax=uid.JPEGLSLossless)
    (frame,) = encaps.generate_frames(small.PixelData, number_of_frames=1)
    small.PixelData = encaps.encapsulate([frame.replace(struct.pack(">HH", 48, 64), b"\xfe" * 4, 1)])
    small.save_as(path)
    assert_refused(usjax.load_cine, path, "a frame of 65278 × 65278")

    monkeypatch.setattr(streams, "MAX_HELD_BYTES", 2**20)
    padded = write_dicom(path, FRAMES, EncapsulatedDocument=bytes(2**21))
    padded.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    padded.save_as(path)
    assert_refused(usjax.load_cine, path, LIMIT)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dim": [3, 30000, 30000, 2, 1, 1, 1, 1]}, LIMIT),
        ({"dim": [3, 1000, 1000, 2000, 1, 1, 1, 1]}, "cut short"),
        ({"vox_offset": 2**40}, LIMIT),
        ({"magic": b"ni1"}, "another file"),
    ],
)
def test_nifti(fields, message, tmp_path):
    header = nibabel.Nifti1Image(FRAMES, np.eye(4)).header
    for name, value in fields.items():
        header[name] = value
    (tmp_path / "a.nii.gz").write_bytes(gzip.compress(header.binaryblock + bytes(4) + FRAMES.tobytes()))
    assert_refused(usjax.load_cine, tmp_path / "a.nii.gz", message)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [10_000, 60_000])
def test_a_picture_that_declares_a_huge_frame(side, tmp_path):
    Image.fromarray(FRAMES[0]).save(path := tmp_path / "a.gif")
    path.write_bytes(path.read_bytes().replace(struct.pack("<HH", 64, 48), struct.pack("<HH", side, side)))
    assert_refused(usjax.load_cine, path, LIMIT)


def test_frames_are_counted_before_any_is_decoded(tmp_path, monkeypatch):
    first, *rest = map(Image.fromarray, FRAMES)
    for name in "a.gif", "a.tif":
        first.save(tmp_path / name, append_images=rest)
    write_video(tmp_path / "a.mp4", FRAMES)
    monkeypatch.setattr(cines, "MAX_CINE_PIXELS", FRAMES[:2].size)
    for path in tmp_path.iterdir():
        assert_refused(usjax.load_cine, path, f"has 11 frames of 48 × 64, {LIMIT}")


def test_a_cine_or_a_table_cannot_name_a_file_or_a_program(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_video(tmp_path / "a.mp4", FRAMES)
    for text in "ffconcat version 1.0\nfile a.mp4\n", "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\na.mp4\n":
        (tmp_path / "list.m3u8").write_text(text + "#EXT-X-ENDLIST\n")
        assert_refused(usjax.load_cine, "list.m3u8", "is not DICOM, a video")

    (folder := tmp_path / "folder").mkdir()
    monkeypatch.setattr(EpsImagePlugin, "Ghostscript", lambda *_: pytest.fail("ran Ghostscript"))
    Image.fromarray(FRAMES[0]).save(folder / "0.png", "EPS")
    assert_refused(usjax.load_cine, folder, "0.png: is damaged, or is none of")
    (folder / "labels.csv").write_text("cine,frame,row,column,size,label\n../a.mp4,0,9,9,12,1")
    assert_refused(lambda source: Cines(source=source).files(), "folder", "not in folder")


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs pipes and devices")
def test_what_never_ends(tmp_path, monkeypatch):
    os.mkfifo(tmp_path / "0.png")
    for read in usjax.load, usjax.load_cine, load_patches, lambda path: usjax.load_cine(path.parent):
        assert_refused(read, tmp_path / "0.png", "not a regular file")
    monkeypatch.setattr(streams, "MAX_TEXT_BYTES", 2**10)
    assert_refused(load_points, "/dev/zero", "not a regular file")
    assert_refused(lambda path: usjax.load(FIXTURES / "one-wave.uff", describe=path), "/dev/zero", LIMIT)
