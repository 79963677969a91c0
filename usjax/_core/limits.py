"""The largest sizes that we take. Each is checked against what is declared, before anything is allocated."""

MAX_PIXELS = 2**26
"""In a grid, or in one frame of a cine."""
MAX_CINE_PIXELS = 2**31
MAX_FRAMES = 10**7
MAX_COUNT = 2**13
"""Transmits, or elements."""
MAX_SAMPLES = 2**29
"""In one frame of channel data."""
MAX_WAVELENGTHS = 2**18
"""Across a probe, or down a record."""
MAX_PARAMETER_VALUES = 2**24
"""In any other array."""
MAX_ENTRIES = 2**22
"""In a cell or struct array."""
MAX_UNPACKED_BYTES = 2**34
"""Of compressed arrays, which go to the temporary folder."""
MAX_HELD_BYTES = 2**30
"""Of anything that must be unpacked in memory at once."""
MAX_TEXT_BYTES = 2**26
MAX_NODES = 10**5
MAX_BLOCK = 255
"""Pixels, in block matching's window and in its search."""
MAX_BINS = 2**12
