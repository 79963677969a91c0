"""Hearts as hard to follow as those in the clinic: hazy, sliding, uneven, and with a flapping valve."""

import dataclasses

import numpy as np
from jaxtyping import Bool, Float
from scipy import ndimage, special

from usjax._core.arguments import whole
from usjax.simulation.heart.anatomy import Anatomy, RestPositions, Ventricle
from usjax.simulation.heart.cine import SimulatedHeart
from usjax.simulation.heart.scanner import LINES, SAMPLES, SCATTERERS, Scanner

_LEAFLET_SCATTERERS = 600
_SINGLE: np.dtype = np.dtype(np.float32)
_HARMONICS = np.array([2, 3, 4, 6])  # Of the beat, in the wall's ripples.


class HazyAnatomy(Anatomy):
    """A ventricle that slides in its pericardium, and whose parts differ in strength, timing and look."""

    def __init__(self, ventricle: Ventricle, rng: np.random.Generator) -> None:
        super().__init__(ventricle, rng)
        between = rng.uniform
        self._sliding, self._patchiness = between(0.2, 1), between(0, 0.15)
        self._delays = between(-0.07, 0.07, 2) * ventricle.period
        self._sway = rng.normal(0, [2e-3, 1e-3])
        self._trabeculae = between(0.5e-3, 3e-3)
        # In dB: the surroundings, the pericardium, the endocardium, the septum, and the loss along fibres.
        self._levels = between([-14, 2, 0, 0, 2], [0, 20, 7, 8, 12])
        self._papillary = between([0.002, 0.005, 0.025, -0.002], [0.008, 0.018, 0.05, 0.008])
        self._ripple, self._ripple_phases = between(0, 0.3e-3), between(0, 2 * np.pi, len(_HARMONICS))

    def weights(self, time: float) -> Float[np.ndarray, " mode"]:
        """Those of `Anatomy`, how far two other timings depart from the contraction, and quick ripples."""
        others = self.contraction(time - self._delays) - self.contraction(-self._delays)
        ripples = np.sin(2 * np.pi * _HARMONICS * time / self.ventricle.period + self._ripple_phases)
        ripples -= np.sin(self._ripple_phases)
        return np.r_[super().weights(time), others - self.contraction(time), ripples]

    def modes(self, points: RestPositions) -> Float[np.ndarray, "point 2 mode"]:
        heart = self.ventricle
        beating, uneven, drift = np.moveaxis(super().modes(points), -1, 0)
        across, along, depth, normal = self._coordinates(points)
        normal = normal @ self._axes
        radial = normal * np.sum(beating * normal, axis=-1, keepdims=True)
        beyond = special.expit((depth - heart.thickness / 2) / 0.8e-3)
        beyond *= special.expit((heart.length + 0.015 - along) / 0.008)
        beyond *= special.expit((heart.radius / 2 - across * self._septum) / 0.004)  # The septum has none.
        beating = beating - self._sliding * beyond[:, None] * (beating - radial)
        beating *= 1 + self._patchiness * self._field(0, points + 0.4, 0.025)[:, None]
        late = beating * np.tanh(self._field(1, points + 0.4, 0.03))[:, None] / 2
        sway = np.exp(-((np.maximum(depth, 0) / 0.03) ** 2)) * special.expit((points[:, 1] - 0.02) / 0.006)
        beating += sway[:, None] * self._sway
        ripples = [
            (self._ripple * sway * [self._field(i, points + 0.3 * harmonic, 0.02) for i in (2, 3)]).T
            for harmonic in _HARMONICS
        ]
        return np.stack([beating, uneven, drift, late, radial / 2, *ripples], axis=-1)

    def echogenicity(
        self, points: RestPositions
    ) -> tuple[Float[np.ndarray, " point"], Bool[np.ndarray, " point"]]:
        heart = self.ventricle
        around, pericardium, endocardium, septum, anisotropy = self._levels
        across, along, depth, normal = self._coordinates(points)
        half, side = heart.thickness / 2, across * self._septum
        outside, beyond = depth - half, along - heart.length
        lining = -half - depth - self._trabeculae * np.maximum(self._field(3, points, 0.002) + 0.3, 0)
        width, length, height, gap = self._papillary
        papillary = np.hypot((side + heart.radius - half - gap) / width, (beyond + height) / length) < 1
        atrium = np.hypot(across / heart.radius, (beyond - 0.018) / 0.028) < 1
        right = np.hypot((side - heart.radius - 0.016) / 0.028, (beyond + 0.005) / 0.06) < 1
        blood = ((lining > 0) & (beyond < 0) & ~papillary) | (atrium & (depth < -half) & (beyond >= 0))
        blood |= right & (outside > 0) & (np.abs(beyond) > 0.002)

        beam = points / np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-6)
        facing = np.abs(np.sum(normal @ self._axes * beam, axis=-1))
        wall = anisotropy * (facing - 0.5) + septum * np.tanh(side / 0.015) / 2
        wall += endocardium * np.exp(-((lining / 1.2e-3) ** 2)) + 2 * self._field(4, points + 0.2, 0.012)
        level = np.where(outside < 0, wall, around + 5 * self._field(4, points, 0.008))
        sheet = np.exp(-((outside / 2.5e-3 - 0.8) ** 2)) * special.expit(-side / 0.01)
        level += pericardium * sheet * (1 + 0.3 * self._field(5, points + 0.2, 0.01))
        level += 8 * np.exp(-((beyond / 0.004) ** 2) - (depth / 0.008) ** 2)  # The mitral ring.
        level += heart.texture * (self._field(5, points, 0.001) + self._field(3, points, 0.003)) / 2**0.5
        return np.where(blood, heart.blood, level), blood

    def fading(self, points: RestPositions) -> Float[np.ndarray, "2 point"]:
        """Two fields of unit variance. Brightness passes between them as structures cross the plane."""
        fine, coarse = ([self._field(i, points + 0.2, size) for i in (0, 1)] for size in (0.0012, 0.004))
        return np.add(fine, coarse) / 2**0.5

    def leaflets(self, time: float, spread: Float[np.ndarray, " point"]) -> RestPositions:
        """Where the mitral valve's scatterers are. `spread` runs from −1 to 1, and is 0 at the tips."""
        heart = self.ventricle
        inner = heart.radius - heart.thickness / 2
        hinges = np.array([[-inner, heart.length], [inner, heart.length]]) @ self._axes + heart.apex
        hinges = hinges + self.modes(hinges) @ self.weights(time)
        phase = time / heart.period % 1
        opening = np.interp(phase, [0, 0.41, 0.48, 0.6, 0.76, 0.86, 0.97], [0, 0, 1, 0.8, 0.4, 0.8, 0])
        reach = 1 - np.abs(spread)
        angle = 0.2 + opening * (0.9 + 0.4 * reach)
        inwards = (hinges[1] - hinges[0]) * -np.sign(spread)[:, None] / 2
        towards_apex = -self._axes[1] * np.linalg.norm(inwards[0])
        offset = np.cos(angle)[:, None] * inwards + np.sin(angle)[:, None] * towards_apex
        return hinges[(spread > 0).astype(int)] + reach[:, None] * offset


