"""Parameters from a file and the user, with a record of where each came from."""

from collections.abc import Mapping
from typing import overload

import numpy as np

from usjax.geometry import Probe
from usjax.io.channels.contents import PER_TRANSMIT, Contents

_TABLES = ("sources", "foci", "origins", "delays", "apodizations", "receive_apertures")
"""The per-transmit values that have a row, rather than a number, for each."""


class Parameters:
    """An option comes before the file, and the file before a default.

    `transmits` are the indices of the chosen waves, to which every per-transmit value is cut.
    """

    def __init__(self, contents: Contents, options: Mapping[str, object], transmits: np.ndarray) -> None:
        self.contents, self.transmits = contents, transmits
        self.options = {name: value for name, value in options.items() if value is not None}
        self.notes = dict(contents.notes)
        self.provenance = {name: source for name, source in contents.provenance.items() if name in self.notes}

    def preset(self) -> Probe | None:
        """The probe that is named, if one is."""
        name = self._chosen("probe")
        return Probe.preset(str(name)) if name else None

    @overload
    def number(self, name: str, default: float, source: str = ...) -> float: ...
    @overload
    def number(self, name: str, default: float | None = ..., source: str = ...) -> float | None: ...
    def number(self, name: str, default: float | None = None, source: str = "default") -> float | None:
        """`source` says where the default comes from."""
        if (value := self._chosen(name)) is not None:
            return _one_number(name, value)
        if default is not None:
            self.provenance[name] = source
        return default

    def array(self, name: str) -> np.ndarray | None:
        return None if (value := self._chosen(name)) is None else self._shaped(name, value)

    def per_transmit(self, name: str, default: float) -> np.ndarray:
        """A number for each chosen transmit."""
        if (values := self.array(name)) is not None:
            return values
        self.provenance[name] = "default"
        return np.full(len(self.transmits), default)

    def stated(self) -> "Parameters":
        """The file's own values, whatever the options say."""
        return Parameters(self.contents, {}, self.transmits)

    def _chosen(self, name: str) -> object:
        if name in self.options:
            self.provenance[name] = "option"
            return self.options[name]
        if (value := getattr(self.contents, name)) is not None:
            self.provenance[name] = self.contents.provenance.get(name, "file")
        return value

    def _shaped(self, name: str, value: object) -> np.ndarray:
        array = _real(name, value)
        return self._per_transmit(name, array) if name in PER_TRANSMIT else np.atleast_1d(array)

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


def _real(name: str, value: object) -> np.ndarray:
    """Without the axes of length one in which files wrap numbers and vectors."""
    array = np.asarray(value)
    if array.dtype.kind not in "biuf" or not array.size:
        raise TypeError(f"{name} must be real numbers")
    return np.squeeze(array.astype(np.float64))


def _one_number(name: str, value: object) -> float:
    """A file may repeat it for each transmit."""
    if len(values := np.unique(_real(name, value))) != 1:
        raise ValueError(f"{name} must be one number, but has {len(values)} different values")
    return values.item()
