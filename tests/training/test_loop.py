import itertools
import signal
import time

import jax
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import toy, workers
from tests.training.workers import log
from usjax.training import Dataset, train
from usjax.training.loop import kept_its_start
from usjax.training.runs import trained_on


def run(workdir, task=None, data=None, on_step=lambda row: None, **changes):
    return train(
        task or toy.Regression(), data or toy.dataset(), toy.config(**changes), workdir, on_step=on_step
    )


def checkpoints(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir() if path.name.isdigit())


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    run(workdir)
    return workdir


def test_it_learns_and_logs_every_step(whole):
    rows = log(whole)
    assert [row["step"] for row in rows] == list(range(1, 13))
    scores = {row["step"]: row["validation"]["closeness"] for row in rows if "validation" in row}
    assert list(scores) == [4, 8, 12]
    assert scores[4] < scores[8] < scores[12]


def test_sigterm_saves_first_and_the_run_resumes_to_the_same_log(whole, tmp_path):
    workdir, saved = tmp_path / "run", 2  # Step 2 is under way when step 1 is reported.
    assert workers.exit_codes((workers.terminated, workdir, 1)) == [-signal.SIGTERM]
    assert checkpoints(workdir)[-1] == saved
    with (workdir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "lo')
    taken = []
    run(workdir, on_step=lambda row: taken.append(row["step"]))
    assert taken == list(range(saved + 1, 13))
    assert log(workdir) == log(whole)
    np.testing.assert_array_equal(np.load(workdir / "best.npy"), np.load(whole / "best.npy"))


def test_tensorboard_shows_each_step_once_after_a_crash(tmp_path):
    def crash(row):
        if row["step"] == 5:
            raise RuntimeError

    with pytest.raises(RuntimeError):
        run(tmp_path, on_step=crash)
    rows = run(tmp_path)
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    assert [(each.step, each.value) for each in events.Scalars("train/loss")] == [
        (row["step"], row["loss"]) for row in rows
    ]
    assert [each.step for each in events.Scalars("validation/closeness")] == [4, 8, 12]


def test_the_log_gives_the_share_of_time_spent_waiting_for_data(tmp_path):
    class Slow(toy.Regression):
        def prepare(self, example, rng=None):
            time.sleep(0.03)
            return example

    rows = run(tmp_path, Slow(), workers=1, steps=1)
    assert 8 * 0.03 * 0.9 <= rows[0]["data_wait"] * rows[0]["seconds"] <= rows[0]["seconds"]


def test_a_run_starts_from_earlier_weights_and_inherits_what_they_saw(tmp_path):
    class Named(list):
        names = ("a", "b")

    data, first, second = toy.dataset(), tmp_path / "first", tmp_path / "second"
    run(first, data=Dataset({**data.splits, "train": Named(data.split("train"))}, "named"), steps=2)
    run(second, steps=1, seed=1, start_from=str(first), **{"optimizer.learning_rate": 1e-6})
    np.testing.assert_allclose(np.load(second / "best.npy"), np.load(first / "best.npy"), atol=1e-5)
    assert trained_on(second) == {"a", "b"}
    np.save(first / "best.npy", np.zeros(4))
    with pytest.raises(ValueError, match="another network"):
        run(tmp_path / "third", start_from=str(first))
    assert not (tmp_path / "third").exists()


@pytest.mark.parametrize(("scores", "is_kept"), [([2.0, 1.0, 1.5], True), ([2.0, 1.0, 2.5], False)])
def test_fine_tuning_keeps_the_starting_weights_unless_it_beats_them(scores, is_kept, whole, tmp_path):
    class Scripted(toy.Regression):
        remaining = iter(scores)

        def summarize(self, measures):
            return {self.score: next(self.remaining)}

    for steps in 4, 8:  # The starting score outlasts a restart.
        rows = run(tmp_path, Scripted(), steps=steps, seed=1, start_from=str(whole))
    assert rows[0]["starting_validation"] == {Scripted.score: 2.0}
    assert kept_its_start(rows, Scripted.score) == is_kept
    assert np.array_equal(np.load(tmp_path / "best.npy"), np.load(whole / "best.npy")) == is_kept


def test_a_finished_run_can_be_made_longer_on_fewer_devices(whole, tmp_path, monkeypatch):
    run(tmp_path, steps=5)
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    losses = [row["loss"] for row in run(tmp_path, microbatch=2)]
    np.testing.assert_allclose(losses, [row["loss"] for row in log(whole)], 1e-5)


def test_a_finished_run_is_left_alone(whole):
    before = log(whole)
    run(whole, on_step=pytest.fail, steps=3)
    assert log(whole) == before


def test_the_best_model_is_kept_across_a_restart(tmp_path):
    class Scripted(toy.Regression):
        scores, exported = [1.0, 3.0, float("nan"), 2.0], []

        def summarize(self, measures):
            self.last = self.scores.pop(0)
            return {"closeness": self.last}

        def export(self, params, workdir):
            self.exported.append(self.last)

    run(tmp_path, Scripted(), steps=3, validate_every=1)
    run(tmp_path, Scripted(), steps=4, validate_every=1)
    assert Scripted.exported == [1.0, 3.0]


def test_a_non_finite_loss_stops_the_run_and_keeps_the_checkpoint(tmp_path):
    run(tmp_path, steps=3)
    data = toy.dataset()
    for example in data.splits["train"]:
        example["y"] = np.float32("nan")
    with pytest.raises(FloatingPointError, match=r"not finite at step 4\. The checkpoint of step 3"):
        run(tmp_path, data=data)
    assert checkpoints(tmp_path) == [3]
    assert len(log(tmp_path)) == 3


def test_a_nan_in_validation_cannot_end_in_a_run_with_no_model(tmp_path):
    data = toy.dataset()
    data.splits["validation"][2]["y"] = np.float32("nan")
    with pytest.raises(FloatingPointError, match="validation closeness is NaN at step 4"):
        run(tmp_path, data=data)
    assert (checkpoints(tmp_path), len(log(tmp_path))) == ([3], 3)


def test_the_step_that_diverged_is_named_though_the_next_is_under_way(tmp_path):
    class Poisoned(toy.Regression):
        def prepare(self, example, rng=None):
            return example | {"y": np.float32("nan") if next(drawn) // 8 == 6 else example["y"]}

        def export(self, params, workdir):
            exported.append(params["w"])

    drawn, exported = itertools.count(-1), []  # The first call only finds the size of an example.
    with pytest.raises(FloatingPointError, match=r"not finite at step 7\. The checkpoint of step 6"):
        run(tmp_path, Poisoned(), workers=1, validate_every=8)
    assert (checkpoints(tmp_path), len(log(tmp_path)), exported) == ([3, 6], 6, [])


def test_weights_that_overflow_under_a_finite_loss_are_not_kept(tmp_path):
    with pytest.raises(FloatingPointError, match="weights are not finite after step 1"):
        run(tmp_path, steps=1, **{"optimizer.learning_rate": 1e30, "optimizer.weight_decay": 1e30})
    assert not checkpoints(tmp_path)
    assert not (tmp_path / "best.npy").exists()


def test_idle_devices_are_reported_and_a_trace_is_written(tmp_path):
    notes, config = [], toy.config(batch=6, steps=8, checkpoint_every=8, validate_every=8)
    with pytest.warns(UserWarning, match="uses 3 of the 4 devices. A batch of 8 would use every device"):
        train(toy.Regression(), toy.dataset(), config, tmp_path, profile=True, on_note=notes.append)
    assert notes == [f"Wrote a trace of steps 2 to 6 in {tmp_path / 'tensorboard'}"]
    (file,) = tmp_path.glob("tensorboard/plugins/profile/*/*.xplane.pb")
    lines = [line for plane in jax.profiler.ProfileData.from_file(str(file)).planes for line in plane.lines]
    events = [event for line in lines for event in line.events]
    assert [dict(each.stats)["step_num"] for each in events if each.name == "train"] == [2, 3, 4, 5, 6]
    assert not any("compile" in each.name.lower() for each in events if not each.name.startswith("$"))


def test_another_run_is_refused_and_nothing_changes(whole):
    before = {path: path.read_bytes() for path in whole.rglob("[!.]*") if path.is_file()}
    with pytest.raises(ValueError, match="different run, whose seed is 0, not 1"):
        run(whole, seed=1)
    with pytest.raises(ValueError, match="other data"):
        run(whole, data=toy.dataset("changed"))
    assert before == {path: path.read_bytes() for path in before}


def test_a_live_run_is_refused(tmp_path):
    def intrude(row):
        with pytest.raises(ValueError, match="live run"):
            run(tmp_path)

    assert len(run(tmp_path, on_step=intrude, steps=1)) == 1


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("metrics.jsonl", "mine", "usjax did not write"),
        ("run.json", "mine", "not the record"),
        ("run.json", '{"version": 3}', "version 3"),
    ],
)
def test_files_of_others_are_not_overwritten(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        run(tmp_path)
    assert (tmp_path / name).read_text() == text
