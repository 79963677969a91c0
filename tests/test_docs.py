"""The manual's examples run, and its reference has every public name.

A page's `python` blocks and cheap commands run in order, in a folder that holds what `samples` makes. Its
other commands go through the real parser. The `SLOW` pages run under `make examples`, and otherwise have only
their names and options checked.
"""

import ast
import contextlib
import functools
import inspect
import itertools
import pkgutil
import re
import shlex
import shutil
import textwrap
from pathlib import Path
from unittest import mock

import jax
import numpy as np
import pytest
import scipy.io
import typer

import usjax
from tests.builders import simulated
from tests.tracking.scenes import region, write_dicom
from tfds_builders import simulated_rf, store
from usjax import cli
from usjax._core.settings import checked, parse_overrides
from usjax.cli.commands import parsed
from usjax.enhancement.opening import SHIPPED
from usjax.training import loop
from usjax.workflows import Recipe, SpeckleRecipe
from usjax.workflows.runs import configure

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", *sorted(f"docs/{page.name}" for page in ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```(python|sh)\n(.*?)^\1```", re.DOTALL | re.MULTILINE)
SLOW = {
    f"docs/{name}.md"
    for name in ("beamforming", "commands", "doppler", "speckle", "tracking", "unet", "your-network")
}
CHEAP = {"info", "beamform", "measure", "simulate", "enhance"}
LONG_WORKFLOWS = [
    "build_dataset",
    "train",
    "tune",
    "evaluate",
    "demo",
    "reproduce",
    "speckle_search",
    "speckle_nodes",
]
PLACEHOLDER = re.compile(r"[A-Z_]{2,}(\.\w+)?")
OURS = ("usjax", "tfds_builders")
SCRIPTS = {"train.py": "train", "evaluate.py": "evaluate"}
DESCRIPTOR = """
data = "channels"
axes = ["frame", "transmit", "element", "sample"]
sampling_frequency = "sampling_frequency"
center_frequency = "center_frequency"
positions = "positions"
angles = "angles"
"""


def write_scan(folder):
    """Two frames of three plane waves on a point and faint speckle, in MUST's layout and in ours."""
    probe = usjax.Probe.linear(elements=64, pitch=3e-4, center_frequency=5e6)
    angles, x, times = np.radians([-5, 0, 5]), probe.positions[:, 0], np.arange(256) / 20e6
    rng = np.random.default_rng(0)
    across, down, strength = np.vstack(
        [[0, 6e-3, 30], rng.uniform([-9e-3, 1e-3, -1], [9e-3, 9e-3, 1], (60, 3))]
    ).T
    out = np.outer(np.sin(angles), across) + np.outer(np.cos(angles), down)
    lag = times[:, None] - (out[:, None, None] + np.hypot(x[:, None, None] - across, down)) / 1540
    lag = lag - np.reshape([0, 1e-8], (2, 1, 1, 1, 1))
    frames = (np.exp(-((5e6 * lag) ** 2)) * np.cos(2 * np.pi * 5e6 * lag) @ strength).astype(np.float32)
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(angles), sampling_frequency=20e6)
    usjax.io.save(folder / "scan.h5", usjax.Recording(frames, acquisition))
    (folder / "scan.toml").write_text(DESCRIPTOR)
    delays = np.outer(np.sin(angles), x) / 1540  # On our clock, so that time zero stays where it is.
    param = {"fs": 20e6, "fc": 5e6, "pitch": 3e-4, "TXdelay": delays}
    scipy.io.savemat(folder / "scan.mat", {"RF": frames.T, "param": param})


def write_echo(folder, heart):
    frames = np.concatenate([heart.frames, heart.frames[::-1]] * 3)
    box = region([0, 0, *(side - 1 for side in frames.shape[1:])], [100 * size for size in heart.spacing])
    write_dicom(folder / "echo.dcm", frames, regions=[box], FrameTime=20)
    np.savetxt(folder / "wall.csv", heart.contour, delimiter=",", header="row,column", comments="")


def write_dataset(folder):
    with mock.patch.object(simulated_rf, "simulated", simulated.noise):
        store.build("simulated_rf/demo", folder, simulated.TINY)


