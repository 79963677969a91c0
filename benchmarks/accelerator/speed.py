"""The headline jobs, timed with their data on the device, and then each peer on the same job."""

import functools
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np

import usjax
from benchmarks import jobs, peers
from benchmarks.accelerator.rows import Check, Row, accuracy, at_full_size, duration, goal, requirement
from benchmarks.harness import measure
from tests.reference import delayed_signals, error_db, receive_weight

DTYPES = ("float32", "bfloat16")
_LATTICE = np.s_[85::23, ::29]
_UNWEIGHTED = {"f_number": 1e-6, "window": "rectangular"}
_ours: dict[str, float] = {}
"""The seconds of each of our jobs so far, for its peers to be compared with."""


def beamforming() -> Iterator[Row]:
    job, data = _waves()
    channels, form = (
        jnp.asarray(data),
        functools.partial(usjax.beamform, acquisition=job.acquisition, grid=job.grid),
    )
    seconds, image = _timed("f-k", lambda: form(channels, method="spectral"))
    yield goal(f"{job.name}, f-k", duration(seconds), "10 ms", seconds <= 10e-3)
    yield accuracy("Its error, from 14 λ down", *_on_lattice(image), -40)
    seconds, image = _timed("slabs", lambda: form(channels, f_number=1.5, method="spectral"))
    yield Row("The same at F/1.5, f-k", duration(seconds))
    yield accuracy("Its error, from 14 λ down", *_on_lattice(image, f_number=1.5), -40)
    seconds, image = _timed("das", lambda: form(channels, f_number=1.5, method="das"))
    yield Row("The same at F/1.5, delay-and-sum", duration(seconds))
    yield accuracy("Its error, from 14 λ down", *_on_lattice(image, f_number=1.5), -40)

    loop = _loop()
    frames = jnp.asarray(loop.noise())
    seconds, _ = _timed(
        "loop", lambda: usjax.beamform(frames, loop.acquisition, loop.grid, f_number=1.0, analytic=True)
    )
    yield Row(f"A Doppler loop of {loop.name} at F/1", duration(seconds))


def vbeam() -> Iterator[Row]:
    job, data = _waves()
    timing = measure(peers.vbeam_image(data, job.acquisition, job.grid), 3)
    error = error_db(*_on_lattice(timing.result, **_UNWEIGHTED))
    yield _beside(f"vbeam on those waves, with an error of {error:.0f} dB", timing.warm, "f-k", 2)


def mach() -> Iterator[Row]:
    if jax.default_backend() != "gpu":
        yield Row("mach", verdict="skipped: it needs a GPU")
        return
    job, data = _waves()
    for ours, name, f_number, wanted in [("f-k", "the whole aperture", 1e-3, 2), ("slabs", "F/1.5", 1.5, 2)]:
        timing = measure(peers.mach_images(data[None], job.acquisition, job.grid, f_number))
        error = error_db(*_on_lattice(timing.result[0].cpu().numpy(), f_number=f_number))
        yield _beside(
            f"mach on those waves at {name}, with an error of {error:.0f} dB", timing.warm, ours, wanted
        )
    loop = _loop()
    iq, acquisition = usjax.signal.demodulate(loop.noise(), loop.acquisition)
    timing = measure(peers.mach_images(np.asarray(iq), acquisition, loop.grid, 1.0), 20)
    yield _beside("mach on the Doppler loop, demodulated beforehand", timing.warm, "loop", 1)


