"""Moving scatterers in closed form and in float64, with none of the library's simulator or beamformer."""

from typing import NamedTuple

import numpy as np

SPEED, FREQUENCY = 1540.0, 5e6
WAVELENGTH = SPEED / FREQUENCY


def echoes(positions, amplitudes, elements, angle, times):
    """The analytic `(element, sample)` echoes of a plane wave, from `(point, 2)` scatterers."""
    x, z = positions.T
    delays = (x * np.sin(angle) + z * np.cos(angle) + np.hypot(x - elements[:, None], z)) / SPEED
    lag = FREQUENCY * (times[None, :, None] - delays[:, None])
    return np.exp(-((lag / 1.5) ** 2) + 2j * np.pi * lag) @ amplitudes


def kasai(images):
    """The mean Doppler frequency of `(frame, z, x)` images, as a share of the Nyquist limit."""
    return np.angle((images[1:] * images[:-1].conj()).sum(axis=0)) / np.pi


def speckle(rng, *shape):
    return (rng.normal(size=shape) + 1j * rng.normal(size=shape)) / np.sqrt(2)


class Scene(NamedTuple):
    images: np.ndarray
    blood: np.ndarray
    """The images with no tissue and no noise."""
    lumen: np.ndarray
    """Of the last vessel, as is `peak`."""
    peak: float
    """The axial velocity on the vessel's axis, as a share of the Nyquist limit."""


def vessel(
    rng,
    frames,
    peak,
    tissue_db,
    tissue_speed,
    noise_db=-20.0,
    reflector_db=None,
    two_ways=False,
    blood_db=0.0,
    beside=None,
    is_resolved=True,
):
    """Parabolic flow under tissue that is compressed and sheared, seen through a Gaussian point spread.

    Lengths are in wavelengths, and speeds are axial and in Nyquist limits, which are a quarter of a
    wavelength in a frame. `reflector_db` adds a still layer, that much above the tissue. `beside` adds a
    second vessel with that peak. Unless it `is_resolved`, tissue fills the last vessel too, as it does one
    that is thinner than the slice.
    """
    x, z = np.arange(-12, 12, 0.75), np.arange(-16, 16, 0.75)
    tilt, radius, turn = rng.uniform(0.3, 0.9), rng.uniform(4, 8), rng.uniform(0, np.pi)
    axis, normal = np.array([np.cos(tilt), -np.sin(tilt)]), np.array([np.sin(tilt), np.cos(tilt)])

    def image(points, amplitudes):
        across, down = x[:, None] - points[:, 0], z[:, None] - points[:, 1]
        axial = np.exp(-((down / 0.8) ** 2)) * (amplitudes * np.exp(-4j * np.pi * points[:, 1]))
        return axial @ np.exp(-((across / 1.3) ** 2)).T

    along, offset = rng.uniform(-26, 26, (n := round(104 * radius))), rng.uniform(-radius, radius, n)
    speeds = peak / 4 / np.sin(tilt) * (1 - (offset / radius) ** 2)
    speeds = (
        np.sign(offset) * peak / 4 / np.sin(tilt) * np.sin(np.pi * offset / radius) ** 2
        if two_ways
        else speeds
    )
    cells, tissue = rng.normal(size=n) * 10 ** (blood_db / 20), rng.uniform([-15, -19], [15, 19], (1140, 2))
    middles = [0.0]
    if beside is not None:
        middles, radius = [-radius / 2 - 1.5, radius / 2 + 1.5], radius / 2
        across = abs(offset) / radius - 1
        speeds = np.where(offset < 0, peak, beside) / 4 / np.sin(tilt) * (1 - across**2)
        offset = offset + 1.5 * np.sign(offset)
    for middle in middles if is_resolved else middles[:-1]:
        tissue = tissue[abs(tissue @ normal - middle) > radius]
    strengths = rng.normal(size=len(tissue)) * (0 if tissue_db is None else 10 ** (tissue_db / 20))
    pattern = np.stack([rng.uniform(-1, 1) + 0 * tissue[:, 0], 1 + tissue @ rng.uniform(-0.03, 0.03, 2)], 1)
    shifts = tissue_speed / 4 * np.cumsum(np.cos(turn + np.arange(frames) * rng.uniform(0, 0.02)))
    blood = np.array(
        [
            image(np.outer((along + speeds * n + 26) % 52 - 26, axis) + np.outer(offset, normal), cells)
            for n in range(frames)
        ]
    )
    images = blood + [image(tissue + shift * pattern, strengths) for shift in shifts]
    images += 10 ** (noise_db / 20) * 1.3 * speckle(rng, *images.shape)  # The blood's RMS is 1.3.
    if reflector_db is not None:
        images[:, :4] += 10 ** ((tissue_db + reflector_db) / 20) * speckle(rng, 4, len(x))
    lumen = abs(x * normal[0] + z[:, None] * normal[1] - middles[-1]) < 0.85 * radius
    return Scene(images, blood, lumen, peak if beside is None else beside)


