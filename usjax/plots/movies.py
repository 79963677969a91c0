"""B-mode movies, as MP4 or GIF."""

import contextlib
import tempfile
import warnings
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from numpy.typing import ArrayLike

from usjax.geometry import Grid, PolarGrid
from usjax.io.errors import PathLike
from usjax.io.locations import locate
from usjax.io.outputs.atomic import replacing
from usjax.plots.pictures import Panel, amplitude, bmode_figure, decibels

ENCODINGS = {".mp4": ("libx264", "yuv420p"), ".gif": ("gif", "gray")}


@contextlib.contextmanager
def writing_movie(
    path: PathLike, grid: Grid | PolarGrid, *, title: str = "", dynamic_range: float = 60.0, fps: float = 20.0
) -> Iterator[Callable[[ArrayLike], None]]:
    """Yield a function that appends `(frame, z, x)` envelopes, analytic images or real RF images.

    0 dB is the brightest pixel of the whole movie, so the frames are kept on disk until the last arrives.
    """
    suffix = movie_suffix(path)
    peaks: list[float] = []

    def write(images: ArrayLike) -> None:
        for image in np.asarray(images):
            np.save(spool, envelope := amplitude(image, grid))
            peaks.append(float(envelope.max()))

    with replacing(path) as (draft,), tempfile.TemporaryFile(dir=draft.parent) as spool:
        yield write
        spool.seek(0)
        peak = max(peaks)
        panels = (decibels(np.load(spool), grid, peak, dynamic_range) for _ in peaks)
        encode(draft, _render(panels, title, dynamic_range), fps, suffix)


def movie_suffix(path: PathLike) -> str:
    if (suffix := locate(path).suffix.lower()) not in ENCODINGS:
        raise ValueError(f"a movie's name must end in {' or '.join(ENCODINGS)}, unlike {path}")
    return suffix


def encode(path: Path, pictures: Iterator[np.ndarray], fps: float, suffix: str) -> None:
    """Write grey or RGB pictures of even sides in the format that `suffix` names."""
    import av

    codec, pixel_format = ENCODINGS[suffix]
    with path.open("wb") as file, av.open(file, "w", format=suffix[1:]) as movie:
        stream = movie.add_stream(codec, Fraction(fps).limit_denominator(1001))
        assert isinstance(stream, av.VideoStream)
        encoder = stream.codec_context
        encoder.options = {"preset": "veryfast", "crf": "20"} if codec == "libx264" else {}
        for index, picture in enumerate(pictures):
            if index == 0:
                (encoder.height, encoder.width), encoder.pix_fmt = picture.shape[:2], pixel_format
                if codec == "gif" and picture.ndim == 3:
                    encoder.pix_fmt = "rgb8"
            movie.mux(
                stream.encode(av.VideoFrame.from_ndarray(picture, "gray" if picture.ndim == 2 else "rgb24"))
            )
        movie.mux(stream.encode())


def _render(panels: Iterator[Panel], title: str, dynamic_range: float) -> Iterator[np.ndarray]:
    """Grey pictures with even sides. The axes are drawn once, and only the image for each frame."""
    figure, (picture,) = bmode_figure({title: next(panels)}, dynamic_range)
    canvas = FigureCanvasAgg(figure)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # A title in a script that the font lacks.
        canvas.draw()
    while True:
        pixels = np.asarray(canvas.buffer_rgba())[..., 0]
        yield np.ascontiguousarray(pixels[: pixels.shape[0] // 2 * 2, : pixels.shape[1] // 2 * 2])
        if (panel := next(panels, None)) is None:
            return
        picture.set_array(panel[0])
        figure.draw_artist(picture)
