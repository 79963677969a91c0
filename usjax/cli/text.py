"""Plain text for the terminal."""

import re
from collections.abc import Iterable, Sequence


def printable(text: str) -> str:
    """One line, with no control characters: names from a file must not steer the terminal."""
    return "".join(character if character.isprintable() else " " for character in text)


def say(line: str) -> None:
    print(printable(line), flush=True)


def say_note(note: str) -> None:
    """A workflow's sentence, with each parameter that it names in backquotes spelt as an option."""
    say(re.sub(r"`(\w+)`", lambda name: "--" + name[1].replace("_", "-"), note))


def print_table(rows: Iterable[Sequence[object]]) -> None:
    cells = [[printable(str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        print("  ".join(map(str.ljust, row, widths)).rstrip())


def print_tables(tables: Iterable[tuple[str, list[list[str]]]]) -> None:
    for title, rows in tables:
        say(title)
        print_table(rows)
        print()
