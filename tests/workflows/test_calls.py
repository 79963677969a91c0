"""What the workflows give a Python caller. The tests of the commands cover the files that they write."""

import inspect
import json
import subprocess
import sys

import h5py
import numpy as np
import pytest
import typer

import usjax
from tests.io.scenes import POINT, WAVELENGTH
from tests.io.test_readers import FIXTURES
from usjax import cli, workflows
from usjax.workflows import (
    BeamformerOptions,
    GridOptions,
    OptionError,
    Progress,
    RecordingOptions,
    ROIOptions,
)

UFF = FIXTURES / "linear-plane-rf.uff"


def test_every_command_has_a_function_that_documents_each_argument():
    names = []
    for name, command in typer.main.get_command(cli.app).commands.items():
        names += [f"{name}_{each}" for each in getattr(command, "commands", ())] or [name]
    renamed = {
        "dataset_build": "build_dataset",
        "dataset_list": "list_datasets",
        "dataset_show": "show_dataset",
    }
    for name in names:
        function = getattr(workflows, renamed.get(name, name))
        lines = inspect.getdoc(function).partition("Args:")[2].splitlines()
        documented = {word for line in lines for word in line.partition(":")[0].replace(",", " ").split()}
        assert not inspect.signature(function).parameters.keys() - documented, name


def test_python_values_go_in_and_results_come_out_with_nothing_printed(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr("usjax.workflows.blocks.BLOCK_VALUES", 1)
    grid, seen = usjax.Grid(np.linspace(1e-3, 3.5e-3, 49), np.linspace(11e-3, 13e-3, 65)), []
    reading = RecordingOptions(frames=(0, 0), transmits=slice(0, None, 2))
    formed = workflows.beamform(UFF, tmp_path / "a.h5", reading=reading, grid=grid, on_progress=seen.append)
    assert formed.files == [tmp_path / "a.h5", tmp_path / "a.png"]
    assert seen == [Progress("Beamforming", 1, 2, "frames"), Progress("Beamforming", 2, 2, "frames")]
    assert (formed.recording.transmit_numbers, formed.recording.transmits_in_file) == ((0, 2), 3)
    with h5py.File(tmp_path / "a.h5") as file:
        settings, envelope = json.loads(file.attrs["settings"]), file["envelope"][0]
    assert (settings["frames"], settings["transmits"]) == ("0,0", "0::2")
    assert np.linalg.norm(grid.points().reshape(-1, 2)[envelope.argmax()] - POINT) < WAVELENGTH / 4

    measured = workflows.measure(
        tmp_path / "a.h5", ROIOptions(point_mm=[(1e3 * POINT).tolist()]), frames=(0,)
    )
    (row,) = measured.rows["points"]
    assert row["axial_fwhm_mm"] == pytest.approx(1e3 * usjax.metrics.point_fwhm(envelope, grid, POINT).axial)
    assert capfd.readouterr() == ("", "")


def test_means_leave_out_what_could_not_be_measured():
    rows = [
        {"frame": frame, "x_mm": 0.0, "z_mm": 9.0, "axial": axial, "lateral": None}
        for frame, axial in [(0, 1.0), (0, None), (0, 2.0), (1, 9.0)]
    ]
    assert workflows.Measurements({"points": rows}).means("points", 0) == {"axial": 1.5, "lateral": None}


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: GridOptions(z_mm=(1, 2), depth_mm=3), "`z_mm` and `depth_mm` cannot be used together"),
        (lambda: GridOptions(pixel_mm=0.0), "`pixel_mm`: it must be above zero"),
        (lambda: BeamformerOptions(tgc=50), "`tgc`: it must be at most 20, not 50"),
        (lambda: workflows.Recipe(steps=0), "`steps`: it must be at least 1, not 0"),
        (lambda: workflows.Cluster(hosts=2), "`coordinator`, `hosts` and `host` together"),
        (lambda: workflows.beamform(UFF, []), "`out`: name at least one file"),
        (
            lambda: workflows.beamform(UFF, "a.h5", dynamic_range=np.nan),
            "`dynamic_range`: it must be at least",
        ),
        (lambda: workflows.simulate("a.h5", point_mm=[(1, 2, 3)]), "`point_mm`: it must be a list of rows"),
    ],
)
def test_wrong_options_are_named_as_python_spells_them(call, message):
    with pytest.raises(OptionError, match=message):
        call()


def test_a_bare_import_reaches_them_checks_types_and_leaves_jax_free_to_join_other_hosts():
    """In a process of its own, since here the type checker refuses wrong types first."""
    script = """
import numpy, pytest, usjax
w = usjax.workflows
for wrong, message in [
    (lambda: w.GridOptions(x_mm=3), "`x_mm`: it must be 2 numbers"),
    (lambda: w.BeamformerOptions(beamformer="mv"), "`beamformer`: 'mv' is not one of 'das', "),
    (lambda: w.RecordingOptions(sound_speed="fast"), "`sound_speed`: 'fast' is not one of 'auto'"),
]:
    with pytest.raises(w.OptionError, match=message):
        wrong()
assert w.GridOptions(x_mm=numpy.array([-3, 3])).x_mm == [-3, 3]
w.train, w.reproduce
from jax._src import xla_bridge
assert not xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", script], check=True)
