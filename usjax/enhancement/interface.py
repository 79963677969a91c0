"""What every kind of enhancer can do, for `enhance`, for training and for evaluation."""

import abc
from collections.abc import Mapping
from typing import Generic, TypeAlias, TypeVar

import jax
from jaxtyping import Inexact, PyTree

from usjax.acquisition import Acquisition
from usjax.enhancement.domains import Pixel, domain_of
from usjax.enhancement.requirements import GRID_FIX, Images, checked_grid
from usjax.geometry import AnyGrid, Grid
from usjax.io.models import Enhancer

Params: TypeAlias = Mapping[str, PyTree]
"""A network's Flax variables: its `params`, and any state such as `batch_stats`."""
Batch: TypeAlias = Mapping[str, Images]
"""Normalised pairs: `input` and `target`, `(batch, z, x)`, and the `view` of each."""
N = TypeVar("N")


class Method(abc.ABC, Generic[N]):
    """A stored model with the code that applies it. `open_enhancer` picks the subclass.

    Attributes:
        model: The stored record.
        network: What its weights belong to.
        domain: What is known of the acquisitions that it was trained on.
    """

    def __init__(self, model: Enhancer, network: N) -> None:
        self.model, self.network, self.domain = model, network, domain_of(model.setup, model.sampling)

    @abc.abstractmethod
    def init(self, key: jax.Array, shape: tuple[int, int]) -> Params:
        """Fresh variables, for images of this shape."""

    @staticmethod
    @abc.abstractmethod
    def predict(network: N, pixel: Pixel, params: Params, batch: Batch) -> Inexact[jax.Array, "batch z x"]:
        """The output, real or analytic, for a dataset's examples. Static, so runs share compiled code."""

    @abc.abstractmethod
    def enhance(
        self, params: Params, frames: Inexact[jax.Array, "*frame z x"], acquisition: Acquisition, grid: Grid
    ) -> Inexact[jax.Array, "*frame z x"]:
        """The output for a scanner's images, in their own units. The caller has checked them."""

    @abc.abstractmethod
    def fewest_pixels(self, analytic: bool) -> tuple[float, float]:
        """The fewest pixels per wavelength, in z and x, that sample an image and its grating lobes."""

    def checked_grid(
        self, grid: AnyGrid, acquisition: Acquisition, *, analytic: bool = False, fix: str = GRID_FIX
    ) -> Grid:
        """`grid`, if it is Cartesian, even and fine enough. Otherwise the error ends with `fix`."""
        return checked_grid(grid, float(acquisition.wavelength), self.fewest_pixels(analytic), fix)

    def preferred_grid(self, acquisition: Acquisition, grid: Grid) -> Grid:
        """The grid to beamform the region of `grid` on, if the user asks for no pixel size."""
        return grid

    def normalization(self, acquisition: Acquisition, grid: Grid) -> str | None:
        """How images on `grid` are normalised, in a few words. None if they need not be."""
        return None
