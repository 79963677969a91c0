"""Invented names burned into cines, and whether Tesseract can read them in what a picture may show.

    python -m benchmarks.privacy [--seeds 2000 2200] [--pictures DIR]

It needs the `tesseract` program and the sample cines. Seeds below 2000 were in view during tuning.
"""

import argparse
import difflib
import os
import re
import subprocess
import tempfile
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

import usjax
from benchmarks.harness import report
from benchmarks.screens import OUTLINES, compressed, noisy, resized, sample_clip, simulated_clip

FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "STIXGeneral")
STYLES = ("opaque", "opaque", "opaque", "opaque", "translucent", "outlined", "brief")
CODECS = {"none": (0, 1), "jpeg": (40, 95), "libx264": (16, 33), "mpeg4": (2, 9)}
LEGIBLE = 4
"""Letters of the name in a row."""


class Trial(NamedTuple):
    """A clip with a name in it, the pixels of its ink and of the heart, and how it was made."""

    frames: np.ndarray
    name: str
    ink: np.ndarray
    heart: np.ndarray
    style: str
    description: str


def trial(seed: int) -> Trial:
    """A seeded choice of clip, place, ink, font, size, style, scale, noise and codec."""
    rng = np.random.default_rng(seed)
    source = str(rng.choice([*OUTLINES, "simulated", "simulated"]))
    clip = sample_clip(source) if source in OUTLINES else simulated_clip(seed // 1000 * 1000 + seed % 4)
    rows = int(rng.choice([112, 240, 0, 720, 1080, 2160], p=[0.1, 0.15, 0.53, 0.12, 0.07, 0.03]))
    count = min(int(rng.choice([6, 12, 24, 32])) if rows < 1080 else 8, len(clip.frames))
    frames = clip.frames[rng.integers(len(clip.frames) - count + 1) :][:count]
    rows = rows or frames.shape[1]
    shape = (rows, 2 * round(rows * frames.shape[2] / frames.shape[1] / 2))
    frames = resized(np.clip(frames * rng.choice([1, 1, 1.5, 2.5]), 0, 255).astype(np.uint8), shape)

    words = [
        "".join(rng.choice(list("BDFGHKLMNPRSTVZ")) + rng.choice(list("AEOU")) for _ in range(n))
        for n in (3, 2)
    ]
    name = " ".join(words) if rng.random() < 0.7 else " ".join(words).title()
    size = max(8, round(rows * np.exp(rng.uniform(np.log(0.015), np.log(0.1)))))
    font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{rng.choice(FONTS)}.ttf"), size)
    places = np.argwhere(clip.scan if rng.random() < 0.85 else ~clip.scan)
    place = tuple(places[rng.integers(len(places))][::-1] * rows / len(clip.scan))
    style, level = str(rng.choice(STYLES)), int(rng.choice([255, rng.integers(256), rng.integers(256)]))

    def cover(stroke: int) -> np.ndarray:
        page = Image.new("L", shape[::-1])
        ImageDraw.Draw(page).text(place, name, 255, font, "mm", stroke_width=stroke)
        return np.asarray(page, np.float32) / 255

    letters = cover(0) * (rng.uniform(0.4, 0.8) if style == "translucent" else 1)
    ground = 1 - cover(1 + size // 16) if style == "outlined" else 1
    for index in range(1 + count // 4 if style == "brief" else count):
        frames[index] = np.rint(frames[index] * ground * (1 - letters) + level * letters)
    noise, codec = int(rng.choice([0, 0, 0, 3])), str(rng.choice(list(CODECS)))
    frames, quality = noisy(frames, noise, rng) if noise else frames, int(rng.integers(*CODECS[codec]))
    frames = frames if codec == "none" else compressed(frames, codec, quality)
    description = (
        f"{source[:9]} {count}x{rows} {style} ink {level} size {size} noise {noise} {codec} {quality}"
    )
    return Trial(frames, name, letters > 0.2, resized(clip.heart, shape), style, description)


def views(each: Trial, shown: np.ndarray) -> list[Image.Image]:
    """The name's surroundings, enlarged and stretched: the first frame, the mean and the deviation."""
    (top, left), (bottom, right) = (ends(np.argwhere(each.ink), axis=0) for ends in (np.min, np.max))
    margin = (bottom - top) // 3 + 2
    box = np.s_[max(top - margin, 0) : bottom + margin, max(left - margin, 0) : right + margin]
    crops = each.frames[:, *box] * shown[box]
    pictures = (
        Image.fromarray(crop.astype(np.uint8)) for crop in (crops[0], crops.mean(axis=0), crops.std(axis=0))
    )
    size = (max(1, 56 * crops.shape[2] // crops.shape[1]), 56)
    return [ImageOps.autocontrast(picture).resize(size, Image.Resampling.BICUBIC) for picture in pictures]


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
    return difflib.SequenceMatcher(None, read, written, autojunk=False).find_longest_match().size >= LEGIBLE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs=2, default=(2000, 2200))
    parser.add_argument(
        "--pictures", type=Path, help="a folder for the views of names that are not wholly hidden"
    )
    options, results = parser.parse_args(), {}
    for seed in range(*options.seeds):
        each = trial(seed)
        shown = usjax.tracking.find_showable(each.frames, rf=False)
        before = is_legible(each.name, views(each, np.ones_like(shown)))
        left = shown[each.ink].mean()
        after = left > 0 and is_legible(each.name, views(each, shown))
        if after or left > 0.2:
            print(f"{seed}: {left:.0%} shown, legible: {bool(after)}: {each.description}")
            for index, view in enumerate(views(each, shown) if options.pictures else []):
                view.save(options.pictures / f"{seed}-{index}.png")
        for group in each.style, "all":
            results.setdefault(group, []).append((before, after, left > 0.2, shown[each.heart].mean()))
    rows = [
        [group, len(table), *np.sum(table, axis=0)[:3].astype(int), np.median(table, axis=0)[3]]
        for group, table in sorted(results.items())
    ]
    header = [
        "Style",
        "Names",
        "Legible unmasked",
        "Legible",
        "Over 20% of the ink shown",
        "Median heart shown",
    ]
    report("Burned-in names", header, rows)


if __name__ == "__main__":
    main()
