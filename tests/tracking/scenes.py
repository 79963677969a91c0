"""Speckle with known motion, and a scanner's screen to show it on."""

import numpy as np
from PIL import Image, ImageDraw
from scipy import ndimage

SHAPE = (160, 176)
NODES = np.random.default_rng(0).uniform(50, 115, (30, 2))


def speckle(seed, shape=SHAPE):
    field = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(2, *shape)), 1.6, axes=(1, 2))
    amplitude = np.hypot(*field) ** 0.6
    return 20 + 200 * amplitude / amplitude.max()


def moving(count=10, *, shortening=0.15, angle=0.1, shift=(7.3, -5.6), noise=6.0, seed=0):
    """Frames that deform steadily and never come back, and the true tracks of any points."""
    picture, centre, rng = speckle(seed), np.array(SHAPE) / 2, np.random.default_rng(seed + 1)
    frames, maps = [], []
    for amount in np.linspace(0, 1, count):
        cos, sin = np.cos(angle * amount), np.sin(angle * amount)
        forward = np.array([[cos, -sin], [sin, cos]]) @ np.diag([1 - shortening * amount, 1])
        offset, back = centre + amount * np.array(shift) - forward @ centre, np.linalg.inv(forward)
        frame = ndimage.affine_transform(picture, back, -back @ offset, mode="mirror")
        frames.append(np.clip(frame + noise * rng.normal(size=SHAPE), 0, 255).astype(np.uint8))
        maps.append((forward, offset))
    return np.array(frames), lambda points: np.array([points @ a.T + b for a, b in maps])


def shifted_iq(shift, rows_per_wavelength):
    """Two analytic images, the second `shift` wavelengths deeper by the Fourier shift theorem."""
    rng, fine = np.random.default_rng(5), 24
    down, across = np.meshgrid(np.fft.fftfreq(40 * fine, 1 / fine), np.fft.fftfreq(96), indexing="ij")
    spectrum = np.fft.fft2(rng.normal(size=down.shape)) * np.exp(
        -(((down - 2) / 0.5) ** 2) - (across / 0.15) ** 2
    )
    images = np.fft.ifft2([spectrum, spectrum * np.exp(-2j * np.pi * down * shift)])
    return images[:, :: fine // rows_per_wavelength]


def screen(kind="fan", count=8, noise=0.0):
    """Frames with a name, a counter, a label on the echoes and a scrolling ECG; the echoes; the writing."""
    rows, columns = np.mgrid[:300, :400]
    radius, angle = np.hypot(rows - 10, columns - 200), np.arctan2(columns - 200, rows - 10)
    echoes = {
        "fan": (radius > 25) & (radius < 265) & (abs(angle) < 0.65),
        "box": (rows > 40) & (rows < 275) & (abs(columns - 200) < 110),
    }[kind]
    tissue, rng, frames, written = 0.6 * speckle(3, (340, 400)), np.random.default_rng(4), [], []
    for index in range(count):
        page = Image.new("1", (400, 300))
        pen = ImageDraw.Draw(page)
        pen.text((5, 5), f"ROE, JANE  1961-02-03\nframe {137 * index}", 1, font_size=14)
        pen.text((185, 90), "ROE", 1, font_size=14)
        beat = (np.arange(10, 390) + 7 * index) % 90
        pen.line(np.c_[10:390, 268 - 22 * np.exp(-((beat - 45) ** 2) / 9)].ravel().tolist(), 1, 2)
        written.append(np.asarray(page))
        frame = np.where(written[-1], 255, 8 + echoes * tissue[2 * index : 2 * index + 300])
        frames.append(np.clip(frame + noise * rng.normal(size=frame.shape), 0, 255).astype(np.uint8))
    return np.array(frames), echoes, np.any(written, axis=0)


def write_dicom(path, pixels, model="MONOCHROME2", syntax=None, regions=(), **fields):
    import pydicom

    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.Modality = pydicom.uid.UltrasoundMultiFrameImageStorage, "US"
    dataset.set_pixel_data(pixels, model, 8 * pixels.itemsize)
    dataset.update(fields)
    for region in regions:
        dataset.setdefault("SequenceOfUltrasoundRegions", []).value.append(item := pydicom.Dataset())
        item.update(region)
    if syntax:
        dataset.compress(syntax)
    dataset.save_as(path, enforce_file_format=True)
    return dataset


def region(box, deltas, kind=1, units=3):
    names = [f"RegionLocation{corner}" for corner in ("MinY0", "MinX0", "MaxY1", "MaxX1")]
    names += ["PhysicalDeltaY", "PhysicalDeltaX", "PhysicalUnitsYDirection", "PhysicalUnitsXDirection"]
    names += ["RegionSpatialFormat", "RegionDataType"]
    return dict(zip(names, [*box, *deltas, units, units, kind, 1], strict=True))


def endocardium(heart):
    """The inner border of a simulated wall, in a first frame at end-diastole."""
    inwards = np.gradient(heart.contour, axis=0)[:, ::-1] * [1, -1]
    inwards *= np.sign(inwards[len(inwards) // 2, 0]) / np.linalg.norm(inwards, axis=1, keepdims=True)
    return heart.contour + inwards * heart.anatomy.ventricle.thickness / 2 / heart.spacing[0]
