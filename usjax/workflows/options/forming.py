"""How to form and draw images: the grid, the filters and the beamformer."""

import dataclasses
import math
from typing import TYPE_CHECKING, Annotated, Literal

from usjax.workflows.declaring import Help, OptionError, Options
from usjax.workflows.options.values import Span

if TYPE_CHECKING:
    from usjax.beamforming.processing import Processing

DynamicRange = Annotated[float, Help("The dynamic range of the pictures.", "DB", min=1)]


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
