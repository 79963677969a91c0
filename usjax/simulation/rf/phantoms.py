"""What there is to image."""

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from usjax._core.arguments import ArrayInput
from usjax._core.pytree import pytree, store
from usjax.geometry import AnyGrid, Points

_LAYERS, _LESIONS, _POINTS = 3, 9, 6


@pytree
class Phantom:
    """A scatterer of the given `reflectivity` at each point of `grid`.

    For speckle, the reflectivity is white noise times the echogenicity, on a grid no coarser than λ/2 in x
    and λ/6 in z.
    """

    reflectivity: Float[Array, "z x"]
    grid: AnyGrid

    def __init__(self, reflectivity: ArrayInput, grid: AnyGrid) -> None:
        reflectivity = jnp.asarray(reflectivity, float)
        if reflectivity.shape != grid.shape:
            raise ValueError(
                f"reflectivity must have the grid's shape {grid.shape}, not {reflectivity.shape}"
            )
        store(self, reflectivity=reflectivity, grid=grid)


def point_phantom(points: ArrayInput, amplitudes: ArrayInput = 1.0) -> Phantom:
    """Scatterers at any `(x, z)` points, in metres."""
    grid = Points(points)
    return Phantom(jnp.broadcast_to(jnp.asarray(amplitudes), grid.shape), grid)


def uniform_phantom(key: Array, grid: AnyGrid) -> Phantom:
    """Fully developed speckle of echogenicity 0 dB."""
    return Phantom(jax.random.normal(key, grid.shape), grid)


def random_phantom(key: Array, grid: AnyGrid) -> Phantom:
    """Speckle with layers, lesions from anechoic to +25 dB, and bright points, sized to the grid."""
    return Phantom(_random_reflectivity(key, grid), grid)


@jax.jit
def _random_reflectivity(key: Array, grid: AnyGrid) -> Float[Array, "z x"]:
    background, layers, lesions, points, speckle = jax.random.split(key, 5)
    position = grid.points()
    low, high = position.min(axis=(0, 1)), position.max(axis=(0, 1))
    size = jnp.sqrt(jnp.prod(high - low))
    x, z = (position[..., 0] - low[0]) / size, (position[..., 1] - low[1]) / size
    extent = (high - low) / size

    def add_layer(decibels: Array, key: Array) -> tuple[Array, None]:
        depth, thickness, tilt, bend, level = _uniform(
            key, (0, 1), (0.01, 0.08), (-0.3, 0.3), (-0.4, 0.4), (-25, 22)
        )
        across = x - extent[0] / 2
        inside = jnp.abs(z - depth * extent[1] - tilt * across - bend * across**2) < thickness / 2
        return jnp.where(inside, level, decibels), None

    def add_lesion(decibels: Array, key: Array) -> tuple[Array, None]:
        shape, level = jax.random.split(key)
        return jnp.where(_ellipse(shape, x, z, extent), _uniform(level, (-50, 25))[0], decibels), None

    decibels = jnp.full(grid.shape, _uniform(background, (-10, 4))[0])
    decibels, _ = jax.lax.scan(add_layer, decibels, jax.random.split(layers, _LAYERS))
    decibels, _ = jax.lax.scan(add_lesion, decibels, jax.random.split(lesions, _LESIONS))
    reflectivity = 10 ** (decibels / 20) * jax.random.normal(speckle, grid.shape)
    row, column, level = jax.vmap(
        lambda key: _uniform(key, (0, grid.shape[0]), (0, grid.shape[1]), (25, 50))
    )(jax.random.split(points, _POINTS)).T
    return reflectivity.at[row.astype(int), column.astype(int)].set(10 ** (level / 20))


def _ellipse(key: Array, x: Array, z: Array, extent: Array) -> Bool[Array, "z x"]:
    across, down, major, minor, turn = _uniform(key, (0, 1), (0, 1), (0.04, 0.24), (0.03, 0.16), (0, jnp.pi))
    x, z = x - across * extent[0], z - down * extent[1]
    cosine, sine = jnp.cos(turn), jnp.sin(turn)
    return ((x * cosine + z * sine) / major) ** 2 + ((z * cosine - x * sine) / minor) ** 2 < 1


def _uniform(key: Array, *ranges: tuple[float, float]) -> Float[Array, " range"]:
    low, high = jnp.array(ranges, float).T
    return jax.random.uniform(key, low.shape, minval=low, maxval=high)
