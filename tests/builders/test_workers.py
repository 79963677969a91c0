"""Tasks in worker processes."""

import os
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from usjax.pairs import workers
from usjax.pairs.work import Made, Work


def test_workers_do_each_task_once_and_their_errors_reach_the_build(tmp_path):
    def make(number, hold_device):
        if number is None:
            os._exit(1)
        return Made([{"value": np.full(3, 6 // number, np.float16)}], [{"process": os.getpid()}])

    def job(task, hold_device):
        return work.do(pytest.fail, task, hold_device)

    work = Work(tmp_path, {})
    work.do(make, ("finished", 6))
    with workers.in_processes(1, work, make) as run:
        made = list(run(job, [("a", 1), ("finished", 0), ("b", 3)]))
        assert [each.examples[0]["value"][0] for each in made] == [6, 1, 2]
        assert [each.rows[0]["process"] == os.getpid() for each in made] == [False, True, False]
        with pytest.raises(ZeroDivisionError):
            list(run(job, [("c", 0)]))
        with pytest.raises(OSError, match="a worker process was killed"):
            list(run(job, [("d", None)]))


@pytest.mark.parametrize(("card", "taken", "count"), [(80, 0, 12), (80, 60, 4), (16, 12, 0)])
def test_workers_fit_in_what_is_left_of_the_gpu(monkeypatch, card, taken, count):
    stats = {"bytes_limit": 0.75 * card * 2**30, "pool_bytes": taken * 2**30}
    monkeypatch.setattr(os, "environ", {})
    monkeypatch.setattr(workers, "cpu_count", lambda: 16)
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    monkeypatch.setattr(jax, "local_devices", lambda: [SimpleNamespace(memory_stats=lambda: stats)])
    assert workers.suitable_count() == count
