"""Run the checks, and write their table."""

import argparse
import sys
import time
from pathlib import Path

from benchmarks import accelerator
from benchmarks.accelerator.rows import FAILED
from benchmarks.accelerator.running import CHECKS, collect

SECONDS = 460
HEADER = ("", "Result", "Limit or goal", "Verdict")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.accelerator", description=accelerator.__doc__)
    parser.add_argument(
        "--out", type=Path, default=Path("runs/accelerator-check.md"), help="the table's file"
    )
    parser.add_argument("--seconds", type=float, default=SECONDS, help="when to stop (default: %(default)s)")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="WORD",
        help=f"the checks whose names hold any of these words: {'; '.join(CHECKS)}",
    )
    options, began = parser.parse_args(), time.monotonic()
    names = [name for name in CHECKS if any(word.lower() in name.lower() for word in options.only or [""])]
    if not names:
        parser.error(f"no check's name holds {' or '.join(options.only)}")
    options.out.parent.mkdir(parents=True, exist_ok=True)
    machine, rows = collect(names, options.seconds)
    lines = [
        f"| {' | '.join(cell.replace('|', '/') for cell in row)} |" for row in [HEADER, ["---"] * 4, *rows]
    ]
    failures = sum(row.verdict == FAILED for row in rows)
    summary = f"{machine}. It took {time.monotonic() - began:.0f} s, and {failures or 'no'} checks failed."
    options.out.write_text(table := "\n".join([summary, "", *lines, ""]), encoding="utf-8")
    print(f"\n{table}\nWritten to {options.out}")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