def hazy_heart(seed: int, *, frames: int | None = None, start: float = 0.0) -> SimulatedHeart:
    """A random subject in a clinical view, which is harder than any of `random_heart`.

    The wall thickens more, slides along a bright pericardium, and beats unevenly. Its speckle lasts a few
    frames, and its brighter structures come and go. Patches of clutter cover the apex and the cavity, side
    lobes smear bright tissue, the mitral valve flaps, and the ventricle may reach past the sector's edge.
    `frames` and `start` are as for `simulate_heart`.
    """
    rng = np.random.default_rng([seed, 4])
    ventricle, scanner = _subject(rng)
    frames = round(ventricle.period * scanner.frame_rate) + 1 if frames is None else frames
    times = start * ventricle.period + np.arange(whole("frames", frames, 1)) / scanner.frame_rate
    anatomy = HazyAnatomy(ventricle, rng)

    at_rest, areas = scanner.scatter(rng)
    decibels, blood = anatomy.echogenicity(at_rest)
    modes, fading = anatomy.modes(at_rest), rng.uniform(1, 5) * anatomy.fading(at_rest)
    moving = np.tanh(np.linalg.norm(modes[..., 0], axis=-1) / 2e-3)
    fading *= moving
    valve = slice(_LEAFLET_SCATTERERS)  # These are taken from the tissue, so that the kernel's size stays.
    spread, depths = rng.uniform([-1, -7e-4], [1, 7e-4], (_LEAFLET_SCATTERERS, 2)).T
    decibels[valve], blood[valve], areas[valve] = rng.uniform(0, 14), False, 1e-7
    # Phases turn as tissue crosses the plane, and wander with time, most in the tissue that moves.
    phases, (turns, rates) = rng.uniform(0, 2 * np.pi, SCATTERERS), rng.standard_normal((2, SCATTERERS))
    turns *= 2.355 / scanner.slice_thickness / 2**0.5 * anatomy.elevation(at_rest)
    rates *= np.sqrt(anatomy.churn(at_rest) * ventricle.churn) * (0.1 + moving)
    modes, at_rest, decibels, fading, sizes, phases, turns, rates = (
        each.astype(_SINGLE)
        for each in (modes, at_rest, decibels, fading, np.sqrt(areas), phases, turns, rates)
    )

    view, sector, pictures, shown = _HazyView(scanner, rng), scanner.sector, [], None
    for time in times.tolist():
        weights = anatomy.weights(time).astype(np.float32)
        places = at_rest + (modes.reshape(-1, len(weights)) @ weights).reshape(-1, 2)
        places[valve] = anatomy.leaflets(time, spread) + depths[:, None] * [0, 1]
        level = decibels + np.cos(2 * weights[0]) * fading[0] + np.sin(2 * weights[0]) * fading[1]
        phase = np.where(blood, 2 * np.pi * rng.random(SCATTERERS, np.float32), turns * weights[0])
        phase += phases + rates * time
        amplitudes = sizes * np.exp(0.1151 * level) * (np.cos(phase) + 1j * np.sin(phase))
        picture = view.picture(np.asarray(scanner.echoes(places, amplitudes)), float(weights[0]), rng)
        shown = picture if shown is None else picture + scanner.persistence * (shown - picture)
        pictures.append(scanner.store(shown * sector))
    return SimulatedHeart(np.stack(pictures), times, scanner, anatomy)


