"""`usjax reproduce` and `usjax evaluate`, on made-up images in the in vivo dataset's splits."""

import csv
import json
import re

import numpy as np
import pytest
from scipy.signal import hilbert

from tests.training import pairs, toy
from tfds_builders import store
from usjax.cli import main
from usjax.evaluation import paper
from usjax.io.datasets.stored import Split
from usjax.io.models import save_setup
from usjax.training import Dataset, runs

ODD = "=<b>$\\x$"
NAMES = ["a", "b", "c", "d", ODD, "f", "g", "h"]
REGIONS = ["back", "carotid", "breast", "breast", "carotid", "back", "back", "phantom"]
SPLITS = {
    "volunteer": {
        "train": [0, 1, 2],
        "validation": [3],
        "test": [4, 5, 6],
        "test_carotid": [4],
        "phantom": [7],
    },
    "carotid": {"train": [0, 2, 5, 6], "validation": [3], "test": [1, 4]},
    "back": {"train": [1, 2, 4], "validation": [3], "test": [0, 5, 6]},
}
EXAMPLES = [
    {"input": each["input"] * (1 + index), "target": each["target"]}
    for index, each in enumerate(pairs.examples())
]
SMALL = ["--set=model.width=2", "--set=model.depth=0", "--set=batch=1", "--steps=1"]


def command(*arguments):
    main([str(argument) for argument in arguments])


def records(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("paper")
    save_setup(folder, pairs.setup())

    def load(name, data_dir=None, fingerprint=None):
        rows = [{"name": each, "region": region} for each, region in zip(NAMES, REGIONS, strict=True)]
        splits = {
            split: Split(EXAMPLES, rows, held)
            for split, held in SPLITS[name.removeprefix("invivo_rf/")].items()
        }
        return Dataset(splits, "made up", folder)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(store, "load", load)
        patch.setattr("jax.local_device_count", lambda: 1)  # Each count of devices would compile anew.
        command("reproduce", "--workdir", folder, "--speckle-mm=0,3.8,1.5,1", *SMALL)
        yield folder


def test_the_four_trainings_are_the_papers(study):
    configs = {path.name: runs.saved_config(path) for path in study.glob("*-seed0")}
    assert {name: (each.data.name, each.loss.kl_weight) for name, each in configs.items()} == {
        "kld-mslae-seed0": ("invivo_rf/volunteer", 0.5),
        "mslae-seed0": ("invivo_rf/volunteer", 0),
        "no-carotid-seed0": ("invivo_rf/carotid", 0.5),
        "no-back-seed0": ("invivo_rf/back", 0.5),
    }


def test_our_figures_stand_beside_the_published_ones(study):
    details = json.loads((study / "report" / "details.json").read_text())
    tables = {table["title"]: table["rows"] for table in details["overview"]}
    ours = details["sections"][0]["summary"]["all"]["kld-mslae-seed0"]["psnr"]
    assert tables["Table 5"][5][:3] == ["kld-mslae", "ours", f"{ours['mean']:.2f} ± {ours['std']:.2f}"]
    assert tables["Table 5"][6] == [
        "",
        "published",
        "20.29 ± 0.31",
        "0.272 ± 0.040",
        "0.015 ± 0.015",
        "-5.41 ± 11.25",
    ]
    assert tables["Table 5"][-1] == ["", "published", "", "", "", "-4.18 ± 11.64"]
    assert {"Table 9, back test set", "Speckle in h", paper.PHANTOM.title} < set(tables)
    assert "model.width = 2" in details["notes"][0]
    assert "test volunteers' backs is left out" in details["notes"][1]


def test_each_region_is_scored_on_its_own_images(study):
    rows = records(study / "report" / "metrics.csv")
    found = {
        row["region"]: row for row in rows if row["row"] == "input" and "volunteer, test " in row["data"]
    }
    for region, held in {"all": [4, 5, 6], "back": [5, 6], "carotid": [4]}.items():
        levels = np.clip(20 * np.log10(abs(hilbert([EXAMPLES[n]["input"] for n in held], axis=1))), -40, 40)
        assert int(found[region]["images"]) == len(held)
        assert float(found[region]["echogenicity_mean"]) == pytest.approx(levels.mean(), abs=1e-3)


def test_the_page_stands_alone_and_names_stay_text(study):
    page = (study / "report" / "report.html").read_text(encoding="utf-8")
    assert {source[:22] for source in re.findall('(?:src|href)="(.*?)"', page)} == {"data:image/png;base64,"}
    assert f"'{ODD}" in {row["image"] for row in records(study / "report" / "images.csv")}


def test_runs_are_compared_on_the_images_that_none_trained_on(study, tmp_path):
    both = ["--workdir", study / "mslae-seed0", "--workdir", study / "no-carotid-seed0", "--out", tmp_path]
    places = ["--lesion-mm=0,3.8,0.5", "--background-mm=0.7,3.8,0.3", "--image", ODD]
    command("evaluate", *both, "--dataset", "invivo_rf/carotid", "--unseen-only", *places)
    rows = ["input", "gain_matched", "F/1.5", "mslae-seed0", "no-carotid-seed0"]
    assert list(json.loads((tmp_path / "metrics.json").read_text())) == rows
    assert {row["image"] for row in records(tmp_path / "images.csv")} == {f"'{ODD}"}
    assert "<b>" not in (tmp_path / "report.html").read_text(encoding="utf-8")
    envelope = abs(hilbert(EXAMPLES[4]["target"], axis=0))
    x, z = 1e3 * pairs.grid().points().transpose(2, 0, 1)
    inside, outside = (envelope[np.hypot(x - at, z - 3.8) <= r].mean() for at, r in [(0, 0.4), (0.7, 0.3)])
    contrast = float(records(tmp_path / "measurements.csv")[-1]["contrast_db"])
    assert contrast == pytest.approx(20 * np.log10(inside / outside), abs=1e-3)


def test_the_command_says_that_devices_are_idle_and_where_its_trace_is(study, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("jax.local_device_count", lambda: 4)
    monkeypatch.setattr("usjax.training.choosing.build_task", lambda config, data, loss: toy.Regression())
    monkeypatch.setattr(store, "load", lambda *arguments: toy.dataset())
    command("train", "--workdir", tmp_path, "--set=batch=1", "--steps=2", "--profile")
    out, err = capsys.readouterr()
    assert (
        err == "usjax: warning: a batch of 1 uses 1 of the 4 devices. A batch of 4 would use every device\n"
    )
    assert f"Wrote a trace of steps 2 to 2 in {tmp_path / 'tensorboard'}" in out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("evaluate --split train", "trained on 3 of the 3 images"),
        ("evaluate --split train --unseen-only", "trained on 3 of the 3 images"),
        ("evaluate --dataset invivo_rf/back", "trained on 1 of the 3 images"),
        ("evaluate --split tset", "no tset examples"),
        ("evaluate --image nothing", "there is no nothing"),
        ("evaluate --speckle-mm 0,40,1,1", "too few to measure"),
        ("train --hosts 2", "together"),
        ("tune --set batch=2 --search batch=[2,4]", "both set and searched"),
        ("reproduce --set loss.kl_weight=1", "sets loss.kl_weight itself"),
    ],
)
def test_bad_requests_get_one_line_and_write_nothing(study, capsys, arguments, message):
    before = set(study.rglob("*"))
    with pytest.raises(SystemExit):
        command(*arguments.split(), "--workdir", study / "mslae-seed0")
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert set(study.rglob("*")) == before
