"""The SVD filter's choice of rank, and the removal of residual clutter, on simulated scenes. To run only one
part, name it: ranks or residual."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks.harness import report, run_parts
from tests.doppler import scenes
from usjax import doppler
from usjax.doppler import remnant, response
from usjax.doppler.records import prepared
from usjax.doppler.svd import decompose
from usjax.simulation import Vessel, simulate_vessel


def from_echoes(seed: int) -> scenes.Scene:
    """Beamformed from simulated channel data: 8 to 24 frames, at a pitch of a wavelength.

    The tissue's speed grows with depth, up to 0.06 to 0.4 of the Nyquist limit. Every fourth has no tissue.
    """
    rng, frames, rate = np.random.default_rng(seed), (8, 12, 16, 24)[seed // 4 % 4], 4e3
    probe = usjax.Probe.linear(elements=48, pitch=3e-4, center_frequency=5e6)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), 20e6)
    grid = usjax.Grid(np.arange(-7e-3, 7e-3, 1.54e-4), np.arange(1e-3, 12e-3, 1.54e-4))
    angle, peak, nyquist = rng.uniform(0.3, 1), rng.uniform(0.6, 0.9), doppler.nyquist_velocity(rate, 5e6)
    blood = Vessel(6e-3, rng.uniform(0.7e-3, 2.5e-3), angle, peak * nyquist / np.sin(angle), tissue_db=None)
    tissue = {"tissue_db": rng.choice([20, 30, 40]), "tissue_velocity": rng.uniform(0.03, 0.2) * nyquist}
    whole = dataclasses.replace(blood, **tissue) if seed % 4 else blood

    def images(vessel: Vessel, noise_db: float | None) -> np.ndarray:
        rf = simulate_vessel(
            vessel, acquisition, 320, frames=frames, frame_rate=rate, noise_db=noise_db, seed=seed
        )
        return np.asarray(
            usjax.beamform(prepared(rf, acquisition), acquisition, grid, f_number=1.5, analytic=True), complex
        )

    return scenes.Scene(
        images(whole, rng.uniform(-40, 0)), images(blood, None), blood.contains(grid.points()), peak
    )


SCENES = [
    ("Usual", scenes.random_vessel, range(303000, 303080)),
    ("Hard", scenes.hard_vessel, range(390000, 390180)),
    (
        "Fast tissue, 8 or 12 frames",
        scenes.hard_vessel,
        tuple(n for n in range(396000, 397800) if n % 12 in (1, 3)),
    ),
    ("Two vessels", scenes.two_vessels, range(395000, 395120)),
    ("From channel data", from_echoes, range(4000, 4096)),
]


@functools.cache
def made(make: Callable[[int], scenes.Scene], seeds: Sequence[int]) -> list[scenes.Scene]:
    return [make(seed) for seed in seeds]


def ranks() -> None:
    """How much more error the chosen rank leaves than the best one, on scenes it was not tuned on."""
    rows = []
    for name, make, seeds in SCENES:
        losses = []
        for scene in made(make, seeds):
            chosen, tenth = int(doppler.clutter_rank(scene.images)), round(len(scene.images) / 10)
            losses.append(scenes.rank_losses(scene)[[chosen, tenth]])
        for rule, found in zip(
            ("Chosen from the data", "A tenth of the frames"), np.transpose(losses), strict=True
        ):
            rows.append([name, rule, *np.quantile(found, [0.5, 0.9, 1]).tolist(), int(np.sum(found > 3))])
    header = ["Scenes", "Rank", "Median", "90th percentile", "Worst", "Scenes above 3 dB"]
    report("Error above the best rank's, in dB", header, rows)


def residual() -> None:
    """What removing the residual clutter gains and costs, and whether the cut-off covers lost vessels."""

    @jax.jit
    def filter_of(images: jax.Array) -> tuple[jax.Array, jax.Array, jax.Array]:
        parts = decompose(images, None)
        left = remnant.find(parts, images, jnp.mean(abs(images) ** 2, axis=0), 1.0, (16.0, 16.0))
        term = left.term[:, None, None] * left.image[None]
        return parts.matrix, term, response.cutoff(response.response(parts.matrix), 1)

    rows = []
    for name, make, seeds in SCENES:
        gains, losses, cycles, covered = [], [], [], 0
        for scene in made(make, seeds):
            matrix, term, cutoff = jax.device_get(filter_of(scene.images))
            kept, blood = (np.tensordot(matrix, each, 1) for each in (scene.images, scene.blood))
            specks = [np.quantile(np.sum(abs(kept - blood - each) ** 2, axis=0), 0.99) for each in (0, term)]
            gains.append(10 * np.log10(specks[0] / specks[1]))
            true, blood, term = (each[:, scene.lumen] for each in (scene.blood, blood, term))
            power, left = np.vdot(true, true).real, np.vdot(blood, blood).real
            losses.append(100 * (left - np.vdot(blood, blood - term).real ** 2 / left) / power)
            if left < power / 4:
                shift = abs(scenes.kasai(true).mean())
                cycles.append(shift * len(true) / 2)
                covered += shift < cutoff
        rows.append(
            [
                name,
                *np.quantile(gains, [0.5, 0.9]).tolist(),
                max(losses),
                len(cycles),
                covered,
                max(cycles, default=0),
            ]
        )
    header = ["Scenes", "Specks fall by (dB), median", "90th percentile", "Most of a vessel's power lost (%)"]
    report(
        "Residual clutter",
        [*header, "Vessels that the filter took", "Below its cut-off", "Their most Doppler cycles"],
        rows,
    )


if __name__ == "__main__":
    run_parts(__doc__, ranks, residual)