def _subject(rng: np.random.Generator) -> tuple[Ventricle, Scanner]:
    between, ventricle, scanner = rng.uniform, Ventricle.random(rng), Scanner.random(rng)
    vigour = ventricle.shortening / 0.18
    ventricle = dataclasses.replace(
        ventricle,
        apex=(between(-0.008, 0.008), between(0.014, 0.032)),
        narrowing=between(0.12, 0.24) * vigour,
        thickening=between(0.25, 0.5) * vigour,
        out_of_plane=between(2e-3, 8e-3),
        churn=between(10, 80),
        drift=tuple(rng.normal(0, 0.7e-3, 2).tolist()),
        texture=between(3, 8),
    )
    white, rows = between(15, 26), int(rng.choice([256, 320, 400, 480]))
    return ventricle, dataclasses.replace(
        scanner,
        shape=(rows, rows * 5 // 4),
        smoothing=between(0.2, 2) * rows / 480,
        dropout=between(0, 16),
        depth=ventricle.apex[1] + ventricle.length + between(0.015, 0.07),
        angle=between(1.05, 1.55),
        frame_rate=between(28, 65),
        noise=between(-32, -15),
        clutter=between(-14, 4),
        white=white,
        dynamic_range=white + between(18, 38),
        gamma=between(1, 2),
    )


class _HazyView:
    """What lies between the echoes and the screen: shadows, clutter, side lobes, noise and a filter."""

    def __init__(self, scanner: Scanner, rng: np.random.Generator) -> None:
        def patches(*widths: float) -> np.ndarray:
            field = ndimage.gaussian_filter(rng.standard_normal((SAMPLES, LINES), np.float32), widths)
            return field / field.std()

        between, depths = rng.uniform, np.asarray(scanner.beams.radii)[:, None]
        self.scanner, self.shadows = scanner, scanner.shadows(rng).astype(np.float32)
        clutter = scanner.clutter - between(180, 500) * (depths - 0.02) + between(2, 6) * patches(30, 20)
        clutter += between(0, 4) * patches(2.5, 12)  # Reverberations, which lie across the beams.
        self.clutter = 10 ** (clutter / 20) * np.array([scanner.speckle(rng) for _ in range(2)])
        self.flicker = between(0, 1.5)  # Radians in a contraction: the chest wall is not quite still.
        self.noise = 10 ** ((scanner.noise + 12 * (depths / scanner.depth - 0.5)) / 20)
        self.side_lobes = 10 ** (between(-30, -14) / 20)
        self.speckle_reduction = between(0, 0.9)

    def picture(self, echoes: np.ndarray, contraction: float, rng: np.random.Generator) -> np.ndarray:
        echoes, turn = echoes * self.shadows, self.flicker * contraction
        lobes = sum(np.roll(echoes, lines, axis=1) for lines in (-17, -11, -6, 5, 10, 19)) / 6**0.5
        beams = echoes + self.side_lobes * lobes + self.noise * np.asarray(self.scanner.speckle(rng))
        beams += np.cos(turn) * self.clutter[0] + np.sin(turn) * self.clutter[1]
        picture = self.scanner.display(beams.astype(np.complex64))
        # As in Lee's filter, the picture is smoothed where it varies no more than speckle does.
        size = 2 * round(1.2e-3 / self.scanner.spacing[0]) + 1
        mean, square = ndimage.uniform_filter(np.array([picture, picture**2]), size, axes=(1, 2))
        flatness = 1 / (1 + ((square - mean**2) / 25**2) ** 2)
        return np.clip(picture + self.speckle_reduction * flatness * (mean - picture), 0, 255)
