"""Our HDF5 files of Doppler maps."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import numpy as np
from jaxtyping import Float

from usjax.geometry import Grid, PolarGrid
from usjax.io.channels.stored_samples import choose
from usjax.io.containers.opening import open_tree
from usjax.io.errors import PathLike, reading
from usjax.io.images import stored_grid, stored_settings
from usjax.io.outputs import hdf5


@dataclasses.dataclass(frozen=True, eq=False)
class Spectra:
    """The spectrogram at a gate.

    Attributes:
        power: One spectrum for each time.
        times, velocities: Its axes, in seconds and in m/s towards the probe.
        gate: Its centre and its length, as `(x, z, size)` in metres.
    """

    power: Float[np.ndarray, "time velocity"]
    times: Float[np.ndarray, " time"]
    velocities: Float[np.ndarray, " velocity"]
    gate: Float[np.ndarray, " 3"]

    @staticmethod
    def joined(pieces: Iterable["Spectra | None"]) -> "Spectra | None":
        """Consecutive spectrograms of one gate, as one."""
        if not (present := [each for each in pieces if each is not None]):
            return None
        power, times = zip(*((each.power, each.times) for each in present), strict=True)
        return dataclasses.replace(present[0], power=np.concatenate(power), times=np.concatenate(times))


@dataclasses.dataclass(frozen=True, eq=False)
class Flow:
    """The Doppler maps of one ensemble or more.

    Attributes:
        grid: Where the pixels are.
        nyquist: The velocity at which the maps alias, in m/s.
        times: The middle of each ensemble, in seconds.
        velocity: Along the beam, in m/s and positive towards the probe.
        variance: Of the velocity, in (m/s)².
        power: The mean of `|image|²` after the clutter filter.
        envelope: The root of that mean before the filter, for a B-mode.
        vx, vz: The vector flow in m/s, if it was asked for. `vz` is positive away from the probe.
        rank: How many components the SVD filter removed.
        spectra: At the gate, if there is one, over the whole recording.
        settings: How the maps were made.
    """

    grid: Grid | PolarGrid
    nyquist: float
    times: Float[np.ndarray, " ensemble"]
    velocity: Float[np.ndarray, "ensemble z x"]
    variance: Float[np.ndarray, "ensemble z x"]
    power: Float[np.ndarray, "ensemble z x"]
    envelope: Float[np.ndarray, "ensemble z x"]
    vx: Float[np.ndarray, "ensemble z x"] | None = None
    vz: Float[np.ndarray, "ensemble z x"] | None = None
    rank: np.ndarray | None = None
    spectra: Spectra | None = None
    settings: Mapping[str, object] = dataclasses.field(default_factory=dict)

    def arrays(self) -> dict[str, np.ndarray]:
        """Those that it has with an entry for each ensemble, by name."""
        return {name: value for name in (*_MAPS, *_SERIES) if (value := getattr(self, name)) is not None}


_MAPS, _SERIES = ("velocity", "variance", "power", "envelope", "vx", "vz"), ("times", "rank")
_OPTIONAL = ("vx", "vz", "rank")


@contextlib.contextmanager
def writing_flow(
    path: PathLike, grid: Grid | PolarGrid, nyquist: float, *, settings: Mapping[str, object] | None = None
) -> Iterator[Callable[[Flow], None]]:
    """Yield a function that appends ensembles, and their spectra. The file appears when the block ends."""

    def write(flow: Flow) -> None:
        for name, values in flow.arrays().items():
            hdf5.append(file, name, np.asarray(values))
        if (spectra := flow.spectra) is not None:
            if "spectra" not in file:
                file.create_group("spectra").update(velocities=spectra.velocities, gate=spectra.gate)
            hdf5.append(file["spectra"], "power", spectra.power)
            hdf5.append(file["spectra"], "times", spectra.times)

    fields = dataclasses.asdict(grid) | {"nyquist": nyquist}
    with hdf5.creating_ours(path, hdf5.DOPPLER, fields, settings) as file:
        yield write


def load_flow(path: PathLike, *, ensembles: int | slice | Sequence[int] | np.ndarray | None = None) -> Flow:
    """Read the output of `usjax doppler`: all its ensembles, or those of an index, a list or a slice."""
    with reading(path):
        tree = open_tree(path)
        hdf5.check_format(tree, hdf5.DOPPLER)
        grid, count = stored_grid(tree), tree.stored("times").size
        chosen = choose("ensembles", ensembles, count)

        def read(name: str) -> np.ndarray:
            stored, wanted = tree.stored(name), (count, *grid.shape) if name in _MAPS else (count,)
            if stored.shape != wanted:
                raise ValueError(f"its {name} has shape {stored.shape}, where its axes need {wanted}")
            if name in _SERIES:
                return stored.whole()[chosen]
            maps = np.empty((len(chosen), *grid.shape), stored.dtype)
            for place, index in enumerate(chosen.tolist()):
                maps[place] = stored.read((index, slice(None), slice(None)))
            return maps

        arrays = {name: read(name) for name in (*_MAPS, *_SERIES) if name in tree or name not in _OPTIONAL}
        spectra = None
        if "spectra" in tree:
            parts = (tree.stored(f"spectra/{field.name}") for field in dataclasses.fields(Spectra))
            spectra = Spectra(*(part.whole(limit=2**28) for part in parts))
        return Flow(grid, tree.number("nyquist"), **arrays, spectra=spectra, settings=stored_settings(tree))
