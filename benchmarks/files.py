"""Reading files beside each format's usual reader."""

import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyuff_ustb
import scipy.io

import usjax
from benchmarks.harness import measure, report

PARAM = {"fs": 20e6, "fc": 5e6, "pitch": 3e-4, "c": 1540.0, "TXangle": 0.0}


def write_mat(path: Path, frames: int, compress: bool = False) -> Path:
    rf = np.random.default_rng(0).integers(-500, 500, (frames, 128, 1024), np.int16).T
    scipy.io.savemat(path, {"RF": rf, "param": PARAM}, do_compression=compress)
    return path


def write_uff(path: Path, frames: int) -> Path:
    geometry = np.zeros((7, 128))
    geometry[0] = (np.arange(128) - 63.5) * PARAM["pitch"]
    pyuff_ustb.ChannelData(
        sampling_frequency=PARAM["fs"],
        sequence=pyuff_ustb.Wave(source=pyuff_ustb.Point(distance=np.inf, azimuth=0.0, elevation=0.0)),
        probe=pyuff_ustb.Probe(geometry=geometry),
        pulse=pyuff_ustb.Pulse(center_frequency=PARAM["fc"]),
        data=np.random.default_rng(0).random((frames, 1, 128, 1024), np.float32).T,
    ).write(str(path), "channel_data", ignore_missing_compulsory_fields=True)
    return path


def reading(folder: Path) -> None:
    def loadmat(path: Path) -> np.ndarray:
        return scipy.io.loadmat(path)["RF"].astype(np.float32)

    def pyuff(path: Path) -> np.ndarray:
        return pyuff_ustb.Uff(str(path)).read("channel_data").data

    def row(name: str, path: Path, peer: str, read: Callable[[Path], np.ndarray]) -> list:
        jobs = [
            lambda: usjax.load(path).channels[100],
            lambda: usjax.load(path).channels[:],
            lambda: read(path),
        ]
        one, every, theirs = (1e3 * measure(job, 3).warm for job in jobs)
        return [name, one, every, peer, theirs]

    rows = [
        row(".mat", write_mat(folder / "a.mat", 200), "SciPy", loadmat),
        row(".mat, compressed", write_mat(folder / "b.mat", 200, compress=True), "SciPy", loadmat),
        row("UFF", write_uff(folder / "a.uff", 200), "pyuff_ustb", pyuff),
    ]
    header = ["Format", "One frame (ms)", "All (ms)", "Peer", "Peer, one or all (ms)"]
    report("Opening 200 frames of 128 × 1024 and reading them as float32", header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        reading(Path(scratch))
