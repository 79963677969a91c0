"""Tiles from random linear arrays, scenes and physics: the shipped enhancer's data.

Lengths are in wavelengths of the centre frequency that the probe states. Its echoes lie about `tuning` times
that frequency, so the simulator's lengths are `tuning` times these.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from usjax.beamforming.aperture import Aperture
from usjax.geometry import Points
from usjax.models.view import View
from usjax.pairs import migrating
from usjax.pairs.levels import SPECKLE, apodization_at, as_stored, speckle_level
from usjax.pairs.migrating import RATE, TANGENTS, Receiver
from usjax.pairs.tiles import FAN, MOST_WAVES, PIXEL, Example, insonified_share
from usjax.simulation.rf.any_array import Capacity, channels_of
from usjax.simulation.rf.conditions import Conditions, random_conditions
from usjax.simulation.rf.draws import log_uniform
from usjax.simulation.rf.scenes import paint_scene
from usjax.simulation.rf.tissue import Canvas

TILE = (1104, 414)
CAPACITY = Capacity()
INPUTS = (0, 2, 6, 16.4, 16.4, None)
"""Of each scene: single waves steered by at most so many degrees, and then a few waves.

Each puts the artefacts on other tissue, and costs a thirtieth of what a new scene does.
"""
_LEEWAY = 8
"""How far the tiles of one scene may differ in depth."""


class LinearArray(NamedTuple):
    elements: int
    pitch: float
    width: float

    @property
    def aperture(self) -> float:
        return self.elements * self.pitch

    @property
    def positions(self) -> Float[np.ndarray, " element"]:
        return self.pitch * (np.arange(self.elements) - (self.elements - 1) / 2)


def random_array(rng: np.random.Generator) -> LinearArray:
    """Of 64 to 256 elements, and from 70 to 260 λ long. Most are longer than a tile is wide."""
    pitch = rng.choice(
        [rng.uniform(0.5, 1.6), rng.uniform(0.4, 0.5), rng.uniform(1.6, 2)], p=[0.9, 0.04, 0.06]
    )
    counts = np.array([count for count in range(64, 257, 16) if 70 <= count * pitch <= 260])
    chances = np.minimum(counts * pitch / 130, 1) ** 2 * np.where(counts % 64, 1, 3)
    return LinearArray(
        int(rng.choice(counts, p=chances / chances.sum())), pitch, pitch * rng.uniform(0.75, 0.98)
    )


@dataclasses.dataclass(frozen=True)
class Scan:
    """How one scene is looked at.

    Attributes:
        tuning: The middle of the band that is sent, over the stated centre frequency.
        top: The least depth of its tiles.
        recorded: The depths between which the scanner records.
    """

    array: LinearArray
    tuning: float
    conditions: Conditions
    apodization: Aperture
    top: float
    recorded: tuple[float, float] = (0, math.inf)

    @property
    def bottom(self) -> float:
        return self.top + _LEEWAY + TILE[0] * PIXEL[0]

    @property
    def middle(self) -> float:
        return (self.top + self.bottom) / 2

    @property
    def reach(self) -> float:
        """How far its tiles extend to each side."""
        return max(self.array.aperture / 2 + 6, TILE[1] * PIXEL[1] / 2 + 2)

    @property
    def steepest(self) -> float:
        """The sine of an angle beyond those at which the elements see the tiles."""
        return min(math.sin(math.atan2(self.reach + self.array.aperture / 2, self.top)) + 0.12, 0.97)

    @property
    def times(self) -> Float[np.ndarray, " sample"]:
        return max(1.9 * self.top - 30, -4) + np.arange(CAPACITY.samples) / RATE


def random_scan(rng: np.random.Generator, array: LinearArray) -> Scan:
    tuning = rng.choice(
        [rng.uniform(0.9, 1.1), rng.uniform(0.68, 0.9), rng.uniform(1.1, 1.4)], p=[0.5, 0.27, 0.23]
    )
    top = rng.choice(
        [0, rng.uniform(0, 9), rng.uniform(9, 100), rng.uniform(100, 295)], p=[0.4, 0.32, 0.17, 0.11]
    )
    side = TILE[0] * PIXEL[0]
    sizes = tuning * array.pitch, tuning * array.width, tuning * (top + side)
    conditions = random_conditions(rng, array.elements, *sizes, highest=0.99 * RATE / 2 / tuning)
    window = str(rng.choice(["tukey", "hann", "rectangular"], p=[0.5, 0.25, 0.25]))
    f_number = log_uniform(rng, 0.75, 2.5 if rng.random() < 0.35 else 5)
    apodization = Aperture(f_number, window) if rng.random() < 0.3 else Aperture()
    first = top + log_uniform(rng, 3, 35) if rng.random() < 0.15 else 0
    last = top + side * rng.uniform(0.55, 1.1) if rng.random() < 0.15 else math.inf
    return Scan(array, tuning, conditions, apodization, top, (first, last))


def scene_tiles(rng: np.random.Generator, array: LinearArray) -> list[Example]:
    """A new scene's tile for each of `INPUTS`."""
    scan = random_scan(rng, array)
    # Grating lobes come from shallower than where they appear, and from beside the tile.
    side = max(scan.reach + 10, array.aperture / 2 + 25)
    corners = [[-side, max(0.7 * scan.top - 10, 0.5)], [side, scan.bottom + 6]]
    unit = 1e-4  # A canvas takes metres.
    paint_scene(canvas := Canvas(rng, Points(np.array(corners) * scan.tuning * unit), unit))
    return tiles_of(canvas.scatterers(), scan, rng)


