"""The whole job of `usjax track`: end-diastole from the images, and strain from three landmarks.

Needs the sample cines in `USJAX_SAMPLE_DATA`.
"""

import argparse
import dataclasses
import pickle
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from PIL import Image
from scipy import ndimage, spatial

import usjax
from benchmarks.harness import SAMPLE_DATA, report
from usjax.io.cines.cine import Cine
from usjax.plots.overlays import Screen
from usjax.simulation import Ventricle, random_heart, simulate_heart
from usjax.simulation.heart.cine import SimulatedHeart
from usjax.simulation.heart.hazy import hazy_heart
from usjax.tracking import as_bmode, find_beats, longitudinal_strain, resample_contour
from usjax.tracking.motion import Motion
from usjax.tracking.shortlist import Shortlist
from usjax.workflows import CineOptions, NodeOptions
from usjax.workflows.tracking import measure_motion, track
from usjax.workflows.walls import Wall, choose_wall

SEEDS = range(1500, 1530)
"""The constants were chosen on seeds below 1,500 and from 2,000, and with the sample cines in view."""
USUAL = "One beat, landmarks at end-diastole", "2.2 beats, landmarks at any phase"
DIFFICULTIES = (0, 0.5, 1)
# The frames in a beat, and those in which the mitral valve closes, read off the frames by a model.
LABELS = {
    "color3d_jpeg_baseline.dcm": (27, [21, 48, 74, 102]),
    "examples_ybr_color.dcm": (27, [21]),
    "apical_long_axis.mp4": (23, [0, 23, 46]),
    "US-PAL-8-10x-echo.dcm": (
        11,
        [2],
    ),  # Parasternal, with colour Doppler: the last frame before the outflow.
}
# In each cine's first end-diastole, read off it by a model.
LANDMARKS: dict[str, tuple[Literal["a4c", "a3c"], list[list[float]]]] = {
    "color3d_jpeg_baseline.dcm": ("a4c", [[278, 315], [272, 425], [118, 340]]),
    "apical_long_axis.mp4": ("a3c", [[490, 275], [440, 520], [110, 320]]),
}


def simulated(
    seed: int, cache: Path | None, change: Callable[[Ventricle, np.random.Generator], Ventricle] | None = None
) -> SimulatedHeart:
    """2.2 beats from a random phase, which hold one or two whole ones."""
    if cache and (kept := cache / f"{change.__name__ if change else 'h'}{seed}.pkl").exists():
        return pickle.loads(kept.read_bytes())
    rng = np.random.default_rng([seed, 2])
    start, drawn = rng.uniform(), random_heart(seed, frames=1, difficulty=DIFFICULTIES[seed % 3])
    ventricle = change(drawn.anatomy.ventricle, rng) if change else drawn.anatomy.ventricle
    frames = round(2.2 * beat_frames(drawn))
    heart = simulate_heart(seed, frames=frames, ventricle=ventricle, scanner=drawn.scanner, start=start)
    if cache:
        cache.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(heart))
    return heart


def hazy(seed: int) -> SimulatedHeart:
    frames = round(2.2 * beat_frames(hazy_heart(seed, frames=1)))
    return hazy_heart(seed, frames=frames, start=np.random.default_rng([seed, 2]).uniform())


def atrium_first(ventricle: Ventricle, rng: np.random.Generator) -> Ventricle:
    """As from the oesophagus: the valve lies 3.5 to 6 cm from the probe, and the apex points away."""
    tilt, valve = (
        ventricle.tilt + np.pi + rng.uniform(-0.3, 0.3),
        (ventricle.apex[0], rng.uniform(0.035, 0.06)),
    )
    apex = valve - ventricle.length * np.array([np.sin(tilt), np.cos(tilt)])
    return dataclasses.replace(ventricle, tilt=tilt, apex=tuple(apex))


