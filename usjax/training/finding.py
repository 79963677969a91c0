"""Which host holds a run, when each may have a disk of its own and their numbers change at a restart.

Every host must make the same calls.
"""

import dataclasses

from usjax.io.locations import Location, check_writable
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

    Raises:
        ValueError: Also if the run has lost its checkpoints, or its host cannot write there.
    """

    def check() -> None:
        if runs.has_run(workdir):
            runs.check_same_run(workdir, config, fingerprint)
            checkpoints.check_none_lost(workdir, has_ended)
        else:
            check_unused(workdir)

    found = copies(workdir)
    hosts.on_each(check)
    hosts.on(found[0].host if found else 0, lambda: check_writable(workdir))
    return found


def data_of(workdir: Location, config: Config) -> tuple[str | None, str | None]:
    """The data folder and the fingerprint that the run in `workdir` has, if it has begun on any host."""
    if not (found := resumable(workdir, config)):
        return None, None

    def folder() -> str | None:  # A run may be killed between writing its record and its settings.
        return runs.saved_config(workdir).data.dir if (workdir / runs.CONFIG).exists() else None

    return hosts.ask(found[0].host, folder), found[0].data
