"""Doppler: a real rotating disc and the speed beside PyMUST and ultraspy, the SVD filter beside NumPy's,
simulated vessels, the choice of rank, and long recordings. To run only some parts, name them: disc, speed,
svd, vessels, held_out, narrow, ranks, last_term or lengths."""

import dataclasses
import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks.harness import SAMPLE_DATA, measure, report
from tests.doppler import scenes
from tests.reference import error_db
from usjax import doppler, workflows
from usjax.beamforming.compound_directions import compound_beams
from usjax.doppler import remnant, response
from usjax.doppler.svd import decompose
from usjax.simulation import Vessel, simulate_vessel

DISC = SAMPLE_DATA / "channels" / "PWI_disk.mat"
DISC_GRID = usjax.Grid(np.linspace(-12.5e-3, 12.5e-3, 251), np.linspace(10e-3, 35e-3, 251))
Job = Callable[[], np.ndarray | jax.Array]


def ours(rf: np.ndarray, acquisition: usjax.Acquisition, grid: usjax.Grid, rate: float, svd: bool) -> Job:
    nyquist = doppler.nyquist_velocity(rate, acquisition.probe.center_frequency, acquisition.sound_speed)

    def color() -> jax.Array:
        images = usjax.beamform(
            usjax.signal.preemphasize(rf, acquisition), acquisition, grid, f_number=1.0, analytic=True
        )
        return doppler.color_doppler(
            doppler.svd_filter(images) if svd else images, nyquist, smoothing=2.4
        ).velocity

    return color


def pymust_jobs(
    rf: np.ndarray, acquisition: usjax.Acquisition, grid: usjax.Grid, rate: float
) -> tuple[Job, Job]:
    """From nothing, and with the matrix of delay-and-sum built already. Its Hamming window is 5 × 5."""
    import pymust

    probe, param = acquisition.probe, pymust.utils.Param()
    param.update(fs=acquisition.sampling_frequency, fc=probe.center_frequency, pitch=probe.pitch, PRF=rate)
    param.update(c=float(acquisition.sound_speed), Nelements=probe.elements, width=probe.width, fnumber=1.0)
    param.update(TXdelay=np.zeros((1, probe.elements)), t0=np.array([float(acquisition.start_time)]))
    param.update(bandwidth=100 * probe.bandwidth)
    signals, (x, z) = np.array(rf[:, 0].T, float), np.meshgrid(grid.x, grid.z)

    def matrix() -> object:
        return pymust.dasmtx(1j * np.array(signals.shape[:2]), x, z, param)

    def color(built: object) -> np.ndarray:
        iq = pymust.rf2iq(signals, param).reshape(-1, len(rf), order="F")
        images = (built @ iq).reshape(*grid.shape, -1, order="F")
        return pymust.iq2doppler(images, param, np.array([5, 5]))[0]

    return lambda: color(matrix()), functools.partial(color, matrix())


def ultraspy_job(rf: np.ndarray, acquisition: usjax.Acquisition, grid: usjax.Grid, rate: float) -> Job:
    from ultraspy.beamformers.das import DelayAndSum
    from ultraspy.cpu.doppler import get_color_doppler_map
    from ultraspy.cpu.signal import rf2iq
    from ultraspy.probes.factory import build_probe
    from ultraspy.scan import GridScan

    probe, start, speed = acquisition.probe, float(acquisition.start_time), float(acquisition.sound_speed)
    frequency, sampling, elements = (
        probe.center_frequency,
        acquisition.sampling_frequency,
        np.arange(probe.elements)[None],
    )
    setup = {
        "sampling_freq": sampling,
        "sound_speed": speed,
        "t0": start,
        "delays": np.zeros(elements.shape),
        "sequence_elements": {"emitted": elements, "received": elements},
        "signal_duration": None,
        "prf": rate,
    }
    beamformer, scan = DelayAndSum(is_iq=True, on_gpu=False), GridScan(grid.x, grid.z, on_gpu=False)
    beamformer.automatic_setup(
        setup, build_probe("linear", nb_elements=probe.elements, pitch=probe.pitch, central_freq=frequency)
    )
    beamformer.update_setup("f_number", 1.0)

    def color() -> np.ndarray:
        iq = rf2iq(rf, frequency, sampling, start, bandwidth=100 * probe.bandwidth)
        images = beamformer.beamform_packet(iq, scan)
        return get_color_doppler_map(images, speed * rate / (4 * frequency), "hamming", 5).T

    return color