def with_contrast(ventricle: Ventricle, rng: np.random.Generator) -> Ventricle:
    """Blood is 6 to 22 dB brighter than the wall."""
    return dataclasses.replace(ventricle, blood=rng.uniform(6, 22))


def turned_over(frames: np.ndarray) -> np.ndarray:
    """A real cine upside down, and cut to a fan that starts from what was its far side."""
    sector = usjax.tracking.find_sector(frames)
    (box,) = ndimage.find_objects(sector.astype(int))
    rows, columns = np.indices(sector[box].shape)
    fan = abs(columns - columns.mean()) < 0.9 * (rows + 0.05 * len(rows))
    return (frames * sector)[:, *box][:, ::-1] * fan


def true_ends(heart: SimulatedHeart) -> np.ndarray:
    return np.arange(5) * beat_frames(heart) - heart.times[0] * heart.scanner.frame_rate


def other_views(cache: Path | None) -> Iterator[list]:
    """The second and third rows play systole forwards and backwards, so that the rhythm tells nothing."""

    def mirrored(heart: SimulatedHeart) -> np.ndarray:
        first = round(true_ends(heart)[1])
        systole = heart.frames[first : first + round(0.38 * beat_frames(heart)) + 1]
        beat = 2 * len(systole) - 2
        frames = systole[abs(np.arange(2 * beat + 1) % beat - beat // 2)]
        return timing(find_beats(frames), beat * np.array([0.5, 1.5]), beat, len(frames))

    counts = []
    for seed in SEEDS:
        heart = simulated(seed, cache, atrium_first)
        plain = timing(find_beats(heart.frames), true_ends(heart), beat_frames(heart), len(heart.frames))
        counts.append([plain, mirrored(heart), mirrored(simulated(seed, cache))])
    labels = (
        "Atrium nearest the probe",
        "The same, filling in one stroke",
        "Apex nearest, filling in one stroke",
    )
    for label, row in zip(labels, np.sum(counts, axis=0), strict=True):
        yield [label, *row]


def beat_frames(heart: SimulatedHeart) -> float:
    return heart.anatomy.ventricle.period * heart.scanner.frame_rate


def timing(found: np.ndarray, truth: np.ndarray, beat: float, count: int) -> np.ndarray:
    """How many end-diastoles lie in `count` frames, how many are found, and how many found ones are false."""
    near = np.abs(np.subtract.outer(truth, found)) <= beat / 10
    inside = (truth > -0.5) & (truth < count - 0.5)
    return np.array([inside.sum(), near[inside].any(axis=1).sum(), (~near.any(axis=0)).sum()])


def small(frames: np.ndarray) -> np.ndarray:
    return np.array([Image.fromarray(frame).resize((112, 112), Image.Resampling.BOX) for frame in frames])


def peak_strains(tracks: np.ndarray) -> np.ndarray:
    """The global strain and the six segments', where the wall is shortest."""
    overall, segments = longitudinal_strain(tracks)
    return np.r_[overall.min(), segments[overall.argmin()]]


class Examined(NamedTuple):
    """For each way to use one heart: its `timing`, and its strains' errors and uncertainties in points."""

    timings: dict[str, np.ndarray]
    errors: dict[str, np.ndarray]
    uncertainties: dict[str, np.ndarray]
    miss_mm: float
    was_doubted: bool


def reported(motion: Motion) -> np.ndarray:
    """The global strain and the six segments', as the command prints them."""
    if motion.global_strain is None or motion.segment_strain is None or motion.segment_names is None:
        raise ValueError("there is no wall")
    if summary := motion.over_beats():
        return np.array(
            [summary[name.replace(" ", "_")][0] for name in ("global longitudinal", *motion.segment_names)]
        )
    return np.r_[motion.global_strain.min(), motion.segment_strain[motion.global_strain.argmin()]]


def examine(heart: SimulatedHeart, seed: int) -> Examined:
    beat, truth, count = beat_frames(heart), heart.positions(heart.contour), len(heart.frames)
    ends = true_ends(heart)
    first, last = ends[1:3].round().astype(int)
    angles = np.random.default_rng([seed, 3]).uniform(0, 2 * np.pi, 3)

    def fitted(frames: slice, inwards: float = 0.0) -> tuple[Cine, Wall]:
        cine = Cine(heart.frames[frames], heart.spacing, rf=False)
        landmarks = truth[frames][0, [0, -1, 24]] + 2 * np.c_[np.cos(angles), np.sin(angles)]
        towards = landmarks[:2].mean(axis=0) - landmarks
        landmarks += inwards / heart.spacing[0] * towards / np.linalg.norm(towards, axis=1, keepdims=True)
        screen = Screen(as_bmode(cine.frames, rf=False), cine.sector)
        wall = choose_wall(cine, screen, 0, NodeOptions(landmarks=landmarks, view="a4c"))
        assert wall is not None
        if inwards and wall.suggested_landmarks is not None:
            wall = choose_wall(cine, screen, 0, NodeOptions(landmarks=wall.suggested_landmarks, view="a4c"))
            assert wall is not None
        return cine, wall

    def measured(cine: Cine, wall: Wall) -> Motion:
        return measure_motion(cine, np.arange(len(cine.frames)), Shortlist.of(wall.contour[::12]), wall)

    loop, wall = fitted(one_beat := slice(first, last + 1))
    looped, whole = measured(loop, wall), measured(*fitted(slice(None)))
    even = wall.segments._replace(borders=np.linspace(0, 48, 7))
    motions = {
        USUAL[0]: looped,
        USUAL[1]: whole,
        "One beat, landmarks 9 mm towards the cavity, then as suggested": measured(*fitted(one_beat, 0.009)),
        "The tracker alone: one beat, the true wall": measured(loop, Wall(truth[first], even, True)),
    }
    strains = {name: reported(motion) for name, motion in motions.items()}
    exact = heart.positions(wall.contour, first)[one_beat]
    strains["The fit alone: one beat, the true motion"] = peak_strains(exact)
    stated = {
        name: 100 * np.r_[each.global_uncertainty, each.segment_uncertainty] for name, each in motions.items()
    }
    timings = {
        "Simulated, 2.2 beats from any phase": timing(whole.end_diastoles, ends, beat, count),
        "The same at 112 × 112": timing(find_beats(small(heart.frames)), ends, beat, count),
        "Simulated, loops of one beat": timing(
            looped.end_diastoles, np.array([0, last - first]), beat, count
        ),
    }
    errors = {name: 100 * (found - peak_strains(truth[one_beat])) for name, found in strains.items()}
    distances = spatial.KDTree(resample_contour(truth[first], count=999)).query(wall.contour)[0]
    miss_mm = 1e3 * heart.spacing[0] * distances.mean()
    return Examined(timings, errors, stated, miss_mm, wall.suggested_landmarks is not None)


def real() -> Iterator[list]:
    cines = {name: usjax.load_cine(SAMPLE_DATA / "cines" / name).frames for name in LABELS}
    changes: dict[str, Callable[[np.ndarray], np.ndarray]] = {
        "Sample cines": np.asarray,
        "The same at 112 × 112": small,
        "The same turned over": turned_over,
    }
    for label, change in changes.items():
        counts = [
            timing(find_beats(change(cines[name])), np.array(ends), beat, len(cines[name]))
            for name, (beat, ends) in LABELS.items()
        ]
        yield [label, *np.sum(counts, axis=0)]


def real_strain() -> Iterator[list]:
    for name, (view, landmarks) in LANDMARKS.items():
        reading = CineOptions(frames=slice(LABELS[name][1][0], None))
        with tempfile.TemporaryDirectory() as out:
            points = NodeOptions(landmarks=landmarks, view=view)
            motion = track(SAMPLE_DATA / "cines" / name, out, reading=reading, points=points).motion
        assert motion.global_uncertainty is not None and motion.segment_uncertainty is not None
        doubts, summary = [motion.global_uncertainty, *motion.segment_uncertainty], motion.over_beats()
        for part, doubt in zip(("global longitudinal", *(motion.segment_names or ())), doubts, strict=True):
            yield [f"{name}, {part}", *(100 * np.r_[summary[part.replace(" ", "_")], doubt])]


def report_strain(title: str, strains: Sequence[dict[str, np.ndarray]]) -> None:
    """`strains` are of the first few `SEEDS`."""
    rows, difficulties = [], np.array(SEEDS[: len(strains)]) % 3
    for name in strains[0]:
        errors = np.array([each[name] for each in strains])
        overall, segments, untracked = errors[:, 0], abs(errors[:, 1:]), np.isnan(errors[:, 1:])
        sizes = np.abs(overall)
        worst = [np.nanmax(sizes[difficulties == index]) for index in range(3)]
        means = np.nanmean(sizes), np.nanmean(overall)
        rows.append([name, *means, (sizes > 2.5).sum(), *worst, np.nanmean(segments), untracked.sum()])
    header = ["", "Global, mean", "Bias", "Hearts over 2.5"]
    header += [*(f"Worst at difficulty {each}" for each in DIFFICULTIES), "Segments, mean", "No strain"]
    report(f"Errors of strain in points, on {len(strains)} {title}", header, rows)


def coverage(title: str, hearts: Sequence[Examined]) -> Iterator[list]:
    """How often the error of a reported strain lies within one, two and three of its uncertainties."""
    errors = np.array([each.errors[name] for each in hearts for name in USUAL])
    stated = np.array([each.uncertainties[name] for each in hearts for name in USUAL])
    for label, part in ("global", np.s_[:, :1]), ("segments", np.s_[:, 1:]):
        sizes, given = abs(errors[part]), np.isfinite(errors[part])
        within = (f"{np.mean(sizes[given] < times * stated[part][given]):.0%}" for times in (1, 2, 3))
        yield [f"{title}, {label}", given.sum(), np.median(stated[part][given]), *within]


def report_walls(kinds: dict[str, list[Examined]]) -> None:
    for title, hearts in kinds.items():
        report_strain(title, [each.errors for each in hearts])
    rows = [row for title, hearts in kinds.items() for row in coverage(title, hearts)]
    report("Stated uncertainties", ["", "Strains", "Median, in points", "Within 1", "2", "3"], rows)
    rows = []
    for title, hearts in kinds.items():
        misses = [each.miss_mm for each in hearts]
        rows.append([title, np.mean(misses), np.max(misses), sum(each.was_doubted for each in hearts)])
    header = ["", "Mean", "Worst heart", "Hearts with a good landmark doubted"]
    report("The fitted wall's distance from the true one, in mm", header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cache", type=Path, help="a folder of your own, to keep the simulated hearts in")
    cache = parser.parse_args().cache
    report("Strain in the sample cines, in points", ["", "Mean", "SD of beats", "Uncertainty"], real_strain())
    plain, bright = (
        [examine(simulated(seed, cache, change), seed) for seed in seeds]
        for change, seeds in [(None, SEEDS), (with_contrast, SEEDS[:15])]
    )
    rows = [
        [label + name, *sum(each.timings[name] for each in hearts)]
        for label, hearts in [("", plain), ("With contrast: ", bright)]
        for name in hearts[0].timings
    ]
    rows += [*other_views(cache), *real()]
    report("End-diastoles", ["", "True", "Found within a tenth of a beat", "False"], rows)
    cluttered = [examine(hazy(seed), seed) for seed in SEEDS[:12]]
    report_walls({"simulated hearts": plain, "hearts with contrast": bright, "hazy hearts": cluttered})


if __name__ == "__main__":
    main()
