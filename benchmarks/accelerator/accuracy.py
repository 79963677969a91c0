"""Every numerical path against float64.

The reference is NumPy's or SciPy's where the tests have one. Otherwise it is the CPU's form of the same code
in float64, which the tests hold to its equations.
"""

import functools
from collections.abc import Callable, Iterator

import jax
import jax.numpy as jnp
import numpy as np
import scipy.signal
from jax.typing import ArrayLike

import usjax
from benchmarks import jobs
from benchmarks.accelerator.rows import Check, Row, accuracy, at_full_size, requirement
from tests import reference
from usjax._core.platforms import assuming

PROBE = usjax.Probe.linear(elements=32, pitch=2.4e-4, center_frequency=5e6, bandwidth=0.6)
ACQUISITION = usjax.Acquisition(PROBE, usjax.PlaneWaves([-0.1, 0.0, 0.2]), 20e6, start_time=[0, 1e-6, -1e-6])
GRID = usjax.Grid(x=np.linspace(-3e-3, 3e-3, 80), z=5e-3 + np.arange(96) * ACQUISITION.wavelength / 8)
X, Z = np.meshgrid(GRID.x, GRID.z)
SAMPLES = 448
NOISE = reference.band_limited_noise(np.random.default_rng(0), (2, 3, 32, SAMPLES), 5e6, 20e6).astype("f")


def against_float64(name: str, function: Callable[..., ArrayLike], *inputs: object, limit_db: float) -> Row:
    def widened(leaf: ArrayLike) -> np.ndarray:
        return np.asarray(leaf, np.promote_types(np.result_type(leaf), float))

    found = function(*inputs)
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]), assuming("cpu"):
        exact = np.asarray(function(*jax.tree.map(widened, inputs)))
    if exact.real.dtype != float:
        raise TypeError(f"the reference came out as {exact.dtype}")
    return accuracy(name, found, exact, limit_db)


def beamformers() -> Iterator[Row]:
    def exact(
        channels: np.ndarray, acquisition: usjax.Acquisition = ACQUISITION, **aperture: float
    ) -> np.ndarray:
        return np.stack([reference.delay_and_sum(frame, acquisition, X, Z, **aperture) for frame in channels])

    image = usjax.beamform(NOISE, ACQUISITION, GRID, method="spectral", analytic=True)
    yield accuracy("f-k migration", image, exact(NOISE), -40)
    image = usjax.beamform(NOISE, ACQUISITION, GRID, f_number=1.5, method="das")
    yield accuracy("Delay-and-sum at F/1.5", image, exact(NOISE, f_number=1.5).real, -40)
    image = usjax.beamform(NOISE, ACQUISITION, GRID, f_number=1.5, method="spectral")
    yield accuracy("f-k migration at F/1.5", image, exact(NOISE, f_number=1.5).real, -40)

    diverging = ACQUISITION.replace(
        transmits=usjax.DivergingWaves([[-2e-3, -5e-3], [0, -6e-3], [3e-3, -4e-3]])
    )
    iq = diverging.replace(sampling_frequency=10e6, demodulation_frequency=4.9e6)
    rf_echoes, iq_echoes = (reference.point_echoes(each, SAMPLES, [1e-3, 7e-3]) for each in (diverging, iq))
    image = usjax.beamform(iq_echoes[None], iq, GRID)
    yield accuracy("Delay-and-sum of diverging waves in IQ", image, exact(rf_echoes[None], diverging), -40)
    focused = ACQUISITION.replace(transmits=usjax.FocusedWaves([[x, 6e-3] for x in (-1e-3, 0, 1e-3)], 5e-3))
    yield against_float64(
        "Delay-and-sum of focused beams",
        lambda data: usjax.beamform(data, focused, GRID),
        NOISE[0],
        limit_db=-40,
    )


def adaptive_beamformers() -> Iterator[Row]:
    coarse = usjax.Grid(GRID.x[::2], GRID.z[::8])
    for name in ("coherence_factor", "dmas", "minimum_variance"):
        form = getattr(usjax.beamforming, name)
        yield against_float64(
            f"`{name}`",
            lambda data, form=form: form(data, ACQUISITION, coarse, f_number=1.0),
            NOISE[0],
            limit_db=-50,
        )


