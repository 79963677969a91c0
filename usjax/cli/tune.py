"""`usjax tune`."""

from pathlib import Path
from typing import Annotated, Any

from typer import BadParameter, Option

from usjax.cli.text import print_table, printable
from usjax.cli.train import Recipe, with_data


def tune(
    recipe: Recipe,
    workdir: Annotated[Path, Option(help="The study's folder.")] = Path("runs/tuning"),
    trials: Annotated[int, Option(min=1, help="How many the study should have finished in all.")] = 30,
    search: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=RANGE", help="LOW:HIGH, LOW:HIGH:log or [A,B]. Repeat it. Replaces the defaults."
        ),
    ] = None,
) -> None:
    """Search for the settings that validate best. The same command again goes on with the study."""
    from usjax.training.config import parse_overrides
    from usjax.training.search import studies as tuning

    fixed, config = recipe.overrides(), recipe.config()
    space = parse_overrides(search or []) or {
        k: v for k, v in tuning.default_space(config).items() if k not in fixed
    }
    if both := sorted(fixed.keys() & space.keys()):
        raise BadParameter(f"{both[0]} is both set and searched: choose one")

    def report(trial: Any) -> None:
        outcome = f"scored {trial.value:.4g}" if trial.state.name == "COMPLETE" else "was pruned"
        cause = f": {trial.user_attrs['error']}" if "error" in trial.user_attrs else ""
        print(printable(f"{trial.user_attrs['run']} {outcome}{cause}"), flush=True)

    config, data = with_data(config)
    best = tuning.tune(data, config, workdir, trials=trials, space=space, on_trial=report).best_trial
    print(f"The best is {workdir / best.user_attrs['run']}, with a validation score of {best.value:.4g}")
    print_table(
        (name, f"{value:.4g}" if isinstance(value, float) else value) for name, value in best.params.items()
    )
    print(f"Its settings, for `usjax train --config`, are in {workdir / tuning.BEST}")
