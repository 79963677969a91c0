"""How channel data was recorded, and whether given data fits that."""

import dataclasses
import math
from typing import Any

import jax.numpy as jnp
from jaxtyping import Float

from usjax._core.arguments import ArrayInput, Number, check_array, instance, static_number
from usjax._core.pytree import Flags, is_concrete, namespace, pytree, static, store
from usjax._core.units import FREQUENCY, SPEED, TIME, Values, flags
from usjax.geometry import PlaneWaves, Probe, Transmits
from usjax.geometry.transmits import Answer, Choice


@pytree
class Acquisition:
    """How `(..., transmit, element, sample)` channel data was recorded: the probe, waves and sampling.

    Attributes:
        probe: The array that receives.
        transmits: The waves sent, in the order of the data.
        sampling_frequency: In hertz.
        start_time: When the first sample was taken, in seconds: one number, or one for each transmit.
            Time runs from the moment that the pulse's peak crosses the origin.
        sound_speed: In metres per second.
        demodulation_frequency: For IQ data, the `f` of `analytic(t) · exp(−2πi f t)`. None for real data.
        receive_apertures: `(transmit, element)` booleans, True where that element received after that
            transmit. None if all did. The data still has every element, and the others' samples are ignored.
    """

    probe: Probe
    transmits: Transmits
    sampling_frequency: float = static()
    start_time: Float[Values, "*transmit"]
    sound_speed: Float[Values, ""]
    demodulation_frequency: float | None = static()
    receive_apertures: Flags[Values | None] = Flags()

    def __init__(
        self,
        probe: Any,
        transmits: Any,
        sampling_frequency: Number,
        start_time: ArrayInput = 0.0,
        sound_speed: Number = 1540.0,
        demodulation_frequency: Number | None = None,
        receive_apertures: ArrayInput | None = None,
    ) -> None:
        instance("probe", probe, Probe, 'a Probe, such as Probe.preset("L7-4")')
        instance("transmits", transmits, Transmits, "waves such as PlaneWaves(angles)")
        start_time = TIME.array("start_time", start_time)
        if start_time.shape not in {(), (len(transmits),)}:
            raise ValueError(
                f"start_time must be one number or one for each of the {len(transmits)} transmits, "
                f"but has shape {start_time.shape}"
            )
        if demodulation_frequency is not None:
            demodulation_frequency = static_number("demodulation_frequency", demodulation_frequency)
        if demodulation_frequency:  # 0 stands for an analytic signal.
            FREQUENCY.number("demodulation_frequency", demodulation_frequency)
        if receive_apertures is not None:
            listened = flags("receive_apertures", receive_apertures, (len(transmits), probe.elements))
            receive_apertures = None if is_concrete(listened) and listened.all() else listened
        store(
            self,
            probe=probe,
            transmits=transmits,
            sampling_frequency=FREQUENCY.number("sampling_frequency", sampling_frequency),
            start_time=start_time,
            sound_speed=SPEED.array("sound_speed", sound_speed, ()),
            demodulation_frequency=demodulation_frequency,
            receive_apertures=receive_apertures,
        )

    def replace(self, **changes: Any) -> "Acquisition":
        """A copy with some fields changed."""
        return dataclasses.replace(self, **changes)

    def select(self, transmits: Choice) -> "Acquisition":
        """The acquisition of some of the transmits: an index, a list of them or a slice."""
        chosen = self.transmits.indices(transmits)
        start_time = self.start_time[chosen] if self.start_time.ndim else self.start_time
        listened = None if self.receive_apertures is None else self.receive_apertures[chosen]
        return self.replace(
            transmits=self.transmits[chosen], start_time=start_time, receive_apertures=listened
        )

    @property
    def angles(self) -> Float[Values, " transmit"]:
        """The plane waves' steering angles, in radians. Raises `ValueError` for waves of another kind."""
        if not isinstance(self.transmits, PlaneWaves):
            raise ValueError(f"only plane waves have angles, and these are {type(self.transmits).__name__}")
        return self.transmits.angles

    @property
    def aperture_follows_beam(self) -> Answer:
        """Whether an F-number's window turns with the beam, as it does when a flat array sweeps a sector.

        For plane waves on an array that is not phased, it is Python's `False` even under `jit`.
        """
        fans_out = self.transmits.fans_out(self.probe)
        return (
            fans_out is not False
            and fans_out & (namespace(self.probe).abs(self.probe.normals[:, 0]) < 0.025).all()
        )

    @property
    def wavelength(self) -> Any:
        """The wavelength at the centre frequency, in metres."""
        return self.sound_speed / self.probe.center_frequency

    @property
    def carrier(self) -> float:
        """The frequency that the samples have been mixed down by, in hertz: 0 for real data."""
        return self.demodulation_frequency or 0.0

    @property
    def start_times(self) -> Float[Values, " transmit"]:
        """The start time of each transmit."""
        return namespace(self.start_time).broadcast_to(self.start_time, (len(self.transmits),))

    @property
    def band(self) -> tuple[float, float]:
        """The lowest and highest frequency that the samples represent, in hertz.

        For real data it is the Nyquist zone that holds the centre frequency, which covers band-pass
        sampling. For IQ data it surrounds the demodulation frequency.
        """
        half = self.sampling_frequency / 2
        if self.demodulation_frequency is None:
            zone = math.ceil(self.probe.center_frequency / half) - 1
            return zone * half, (zone + 1) * half
        center = self.demodulation_frequency or self.probe.center_frequency
        return max(center - half, 0.0), center + half


def check_acquisition(acquisition: object) -> None:
    instance("acquisition", acquisition, Acquisition, "a usjax.Acquisition, such as recording.acquisition")


def check_traces(channels: ArrayInput, acquisition: Any) -> Any:
    """`(..., sample)` data, once it is real or complex as the acquisition says."""
    check_acquisition(acquisition)
    channels = check_array("channels", channels, "sample")
    is_iq = jnp.issubdtype(channels.dtype, jnp.complexfloating)
    if is_iq and acquisition.demodulation_frequency is None:
        raise ValueError(
            "complex channels are IQ data: give the acquisition their demodulation_frequency "
            "(0 for an analytic signal)"
        )
    if not is_iq and acquisition.demodulation_frequency is not None:
        raise ValueError("real channels are RF data: set the acquisition's demodulation_frequency to None")
    return channels


def check_channels(channels: ArrayInput, acquisition: Any) -> Any:
    """`(..., transmit, element, sample)` data, once its shape and kind agree with the acquisition."""
    channels = check_traces(channels, acquisition)
    wanted = len(acquisition.transmits), acquisition.probe.elements
    if channels.shape[-3:-1] != wanted:
        raise ValueError(
            f"channels must have shape (..., transmit={wanted[0]}, element={wanted[1]}, sample) for this "
            f"acquisition, but has shape {channels.shape}. Transpose it, or add an axis for a single transmit"
        )
    return channels
