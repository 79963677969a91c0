"""`usjax simulate`."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

import usjax
from usjax.cli.grid import GridOptions
from usjax.cli.recording import numbers


@dataclasses.dataclass(frozen=True)
class Scanner:
    probe: Annotated[str, Option(help="A preset.")] = "L7-4"
    transmit: Annotated[
        Literal["plane", "diverging", "focused", "single-element"], Option(help="The kind of wave.")
    ] = "plane"
    waves: Annotated[int, Option(min=1, max=1024, help="How many.")] = 5
    span_deg: Annotated[float, Option(min=0, max=150, help="From the first wave's angle to the last.")] = 16.0
    depth_mm: Annotated[float, Option(min=2, max=400, help="How deep to record.")] = 40.0
    sound_speed: Annotated[float, Option(metavar="M/S", help="In the phantom.")] = 1540.0

    def acquisition(self) -> "usjax.Acquisition":
        """Sampled at four times the centre frequency."""
        import numpy as np

        probe = usjax.Probe.preset(self.probe)
        places = np.linspace(-0.5, 0.5, self.waves) if self.waves > 1 else np.zeros(1)
        angles, aperture = np.radians(self.span_deg) * places, np.ptp(probe.positions[:, 0])
        directions = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        transmits: usjax.geometry.Transmits
        if self.transmit == "plane":
            transmits = usjax.PlaneWaves(angles)
        elif self.transmit == "diverging":
            transmits = usjax.DivergingWaves(-aperture * directions)
        elif self.transmit == "focused":
            transmits = usjax.FocusedWaves(self.depth_mm / 2e3 * directions, aperture)
        else:
            elements = np.round((places + 0.5) * (probe.elements - 1)).astype(int)
            transmits = usjax.SingleElements(probe.positions[elements])
        start: Any = 0.0
        if self.transmit == "single-element":  # Each record starts when its element fires.
            start = -np.linalg.norm(probe.positions[elements], axis=-1) / self.sound_speed
        return usjax.Acquisition(probe, transmits, 4 * probe.center_frequency, start, self.sound_speed)


def simulate(
    out: Annotated[Path, Option("--out", "-o", help="The HDF5 file to write.")],
    scanner: Scanner,
    phantom: Annotated[
        Literal["random", "tissue", "uniform", "points"] | None,
        Option(help="Random inclusions (the default), layers and vessels, plain speckle, or points."),
    ] = None,
    physics: Annotated[
        Literal["ideal", "waves", "random"],
        Option(help="waves adds spreading and the array's edges, and random a patient's flaws."),
    ] = "ideal",
    point_mm: Annotated[list[str] | None, Option(metavar="X,Z", help="A point target. Repeat it.")] = None,
    frames: Annotated[int, Option(min=1, help="Each has a phantom and noise of its own.")] = 1,
    noise_db: Annotated[float | None, Option(help="The level of electronic noise. None by default.")] = None,
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="The same seed gives the same file.")] = 0,
) -> None:
    """Simulate channel data from a phantom."""
    import jax
    import numpy as np

    if point_mm and phantom not in (None, "points"):
        raise BadParameter(f"--point-mm cannot be used with --phantom {phantom}")
    phantom = phantom or ("points" if point_mm else "random")
    acquisition, depth = scanner.acquisition(), 1e-3 * scanner.depth_mm
    # Long enough for the echo from the deepest point to reach the furthest element.
    path = depth + math.hypot(depth, np.ptp(acquisition.probe.positions[:, 0]) / 2)
    samples = math.ceil(path / scanner.sound_speed * acquisition.sampling_frequency)
    grid = GridOptions(depth_mm=scanner.depth_mm).grid(acquisition, samples)
    points = [[x * z * grid.x[-1], z * depth] for z in (0.25, 0.5, 0.75) for x in (-0.75, 0, 0.75)]
    points = [[1e-3 * value for value in numbers("--point-mm", text, 2)] for text in point_mm or []] or points
    if not all(acquisition.wavelength < z <= depth for _, z in points):
        limits = f"{1e3 * acquisition.wavelength:.2g} and {scanner.depth_mm:g}"
        raise BadParameter(f"depths must lie between {limits} millimetres", param_hint="--point-mm")

    def frame(index: int) -> Any:
        phantom_key, noise_key = jax.random.split(jax.random.fold_in(jax.random.key(seed), index))
        if phantom == "points":
            medium = usjax.simulation.point_phantom(np.array(points))
        elif phantom == "tissue":
            medium = usjax.simulation.tissue_phantom(phantom_key, grid, acquisition.wavelength)
        elif phantom == "random":
            medium = usjax.simulation.random_phantom(phantom_key, grid)
        else:
            medium = usjax.simulation.uniform_phantom(phantom_key, grid)
        effects = usjax.simulation.Physics() if physics == "waves" else None
        if physics == "random":
            effects = usjax.simulation.random_physics(jax.random.fold_in(noise_key, 1), acquisition)
        return np.asarray(
            usjax.simulate(medium, acquisition, samples, physics=effects, key=noise_key, noise_db=noise_db)
        )

    shape = (frames, len(acquisition.transmits), acquisition.probe.elements, samples)
    settings = dataclasses.asdict(scanner) | {
        "phantom": phantom,
        "physics": physics,
        "noise_db": noise_db,
        "seed": seed,
    }
    recording = usjax.Recording(usjax.io.Channels(shape, np.float32, frame), acquisition)
    usjax.io.save(out, recording, settings=settings | {"simulated": True})
    print(f"Wrote {out}: simulated data of shape {shape} as (frame, transmit, element, sample)")
