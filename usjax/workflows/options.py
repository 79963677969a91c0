"""The options of the workflows, each declared once for Python and for the command line.

`usjax --help` reads this module, so it imports neither NumPy nor JAX.
"""

import dataclasses
import math
import os
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias, Union

from usjax.workflows.declaring import Help, OptionError, Options

if TYPE_CHECKING:  # Importing it would add a sixth to the time of `usjax --help`.
    import usjax.io.urls
    from usjax.beamforming.processing import Processing

PathLike: TypeAlias = Union[str, os.PathLike, "usjax.io.urls.Url"]
Selection: TypeAlias = int | slice | Sequence[int]
Span: TypeAlias = tuple[float, float]
Rows: TypeAlias = Sequence[Sequence[float]]

DEFAULT_WORKDIR = "runs/demo"
SELECTION = "counted from 0: one (3), a list (0,2,5) or a range (10:20, ::2)."

ConfigFile = Annotated[PathLike | None, Help("A TOML file of settings.", form="location", flag="--config")]
Settings = Annotated[
    Mapping[str, object] | None,
    Help("Change one setting. Repeat it for more.", "NAME=VALUE", "settings", flag="--set"),
]
Steps = Annotated[int | None, Help("Train up to this step.", min=1)]
StartFrom = Annotated[
    PathLike | None,
    Help(
        "A run whose best weights to start from, or `shipped` for those that come with usjax.",
        form="location",
    ),
]
DataDir = Annotated[
    PathLike | None,
    Help("Where datasets are kept: $TFDS_DATA_DIR or ~/tensorflow_datasets by default.", form="location"),
]
DemoNetwork = Annotated[
    Literal["bands", "unet"], Help("The enhancer to train: a small band-gain network, or a small U-Net.")
]
DynamicRange = Annotated[float, Help("The dynamic range of the pictures.", "DB", min=1)]
PhantomKind = Annotated[
    Literal["random", "tissue", "uniform", "points", "vessel"] | None,
    Help(
        "random (the default) has inclusions, tissue has layers and vessels, uniform is plain speckle, "
        "points has point targets, and vessel has flowing blood."
    ),
]
PhysicsKind = Annotated[
    Literal["ideal", "waves", "random"],
    Help(
        "ideal is the transpose of beamforming. waves adds geometric spreading and the array's edge waves. "
        "random also adds aberration, reverberation and noise."
    ),
]
DatasetFormat = Annotated[
    Literal["array_record", "tfrecord"],
    Help("tfrecord also writes a TFRecord copy, for tfds.load.", flag="--format"),
]


@dataclasses.dataclass(frozen=True)
class RecordingOptions(Options):
    """How to read channel data. Values replace the file's, as in `usjax.load`.

    Attributes:
        describe: A TOML descriptor, for a layout of your own.
        part: Which recording, if the file holds several.
        frames, transmits: Which to use: an index, a list of them or a slice.
        probe: The name of a preset, in place of the file's elements.
        sound_speed: In m/s, or `"auto"` for the speed that makes the first frame sharpest.
        angles_deg: Of plane waves, one for each transmit in the file.
    """

    describe: Annotated[
        PathLike | None,
        Help("A TOML descriptor that says where the data is in a file of unknown layout.", form="location"),
    ] = None
    part: Annotated[
        str | None, Help("Which recording to read, if the file holds several. `usjax info` lists them.")
    ] = None
    frames: Annotated[Selection | None, Help(f"The frames to use, {SELECTION}", form="selection")] = None
    transmits: Annotated[
        Selection | None, Help("The transmits to use, written as for --frames.", form="selection")
    ] = None
    probe: Annotated[str | None, Help("A preset, such as L11-5v, in place of the file's probe.")] = None
    sound_speed: Annotated[
        float | Literal["auto"] | None,
        Help("The speed of sound. auto finds the one that gives the sharpest image.", "M/S|auto", "speed"),
    ] = None
    center_frequency: Annotated[float | None, Help("The centre frequency of the echoes.", "HZ")] = None
    sampling_frequency: Annotated[float | None, Help("The rate at which each channel was sampled.", "HZ")] = (
        None
    )
    demodulation_frequency: Annotated[
        float | None, Help("The frequency that IQ data was mixed down from.", "HZ")
    ] = None
    start_time: Annotated[
        float | None,
        Help(
            "The time of the first sample, counted from when the wave crosses the centre of the array. "
            "For single-element transmits, it is counted from each firing.",
            "S",
        ),
    ] = None
    pulse_delay: Annotated[
        float | None,
        Help("How long after its geometric travel time an echo peaks, owing to the pulse and the lens.", "S"),
    ] = None
    pitch: Annotated[float | None, Help("The distance between elements.", "M")] = None
    angles_deg: Annotated[
        Sequence[float] | None, Help("The steering angle of each plane wave.", "A,B,...", "numbers")
    ] = None
    frame_rate: Annotated[float | None, Help("The frame rate, which replaces the file's times.", "HZ")] = None
    channel_map: Annotated[
        str | None,
        Help(
            "For Verasonics: which column of RcvData holds each element. Give Connector, ConnectorES, none, "
            "or a list of columns counted from 1.",
            "MAP",
        ),
    ] = None


