"""All that is measured from one cine's tracks."""

import dataclasses

import numpy as np

from usjax.tracking.strain import (
    displacement,
    longitudinal_strain,
    principal_strains,
    strain_tensor,
    velocity,
)
from usjax.tracking.tracks import Tracks


@dataclasses.dataclass(frozen=True)
class Motion:
    """What is measured from a cine, as `tracks.h5` holds it. Lengths are in pixels if there is no spacing,
    and velocities per frame if there are no times."""

    frames: np.ndarray
    times: np.ndarray | None
    spacing: tuple[float, float] | None
    aspect: float
    positions: np.ndarray
    confidence: np.ndarray
    displacement: np.ndarray
    velocity: np.ndarray
    strain_tensor: np.ndarray
    principal_strains: np.ndarray
    contour: np.ndarray | None = None
    contour_confidence: np.ndarray | None = None
    global_strain: np.ndarray | None = None
    segment_strain: np.ndarray | None = None

    @classmethod
    def of(
        cls,
        tracks: Tracks,
        nodes: int,
        segments: int,
        *,
        frames: np.ndarray,
        times: np.ndarray | None,
        spacing: tuple[float, float] | None,
        aspect: float,
    ) -> "Motion":
        """From tracks of `nodes` scattered points and then any contour, through the file's `frames`."""
        positions, contour = np.split(np.asarray(tracks.positions), [nodes], axis=1)
        confidence, contour_confidence = np.split(np.asarray(tracks.confidence), [nodes], axis=1)
        tensor = strain_tensor(positions, (aspect, 1), confidence=confidence)
        along = []
        if contour.size:
            strain = longitudinal_strain(contour, (aspect, 1), segments=segments)
            along = [contour, contour_confidence, *strain]
        moved = displacement(positions, spacing)
        speed = velocity(positions, times, spacing)
        measured = moved, speed, tensor, principal_strains(tensor)
        return cls(frames, times, spacing, aspect, positions, confidence, *measured, *along)

    @property
    def units(self) -> tuple[str, str]:
        return "m" if self.spacing else "px", "frame" if self.times is None else "s"

    def strains(self) -> dict[str, np.ndarray]:
        """Each strain curve by name. Over the nodes, it is the median of those that have a tensor."""
        medians = np.ma.median(np.ma.masked_invalid(self.principal_strains), axis=1).filled(np.nan)
        curves = dict(zip(("least_principal", "greatest_principal"), medians.T, strict=True))
        if self.global_strain is None or self.segment_strain is None:
            return curves
        segments = {f"segment_{index}": curve for index, curve in enumerate(self.segment_strain.T, 1)}
        return {"global_longitudinal": self.global_strain} | segments | curves
