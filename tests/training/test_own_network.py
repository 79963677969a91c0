"""A user's network, loss and pairs, from Python."""

import functools
import json

import chex
import flax.linen as nn
import jax
import numpy as np
import pytest

import usjax
from tests.reference import error_db
from tests.training import nets, pairs, toy, workers
from tests.training.pairs import ACQUISITION
from usjax import evaluation
from usjax.io.models import load_enhancer
from usjax.training import Dataset, EnhancerTask, build_task, load_config, runs, starting, train
from usjax.training.choosing import task_maker
from usjax.training.devices import replicate, shard
from usjax.training.steps import batch_layout, initial_state, train_step

pytestmark = pytest.mark.filterwarnings("ignore:a batch of 1")
TARGETS, CLUTTER = np.random.default_rng(0).normal(size=(2, 10, 48, 32)).astype("f")
INPUTS = TARGETS + CLUTTER + np.linspace(0, 0.5, 10, dtype="f")[:, None, None]
SHORT = {"steps": 4, "batch": 1, "validate_every": 2, "checkpoint_every": 2, "augmentation.crop": [12, 8]}


def squared_error(prediction, target):
    return (prediction - target) ** 2


def data(units=1.0, target_units=None):
    inputs, targets = units * INPUTS, (target_units or units) * TARGETS
    parts = {"train": slice(8), "validation": slice(8, 9), "test": slice(9, 10)}
    return Dataset.from_pairs(**{split: (inputs[part], targets[part]) for split, part in parts.items()})


@functools.cache
def states(network, devices, microbatch=None):
    """Every device's state after two steps on the first eight pairs."""
    settings = {"optimizer.weight_decay": 1.0, "optimizer.warmup": 0, "optimizer.learning_rate": 0.1}
    network = network([1]) if network is nets.Dropping else network  # Its list has no hash.
    config, chosen = load_config(overrides=settings, network=network), jax.local_devices()[:devices]
    task = build_task(config, data(), network=network, loss=squared_error)
    step = train_step(task, config.optimizer, 0, chosen)
    state, kept = replicate(initial_state(task, config.optimizer, 0), chosen), []
    batch = shard({"input": INPUTS[:8], "target": TARGETS[:8]}, batch_layout(8, devices, microbatch))
    for _ in range(2):
        state = step(state, batch)[0]
        kept.append(jax.tree.map(np.array, state))
    return kept


def replica(tree, index=0):
    return jax.tree.map(lambda leaf: leaf[index], tree)


