"""Tiles of one or a few plane waves and of the compound of many, for one given linear probe, with no maps.

The target is the compound as it would be under the input's transmit field: scaled, pixel by pixel, by how
many of the input's waves reach there over how many of its own. So it is in the input's units.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import scipy
from jaxtyping import Float, Num

from usjax.acquisition import Acquisition
from usjax.beamforming import beamform, plan
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.narrowing import narrowed
from usjax.beamforming.processing import PLAIN, Processing
from usjax.enhancement.requirements import MANY_WAVES
from usjax.geometry import Grid, PlaneWaves, Probe
from usjax.imaging import default_grid
from usjax.models.view import View
from usjax.pairs.levels import SPECKLE, apodization_at, as_stored, speckle_level
from usjax.simulation import Physics, random_physics, random_pulse
from usjax.simulation.rf.draws import generator
from usjax.simulation.rf.echoes import amplify
from usjax.simulation.rf.scanning import Field, record, scatter
from usjax.simulation.rf.scenes import paint_scene
from usjax.simulation.rf.tissue import Canvas

PIXEL = (1 / 8, 1 / 3)
TILE = (672, 252)
SIDE = TILE[0] * PIXEL[0]
"""Of a tile, in wavelengths."""
FAN = np.deg2rad(0.38) * np.arange(-43, 44)
"""The target's angles: the 87 of Viñals and Thiran."""
MOST_WAVES = 9
"""In a random input."""
INPUTS = 3
"""Of each scene. The first gives two tiles for each one of the others."""
Example = dict[str, np.ndarray]


@dataclasses.dataclass(frozen=True)
class Rig:
    """A probe, and how deep it looks, in wavelengths. `angles` are those of its own transmits."""

    probe: Probe
    depth: float
    angles: Sequence[float] = (0.0,)
    sound_speed: float = 1540.0

    @property
    def wavelength(self) -> float:
        return self.sound_speed / self.probe.center_frequency

    def acquisition(self) -> Acquisition:
        """The target's waves, and then the rig's own."""
        waves = PlaneWaves(np.concatenate([FAN + np.median(self.angles), self.angles]))
        return Acquisition(self.probe, waves, 4 * self.probe.center_frequency, 0.0, self.sound_speed)

    def grid(self, top: float = 3, margin: float = 0) -> Grid:
        width = max(self.probe.pitch * self.probe.elements / self.wavelength, SIDE) + 2 * margin
        x = np.arange(math.ceil(width / PIXEL[1])) * PIXEL[1]
        z = top + np.arange(math.ceil((max(self.depth - top, SIDE) + margin) / PIXEL[0])) * PIXEL[0]
        return Grid((x - x.mean()) * self.wavelength, z * self.wavelength)

    def tiles(self, which: int) -> int:
        """How many to cut from a scene's input number `which`."""
        return math.ceil(math.prod(self.grid().shape) / math.prod(TILE) / (2 if which else 1))

    def choose(self, rng: np.random.Generator, which: int) -> np.ndarray:
        """The transmits of an input: the straightest wave, then any one, then a few."""
        count = len(self.angles)
        few = np.arange(count) if count < MANY_WAVES else np.sort(rng.choice(count, 3, replace=False))
        straightest = np.abs(self.angles).argsort()[:1]
        return len(FAN) + [straightest, rng.integers(count, size=1), few][which]


