"""Describing a file of Doppler maps."""

import numpy as np

import usjax
from usjax.io.channels.summary import Parameter, span
from usjax.io.containers.opening import open_tree
from usjax.io.locations import PathLike


def describe_flow(file: PathLike) -> list[Parameter]:
    flow = usjax.io.load_flow(file, ensembles=0)
    with usjax.io.reading(file):
        tree = open_tree(file)
        count, ranks = tree.stored("times").size, tree.optional("rank")
    x, z = 1e3 * np.asarray(flow.grid.points()).reshape(-1, 2).T
    clutter = str(flow.settings.get("clutter", "not stated"))
    values = {
        "format": "Doppler maps, from `usjax doppler`",
        "ensembles": str(count),
        "maps": ", ".join(name for name, values in flow.arrays().items() if values.ndim == 3),
        "size": "{} rows of {} pixels".format(*flow.grid.shape),
        "extent": f"x = {x.min():.4g} to {x.max():.4g} mm, z = {z.min():.4g} to {z.max():.4g} mm",
        "Nyquist limit": f"{100 * flow.nyquist:.4g} cm/s",
        "clutter filter": clutter if ranks is None else f"{clutter}, of rank {span(ranks)}",
    }
    for name, unit, scale in [
        ("frame_rate", "Hz", 1),
        ("center_frequency", "MHz", 1e-6),
        ("sound_speed", "m/s", 1),
    ]:
        if isinstance(value := flow.settings.get(name), int | float):
            values[name.replace("_", " ")] = f"{scale * value:.5g} {unit}"
    if flow.spectra is not None:
        across, down, _ = 1e3 * flow.spectra.gate
        values["spectrogram"] = f"{len(flow.spectra.times)} spectra at x = {across:.4g} mm, z = {down:.4g} mm"
    return [Parameter(name, value, "file") for name, value in values.items()]
