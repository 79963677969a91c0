"""Archives in the layout of the EPFL dataset, with echoes worked out here in float64."""

import io
import zipfile

import numpy as np

SAMPLING, CARRIER, SPEED, PITCH, DELAY = 250e6 / 12, 5.208e6, 1540.0, 230e-6, 0.218e-6
PUBLISHED_ANGLES = np.radians(0.38) * np.array([side * n for n in range(43, 0, -1) for side in (-1, 1)] + [0])
ANGLES, ELEMENTS, SAMPLES = np.radians([-6.0, 6.0, 0.0]), 32, 400
SMALL = {"elements": ELEMENTS, "rows": 160, "columns": 96, "pixel_x": 0.25}


def echoes(x, z, angles=ANGLES, elements=ELEMENTS, samples=SAMPLES):
    """Of one point, `(wave, element, sample)`."""
    across = PITCH * (np.arange(elements) - (elements - 1) / 2)
    path = (x * np.sin(angles) + z * np.cos(angles))[:, None] + np.hypot(across - x, z)
    arrival = path / SPEED + DELAY
    near = np.round(arrival * SAMPLING).astype(int)[..., None] + 89 + np.arange(-16, 17)
    time = (near - 89) / SAMPLING - arrival[..., None]
    channels = np.zeros((len(angles), elements, samples), np.float32)
    np.put_along_axis(
        channels, near, np.cos(2 * np.pi * CARRIER * time) * np.exp(-((time / 0.14e-6) ** 2)), -1
    )
    return channels


def noise(seed):
    return np.random.default_rng(seed).standard_normal((len(ANGLES), ELEMENTS, SAMPLES), np.float32)


def npz(channels, **labels):
    np.savez(file := io.BytesIO(), data=channels[None], **labels)
    return file.getvalue()


def write_zip(path, members, compression=zipfile.ZIP_STORED):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def write_settings(folder):
    members = {"settings/beamforming_settings.yaml": "\tnot: [yaml"}
    for name, values in {
        "steering_angles": ANGLES,
        "time_axis": (np.arange(SAMPLES) - 89) / SAMPLING,
    }.items():
        np.save(file := io.BytesIO(), values)
        members[f"settings/{name}.npy"] = file.getvalue()
    write_zip(folder / "settings.zip", members)


def write_volunteer(folder, number, regions):
    """`regions` gives the channel data of each region's frames."""
    inside, name = (
        ("", "volunteer_1_legs") if number == 1 else (f"volunteer_{number:03}/", f"volunteer_{number:03}")
    )
    frames = [(region, frame) for region, frames in regions.items() for frame in frames]
    members = {
        f"{inside}{region}/invivo_{number}{count:04}.npz": npz(frame, body_region=region, volunteer_id=number)
        for count, (region, frame) in enumerate(frames)
    }
    write_zip(folder / f"{name}.zip", members, zipfile.ZIP_DEFLATED if number == 1 else zipfile.ZIP_STORED)


def write_phantom(folder, speckle, contrast=()):
    members = {
        f"invitro_CIRS054GS/{kind}/invitro_{first + count:05}.npz": npz(frame)
        for kind, first, frames in [("FullSpeckle", 0, speckle), ("054GS", 2162, contrast)]
        for count, frame in enumerate(frames)
    }
    write_zip(folder / "invitro_CIRS054GS.zip", members)
