"""Runs in processes of their own. A fork server imports the libraries once for all of them."""

import json
import multiprocessing
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import jax

from tests.training import pairs, toy
from usjax.training import Dataset, EnhancerTask, finding, hosts, load_config, train
from usjax.training.choosing import check_start

UNET = {"model.width": 2, "model.depth": 1, "augmentation.crop": [12, 8], "optimizer.warmup": 0}
UNET |= {"steps": 8, "checkpoint_every": 2, "validate_every": 4}
RARE_PAUSES = {"checkpoint_every": 8, "validate_every": 8}
"""So that only the steps themselves can carry a signal from one host to the other."""


def exit_codes(*jobs):
    """Run each `(function, *arguments)` at the same time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    processes = [context.Process(target=job[0], args=job[1:], daemon=True) for job in jobs]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join(300)
        return [process.exitcode for process in processes]
    finally:
        for process in processes:
            process.kill()


def log(workdir):
    """The rows of `metrics.jsonl`, without their timings."""
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{name: row[name] for name in row if name not in ("seconds", "data_wait")} for row in rows]


def terminated(workdir, step):
    jax.config.update("jax_num_cpu_devices", 4)
    train(toy.Regression(), toy.dataset(), toy.config(), workdir, on_step=_signal_at(step, signal.SIGTERM))


def out_of_room(folder):
    """Train to step 3, and go on where no file can pass 100 kB. Keep all that reaches standard error."""
    jax.config.update("jax_num_cpu_devices", 4)
    train(toy.Padded(), toy.dataset(), toy.config(steps=3), folder / "run")
    os.dup2(os.open(folder / "stderr", os.O_WRONLY | os.O_CREAT), 2)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    try:
        train(toy.Padded(), toy.dataset(), toy.config(), folder / "run")
    except ValueError as error:
        print(error, file=sys.stderr)


def unet(workdir, cache, kill_on=None, devices=4, on_step=lambda row: None, **changes):
    """Train a U-Net, and get SIGKILL as soon as a file matches the pattern `kill_on`."""
    _configure(devices, cache)

    def watch():
        while not any(workdir.glob(kill_on)):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)

    if kill_on:
        threading.Thread(target=watch, daemon=True).start()
    config, examples = load_config(overrides=UNET | changes, preset="unet"), pairs.examples(count=11)
    # Two hosts do not divide the five that validate.
    data = Dataset({"train": examples[:6], "validation": examples[6:]}, "pairs")
    train(EnhancerTask(config, examples, pairs.setup()), data, config, workdir, on_step=on_step)


def host(workdir, cache, port, index, stop_at=None):
    """One of two hosts with two devices each. The second may get SIGTERM."""
    jax.config.update("jax_num_cpu_devices", 2)
    hosts.connect(f"127.0.0.1:{port}", 2, index)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As the command has it.
    try:
        stop = _signal_at(index and stop_at, signal.SIGTERM)
        unet(workdir / str(index), cache, devices=2, on_step=stop, **RARE_PAUSES)
    except KeyboardInterrupt:
        (workdir / f"stopped-{index}").write_text(" ".join(p.name for p in workdir.glob("0/checkpoints/*")))
        unet(workdir / str(index), cache, devices=2, **RARE_PAUSES)
    try:
        train(toy.Regression(), toy.dataset(), toy.config(), workdir / str(index))
    except ValueError as error:
        (workdir / f"refused-{index}").write_text(str(error))
    jax.distributed.shutdown()


def moved_host(root, cache, port, index):
    """One of two hosts, whose disks are `root/CASE/INDEX`. It reports what became of each case."""
    _configure(1, cache)
    os.environ |= {"OMPI_COMM_WORLD_LOCAL_SIZE": "1", "OMPI_COMM_WORLD_LOCAL_RANK": "0"}
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    hosts.connect(f"127.0.0.1:{port}", 2, index)
    assert jax.config.read("jax_cuda_visible_devices") == "all"  # A node's only process takes every GPU.
    outcomes = {}
    for case in sorted(path for path in root.iterdir() if path.is_dir()):
        os.chdir(case / str(index))
        config = toy.config(steps=6, start_from="earlier" if case.name == "start_from" else None)
        outcome = outcomes[case.name] = {"steps": [], "notes": []}
        task = _Slow() if index == 0 and case.name == "moved" else toy.Regression()
        try:
            check_start(config, Path("run"))  # The command's first two calls.
            outcome["data"] = finding.data_of(Path("run"), config)[1]
            train(task, toy.dataset(), config, "run", **_recording(outcome))
        except ValueError as error:
            outcome["error"] = str(error)
    (root / f"{index}.json").write_text(json.dumps(outcomes))
    jax.distributed.shutdown()


def bucket_host(workdir, environment, cache, port, index):
    """One of two hosts that train to step 3 in a bucket, and then go on to step 6."""
    os.environ |= environment  # The fork server may be older than the bucket's.
    _configure(1, cache)
    hosts.connect(f"127.0.0.1:{port}", 2, index)
    for steps in 3, 6:
        train(toy.Regression(), toy.dataset(), toy.config(steps=steps), workdir)
    jax.distributed.shutdown()


class _Slow(toy.Regression):
    def prepare(self, example, rng=None):
        time.sleep(0.05 * (rng is not None))
        return super().prepare(example, rng)


def _recording(outcome):
    return {"on_step": lambda row: outcome["steps"].append(row["step"]), "on_note": outcome["notes"].append}


def _configure(devices, cache):
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _signal_at(step, number):
    return lambda row: row["step"] == step and os.kill(os.getpid(), number)
