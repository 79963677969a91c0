"""A left ventricle in an apical view: where its tissue is, how bright it is, and how it moves."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, special

RestPositions = Float[np.ndarray, "point 2"]
"""`(x, z)` in metres from the probe, at end-diastole."""

_CAP = 0.6  # The wall is half an ellipse over this share of its length, and straight from there to the base.
_SYSTOLE = 0.36  # Of a beat.


@dataclasses.dataclass(frozen=True)
class Ventricle:
    """The shape and motion of a simulated left ventricle.

    Lengths are in metres at end-diastole. Shortening, narrowing and thickening are fractions, at end-systole.

    Attributes:
        apex: Its `(x, z)` from the probe.
        length: From the apex to the base.
        radius: From the long axis to the middle of the wall.
        thickness: Of the wall.
        tilt: Of the long axis, from z towards +x, in radians.
        shortening: Of the long axis.
        narrowing: Of the radius.
        thickening: Of the wall.
        swing: Rotation about the apex, in radians.
        unevenness: The RMS of a smooth random displacement that lags the rest.
        out_of_plane: The RMS of the displacement across the image plane.
        churn: How fast scatterers rearrange within the tissue, in radians of echo phase a second. It
            varies severalfold from place to place.
        drift: A steady `(x, z)` velocity, as from breathing, in m/s. Without it, each beat ends as it began.
        period: Of a beat, in seconds.
        blood: Its echogenicity against the wall's, in dB.
        texture: The RMS of the tissue's patchiness, in dB.
    """

    apex: tuple[float, float] = (0.0, 0.025)
    length: float = 0.085
    radius: float = 0.027
    thickness: float = 0.011
    tilt: float = 0.05
    shortening: float = 0.17
    narrowing: float = 0.18
    thickening: float = 0.3
    swing: float = 0.02
    unevenness: float = 0.7e-3
    out_of_plane: float = 2e-3
    churn: float = 0.0
    drift: tuple[float, float] = (0.0, 0.0)
    period: float = 0.8
    blood: float = -22.0
    texture: float = 4.0

    def __post_init__(self) -> None:
        require_within(self, length=(0.03, 0.15), radius=(0.01, 0.05), thickness=(0.003, self.radius))
        require_within(self, shortening=(0, 0.3), narrowing=(0, 0.3), thickening=(0, 0.6), period=(0.2, 3))
        require_within(self, unevenness=(0, 0.002), out_of_plane=(0, 0.1), churn=(0, 1e3))

    @staticmethod
    def random(rng: np.random.Generator) -> "Ventricle":
        """An adult's, from failing to vigorous."""
        between, vigour = rng.uniform, rng.uniform(0.45, 1.2)
        return Ventricle(
            apex=(between(-0.006, 0.006), between(0.018, 0.035)),
            length=between(0.07, 0.095),
            radius=between(0.022, 0.032),
            thickness=between(0.008, 0.015),
            tilt=between(-0.2, 0.2),
            shortening=0.18 * vigour,
            narrowing=between(0.14, 0.22) * vigour,
            thickening=between(0.2, 0.4) * vigour,
            swing=between(-0.06, 0.06),
            unevenness=between(0.3e-3, 1.2e-3),
            out_of_plane=between(1e-3, 5e-3),
            period=between(0.65, 1.1),
            blood=between(-30, -14),
            texture=between(2, 7),
        )


