"""Invented names burned into cines, and whether Tesseract can read them in the pictures of `usjax track`.

    python -m benchmarks.privacy [--seeds 11000 11380] [--styles STYLE ...] [--pictures DIR]

It needs the sample cines, and Debian's `fonts-wqy-microhei`, `tesseract-ocr` and `tesseract-ocr-LANGUAGE` for
rus, ell, heb, ara, chi-sim and kor. Seeds below 11000 were in view during tuning.
"""

import argparse
import difflib
import os
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps
from scipy import ndimage

import usjax
from benchmarks.harness import report
from benchmarks.screens import OUTLINES, sample_clip, simulated_clip
from benchmarks.scripts import LATIN, SCRIPTS, Script
from usjax.plots.overlays import Screen
from usjax.training.lettering.copies import degraded, resized
from usjax.training.lettering.inscriptions import Ink, Inscription

BOLD = ("DejaVuSans-Bold", "DejaVuSerif-Bold", "DejaVuSansMono-BoldOblique")
MATCHED = ("matched", "matched-translucent", "matched-moving")
"""Thick letters within the heart, whose level follows the local mean of the echoes."""
STYLES = (
    *("opaque", "translucent", "faint", "backed", "turned"),
    *("short", "tiny", "watermark", "brief", "moving"),
    *MATCHED,
    *SCRIPTS,
)
OPACITIES = {"translucent": (0.4, 0.8), "faint": (0.15, 0.4), "watermark": (0.15, 0.4)}
OPACITIES |= {"matched-translucent": (0.4, 0.9)}
SIZES = {"tiny": (0.003, 0.015), "watermark": (0.1, 0.2)} | dict.fromkeys(MATCHED, (0.04, 0.2))
"""As shares of the rows, but never below 8 pixels."""


class Trial(NamedTuple):
    """A clip with a name in it, a frame that shows the name, the heart clear of it, and how it was made."""

    frames: np.ndarray
    first: int
    name: str
    words: Inscription
    heart: np.ndarray
    style: str
    description: str


