"""Which cines of a folder belong to one subject, and the table that labels them."""

import collections
import os
import re
import unicodedata
from pathlib import Path
from typing import TypeAlias

from usjax._core.records import Record
from usjax.io.cines.pictures import PICTURES
from usjax.io.errors import FileError, concerning
from usjax.io.tables import read_table

Row: TypeAlias = Record
_COLUMNS = {"cine": Path, "frame": int, "row": float, "column": float, "size": int, "label": int}
_NOTES = {".csv", ".txt", ".md", ".json"}
_SUBJECT_HEADER = re.compile(
    r"(id)?(subject|subj|patient|pat|pt|participant|volunteer|person|case|animal|mrn)s?"
    r"(id|identifier|no|nr|num|number|name|code)?"
)
_OTHER_HEADER = re.compile(
    r"note|comment|remark|view|rater|reader|annotator|labell?e[rd]|quality|probe|scanner"
)
_NO_SUBJECT = {
    "",
    "same",
    "ditto",
    "idem",
    "as above",
    "same as above",
    "na",
    "n a",
    "nan",
    "none",
    "unknown",
}


def cines_by_subject(folder: Path, table: Path | None) -> list[dict[Path, list[Row]]]:
    """For each subject, its cines with the rows of `table` that label them.

    The table's `subject` column says who each cine is of. Without one, each file or subfolder of `folder` is
    a subject. Names that differ only in case, spacing, punctuation or leading zeros are one subject's.
    """
    named: list[tuple[str, Path, list[Row]]] = []
    if table:
        rows = _rows_by_cine(folder, table)
        with concerning(table):
            subjects = _subjects(folder, rows)
        named = [(subjects[cine], cine, rows[cine]) for cine in rows]
    else:
        for entry in entries(folder):
            inside = entries(entry) if entry.is_dir() else [entry]
            is_one_cine = all(path.suffix.lower() in PICTURES for path in inside)
            named += [(entry.name, cine, []) for cine in ([entry] if is_one_cine else inside)]
    found: dict[str, dict[Path, list[Row]]] = {}
    for subject, cine, labels in sorted(named, key=lambda each: each[0]):
        found.setdefault(_identity(subject), {})[cine] = labels
    return list(found.values())


def entries(folder: Path) -> list[Path]:
    """What a folder holds, less hidden files and notes."""
    return sorted(
        path for path in folder.iterdir() if path.name[0] != "." and path.suffix.lower() not in _NOTES
    )


def _rows_by_cine(folder: Path, table: Path) -> dict[Path, list[Row]]:
    rows: dict[Path, list[Row]] = {}
    for row in read_table(table, **_COLUMNS):
        if _top(folder, row) in ("", "..") or not (folder / row["cine"]).exists():
            raise FileError(table, f"names the cine '{row['cine']}', which is not in {folder}")
        rows.setdefault((folder / row["cine"]).resolve(), []).append(row)
    return rows


def _subjects(folder: Path, rows: dict[Path, list[Row]]) -> dict[Path, str]:
    """The subject of each cine.

    A cine whose rows name nobody takes the subject of its subfolder, if that has just one. Any other gap is
    refused.
    """
    tops = {cine: _top(folder, labels[0]) for cine, labels in rows.items()}
    header = _subject_header(rows, tops)
    stated = {cine: _values(labels, header) if header else {} for cine, labels in rows.items()}
    if not any(stated.values()):
        return tops
    in_subfolder: dict[str, dict[str, str]] = collections.defaultdict(dict)
    for cine, names in stated.items():
        in_subfolder[tops[cine]] |= names
    subjects = {}
    for cine, names in stated.items():
        if len(names) > 1:
            raise ValueError(f"gives {rows[cine][0]['cine']} to two subjects")
        if len(names := names or in_subfolder[tops[cine]]) != 1:
            raise ValueError(f"gives {rows[cine][0]['cine']} no {header}: fill that in on every row")
        (subjects[cine],) = names.values()
    return subjects


def _subject_header(rows: dict[Path, list[Row]], tops: dict[Path, str]) -> str | None:
    """The column that names the subjects, or None.

    If there is none, a column that groups the cines as subjects would is refused, since it may be one.
    """
    others = [name for name in next(iter(rows.values()))[0] if name not in _COLUMNS]
    headers = [name for name in others if _SUBJECT_HEADER.fullmatch(re.sub(r"[\W_]|n°|nº", "", name))]
    if "subject" in headers or len(headers) == 1:
        return "subject" if "subject" in headers else headers[0]
    if headers:
        raise ValueError(f"has both {headers[0]!r} and {headers[1]!r}: head the one to split by `subject`")
    for name in (name for name in others if not _OTHER_HEADER.search(name)):
        values = {cine: _values(labels, name) for cine, labels in rows.items()}
        groups = {value for held in values.values() for value in held}
        if all(len(held) <= 1 for held in values.values()) and 1 < len(groups) < len(set(tops.values())):
            raise ValueError(
                f"has a column {name!r} that groups the cines: head it `subject` if it names who was "
                "imaged, and otherwise remove it"
            )
    return None


def _values(rows: list[Row], header: str) -> dict[str, str]:
    """The names in a column, by their identity, less blanks and ditto marks."""
    return {key: row[header] for row in rows if (key := _identity(row[header])) not in _NO_SUBJECT}


def _identity(name: str) -> str:
    """What the spellings of one name have in common.

    >>> {_identity(name) for name in ("P1", "p 01", "P-1", "p1.0")}
    {'p 1'}
    """
    text = re.sub(r"[.,]0+$", "", unicodedata.normalize("NFKC", name).casefold())
    return " ".join(
        str(int(word)) if word.isdecimal() else word for word in re.findall(r"\d+|[^\W\d_]+", text)
    )


def _top(folder: Path, row: Row) -> str:
    """The file or subfolder of `folder` that holds a row's cine."""
    return next(iter(Path(os.path.relpath(folder / row["cine"], folder)).parts), "")
