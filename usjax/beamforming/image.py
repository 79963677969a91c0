"""`beamform`: one image from either method."""

import dataclasses
import functools
import math
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero
from jaxtyping import Inexact

from usjax.acquisition import Acquisition
from usjax.arguments import instance
from usjax.beamforming import das, planning
from usjax.beamforming.aperture import Aperture
from usjax.beamforming.frames import check_geometry, checked, over_frames
from usjax.beamforming.planning import Plan
from usjax.beamforming.spectral import can_mirror, spectral_sum
from usjax.beamforming.upsampling import SMOOTH
from usjax.geometry import AnyGrid, Grid, PlaneWaves
from usjax.pytree import is_concrete


def beamform(
    channels: Any,
    acquisition: Acquisition,
    grid: AnyGrid,
    *,
    method: str = "auto",
    f_number: float | None = None,
    window: str = "tukey",
    analytic: bool | None = None,
    plan: Plan | None = None,
) -> Inexact[Array, "*frame z x"]:
    """Form an image: the sum over transmits and elements of `weight · signal(travel time)`.

    It works under `jit`, `vmap` and `grad`, in the data and in the geometry.

    Args:
        channels: `(..., transmit, element, sample)` RF, IQ or band-pass samples, as an array or a lazy
            recording's channels.
        acquisition: How they were recorded.
        grid: Where to form the image.
        method: "das" for delay-and-sum, "spectral" for the same image of plane waves on a linear array by
            FFTs, or "auto" for the faster one that is accurate.
        f_number: Depth over the width of the receive aperture. By default every element counts by its
            directivity.
        window: The aperture's shape with an F-number: "tukey" (25%), "hann", "hamming" or "rectangular".
        analytic: Whether to return the complex image, whose real part is the RF image and whose modulus is
            the envelope. By default only IQ data does.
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
    plan = _settle(plan, acquisition, grid, channels.shape, method, Aperture(f_number, window))
    analytic = acquisition.demodulation_frequency is not None if analytic is None else bool(analytic)
    return over_frames(lambda frames: _images(plan, analytic, frames, acquisition, grid), channels)


def _settle(
    plan: Any,
    acquisition: Acquisition,
    grid: AnyGrid,
    shape: tuple[int, ...],
    method: str,
    aperture: Aperture,
) -> Plan:
    """The plan to run: the caller's, changed by any options given with it, or a new one."""
    samples, frames = shape[-1], math.prod(shape[:-3])
    may_be_spectral = method == "spectral" or (method == "auto" and aperture.f_number is None)
    if plan is None and may_be_spectral and is_concrete(acquisition, grid):
        options: dict[str, Any] = dataclasses.asdict(aperture) | {"method": method, "frames": frames}
        plan = planning.plan(acquisition, grid, samples, speed_margin=0, **options)
    plan = Plan("das", aperture, samples) if plan is None else plan
    instance("plan", plan, Plan, "the result of usjax.plan(acquisition, grid, samples)")
    aperture = plan.aperture if aperture == Aperture() else aperture
    if method == "auto":
        method = plan.method if aperture == plan.aperture else "das"
    if method == "das":
        return Plan(method, aperture, samples, tuning=plan.tuning)
    plan = dataclasses.replace(plan, method=method, aperture=aperture)
    if plan.layout is None or not isinstance(grid, Grid) or not isinstance(acquisition.transmits, PlaneWaves):
        raise ValueError(
            "the spectral method needs a plan when the geometry is traced: pass plan=usjax.plan(acquisition, "
            "grid, samples), made outside jit for plane waves on a linear array and a Cartesian grid"
        )
    checks = plan.layout.covers(acquisition, grid) | {"number of samples": samples == plan.samples}
    for name, holds in checks.items():
        if is_concrete(holds) and not holds:
            raise ValueError(f"the plan does not cover this {name}: call usjax.plan again")
    if plan.tuning.tiled and can_mirror(acquisition.transmits.angles, plan.layout):
        return dataclasses.replace(plan, tuning=plan.tuning._replace(mirrored=True))
    return plan


def _form(
    plan: Plan,
    analytic: bool,
    frames: Inexact[Array, "frame transmit element sample"],
    acquisition: Acquisition,
    grid: AnyGrid,
) -> Inexact[Array, "frame z x"]:
    if plan.method == "das":
        return das.delay_and_sum(
            frames, acquisition, grid.points(), plan.aperture, plan.tuning, analytic=analytic
        )

    layout: Any = plan.layout
    valid = jnp.array(list(layout.covers(acquisition, grid).values())).all()

    def form_frame(frame: Array) -> Array:
        image = spectral_sum(frame, acquisition, cast(Grid, grid), plan.aperture, layout, plan.tuning)
        return (image if analytic else image.real) * jnp.where(valid, 1.0, jnp.nan)

    return jax.lax.map(form_frame, frames)


def _form_jvp(plan: Plan, analytic: bool, primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    """Differentiate the variant that suits derivatives.

    The spectral path does not depend on element positions, so those need delay-and-sum. The transpose of its
    tiles would each sweep a whole table.
    """
    leaves, structure = jax.tree.flatten(primals)
    directions = jax.tree.leaves(tangents)
    moving = [index for index, leaf in enumerate(directions) if not isinstance(leaf, SymbolicZero)]
    method, tuning = "das" if _moves(tangents[1].probe) else plan.method, plan.tuning
    if method == "spectral":
        tuning = tuning._replace(tiled=False, mirrored=False)
    elif _moves(tangents[1:]):
        tuning = tuning._replace(splines=(SMOOTH,))
    plan = dataclasses.replace(plan, method=method, tuning=tuning)

    def form(*values: Array) -> Array:
        moved = dict(enumerate(leaves)) | dict(zip(moving, values, strict=True))
        frames, acquisition, grid = jax.tree.unflatten(structure, moved.values())
        return _form(plan, analytic, frames, acquisition, grid)

    return jax.jvp(form, [leaves[index] for index in moving], [directions[index] for index in moving])


def _moves(tangents: Any) -> bool:
    return not all(isinstance(leaf, SymbolicZero) for leaf in jax.tree.leaves(tangents))


@functools.partial(jax.jit, static_argnums=(0, 1))
def _images(plan: Plan, analytic: bool, frames: Array, acquisition: Acquisition, grid: AnyGrid) -> Array:
    form = jax.custom_jvp(lambda *arguments: _form(plan, analytic, *arguments))
    form.defjvp(functools.partial(_form_jvp, plan, analytic), symbolic_zeros=True)
    return form(frames, acquisition, grid)