def simulated_tiles(
    key: jax.Array, rig: Rig, scenes: int, processing: Processing = PLAIN
) -> Iterator[list[Example]]:
    """The tiles of each scene. Inputs have electronic noise and motion, and targets have neither."""
    acquisition, grid, rng = rig.acquisition(), rig.grid(), generator(key)
    samples = int(rng.uniform(2, 2.4) * 4 * grid.z[-1] / rig.wavelength)
    spectral = plan(
        acquisition, grid, samples, method="spectral", f_number=processing.f_number, window=processing.window
    )
    pulse, fan = random_pulse(jax.random.fold_in(key, scenes), rig.probe), np.arange(len(FAN))

    def image(
        field: Field,
        physics: Physics,
        waves: np.ndarray | np.integer,
        key: jax.Array | None = None,
        noise_db: float | None = None,
        lag: float = 0.0,
    ) -> np.ndarray:
        part = acquisition.select(waves)
        echoes = record(field.select(waves), part.replace(start_time=lag), samples, physics)
        channels = amplify(echoes, part, key, noise_db, physics.time_gain)
        return np.asarray(
            beamform(processing.for_simulations().filtered(channels, part), part, grid, plan=spectral)
        )

    def noisy_image(field: Field, physics: Physics, waves: np.ndarray, key: jax.Array) -> np.ndarray:
        # Moving in depth by up to λ/30 between transmits delays the echoes by twice that.
        step = rng.uniform(-1, 1) ** 3 / (15 * rig.probe.center_frequency)
        noise_db = rng.uniform(-55, -18) if rng.random() > 1 / 3 else -200.0
        lags = step * (np.arange(len(waves)) - (len(waves) - 1) / 2)
        shots = zip(waves, jax.random.split(key, len(waves)), lags, strict=True)
        return np.sum([image(field, physics, wave, key, noise_db, lag) for wave, key, lag in shots], axis=0)

    for scene in range(scenes):
        medium, *keys = jax.random.split(jax.random.fold_in(key, scene), 1 + INPUTS)
        physics = random_physics(medium, acquisition).replace(pulse=pulse)
        paint_scene(
            canvas := Canvas(jax.random.fold_in(medium, 1), rig.grid(top=1, margin=10), rig.wavelength)
        )
        field = scatter(canvas.phantom(), acquisition, samples, physics, "quick")
        physics = physics if rng.random() < 0.6 else physics.replace(reverberation=None)
        compound, examples = image(field, physics, fan), []
        speckle = _speckle_level(rig, physics, Aperture(processing.f_number, processing.window))
        for which, input_key in enumerate(keys):
            few = acquisition.select(waves := rig.choose(rng, which))
            target = as_insonified_by(compound, acquisition.select(fan), few, grid)
            pair = np.stack([noisy_image(field, physics, waves, input_key), target])
            if which == 1 and not processing.f_number and rng.random() < 0.6:
                aperture = Aperture(rng.uniform(0.75, 2.2))
                pair = np.asarray(narrowed(pair, PIXEL, float(few.angles[0]), aperture))
            examples += _cut(pair * (SPECKLE / speckle / len(waves)), few, grid, rig.tiles(which), rng)
        yield examples


def _speckle_level(rig: Rig, physics: Physics, aperture: Aperture) -> float:
    assert physics.pulse
    center, depth = rig.probe.center_frequency, max(rig.depth, SIDE) / 2
    frequencies = np.linspace(*physics.pulse.band(), 64)[1:]
    nepers = math.log(10) / 20 * (center / 1e6) * (100 * rig.wavelength)  # A period, in 1 dB/(cm·MHz).
    k, width = frequencies / center, rig.probe.width / rig.wavelength
    x = rig.probe.pitch / rig.wavelength * (np.arange(rig.probe.elements) - (rig.probe.elements - 1) / 2)
    spectrum, growth = (
        center * physics.pulse.spectrum(frequencies),
        physics.time_gain - physics.attenuation * k,
    )
    return speckle_level(
        k, spectrum, nepers * growth, x, depth, apodization_at(aperture, width, x, depth), width
    )


