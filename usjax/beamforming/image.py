"""`beamform`: one image from either method."""

import dataclasses
import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jax.tree_util import Partial
from jaxtyping import Inexact

from usjax._core.arguments import ArrayInput, instance
from usjax._core.caching import REMEMBERED, ByValue, beside, by_value
from usjax._core.platforms import Platform, assuming, by_platform, possible_platforms
from usjax._core.sharding import copies
from usjax.acquisition import Acquisition
from usjax.beamforming import compounding, das, planning, spectral
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.frames import check_geometry, checked, over_frames
from usjax.beamforming.layout import centred
from usjax.beamforming.planning import Plan
from usjax.beamforming.slabs import image as slab_image
from usjax.beamforming.upsampling import SMOOTH
from usjax.geometry import AnyGrid, Grid


def beamform(
    channels: ArrayInput,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    method: str = "auto",
    f_number: float | None = None,
    window: str = "tukey",
    analytic: bool | None = None,
    plan: Plan | None = None,
) -> Inexact[Array, "*frame z x"]:
    """Form an image: the sum over transmits and elements of `apodization · signal(travel time)`.

    It works under `jit`, `vmap` and `grad`, in the data and in the geometry. Frames that are sharded over
    devices stay so.

    Args:
        channels: `(..., transmit, element, sample)` RF, IQ or band-pass samples, as an array or a lazy
            recording's channels.
        acquisition: How they were recorded.
        grid: Where to form the image.
        method: "das" for delay-and-sum; "spectral" for f-k migration, which gives the same image for plane
            waves on a linear array; or "auto" for the faster one that is accurate.
        f_number: The receive F-number: depth divided by the aperture's width. By default all the elements
            are used, and the receive apodization is their directivity.
        window: The apodization with an F-number: "tukey" (25%), "hann", "hamming" or "rectangular".
        analytic: Whether to return the complex image, whose real part is the RF image and whose modulus is
            the envelope. By default the image is complex for IQ data, and real otherwise.
        plan: From `usjax.plan`, to use the spectral method on traced geometry. Traced geometry outside the
            plan's ranges gives NaN.

    >>> import numpy as np, usjax
    >>> probe = usjax.Probe.linear(elements=8, pitch=3e-4, center_frequency=5e6)
    >>> acquisition = usjax.Acquisition(probe, usjax.PlaneWaves([0.0]), sampling_frequency=20e6)
    >>> grid = usjax.Grid(x=np.linspace(-1e-3, 1e-3, 20), z=np.linspace(2e-3, 4e-3, 50))
    >>> beamform(np.zeros((3, 1, 8, 200)), acquisition, grid).shape
    (3, 50, 20)
    """
    check_geometry(acquisition, grid)
    channels = checked(channels, acquisition)
    aperture = Aperture(f_number, window)
    analytic = acquisition.demodulation_frequency is not None if analytic is None else bool(analytic)
    frames = math.prod(channels.shape[:-3]) * copies(channels)
    platforms = possible_platforms(channels, acquisition, grid) if plan is None else (None,)
    instance("plan", plan, Plan | None, "the result of usjax.plan(acquisition, grid, samples)")
    instance("method", method, str, "'auto', 'spectral' or 'das'")
    request = _Request(plan, channels.shape[-1], frames, method, aperture, platforms, analytic)
    if (known := by_value((acquisition, grid))) is None:
        return over_frames(Partial(_images, request.job(acquisition, grid), acquisition, grid), channels)
    return over_frames(Partial(_images, _known_job(request, known), *beside(channels, known)), channels)


class _Request(NamedTuple):
    """All that decides how to beamform, apart from the geometry."""

    plan: Plan | None
    samples: int
    frames: int
    method: str
    aperture: Aperture
    platforms: tuple[Platform | None, ...]
    analytic: bool

    def job(self, acquisition: Acquisition, grid: AnyGrid) -> "_Job":
        options = self.samples, self.frames, self.method, self.aperture
        plans = (planning.settle(self.plan, acquisition, grid, *options, each) for each in self.platforms)
        return _Job(tuple(plans), self.analytic)


