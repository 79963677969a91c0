import chex
import jax
import numpy as np
import optax
import pytest

from tests.training import toy
from usjax.training import load_config
from usjax.training.devices import replicate, shard
from usjax.training.pipeline import batches
from usjax.training.steps import batch_layout, build_optimizer, initial_state, train_step
from usjax.training.validation import Measurer


def test_the_papers_optimiser_is_adam_with_coupled_decay():
    optimizer = build_optimizer(load_config(preset="paper").optimizer)
    rng = np.random.default_rng(0)
    expected, first, second = rng.normal(size=5), 0, 0
    params = expected.astype("f")
    state, start = optimizer.init(params), expected
    for step, gradient in enumerate(0.01 * rng.normal(size=(4, 5)), 1):
        updates, state = optimizer.update(gradient.astype("f"), state, params)
        params = optax.apply_updates(params, updates)
        decayed = gradient + 0.005 * expected
        first, second = 0.9 * first + 0.1 * decayed, 0.999 * second + 0.001 * decayed**2
        expected = expected - 3e-4 * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    np.testing.assert_allclose(params - start, expected - start, atol=1e-6)


def test_the_step_compiles_once():
    task, config = toy.Regression(), toy.config()
    chex.clear_trace_counter()
    task.loss = chex.assert_max_traces(task.loss, n=1)
    step = train_step(task, config.optimizer, 0, jax.local_devices())
    state = replicate(initial_state(task, config.optimizer, 0), jax.local_devices())
    for batch in batches(toy.dataset().split("train"), task, size=8, seed=0, start=0, stop=3):
        state, metrics = step(state, shard(batch, (4, 1, 2)))
    chex.assert_shape(metrics["loss"], (4,))
    assert state.step.tolist() == [3] * 4


@pytest.mark.parametrize("count", [1, 7, 8, 9])
def test_each_example_is_measured_once(count):
    measure = Measurer(lambda params, batch: {"n": params * batch["n"]}, lambda n: {"n": np.int32(n)}, 2)
    assert measure(3, range(count))["n"].tolist() == [3 * n for n in range(count)]


def test_an_epoch_holds_each_example_once_in_a_new_order():
    class Identity(toy.Regression):
        def prepare(self, example, rng=None):
            return {"n": example}

    def order(seed, start=0):
        pipeline = batches(list(range(10)), Identity(), size=4, seed=seed, start=start, stop=5)
        return np.concatenate([batch["n"] for batch in pipeline]).tolist()

    drawn = order(0)
    assert sorted(drawn[:10]) == sorted(drawn[10:]) == list(range(10))
    assert drawn[:10] != drawn[10:]
    assert order(0, start=3) == drawn[12:]
    assert order(1) != drawn


def test_each_host_reads_only_its_part_of_each_batch():
    class Noisy(toy.Regression):
        def prepare(self, example, rng=None):
            return {"n": example + rng.random()}

    class Watched(list):
        def __getitem__(self, index):
            read.add(index)
            return index

    def drawn(host):
        pipeline = batches(Watched(range(40)), Noisy(), size=4, seed=0, start=1, stop=4, host=host)
        return np.array([batch["n"] for batch in pipeline])

    read = set()
    second = drawn((1, 2))
    assert read - {0} == set(second.astype(int).flat) - {0}  # The first gives the size of an example.
    np.testing.assert_array_equal(np.hstack([drawn((0, 2)), second]), drawn((0, 1)))


def test_a_batch_that_the_devices_do_not_divide_uses_fewer():
    assert batch_layout(6, devices=4, microbatch=None) == (3, 1, 2)
    assert batch_layout(6, devices=1, microbatch=4) == (1, 2, 3)
