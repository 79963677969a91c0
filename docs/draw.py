"""Draw the manual's pictures of jobs from simulated data: `python docs/draw.py [NAME ...]`.

Of the others, `demo.png` is the `comparison.png` of `usjax demo`, and `decorrelation.png` comes from
`python -m benchmarks.decorrelation`.
"""

import contextlib
import itertools
import shutil
import sys
import tempfile
from pathlib import Path

import av
import numpy as np
from PIL import Image

import usjax
from usjax import workflows
from usjax.workflows import BeamformerOptions, CineOptions, NodeOptions, ScannerOptions

PICTURES = Path(__file__).resolve().parent / "pictures"


def _keep(drawn: str, name: str, width: int = 1100) -> None:
    """As a JPEG, since speckle makes a PNG five times as large."""
    picture = Image.open(drawn).convert("RGB")
    picture.thumbnail((width, picture.height), Image.Resampling.LANCZOS)
    picture.save(PICTURES / f"{name}.jpg", quality=85)


def _scan(waves: int) -> str:
    scanner = ScannerOptions(probe="L7-4", waves=waves, depth_mm=35)
    workflows.simulate("scan.h5", scanner=scanner, phantom="tissue", physics="waves", seed=1)
    return "scan.h5"


def beamform() -> None:
    workflows.beamform(_scan(waves=15), "images.png", processing=BeamformerOptions(f_number=1.5))
    _keep("images.png", "beamform", width=600)


def dataset() -> None:
    workflows.build_dataset(
        "simulated_rf/demo", data_dir=".", settings={"train": 3, "validation": 0, "test": 0}
    )
    workflows.show_dataset("simulated_rf/demo", data_dir=".", out="sheet.png")
    _keep("sheet.png", "dataset")


def nodes() -> None:
    workflows.speckle_nodes("nodes")
    shutil.copy("nodes/nodes.png", PICTURES)


def enhance() -> None:
    workflows.enhance(_scan(waves=1), "enhanced.png")
    _keep("enhanced.png", "enhance")


def doppler() -> None:
    scanner = ScannerOptions(waves=3, span_deg=20, depth_mm=18)
    vessel = workflows.VesselOptions(prf=2400, peak_velocity=0.06, pulsatility=0.5, tissue_velocity=0.001)
    workflows.simulate("scan.h5", scanner=scanner, phantom="vessel", vessel=vessel, frames=640, noise_db=-20)
    flow = workflows.DopplerOptions(ensemble=96, step=32, vector=True, gate_mm=(0, 9))
    workflows.doppler(
        "scan.h5", "flow.png", flow=flow, grid=workflows.GridOptions(x_mm=(-10, 10), z_mm=(2, 18))
    )
    _keep("flow.png", "doppler", width=1400)


def track() -> None:
    heart = usjax.simulation.simulate_heart(0, frames=81)
    frames = [Image.fromarray(frame) for frame in heart.frames]
    frames[0].save("heart.tif", save_all=True, append_images=frames[1:])
    reading = CineOptions(pixel_mm=tuple(1e3 * np.array(heart.spacing)), frame_rate=1 / heart.times[1])
    points = NodeOptions(landmarks=heart.contour[[0, -1, len(heart.contour) // 2]].tolist(), view="a4c")
    workflows.track("heart.tif", "results", reading=reading, points=points)
    _keep("results/curves.png", "strain", width=800)
    with av.open("results/overlay.mp4") as movie:
        end_systole = next(itertools.islice(movie.decode(video=0), len(frames) // 5, None))
        end_systole.to_image().save("overlay.png")
    _keep("overlay.png", "overlay", width=640)


if __name__ == "__main__":
    for draw in beamform, dataset, nodes, enhance, doppler, track:
        if draw.__name__ in sys.argv or not sys.argv[1:]:
            with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
                draw()
