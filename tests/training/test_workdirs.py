"""Workdirs that lose their checkpoints, fill their disk, or lie in a bucket."""

import itertools
import re
import shutil
import threading

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from tests.training import toy, workers
from tests.training.workers import log
from usjax.io import FileError
from usjax.io.locations import BucketError, InUseError, Url, local_copy, locate, remove
from usjax.training import checkpoints, finding, runs, train
from usjax.training.search.studies import tune


class Killed(Exception):
    pass


def run(workdir, on_step=lambda row: None, task=None, **changes):
    return train(task or toy.Regression(), toy.dataset(), toy.config(**changes), workdir, on_step=on_step)


def kill(workdir, step, **changes):
    def stop(row):
        if row["step"] == step:
            raise Killed

    with pytest.raises(Killed):
        run(workdir, stop, **changes)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """A finished run, whose checkpoints are of steps 9 and 12."""
    workdir = tmp_path_factory.mktemp("whole")
    run(workdir)
    return workdir


def check_same(workdir, whole):
    copy = local_copy(workdir)
    assert log(copy) == log(whole)
    np.testing.assert_array_equal(np.load(copy / "best.npy"), np.load(whole / "best.npy"))


LOSSES = {"deleted": "checkpoints", "emptied": "checkpoints/*", "newest": "checkpoints/12"}
LOSSES |= {"hollow": "checkpoints/12/*", "part": "checkpoints/12/default/manifest.ocdbt"}


@pytest.mark.parametrize(
    ("loss", "manifest"),
    [each for each in itertools.product(LOSSES, [True, False]) if each != ("part", False)],
)
def test_a_run_that_lost_its_checkpoints_is_refused_and_left_alone(whole, tmp_path, loss, manifest):
    """A run stored by 0.1.0 is the same but for the manifest."""
    shutil.copytree(whole, tmp_path, dirs_exist_ok=True)
    for lost in [*tmp_path.glob(LOSSES[loss]), *[tmp_path / runs.MANIFEST] * (not manifest)]:
        remove(lost)
    before = contents(tmp_path)
    for attempt in lambda: run(tmp_path, steps=20), lambda: finding.data_of(tmp_path, toy.config()):
        with pytest.raises(ValueError, match="has lost its checkpoint of step 12"):
            attempt()
    assert contents(tmp_path) == before


@pytest.mark.parametrize("length", [{"steps": 2}, {"steps": None, "epochs": 3, "checkpoint_every": 100}])
def test_so_is_a_run_without_a_manifest_whose_only_checkpoint_was_of_its_last_step(tmp_path, length):
    run(tmp_path, **length)
    for lost in *tmp_path.glob("checkpoints/*"), tmp_path / runs.MANIFEST:
        remove(lost)
    with pytest.raises(ValueError, match="has lost its checkpoint"):
        run(tmp_path, **length)


@pytest.mark.parametrize(("step", "manifest"), [(6, True), (4, False), (6, False)])
def test_a_run_killed_before_its_first_checkpoint_starts_again(whole, tmp_path, step, manifest):
    kill(tmp_path, step, checkpoint_every=6)
    assert (tmp_path / "best.npy").exists() and not checkpoints.newest(tmp_path)
    if not manifest:
        remove(tmp_path / runs.MANIFEST)
    run(tmp_path, checkpoint_every=6)
    check_same(tmp_path, whole)


def test_a_stopped_run_without_a_manifest_keeps_its_model_and_log_when_it_starts_again(tmp_path):
    """As 0.1.0 left it on SIGTERM at step 5, once its one checkpoint has been deleted."""
    kill(tmp_path, 5, checkpoint_every=100)
    remove(tmp_path / runs.MANIFEST)
    before, notes = {name: (tmp_path / name).read_bytes() for name in ("best.npy", runs.LOG)}, []
    config = toy.config(steps=1, checkpoint_every=100)
    train(toy.Regression(), toy.dataset(), config, tmp_path, on_note=notes.append)
    kept = tmp_path / "kept-step-5"
    assert len(log(tmp_path)) == 1 and str(kept) in notes[0]
    assert {name: (kept / name).read_bytes() for name in before} == before
    assert runs.saved_config(kept).steps == 12


def test_a_run_without_a_manifest_that_was_killed_in_its_last_save_goes_on(whole, tmp_path):
    shutil.copytree(whole, tmp_path, dirs_exist_ok=True)
    remove(tmp_path / runs.MANIFEST)
    (tmp_path / "checkpoints/12").rename(tmp_path / "checkpoints/12.orbax-checkpoint-tmp")
    taken = []
    run(tmp_path, lambda row: taken.append(row["step"]))
    assert taken == [10, 11, 12] and names(tmp_path / "checkpoints") == ["12", "9"]
    check_same(tmp_path, whole)


def test_a_run_killed_before_it_wrote_its_settings_starts_again(whole, tmp_path):
    shutil.copy(whole / runs.RECORD, tmp_path)
    assert finding.data_of(tmp_path, toy.config()) == (None, "toy")
    assert len(run(tmp_path, steps=1)) == 1


def test_a_full_disk_gives_one_line_and_the_earlier_checkpoint_stays(tmp_path):
    assert workers.exit_codes((workers.out_of_room, tmp_path)) == [0]
    workdir = tmp_path / "run"
    assert (tmp_path / "stderr").read_text() == f"{workdir}: cannot be written: file too large\n"
    assert names(workdir / "checkpoints") == ["3"]
    assert len(run(workdir, task=toy.Padded(), steps=4)) == 4


