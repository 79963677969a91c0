"""The default tracker: a rough flow, the evidence that is left, and its fusion over the whole clip.

All the tissue is followed at once, so a node's track depends on the pixels around it, and not on other nodes.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Shaped

from usjax._core.pytree import namespace
from usjax._core.shipped import shipped_arrays
from usjax._core.units import Values
from usjax.tracking import fusion
from usjax.tracking.canvas import GRID, Canvas
from usjax.tracking.confidence import (
    chance_despite_drift,
    correlations,
    has_lasting_echoes,
    shows_echoes,
    support,
)
from usjax.tracking.evidence import MODES, Clip, Step, gather
from usjax.tracking.fusion import Equations, Tissue, Weights
from usjax.tracking.kernels import kernel
from usjax.tracking.looping import in_batches, over_frames
from usjax.tracking.outlines import align_edges, align_outlines
from usjax.tracking.registration import sample
from usjax.tracking.rough import follow_roughly

# The smoothness of two steps, over that in training. Real walls thicken and shear more than simulated ones,
# and a softer first pass follows that. A stiffer last match then keeps its noise out of each frame.
_ROUGH, _LAST_MATCH = 0.25, 4
_NODES = 512  # Nodes are read in multiples of this many.


def follow(
    frames: Shaped[Values, "frame row column"],
    nodes: Shaped[Values, "node 2"],
    mask: Bool[np.ndarray, "row column"],
    smoothness: float,
    count_drift: Bool[np.ndarray, " node"],
    *,
    on_host: bool = False,
) -> tuple[Float[Array, "frame node 2"], Float[Array, "frame node"]]:
    """Positions and confidences of `nodes`, from the pixels in `mask`.

    `on_host` resamples in NumPy, for frames whose shape comes from their values and would compile each time.
    """
    canvas, weights = Canvas.around(mask, on_host=on_host), jax.device_put(shipped_arrays("tracker"))
    clip, steps = gather(rough := follow_roughly(frames, canvas, _ROUGH * smoothness))
    clip = jax.device_put(clip)
    tissue, stiffness = _read_tissue(weights, clip), np.float32(smoothness)
    empty = Equations(
        *(jax.device_put(np.zeros((*axes, MODES, *GRID), np.float32)) for axes in [(3, MODES), (2,)])
    )
    system = over_frames(lambda system, step: (_add(weights, tissue, system, step), None), empty, steps)[0]
    change = _refine(weights, clip, tissue, system, stiffness)

    def read(
        state: tuple[Values, Values], inputs: tuple[Step, Values, Values]
    ) -> tuple[tuple[Values, Values], Array]:
        (cells, outlines), (step, texture, shades) = state, inputs
        maps = _finish(weights, clip, tissue, change, step, stiffness)
        outlines, maps = _align(
            (rough.first, texture), (rough.first_shades, shades), maps, outlines, stiffness
        )
        return (cells, outlines), _read(maps, cells)

    count, cells = len(nodes), canvas.cells(nodes)
    if isinstance(cells, np.ndarray):  # Other numbers of nodes then share the compiled steps.
        cells = in_batches(cells.astype(np.float32), _NODES).reshape(-1, 2)
    start = cells, np.zeros((2, *GRID), np.float32)
    found = over_frames(read, start, (steps, rough.textures, rough.shades))[1][..., :count]
    xp = namespace(found)
    moved = xp.pad(found[:, :2].swapaxes(1, 2), ((1, 0), (0, 0), (0, 0)))
    undrifted = chance_despite_drift(moved, found[:, 3], found[:, 4], canvas)
    chance = xp.minimum(found[:, 2], xp.where(count_drift[None], undrifted, 1))
    confidence = xp.pad(
        chance * (shows_echoes(frames, canvas, cells)[:count] * has_lasting_echoes(steps))[None],
        ((1, 0), (0, 0)),
        constant_values=1,
    )
    return jax.device_put((nodes[None] + np.float32(canvas.step) * moved, confidence))


_read_tissue = kernel(fusion.read_tissue)
_refine = kernel(fusion.refine)


@kernel
def _add(weights: Weights, tissue: Tissue, system: Equations, step: Step) -> Equations:
    return jax.tree.map(jnp.add, system, fusion.equations(step.changes, *fusion.weigh(weights, tissue, step)))


@kernel
def _finish(
    weights: Weights, clip: Clip, tissue: Tissue, change: Array, step: Step, smoothness: Array
) -> Array:
    moved, odds = fusion.finish(weights, clip, tissue, change, step, _LAST_MATCH * smoothness)
    confidence = jax.nn.sigmoid(odds) * support(clip, step, moved)
    return jnp.concatenate([moved, confidence[None], correlations(step)])


@kernel
def _align(
    textures: tuple[Array, Array], shades: tuple[Array, Array], maps: Array, last: Array, smoothness: Array
) -> tuple[Array, Array]:
    fix, correlation = align_outlines(*textures, maps[:2], maps[2], last, smoothness)
    return fix, jnp.concatenate([align_edges(*shades, maps[:2] + fix, correlation, smoothness), maps[2:]])


@kernel
def _read(maps: Array, cells: Array) -> Array:
    return sample(maps, *cells.T)