def loss_and_networks() -> Iterator[Row]:
    pair = jax.device_put(_images(2))
    step = jax.jit(jax.value_and_grad(lambda *images: usjax.losses.kld_mslae(*images, axis=(-2, -1)).mean()))
    seconds, _ = _timed("loss", lambda: step(pair, pair[::-1]))
    yield Row("`kld_mslae` and its gradient, two images", duration(seconds))
    for dtype in DTYPES:
        apply = jax.jit(_unet().clone(dtype=jnp.dtype(dtype)).apply)
        seconds, _ = _timed(f"unet {dtype}", functools.partial(apply, jax.device_put(_weights()), pair[:1]))
        yield goal(f"The U-Net in {dtype}, one image", duration(seconds), "5 ms", seconds <= 5e-3)
    job = jobs.plane_waves(1, _shrink())
    enhance, params = usjax.load_enhancer()
    apply = jax.jit(lambda params, image: enhance(params, image, job.acquisition, job.grid))
    seconds, _ = _timed("enhancer", functools.partial(apply, jax.device_put(params), pair[0]))
    yield Row("The shipped enhancer, one image", duration(seconds))


def training(dtype: str) -> Iterator[Row]:
    """The `paper` preset, through the loop that `usjax train` runs, on pairs in memory."""
    from benchmarks.loop import noise_pairs
    from usjax.training import load_config, train
    from usjax.training.loop import waiting_share

    settings = {"steps": 50, "model.dtype": dtype, "model.width": _unet().width, "model.depth": _unet().depth}
    config = load_config(overrides=settings | ({} if at_full_size() else {"batch": _batch()}), preset="paper")
    task, dataset = noise_pairs(config, _images(1).shape[1:], 50 * config.batch)
    with tempfile.TemporaryDirectory() as folder:
        rows = train(task, dataset, config, folder)
    steady, devices = rows[5:-1], jax.local_device_count()
    seconds = float(np.mean([row["seconds"] for row in steady]))
    _ours[f"step {dtype}"] = devices * seconds  # PyTorch gets one device.
    first, last = (np.mean([row["loss"] for row in part]) for part in (rows[:5], rows[-5:]))
    name = f"50 steps of the `paper` preset in {dtype}"
    yield requirement(name, f"Loss {first:.4f} to {last:.4f}", "It falls", bool(last < first))
    yield Row("One of those steps", duration(seconds))
    waiting = waiting_share(steady)
    yield goal("Their share of waiting for data", f"{waiting:.1%}", "5%", waiting < 0.05)


def pytorch(compiled: bool) -> Iterator[Row]:
    """With its batch on the device already. Its float32 convolutions run in TF32 on a GPU, as ours do."""
    import torch

    from benchmarks.losses import matrix_form
    from benchmarks.unet import DEVICE, to_torch, torch_unet

    if at_full_size() and DEVICE == "cpu":
        yield Row("PyTorch", verdict="skipped: this build of it cannot use the accelerator")
        return
    torch.backends.cudnn.benchmark = True  # XLA also tries each algorithm.
    name = f"PyTorch, {'compiled' if compiled else 'eager'}"
    # With no GPU it only traces, since its code for a CPU takes minutes to build.
    prepare = functools.partial(torch.compile, backend="inductor" if at_full_size() else "eager")
    network, loss = (prepare(torch_unet), prepare(matrix_form)) if compiled else (torch_unet, matrix_form)
    layers, images = to_torch(_weights()["params"]), torch.tensor(_images(2), device=DEVICE)
    rows, columns = images.shape[1:]
    padded = torch.nn.functional.pad(images, (0, -columns % 16, 0, -rows % 16))
    optimizer = torch.optim.Adam(jax.tree.leaves(layers), 3e-4, weight_decay=0.005)

    def predict(dtype: str) -> torch.Tensor:
        with torch.autocast(DEVICE, torch.bfloat16, enabled=dtype == "bfloat16"):
            return network(layers, padded[:1])[0, :rows, :columns].float()

    def loss_gradients() -> None:
        for prediction, target in zip(images.clone().requires_grad_(), images.flip(0), strict=True):
            loss(prediction, target).backward()

    def step(dtype: str) -> None:
        optimizer.zero_grad()
        for _ in range(_batch()):
            (loss(predict(dtype), images[1]) / _batch()).backward()
        optimizer.step()

    def seconds(job: Callable[[], object]) -> float:
        return measure(lambda: (job(), torch.cuda.synchronize() if DEVICE == "cuda" else None)[1], 3).warm

    yield _beside(f"{name}: the loss", seconds(loss_gradients), "loss", None)
    for dtype in DTYPES:
        with torch.no_grad():
            forward = seconds(functools.partial(predict, dtype))
        yield _beside(f"{name}: the U-Net in {dtype}", forward, f"unet {dtype}", None)
        training_step = seconds(functools.partial(step, dtype))
        yield _beside(
            f"{name}: a `paper` step in {dtype}", training_step, f"step {dtype}", None if compiled else 2
        )


