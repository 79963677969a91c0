"""Pictures of images."""

from usjax.plots.pictures import draw_bmode, save_bmode

__all__ = ["draw_bmode", "save_bmode"]
