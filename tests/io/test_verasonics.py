"""The sequences that labs run on a Verasonics scanner."""

import numpy as np
import pytest
import scipy

import usjax
from tests import reference
from tests.io import workspaces, writers
from tests.io.workspaces import MHZ, POINTS, WAVELENGTH, Script
from usjax import workflows
from usjax.io import FileError
from usjax.io.channels.readers.verasonics.wiring import share_in_order
from usjax.workflows.flow_ensembles import schedule
from usjax.workflows.options import RecordingOptions
from usjax.workflows.recordings import reading_notes

LEFT = 1.0 * (np.arange(32) < 16)


@pytest.fixture
def load(tmp_path):
    paths = (tmp_path / f"{number}.mat" for number in range(100))

    def load(workspace, version="5", **options):
        workspace = workspace.run() if isinstance(workspace, Script) else workspace
        return usjax.load(writers.save_mat(next(paths), workspace, version), **options)

    return load


def flash(*angles, **options):
    script = Script(**options)
    for angle in angles or [0]:
        script.acquire(script.transmit(angle))
    return script


def assert_hears(frame, script, transmits, gain=1, **options):
    """To within the rounding of each acquisition."""
    expected = np.stack([script.expected(tx, **options) for tx in transmits])
    np.testing.assert_allclose(frame, gain * expected, atol=1.5)


def assert_points_in_place(recording, points):
    offsets = WAVELENGTH * np.linspace(-2, 2, 17)
    for x, z in points:
        grid = usjax.Grid(x + offsets, z + offsets)
        image = usjax.beamform(
            recording.channels[0], recording.acquisition, grid, method="das", analytic=True
        )
        row, column = np.unravel_index(np.abs(image).argmax(), grid.shape)
        assert abs(offsets[row]) < 0.3 * WAVELENGTH and abs(offsets[column]) < 0.6 * WAVELENGTH


def test_the_map_runs_through_the_adapter(load):
    script = flash(-5, 5)
    recording = load(workspace := script.run())
    assert_hears(recording.channels[0], script, [1, 2])
    assert not recording.notes and recording.acquisition.receive_apertures is None
    workspace["UTA"] = {"TransConnector": script.trans.pop("Connector")}
    assert_hears(load(workspace).channels[0], script, [1, 2])


def test_a_map_that_stops_at_the_plug_is_checked_against_the_echoes(load, tmp_path):
    script = flash()
    connector = script.trans.pop("Connector").ravel().astype(int)
    with pytest.raises(FileError, match=r"out of order by Trans.ConnectorES.*give `channel_map` as"):
        load(script)
    assert_hears(load(script, channel_map=connector).channels[0], script, [1])
    typed = RecordingOptions(channel_map=str(connector.tolist()))
    assert_hears(workflows.info(tmp_path / "0.mat", reading=typed).recording.channels[0], script, [1])
    assert not load(script, channel_map="ConnectorES").notes
    for wrong, message in (
        ("Connector", "give ConnectorES, none, or"),
        ("1,2", "32 elements"),
        (connector - 1, "1"),
    ):
        with pytest.raises(FileError, match=message):
            load(script, channel_map=np.arange(32) if message == "1" else wrong)

    script.trans["ConnectorES"] = connector
    assert reading_notes(load(script))[0].endswith("channel map Trans.ConnectorES (default)")
    with pytest.raises(FileError, match="only a Verasonics workspace"):
        load({"RF": np.ones((40, 4)), "param": {"fs": 2e7, "pitch": 3e-4}}, channel_map="none")


@pytest.mark.parametrize(("columns", "order"), [(32, np.array), (48, np.array), (48, np.sort)])
def test_columns_that_a_script_has_reordered_or_dropped(columns, order, load):
    script = flash(columns=columns)
    workspace, kept = script.run(), order(script.apertures.ravel().astype(int) - 1)
    workspace["RcvData"] = workspace["RcvData"][0, 0][:, kept]
    recording = load(workspace)
    assert_hears(recording.channels[0], script, [1])
    assert "channel map" in recording.notes
    if order is np.array:
        assert_hears(load(workspace, channel_map="none").channels[0], script, [1])


