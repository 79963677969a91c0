"""Scenes as files, each on its format's own clock. Nothing here uses usjax."""

import dataclasses

import h5py
import hdf5storage
import numpy as np
import scipy.io

from tests.io.scenes import FREQUENCY, PITCH, RADIUS, SPEED, START, WAVELENGTH, WIDTH


def save_mat(path, variables, version="5"):
    if version == "7.3":
        hdf5storage.savemat(
            str(path), variables, appendmat=False, store_python_metadata=False, truncate_existing=True
        )
    else:
        scipy.io.savemat(path, variables, appendmat=False, do_compression=version == "7")
    return path


def save_hdf5(path, entries):
    with h5py.File(path, "w") as file:
        file.update(entries)
    return path


def structs(rows):
    array = np.empty((1, len(rows)), [(name, object) for name in rows[0]])
    for index, row in enumerate(rows):
        array[0, index] = tuple(row.values())
    return array


def cells(*arrays):
    array = np.empty((1, len(arrays)), object)
    for index, each in enumerate(arrays):
        array[0, index] = each
    return array


def must_variables(scene, **changes):
    param = {"fs": scene.rate, "fc": FREQUENCY, "c": SPEED, "pitch": PITCH, "width": WIDTH, "t0": START}
    param |= {"radius": np.inf if scene.array == "linear" else RADIUS, "TXdelay": scene.delays} | changes
    return {"RF": scene.record(scene.lead).T, "param": {k: v for k, v in param.items() if v is not None}}


def must(path, scene, version="5", **changes):
    return save_mat(path, must_variables(scene, **changes), version)


def picmus(path, scene):
    data = scene.record(0.0)
    entries = {
        "data/real": data.real,
        "data/imag": data.imag,
        "angles": scene.angles,
        "probe_geometry": np.insert(scene.positions, 1, 0, axis=1).T,
        "sound_speed": [SPEED],
        "initial_time": [START],
        "sampling_frequency": [scene.rate],
        "modulation_frequency": [FREQUENCY if scene.signal == "iq" else 0],
        "PRF": [0],
    }
    return save_hdf5(path, {f"US/US_DATASET0000/{key}": np.float32(value) for key, value in entries.items()})


def verasonics_variables(scene, units="wavelengths", rounds=1):
    """Two frames in a ring whose newest is the first. Each later round of waves is 10% louder."""
    peak, lens, depth = 1.3, 0.9, 22.0  # In wavelengths.
    start = 2 * depth / FREQUENCY
    data = scene.record(lead := scene.lead + (peak + 2 * lens) / FREQUENCY, start=start)
    if scene.signal == "iq":
        data = dataclasses.replace(scene, signal="rf").record(lead, start=start)
        data = data.reshape(3, 32, -1, 4)[..., :2].reshape(3, 32, -1)  # Two samples in each period.
    samples, count = data.shape[-1], 3 * rounds
    connector = np.random.default_rng(0).permutation(40)[:32]
    buffer = np.zeros((count * samples + 50, 40, 2), np.int16)
    for page, acquisition in np.ndindex(2, count):
        gain = 1 + 0.1 * ((1 - page) * rounds + acquisition // 3)
        rows = slice(acquisition * samples, (acquisition + 1) * samples)
        buffer[rows, connector, page] = np.round(1e4 * gain * data[acquisition % 3].T)

    unit = WAVELENGTH if units == "wavelengths" else 1e-3
    mode, quad = {"rf": ("NS200BW", 1), "iq": ("BS100BW", 2), "bandpass": ("BS67BW", 1)}[scene.signal]
    receive = {
        "startDepth": depth,
        "decimSampleRate": (4 * FREQUENCY if scene.signal == "iq" else scene.rate) / 1e6,
        "quadDecim": float(quad),
        "sampleMode": mode,
        "demodFrequency": FREQUENCY / 1e6,
        "bufnum": 1.0,
        "mode": 0.0,
    }
    return {
        "Trans": {
            "frequency": FREQUENCY / 1e6,
            "units": units,
            "ElementPos": np.pad(np.insert(scene.positions, 1, 0, axis=1), [(0, 0), (0, 2)]) / unit,
            "elementWidth": WIDTH / unit,
            "ConnectorES": connector[:, None] + 1.0,
            "lensCorrection": lens * WAVELENGTH / unit,
        },
        # In the opposite order to their use, which only the events tell.
        "TX": structs(
            [
                {"Delay": np.nan_to_num(row) * FREQUENCY, "Apod": 1.0 * np.isfinite(row)}
                for row in scene.delays[::-1]
            ]
        ),
        "TW": {"peak": peak, "type": "parametric", "Parameters": np.array([FREQUENCY / 1e6, 0.67, 2, 1])},
        "Receive": structs(
            [
                receive
                | {"framenum": page + 1.0, "startSample": n * samples + 1.0, "endSample": (n + 1.0) * samples}
                for page, n in np.ndindex(2, count)
            ]
        ),
        "Event": structs(
            [{"tx": 0.0, "rcv": 0.0, "seqControl": 0.0}]
            + [
                {"tx": 3.0 - n % 3, "rcv": n + 1.0, "seqControl": np.array([2.0, 1.0])}
                for n in range(2 * count)
            ]
        ),
        "SeqControl": structs(
            [{"command": "timeToNextAcq", "argument": 200.0}, {"command": "transferToHost", "argument": 0.0}]
        ),
        "Resource": {"Parameters": {"speedOfSound": SPEED}, "RcvBuffer": {"lastFrame": 1.0}},
        "RcvData": cells(buffer),
    }


def verasonics(path, scene, version="5", **options):
    return save_mat(path, verasonics_variables(scene, **options), version)


def described(path, scene):
    """An .npz with a descriptor beside it, in the units that people use."""
    with path.open("wb") as file:
        np.savez(file, echoes=scene.record(scene.lead).transpose(2, 0, 1), fs=scene.rate / 1e6)
    if scene.wave == "plane":
        waves = f'angles = {{ value = {np.degrees(scene.angles).tolist()}, unit = "deg" }}'
    else:
        waves = f"{'foci' if scene.wave == 'focused' else 'sources'} = {scene.centres.tolist()}"
    lines = [
        'data = "echoes"',
        'axes = ["sample", "transmit", "element"]',
        'sampling_frequency = { key = "fs", unit = "MHz" }',
        f"center_frequency = {FREQUENCY}",
        f'pitch = {{ value = {1e3 * PITCH}, unit = "mm" }}',
        f"radius = {RADIUS}" if scene.array == "convex" else "",
        f"sound_speed = {SPEED:.0f}",
        f"start_time = {START}",
        'time_zero = "first_firing"',
        waves,
    ]
    path.with_suffix(".toml").write_text("\n".join(lines))
    return path