def tiles_of(
    scatterers: Float[np.ndarray, "scatterer 3"], scan: Scan, rng: np.random.Generator
) -> list[Example]:
    """Inputs have electronic noise, and motion between their waves. Targets lack only those two."""
    array, tuning = scan.array, scan.tuning
    geometry = tuning * array.positions, FAN, tuning * scan.times, scan.steepest
    channels = channels_of(scatterers, scan.conditions, *geometry, CAPACITY)
    speckle = _speckle_level(scan)
    receiver = jax.device_put(receiver_of(scan, rng, speckle, channels.shape[1]))
    fan = np.stack(np.broadcast_arrays(np.arange(len(FAN)), FAN, 0, 0), axis=-1)
    compound, formed = migrating.image_spectrum(channels, receiver, fan), []
    for steering in INPUTS:
        shots = fan[_choose(rng, steering)]
        # Moving in depth by up to λ/30 between transmits delays the echoes by twice that.
        shots[:, 2] = (np.arange(len(shots)) - (len(shots) - 1) / 2) * rng.uniform(-1, 1) ** 3 / 15
        shots[:, 3] = (rng.random() > 1 / 3) * 10 ** (rng.triangular(-50, -25, 0) / 20)
        spectrum = migrating.image_spectrum(channels, receiver, shots, int(rng.integers(2**24)))
        room = 2 * scan.reach - TILE[1] * PIXEL[1]
        left = room * np.clip(rng.uniform(-0.15, 1.15), 0, 1) - scan.reach
        top = scan.top + _LEEWAY * rng.random() ** 2
        view = View(top, left, array.aperture, *array[1:], len(shots), shots[:, 1].mean(), shots[:, 1].std())
        images = [migrating.image_at(each, *_axes(view)) for each in (spectrum, compound)]
        formed.append((view, shots[:, 1], images))
    return [_example(scan, speckle, *each) for each in formed]


def _axes(view: View) -> list[Float[np.ndarray, " _"]]:
    corner = view.top, view.left
    return [
        np.asarray(at + size * np.arange(n), "f") for at, size, n in zip(corner, PIXEL, TILE, strict=True)
    ]


