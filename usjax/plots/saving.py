"""Figures as PNG, PDF or SVG."""

import io
import unicodedata
import warnings

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from usjax.io.errors import FileError, PathLike
from usjax.io.locations import locate
from usjax.io.outputs import PICTURE_SUFFIXES
from usjax.io.outputs.atomic import replacing

PRINT_DPI = 300
"""Of the images within a PDF or an SVG."""


def save_figure(path: PathLike, figure: Figure, *, cropped: bool = False) -> None:
    """Write `figure` in the format that the name asks for. `cropped` cuts off its blank margins."""
    if (suffix := locate(path).suffix.lower()) not in PICTURE_SUFFIXES:
        raise FileError(path, f"a picture's name must end in one of {', '.join(PICTURE_SUFFIXES)}")
    with replacing(path) as (draft,):
        draft.write_bytes(_encoded(figure, suffix[1:], cropped))


def as_png(figure: Figure) -> bytes:
    return _encoded(figure, "png", cropped=False)


def drawable(text: str) -> str:
    """Without the control characters and undecoded bytes that a file's name may hold, and XML may not."""
    return "".join(
        " " if unicodedata.category(each) in ("Cc", "Cs", "Cn") and each != "\n" else each for each in text
    )


def _encoded(figure: Figure, kind: str, cropped: bool) -> bytes:
    for text in figure.findobj(Text):
        text.set_text(drawable(text.get_text()))
    # Text stays text, to be searched and edited. Journals refuse Matplotlib's default Type 3 fonts.
    as_text = matplotlib.rc_context({"svg.fonttype": "none", "pdf.fonttype": 42})
    with io.BytesIO() as file, warnings.catch_warnings(), as_text:
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
        dpi = figure.dpi if kind == "png" else PRINT_DPI
        figure.savefig(file, format=kind, dpi=dpi, bbox_inches="tight" if cropped else None)
        return file.getvalue()
