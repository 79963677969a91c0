"""Figures as PNG."""

import io
import warnings
from typing import Any

from matplotlib.figure import Figure


def as_png(figure: Figure, **options: Any) -> bytes:
    with io.BytesIO() as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A name in a script that the font lacks.
        figure.savefig(file, format="png", **options)
        return file.getvalue()