def random_vessel(seed):
    """One of a wide family: 8 to 200 frames, slow or fast flow, and tissue of up to 60 dB or none."""
    rng = np.random.default_rng(seed)
    frames = (8, 12, 16, 32, 48, 64, 128, 200)[seed % 8]
    tissue_db = rng.choice([None, 20, 30, 40, 40, 40, 50, 60])
    peak = np.exp(rng.uniform(np.log(0.4 if tissue_db is None else 0.12), np.log(0.85)))
    speed = peak * np.exp(rng.uniform(np.log(0.01), np.log(0.15)))
    reflector = 15 if tissue_db and rng.random() < 0.25 else None
    return vessel(rng, frames, peak, tissue_db, speed, rng.uniform(-40, -5), reflector, rng.random() < 0.25)


def hard_vessel(seed):
    """8 to 64 frames of fast flow, under tissue at up to 0.3 of the Nyquist limit or a still reflector."""
    rng = np.random.default_rng(seed)
    frames, tissue_db, noise_db = (
        (8, 12, 16, 24, 32, 64)[seed // 2 % 6],
        rng.choice([20, 30, 40]),
        rng.uniform(-40, -10),
    )
    if seed % 2:
        return vessel(rng, frames, rng.uniform(0.6, 0.9), tissue_db, rng.uniform(0.1, 0.3), noise_db)
    peak, speed = rng.uniform(0.4, 0.85), rng.uniform(0.03, 0.14)
    return vessel(rng, frames, peak, tissue_db, speed, noise_db, rng.uniform(15, 35))


def two_vessels(seed):
    """12 to 128 frames of a slow vessel beside a fast one. Tissue fills every fifth slow vessel."""
    rng = np.random.default_rng(seed)
    frames, slow = (12, 16, 24, 32, 64, 128)[seed % 6], rng.uniform(0.06, 0.25)
    peak, tissue_db, noise_db = rng.uniform(0.6, 0.9), rng.choice([20, 30, 40, 50]), rng.uniform(-40, -10)
    speed, slow = slow * rng.uniform(0.03, 0.25), slow * rng.choice([-1, 1])
    return vessel(rng, frames, peak, tissue_db, speed, noise_db, beside=slow, is_resolved=seed % 5 > 0)


def rank_losses(scene):
    """For each rank, the tissue and noise that remain plus the blood that is lost, in dB above the least."""
    images, blood = (each.reshape(len(each), -1) for each in (scene.images, scene.blood))
    vectors = np.linalg.svd(images, full_matrices=False)[0].conj().T
    kept, lost = (np.linalg.norm(vectors @ each, axis=1) ** 2 for each in (images - blood, blood))
    errors = np.cumsum(kept[::-1])[::-1] + np.cumsum(lost) - lost + 0.05 * lost.sum()
    return 10 * np.log10(errors / errors.min())


def cluttered(rng, frames, side, rank, clutter_db=60.0):
    """White blood under clutter of this rank, whose components fall by 30 dB, in complex64."""
    courses = np.linalg.qr(speckle(rng, frames, rank))[0] * np.logspace(0, -1.5, rank)
    clutter = courses @ speckle(rng, rank, side**2)
    images = speckle(rng, frames, side**2) + 10 ** (clutter_db / 20) / clutter.std() * clutter
    return images.reshape(frames, side, side).astype(np.complex64)
