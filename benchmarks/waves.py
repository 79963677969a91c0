"""The `waves` of `usjax evaluate`, against real compounds from probes that its constants were not fitted to.

Each compound is scored as if it were an enhanced image, so it should read its own number of waves.
"""

from collections.abc import Iterator

import jax
import numpy as np

from benchmarks.harness import report
from usjax.geometry import Points
from usjax.models.view import View
from usjax.pairs import migrating, random_tiles
from usjax.pairs.tiles import FAN, PIXEL, Example
from usjax.simulation.rf.any_array import channels_of
from usjax.simulation.rf.scenes import paint_scene
from usjax.simulation.rf.tissue import Canvas
from usjax.training import scoring

SEEDS = range(200, 220)
"""The constants were fitted on seeds 100 to 112, and on two probes in SIMUS."""
COMPOUNDS = (5, 9, 15, 29)
INPUTS = {"One wave at 0°": 0, "One wave within ±16.3°": 16.4, "2 to 9 waves": None}


def pairs(seed: int) -> Iterator[tuple[str | int, Example]]:
    """One tile of a scene of `simulated_probes/random`, from each of `INPUTS` and `COMPOUNDS`."""
    rng = np.random.default_rng([seed, 77])
    scan = random_tiles.random_scan(rng, array := random_tiles.random_array(rng))
    side, unit = max(scan.reach + 10, array.aperture / 2 + 25), 1e-4
    corners = np.array([[-side, max(0.7 * scan.top - 10, 0.5)], [side, scan.bottom + 6]])
    paint_scene(canvas := Canvas(rng, Points(corners * scan.tuning * unit), unit))
    geometry = scan.tuning * array.positions, FAN, scan.tuning * scan.times, scan.steepest
    channels = channels_of(canvas.scatterers(), scan.conditions, *geometry, random_tiles.CAPACITY)
    speckle = random_tiles._speckle_level(scan)
    receiver = jax.device_put(random_tiles.receiver_of(scan, rng, speckle, channels.shape[1]))
    fan = np.stack(np.broadcast_arrays(np.arange(len(FAN)), FAN, 0, 0), axis=-1)
    target = migrating.image_spectrum(channels, receiver, fan)
    fan[:, 3] = (rng.random() > 1 / 3) * 10 ** (rng.triangular(-50, -25, 0) / 20)  # Electronic noise.
    left = (2 * scan.reach - random_tiles.TILE[1] * PIXEL[1]) * rng.random() - scan.reach
    chosen: dict[str | int, np.ndarray] = {
        name: random_tiles._choose(rng, most) for name, most in INPUTS.items()
    }
    chosen |= {count: np.linspace(0, len(FAN) - 1, count).round().astype(int) for count in COMPOUNDS}
    for name, waves in chosen.items():
        spectrum = migrating.image_spectrum(channels, receiver, fan[waves], int(rng.integers(2**24)))
        view = View(
            scan.top, left, array.aperture, *array[1:], len(waves), FAN[waves].mean(), FAN[waves].std()
        )
        images = [migrating.image_at(each, *random_tiles._axes(view)) for each in (spectrum, target)]
        yield name, random_tiles._example(scan, speckle, view, FAN[waves], images)


def ratios(seed: int) -> np.ndarray:
    """`(input, compound)`: the `waves` of each compound over its true number, as modelled from each input."""
    batches = {
        name: {key: value[None].astype(np.float32) for key, value in pair.items()}
        for name, pair in pairs(seed)
    }
    errors = [
        scoring.compare_levels(batches[count]["input"], batches[count]["target"], PIXEL)["level_error"]
        for count in COMPOUNDS
    ]
    ladders = [_compound_errors(batches[name], PIXEL) for name in INPUTS]
    found = [[scoring.waves_worth(error, ladder) for error in errors] for ladder in ladders]
    return np.array(found) / COMPOUNDS


_compound_errors = jax.jit(scoring.compound_errors, static_argnames="pixel")


def summary(measured: np.ndarray) -> Iterator[list]:
    """From the `ratios` of each probe."""
    for name, each in zip(INPUTS, measured.swapaxes(0, 1), strict=True):
        yield [name, np.median(each), np.mean(each), *np.quantile(each, [0.1, 0.9])]


if __name__ == "__main__":
    header = ["Input", "Median", "Mean", "10th percentile", "90th percentile"]
    report("Modelled waves over true waves", header, summary(np.array([ratios(seed) for seed in SEEDS])))
