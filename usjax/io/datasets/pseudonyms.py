"""Codes for a user's files and subjects, which may be named after people.

Runs and reports know such an example only by its codes. The dataset's index keeps its `file`.
"""

import functools
import hashlib
import re
from collections.abc import Iterable

from usjax._core.records import Record

_PLAIN_NAME = re.compile(r"(?P<file>.*\..*)#(?P<frame>\d+)", re.DOTALL)
"""How release 0.1.0 named an example: by its file's path and its frame."""


@functools.cache
def code(file: str) -> str:
    """A hash of a file's path that is slow, to hinder guessing. Runs hold its values, so it never changes."""
    path = file.encode(errors="surrogateescape")
    return hashlib.scrypt(path, salt=b"usjax recording", n=2**12, r=8, p=1, dklen=6).hex()


def example_name(file: str, frame: int | str) -> str:
    return f"{code(file)}#{frame}"


def pair_name(file: str) -> str:
    """The name of a pair whose file is within its split's folder."""
    return f"{file.partition('/')[0]}/{code(file)}"


def subject_codes(files: Iterable[tuple[str, str]]) -> dict[str, str]:
    """Each subject's code, from pairs of a file and its subject.

    It is that of the subject's first file. A hash of a name alone could be looked up in a list of names, and
    a number would change whenever a subject was added.
    """
    return {subject: f"subject-{code(file)}" for file, subject in sorted(files, reverse=True)}


def coded_name(name: str) -> str:
    """Today's name for one that release 0.1.0 gave a recorded example. Any other is returned as it is."""
    return example_name(*plain.groups()) if (plain := _PLAIN_NAME.fullmatch(name)) else name


def coded_rows(rows: list[Record]) -> list[Record]:
    """The rows of a split, with codes in place of any names of files and subjects that 0.1.0 stored."""
    if not any("subject" in row and "file" not in row for row in rows):
        return rows
    rows = [row | {"file": row["name"].rpartition("#")[0]} for row in rows]
    codes = subject_codes((row["file"], row["subject"]) for row in rows)
    return [row | {"name": coded_name(row["name"]), "subject": codes[row["subject"]]} for row in rows]