def test_real_echoes_tell_their_order_and_noise_does_not(sample_data):
    rng, everyone = np.random.default_rng(0), np.ones(128, bool)
    for name, key in ("RFdata1", "RF1"), ("PWI_disk", "RF"):
        traces = scipy.io.loadmat(sample_data / "channels" / f"{name}.mat")[key].T[0]
        assert share_in_order(traces, everyone) > 0.9
        assert share_in_order(rng.permutation(traces), everyone) < 0.15
    for samples in 100, 2000:
        assert share_in_order(rng.normal(size=(128, samples)), everyone) is None


@pytest.mark.parametrize(("connected_only", "version"), [(False, "5"), (True, "7.3")])
def test_a_multiplexer_takes_each_plane_wave_in_two_steps(connected_only, version, load):
    script, whole = Script(), flash(-6, 6)
    script.multiplex(22)
    for angle in -6, 6:
        for aperture, heard in (1, LEFT), (11, 1 - LEFT):
            tx = script.transmit(angle, apod=script.apertures[:, aperture - 1] > 0, aperture=aperture)
            script.acquire(tx, heard, aperture=aperture)
    recording, expected = load(script.run(connected_only=connected_only), version), load(whole).acquisition
    halves = [
        script.expected(tx) * LEFT[:, None] + script.expected(tx + 1) * (1 - LEFT[:, None]) for tx in (1, 3)
    ]
    np.testing.assert_allclose(recording.channels[0], halves, atol=1)
    np.testing.assert_allclose(recording.acquisition.angles, np.radians([-6, 6]), atol=1e-6)
    np.testing.assert_allclose(recording.acquisition.start_time, expected.start_time)


@pytest.mark.parametrize("connected_only", [False, True])
def test_focused_beams_walk_along_a_multiplexed_probe(connected_only, load):
    script = Script()
    script.multiplex(16)
    for aperture in range(1, 18, 4):
        on = script.apertures[:, aperture - 1] > 0
        delays = script.focused([script.arc[on].mean(), 20])
        script.acquire(script.transmit(delays=delays, apod=on, aperture=aperture), on, aperture=aperture)
    recording, listened = load(script.run(connected_only=connected_only)), script.apertures.T[::4] > 0
    np.testing.assert_array_equal(recording.acquisition.receive_apertures, listened)
    assert_hears(recording.channels[0], script, range(1, 6), listened[..., None])
    foci = WAVELENGTH * np.c_[np.arange(-8, 9, 4), np.full(5, 20)]
    np.testing.assert_allclose(recording.acquisition.transmits.foci, foci, atol=1e-6)


RAMP = np.clip((np.arange(32) - 12) / 8, 0, 1)


@pytest.mark.parametrize(
    "apertures",
    [(LEFT, 1 - LEFT), (np.arange(32) < 22, np.arange(32) >= 10), (RAMP, 1 - RAMP), np.eye(4).repeat(8, 1)],
)
def test_an_aperture_taken_in_parts_is_one_transmit(apertures, load):
    script, shots = Script(), [(angle, n) for angle in (-5, 5) for n in range(len(apertures))]
    for angle, n in (shots if len(apertures) == 2 else sorted(shots, key=lambda shot: shot[1])) * 2:
        script.acquire(script.transmit(angle), apertures[n])
    recording = load(script)
    assert recording.acquisition.receive_apertures is None
    for frame in np.asarray(recording.channels):
        assert_hears(frame, flash(-5, 5), [1, 2])
    np.testing.assert_allclose(recording.times, [0, 1e-4 * len(shots)])


@pytest.mark.parametrize("connector", [np.arange(32) % 16, np.arange(32)])
def test_halves_that_share_their_channels(connector, load):
    script = Script()
    script.apertures, script.columns = np.arange(32)[:, None] % 16 + 1, 16
    script.trans["Connector"] = connector + 1.0
    for half in LEFT, 1 - LEFT:
        script.acquire(script.transmit(), half)
    assert_hears(load(script).channels[0], script, [1])