def agreement(velocity: np.ndarray, reference: np.ndarray, inside: np.ndarray) -> list[str]:
    """The correlation and the slope."""
    pair = np.asarray(reference)[inside], np.asarray(velocity)[inside]
    return [f"{np.corrcoef(*pair)[0, 1]:.4f}", f"{np.polyfit(*pair, 1)[0]:.3f}"]


def disc() -> None:
    """The command's own maps, with its default filter, against PyMUST's with no filter."""
    recording, rows = usjax.load(DISC), []
    reference = pymust_jobs(np.asarray(recording.channels), recording.acquisition, DISC_GRID, 1e4)[1]()
    inside = np.linalg.norm(DISC_GRID.points() - [-0.8e-3, 22.5e-3], axis=-1) < 9.5e-3
    with tempfile.TemporaryDirectory() as folder:
        for f_number in 1.0, None:
            processing, out = workflows.BeamformerOptions(f_number=f_number), Path(folder, "flow.h5")
            done = workflows.doppler(DISC, out, grid=DISC_GRID, processing=processing)
            velocity = usjax.io.load_flow(out).velocity[0]
            rows.append([f_number or "default", done.ranks[0], *agreement(velocity, reference, inside)])
    report("The rotating disc against PyMUST at F/1", ["F-number", "Rank", "Correlation", "Slope"], rows)


def speed() -> None:
    """From RF in memory to a colour map, at F/1."""
    recording, probe = usjax.load(DISC), usjax.Probe.preset("L11-5v")
    plane = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 4 * probe.center_frequency)
    vessel = Vessel(depth=12e-3, tissue_db=None, peak_velocity=0.5)
    cases = {
        "Disc": (np.asarray(recording.channels), recording.acquisition, DISC_GRID, 1e4),
        "Vessel": (
            simulate_vessel(vessel, plane, 1024, frames=64, frame_rate=1e4),
            plane,
            usjax.Grid(np.linspace(-16e-3, 16e-3, 320), np.linspace(3e-3, 23e-3, 200)),
            1e4,
        ),
    }
    rows = []
    for name, case in cases.items():
        plain, filtered = (measure(ours(*case, svd)) for svd in (False, True))
        whole, built = (
            measure(job, repeats) for job, repeats in zip(pymust_jobs(*case), (1, 3), strict=True)
        )
        ultraspy = measure(ultraspy_job(*case), 1)
        seconds = [plain.first, plain.warm, filtered.warm, whole.warm, built.warm, ultraspy.warm]
        size = "{} frames onto {} × {}".format(len(case[0]), *case[2].shape)
        rows.append([f"{name}, {size}", *seconds, min(whole.warm, ultraspy.warm) / plain.warm])
        points = case[2].points()
        inside = (
            vessel.contains(points)
            if name == "Vessel"
            else np.linalg.norm(points - [0, 22.5e-3], axis=-1) < 8e-3
        )
        print(
            name,
            "correlation and slope against PyMUST's:",
            *(agreement(each.result, built.result, inside) for each in (plain, ultraspy)),
        )
    header = ["", "First call", "Later", "With the SVD filter", "PyMUST", "PyMUST, matrix built", "ultraspy"]
    report("From RF to a colour map, in seconds", [*header, "× the faster, from RF"], rows)


def svd() -> None:
    """Clutter 60 dB above the blood, in complex64. The errors are relative to the filtered result."""
    rows = []
    for frames, side, rank in (32, 128, 4), (200, 256, 20):
        images = scenes.cluttered(np.random.default_rng(frames), frames, side, rank)

        def by_numpy(images: np.ndarray = images, rank: int = rank) -> np.ndarray:
            casorati = images.reshape(len(images), -1).T
            left, values, right = np.linalg.svd(casorati, full_matrices=False)
            return (casorati - left[:, :rank] * values[:rank] @ right[:rank]).T.reshape(images.shape)

        given = measure(functools.partial(doppler.svd_filter, jnp.asarray(images), rank))
        theirs, exact = measure(by_numpy, 2), by_numpy(images.astype(complex))
        errors = error_db(given.result, theirs.result), error_db(given.result, exact)
        rows.append(
            [
                f"{frames} × {side} × {side}",
                given.first,
                given.warm,
                theirs.warm,
                theirs.warm / given.warm,
                *errors,
            ]
        )
    header = [
        "",
        "First call (s)",
        "Later (s)",
        "NumPy (s)",
        "× NumPy",
        "From NumPy's (dB)",
        "From float64 (dB)",
    ]
    report("The SVD filter", header, rows)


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


