"""Channel data of the Plane-wave Imaging Challenge in Medical UltraSound, whose conventions are ours."""

from usjax.io.channels.contents import Contents
from usjax.io.channels.stored_samples import AXES, arrange
from usjax.io.containers.tree import At, Tree

NAME = "PICMUS"
GROUP = "US/US_DATASET0000"


def parts(tree: Tree) -> list[str]:
    if GROUP in tree and f"{GROUP}/angles" not in tree:
        raise ValueError("is a PICMUS image, scan or phantom, where channel data is needed")
    return [GROUP] if GROUP in tree else []


def read(tree: Tree, part: str) -> Contents:
    """The layout has no centre frequency, and others reuse it for probes of their own."""
    group = tree.group(part)
    modulation = group.number("modulation_frequency", 0.0)
    data = group.stored("data/real")
    imaginary = group.stored("data/imag") if "data/imag" in group else None
    axes = AXES[-len(data.shape) :]
    arrange(data, axes)  # Refuses its size before any of it is read.
    first_wave: At = (*[0] * (len(data.shape) - 2), slice(None), slice(None))
    if imaginary and imaginary.shape == data.shape and imaginary.read(first_wave).any():  # Blank for RF.
        data = group.stored("data")
    prf = group.number("PRF", 0.0)
    return Contents(
        arrange(data, axes),
        sampling_frequency=group.array("sampling_frequency"),
        demodulation_frequency=modulation or None,
        sound_speed=group.optional("sound_speed"),
        positions=group.array("probe_geometry"),
        angles=group.array("angles"),
        start_time=group.optional("initial_time"),
        prf=prf or None,
    )