@functools.lru_cache(REMEMBERED)
def _known_job(request: _Request, known: ByValue[tuple[Acquisition, AnyGrid]]) -> "_Job":
    return request.job(*known.tree)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class _Job:
    """What to form. Under a trace, the platform is not known yet: a CPU's plan comes, then another."""

    plans: tuple[Plan, ...]
    analytic: bool


def _images(
    job: _Job,
    acquisition: Acquisition,
    grid: AnyGrid,
    frames: Inexact[Array, "frame transmit element sample"],
) -> Inexact[Array, "frame z x"]:
    form = jax.custom_jvp(lambda *arguments: _form(job, *arguments))
    form.defjvp(functools.partial(_form_jvp, job), symbolic_zeros=True)
    return form(frames, acquisition, grid)


@functools.partial(jax.jit, inline=True)  # Traced once, for the image and for its derivative.
def _form(
    job: _Job,
    frames: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    grid: AnyGrid,
) -> Inexact[Array, "frame z x"]:
    frames = compounding.as_received(frames, acquisition)

    def follow(plan: Plan) -> Inexact[Array, "frame z x"]:
        aperture, tuning, analytic = plan.aperture, plan.tuning, job.analytic
        with assuming(tuning.platform):
            if plan.method == "das":
                points = jnp.asarray(grid.points())
                return das.delay_and_sum(frames, acquisition, points, aperture, tuning, analytic=analytic)
            assert isinstance(grid, Grid) and plan.layout is not None
            geometry = centred(acquisition, grid, plan.layout.centre)
            if plan.stack is None:
                image = spectral.migrate(frames, *geometry, plan.layout, tuning, analytic=analytic)
            else:
                image = slab_image.migrate(frames, *geometry, plan.stack, tuning, analytic=analytic)
            covered = jnp.array(list(plan.layout.covers(acquisition, grid).values())).all()
            return image * jnp.where(covered, 1, jnp.nan)

    if len(job.plans) == 1:
        return follow(job.plans[0])
    return by_platform(cpu=lambda: follow(job.plans[0]), accelerator=lambda: follow(job.plans[1]))


def _form_jvp(job: _Job, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """The image as usual, and its derivative by the variant that suits derivatives.

    Apart from the derivative, the image stays one step to JAX. Otherwise a loop over frames would have the
    delays of every echo hoisted out of it and stored.
    """
    frames, acquisition, grid = primals
    geometry_moves = _moves(tangents[1:])

    def for_derivatives(plan: Plan) -> Plan:
        # f-k migration does not depend on the elements' positions, and the slabs' tables have no smooth
        # slope, so those derivatives need delay-and-sum.
        direct = _moves(tangents[1].probe) or (geometry_moves and plan.stack is not None)
        method, tuning = "das" if direct else plan.method, plan.tuning.for_derivatives()
        tuning = tuning._replace(splines=(SMOOTH,)) if geometry_moves else tuning
        return dataclasses.replace(plan, method=method, tuning=tuning)

    image = _images(job, acquisition, grid, frames)
    variant = _Job(tuple(map(for_derivatives, job.plans)), job.analytic)
    if not geometry_moves:  # The image is linear in the data.
        return image, _form(variant, tangents[0], acquisition, grid)

    leaves, structure = jax.tree.flatten(primals)
    directions = jax.tree.leaves(tangents)
    moving = [index for index, leaf in enumerate(directions) if _moves(leaf)]

    def form(*values: Array) -> Array:
        moved = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
        return _form(variant, *jax.tree.unflatten(structure, moved.values()))

    return image, jax.jvp(form, [leaves[n] for n in moving], [directions[n] for n in moving])[1]


def _moves(tangents: object) -> bool:
    return not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents))
