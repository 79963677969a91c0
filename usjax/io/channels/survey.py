"""What a file of an unknown layout holds, as a descriptor to fill in."""

import collections
import json
import re

from usjax.io.channels.descriptor import VERSION
from usjax.io.channels.stored_samples import AXES
from usjax.io.containers.opening import open_tree
from usjax.io.containers.tree import Stored, Tree
from usjax.io.errors import PathLike, reading

_LISTED = 60
_TEMPLATE = """
# Give each value as a number in SI units, as a key of the file in quotes, or as a table such as
# {{ key = "name", unit = "MHz" }} or {{ file = "angles.npy", index = "0:3" }}.
# Then pass this file with --describe.
version = {version}
data = {data}
axes = {axes}  # a guess: check it against the shape above
# sampling_frequency =
# pitch =                   # or positions, or probe = "L11-5v"; add radius if it is convex
# angles =                  # or sources, foci or delays
# center_frequency =        # estimated if left out
# demodulation_frequency =  # for IQ data
# sound_speed = 1540
# start_time = 0            # of the first sample
# time_zero = "origin"      # the wave crosses the array's centre; or "first_firing", as single elements do
"""


def draft_descriptor(path: PathLike) -> str:
    """TOML that lists the file's entries in comments, and names its largest array as the data."""
    with reading(path):
        tree = open_tree(path)
        entries = {key: entry for key, entry in tree.walk() if not isinstance(entry, Tree)}
        arrays = {
            key: entry for key, entry in entries.items() if isinstance(entry, Stored) and entry.shape[1:]
        }
        if not arrays:
            raise ValueError("holds no array that could be channel data")
        families = collections.defaultdict(list)
        for key in entries:
            families[re.sub(r"\d+", "#", key)].append(key)

        lines = ["# No reader knows this layout. The file holds:"]
        for keys in list(families.values())[:_LISTED]:
            shown = keys if len(keys) <= 3 else keys[:1]
            lines += [f"#   {key!r}  {_summary(entries[key])}" for key in shown]
            lines += [f"#   ... and more like it, up to {keys[-1]!r}"] * (shown != keys)
        lines += [f"#   ... and {len(families) - _LISTED} more"] * (len(families) > _LISTED)

    largest = max(arrays, key=lambda key: arrays[key].size)
    pattern = largest
    if len(families[re.sub(r"\d+", "#", largest)]) > 1:
        for name in ("transmit", "frame"):
            pattern = re.sub(r"\d+(?=\D*$)", f"{{{name}}}", pattern)
    shape = arrays[largest].shape
    axes = [name for name in AXES if f"{{{name}}}" not in pattern][-len(shape) :]
    axes = axes[::-1] if shape[0] == max(shape) else axes
    return "\n".join(
        [*lines, _TEMPLATE.format(version=VERSION, data=json.dumps(pattern), axes=json.dumps(axes))]
    )


def _summary(entry: Stored | str) -> str:
    if isinstance(entry, str):
        return repr(entry[:60])
    if entry.size <= 4 and entry.dtype.kind in "iuf":
        return "= " + ", ".join(f"{value:.8g}" for value in entry.whole().ravel())
    return f"{entry.dtype} {entry.shape}"