def test_a_run_in_a_bucket_stops_resumes_and_is_started_from(whole, bucket, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    workdir, taken = locate(bucket) / "run", []
    kill(str(workdir), 5)
    assert len(runs.logged_rows(workdir)) == 5
    run(str(workdir), lambda row: taken.append(row["step"]))
    assert taken == list(range(4, 13))
    check_same(workdir, whole)
    copy = local_copy(workdir)
    assert names(copy) == [name for name in names(whole) if name != ".lock"]
    assert len(names(copy / "checkpoints")) == 2 and not names(tmp_path)
    events = EventAccumulator(str(copy / "tensorboard")).Reload()
    assert [each.step for each in events.Scalars("train/loss")] == list(range(1, 13))
    run("next", steps=1, seed=1, start_from=str(workdir), **{"optimizer.learning_rate": 1e-6})
    np.testing.assert_allclose(np.load("next/best.npy"), np.load(whole / "best.npy"), atol=1e-5)
    remove(workdir / "checkpoints/12")
    with pytest.raises(ValueError, match=f"{workdir} has lost its checkpoint of step 12"):
        run(workdir)


def test_a_run_copied_to_a_bucket_goes_on_there_with_a_trace(whole, memory, tmp_path):
    run(tmp_path, steps=6)
    for file, content in contents(tmp_path).items():
        (locate(memory) / file.relative_to(tmp_path).as_posix()).write_bytes(content)
    notes = []
    train(toy.Regression(), toy.dataset(), toy.config(), memory, profile=True, on_note=notes.append)
    assert notes == [f"Wrote a trace of steps 8 to 12 in {memory}/tensorboard"]
    assert any(name.endswith(".xplane.pb") for name in locate(memory).files())
    assert [row["loss"] for row in runs.logged_rows(locate(memory))] == [row["loss"] for row in log(whole)]


def test_after_every_single_write_to_a_bucket_the_run_could_resume(memory, monkeypatch):
    """A kill or a dropped connection leaves the bucket as it was between two requests."""
    workdir, states = locate(memory), []

    def watched(method):
        def write(url, *arguments, **options):
            method(url, *arguments, **options)
            if url.key.startswith(workdir.key) and "/." not in url.key:
                checkpoints.check_none_lost(workdir)
                states.append((checkpoints.newest(workdir), len(runs.logged_rows(workdir)), workdir.files()))

        return write

    for name in "upload", "write_bytes", "unlink":
        monkeypatch.setattr(Url, name, watched(getattr(Url, name)))
    for steps in 4, 8, 12:
        run(workdir, steps=steps, checkpoint_every=4)
    monkeypatch.undo()
    assert {step for step, _, _ in states} == {0, 4, 8, 12}
    for step, logged, files in states:
        assert logged >= step and ("best.npy" in files or not step)
        for marker in filter(re.compile(r"checkpoints/\d+/_CHECKPOINT_METADATA").fullmatch, files):
            folder = marker.removesuffix(checkpoints.LAST_PART)
            ever = {name for _, _, others in states for name in others if name.startswith(folder)}
            assert ever <= files.keys()


def test_a_slow_upload_does_not_hold_up_training(whole, memory, monkeypatch):
    upload, trained = Url.upload, threading.Event()

    def slow(url, file):
        assert trained.wait(60)
        upload(url, file)

    monkeypatch.setattr(Url, "upload", slow)
    run(memory, lambda row: row["step"] == 12 and trained.set())
    check_same(memory, whole)
    assert checkpoints.newest(locate(memory)) == 12


def test_a_dropped_connection_stops_the_run_with_one_line_and_it_resumes(whole, memory, monkeypatch):
    run(memory, steps=4)
    upload = Url.upload

    def dropping(url, file):
        if url.name == "manifest.ocdbt":
            raise BucketError(103, "the connection failed", str(url))
        upload(url, file)

    with monkeypatch.context() as patch:
        patch.setattr(Url, "upload", dropping)
        with pytest.raises(FileError, match=f"^{memory}: cannot be written: the connection failed$"):
            run(memory)
    assert checkpoints.newest(locate(memory)) == 4
    run(memory)
    check_same(memory, whole)


def test_a_run_that_lost_its_lease_writes_nothing_more(memory):
    workdir, before = locate(memory), {}

    def take_over(row):
        if row["step"] == 2:
            remove(workdir / ".lock-leases")  # As the next writer does, once it has expired.
            before.update(workdir.files())

    with pytest.raises(InUseError, match="the lease ran out"):
        run(workdir, take_over)
    assert workdir.files() == before


def test_a_study_in_a_bucket_goes_on_with_the_trial_that_was_cut_short(memory):
    class Cut(toy.Regression):
        def summarize(self, measures):
            if next(validations) == 3:
                raise Killed
            return super().summarize(measures)

    def study():
        space = {"optimizer.learning_rate": [0.1]}
        return tune(
            toy.dataset(), toy.config(steps=8), memory, trials=2, space=space, make_task=lambda *_: Cut()
        )

    validations = itertools.count()
    with pytest.raises(Killed):
        study()
    first, _, resumed = study().trials
    assert next(validations) == 5 and resumed.intermediate_values == first.intermediate_values
    assert {"study.db", "best.toml", "trial-001/best.npy"} <= locate(memory).files().keys()


def test_a_missing_bucket_is_refused_before_any_work(bucket):
    for start in (
        lambda: finding.data_of(locate(f"{bucket}-not/run"), toy.config()),
        lambda: tune(toy.dataset(), toy.config(), f"{bucket}-not/study", trials=1, make_task=pytest.fail),
    ):
        with pytest.raises(FileError, match="cannot be written: there is no bucket named"):
            start()
    with pytest.raises(BucketError, match=f"^{bucket}-not/run: there is no bucket named"):
        runs.saved_config(locate(f"{bucket}-not/run"))
    with pytest.raises(FileNotFoundError, match="holds no run"):
        runs.saved_config(locate(f"{bucket}/run"))
