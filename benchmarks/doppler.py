"""Doppler: a real rotating disc and the speed beside PyMUST and ultraspy, the SVD filter beside NumPy's, and
long recordings. To run only some parts, name them: disc, speed, svd or lengths."""

import functools
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks.harness import SAMPLE_DATA, measure, report, run_parts
from tests.doppler import scenes
from tests.reference import error_db
from usjax import doppler, workflows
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
    run_parts(__doc__, disc, speed, svd, lengths)
