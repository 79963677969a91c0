"""Receive apodization, as a function of the angle φ between an element's normal and a point."""

import dataclasses
import math
from collections.abc import Callable
from typing import TypeAlias

import jax
import jax.numpy as jnp
from jax import Array
from jaxtyping import Bool, Float

from usjax._core.arguments import static_number
from usjax._core.numerics import chebyshev, phasor
from usjax._core.pytree import namespace, store
from usjax._core.units import Values
from usjax.acquisition import Acquisition
from usjax.geometry import DelayedWaves, DivergingWaves, Probe
from usjax.geometry.transmits import Answer

Apodization: TypeAlias = Callable[[Array, Array], Array]
"""An element's weight, from sin φ and cos φ."""

# The share of the aperture that is a raised cosine, and the height at which it ends.
_WINDOWS = {"tukey": (0.25, 0.0), "hann": (1.0, 0.0), "hamming": (1.0, 0.08), "rectangular": (1.0, 1.0)}
_WIDEST_STEERED_PITCH = 0.85
"""In wavelengths. Above it, a beam at 45° has a grating lobe even at 0.7 of the centre frequency."""


@dataclasses.dataclass(frozen=True)
class Aperture:
    """A `window` over `|tan φ| ≤ 1 / (2 · f_number)`, or the element's directivity with no F-number.

    Where the acquisition's `aperture_follows_beam`, the window's φ is measured from its `steering`.
    Where known geometry shows that it does not, `may_turn` is False, which spares compiling that.
    """

    f_number: float | None = None
    window: str = "tukey"
    may_turn: bool = True

    def __post_init__(self) -> None:
        if self.window not in _WINDOWS:
            raise ValueError(f"window must be one of {', '.join(_WINDOWS)}, not {self.window!r}")
        if self.f_number is None and self.window != "tukey":
            raise ValueError(f"the {self.window} window needs an f_number to set its width")
        if self.f_number is None:
            return
        store(self, f_number=static_number("f_number", self.f_number))
        if not 0 < self.f_number < math.inf:
            raise ValueError(f"f_number must be above 0, not {self.f_number}. Leave it out for all elements")

    def apodization(self, acquisition: Acquisition) -> Apodization:
        if self.f_number is None:
            sinc = fit_over_angles(lambda sine: element_factor(acquisition, sine), acquisition)
            return lambda sine, cosine: jnp.maximum(cosine, 0) * sinc(sine**2)
        return lambda sine, cosine: jnp.where(cosine > 0, self.window_at(sine / jnp.maximum(cosine, 1e-6)), 0)

    def window_at(self, tangent: Float[Values, "*point"]) -> Float[Values, "*point"]:
        """The window at tan φ, in NumPy or in JAX."""
        xp, (taper, floor) = namespace(tangent), _WINDOWS[self.window]
        to_edge = 1 - xp.abs(tangent) * (1 / self.half_width)
        turns = xp.clip(to_edge / taper, 0, 1) / 2
        cosine = phasor(turns).real if xp is jnp else xp.cos(2 * math.pi * turns)
        return xp.where(to_edge >= 0, floor + (1 - floor) * (1 - cosine) / 2, 0)

    @property
    def half_width(self) -> float:
        """tan φ at the edge."""
        return 1 / (2 * self.f_number) if self.f_number else math.inf

    @property
    def taper(self) -> float:
        """The share of the window that is a raised cosine."""
        return _WINDOWS[self.window][0]

    @property
    def fades_out(self) -> bool:
        """Whether there is a window, and it falls to 0 with no step."""
        return self.f_number is not None and _WINDOWS[self.window][1] == 0

    def turns(self, acquisition: Acquisition) -> Answer:
        """Whether there is a window that follows the beam. Plain False if that is known under a trace too."""
        return self.f_number is not None and self.may_turn and acquisition.aperture_follows_beam

    def steering(
        self, acquisition: Acquisition, points: Float[Array, "*shape 2"]
    ) -> Float[Array, "*shape"] | None:
        """The tangent of the angle by which the window turns at each point, or None if it never does.

        In a sector it looks along the line from the centre of the array. Close to the array, where it is
        narrower than the array, it starts from as near to the point as it can without leaving the elements.
        """
        if (follows := self.turns(acquisition)) is False:
            return None
        x, z = acquisition.probe.positions.T
        offset, depth = points[..., 0] - (x.min() + x.max()) / 2, points[..., 1] - z.mean()
        slack = jnp.maximum((x.max() - x.min()) / 2 - depth * self.half_width, 0)
        tangent = (offset - jnp.clip(offset, -slack, slack)) / jnp.maximum(depth, 1e-6)
        return jnp.where(follows & (depth > 0), tangent, 0)

    def may_see(
        self,
        probe: Probe,
        corners: Float[Array, "region corner 2"],
        steering: Float[Array, "2 region"] | None = None,
    ) -> Bool[Array, " region"]:
        """False for each polygon that lies beyond one edge or the other of every element's aperture.

        `steering` is the least and the greatest in each.
        """
        x, z = corners.T[:, None] - probe.positions.T[..., None, None]
        width = 2 * (self.f_number or 0)

        def within(side: int, tangent: Array | None) -> Bool[Array, "element region"]:
            across, along = jax.vmap(bearing, (0, 0, 0, None))(probe.normals, x, z, tangent)
            return (along >= side * width * across).any(axis=1)

        if steering is None:
            return (within(-1, None) & within(1, None)).any(axis=0)
        # Two half-planes bound the windows only if those span less than half a turn.
        too_wide = jnp.ptp(jnp.arctan(steering), axis=0) >= 2 * math.atan(width)
        return (within(-1, steering[:1]) & within(1, steering[1:])).any(axis=0) | too_wide


def steers_into_lobes(acquisition: Acquisition) -> bool:
    """Whether the windows follow diverging waves on so coarse an array that it aliases the whole band.

    A focused beam does not count, since it does not insonify the place that its lobe looks at.
    """
    waves = acquisition.transmits
    diverge = isinstance(waves, DivergingWaves) or (
        isinstance(waves, DelayedWaves) and bool((waves.rays.sine[:, -1] > waves.rays.sine[:, 0]).all())
    )
    is_coarse = acquisition.probe.pitch > _WIDEST_STEERED_PITCH * acquisition.wavelength
    return bool(diverge and is_coarse and acquisition.aperture_follows_beam)


def bearing(
    normal: Float[Values, " 2"], x: Array, z: Array, steering: Array | None = None
) -> tuple[Array, Array]:
    """An offset from an element, as distances across its normal and along it.

    With the `steering` of a flat array's window, they are about that direction, and only their ratio holds.
    """
    sideways = normal[0] if steering is None else normal[0] + steering
    return x * normal[1] - z * sideways, x * sideways + z * normal[1]


def element_factor(acquisition: Acquisition, sine: Array) -> Array:
    """The directivity without its cos φ."""
    return jnp.sinc(acquisition.probe.width * sine / acquisition.wavelength)


def fit_over_angles(function: Callable[[Array], Array], acquisition: Acquisition) -> Callable[[Array], Array]:
    """An even function of sin φ, as smooth as `element_factor`, as a quick function of sin² φ.

    The degree is static, so it allows for sound as slow as in silicone. Slower media, such as air, get
    more terms through their low frequencies.
    """
    probe = acquisition.probe
    slowest = 950 if probe.center_frequency > 1e6 else 300
    degree = 2 + math.ceil(1.6 * probe.width * probe.center_frequency / slowest)
    return chebyshev(lambda square: function(jnp.sqrt(square)), degree)
