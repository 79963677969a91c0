"""Building, opening and listing datasets by name."""

from collections.abc import Callable, Mapping, Sequence

import tensorflow_datasets as tfds

from tfds_builders import copies
from tfds_builders.base import Builder, BuilderConfig, Source
from tfds_builders.echo_patches import EchoPatches
from tfds_builders.invivo_rf import InvivoRf
from tfds_builders.recorded_rf import RecordedRf
from tfds_builders.rf_pairs import RfPairs
from tfds_builders.simulated_probes import SimulatedProbes
from tfds_builders.simulated_rf import SimulatedRf
from usjax._core.extras import require
from usjax._core.records import Record
from usjax.io.datasets.folders import data_root as data_root
from usjax.io.datasets.folders import is_kept, stored_in, version_of
from usjax.io.datasets.stored import Split, Stored
from usjax.io.locations import PathLike
from usjax.training.interface import Dataset, Subset

BUILDERS = (SimulatedRf, SimulatedProbes, InvivoRf, RecordedRf, RfPairs, EchoPatches)


def build(
    name: str,
    data_dir: PathLike | None = None,
    settings: Mapping[str, object] | None = None,
    *,
    source: Source = None,
    tfrecord: bool = False,
    skip_corrupt: bool = False,
    beam: Sequence[str] | None = None,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
    on_note: Callable[[str], object] = lambda line: None,
) -> Dataset:
    """Open the dataset `builder/config`, first building it if it is missing or stale.

    With neither `settings` nor `source`, whatever is stored is opened and never replaced.

    Args:
        name: Such as `simulated_rf/demo`. With no `/config`, the builder's first config is used.
        data_dir: A folder or a bucket's URL. By default `$TFDS_DATA_DIR`, or else `~/tensorflow_datasets`.
        settings: Changes to the config's settings. None keeps those of the stored dataset.
        source: The path or URL to build from, or several.
        tfrecord: Write TFRecord files as well, so that `tfds.load` needs neither our code nor write access.
        skip_corrupt: Leave out files that cannot be read, in place of failing.
        beam: Options of an Apache Beam pipeline to run on, such as `["--runner=FlinkRunner"]`. An empty
            list means Beam's local runner. With None, Beam is not used.
        on_progress: Called with the number of tasks done and their total, if there is anything to build.
        on_note: Called with each line that the user should read.
    """
    copies.format_name("tfrecord" if tfrecord else copies.OURS)
    stored = load(name, data_dir) if settings is None and not source else None
    if stored and not tfrecord:
        return stored
    kind, config = _lookup(name)
    options: Record = {"skip_corrupt": skip_corrupt, "on_progress": on_progress, "on_note": on_note}
    builder = kind(data_dir=data_dir, config=config.name, changes=settings, source=source, **options)
    if not (stored and builder.stored()):
        builder.update(
            tfds.download.DownloadConfig(beam_options=None if beam is None else _beam_options(beam))
        )
    if tfrecord:
        for each in builder.configs:
            kind(data_dir=data_dir, config=each.name, **options).copy_for_tfds(None, "tfrecord")
    return _dataset(name, data_dir, versions(name, data_dir)[str(builder.version)])


def load(name: str, data_dir: PathLike | None = None, fingerprint: str | None = None) -> Dataset | None:
    """The stored version of a dataset that has `fingerprint`, or else the latest. None if there is none.

    The splits are `train`, `validation` and `test`, each a `Split` for RF pairs. `invivo_rf/volunteer`
    adds `test_carotid`, `test_back` and `phantom`. `invivo_rf/carotid` and `invivo_rf/back` split the same
    images by region. Empty splits are left out. A partial dataset, from TFDS's `max_examples_per_split`, is
    ignored.
    """
    config, found = _lookup(name)[1].name, _stored(name, data_dir)
    wanted = [each for each in found if each.fingerprints[config] == fingerprint]
    wanted = wanted or [each for each in found if not is_kept(each)]
    return _dataset(name, data_dir, wanted[-1]) if wanted else None


def versions(name: str, data_dir: PathLike | None = None) -> dict[str, Stored]:
    """Each stored version, the oldest first."""
    return {str(version_of(each)): each for each in _stored(name, data_dir) if not is_kept(each)}


def catalog() -> dict[str, tuple[type[Builder], BuilderConfig]]:
    """The builder and config of every full name."""
    return {f"{kind.name}/{each.name}": (kind, each) for kind in BUILDERS for each in kind.BUILDER_CONFIGS}


def _dataset(name: str, data_dir: PathLike | None, stored: Stored) -> Dataset:
    config = _lookup(name)[1].name
    splits = {
        split: Split(stored, stored.rows, indices) if stored.rows else Subset(stored, indices)
        for split, indices in stored.splits(config).items()
    }
    return Dataset(splits, stored.fingerprints[config], stored.folder, name, str(data_root(data_dir)))


def _stored(name: str, data_dir: PathLike | None) -> list[Stored]:
    (kind, config), root = _lookup(name), data_root(data_dir)
    found = stored_in(root / kind.name / config.name, kind.config_folders(root, config.name)[0])
    return [each for each in found if config.name in each.fingerprints and not each.is_cut_short]


def _lookup(name: str) -> tuple[type[Builder], BuilderConfig]:
    for full_name, found in catalog().items():
        if name in (full_name, found[0].name):
            return found
    raise ValueError(f"unknown dataset {name!r}: choose from {', '.join(catalog())}")


def _beam_options(flags: Sequence[str]) -> object:
    require("building on Beam", apache_beam="apache-beam")
    from apache_beam.options.pipeline_options import PipelineOptions

    return PipelineOptions(list(flags))
