"""What a sample of the training pairs tells of their units, levels and pixels."""

import numpy as np
import scipy

from usjax import losses
from usjax.enhancement import mean_level
from usjax.enhancement.requirements import cycles_per_row
from usjax.io.models import References, Sampling
from usjax.metrics.similarity import RANGE_DB
from usjax.training.interface import Source
from usjax.training.scoring import decibels

SURVEYED_IMAGES, SURVEYED_PIXELS = 64, 2**15
SAME_UNITS_DB = 15
"""Clutter makes inputs up to about 10 dB brighter than their targets. A sum of 87 waves is 39 dB brighter."""
ROWS, NOMINAL_COLUMN = (1 / 32, 1 / 4), 1 / 4
"""In wavelengths: the row spacings that a measurement may give, and the columns of `default_grid`."""


class Survey:
    """Random pixels of random examples, in the units that the examples are stored in.

    Attributes:
        amplitudes, bmodes: By `input` and `target`, the pixels of each image as RF and in dB.
        levels: The mean level of each input, in dB.
    """

    def __init__(self, examples: Source) -> None:
        rng = np.random.default_rng(0)
        self._examples, self._indices = examples, rng.permutation(len(examples))[:SURVEYED_IMAGES].tolist()
        self.amplitudes: dict[str, list[np.ndarray]] = {name: [] for name in References._fields}
        self.bmodes: dict[str, list[np.ndarray]] = {name: [] for name in References._fields}
        self.levels: list[float] = []
        for index in self._indices:
            images = _checked_images(examples, index)
            pixels = rng.integers(images["input"].size, size=SURVEYED_PIXELS)
            for name, image in images.items():
                self.amplitudes[name].append(np.take(image, pixels))
                self.bmodes[name].append(np.take(np.asarray(decibels(image)), pixels))
            self.levels.append(float(mean_level(images["input"])))

    def references(self) -> References:
        """The amplitudes that put the median speckle at 0 dB.

        The inputs take the targets' reference, unless their own is over `SAME_UNITS_DB` away and so in other
        units.
        """
        if blank := [name for name, pixels in self.amplitudes.items() if not np.any(pixels)]:
            raise ValueError(f"the {blank[0]}s are blank: give images with pixels other than 0")
        own = References(*(losses.calibrate(pixels)["reference"] for pixels in self.amplitudes.values()))
        is_shared = abs(_in_db(own.input / own.target)) <= SAME_UNITS_DB
        return References(own.target, own.target) if is_shared else own

    def gain_db(self, references: References) -> float:
        """The `matching_gain` of the pairs once they are divided by `references`."""
        pixels = (
            np.concatenate(self.bmodes[name]) - _in_db(each) for name, each in references._asdict().items()
        )
        return matching_gain(*pixels)

    def levels_db(self, references: References) -> np.ndarray:
        """The mean level of each input, once it is divided by its reference."""
        return np.array(self.levels) - _in_db(references.input)

    def sampling(self) -> Sampling:
        """The pixel size that the inputs suggest: their RF has two cycles per wavelength of depth."""
        inputs = (np.asarray(self._examples[index]["input"], np.float32) for index in self._indices[:8])
        row = np.clip(np.median([cycles_per_row(image) for image in inputs]) / 2, *ROWS)
        return Sampling((float(f"{row:.2g}"), NOMINAL_COLUMN), is_stated=False)


def matching_gain(inputs: np.ndarray, targets: np.ndarray) -> float:
    """The gain in dB that gives pixels `inputs` the mean echogenicity of `targets`, as the metrics clip it.

    >>> round(matching_gain(np.array([0.0, 10.0]), np.array([-4.0, 0.0])), 3)
    -7.0
    """
    wanted = np.clip(targets, *RANGE_DB).mean(dtype=float)
    return scipy.optimize.brentq(
        lambda gain: np.clip(inputs + gain, *RANGE_DB).mean(dtype=float) - wanted, -1e3, 1e3, xtol=1e-6
    )


def _checked_images(examples: Source, index: int) -> dict[str, np.ndarray]:
    example = examples[index]
    if not all(name in example for name in References._fields):
        raise ValueError(f"example {index} must be a dict that holds an `input` and a `target`")
    first, second = (np.asarray(example[name]) for name in References._fields)
    if first.ndim != 2 or first.shape != second.shape or np.iscomplexobj(first) or np.iscomplexobj(second):
        raise ValueError(
            f"example {index} must hold real RF images of one shape (z, x), not {first.dtype} {first.shape} "
            f"and {second.dtype} {second.shape}"
        )
    if not (np.isfinite(first).all() and np.isfinite(second).all()):
        raise ValueError(f"training example {index} holds NaN or infinity: remove it from the dataset")
    return {"input": first.astype(np.float32, copy=False), "target": second.astype(np.float32, copy=False)}


def _in_db(amplitude: float) -> float:
    return float(20 * np.log10(amplitude))
