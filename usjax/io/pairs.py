"""Pairs of RF images, and of normalisation maps, in the user's own files."""

import hashlib
import io
import zipfile

import numpy as np
from jaxtyping import Float

from usjax.geometry import Grid
from usjax.io.containers.opening import open_tree
from usjax.io.containers.streams import check_held, open_member
from usjax.io.errors import PathLike, reading

IMAGES = ("input", "target")


def read_pair(content: bytes) -> Float[np.ndarray, "2 z x"]:
    """The arrays `input` and `target`, as float32 in the file's own units."""
    archive = open_npz(content)
    held = [name.removesuffix(".npy") for name in archive.namelist()]
    if missing := [name for name in IMAGES if name not in held]:
        raise ValueError(
            f"holds no `{missing[0]}`, but {', '.join(held[:8]) or 'nothing'}: "
            "save it with np.savez(path, input=..., target=...)"
        )
    first, second = (_image(archive, name) for name in IMAGES)
    if first.shape != second.shape:
        raise ValueError(
            f"its input has the shape {first.shape} and its target {second.shape}: give both one"
        )
    return np.stack([first, second])


def pair_checksum(pair: Float[np.ndarray, "2 z x"]) -> str:
    """What a run knows a float32 pair by, whether it comes from a file or from an array."""
    return hashlib.sha256(pair.tobytes()).hexdigest()[:16]


def open_npz(content: bytes) -> zipfile.ZipFile:
    if not content.startswith(b"PK"):
        raise ValueError("is not an .npz file")
    return zipfile.ZipFile(io.BytesIO(content))


def read_array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    """One array of an `.npz` file. Pickled objects, which could run code, are refused."""
    check_held(archive.getinfo(f"{name}.npy").file_size)
    with open_member(archive, f"{name}.npy") as member:
        try:
            return np.lib.format.read_array(member)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise ValueError(
                f"its {name} is pickled, and is never loaded: save an array of numbers"
            ) from None


def _image(archive: zipfile.ZipFile, name: str) -> Float[np.ndarray, "z x"]:
    image = read_array(archive, name)
    if image.dtype.kind not in "iuf":
        raise ValueError(f"its {name} is {image.dtype}, where a real RF image is needed")
    if image.ndim != 2 or min(image.shape) < 2:
        raise ValueError(f"its {name} has the shape {image.shape}: save one image (z, x) to a file")
    if not np.isfinite(image).all():
        raise ValueError(f"its {name} holds NaN or infinity")
    largest = max(float(image.max()), -float(image.min()))
    if largest and not float(np.finfo(np.float32).tiny) <= largest <= float(np.finfo(np.float32).max):
        raise ValueError(f"its {name} reaches {largest:.3g}, which float32 cannot hold: scale the images")
    return image.astype(np.float32, copy=False)


def load_maps(path: PathLike, grid: Grid) -> list[np.ndarray]:
    """The amplitudes `input_map` and `target_map` on `grid`, from an HDF5, `.npz` or `.mat` file."""
    with reading(path):
        tree = open_tree(path)
        maps = [tree.array(name).astype(np.float32) for name in ("input_map", "target_map")]
        for each in maps:
            if each.shape != grid.shape:
                raise ValueError(f"holds a map of shape {each.shape}, where the images are {grid.shape}")
            if not (np.isfinite(each) & (each > 0)).all():
                raise ValueError("a map must be positive and finite: give amplitudes, not decibels")
        for name in ("x", "z"):
            if name in tree and not np.allclose(tree.array(name).ravel(), getattr(grid, name), 0, 1e-5):
                raise ValueError(
                    f"its maps are for a grid with another {name} axis, in metres, than this one"
                )
    return maps