class Anatomy:
    """A ventricle and its surroundings, with the random fields that make it one subject's."""

    def __init__(self, ventricle: Ventricle, rng: np.random.Generator) -> None:
        self.ventricle = ventricle
        self._noise = rng.standard_normal((6, 64, 64))
        self._septum = rng.choice([-1, 1])
        cosine, sine = np.cos(ventricle.tilt), np.sin(ventricle.tilt)
        self._axes = np.array([[cosine, -sine], [sine, cosine]])

    def contraction(self, time: float | np.ndarray) -> np.ndarray | np.floating:
        """0 at end-diastole (time zero), 1 at end-systole; then filling, a pause and the atrial kick."""
        phase = np.asarray(time) / self.ventricle.period % 1

        def rise(start: float, end: float) -> np.ndarray | np.floating:
            return np.sin(np.pi / 2 * np.clip((phase - start) / (end - start), 0, 1)) ** 2

        return rise(0, _SYSTOLE) - 0.75 * rise(_SYSTOLE + 0.03, 0.68) - 0.25 * rise(0.8, 1)

    def weights(self, time: float) -> Float[np.ndarray, " mode"]:
        """The weights of the `modes` at a time in seconds: contraction, its lagging copy, and drift."""
        lagging = self.contraction(time - 0.08) - self.contraction(-0.08)
        return np.array([self.contraction(time), lagging, time])

    def modes(self, points: RestPositions) -> Float[np.ndarray, "point 2 mode"]:
        """Tissue lies at `points + modes(points) @ weights(time)`. The motion is smooth and never folds."""
        heart = self.ventricle
        across, along, depth, normal = self._coordinates(points)
        half = heart.thickness / 2
        # The base descends towards a still apex, and the atrium stretches to make up for it.
        descent = _ramp(along, 0.003) - 2 * _ramp(along - 1.08 * heart.length, 0.003)
        descent += _ramp(along - 2.16 * heart.length, 0.003)
        squeeze = special.expit((1.2 * heart.length - along) / 0.008)
        shift = np.stack([-heart.narrowing * squeeze * across, -heart.shortening * descent], axis=-1)
        bulge = half * np.tanh(depth / half) * np.exp(-((depth / heart.radius * 2) ** 2))
        gain = 1.3 * (heart.thickening + heart.narrowing * normal[:, 0] ** 2)
        shift += (gain * squeeze * bulge)[:, None] * normal
        shift += heart.swing * np.stack([along, -across], axis=-1)
        near = np.exp(-((_ramp(depth - half, 0.002) / 0.022) ** 2))[:, None]
        uneven = heart.unevenness * np.stack([self._field(i, points, 0.012) for i in (0, 1)], axis=-1)
        drift = np.broadcast_to(heart.drift, points.shape)
        return np.stack([near * shift @ self._axes, near * uneven, drift], axis=-1)

    def elevation(self, points: RestPositions) -> Float[np.ndarray, " point"]:
        """How far tissue has crossed the image plane at end-systole."""
        depth = self._coordinates(points)[2]
        near = np.exp(-((np.maximum(depth, 0) / 0.03) ** 2))
        return self.ventricle.out_of_plane * near * self._field(2, points, 0.008)

    def churn(self, points: RestPositions) -> Float[np.ndarray, " point"]:
        """The RMS rate at which echo phases wander apart."""
        return self.ventricle.churn * np.exp(0.9 * self._field(2, points + 0.3, 0.009))

    def myocardium(self, points: RestPositions) -> Bool[np.ndarray, " point"]:
        _, along, depth, _ = self._coordinates(points)
        return (np.abs(depth) < self.ventricle.thickness / 2) & (along < self.ventricle.length)

    def contour(self, count: int) -> RestPositions:
        """The middle of the wall in even steps, from one side of the base through the apex to the other."""
        heart = self.ventricle
        angle = np.linspace(-np.pi / 2, np.pi / 2, 200)
        cap = np.stack([heart.radius * np.sin(angle), _CAP * heart.length * (1 - np.cos(angle))], axis=-1)
        line = np.vstack([[-heart.radius, 0.98 * heart.length], cap, [heart.radius, 0.98 * heart.length]])
        arc = np.r_[0, np.linalg.norm(np.diff(line, axis=0), axis=-1).cumsum()]
        even = np.stack([np.interp(np.linspace(0, arc[-1], count), arc, axis) for axis in line.T], axis=-1)
        return even @ self._axes + np.array(heart.apex)

    def echogenicity(
        self, points: RestPositions
    ) -> tuple[Float[np.ndarray, " point"], Bool[np.ndarray, " point"]]:
        """Each point's echogenicity in dB relative to the wall, and whether the point is in blood."""
        heart = self.ventricle
        across, along, depth, normal = self._coordinates(points)
        half, side = heart.thickness / 2, across * self._septum
        outside, beyond = depth - half, along - heart.length
        trabeculae = 1.2e-3 * np.abs(self._field(3, points, 0.002))
        atrium = np.hypot(across / (0.85 * heart.radius), (beyond - 0.02) / 0.024) < 1
        right = np.hypot((side - heart.radius - 0.012) / 0.022, (beyond + 0.012) / 0.055) < 1
        papillary = np.hypot((side + heart.radius - half) / 0.007, (beyond + 0.04) / 0.013) < 1
        blood = ((depth < -half - trabeculae) & (beyond < 0) & ~papillary) | (atrium & (depth < -half))
        blood |= right & (outside > 0) & (np.abs(beyond) > 0.002)
        # Fibres that run along the beam send little back.
        beam = points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-6)
        facing = np.abs(np.sum(normal @ self._axes * beam, axis=-1))
        level = np.where(outside < 0, 5 * facing - 2, -7 + 4 * self._field(4, points, 0.01))
        level += 14 * np.exp(-((outside / 1.5e-3 - 0.5) ** 2)) * np.where(side < 0, 0.5 + facing / 2, 0.3)
        level += 8 * np.exp(-((beyond / 0.004) ** 2) - (depth / 0.008) ** 2)  # The mitral ring.
        level += heart.texture * (self._field(5, points, 0.0012) + self._field(3, points, 0.004)) / 2**0.5
        return np.where(blood, heart.blood, level), blood

    def _coordinates(self, points: RestPositions) -> tuple[np.ndarray, ...]:
        """Across and along the long axis, the distance out from the mid-wall, and the wall's normal."""
        heart = self.ventricle
        across, along = ((points - np.array(heart.apex)) @ self._axes.T).T
        semiaxes = np.array([heart.radius, _CAP * heart.length])
        scaled = np.stack([across, np.minimum(along - semiaxes[1], 0)], axis=-1) / semiaxes
        level = np.hypot(*scaled.T) + 1e-9
        slope = scaled / semiaxes / level[:, None]
        steepness = np.maximum(np.hypot(*slope.T), 1 / semiaxes.max())
        # The normal shrinks to nothing on the axis, where it has no direction.
        return across, along, (level - 1) / steepness, slope * (np.tanh(4 * level) / steepness)[:, None]

    def _field(self, index: int, points: RestPositions, scale: float) -> Float[np.ndarray, " point"]:
        """Smooth noise of unit variance, that changes over `scale` metres."""
        # Unfiltered quadratic splines of white noise have a standard deviation of 0.55.
        at = points.T / (2 * scale) % 64
        return (
            ndimage.map_coordinates(self._noise[index], at, order=2, mode="grid-wrap", prefilter=False) / 0.55
        )


def _ramp(x: np.ndarray, softness: float) -> np.ndarray:
    return softness * np.logaddexp(x / softness, 0)


def require_within(settings: object, **ranges: tuple[float, float]) -> None:
    for name, (low, high) in ranges.items():
        if not low <= (value := getattr(settings, name)) <= high:
            raise ValueError(f"{name} must be from {low:g} to {high:g} (in SI units), not {value}")
