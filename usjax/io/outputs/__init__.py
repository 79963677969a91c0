"""Writing files, each of which appears whole or not at all."""

PICTURE_SUFFIXES = (".png", ".pdf", ".svg")
