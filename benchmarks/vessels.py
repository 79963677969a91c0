"""The accuracy of `usjax doppler` on simulated vessels. To run only some parts, name them: design, held_out,
weak or narrow."""

import dataclasses
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np

import usjax
from benchmarks.harness import report, run_parts
from usjax import doppler, workflows
from usjax.beamforming.aperture import steers_into_lobes
from usjax.beamforming.compound_directions import compound_beams
from usjax.simulation import Vessel, simulate_vessel


class Setup(NamedTuple):
    """A simulated vessel. Angles are in degrees, lengths in wavelengths, and speeds in Nyquist limits.

    Attributes:
        span: Of the waves' angles.
        angle: Of the flow to the array.
        peak: Of the flow along z.
        tissue: Its speed.
        source: How far back a diverging wave's source is.
        focus: The depth at which beams focus. With no span, they are parallel and 2 λ apart, at F/2.
        polar: Whether the maps are on a sector's grid.
    """

    probe: str
    waves: int
    span: float
    angle: float
    frames: int
    peak: float
    tissue: float
    depth: float = 50
    source: float | None = None
    focus: float | None = None
    radius: float = 10
    polar: bool = False

    @property
    def label(self) -> str:
        kind = ", diverging" * (self.source is not None) + ", focused" * (self.focus is not None)
        place = f", {self.depth} λ deep" * (self.depth != 50) + ", polar grid" * self.polar
        return f"{self.probe}, {self.waves} × {self.frames}{kind}{place}"

    def acquisition(self) -> usjax.Acquisition:
        probe = usjax.Probe.preset(self.probe)
        angles = np.radians(np.linspace(-self.span / 2, self.span / 2, self.waves))
        plane = usjax.Acquisition(probe, usjax.PlaneWaves(angles), 4 * probe.center_frequency)
        if self.source is not None:
            return plane.replace(transmits=usjax.DivergingWaves([[0, -self.source * plane.wavelength]]))
        if self.focus is None:
            return plane
        focus, places = self.focus * plane.wavelength, np.arange(1 - self.waves, self.waves, 2)
        origins = np.outer(places * plane.wavelength * (not self.span), [1, 0])
        foci = origins + focus * np.stack([np.sin(angles), np.cos(angles)], axis=1)
        return plane.replace(transmits=usjax.FocusedWaves(foci, focus / 2, origins))

    @property
    def rate(self) -> float:
        return 10e3 / self.waves

    def vessel(self) -> Vessel:
        acquisition, angle = self.acquisition(), np.radians(self.angle)
        nyquist = doppler.nyquist_velocity(self.rate, acquisition.probe.center_frequency)
        sizes = self.depth * acquisition.wavelength, self.radius * acquisition.wavelength
        return Vessel(
            *sizes, angle, self.peak * nyquist / abs(np.sin(angle)), tissue_velocity=self.tissue * nyquist
        )

    def echoes(self, vessel: Vessel, seed: int, noise_db: float | None = -20.0) -> np.ndarray:
        samples = max(round(16 * self.depth), 350)
        return simulate_vessel(
            vessel,
            self.acquisition(),
            samples,
            frames=self.frames,
            frame_rate=self.rate,
            noise_db=noise_db,
            seed=seed,
        )

    def save(self, file: Path, echoes: np.ndarray) -> None:
        usjax.io.save(file, usjax.Recording(echoes, self.acquisition(), np.arange(self.frames) / self.rate))


