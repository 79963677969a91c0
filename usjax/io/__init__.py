"""Reading and writing files. Each format's conventions become ours here, once."""

from usjax.io.atomic import replacing
from usjax.io.errors import FileError, concerning, reading
from usjax.io.hdf5 import save, writing_images
from usjax.io.images import Images, load_images
from usjax.io.loading import load
from usjax.io.readers import UnknownLayoutError
from usjax.io.recording import Channels, Recording
from usjax.io.survey import draft_descriptor
from usjax.io.uff_images import writing_uff

__all__ = [
    "Channels",
    "FileError",
    "Images",
    "Recording",
    "UnknownLayoutError",
    "concerning",
    "draft_descriptor",
    "load",
    "load_images",
    "reading",
    "replacing",
    "save",
    "writing_images",
    "writing_uff",
]