@pytest.mark.parametrize(
    ("angle", "settings"),
    [(10, {"sampleMode": "BS100BW", "TGC": 2}), (10, {}), (0, {}), (5, {"periods": 96})],
    ids=["its own mode", "its own wave", "one of the image's waves", "its own length"],
)
def test_b_mode_and_doppler_are_parts(angle, settings, load):
    script = flash(-5, 0, 5)
    for _ in range(4):
        script.acquire(script.transmit(angle), wait=250.0, **settings)
    if angle == 10:  # The ensemble may come first.
        script.acquisitions = script.acquisitions[3:] + script.acquisitions[:3]
    image, doppler = load(workspace := script.run(pages=2)), load(workspace, part="1b")
    assert "part 1 (of 1, 1b)" in image.format and "1b is 1 wave in" in image.notes["parts"]
    assert [note[:12] for note in reading_notes(image) if "1b is" in note] == ["Part 1 is 3 "]
    assert_hears(image.channels[1], script, [1, 2, 3])
    np.testing.assert_allclose(image.times, [0, 1300e-6])
    assert doppler.channels.shape[:2] == (8, 1)
    np.testing.assert_allclose(doppler.acquisition.angles, np.radians([angle]), atol=1e-6)
    np.testing.assert_allclose(doppler.times, 1e-6 * np.r_[0:1000:250, 1300:2300:250])


def test_each_line_may_repeat_before_the_next_and_the_last_wait_be_missing(load):
    script = Script()
    for tx in [script.transmit(angle) for angle in (-5, 5)]:
        for repeat in range(3):
            script.acquire(tx, wait=None if (tx, repeat) == (2, 2) else 100.0)
    recording = load(script.run(pages=2))
    assert_hears(recording.channels[4], script, [1, 2])
    np.testing.assert_allclose(recording.times, 1e-4 * np.r_[0:3, 6:9])
    assert "pause between ensembles" in recording.notes


def test_doppler_never_filters_across_a_pause_of_unknown_length(tmp_path):
    script = Script()
    tx = script.transmit(0)
    for wait in [250.0] * 7 + [None]:
        script.acquire(tx, wait=wait)
    path = writers.save_mat(tmp_path / "a.mat", script.run(pages=2), "5")
    with pytest.raises(FileError, match="an `ensemble` that fits between the pauses"):
        workflows.doppler(path, tmp_path / "flow.h5")
    plan = schedule(16, usjax.load(path).times, workflows.DopplerOptions(ensemble=8))
    assert plan.starts.tolist() == [[0], [8]] and plan.frame_rate == pytest.approx(4000)


def test_buffers_are_parts_and_share_one_clock(load):
    script = flash(-5, 5)
    script.acquire(script.transmit(10), bufnum=2, wait=400.0, periods=96)
    workspace = script.run(gains=[2, 1], pages=2)
    for part, transmits, periods in ("1", [1, 2], 128), ("2", [3], 96):
        recording = load(workspace, "7.3", part=part)
        assert_hears(recording.channels[1], script, transmits, 2, periods=periods)
        np.testing.assert_allclose(recording.times, [0, 600e-6])


def test_a_wave_in_each_page_makes_one_frame(load):
    script = flash(-5)
    workspace = script.run(pages=2)
    workspace["TX"] = (other := flash(-5, 5).run())["TX"]
    workspace["Event"][0, 2]["tx"] = 2.0
    workspace["RcvData"][0, 0][:512, :, 1] = other["RcvData"][0, 0][512:1024, :, 0]
    np.testing.assert_array_equal(load(workspace).channels, load(other).channels)


def test_focal_zones_may_differ_in_depth_and_length(load):
    script = Script()
    script.acquire(script.transmit(delays=script.focused([0, 20])), periods=64)
    script.acquire(script.transmit(delays=script.focused([0, 40])), startDepth=20.0)
    recording = load(script)
    np.testing.assert_allclose(recording.channels[0, 0, :, :256], script.expected(1, 64), atol=1)
    assert not recording.channels[0, 0, :, 256:].any()
    np.testing.assert_allclose(recording.channels[0, 1, :, :384], script.expected(2)[:, 128:], atol=1)


@pytest.mark.parametrize("how", ["in the scanner", "by TW", "by Apod", "by waveform"])
def test_pulse_inversion_leaves_the_harmonic(how, load):
    script = Script()
    up, down = script.pulse(MHZ / 2), script.pulse(MHZ / 2, polarity=-1)
    for angle in -5, 5:
        script.acquire(script.transmit(angle, waveform=up))
        inverse = {"waveform": up, "apod": -1.0} if how == "by Apod" else {"waveform": down}
        script.acquire(script.transmit(angle, **inverse), mode=int(how == "in the scanner"))
    workspace = script.run(harmonic=0.1)
    if how == "by waveform":
        shapes = [
            {"type": "states", "peak": workspaces.PEAK, "Wvfm1Wy": np.r_[1, -2, 1] * n} for n in (3, 1, -1)
        ]
        workspace["TW"] = writers.structs(shapes)
    recording = load(workspace)
    harmonics = [script.expected(tx, harmonic=0.1) - script.expected(tx) for tx in (1, 3)]
    np.testing.assert_allclose(recording.channels, [2 * np.array(harmonics)], atol=1.5)
    assert recording.acquisition.probe.center_frequency == 1e6 * MHZ
    if how != "in the scanner":
        assert_hears(load(workspace, part="1c").channels[0], script, [2, 4], harmonic=0.1)


