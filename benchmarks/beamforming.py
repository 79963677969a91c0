"""Beamforming beside vbeam on the paper's geometry, and beside PyMUST on a band-pass sampled Doppler loop."""

import resource

import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks import jobs
from benchmarks.harness import measure, report
from benchmarks.peers import vbeam_image
from tests.reference import delay_and_sum, error_db

CHECKED = np.s_[85::23, ::29]
"""The pixels, from 14 λ down, that are compared with the exact sum."""


def plane_waves(waves: int) -> None:
    job = jobs.plane_waves(waves)
    acquisition, grid, data = job.acquisition, job.grid, job.noise()
    channels = jnp.asarray(data)
    timings = {"usjax": measure(lambda: usjax.beamform(channels, acquisition, grid))}
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    timings["usjax, delay-and-sum"] = measure(
        lambda: usjax.beamform(channels, acquisition, grid, method="das"), 1
    )
    timings["vbeam"] = measure(vbeam_image(data, acquisition, grid), 1)

    x, z = (axis[CHECKED] for axis in np.meshgrid(grid.x, grid.z))
    weighted = delay_and_sum(data, acquisition, x, z).real
    unweighted = delay_and_sum(data, acquisition, x, z, f_number=1e-6, window="rectangular").real
    rows = []
    for name, (first, warm, image) in timings.items():
        error = error_db(image[CHECKED], unweighted if name == "vbeam" else weighted)
        rows.append([name, first, warm, timings["vbeam"].warm / warm, error])
    title = job.name
    if waves > 1:  # The first case, before any peer has run in this process.
        title += f"; usjax peaked at {gigabytes:.2f} GB on the host"
    report(title, ["", "First call (s)", "Later (s)", "× vbeam", "Error (dB)"], rows)


def doppler_loop() -> None:
    import pymust

    job = jobs.doppler_loop()
    acquisition, grid, channels = job.acquisition, job.grid, job.noise()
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
