"""Examples for the network: random characters over simulated echoes, and where they lie."""

import string
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int8
from scipy import ndimage

from usjax.tracking.lettering import CELL, CHANNELS, features, roughness
from usjax.tracking.screens import Mask, ReducedClip, dilated, pooled
from usjax.training.lettering.backgrounds import FRAMES, SIDE, Generator, background
from usjax.training.lettering.copies import Frames, degraded, resized
from usjax.training.lettering.inscriptions import Ink, Inscription

FONTS = (
    *("DejaVuSans", "DejaVuSans-Bold", "DejaVuSans-Oblique", "DejaVuSansMono", "DejaVuSansMono-Bold"),
    *("DejaVuSerif", "DejaVuSerif-BoldItalic", "cmss10", "cmr10", "cmtt10"),
)
BOLD_FONTS = tuple(font for font in FONTS if "Bold" in font)
CHARACTERS = (string.ascii_uppercase, string.ascii_uppercase, string.ascii_lowercase, string.digits + "/:.-")
SCRIPTS = (0x3B1, 0x410, 0x5D0, 0x628)
"""The first of a run of Greek, Cyrillic, Hebrew and Arabic letters."""
LEAST_CONTRAST, LEAST_CONTRAST_TO_SPECKLE = 4, 0.8
"""In grey levels, and in standard deviations of the speckle. Fainter text is illegible, and is not scored."""
LEAST_CORRELATION = 0.3
"""The `texture` network scores it still, if its strokes have this correlation with a lack of speckle."""
MATCHED_SHARE = 0.35
"""Of the `texture` network's words, those that are as bright as the echoes behind them. Most are bold."""
MOVING_SHARES = (0.1, 0.16)
"""The chance that ordinary words move along each axis, and that bold matched ones do."""
LENGTHS = {
    "contrast": (2, 3, 3, 4, 6, 6, 8, 8, 12, FRAMES),
    "texture": (2, 3, 3, 4, 6, 8, 8, 12, 12, FRAMES, FRAMES),
}
"""The frames in each network's clips."""


class Scene(NamedTuple):
    """The network's input, the cells that lie on words, and how much each cell counts in the loss."""

    features: Int8[np.ndarray, "*batch row column channel"]
    words: Bool[np.ndarray, "*batch cell_row cell_column"]
    weights: Float[np.ndarray, "*batch cell_row cell_column"]


