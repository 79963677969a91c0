"""The experiments of Viñals and Thiran (J. Imaging 9:256, 2023), and the figures that they published."""

from collections.abc import Mapping
from typing import NamedTuple

from usjax.evaluation.scores import BASELINES, Scores, spread
from usjax.evaluation.tables import HEADINGS, Summary, Table, cells, with_target
from usjax.losses.objectives import KL_WEIGHT


class Training(NamedTuple):
    splitting: str
    kl_weight: float


class Comparison(NamedTuple):
    """A published table. Each row has the mean and std of PSNR, SSIM, KL and echogenicity, or of the last."""

    title: str
    splitting: str
    split: str
    rows: Mapping[str, tuple[float, ...]]


TRAININGS = {
    "kld-mslae": Training("volunteer", KL_WEIGHT),
    "mslae": Training("volunteer", 0.0),
    "no-carotid": Training("carotid", KL_WEIGHT),
    "no-back": Training("back", KL_WEIGHT),
}
COMPARISONS = (
    Comparison("Table 5", "volunteer", "test", {
        "input": (16.466, 0.801, 0.105, 0.060, 0.303, 0.090, 4.48, 9.44),
        "kld-mslae": (20.292, 0.307, 0.272, 0.040, 0.015, 0.015, -5.41, 11.25),
        "mslae": (16.196, 1.008, 0.179, 0.036, 0.258, 0.092, -13.65, 13.16),
        "target": (-4.18, 11.64),
    }),
    Comparison("Table 9, carotid test set", "carotid", "test", {
        "input": (16.306, 0.902, 0.144, 0.060, 0.291, 0.077, 2.99, 10.25),
        "no-carotid": (19.159, 0.913, 0.277, 0.021, 0.018, 0.014, -8.65, 13.98),
        "target": (-5.77, 13.35),
    }),
    Comparison("Table 9, test volunteers' carotids", "volunteer", "test_carotid", {
        "input": (16.529, 0.902, 0.135, 0.053, 0.271, 0.073, 3.99, 9.79),
        "no-carotid": (19.441, 0.875, 0.275, 0.020, 0.019, 0.013, -7.12, 13.12),
        "kld-mslae": (20.402, 0.307, 0.300, 0.023, 0.018, 0.012, -5.94, 11.92),
        "target": (-4.38, 12.73),
    }),
    Comparison("Table 9, back test set", "back", "test", {
        "input": (16.096, 0.828, 0.071, 0.058, 0.367, 0.112, 3.93, 9.08),
        "no-back": (19.771, 0.517, 0.259, 0.032, 0.016, 0.014, -7.15, 11.57),
        "target": (-5.43, 11.27),
    }),
    Comparison("Table 9, test volunteers' backs", "volunteer", "test_back", {
        "input": (16.091, 0.791, 0.067, 0.054, 0.372, 0.100, 3.93, 8.92),
        "no-back": (19.737, 0.508, 0.254, 0.033, 0.017, 0.012, -7.20, 11.32),
        "kld-mslae": (20.284, 0.284, 0.270, 0.044, 0.014, 0.010, -6.25, 10.52),
        "target": (-5.44, 10.98),
    }),
    Comparison("Table 6", "volunteer", "phantom", {"kld-mslae": (), "mslae": ()}),
)  # fmt: skip
PHANTOM = Table(
    "Table 6 as published: the contrast of three inclusions, and speckle in three regions",
    [
        ["", "−3 dB", "−6 dB", "Anechoic", "SNR", "Axial FWHM (µm)", "Lateral FWHM (µm)"],
        ["input", "-3.18", "-6.00", "-18.33", "1.911 ± 0.024", "239.97 ± 4.24", "239.85 ± 8.05"],
        ["kld-mslae", "-3.60", "-7.38", "-20.31", "1.895 ± 0.009", "287.23 ± 7.63", "365.10 ± 6.68"],
        ["mslae", "-4.69", "-9.13", "-24.04", "1.658 ± 0.005", "297.14 ± 6.70", "405.14 ± 7.08"],
        ["target", "-3.00", "-6.27", "-28.35", "1.884 ± 0.039", "244.38 ± 5.00", "235.93 ± 8.45"],
    ],
)


def beside_published(comparison: Comparison, scores: Scores, runs: Mapping[str, list[str]]) -> Table:
    """Our rows above the paper's. `runs` gives each training's rows in `scores`, one for each seed."""
    ours, rows = with_target(scores), [["", "", *HEADINGS.values()]]
    for row in (*BASELINES, *runs, "target"):
        seeds = [ours[name] for name in runs.get(row, [row])]
        if len(seeds) == 1:
            rows.append([row, "ours", *cells(seeds[0])])
        else:
            over_seeds = {name: spread([seed[name]["mean"] for seed in seeds]) for name in HEADINGS}
            rows.append([row, f"ours, ± over {len(seeds)} seeds", *cells(over_seeds)])
        if numbers := comparison.rows.get(row):
            rows.append(["", "published", *cells(_named(numbers))])
    return Table(comparison.title, rows)


def _named(numbers: tuple[float, ...]) -> Summary:
    names = list(HEADINGS)[-len(numbers) // 2 :]
    return {name: {"mean": numbers[2 * n], "std": numbers[2 * n + 1]} for n, name in enumerate(names)}
