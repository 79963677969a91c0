"""UFF written by pyuff_ustb, whose clock is checked against the equation of USTB's beamformer."""

import h5py
import numpy as np
import pytest
import pyuff_ustb as pyuff

import usjax
from tests.io.scenes import FREQUENCY, PITCH, RADIUS, SPEED, START, WIDTH, Scene
from usjax.io.channels.summary import assumptions

FLAT, CONVEX = Scene().positions, Scene(array="convex").positions
DEEP = np.array([[0.4e-3, 25e-3], [-0.3e-3, 31e-3]])
TURNS = np.radians([-9, -3, 0, 5, 9])
RAYS = np.stack([np.sin(TURNS), np.cos(TURNS)], axis=1)
ALONG = np.stack([np.linspace(-3e-3, 3e-3, 5), np.zeros(5)], axis=1)


def point(place):
    distance, azimuth = place if np.isinf(place[0]) else (np.hypot(*place), np.arctan2(*place))
    return pyuff.Point(distance=np.float32(distance), azimuth=np.float32(azimuth), elevation=0.0)


def wave(source, delay=0.0, **fields):
    fields = {"wavefront": pyuff.Wavefront.spherical, "sound_speed": SPEED} | fields
    return pyuff.Wave(source=point(source), delay=float(delay), **fields)


def write(path, waves, elements=FLAT, location="channel_data", drop=()):
    """Without the entries whose keys end as one of `drop` does."""
    x, z = elements.T
    pyuff.ChannelData(
        sampling_frequency=4 * FREQUENCY,
        initial_time=START,
        sound_speed=SPEED,
        modulation_frequency=0.0,
        sequence=waves,
        probe=pyuff.Probe(geometry=np.stack([x, 0 * x, z, 0 * x, 0 * x, WIDTH + 0 * x, 5e-3 + 0 * x])),
        pulse=pyuff.Pulse(center_frequency=FREQUENCY),
        data=np.random.default_rng(0).normal(size=(64, len(x), len(waves))),
    ).write(str(path), location, ignore_missing_compulsory_fields=True)
    with h5py.File(path, "r+") as file:
        file.visit((keys := []).append)
        for key in [key for key in keys if key.endswith(tuple(drop))]:
            del file[key]
    return path


def ustb_times(waves):
    """How long after its record starts each wave reaches the `DEEP` points, in USTB."""
    rows = []
    for each in waves:
        distance, azimuth = float(each.source.distance), float(each.source.azimuth)
        direction = np.array([np.sin(azimuth), np.cos(azimuth)])
        if each.wavefront == pyuff.Wavefront.plane or np.isinf(distance):
            path = DEEP @ direction
        else:
            source = distance * direction
            path = np.linalg.norm(DEEP - source, axis=1) + (-distance if source[1] < -1e-6 else distance)
        rows.append(path / SPEED - each.delay - START)
    return np.array(rows)


def our_times(acquisition):
    return acquisition.transmits.arrival(DEEP) / acquisition.sound_speed - acquisition.start_times[:, None]


