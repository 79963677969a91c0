"""Our programs as XLA compiles them for an H100, which it can do on a machine with no GPU.

The counts are modelled, not timed: see `programs`. It fails if a job is past its limits, as a new release of
XLA could leave it. It needs the `cuda` extra.
"""

import functools
import importlib.util
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import topologies

import usjax
from benchmarks import jobs
from benchmarks.harness import report
from benchmarks.programs import Work, work_of
from benchmarks.scenes import Scanner
from usjax import beamforming, losses

BYTES_A_SECOND, OPERATIONS_A_SECOND = 3e12, 67e12
"""About an H100's peaks: its memory's, and its float32 units' if each product comes with a sum."""
MOST_SCRATCH = 4e9

_CARD = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 80 * 2**30,
    "memory_bandwidth": 3_352 * 10**9,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 2**10,
    "threads_per_core_limit": 2**11,
    **{f"thread_dim_limit_{axis}": most for axis, most in zip("xyz", (2**10, 2**10, 64), strict=True)},
    **{f"block_dim_limit_{axis}": 2**bits - 1 for axis, bits in zip("xyz", (31, 16, 16), strict=True)},
}


class Program(NamedTuple):
    name: str
    function: Callable[..., object]
    inputs: tuple[object, ...]
    """Trees of arrays, or of their shapes."""
    limits: tuple[int, float] | None = None
    """The most launches and bytes."""


def programs() -> Iterator[Program]:
    many, one, loop = jobs.plane_waves(87), jobs.plane_waves(1), jobs.doppler_loop()

    def beamformer(
        name: str, job: jobs.Job, form: Callable, limits: tuple | None = None, **options: object
    ) -> Program:
        function = functools.partial(form, acquisition=job.acquisition, grid=job.grid, **options)
        return Program(name, function, (_floats(*job.shape),), limits)

    yield beamformer("87 waves onto 1483 × 1189, f-k", many, usjax.beamform, (200, 12e9))
    yield beamformer("The same at F/1.5, f-k", many, usjax.beamform, (300, 15e9), f_number=1.5)
    yield beamformer(
        "The same at F/1.5, delay-and-sum", many, usjax.beamform, (300, 30e9), f_number=1.5, method="das"
    )
    yield beamformer("One wave, f-k", one, usjax.beamform)
    yield beamformer(
        "A Doppler loop, analytic", loop, usjax.beamform, (25, 0.5e9), f_number=1.0, analytic=True
    )
    yield beamformer("Coherence factor, one wave at F/1.5", one, beamforming.coherence_factor, f_number=1.5)
    yield beamformer("Delay-multiply-and-sum, the same", one, beamforming.dmas, f_number=1.5)
    small = jobs.plane_waves(1, shrink=4)
    yield beamformer("Minimum variance, onto 370 × 297", small, beamforming.minimum_variance, f_number=1.5)

    scanner, rng = Scanner(usjax.Probe.preset("L7-4"), 70, np.zeros(1)), np.random.default_rng(0)
    scatterers = usjax.Points(rng.uniform(*scanner.grid().points()[[0, -1], [0, -1]], (84_155, 2)))

    def simulate(reflectivity: jax.Array) -> jax.Array:
        phantom, physics = usjax.Phantom(reflectivity, scatterers), usjax.simulation.Physics(attenuation=0.5)
        return usjax.simulate(
            phantom, scanner.acquisition, scanner.samples, physics=physics, method="spectral"
        )

    yield Program("Simulating 84,155 scatterers", simulate, (_floats(*scatterers.shape),))

    pair, image = (_floats(2, *jobs.IMAGE),) * 2, _floats(1, *jobs.IMAGE)
    loss = jax.value_and_grad(lambda *images: losses.kld_mslae(*images, axis=(-2, -1)).mean())
    yield Program("`kld_mslae` and its gradient, two images", loss, pair, (26, 0.3e9))
    enhance, params = usjax.load_enhancer()
    yield Program(
        "The shipped enhancer, one image",
        lambda *inputs: enhance(*inputs, one.acquisition, one.grid),
        (params, image),
    )
    network = usjax.models.UNet(dtype=jnp.bfloat16)
    weights = jax.eval_shape(network.init, jax.random.key(0), image)
    yield Program("The U-Net in bfloat16, one image", network.apply, (weights, image))


def compiled_for_h100(program: Program) -> tuple[Work, int]:
    """Its work, and its bytes of scratch memory."""
    card = " ".join(f"{name}: {value}" for name, value in _CARD.items())
    description = (
        'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
        "runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 10 } "
        f"gpu_device_info {{ {card} cuda_compute_capability {{ major: 9 }} }}"
    )
    topology = topologies.get_topology_desc(platform="cuda", topology="1x1x1", target_config=description)
    place = jax.sharding.SingleDeviceSharding(topology.devices[0])
    inputs = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=place), program.inputs
    )
    compiled = jax.jit(program.function).lower(*inputs).compile()
    return work_of(compiled.as_text()), compiled.memory_analysis().temp_size_in_bytes


def main() -> None:
    if not importlib.util.find_spec("jax_plugins"):
        print('\nThe H100\'s programs are skipped: they need pip install "jax[cuda12]"')
        return
    jax.config.update("jax_platforms", "cpu")
    rows, past = [], []
    for program in programs():
        work, scratch = compiled_for_h100(program)
        floor = max(work.bytes / BYTES_A_SECOND, work.operations / OPERATIONS_A_SECOND)
        rows.append(
            [program.name, work.launches, work.bytes / 1e9, work.operations / 1e9, 1e3 * floor, scratch / 1e9]
        )
        launches, traffic = program.limits or (np.inf, np.inf)
        repeats = not (program.limits and work.scatters)
        if (
            work.launches > launches
            or work.bytes > traffic
            or scratch > MOST_SCRATCH
            or work.host_waits
            or not repeats
        ):
            past.append(f"{program.name}: {work}, with {scratch:,} bytes of scratch")
    header = ["", "Launches", "Moved (GB)", "Operations (10⁹)", "Floor (ms)", "Scratch (GB)"]
    report("Modelled for an H100, and compiled here", header, rows)
    if past:
        sys.exit("\n".join(["Past their limits:", *past]))


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


if __name__ == "__main__":
    main()