def _choose(rng: np.random.Generator, steering: float | None) -> np.ndarray:
    middle = len(FAN) // 2
    if steering is not None:
        return rng.choice(np.flatnonzero(np.abs(FAN) <= np.deg2rad(steering)), size=1)
    count = rng.choice([2, 3, 3, 3, 4, 5, 5, 7, MOST_WAVES])
    step = rng.integers(1, 2 * middle // (count - 1) + 1)
    return middle + step * np.arange(count) - step * (count - 1) // 2


def _example(scan: Scan, speckle: float, view: View, angles: np.ndarray, images: list[jax.Array]) -> Example:
    z, x = _axes(view)
    seen = ((z >= scan.recorded[0]) & (z <= scan.recorded[1]))[:, None]
    if scan.apodization.f_number:
        seen = seen & (np.abs(x)[None] - scan.array.positions[-1] <= z[:, None] * scan.apodization.half_width)
    gain = seen * np.float32(SPECKLE / speckle / len(angles))
    share = insonified_share(angles, FAN, scan.array.aperture, scan.conditions.width, z, x, scan.tuning)
    before, target = map(np.asarray, images)
    return {
        "input": as_stored(before * gain),
        "target": as_stored(target * gain * share),
        "view": view.array(),
    }


def _speckle_level(scan: Scan) -> float:
    conditions, x, depth = scan.conditions, scan.array.positions, scan.middle
    k, apodization = (
        np.linspace(*conditions.band, 128),
        apodization_at(scan.apodization, scan.array.width, x, depth),
    )
    echo = k, conditions.spectrum(k), conditions.time_gain - conditions.attenuation * k
    return speckle_level(
        *echo, scan.tuning * x, scan.tuning * depth, apodization, conditions.width, conditions.obliquity
    )


def receiver_of(scan: Scan, rng: np.random.Generator, speckle: float, elements: int) -> Receiver:
    """Its noise is as strong as `speckle` in one wave's image, halfway down. Half of probes ring.

    It is padded to so many `elements`.
    """
    array, conditions, times = scan.array, scan.conditions, scan.times
    depth, apodization = (
        scan.middle,
        apodization_at(scan.apodization, array.width, array.positions, scan.middle),
    )
    sent = migrating.frequencies(len(times)) / scan.tuning
    # Some noise comes before the receive filter, and some after it.
    band = np.maximum(conditions.response(1 + (sent - 1) / rng.uniform(1, 1.6)), log_uniform(rng, 0.01, 1))
    band /= np.sqrt(np.mean(band**2))
    noise = np.exp(conditions.time_gain * scan.tuning * (np.minimum(times, 2 * scan.bottom) - 2 * depth))
    noise *= speckle / np.linalg.norm(apodization)

    ringing = np.zeros((elements, len(times)), np.float32)
    if rng.random() < 0.5:
        ringing[: array.elements] = _ringing(scan, rng) * speckle * array.pitch / math.sqrt(depth)
    first, last = scan.recorded
    gate = np.clip(np.minimum(times - times[0], times[-1] - times) / 4, 0, 1)
    gate *= np.clip(times - 2 * first + (not first) * 4, 0, 1) * (times <= 2 * last)
    is_windowed, edge = bool(scan.apodization.f_number), scan.apodization.half_width
    return Receiver(
        np.pad(array.positions, (0, elements - array.elements)),
        gate,
        ringing,
        np.outer(np.arange(elements) < array.elements, noise.astype(np.float32)),
        band,
        scan.apodization.window_at(0.9999 * TANGENTS * edge) if is_windowed else np.zeros_like(TANGENTS),
        np.array([times[0], array.width, edge if is_windowed else 0, min(scan.steepest + 0.03, 1)]),
    )


def _ringing(scan: Scan, rng: np.random.Generator) -> Float[np.ndarray, "element sample"]:
    """The ring-down after each firing, and the lens's echoes: much the same in every channel."""
    times, elements = scan.tuning * scan.times, scan.array.elements
    shape = np.abs(scan.conditions.spectrum(np.fft.rfftfreq(len(times), scan.tuning / RATE)))
    white = np.fft.rfft(rng.standard_normal((9, len(times))))
    modes = np.fft.irfft(white * shape / np.sqrt(np.mean(shape**2)), len(times))
    mixing = rng.standard_normal((elements, len(modes))) * log_uniform(rng, 0.01, 0.3)
    mixing[:, 0] += 1
    envelope = np.exp(-np.abs(times) / log_uniform(rng, 1.5, 10)) * 10 ** (rng.uniform(10, 45) / 20)
    return mixing @ (modes * envelope[None])
