"""Runs in processes of their own. A fork server imports the libraries once for all of them."""

import json
import multiprocessing
import os
import signal
import threading
import time

import jax

from tests.training import pairs, toy
from usjax.training import Dataset, EnhancerTask, hosts, load_config, train

UNET = {"model.width": 2, "model.depth": 1, "augmentation.crop": [12, 8], "optimizer.warmup": 0}
UNET |= {"steps": 8, "checkpoint_every": 2, "validate_every": 4}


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


def unet(workdir, cache, kill_on=None, devices=4, on_step=lambda row: None):
    """Train a U-Net, and get SIGKILL as soon as a file matches the pattern `kill_on`."""
    jax.config.update("jax_num_cpu_devices", devices)
    jax.config.update("jax_compilation_cache_dir", str(cache))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    def watch():
        while not any(workdir.glob(kill_on)):
            time.sleep(0.001)
        os.kill(os.getpid(), signal.SIGKILL)

    if kill_on:
        threading.Thread(target=watch, daemon=True).start()
    config, examples = load_config(overrides=UNET, preset="unet"), pairs.examples(count=11)
    # Two hosts do not divide the five that validate.
    data = Dataset({"train": examples[:6], "validation": examples[6:]}, "pairs")
    train(EnhancerTask(config, examples, pairs.setup()), data, config, workdir, on_step=on_step)


def host(workdir, cache, port, index, stop_at=None):
    """One of two hosts with two devices each. The second may get SIGTERM."""
    jax.config.update("jax_num_cpu_devices", 2)
    hosts.connect(f"127.0.0.1:{port}", 2, index)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As the command has it.
    try:
        unet(workdir / str(index), cache, devices=2, on_step=_signal_at(index and stop_at, signal.SIGTERM))
    except KeyboardInterrupt:
        (workdir / f"stopped-{index}").write_text(" ".join(p.name for p in workdir.glob("0/checkpoints/*")))
        unet(workdir / str(index), cache, devices=2)
    try:
        train(toy.Regression(), toy.dataset(), toy.config(), workdir / str(index))
    except ValueError as error:
        (workdir / f"refused-{index}").write_text(str(error))
    jax.distributed.shutdown()


def _signal_at(step, number):
    return lambda row: row["step"] == step and os.kill(os.getpid(), number)
