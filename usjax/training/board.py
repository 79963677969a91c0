"""A run's curves and pictures, for TensorBoard."""

import time
from pathlib import Path

import numpy as np
from tensorboardX import summary
from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog

from usjax.training.runs import STARTING, Row

FLUSH_SECONDS = 30


class Board:
    """Events that follow those up to step `start`. TensorBoard hides what a killed run wrote after it.

    A row is one event, written at once. `SummaryWriter` would pickle each number and pipe it to a thread,
    which takes longer than a small network's step.
    """

    def __init__(self, folder: Path, start: int) -> None:
        folder.mkdir(exist_ok=True)
        self._writer = EventsWriter(str(folder / "events"), f".{start:09}")
        self.flush, self.close = self._writer.flush, self._writer.close
        self._flushed = time.time()
        restart = SessionLog(status=SessionLog.START)
        self._writer.write_event(Event(wall_time=time.time(), step=start + 1, session_log=restart))

    def add(self, row: Row, picture: np.ndarray | None) -> None:
        event = Event(wall_time=time.time(), step=row["step"])
        for name, value in row.items():
            if name not in ("step", "validation", STARTING):
                event.summary.value.add(tag=f"train/{name}", simple_value=value)
        for name, value in row.get("validation", {}).items():
            event.summary.value.add(tag=f"validation/{name}", simple_value=value)
        if picture is not None:
            event.summary.MergeFrom(summary.image("validation/picture", picture, dataformats="HW"))
        self._writer.write_event(event)
        if event.wall_time - self._flushed > FLUSH_SECONDS:
            self.flush()
            self._flushed = event.wall_time
