"""Speckle tracking and strain."""

from usjax.tracking.sector import find_sector
from usjax.tracking.tracks import Tracks, track

__all__ = ["Tracks", "find_sector", "track"]