DESIGN_SETUPS = [
    Setup("L7-4", 1, 0, 45, 32, 0.6, 0.02),
    Setup("L11-5v", 1, 0, 30, 128, 0.15, 0.015),
    Setup("9L-D", 3, 20, 25, 64, 0.4, 0.03),
    Setup("L7-4", 5, 20, -50, 64, 0.5, 0.05),
    Setup("L11-5v", 3, 20, 165, 96, 0.2, 0.01),
]
LATER_DESIGN_SETUPS = [
    Setup("L11-4v", 1, 0, -40, 12, 0.3, 0.01),
    Setup("L12-3v", 3, 24, 20, 64, 0.25, 0.02),
    Setup("L11-4v", 2, 24, -145, 48, 0.45, 0.02),
    Setup("L22-14v", 5, 16, 60, 48, 0.6, 0.04),
    Setup("L11-5v", 5, 24, -12, 64, 0.15, 0.01),
    Setup("L7-4", 3, 30, 150, 32, 0.35, 0.02),
    Setup("9L-D", 3, 14, -170, 96, 0.15, 0.015),
    Setup("L11-5v", 3, 16, 125, 64, 0.5, 0.03),
]
HELD_OUT_SETUPS = [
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
]
NARROW_SETUP = Setup("L7-4", 2, 40, 35, 32, 0.6, 0.02, 18, radius=8)


def vessel_row(seed: int, setup: Setup) -> list[object]:
    """From the channel data, and then from the images that `beamform` stores of it."""
    acquisition, rate, angle = setup.acquisition(), 10e3 / setup.waves, np.radians(setup.angle)
    probe, wavelength = acquisition.probe, acquisition.wavelength
    nyquist, pitch = doppler.nyquist_velocity(rate, probe.center_frequency), probe.pitch / wavelength
    top = setup.peak * nyquist / abs(np.sin(angle))
    sizes = setup.depth * wavelength, setup.radius * wavelength
    vessel = Vessel(*sizes, angle, top, tissue_velocity=setup.tissue * nyquist)
    samples = max(round(16 * setup.depth), 350)
    rf = simulate_vessel(vessel, acquisition, samples, frames=setup.frames, frame_rate=rate, seed=seed)
    grid, options = workflows.GridOptions(polar=setup.polar), workflows.DopplerOptions
    with tempfile.TemporaryDirectory() as folder:
        file, images, out = (Path(folder, name) for name in ("rf.h5", "images.h5", "flow.h5"))
        usjax.io.save(file, usjax.Recording(rf, acquisition, np.arange(setup.frames) / rate))
        workflows.doppler(file, out, flow=options(vector=setup.waves > 1 and not setup.focus), grid=grid)
        flow = usjax.io.load_flow(out)
        processing = workflows.BeamformerOptions(f_number=flow.settings["f_number"])
        workflows.beamform(file, images, grid=grid, processing=processing)
        workflows.doppler(images, out)
        stored = usjax.io.load_flow(out)

    def true_flow(points: np.ndarray) -> np.ndarray:
        is_central = np.linalg.norm(points - [0, vessel.depth], axis=-1) < 25 * wavelength
        return vessel.velocity(points) @ [1, 1j] * is_central

    def false_flow_and_peak(flow: usjax.io.Flow) -> list[float]:
        truth = true_flow(points := flow.grid.points())
        beyond = dataclasses.replace(vessel, radius=vessel.radius + 5 * wavelength)
        outside = np.quantile(flow.power[0][~beyond.contains(points)], 0.99)
        axis = abs(truth) > 0.98 * top
        beams = compound_beams(acquisition, flow.grid, processing.f_number, "tukey")[axis] @ [1, 1j]
        along = -(truth[axis] * beams.conj() / abs(beams)).real
        error = flow.velocity[0][axis].mean() / along.mean() - 1
        return [10 * np.log10(outside / np.quantile(flow.power, 0.999)), 100 * error]

    row = [setup.label, pitch, setup.span, setup.angle, 100 * top, 100 * vessel.tissue_velocity]
    row += [*false_flow_and_peak(flow), *false_flow_and_peak(stored)]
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
    header += [
        "False flow (dB)",
        "Peak's error (%)",
        "Stored: false flow (dB)",
        "Stored: peak's (%)",
    ]
    header += ["vx's (%)", "Direction's (°)", "Median pixel's (°)"]
    report(title, header, (vessel_row(*each) for each in enumerate(setups, first_seed)))


def vessels() -> None:
    report_vessels("Simulated vessels that guided the design", DESIGN_SETUPS, 400)
    report_vessels("Those that guided its revision", LATER_DESIGN_SETUPS, 800)


def held_out() -> None:
    report_vessels("Simulated vessels that did not", HELD_OUT_SETUPS, 2200)