@dataclasses.dataclass(frozen=True)
class GridOptions(Options):
    """Changes to the default grid, which covers the record in steps of λ/4 in `x` and λ/8 in `z`.

    Attributes:
        x_mm, z_mm: The extent along the array and in depth, each as `(from, to)`.
        depth_mm: The depth at which the image ends. It starts at the default depth.
        pixel_mm: The size of square pixels.
        shape: The number of rows and columns instead.
        polar: Use a polar (sector) grid.
        sector_deg: The sector's angles, as `(from, to)`.
    """

    x_mm: Annotated[Span | None, Help("The extent along the array.", "FROM TO")] = None
    z_mm: Annotated[Span | None, Help("The extent in depth.", "FROM TO")] = None
    depth_mm: Annotated[float | None, Help("The depth at which the image ends.")] = None
    pixel_mm: Annotated[float | None, Help("The size of square pixels.")] = None
    shape: Annotated[
        tuple[int, int] | None, Help("The number of pixels, in place of their size.", "ROWS COLUMNS")
    ] = None
    polar: Annotated[bool, Help("Use a polar (sector) grid. Pictures are scan-converted.")] = False
    sector_deg: Annotated[Span | None, Help("The sector's angles.", "FROM TO")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        for pair in [("z_mm", "depth_mm"), ("pixel_mm", "shape"), ("x_mm", "polar"), ("x_mm", "sector_deg")]:
            if set(pair) <= self.given().keys():
                raise OptionError(f"`{pair[0]}` and `{pair[1]}` cannot be used together")
        sizes = {
            "depth_mm": self.depth_mm,
            "pixel_mm": self.pixel_mm,
            "shape": None if self.shape is None else min(self.shape),
        }
        for name, size in sizes.items():
            if size is not None and not 1e-6 < size < math.inf:
                raise OptionError("it must be above zero", name)
        for name, ends, most in [
            ("x_mm", self.x_mm, 1000),
            ("z_mm", self.z_mm, 1000),
            ("depth_mm", [self.depth_mm or 0], 1000),
            ("sector_deg", self.sector_deg, 180),
        ]:
            if ends is not None and not all(abs(end) <= most for end in ends):
                raise OptionError(f"it must lie within ±{most}: check its unit", name)


@dataclasses.dataclass(frozen=True)
class ProcessingOptions(Options):
    """The filters and the receive apodization, for every workflow that forms images from a recording.

    Attributes:
        band: The `(low, high)` frequencies to keep, with a zero-phase filter.
        tgc: The attenuation that time-gain compensation undoes, in dB/(cm·MHz).
        f_number, window: The receive apodization. By default it is the elements' directivity.
    """

    band: Annotated[Span | None, Help("The edges of a zero-phase band-pass filter.", "HZ HZ")] = None
    tgc: Annotated[
        float | None,
        Help(
            "Time-gain compensation for this attenuation. Soft tissue has about 0.5.",
            "DB/CM/MHZ",
            min=0,
            max=20,
        ),
    ] = None
    f_number: Annotated[
        float | None,
        Help(
            "The receive F-number: depth / aperture width. By default all the elements are used, "
            "except that doppler uses 1.5, or more for a pitch above a wavelength."
        ),
    ] = None
    window: Annotated[
        Literal["tukey", "hann", "hamming", "rectangular"],
        Help("The shape of the receive apodization. It needs --f-number."),
    ] = "tukey"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.f_number is not None and not 0 < self.f_number < math.inf:
            raise OptionError("it must be above zero", "f_number")
        if self.f_number is None and self.window != "tukey":
            raise OptionError(f"`window` {self.window} needs an `f_number`")

    def over(self, trained: "Processing") -> "ProcessingOptions":
        """The options that a model was `trained` with, except those that are changed here."""
        return ProcessingOptions(**vars(trained) | {name: vars(self)[name] for name in self._changed()})

    def as_settings(self) -> dict[str, object]:
        """Those that were changed, as a dataset's settings."""
        return {f"processing.{name}": value for name, value in self._changed().items()}

    def as_flags(self) -> list[str]:
        """The same, as words of a command."""
        words = []
        for name, value in self._changed().items():
            values = value if isinstance(value, tuple | list) else [value]
            words += [
                f"--{name.replace('_', '-')}",
                *(each if isinstance(each, str) else f"{each:.12g}" for each in values),
            ]
        return words

    def _changed(self) -> dict[str, object]:
        defaults = vars(ProcessingOptions())
        return {name: getattr(self, name) for name, value in defaults.items() if getattr(self, name) != value}


@dataclasses.dataclass(frozen=True)
class BeamformerOptions(ProcessingOptions):
    """`ProcessingOptions`, with the choice of beamformer.

    Attributes:
        beamformer: Delay-and-sum, an adaptive method, or the regularised inverse.
        method: How delay-and-sum is computed, as in `usjax.beamform`.
    """

    beamformer: Annotated[
        Literal["das", "coherence-factor", "dmas", "minimum-variance", "least-squares"],
        Help(
            "das is delay-and-sum, and least-squares is the regularised inverse. The other three are "
            "adaptive: dmas is delay-multiply-and-sum."
        ),
    ] = "das"
    method: Annotated[
        Literal["auto", "das", "spectral"],
        Help(
            "How to compute the delay-and-sum image: das directly, spectral by f-k (Stolt) migration, "
            "and auto by whichever is faster."
        ),
    ] = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method == "spectral" and self.beamformer not in ("das", "least-squares"):
            raise OptionError(f"`method` spectral cannot compute `beamformer` {self.beamformer}")
        if self.beamformer == "least-squares" and (self.f_number, self.window) != (None, "tukey"):
            raise OptionError("`beamformer` least-squares takes no `f_number` or `window`")


@dataclasses.dataclass(frozen=True)
class ROIOptions(Options):
    """The regions of interest (ROIs) to measure in an image.

    Attributes:
        phantom: A PICMUS phantom file, for all its targets.
        lesion_mm: An `(x, z, radius)` for each lesion. Its inner 80% is compared with a ring of equal area.
        background_mm: The `(x, z, radius)` of a disc to compare lesions with, in place of the ring.
        point_mm: An `(x, z)` for each point whose FWHM is wanted.
        speckle_mm: An `(x, z, width, height)` for each rectangle of uniform speckle.
        resolution_mm: The lateral resolution, which PICMUS's contrast needs.
    """

    phantom: Annotated[
        PathLike | None, Help("A PICMUS phantom file. All its targets are measured.", form="location")
    ] = None
    lesion_mm: Annotated[
        Rows | None, Help("A circular ROI for contrast, CNR and gCNR. May be repeated.", "X,Z,RADIUS", "rows")
    ] = None
    background_mm: Annotated[
        Sequence[float] | None,
        Help("A disc to compare lesions with, in place of a ring.", "X,Z,RADIUS", "numbers"),
    ] = None
    point_mm: Annotated[
        Rows | None, Help("A point target, for its FWHM. May be repeated.", "X,Z", "rows")
    ] = None
    speckle_mm: Annotated[
        Rows | None,
        Help("An ROI of uniform speckle, for its SNR and size. May be repeated.", "X,Z,WIDTH,HEIGHT", "rows"),
    ] = None
    resolution_mm: Annotated[float | None, Help("The lateral resolution, which PICMUS's contrast needs.")] = (
        None
    )


@dataclasses.dataclass(frozen=True)
class ScannerOptions(Options):
    """The acquisition to simulate. It is sampled at four times the centre frequency.

    Attributes:
        probe: The name of a preset.
        transmit: The kind of wave. Focused waves meet at half the depth.
        waves, span_deg: The number of transmits, and the angle from the first to the last.
        depth_mm: How deep to record.
        sound_speed: The speed of sound in the phantom, in m/s.
    """

    probe: Annotated[str, Help("A preset probe, such as L11-5v, P4-2v or C5-2v.")] = "L7-4"
    transmit: Annotated[
        Literal["plane", "diverging", "focused", "single-element"], Help("The kind of wave.")
    ] = "plane"
    waves: Annotated[int, Help("The number of transmits.", min=1, max=1024)] = 5
    span_deg: Annotated[float, Help("The angle between the first and last waves.", min=0, max=150)] = 16.0
    depth_mm: Annotated[float, Help("How deep to record.", min=2, max=400)] = 40.0
    sound_speed: Annotated[float, Help("The speed of sound in the phantom.", "M/S")] = 1540.0


@dataclasses.dataclass(frozen=True)
class Recipe(Options):
    """The settings of a run: a preset, changed by a TOML file, then by `settings`, then by the other fields.

    Attributes:
        preset: By default `demo`, or `like` when training for a recording.
        config_file: A TOML file of settings, such as a run's `config.toml`.
        settings: Values by dotted name, as in `{"model.width": 8}`.
        steps: Train up to this step.
        seed: For the initial weights, the shuffling and the crops.
        checkpoint_every: The number of steps between checkpoints.
        start_from: An earlier run, whose best weights to fine-tune, or `"shipped"`.
        dataset: Such as `simulated_rf/demo`. It is built if need be.
        data_dir: Where datasets are kept: `$TFDS_DATA_DIR` or `~/tensorflow_datasets` by default.
    """

    preset: Annotated[
        Literal["demo", "enhancer", "like", "lobenet", "unet", "paper", "speckle", "speckle-paper"] | None,
        Help(
            "The settings to start from. Each trains one network. Band gains: demo (the default). LobeNet: "
            "lobenet, enhancer, like. The U-Net: unet, paper. SpeckleDNet: speckle, speckle-paper."
        ),
    ] = None
    config_file: ConfigFile = None
    settings: Settings = None
    steps: Steps = None
    seed: Annotated[
        int | None, Help("The random seed for the initial weights, the shuffling and the crops.", min=0)
    ] = None
    checkpoint_every: Annotated[int | None, Help("The number of steps between checkpoints.", min=1)] = None
    start_from: StartFrom = None
    dataset: Annotated[
        str | None, Help("The dataset to train on, such as simulated_rf/demo. It is built if it is missing.")
    ] = None
    data_dir: DataDir = None


@dataclasses.dataclass(frozen=True)
class SpeckleRecipe(Recipe):
    """A `Recipe` that starts from one of SpeckleDNet's presets."""

    preset: Annotated[Literal["speckle-paper", "speckle"], Help("The settings to start from.")] = (
        "speckle-paper"
    )


@dataclasses.dataclass(frozen=True)
class Cluster(Options):
    """The other hosts to train with. Joining them must come before any other use of JAX.

    Attributes:
        distributed: Join the other hosts of a Slurm, MPI, Kubernetes or TPU job.
        coordinator: Or join them at this `address:port`, where host 0 listens.
        hosts, host: With `coordinator`: how many processes train, and which this is, from 0.
    """

    distributed: Annotated[bool, Help("Join the other hosts of a Slurm, MPI, Kubernetes or TPU job.")] = False
    coordinator: Annotated[
        str | None, Help("In place of --distributed: the address at which host 0 listens.", "ADDRESS:PORT")
    ] = None
    hosts: Annotated[int | None, Help("With --coordinator: how many processes train.", min=1)] = None
    host: Annotated[int | None, Help("With --coordinator: this process's number, from 0.", min=0)] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if len({self.coordinator is None, self.hosts is None, self.host is None}) > 1:
            raise OptionError("give `coordinator`, `hosts` and `host` together")
