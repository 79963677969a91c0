"""No offset, padding or dead channel reaches an image, and clean data keeps its echoes."""

import functools

import numpy as np
import pytest
import scipy

import usjax
from tests import reference
from tests.io import writers
from usjax.io.channels.levelling import level

FREQUENCY, ELEMENTS, ANGLES = 5.2e6, 32, [-0.1, 0.0, 0.1]
RATES = {"rf": 4 * FREQUENCY, "bandpass": 4 / 3 * FREQUENCY, "iq": FREQUENCY}
GRID = usjax.Grid(np.linspace(-3e-3, 3e-3, 24), np.linspace(6e-3, 12e-3, 40))
"""Between the points, where there is only noise and their side lobes."""
POINTS = [[-1e-3, 3e-3], [2e-3, 15e-3]]


def acquisition(signal):
    probe = usjax.Probe.linear(elements=ELEMENTS, pitch=3e-4, center_frequency=FREQUENCY)
    carrier = FREQUENCY if signal == "iq" else None
    return usjax.Acquisition(probe, usjax.PlaneWaves(ANGLES), RATES[signal], demodulation_frequency=carrier)


@functools.cache
def echoes(signal, speckle=False):
    """In counts, with half a count of noise, and not yet rounded."""
    rng, samples = np.random.default_rng(0), round(40e-6 * RATES[signal])
    points = rng.uniform([-5e-3, 1e-3], [5e-3, 35e-3], (800, 2)) if speckle else POINTS
    amplitudes = rng.normal(0, 40, 800) if speckle else 100
    data = reference.point_echoes(acquisition(signal), samples, points, amplitudes)
    return data + rng.normal(0, 0.5, (*data.shape, 2)) @ ([1, 1j] if signal == "iq" else [1, 0])


def load(path, data, signal="rf", **options):
    """`data` is `([frame,] transmit, element, sample)`. MUST's clock starts at the first firing."""
    param = {"fs": RATES[signal], "fc": FREQUENCY, "pitch": 3e-4, "TXangle": np.array(ANGLES)}
    recording = usjax.load(writers.save_mat(path, {"RF": data.T, "param": param}), **options)
    return recording.channels


def faults(data, middle):
    """For each fault's name, the data with it, and the clean data that has the same echoes."""
    rng, (transmits, elements, samples) = np.random.default_rng(1), data.shape
    unit, clean, time = 1 + 1j if np.iscomplexobj(data) else 1, data.round(), np.arange(samples) / samples
    by_channel = unit * rng.normal(0, middle / 50, (elements, 1)).round()
    by_trace = unit * rng.normal(0, middle / 50, (transmits, elements, 1)).round()
    shifted, works = clean + unit * middle, (np.arange(elements) % 9 > 0)[:, None]
    tail, head, uneven = time < 0.98, time > 0.05, time < np.linspace(0.48, 1, transmits)[:, None, None]
    return {
        "truncated": ((data - unit / 2).round(), clean),
        "truncated and padded": ((data - unit / 2).round() * uneven, clean * uneven),
        "by channel": (shifted + by_channel, clean),
        "by trace": (clean + by_trace, clean),
        "zero tail": (shifted * tail, clean * tail),
        "one zero": (shifted * (time > 0), clean * (time > 0)),
        "unequal lengths": (shifted * uneven, clean * uneven),
        "blanked to zero": ((shifted + by_channel) * head, clean * head),
        "blanked to mid-scale": ((clean + by_channel) * head + unit * middle, clean * head),
        "dead": (shifted * works, clean * works),
        "stuck": (np.where(works, shifted, unit * (2 * middle - 1)), clean * works),
        "stuck halfway": (np.where(works | (time < 0.6), shifted, unit * 7), clean * (works | (time < 0.6))),
    }


def background(frames, acquisition, grid=GRID, **options):
    frames = np.asarray(frames, np.complex64 if np.iscomplexobj(frames) else np.float32)
    image = np.asarray(usjax.beamform(frames, acquisition, grid, analytic=True, **options))
    return 10 * np.log10(np.mean(np.abs(image) ** 2, axis=(-2, -1)))


