"""The second pass: what the frames say of the motion that is left, once the rough motion is taken out.

Each frame is warped back onto the first, and compared in eight ways. No one of them is right everywhere:
speckle is exact but fades, outlines last but are vague, and still clutter holds both back.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from usjax._core.pytree import namespace
from usjax._core.units import Values
from usjax.tracking.canvas import CANVAS, GRID, SPAN
from usjax.tracking.kernels import kernel
from usjax.tracking.looping import over_frames
from usjax.tracking.registration import blur, enlarge, halve, moments, warp
from usjax.tracking.rough import Rough

MODES = 6
"""How many patterns in time are refined. Nearly all of a heart's motion follows a few."""
FINE, FINE_MOVING, MEDIUM, MEDIUM_MOVING, COARSE = range(5)
"""The bands of a texture. The moving ones lack its mean over time, as after a wall filter."""
LAST, RECENT, FIRST = range(3)
"""What a frame is compared with: the one before, a running mean, or the first."""
COMPARISONS = (
    *((band, LAST) for band in (FINE, FINE_MOVING, MEDIUM)),
    *((band, RECENT) for band in (FINE, MEDIUM_MOVING)),
    *((band, FIRST) for band in (FINE, MEDIUM, COARSE)),
)
FEATURES = 2 * len(COMPARISONS) + 13
IN_VIEW = 2 * len(COMPARISONS) + 1
"""The index of the feature `2 · share in view − 1`."""
SUMMARIES = 2 * FEATURES + len(COMPARISONS) + 5
_BASIS = 64
_FORGETTING = 0.25  # The newest frame's share of the running mean.


def correlation_feature(band: int, against: int) -> int:
    """The index of the feature `2 · correlation − 1` of a comparison."""
    return len(COMPARISONS) + COMPARISONS.index((band, against))


class Step(NamedTuple):
    """The evidence of one frame, or along a first axis of all but the first.

    Attributes:
        matches: For each comparison, the tensor and the slope of a `Match`, over the textures' power.
        features: Correlations and the like, from which the network judges the matches.
        course: The value of each mode's pattern.
        changes: For each comparison, how much each pattern differs between the two pictures.
        moved: The rough displacement.
    """

    matches: Float[Values, "*step 5 comparison row column"]
    features: Float[Values, "*step feature row column"]
    course: Float[Values, "*step mode"]
    changes: Float[Values, "*step comparison mode"]
    moved: Float[Values, "*step 2 row column"]


class Clip(NamedTuple):
    """The evidence of all frames together.

    Attributes:
        fields: The rough displacement that goes with each mode's pattern.
        sizes: The logarithms of each mode's RMS displacement, and of the rest's.
        summaries: Means of the features over time, and how far each comparison pulls from the first mode.
    """

    fields: Float[Values, "2 mode row column"]
    sizes: Float[Values, " mode_and_rest"]
    summaries: Float[Values, "summary row column"]


class _State(NamedTuple):
    references: list[Array]
    moved: Array
    history: Array
    """The lowest correlation so far, and the sum of what each frame has lost."""
    totals: Array


@jax.default_matmul_precision("highest")
def gather(rough: Rough) -> tuple[Clip, Step]:
    course, fields, sizes = _modes(rough.moved, rough.scene)
    xp, count = namespace(course), len(course)
    # Each comparison's changes have unit length in the first mode, so a longer clip weighs no more.
    shares = _FORGETTING * (1 - _FORGETTING) ** np.arange(-1, 40) * (np.arange(41) > 0)
    recent = xp.stack([xp.convolve(pattern, shares.astype(np.float32))[:count] for pattern in course.T], 1)
    changes = xp.stack([xp.diff(course, axis=0, prepend=0 * course[:1]), course - recent, course], 1)
    changes = changes / (xp.linalg.norm(changes[..., :1], axis=0, keepdims=True) + 1e-9)
    changes = changes[:, np.array(COMPARISONS)[:, 1]].astype(np.float32)

    def step(state: _State, inputs: tuple[Values, ...]) -> tuple[_State, tuple[Array, Array]]:
        texture, moved, scene, change = inputs
        bands = _bands(texture, rough.still, moved)
        return _compare(state, bands, first, moved, scene, change[:, 0], np.float32(1 / count))

    still = np.zeros((2, *GRID), np.float32)
    first = _bands(rough.first.astype(np.float16), rough.still, still)
    history = np.stack([still[0] + 1, still[0]])
    totals = np.zeros((2 * FEATURES + 3 * len(COMPARISONS), *GRID), np.float32)
    state = _State(
        [first[band] for band, against in COMPARISONS if against != FIRST],
        *jax.device_put((still, history, totals)),
    )
    state, evidence = over_frames(step, state, (rough.textures, rough.moved, rough.scene, changes))
    clip = Clip(fields, sizes, _summaries(state.totals, fields, sizes, count))
    return clip, Step(evidence[0], evidence[1], course, changes, rough.moved)