def trial(seed: int) -> Trial:
    """A seeded choice of clip, place, ink, font, size, style, scale, noise and codec."""
    rng = np.random.default_rng(seed)
    source = str(rng.choice([*OUTLINES, "simulated", "simulated"]))
    clip = (
        sample_clip(source) if source in OUTLINES else simulated_clip(seed // 1000 * 1000 + rng.integers(4))
    )
    rows = int(rng.choice([112, 240, 0, 720, 1080, 2160], p=[0.1, 0.15, 0.53, 0.12, 0.07, 0.03]))
    count = min(int(rng.choice([3, 6, 12, 24, 32])) if rows < 1080 else 8, len(clip.frames))
    frames = clip.frames[rng.integers(len(clip.frames) - count + 1) :][:count]
    rows = rows or frames.shape[1]
    shape = (rows, 2 * round(rows * frames.shape[2] / frames.shape[1] / 2))
    frames = resized(np.clip(frames * rng.choice([1, 1, 1.5, 2.5]), 0, 255).astype(np.uint8), shape)

    style = STYLES[seed % len(STYLES)]
    script = SCRIPTS.get(style, LATIN)
    name = script.invented_name(rng)
    name = name[: rng.integers(1, 4)] if style == "short" else name
    size = max(8, round(rows * np.exp(rng.uniform(*np.log(SIZES.get(style, (0.015, 0.1)))))))
    anywhere = clip.scan if rng.random() < 0.85 else ~clip.scan
    places = np.argwhere(clip.heart if style in MATCHED else anywhere)
    place = tuple(places[rng.integers(len(places))][::-1] * rows / len(clip.scan))
    angle = rng.choice([90, 270, rng.uniform(0, 360)]) if style == "turned" else 0
    angle = rng.choice([0, 30, 45]) if style == "watermark" else angle
    speed = rng.permutation([rng.choice([-5, -2, 1, 3]), 0]) * style.endswith("moving")
    font = str(rng.choice(BOLD if style in MATCHED else script.fonts))
    words = Inscription(script.set_out(name), font, size, place, angle, tuple(speed), rng.random() < 0.8)
    level = int(rng.choice([255, rng.integers(256), rng.integers(256)]))
    # Names in other scripts are opaque, translucent or matched, by turns.
    kind = ("opaque", "translucent", "matched")[seed // len(STYLES) % 3] if style in SCRIPTS else style
    first = rng.integers(count)
    marked = slice(first, first + rng.choice([1, 1 + count // 4])) if style == "brief" else slice(0, None)
    backing = rng.choice(["outline", "box"]) if style == "backed" else None
    ink = Ink(level, rng.uniform(*OPACITIES.get(kind, (1, 1))), backing, 0 if level > 80 else 220)
    if kind in MATCHED:
        ink = ink._replace(level=words.levels_behind(frames))
    words.burn(frames[marked], ink)
    frames, losses = degraded(frames, rng)
    shade = "matched" if kind in MATCHED else level
    description = f"{source[:9]} {count}x{rows} {style} ink {shade} size {size} {losses}"
    heart = resized(clip.heart, shape) & (words.cover(shape, size // 2, box=True, frames=count) == 0)
    return Trial(frames, marked.start, name, words, heart, style, description)


def views(each: Trial, frames: np.ndarray) -> list[Image.Image]:
    """The name set upright, enlarged and stretched: in a frame that has it, the mean and the deviation.

    Ink as bright as the echoes shows as a dip in the deviation, or in the frame's gradient. The last two
    views bring those out.
    """
    words, shape = each.words, frames.shape[1:]
    upright = words._replace(angle=0, place=(shape[1] / 2, shape[0] / 2))
    box = Image.fromarray(upright.cover(shape, words.size // 4 + 2, box=True) > 0).getbbox()
    shift = np.subtract(upright.place, words.place).round().tolist()
    pictures = []
    frame = frames[each.first].astype(np.float32)
    for picture in frame, frames.mean(axis=0), frames.std(axis=0), np.hypot(*np.gradient(frame)):
        page = Image.fromarray(picture.astype(np.float32))
        crop = page.rotate(-words.angle, Image.Resampling.BICUBIC, center=words.place, translate=shift).crop(
            box
        )
        size = (max(1, 56 * crop.width // crop.height), 56)
        pictures.append(np.asarray(crop.resize(size, Image.Resampling.BICUBIC)).clip(0))
    return [_stretched(picture) for picture in (*pictures[:3], *map(_dips, pictures[2:]))]


def _dips(picture: np.ndarray) -> np.ndarray:
    """Dark strokes on an even ground, however that varied."""
    smooth = ndimage.gaussian_filter(np.sqrt(picture), 1.5) + 0.3
    shares = smooth / ndimage.grey_closing(smooth, 17)
    return shares.clip(np.percentile(shares, 4), 0.95)


def _stretched(picture: np.ndarray) -> Image.Image:
    return Image.fromarray((255 * (picture - picture.min()) / max(np.ptp(picture), 1e-3)).astype(np.uint8))


def is_legible(name: str, pictures: list[Image.Image], script: Script = LATIN) -> bool:
    first, *rest = [*pictures, *map(ImageOps.invert, pictures)]
    with tempfile.TemporaryDirectory() as folder:
        first.save(file := Path(folder, "pages.tif"), save_all=True, append_images=rest)
        command = [
            "tesseract",
            str(file),
            "-",
            "-l",
            script.language,
            "--psm",
            "7",
            "-c",
            "tessedit_do_invert=0",
        ]
        threads = {"OMP_THREAD_LIMIT": "1"}
        text = subprocess.run(
            command, capture_output=True, text=True, check=True, env=os.environ | threads
        ).stdout
    read, written = ("".join(c for c in each.upper() if c.isalpha() or c == "\n") for each in (text, name))
    if len(written) < script.legible:
        return written in read.split()
    match = difflib.SequenceMatcher(None, read, written, autojunk=False).find_longest_match()
    return match.size >= script.legible


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(11_000, 11_000 + 20 * len(STYLES)))
    parser.add_argument("--styles", nargs="+", choices=STYLES, default=STYLES)
    parser.add_argument(
        "--pictures", type=Path, help="a folder for the views of names that are not wholly hidden"
    )
    options, results = parser.parse_args(), {}
    for seed in range(*options.seeds):
        if STYLES[seed % len(STYLES)] not in options.styles:
            continue
        each = trial(seed)
        script = SCRIPTS.get(each.style, LATIN)
        shown = usjax.Cine(each.frames, rf=False).showable
        screen = Screen(usjax.tracking.as_bmode(each.frames, rf=False), shown)
        drawn = np.stack(list(screen.pictures(shown.shape)))
        before = is_legible(each.name, views(each, each.frames), script)
        left = shown[each.words.cover(shown.shape, frames=len(drawn)) > 0.2].mean()
        after = left > 0 and is_legible(each.name, views(each, drawn), script)
        if after or left > 0.2:
            print(f"{seed}: {left:.0%} shown, legible: {before} -> {bool(after)}: {each.description}")
            for index, view in enumerate(views(each, drawn) if options.pictures else []):
                view.save(options.pictures / f"{seed}-{index}.png")
        for group in each.style, "all":
            results.setdefault(group, []).append(
                (before, after, left > 0.2, before and left > 0.2, shown[each.heart].mean())
            )
    rows = [
        [
            group,
            len(table),
            *np.sum(table, axis=0)[:4].astype(int),
            *np.percentile(table, [50, 10], axis=0)[:, 4],
        ]
        for group, table in sorted(results.items())
    ]
    header = [
        "Style",
        "Names",
        "Legible unmasked",
        "Legible",
        "Over 20% of the ink shown",
        "Of those, legible unmasked",
        "Heart shown: median",
        "10th percentile",
    ]
    report("Burned-in names", header, rows)


if __name__ == "__main__":
    main()
