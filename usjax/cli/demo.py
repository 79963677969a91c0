"""`usjax demo`."""

from usjax.cli.dataset import DataDir
from usjax.cli.evaluate import evaluate
from usjax.cli.places import Places
from usjax.cli.train import DEFAULT_WORKDIR, Cluster, Recipe, Workdir, train


def demo(workdir: Workdir = DEFAULT_WORKDIR, data_dir: DataDir = None) -> None:
    """Simulate a dataset, train a small enhancer on it, and score it. It takes a few minutes."""
    train(Recipe(data_dir=data_dir), Cluster(), workdir)
    evaluate(Places(), [workdir])
    print(f"Next: usjax enhance FILE --model {workdir} --out enhanced.h5")
