from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import usjax

GRID = usjax.Grid(np.linspace(-2e-3, 2e-3, 40), np.linspace(10e-3, 14e-3, 128))
_X, _Z = np.meshgrid(GRID.x, GRID.z - 12e-3)
ANALYTIC = np.exp(-(_X**2 + _Z**2) / 0.5e-3**2 + 2j * np.pi * _Z / 0.15e-3)


def test_the_suffix_decides_the_format(tmp_path):
    for name, start in {"a.pdf": b"%PDF-", "a.SVG": b"<?xml", "a.png": b"\x89PNG"}.items():
        usjax.plots.save_bmode(tmp_path / name, {"Title": ANALYTIC}, GRID)
        assert (tmp_path / name).read_bytes().startswith(start)
    assert b"/Type3" not in (tmp_path / "a.pdf").read_bytes()
    for name in ("b.jpg", "b"):
        with pytest.raises(usjax.io.FileError, match=rf"{name}: .* must end in one of \.png, \.pdf, \.svg"):
            usjax.plots.save_bmode(tmp_path / name, {"Title": ANALYTIC}, GRID)
    assert len(list(tmp_path.iterdir())) == 3


@pytest.mark.filterwarnings("error")
def test_a_title_stays_text(tmp_path):
    title = r"<script>$\frac$ & 心臓</script>"
    usjax.plots.save_bmode(tmp_path / "a.svg", {f"{title}\x1b\udcff": ANALYTIC}, GRID)
    elements = list(ElementTree.parse(tmp_path / "a.svg").iter())
    assert title in [(each.text or "").strip() for each in elements if each.tag.endswith("}text")]
    assert not any(each.tag.endswith("script") for each in elements)


def test_rf_is_drawn_by_its_envelope(tmp_path):
    def picture(image):
        usjax.plots.save_bmode(tmp_path / "a.png", {"": image}, GRID, dynamic_range=40)
        return np.asarray(Image.open(tmp_path / "a.png").convert("L"), float)

    right = picture(abs(ANALYTIC))
    assert np.abs(picture(ANALYTIC.real) - right).max() <= 2
    assert np.abs(picture(abs(ANALYTIC) - 1e-4) - right).max() <= 2  # As interpolation leaves an envelope.
    with usjax.plots.writing_movie(tmp_path / "a.gif", GRID, dynamic_range=40) as write:
        write(np.stack([abs(ANALYTIC), ANALYTIC.real, 0 * ANALYTIC.real]))
    movie = Image.open(tmp_path / "a.gif")
    frames = [movie.seek(index) or np.asarray(movie.convert("L"), float) for index in range(3)]
    assert np.abs(frames[1] - frames[0]).max() <= 2 < np.abs(frames[2] - frames[0]).max()


@pytest.mark.parametrize(
    ("image", "message"), [(-1 - abs(ANALYTIC), "as if in dB"), (ANALYTIC.T, r"shape \(128, 40\), not")]
)
def test_what_is_no_image_on_the_grid_is_refused(image, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        usjax.plots.save_bmode(tmp_path / "a.png", {"": image}, GRID)
