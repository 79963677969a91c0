"""The options of the workflows, each declared once for Python and for the command line.

`usjax --help` reads this package, so it imports neither NumPy nor JAX.
"""

from usjax.workflows.options.forming import BeamformerOptions, DynamicRange, GridOptions, ProcessingOptions
from usjax.workflows.options.measuring import ROIOptions
from usjax.workflows.options.reading import RecordingOptions
from usjax.workflows.options.simulating import PhantomKind, PhysicsKind, ScannerOptions
from usjax.workflows.options.training import (
    DEFAULT_WORKDIR,
    Cluster,
    ConfigFile,
    DataDir,
    DatasetFormat,
    DemoNetwork,
    Recipe,
    Settings,
    SpeckleRecipe,
    StartFrom,
    Steps,
)
from usjax.workflows.options.values import SELECTION, PathLike, Rows, Selection, Span

__all__ = [
    "DEFAULT_WORKDIR",
    "SELECTION",
    "BeamformerOptions",
    "Cluster",
    "ConfigFile",
    "DataDir",
    "DatasetFormat",
    "DemoNetwork",
    "DynamicRange",
    "GridOptions",
    "PathLike",
    "PhantomKind",
    "PhysicsKind",
    "ProcessingOptions",
    "ROIOptions",
    "Recipe",
    "RecordingOptions",
    "Rows",
    "ScannerOptions",
    "Selection",
    "Settings",
    "Span",
    "SpeckleRecipe",
    "StartFrom",
    "Steps",
]
