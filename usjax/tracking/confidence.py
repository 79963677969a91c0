"""What lowers the network's confidence: drift, and places with no tissue to be right about."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from usjax._core.pytree import is_concrete, namespace
from usjax._core.units import Values
from usjax.tracking.canvas import GRID, SPAN, Canvas
from usjax.tracking.evidence import COARSE, FIRST, IN_VIEW, LAST, MEDIUM, Clip, Step, correlation_feature
from usjax.tracking.kernels import kernel
from usjax.tracking.registration import sample
from usjax.tracking.traces import find_gaps

_FAINTEST = 0.003  # Local contrast, over the grey range, below which confidence is scaled down.
_FROZEN = 0.03  # Likewise local change, over the mean change.
_DRIFT = 0.9  # Fitted to true errors in simulation, and to how far real tracks fail to retrace themselves.
_PERSISTENCE = 10  # In frames. No scanner's averaging makes noise last longer.


def support(clip: Clip, step: Step, moved: Float[Array, "2 row column"]) -> Float[Array, "row column"]:
    """Low where a cell has left the view, or where its echoes are new in every frame, as blood's are."""
    lasting = (clip.summaries[correlation_feature(MEDIUM, LAST)] + 1) / 2
    middle = (np.array(GRID, np.float32)[:, None, None] - 1) / 2
    margin = (middle + 1 - abs(np.indices(GRID, np.float32) + moved / SPAN - middle)).min(axis=0)
    in_view = jnp.minimum(step.features[IN_VIEW].astype(jnp.float32) + 1, 2 * margin)
    return jnp.clip(lasting / 0.3, 0, 1) * jnp.clip(in_view, 0, 1)


def has_lasting_echoes(steps: Step) -> ArrayLike:
    """Low if the view as a whole never looks like its first frame again, as with a probe in air."""
    later = steps.features[min(_PERSISTENCE, len(steps.features)) - 1 :]
    correlation, in_view = (
        (later[:, index].astype(np.float32) + 1) / 2
        for index in (correlation_feature(COARSE, FIRST), IN_VIEW)
    )
    best = ((correlation * in_view).sum(axis=(1, 2)) / (in_view.sum(axis=(1, 2)) + 1e-3)).max()
    return namespace(best).clip((best - 0.15) / 0.2, 0, 1)


def correlations(step: Step) -> Float[Array, "2 row column"]:
    """Of each cell's speckle with that of the frame before, and with that of the first."""
    indices = np.array([correlation_feature(MEDIUM, against) for against in (LAST, FIRST)])
    return (step.features[indices].astype(jnp.float32) + 1) / 2


def chance_despite_drift(
    moved: Float[Values, "frame node 2"],
    with_last: Float[Values, "step node"],
    with_first: Float[Values, "step node"],
    canvas: Canvas,
) -> Float[Values, "step node"]:
    """The chance that a node has drifted by under 1% of the view's size. `moved` is in the canvas's pixels.

    Speckle that decorrelates does not quite move with its tissue. So each step adds an error in proportion to
    its length, and these add up as a random walk, except as far as the first frame still matches. The network
    has not learned this, because simulated speckle follows its tissue better than real speckle does.
    """
    xp = namespace(moved)
    squares = (xp.diff(moved, axis=0) ** 2).sum(axis=-1)
    walk = xp.sqrt((squares * xp.clip(1 - with_last, 0, 1)).cumsum(axis=0))
    median = _DRIFT * walk * xp.clip(1 - with_first, 0, 1)
    tolerance = 0.01 * max(np.ptp(np.flatnonzero(canvas.mask.any(axis))) + 1 for axis in (0, 1)) / canvas.step
    return 1 / (1 + (median / np.float32(tolerance)) ** 3)


def shows_echoes(frames: Values, canvas: Canvas, cells: Values) -> Float[Values, " node"]:
    """From 1 down to 0 for nodes on a blank, in a gap in the view, or on frozen graphics."""
    levels = canvas.levels(frames[0])
    first, middle, last = (canvas.draw(frames[index], *levels) for index in (0, len(frames) // 2, -1))
    whole = canvas._replace(mask=np.ones_like(canvas.mask)).draw(frames[0], *levels)
    gaps = find_gaps(canvas.mask)
    share = _liveliness(whole, canvas._replace(mask=gaps).draw(gaps), first, middle, last, cells)
    return np.asarray(share) if is_concrete(share) else share


@kernel
def _liveliness(whole: Array, gaps: Array, first: Array, middle: Array, last: Array, cells: Array) -> Array:
    change = abs(middle - first) + abs(last - first)
    offsets = np.mgrid[-5:6, -5:6].reshape(2, 1, -1).astype(np.float32)
    levels, changes, hidden = sample(
        jnp.stack([whole, change, gaps]), *((cells.T[..., None] + 0.5) * SPAN - 0.5 + offsets)
    )
    alive = (changes.mean(axis=1) + 1e-12) / (_FROZEN * change.mean() + 1e-12)
    shown = 2 * (1 - hidden.mean(axis=1))
    return jnp.clip(jnp.stack([levels.std(axis=1) / _FAINTEST, alive, shown]), 0, 1).prod(axis=0)
