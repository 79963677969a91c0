"""An evaluation as tables: of text for people, and of numbers for CSV."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from usjax._core.records import Record
from usjax.evaluation.scores import Scores, spread
from usjax.evaluation.sections import Closeup, Section
from usjax.training.scoring import LEVELS, METRICS

Summary: TypeAlias = dict[str, dict[str, float]]
"""The `mean` and `std` of each metric, for one row of a table."""

HEADINGS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "kl": "KL", "echogenicity": "Echogenicity (dB)"}
LEVEL_HEADINGS = {
    "level_error": "Level error (dB)",
    "darkest": "Darkest 1% (dB)",
    "brightest": "Brightest 1% (dB)",
    "waves": "Waves (modelled)",
}
DIGITS = {
    "psnr": 2,
    "ssim": 3,
    "kl": 3,
    "echogenicity": 2,
    "level_error": 2,
    "darkest": 1,
    "brightest": 1,
    "waves": 1,
}
MEASURES = {
    "contrast_db": "Contrast (dB)",
    "picmus_contrast_db": "PICMUS contrast (dB)",
    "cnr": "CNR",
    "gcnr": "gCNR",
    "snr": "SNR",
    "axial_mm": "Axial FWHM (mm)",
    "lateral_mm": "Lateral FWHM (mm)",
    "axial_fwhm_mm": "Axial FWHM (mm)",
    "lateral_fwhm_mm": "Lateral FWHM (mm)",
}


class Table(NamedTuple):
    title: str
    rows: list[list[str]]
    """The first holds the headings."""


def with_target(scores: Scores) -> dict[str, Summary]:
    """The summary of each row. The target has only its echogenicity."""
    return scores.summary() | {"target": {"echogenicity": scores.echogenicity("target")}}


def cell(value: Mapping[str, float], digits: int) -> str:
    return f"{value['mean']:z.{digits}f} ± {value['std']:.{digits}f}"


def cells(summary: Summary, names: Iterable[str] = HEADINGS) -> list[str]:
    """One row's mean ± std of each metric in `names`."""
    return [cell(summary[name], DIGITS[name]) if name in summary else "" for name in names]


def score_tables(section: Section) -> list[Table]:
    """Tables of the B-mode's scores and of the local level's: for the whole split, and each body region."""
    tables = []
    for group, scores in section.groups():
        title = f"{section.title}{'' if group == 'all' else f', {group}'} (n = {len(scores)})"
        tables += [
            _table(title, with_target(scores), HEADINGS),
            _table(f"{title}: the local level", scores.summary(), LEVEL_HEADINGS),
        ]
    return tables


def _table(title: str, rows: Mapping[str, Summary], headings: Mapping[str, str]) -> Table:
    names = [name for name in headings if name in rows["input"]]
    return Table(
        title,
        [
            ["", *map(headings.__getitem__, names)],
            *([row, *cells(each, names)] for row, each in rows.items()),
        ],
    )


def closeup_tables(section: Section, closeup: Closeup) -> Iterator[Table]:
    """A table for each kind of ROI. Several speckle ROIs also get their mean ± std."""
    for kind, records in closeup.measurements.items():
        names = list(records[0])[3:]
        rows = [["", "At x, z (mm)", *(MEASURES.get(name, name) for name in names)]]
        for row in section.scores.images:
            own = [record for record in records if record["row"] == row]
            for record in own:
                position = f"{record['x_mm']:zg}, {record['z_mm']:zg}"
                rows.append([row, position, *(f"{record[name]:z.3f}" for name in names)])
            if kind == "speckle" and len(own) > 1:
                rows.append([row, "mean", *(cell(spread([each[name] for each in own]), 3) for name in names)])
        yield Table(f"{kind.capitalize()} in {section.names[closeup.index]}", rows)


def summary_records(sections: Sequence[Section]) -> Iterator[Record]:
    for section in sections:
        for group, scores in section.groups():
            for row, summary in with_target(scores).items():
                labels = {"data": section.title, "region": group, "images": len(scores), "row": row}
                yield labels | {f"{name}_{key}": each[key] for name, each in summary.items() for key in each}


def image_records(sections: Sequence[Section]) -> Iterator[Record]:
    for section in sections:
        for index, name in enumerate(section.names):
            region = section.regions[index] if section.regions else ""
            for row, values in section.scores.images.items():
                record = {"data": section.title, "image": name, "region": region, "row": row}
                record |= {metric: values[metric][index] for metric in METRICS if metric in values}
                record["echogenicity"] = values["mean"][index]
                yield record | {metric: values[metric][index] for metric in LEVELS if metric in values}


def measurement_records(sections: Sequence[Section]) -> Iterator[Record]:
    for section in sections:
        for closeup in section.closeups:
            labels = {"data": section.title, "image": section.names[closeup.index]}
            for kind, records in closeup.measurements.items():
                yield from (labels | {"kind": kind} | record for record in records)
