"""Pictures and movies of images."""

from usjax.plots.movies import writing_movie
from usjax.plots.pictures import draw_bmode, save_bmode

__all__ = ["draw_bmode", "save_bmode", "writing_movie"]
