"""Parameters from a file and the user, with a record of where each came from."""

from typing import Any

import numpy as np

from usjax.io.channels.contents import PER_TRANSMIT, Contents

_TABLES = ("sources", "foci", "origins", "delays", "apodizations", "receive_apertures")
"""The per-transmit values that have a row, rather than a number, for each."""


class Parameters:
    """An option comes before the file, and the file before a default.

    `transmits` are the indices of the chosen waves, to which every per-transmit value is cut.
    """

    def __init__(self, contents: Contents, options: dict[str, Any], transmits: np.ndarray) -> None:
        self.contents, self.transmits = contents, transmits
        self.options = {name: value for name, value in options.items() if value is not None}
        self.provenance: dict[str, str] = {}

    def get(self, name: str, default: object = None, source: str = "default") -> Any:
        if name in self.options:
            self.provenance[name] = "option"
            return self._shaped(name, self.options[name])
        if (value := self.stated(name)) is not None:
            self.provenance[name] = self.contents.provenance.get(name, "file")
            return value
        if default is not None:
            self.provenance[name] = source
        return default

    def stated(self, name: str) -> Any:
        """The file's own value, whatever the options say."""
        value = getattr(self.contents, name)
        return None if value is None else self._shaped(name, value)

    def _shaped(self, name: str, value: object) -> str | float | np.ndarray:
        """Files wrap numbers and vectors in axes of length one, and repeat a number for each transmit."""
        if isinstance(value, str):
            return value
        array = np.asarray(value)
        if array.dtype.kind not in "biuf" or not array.size:
            raise TypeError(f"{name} must be real numbers")
        array = np.squeeze(array.astype(np.float64))
        if name in PER_TRANSMIT:
            return self._per_transmit(name, array)
        if name in ("positions", "normals", "times"):
            return np.atleast_1d(array)
        if len(np.unique(array)) != 1:
            raise ValueError(f"{name} must be one number, but has {len(np.unique(array))} different values")
        return array.flat[0].item()

    def _per_transmit(self, name: str, array: np.ndarray) -> np.ndarray:
        count = self.contents.channels.shape[1]
        if name in _TABLES:
            array = np.atleast_2d(array)
            array = array.T if len(array) != count and array.shape[-1] == count else array
        elif array.ndim == 0 and name != "angles":
            array = np.full(count, array)
        array = np.atleast_1d(array)
        if len(array) != count or array.ndim != 1 + (name in _TABLES):
            raise ValueError(f"the data has {count} transmits, but {name} has shape {array.shape}")
        return array[self.transmits]
