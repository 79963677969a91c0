"""Tiles of one or a few plane waves and of the compound of many, for any linear probe, with no maps.

The target is the compound as it would be under the input's transmit field: scaled, pixel by pixel, by how
many of the input's waves reach there over how many of its own. So it is in the input's units.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import jax
import numpy as np
import scipy
from jaxtyping import Num

from usjax.acquisition import Acquisition
from usjax.beamforming import beamform, plan
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.processing import PLAIN, Processing
from usjax.enhancement.requirements import MANY_WAVES
from usjax.geometry import Grid, PlaneWaves, Probe
from usjax.imaging import default_grid
from usjax.models.view import View
from usjax.simulation import Physics, random_physics, random_probe, random_pulse, tissue_phantom
from usjax.simulation.rf.draws import generator
from usjax.simulation.rf.echoes import amplify
from usjax.simulation.rf.scanning import Field, record, scatter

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
    """A probe, and how deep it looks, in wavelengths. With no `angles`, each input draws its own."""

    probe: Probe
    depth: float
    angles: Sequence[float] = ()
    sound_speed: float = 1540.0

    @property
    def wavelength(self) -> float:
        return self.sound_speed / self.probe.center_frequency

    def acquisition(self) -> Acquisition:
        """The target's waves, and then the rig's own."""
        middle = np.median(self.angles) if len(self.angles) else 0
        waves = PlaneWaves(np.concatenate([FAN + middle, self.angles]))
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
        if count := len(self.angles):
            few = np.arange(count) if count < MANY_WAVES else np.sort(rng.choice(count, 3, replace=False))
            straightest = np.abs(self.angles).argsort()[:1]
            return len(FAN) + [straightest, rng.integers(count, size=1), few][which]
        middle = len(FAN) // 2
        if which < 2:
            return np.array([middle + which * rng.choice([0, int(rng.integers(-middle, middle + 1))])])
        count = rng.choice([2, 3, 3, 3, 4, 5, 5, 7, MOST_WAVES])
        step = rng.integers(1, 2 * middle // (count - 1) + 1)
        return middle + step * np.arange(count) - step * (count - 1) // 2


def random_rig(key: jax.Array) -> Rig:
    """Wide arrays look less deep, which bounds the cost of a scene."""
    probe = random_probe(key)
    aperture = probe.pitch * probe.elements * probe.center_frequency / 1540
    return Rig(probe, generator(jax.random.fold_in(key, 1)).uniform(0.55, 1) * (240 - 0.3 * aperture))


def simulated_tiles(
    key: jax.Array, rig: Rig, scenes: int, processing: Processing = PLAIN
) -> Iterator[list[Example]]:
    """The tiles of each scene. Inputs have noise, reverberation and motion, and targets have none."""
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
        physics = physics.replace(reverberation=random_physics(key, acquisition).reverberation)
        # Moving in depth by up to λ/30 between transmits delays the echoes by twice that.
        step, noise_db = rng.uniform(-1, 1) ** 3 / (15 * rig.probe.center_frequency), rng.uniform(-55, -18)
        lags = step * (np.arange(len(waves)) - (len(waves) - 1) / 2)
        shots = zip(waves, jax.random.split(key, len(waves)), lags, strict=True)
        return np.sum([image(field, physics, wave, key, noise_db, lag) for wave, key, lag in shots], axis=0)

    for scene in range(scenes):
        medium, *keys = jax.random.split(jax.random.fold_in(key, scene), 1 + INPUTS)
        physics = random_physics(medium, acquisition).replace(pulse=pulse)
        phantom = tissue_phantom(jax.random.fold_in(medium, 1), rig.grid(top=1, margin=10), rig.wavelength)
        field = scatter(phantom, acquisition, samples, physics, "quick")
        compound, examples = image(field, physics.replace(reverberation=None), fan), []
        for which, input_key in enumerate(keys):
            few = acquisition.select(waves := rig.choose(rng, which))
            target = as_insonified_by(compound, acquisition.select(fan), few, grid)
            pair = np.stack([noisy_image(field, physics, waves, input_key), target])
            if which == 1 and not processing.f_number and rng.random() < 0.6:
                pair = _narrowed(pair, few, Aperture(rng.uniform(0.75, 2.2)))
            examples += _cut(pair, few, grid, rig.tiles(which), rng)
        yield examples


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
        examples += _cut(pair, few, grid, rig.tiles(which), rng)
    return examples


def as_insonified_by(compound: np.ndarray, many: Acquisition, few: Acquisition, grid: Grid) -> np.ndarray:
    """`compound`, the image of `many` waves, rescaled at each pixel to the transmit field of `few`."""
    return (
        compound
        * (_transmit_field(few, grid) + 0.02)
        / (_transmit_field(many, grid) + 0.02 * len(many.transmits))
    )


def _transmit_field(acquisition: Acquisition, grid: Grid) -> np.ndarray:
    """The sum of the waves' amplitudes. The edge of each blurs over a Fresnel zone."""
    view = View.of(acquisition, grid)
    x, z = grid.x / acquisition.wavelength, grid.z[::8] / acquisition.wavelength
    angles = np.asarray(acquisition.angles)[:, None, None]
    inside = view.aperture / 2 - np.abs(x - z[:, None] * np.tan(angles))
    each = np.sinc(view.width * np.sin(angles)) * scipy.special.expit(inside / (0.3 * np.sqrt(z[:, None])))
    return scipy.interpolate.make_interp_spline(grid.z[::8], np.abs(each).sum(axis=0), k=1)(grid.z)


def _narrowed(images: np.ndarray, acquisition: Acquisition, aperture: Aperture) -> np.ndarray:
    """The images as if beamformed with an F-number, by applying its receive apodization to their spectrum.

    A wavenumber at an angle α from the z axis was received at 2α less the steering angle.
    """
    shape = [scipy.fft.next_fast_len(length + 32) for length in images.shape[1:]]
    down, across = np.fft.rfftfreq(shape[0], PIXEL[0]), np.fft.fftfreq(shape[1], PIXEL[1])
    angle = 2 * np.arctan2(across[None], down[:, None]) - acquisition.angles[0]
    window = np.asarray(jax.jit(aperture.apodization(acquisition))(np.sin(angle), np.cos(angle)))
    spectrum = scipy.fft.rfftn(images, shape[::-1], (2, 1)) * window
    return scipy.fft.irfftn(spectrum, shape[::-1], (2, 1))[:, : images.shape[1], : images.shape[2]]


def _cut(
    pair: np.ndarray, acquisition: Acquisition, grid: Grid, count: int, rng: np.random.Generator
) -> list[Example]:
    """Cut `count` tiles spread over the pair, edges included, scaled to put bright speckle near 0 dB."""
    view = View.of(acquisition, grid)
    under = np.abs(grid.x / acquisition.wavelength) < view.aperture / 2
    pair = (pair / (np.quantile(np.abs(pair[1, ::3][:, under]), 0.8) or 1)).astype(np.float32)
    room = np.array(grid.shape) - TILE
    shares = (np.stack([rng.permutation(count) for _ in room], axis=-1) + rng.random((count, 2))) / count
    examples = []
    for row, column in (np.clip(1.4 * shares - 0.2, 0, 1) * room).astype(int):
        before, target = pair[:, row : row + TILE[0], column : column + TILE[1]]
        corner = view.moved(row * PIXEL[0], column * PIXEL[1])
        examples.append({"input": before, "target": target, "view": corner.array()})
    return examples
