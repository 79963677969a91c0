"""An enhancer on another simulator, PyMUST's SIMUS, and on phantoms and probes that it never saw.

The first run simulates for some minutes. Its images are kept: delete them if the beamformer changes.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import numpy as np
from scipy import ndimage

import usjax
from benchmarks import judging, phantoms
from benchmarks.harness import report
from benchmarks.judging import level
from benchmarks.simus_scans import INPUTS, NARROW_BAND, SETS, STRAIGHT, WAVES, Image, Scans
from usjax import metrics
from usjax.enhancement import Method, open_enhancer

PIXEL = (1 / 8, 1 / 4)
PATCHWORKS, STARK = ([f"{kind} {n}" for n in range(phantoms.PATCHWORKS)] for kind in ("patchwork", "stark"))
NEEDLES = [f"needle {tilt}" for tilt in phantoms.TILTS]
THREE = ("input", "enhanced", "target")
Rows = Iterator[list[object]]
difference = functools.partial(metrics.level_difference, pixel=PIXEL)


class Trial:
    """An enhancer under one probe. `trial[scene, row]` is an analytic image."""

    def __init__(self, scans: Scans, stored: Mapping[str, Image], method: Method) -> None:
        self.scans, self.method, self.unit = scans, method, scans.scanner.wavelength
        self.x, self.z = np.moveaxis(scans.grid.points() / self.unit, -1, 0)
        self._images = dict(stored)

    def __getitem__(self, key: tuple[str, object]) -> Image:
        if (name := f"{key[0]}/{key[1]}") not in self._images and key[1] == "enhanced":
            self._images[name] = self.enhance(key[0])
        return self._images[name]

    def enhance(self, scene: str, **stated: float) -> Image:
        """The enhanced input, with the probe's fields misstated as in `stated`."""
        waves = self.scans.scanner.acquisition.select(INPUTS.get(scene, STRAIGHT))
        waves = waves.replace(probe=dataclasses.replace(waves.probe, **stated))
        return np.asarray(usjax.enhance(self[scene, "input"], waves, self.scans.grid, self.method))

    def errors(self, scenes: list[str], row: object) -> np.ndarray:
        """The RMS of the level's error and its two tails, as means over scenes, after a smooth gain."""
        errors = [difference(self[scene, row], self[scene, "target"], fit_gain=True) for scene in scenes]
        return np.mean([[np.sqrt(np.mean(each**2)), *metrics.level_tails(each)] for each in errors], axis=0)

    def disc(self, disc: phantoms.Disc, share: float = 1.0) -> metrics.Disc:
        return metrics.Disc((disc.x * self.unit, disc.z * self.unit), share * disc.radius * self.unit)

    def ring(self, disc: phantoms.Disc, inner: float, outer: float) -> metrics.Ring:
        around = self.disc(disc)
        return metrics.Ring(around.center, inner * around.radius, outer * around.radius)


@dataclasses.dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: Callable[[Trial], Rows]


TABLES: dict[str, Table] = {}


def table(*header: str) -> Callable[[Callable[[Trial], Rows]], None]:
    """Register a function of rows, whose docstring is the title."""

    def register(rows: Callable[[Trial], Rows]) -> None:
        TABLES[rows.__name__] = Table(" ".join(str(rows.__doc__).split()), list(header), rows)

    return register


LEVELS = "Image", "RMS", "Darkest 1%", "Brightest 1%", "Worth, in waves", "PSNR", "SSIM"


@table(*LEVELS)
def levels(trial: Trial) -> Rows:
    """Patchworks of tissue: the local level's error against 87 waves, in dB, after a smooth gain is fitted"""
    return _levels(trial, PATCHWORKS)


@table(*LEVELS)
def stark(trial: Trial) -> Rows:
    """The same for patchworks of −40 to +15 dB"""
    return _levels(trial, STARK)


def _levels(trial: Trial, scenes: list[str]) -> Rows:
    errors = {row: trial.errors(scenes, row) for row in ("input", "F/1.5", "enhanced", *WAVES)}
    compounds = [errors[row][0] for row in ("input", *WAVES)]
    for row, (rms, *tails) in errors.items():
        worth = metrics.equivalent_waves(rms, [1, *WAVES, 87], [*compounds, 0])
        alike = np.mean([_similarity(trial[scene, row], trial[scene, "target"]) for scene in scenes], 0)
        name = f"{row} waves" if row in WAVES else row
        yield [name, *(f"{each:.2f}" for each in (rms, *tails)), worth, f"{alike[0]:.2f}", f"{alike[1]:.3f}"]


