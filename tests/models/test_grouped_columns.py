"""An accelerator's narrow convolutions, which take several columns as one."""

import numpy as np
import pytest
from scipy import signal

from tests.lowering import convolutions_on
from tests.reference import error_db
from usjax.models.convolutions import plain


@pytest.mark.parametrize(
    ("inputs", "outputs", "columns", "lowered"),
    [(16, 16, 8, "3x3x64x64"), (32, 16, 6, "3x3x64x32"), (32, 32, 4, "3x3x64x64"), (16, 16, 5, "3x3x16x16")],
)
def test_grouped_columns_give_the_same_layer(inputs, outputs, columns, lowered):
    rng = np.random.default_rng(0)
    x, kernel = rng.standard_normal((1, 3, columns, inputs)), rng.standard_normal((3, 3, inputs, outputs))
    padded = np.pad(x[0], [(1, 1), (1, 1), (0, 0)])
    exact = np.concatenate([signal.correlate(padded, kernel[..., n], "valid") for n in range(outputs)], -1)
    arguments = x.astype("f"), (kernel.astype("f"), np.full((1, 1, 1, outputs), 100, "f"))  # SELU is linear.
    assert error_db(plain(*arguments)[0] / 1.0507009873554805 - 100, exact) < -100
    assert convolutions_on("cuda", plain, *arguments) == {lowered}
