"""Searching for the settings that validate best."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

from usjax._core.arguments import whole
from usjax.enhancement import Network
from usjax.io.locations import Location, PathLike, check_writable, locate
from usjax.training.choosing import task_maker
from usjax.training.config import SpeckleConfig
from usjax.training.interface import Dataset
from usjax.training.search import staged
from usjax.training.tasks.enhancer import LossFunction
from usjax.workflows.declaring import OptionError
from usjax.workflows.options import Recipe, SpeckleRecipe
from usjax.workflows.reporting import OnNote, OnProgress, ignore
from usjax.workflows.runs import check_data, configure, overrides, with_data


@dataclasses.dataclass(frozen=True)
class Trial:
    """One run of a search.

    Attributes:
        workdir: The run's folder.
        settings: The values that were tried, by dotted name.
        score: Its best by validation, or None if it was pruned or could not train. Higher is better, so for
            an enhancer it is minus the level error.
        error: Why it could not train.
        stage: In the staged search, what was being chosen.
    """

    workdir: Location
    settings: dict[str, object]
    score: float | None
    error: str | None = None
    stage: str | None = None


@dataclasses.dataclass(frozen=True)
class Search:
    """The outcome of a search.

    Attributes:
        best: The winner.
        trials: All that have finished, in order.
        config_file: The winner's settings, for a `Recipe`.
    """

    best: Trial
    trials: list[Trial]
    config_file: Location


def tune(
    workdir: PathLike = "runs/tuning",
    recipe: Recipe = Recipe(),
    *,
    network: Network | None = None,
    loss: LossFunction | None = None,
    data: Dataset | None = None,
    trials: int = 30,
    search: Mapping[str, object] | None = None,
    on_trial: Callable[[Trial], object] = ignore,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Search:
    """Search with Optuna for the settings that validate best. Make the same call again to resume the study.

    Args:
        workdir: The study's folder.
        recipe: The dataset, and the settings that are not searched.
        network, loss, data: As in `train`. The fields of your own network are searched as `model.FIELD`.
        trials: How many the study should have finished in all.
        search: By dotted name, a list of choices, or a range as `"low:high"` or `"low:high:log"`. By default,
            the network's usual ranges for all that the recipe does not set.
        on_trial: Called with each trial as it finishes.
        on_progress, on_note: Called while the dataset is built, if it is missing.
    """
    from usjax.training.search import studies  # It needs Optuna, which is an extra.

    folder, trials = locate(workdir), whole("trials", trials, 1)
    check_data(recipe, data)
    fixed, config = overrides(recipe), configure(recipe, network)
    make_task = task_maker(config, network, loss)
    usual = {name: values for name, values in config.search_space.items() if name not in fixed}
    space = search or usual
    if both := sorted(fixed.keys() & space.keys()):
        raise OptionError(f"{both[0]} is both set and searched: choose one")

    def described(trial: studies.optuna.trial.FrozenTrial) -> Trial:
        score = trial.value if trial.state.name == "COMPLETE" else None
        return Trial(folder / trial.user_attrs["run"], trial.params, score, trial.user_attrs.get("error"))

    check_writable(folder)
    config, data = with_data(config, None, on_progress, on_note, data)
    study = studies.tune(
        data,
        config,
        folder,
        trials=trials,
        space=space,
        make_task=make_task,
        on_trial=lambda trial: on_trial(described(trial)),
    )
    finished = [described(trial) for trial in studies.finished(study)]
    return Search(described(study.best_trial), finished, folder / studies.BEST)


def speckle_search(
    workdir: PathLike = "runs/search",
    recipe: Recipe = SpeckleRecipe(),
    *,
    mains: Sequence[str] | None = None,
    widths: Sequence[int] | None = None,
    sizes: Sequence[int] | None = None,
    layers: Sequence[int] | None = None,
    on_trial: Callable[[Trial], object] = ignore,
    on_progress: OnProgress = ignore,
    on_note: OnNote = ignore,
) -> Search:
    """Run the staged search of Shiri et al. for SpeckleDNet's layers, by AUPRC. The same call resumes it.

    Args:
        workdir: The search's folder.
        recipe: The dataset, and the settings that are not searched.
        mains: The main paths to try. By default `three`, `four` and `five`.
        widths: The widths to try for both paths. By default 10, 16 and 22.
        sizes: The input sizes to try, in pixels. By default 14, 22, 30, 38 and 46.
        layers: The numbers of layers to try in the complementary path. By default 2, 4 and 6.
        on_trial: Called with each trial as it finishes.
        on_progress, on_note: Called while the dataset is built, if it is missing.
    """
    folder, trials = locate(workdir), []

    def report(row: dict) -> None:
        settings = {f"model.{name}": value for name, value in row["model"].items()}
        error = "its input is too small for its layers" if row["auprc"] is None else None
        trials.append(Trial(folder / row["run"], settings, row["auprc"], error, row["stage"]))
        on_trial(trials[-1])

    if not isinstance(config := configure(recipe), SpeckleConfig):
        raise OptionError("this search is SpeckleDNet's: for an enhancer, use `usjax tune`")
    check_writable(folder)
    config, data = with_data(config, None, on_progress, on_note)
    assert isinstance(config, SpeckleConfig)
    staged.staged_search(
        data,
        config,
        folder,
        mains=mains or staged.MAIN_PATHS,
        widths=widths or staged.WIDTHS,
        sizes=sizes or staged.SIZES,
        layers=layers or staged.COMPLEMENTARY_LAYERS,
        on_trial=report,
    )
    last_stage = [trial for trial in trials if trial.stage == trials[-1].stage and trial.error is None]
    return Search(max(last_stage, key=lambda trial: trial.score or 0), trials, folder / staged.BEST)