@pytest.mark.parametrize(("devices", "microbatch"), [(4, None), (2, 1)])
def test_state_moves_once_a_step_and_the_average_has_its_own(devices, microbatch):
    first, second = states(nets.Gain, devices, microbatch)
    chex.assert_trees_all_equal(*(replica(second, index) for index in range(devices)))
    first, second = replica(first), replica(second)
    # BatchNorm sees one microbatch of every device at a time.
    groups = INPUTS[:8].astype(float).reshape(devices, -1, microbatch or 8 // devices, 48 * 32).swapaxes(0, 1)
    mean, variance = groups.mean(), groups.var(axis=(1, 2, 3)).mean()
    gains = {
        "params": (2.0, first.params["params"]["gain"]),  # Those that each step began with.
        "average": (first.average["params"]["gain"], second.average["params"]["gain"]),
    }
    assert abs(gains["average"][1] - second.params["params"]["gain"]) > 0.01
    for name, (earlier, later) in gains.items():
        variables = getattr(second, name)
        stats = variables["batch_stats"]["norm"]
        assert stats["mean"] == pytest.approx((0.09 * earlier + 0.1 * later) * mean, rel=1e-4)
        assert stats["var"] == pytest.approx(0.81 + (0.09 * earlier**2 + 0.1 * later**2) * variance, rel=1e-4)
        assert variables["counters"] == {"calls/seen": 2}
        assert variables["constants"] == {"weight": np.float32(0.1)}


@pytest.mark.parametrize(("network", "microbatch"), [(nets.Gain, None), (nets.Dropping, 1)])
def test_batch_norm_and_dropout_train_alike_on_any_number_of_devices(network, microbatch):
    one, four = (replica(states(network, *layout)[1]) for layout in [(1,), (4, microbatch)])
    chex.assert_trees_all_close(one, four, rtol=1e-3, atol=1e-6)  # Adam's moments hold the raw gradient.


def run(workdir, dataset, network=nets.Net(3), **changes):  # noqa: B008
    config = load_config(overrides=SHORT | changes)  # Those of band gains, which the task replaces.
    train(build_task(config, dataset, network=network, loss=squared_error), dataset, config, workdir)
    return workers.log(workdir)


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("own")
    run(workdir, data(1e4))
    return workdir


def test_a_run_with_state_and_dropout_resumes_exactly(trained, tmp_path):
    run(tmp_path, data(1e4), steps=2)
    assert run(tmp_path, data(1e4)) == workers.log(trained)
    chex.assert_trees_all_equal(load_enhancer(tmp_path).params, load_enhancer(trained).params)


def test_the_units_change_no_score(trained, tmp_path):
    chex.assert_trees_all_close(run(tmp_path, data()), workers.log(trained), rtol=1e-3)
    counts, plain, across = (
        evaluation.score_split({"model": workdir}, dataset, "test", "", network=nets.Net).scores.summary()
        for workdir, dataset in [(trained, data(1e4)), (tmp_path, data()), (trained, data(1e-3))]
    )
    chex.assert_trees_all_close(counts, plain, across, rtol=1e-3, atol=1e-4)
    assert 15 < counts["input"]["psnr"]["mean"] < 25
    with pytest.raises(ValueError, match="trained on 8 of the 8"):
        evaluation.score_split({"model": trained}, data(1e4), "train", "", network=nets.Net)


def test_a_stated_reference_divides_the_pairs_before_the_network_and_the_scores():
    def task(units):
        changes = {"loss.reference": units, "augmentation.noise_db": -6, "model.width": 2}
        return EnhancerTask(
            load_config(None, changes, preset="unet"), pairs.examples(scale=units), pairs.setup()
        )

    for rng in None, 1:
        plain, counts = (
            (
                each.prepare(pairs.examples(scale=units)[0], rng and np.random.default_rng(rng)),
                each.levels_db,
                each.gain_db,
            )
            for units in (1.0, 1e4)
            for each in [task(units)]
        )
        chex.assert_trees_all_close(plain, counts, rtol=1e-4, atol=1e-4)


def test_a_target_that_is_a_sum_of_waves_gets_a_reference_of_its_own():
    shared, apart = (build_task(load_config(), each).references for each in (data(1e4), data(1e4, 87e4)))
    # Gaussian RF whose B-mode averages 0 dB has a deviation of exp(γ / 2) / √2.
    unit = 1e4 / (np.exp(np.euler_gamma / 2) / np.sqrt(2))
    assert shared == pytest.approx((unit, unit), rel=0.03)
    assert apart == pytest.approx((np.std(INPUTS) * unit, 87 * unit), rel=0.03)


def test_the_run_records_the_network_the_loss_and_the_data_that_it_used(trained):
    config, task = runs.saved_config(trained), json.loads((trained / "run.json").read_text())["task"]
    assert config.model.model_dump() == {
        "name": "tests.training.nets:Net",
        "features": 3,
        "activation": "<relu>",
    }
    assert (config.data.name, config.optimizer.name) == ("arrays from Python", "muon")
    assert task["loss"].endswith(":squared_error")
    for other in build_task(config, data(1e4), network=nets.Net), toy.Regression():
        with pytest.raises(ValueError, match=r"a different run, whose (loss|network) is"):
            train(other, data(1e4), config.changed({"batch": 1}), trained)


def test_a_network_or_a_loss_that_was_edited_under_the_same_name_is_refused(trained):
    def edited(self, images, train=False):
        return nets.Net.__call__(self, images, train) / 2

    def halved(prediction, target):
        return squared_error(prediction, target) / 2

    network = type("Net", (nets.Net,), {"__call__": edited, "__module__": nets.__name__})(3)
    halved.__qualname__, before = squared_error.__qualname__, (trained / "model.h5").read_bytes()
    for attempt in (
        lambda: usjax.load_enhancer(trained, network=network),
        lambda: run(trained, data(1e4), network),
    ):
        with pytest.raises(ValueError, match="its code has changed"):
            attempt()
    config = runs.saved_config(trained)
    with pytest.raises(ValueError, match="another loss of the name"):
        train(build_task(config, data(1e4), network=nets.Net, loss=halved), data(1e4), config, trained)
    assert (trained / "model.h5").read_bytes() == before


def test_a_loss_that_gives_no_array_is_refused_before_any_folder_is_made():
    with pytest.raises(ValueError, match="the loss must give an array, not tuple"):
        build_task(load_config(overrides=SHORT), data(), loss=lambda *images: (images[0].mean(), {}))


def test_a_new_image_is_brought_to_the_training_level_and_back(trained):
    model, grid, image = load_enhancer(trained), pairs.grid(), INPUTS[9]
    assert abs(model.params["batch_stats"]["BatchNorm_0"]["var"] - 1).min() > 0.01
    odd = usjax.Grid(grid.x[:-1], grid.z[:-1])  # The network itself takes even sides only.
    image = image[:-1, :-1]
    level = np.mean(20 * np.log10(usjax.envelope(image)))
    gain = 10 ** ((model.levels_db[0] - level) / 20)
    expected = nets.Net(3).apply(model.params, np.pad(gain * image, (0, 1))[None])[0, :-1, :-1] / gain
    assert error_db(expected, image) > -20  # The network does something.
    for units in 1e-6, 1.3, 1e4:
        found = usjax.enhance(units * image, ACQUISITION, odd, trained, "tests.training.nets:Net")
        assert error_db(found / units, expected) < -80
    apply, params = usjax.load_enhancer(trained, network=nets.Net(3))
    exported = jax.export.export(jax.jit(lambda rf: apply(params, rf, ACQUISITION, odd)))(image)
    assert error_db(exported.call(image), expected) < -80


@pytest.mark.parametrize(("pixel", "expected"), [(None, (1 / 6, 1 / 4)), ((0.1, 0.5), (0.1, 0.5))])
@pytest.mark.parametrize("network", ["unet", "bands"])
def test_the_pixels_of_pairs_with_no_probe_are_stated_or_measured(network, pixel, expected):
    echoes = np.cos(2 * np.pi * (np.arange(48)[:, None] / 3 + TARGETS[:, :1]))  # Twice in six rows.
    dataset = Dataset.from_pairs(train=(echoes, echoes))
    method = build_task(load_config(overrides={"data.pixel": pixel}, network=network), dataset).method
    assert method.domain.pixel == pytest.approx(expected, rel=0.03)
    counted = method.domain.pixel_of(ACQUISITION, pairs.grid(12, 3))
    assert counted == pytest.approx((1 / 12, 1 / 3 if pixel else 1 / 4), rel=1e-3)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (None, "never imported: give `network` tests.training.nets:Net"),
        ("unet", "is tests.training.nets:Net, not unet"),
        (nets.Gain, "not tests.training.nets:Gain"),
        (nets.Net(), "has features=3, not 2"),
        (nets.Net(3, nn.gelu), "has activation=<relu>, not <gelu>"),
        ("nets", "unknown network 'nets'"),
        ("no_such_module:Net", "cannot import the network no_such_module:Net: No module named"),
        ("tests.training.nets:jnp", "must be a flax.linen.Module"),
    ],
)
def test_a_missing_or_different_network_is_refused(trained, network, message):
    with pytest.raises(ValueError, match=message):
        usjax.load_enhancer(trained, network)


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nets.WithChannel, r"give the same shape, but it gives \(2, 12, 8, 1\)"),
        (nets.AlwaysTraining, "only when train=True"),
        (nets.OneWidth, "no layer whose size depends on the image's"),
        (nets.Weightless, "no parameters"),
        (nets.Dropping, "Give each field a default"),
    ],
)
def test_a_network_that_cannot_train_is_refused_at_once(network, message):
    with pytest.raises(ValueError, match=message):
        build_task(load_config(overrides=SHORT), data(), network=network)


