"""Soft histograms and their divergence, from the bins' masses. Images are the axes after `batch`."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Float

from usjax.losses import by_bin, by_cell
from usjax.losses.binning import DECAY, Bins, Masses
from usjax.losses.pixels import Pair, compare
from usjax.losses.summing import per_image


def histogram(bins: Bins, batch: tuple[int, ...], pair: Pair) -> Float[Array, "*batch bin"]:
    """The normalised soft histogram of each target."""
    counted = pair.keep.any(range(len(batch), pair.keep.ndim))
    return jnp.where(counted[..., None], jax.nn.softmax(_masses(bins, batch, pair).log_target), 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def divergence(bins: Bins, batch: tuple[int, ...], pair: Pair) -> Float[Array, "*batch"]:
    """KL(target ‖ prediction) between the soft histograms of each pair."""
    return _kl(_masses(bins, batch, pair))[0]


@divergence.defjvp
def _divergence_jvp(
    bins: Bins, batch: tuple[int, ...], primals: tuple[Pair], tangents: tuple[Pair]
) -> tuple[Array, Array]:
    masses = _masses(bins, batch, *primals)
    value, by_log_p, by_log_q = _kl(masses)
    (predicted, wanted, _), (predicted_dot, wanted_dot, _) = jax.jvp(
        functools.partial(compare, floor_db=bins.floor_db), primals, tangents
    )

    def slope(*arrays: Array) -> Array:
        def one(image: tuple[Array, ...]) -> Array:
            return _slope(bins, *image)

        return per_image(arrays, batch, cpu=one, accelerator=one) if batch else one(arrays)

    change = (
        slope(predicted.above_floor, masses.log_prediction, by_log_q) * predicted_dot.above_floor
        + slope(wanted.above_floor, masses.log_target, by_log_p) * wanted_dot.above_floor
    )
    return value, change.sum(range(len(batch), change.ndim))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _masses(bins: Bins, batch: tuple[int, ...], pair: Pair) -> Masses:
    cpu, accelerator = (functools.partial(way.masses, bins) for way in (by_cell, by_bin))
    return per_image(pair, batch, cpu=cpu, accelerator=accelerator)


@functools.partial(jax.jit, static_argnums=0)
def _slope(
    bins: Bins,
    level: Float[Array, "*pixel"],
    log_mass: Float[Array, " bin"],
    by_log_mass: Float[Array, " bin"],
) -> Float[Array, "*pixel"]:
    """The derivative by each pixel's level. It depends on that level alone, so it is read from a table."""
    log_response, series = (jnp.asarray(table, level.dtype) for table in bins.responses())
    share = jnp.exp(jnp.minimum(log_response - log_mass[None], DECAY + 1))  # only empty cells reach the cap
    # Term by term: broadcast over them too, XLA's CPU compiler gets this sum wrong for some shapes of batch.
    cubics = (
        jnp.concatenate([(share * by_log_mass[None] * term).sum(-1) for term in series[1:]]) / bins.cell_db
    )

    def read(cubics: Array, level: Array) -> Array:
        cell, offset, _ = bins.locate(level)
        # Each coefficient has an index of its own. XLA would store one that they shared.
        a, b, c = (
            cubics.at[cell + n * len(bins.cells)].get(mode="clip", wrap_negative_indices=False)
            for n in range(3)
        )
        return a + offset * (2 * b + 3 * c * offset)

    return read(cubics, level) * bins.locate(level)[2]


@jax.jit
def _kl(
    masses: Masses,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch bin"], Float[Array, "*batch bin"]]:
    """The divergence, and its derivatives by the log masses of the target and of the prediction."""
    log_target, log_prediction, excess = masses
    target_total, prediction_total = (jax.nn.logsumexp(each, -1, keepdims=True) for each in masses[:2])
    log_p = log_target - target_total
    p = jnp.exp(log_p)

    def refine(log_ratio: Array, excess: Array) -> Array:
        """A ratio near 1 is known better from its excess over 1."""
        close = jnp.abs(log_ratio) < 0.3
        return jnp.where(close, jnp.log1p(jnp.where(close, excess, 0)), log_ratio)

    def gain(log_ratio: Array) -> Array:
        """p · (ratio − 1), also where p underflows."""
        return jnp.where(
            log_ratio < 1, p * jnp.expm1(jnp.minimum(log_ratio, 1)), jnp.exp(log_p + log_ratio) - p
        )

    growth = refine(log_prediction - log_target, excess)
    log_ratio = growth - refine(prediction_total - target_total, gain(growth).sum(-1, keepdims=True))
    # Adding Σ(q − p) = 0 makes every term positive and of second order, so that nothing cancels.
    series = p * log_ratio**2 * (1 / 2 + log_ratio * (1 / 6 + log_ratio * (1 / 24 + log_ratio / 120)))
    value = jnp.where(jnp.abs(log_ratio) < 0.1, series, gain(log_ratio) - p * log_ratio).sum(-1)
    return value, -p * (log_ratio + value[..., None]), gain(log_ratio)