DESIGN_SETUPS = [
    Setup("L7-4", 1, 0, 45, 32, 0.6, 0.02),
    Setup("L11-5v", 1, 0, 30, 128, 0.15, 0.015),
    Setup("9L-D", 3, 20, 25, 64, 0.4, 0.03),
    Setup("L7-4", 5, 20, -50, 64, 0.5, 0.05),
    Setup("L11-5v", 3, 20, 165, 96, 0.2, 0.01),
    Setup("L11-4v", 1, 0, -40, 12, 0.3, 0.01),
    Setup("L12-3v", 3, 24, 20, 64, 0.25, 0.02),
    Setup("L11-4v", 2, 24, -145, 48, 0.45, 0.02),
    Setup("L22-14v", 5, 16, 60, 48, 0.6, 0.04),
    Setup("L11-5v", 5, 24, -12, 64, 0.15, 0.01),
    Setup("L7-4", 3, 30, 150, 32, 0.35, 0.02),
    Setup("9L-D", 3, 14, -170, 96, 0.15, 0.015),
    Setup("L11-5v", 3, 16, 125, 64, 0.5, 0.03),
    Setup("L7-4", 1, 0, -25, 24, 0.45, 0.015),
    Setup("L11-4v", 3, 18, 12, 48, 0.2, 0.01),
    Setup("L22-14v", 3, 20, -125, 48, 0.5, 0.03),
    Setup("L11-5v", 3, 22, -160, 48, 0.25, 0.015),
    Setup("9L-D", 2, 20, 40, 32, 0.4, 0.02),
    Setup("L12-3v", 4, 18, 145, 32, 0.35, 0.02),
    Setup("L12-3v", 1, 0, 18, 96, 0.2, 0.02),
    Setup("L11-4v", 3, 38, -30, 32, 0.5, 0.02, 22),
    Setup("L7-4", 2, 34, 140, 24, 0.55, 0.03, 25),
    Setup("C5-2v", 1, 0, 150, 40, 0.55, 0.02, 60, 115),
    Setup("C5-2v", 3, 16, -30, 24, 0.6, 0.02),
    Setup("L12-3v", 1, 0, -35, 32, 0.5, 0.02, 50, 250),
    Setup("L11-4v", 26, 0, 35, 16, 0.5, 0.02, 40, focus=45),
    Setup("P4-2v", 24, 54, -50, 16, 0.45, 0.02, 60, focus=70, polar=True),
    Setup("P4-2v", 1, 0, 130, 32, 0.45, 0.02, 60, 20),
    Setup("L7-4", 1, 0, 30, 32, 0.5, 0.02, 50, 68),
]
HELD_OUT_SETUPS = [
    Setup("L7-4", 1, 0, 155, 40, 0.35, 0.025),
    Setup("L11-5v", 1, 0, -35, 64, 0.3, 0.01),
    Setup("L12-3v", 1, 0, -22, 72, 0.25, 0.015),
    Setup("L22-14v", 1, 0, 40, 10, 0.6, 0.03),
    Setup("L11-4v", 3, 16, -15, 40, 0.25, 0.01),
    Setup("L11-5v", 3, 18, 35, 32, 0.45, 0.02),
    Setup("9L-D", 2, 26, -140, 32, 0.5, 0.03),
    Setup("L22-14v", 4, 14, 130, 24, 0.55, 0.02),
    Setup("L12-3v", 3, 36, 28, 32, 0.45, 0.02, 24),
    Setup("L7-4", 2, 30, -145, 32, 0.5, 0.02, 28),
    Setup("C5-2v", 1, 0, 35, 32, 0.5, 0.025, 55, 115),
    Setup("C5-2v", 3, 20, 145, 24, 0.5, 0.02, 45),
    Setup("L11-4v", 1, 0, -150, 32, 0.45, 0.02, 50, 90),
    Setup("L7-4", 20, 0, -40, 16, 0.5, 0.02, 36, focus=40),
    Setup("P4-2v", 20, 46, 135, 12, 0.55, 0.02, 50, focus=60, polar=True),
    Setup("P4-2v", 1, 0, -40, 24, 0.55, 0.025, 70, 16),
    Setup("P4-2v", 3, 40, 45, 24, 0.5, 0.02, 60),
]
NARROW_SETUP = Setup("L7-4", 2, 40, 35, 32, 0.6, 0.02, 18, radius=8)
DRAWN = 0.01
"""The least power that a picture shows, as a share of the top of its scale."""


def vessel_row(seed: int, setup: Setup) -> list[object]:
    """From the channel data, and then from the images that `beamform` stores of it, if they are taken."""
    acquisition, vessel = setup.acquisition(), setup.vessel()
    wavelength, top = acquisition.wavelength, vessel.peak_velocity
    grid, options = workflows.GridOptions(polar=setup.polar), workflows.DopplerOptions
    with tempfile.TemporaryDirectory() as folder:
        file, images, out = (Path(folder, name) for name in ("rf.h5", "images.h5", "flow.h5"))
        setup.save(file, setup.echoes(vessel, seed))
        workflows.doppler(file, out, flow=options(vector=setup.waves > 1 and not setup.focus), grid=grid)
        flow, stored = usjax.io.load_flow(out), None
        processing = workflows.BeamformerOptions(f_number=flow.settings["f_number"])
        if not steers_into_lobes(acquisition):
            workflows.beamform(file, images, grid=grid, processing=processing)
            workflows.doppler(images, out)
            stored = usjax.io.load_flow(out)

    def true_flow(points: np.ndarray) -> np.ndarray:
        is_central = np.linalg.norm(points - [0, vessel.depth], axis=-1) < 25 * wavelength
        return vessel.velocity(points) @ [1, 1j] * is_central

    def false_flow_and_peak(flow: usjax.io.Flow) -> list[float]:
        truth = true_flow(points := flow.grid.points())
        beyond = ~dataclasses.replace(vessel, radius=vessel.radius + 5 * wavelength).contains(points)
        levels = flow.power[0] / np.quantile(flow.power, 0.999)
        false = np.sum(levels[beyond] > DRAWN) / np.sum(levels[vessel.contains(points)] > DRAWN)
        axis = abs(truth) > 0.98 * top
        beams = compound_beams(acquisition, flow.grid, processing.f_number, "tukey")[axis] @ [1, 1j]
        along = -(truth[axis] * beams.conj() / abs(beams)).real
        error = flow.velocity[0][axis].mean() / along.mean() - 1
        return [10 * np.log10(np.quantile(levels[beyond], 0.99)), 100 * false, 100 * error]

    row = [setup.label, acquisition.probe.pitch / wavelength, setup.span, setup.angle]
    row += [100 * top, 100 * vessel.tissue_velocity, *false_flow_and_peak(flow)]
    row += ["", "", ""] if stored is None else false_flow_and_peak(stored)
    if flow.vx is None:
        return [*row, "", "", ""]
    truth = true_flow(flow.grid.points())
    core = abs(truth) > 0.5 * top
    ratios = (flow.vx[0] + 1j * flow.vz[0])[core] / truth[core]
    row.append(100 * (flow.vx[0][core].mean() / truth[core].real.mean() - 1))
    return [*row, float(np.angle(ratios.mean(), deg=True)), float(np.median(abs(np.angle(ratios, deg=True))))]