@pytest.mark.parametrize(
    ("sent", "fields", "expected"),
    [
        (2.5, {}, 5),
        (5.7, {}, 5.7),
        (2.5, {"InputFilter": np.eye(21)[-1]}, 2.5),
        (2.5, {"InputFilter": scipy.signal.firwin(41, [0.35, 0.65], pass_zero=False)[:21]}, 5),
        (10, {"sampleMode": "BS100BW"}, 5),
    ],
    ids=["harmonic", "fundamental", "oversampled", "filtered", "subharmonic"],
)
def test_the_centre_frequency_is_the_one_received(sent, fields, expected, load):
    script = Script()
    script.acquire(script.transmit(waveform=script.pulse(sent)), **fields)
    recording = load(script)
    assert recording.acquisition.probe.center_frequency == pytest.approx(1e6 * expected)
    assert ("harmonic of the 2.5 MHz" in reading_notes(recording)[0]) == (expected == 2 * sent)


@pytest.mark.parametrize(
    ("gains", "counters", "order"),
    [
        ([1, 2, 0, 0], {"firstFrame": 1, "lastFrame": 2}, [1, 2]),
        ([1, 2, 3, 0], {"lastFrame": 3}, [1, 2, 3]),
        ([1, 0, 0, 0], {}, [1]),
        ([3, 4, 1, 2], {"lastFrame": 2}, [1, 2, 3, 4]),
        ([3, 4, 1, 2], {"firstFrame": 3, "lastFrame": 2}, [1, 2, 3, 4]),
        ([3, 4, 1, 2], {"firstFrame": 4, "lastFrame": 2}, [2, 3, 4]),
        ([1, 2, 3, 4], {"numFrames": 10, "lastFrame": 2}, [1, 2, 3, 4]),
    ],
)
def test_the_ring_gives_what_was_acquired_oldest_first(gains, counters, order, load):
    workspace = flash().run(pages=4, gains=gains)
    workspace["Resource"]["RcvBuffer"] = {"numFrames": 4} | counters
    peaks = np.abs(load(workspace).channels).max(axis=(1, 2, 3))
    np.testing.assert_allclose(peaks / np.abs(flash().expected(1)).max(), order, atol=1e-2)


@pytest.mark.parametrize(("mode", "bandwidth"), [("BS100BW", 0.3), ("BS50BW", 0.15), ("BS67BW", 0.2)])
def test_band_pass_samples_stand_for_the_echoes_at_their_times(mode, bandwidth, load):
    """Ignoring the lag within a pair leaves errors of about −25 dB."""
    script = Script(bandwidth=bandwidth)
    script.acquire(script.transmit(), sampleMode=mode)
    workspace = script.run()
    if mode == "BS50BW":  # As on a Vantage NXT.
        workspace["Receive"][0, 0]["quadDecim"] = np.zeros(0)
    recording = load(workspace)
    acquisition, frame = recording.acquisition, recording.channels[0, 0]
    times = acquisition.start_time + np.arange(frame.shape[-1]) / acquisition.sampling_frequency
    expected = script.analytic(1, 1e6 * MHZ * times) * np.exp(-2j * np.pi * acquisition.carrier * times)
    assert reference.error_db(frame, expected.real if mode == "BS67BW" else expected) < -50
    assert acquisition.band[0] < 1e6 * MHZ < acquisition.band[1]


@pytest.mark.parametrize("lags", [(0.25, 0), (0, 0.25)])
def test_interleaved_halves_make_one_record(lags, load):
    script = Script()
    for half in LEFT, 1 - LEFT:
        for lag in lags:
            script.acquire(script.transmit(5, lag=lag), half, sampleMode="NS200BWI")
    recording, plain = load(script), load(flash(5))
    np.testing.assert_allclose(recording.channels[0][..., 1:], plain.channels[0][..., :-1], atol=1)
    assert recording.acquisition.start_time == pytest.approx(plain.acquisition.start_time - 0.25e-6 / MHZ)
    script.acquisitions.pop()
    with pytest.raises(FileError, match=r"Receive\(3\) is interleaved"):
        load(script)


