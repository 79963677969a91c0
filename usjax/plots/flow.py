"""Pictures and movies of blood flow over the B-mode."""

import contextlib
import dataclasses
import math
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, LinearSegmentedColormap, Normalize
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from usjax.geometry import PolarGrid
from usjax.imaging import scan_convert
from usjax.io.errors import PathLike
from usjax.io.flow import Flow, Spectra
from usjax.io.outputs.atomic import replacing
from usjax.plots.movies import encode, movie_suffix
from usjax.plots.pictures import decibels, draw_bmode, draw_image
from usjax.plots.saving import drawable, save_figure

VELOCITY_COLORS = LinearSegmentedColormap.from_list(
    "doppler",
    [
        (0, "#80ffff"),
        (0.22, "#0060ff"),
        (0.44, "#000090"),
        (0.5, "k"),
        (0.56, "#900000"),
        (0.78, "#ff3000"),
        (1, "#ffff60"),
    ],
)
"""Red to yellow towards the probe, and blue to cyan away from it."""
POWER_RANGE_DB, SPECTRUM_RANGE_DB = 20.0, 40.0
_LEAST_COHERENCE = 0.4
"""`|R(1)| / R(0)`. Noise stays below it."""
_PANEL_INCHES, _ARROWS, _MOST_SPECTRA = 4.0, 22, 2000


class _Scales(NamedTuple):
    """The top of each scale, which all the frames of a movie share."""

    envelope: float
    power: float
    speed: float


def save_flow(
    path: PathLike, flow: Flow, *, ensemble: int = 0, title: str = "", dynamic_range: float = 60.0
) -> None:
    """Write a picture of colour and power Doppler, and of the vectors and the spectrogram if there are any.

    A pixel is coloured if its power is within 20 dB of the strongest flow's. Velocities are drawn only where
    the signal is also more coherent than noise. The spectrogram's peak is as far below 0 dB as its gate's
    power is below the strongest flow's.

    Args:
        path: A `.png`, `.pdf` or `.svg`.
        flow: From `usjax.io.load_flow`.
        ensemble: Which to draw.
        title: Above the panels.
        dynamic_range: Of the B-mode, in dB.
    """
    one = _ensemble(flow, ensemble)
    sheet = _Sheet(one, _scales(one), flow.spectra, title, dynamic_range)
    sheet.show(one)
    save_figure(path, sheet.figure, cropped=True)


@contextlib.contextmanager
def writing_flow_movie(
    path: PathLike, *, title: str = "", dynamic_range: float = 60.0, fps: float = 20.0
) -> Iterator[Callable[[Flow], None]]:
    """Yield a function that appends ensembles to an MP4 or a GIF, each as `save_flow` draws it.

    All share their scales, so they wait on disk until the last is in.
    """
    suffix, scales = movie_suffix(path), list[_Scales]()
    first, spectra = list[Flow](), list[Spectra | None]()

    def write(flow: Flow) -> None:
        for index in range(len(flow.times)):
            one = _ensemble(flow, index)
            first[:] = first or [one]
            scales.append(_scales(one))
            for values in one.arrays().values():
                np.save(spool, values)
        spectra.append(flow.spectra)

    with replacing(path) as (draft,), tempfile.TemporaryFile(dir=draft.parent) as spool:
        yield write
        if not first:
            raise ValueError("a movie needs at least one ensemble")
        spool.seek(0)
        names, shared = list(first[0].arrays()), _Scales(*np.max(scales, axis=0).tolist())
        flows = (dataclasses.replace(first[0], **{name: np.load(spool) for name in names}) for _ in scales)
        sheet = _Sheet(first[0], shared, Spectra.joined(spectra), title, dynamic_range)
        encode(draft, sheet.pictures(flows), fps, suffix)