def recorded_tiles(
    channels: Num[np.ndarray, "transmit element sample"],
    acquisition: Acquisition,
    rig: Rig,
    rng: np.random.Generator,
    processing: Processing = PLAIN,
) -> list[Example]:
    """The tiles of one frame of a recording with many angles, which are the rig's."""
    top = default_grid(acquisition, channels.shape[-1]).points()[0, :, 1].max()
    grid, examples = rig.grid(float(top) / rig.wavelength), []
    # The rig's probe and grid are centred on x = 0, and a file's probe need not be.
    centred = acquisition.replace(probe=rig.probe)
    under = Grid(grid.x + np.mean(acquisition.probe.positions[:, 0]), grid.z)

    def image(waves: slice | list) -> np.ndarray:
        part, f_number, window = acquisition.select(waves), processing.f_number, processing.window
        traces = processing.filtered(channels[waves], part)
        return np.asarray(beamform(traces, part, under, f_number=f_number, window=window, analytic=False))

    compound = image(slice(None))
    for which in range(INPUTS):
        few = centred.select(waves := rig.choose(rng, which) - len(FAN))
        pair = np.stack(
            [sum(image([wave]) for wave in waves), as_insonified_by(compound, centred, few, grid)]
        )
        # What is in a recording is not known, so its bright speckle stands for 0 dB.
        beneath = np.abs(grid.x) < rig.probe.pitch * rig.probe.elements / 2
        level = np.quantile(np.abs(pair[1, ::3][:, beneath]), 0.8) or 1
        examples += _cut(pair / level, few, grid, rig.tiles(which), rng)
    return examples


def as_insonified_by(compound: np.ndarray, many: Acquisition, few: Acquisition, grid: Grid) -> np.ndarray:
    """`compound`, the image of `many` waves, rescaled at each pixel to the transmit field of `few`."""
    view, unit = View.of(few, grid), few.wavelength
    angles = np.asarray(few.angles), np.asarray(many.angles)
    z, x = (np.asarray(axis / unit) for axis in (grid.z, grid.x))
    return compound * insonified_share(*angles, float(view.aperture), float(view.width), z, x)


def insonified_share(
    few: Float[np.ndarray, " few"],
    many: Float[np.ndarray, " many"],
    aperture: float,
    width: float,
    z: Float[np.ndarray, " z"],
    x: Float[np.ndarray, " x"],
    wavenumber: float = 1.0,
) -> Float[np.ndarray, "z x"]:
    """The summed amplitudes of the waves at the angles `few`, over those of `many`.

    The edge of each wave blurs over a Fresnel zone. Lengths are in units of `wavenumber` wavelengths, but
    the elements' `width` is in wavelengths.
    """
    rows = np.unique(np.linspace(0, 1, len(z) // 24 + 2) ** 2 * (z[-1] - z[0]) + z[0]).astype(np.float32)
    blur = 0.3 * np.sqrt(np.maximum(rows[:, None], 0.1) / np.float32(wavenumber))

    def field(angles: np.ndarray) -> np.ndarray:
        angles = angles.astype(np.float32)[:, None, None]
        inside = np.float32(aperture / 2) - np.abs(x.astype(np.float32) - rows[:, None] * np.tan(angles))
        each = np.abs(np.sinc(np.float32(width) * np.sin(angles))) * (1 + np.tanh(inside / (2 * blur))) / 2
        return each.sum(axis=0)

    share = (field(few) + 0.02) / (field(many) + 0.02 * len(many))
    return scipy.interpolate.make_interp_spline(rows, share, k=1)(z).astype(np.float32)


def _cut(
    pair: np.ndarray, acquisition: Acquisition, grid: Grid, count: int, rng: np.random.Generator
) -> list[Example]:
    """Cut `count` tiles spread over the pair, edges included."""
    view = View.of(acquisition, grid)
    pair = as_stored(pair)
    room = np.array(grid.shape) - TILE
    shares = (np.stack([rng.permutation(count) for _ in room], axis=-1) + rng.random((count, 2))) / count
    examples = []
    for row, column in (np.clip(1.4 * shares - 0.2, 0, 1) * room).astype(int):
        before, target = pair[:, row : row + TILE[0], column : column + TILE[1]]
        corner = view.moved(row * PIXEL[0], column * PIXEL[1])
        examples.append({"input": before, "target": target, "view": corner.array()})
    return examples
