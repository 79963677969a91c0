"""`usjax tune`."""

from collections.abc import Mapping
from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.forms import NetworkToTrain
from usjax.cli.progress import progress
from usjax.cli.text import print_table, say
from usjax.workflows.declaring import Help
from usjax.workflows.options import Recipe


def tune(
    recipe: Recipe,
    workdir: Annotated[str, Option(metavar="DIR", help="The study's folder.")] = "runs/tuning",
    network: NetworkToTrain = None,
    trials: Annotated[int, Option(min=1, help="The total number of trials, including earlier ones.")] = 30,
    search: Annotated[
        Mapping[str, object] | None,
        Help(
            "A setting to search over LOW:HIGH, LOW:HIGH:log or the choices [A,B]. Repeat it for several. "
            "They replace the default ranges.",
            "NAME=RANGE",
            "settings",
        ),
    ] = None,
) -> None:
    """Search for the best training settings.

    Trials are compared by their validation score. Run it again to resume.
    """
    with progress() as show:
        found = workflows.tune(
            workdir,
            recipe,
            network=network,
            trials=trials,
            search=search,
            on_trial=_print_trial,
            on_progress=show,
            on_note=say,
        )
    say(f"The best is {found.best.workdir}, with a validation score of {found.best.score:.4g}")
    settings = found.best.settings.items()
    print_table((name, f"{value:.4g}" if isinstance(value, float) else value) for name, value in settings)
    say(f"Its settings, for `usjax train --config`, are in {found.config_file}")


def _print_trial(trial: "workflows.Trial") -> None:
    outcome = "was pruned" if trial.score is None else f"scored {trial.score:.4g}"
    cause = f": {trial.error}" if trial.error else ""
    say(f"{trial.workdir.name} {outcome}{cause}")