SEQUENCES = {
    "plane by its wavefront": [wave(0.02 * ray, 1e-6, wavefront=pyuff.Wavefront.plane) for ray in RAYS[:2]],
    "plane by its distance": [wave((np.inf, 0.1), -1e-6), wave((-np.inf, -0.2), 2e-6)],
    "just behind the array": [wave((-2e-3, -0.5e-3), 1e-6), wave((3e-3, -0.9e-3))],
    "focused": [wave(10e-3 * ray, -1e-6) for ray in RAYS[:2]],
    "single elements": [wave(each, np.hypot(*each) / SPEED - 1e-6) for each in FLAT[[0, 20]]],
    "single elements with no delay": [wave(each) for each in FLAT[[0, 20]]],
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_waves_arrive_when_ustb_has_them(name, tmp_path):
    recording = usjax.load(write(tmp_path / "a.uff", SEQUENCES[name]))
    np.testing.assert_allclose(our_times(recording.acquisition), ustb_times(SEQUENCES[name]), atol=1e-10)


def test_one_kind_is_chosen_from_a_sequence_of_several(tmp_path):
    waves = [SEQUENCES[name][0] for name in ("plane by its distance", "focused", "single elements")]
    path = write(tmp_path / "a.uff", waves := [*waves, wave((1e-3, -8e-3), 1e-6)])
    assert isinstance(usjax.load(path).acquisition.transmits, usjax.DelayedWaves)
    for index, kind in enumerate(
        [usjax.PlaneWaves, usjax.FocusedWaves, usjax.SingleElements, usjax.DivergingWaves]
    ):
        acquisition = usjax.load(path, transmits=index).acquisition
        assert type(acquisition.transmits) is kind
        np.testing.assert_allclose(our_times(acquisition), ustb_times([waves[index]]), atol=1e-9)


@pytest.mark.parametrize("behind", [1e-6, 1e-3, np.inf])
def test_a_convex_arrays_elements_fire_as_their_records_start(behind, tmp_path):
    """Whichever of them the writer had fire before the origin is reached, and at any sound speed."""
    sources = (elements := 3 * CONVEX)[[0, 8, 17, 31]]
    waves = [wave(each, np.hypot(*each) / SPEED * (-1 if each[1] < -behind else 1)) for each in sources]
    acquisition = usjax.load(write(tmp_path / "a.uff", waves, elements), sound_speed=1450).acquisition
    paths = np.linalg.norm(DEEP - sources[:, None], axis=-1)
    np.testing.assert_allclose(our_times(acquisition), paths / 1450 - START, atol=1e-10)


SCANS = {
    "linear": (FLAT, ALONG + np.array([0, 9e-3]), ALONG),
    "linear in two zones": (FLAT, ALONG + np.array([[0, 9e-3], [0, 15e-3]])[[0, 1, 0, 1, 0]], ALONG),
    "phased": (FLAT, 12e-3 * RAYS, 0 * ALONG),
    "convex": (CONVEX, (RADIUS + 9e-3) * RAYS - [0, RADIUS], RADIUS * RAYS - [0, RADIUS]),
}


@pytest.mark.parametrize("stored", ["missing", "zero", "under the foci"])
@pytest.mark.parametrize("scan", SCANS)
def test_beams_with_no_origin_of_their_own_leave_from_where_the_scan_has_them(scan, stored, tmp_path):
    elements, foci, origins = SCANS[scan]
    waves = [wave(focus, origin=point(focus * [stored == "under the foci", 0])) for focus in foci]
    recording = usjax.load(
        write(tmp_path / "a.uff", waves, elements, drop=["/origin"] * (stored == "missing"))
    )
    beams = recording.acquisition.transmits
    np.testing.assert_allclose(beams.origins, origins, atol=PITCH / 4)
    widths = 32 * PITCH if scan == "phased" else np.linalg.norm(foci - origins, axis=1) / 2
    np.testing.assert_allclose(beams.apertures, widths, rtol=0.01)
    assumed = {each.name for each in assumptions(recording)}
    assert "transmit apertures" in assumed and ("beam origins" in assumed or stored != "missing")


def test_a_stated_origin_and_aperture_are_kept(tmp_path):
    foci, fired = ALONG[:2] + np.array([1e-3, 9e-3]), 1.0 * (np.arange(32) // 8 == np.arange(2)[:, None])
    boxcar = pyuff.Apodization(window=pyuff.Window.boxcar, f_number=np.array([3.0, 3.0]))
    waves = [
        wave(focus, origin=point(each), apodization=boxcar) for focus, each in zip(foci, ALONG, strict=False)
    ]
    beams = usjax.load(write(tmp_path / "a.uff", waves)).acquisition.transmits
    np.testing.assert_allclose(beams.origins, ALONG[:2], atol=1e-8)
    np.testing.assert_allclose(beams.apertures, np.hypot(1e-3, 9e-3) / 3, rtol=1e-5)

    waves = [
        wave(focus, apodization=pyuff.Apodization(apodization_vector=row))
        for focus, row in zip(foci, fired, strict=True)
    ]
    beams = usjax.load(write(tmp_path / "b.uff", waves)).acquisition.transmits
    np.testing.assert_allclose(beams.origins, fired @ FLAT / 8, atol=1e-8)
    np.testing.assert_allclose(beams.apertures, 8 * PITCH)


def test_several_recordings_and_a_probe_given_by_its_pitch(tmp_path):
    write(tmp_path / "a.uff", SEQUENCES["focused"], location="first")
    path = write(tmp_path / "a.uff", SEQUENCES["plane by its distance"], location="second")
    with h5py.File(path, "r+") as file:
        del file["second/probe/geometry"]
        file["second/probe"].update(N=[[32.0]], pitch=[[PITCH]], radius=[[RADIUS]])
    assert usjax.load(path).format == "UFF, part first (of first, second)"
    np.testing.assert_allclose(
        usjax.load(path, part="/second").acquisition.probe.positions, CONVEX, atol=1e-7
    )


@pytest.mark.parametrize(
    ("drop", "message"),
    [
        ("channel_data/probe", "'channel_data' has no probe"),
        ("channel_data/data", "'channel_data' has no data"),
        ("0002/source", "has a wave with no source"),
        ("_0002", "holds photoacoustic data"),
    ],
)
def test_what_is_missing_or_unsupported_is_named(drop, message, tmp_path):
    first = [wave((0, 0), wavefront=pyuff.Wavefront.photoacoustic)] * (drop == "_0002")
    with pytest.raises(usjax.io.FileError, match=rf"a\.uff: .*{message}"):
        usjax.load(write(tmp_path / "a.uff", first + SEQUENCES["focused"], drop=[drop] * (not first)))


def test_images_alone_are_named(tmp_path):
    with usjax.io.writing_uff(tmp_path / "a.uff", usjax.Grid([0, 1e-3], [0.01, 0.02])) as append:
        append(np.ones((1, 2, 2), complex))
    with pytest.raises(usjax.io.FileError, match="holds beamformed images, and no channel data"):
        usjax.load(tmp_path / "a.uff")
