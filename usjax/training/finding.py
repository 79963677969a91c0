"""Which host holds a run, when each may have a disk of its own and their numbers change at a restart.

Every host must make the same calls.
"""

import dataclasses
from pathlib import Path

from usjax.training import hosts, runs
from usjax.training.config import Config
from usjax.training.workdir import check_unused, newest_checkpoint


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


def copies(folder: Path) -> list[Copy]:
    """The run in `folder` on each host that has one: the furthest first, and equals in the hosts' order.

    Raises:
        ValueError: If two hosts hold different runs there.
    """

    def look() -> list[object] | None:
        if not runs.has_run(folder):
            return None
        return [hosts.name(), newest_checkpoint(folder), *runs.identity(folder)]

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


def holder(folder: Path) -> int:
    """The host with the furthest copy of the run in `folder`, or host 0 if none has one."""
    return next((copy.host for copy in copies(folder)), 0)


def resumable(workdir: Path, config: Config, fingerprint: str | None = None) -> list[Copy]:
    """The `copies` in `workdir`, once every host has found there either this same run or room for it."""

    def check() -> None:
        if runs.has_run(workdir):
            runs.check_same_run(workdir, config, fingerprint)
        else:
            check_unused(workdir)

    found = copies(workdir)
    hosts.on_each(check)
    return found


def data_of(workdir: Path, config: Config) -> tuple[str | None, str | None]:
    """The data folder and the fingerprint that the run in `workdir` has, if it has begun on any host."""
    if not (found := resumable(workdir, config)):
        return None, None
    return hosts.ask(found[0].host, lambda: runs.saved_config(workdir).data.dir), found[0].data
