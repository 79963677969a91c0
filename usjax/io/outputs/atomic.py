"""Outputs that appear whole or not at all."""

import contextlib
import os
import secrets
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from usjax.io.errors import FileError, PathLike


@contextlib.contextmanager
def replacing(*outputs: PathLike, inputs: Iterable[PathLike | None] = ()) -> Iterator[list[Path]]:
    """Yield a draft path for each output, and move the drafts into place once all are written.

    On any error, Ctrl-C included, the drafts go and what was there before stays. An output that is one
    of `inputs`, under any name, is refused before the block runs.
    """
    paths = [Path(output) for output in outputs]
    sources = [Path(source) for source in inputs if source is not None]
    targets = [Path(os.path.realpath(path)) for path in paths]  # Write through a link, and keep it.
    for index, path in enumerate(paths):
        if targets[index] in targets[:index]:
            raise FileError(path, "two outputs would have this name: choose another for one of them")
        _check(path, sources)
    drafts = [
        target.with_name(f".usjax-{secrets.token_hex(6)}{path.suffix}")
        for path, target in zip(paths, targets, strict=True)
    ]
    folders = sorted({folder for target in targets for folder in target.parents if not folder.exists()})
    try:
        for draft in drafts:
            draft.parent.mkdir(parents=True, exist_ok=True)
            draft.touch()
        yield drafts
        for draft, target in zip(drafts, targets, strict=True):
            with draft.open("rb+") as file:
                os.fsync(file.fileno())
            if target.exists():
                draft.chmod(target.stat().st_mode)
        for draft, target in zip(drafts, targets, strict=True):
            draft.replace(target)
    except OSError as error:
        failed = [path for path, draft in zip(paths, drafts, strict=True) if error.filename == str(draft)]
        raise _unwritable((failed or paths)[0], error) from error
    except FileError as error:
        if error.path in drafts:
            raise FileError(paths[drafts.index(error.path)], error.cause) from error
        raise
    finally:
        for remove in [draft.unlink for draft in drafts] + [folder.rmdir for folder in reversed(folders)]:
            with contextlib.suppress(OSError):  # After success there is no draft, and no empty folder.
                remove()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as (draft,):
        draft.write_text(text, encoding="utf-8")


def _check(output: Path, inputs: list[Path]) -> None:
    try:
        status = output.stat()
    except FileNotFoundError:
        return
    except OSError as error:
        raise _unwritable(output, error) from error
    if not stat.S_ISREG(status.st_mode):
        raise FileError(output, "is a folder or a device: name a file to write")
    if any(source.exists() and output.samefile(source) for source in inputs):
        raise FileError(output, "is an input, and would be overwritten: choose another output name")


def _unwritable(path: Path, error: OSError) -> FileError:
    return FileError(path, f"cannot be written: {os.strerror(error.errno).lower() if error.errno else error}")
