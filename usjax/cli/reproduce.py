"""`usjax reproduce`."""

from typing import Annotated

from typer import Option

from usjax import workflows
from usjax.cli.progress import progress
from usjax.cli.text import print_tables, say
from usjax.cli.train import print_trained
from usjax.workflows.options import Cluster, ConfigFile, DataDir, ROIOptions, Settings, StartFrom, Steps


def reproduce(
    cluster: Cluster,
    rois: ROIOptions,
    workdir: Annotated[str, Option(metavar="DIR", help="The folder for all the runs.")] = "runs/paper",
    simulated: Annotated[
        bool,
        Option("--simulated", help="Only compare the two losses, on the demo's data, with a small U-Net."),
    ] = False,
    seeds: Annotated[int, Option(min=1, help="How many times to repeat each training.")] = 1,
    config_file: ConfigFile = None,
    settings: Settings = None,
    steps: Steps = None,
    start_from: StartFrom = None,
    data_dir: DataDir = None,
) -> None:
    """Rerun the four trainings of Viñals and Thiran (2023).

    It prints their figures beside ours.
    Run the same command again to resume. The regions of interest (ROIs) are measured in the phantom's image.
    """
    with progress() as show:
        done = workflows.reproduce(
            workdir,
            simulated=simulated,
            seeds=seeds,
            config_file=config_file,
            settings=settings,
            steps=steps,
            start_from=start_from,
            data_dir=data_dir,
            rois=rois,
            cluster=cluster,
            on_start=lambda folder: print(f"\n{folder.name}", flush=True),
            on_trained=print_trained,
            on_progress=show,
            on_note=say,
        )
    if done.report is None:
        say("For the report, run this again on the host that has the runs, without the multi-host options.")
        return
    print()
    print_tables(done.tables)
    for note in done.notes:
        say(note)
    say(f"Wrote {done.report}, with JSON and CSV files beside it")