def test_a_convex_array_is_steered_along_its_arc(load):
    assert_points_in_place(load(flash(-12, 0, 12, radius=60.0)), POINTS)


def test_a_sector_of_wide_beams(load):
    script = Script(pitch=0.5, points=np.array([[-5e-3, 12e-3], [0, 9e-3]]))
    for angle in np.radians([-50, -23, 0, 23, 50]):
        script.acquire(script.transmit(delays=script.focused(300 * np.array([np.sin(angle), np.cos(angle)]))))
    assert_points_in_place(load(script), script.points)


def test_an_f_number_keeps_the_edge_of_a_phased_sector(load):
    angles = np.radians([0, 35])
    script = Script(pitch=0.5, points=14e-3 * np.c_[np.sin(angles), np.cos(angles)])
    script.acquire(script.transmit(delays=np.hypot(script.arc, 8)))
    recording, grid = load(script), usjax.Points(script.points)
    image = usjax.beamform(recording.channels[0], recording.acquisition, grid, f_number=1.5, analytic=True)
    ahead, aside = 20 * np.log10(np.abs(image[0]))
    assert abs(ahead - aside) < 6


def test_with_no_events_the_waves_are_taken_in_turn_unless_that_is_in_doubt(load):
    workspace = (script := flash(-5, 5)).run()
    del workspace["Event"], workspace["SeqControl"], workspace["Resource"]
    assert_hears((recording := load(workspace)).channels[0], script, [1, 2])
    assert recording.times is None and "transmit order" in recording.notes
    script.acquisitions.clear()
    for tx, half in (1, LEFT), (1, 1 - LEFT), (2, LEFT), (2, 1 - LEFT):
        script.acquire(tx, half)
    with pytest.raises(FileError, match="no Event to pair them"):
        load({name: value for name, value in script.run().items() if name != "Event"})


@pytest.mark.parametrize(
    ("kept", "message"),
    [
        ("RcvData", "has no Trans, TX, TW or Receive"),
        ("RcvData Resource Receive", "has no Trans, TX or TW"),
        ("RcvData Trans TW Receive", "has no TX"),
        ("Trans TX TW Receive Event", "has no RcvData"),
    ],
)
def test_what_a_file_lacks_is_named(kept, message, load):
    workspace = flash().run()
    with pytest.raises(FileError, match=rf"0.mat: is from a Verasonics scanner, but {message}\. "):
        load({name: workspace[name] for name in kept.split()}, "7.3")


@pytest.mark.parametrize(
    ("struct", "field", "value", "message"),
    [
        (
            "Receive",
            "startSample",
            np.zeros(0),
            r"Receive\(1\) has no startSample: save the workspace after VSX",
        ),
        ("Receive", "endSample", 9999.0, "rows 1 to 9999 of RcvData's 1088"),
        ("Receive", "sampleMode", "BS25BW", "sample mode BS25BW"),
        ("Receive", "Apod", np.ones(20), r"Receive\(1\).Apod has 20 values"),
        ("TX", "Delay", np.full(32, np.nan), r"TX\(1\).Delay holds NaN"),
        ("TX", "Apod", 2 * LEFT - 1, "opposite polarities"),
        ("Event", "tx", 7.0, r"refers to TX\(7\), but has only 2"),
        ("Trans", "Connector", np.ones(32), "several elements on one channel"),
        ("Trans", "Connector", np.ones(5), "a channel for each of 32 elements"),
    ],
)
def test_a_setting_that_cannot_be_right_is_named(struct, field, value, message, load):
    workspace = flash(-5, 5).run()
    (workspace[struct] if struct == "Trans" else workspace[struct][0, 0])[field] = value
    workspace["Trans"].pop("ConnectorES")
    with pytest.raises(FileError, match=message):
        load(workspace)


def test_blank_and_coded_buffers_are_refused(load):
    with pytest.raises(FileError, match="holds only zeros"):
        load(flash().run(gains=[0]))
    script = flash(-5)
    script.acquire(script.transmit(5), mode=1)
    with pytest.raises(FileError, match="coded sequences"):
        load(script)


