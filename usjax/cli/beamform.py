"""`usjax beamform`."""

import contextlib
import dataclasses
import functools
import math
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

import usjax
from usjax.cli.blocks import in_blocks
from usjax.cli.grid import GridOptions, Span
from usjax.cli.info import parameters
from usjax.cli.outputs import with_picture, writing
from usjax.cli.recording import File, RecordingOptions
from usjax.cli.text import printable

_ASSUMED = ("default", "estimate")


@dataclasses.dataclass(frozen=True)
class Processing:
    band: Annotated[Span | None, Option(metavar="HZ HZ", help="Keep only these frequencies.")] = None
    tgc: Annotated[
        float | None,
        Option(metavar="DB/CM/MHZ", min=0, max=20, help="Undo this attenuation. Tissue has 0.5."),
    ] = None
    f_number: Annotated[
        float | None, Option(help="Depth over aperture. By default each element counts by its directivity.")
    ] = None
    window: Annotated[
        Literal["tukey", "hann", "hamming", "rectangular"],
        Option(help="The aperture's shape, with --f-number."),
    ] = "tukey"
    beamformer: Annotated[
        Literal["das", "coherence-factor", "dmas", "minimum-variance", "least-squares"],
        Option(help="Delay-and-sum, an adaptive method, or the regularised inverse."),
    ] = "das"
    method: Annotated[Literal["auto", "das", "spectral"], Option(help="How to compute delay-and-sum.")] = (
        "auto"
    )

    def __post_init__(self) -> None:
        if self.method == "spectral" and self.beamformer not in ("das", "least-squares"):
            raise BadParameter(f"--method spectral cannot compute --beamformer {self.beamformer}")
        if self.beamformer == "least-squares" and (self.f_number, self.window) != (None, "tukey"):
            raise BadParameter("--beamformer least-squares takes no --f-number or --window")

    def images(self, channels: Any, acquisition: "usjax.Acquisition", grid: Any) -> Any:
        """The analytic image of each frame."""
        if self.band:
            channels = usjax.signal.bandpass(channels, acquisition, self.band)
        if self.tgc:
            channels = usjax.signal.time_gain(channels, acquisition, self.tgc)
        aperture: dict[str, Any] = {"f_number": self.f_number, "window": self.window}
        if self.beamformer == "das":
            return usjax.beamform(channels, acquisition, grid, method=self.method, analytic=True, **aperture)
        if self.beamformer == "least-squares":
            return _reconstruct(channels, acquisition, grid, self.method)
        adaptive = getattr(usjax.beamforming, self.beamformer.replace("-", "_"))
        return adaptive(channels, acquisition, grid, **aperture)


def _reconstruct(channels: Any, acquisition: "usjax.Acquisition", grid: Any, method: str) -> Any:
    depths = grid.z if isinstance(grid, usjax.Grid) else grid.radii
    if len(depths) < 2 or depths[1] - depths[0] > acquisition.wavelength / 6:
        most = 1e3 * acquisition.wavelength / 6
        raise ValueError(f"least-squares needs rows at most {most:.3g} mm apart: drop --pixel-mm or --shape")
    return usjax.beamforming.reconstruct(channels, acquisition, grid, method=method, analytic=True)


def beamform(
    file: File,
    out: Annotated[
        list[Path],
        Option(
            "--out", "-o", help="A .h5, .uff, .png, .mp4 or .gif to write. Repeat it. A PNG goes beside it."
        ),
    ],
    reading: RecordingOptions,
    where: GridOptions,
    processing: Processing,
    dynamic_range: Annotated[float, Option(metavar="DB", min=1, help="Of the pictures.")] = 60.0,
) -> None:
    """Form images from channel data."""
    import numpy as np

    outputs, recording = with_picture(out), reading.load(file)
    acquisition, used = recording.acquisition, list(parameters(recording))
    settings: dict[str, Any] = {
        "file": file.name,
        "parameters": {name: f"{value} ({source})" for name, value, source in used},
    }
    settings |= dataclasses.asdict(reading) | dataclasses.asdict(processing)
    settings["sound_speed"] = float(acquisition.sound_speed)
    with contextlib.ExitStack() as stack:
        stack.enter_context(usjax.io.concerning(file))
        drafts = stack.enter_context(usjax.io.replacing(*outputs, inputs=[file, reading.describe]))
        grid = where.grid(acquisition, recording.channels.shape[-1])
        writers = [
            stack.enter_context(writing(draft, grid, recording.times, settings, dynamic_range))
            for draft in drafts
        ]
        form = functools.partial(processing.images, acquisition=acquisition, grid=grid)
        for images in in_blocks(form, recording.channels, math.prod(grid.shape), "Beamforming"):
            if not np.isfinite(images).all():
                raise ValueError("the image overflows: scale the samples down, or use less --tgc")
            for write in writers:
                write(images)
    if ", part " in str(recording.format):
        print(printable(f"Read {recording.format}: choose another with --part"))
    if assumed := [
        f"{name} {value} ({source})" for name, value, source in used if source.startswith(_ASSUMED)
    ]:
        print(f"Not from the file: {'; '.join(assumed)}")
    print(printable(f"Wrote {', '.join(map(str, outputs))}"))