@table(*(f"{tilt}°" for tilt in phantoms.TILTS))
def needles(trial: Trial) -> Rows:
    """Needles: enhanced less the lower of input and 87 waves, in dB. In brackets, those two over tissue"""
    cells: list[object] = []
    for tilt, scene in zip(phantoms.TILTS, NEEDLES, strict=True):
        (x0, z0), (x1, z1) = trial.scans.phantoms.needle(tilt, share=0.8)[[0, -1]]
        off = np.abs(trial.z - np.interp(trial.x, [x0, x1], [z0, z1]))
        along = (x0 < trial.x) & (trial.x < x1)
        before, after, target = (level(trial[scene, row], along & (off < 0.5)) for row in THREE)
        tissue = level(trial[scene, "target"], along & (off > 4) & (off < 10))
        cells.append(f"{after - min(before, target):+.1f} ({before - tissue:.0f}, {target - tissue:.0f})")
    yield cells


@table("Left", "Right", "Below", "Far below", "The darkest 1%", "Near lesion", "Far lesion")
def mass(trial: Trial) -> Rows:
    """Tissue about a +30 dB mass, in dB: enhanced less the lower of input and 87 waves. Then −6 dB lesions
    against plain tissue in the same place, as input / enhanced / 87 waves"""
    drawn = trial.scans.phantoms
    across, down, radius = trial.x - drawn.mass.x, trial.z - drawn.mass.z, drawn.mass.radius
    spans = [(-across, down, 4), (across, down, 4), (down, across, 4), (down, across, 22)]
    regions = [(np.abs(b) < radius) & (np.abs(a - radius - gap - 9) < 9) for a, b, gap in spans]
    powers = np.array([[level(trial["mass", row], region) for row in THREE] for region in regions])
    changes = [difference(trial["mass", "enhanced"], trial["mass", row]) for row in ("input", "target")]
    lesions = [lesion.holds(trial.x, trial.z, 0.8) for lesion in drawn.lesions]
    yield [
        *(f"{after - min(before, target):+.1f}" for before, after, target in powers),
        f"{metrics.level_tails(np.maximum(*changes)).darkest:+.1f}",
        *(
            _slashed([level(trial["lesions", row], each) - level(trial["mass", row], each) for row in THREE])
            for each in lesions
        ),
    ]


@table("Stated over true", "RMS", "The worst 1%", "RMS error against 87 waves")
def frequency(trial: Trial) -> Rows:
    """A wrong centre frequency: how far the local levels of a patchwork move, in dB"""
    scene = PATCHWORKS[0]
    for ratio in 0.75, 1.25:
        image = trial.enhance(scene, center_frequency=ratio * trial.scans.probe.center_frequency)
        moved = np.abs(difference(image, trial[scene, "enhanced"]))
        error = metrics.level_error(image, trial[scene, "target"], pixel=PIXEL, fit_gain=True)
        yield [ratio, *map(float, (np.sqrt(np.mean(moved**2)), np.quantile(moved, 0.99), error))]


@table("Input", "RMS error", "Darkest 1%", "PSNR", "Median change")
def inputs(trial: Trial) -> Rows:
    """Other inputs of a patchwork, against 87 waves formed alike, in dB, as input / enhanced"""

    def row(name: str, scene: str, after: Image) -> list[object]:
        before, target = trial[scene, "input"], trial[scene, "target"]
        errors = difference(np.stack([before, after]), np.stack([target, target]), fit_gain=True)
        return [
            name,
            _slashed(np.sqrt(np.mean(errors**2, (1, 2))), 2),
            _slashed(metrics.level_tails(errors).darkest),
            _slashed([_similarity(image, target)[0] for image in (before, after)]),
            f"{np.median(difference(after, before)):+.1f}",
        ]

    yield row("Plain", PATCHWORKS[0], trial[PATCHWORKS[0], "enhanced"])
    for scene in *trial.scans.options, *INPUTS:
        yield row(scene, scene, trial[scene, "enhanced"])
    yield row("15% bandwidth, not stated", "narrow band", trial["narrow band", "enhanced"])
    try:
        yield row("15% bandwidth, stated", "narrow band", trial.enhance("narrow band", bandwidth=NARROW_BAND))
    except ValueError:
        yield ["15% bandwidth, stated", "Refused", "", "", ""]


