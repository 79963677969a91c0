"""Each site's layout, with echoes on the clock that the challenge's own loaders give it."""

import dataclasses

import numpy as np
import pytest

import usjax
from tests.io import writers
from tests.io.scenes import FREQUENCY, SPEED, START, Scene
from tests.io.test_readers import assert_on_clock
from usjax.io.channels.summary import assumptions


@dataclasses.dataclass(frozen=True)
class Site(Scene):
    pitch: float = 0.25e-3

    @property
    def positions(self):
        return super().positions * self.pitch / 0.25e-3

    def echoes(self, time_zero):
        """The loaders read an echo at the sample (τ + time_zero) · fs."""
        return self.analytic(np.arange(400) / self.rate - np.reshape(time_zero, (-1, 1))).real.astype("f4")


def site_file(site):
    scene = {
        "MYO": Site(pitch=0.3e-3),
        "TSH": Site(pitch=0.3e-3, elements=128),
        "UFL": Site(pitch=0.245e-3),
        "INS": Site(angles=tuple(np.radians([-16, 0, 16]))),
    }.get(site, Site())
    angles, x = np.array(scene.angles), scene.positions[:, 0]
    edge, starts = x[-1] * np.abs(np.sin(angles)) / SPEED, START / 4 + np.array([0, 1e-7, 3e-7])
    directions = np.stack([angles, 0 * angles])
    shared = {"element_positions": np.stack([x - x[0], 0 * x, 0 * x]), "start_time": [starts]}
    time_zero, entries = {
        "MYO": (edge, {"angles": angles}),
        "TSH": (edge, {"angles": angles}),
        "UFL": ([-START] * 3, {"angles": np.degrees(angles), "channel_data_t0": [START]}),
        "JHU": (-starts, {"angles": angles, "time_zero": starts, "element_positions": x}),
        "OSL": (-starts, shared | {"transmit_direction": directions, "transmit_focus": [[np.inf] * 3]}),
        "EUT": (edge + 10 / FREQUENCY, shared | {"transmit_direction": directions.T}),
        "INS": (edge - starts, shared | {"transmit_direction": 0 * directions, "transmit_focus": [[0] * 3]}),
    }[site]
    data = scene.echoes(time_zero)
    return scene, entries | {
        "channel_data": data.transpose(1, 0, 2).reshape(128, -1) if site == "TSH" else data,
        "channel_data_sampling_frequency" if site == "UFL" else "sampling_frequency": [[scene.rate]],
        "modulation_frequency": [FREQUENCY],
        "sound_speed": SPEED,
    }


@pytest.mark.parametrize(
    ("site", "assumed"),
    [
        ("MYO", {"pitch", "start time"}),
        ("TSH", {"pitch", "start time"}),
        ("UFL", {"pitch"}),
        ("JHU", set()),
        ("OSL", set()),
        ("EUT", {"start time", "pulse delay"}),
        ("INS", {"waves", "start time"}),
    ],
)
def test_a_site_is_known_by_what_its_file_holds(site, assumed, tmp_path):
    scene, entries = site_file(site)
    recording = usjax.load(writers.save_hdf5(tmp_path / "renamed.h5", entries))
    assert recording.format == "CUBDL"
    assert_on_clock(recording, scene)
    np.testing.assert_allclose(recording.acquisition.angles, scene.angles)
    from_site = {name for name, _, source in assumptions(recording) if f"CUBDL's for {site}" in source}
    assert from_site - {"array"} == assumed


def test_its_published_name_tells_ins_from_osl_where_the_contents_cannot(tmp_path):
    scene, entries = site_file("INS")
    entries["transmit_direction"] = [scene.angles, [0] * 3]
    assert_on_clock(usjax.load(writers.save_hdf5(tmp_path / "INS004.hdf5", entries)), scene)


@pytest.mark.parametrize(
    "changes",
    [
        {"transmit_focus": [[0.03] * 3]},
        {"transmit_focus": 0.03, "element_positions": None, "transmit_direction": None, "pitch": 3e-4},
        {
            "transmit_focus": [[0] * 32],
            "transmit_origin": np.eye(3, 1) * np.arange(32),
            "channel_data": np.ones((32, 32, 64)),
        },
    ],
)
def test_its_other_files_are_refused_by_name(changes, tmp_path):
    entries = {name: value for name, value in (site_file("OSL")[1] | changes).items() if value is not None}
    with pytest.raises(
        usjax.io.FileError, match=r"a\.h5: is a CUBDL file of focused beams or single elements"
    ):
        usjax.load(writers.save_hdf5(tmp_path / "a.h5", entries))


def test_too_few_angles_are_not_taken_for_another_sites_layout(tmp_path):
    with pytest.raises(usjax.io.FileError, match="has 3 transmits, but angles has shape"):
        usjax.load(writers.save_hdf5(tmp_path / "a.h5", site_file("MYO")[1] | {"angles": [0, 0.1]}))
