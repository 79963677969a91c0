"""How much of the heart the sector keeps, and how much of its surround, at three sizes.

    python -m benchmarks.sector

The sample cines were in view while the method was written. The simulated hearts were not.
"""

import numpy as np

import usjax
from benchmarks.harness import report
from benchmarks.screens import OUTLINES, Clip, noisy, resized, sample_clip, simulated_clip

FRAMES = 12
GAIN, NOISE = 2.5, 4


def scores(clip: Clip, shape: tuple[int, int], rng: np.random.Generator) -> tuple[float, float]:
    """The least share of the heart kept and the most of the surround: as it is, with gain and with noise."""
    frames = resized(clip.frames[:: -(-len(clip.frames) // FRAMES)], shape)
    raised = np.clip(GAIN * np.arange(256), 0, 255).astype(np.uint8)[frames]
    sectors = [usjax.tracking.find_sector(each) for each in (frames, raised, noisy(frames, NOISE, rng))]
    heart, surround = resized(clip.heart, shape), ~resized(clip.scan, shape)
    return min(each[heart].mean() for each in sectors), max(each[surround].mean() for each in sectors)


def main() -> None:
    clips = {name: sample_clip(name) for name in OUTLINES}
    clips |= {f"Simulated heart {seed}": simulated_clip(seed) for seed in range(2000, 2004)}
    rng, table = np.random.default_rng(1000), []
    for name, clip in clips.items():
        rows, columns = clip.heart.shape
        shapes = (112, 112), (rows, columns), (2160, 2160 * columns // rows)
        table.append([name, *("{:.1%}, {:.1%}".format(*scores(clip, shape, rng)) for shape in shapes)])
    report("Heart kept, surround kept", ["Cine", "112 × 112", "Its own size", "2160 rows"], table)


if __name__ == "__main__":
    main()
