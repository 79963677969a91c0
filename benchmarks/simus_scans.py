"""Images of `phantoms` from SIMUS's echoes, under two sets of probes that share nothing.

The `tuning` set is for looking at while an enhancer is designed. The `test` set is for its final weights.
"""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
from jaxtyping import Complex, Float

import usjax
from benchmarks import phantoms, simus
from benchmarks.full_matrix import STEP, Simulator
from benchmarks.judging import cached
from benchmarks.scenes import Scanner
from usjax.beamforming.processing import PLAIN, Processing
from usjax.pairs.tiles import as_insonified_by

DEPTH, NARROW_BAND = 100, 0.15
WAVES = (3, 5, 9, 15, 29)
"""The sizes of compound to compare with, each spread evenly over the target's ±16.3°."""
STRAIGHT = [43]
INPUTS = {"Steered by 10°": [69], "3 waves within ±5°": [30, 43, 56]}
"""Other inputs, by their transmits."""
Image = Complex[np.ndarray, "z x"]


def _probe(elements: int, pitch: float, frequency: float, bandwidth: float) -> usjax.Probe:
    return usjax.Probe.linear(
        elements=elements, pitch=pitch * 1540 / frequency, center_frequency=frequency, bandwidth=bandwidth
    )


@dataclasses.dataclass(frozen=True)
class Scans:
    """One probe's images, by `scene/row`, with `seed` for its phantoms. Lengths are in wavelengths."""

    probe: usjax.Probe
    seed: int

    @property
    def scanner(self) -> Scanner:
        return Scanner(self.probe, DEPTH)

    @property
    def name(self) -> str:
        return f"{self.probe.elements} elements, {self.probe.pitch / self.scanner.wavelength:.2f} λ"

    @property
    def phantoms(self) -> phantoms.Phantoms:
        return phantoms.Phantoms(self.seed, float(self.probe.positions[-1, 0]) / self.scanner.wavelength)

    @functools.cached_property
    def grid(self) -> usjax.Grid:
        return self.scanner.grid()

    @property
    def options(self) -> dict[str, Processing]:
        """Ways to form an input, and its target too."""
        center = self.probe.center_frequency
        return {
            **{f"F/{number}": Processing(f_number=number) for number in (1, 1.5, 2.5, 4)},
            "F/1.75, Hann": Processing(f_number=1.75, window="hann"),
            "A band of 0.8 to 1.2": Processing(band=(0.8 * center, 1.2 * center)),
        }

    def images(self, cache: Path) -> Mapping[str, Image]:
        """From the `cache`, or else simulated into it, which takes minutes."""
        return cached(cache / f"simus-{self.seed}.npz", self._simulate)

    def _simulate(self) -> Iterator[tuple[str, Image]]:
        drawn, simulator = self.phantoms, Simulator(self.scanner.acquisition, DEPTH + 4)
        x, z = np.meshgrid(*simulator.lattice())
        levels = {f"patchwork {n}": (n + 1, drawn.patchwork(n, x, z)) for n in range(phantoms.PATCHWORKS)}
        levels |= {f"stark {n}": (n + 11, drawn.stark(n, x, z)) for n in range(phantoms.PATCHWORKS)}
        levels |= {  # These share one speckle, so that they differ only in what is put in it.
            "plain": (0, 0 * x),
            "mass": (0, drawn.with_mass(x, z, lesions=False)),
            "lesions": (0, drawn.with_mass(x, z, lesions=True)),
            "cysts": (0, drawn.with_cysts(x, z)),
        }
        media = [drawn.speckle(which, x.shape) * 10 ** (level / 20) for which, level in levels.values()]
        cell = STEP * (x[0, 1] - x[0, 0])
        spectra = dict(zip(levels, simulator.of_lattices(np.sqrt(cell) * np.stack(media)), strict=True))
        spectra["cysts"] += simulator.of_points(np.array([drawn.weak_point[:2]]), np.array([4.0]))
        plain = spectra.pop("plain")
        for tilt in phantoms.TILTS:
            strengths = np.full(len(points := drawn.needle(tilt)), phantoms.NEEDLE_STRENGTH / 8)
            spectra[f"needle {tilt}"] = plain + simulator.of_points(points, strengths)
        for scene, each in spectra.items():
            yield from self._rows(
                scene, simulator.channels(each), compounds=scene.startswith(("patchwork", "stark"))
            )
        yield from self._rows("narrow band", simulator.channels(spectra["patchwork 0"], NARROW_BAND))
        channels = simulator.channels(spectra["patchwork 0"])
        for name, options in self.options.items():
            yield f"{name}/input", self._image(channels, STRAIGHT, options)
            yield f"{name}/target", self._compound(channels, 87, STRAIGHT, options)
        for name, waves in INPUTS.items():
            yield f"{name}/input", self._image(channels, waves)
            yield f"{name}/target", self._compound(channels, 87, waves)

    def _rows(self, scene: str, channels: np.ndarray, compounds: bool = False) -> Iterator[tuple[str, Image]]:
        yield f"{scene}/input", self._image(channels, STRAIGHT)
        yield f"{scene}/F/1.5", self._image(channels, STRAIGHT, self.options["F/1.5"])
        yield f"{scene}/target", self._compound(channels, 87, STRAIGHT)
        for count in WAVES if compounds else ():
            yield f"{scene}/{count}", self._compound(channels, count, STRAIGHT)

    def _image(
        self,
        channels: Float[np.ndarray, "wave element sample"],
        waves: list[int],
        options: Processing = PLAIN,
    ) -> Image:
        timed = simus.as_timed(self.scanner.acquisition).select(waves)
        traces = options.filtered(channels[waves], timed)
        return np.asarray(
            usjax.beamform(
                traces, timed, self.grid, f_number=options.f_number, window=options.window, analytic=True
            )
        )

    def _compound(
        self, channels: np.ndarray, count: int, like: list[int], options: Processing = PLAIN
    ) -> Image:
        """The image of `count` waves, in the units and under the transmit field of the waves `like`."""
        acquisition, waves = self.scanner.acquisition, np.linspace(0, 86, count).round().astype(int).tolist()
        image = self._image(channels, waves, options)
        return as_insonified_by(image, acquisition.select(waves), acquisition.select(like), self.grid)


SETS = {
    "tuning": [
        Scans(_probe(160, 0.70, 6e6, 0.70), 101),
        Scans(_probe(112, 1.30, 7.5e6, 0.65), 102),
        Scans(usjax.Probe.preset("L7-4", elements=96), 103),
    ],
    "test": [Scans(_probe(192, 0.78, 5.2e6, 0.75), 201), Scans(_probe(128, 1.17, 6e6, 0.75), 202)],
}
