"""Runs that are killed, shared between real processes, and moved between them."""

import functools
import json
import os
import shutil
import signal
import socket

import chex
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import toy, workers
from usjax.io.locations import locate
from usjax.io.models import load_enhancer
from usjax.training import runs, train


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    return tmp_path_factory.mktemp("compiled")


@pytest.fixture(scope="module")
def whole(tmp_path_factory, compiled):
    workdir = tmp_path_factory.mktemp("whole")
    assert workers.exit_codes((workers.unet, workdir, compiled)) == [0]
    return workdir


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def test_sigkill_during_a_save_loses_nothing(whole, compiled, tmp_path):
    for step in (2, 6):  # The first save, and one with checkpoints and a best model before it.
        unfinished = f"checkpoints/{step}.orbax-checkpoint-tmp*/*/*"
        assert workers.exit_codes((workers.unet, tmp_path, compiled, unfinished)) == [-signal.SIGKILL]
        assert not (tmp_path / "checkpoints" / str(step)).exists()
    kept = (tmp_path / "metrics.jsonl").read_text().splitlines()[:4]
    assert workers.exit_codes((workers.unet, tmp_path, compiled)) == [0]
    assert (tmp_path / "metrics.jsonl").read_text().splitlines()[:4] == kept  # Timings too: not taken again.
    assert workers.log(tmp_path) == workers.log(whole)
    chex.assert_trees_all_equal(load_enhancer(tmp_path).params, load_enhancer(whole).params)


def test_two_hosts_match_one_and_stop_resume_and_refuse_together(whole, compiled, tmp_path):
    port = free_port()
    jobs = [(workers.host, tmp_path, compiled, port, index, 2) for index in (0, 1)]
    assert workers.exit_codes(*jobs) == [0, 0]
    expected = workers.log(whole)
    del expected[3]["validation"]
    chex.assert_trees_all_close(workers.log(tmp_path / "0"), expected, rtol=1e-4)
    assert [file.name for file in (tmp_path / "1").iterdir()] == [runs.KEEPER]
    for index in (0, 1):
        # Step 3 is under way at the signal. Step 4 carries it, and is read once step 5 is under way.
        assert (tmp_path / f"stopped-{index}").read_text() == "5"
        assert "different run" in (tmp_path / f"refused-{index}").read_text()


def test_tensorboard_has_input_output_and_target_side_by_side(whole):
    pictures = EventAccumulator(str(whole / "tensorboard")).Reload().Images("validation/picture")
    assert [(each.step, each.height, each.width) for each in pictures] == [(4, 48, 96), (8, 48, 96)]


@pytest.fixture(scope="module")
def restarted(tmp_path_factory):
    """Two hosts go on to step 6 from what each case left on their disks, and each reports."""
    made, root = tmp_path_factory.mktemp("made"), tmp_path_factory.mktemp("disks")
    for steps in 2, 4, 6:
        train(toy.Regression(), toy.dataset(), toy.config(steps=steps), made / "run")
        shutil.copytree(made / "run", made / str(steps))
    disks = {"moved/1/run": 4, "stale/0/run": 2, "stale/1/run": 4, "shared/0/run": 4}
    disks |= {"different/0/run": 2, "different/1/run": 4, "other/1/run": 4, "start_from/1/earlier": 4}
    for place, steps in disks.items():
        shutil.copytree(made / str(steps), root / place)
    for record in root / "different/1/run/run.json", root / "other/1/run/run.json":
        record.write_text(record.read_text().replace('"seed": 0', '"seed": 1'))
    (root / "start_from/1/earlier/trained_on.json").write_text('["seen"]')
    (root / "shared/1").symlink_to(root / "shared/0")
    for case in "moved", "other", "start_from":
        (root / case / "0").mkdir()
    port, compiled = free_port(), tmp_path_factory.mktemp("cache")
    assert workers.exit_codes(*[(workers.moved_host, root, compiled, port, index) for index in (0, 1)]) == [
        0,
        0,
    ]
    return root, [json.loads((root / f"{index}.json").read_text()) for index in (0, 1)], made


