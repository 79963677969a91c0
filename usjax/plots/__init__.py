"""Pictures and movies of images."""

from usjax.plots.flow import save_flow, writing_flow_movie
from usjax.plots.movies import writing_movie
from usjax.plots.pictures import draw_bmode, save_bmode

__all__ = ["draw_bmode", "save_bmode", "save_flow", "writing_flow_movie", "writing_movie"]