def _timed(name: str, job: Callable[[], jax.Array]) -> tuple[float, jax.Array]:
    timing = measure(job, 20 if at_full_size() else 1)
    _ours[name] = timing.warm
    return timing.warm, timing.result


def _beside(name: str, seconds: float, ours: str, wanted: float | None) -> Row:
    if ours not in _ours:
        return Row(name, duration(seconds))
    ratio = seconds / _ours[ours]
    result = f"{duration(seconds)}: {ratio:.3g} × ours"
    return Row(name, result) if wanted is None else goal(name, result, f"{wanted} × ours", ratio >= wanted)


def _on_lattice(image: jax.Array | np.ndarray, **aperture: float | str) -> tuple[np.ndarray, np.ndarray]:
    """Some pixels of the plane waves' image, and their float64 delay-and-sum."""
    acquisition, (x, z, signals) = _waves()[0].acquisition, _delayed_signals()
    weights = [receive_weight(acquisition, element, x, z, **aperture) for element in range(len(signals))]
    return np.asarray(image)[_LATTICE], (weights * signals).sum(axis=0)


@functools.cache
def _delayed_signals() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The lattice's x and z, and each element's signal there. On one core they would take half a minute."""
    job, data = _waves()
    x, z = (axis[_LATTICE] for axis in np.meshgrid(job.grid.x, job.grid.z))

    def of_wave(wave: int) -> np.ndarray:
        return delayed_signals(data[[wave]], job.acquisition.select([wave]), x, z, **_UNWEIGHTED).real

    with ThreadPoolExecutor() as pool:
        return x, z, np.sum(list(pool.map(of_wave, range(len(data)))), axis=0)


def _shrink() -> int:
    return 1 if at_full_size() else 12


def _batch() -> int:
    return 16 if at_full_size() else 2


@functools.cache
def _waves() -> tuple[jobs.Job, np.ndarray]:
    job = jobs.plane_waves(87 if at_full_size() else 3, _shrink())
    return job, job.noise()


def _loop() -> jobs.Job:
    return jobs.doppler_loop(_shrink())


def _images(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, *(side // _shrink() for side in jobs.IMAGE)), "f")


def _unet() -> "usjax.models.UNet":
    return usjax.models.UNet() if at_full_size() else usjax.models.UNet(width=2, depth=1)


@functools.cache
def _weights() -> dict:
    rng, shapes = np.random.default_rng(0), jax.eval_shape(_unet().init, jax.random.key(0), _images(1))
    return jax.tree.map(
        lambda x: rng.normal(0, 0.5 / np.sqrt(x.size / x.shape[-1]), x.shape).astype("f"), shapes
    )


CHECKS: dict[str, Check] = {
    "Beamforming's speed": beamforming,
    "mach": mach,
    "vbeam": vbeam,
    "The loss's and the networks' speed": loss_and_networks,
    **{f"Training in {dtype}": functools.partial(training, dtype) for dtype in DTYPES},
    "PyTorch, eager": functools.partial(pytorch, compiled=False),
    "PyTorch, compiled": functools.partial(pytorch, compiled=True),
}
"""The slowest to compile comes last, so that running out of time loses the least."""
