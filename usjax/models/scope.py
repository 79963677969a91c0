"""The acquisitions that an enhancer was trained for."""

from typing import NamedTuple, TypeAlias

import numpy as np

from usjax.acquisition import Acquisition

Span: TypeAlias = tuple[float, float]
_WORDS = {
    "pitch": "a pitch of {} wavelengths",
    "elements": "{} elements",
    "frequency": "{} MHz",
    "steering": "steering by {}°",
    "waves": "{} waves at once",
}


class Scope(NamedTuple):
    """The range of each trait: pitch in wavelengths, frequency in megahertz and steering in degrees."""

    pitch: Span
    elements: Span
    frequency: Span
    steering: Span
    waves: Span

    @classmethod
    def of(cls, acquisition: Acquisition) -> "Scope":
        """The scope that covers one acquisition of plane waves, and no more."""
        probe, angles = acquisition.probe, np.rad2deg(acquisition.angles)
        values = (
            probe.pitch / acquisition.wavelength,
            probe.elements,
            probe.center_frequency / 1e6,
            angles,
            len(angles),
        )
        return cls(*((float(np.min(each)), float(np.max(each))) for each in values))

    def exceeded_by(self, acquisition: Acquisition) -> dict[str, str]:
        """A sentence for each range that the acquisition lies outside, by more than 5% or by 1°."""
        faults = {}
        for name, (low, high), found in zip(self._fields, self, Scope.of(acquisition), strict=True):
            slack = {"steering": 1.0, "waves": 0.0}.get(name)
            least, most = (0.95 * low, 1.05 * high) if slack is None else (low - slack, high + slack)
            if outside := [value for value in found if not least <= value <= most]:
                trained = f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}"
                words = _WORDS[name].format(trained)
                faults[name] = f"the enhancer was trained for {words}, not {outside[0]:.3g}"
        return faults
