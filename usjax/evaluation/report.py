"""Writing an evaluation as JSON, CSV, a picture and one HTML page that needs nothing else."""

import base64
import csv
import io
import json
from collections.abc import Iterable, Mapping, Sequence

import jinja2
import numpy as np

from usjax._core.records import Record
from usjax.evaluation import tables
from usjax.evaluation.sections import Section
from usjax.io import replacing
from usjax.io.locations import PathLike, locate
from usjax.metrics.similarity import RANGE_DB
from usjax.plots import evaluation as plots
from usjax.plots.saving import as_png
from usjax.training.scoring import LEVELS, METRICS, decibels

VERSION = 1
FILES = (
    "metrics.json",
    "details.json",
    "metrics.csv",
    "images.csv",
    "measurements.csv",
    "comparison.png",
    "report.html",
)


def write_report(
    folder: PathLike,
    sections: Sequence[Section],
    *,
    overview: Sequence[tables.Table] = (),
    notes: Sequence[str] = (),
    range_db: tuple[float, float] = RANGE_DB,
) -> None:
    """Write `report.html`, with its JSON, CSV and PNG files, in `folder`. Either all are written or none.

    `metrics.json` and `comparison.png` describe only the first section.

    Args:
        overview: Tables to put before the sections.
        notes: Sentences to put before those.
        range_db: What the pictures show as black and as white. It changes no score.
    """
    blocks = [_blocks(section, range_db) for section in sections]
    environment = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "."), autoescape=True)
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    page = environment.get_template("report.html").render(
        notes=notes, overview=overview, sections=list(zip(sections, blocks, strict=True))
    )
    details = {"version": VERSION, "notes": notes, "overview": [table._asdict() for table in overview]}
    contents = [
        _json(sections[0].scores.summary()),
        _json(details | {"sections": [_details(section) for section in sections]}),
        _csv(tables.summary_records(sections)),
        _csv(tables.image_records(sections)),
        _csv(tables.measurement_records(sections)),
        blocks[0]["comparison"],
        page.encode(),
    ]
    with replacing(*(locate(folder) / name for name in FILES)) as drafts:
        for draft, content in zip(drafts, contents, strict=True):
            draft.write_bytes(content)


def _blocks(section: Section, range_db: tuple[float, float]) -> Record:
    """A section's tables and pictures."""
    shown = [index for index in section.shown if index < len(section.examples)]
    bmodes = {
        index: {row: np.asarray(decibels(image)) for row, image in section.rf_images(index).items()}
        for index in {*shown, *(closeup.index for closeup in section.closeups)}
    }
    examples = {section.names[index]: (bmodes[index], section.scores.take(index).images) for index in shown}
    shares = {
        f"{group.capitalize()}: {len(scores)} of {len(section.scores)} images": {
            row: values["histogram"].mean(0) for row, values in scores.images.items()
        }
        for group, scores in section.groups()
    }
    return {
        "tables": tables.score_tables(section),
        "comparison": as_png(plots.comparison(examples, section.grid, section.title, range_db)),
        "histograms": as_png(plots.histograms(shares)),
        "closeups": [
            (
                section.names[closeup.index],
                as_png(plots.zooms(bmodes[closeup.index], section.grid, closeup.outlines, range_db)),
                list(tables.closeup_tables(section, closeup)),
            )
            for closeup in section.closeups
            if section.grid
        ],
    }


def _details(section: Section) -> Record:
    rows = section.scores.images
    return {
        "data": section.title,
        "gain_db": next(iter(section.models.values())).gain_db,
        "summary": {group: tables.with_target(scores) for group, scores in section.groups()},
        "histograms": {row: values["histogram"].mean(0).tolist() for row, values in rows.items()},
        "names": section.names,
        "images": {
            row: {name: values[name].tolist() for name in (*METRICS, *LEVELS) if name in values}
            for row, values in rows.items()
            if row != "target"
        },
        "measurements": list(tables.measurement_records([section])),
    }


def _json(value: object) -> bytes:
    """`value` as JSON, with null for NaN and infinity, which JSON lacks."""
    return (
        json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2) + "\n"
    ).encode()


def _csv(records: Iterable[Mapping[str, object]]) -> bytes:
    rows, text = list(records), io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys(["data", *(name for row in rows for name in row)])))
    writer.writeheader()
    writer.writerows({name: _inert(value) for name, value in row.items()} for row in rows)
    return text.getvalue().encode()


def _inert(value: object) -> object:
    """`value`, with a quote before any text that a spreadsheet would run as a formula."""
    return f"'{value}" if isinstance(value, str) and value.startswith(tuple("=+-@\t\r")) else value
