"""Candidate nodes, and their last check: whether the optical flow confirms their blocks' tracks."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Real

CLEAR_MOTION = 3.0
"""A block whose mean distance from its start is so many pixels is not held by stationary clutter."""


class Shortlist(NamedTuple):
    """Nodes, of which the best `wanted` are to be kept once the flow has followed them.

    Attributes:
        frames: The indices of those that block matching went through. With only one, the nodes are in order.
        moved: How far each block has gone in them, in the pixels that it was judged on.
        risk: From the network's scores, and from how far the way back strays from the way there.
        pixel: How many of the nodes' rows and columns a judged pixel spans.
    """

    nodes: Real[np.ndarray, "node 2"]
    wanted: int
    frames: Int[np.ndarray, " frame"]
    moved: Float[np.ndarray, "frame node 2"]
    risk: Float[np.ndarray, " node"]
    pixel: Real[np.ndarray, " 2"] = np.ones(2)

    @classmethod
    def of(cls, nodes: Real[np.ndarray, "node 2"]) -> "Shortlist":
        """Nodes that are all kept, in their order."""
        return cls(nodes, len(nodes), np.zeros(1, int), np.zeros((1, len(nodes), 2)), np.ones(len(nodes)))

    def placed(self, pixel: Real[np.ndarray, " 2"], origin: Real[np.ndarray, " 2"]) -> "Shortlist":
        """The same in other frames, where a node lies at `origin + pixel · node`."""
        return self._replace(nodes=origin + pixel * self.nodes, pixel=pixel * self.pixel)

    def best(self, flow: Float[np.ndarray, "frame node 2"]) -> Int[np.ndarray, " kept"]:
        """The indices of the nodes to keep, best first, given their positions by the flow in `frames`.

        A block on stationary clutter matches itself in every frame and in both directions. The flow also
        compares frames with the clip's mean picture removed, so it shows that the tissue there has moved on.
        Dense clutter holds the flow too. So where most nodes move, a block that does not is distrusted.
        The powers were chosen on simulated hearts with seeds from 100 to 111, 200 to 223 and 9000 to 9011.
        """
        flowed = (flow - flow[0]) / self.pixel
        own = mean_length(flowed)
        usual = min(np.median(own), CLEAR_MOTION)
        lag, stillness = (np.maximum((1 + each) / (1 + mean_length(self.moved)), 1) for each in (own, usual))
        distrust = (1 + mean_length(self.moved - flowed)) ** 3 * lag**4 * stillness**6
        return np.argsort(self.risk * distrust, kind="stable")[: self.wanted]


def mean_length(vectors: Float[np.ndarray, "frame node 2"]) -> Float[np.ndarray, " node"]:
    return np.linalg.norm(vectors, axis=-1).mean(axis=0)
