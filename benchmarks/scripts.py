"""Invented names in several writing systems, with the fonts that draw them and the readers that read them."""

import unicodedata
from typing import NamedTuple

import numpy as np

_ALPHABETIC = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
_SANS, _EAST_ASIAN = _ALPHABETIC[:2], ("wqy-microhei.ttc",)


class Script(NamedTuple):
    """A writing system.

    Attributes:
        language: Tesseract's name for its reader.
        syllable: The letters to choose from, for each place in a syllable.
        legible: So many letters of a name in a row count as reading it.
    """

    language: str
    syllable: tuple[str, ...]
    fonts: tuple[str, ...] = _ALPHABETIC
    legible: int = 4

    def invented_name(self, rng: np.random.Generator) -> str:
        words = ("".join(rng.choice(list(letters)) for letters in self.syllable * count) for count in (3, 2))
        name = " ".join(words)
        return name if rng.random() < 0.7 else name.title()

    def set_out(self, name: str) -> str:
        """The glyphs from left to right, since Pillow's basic layout neither reorders nor joins them."""
        if self.language == "ara":
            name = " ".join(map(_joined, name.split()))
        return name[::-1] if self.language in ("ara", "heb") else name


def _joined(word: str) -> str:
    """Arabic letters that all join on both sides, in their contextual forms."""
    forms = ["INITIAL", *["MEDIAL"] * (len(word) - 2), "FINAL"]
    names = (f"{unicodedata.name(letter)} {form} FORM" for letter, form in zip(word, forms, strict=True))
    return "".join(map(unicodedata.lookup, names))


LATIN = Script("eng", ("BDFGHKLMNPRSTVZ", "AEOU"))
SCRIPTS = {
    "cyrillic": Script("rus", ("БВГДЖЗКЛМНПРСТФЧШ", "АЕИОУЯ")),
    "greek": Script("ell", ("ΒΓΔΘΚΛΜΝΞΠΡΣΤΦΧ", "ΑΕΗΙΟΩ")),
    "hebrew": Script("heb", ("בגדזחטלסקרשת", "אהוי"), _SANS),
    "arabic": Script("ara", ("بتجحسشصعفقك", "لمني"), _SANS),
    "chinese": Script("chi_sim", ("王李张刘陈杨黄赵周吴伟芳娜敏静丽强磊军洋勇艳杰涛明超",), _EAST_ASIAN, 2),
    "korean": Script("kor", ("김이박최정강조윤장임민서준현지우영수은하도연",), _EAST_ASIAN, 2),
}
