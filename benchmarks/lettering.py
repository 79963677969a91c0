"""Train the network that finds text among echoes, and replace `usjax/weights/lettering.npz`.

    python -m benchmarks.lettering

It sees simulated hearts, simulated speckle and random characters only. `benchmarks.privacy` tests it on other
hearts, on real cines, and in fonts of another family too.
"""

import string

import jax
import jax.numpy as jnp
import numpy as np
import optax
from PIL import Image, ImageDraw
from scipy import ndimage

import usjax
from benchmarks.names import Inscription, degraded
from benchmarks.screens import resized
from usjax._core.shipped import WEIGHTS
from usjax.tracking import lettering
from usjax.tracking.screens import ReducedClip, dilated, pooled

HEARTS, SCENES, STEPS, BATCH = 40, 2400, 12_000, 16
SIDE, CROP, WIDTH = 256, 64, 24
FONTS = ("DejaVuSans", "DejaVuSans-Bold", "DejaVuSansMono", "DejaVuSerif", "DejaVuSans-Oblique", "cmss10")
CHARACTERS = (string.ascii_uppercase, string.ascii_uppercase, string.ascii_lowercase, string.digits + "/:.-")
SCRIPTS = (0x3B1, 0x410, 0x5D0, 0x628)
"""The first of a run of Greek, Cyrillic, Hebrew and Arabic letters."""
VISIBLE = 4
"""Ink that changes the picture by fewer grey levels than this is not asked for."""


def heart(seed: int) -> np.ndarray:
    return usjax.simulation.random_heart(seed, frames=20, difficulty=seed % 4 / 3).frames


def phantom(rng: np.random.Generator) -> np.ndarray:
    """Uniform speckle that slides, often finer and sharper than a heart's."""
    noise, width = rng.standard_normal((2, SIDE + 120, SIDE + 120), np.float32), rng.uniform(0.7, 1.8)
    envelope = np.hypot(*ndimage.gaussian_filter(noise, (0, width, width * rng.uniform(1, 2.2))))
    tissue = rng.uniform(70, 140) + rng.uniform(50, 160) * np.log10(envelope / envelope.mean() + 1e-3)
    speed, frames = rng.uniform(-2.8, 2.8, 2) * rng.choice([0, 0.3, 1, 1], 2), []
    for index in range(20):
        (top, left), (down, across) = np.divmod(60 + index * speed, 1)
        part = tissue[int(top) :, int(left) :][: SIDE + 1, : SIDE + 1]
        part = part[:-1] + np.float32(down) * (part[1:] - part[:-1])
        frames.append(part[:, :-1] + np.float32(across) * (part[:, 1:] - part[:, :-1]))
    frames = np.stack(frames) + rng.uniform(0.5, 5) * rng.standard_normal((20, SIDE, SIDE), np.float32)
    rows, columns = np.indices((SIDE, SIDE))
    fan = np.abs(columns - SIDE / 2) < rng.uniform(20, SIDE) + rng.random() * rows
    return fan * np.clip(frames, 0, 255).astype(np.uint8)


