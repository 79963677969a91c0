"""An enhancer on files that others made: real wires, and rows of points from Field II."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import h5py
import numpy as np
from scipy import ndimage

import usjax
from benchmarks import judging
from benchmarks.harness import SAMPLE_DATA, report
from benchmarks.judging import level
from usjax import metrics
from usjax.enhancement import Method, open_enhancer
from usjax.models.view import pixel_size

PYBF = """
data = "data/rf_data/frame_{frame}/shot_{transmit}"
axes = ["element", "sample"]
sampling_frequency = "data/f_sampling"
center_frequency = "trans_params/f_central"
pitch = "trans_params/x_pitch"
width = "trans_params/x_width"
angles = "data/tx_mode/PW_3_12"
start_time = { key = "data/correction_time_shift", scale = -1 }
"""
FREQUENCIES = (5.2e6, 4.7e6, 4.3e6)
"""RFdata1.mat states none. The first is the L7-4's own, and the others were estimated from its echoes."""


def images(
    recording: usjax.io.Recording, grid: usjax.Grid, method: Method, cache: Path
) -> dict[str, np.ndarray]:
    acquisition = recording.acquisition

    def beamform() -> Iterator[tuple[str, np.ndarray]]:
        for name, f_number in {"input": None, "F/1.5": 1.5}.items():
            image = usjax.beamform(recording.channels[0], acquisition, grid, f_number=f_number, analytic=True)
            yield name, np.asarray(image)

    formed = judging.cached(cache / f"recorded-{acquisition.probe.center_frequency:.0f}.npz", beamform)
    return formed | {"enhanced": np.asarray(usjax.enhance(formed["input"], acquisition, grid, method))}


def wires(path: Path, method: Method, cache: Path, pictures: Path) -> None:
    """The 0° wave of a wire phantom under an L7-4."""
    recordings = [usjax.load(path, transmits=3, center_frequency=each) for each in FREQUENCIES]
    acquisition = recordings[0].acquisition
    grid = usjax.default_grid(acquisition, recordings[0].channels.shape[-1])
    assert isinstance(grid, usjax.Grid)
    scenes = {
        f"{hz / 1e6} MHz": images(each, grid, method, cache)
        for hz, each in zip(FREQUENCIES, recordings, strict=True)
    }
    right = next(iter(scenes.values()))
    first, pixel = np.abs(right["input"]), pixel_size(grid, acquisition.wavelength)
    peaks = (first == ndimage.maximum_filter(first, (81, 41))) & (first > first.max() / 4)
    peaks[:60] = False
    rows = []
    for name, scene in scenes.items():
        envelopes = np.abs([scene["input"], scene["enhanced"]])
        widths = [metrics.point_fwhm(envelopes, grid, tuple(place)) for place in grid.points()[peaks]]
        axial, lateral = (f"{before:.0f} / {after:.0f}" for before, after in 1e6 * np.nanmean(widths, axis=0))
        changes = [
            np.divide(*envelopes[::-1, part].mean(axis=1))
            for part in (peaks, ~ndimage.maximum_filter(peaks, (81, 41)))
        ]
        # The beamformer's apodization moves with the frequency too, so it is the changes that are compared.
        gain, right_gain = (
            metrics.level_difference(each["enhanced"], each["input"], pixel=pixel) for each in (scene, right)
        )
        moved = np.abs(gain - right_gain)
        figures = *20 * np.log10(changes), np.sqrt(np.mean(moved**2)), moved.max()
        rows.append([name, lateral, axial, *(f"{each:.1f}" for each in figures)])
    header = ["Stated", "Lateral width (µm)", "Axial width (µm)", "Peaks (dB)", "Background (dB)"]
    title = f"{peaks.sum()} real wires, as input / enhanced, and the local gain's move from that at 5.2 MHz"
    report(title, [*header, "RMS move (dB)", "Greatest"], rows)
    judging.picture(pictures / "wires.png", scenes, grid, first[peaks].max())


def rows_of_points(path: Path, method: Method, cache: Path, pictures: Path) -> None:
    """The 0° wave of PyBF's phantom, whose file lists its scatterers."""
    with tempfile.TemporaryDirectory() as folder:
        (descriptor := Path(folder, "pybf.toml")).write_text(PYBF)
        recording = usjax.load(path, describe=descriptor, transmits=1)
    whole = usjax.default_grid(recording.acquisition, recording.channels.shape[-1])
    assert isinstance(whole, usjax.Grid)
    scene = images(recording, grid := usjax.Grid(whole.x, whole.z[whole.z < 0.055]), method, cache)
    with h5py.File(path) as file:
        depths, counts = np.unique(file["sim_params/scatters_data"][2].round(6), return_counts=True)
    rows = []
    for depth in depths[(counts > 20) & (depths < grid.z[-1])]:
        row = metrics.Rectangle((0, depth), 24e-3, 0.4e-3).mask(grid)
        rows.append(
            [1e3 * float(depth), f"{level(scene['enhanced'], row) - level(scene['input'], row):+.1f}"]
        )
    report(
        "PyBF's rows of points",
        ["Depth (mm)", *(f"{row[0]:.1f}" for row in rows)],
        [["Change (dB)", *(row[1] for row in rows)]],
    )
    judging.picture(pictures / "rows.png", {"PyBF": scene}, grid, np.abs(scene["input"]).max())


def main() -> None:
    options = judging.parser(__doc__).parse_args()
    judging.keep_compiled(options.cache)
    method = open_enhancer(options.model)
    for name, part in {"RFdata1.mat": wires, "pybf_rf_dataset.hdf5": rows_of_points}.items():
        if (path := SAMPLE_DATA / "channels" / name).exists():
            part(path, method, options.cache, options.pictures)
        else:
            print(f"\nNo {name}: set USJAX_SAMPLE_DATA")


if __name__ == "__main__":
    main()
