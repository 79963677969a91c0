"""Recordings made by others."""

import numpy as np
import pytest
import scipy

import usjax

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


def test_disc_is_round_and_matches_pymust(sample_data):
    recording = usjax.load(sample_data / "channels/PWI_disk.mat")
    assert recording.channels.shape == (32, 1, 128, 334)
    grid = usjax.Grid(np.linspace(-12.5e-3, 12.5e-3, 251), np.linspace(10e-3, 35e-3, 251))
    theirs = scipy.io.loadmat(sample_data / "channels/bmode_PWI_disk.mat")["I"][..., 0]

    def bmode(channels):
        image = usjax.beamform(channels, recording.acquisition, grid, f_number=1.0, analytic=True)
        return np.asarray(usjax.bmode(image, dynamic_range=30))

    ours = bmode(recording.channels[0])
    filtered = bmode(usjax.signal.bandpass(recording.channels[0], recording.acquisition, (4.625e6, 5.375e6)))
    assert np.corrcoef(ours.ravel(), theirs.ravel())[0, 1] > 0.87
    assert np.corrcoef(filtered.ravel(), theirs.ravel())[0, 1] > 0.95
    regions, _ = scipy.ndimage.label(scipy.ndimage.gaussian_filter(ours, 5) > -21)
    disc = grid.points()[scipy.ndimage.binary_fill_holes(regions == regions[125, 125])]
    narrow, wide = 4 * np.sqrt(np.linalg.eigvalsh(np.cov(disc.T)))  # A disc's diameter is four deviations.
    assert [narrow, wide] == pytest.approx([20e-3, 20e-3], rel=0.05)


def test_wires_are_sharp_and_waves_agree(sample_data):
    recording = usjax.load(sample_data / "channels/RFdata1.mat")
    right = recording.acquisition
    assert recording.provenance["center_frequency"] == "estimate"
    assert 4e6 < right.probe.center_frequency < 7e6  # The band of an L7-4.
    assert abs(recording.channels[0].mean()) < 0.01
    grid = usjax.Grid(np.linspace(-15e-3, 15e-3, 301), np.linspace(10e-3, 50e-3, 401))

    def waves(acquisition):
        frame = recording.channels[0]
        return np.stack(
            [
                usjax.beamform(frame[[n]], acquisition.select(n), grid, method="das", analytic=True)
                for n in range(7)
            ]
        )

    def coherence(images):
        return np.sum(np.abs(images.sum(axis=0)) ** 2) / (7 * np.sum(np.abs(images) ** 2))

    images = waves(right)
    flipped = waves(right.replace(transmits=usjax.PlaneWaves(-right.transmits.angles)))
    assert coherence(images) > 0.87
    assert coherence(flipped) < 0.45
    assert coherence(waves(right.replace(start_time=0.0))) < 0.65
    envelope = np.abs(images.sum(axis=0))
    row, column = np.unravel_index(envelope.argmax(), grid.shape)
    assert (envelope[row, column - 20 : column + 20] > envelope.max() / 2).sum() <= 8  # 0.8 mm


def test_pybf_through_a_descriptor_alone(sample_data, tmp_path):
    (tmp_path / "pybf.toml").write_text(PYBF)
    recording = usjax.load(sample_data / "channels/pybf_rf_dataset.hdf5", describe=tmp_path / "pybf.toml")
    assert recording.channels.shape == (1, 3, 192, 2313)
    offsets = np.linspace(-1.5e-3, 1.5e-3, 61)
    for depth in (10.35e-3, 22.18e-3, 34.00e-3, 45.83e-3):
        grid = usjax.Grid(offsets, depth + offsets)
        image = usjax.beamform(recording.channels, recording.acquisition, grid, method="das", analytic=True)
        row, column = np.unravel_index(np.abs(image[0]).argmax(), grid.shape)
        assert np.hypot(offsets[row], offsets[column]) < 0.4e-3
