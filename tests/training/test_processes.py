"""The U-Net task, killed and shared between real processes."""

import signal
import socket

import chex
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import workers
from usjax.io.models import load_enhancer


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def whole(tmp_path_factory, cache):
    workdir = tmp_path_factory.mktemp("whole")
    assert workers.exit_codes((workers.unet, workdir, cache)) == [0]
    return workdir


def test_sigkill_during_a_save_loses_nothing(whole, cache, tmp_path):
    for step in (2, 6):  # The first save, and one with checkpoints and a best model before it.
        unfinished = f"checkpoints/{step}.orbax-checkpoint-tmp*/*/*"
        assert workers.exit_codes((workers.unet, tmp_path, cache, unfinished)) == [-signal.SIGKILL]
        assert not (tmp_path / "checkpoints" / str(step)).exists()
    kept = (tmp_path / "metrics.jsonl").read_text().splitlines()[:4]
    assert workers.exit_codes((workers.unet, tmp_path, cache)) == [0]
    assert (tmp_path / "metrics.jsonl").read_text().splitlines()[:4] == kept  # Timings too: not taken again.
    assert workers.log(tmp_path) == workers.log(whole)
    chex.assert_trees_all_equal(load_enhancer(tmp_path).params, load_enhancer(whole).params)


def test_two_hosts_match_one_and_stop_resume_and_refuse_together(whole, cache, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    jobs = [(workers.host, tmp_path, cache, port, index, 5) for index in (0, 1)]
    assert workers.exit_codes(*jobs) == [0, 0]
    chex.assert_trees_all_close(workers.log(tmp_path / "0"), workers.log(whole), rtol=1e-4)
    assert not (tmp_path / "1").exists()
    for index in (0, 1):
        assert "5" in (tmp_path / f"stopped-{index}").read_text().split()
        assert "different run" in (tmp_path / f"refused-{index}").read_text()


def test_tensorboard_has_input_output_and_target_side_by_side(whole):
    pictures = EventAccumulator(str(whole / "tensorboard")).Reload().Images("validation/picture")
    assert [(each.step, each.height, each.width) for each in pictures] == [(4, 48, 96), (8, 48, 96)]