@table("RF correlation", "SNR", "Lateral width (λ)", "Axial width (λ)", "The most that a peak rises (dB)")
def speckle(trial: Trial) -> Rows:
    """Plain speckle, as input / enhanced / 87 waves"""
    images, grid = np.stack([trial["cysts", row] for row in THREE]), trial.scans.grid
    envelopes, even = (
        np.abs(images),
        metrics.Rectangle((0, 78 * trial.unit), 60 * trial.unit, 34 * trial.unit),
    )
    axial, lateral = np.divide(metrics.speckle_resolution(envelopes, grid, even), trial.unit)
    bright = envelopes[1] > np.quantile(envelopes[1], 0.999)
    rise = (envelopes[1] / ndimage.maximum_filter(envelopes[0], (17, 9)))[bright].max()
    yield [
        float(np.corrcoef(images[:2].real[:, even.mask(grid)])[0, 1]),
        *(_slashed(each, 2) for each in (metrics.speckle_snr(envelopes, grid, even), lateral, axial)),
        f"{20 * np.log10(rise):+.1f}",
    ]


@table("Empty", "−20 dB", "−6 dB", "gCNR at −20 dB", "Weak point")
def cysts(trial: Trial) -> Rows:
    """The contrast of cysts, and of a weak point in speckle, in dB, as input / enhanced / 87 waves"""
    envelopes, grid, drawn = (
        np.abs([trial["cysts", row] for row in THREE]),
        trial.scans.grid,
        trial.scans.phantoms,
    )
    regions = [(trial.disc(cyst, 0.7), trial.ring(cyst, 1.3, 2)) for cyst in drawn.cysts.values()]
    point, about = trial.disc(drawn.weak_point).mask(grid), trial.ring(drawn.weak_point, 4, 9).mask(grid)
    yield [
        *(_slashed(metrics.contrast(envelopes, grid, *pair)) for pair in regions),
        _slashed(metrics.gcnr(envelopes, grid, *regions[1]), 2),
        _slashed(20 * np.log10(envelopes[:, point].max(axis=1) / envelopes[:, about].mean(axis=1))),
    ]


def save_pictures(trial: Trial, folder: Path) -> None:
    groups = {
        "patchworks": PATCHWORKS,
        "stark": STARK,
        "needles": NEEDLES[::2] + NEEDLES[-1:],
        "others": ["lesions", "cysts", "narrow band"],
    }
    rows = {"input": "input", "F/1.5": "F/1.5", "enhanced": "enhanced", "87 waves": "target"}
    for group, scenes in groups.items():
        # Each scene's tissue is shown 25 dB below white.
        images = {
            scene: {
                name: trial[scene, row] / np.median(np.abs(trial[scene, "target"]))
                for name, row in rows.items()
            }
            for scene in scenes
        }
        judging.picture(folder / f"{trial.scans.probe.elements}-{group}.png", images, trial.scans.grid, 18.0)


def _similarity(image: Image, target: Image) -> tuple[float, float]:
    """PSNR and SSIM, after a gain that is quadratic in each of z and x is fitted away."""
    ours, theirs = (
        np.asarray(usjax.bmode(each, np.quantile(np.abs(target), 0.75))) for each in (image, target)
    )
    z, x = (np.linalg.qr(np.vander(np.linspace(-1, 1, count), 3))[0] for count in target.shape)
    fitted = ours + z @ (z.T @ (np.clip(theirs, -40, 40) - np.clip(ours, -40, 40)) @ x) @ x.T
    return float(metrics.psnr(fitted, theirs)), float(metrics.ssim(fitted, theirs))


def _slashed(values: object, digits: int = 1) -> str:
    return " / ".join(f"{value:.{digits}f}" for value in np.asarray(values))


def main() -> None:
    parser = judging.parser(__doc__)
    parser.add_argument("--set", choices=SETS, default="tuning", help="Keep `test` for final weights.")
    parser.add_argument("--only", nargs="+", choices=[*TABLES, "pictures"], default=[*TABLES, "pictures"])
    options = parser.parse_args()
    judging.keep_compiled(options.cache)
    method = open_enhancer(options.model)
    trials = [Trial(scans, scans.images(options.cache), method) for scans in SETS[options.set]]
    for each in (TABLES[name] for name in options.only if name in TABLES):
        rows = [[trial.scans.name, *row] for trial in trials for row in each.rows(trial)]
        report(each.title, ["Probe", *each.header], rows)
    for trial in trials if "pictures" in options.only else ():
        save_pictures(trial, options.pictures)


if __name__ == "__main__":
    main()