def derivatives() -> Iterator[Row]:
    """Of how well an image matches a pattern, which is linear in the data."""
    channels = reference.point_echoes(ACQUISITION, SAMPLES, [0.4e-3, 6.5e-3])

    def exact(speed: float) -> np.ndarray:
        return reference.delay_and_sum(channels, ACQUISITION.replace(sound_speed=speed), X, Z).real

    pattern = exact(1546)
    expected = [(exact(1540) * pattern).sum(), ((exact(1540.5) - exact(1539.5)) * pattern).sum()]
    for name, method in {"delay-and-sum": "das", "f-k migration": "spectral"}.items():
        plan = usjax.plan(ACQUISITION, GRID, SAMPLES, method=method)

        def match(data: jax.Array, speed: float, plan: usjax.Plan = plan) -> jax.Array:
            return (
                usjax.beamform(data, ACQUISITION.replace(sound_speed=speed), GRID, plan=plan) * pattern
            ).sum()

        by_data, by_speed = jax.jit(jax.grad(match, (0, 1)))(channels, 1540.0)
        ratios = np.array([(np.asarray(by_data) * channels).sum(), by_speed]) / expected
        yield accuracy(f"Gradients of {name}, in the data and the sound speed", ratios, np.ones(2), -40)


def signals_and_pictures() -> Iterator[Row]:
    signal, images = usjax.signal, NOISE[0, :, :, 100:196].mT
    exact = scipy.signal.hilbert(images.astype(float), axis=-2)
    yield accuracy("`bmode`", 10 ** (usjax.bmode(images, reference=1.0) / 20), abs(exact), -90)

    def filtered(channels: jax.Array) -> jax.Array:
        channels = signal.bandpass(signal.time_gain(channels, ACQUISITION, 0.5), ACQUISITION, (3e6, 7e6))
        return signal.demodulate(signal.pulse_filter(channels, ACQUISITION), ACQUISITION, decimation=2)[0]

    yield against_float64("Gain, filters and demodulation", filtered, NOISE, limit_db=-80)
    sector = usjax.PolarGrid(np.linspace(-0.5, 0.5, 32), np.linspace(0.01, 0.03, 96))
    inside = usjax.Grid(np.linspace(-4e-3, 4e-3, 50), np.linspace(0.012, 0.028, 60))
    yield against_float64(
        "`scan_convert`",
        lambda image: usjax.scan_convert(image, sector, inside)[0],
        abs(images),
        limit_db=-80,
    )
    yield against_float64(
        "`normalization_map`",
        lambda frames: usjax.normalization_map(frames, GRID),
        _tissue(2, GRID.shape),
        limit_db=-70,
    )


def losses_and_metrics() -> Iterator[Row]:
    from tests.reference_losses import exact_kl, exact_mslae

    target, clutter = _tissue(2, (512, 512) if at_full_size() else GRID.shape)
    prediction = 1.2 * target + 0.3 * clutter
    step = jax.jit(jax.value_and_grad(usjax.losses.kld_mslae))
    value, gradient = step(prediction, target)
    (error, error_slope), (kl, kl_slope, _) = exact_mslae(prediction, target), exact_kl(prediction, target)
    yield accuracy("`kld_mslae`", value, error + kl / 2, -90)
    yield accuracy("Its gradient", gradient, error_slope + kl_slope / 2, -74)
    # Repeating a row changes neither term, so the row gives the exact answer.
    rows, row, other = 16 * 1483 if at_full_size() else 16, *(1 + 1e-4 * _tissue(2, (1, 1189)))
    divergence = jax.jit(usjax.losses.echogenicity_kl)(
        jnp.tile(1.01 * other, (rows, 1)), jnp.tile(row, (rows, 1))
    )
    yield accuracy(
        f"Its KL on {rows * 1189:,} nearly equal pixels", divergence, exact_kl(1.01 * other, row)[0], -80
    )
    runs = {b"".join(np.asarray(part).tobytes() for part in step(prediction, target)) for _ in range(20)}
    yield requirement(
        "The loss and its gradient, over 20 runs", f"{len(runs)} result", "The same bits", len(runs) == 1
    )
    envelopes = functools.partial(usjax.losses.envelope_error, pixel=(1 / 8, 1 / 4))
    yield against_float64("`envelope_error`", envelopes, prediction, target, limit_db=-70)

    def scores(*pair: jax.Array) -> jax.Array:
        return jnp.stack(
            [usjax.metrics.psnr(*pair) / 30, usjax.metrics.ssim(*pair), usjax.metrics.histogram_kl(*pair)]
        )

    levels = (np.asarray(usjax.bmode(image, reference=1.0)) for image in (prediction, target))
    yield against_float64("PSNR, SSIM and the histograms' KL", scores, *levels, limit_db=-70)


