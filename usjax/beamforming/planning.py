"""The choice of method and sizes, which needs the geometry's values and so happens before tracing."""

import dataclasses
import math

import jax
import numpy as np

from usjax._core.arguments import whole
from usjax._core.platforms import Platform
from usjax._core.pytree import is_concrete
from usjax.acquisition import Acquisition
from usjax.beamforming import das
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.frames import check_geometry
from usjax.beamforming.layout import Layout, lay_out, unmet_requirement
from usjax.beamforming.slabs import costs
from usjax.beamforming.slabs.sizes import Stack, rows_of
from usjax.beamforming.spectral_tiled import can_mirror
from usjax.beamforming.tuning import Tuning, tuning_for
from usjax.geometry import AnyGrid, Grid, PlaneWaves

_COMPILING = 6e8
"""Nanoseconds for each slab: between those that it takes with a cache of compiled code and with none."""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Plan:
    """How to beamform, from `plan`. It may be passed to a jitted function as a static or a normal argument.

    Attributes:
        method: "spectral" or "das".
        aperture: The receive apodization.
        samples: The length of the record.
        layout: The sizes of f-k migration, where the geometry allows it.
        tuning: The platform, and how the work is cut up for it.
        stack: The slabs of f-k migration with an F-number.
    """

    method: str
    aperture: Aperture
    samples: int
    layout: Layout | None = None
    tuning: Tuning = dataclasses.field(default_factory=tuning_for)
    stack: Stack | None = None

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

    The plan is valid for angles, start times and grids within the ranges of those given here.

    Args:
        acquisition, grid, method, f_number, window: As in `beamform`.
        samples: The length of the record.
        speed_margin: The plan is valid for sound speeds within this fraction of the acquisition's.
        frames: How many frames each call will have. It only guides the choice of method.
        platform: "cpu", "gpu" or "tpu", and by default JAX's own. It selects the cost model of `auto` and
            the order of the sum. A plan for any platform runs on any other.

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
    as_called = tuning._replace(loop=frames > 1)
    stack = None if method == "das" else _slabs(acquisition, grid, samples, aperture, layout, as_called)
    if method == "auto":
        spectral = Plan("spectral", aperture, samples, layout, as_called, stack)
        better = _is_accurate(acquisition, grid, aperture) and _saving(acquisition, grid, spectral) > 0
        method = "spectral" if better else "das"
    return Plan(method, aperture, samples, layout, tuning, stack)


def repays_compiling(
    acquisition: Acquisition, grid: AnyGrid, samples: int, aperture: Aperture, frames: int
) -> bool:
    """Whether a job that runs once, on so many `frames` in all, should leave the method to `auto`.

    If not, delay-and-sum will have finished before the slabs of an F-number have been compiled and run.
    """
    best = plan(
        acquisition, grid, samples, f_number=aperture.f_number, window=aperture.window, speed_margin=0
    )
    if best.stack is None or not isinstance(grid, Grid):
        return True
    return frames * _saving(acquisition, grid, best) > len(best.stack.slabs) * _COMPILING


def settle(
    given: Plan | None,
    acquisition: Acquisition,
    grid: AnyGrid,
    samples: int,
    frames: int,
    method: str,
    aperture: Aperture,
    platform: Platform | None,
) -> Plan:
    """The plan to run: the one `given`, changed by any options given with it, or a new one for `platform`."""
    if given is None and method != "das" and is_concrete(acquisition, grid):
        given = plan(
            acquisition,
            grid,
            samples,
            method=method,
            f_number=aperture.f_number,
            window=aperture.window,
            speed_margin=0,
            frames=frames,
            platform=platform,
        )
    given = Plan("das", aperture, samples, tuning=tuning_for(platform)) if given is None else given
    aperture = given.aperture if aperture == Aperture() else aperture
    if method == "auto":
        method = given.method if aperture == given.aperture else "das"
    turns = aperture.turns(acquisition)
    known = dataclasses.replace(aperture, may_turn=not is_concrete(turns) or bool(turns))
    direct = Plan("das", known, samples, tuning=given.tuning._replace(loop=frames > 1))
    if method == "das":
        return direct

    settled, layout = dataclasses.replace(given, method=method, aperture=aperture), given.layout
    if layout is None or not isinstance(grid, Grid) or not isinstance(acquisition.transmits, PlaneWaves):
        raise ValueError(
            "the spectral method needs a plan when the geometry is traced: pass plan=usjax.plan(acquisition, "
            "grid, samples), made outside jit for plane waves on a linear array and a Cartesian grid"
        )
    checks = layout.covers(acquisition, grid) | {"number of samples": samples == given.samples}
    for name, holds in checks.items():
        if is_concrete(holds) and not holds:
            raise ValueError(f"the plan does not cover this {name}: call usjax.plan again")
    if aperture.f_number is None:
        mirrored = given.tuning.platform == "cpu" and can_mirror(acquisition.angles, layout)
        return dataclasses.replace(settled, tuning=given.tuning._replace(mirrored=mirrored))
    stack = given.stack
    if given.method == "das" or aperture != given.aperture or turns is not False:
        stack = _slabs(acquisition, grid, samples, aperture, layout, direct.tuning)
    if stack is None:
        return direct
    stack = dataclasses.replace(stack, rows=rows_of(stack, layout, grid.z - layout.centre[1]))
    return dataclasses.replace(settled, tuning=direct.tuning, stack=stack)


def _slabs(
    acquisition: Acquisition, grid: Grid, samples: int, aperture: Aperture, layout: Layout, tuning: Tuning
) -> Stack | None:
    """The slabs that an F-number needs, if it can have any. The geometry may be traced."""
    turns = aperture.turns(acquisition)
    if not is_concrete(turns) or turns:  # The kernel would differ from element to element.
        return None
    return costs.quickest(acquisition, layout, grid.shape, samples, aperture, tuning)


def _is_accurate(acquisition: Acquisition, grid: Grid, aperture: Aperture) -> bool:
    """Whether f-k migration is within −40 dB of the exact sum. With an F-number its kernel is exact."""
    if aperture.f_number is not None:
        return True
    wavelength = acquisition.wavelength
    # Stationary phase fails first at low frequencies on wide elements, and a wider band reaches lower.
    widest = np.interp(acquisition.probe.bandwidth, [0.75, 0.9, 1.0], [1.7, 1.2, 0.7], right=0)
    # Real band-pass data reaches the ends of its Nyquist zone, which f-k migration cuts off sharply.
    band_pass = acquisition.demodulation_frequency is None and acquisition.band[0] > 0
    return bool(
        not band_pass and acquisition.probe.width < widest * wavelength and grid.z.max() > 14 * wavelength
    )


def _saving(acquisition: Acquisition, grid: Grid, plan: Plan) -> float:
    """The nanoseconds that f-k migration saves on a frame, from the platform's costs."""
    layout, tuning = plan.layout, plan.tuning
    assert layout is not None
    if plan.stack is not None:
        spectral = costs.cost(plan.stack, acquisition, layout, grid.shape, tuning)
    elif plan.aperture.f_number is None:
        per_wave = (
            tuning.costs.migration * layout.image_points + tuning.costs.wave_transform * layout.wave_points
        )
        spectral = len(acquisition.transmits) * per_wave + tuning.costs.image_transform * layout.image_points
    else:
        return -math.inf
    return (
        das.cost(acquisition, plan.samples, math.prod(grid.shape), plan.aperture, tuning, layout.z) - spectral
    )
