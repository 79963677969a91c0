"""Points that a user has drawn on a frame: typed, or exported from ImageJ or napari."""