def write_run(workdir):
    Path(workdir).mkdir(parents=True, exist_ok=True)
    shutil.copy(SHIPPED, Path(workdir, "model.h5"))


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    """The files that examples may name. While it lasts, hearts are small and training is only checked."""
    folder, simulate_heart = tmp_path_factory.mktemp("samples"), usjax.simulation.simulate_heart
    small = usjax.simulation.Scanner(shape=(96, 120), frame_rate=20)

    def small_heart(*arguments, **options):
        return simulate_heart(*arguments, **{"frames": 8, "scanner": small} | options)

    def train(task, dataset, config, workdir, **options):
        if isinstance(task, usjax.training.OwnNetworkTask):  # The shipped weights cannot stand in for it.
            return loop.train(task, dataset, config.changed({"steps": 1}), workdir, **options)
        return write_run(workdir)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(usjax.simulation, "simulate_heart", small_heart)
        patch.setattr(usjax.training, "train", mock.create_autospec(usjax.training.train, side_effect=train))
        patch.setenv("TFDS_DATA_DIR", str(folder / "DIR"))
        write_scan(folder)
        write_echo(folder, small_heart())
        write_dataset(folder / "DIR")
        for name in "demo", "mine":
            write_run(folder / "runs" / name)
        yield folder


def blocks(page):
    """The language and source of each, padded so that a traceback gives the page's line."""
    text = (ROOT / page).read_text(encoding="utf-8")
    for block in BLOCK.finditer(text):
        yield block[2], "\n" * text.count("\n", 0, block.start(3)) + textwrap.dedent(block[3])


def commands(block):
    """The words of each command, without its comment or redirection."""
    for line in block.replace("\\\n", " ").splitlines():
        words = shlex.split(line, comments=True)
        for is_joint, command in itertools.groupby(words, {"&&", "|", ";"}.__contains__):
            if not is_joint:
                yield list(itertools.takewhile(lambda word: word != ">", command))


