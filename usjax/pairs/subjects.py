"""Whose each recording is, and splitting by subject, so that nobody is in two splits."""

import re
from collections.abc import Mapping, Sequence

from usjax.pairs.digests import digest

SHARES = {"validation": 0.1, "test": 0.2}
"""The share of the subjects in each held-out split, unless the user names them."""


def subject_of(path: str, pattern: re.Pattern) -> str:
    """The last group of `pattern` in a file's path within the source, or with no group, the whole match."""
    if not (match := pattern.search(path)):
        raise ValueError(
            f"{path} names no subject: give each subject a folder, or give `settings` "
            "subject=PATTERN, a regular expression that finds the subject in a file's path, such as '^[^_]+'"
        )
    return match[match.lastindex or 0]


def split_subjects(
    subjects: set[str], named: Mapping[str, Sequence[str] | None], seed: int
) -> dict[str, str]:
    """The split of each subject.

    Args:
        named: The subjects of each split in `SHARES`, or None to draw them at random. The rest train.
    """
    spellings: dict[str, str] = {}
    for subject in sorted(subjects):
        if (other := spellings.setdefault(subject.casefold(), subject)) != subject:
            raise ValueError(f"the subjects {other!r} and {subject!r} may be one: spell them alike, or apart")
    splits: dict[str, str] = {}
    for split in SHARES:
        for subject in named[split] or ():
            if subject not in subjects or splits.setdefault(subject, split) != split:
                known = ", ".join(sorted(subjects))
                raise ValueError(f"{split} cannot have {subject!r}: name each at most once, from {known}")
    rest = sorted(subjects - set(splits), key=lambda subject: digest(seed, subject))
    for split, share in SHARES.items():
        if named[split] is None:
            for _ in range(min(max(round(share * len(subjects)), 1), len(rest) - 1)):
                splits[rest.pop()] = split
    return splits | dict.fromkeys(rest, "train")
