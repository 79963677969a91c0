"""Beamformers that choose how to combine the elements from the delayed signals themselves.

Each takes `beamform`'s arguments and returns an analytic image. Transmits are compounded first. Below,
`s` is an element's delayed signal and `w` its receive apodization.
"""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.tree_util import Partial
from jaxtyping import Complex, Float, Inexact, Int

from usjax._core.arguments import ArrayInput, static_number, whole
from usjax._core.platforms import by_platform
from usjax._core.sharding import copies
from usjax.acquisition import Acquisition, check_acquisition
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.compounding import as_fired, as_received, evened, normalized
from usjax.beamforming.das import delayed_signals
from usjax.beamforming.echo import receive_apodization
from usjax.beamforming.frames import check_geometry, checked, in_batches, over_frames
from usjax.beamforming.tuning import tuning_for
from usjax.geometry import AnyGrid


def coherence_factor(
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    f_number: float | None = None,
    window: str = "tukey",
) -> Complex[Array, "*frame z x"]:
    """Delay-and-sum times the coherence factor, `|Σ w s|² / (Σ |w| · Σ |w| |s|²)`.

    `s` is each element's delayed analytic signal, and `w` its receive apodization. The arguments are those of
    `beamform`, and the result is an analytic image.
    """
    return _adapt(Partial(_coherence_factor), channels, acquisition, grid, Aperture(f_number, window))


def dmas(
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    f_number: float | None = None,
    window: str = "tukey",
) -> Complex[Array, "*frame z x"]:
    """Delay-multiply-and-sum: `Σ r_i r_j` over pairs `i < j`, where `r = w s / √|w s|`.

    `s` is each element's delayed analytic signal, and `w` its receive apodization. On RF, the products have
    bands at 0 Hz and at twice the centre frequency, and the first must be filtered out. Products of analytic
    signals have only the second, so this form needs no filter and works on any grid.
    """
    return _adapt(Partial(_dmas), channels, acquisition, grid, Aperture(f_number, window))