def check_calls(source, names):
    """Run only the imports. Each name under one must exist, and each call to it must fit its signature."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import | ast.ImportFrom):
            exec(ast.unparse(node), names)
        elif isinstance(node, ast.Attribute | ast.Call):
            path = ast.unparse(getattr(node, "func", node))
            if re.fullmatch(r"[\w.]+", path) and path.partition(".")[0] in names:
                found = eval(path, names)
                if isinstance(node, ast.Call) and getattr(found, "__module__", "").startswith(OURS):
                    keywords = {each.arg: None for each in node.keywords if each.arg}
                    inspect.signature(found).bind_partial(*node.args, **keywords)


def check_command(arguments):
    """Parse it, and check any settings, but leave its work undone."""
    command = root = typer.main.get_command(cli.app)
    path = []
    while hasattr(command, "commands") and not arguments[len(path)].startswith("-"):
        path.append(arguments[len(path)])
        command = command.commands[path[-1]]
    command.callback = mock.Mock(return_value=None)
    root.main(arguments, "usjax", standalone_mode=False)
    if not command.callback.called:  # It asked for help.
        return
    given = command.callback.call_args.kwargs
    if "preset" in given:
        kind = SpeckleRecipe if path[0] == "speckle" else Recipe
        values = parsed(kind, given)
        values["preset"] = values["preset"] or ("like" if given.get("like") else None)
        configure(kind(**values | {"config_file": None}))
    if name := given.get("dataset") or (path[0] == "dataset" and given.get("name")):
        settings = store._lookup(name)[1].settings
        if path == ["dataset", "build"]:
            checked(type(settings), settings.model_dump() | parse_overrides(given["settings"] or []))
    if path in (["train"], ["demo"]) and given["workdir"]:
        write_run(given["workdir"])


def run_command(words, cheap=()):
    """Run it if it is one of the `cheap`, with no placeholder in capitals. Otherwise check it."""
    if words[0] == "make":
        targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
        assert {word for word in words[1:] if "=" not in word} <= set(targets)
    elif words[0] == "python" and words[1] in SCRIPTS:
        check_command([SCRIPTS[words[1]], *words[2:]])
    elif "usjax" in words[:2]:  # Perhaps after a launcher, such as srun.
        arguments = words[words.index("usjax") + 1 :]
        runs = arguments[0] in cheap and not any(map(PLACEHOLDER.fullmatch, arguments))
        (cli.main if runs else check_command)(arguments)


@contextlib.contextmanager
def long_workflows_checked():
    """Each has its arguments and its recipe checked, and its work left undone."""

    def check(*arguments, **options):
        for value in [*arguments, *options.values()]:
            if isinstance(value, Recipe):
                configure(value)
        return mock.MagicMock()

    with pytest.MonkeyPatch.context() as patch:
        for name in LONG_WORKFLOWS:
            function = inspect.unwrap(getattr(usjax.workflows, name))
            patch.setattr(usjax.workflows, name, mock.create_autospec(function, side_effect=check))
        yield


@pytest.fixture(scope="module")
def run(samples, tmp_path_factory):
    @functools.cache
    def run_page(page):
        names, cheap = {"usjax": usjax}, CHEAP | {"track"} if page in SLOW else CHEAP
        folder = shutil.copytree(samples, tmp_path_factory.mktemp("page"), dirs_exist_ok=True)
        checking = long_workflows_checked if page == "docs/commands.md" else contextlib.nullcontext
        with contextlib.chdir(folder), checking():
            for language, source in blocks(page):
                if language == "python":
                    exec(compile(source, ROOT / page, "exec"), names)
                else:
                    for words in commands(source):
                        print("$", *words)
                        run_command(words, cheap)
        return names

    return run_page


@pytest.mark.parametrize("page", sorted(SLOW))
def test_names_and_options(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"usjax": usjax}
    for language, source in blocks(page):
        if language == "python":
            check_calls(source, names)
        else:
            for words in commands(source):
                run_command(words)


@pytest.mark.parametrize(
    "page", [pytest.param(page, marks=[pytest.mark.slow] * (page in SLOW)) for page in PAGES]
)
def test_examples(page, run):
    arrays = {name: value for name, value in run(page).items() if isinstance(value, jax.Array)}
    assert not [name for name, value in arrays.items() if value.dtype == "float32" and np.isnan(value).all()]


@pytest.mark.slow
def test_beamforming_gives_what_it_says(run):
    names = run("docs/beamforming.md")
    brightest = np.unravel_index(names["decibels"].argmax(), names["grid"].shape)
    np.testing.assert_allclose(names["grid"].points()[brightest], [2e-3, 15e-3], atol=5e-5)
    assert names["focused"].sound_speed == pytest.approx(1540, abs=5)


@pytest.mark.slow
def test_commands_gives_what_it_says(run):
    names = run("docs/commands.md")
    brightest = np.unravel_index(names["total"].argmax(), names["grid"].shape)
    np.testing.assert_allclose(names["grid"].points()[brightest], [0, 10e-3], atol=1e-4)
    assert 0.1 < names["point"]["lateral_fwhm_mm"] < 1


@pytest.mark.slow
def test_speckle_gives_what_it_says(run):
    names = run("docs/speckle.md")
    assert names["truth"].shape == (4, 49, 2)
    assert names["heart"].myocardium[tuple(np.round(names["nodes"]).astype(int).T)].all()
    # The page's own heart has room for all 30 nodes, and the small one that stands in for it does not.
    heart = usjax.simulation.heart.cine.simulate_heart(frames=8)
    assert usjax.select_nodes(heart.frames, count=30, mask=heart.myocardium).shape == (30, 2)


def test_the_readmes_loss(run):
    names = run("README.md")
    pair, gradient, constants = names["pair"], names["gradient"], names["constants"]
    downhill = pair["input"] * (1 - 0.01 * np.sign(gradient * pair["input"]))
    assert 0 < usjax.losses.kld_mslae(downhill, pair["target"], **constants) < names["loss"]


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ("usjax train --stepz 3", "--stepz"),
        ("srun usjax train --preset huge", "huge"),
        ("python train.py --set model.widht=3", "widht"),
        ("usjax dataset build simulated_rf --set wavez=3", "wavez"),
        ("usjax evaluate --dataset missing", "missing"),
        ("usjax beamform FILE --out a.h5 --fnumber 1", "--fnumber"),
    ],
)
def test_a_wrong_command_fails_without_running(line, fault):
    with pytest.raises((typer.TyperException, ValueError), match=fault):
        run_command(shlex.split(line))


@pytest.mark.parametrize("source", ["usjax.io.lode", "from usjax import plan\nx = [plan(a, lode=1)]"])
def test_a_wrong_call_fails_without_running(source):
    with pytest.raises((AttributeError, TypeError), match="lode"):
        check_calls(source, {"usjax": usjax})


def test_the_reference_has_every_public_name_once():
    text = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/api/*.md"))
    listed = [id(pkgutil.resolve_name(path)) for path in re.findall(r"^::: (\S+)", text, re.MULTILINE)]
    top = {name: getattr(usjax, name) for name in usjax.__all__}
    public = {name: value for name, value in top.items() if not inspect.ismodule(value)}
    for name, module in top.items():
        if inspect.ismodule(module):
            own = [
                key
                for key, value in vars(module).items()
                if getattr(value, "__module__", "") == module.__name__
            ]
            members = getattr(module, "__all__", [key for key in own if not key.startswith("_")])
            public |= {f"{name}.{member}": getattr(module, member) for member in members}
    missing = [f"::: usjax.{name}" for name, value in public.items() if id(value) not in listed]
    assert not missing, "add these lines to docs/api/"
    assert len(set(listed)) == len(listed)
