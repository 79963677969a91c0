"""What is known of the acquisitions behind a model's training pairs: one probe, a range of them, or none."""

import abc
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy
from jaxtyping import Float

from usjax.acquisition import Acquisition
from usjax.enhancement.requirements import (
    TOLERANCE,
    TRAIN,
    check_scope,
    plane_angles,
    straightest_wave,
)
from usjax.geometry import Grid, PlaneWaves
from usjax.io.models import Sampling, Setup
from usjax.models.scope import Scope
from usjax.models.view import View, pixel_size

Pixel: TypeAlias = tuple[float, float]
"""A pixel's size in z and x, in wavelengths."""
ESTIMATE_TOLERANCE = 0.25
"""Of a row spacing that was measured from the echoes, whose frequency attenuation may lower by this share."""


class Divisor(NamedTuple):
    """What a frame is divided by before a network sees it. With no `amplitudes`, its own depth profile."""

    amplitudes: Float[np.ndarray, "#z #x"] | None
    words: str


DEPTH_PROFILE = Divisor(None, "normalised by its own depth profile")


class Domain(abc.ABC):
    """The acquisitions that a model was trained on, and how a new one is shown to it.

    Attributes:
        pixel: The training pairs' pixel size.
        takes_sums: Whether the image may be the sum of several waves.
    """

    pixel: Pixel
    takes_sums: bool

    @abc.abstractmethod
    def training_view(self) -> View:
        """The view given to any training pair that has none of its own."""

    @abc.abstractmethod
    def check(self, acquisition: Acquisition, command: str = TRAIN) -> None:
        """Refuse what the model was not trained for, naming the `command` that trains for it."""

    @abc.abstractmethod
    def view_of(self, acquisition: Acquisition, grid: Grid) -> View:
        """The view that the network is told of."""

    @abc.abstractmethod
    def divisor(self, acquisition: Acquisition, grid: Grid) -> Divisor:
        """What makes an image on `grid` look like the training inputs, apart from a constant gain."""

    def pixel_of(self, acquisition: Acquisition, grid: Grid) -> Pixel:
        """The size that the pixels of `grid` count as."""
        return pixel_size(grid, acquisition.wavelength)

    def fewest_pixels(self, usual: tuple[float, float]) -> tuple[float, float]:
        """The fewest pixels per wavelength in z and x, for a network that would usually need `usual`."""
        return usual


class OneProbe(Domain):
    """The 0° wave of one probe, whose normalisation maps are known."""

    takes_sums = False

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.pixel = setup.pixel

    def training_view(self) -> View:
        return self.setup.view()

    def check(self, acquisition: Acquisition, command: str = TRAIN) -> None:
        straightest_wave(acquisition)

    def view_of(self, acquisition: Acquisition, grid: Grid) -> View:
        # The network has met one pitch and one wave, so other values would mean nothing to it.
        actual = View.of(acquisition, grid)
        return self.training_view()._replace(top=actual.top, left=actual.left, aperture=actual.aperture)

    def divisor(self, acquisition: Acquisition, grid: Grid) -> Divisor:
        if not self.has_map(acquisition, grid):
            return DEPTH_PROFILE
        amplitudes = self.setup.input_map
        for axis, (old, new) in enumerate([(self.setup.grid.z, grid.z), (self.setup.grid.x, grid.x)]):
            line = scipy.interpolate.make_interp_spline(old, amplitudes, k=1, axis=axis)
            amplitudes = line(np.clip(new, old[0], old[-1]))
        return Divisor(amplitudes.astype(np.float32), "with the model's map")

    def has_map(self, acquisition: Acquisition, grid: Grid) -> bool:
        """Whether the input map was made for this probe and this wave, and covers the grid."""
        ours, theirs = acquisition.probe, self.setup.probe
        slack = acquisition.wavelength / 2
        return bool(
            ours.elements == theirs.elements
            and np.allclose(
                [ours.pitch, ours.center_frequency], [theirs.pitch, theirs.center_frequency], TOLERANCE, 0
            )
            and isinstance(acquisition.transmits, PlaneWaves)
            and len(acquisition.transmits) == 1
            and abs(acquisition.transmits.angles[0]) < np.deg2rad(0.5)
            and all(
                known[0] - slack <= wanted[0] and wanted[-1] <= known[-1] + slack
                for wanted, known in [(grid.x, self.setup.grid.x), (grid.z, self.setup.grid.z)]
            )
        )


class RangeOfProbes(Domain):
    """Plane waves from any flat array within a `Scope`. Each training pair had its own view."""

    takes_sums = True

    def __init__(self, setup: Setup, scope: Scope) -> None:
        self.setup, self.scope = setup, scope
        self.pixel = setup.pixel

    def training_view(self) -> View:
        return self.setup.view()

    def check(self, acquisition: Acquisition, command: str = TRAIN) -> None:
        plane_angles(acquisition)
        check_scope(self.scope, acquisition, command)

    def view_of(self, acquisition: Acquisition, grid: Grid) -> View:
        return View.of(acquisition, grid)

    def divisor(self, acquisition: Acquisition, grid: Grid) -> Divisor:
        return DEPTH_PROFILE


class UnknownProbe(Domain):
    """A user's own pairs. Only the user knows what they came from, so no acquisition is refused.

    They were divided by one constant, and so is a new image. Band gains get one view for all.
    """

    takes_sums = True

    def __init__(self, sampling: Sampling) -> None:
        self.pixel, self.is_stated = sampling.pixel, sampling.is_stated

    def training_view(self) -> View:
        """A nominal one: the 0° wave of 128 elements, a wavelength apart."""
        return View(
            top=5.0, left=-64.0, aperture=128.0, pitch=1.0, width=0.9, waves=1, steering=0.0, spread=0.0
        )

    def check(self, acquisition: Acquisition, command: str = TRAIN) -> None:
        pass

    def view_of(self, acquisition: Acquisition, grid: Grid) -> View:
        return self.training_view()

    def divisor(self, acquisition: Acquisition, grid: Grid) -> Divisor:
        return Divisor(np.ones((1, 1), np.float32), "brought to the level of the training inputs")

    def pixel_of(self, acquisition: Acquisition, grid: Grid) -> Pixel:
        """Pixels count as the training pairs' unless they are known to differ."""
        row, column = pixel_size(grid, acquisition.wavelength)
        if self.is_stated:
            return row, column
        return self.pixel[0] if abs(row / self.pixel[0] - 1) <= ESTIMATE_TOLERANCE else row, self.pixel[1]

    def fewest_pixels(self, usual: tuple[float, float]) -> tuple[float, float]:
        """Ask for no finer pixels than the training pairs may have had."""
        if self.is_stated:
            return min(usual[0], 1 / self.pixel[0]), min(usual[1], 1 / self.pixel[1])
        return min(usual[0], 1 / (self.pixel[0] * (1 + ESTIMATE_TOLERANCE))), 0.0


def domain_of(setup: Setup | None, sampling: Sampling | None) -> Domain:
    """The domain of pairs with this `setup`, or without one, of pairs with this `sampling`."""
    if setup is not None:
        return OneProbe(setup) if setup.scope is None else RangeOfProbes(setup, setup.scope)
    if sampling is None:
        raise ValueError("an enhancer needs either the setup of its training pairs or their sampling")
    return UnknownProbe(sampling)