def simulator() -> Iterator[Row]:
    points, amplitudes = np.array([[1e-3, 11e-3], [-2e-3, 7e-3], [3e-3, 9e-3]]), np.array([1, -0.5, 2])
    physics = usjax.simulation.Physics(
        attenuation=0.7, aberration=np.random.default_rng(0).normal(0, 2e-8, 32), sensitivity=np.ones(32)
    )
    exact = reference.huygens(ACQUISITION, physics, points, amplitudes, SAMPLES)
    phantom = usjax.simulation.point_phantom(points, amplitudes)
    for name, method, limit in [("scatterers", "das", -42), ("plane waves", "spectral", -32)]:
        channels = usjax.simulate(phantom, ACQUISITION, SAMPLES, physics=physics, method=method)
        yield accuracy(f"Simulation, summed over {name}", channels, exact, limit)


def unet() -> Iterator[Row]:
    """Its convolutions run in TF32 on a GPU and in bfloat16 on a TPU, as PyTorch's do."""
    from tests.reference_unet import exact_unet

    rng, image, sizes = np.random.default_rng(0), _tissue(1, (48, 40)), {"width": 8, "depth": 2}
    shapes = jax.eval_shape(usjax.models.UNet(**sizes).init, jax.random.key(0), image)
    weights = jax.tree.map(lambda leaf: rng.normal(0, 0.05, leaf.shape).astype("f"), shapes)
    change = exact_unet(weights["params"], image[0], sizes["depth"]) - image[0]
    for dtype, limit in [(jnp.float32, -35 if jax.default_backend() == "tpu" else -50), (jnp.bfloat16, -30)]:
        output = jax.jit(usjax.models.UNet(**sizes, dtype=dtype).apply)(weights, image)
        yield accuracy(f"The U-Net's correction, in {dtype.dtype}", (output - image)[0], change, limit)


def shipped_networks() -> Iterator[Row]:
    from usjax.io.models import load_classifier
    from usjax.node_selection import SHIPPED

    job = jobs.plane_waves(1, shrink=12)
    wave, grid = job.acquisition, job.grid
    image = np.asarray(usjax.beamform(job.noise(), wave, grid))
    enhance, params = usjax.load_enhancer()
    yield against_float64(
        "The shipped enhancer", lambda *inputs: enhance(*inputs, wave, grid), params, image, limit_db=-40
    )

    classifier = load_classifier(SHIPPED)
    network = usjax.models.SpeckleDNet(**classifier.architecture)
    target = np.random.default_rng(0).uniform(0, 1, (16, *[network.input_sizes[0]] * 2)).astype("f")
    complementary = np.random.default_rng(1).uniform(0, 1, (16, *[network.input_sizes[1]] * 2)).astype("f")
    inputs = classifier.params, target, complementary
    yield against_float64("The shipped SpeckleDNet", jax.jit(network.apply), *inputs, limit_db=-35)


def tracking() -> Iterator[Row]:
    """Against motion that is known exactly. Block matching has a large error of its own, so against a CPU."""
    from tests.tracking.scenes import NODES, moving, shifted_iq

    def distance(name: str, found: ArrayLike, exact: ArrayLike, limit: float) -> Row:
        error = float(np.linalg.norm(np.subtract(found, exact), axis=-1).mean())
        return requirement(name, f"{error:.3f} px", f"{limit} px", error <= limit)

    frames, truth = moving()
    yield distance("Tracking by flow", usjax.track(frames, NODES).positions, truth(NODES), 0.1)
    nodes = np.random.default_rng(0).uniform((80, 25), (240, 70), (30, 2))
    positions = usjax.track(shifted_iq(0.1, 8).real, nodes).positions
    yield distance("Tracking RF by its phase", positions[1, :, :1], nodes[:, :1] + 0.8, 0.04)
    match = functools.partial(usjax.track, frames, NODES, method="block_matching")
    with jax.default_device(jax.devices("cpu")[0]), assuming("cpu"):
        expected = np.asarray(match().positions)
    yield distance("Block matching", match().positions, expected, 0.05)


def _tissue(count: int, shape: tuple[int, int]) -> np.ndarray:
    """Speckle whose echogenicity spreads by 12 dB."""
    rng = np.random.default_rng(0)
    return (rng.normal(size=(count, *shape)) * 10 ** rng.normal(0, 0.6, (count, *shape))).astype("f")


CHECKS: dict[str, Check] = {
    "Beamformers": beamformers,
    "Adaptive beamformers": adaptive_beamformers,
    "Derivatives": derivatives,
    "Signals and pictures": signals_and_pictures,
    "Losses and metrics": losses_and_metrics,
    "The simulator": simulator,
    "The U-Net": unet,
    "The shipped networks": shipped_networks,
    "Tracking": tracking,
}
