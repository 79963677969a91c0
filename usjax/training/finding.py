"""Which host holds a run, when each may have a disk of its own and their numbers change at a restart.

Every host must make the same calls.
"""

import contextlib
import dataclasses
import json

import jax

from usjax._core.records import Record
from usjax.io.errors import reading
from usjax.io.locations import Location, Url, check_writable
from usjax.io.outputs.atomic import write_text
from usjax.training import checkpoints, hosts, runs
from usjax.training.config import Config
from usjax.training.workdir import check_unused


@dataclasses.dataclass(frozen=True)
class Copy:
    """A run's folder, as one host sees it.

    Attributes:
        host, name: That host's index, and its name for a message.
        step: Of its newest checkpoint, or 0.
        data: The fingerprint of its dataset.
        settings: Those that decide its weights, by dotted name.
    """

    host: int
    name: str
    step: int
    data: str
    settings: dict[str, object]


def copies(folder: Location) -> list[Copy]:
    """The run in `folder` on each host that has one: the furthest first, and equals in the hosts' order.

    Raises:
        ValueError: If two hosts hold different runs there.
    """

    def look() -> tuple[str, int, str, dict[str, object]] | None:
        if not runs.has_run(folder):
            return None
        return hosts.name(), checkpoints.newest(folder), *runs.identity(folder)

    found = [Copy(host, *seen) for host, seen in enumerate(hosts.gather(hosts.on_each(look))) if seen]
    for first, other in ((found[0], other) for other in found[1:]):
        shared = first.settings.keys() & other.settings.keys()  # A newer usjax may record more.
        differing = sorted(name for name in shared if first.settings[name] != other.settings[name])
        if differing := differing + ["data"] * (first.data != other.data):
            raise ValueError(
                f"{folder} holds one run on {first.name} and another on {other.name}, which differ in "
                f"{' and '.join(differing)}: move one of them away"
            )
    return sorted(found, key=lambda copy: -copy.step)


def holder(folder: Location) -> int:
    """The host with the furthest copy of the run in `folder`, or host 0 if none has one."""
    return next((copy.host for copy in copies(folder)), 0)


def resumable(
    workdir: Location,
    config: Config,
    fingerprint: str | None = None,
    has_ended: checkpoints.HasEnded | None = None,
) -> list[Copy]:
    """The `copies` in `workdir`, once every host has found there either this same run or room for it.

    With a `fingerprint` the run is about to start, so every host notes which of them keeps it.

    Raises:
        ValueError: Also if the run has lost its checkpoints, its host cannot write there, or its host has
            left the job.
    """

    def check() -> None:
        if runs.has_run(workdir):
            runs.check_same_run(workdir, config, fingerprint)
            checkpoints.check_none_lost(workdir, has_ended)
        else:
            check_unused(workdir)

    found = copies(workdir)
    hosts.on_each(check)
    keeper, step = (found[0].host, found[0].step) if found else (0, 0)
    _check_keeper_is_here(workdir, found)
    hosts.on(keeper, lambda: check_writable(workdir))
    if fingerprint and jax.process_count() > 1 and not isinstance(workdir, Url):
        _note_keeper(workdir, keeper, step)
    return found


def data_of(workdir: Location, config: Config) -> tuple[str | None, str | None]:
    """The data folder and the fingerprint that the run in `workdir` has, if it has begun on any host."""
    if not (found := resumable(workdir, config)):
        return None, None

    def folder() -> str | None:  # A run may be killed between writing its record and its settings.
        return runs.saved_config(workdir).data.dir if (workdir / runs.CONFIG).exists() else None

    return hosts.ask(found[0].host, folder), found[0].data


def _keeper_note(workdir: Location) -> Record | None:
    """The host that kept the run at its last start, its `step` then, and whether this is its `own` disk."""
    if not (file := workdir / runs.KEEPER).is_file():
        return None
    with reading(file):
        note = json.loads(file.read_bytes())
        return {key: note[key] for key in ("host", "step", "own")}


def _note_keeper(workdir: Location, keeper: int, step: int) -> None:
    own = {"host": hosts.ask(keeper, hosts.name), "step": step, "own": True}
    hosts.on(keeper, lambda: write_text(workdir / runs.KEEPER, json.dumps(own)))
    with contextlib.suppress(ValueError, OSError):  # The others need no disk that they can write to.
        if _keeper_note(workdir) != own:  # On a shared disk, it is.
            write_text(workdir / runs.KEEPER, json.dumps(own | {"own": False}))


def _check_keeper_is_here(workdir: Location, found: list[Copy]) -> None:
    """Refuse to take steps again that a machine outside this job has on its disk."""
    seen = hosts.gather(hosts.on_each(lambda: (hosts.name(), _keeper_note(workdir))))
    notes = {name: note for name, note in seen if note}
    # The keeper may be here with no run, if that was refused or killed before it began.
    reached = found[0].step if found else 0 if any(note["own"] for note in notes.values()) else -1
    if ahead := {name: note for name, note in notes.items() if not note["own"] and note["step"] > reached}:
        keeper = max(ahead.values(), key=lambda note: note["step"])["host"]
        raise ValueError(
            f"the run in {workdir} was kept on what was then {keeper}, and no host of this job has that "
            f"copy. Add that machine, or copy its folder to any host. To train from step {max(reached, 0)} "
            f"instead, delete {workdir / runs.KEEPER} on {' and '.join(ahead)}"
        )
