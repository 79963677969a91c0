"""Run the checks in a process that can be stopped."""

import contextlib
import multiprocessing
import os
import sys
import time
import traceback
from collections.abc import Iterator
from multiprocessing.connection import Connection

import jax

from benchmarks.accelerator import accuracy, speed
from benchmarks.accelerator.rows import FAILED, Check, Row, at_full_size
from usjax._core.platforms import assuming

CHECKS = accuracy.CHECKS | speed.CHECKS


def rows_of(name: str, check: Check) -> Iterator[Row]:
    """A check that lacks a package is skipped, and one that raises has failed. The others go on."""
    try:
        yield from check()
    except ModuleNotFoundError as error:
        yield Row(name, verdict=f"skipped: it needs the package {(error.name or '').partition('.')[0]}")
    except Exception as error:
        traceback.print_exc()
        yield Row(name, f"{type(error).__name__}: {error}".splitlines()[0][:100], verdict=FAILED)


def work(names: list[str], parent: Connection) -> None:
    """Send a description of the machine, and then each check's rows followed by None."""
    devices = jax.local_devices()
    machine = f"{len(devices)} × {devices[0].device_kind}, JAX {jax.__version__}"
    parent.send(
        machine if at_full_size() else f"{machine}. No accelerator: small sizes, whose times mean nothing"
    )
    with contextlib.nullcontext() if at_full_size() else assuming("gpu"):
        for name in names:
            for row in rows_of(name, CHECKS[name]):
                parent.send(row)
            parent.send(None)


def collect(names: list[str], seconds: float) -> tuple[str, list[Row]]:
    """The machine and the rows, with one more for each check that the time or a crash cut off."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # The peers need memory too.
    context, deadline = multiprocessing.get_context("spawn"), time.monotonic() + seconds
    inbox, outbox = context.Pipe(duplex=False)
    worker = context.Process(target=work, args=(names, outbox))
    worker.start()
    outbox.close()
    machine, rows, waiting, crashed = "JAX did not start", [], list(names), False
    try:
        while waiting and inbox.poll(max(deadline - time.monotonic(), 0)):
            if isinstance(message := inbox.recv(), Row):
                rows.append(message)
                print(f"{message.name}: {message.result} {message.verdict}", file=sys.stderr)
            elif message is None:
                waiting.pop(0)
            else:
                machine = message
    except EOFError:
        crashed = True
    finally:
        worker.kill()
    for name in waiting:  # Only a timing may be left out.
        verdict = FAILED if crashed or name in accuracy.CHECKS else "skipped"
        rows.append(Row(name, "The process crashed" if crashed else "Out of time", verdict=verdict))
    return machine, rows
