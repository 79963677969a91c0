"""A user's network and pairs, in a scanner's units, through every command."""

import contextlib
import json
import shutil
import sys

import h5py
import numpy as np
import pytest

import usjax
from tests.reference import error_db
from tests.training import nets, pairs, toy
from tests.training.released import make
from tfds_builders import store
from usjax import workflows
from usjax.cli import main
from usjax.training import Dataset, load_config, recording, runs, train

NETWORK = "--network=my_own_nets:Net"
TRAIN = "--dataset=rf_pairs --data-dir=data --set=batch=1 --set=augmentation.crop=[12,8] --steps=2"
TARGETS, CLUTTER = 1e4 * np.random.default_rng(0).normal(size=(2, 3, 48, 32)).astype("f")
pytestmark = pytest.mark.filterwarnings("ignore:a batch of 1")


def command(line):
    main(line.split())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The current directory. It holds the network's module, the pairs, a recording and a run."""
    folder = tmp_path_factory.mktemp("own")
    shutil.copy(nets.__file__, folder / "my_own_nets.py")
    for split, target, clutter in zip(("train", "validation", "test"), TARGETS, CLUTTER, strict=True):
        (folder / "pairs" / split).mkdir(parents=True)
        np.savez(folder / "pairs" / split / "a.npz", input=target + clutter, target=target)
    acquisition = pairs.ACQUISITION.replace(
        probe=usjax.Probe.linear(elements=8, pitch=3e-4, center_frequency=5e6)
    )
    channels = np.random.default_rng(0).normal(size=(1, 1, 8, 64)).astype("f")
    usjax.io.save(folder / "scan.h5", usjax.Recording(channels, acquisition))
    with contextlib.chdir(folder), pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", [each for each in sys.path if each])  # As the `usjax` script has it.
        command("dataset build rf_pairs --source=pairs --data-dir=data")
        command(f"train {NETWORK} {TRAIN} --set=model.features=3 --workdir=run")
        yield folder
    del sys.modules["my_own_nets"]


def test_it_trains_evaluates_and_enhances(folder):
    command(f"evaluate {NETWORK} --workdir=run")
    scores = json.loads((folder / "run/evaluation/metrics.json").read_text())
    assert all(15 < row["psnr"]["mean"] < 25 for row in scores.values())
    command(f"enhance scan.h5 {NETWORK} --model=run --out=enhanced.h5")
    with h5py.File(folder / "enhanced.h5") as file:
        assert -20 < error_db(file["image"][:], file["input"][:]) < 0


def test_a_rebuilt_dataset_is_scored_only_if_it_is_named(folder, tmp_path):
    shutil.copytree("data", data := tmp_path / "data")
    shutil.copytree("pairs", source := tmp_path / "pairs")
    for file in source.rglob("*.npz"):
        pair = dict(np.load(file))
        np.savez(file, input=pair["input"], target=pair["target"][:, ::-1])
    command(f"dataset build rf_pairs --source={source} --data-dir={data}")

    def psnr(options):
        command(f"evaluate {NETWORK} --workdir=run --data-dir={data} --out={tmp_path / 'out'} {options}")
        return max(
            row["psnr"]["mean"] for row in json.loads((tmp_path / "out/metrics.json").read_text()).values()
        )

    assert psnr("--dataset=rf_pairs") < psnr("") - 1


def test_a_run_from_python_records_the_stored_dataset_that_it_was_given(folder):
    config = recording.with_dataset(load_config(), store.load("rf_pairs", "data"))
    assert (config.data.name, config.data.dir) == ("rf_pairs", str(folder / "data"))


def test_its_fields_can_be_tuned(folder):
    command(f"tune {NETWORK} {TRAIN} --search=model.features=[3] --trials=1 --workdir=study")
    assert runs.saved_config(folder / "study/trial-000").model == runs.saved_config(folder / "run").model


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate --workdir=run", "give --network my_own_nets:Net"),
        ("enhance scan.h5 --model=run --out=no.h5", "give --network my_own_nets:Net"),
        ("train --workdir=again --config=run/config.toml", "give --network my_own_nets:Net"),
        (f"train {TRAIN} --workdir=run", "give --network my_own_nets:Net"),
        ("evaluate --workdir=run --network=unet", "is my_own_nets:Net, not unet"),
        ("enhance scan.h5 --network=unet --out=no.h5", "is lobenet, not unet"),
    ],
)
def test_a_stored_name_is_never_imported(folder, line, message, capsys, monkeypatch):
    monkeypatch.delitem(sys.modules, "my_own_nets")
    before = set(folder.iterdir())
    with pytest.raises(SystemExit):
        command(line)
    (said,) = capsys.readouterr().err.splitlines()
    assert message in said
    assert "my_own_nets" not in sys.modules and set(folder.iterdir()) == before


def test_a_run_of_a_hand_written_task_is_not_taken_for_the_network_of_its_settings(folder):
    train(toy.Regression(), toy.dataset(), toy.config(steps=1), "by-hand")
    with pytest.raises(ValueError, match=r"trained by your own Task, tests\.training\.toy:Regression"):
        workflows.evaluate("by-hand", dataset="rf_pairs")


def test_rois_need_a_grid(folder):
    with pytest.raises(ValueError, match="these pairs have no grid"):
        workflows.evaluate("run", network="my_own_nets:Net", rois=workflows.ROIOptions(point_mm=[(0, 4)]))


def test_a_run_on_arrays_is_scored_on_arrays_and_builds_nothing(folder, monkeypatch, capsys):
    monkeypatch.setenv("TFDS_DATA_DIR", str(folder / "unused"))
    images = zip(("train", "validation", "test"), TARGETS[:, None], CLUTTER[:, None], strict=True)
    data = Dataset.from_pairs(**{split: (target + clutter, target) for split, target, clutter in images})
    recipe = workflows.Recipe(steps=2, settings={"batch": 1, "augmentation.crop": [12, 8]})
    workflows.train("arrays", recipe, network=nets.Net(3), data=data)
    shutil.unpack_archive(make.ARCHIVE, folder / "released")
    for workdir in "arrays", "released/unet":
        with pytest.raises(SystemExit):
            command(f"evaluate --workdir={workdir}")
        assert "was trained on arrays from Python" in capsys.readouterr().err
    assert not (folder / "unused").exists()
    # The pairs are those of the stored dataset, and so are the network and its settings.
    both = workflows.evaluate(["arrays", "run"], network=[nets.Net(3), "my_own_nets:Net"], data=data)
    summary = both.sections[0].scores.summary()
    assert summary["arrays"] == summary["run"]
