"""The filters and the receive apodization that commands and datasets apply to a recording."""

import dataclasses

import jax
import numpy as np
from jaxtyping import Num

from usjax.acquisition import Acquisition
from usjax.signal import bandpass, time_gain


@dataclasses.dataclass(frozen=True)
class Processing:
    """By default nothing is filtered, and the apodization is the elements' directivity.

    Attributes:
        band: The `(low, high)` frequencies to keep, in hertz.
        tgc: The attenuation that time-gain compensation undoes, in dB/(cm·MHz).
        f_number, window: As in `usjax.beamform`.
    """

    band: tuple[float, float] | None = None
    tgc: float | None = None
    f_number: float | None = None
    window: str = "tukey"

    def for_simulations(self) -> "Processing":
        """Without the time-gain compensation, which is for the recorded tissue's attenuation."""
        return dataclasses.replace(self, tgc=None)

    def filtered(
        self, channels: Num[np.ndarray | jax.Array, "*trace sample"], acquisition: Acquisition
    ) -> Num[np.ndarray | jax.Array, "*trace sample"]:
        if self.band:
            channels = bandpass(channels, acquisition, self.band)
        return time_gain(channels, acquisition, self.tgc) if self.tgc else channels


PLAIN = Processing()
