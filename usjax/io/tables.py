"""Tables that people type, or save from a spreadsheet."""

import csv
import io
import math
import re
from collections.abc import Callable, Mapping

from usjax._core.records import Record
from usjax.io.containers.streams import read_text
from usjax.io.errors import PathLike, reading

_TITLE_LINES = 20


def read_table(path: PathLike, /, **columns: Callable[[str], object]) -> list[Record]:
    """The rows of a CSV file, as `parse_table` gives them."""
    with reading(path):
        return parse_table(read_text(path, '"CSV UTF-8"'), {}, columns)


def parse_table(
    text: str, aliases: Mapping[str, str], columns: Mapping[str, Callable[[str], object]]
) -> list[Record]:
    """The rows below the first line that names all the `columns`, each of which is parsed by its function.

    That line also shows the separator: commas, semicolons or tabs. Names ignore case and a "(px)".
    """
    lines = list(io.StringIO(text, newline=""))
    start, separator, names = _header(lines, aliases, list(columns))
    table, rows = csv.reader(lines[start:], delimiter=separator, skipinitialspace=True), []
    for cells in filter(lambda cells: "".join(cells).strip(), table):
        try:
            if "".join(cells[len(names) :]).strip():
                raise ValueError("it has more cells than the header. Write decimals with a point")
            row = dict.fromkeys(names, "") | dict(zip(names, map(str.strip, cells), strict=False))
            rows.append(row | {name: _parse(name, row[name], columns[name], separator) for name in columns})
        except ValueError as error:
            raise ValueError(f"line {start + table.line_num}: {error}") from error
    if not rows:
        raise ValueError("has no rows")
    return rows


def _header(lines: list[str], aliases: Mapping[str, str], wanted: list[str]) -> tuple[int, str, list[str]]:
    """How many lines end with the header, its separator, and its names."""
    for number, line in enumerate(lines[:_TITLE_LINES], 1):
        for separator in ",;\t":
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = [re.sub(r"[(\[](px|pixels?)[)\]]", "", cell.lower()).strip() for cell in cells]
            for reading_of_names in names, [aliases.get(name, name) for name in names]:
                if set(wanted) <= set(reading_of_names):
                    if twice := [name for name in wanted if reading_of_names.count(name) > 1]:
                        raise ValueError(f"has two columns for {twice[0]}: keep one")
                    return number, separator, reading_of_names
    others = f" (or {','.join(aliases)})" if aliases else ""
    raise ValueError(f"must start with the header {','.join(wanted)}{others}")


def _parse(name: str, text: str, parse: Callable[[str], object], separator: str) -> object:
    if parse not in (int, float):
        return parse(text)
    try:  # Where commas part the cells, one inside a number may mark thousands.
        value = float(text if separator == "," else text.replace(",", "."))
    except ValueError:
        value = math.nan
    if not (value.is_integer() if parse is int else math.isfinite(value)):
        wanted = "a whole number" if parse is int else "a number such as 12.5"
        raise ValueError(f"{name} is {text!r}, where {wanted} is needed")
    return int(value) if parse is int else value
