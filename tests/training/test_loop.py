import json
import signal
import subprocess
import sys

import numpy as np
import pytest

from tests.training import toy
from usjax.training import train


def run(workdir, task=None, data=None, on_step=lambda row: None, **changes):
    return train(
        task or toy.Regression(), data or toy.dataset(), toy.config(**changes), workdir, on_step=on_step
    )


def checkpoints(workdir):
    return sorted(int(path.name) for path in (workdir / "checkpoints").iterdir() if path.name.isdigit())


def log(workdir):
    return (workdir / "metrics.jsonl").read_text()


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("whole")
    run(workdir)
    return workdir


def test_it_learns_and_logs_every_step(whole):
    rows = [json.loads(line) for line in log(whole).splitlines()]
    assert [row["step"] for row in rows] == list(range(1, 13))
    scores = {row["step"]: row["validation"]["closeness"] for row in rows if "validation" in row}
    assert list(scores) == [4, 8, 12]
    assert scores[4] < scores[8] < scores[12]


@pytest.mark.parametrize(("name", "step"), [("SIGKILL", 7), ("SIGTERM", 5)])
def test_a_killed_run_resumes_to_the_same_log(whole, tmp_path, name, step):
    """SIGKILL comes one step after a save began, so it lands in or near the save."""
    killed = subprocess.run([sys.executable, toy.__file__, "run", name, str(step)], cwd=tmp_path)
    workdir = tmp_path / "run"
    assert killed.returncode == -getattr(signal, name)
    saved = checkpoints(workdir)[-1]
    assert saved == step if name == "SIGTERM" else saved in (3, 6)
    with (workdir / "metrics.jsonl").open("a") as file:
        file.write('{"step": 8, "lo')
    taken = []
    run(workdir, on_step=lambda row: taken.append(row["step"]))
    assert taken == list(range(saved + 1, 13))
    assert log(workdir) == log(whole)
    np.testing.assert_array_equal(np.load(workdir / "best.npy"), np.load(whole / "best.npy"))


def test_a_finished_run_can_be_made_longer_on_fewer_devices(whole, tmp_path, monkeypatch):
    run(tmp_path, steps=5)
    monkeypatch.setattr("jax.local_device_count", lambda: 1)
    losses = [row["loss"] for row in run(tmp_path, microbatch=2)]
    np.testing.assert_allclose(losses, [json.loads(line)["loss"] for line in log(whole).splitlines()], 1e-5)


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
    assert len(log(tmp_path).splitlines()) == 3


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
        ("metrics.jsonl", "mine", "not ours"),
        ("run.json", "mine", "not the record"),
        ("run.json", '{"version": 2}', "version 2"),
    ],
)
def test_files_of_others_are_not_overwritten(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=message):
        run(tmp_path)
    assert (tmp_path / name).read_text() == text