@pytest.mark.parametrize(("case", "keeper"), [("moved", 1), ("stale", 1), ("shared", 0)])
def test_the_furthest_copy_of_a_run_goes_on_whichever_host_has_it(restarted, case, keeper):
    root, reports, made = restarted
    assert [(each[case]["steps"], each[case]["data"]) for each in reports] == [([5, 6], "toy")] * 2
    chex.assert_trees_all_close(
        workers.log(root / case / f"{keeper}/run"), workers.log(made / "6"), rtol=1e-4
    )
    assert any("run is on host 1" in note for note in reports[0][case]["notes"]) == bool(keeper)


def test_the_other_hosts_disk_is_left_alone(restarted):
    root, reports, _ = restarted
    assert [file.name for file in (root / "moved/0").glob("*/*")] == [runs.KEEPER]
    assert len(workers.log(root / "stale/0/run")) == 2
    assert "at step 2, not 4" in reports[0]["stale"]["notes"][-1]


@pytest.mark.parametrize(
    ("disk", "keeper", "step"), [("start_from/1", 0, 0), ("moved/0", 1, 0), ("stale/0", 1, 2)]
)
def test_a_run_whose_machine_has_left_is_not_started_again(restarted, tmp_path, disk, keeper, step):
    workdir = shutil.copytree(restarted[0] / disk / "run", tmp_path / "run")
    again = functools.partial(train, toy.Regression(), toy.dataset(), toy.config(steps=6), workdir)
    with pytest.raises(ValueError, match=f"kept on what was then host {keeper} .* from step {step} instead"):
        again(on_step=pytest.fail)
    shutil.copytree(restarted[2] / "6", workdir, dirs_exist_ok=True)
    assert len(again(on_step=pytest.fail)) == 6


@pytest.mark.parametrize("disk", ["start_from/0", "shared/1"])
def test_a_keeper_whose_run_never_began_starts_it(restarted, tmp_path, disk):
    shutil.copy(restarted[0] / disk / "run" / runs.KEEPER, tmp_path)
    assert len(train(toy.Regression(), toy.dataset(), toy.config(steps=1), tmp_path)) == 1


@pytest.mark.parametrize(
    ("case", "message"), [("different", "differ in seed"), ("other", "seed is 1, not 0")]
)
def test_another_run_on_any_host_is_refused_by_all(restarted, case, message):
    root, reports, _ = restarted
    assert all(message in each[case]["error"] and not each[case]["steps"] for each in reports)
    assert "host 1" in reports[0][case]["error"]
    assert not list((root / "other/0").iterdir())


def test_a_run_starts_from_weights_that_only_another_host_has(restarted, tmp_path):
    root, _, made = restarted
    config = toy.config(steps=1, start_from=str(made / "4"))
    (expected,) = train(toy.Regression(), toy.dataset(), config, tmp_path)
    np.testing.assert_allclose(workers.log(root / "start_from/0/run")[0]["loss"], expected["loss"], 1e-5)
    assert runs.trained_on(root / "start_from/0/run") == {"seen"}


def test_the_log_counts_another_hosts_wait_for_data(restarted):
    row = json.loads((restarted[0] / "moved/1/run/metrics.jsonl").read_text().splitlines()[4])
    assert row["data_wait"] * row["seconds"] >= 0.5 * 4 * 0.05  # Host 0 sleeps over each of its 4 examples.


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_two_hosts_share_a_bucket_as_they_would_a_disk(restarted, bucket, compiled):
    port = free_port()
    jobs = [
        (workers.bucket_host, f"{bucket}/run", dict(os.environ), compiled, port, index) for index in (0, 1)
    ]
    assert workers.exit_codes(*jobs) == [0, 0]
    losses = [
        [row["loss"] for row in runs.logged_rows(locate(run))]
        for run in (f"{bucket}/run", restarted[2] / "6")
    ]
    np.testing.assert_allclose(*losses, 1e-4)
