"""f-k (Stolt) migration: delay-and-sum of plane waves on a linear array, computed in the image's spectrum.

Seen from its own firing, every element back-projects with the same kernel, so the sum over elements is a
convolution in x. `migration` has the physics. This module hands the sum over waves to `spectral_tiled` on a
CPU or to `spectral_fused` on an accelerator, and transforms the result onto the grid.
"""

import math

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Complex, Inexact

from usjax._core.numerics import added
from usjax.acquisition import Acquisition
from usjax.beamforming import fourier, spectral_fused, spectral_tiled
from usjax.beamforming.frames import in_batches
from usjax.beamforming.layout import Layout
from usjax.beamforming.migration import kernel_amplitudes
from usjax.beamforming.tuning import Tuning
from usjax.geometry import Grid


def migrate(
    channels: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    grid: Grid,
    layout: Layout,
    tuning: Tuning,
    *,
    analytic: bool,
) -> Inexact[Array, "frame z x"]:
    """Each frame's image with the whole aperture."""
    summation = spectral_tiled if tuning.platform == "cpu" else spectral_fused
    amplitudes = kernel_amplitudes(acquisition)
    one_sided = 1 if jnp.iscomplexobj(channels) else 2
    scale = acquisition.sound_speed / (acquisition.sampling_frequency * layout.width * layout.depth_period)
    gain = one_sided * scale * (1 + 1j) / math.sqrt(2)

    def form(frame: Inexact[Array, "transmit element sample"]) -> Inexact[Array, "z x"]:
        spectrum, first_column = summation.image_spectrum(frame, acquisition, amplitudes, layout, tuning)
        image = _image(spectrum, first_column, acquisition, grid, layout, tuning) * gain
        return image if analytic else image.real

    # Small frames share an accelerator's kernels, and their geometry.
    points = channels.shape[1] * max(layout.image_points, layout.wave_points)
    together = min(len(channels), tuning.scratch // max(points, math.prod(grid.shape)))
    if tuning.platform == "cpu" or together < 2:
        return jax.lax.map(form, channels)
    return in_batches(jax.vmap(form), channels, together)


def _image(
    spectrum: list[Complex[Array, "strip row column"]],
    first_column: int,
    acquisition: Acquisition,
    grid: Grid,
    layout: Layout,
    tuning: Tuning,
) -> Complex[Array, "z x"]:
    """Transform each term back, in strips that stay in the cache, and add them with their powers of z."""
    x = (grid.x / layout.pitch + (acquisition.probe.elements - 1) / 2) / layout.element_length
    depth = jnp.maximum(grid.z, 1e-12)

    def along_z(columns: Complex[Array, "x term row"]) -> Complex[Array, "x z"]:
        terms = fourier.fourier_series(columns, layout.rows.start, grid.z / layout.depth_period)
        ratio = 1j / jnp.maximum(depth, acquisition.wavelength)
        return added(terms[:, n] * (jnp.sqrt(depth) * ratio**n)[None] for n in range(len(spectrum)))

    along_x = jax.jit(lambda strip: fourier.fourier_series(strip, first_column, x))
    lines = jnp.stack([jax.lax.map(along_x, term) for term in spectrum]).reshape(len(spectrum), -1, len(x))
    return in_batches(along_z, lines.transpose(2, 0, 1), tuning.lines).T
