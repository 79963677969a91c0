"""Every job function and file command, cold and warm, at three sizes that nothing was tuned on (on Linux).

`python -m benchmarks.interfaces "usjax track" ssim --sizes 1 10` runs only some. The inputs are synthetic.
"""

import argparse
import dataclasses
import itertools
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial, wraps
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy import ndimage

import usjax
from benchmarks.harness import report
from usjax import beamforming, doppler, losses, metrics, signal, simulation, tracking
from usjax.plots.movies import encode

PROBE = usjax.Probe.linear(elements=191, pitch=230e-6, width=207e-6, center_frequency=5.208e6)
WAVELENGTH = 1540 / PROBE.center_frequency
DIRECTIONS = np.array([[-0.1, 1], [0, 1], [0.1, 1]])
COMMAND = "import sys, usjax.cli; usjax.cli.main(sys.argv[1:]); print(open('/proc/self/status').read())"


@dataclasses.dataclass(frozen=True)
class Inputs:
    """Arguments whose work is `scale` times the papers'. Another seed gives new data of the same shapes."""

    scale: float
    seed: int
    folder: Path

    def odd(self, *lengths: int, axes: int = 2) -> list[int]:
        """Lengths that share the growth between so many `axes`."""
        return [int(length * self.scale ** (1 / axes)) | 1 for length in lengths]

    def noise(self, *shape: int, stream: int = 0) -> np.ndarray:
        return np.random.default_rng([self.seed, stream]).standard_normal(shape, np.float32)

    def grid(self) -> usjax.Grid:
        rows, columns = self.odd(1477, 1193)
        half = min(PROBE.positions[-1, 0], columns * WAVELENGTH / 8)
        return usjax.Grid(np.linspace(-half, half, columns), (32 + np.arange(rows)) * WAVELENGTH / 8)

    def acquisition(self, waves: int = 1) -> usjax.Acquisition:
        angles = 0.006 * (np.arange(waves) - waves // 2)
        return usjax.Acquisition(PROBE, usjax.PlaneWaves(angles), 4 * PROBE.center_frequency)

    def scan(self, waves: int = 1) -> tuple[jax.Array, usjax.Acquisition, usjax.Grid]:
        channels = self.noise(waves, PROBE.elements, *self.odd(2141))
        return jax.device_put(channels), self.acquisition(waves), self.grid()

    def targets(self) -> tuple[jax.Array, usjax.Acquisition]:
        """The echo of a point halfway down the record, in noise."""
        noise, acquisition, _ = self.scan()
        point = simulation.point_phantom(np.array([[0, noise.shape[-1] * WAVELENGTH / 16]]))
        echoes = usjax.simulate(point, acquisition, noise.shape[-1])
        return echoes / abs(echoes).max() + 0.01 * noise, acquisition

    def traces(self) -> tuple[jax.Array, usjax.Acquisition]:
        return self.scan(*self.odd(87))[:2]

    def rf(self, stream: int = 0) -> jax.Array:
        return jax.device_put(self.noise(*self.grid().shape, stream=stream))

    def pair(self) -> tuple[jax.Array, jax.Array]:
        return self.rf(), self.rf(1)

    def envelope(self) -> tuple[jax.Array, usjax.Grid]:
        """On square pixels, so that `regions` hold the same share of them at every size."""
        grid = self.grid()
        x = (np.arange(len(grid.x)) - len(grid.x) // 2) * WAVELENGTH / 8
        return abs(self.rf()), usjax.Grid(x, grid.z)

    def sector(self) -> tuple[jax.Array, usjax.PolarGrid]:
        grid = self.grid()
        return abs(self.rf()), usjax.PolarGrid(np.linspace(-0.7, 0.7, len(grid.x)), grid.z)

    def regions(self) -> tuple[metrics.Disc, metrics.Ring]:
        z = float(self.grid().z.mean())
        return metrics.Disc((0, z), z / 5), metrics.Ring((0, z), z / 4, z / 3)

    def phantom(self) -> tuple[usjax.Phantom, usjax.Acquisition, int]:
        return usjax.Phantom(self.rf(), self.grid()), self.acquisition(3), *self.odd(2141)

    def cine(self) -> np.ndarray:
        """A sector of speckle that drifts and slowly changes."""
        frames, rows, columns = self.odd(41, 473, 631, axes=3)
        one, other = ndimage.gaussian_filter(self.noise(2, rows + frames, columns), (0, 1, 2))
        z, x = np.ogrid[:rows, -(columns // 2) : columns // 2 + 1]
        gain = np.float32(400) * ((abs(x) < 0.8 * z) & (np.hypot(z, x) < 0.95 * rows))
        moved = (abs(one[t:][:rows] + 0.3j * other[frames - t :][:rows]) for t in range(frames))
        return np.array([np.minimum(gain * frame, 255).astype(np.uint8) for frame in moved])

    def nodes(self) -> np.ndarray:
        count = self.odd(101, axes=3)[0] ** 2 // 101
        return (0.5 + 0.08 * np.tanh(self.noise(count, 2))) * self.odd(473, 631, axes=3)

    def tracks(self) -> np.ndarray:
        frames, nodes = self.odd(121, 301)
        return 100 * self.noise(1, nodes, 2, stream=1) + self.noise(frames, nodes, 2)

    def ensemble(self, *waves: int) -> jax.Array:
        real, imaginary = self.noise(2, *waves, *self.odd(65, 251, 251, axes=3))
        return jax.device_put(real + 1j * imaginary)

    def recording(self, waves: int = 1, frames: int = 1, samples: int | None = None) -> usjax.Recording:
        channels = self.noise(frames, waves, PROBE.elements, samples or self.odd(2141)[0])
        return usjax.Recording(channels, self.acquisition(waves))

    def channel_file(self, *sizes: int) -> Path:
        usjax.io.save(path := self.folder / "channels.h5", self.recording(*sizes))
        return path

    def loop_file(self) -> Path:
        return self.channel_file(1, *self.odd(301, axes=1), 701)

    def image_file(self) -> Path:
        rf = self.noise(1, *self.grid().shape)
        with usjax.io.writing_images(path := self.folder / "images.h5", self.grid()) as write:
            write(image=rf, envelope=abs(rf))
        return path

    def video(self) -> Path:
        frames = (np.pad(frame, (0, 1))[..., None].repeat(3, axis=-1) for frame in self.cine())
        encode(path := self.folder / "cine.mp4", frames, 30, ".mp4")
        return path

    def grid_options(self) -> list[Any]:
        grid = self.grid()
        return ["--shape", *grid.shape, "--x-mm", *1e3 * grid.x[[0, -1]], "--z-mm", *1e3 * grid.z[[0, -1]]]


def with_gradient(loss: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    return jax.jit(jax.value_and_grad(wraps(loss)(partial(loss, **options))))


def simulate_physics(s: Inputs) -> Callable[[], Any]:
    physics = simulation.random_physics(jax.random.key(0), s.acquisition(3))
    return partial(usjax.simulate, *s.phantom(), physics=physics)


def read_channels(path: Path) -> np.ndarray:
    return usjax.load(path).channels[:]


class Job(NamedTuple):
    name: str
    prepare: Callable[[Inputs], Any]
    """Gives the call to time, or a command's arguments."""
    shrunk: int = 1
    """Every size of a heavy job is divided by this."""


def function(
    call: Any, arguments: Callable[[Inputs], Any], shrunk: int = 1, note: str = "", **options: Any
) -> Job:
    name = ", ".join(filter(None, [call.__name__, note]))
    return Job(name, lambda s: partial(call, *arguments(s), **options), shrunk)


def command(name: str, arguments: Callable[[Inputs], list[Any]], shrunk: int = 1) -> Job:
    return Job(f"usjax {name}", lambda s: [name.split(",")[0], *arguments(s)], shrunk)


JOBS = [
    function(usjax.beamform, Inputs.scan, 1, "spectral, 1 wave", method="spectral"),
    function(usjax.beamform, lambda s: s.scan(87), 10, "spectral, 87 waves", method="spectral"),
    function(usjax.beamform, Inputs.scan, 5, "das, 1 wave", method="das"),
    function(beamforming.coherence_factor, Inputs.scan, 10),
    function(beamforming.dmas, Inputs.scan, 10),
    function(beamforming.minimum_variance, Inputs.scan, 200),
    function(beamforming.reconstruct, Inputs.scan, 50),
    function(beamforming.autofocus, Inputs.targets, 2, "1 wave"),
    function(signal.analytic_signal, lambda s: s.traces()[:1], 10),
    function(signal.demodulate, Inputs.traces, 10),
    function(signal.bandpass, Inputs.traces, 10),
    function(signal.pulse_filter, Inputs.traces, 10),
    function(signal.time_gain, Inputs.traces, 10),
    function(signal.estimate_center_frequency, lambda s: (s.traces()[0], 20e6), 10),
    function(usjax.envelope, lambda s: [s.rf()]),
    function(usjax.bmode, lambda s: [s.rf()]),
    function(usjax.scan_convert, Inputs.sector),
    function(usjax.normalization_map, lambda s: (s.pair(), s.grid()), 1, "2 frames"),
    function(usjax.simulate, Inputs.phantom, 10, "3 waves"),
    Job("simulate, 3 waves with physics", simulate_physics, 50),
    function(usjax.enhance, lambda s: (s.rf(), s.acquisition(), s.grid())),
    function(with_gradient(losses.mslae), Inputs.pair),
    function(with_gradient(losses.echogenicity_kl), Inputs.pair),
    function(with_gradient(losses.kld_mslae), Inputs.pair),
    function(with_gradient(losses.envelope_error, pixel=(1 / 8, 1 / 8)), Inputs.pair, 5),
    function(metrics.psnr, Inputs.pair),
    function(metrics.ssim, Inputs.pair),
    function(metrics.histogram_kl, Inputs.pair),
    function(metrics.level_error, Inputs.pair, pixel=(1 / 8, 1 / 4)),
    function(metrics.contrast, lambda s: (*s.envelope(), *s.regions())),
    function(metrics.cnr, lambda s: (*s.envelope(), *s.regions())),
    function(metrics.gcnr, lambda s: (*s.envelope(), *s.regions())),
    function(metrics.speckle_snr, lambda s: (*s.envelope(), s.regions()[0])),
    function(metrics.speckle_resolution, lambda s: (*s.envelope(), s.regions()[0])),
    function(metrics.point_fwhm, lambda s: (*s.envelope(), s.regions()[0].center)),
    function(doppler.svd_filter, lambda s: [s.ensemble()]),
    function(doppler.polynomial_filter, lambda s: [s.ensemble()]),
    function(doppler.highpass_filter, lambda s: (s.ensemble(), 200, 4000)),
    function(doppler.color_doppler, lambda s: (s.ensemble(), 0.3), smoothing=2),
    function(doppler.power_doppler, lambda s: [s.ensemble()]),
    function(doppler.vector_flow, lambda s: (s.ensemble(3), DIRECTIONS, 0.3), 3, "3 waves", smoothing=8),
    function(doppler.spectrogram, lambda s: (s.ensemble(), 0.3), 100),
    function(usjax.io.save, lambda s: (s.folder / "saved.h5", s.recording(*s.odd(87))), 10),
    Job("load", lambda s: partial(read_channels, s.channel_file(*s.odd(87))), 10),
    function(usjax.load_cine, lambda s: [s.video()], 5, "MP4"),
    function(usjax.select_nodes, lambda s: (s.cine(), len(s.nodes()))),
    function(usjax.track, lambda s: (s.cine(), s.nodes())),
    function(usjax.track, lambda s: (s.cine(), s.nodes()), 1, "blocks", method="block_matching"),
    function(tracking.find_sector, lambda s: [s.cine()]),
    function(tracking.blank_annotations, lambda s: [s.cine()]),
    function(tracking.find_beats, lambda s: [s.cine()]),
    function(tracking.longitudinal_strain, lambda s: [s.tracks()]),
    function(tracking.strain_tensor, lambda s: [s.tracks()]),
    command("--help", lambda s: []),
    command("info", lambda s: [s.channel_file(*s.odd(87))], 10),
    command("beamform", lambda s: [s.channel_file(), *s.grid_options(), "-o", "out.h5"], 2),
    command("beamform, to MP4", lambda s: [s.loop_file(), "--shape", 131, 127, "-o", "out.mp4"], 10),
    command(
        "measure", lambda s: [s.image_file(), "--lesion-mm=0,9,3", "--point-mm=0,9", "--speckle-mm=0,9,4,4"]
    ),
    command(
        "simulate", lambda s: ["--waves", max(1, round(50 * s.scale)), "--seed", s.seed, "-o", "out.h5"], 10
    ),
    command("enhance", lambda s: [s.channel_file(), *s.grid_options(), "-o", "out.h5"], 2),
    command(
        "doppler", lambda s: [s.loop_file(), "--frame-rate", 4000, "--shape", 131, 127, "-o", "out.h5"], 3
    ),
    command("track", lambda s: [s.video(), "--count", len(s.nodes()), "-o", "out"], 5),
]


class Call(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: int
    compilations: int


def peak_megabytes(status: str) -> int:
    return int(re.findall(r"VmHWM:\s+(\d+)", status)[0]) // 1000


def run_function(call: Callable[[], Any], compiled: list[str]) -> Call:
    before, start, cpu = len(compiled), time.perf_counter(), time.process_time()
    jax.block_until_ready(call())
    seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
    on_device = (jax.devices()[0].memory_stats() or {}).get("peak_bytes_in_use", 0) // 10**6
    peak = on_device or peak_megabytes(Path("/proc/self/status").read_text())
    return Call(seconds, cpu, peak, len(compiled) - before)


def run_command(arguments: list[Any], folder: Path) -> Call:
    """As a whole process, whose compilation cache is in `folder`."""
    cache, words = folder / "cache", [sys.executable, "-c", COMMAND, *map(str, arguments)]
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    before, start, cpu = len([*cache.glob("*")]), time.perf_counter(), sum(os.times()[2:4])
    output = subprocess.check_output(words, cwd=folder, env=environment, text=True)
    seconds, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - cpu
    return Call(seconds, cpu, peak_megabytes(output), len([*cache.glob("*")]) - before)


def run_job(index: int, sizes: list[float]) -> list[str]:
    """A row of the table. Sizes must rise, since a process's peak never falls."""
    job, compiled, cold, warm = JOBS[index], [], [], []
    jax.monitoring.register_event_duration_secs_listener(
        lambda event, *_, **__: "backend_compile" in event and compiled.append(event)
    )

    def run(inputs: Inputs, patience: float = 0) -> Call:
        """The quickest of the calls that fit in `patience` seconds, with all that they compiled."""
        if not callable(task := job.prepare(inputs)):
            return run_command(task, inputs.folder)
        jax.block_until_ready(task.args)
        calls = [run_function(task, compiled)]
        while sum(call.seconds for call in calls) < patience and len(calls) < 5:
            calls.append(run_function(task, compiled))
        return min(calls)._replace(compilations=sum(call.compilations for call in calls))

    for size in sizes:
        jax.clear_caches()
        with tempfile.TemporaryDirectory() as folder:
            cold.append(run(Inputs(size / job.shrunk, 0, Path(folder))))
            warm.append(run(Inputs(size / job.shrunk, 1, Path(folder)), patience=0.2))
    seconds, cpu_seconds, megabytes, compilations = zip(*warm, strict=True)
    growth = [after / before for before, after in itertools.pairwise(seconds)]
    columns = [call.seconds for call in cold], seconds, growth, cpu_seconds, megabytes
    return [
        job.name + (f" (sizes ÷ {job.shrunk})" if job.shrunk > 1 else ""),
        *(
            " / ".join(f"{value:.2g}" if value < 10 else f"{value:.0f}" for value in column)
            for column in columns
        ),
        "YES" if any(compilations) else "no",
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", default=[""], help="how their names start")
    parser.add_argument("--sizes", nargs="+", type=float, default=[0.1, 1, 10], help="1 is the papers'")
    options = parser.parse_args()
    chosen = [index for index, job in enumerate(JOBS) if job.name.startswith(tuple(options.jobs))]
    if not chosen:
        parser.error(f"the jobs are: {'; '.join(job.name for job in JOBS)}")
    # Each job has a process of its own, forked from one that has done the imports and holds no device.
    context, sizes, rows = multiprocessing.get_context("forkserver"), sorted(options.sizes), []
    context.set_forkserver_preload([name for name in sys.modules if name.startswith("usjax")])
    for index in chosen:
        with ProcessPoolExecutor(1, context) as pool:
            result = pool.submit(run_job, index, sizes)
        error = result.exception()
        rows.append([JOBS[index].name, f"failed: {error!r}"] if error else result.result())
        print(*rows[-1], sep=" | ", file=sys.stderr)
    title = (
        f"At {' / '.join(f'{size:g}' for size in sizes)} times the work of 191 × 2141 samples a wave "
        "(87 waves for signals and files), 1477 × 1193 pixels, 101 nodes in 41 × 473 × 631, "
        "121 frames of 301 tracks, an ensemble of 65 × 251 × 251, or a recording of 301 frames. "
        "Losses include their gradients"
    )
    header = ["", "Cold (s)", "Warm (s)", "Growth (×)", "Warm CPU (s)", "Peak (MB)", "Recompiled"]
    report(title, header, rows)
    sys.exit(any(len(row) < len(header) for row in rows))


if __name__ == "__main__":
    main()