def report_vessels(title: str, setups: list[Setup], first_seed: int) -> None:
    """The command's defaults, on parabolic flow under moving tissue that is 40 dB brighter."""
    header = ["Probe, waves × frames", "Pitch (λ)", "Span (°)", "Angle (°)", "Peak (cm/s)", "Tissue (cm/s)"]
    for source in "", "Stored: ":
        header += [source + name for name in ("False flow (dB)", "Its area (%)", "Peak's error (%)")]
    header += ["vx's (%)", "Direction's (°)", "Median pixel's (°)"]
    report(title, header, (vessel_row(*each) for each in enumerate(setups, first_seed)))


def design() -> None:
    report_vessels("Simulated vessels that guided the design", DESIGN_SETUPS, 400)


def held_out() -> None:
    report_vessels("Simulated vessels that did not", HELD_OUT_SETUPS, 3300)


def mapped(setup: Setup, echoes: np.ndarray, keep_lobes: bool) -> usjax.io.Flow:
    with tempfile.TemporaryDirectory() as folder:
        setup.save(file := Path(folder, "rf.h5"), echoes)
        workflows.doppler(
            file, out := Path(folder, "flow.h5"), flow=workflows.DopplerOptions(keep_lobes=keep_lobes)
        )
        return usjax.io.load_flow(out)


def weak() -> None:
    """What the tests for lobes take from a thin vessel that is 10 dB weaker and crosses the other's lobes."""
    rows = []
    for seed, setup in enumerate(HELD_OUT_SETUPS, 3300):
        if setup.waves > 1 or setup.probe == "P4-2v" or steers_into_lobes(setup.acquisition()):
            continue
        rng, wavelength = np.random.default_rng(seed), setup.acquisition().wavelength
        angle, peak = rng.choice([-1, 1]) * rng.uniform(8, 20), rng.uniform(0.25, 0.6)
        thin = setup._replace(depth=1.6 * setup.depth, radius=2.5, angle=angle, peak=peak).vessel()
        alone = 10 ** (-10 / 20) * setup.echoes(dataclasses.replace(thin, tissue_db=None), seed + 100, None)
        echoes = setup.echoes(vessel := setup.vessel(), seed)
        without, both, cleaned = (
            mapped(setup, *each) for each in [(echoes, True), (echoes + alone, True), (echoes + alone, False)]
        )
        points = cleaned.grid.points()
        wider = dataclasses.replace(vessel, radius=vessel.radius + 5 * wavelength)
        own = (both.power - without.power)[0]
        inside = (
            thin.contains(points) & ~wider.contains(points) & (own > DRAWN * np.quantile(both.power, 0.999))
        )
        kept = cleaned.power[0][inside] / own[inside]
        rows.append([setup.label, int(inside.sum()), float(np.median(kept)), 100 * np.mean(kept < 0.5)])
    header = [
        "",
        "Pixels that it would colour",
        "Median of the power over its own",
        "Pixels that lose half (%)",
    ]
    report("A thin, weak vessel", header, rows)


def narrow() -> None:
    report_vessels("A narrow, shallow vessel, with other scatterers in each row", [NARROW_SETUP] * 11, 2300)


if __name__ == "__main__":
    run_parts(__doc__, design, held_out, weak, narrow)
