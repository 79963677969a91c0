"""Beamforming beside vbeam on the paper's geometry, and beside PyMUST on a band-pass sampled Doppler loop."""

import resource
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks.harness import measure, report
from tests.reference import band_limited_noise, delay_and_sum, error_db

RATE, SAMPLES = 250e6 / 12, 2133
STEP = 1540 / 5.208e6 / 8
GRID = usjax.Grid(x=(np.arange(1189) - 594) * STEP, z=1e-3 + np.arange(1483) * STEP)
CHECKED = np.s_[85::23, ::29]
"""The pixels, from 14 λ down, that are compared with the exact sum."""


def vbeam_image(acquisition: usjax.Acquisition) -> Callable[[jax.Array], jax.Array]:
    """vbeam's kernel, a row at a time so that it fits in memory, with no receive weight to compute."""
    from vbeam.fastmath import backend_manager

    backend_manager.active_backend = "jax"
    from vbeam.apodization import NoApodization
    from vbeam.core import ElementGeometry, WaveData, signal_for_point
    from vbeam.interpolation import FastInterpLinspace
    from vbeam.wavefront import PlaneWavefront, ReflectedWavefront

    def term(point: Any, element: Any, signal: Any, angle: Any) -> Any:
        return signal_for_point(
            sender=ElementGeometry(jnp.zeros(3), 0.0, 0.0),
            point_position=point,
            receiver=ElementGeometry(element, 0.0, 0.0),
            signal=signal,
            transmitted_wavefront=PlaneWavefront(),
            reflected_wavefront=ReflectedWavefront(),
            speed_of_sound=1540.0,
            wave_data=WaveData(azimuth=angle, elevation=0.0, t0=0.0),
            interpolate=FastInterpLinspace(0.0, 1 / RATE, SAMPLES),
            modulation_frequency=None,
            apodization=NoApodization(),
        )

    row = jax.vmap(jax.vmap(jax.vmap(term, (0, None, None, None)), (None, 0, 0, None)), (None, None, 0, 0))

    @jax.jit
    def image(channels: Any, points: Any, elements: Any, angles: Any) -> Any:
        return jax.lax.map(lambda points: row(points, elements, channels, angles).sum(axis=(0, 1)), points)

    geometry = [jnp.insert(xz, 1, 0, axis=-1) for xz in (GRID.points(), acquisition.probe.positions)]
    return lambda channels: image(channels, *geometry, acquisition.transmits.angles)


def plane_waves(waves: int) -> None:
    angles = np.radians(0.38) * (np.arange(waves) - waves // 2)
    acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves(angles), RATE)
    rng = np.random.default_rng(0)
    data = np.stack(
        [band_limited_noise(rng, (192, SAMPLES), 5.208e6, RATE) for _ in angles], dtype=np.float32
    )
    channels, peer = jnp.asarray(data), vbeam_image(acquisition)
    timings = {"usjax": measure(lambda: usjax.beamform(channels, acquisition, GRID))}
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    timings["usjax, delay-and-sum"] = measure(
        lambda: usjax.beamform(channels, acquisition, GRID, method="das"), 1
    )
    timings["vbeam"] = measure(lambda: peer(channels), 1)

    x, z = (axis[CHECKED] for axis in np.meshgrid(GRID.x, GRID.z))
    weighted = delay_and_sum(data, acquisition, x, z).real
    unweighted = delay_and_sum(data, acquisition, x, z, f_number=1e-6, window="rectangular").real
    rows = []
    for name, (first, warm, image) in timings.items():
        error = error_db(image[CHECKED], unweighted if name == "vbeam" else weighted)
        rows.append([name, first, warm, timings["vbeam"].warm / warm, error])
    title = f"{waves} × 192 × {SAMPLES} onto 1483 × 1189"
    if waves > 1:  # The first case, before any peer has run in this process.
        title += f"; usjax peaked at {gigabytes:.2f} GB on the host"
    report(title, ["", "First call (s)", "Later (s)", "× vbeam", "Error (dB)"], rows)


def doppler_loop() -> None:
    import pymust

    probe = usjax.Probe.linear(elements=128, pitch=298e-6, width=262e-6, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6 / 3, 9.95e-6, 1480)
    grid = usjax.Grid(x=np.linspace(-12.5e-3, 12.5e-3, 251), z=np.linspace(10e-3, 35e-3, 251))
    channels = np.random.default_rng(0).standard_normal((32, 1, 128, 334), np.float32)
    frames = jnp.asarray(channels)
    ours = measure(lambda: usjax.beamform(frames, acquisition, grid, f_number=1.0, analytic=True))

    param = pymust.utils.Param()
    param.update(fs=20e6 / 3, pitch=298e-6, fc=5e6, c=1480, t0=np.array([9.95e-6]), width=262e-6, fnumber=1)
    param.update(Nelements=128, TXdelay=np.zeros((1, 128)), bandwidth=15)
    iq = pymust.rf2iq(channels[:, 0].T.astype(float), param)
    build = measure(
        lambda: pymust.dasmtx(1j * np.array(iq.shape[:2]), *np.meshgrid(grid.x, grid.z), param), 1
    )
    columns = iq.reshape(-1, 32, order="F")
    product = measure(lambda: build.result @ columns)
    rows = [
        ["usjax, from raw samples", ours.first, ours.warm, product.warm / ours.warm],
        ["PyMUST on the CPU, its matrix on IQ data", build.first + product.first, product.warm, 1.0],
    ]
    title = "32 band-pass frames of 128 × 334 onto 251 × 251 at F/1"
    report(title, ["", "First call (s)", "Later (s)", "× PyMUST"], rows)


if __name__ == "__main__":
    plane_waves(87)
    plane_waves(1)
    doppler_loop()
