"""Other beamformers, each as a function of no arguments whose data is on the device already."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact

import usjax


def vbeam_image(
    channels: Float[np.ndarray, "transmit element sample"], acquisition: usjax.Acquisition, grid: usjax.Grid
) -> Callable[[], Float[jax.Array, "z x"]]:
    """vbeam's kernel with no receive apodization, a few rows at a time so that it fits in memory."""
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
            speed_of_sound=float(acquisition.sound_speed),
            wave_data=WaveData(azimuth=angle, elevation=0.0, t0=0.0),
            interpolate=FastInterpLinspace(0.0, 1 / acquisition.sampling_frequency, channels.shape[-1]),
            modulation_frequency=None,
            apodization=NoApodization(),
        )

    row = jax.vmap(jax.vmap(jax.vmap(term, (0, None, None, None)), (None, 0, 0, None)), (None, None, 0, 0))
    together = None if jax.default_backend() == "cpu" else 16

    @jax.jit
    def image(channels: Any, points: Any, elements: Any, angles: Any) -> Any:
        return jax.lax.map(
            lambda points: row(points, elements, channels, angles).sum(axis=(0, 1)),
            points,
            batch_size=together,
        )

    geometry = _in_space(grid.points()), _in_space(acquisition.probe.positions), acquisition.angles
    inputs = jax.device_put((channels, *geometry))
    return lambda: image(*inputs)


def mach_images(
    channels: Inexact[np.ndarray, "frame transmit element sample"],
    acquisition: usjax.Acquisition,
    grid: usjax.Grid,
    f_number: float,
) -> Callable[[], Any]:
    """mach's CUDA kernel with a Tukey window of 25%, giving a tensor of `(frame, z, x)`.

    It gets its transmit delays ready made, and the frames innermost, as it asks.
    """
    import mach
    import torch

    points, speed = grid.points().reshape(-1, 2), float(acquisition.sound_speed)
    arrivals = (acquisition.transmits.arrival(points) / speed).astype(np.float32)
    arrays = np.moveaxis(channels, 0, -1), _in_space(acquisition.probe.positions), _in_space(points), arrivals
    waves, elements, pixels, delays = (
        torch.tensor(np.ascontiguousarray(each), device="cuda") for each in arrays
    )
    options = {
        "rx_start_s": float(acquisition.start_time),
        "sampling_freq_hz": acquisition.sampling_frequency,
        "f_number": f_number,
        "sound_speed_m_s": speed,
        "modulation_freq_hz": acquisition.demodulation_frequency,
        "tukey_alpha": 0.25,
    }

    def images() -> torch.Tensor:
        total = waves.new_zeros((len(points), len(channels)))
        for wave, delay in zip(waves, delays, strict=True):
            mach.beamform(wave, elements, pixels, delay, out=total, **options)  # It adds to `out`.
        torch.cuda.synchronize()
        return total.T.reshape(-1, *grid.shape)

    return images


def _in_space(positions: Float[np.ndarray, "*point 2"]) -> Float[np.ndarray, "*point 3"]:
    return np.insert(positions, 1, 0, axis=-1).astype(np.float32)
