import av
import h5py
import numpy as np
import pytest
from PIL import Image

import usjax
from tests.tracking.scenes import NODES, moving, region, screen, shifted_iq, write_dicom
from usjax.cli import main
from usjax.io.locations import local_copy
from usjax.tracking import sector
from usjax.workflows.tracking import OUTPUTS


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save_points(name, points, header="row,column"):
    np.savetxt(name, points, delimiter=",", header=header, comments="")


def test_a_scanners_cine_is_tracked_and_the_patient_stays_out(tmp_path, capsys, monkeypatch):
    searches, fit_shape = [], sector.fit_shape
    monkeypatch.setattr(sector, "fit_shape", lambda *given: searches.append(1) or fit_shape(*given))
    frames, _, written = screen()
    private = {"PatientName": "Roe^Jane", "PatientID": "Roe1961", "InstitutionName": "St Roe"}
    write_dicom(
        "Roe.dcm", frames, regions=[region((20, 30, 290, 370), (0.02, 0.04))], FrameTime=25, **private
    )
    main(["track", "Roe.dcm", "--out", "out", "--count", "30"])
    assert "Roe" not in capsys.readouterr().out and len(searches) == 1
    for name in OUTPUTS:
        content = (tmp_path / "out" / name).read_bytes()
        assert not any(text.encode() in content for text in [*private.values(), "Roe.dcm"])
    table = np.genfromtxt("out/tracks.csv", delimiter=",", names=True)
    assert len(table) == 8 * 30
    assert np.median(table["velocity_row_m_per_s"]) == pytest.approx(-2 * 0.2e-3 / 0.025, rel=0.02)
    assert not written[table["row"][:30].astype(int), table["column"][:30].astype(int)].any()
    with av.open("out/overlay.mp4") as movie:
        pictures = [frame.to_image() for frame in movie.decode(video=0)]
    assert len(pictures) == 8
    assert pictures[0].height / pictures[0].width == pytest.approx(300 * 0.2 / (400 * 0.4), rel=0.01)
    for picture in pictures:  # Writing is white, and no node is.
        assert np.asarray(picture.resize((400, 300))).min(axis=-1)[written].max() < 100


@pytest.mark.parametrize("contour", ["wall.csv", "wall.png"])
def test_strain_along_a_contour_from_a_chosen_frame(contour, tmp_path):
    frames, truth = moving()
    write_dicom("a.dcm", np.concatenate([frames[-2:], frames]))
    save_points("nodes.csv", NODES)
    save_points("wall.csv", [[80, 40], [80, 80], [80, 120]], "X,Y")
    labels = np.zeros(frames.shape[1:], np.uint8)
    labels[35:125, 76:85], labels[35:125, 85:120] = 2, 1
    Image.fromarray(labels).save("wall.png")
    url = tmp_path.as_uri()
    points = f"--nodes {url}/nodes.csv --contour {url}/{contour} --label 2"
    main(f"track {url}/a.dcm -o {url}/out --frames 2: {points}".split())
    strain = np.genfromtxt("out/strain.csv", delimiter=",", names=True)
    assert strain["frame"].tolist() == list(range(2, 12))
    for name in "global_longitudinal", "segment_3", "least_principal":
        np.testing.assert_allclose(strain[name], np.linspace(0, -0.15, 10), atol=0.01)
    with h5py.File("out/tracks.h5") as file:
        assert abs(file["positions"][:] - truth(NODES)).mean() < 0.1
        assert (file.attrs["version"], file["velocity"].attrs["unit"]) == (1, "px/frame")


def test_old_results_outlive_a_full_disk_or_ctrl_c(tmp_path, capfd, monkeypatch):
    def contents():
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    resource = pytest.importorskip("resource")
    write_dicom("a.dcm", moving(3)[0])
    save_points("nodes.csv", NODES)
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "tracks.h5").write_text("old")
    command = ["track", "a.dcm", "-o", "out", "--nodes", "nodes.csv"]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, limits[1]))
    try:
        with pytest.raises(SystemExit):
            main(command)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert capfd.readouterr().err == "usjax: out/curves.png: cannot be written: file too large\n"
    monkeypatch.setattr("usjax.plots.tracks.save_curves", interrupt)
    with pytest.raises(SystemExit, match="130"):
        main(command)
    assert contents() == {"tracks.h5": b"old"}


def test_beamformed_images_are_tracked_by_phase(bucket):
    images = shifted_iq(0.02, 8)
    grid = usjax.Grid(np.arange(96) * 75e-6, 0.01 + np.arange(320) * 300e-6 / 8)
    with usjax.io.writing_images(bucket / "rf.h5", grid, times=np.array([0, 1e-3])) as write:
        write(image=images.real, envelope=abs(images))
    main(["track", f"{bucket}/rf.h5", "--out", f"{bucket}/out", "--count", "30"])
    with h5py.File(local_copy(bucket / "out" / "tracks.h5")) as file:
        np.testing.assert_allclose(file["displacement"][1, :, 0], 0.02 * 300e-6, rtol=0.05)


def test_polar_and_too_coarse_images_load_as_bmode():
    images = shifted_iq(0.02, 2)
    depths = 0.01 + np.arange(80) * 150e-6
    for grid in (
        usjax.Grid(np.arange(96) * 75e-6, depths),
        usjax.PolarGrid(np.linspace(-0.5, 0.5, 96), depths),
    ):
        with usjax.io.writing_images("rf.h5", grid) as write:
            write(image=images.real, envelope=abs(images))
        cine = usjax.load_cine("rf.h5")
        assert (cine.frames.dtype, len(cine.frames)) == (np.uint8, 2)
        assert cine.spacing[0] == pytest.approx(150e-6 if isinstance(grid, usjax.Grid) else 300e-6, rel=0.05)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("cut.dcm", "cut.dcm: is cut short"),
        ("one.dcm", "one.dcm: gives only one frame"),
        ("notes.txt", "notes.txt: is not DICOM"),
        ("missing.mp4", "missing.mp4: no such file"),
        ("blank.dcm", "blank.dcm: "),
        ("a.dcm --frames 40:", "a.dcm: has frames 0 to 2"),
        ("a.dcm --contour far.csv", "far.csv: the point at row 900"),
        ("a.dcm --nodes notes.txt", "notes.txt: must start with the header"),
        ("a.dcm --mask one.dcm", "one.dcm: has shape"),
        ("a.dcm --pixel-mm 0.0003 0.0003", "a.dcm: the pixel size (--pixel-mm) of 0.0003 cannot be right"),
        ("coarse.dcm", "coarse.dcm: the pixel size (--pixel-mm) of 300 cannot be right"),
        ("a.dcm --mask out", "out is an input"),
        ("a.dcm --frame-rate nan", "must be positive"),
    ],
)
def test_bad_input_gets_one_line_and_no_output(tmp_path, capfd, arguments, message):
    frames = moving(3)[0]
    for name, pixels in ("a", frames), ("one", frames[0, :50]), ("blank", 0 * frames):
        write_dicom(f"{name}.dcm", pixels)
    write_dicom("coarse.dcm", frames, PixelSpacing=[300, 300])
    (tmp_path / "cut.dcm").write_bytes((tmp_path / "a.dcm").read_bytes()[:-5000])
    (tmp_path / "notes.txt").write_text("Nothing to see.\n")
    save_points("far.csv", [[900, 2], [3, 4]])
    with pytest.raises(SystemExit):
        main(f"track {arguments} --out out".split())
    (line,) = capfd.readouterr().err.splitlines()
    assert message in line
    assert not (tmp_path / "out").exists()
