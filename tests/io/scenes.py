"""The echoes of one off-axis point in closed form. This module shares no code with usjax."""

import dataclasses

import numpy as np

SPEED, FREQUENCY, PITCH, WIDTH, RADIUS = 1500.0, 4e6, 0.25e-3, 0.225e-3, 20e-3
WAVELENGTH = SPEED / FREQUENCY
POINT = np.array([2.1e-3, 12e-3])
RATES = {"rf": 4 * FREQUENCY, "iq": FREQUENCY, "bandpass": 4 / 3 * FREQUENCY}
DURATION = 12e-6
START = 11.07e-6
"""Not a whole number of periods, so that a wrong IQ phase shows."""


@dataclasses.dataclass(frozen=True)
class Scene:
    wave: str = "plane"
    signal: str = "rf"
    array: str = "linear"
    elements: int = 32
    angles: tuple = (-0.11, 0.04, 0.19)

    def __str__(self):
        return f"{self.array}-{self.wave}-{self.signal}"

    @property
    def rate(self):
        return RATES[self.signal]

    @property
    def positions(self):
        arc = (np.arange(self.elements) - (self.elements - 1) / 2) * PITCH
        if self.array == "linear":
            return np.stack([arc, 0 * arc], axis=1)
        return RADIUS * np.stack([np.sin(arc / RADIUS), np.cos(arc / RADIUS) - 1], axis=1)

    @property
    def centres(self):
        """The source or focus of each spherical wave."""
        return {
            "diverging": np.array([[-3e-3, -9e-3], [1e-3, -8e-3], [2e-3, -7e-3]]),
            "focused": np.array([[1e-3, 7e-3], [1.2e-3, 7e-3], [1.5e-3, 7e-3]]),
            "single": self.positions[[2, 19, 30]],
        }[self.wave]

    def passes(self, points):
        """When each wave passes each point, in seconds after it passes the origin."""
        if self.wave == "plane":
            return np.stack([np.sin(self.angles), np.cos(self.angles)], axis=1) @ points.T / SPEED
        distances = np.linalg.norm(points[None] - self.centres[:, None], axis=2)
        to_origin = np.linalg.norm(self.centres, axis=1, keepdims=True)
        if self.wave == "focused":
            return (to_origin + np.sign(points[:, 1] - self.centres[:, 1:]) * distances) / SPEED
        return (distances - to_origin) / SPEED

    @property
    def lead(self):
        """How long before each wave passes the origin its first element fires."""
        return -self.passes(self.positions).min(axis=1)

    @property
    def delays(self):
        """From the first firing. NaN where an element stays silent."""
        delays = self.passes(self.positions) + self.lead[:, None]
        return np.where(delays > 0, np.nan, 0) if self.wave == "single" else delays

    def analytic(self, times):
        """`(transmit, element, sample)` at `(transmit, sample)` times since the waves passed the origin."""
        echoes = self.passes(POINT[None]) + np.linalg.norm(POINT - self.positions, axis=1) / SPEED
        periods = FREQUENCY * (times[:, None] - echoes[..., None])
        return np.exp(-((periods / 2.2) ** 2) + 2j * np.pi * periods) * (np.abs(periods) < 7)

    def record(self, clock_lead, *, start=START, phase_zero=0.0):
        """Samples from `start`, on a clock that reads `clock_lead` as each wave passes the origin.

        IQ phase is counted from when that clock reads `phase_zero`.
        """
        clock = start + np.arange(round(DURATION * self.rate)) / self.rate
        signal = self.analytic(clock[None] - np.broadcast_to(clock_lead, self.lead.shape)[:, None])
        if self.signal == "iq":
            return (signal * np.exp(-2j * np.pi * FREQUENCY * (clock - phase_zero))).astype(np.complex64)
        return signal.real.astype(np.float32)


PLANE = [Scene(signal=signal) for signal in RATES]
SPHERICAL = [Scene("diverging", "rf", "convex"), Scene("focused", "iq"), Scene("single", "rf")]
EVERY_GEOMETRY = [
    Scene(wave, signal, array)
    for wave, signal in [("plane", "rf"), ("diverging", "rf"), ("focused", "iq"), ("single", "rf")]
    for array in ("linear", "convex")
] + PLANE[1:]
