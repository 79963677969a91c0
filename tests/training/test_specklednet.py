"""SpeckleDNet through the shared loop and commands."""

import json
import pickle

import numpy as np
import pytest

from usjax import training
from usjax.cli import main
from usjax.io.models import load_classifier
from usjax.node_selection import SHIPPED
from usjax.training.search import staged as search

TINY = ["model.main=three", "model.width=1", "model.size=10", "model.complementary_width=1", "batch=15"]


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """Only the next frame tells the classes apart, so no texture of the target can."""
    folder, rng = tmp_path_factory.mktemp("patches"), np.random.default_rng(0)
    for split in "train", "validation", "test":
        classes = np.arange(60) % 2
        second = rng.integers(60, size=(60, 24, 24)) + 190 * classes[:, None, None]
        (folder / f"{split}.pickle").write_bytes(
            pickle.dumps((rng.integers(256, size=(60, 12, 12)), second, classes))
        )
    main(["dataset", "build", "echo_patches/pickles", f"--source={folder}", f"--data-dir={folder / 'data'}"])
    return folder / "data"


def folders(workdir, data_dir):
    return [f"--workdir={workdir}", "--dataset=echo_patches/pickles", f"--data-dir={data_dir}"]


def test_training_stops_early_and_evaluation_has_the_baselines(data_dir, tmp_path, capsys):
    settings = [
        *TINY,
        "validate_every=20",
        "patience=2",
        "model.complementary_layers=2",
        "model.dropout=0.1",
        "optimizer.learning_rate=0.01",
    ]
    command = ["train", "--preset", "speckle-paper", "--steps", "400", *folders(tmp_path, data_dir)]
    command += [f"--set={each}" for each in settings]
    main(command)
    log = (tmp_path / "metrics.jsonl").read_text()
    validations = [row["validation"] for row in map(json.loads, log.splitlines()) if "validation" in row]
    assert max(validations, key=lambda each: each["auprc"]) is validations[-3]
    assert load_classifier(tmp_path).threshold == validations[-3]["threshold"]
    main(command)
    assert (tmp_path / "metrics.jsonl").read_text() == log

    main(["evaluate", "--workdir", str(tmp_path)])
    metrics = json.loads((tmp_path / "evaluation" / "metrics.json").read_text())
    assert metrics.pop("model")["auroc"] > 0.95 > 0.75 > max(each["auroc"] for each in metrics.values())
    assert list(metrics) == ["knn", "random_forest", "adaboost"]
    assert (tmp_path / "evaluation" / "curves.png").exists()
    assert "Stopped early" in capsys.readouterr().out


def test_patches_cannot_train_the_unet(data_dir, tmp_path, capsys):
    with pytest.raises(SystemExit):
        main(["train", *folders(tmp_path, data_dir)])
    assert "give --preset speckle" in capsys.readouterr().err


def test_each_stage_of_the_search_starts_from_the_last_ones_winner(data_dir, tmp_path, monkeypatch):
    def scored(task, dataset, config, workdir):
        model = config.model
        score = (
            (model.main == "five")
            - abs(model.width - 16)
            - abs(model.size - 38)
            - abs(model.complementary_layers - 6)
            + model.complementary_width
        )
        return [{"validation": {"auprc": score}}]

    monkeypatch.setattr(search, "train", scored)
    main(["speckle", "search", *folders(tmp_path, data_dir)])
    trials = json.loads((tmp_path / "search.json").read_text())["trials"]
    assert [each["stage"] for each in trials] == ["main"] * 9 + ["size"] * 5 + ["complementary"] * 9
    assert [each["run"] for each in trials if each["auprc"] is None] == ["five-w16-14px", "five-w16-22px"]
    assert not any(each["model"]["complementary_layers"] for each in trials[:14])
    best = training.load_config(tmp_path / "best.toml").model
    assert (best.main, best.width, best.size) == ("five", 16, 38)
    assert (best.complementary_layers, best.complementary_width) == (6, 22)


def test_the_preset_is_the_shipped_network_and_can_be_tuned():
    config = training.load_config(preset="speckle")
    assert training.SpeckleTask(config).architecture == load_classifier(SHIPPED).architecture
    assert config.search_space.keys() <= config.flat().keys()
