"""The error of f-k migration with an F-number, on random probes, plane waves, grids and windows."""

import numpy as np

import usjax
from benchmarks.harness import report
from tests.beamforming.test_slabs import exact, random_job
from tests.reference import error_db

SEEDS = range(100, 124)


def errors(seed: int) -> tuple[float, float]:
    """In dB against float64 delay-and-sum: over the image, and in the worst tenth of the depth range."""
    channels, acquisition, grid, aperture = random_job(seed)
    image = np.asarray(
        usjax.beamform(channels, acquisition, grid, method="spectral", analytic=True, **aperture)
    )
    expected = exact(channels, acquisition, grid, **aperture)
    # The deepest rows may lie past the record.
    tenths = [rows for rows in np.split(np.argsort(grid.z), 10) if expected[rows].any()]
    return error_db(image, expected), max(error_db(image[rows], expected[rows]) for rows in tenths)


def main() -> None:
    found = np.percentile([errors(seed) for seed in SEEDS], [0, 50, 100], axis=0).T
    rows = [[name, *row] for name, row in zip(("The image", "Its worst tenth"), found, strict=True)]
    report(f"Error in dB, on {len(SEEDS)} random geometries", ["", "Best", "Median", "Worst"], rows)


if __name__ == "__main__":
    main()
