"""zea's lens, against its definition by Fermat's principle, and its receive apertures."""

import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import FREQUENCY, POINT, RADIUS, SPEED, START, Scene

THICKNESS, LENS_SPEED = 1e-3, 1000.0


def save(path, scene, data, scan=(), probe=None):
    """With no `probe`, in the earlier layout."""
    geometry = {"probe_geometry": np.insert(scene.positions, 1, 0, axis=1)}
    scan = dict(scan) | {
        "sampling_frequency": scene.rate,
        "center_frequency": FREQUENCY,
        "sound_speed": SPEED,
        "t0_delays": np.nan_to_num(scene.delays),
        "tx_apodizations": np.isfinite(scene.delays),
        "initial_times": [START] * 3,
    }
    track = "" if probe is None else "tracks/track_0/"
    entries = {f"{track}scan/{name}": value for name, value in (scan if track else scan | geometry).items()}
    entries |= {f"probe/{name}": value for name, value in (probe | geometry if track else {}).items()}
    return writers.save_hdf5(
        path, entries | {f"{track}data/raw_data": data.transpose(0, 2, 1)[None, ..., None]}
    )


def through_lens(scene):
    """The least time from each element to the point, over where the ray leaves the lens."""
    normals = (scene.positions + np.array([0, RADIUS])) / RADIUS if scene.array == "convex" else [0, 1]
    deep = ((POINT - scene.positions) * normals).sum(axis=1)
    across = np.sqrt(((POINT - scene.positions) ** 2).sum(axis=1) - deep**2)
    exits = np.linspace(0, THICKNESS, 2001)[:, None]
    return (np.hypot(exits, THICKNESS) / LENS_SPEED + np.hypot(across - exits, deep - THICKNESS) / SPEED).min(
        axis=0
    )


@pytest.mark.parametrize(
    ("scene", "layout"),
    [(Scene(), "tracks"), (Scene(), "earlier"), (Scene("single", array="convex"), "tracks")],
    ids=str,
)
def test_a_stored_lens_is_applied(scene, layout, tmp_path):
    legs = through_lens(scene)
    echoes = np.nanmin(scene.delays + legs, axis=1)[:, None] + legs + 1 / FREQUENCY - START
    if layout == "tracks":
        lens = {"probe": {"lens_thickness": THICKNESS, "lens_sound_speed": LENS_SPEED}}
    else:
        lens = {"scan": {"lens_correction": THICKNESS / LENS_SPEED * FREQUENCY}}
    found = usjax.load(save(tmp_path / "a", scene, scene.record(0.0), **lens)).acquisition
    paths = found.transmits.arrival(POINT[None]) + np.linalg.norm(POINT - found.probe.positions, axis=1)
    assert np.abs(paths / SPEED - found.start_times[:, None] - echoes).max() < 1 / FREQUENCY / 20


def test_a_lens_in_millimetres_is_refused(tmp_path):
    with pytest.raises(usjax.io.FileError, match="has a lens of 1 m at 1000 m/s"):
        usjax.load(save(tmp_path / "a", Scene(), Scene().record(0.0), probe={"lens_thickness": 1.0}))


def test_channels_go_to_the_elements_that_listened(tmp_path):
    scene = Scene()
    whole = scene.record(scene.lead + 1 / FREQUENCY)
    indices = np.array([np.roll(np.arange(start, start + 16), start) for start in (0, 7, 16)])
    data = np.take_along_axis(whole, indices[..., None], axis=1)
    recording = usjax.load(save(tmp_path / "a", scene, data, {"rx_aperture_indices": indices}, {}))
    listening = np.array([np.isin(np.arange(32), row) for row in indices])
    np.testing.assert_array_equal(recording.acquisition.receive_apertures, listening)
    np.testing.assert_allclose(recording.channels[0], whole * listening[..., None], atol=1e-4)
    for scan, message in [
        ({}, "no rx_aperture_indices"),
        ({"rx_aperture_indices": indices + 1}, "from 0 to 31"),
    ]:
        with pytest.raises(usjax.io.FileError, match=message):
            usjax.load(save(tmp_path / f"{len(scan)}", scene, data, scan, {}))
