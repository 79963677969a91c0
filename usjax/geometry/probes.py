"""Transducer arrays."""

import difflib
from typing import Any

import numpy as np
from jaxtyping import Float

from usjax._core.arguments import instance, whole
from usjax._core.limits import MAX_COUNT
from usjax._core.pytree import is_concrete, pytree, static, store
from usjax._core.units import BANDWIDTH, ELEMENT_SIZE, FREQUENCY, LENGTH, POSITION, Values

PRESETS: dict[str, dict[str, Any]] = {
    name: dict(
        zip(("elements", "pitch", "width", "center_frequency", "bandwidth", "radius"), row, strict=False)
    )
    for name, row in {
        "9L-D": (192, 230e-6, 207e-6, 5.208e6, 0.75),
        "L7-4": (128, 298e-6, 250e-6, 5.208e6, 0.6),
        "L11-4v": (128, 300e-6, 270e-6, 5.208e6, 0.67),
        "L11-5v": (128, 300e-6, 270e-6, 7.6e6, 0.77),
        "L12-3v": (192, 200e-6, 170e-6, 7.54e6, 0.93),
        "L22-14v": (128, 100e-6, 80e-6, 15.625e6, 0.67),
        "P4-2v": (64, 300e-6, 250e-6, 2.72e6, 0.74),
        "C5-2v": (128, 508e-6, 460e-6, 3.57e6, 0.79, 49.57e-3),
    }.items()
}
"""Nominal values of common probes, by name."""


@pytree
class Probe:
    """A one-dimensional array, centred on the origin and facing +z.

    Attributes:
        positions: The centre of each element.
        normals: The unit vector along which each element faces.
        width: The width of an element, in metres.
        center_frequency: In hertz.
        bandwidth: The pulse-echo bandwidth at −6 dB, as a fraction of the centre frequency.
    """

    positions: Float[Values, "element 2"]
    normals: Float[Values, "element 2"]
    width: float = static()
    center_frequency: float = static()
    bandwidth: float = static(default=0.75)

    def __post_init__(self) -> None:
        positions = POSITION.array("element positions", self.positions, ("element", 2))
        normals = POSITION.array("element normals", self.normals, positions.shape)
        if is_concrete(normals) and not np.allclose(np.linalg.norm(normals, axis=-1), 1, atol=1e-3):
            raise ValueError("element normals must be unit vectors: (0, 1) faces straight into the tissue")
        store(
            self,
            positions=positions,
            normals=normals,
            width=ELEMENT_SIZE.number("width", self.width),
            center_frequency=FREQUENCY.number("center_frequency", self.center_frequency),
            bandwidth=BANDWIDTH.number("bandwidth", self.bandwidth),
        )

    @classmethod
    def linear(
        cls,
        *,
        elements: int,
        pitch: float,
        center_frequency: float,
        width: float | None = None,
        bandwidth: float = 0.75,
    ) -> "Probe":
        """A linear or phased array along `x`. The width defaults to 90% of the pitch.

        >>> Probe.linear(elements=3, pitch=3e-4, center_frequency=5e6).positions[:, 0]
        array([-0.0003,  0.    ,  0.0003])
        """
        x, width = _layout(elements, pitch, width)
        positions = np.stack([x, np.zeros_like(x)], axis=-1)
        return cls(positions, np.tile([0.0, 1.0], (len(x), 1)), width, center_frequency, bandwidth)

    @classmethod
    def convex(
        cls,
        *,
        elements: int,
        pitch: float,
        radius: float,
        center_frequency: float,
        width: float | None = None,
        bandwidth: float = 0.75,
    ) -> "Probe":
        """An array on an arc about `(0, -radius)`, with `pitch` measured along the arc."""
        arc, width = _layout(elements, pitch, width)
        angles = arc / LENGTH.number("radius", radius)
        normals = np.stack([np.sin(angles), np.cos(angles)], axis=-1)
        return cls(radius * (normals - np.array([[0, 1]])), normals, width, center_frequency, bandwidth)

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "Probe":
        """A probe from `PRESETS`, with any of its values changed.

        >>> Probe.preset("P4-2v", center_frequency=3e6).elements
        64
        """
        instance("a preset's name", name, str, 'text, such as "L7-4"')
        names = {known.lower(): known for known in PRESETS}
        if name.lower() not in names:
            nearest = difflib.get_close_matches(name.lower(), names, n=1)
            hint = f" Did you mean {names[nearest[0]]}?" if nearest else ""
            raise ValueError(f"unknown probe {name!r}.{hint} The presets are {', '.join(PRESETS)}")
        values = PRESETS[names[name.lower()]] | changes
        return cls.convex(**values) if "radius" in values else cls.linear(**values)

    @property
    def elements(self) -> int:
        return self.positions.shape[0]

    @property
    def is_phased(self) -> bool:
        """Whether it is a phased array: each element is at most 0.65 λ wide, and together at most 80 λ."""
        width = self.width * self.center_frequency / 1540
        return width <= 0.65 and width * self.elements <= 80

    @property
    def pitch(self) -> float:
        """The median distance between neighbouring elements. The positions must not be traced."""
        steps = np.linalg.norm(np.diff(self.positions, axis=0), axis=-1)
        return float(np.median(steps)) if steps.size else self.width


def _layout(elements: object, pitch: object, width: object) -> tuple[Float[np.ndarray, " element"], float]:
    """The distance of each element from the centre, and the width of one."""
    elements = whole("elements", elements, 1, MAX_COUNT)
    pitch = ELEMENT_SIZE.number("pitch", pitch)
    width = ELEMENT_SIZE.number("width", 0.9 * pitch if width is None else width)
    if width > 1.01 * pitch:
        raise ValueError(f"elements of width {width:g} m would overlap at a pitch of {pitch:g} m")
    return (np.arange(elements) - (elements - 1) / 2) * pitch, width
