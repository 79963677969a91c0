"""Other beamformers, each as a function of no arguments whose data is on the device already."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Inexact

import usjax
from usjax.geometry import AnyGrid


def vbeam_image(
    channels: Float[np.ndarray, "transmit element sample"],
    acquisition: usjax.Acquisition,
    grid: AnyGrid,
    f_number: float | None = None,
) -> Callable[[], Float[jax.Array, "z x"]]:
    """vbeam's kernel, a few rows at a time so that it fits in memory.

    With an F-number its receive window is Tukey's (25%). It has no other apodization.
    """
    from vbeam.fastmath import backend_manager

    backend_manager.active_backend = "jax"
    from vbeam.apodization import NoApodization, PlaneWaveReceiveApodization, Tukey25
    from vbeam.core import ElementGeometry, WaveData, signal_for_point
    from vbeam.interpolation import FastInterpLinspace
    from vbeam.wavefront import FocusedSphericalWavefront, PlaneWavefront, ReflectedWavefront

    waves = acquisition.transmits
    plane = isinstance(waves, usjax.PlaneWaves)
    directions = waves.angles if plane else _in_space(jax.tree.leaves(waves)[0])  # Sources, or foci.

    def term(point: Any, element: Any, signal: Any, wave: Any) -> Any:
        return signal_for_point(
            sender=ElementGeometry(jnp.zeros(3), 0.0, 0.0),
            point_position=point,
            receiver=ElementGeometry(element, 0.0, 0.0),
            signal=signal,
            transmitted_wavefront=PlaneWavefront() if plane else FocusedSphericalWavefront(),
            reflected_wavefront=ReflectedWavefront(),
            speed_of_sound=float(acquisition.sound_speed),
            wave_data=WaveData(azimuth=wave, elevation=0.0, t0=0.0)
            if plane
            else WaveData(source=wave, t0=0.0),
            interpolate=FastInterpLinspace(0.0, 1 / acquisition.sampling_frequency, channels.shape[-1]),
            modulation_frequency=None,
            apodization=PlaneWaveReceiveApodization(Tukey25(), f_number) if f_number else NoApodization(),
        )

    row = jax.vmap(jax.vmap(jax.vmap(term, (0, None, None, None)), (None, 0, 0, None)), (None, None, 0, 0))
    together = None if jax.default_backend() == "cpu" else 16

    @jax.jit
    def image(channels: Any, points: Any, elements: Any, waves: Any) -> Any:
        return jax.lax.map(
            lambda points: row(points, elements, channels, waves).sum(axis=(0, 1)),
            points,
            batch_size=together,
        )

    geometry = _in_space(grid.points()), _in_space(acquisition.probe.positions), directions
    inputs = jax.device_put((channels, *geometry))
    return lambda: image(*inputs)


def ultraspy_on_gpu() -> bool:
    """It runs on one if CuPy is installed."""
    from ultraspy.config import cfg

    return jax.default_backend() == "gpu" and cfg.GPU_AVAILABLE


def ultraspy_image(
    channels: Float[np.ndarray | jax.Array, "transmit element sample"],
    acquisition: usjax.Acquisition,
    grid: usjax.Grid | usjax.PolarGrid,
    f_number: float,
    beamformer: Any = None,
) -> Callable[[], Any]:
    """One of ultraspy's beamformers, by default delay-and-sum, with a rectangular window."""
    from ultraspy.beamformers.das import DelayAndSum
    from ultraspy.probes.factory import build_probe
    from ultraspy.scan import GridScan, PolarScan

    probe, on_gpu = acquisition.probe, ultraspy_on_gpu()
    elements = np.tile(np.arange(probe.elements), (len(channels), 1))
    setup = {
        "sampling_freq": acquisition.sampling_frequency,
        "sound_speed": float(acquisition.sound_speed),
        "t0": 0,
        "delays": _firing_times(acquisition),
        "sequence_elements": {"emitted": elements, "received": elements},
        "signal_duration": None,
        "prf": None,
    }
    kind: dict[str, Any] = {"geometry_type": "linear"}
    if curve := np.ptp(probe.normals[:, 0]):
        kind = {"geometry_type": "convex", "radius": float(np.ptp(probe.positions[:, 0]) / curve)}
    theirs = build_probe(
        **kind, nb_elements=probe.elements, pitch=probe.pitch, central_freq=probe.center_frequency
    )
    beamformer = beamformer or DelayAndSum(on_gpu=on_gpu)
    beamformer.automatic_setup(setup, theirs)
    beamformer.update_setup("bandwidth", 100 * probe.bandwidth)
    beamformer.update_setup("f_number", f_number)
    if isinstance(grid, usjax.Grid):
        scan = GridScan(grid.x, grid.z, on_gpu=on_gpu)
    else:
        scan = PolarScan(grid.radii, grid.angles, on_gpu=on_gpu)
    data = np.array(channels)
    if not on_gpu:
        return lambda: beamformer.beamform(data, scan)
    import cupy

    data = cupy.asarray(data)
    return lambda: (beamformer.beamform(data, scan), cupy.cuda.Device().synchronize())


def pymust_image(
    channels: Float[np.ndarray, "transmit element sample"],
    acquisition: usjax.Acquisition,
    grid: AnyGrid,
    f_number: float,
) -> Callable[[], Float[np.ndarray, " pixel"]]:
    """The products with PyMUST's matrices, which are built here, outside the timing.

    A beam's matrix has only the pixels that the beam reaches.
    """
    import pymust

    probe, points = acquisition.probe, grid.points().reshape(-1, 2)
    coverage = acquisition.transmits.coverage(points, acquisition.wavelength)
    parts = []
    for wave, delays in enumerate(_firing_times(acquisition)):
        param = pymust.utils.Param()
        param.update(
            fs=acquisition.sampling_frequency, pitch=probe.pitch, fc=probe.center_frequency, width=probe.width
        )
        param.update(
            c=float(acquisition.sound_speed), Nelements=probe.elements, TXdelay=delays[None], fnumber=f_number
        )
        pixels = np.s_[:] if coverage is None else np.flatnonzero(coverage[wave])
        matrix = pymust.dasmtx(np.array(channels.shape[:0:-1]), *points[pixels].T, param)
        parts.append((pixels, matrix, channels[wave].ravel().astype(float)))

    def image() -> Float[np.ndarray, " pixel"]:
        total = np.zeros(len(points))
        for pixels, matrix, signals in parts:
            total[pixels] += matrix @ signals
        return total

    return image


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


def _firing_times(acquisition: usjax.Acquisition) -> Float[np.ndarray, "transmit element"]:
    times = acquisition.transmits.arrival(acquisition.probe.positions) / acquisition.sound_speed
    return times - times.min(axis=1, keepdims=True)


def _in_space(positions: Float[np.ndarray, "*point 2"]) -> Float[np.ndarray, "*point 3"]:
    return np.insert(positions, 1, 0, axis=-1).astype(np.float32)