def minimum_variance(
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    f_number: float | None = None,
    window: str = "tukey",
    parts: int = 32,
    subarray: int | None = None,
    loading: float = 0.01,
    averaging: int = 1,
) -> Complex[Array, "*frame z x"]:
    """Capon's beamformer, with weights `R⁻¹1 / 1ᴴR⁻¹1`, scaled to match delay-and-sum on a coherent echo.

    Args:
        channels, acquisition, grid, f_number, window: As in `beamform`.
        parts: At each pixel the aperture is summed into this many parts of equal weight, so the cost and
            the subarray's share of the aperture are the same at every depth. With equal weights and as many
            parts as elements, this is the method in its plain form.
        subarray: The number of parts in each subarray. The covariance `R` is averaged over the subarrays.
            By default, half of `parts`.
        loading: Added to the diagonal of `R`, as a fraction of its mean.
        averaging: `R` is also averaged over this many steps of λ/2 above and below the pixel, which keeps
            the brightness of speckle.
    """
    check_acquisition(acquisition)
    parts = min(whole("parts", parts, 1), acquisition.probe.elements)
    subarray = max(1, parts // 2) if subarray is None else whole("subarray", subarray, 1)
    averaging = whole("averaging", averaging, 0)
    if not (subarray <= parts and static_number("loading", loading) > 0):
        raise ValueError(f"subarray must be from 1 to {parts}, and loading above 0")
    subarrays = np.arange(parts - subarray + 1)[:, None] + np.arange(subarray)[None]
    combine = Partial(_minimum_variance, subarrays, loading)
    return _adapt(combine, channels, acquisition, grid, Aperture(f_number, window), averaging)


def coherent_and_total_power(
    signals: Complex[Array, "element point"], weights: Float[Array, "element point"]
) -> tuple[Float[Array, " point"], Float[Array, " point"]]:
    """The numerator and denominator of the coherence factor."""
    coherent, total = _sum_and_total_power(signals, weights)
    return _power(coherent), total


def _sum_and_total_power(
    signals: Complex[Array, "element point"], weights: Float[Array, "element point"]
) -> tuple[Complex[Array, " point"], Float[Array, " point"]]:
    def terms(s: Array, w: Array) -> list[Array]:
        return [w * s.real, w * s.imag, jnp.abs(w), jnp.abs(w) * _power(s)]

    real, imag, weight, power = _summed(terms, signals, weights)
    return jax.lax.complex(real, imag), weight * power


def _coherence_factor(
    signals: Complex[Array, "1 element point"], weights: Float[Array, "element point"]
) -> Complex[Array, " point"]:
    coherent, total = _sum_and_total_power(signals[0], weights)
    return coherent * _power(coherent) / _nonzero(total)


def _dmas(
    signals: Complex[Array, "1 element point"], weights: Float[Array, "element point"]
) -> Complex[Array, " point"]:
    """The sum over pairs is half of `(Σ r)² − Σ r²`."""

    def terms(s: Array, w: Array) -> list[Array]:
        real, imag = w * s.real, w * s.imag
        gain = jax.lax.rsqrt(jnp.sqrt(_nonzero(real**2 + imag**2)))
        real, imag = gain * real, gain * imag
        return [real, imag, real**2 - imag**2, 2 * real * imag]

    sums = _summed(terms, signals[0], weights)
    roots, squares = jax.lax.complex(*sums[:2]), jax.lax.complex(*sums[2:])
    return (roots**2 - squares) / 2


def _minimum_variance(
    subarrays: Int[Array, "subarray part"],
    loading: Float[Array, ""],
    signals: Complex[Array, "depth element point"],
    weights: Float[Array, "element point"],
) -> Complex[Array, " point"]:
    count, length = subarrays.shape
    parts = count + length - 1

    def one_point(signals: Complex[Array, "depth element"], weights: Float[Array, " element"]) -> Array:
        sums = _equal_parts(signals, weights, parts)
        snapshots = sums[:, subarrays].reshape(-1, length)
        covariance = jnp.matmul(snapshots.T, snapshots.conj(), precision="highest")
        covariance = covariance / _nonzero(jnp.trace(covariance).real / length) + loading * jnp.eye(length)
        steer = jnp.linalg.solve(covariance, jnp.ones(length, covariance.dtype))
        return parts * ((steer / steer.sum()).conj() * sums[len(sums) // 2, subarrays].mean(axis=0)).sum()

    def in_batches_of(size: int) -> Complex[Array, " point"]:
        points = signals.transpose(2, 0, 1), weights.T
        return jax.lax.map(lambda point: one_point(*point), points, batch_size=size)

    large = functools.partial(in_batches_of, 4 * tuning_for().lines)
    if copies(signals) == 1:
        return large()
    # A CPU spreads a large batch of solves over its threads, and waits for them. When several CPU devices
    # do that at once, they can leave no thread free, whichever platform's form they run.
    return jax.lax.platform_dependent(cpu=lambda: in_batches_of(max(1, 2**16 // length**3)), default=large)


def _equal_parts(
    signals: Complex[Array, "depth element"], weights: Float[Array, " element"], parts: int
) -> Complex[Array, "depth part"]:
    """The sums of `w s` over parts of the aperture that weigh the same. An element may straddle several."""
    weight_so_far = jnp.cumulative_sum(jnp.abs(weights), include_initial=True)
    edges = jnp.linspace(0, weight_so_far[-1], parts + 1)
    if tuning_for().platform == "cpu":
        sum_so_far = jnp.cumulative_sum(weights[None] * signals, axis=1, include_initial=True)
        return jnp.diff(jax.vmap(lambda sums: jnp.interp(edges, weight_so_far, sums))(sum_so_far))
    # One kernel, in place of the search inside `interp`.
    overlap = jnp.diff(jnp.clip(weight_so_far[None], edges[:-1, None], edges[1:, None]))
    return (overlap[None] * (jnp.sign(weights)[None] * signals)[:, None]).sum(axis=-1)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Sampling:
    """The elements that count at a pixel, and how many steps of λ/2 above and below it are read too."""

    aperture: Aperture
    averaging: int


def _adapt(
    combine: Partial,
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    aperture: Aperture,
    averaging: int = 0,
) -> Complex[Array, "*frame z x"]:
    check_geometry(acquisition, grid)
    kernel = Partial(_images, combine, acquisition, grid, _Sampling(aperture, averaging))
    return over_frames(kernel, checked(channels, acquisition))


def _images(
    combine: Callable[[Array, Array], Array],
    acquisition: Acquisition,
    grid: AnyGrid,
    sampling: _Sampling,
    frames: Inexact[Array, "frame transmit element sample"],
) -> Complex[Array, "frame z x"]:
    depths = jnp.arange(-sampling.averaging, sampling.averaging + 1) * acquisition.wavelength / 2
    shifts = jnp.stack([jnp.zeros_like(depths), depths], axis=-1)
    elements, acquisition = acquisition.probe.elements, as_fired(acquisition)
    pixels = jnp.asarray(grid.points())

    def form_frame(frame: Inexact[Array, "transmit element sample"]) -> Complex[Array, "z x"]:
        frame = as_received(frame, acquisition)
        scale = _nonzero(jnp.abs(frame).max())  # Powers of very large or small data would leave float32.
        tuning = tuning_for()

        def form_block(points: Float[Array, "point 2"]) -> Complex[Array, " point"]:
            shifted = (shifts[:, None] + points[None]).reshape(-1, 2)
            signals = delayed_signals(frame / scale, acquisition, shifted, tuning)
            weights = receive_apodization(acquisition, sampling.aperture, points)
            signals = signals.reshape(elements, len(depths), -1).swapaxes(0, 1)
            return combine(*evened(signals, weights, acquisition, points))

        block = tuning.delayed // (elements * len(depths))
        return scale * in_batches(form_block, pixels.reshape(-1, 2), block).reshape(grid.shape)

    def form_all() -> Complex[Array, "frame z x"]:
        return normalized(jax.lax.map(form_frame, frames), acquisition, pixels, sampling.aperture)

    return by_platform(cpu=form_all, accelerator=form_all)


def _summed(terms: Callable[[Array, Array], list[Array]], signals: Array, weights: Array) -> list[Array]:
    """Each of the `terms`, over the elements. On a CPU a loop is ten times quicker than `sum(axis=0)`."""
    if tuning_for().platform != "cpu":
        return [term.sum(axis=0) for term in terms(signals, weights)]

    def add(sums: list[Array], element: tuple[Array, Array]) -> tuple[list[Array], None]:
        return jax.tree.map(jnp.add, sums, terms(*element)), None

    blank = [jnp.zeros_like(term) for term in terms(signals[0], weights[0])]
    return jax.lax.scan(add, blank, (signals, weights))[0]


def _power(signal: Array) -> Array:
    return signal.real**2 + signal.imag**2


def _nonzero(divisor: Array) -> Array:
    return jnp.where(divisor == 0, 1, divisor)
