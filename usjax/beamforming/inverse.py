"""Imaging as the inverse problem y = Hθ + ε, for a reflectivity θ and channel data y."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Float, Inexact, Shaped

from usjax._core.arguments import ArrayInput, Number, static_number, whole
from usjax._core.pytree import is_concrete, pytree, static
from usjax._core.sharding import varying_like
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.beamforming.compounding import are_overlapping_beams, as_fired, listened_to
from usjax.beamforming.frames import check_geometry, checked, over_frames
from usjax.beamforming.image import beamform
from usjax.beamforming.planning import Plan, plan
from usjax.geometry import AnyGrid, Transmits
from usjax.geometry.beams import TransmitField
from usjax.signal import analytic_signal, pulse_filter


@pytree
class _Pressure(Transmits):
    """Beams that count by their amplitude, and so are not normalised."""

    beams: Transmits

    def arrival(self, points: Float[Values, "point 2"]) -> Float[Values, "transmit point"]:
        return self.beams.arrival(points)

    def coverage(self, points: Float[Values, "point 2"], wavelength: Number) -> Values | None:
        return self.field(points, wavelength).coverage

    def field(self, points: Float[Values, "point 2"], wavelength: Number) -> TransmitField:
        path, coverage, amplitude = self.beams.field(points, wavelength)
        return TransmitField(
            path, coverage if amplitude is None or coverage is None else amplitude * coverage, None
        )


@pytree
class Measurement:
    """The linear model H from a reflectivity to channel data, and its exact adjoint. See `measurement`.

    Each scatterer returns the probe's pulse to the receiving elements, times its reflectivity, the transmit
    beam's amplitude there and the element's directivity. For IQ data, the adjoint is taken with respect to
    the real inner product, `Re Σ conj(a) b`.
    """

    acquisition: Acquisition
    grid: AnyGrid
    samples: int = static()
    plan: Plan | None = static()

    @jax.jit
    def forward(self, reflectivity: Shaped[Array, "..."]) -> Inexact[Array, "*frame transmit element sample"]:
        """Hθ: the channel data of a real `(..., z, x)` reflectivity."""
        if jnp.shape(reflectivity)[-2:] != self.grid.shape or jnp.iscomplexobj(reflectivity):
            raise ValueError(f"reflectivity must be real and end in the grid's shape, {self.grid.shape}")
        acquisition = self.acquisition
        shape = *reflectivity.shape[:-2], len(acquisition.transmits), acquisition.probe.elements, self.samples
        silence = jnp.zeros(shape, float if acquisition.demodulation_frequency is None else complex)
        image, transpose = jax.vjp(self.adjoint, varying_like(silence, self, reflectivity))
        return transpose(reflectivity.astype(image.dtype))[0].conj()

    @jax.jit
    def adjoint(self, channels: ArrayInput) -> Float[Array, "*frame z x"]:
        """Hᵀy: the RF image of the data after the pulse's matched filter."""
        matched = pulse_filter(checked(channels, self.acquisition), self.acquisition)
        if matched.shape[-1] != self.samples:
            raise ValueError(
                f"this measurement is for {self.samples} samples: make one for {matched.shape[-1]}"
            )
        # Nothing is evened out, as it is for a picture: H is the echoes that each element really hears.
        fired = as_fired(self.acquisition).replace(receive_apertures=None)
        if are_overlapping_beams(fired):
            fired = fired.replace(transmits=_Pressure(fired.transmits))
        return beamform(
            listened_to(matched, self.acquisition), fired, self.grid, analytic=False, plan=self.plan
        )


def measurement(
    acquisition: Acquisition, grid: AnyGrid, samples: int, *, method: str = "auto"
) -> Measurement:
    """The operator from a reflectivity on `grid` to records of `samples`. `method` is `beamform`'s."""
    check_geometry(acquisition, grid)
    samples = whole("samples", samples, 1)
    traced = method != "spectral" and not is_concrete(acquisition, grid)
    return Measurement(
        acquisition, grid, samples, None if traced else plan(acquisition, grid, samples, method=method)
    )


def reconstruct(
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    regularization: float = 0.01,
    iterations: int = 20,
    method: str = "auto",
    analytic: bool = False,
) -> Inexact[Array, "*frame z x"]:
    """The reflectivity that minimises `‖Hθ − y‖² + λ‖θ‖²`, by conjugate gradients.

    y is the channel data, and H its `measurement`. The grid should cover every scatterer, in steps of
    λ/6 or less in z.

    Args:
        channels, acquisition, grid, method: As in `beamform`.
        regularization: λ as a fraction of the largest eigenvalue of HᵀH, which a few power iterations
            estimate. Lower is sharper and noisier.
        iterations: Each applies H and its adjoint once.
        analytic: Whether to return the analytic signal along z, for a picture. An `envelope` computed from
            the real image can show a stripe through a sharpened point.
    """
    iterations = whole("iterations", iterations, 1)
    if not static_number("regularization", regularization) >= 0:
        raise ValueError(f"regularization must be 0 or more, not {regularization}")
    channels = checked(channels, acquisition)
    operator = measurement(acquisition, grid, channels.shape[-1], method=method)
    if analytic and grid.shape[0] < 2:
        raise ValueError("an analytic image needs several rows: use a Grid or a PolarGrid")
    image = over_frames(Partial(_solve, operator, regularization, iterations), channels)
    return analytic_signal(image, axis=-2, taper=0.15) if analytic else image


def _solve(operator: Measurement, regularization: Number, iterations: int | Array, frames: Array) -> Array:
    def normal(image: Array) -> Array:
        return operator.adjoint(operator.forward(image))

    start = varying_like(jax.random.normal(jax.random.key(0), operator.grid.shape), frames)
    largest = jnp.linalg.norm(
        jax.lax.fori_loop(0, 5, lambda _, image: normal(image / jnp.linalg.norm(image)), start)
    )

    def solve(frame: Array) -> Array:
        frame = listened_to(frame, operator.acquisition)
        scale = jnp.maximum(jnp.abs(frame).max(), 1e-30)  # Keeps the squares of any data within float32.
        image, _ = jax.scipy.sparse.linalg.cg(
            lambda image: normal(image) / largest + regularization * image,
            operator.adjoint(frame / scale) / largest,
            maxiter=iterations,
        )
        return scale * image

    return jax.lax.map(solve, frames)