@pytest.mark.parametrize(
    ("signal", "dtype", "options"),
    [
        ("rf", "i2", {"method": "das"}),
        ("rf", "u2", {}),
        ("rf", "f8", {"f_number": 1.5}),
        ("bandpass", "i2", {"method": "das"}),
        ("iq", "c8", {"method": "das"}),
    ],
    ids=str,
)
def test_the_background_is_the_clean_datas(signal, dtype, options, tmp_path):
    cases = {
        name: pair
        for name, pair in faults(echoes(signal), 2048).items()
        if dtype != "u2" or pair[0].min() >= 0
    }
    faulty, clean = (np.stack(frames) for frames in zip(*cases.values(), strict=True))
    read = load(tmp_path / "a", faulty.astype(dtype), signal)
    rises = background(read, acquisition(signal), **options) - background(
        clean, acquisition(signal), **options
    )
    assert dict(zip(cases, rises, strict=True)) == pytest.approx(dict.fromkeys(cases, 0), abs=1)


@pytest.mark.parametrize(
    ("name", "key", "signal"), [("RFdata1", "RF1", "rf"), ("PWI_disk", "RF", "bandpass")]
)
def test_so_it_is_with_real_echoes_and_noise(name, key, signal, sample_data, tmp_path):
    """Cut to the shape of the simulated data, whose probe and sampling are nearly theirs."""
    stored = scipy.io.loadmat(sample_data / "channels" / f"{name}.mat")[key].T.astype(float)
    piece = stored[:3, 48:80, -echoes(signal).shape[-1] :]
    faulty, kept = (faults(data, 4096).values() for data in (piece, np.ones_like(piece)))
    read = load(tmp_path / "a", np.stack([pair[0] for pair in faulty]), signal)
    clean = (piece - stored.mean()) * np.stack([pair[1] for pair in kept])
    found, expected = (background(each, acquisition(signal), method="das") for each in (read, clean))
    np.testing.assert_allclose(found, expected, atol=1)


def test_clipped_and_cut_off_echoes_do_not_move_the_offset(tmp_path):
    rng, samples = np.random.default_rng(0), np.arange(1000)
    ringing = 3000 * np.exp(-samples / 40) * np.cos(np.pi / 2 * samples + 0.3)
    counts = np.clip(np.round(100 + ringing + rng.normal(0, 0.5, (3, ELEMENTS, 1000))), 0, 255)
    assert abs(load(tmp_path / "a", counts.astype("u1"))[0, ..., 500:].mean()) < 0.01


@pytest.mark.parametrize("speckle", [False, True])
@pytest.mark.parametrize("samples", [8, 40, None])
def test_clean_iq_data_is_left_alone(speckle, samples, tmp_path):
    data = echoes("iq", speckle)[..., 10:][..., :samples].astype(np.complex64)
    assert reference.error_db(np.abs(load(tmp_path / "a", data, "iq")[0]), np.abs(data)) < -100


@functools.cache
def cyst():
    """IQ speckle that fills the record, and the points well inside its one dark disc."""
    rng = np.random.default_rng(0)
    points = rng.uniform([-9e-3, 1e-3], [9e-3, 33e-3], (2000, 2))
    points = points[np.hypot(points[:, 0], points[:, 1] - 11e-3) > 4.5e-3]
    data = reference.point_echoes(acquisition("iq"), 208, points, rng.normal(0, 40, len(points)))
    return data, usjax.Grid(np.linspace(-1.5e-3, 1.5e-3, 24), np.linspace(9e-3, 13e-3, 40))


@pytest.mark.parametrize("transmits", [1, 3])
@pytest.mark.parametrize("shared_by", ["trace", "channel", "bank", "one bad channel"])
def test_iq_offsets_of_any_size_leave_a_cyst_in_full_speckle_dark(shared_by, transmits):
    (data, inside), rng = cyst(), np.random.default_rng(1)
    data = data[:transmits]
    random = rng.normal(size=(transmits, ELEMENTS, 1, 2)) @ [1, 1j]
    offsets = {
        "trace": random,
        "channel": random[:1],
        "bank": random[:1, :4].repeat(8, axis=1),
        "one bad channel": 4 * (np.arange(ELEMENTS) == 14)[None, :, None],
    }[shared_by]
    frames = data + data.std() * np.geomspace(0.01, 3, 11)[:, None, None, None] * offsets
    level(read := frames.astype(np.complex64), None)
    padded = np.pad(np.concatenate([data[None], read]), [(0, 0), (0, 3 - transmits), (0, 0), (0, 0)])
    clean, *found = background(padded, acquisition("iq"), inside, method="das")  # It compiles once.
    np.testing.assert_allclose(found, clean, atol=0.5)