def echoes(frames: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Part of a clip at another size and grey map, often with still tissue or colour Doppler."""
    count = int(rng.choice([2, 3, 4, 6, 6, 8, 12, 12, 20, 20]))
    frames = frames[rng.integers(len(frames) - count + 1) :][:count, :, :: rng.choice([1, -1])]
    frames = frames.swapaxes(1, 2) if rng.random() < 0.04 else frames[:, :: rng.choice([1, -1], p=[0.9, 0.1])]
    zoom = np.exp(rng.uniform(np.log(0.6), np.log(2.2)) + rng.normal(0, 0.1, 2))
    if frames.shape[1:] == (SIDE, SIDE):  # A phantom has its grain already.
        zoom = np.ones(2)
    elif rng.random() < 0.2:  # Small clips, side by side.
        frames, zoom = np.tile(frames, (1, 2, 2)), SIDE / 2 / np.array(frames.shape[1:])
    sides = np.minimum(SIDE / zoom, frames.shape[1:]).astype(int)
    top, left = (np.subtract(frames.shape[1:], sides) * rng.beta(2, 2, 2)).astype(int)
    frames = resized(frames[:, top : top + sides[0], left : left + sides[1]], (SIDE, SIDE)).astype(np.float32)

    def field(cells: int) -> np.ndarray:
        return resized(rng.random((1, cells, cells), np.float32), (SIDE, SIDE))[0]

    if rng.random() < 0.6:  # The chest wall, and reverberations.
        frames += np.clip(3 * field(4) - rng.uniform(0.5, 2), 0, rng.uniform(0.7, 1)) * (frames[0] - frames)
    if rng.random() < 0.3:  # A scanner's edge enhancement.
        frames += rng.uniform(0, 1.5) * (frames - ndimage.uniform_filter(frames, (1, 3, 3)))
    black, gain = rng.choice([0, rng.uniform(0, 90)]), np.exp(rng.uniform(-0.5, 0.9))
    frames = np.clip(gain * (frames - black), 0, 255)
    if rng.random() < 0.25:  # Colour Doppler: patches with sharp edges, mottled where the flow is turbulent.
        box, cells, grain = field(4) - 0.6, rng.integers(8, 50), rng.choice([20, 60, 120, 200])
        steady, share, (low, high) = field(cells), rng.random(), np.sort(rng.uniform(20, 230, 2))
        for frame in frames:
            jet = share * steady + (1 - share) * field(cells) + np.minimum(box, 0) > 0.55
            frame[jet] = low + (high - low) * field(grain)[jet]
    if rng.random() < 0.25:  # Its box, or a cursor.
        corners = rng.uniform(0, SIDE, rng.choice([4, 6, 8])).tolist()
        ImageDraw.Draw(lines := Image.new("1", (SIDE, SIDE))).polygon(
            corners, None, 1, int(rng.integers(1, 3))
        )
        frames[:, np.asarray(lines)] = rng.uniform(120, 255)
    return np.clip(frames, 0, 255).astype(np.uint8)


def scene(frames: np.ndarray, rng: np.random.Generator) -> list[tuple[np.ndarray, np.ndarray]]:
    """The network's input at each size, with labels: 1 on words of its size, 0 off them, NaN for either."""
    frames, boxes = echoes(frames, rng), []
    for _ in range(rng.integers(1, 7)):
        size = round(np.exp(rng.uniform(np.log(7), np.log(20 if rng.random() < 0.75 else 80))))
        size = rng.integers(4, 8) if rng.random() < 0.06 else size
        letters, font = list(rng.choice(CHARACTERS)), rng.choice(FONTS)
        if rng.random() < 0.15:
            letters, font = list(map(chr, rng.choice(SCRIPTS) + np.arange(19))), FONTS[0]
        lines = [
            "".join(rng.choice(letters, rng.integers(1, 7))) for _ in range(rng.integers(1, 3 + (size < 20)))
        ]
        text = ("\n" if rng.random() < 0.15 else " ").join(lines)
        angle = rng.choice([0, 90, 270, rng.uniform(0, 360)], p=[0.55, 0.15, 0.15, 0.15])
        words = Inscription(text, font, int(size), tuple(rng.uniform(10, SIDE - 10, 2)), angle)
        first, length = rng.integers(len(frames)), rng.choice([1, rng.integers(1, len(frames))])
        shown = frames[first : first + length] if rng.random() < 0.3 else frames
        level = rng.choice([255, rng.integers(256), rng.integers(256), rng.integers(128)])
        opacity = 1 if rng.random() < 0.6 else rng.uniform(0.12, 0.8)
        change = words.burn(shown, level, opacity, outlined=rng.random() < 0.06)
        boxes.append((words.cover((SIDE, SIDE), 1 + words.size // 12, box=True), size, change))
    if rng.random() < 0.2:  # Text that was resized with the echoes.
        frames = resized(resized(frames, (side := rng.integers(SIDE // 2, SIDE), side)), (SIDE, SIDE))
    examples = []
    for level, inputs in enumerate(lettering.features(ReducedClip(degraded(frames, rng)[0], SIDE))):
        wanted, either = np.zeros((2, *np.floor_divide(inputs.shape[:2], lettering.CELL)), bool)
        for box, size, change in boxes:
            cells, size = pooled(box, lettering.CELL * 2**level), size / 2**level
            if size >= 6 or not level:  # Smaller words are for a finer size, which hides less about them.
                either |= dilated(cells > 0.5, 3) if size > 26 else cells > 0
                wanted |= (cells > 0.25) & (change > VISIBLE and size <= 26 and (size >= 10 or not level))
        examples.append((inputs.astype(np.float16), np.where(wanted, 1, np.where(either, np.nan, 0))))
    return examples


def batch(scenes: list, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Crops, of which half lie about a word."""
    crops, cells = [], CROP // lettering.CELL
    for level in rng.choice(3, BATCH, p=[0.6, 0.27, 0.13]):
        inputs, labels = scenes[rng.integers(len(scenes))][level]
        words, last = np.argwhere(labels == 1), len(labels) - cells
        corner = rng.integers(last + 1, size=2)
        if len(words) and rng.random() < 0.5:
            corner = np.clip(words[rng.integers(len(words))] - rng.integers(cells, size=2), 0, last)
        (top, left), (row, column) = lettering.CELL * corner, corner
        crops.append((inputs[top:, left:][:CROP, :CROP], labels[row:, column:][:cells, :cells]))
    return tuple(np.stack(each) for each in zip(*crops, strict=True))


def first_weights(channels: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
    shapes = {"strokes": (16 * channels, 16), "letters": (16 * 16, WIDTH)}
    shapes |= {f"words_{index}": (9 * WIDTH, WIDTH) for index in range(len(lettering.DILATIONS))}
    weights = {name: rng.normal(0, shape[0] ** -0.5, shape) for name, shape in shapes.items()}
    weights |= {f"{name}_bias": np.zeros(shape[1]) for name, shape in shapes.items()}
    weights |= {"logit": rng.normal(0, 0.05, WIDTH), "logit_bias": np.array(-2.0)}
    return {name: each.astype(np.float32) for name, each in weights.items()}


def train(scenes: list, rng: np.random.Generator) -> dict[str, np.ndarray]:
    rate = optax.warmup_cosine_decay_schedule(0, 4e-3, 100, STEPS)
    optimizer = optax.chain(optax.clip_by_global_norm(1), optax.contrib.muon(rate, weight_decay=0.02))

    def loss(weights: dict, inputs: jax.Array, labels: jax.Array) -> jax.Array:
        logits = lettering.judge(weights, inputs.astype(jnp.float32))
        return (optax.sigmoid_binary_cross_entropy(logits, labels == 1) * ~jnp.isnan(labels)).mean()

    @jax.jit
    def step(weights: dict, state: optax.OptState, *examples: jax.Array) -> tuple:
        value, gradient = jax.value_and_grad(loss)(weights, *examples)
        updates, state = optimizer.update(gradient, state, weights)
        return optax.apply_updates(weights, updates), state, value

    weights, losses = first_weights(scenes[0][0][0].shape[-1], rng), []
    state = optimizer.init(weights)
    for index in range(1, STEPS + 1):
        weights, state, value = step(weights, state, *batch(scenes, rng))
        losses.append(float(value))
        if index % 500 == 0:
            print(f"Step {index}: loss {np.mean(losses[-500:]):.4f}", flush=True)
    return weights


def main() -> None:
    rng, hearts = np.random.default_rng(0), [heart(100 + index) for index in range(HEARTS)]
    scenes = [
        scene(phantom(rng) if rng.random() < 0.3 else hearts[index % HEARTS], rng) for index in range(SCENES)
    ]
    np.savez(WEIGHTS / "lettering.npz", **train(scenes, rng))


if __name__ == "__main__":
    main()
