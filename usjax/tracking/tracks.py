"""Following nodes through a cine."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from usjax.quantities import Values
from usjax.tracking.blocks import match_blocks


class Tracks(NamedTuple):
    """`positions` is `(frame, node, 2)` in (row, column) pixels. `confidence` is `(frame, node)`, 0 to 1."""

    positions: Values
    confidence: Values


def track(
    frames: Any, nodes: Any, *, method: str = "block_matching", window: int = 25, search: int = 12
) -> Tracks:
    """Follow `(node, 2)` points of the first of `(frame, row, column)` through the rest."""
    return Tracks(*match_blocks(jnp.asarray(frames), jnp.asarray(nodes, jnp.float32), window, search))
