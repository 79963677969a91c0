"""The choice of method and sizes, which needs the geometry's values and so happens before tracing."""

import dataclasses

import jax
import numpy as np

from usjax._core.arguments import whole
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition
from usjax.beamforming import das
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.frames import check_geometry
from usjax.beamforming.layout import Layout, lay_out, unmet_requirement
from usjax.beamforming.tuning import Tuning, tuning_for
from usjax.geometry import AnyGrid, Grid


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """How to beamform. It is hashable and has no leaves, so it passes through `jit` either way.

    Attributes:
        method: "spectral" or "das".
        aperture: The receive apodization.
        samples: The length of the record.
        layout: The sizes of f-k migration, where the geometry allows it.
        tuning: The platform, and how the work is cut up for it.
    """

    method: str
    aperture: Aperture
    samples: int
    layout: Layout | None = None
    tuning: Tuning = dataclasses.field(default_factory=tuning_for)

    def __post_init__(self) -> None:
        if self.method not in ("spectral", "das"):
            raise ValueError(f"method must be 'auto', 'spectral' or 'das', not {self.method!r}")


def plan(
    acquisition: Acquisition,
    grid: AnyGrid,
    samples: int,
    *,
    method: str = "auto",
    f_number: float | None = None,
    window: str = "tukey",
    speed_margin: float = 0.06,
    frames: int = 1,
    platform: str | None = None,
) -> Plan:
    """Plan `beamform` for a geometry whose values are known, so that it can later run on traced ones.

    The plan holds for sound speeds within `speed_margin` (a fraction) of the acquisition's, and for
    angles, start times and grids within the ranges given here. `frames`, the number that each call will
    bring, only guides the choice of method. `platform` is "cpu", "gpu" or "tpu", and by default JAX's own.
    It sets the costs by which `auto` chooses and the order of the sum, and each one's plan runs anywhere.
    The other options are `beamform`'s.

    >>> import usjax
    >>> acquisition = usjax.Acquisition(usjax.Probe.preset("9L-D"), usjax.PlaneWaves([0.0]), 20.833e6)
    >>> plan(acquisition, usjax.default_grid(acquisition, 2133), 2133).method
    'spectral'
    """
    check_geometry(acquisition, grid)
    samples = whole("samples", samples, 1)
    if not is_concrete(acquisition, grid):
        raise TypeError("plan needs the geometry's values: call it outside jit, vmap and grad")
    if not 0 <= speed_margin < 0.5:
        raise ValueError(f"speed_margin is a fraction from 0 to 0.5, not {speed_margin}")
    acquisition, grid = jax.tree.map(lambda leaf: np.asarray(leaf, float), (acquisition, grid))
    aperture = Aperture(f_number, window)
    tuning = tuning_for(platform)
    needed = unmet_requirement(acquisition, grid)
    if needed and method == "spectral":
        raise ValueError(f"the spectral method needs {needed}: use method='auto'")
    if needed or not isinstance(grid, Grid):
        return Plan("das" if method == "auto" else method, aperture, samples, tuning=tuning)
    layout = lay_out(acquisition, grid, samples, speed_margin)
    if method == "auto":
        better = _is_accurate(acquisition, grid, aperture) and _is_faster(
            acquisition, grid, samples, layout, tuning._replace(loop=frames > 1)
        )
        method = "spectral" if better else "das"
    return Plan(method, aperture, samples, layout, tuning)


def _is_accurate(acquisition: Acquisition, grid: Grid, aperture: Aperture) -> bool:
    """Whether f-k migration's stationary-phase kernel is within −40 dB of the exact one."""
    wavelength = acquisition.wavelength
    # It fails first at low frequencies on wide elements, and a wider band reaches lower.
    widest = np.interp(acquisition.probe.bandwidth, [0.75, 0.9, 1.0], [1.7, 1.2, 0.7], right=0)
    # Real band-pass data reaches the ends of its Nyquist zone, which f-k migration cuts off sharply.
    band_pass = acquisition.demodulation_frequency is None and acquisition.band[0] > 0
    return bool(
        aperture.f_number is None
        and not band_pass
        and acquisition.probe.width < widest * wavelength
        and grid.z.max() > 14 * wavelength
    )


def _is_faster(acquisition: Acquisition, grid: Grid, samples: int, layout: Layout, tuning: Tuning) -> bool:
    """From the nanoseconds that each inner loop takes on the platform."""
    costs, waves, pixels = tuning.costs, len(acquisition.transmits), grid.x.size * grid.z.size
    per_wave = costs.migration * layout.image_points + costs.wave_transform * layout.wave_points
    spectral = waves * per_wave + costs.image_transform * layout.image_points
    per_channel, _ = das.quickest(acquisition, samples, pixels, Aperture(), tuning)
    receive_legs = 0 if tuning.loop else costs.receive_leg * pixels  # Waves and frames share them.
    return spectral < acquisition.probe.elements * (waves * per_channel + receive_legs)
