"""Each probe, transmit, beamformer and signal operation, beside ultraspy or PyMUST where they have it."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pymust
from ultraspy.beamformers.capon import Capon
from ultraspy.beamformers.fdmas import FilteredDelayMultiplyAndSum

import usjax
from benchmarks.harness import measure, report
from benchmarks.peers import ultraspy_image, ultraspy_on_gpu
from usjax import beamforming, metrics, signal

F_NUMBER, SAMPLES = 1.5, 1500
LINEAR, PHASED, CONVEX = (usjax.Probe.preset(name) for name in ("L7-4", "P4-2v", "C5-2v"))
GRID = usjax.Grid(x=np.linspace(-0.019, 0.019, 387), z=np.linspace(0.005, 0.05, 609))
ON_GPU = ultraspy_on_gpu()
ULTRASPY = f"ultraspy ({'GPU' if ON_GPU else 'CPU'})"
rows: list[list[Any]] = []


def compare(
    name: str, ours: Callable[[], Any], peer_name: str = "", peer: Callable[[], Any] | None = None
) -> None:
    timing = measure(ours, 2)
    theirs = peer and measure(peer, 1).warm
    rows.append(
        [name, timing.first, timing.warm, peer_name, theirs or "", theirs / timing.warm if theirs else ""]
    )


def recording(probe: usjax.Probe, waves: Any) -> tuple[jax.Array, usjax.Acquisition]:
    channels = np.random.default_rng(0).standard_normal((len(waves), probe.elements, SAMPLES), np.float32)
    return jnp.asarray(channels), usjax.Acquisition(probe, waves, 4 * probe.center_frequency)


def transmits() -> None:
    fan, centres = np.linspace(-0.25, 0.25, 11), LINEAR.positions[::2]
    cases = {
        "11 plane waves, linear": (LINEAR, usjax.PlaneWaves(fan)),
        "11 diverging waves, phased": (PHASED, usjax.DivergingWaves(np.stack([fan / 30, 0 * fan - 0.01], 1))),
        "11 diverging waves, convex": (CONVEX, usjax.DivergingWaves(np.stack([fan / 30, 0 * fan - 0.05], 1))),
        "64 focused beams": (LINEAR, usjax.FocusedWaves(centres + np.array([0, 0.025]), 0.01, centres)),
        "64 single elements": (LINEAR, usjax.SingleElements(centres)),
    }
    for name, case in cases.items():
        data = *recording(*case), GRID
        peer = (ULTRASPY, ultraspy_image(*data, F_NUMBER)) if len(case[1]) == 11 else ()
        compare(name, lambda data=data: usjax.beamform(*data, f_number=F_NUMBER), *peer)


def adaptive() -> None:
    data = *recording(LINEAR, usjax.PlaneWaves([0.0])), GRID
    compare("Coherence factor, 1 wave", lambda: beamforming.coherence_factor(*data, f_number=F_NUMBER))
    fine = *data[:2], usjax.Grid(GRID.x[::3], np.linspace(0.005, 0.05, 2001))  # The peer's filter needs it.
    peer = ultraspy_image(*fine, F_NUMBER, FilteredDelayMultiplyAndSum(on_gpu=ON_GPU, oversample=1))
    name = "Delay-multiply-and-sum, 1 wave onto 2001 × 129"
    compare(name, lambda: beamforming.dmas(*fine, f_number=F_NUMBER), ULTRASPY, peer)
    small = *data[:2], usjax.Grid(GRID.x[::6], GRID.z[::6])
    peer = ultraspy_image(*small, F_NUMBER, Capon(on_gpu=ON_GPU, diagonal_loading_mode=True))
    name = "Minimum variance, 1 wave onto 102 × 65"
    compare(name, lambda: beamforming.minimum_variance(*small, f_number=F_NUMBER), ULTRASPY, peer)


def inverse() -> None:
    _, acquisition = recording(LINEAR, usjax.PlaneWaves([-0.1, 0, 0.1]))
    grid = usjax.default_grid(acquisition, SAMPLES)
    phantom = usjax.simulation.random_phantom(jax.random.key(0), grid)
    size = f"3 waves, {grid.shape[0]} × {grid.shape[1]}"
    compare(f"Simulation (H), {size}", lambda: usjax.simulate(phantom, acquisition, SAMPLES))
    channels = usjax.simulate(phantom, acquisition, SAMPLES)
    compare(
        f"Least squares, 20 iterations, {size}", lambda: beamforming.reconstruct(channels, acquisition, grid)
    )
    compare("Autofocus, 3 waves", lambda: beamforming.autofocus(channels, acquisition))


def signals() -> None:
    channels, acquisition = recording(LINEAR, usjax.PlaneWaves(np.zeros(75)))
    rate, center, on_host = acquisition.sampling_frequency, LINEAR.center_frequency, np.array(channels)
    compare(
        "Demodulation, 75 × 128 × 1500",
        lambda: signal.demodulate(channels, acquisition)[0],
        "PyMUST (CPU)",
        lambda: pymust.rf2iq(on_host.T, rate, center),
    )
    compare("Band-pass filter, the same", lambda: signal.bandpass(channels, acquisition))
    compare("Time gain, the same", lambda: signal.time_gain(channels, acquisition))
    sector = usjax.PolarGrid(np.linspace(-0.7, 0.7, 400), np.linspace(0.005, 0.12, 1600))
    image = jnp.asarray(np.random.default_rng(0).rayleigh(size=sector.shape), jnp.float32)
    compare("Scan conversion of 1600 × 400", lambda: usjax.scan_convert(image, sector)[0])
    inside, outside = metrics.Disc((0, 0.03), 4e-3), metrics.Ring((0, 0.03), 5e-3, 7e-3)
    compare("gCNR", lambda: metrics.gcnr(image[:609, :387], GRID, inside, outside))


if __name__ == "__main__":
    for part in (transmits, adaptive, inverse, signals):
        part()
    title = f"{SAMPLES} samples onto 609 × 387 at F/{F_NUMBER}, unless stated"
    report(title, ["", "First call (s)", "Later (s)", "Peer", "Peer (s)", "× peer"], rows)