@pytest.mark.parametrize("apertures_first", [False, True])
def test_three_whole_apertures_of_a_multiplexer_are_one_even_plane_wave(apertures_first, load):
    script = Script()
    script.multiplex(22)
    steps = [(angle, aperture) for angle in (-6, 6) for aperture in (1, 6, 11)]
    steps = steps if apertures_first else sorted(steps, key=lambda step: step[1])
    sums = {-6: 0, 6: 0}
    for angle, aperture in steps:
        on = script.apertures[:, aperture - 1] > 0
        script.acquire(tx := script.transmit(angle, apod=on, aperture=aperture), on, aperture=aperture)
        sums[angle] += script.expected(tx) * on[:, None]
    recording, times_heard = load(script), (script.apertures[:, ::5] > 0).sum(axis=1, keepdims=True)
    np.testing.assert_allclose(recording.channels[0], np.stack([*sums.values()]) / times_heard, atol=1)
    np.testing.assert_allclose(recording.acquisition.angles, np.radians([-6, 6]), atol=1e-6)


def test_a_complete_map_that_the_echoes_contradict_is_refused_unless_it_is_named(load):
    script, rng = flash(elements=64, columns=80), np.random.default_rng(1)
    workspace, right = script.run(), script.apertures.ravel()
    workspace["Trans"]["Connector"] = right[order := rng.permutation(64)]
    with pytest.raises(FileError, match=r"out of order by Trans.Connector,.*`channel_map`.*as Connector to"):
        load(workspace)
    named = load(workspace, channel_map="Connector").channels[0][0]
    np.testing.assert_allclose(named, script.expected(1)[order], atol=1.5)
    assert_hears(load(workspace, channel_map=right).channels[0], script, [1])
    workspace["Trans"]["ConnectorES"] = right
    assert_hears(load(workspace).channels[0], script, [1])


def test_a_right_map_is_used_though_neighbouring_channels_share_loud_noise(load):
    script, rng = flash(elements=64, columns=80), np.random.default_rng(1)
    workspace = script.run()
    data = workspace["RcvData"][0, 0]
    noise = rng.normal(size=(len(data), 10, 1)).repeat(8, axis=1) + rng.normal(size=data.shape)
    data[:] = 500 * noise
    del workspace["Trans"]["ConnectorES"]
    recording = load(workspace)
    assert reading_notes(recording)[-1].startswith("The channels look out of order")
    expected = load(workspace, channel_map="Connector")
    np.testing.assert_array_equal(recording.channels[0], expected.channels[0])


def test_a_right_map_is_used_though_the_elements_are_listed_in_no_order(load):
    script = Script(elements=64, columns=80)
    order = np.random.default_rng(1).permutation(64)
    script.positions, script.trans["ElementPos"] = script.positions[order], script.trans["ElementPos"][order]
    script.acquire(script.transmit())
    assert_hears(load(script).channels[0], script, [1])


def test_dead_elements_do_not_count_against_a_map():
    rng, traces = np.random.default_rng(0), flash(elements=64, columns=64).expected(1)
    traces[::3] = 0
    assert share_in_order(traces + rng.normal(size=traces.shape), np.ones(64, bool)) > 0.9


@pytest.mark.parametrize("scale", [1, 1e3 * WAVELENGTH], ids=["wavelengths", "mm"])
def test_an_early_workspace_with_no_units_and_no_decimated_rate(scale, load):
    workspace = flash().run()
    expected, trans, receive = load(workspace).acquisition, workspace["Trans"], workspace["Receive"]
    receive.dtype.names = [name.replace("decimSampleRate", "samplesPerWave") for name in receive.dtype.names]
    receive["samplesPerWave"] = 4.0
    trans |= {"ElementPos": scale * trans["ElementPos"], "lensCorrection": scale * trans["lensCorrection"]}
    trans["HVMux"] = np.zeros((0, 0))
    del trans["units"]
    with pytest.raises(FileError, match=r"set Trans\.units"):
        load(workspace)
    trans["spacing"] = 1.0
    found = load(workspace).acquisition
    assert found.sampling_frequency == expected.sampling_frequency
    np.testing.assert_allclose(found.probe.positions, expected.probe.positions)
    np.testing.assert_allclose(found.start_time, expected.start_time)
    del trans["frequency"]
    with pytest.raises(FileError, match=r"holds no 'Trans/frequency'\.$"):
        load(workspace)
