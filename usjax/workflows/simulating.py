"""Writing a file of simulated channel data."""

import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import jax
import numpy as np

import usjax
from usjax._core.arguments import whole
from usjax.acquisition import Acquisition
from usjax.geometry import Transmits
from usjax.io.locations import Location, PathLike, locate
from usjax.simulation.rf.vessels import Vessel, vessel_frames
from usjax.workflows.declaring import OptionError, check_option
from usjax.workflows.flow_options import VesselOptions
from usjax.workflows.grids import choose_grid
from usjax.workflows.options import GridOptions, PhantomKind, PhysicsKind, Rows, ScannerOptions
from usjax.workflows.rois import checked_rows


@dataclasses.dataclass(frozen=True)
class Simulated:
    """What `simulate` wrote.

    Attributes:
        shape: Of the channel data: `(frame, transmit, element, sample)`.
    """

    file: Location
    shape: tuple[int, int, int, int]
    acquisition: Acquisition = dataclasses.field(repr=False)


def simulate(
    out: PathLike,
    *,
    scanner: ScannerOptions = ScannerOptions(),
    phantom: Literal["random", "tissue", "uniform", "points", "vessel"] | None = None,
    vessel: VesselOptions = VesselOptions(),
    physics: Literal["ideal", "waves", "random"] = "ideal",
    point_mm: Rows | None = None,
    frames: int = 1,
    noise_db: float | None = None,
    seed: int = 0,
) -> Simulated:
    """Simulate RF channel data from a phantom, a frame at a time.

    Args:
        out: The HDF5 file to write.
        scanner: The probe, the waves and the depth.
        phantom: Random inclusions (the default), layers and vessels, plain speckle, nine points, or blood
            that flows through a `vessel`.
        vessel: Its flow, its tissue and the pulse repetition frequency.
        physics: `waves` adds spreading and the array's edges. `random` adds aberration, reverberation and
            noise too.
        point_mm: An `(x, z)` for each point target, in place of the nine.
        frames: How many. Each has a phantom and noise of its own, except that a vessel's follow in time.
        noise_db: The level of electronic noise, relative to the echoes' RMS, or in a vessel to the blood's.
            By default there is none.
        seed: The same seed gives the same file.
    """
    check_option("phantom", phantom, PhantomKind)
    check_option("physics", physics, PhysicsKind)
    frames, seed = whole("frames", frames, 1), whole("seed", seed, 0, 2**32 - 1)
    points = [[1e-3 * x, 1e-3 * z] for x, z in checked_rows("point_mm", point_mm, 2)]
    if points and phantom not in (None, "points"):
        raise OptionError(f"`point_mm` cannot be used with `phantom` {phantom}")
    phantom = phantom or ("points" if points else "random")
    if phantom != "vessel" and (
        changed := [name for name, value in vars(VesselOptions()).items() if getattr(vessel, name) != value]
    ):
        raise OptionError("it needs `phantom` vessel", changed[0])
    if phantom == "vessel" and physics != "ideal":
        raise OptionError(f"`phantom` vessel cannot be used with `physics` {physics}")
    acquisition, depth = _acquisition(scanner), 1e-3 * scanner.depth_mm
    # Long enough for the echo from the deepest point to reach the furthest element.
    path = depth + math.hypot(depth, np.ptp(acquisition.probe.positions[:, 0]) / 2)
    samples = math.ceil(path / scanner.sound_speed * acquisition.sampling_frequency)
    grid = choose_grid(acquisition, samples, GridOptions(depth_mm=scanner.depth_mm))
    assert isinstance(grid, usjax.Grid)
    edge = float(grid.x[-1])
    points = points or [[x * z * edge, z * depth] for z in (0.25, 0.5, 0.75) for x in (-0.75, 0, 0.75)]
    if not all(acquisition.wavelength < z <= depth for _, z in points):
        limits = f"{1e3 * acquisition.wavelength:.2g} and {scanner.depth_mm:g}"
        raise OptionError(f"depths must lie between {limits} millimetres", "point_mm")

    def frame(index: int) -> np.ndarray:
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
    settings = vars(scanner) | {"phantom": phantom, "physics": physics, "noise_db": noise_db, "seed": seed}
    read: Callable[[int], np.ndarray] = frame
    times = None
    if phantom == "vessel":
        rate, flow = vessel.prf / shape[1], _vessel(vessel, depth)
        read, times = (
            vessel_frames(flow, acquisition, samples, rate, noise_db, seed),
            np.arange(frames) / rate,
        )
        settings |= {"vessel": vars(flow)}
    recording = usjax.Recording(usjax.io.Channels(shape, np.float32, read), acquisition, times)
    usjax.io.save(out, recording, settings=settings | {"simulated": True})
    return Simulated(locate(out), shape, acquisition)


def _vessel(options: VesselOptions, depth: float) -> Vessel:
    return Vessel(
        depth=depth / 2,
        radius=depth / 10,
        angle=math.radians(options.flow_angle_deg),
        peak_velocity=options.peak_velocity,
        pulsatility=options.pulsatility,
        tissue_db=options.tissue_db,
        tissue_velocity=options.tissue_velocity,
    )


def _acquisition(scanner: ScannerOptions) -> Acquisition:
    probe = usjax.Probe.preset(scanner.probe)
    offsets = np.linspace(-0.5, 0.5, scanner.waves) if scanner.waves > 1 else np.zeros(1)
    angles, aperture = np.radians(scanner.span_deg) * offsets, np.ptp(probe.positions[:, 0])
    directions = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
    transmits: Transmits
    start_time: float | np.ndarray = 0.0
    if scanner.transmit == "plane":
        transmits = usjax.PlaneWaves(angles)
    elif scanner.transmit == "diverging":
        transmits = usjax.DivergingWaves(-aperture * directions)
    elif scanner.transmit == "focused":
        transmits = usjax.FocusedWaves(scanner.depth_mm / 2e3 * directions, aperture)
    else:
        sources = probe.positions[np.round((offsets + 0.5) * (probe.elements - 1)).astype(int)]
        transmits = usjax.SingleElements(sources)
        # Each record starts when its element fires.
        start_time = -np.linalg.norm(sources, axis=-1) / scanner.sound_speed
    return Acquisition(probe, transmits, 4 * probe.center_frequency, start_time, scanner.sound_speed)
