"""Outputs that appear whole or not at all."""

import contextlib
import os
import secrets
import stat
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from usjax.io.errors import FileError, unwritable
from usjax.io.locations import Location, PathLike, Url, check_writable, locate


@contextlib.contextmanager
def replacing(*outputs: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[list[Path]]:
    """Yield a local draft path for each output, and move the drafts into place once all are written.

    On any error, Ctrl-C included, the drafts go and what was there before stays. An output that cannot be
    written, or that is one of `inputs` under any name, is refused before the block runs.
    Outputs in a bucket are drafted in the temporary folder. A kill may leave some outputs missing, but never
    an old one beside a new one, and the first output is there only if all are.
    """
    paths = [locate(output) for output in outputs]
    sources = [locate(source) for source in inputs if source is not None]
    # Write through a link, and keep it.
    targets = [path if isinstance(path, Url) else Path(os.path.realpath(path)) for path in paths]
    for index, path in enumerate(paths):
        if targets[index] in targets[:index]:
            raise FileError(path, "two outputs would have this name: choose another for one of them")
        _check(path, sources)
    for folder in {target.parent for target in targets if isinstance(target, Url)}:
        check_writable(folder)
    drafts = [
        (Path(tempfile.gettempdir()) if isinstance(target, Url) else target.parent)
        / f".usjax-{secrets.token_hex(6)}{path.suffix}"
        for path, target in zip(paths, targets, strict=True)
    ]
    folders = sorted({folder for draft in drafts for folder in draft.parents if not folder.exists()})
    try:
        for draft, target in zip(drafts, targets, strict=True):
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.touch(0o600 if isinstance(target, Url) else 0o666)
        yield drafts
        _put_in_place(dict(zip(drafts, targets, strict=True)))
    except OSError as error:
        pairs = zip(paths, drafts, strict=True)
        failed = [path for path, draft in pairs if error.filename in (str(draft), str(path))]
        raise unwritable((failed or paths)[0], error) from error
    except FileError as error:
        if isinstance(error.path, Path) and error.path in drafts:
            raise FileError(paths[drafts.index(error.path)], error.cause) from error
        raise
    finally:
        for remove in [draft.unlink for draft in drafts] + [folder.rmdir for folder in reversed(folders)]:
            with contextlib.suppress(OSError):  # After success there is no draft, and no empty folder.
                remove()


def write_text(path: PathLike, text: str) -> None:
    if isinstance(url := locate(path), Url):  # One request, which needs no draft.
        try:
            return url.write_text(text)
        except OSError as error:
            raise unwritable(url, error) from error
    with replacing(path) as (draft,):
        draft.write_text(text, encoding="utf-8")
    return None


def _put_in_place(targets: Mapping[Path, Location]) -> None:
    """Move each draft to its target. Nothing old goes until everything new lies whole beside it."""
    for draft, target in targets.items():
        if isinstance(target, Path):
            with draft.open("rb+") as opened:
                os.fsync(opened.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
    if len(targets) == 1 or not any(target.exists() for target in targets.values()):
        for draft, target in reversed(list(targets.items())):
            _move(draft, target)
        return
    prefix = f".usjax-{secrets.token_hex(6)}-"
    staged = {  # Long names are cut, to leave room for the prefix.
        target: target.with_name(f"{prefix}{number}-{target.name[-50:]}")
        for number, target in enumerate(targets.values())
    }
    try:
        for draft, target in targets.items():
            _move(draft, staged[target])
    except BaseException:
        for file in staged.values():
            with contextlib.suppress(OSError):
                file.unlink(missing_ok=True)
        raise
    try:
        _swap(staged)
    except KeyboardInterrupt:  # It is too late to keep the old set, and the new one is a moment away.
        _swap(staged)
        raise
    except OSError as error:
        failure = unwritable(next(iter(staged)), error)
        kept = f"The new outputs that are not in place lie beside it, named {prefix}*"
        raise FileError(failure.path, f"{failure.cause}. {kept}") from error


def _swap(staged: Mapping[Location, Location]) -> None:
    """Give each target its staged file, once no other old target is left. It can be run again."""
    waiting = [target for target, file in staged.items() if file.exists()]
    for target in waiting[:-1]:
        target.unlink(missing_ok=True)
    for target in reversed(waiting):
        _move(staged[target], target)


def _move(file: Location, target: Location) -> None:
    """Replace `target` in one step."""
    if isinstance(file, Path) and isinstance(target, Url):
        target.upload(file)
    else:
        file.replace(target)  # type: ignore[arg-type]


def _check(output: Location, inputs: list[Location]) -> None:
    try:
        if isinstance(output, Url):
            is_file, is_input = "/" in output.key and not output.is_dir(), output in inputs
        else:
            is_file = stat.S_ISREG(output.stat().st_mode)
            is_input = any(
                isinstance(each, Path) and each.exists() and output.samefile(each) for each in inputs
            )
    except FileNotFoundError:
        return
    except OSError as error:
        raise unwritable(output, error) from error
    if not is_file:
        raise FileError(output, "is a folder or a device: name a file to write")
    if is_input:
        raise FileError(output, "is an input, and would be overwritten: choose another output name")