def scene(heart: Frames, rng: Generator, network: str = "contrast") -> Scene:
    frames, by_texture = background(heart, int(rng.choice(LENGTHS[network])), rng), network == "texture"
    if rng.random() < 0.1:  # A viewer draws on frames that the scanner has compressed.
        frames = degraded(frames, rng)[0]
    count = rng.choice([0, 1, 1, 2, 2, 3, 4])
    written = [_write(frames, rng, by_texture and rng.random() < MATCHED_SHARE) for _ in range(count)]
    if rng.random() < 0.2:  # The text is resized with the echoes.
        side = int(rng.integers(SIDE // 2, SIDE))
        frames = resized(resized(frames, (side, side)), (SIDE, SIDE))
    frames = degraded(frames, rng)[0].copy()
    weights, near = np.zeros((SIDE // CELL, SIDE // CELL), np.float32), np.zeros((SIDE // CELL,) * 2, bool)
    for words, shown, cells, stands_out in written:
        near |= dilated(cells, 3)
        if stands_out or (by_texture and _shows_as_smooth(words, frames[shown])):
            # A lone small letter must not be lost among the cells of large words.
            weights = np.maximum(weights, cells * np.clip(8 / np.sqrt(cells.sum() + 1), 0.6, 3))
    if rng.random() < 0.7:  # Most screens are white somewhere, which sets the scale of grey.
        frames[:, 0, 0] = 255
    seen = features(ReducedClip(frames, SIDE)).take(CHANNELS[network], -1)
    return Scene(seen, weights > 0, np.where(weights > 0, weights, ~near))


def _write(frames: Frames, rng: Generator, matched: bool) -> tuple[Inscription, slice, Mask, bool]:
    """Burn in random words. Gives them, their frames, their box's cells, and whether their level shows."""
    words = _words(rng, thick=matched and rng.random() < 0.8)
    if matched:  # On black, such ink would leave no trace.
        speckled = pooled(roughness(frames[0].astype(np.float32)), 16).ravel() > 1.5
        tile = rng.choice(np.flatnonzero(speckled) if speckled.any() else len(speckled))
        row, column = np.clip(16 * (np.divmod(tile, SIDE // 16) + rng.random(2)), 8, SIDE - 8)
        words = words._replace(place=(column, row))
    column, row = np.array(words.place, int)
    close = frames[:, row - 8 : row + 8, column - 8 : column + 8].mean()
    close += rng.uniform(-90, 90) * (rng.random() < 0.75)  # Or only its stillness shows it.
    level = rng.choice([255, int(rng.integers(256)), float(np.clip(close, 0, 255))], p=[0.25, 0.4, 0.35])
    ink = Ink(level, 1 if rng.random() < 0.6 else np.exp(rng.uniform(np.log(0.08), np.log(0.8))))
    if matched:
        levels = words.levels_behind(frames)
        opacity = rng.choice([1, rng.uniform(0.3, 0.95)])
        ink = Ink(levels if rng.random() < 0.6 else levels[row, column], opacity)
    elif rng.random() < 0.12:
        behind = rng.choice([0, int(rng.integers(256))])
        ink = ink._replace(backing="box" if rng.random() < 0.5 else "outline", backing_level=behind)
    first, length = rng.integers(len(frames)), rng.choice([1, 1, int(rng.integers(1, len(frames)))])
    span = slice(first, first + length) if rng.random() < (0.2 if matched else 0.35) else slice(None)
    shown = frames[span]
    box = words.cover((SIDE, SIDE), words.size // 12, box=True, frames=len(shown))
    picture = (shown[:1] if any(words.speed) else shown).mean(axis=0, dtype=np.float32)
    speckle = np.abs(picture - ndimage.uniform_filter(picture, words.size // 4 * 2 + 3))[box > 0]
    least = max(LEAST_CONTRAST, LEAST_CONTRAST_TO_SPECKLE * 1.25 * speckle.mean())
    stands_out = words.burn(shown, ink) > float(least) and np.ndim(ink.level) == 0
    return words, span, pooled(box, CELL) > 0.2, stands_out


def _shows_as_smooth(words: Inscription, frames: Frames) -> bool:
    """Whether the letters can be made out as a dip in the frames' roughness, or in their change."""
    levels = frames[: 1 if any(words.speed) else None].astype(np.float32)
    cover, box = words.cover((SIDE, SIDE)), words.cover((SIDE, SIDE), 1 + words.size // 8, box=True) > 0
    for variation in np.mean(list(map(roughness, levels)), axis=0), levels.std(axis=0):
        seen = ndimage.gaussian_filter(np.log(variation + 1), words.size / 25)
        dip = (ndimage.uniform_filter(seen, 2 * words.size // 3 + 3) - seen)[box]
        covariance = np.mean(dip * (cover[box] - cover[box].mean()))
        if covariance > LEAST_CORRELATION * max(dip.std(), 0.17) * cover[box].std():
            return True
    return False


def _words(rng: Generator, thick: bool) -> Inscription:
    # The smallest are those of a large screen, at the working size.
    sizes = rng.choice([(3, 7), (7, 12), (12, 50), (50, 130)], p=[0.07, 0.36, 0.48, 0.09])
    sizes = (10, 90) if thick else sizes
    size = round(np.exp(rng.uniform(*np.log(sizes))))
    letters, font = list(rng.choice(CHARACTERS)), str(rng.choice(BOLD_FONTS if thick else FONTS))
    if rng.random() < 0.15:
        letters, font = list(map(chr, rng.choice(SCRIPTS) + np.arange(19))), FONTS[int(thick)]
    lines = [rng.choice(letters, rng.integers(1, 7)) for _ in range(rng.integers(1, 3 + (size < 14)))]
    text = ("\n" if size < 30 and rng.random() < 0.15 else " ").join(map("".join, lines))
    down, across = rng.integers(-6, 7, 2) * (rng.random(2) < MOVING_SHARES[thick])
    return Inscription(
        text=text[: 1 if rng.random() < 0.06 else 2 + 300 // size],
        font=font,
        size=size,
        place=(rng.uniform(8, SIDE - 8), rng.uniform(8, SIDE - 8)),
        angle=rng.choice([0, 90, 270, rng.uniform(0, 360)], p=[0.6, 0.1, 0.1, 0.2]),
        speed=(across, down),
        smooth=size < 8 or rng.random() < 0.85,
    )
