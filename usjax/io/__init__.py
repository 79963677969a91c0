"""Reading and writing files. Each format's conventions become ours here, once."""

from usjax.io.atomic import replacing
from usjax.io.errors import FileError, concerning, reading
from usjax.io.hdf5 import save, writing_images
from usjax.io.loading import load
from usjax.io.recording import Channels, Recording

__all__ = [
    "Channels",
    "FileError",
    "Recording",
    "concerning",
    "load",
    "reading",
    "replacing",
    "save",
    "writing_images",
]