class _Sheet:
    """A figure whose axes are drawn once, and whose maps change."""

    def __init__(
        self, flow: Flow, scales: _Scales, spectra: Spectra | None, title: str, dynamic_range: float
    ) -> None:
        self.scales, self.dynamic_range, self.title = scales, dynamic_range, drawable(title)
        bmode, self.grid = decibels(flow.envelope[0], flow.grid, scales.envelope, dynamic_range)
        limit = 100 * flow.nyquist
        panels: list[tuple[str, str | Colormap, Normalize, str]] = [
            ("Colour Doppler", VELOCITY_COLORS, Normalize(-limit, limit), "cm/s towards the probe"),
            ("Power Doppler", "hot", Normalize(-POWER_RANGE_DB, 0), "dB"),
            ("Vector flow", "viridis", Normalize(0, 100 * scales.speed), "Speed (cm/s)"),
        ]
        panels = panels[: 2 if flow.vx is None else 3]
        sides = np.maximum([np.ptp(self.grid.x), np.ptp(self.grid.z)], 1e-6)
        width, height = np.maximum(_PANEL_INCHES * sides / sides.max(), 2.0)
        heights = [height + 1.1, 2.4][: 1 if spectra is None else 2]
        self.figure = Figure((len(panels) * (width + 1.2) + 0.5, sum(heights)), dpi=130, layout="constrained")
        cells = self.figure.add_gridspec(len(heights), len(panels), height_ratios=heights)
        self.bmodes, self.overlays, self.marks = [], [], list[Artist]()
        for column, (name, colors, shades, unit) in enumerate(panels):
            axes = self.figure.add_subplot(cells[0, column])
            self.bmodes.append(draw_bmode(axes, bmode, self.grid, range_db=(-dynamic_range, 0.0)))
            self.overlays.append(draw_image(axes, bmode, self.grid, colors, shades))
            place = axes.inset_axes((1.03, 0, 0.16 / width, 1))
            bar = self.figure.colorbar(ScalarMappable(shades, colors), place, label=unit)
            if column == 0:
                bar.set_ticks(np.linspace(-limit, limit, 5).tolist())
                bar.ax.yaxis.set_major_formatter(lambda value, _: f"{value:.3g}".replace("-", "−"))
                name += f"\nNyquist limit ±{limit:.3g} cm/s"
            axes.set_title(name, fontsize="medium")
        if flow.vx is not None:
            self._add_arrows(axes)
        self.cursor = (
            None if spectra is None else self._add_spectra(self.figure.add_subplot(cells[1, :]), spectra)
        )
        self.heading = self.figure.suptitle(" ", parse_math=False, fontsize="medium")

    def show(self, flow: Flow) -> None:
        """Put one ensemble's maps in place."""
        bmode, _ = decibels(flow.envelope[0], flow.grid, self.scales.envelope, self.dynamic_range)
        level = 10 * np.log10(np.maximum(_cartesian(flow.power[0] / self.scales.power, flow), 1e-10))
        weak = level < -POWER_RANGE_DB
        hidden = weak | (_cartesian(_coherence(flow), flow) < _LEAST_COHERENCE)
        # As a phase, so that scan conversion does not blend the two sides of an alias into no flow.
        turned = np.exp(1j * np.pi * flow.velocity[0] / flow.nyquist)
        phase = np.arctan2(_cartesian(turned.imag, flow), _cartesian(turned.real, flow))
        maps = [(100 * flow.nyquist / np.pi * phase, hidden), (level, weak)]
        if flow.vx is not None and flow.vz is not None:
            vx, vz = (100 * _cartesian(each[0], flow) for each in (flow.vx, flow.vz))
            maps.append((np.hypot(vx, vz), hidden))
            self.arrows.set_UVC(*(np.ma.array(each, mask=hidden)[self.sampled] for each in (vx, vz)))
        for under, over, (values, mask) in zip(self.bmodes, self.overlays, maps, strict=True):
            under.set_array(bmode)
            over.set_array(np.ma.array(values, mask=mask))
        if self.cursor is not None:
            self.cursor.set_xdata([1e3 * flow.times[0]] * 2)
        self.heading.set_text(f"{self.title}, at {1e3 * flow.times[0]:,.1f} ms".removeprefix(", at "))

    def pictures(self, flows: Iterable[Flow]) -> Iterator[np.ndarray]:
        """RGB pictures with even sides."""
        canvas = FigureCanvasAgg(self.figure)
        changing = [*self.bmodes, *self.overlays, *self.marks, self.heading]
        for artist in changing:
            artist.set_animated(True)
        canvas.draw()
        background = canvas.copy_from_bbox(self.figure.bbox)
        for flow in flows:
            self.show(flow)
            canvas.restore_region(background)
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Glyph")  # A title in a script that the font lacks.
                for artist in changing:
                    self.figure.draw_artist(artist)
            pixels = np.asarray(canvas.buffer_rgba())
            yield np.ascontiguousarray(pixels[: len(pixels) // 2 * 2, : pixels.shape[1] // 2 * 2, :3])

    def _add_arrows(self, axes: Axes) -> None:
        x, z = 1e3 * np.asarray(self.grid.x), 1e3 * np.asarray(self.grid.z)
        apart = max(np.ptp(x), np.ptp(z), 1e-3) / _ARROWS
        rows, columns = (
            np.abs(
                each[:, None]
                - np.arange(each.min() + min(apart, np.ptp(each)) / 2, each.max() + 1e-9, apart)[None]
            ).argmin(axis=0)
            for each in (z, x)
        )
        self.sampled, still = np.ix_(rows, columns), np.zeros((len(rows), len(columns)))
        scale = 100 * self.scales.speed / (1.2 * apart)
        axes.set_autoscale_on(False)
        self.arrows = axes.quiver(
            x[columns], z[rows], still, still, angles="xy", scale_units="xy", scale=scale, pivot="middle",
            color="white", edgecolor="black", linewidth=0.4, width=0.007,
        )  # fmt: skip
        self.marks.append(self.arrows)

    def _add_spectra(self, axes: Axes, spectra: Spectra) -> Line2D:
        x, z, size = 1e3 * spectra.gate
        gate = Rectangle((x - size / 2, z - size / 2), size, size, fill=False, color="lime", zorder=5)
        self.marks.append(self.figure.axes[0].add_artist(gate))
        starts = np.arange(0, len(spectra.times), math.ceil(len(spectra.times) / _MOST_SPECTRA))
        power, times = np.maximum.reduceat(spectra.power, starts), 1e3 * spectra.times[starts]
        # Scaled to its own peak, the last traces of tissue or of a grating lobe would look like a vessel.
        strength = min(spectra.power.sum(axis=1).max() / self.scales.power, 1)
        level = 10 * np.log10(np.maximum(strength * power / (power.max() or 1), 1e-10))
        if len(times) == 1:  # One column would have no width.
            times, level = times + np.array([-0.5, 0.5]), np.repeat(level, 2, axis=0)
        shades = Normalize(-SPECTRUM_RANGE_DB, 0)
        mesh = axes.pcolormesh(
            times, 100 * spectra.velocities, level.T, cmap="gray", norm=shades, rasterized=True
        )
        self.figure.colorbar(mesh, axes.inset_axes((1.01, 0, 0.014, 1)), label="dB")
        axes.set(xlabel="Time (ms)", ylabel="cm/s towards the probe")
        axes.set_title(f"Spectrogram at x = {x:.3g} mm, z = {z:.3g} mm", fontsize="medium")
        axes.set_xlim(axes.get_xlim())  # The cursor may lie outside.
        self.marks.append(cursor := axes.axvline(times[0], color="lime", linewidth=0.8))
        return cursor


def _ensemble(flow: Flow, index: int) -> Flow:
    if not -len(flow.times) <= index < len(flow.times):
        raise ValueError(f"there are {len(flow.times)} ensembles, counted from 0, so none is number {index}")
    chosen = {name: np.asarray(values)[[index]] for name, values in flow.arrays().items()}
    return dataclasses.replace(flow, spectra=None, **chosen)  # type: ignore[arg-type]


def _coherence(flow: Flow) -> Float[np.ndarray, "z x"]:
    return 1 - flow.variance[0] / (2 * (flow.nyquist / np.pi) ** 2)


def _scales(flow: Flow) -> _Scales:
    """Quantiles, so that a few stray pixels do not set them."""
    power, speed = float(np.quantile(flow.power, 0.999)), 0.0
    shown = (flow.power[0] >= power * 10 ** (-POWER_RANGE_DB / 10)) & (_coherence(flow) >= _LEAST_COHERENCE)
    if flow.vx is not None and flow.vz is not None and shown.any():
        speed = float(np.quantile(np.hypot(flow.vx[0], flow.vz[0])[shown], 0.98))
    return _Scales(float(flow.envelope.max()), power or 1e-300, speed or flow.nyquist / 100)


def _cartesian(values: Float[np.ndarray, "row column"], flow: Flow) -> Float[np.ndarray, "z x"]:
    if isinstance(flow.grid, PolarGrid):
        return np.asarray(scan_convert(values, flow.grid)[0])
    return values
