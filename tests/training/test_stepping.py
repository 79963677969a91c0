"""How the host runs ahead of the devices. Nothing here depends on real time."""

import contextlib
import itertools
import types
from unittest import mock

import jax
import numpy as np
import pytest

from tests.training import toy
from usjax.training import hosts, loop, stepping, train
from usjax.training.devices import UPLOADED_AHEAD, Feed, replicate
from usjax.training.pipeline import GROUP_BATCHES, Batches
from usjax.training.steps import State
from usjax.training.validation import Measurer


def metric(is_ready, read):
    """In place of an array, which may only be asked whether it is ready, and read."""
    return mock.NonCallableMock(jax.Array, is_ready=is_ready, addressable_data=read)


def test_the_next_step_is_dispatched_before_the_last_ones_metrics_are_read(tmp_path, monkeypatch):
    events, steps, train_step = [], itertools.count(1), loop.train_step

    def watch(step, value):
        return metric(
            value.is_ready, lambda index: events.append(f"read {step}") or value.addressable_data(index)
        )

    def watched_step(*settings):
        update = train_step(*settings)

        def watched(state, batch, news):
            assert all(leaf.sharding == state.step.sharding for leaf in batch.values())  # Uploaded already.
            events.append(f"dispatch {(step := next(steps))}")
            state, metrics = update(state, batch, news)
            return state, {name: watch(step, value) for name, value in metrics.items()}

        return watched

    monkeypatch.setattr(loop, "train_step", watched_step)
    monkeypatch.setattr(hosts, "gather", lambda value: events.append("gather") or [value])
    train(toy.Regression(), toy.dataset(), toy.config(steps=5, validate_every=5), tmp_path)
    order = [event for event, _ in itertools.groupby(events[events.index("dispatch 1") :])]
    saving_at_3 = ["dispatch 1", "dispatch 2", "read 1", "dispatch 3", "read 2", "read 3", "gather"]
    assert order == [*saving_at_3, "dispatch 4", "dispatch 5", "read 4", "read 5", "gather"]


class Simulation(Feed):
    """A clock, a device whose steps take a second each, and a feed whose batches arrive at given times."""

    def __init__(self, arrivals):
        self.now, self.busy_until, self.arrivals = 0.0, 0.0, list(arrivals)

    def update(self, state, batch, news):
        end = self.busy_until = max(self.now, self.busy_until) + 1

        def read(index):
            self.now = max(self.now, end)
            return np.zeros(1)

        return state, {"loss": metric(lambda: self.now >= end, read)}

    def is_ready(self, timeout=0):
        self.now = max(self.now, min(np.inf if timeout is None else self.now + timeout, self.arrivals[0]))
        return self.now >= self.arrivals[0]

    def __next__(self):
        return self.arrivals.pop(0)


@pytest.mark.parametrize(
    ("arrivals", "seconds", "waits"),
    [
        ([0, 0, 0, 0], [1, 1, 1, 1], [0, 0, 0, 0]),
        ([0, 0.9, 1.8, 2.7], [1, 1, 1, 1], [0, 0, 0, 0]),  # The host waits, and the device never does.
        ([1, 5, 5, 18], [2, 4, 1, 2], [0.5, 0.75, 0, 0.5]),  # The pause, from 7 s to 17 s, is no step's.
    ],
)
def test_only_an_idle_device_counts_as_waiting_for_data(monkeypatch, arrivals, seconds, waits):
    world, outcomes = Simulation(arrivals), []
    monkeypatch.setattr(stepping, "time", types.SimpleNamespace(perf_counter=lambda: world.now))
    options = {"devices": [], "pauses": lambda step: step == 3, "signals": []}
    for outcome in stepping.take_steps(world.update, State(0, 0, 0, 0), world, range(1, 5), **options):
        outcomes.append(outcome)
        world.now += 10 * bool(outcome.state)
    assert [each.seconds for each in outcomes] == pytest.approx(seconds, abs=0.01)
    assert [each.data_wait for each in outcomes] == pytest.approx(waits, abs=0.01)


@pytest.mark.parametrize(("size_bytes", "group"), [(226_000_000, 1), (16, GROUP_BATCHES)])
def test_only_a_few_batches_wait_on_the_devices(monkeypatch, size_bytes, group):
    uploaded, device_put = [], jax.device_put
    monkeypatch.setattr(jax, "device_put", lambda some, to: uploaded.extend(some) or device_put(some, to))
    batches = Batches(lambda number: {"n": np.full(4, number)}, range(133), 0, size_bytes, 1)
    with contextlib.closing(Feed(batches, (4, 1), jax.local_devices())) as feed:
        for number, batch in enumerate(feed):
            feed.is_ready(timeout=None)
            assert batch["n"].tolist() == [[number]] * 4
            assert min(number + 2, 133) <= len(uploaded) <= number + group * (1 + UPLOADED_AHEAD)
    assert number == 132


@pytest.mark.parametrize(("holding", "workers"), [(1, None), (4, 2)])
def test_validation_uses_every_device_and_the_weights_that_they_hold(monkeypatch, holding, workers):
    def spying(function, **options):
        parallel = pmap(function, **options)
        return lambda params, batch: given.append(buffers(params)) or parallel(params, batch)

    def buffers(replicas):
        return [each.data.unsafe_buffer_pointer() for each in replicas.addressable_shards]

    given, pmap, replicas = [], jax.pmap, replicate(np.int32(3), jax.local_devices()[:holding])
    monkeypatch.setattr(jax, "pmap", spying)
    measurer = Measurer(lambda w, batch: {"n": w * batch["n"]}, lambda n: {"n": np.int32(n)}, 2, workers)
    assert measurer.with_replicas(replicas, range(15))["n"].tolist() == [3 * n for n in range(15)]
    first, second = given
    assert len(first) == 4
    assert first == second
    assert first[:holding] == buffers(replicas)
