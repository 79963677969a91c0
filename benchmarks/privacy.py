"""Invented names burned into cines, and whether Tesseract can read them in the pictures of `usjax track`.

    python -m benchmarks.privacy [--seeds 7000 7200] [--pictures DIR]

It needs the `tesseract` program and the sample cines. Seeds below 7000 were in view during tuning.
"""

import argparse
import difflib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

import usjax
from benchmarks.harness import report
from benchmarks.screens import OUTLINES, sample_clip, simulated_clip
from usjax.plots.overlays import Screen
from usjax.training.lettering.copies import degraded, resized
from usjax.training.lettering.inscriptions import Ink, Inscription

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
STYLES = (
    *("opaque", "translucent", "faint", "backed", "turned"),
    *("short", "tiny", "watermark", "brief", "moving"),
)
OPACITIES = {"translucent": (0.4, 0.8), "faint": (0.15, 0.4), "watermark": (0.15, 0.4)}
SIZES = {"tiny": (0.003, 0.015), "watermark": (0.1, 0.2)}
"""As shares of the rows, but never below 8 pixels."""
LEGIBLE = 4
"""Letters of the name in a row, or all of a shorter one."""


class Trial(NamedTuple):
    """A clip with a name in it, a frame that shows the name, the heart clear of it, and how it was made."""

    frames: np.ndarray
    first: int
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

    parts = [
        "".join(rng.choice(list("BDFGHKLMNPRSTVZ")) + rng.choice(list("AEOU")) for _ in range(n))
        for n in (3, 2)
    ]
    style = STYLES[seed % len(STYLES)]
    name = " ".join(parts) if rng.random() < 0.7 else " ".join(parts).title()
    name = name[: rng.integers(1, 4)] if style == "short" else name
    size = max(8, round(rows * np.exp(rng.uniform(*np.log(SIZES.get(style, (0.015, 0.1)))))))
    places = np.argwhere(clip.scan if rng.random() < 0.85 else ~clip.scan)
    place = tuple(places[rng.integers(len(places))][::-1] * rows / len(clip.scan))
    angle = rng.choice([90, 270, rng.uniform(0, 360)]) if style == "turned" else 0
    angle = rng.choice([0, 30, 45]) if style == "watermark" else angle
    speed = rng.permutation([rng.choice([-5, -2, 1, 3]), 0]) * (style == "moving")
    words = Inscription(name, str(rng.choice(FONTS)), size, place, angle, tuple(speed), rng.random() < 0.8)
    level = int(rng.choice([255, rng.integers(256), rng.integers(256)]))
    first = rng.integers(count)
    marked = slice(first, first + rng.choice([1, 1 + count // 4])) if style == "brief" else slice(0, None)
    backing = rng.choice(["outline", "box"]) if style == "backed" else None
    ink = Ink(level, rng.uniform(*OPACITIES.get(style, (1, 1))), backing, 0 if level > 80 else 220)
    words.burn(frames[marked], ink)
    frames, losses = degraded(frames, rng)
    description = f"{source[:9]} {count}x{rows} {style} ink {level} size {size} {losses}"
    heart = resized(clip.heart, shape) & (words.cover(shape, size // 2, box=True, frames=count) == 0)
    return Trial(frames, marked.start, words, heart, style, description)


def views(each: Trial, frames: np.ndarray) -> list[Image.Image]:
    """The name set upright, enlarged and stretched: in a frame that has it, the mean and the deviation."""
    words, shape = each.words, frames.shape[1:]
    upright = words._replace(angle=0, place=(shape[1] / 2, shape[0] / 2))
    box = Image.fromarray(upright.cover(shape, words.size // 4 + 2, box=True) > 0).getbbox()
    shift = np.subtract(upright.place, words.place).round().tolist()
    pictures = []
    for picture in frames[each.first], frames.mean(axis=0), frames.std(axis=0):
        page = Image.fromarray(picture.astype(np.uint8))
        crop = page.rotate(-words.angle, Image.Resampling.BICUBIC, center=words.place, translate=shift).crop(
            box
        )
        size = (max(1, 56 * crop.width // crop.height), 56)
        pictures.append(ImageOps.autocontrast(crop).resize(size, Image.Resampling.BICUBIC))
    return pictures


def is_legible(name: str, pictures: list[Image.Image]) -> bool:
    first, *rest = [*pictures, *map(ImageOps.invert, pictures)]
    with tempfile.TemporaryDirectory() as folder:
        first.save(file := Path(folder, "pages.tif"), save_all=True, append_images=rest)
        command = ["tesseract", str(file), "-", "--psm", "7", "-c", "tessedit_do_invert=0"]
        threads = {"OMP_THREAD_LIMIT": "1"}
        text = subprocess.run(
            command, capture_output=True, text=True, check=True, env=os.environ | threads
        ).stdout
    read, written = (re.sub("[^A-Z\n]", "", each.upper()) for each in (text, name))
    if len(written) < LEGIBLE:
        return written in read.split()
    return difflib.SequenceMatcher(None, read, written, autojunk=False).find_longest_match().size >= LEGIBLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(7000, 7200))
    parser.add_argument(
        "--pictures", type=Path, help="a folder for the views of names that are not wholly hidden"
    )
    options, results = parser.parse_args(), {}
    for seed in range(*options.seeds):
        each = trial(seed)
        shown = usjax.Cine(each.frames, rf=False).showable
        screen = Screen(usjax.tracking.as_bmode(each.frames, rf=False), shown)
        drawn = np.stack(list(screen.pictures(shown.shape)))
        before = is_legible(each.words.text, views(each, each.frames))
        left = shown[each.words.cover(shown.shape, frames=len(drawn)) > 0.2].mean()
        after = left > 0 and is_legible(each.words.text, views(each, drawn))
        if after or left > 0.2:
            print(f"{seed}: {left:.0%} shown, legible: {before} -> {bool(after)}: {each.description}")
            for index, view in enumerate(views(each, drawn) if options.pictures else []):
                view.save(options.pictures / f"{seed}-{index}.png")
        for group in each.style, "all":
            results.setdefault(group, []).append(
                (before, after, left > 0.2, before and left > 0.2, shown[each.heart].mean())
            )
    rows = [
        [group, len(table), *np.sum(table, axis=0)[:4].astype(int), np.median(table, axis=0)[4]]
        for group, table in sorted(results.items())
    ]
    header = [
        "Style",
        "Names",
        "Legible unmasked",
        "Legible",
        "Over 20% of the ink shown",
        "Of those, legible unmasked",
        "Median heart shown",
    ]
    report("Burned-in names", header, rows)


if __name__ == "__main__":
    main()