def test_fine_tuning_starts_from_the_earlier_runs_state_too(trained):
    config = load_config(overrides=SHORT | {"start_from": str(trained)}, network=nets.Net(3))
    weights = starting.earlier_weights(build_task(config, data(), network=nets.Net), config)
    chex.assert_trees_all_equal(weights["batch_stats"], load_enhancer(trained).params["batch_stats"])
    with pytest.raises(ValueError, match=r"holds another network: tests\.training\.nets:Net, not"):
        starting.earlier_weights(build_task(config, data(), network=nets.Gain), config)


def test_a_model_file_keeps_counters_and_names_with_slashes(tmp_path):
    task = build_task(load_config(), data(), network=nets.Gain)
    task.export(variables := jax.device_get(task.init(jax.random.key(0))), tmp_path)
    chex.assert_trees_all_equal(load_enhancer(tmp_path).params, variables, strict=True)


def test_a_networks_fields_are_settings_and_replace_those_of_a_preset():
    config = load_config(overrides={"model.features": 5}, preset="paper", network=nets.Net(3, nn.gelu))
    assert (config.batch, config.loss.kl_weight) == (16, 0.5)
    trial = task_maker(config, nets.Net(3, nn.gelu), None)(config.changed({"model.features": 4}), data())
    assert trial.network.module == nets.Net(4, nn.gelu)
    with pytest.raises(ValueError, match="no field 'width': its fields are features, activation"):
        load_config(overrides={"model.width": 5}, network=nets.Net)