def narrow() -> None:
    report_vessels("A narrow, shallow vessel, with other scatterers in each row", [NARROW_SETUP] * 11, 2300)


SCENES = [
    ("Usual", scenes.random_vessel, range(3000, 3080)),
    ("Hard", scenes.hard_vessel, range(90000, 90180)),
    ("Fast tissue, 8 or 12 frames", scenes.hard_vessel, [n for n in range(96000, 97800) if n % 12 in (1, 3)]),
    ("Two vessels", scenes.two_vessels, range(95000, 95120)),
]


def ranks() -> None:
    """How much more error the chosen rank leaves than the best one, on scenes it was not tuned on."""
    rows = []
    for name, make, seeds in SCENES:
        losses = []
        for scene in map(make, seeds):
            chosen, tenth = int(doppler.clutter_rank(scene.images)), round(len(scene.images) / 10)
            losses.append(scenes.rank_losses(scene)[[chosen, tenth]])
        for rule, found in zip(
            ("Chosen from the data", "A tenth of the frames"), np.transpose(losses), strict=True
        ):
            rows.append([name, rule, *np.quantile(found, [0.5, 0.9, 1]).tolist(), int(np.sum(found > 3))])
    header = ["Scenes", "Rank", "Median", "90th percentile", "Worst", "Scenes above 3 dB"]
    report("Error above the best rank's, in dB", header, rows)


def last_term() -> None:
    """What removing the tissue's last term gains and costs, and whether the cut-off covers lost vessels."""

    @jax.jit
    def filter_of(images: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        parts = decompose(images, None)
        left = remnant.find(parts, images, jnp.mean(abs(images) ** 2, axis=0), 1.0, (16.0, 16.0))
        term = left.term[:, None, None] * left.image[None]
        return parts.matrix, term, response.cutoff(response.response(parts.matrix), 1)

    rows = []
    for name, make, seeds in SCENES:
        gains, losses, removed, covered = [], [], 0, 0
        for scene in map(make, seeds):
            matrix, term, cutoff = jax.device_get(filter_of(scene.images))
            kept, blood = (np.tensordot(matrix, each, 1) for each in (scene.images, scene.blood))
            specks = [np.quantile(np.sum(abs(kept - blood - each) ** 2, axis=0), 0.99) for each in (0, term)]
            gains.append(10 * np.log10(specks[0] / specks[1]))
            true, blood, term = (each[:, scene.lumen] for each in (scene.blood, blood, term))
            power, left = np.vdot(true, true).real, np.vdot(blood, blood).real
            losses.append(100 * (left - np.vdot(blood, blood - term).real ** 2 / left) / power)
            removed += (is_removed := left < power / 4)
            covered += is_removed and abs(scenes.kasai(true).mean()) < cutoff
        rows.append([name, *np.quantile(gains, [0.5, 0.9]).tolist(), max(losses), removed, covered])
    header = ["Scenes", "Specks fall by (dB), median", "90th percentile", "Most of a vessel's power lost (%)"]
    report("The tissue's last term", [*header, "Vessels that the filter took", "Below its cut-off"], rows)


MEASURED_COMMAND = """
import re, sys
from usjax.cli import main
main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""
"""It prints its own peak memory, since `getrusage` would count this process's too."""


def lengths() -> None:
    """The whole command, on the disc's frames repeated. Compiled code is cached, as after any first run."""
    recording, rows = usjax.load(DISC), []
    channels = np.asarray(recording.channels)
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "rf.h5"), Path(folder, "flow.h5")
        for options, counts in (["--ensemble", "32"], (96, 960)), ([], (256, 2560)):
            for frames in counts:
                repeated = usjax.io.Channels(
                    (frames, *channels.shape[1:]), np.float32, lambda frame: channels[frame % 32]
                )
                usjax.io.save(file, usjax.Recording(repeated, recording.acquisition, np.arange(frames) / 1e4))
                words = ["doppler", file, "--out", out, "--pixel-mm", "0.2", *options]
                for _ in "first run", "measured run":
                    start = time.perf_counter()
                    printed = subprocess.check_output([sys.executable, "-c", MEASURED_COMMAND, *words])
                peak = round(int(printed.split()[-1]) / 1024)
                rows.append([" ".join(options), frames, time.perf_counter() - start, peak])
    report("Long recordings", ["Options", "Frames", "Seconds", "Peak memory (MB)"], rows)


if __name__ == "__main__":
    parts = disc, speed, svd, vessels, held_out, narrow, ranks, last_term, lengths
    if set(sys.argv[1:]) - {part.__name__ for part in parts}:
        sys.exit(__doc__)
    for part in parts:
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