@pytest.mark.parametrize("shape", [(1, 5, 64), (1, 64, 100), (7, 33, 140)], ids=str)
def test_iq_noise_is_seldom_taken_for_an_offset_and_then_for_a_tiny_one(shape):
    noise = (
        np.random.default_rng(0).normal(size=(20, *shape, 2)).astype(np.float32).view(np.complex64)[..., 0]
    )
    level(levelled := noise.copy(), None)
    assert (levelled != noise).any(axis=(1, 2, 3)).sum() <= 1
    assert np.abs(levelled - noise).max() < 0.05


@pytest.mark.parametrize("samples", [16, 32, 50, 100])
def test_short_records_keep_their_echoes(samples, tmp_path):
    data = echoes("rf", speckle=True)[..., 300 : 300 + samples]
    assert reference.error_db(load(tmp_path / "a", data)[0], data) < -30


@pytest.mark.parametrize("scale", [1e-25, 1e25])
@pytest.mark.parametrize("signal", ["rf", "iq"])
def test_the_unit_of_the_samples_does_not_matter(signal, scale, tmp_path):
    data = echoes(signal) + 3
    plain = load(tmp_path / "a", data, signal)[0]
    assert (
        reference.error_db(load(tmp_path / "b", data * scale, signal)[0].astype(complex) / scale, plain) < -80
    )


def test_the_phase_between_frames_is_kept(tmp_path):
    turns = np.exp(0.3j * np.arange(6))[:, None, None, None]
    frames = load(tmp_path / "a", (echoes("iq", speckle=True) * turns + 128 + 128j).round(), "iq")[:]
    steps = np.angle((frames[1:] * frames[:-1].conj()).sum(axis=(1, 2, 3)))
    np.testing.assert_allclose(steps, 0.3, atol=1e-3)


@pytest.mark.parametrize("signal", ["rf", "iq"])
def test_a_frame_reads_the_same_in_any_piece_and_after_saving(signal, tmp_path):
    data = np.stack([faulty for faulty, _ in faults(echoes(signal), 2048).values()])
    whole = load(tmp_path / "a", data, signal)[:]
    piece = load(tmp_path / "b", data, signal, frames=[7, 2], transmits=[2, 0])
    np.testing.assert_array_equal(piece, whole[[7, 2]][:, [2, 0]])
    for frames in whole, data.astype(whole.dtype):
        usjax.io.save(tmp_path / "c.h5", usjax.Recording(frames, acquisition(signal)))
        np.testing.assert_array_equal(usjax.load(tmp_path / "c.h5").channels, frames)


@pytest.mark.parametrize("stated", ["", "offset = 2048", "offset = 0"])
def test_a_descriptor_keeps_its_samples_only_with_an_offset_of_zero(stated, tmp_path):
    faulty, clean = faults(echoes("rf"), 2048)["zero tail"]
    listened = np.arange(ELEMENTS) >= np.array([[0], [8], [16]])
    np.savez(tmp_path / "a.npz", rf=faulty, listened=listened)
    lines = ['data = "rf"', 'axes = ["transmit", "element", "sample"]', 'receive_apertures = "listened"']
    lines += ["sampling_frequency = 2e7", "pitch = 3e-4", f"angles = {ANGLES}", stated]
    (tmp_path / "a.toml").write_text("\n".join(lines))
    recording = usjax.load(tmp_path / "a.npz", describe=tmp_path / "a.toml")
    expected = faulty if stated == "offset = 0" else clean
    np.testing.assert_allclose(recording.channels[0], expected * listened[..., None], atol=0.2)
    assert recording.offset == pytest.approx(0 if stated == "offset = 0" else 2048, abs=0.02)
