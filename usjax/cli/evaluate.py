"""`usjax evaluate`."""

from typing import Annotated, Literal

from typer import Option

from usjax.cli.dataset import DataDir, of_run
from usjax.cli.text import print_table
from usjax.cli.train import DEFAULT_WORKDIR, Workdir


def evaluate(
    workdir: Workdir = DEFAULT_WORKDIR,
    split: Annotated[Literal["test", "validation"], Option(help="The images to score.")] = "test",
    data_dir: DataDir = None,
) -> None:
    """Score a run's best model on whole images that it did not train on."""
    from usjax import evaluation
    from usjax.io.models import load_enhancer
    from usjax.training import runs

    config, model = runs.saved_config(workdir), load_enhancer(workdir)
    data = of_run(config.data.name, data_dir or config.data.dir)
    runs.check_same_run(workdir, config, data.fingerprint)
    examples = data.split(split)
    scores = evaluation.evaluate(model, examples)
    folder = workdir / ("evaluation" if split == "test" else f"evaluation-{split}")
    title = f"{config.data.name}, {split} split"
    evaluation.write_report(folder, scores, model, examples, title)

    def cell(spread: dict[str, float], digits: int) -> str:
        return f"{spread['mean']:.{digits}f} ± {spread['std']:.{digits}f}"

    digits = {"psnr": 2, "ssim": 3, "kl": 3, "echogenicity": 2}
    print(f"{title}: {len(examples)} images")
    print_table(
        [
            ("", "PSNR (dB)", "SSIM", "KL", "Echogenicity (dB)"),
            *(
                (row, *(cell(values[name], places) for name, places in digits.items()))
                for row, values in scores.summary().items()
            ),
            ("target", "", "", "", cell(scores.echogenicity("target"), 2)),
        ]
    )
    print(f"Wrote metrics.json, details.json and comparison.png in {folder}")
