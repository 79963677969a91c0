"""An evaluation as tables: of text for people, and of numbers for CSV."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from usjax._core.records import Record
from usjax.evaluation.scores import Scores, spread
from usjax.evaluation.sections import Closeup, Section
from usjax.training.scoring import METRICS

Summary: TypeAlias = dict[str, dict[str, float]]
"""The `mean` and `std` of each metric, for one row of a table."""

HEADINGS = {"psnr": "PSNR (dB)", "ssim": "SSIM", "kl": "KL", "echogenicity": "Echogenicity (dB)"}
DIGITS = {"psnr": 2, "ssim": 3, "kl": 3, "echogenicity": 2}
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


def cells(summary: Summary) -> list[str]:
    """One row's mean ± std under each of `HEADINGS`."""
    return [cell(summary[name], digits) if name in summary else "" for name, digits in DIGITS.items()]


def score_tables(section: Section) -> list[Table]:
    """A table of scores for the whole split, and then one for each body region."""
    return [
        Table(
            f"{section.title}{'' if group == 'all' else f', {group}'} (n = {len(scores)})",
            [["", *HEADINGS.values()], *([row, *cells(each)] for row, each in with_target(scores).items())],
        )
        for group, scores in section.groups()
    ]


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
                yield record | {"echogenicity": values["mean"][index]}


def measurement_records(sections: Sequence[Section]) -> Iterator[Record]:
    for section in sections:
        for closeup in section.closeups:
            labels = {"data": section.title, "image": section.names[closeup.index]}
            for kind, records in closeup.measurements.items():
                yield from (labels | {"kind": kind} | record for record in records)