def _modes(moved: Values, scene: Values) -> tuple[Values, Values, Values]:
    """The principal patterns in time of the tissue's motion, each of unit RMS; their fields; their sizes."""
    xp, count = namespace(moved), len(moved)
    tissue = (scene[:, 0] * scene[:, 1]).mean(axis=0) ** 2
    weighted = (moved * (tissue / (xp.linalg.norm(tissue) + 1e-9))[None, None]).reshape(count, -1)
    # A long clip's patterns are sought in the span of some of its frames, so time grows with its length.
    basis = (
        xp.eye(count, dtype=np.float32)
        if count <= _BASIS
        else xp.linalg.qr(weighted @ weighted[np.linspace(0, count - 1, _BASIS).astype(int)].T)[0]
    )
    reduced = basis.T @ weighted
    energies, patterns = xp.linalg.eigh(reduced @ reduced.T / count)
    patterns = basis @ patterns
    energies = xp.pad(xp.maximum(energies[::-1], 0), (0, MODES))
    course = xp.pad(patterns[:, ::-1][:, :MODES] * count**0.5, ((0, 0), (0, max(MODES - count, 0))))
    fields = xp.tensordot(course.T, moved, 1).swapaxes(0, 1) / count
    return course, fields, xp.log(xp.append(energies[:MODES], energies[MODES:].sum()) + 1e-3) / 2


@kernel
def _bands(texture: Array, still: Array, moved: Array) -> list[Array]:
    texture, shift = texture.astype(jnp.float32), enlarge(moved, SPAN)
    fine, medium, coarse = [], [], []
    for whole in warp(jnp.stack([texture, texture - still]), shift):
        half = halve(whole)
        coarse.append(halve(half))
        fine.append(whole - enlarge(coarse[-1], 4))
        medium.append(half - enlarge(halve(coarse[-1]), 4))
    return [*fine, *medium, coarse[0]]


@kernel
def _compare(
    state: _State,
    bands: list[Array],
    first: list[Array],
    moved: Array,
    scene: Array,
    change: Array,
    share: Array,
) -> tuple[_State, tuple[Array, Array]]:
    sums, references = [], []
    for index, (band, against) in enumerate(COMPARISONS):
        now, before = bands[band], first[band] if against == FIRST else state.references[index]
        scale = int(CANVAS[0]) // len(now)  # Slopes are for the canvas's pixels.
        units = np.array(3 * [scale**-2] + 2 * [1 / scale] + 2 * [1], np.float32)[:, None, None]
        sums.append(units * moments(before, now, SPAN // scale))
        if against != FIRST:
            references.append(now if against == LAST else before + _FORGETTING * (now - before))
    *match, product, power = jnp.stack(sums, axis=1)
    power += 1e-3
    wide_product, wide_power = blur(jnp.stack([product, power]), 1.2)
    correlation, (down, across) = (
        wide_product / wide_power,
        jnp.gradient(blur(moved, 1.5) / SPAN, axis=(1, 2)),
    )
    matches = _turned(jnp.stack(match) / power[None], down[1] - across[0], 2 + down[0] + across[1])
    sharpness = matches[0] + matches[2]

    history = jnp.stack(
        [jnp.minimum(state.history[0], correlation[2]), state.history[1] + 1 - correlation[2]]
    )
    stretch = jnp.sqrt(down[0] ** 2 + across[1] ** 2 + (down[1] + across[0]) ** 2 / 2)
    positive = [*wide_power[np.array([0, 1, 2, 4])], sharpness[0] / 4, scene[2] / 4, stretch / 2 + 0.005]
    positive += [(jnp.hypot(*each) + 0.1) / 30 for each in (moved - state.moved, moved / 5)]
    positive += [history[1] / 100 + 0.001]
    features = jnp.concatenate(
        [
            2 * jnp.concatenate([product / power, correlation, scene[:2], history[:1]]) - 1,
            (jnp.log(jnp.maximum(jnp.stack(positive), 0) + 1e-3) + 3.5) / 1.5,
        ]
    )
    pulls = change[None, :, None, None] * jnp.stack([*matches[3:], change[:, None, None] * sharpness])
    added = jnp.concatenate([share * features, change[0] ** 2 * features, *pulls])
    state = _State(references, moved, history, state.totals + added)
    return state, (matches.astype(jnp.float16), features.astype(jnp.float16))


def _turned(matches: Array, sine: Array, cosine: Array) -> Array:
    """Matches on the first frame's axes, turned to where the tissue now points."""
    length = jnp.hypot(sine, cosine)[None] + 1e-6
    s, c = sine[None] / length, cosine[None] / length
    rr, rc, cc, r, x = matches
    return jnp.stack(
        [
            c * c * rr - 2 * s * c * rc + s * s * cc,
            s * c * (rr - cc) + (c * c - s * s) * rc,
            s * s * rr + 2 * s * c * rc + c * c * cc,
            c * r - s * x,
            s * r + c * x,
        ]
    )


def _summaries(totals: Values, fields: Values, sizes: Values, count: int) -> Values:
    totals = np.asarray(totals) if isinstance(fields, np.ndarray) else totals
    xp = namespace(totals)
    length = xp.hypot(*fields[:, 0])
    pulls = blur(totals[2 * FEATURES :].reshape(3, -1, *GRID), 1.0)
    along = (pulls[:2] * fields[:, :1] / (length + 0.1)[None, None]).sum(axis=0) / (pulls[2] + 1e-3)
    along = xp.tanh(along * np.array([20, 20, 20, 6, 6, 3, 2, 1], np.float32)[:, None, None])
    overall = sizes[0] / 2, sizes[-1] / 2 + 1, np.log(np.clip(count, 4, 48) / 24)
    others = [xp.log(length + 0.1) / 2, xp.tanh(length / xp.exp(sizes[0]))]
    others += [xp.full(GRID, each, np.float32) for each in overall]
    return xp.concatenate([totals[: 2 * FEATURES], along, xp.stack(others)])
