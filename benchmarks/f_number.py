"""Beamforming with an F-number, beside vbeam, ultraspy and PyMUST."""

import functools
import sys
import time

import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks import jobs, peers
from benchmarks.harness import measure, report
from tests.reference import delay_and_sum, error_db


def compounds() -> None:
    """Many plane waves, as analytic images. vbeam's are real, with no apodization."""
    rows = []
    for job, f_number, windows in (
        (jobs.picmus(), 1.75, ("tukey", "hann")),
        (jobs.plane_waves(87), 1.5, ("tukey",)),
    ):
        acquisition, grid, data = job.acquisition, job.grid, job.noise()
        vbeam = measure(peers.vbeam_image(data, acquisition, grid), 1).warm
        checked = np.s_[np.searchsorted(grid.z, 14 * acquisition.wavelength) :: 23, ::29]
        for window in windows:
            aperture = {"f_number": f_number, "window": window}
            form = functools.partial(usjax.beamform, jnp.asarray(data), acquisition, grid, **aperture)
            first, later, image = measure(functools.partial(form, analytic=True))
            exact = delay_and_sum(data, acquisition, *grid.points()[checked].transpose(2, 0, 1), **aperture)
            name = f"{job.name}, F/{f_number}, {window}"
            rows.append(
                [
                    name,
                    first,
                    later,
                    measure(form).warm,
                    vbeam,
                    vbeam / later,
                    error_db(image[checked], exact),
                ]
            )
    report(
        "Compounds",
        ["", "First call (s)", "Later (s)", "Real (s)", "vbeam (s)", "× vbeam", "Error (dB)"],
        rows,
    )


def sequences(probe: str, phased_probe: usjax.Probe, depth: float, f_number: float) -> None:
    """One frame of real RF, to a `depth` in wavelengths, with the same F-number for every peer."""
    linear = usjax.Probe.preset(probe)
    fan, centres = np.linspace(-0.6, 0.6, 49), linear.positions[1::3]
    sector = np.stack([np.sin(fan), np.cos(fan)], axis=-1)
    width, sector_depth = (
        phased_probe.pitch * phased_probe.elements,
        depth * 1540 / phased_probe.center_frequency,
    )
    focus = np.array([0, depth * 1540 / linear.center_frequency / 2])
    cases = {
        "plane wave": (linear, usjax.PlaneWaves([0.0])),
        "diverging wave, phased": (phased_probe, usjax.DivergingWaves([[0, -width / 2]])),
        "diverging waves, phased": (phased_probe, usjax.DivergingWaves(-width / 2 * sector[::8])),
        "focused beams, phased": (phased_probe, usjax.FocusedWaves(sector_depth / 2 * sector, width)),
        "focused beams, linear": (linear, usjax.FocusedWaves(centres + focus, focus[1] / 3, centres)),
    }
    rows = []
    for name, (array, waves) in cases.items():
        acquisition, samples = usjax.Acquisition(array, waves, 4 * array.center_frequency), round(8 * depth)
        whole = usjax.default_grid(acquisition, samples)
        if isinstance(whole, usjax.PolarGrid):
            grid: usjax.Grid | usjax.PolarGrid = usjax.PolarGrid(whole.angles[::2], whole.radii[::2])
        else:
            grid = usjax.Grid(whole.x[::2], whole.z[:: 1 if len(waves) == 1 else 2])
        job = jobs.Job(acquisition, grid, (len(waves), array.elements, samples))
        inputs = job.noise(), acquisition, grid
        ours = measure(
            functools.partial(usjax.beamform, jnp.asarray(inputs[0]), *inputs[1:], f_number=f_number), 9
        )
        vbeam, ultraspy = (
            measure(peer(*inputs, f_number), 2).warm for peer in (peers.vbeam_image, peers.ultraspy_image)
        )
        start = time.perf_counter()
        products = peers.pymust_image(*inputs, f_number)
        building, product = time.perf_counter() - start, measure(products).warm
        theirs = [vbeam, ultraspy, building + product]
        rows.append([f"{name}: {job.name}", ours.first, ours.warm, *theirs, min(theirs) / ours.warm, product])
    header = ["", "First call (s)", "Later (s)", "vbeam (s)", "ultraspy (s)", "PyMUST (s)", "× the fastest"]
    report(f"Sequences at F/{f_number}", [*header, "PyMUST's products alone (s)"], rows)


if __name__ == "__main__":
    if "sequences" not in sys.argv:
        compounds()
    if "compounds" not in sys.argv:
        phased = usjax.Probe.linear(elements=80, pitch=2.4e-4, center_frequency=3.1e6)
        sequences("L11-5v", phased, depth=150, f_number=2.0)
