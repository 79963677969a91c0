"""What an enhancer needs of the waves, the probe and the grid."""

from typing import TypeAlias

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Shaped

from usjax._core.platforms import possible_platforms
from usjax._core.pytree import namespace
from usjax._core.sharding import on_each_device
from usjax.acquisition import Acquisition
from usjax.geometry import AnyGrid, Grid, PlaneWaves
from usjax.models.scope import Scope
from usjax.models.view import pixel_size

Images: TypeAlias = Shaped[jax.Array | np.ndarray, "..."]
MAX_STEERING_DEG = 10
MANY_WAVES = 15
"""The fewest that make a target rather than an input."""
TOLERANCE = 0.02
"""Sizes this close count as the same: the speed of sound in tissue varies by more."""
GRID_FIX = "beamform on usjax.default_grid(acquisition, samples)"
TRAIN = "usjax train --like FILE --workdir runs/mine"


def plane_angles(acquisition: Acquisition) -> np.ndarray:
    """The steering angles. Anything but plane waves from a flat array raises `ValueError`."""
    if not isinstance(acquisition.transmits, PlaneWaves) or np.ptp(acquisition.probe.normals[:, 0]) > 1e-3:
        raise ValueError(
            "the enhancer is for plane waves from a flat array, and `usjax train --like FILE` trains for no "
            "others: beamform this data without it"
        )
    return np.asarray(acquisition.transmits.angles)


def straightest_wave(acquisition: Acquisition) -> int:
    """The transmit nearest 0°, for pairs and models of one wave. Raises `ValueError` if none is near."""
    steering = np.abs(np.rad2deg(plane_angles(acquisition)))
    if steering.min() > MAX_STEERING_DEG:
        raise ValueError(
            f"the enhancer is for the 0° wave, and the nearest is steered by {steering.min():.3g}°: "
            f"give it a wave within {MAX_STEERING_DEG}°"
        )
    return int(steering.argmin())


def check_scope(scope: Scope, acquisition: Acquisition, command: str) -> None:
    """Refuse plane waves outside `scope`, naming the `command` that trains for them."""
    if faults := scope.exceeded_by(acquisition):
        if "waves" not in faults:
            fix = f"Train for this acquisition with: {command}"
        elif len(acquisition.transmits) < MANY_WAVES:
            fix = f"Choose fewer transmits, or train for this acquisition with: {command}"
        else:
            fix = f"Choose fewer transmits: `usjax train --like FILE` trains for {MANY_WAVES - 1} at most"
        raise ValueError(f"{'; '.join(faults.values())}. {fix}")


def checked_grid(grid: AnyGrid, wavelength: float, coarsest: tuple[float, float], fix: str) -> Grid:
    """`grid`, if it is even, and has at least `coarsest` pixels per wavelength in z and x."""
    if not isinstance(grid, Grid) or not all(
        len(steps) and steps.min() > max(0, 0.99 * steps.max()) for steps in map(np.diff, (grid.z, grid.x))
    ):
        raise ValueError(
            f"the enhancer needs a Cartesian grid whose axes rise in even steps, of two or more pixels: {fix}"
        )
    for name, size, fewest in zip("zx", pixel_size(grid, wavelength), coarsest, strict=True):
        if size * fewest > 1 + TOLERANCE:
            raise ValueError(
                f"pixels of {size:.3g} λ in {name} are too coarse to hold the RF image, which needs "
                f"λ/{fewest:.3g} ({1e3 * wavelength / fewest:.3g} mm) or finer: {fix}"
            )
    return grid


def check_images(images: Images, row: float, was_demodulated: bool = False) -> None:
    """Refuse what does not oscillate in depth as RF does, on rows that are `row` wavelengths apart.

    With `was_demodulated`, the images have had a carrier put back on the caller's word.
    """
    finite, step = _measured(images)
    if not finite:
        raise ValueError("the images hold NaN or infinity: set such pixels to 0")
    if images.shape[-2] * row <= 4:
        return
    if step.real > np.cos(np.pi * row):
        raise ValueError(
            "the images do not oscillate in depth as RF does: give what beamform gives, not an envelope "
            "or a B-mode. For baseband IQ images, give their `demodulation_frequency`"
        )
    # An echo turns about twice a wavelength. Noise turns any way, so that its steps cancel.
    turns = np.angle(step) / (2 * np.pi) % 1 / row if np.iscomplexobj(images) and abs(step) > 0.7 else 0
    if turns > 4.5:
        raise ValueError(
            "the images do not oscillate in depth as RF does: if their phase falls with depth, give their "
            "conjugate"
        )
    if was_demodulated and turns > 3.3:
        raise ValueError("the images still have their carrier: give a `demodulation_frequency` of 0")


def check_complex(images: Images) -> None:
    """Refuse real images of a complex type, which are neither analytic nor IQ."""
    with jax.core.eval_context():  # At once, even within a `jit`.
        if not images.imag.any() and images.real.any():
            raise ValueError(
                "the images are complex, but have no imaginary part: give real RF as a real array"
            )


def cycles_per_row(image: Images) -> float:
    """The mean axial frequency of an RF image, from the phase of its autocorrelation (Kasai's estimator)."""
    return float(np.angle(_measured(image)[1]) / (2 * np.pi) % 1)


def _measured(images: Images) -> tuple[bool, complex]:
    """Whether the images are finite, and the correlation of each row with the next.

    On an accelerator both are computed there, so the images are not copied to the host.
    """
    on_host = isinstance(images, np.ndarray) or (
        possible_platforms(images) == ("cpu",) and len(images.devices()) == 1
    )
    with jax.core.eval_context(), np.errstate(invalid="ignore"):  # At once, even within a `jit`.
        measure = _statistics if on_host else _compiled_statistics
        finite, correlation = measure(np.asarray(images) if on_host else images)
    return bool(finite), complex(np.asarray(correlation))


def _statistics(images: Images) -> tuple[ArrayLike, ArrayLike]:
    """The work of `_measured`, in NumPy or in JAX. Real images are made analytic first."""
    xp, count = namespace(images), images.shape[-2]
    # Positive frequencies count twice, and negative ones not at all.
    gain = 1 + np.sign(np.arange(count) * (count - 2 * np.arange(count)))

    def pairs(images: Images) -> tuple[Images, Images]:
        some = images[..., :: max(1, images.shape[-1] // 32)].astype(xp.result_type(images, 1j))
        if not np.iscomplexobj(images):
            spectrum = xp.fft.fft(some, axis=-2)
            some = xp.fft.ifft(spectrum * xp.broadcast_to(gain[:, None], some.shape), axis=-2)
        return some[..., :-1, :], some[..., 1:, :]

    pair = pairs(images) if xp is np else on_each_device(pairs, images, axes=images.ndim - 2)
    peaks = [xp.abs(each).max(initial=0) for each in pair]  # Squares of a scanner's units could overflow.
    above, below = (each / xp.where(peak > 0, peak, 1) for each, peak in zip(pair, peaks, strict=True))
    norms = xp.sqrt((xp.abs(above) ** 2).sum()) * xp.sqrt((xp.abs(below) ** 2).sum())
    return xp.isfinite(images).all(), (above.conj() * below).sum() / xp.maximum(norms, 1)


_compiled_statistics = jax.jit(_statistics)
