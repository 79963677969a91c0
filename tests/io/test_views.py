"""Lazy indexing and reshaping, against NumPy's own."""

import h5py
import numpy as np
import pytest

from usjax.io.containers.tree import Stored
from usjax.io.containers.views import indexed, reshaped


def random_shape(rng, factors):
    shape = np.ones(rng.integers(1, 5), int)
    for factor in factors:
        shape[rng.integers(len(shape))] *= factor
    return tuple(shape.tolist())


def random_index(rng, shape, steps):
    def entry(size):
        low, high = sorted(rng.choice(size + 1, 2, replace=False).tolist())
        step = int(rng.choice(steps))
        cut = slice(low, high, step) if step > 0 else slice(high - 1, low - 1 if low else None, step)
        return [slice(None), low, cut][rng.integers(3)]

    return tuple(map(entry, shape))


@pytest.mark.parametrize("order", "CF")
def test_any_part_of_any_reshape_or_index(order, tmp_path):
    rng, factors = np.random.default_rng(0), [2, 2, 2, 3, 3, 5]
    with h5py.File(tmp_path / "a.h5", "w") as file:  # It reads only forwards.
        for trial in range(150):
            values = np.arange(360).reshape(random_shape(rng, factors))
            stored = Stored(
                values.shape, values.dtype, file.create_dataset(str(trial), data=values).__getitem__
            )
            shape = random_shape(rng, factors)
            index = random_index(rng, shape, [1, 2, -1, -2])
            view, expected = (
                indexed(reshaped(stored, shape, order), index),
                values.reshape(shape, order=order)[index],
            )
            at = random_index(rng, expected.shape, [1, 2])
            assert view.shape == expected.shape
            np.testing.assert_array_equal(view.read(at), expected[at], strict=True)
            index = random_index(rng, values.shape, [1, -1, -3])
            np.testing.assert_array_equal(indexed(stored, index).whole(), values[index], strict=True)


@pytest.mark.parametrize(
    ("before", "after", "frame_axis"),
    [((960,), (10, 4, 24), 0), ((4, 240), (4, 10, 24), 1), ((40, 24), (10, 4, 24), 0)],
)
def test_a_frame_of_a_reshaped_array_is_read_alone(before, after, frame_axis):
    values, sizes = np.zeros(before), []
    stored = Stored(before, values.dtype, lambda at: sizes.append(values[at].size) or values[at])
    reshaped(stored, after, "C").read(tuple(7 if axis == frame_axis else slice(None) for axis in range(3)))
    assert sizes == [96]
