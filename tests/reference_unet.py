"""The first paper's U-Net in float64, sharing no code with the package."""

import numpy as np
from scipy.signal import correlate


def exact_unet(params, image, depth):
    """One image in float64, as `(z, x, channel)`, with SciPy's correlation."""

    def conv(x, layer, stride=1):
        x = np.pad(x, [(1, 1), (1, 1), (0, 0)])
        maps = [correlate(x, kernel, "valid") for kernel in np.moveaxis(layer["kernel"].astype(float), 3, 0)]
        y = np.concatenate(maps, -1)[::stride, ::stride] + layer["bias"]
        return 1.0507009873554805 * np.where(y > 0, y, 1.6732632423543772 * np.expm1(y))

    def block(x, name):
        return x + conv(conv(x, params[name]["first"]), params[name]["second"])

    def mix(x, name):
        return x @ params[name]["kernel"][0, 0] + params[name]["bias"]

    x = mix(
        np.pad(image.astype(float), [(0, -length % 2**depth) for length in image.shape])[..., None], "expand"
    )
    skips = []
    for level in range(depth):
        skips.append(block(x, f"encode_{level}"))
        x = conv(skips[-1], params[f"down_{level}"], 2)
    x = block(block(x, "middle_0"), "middle_1")
    for level in reversed(range(depth)):
        x = conv(np.kron(x, np.array([[1, 0], [0, 0]])[..., None]), params[f"up_{level}"])
        x = block(conv(x, params[f"narrow_{level}"]) + skips.pop(), f"decode_{level}")
    return image + mix(x, "contract")[: image.shape[0], : image.shape[1], 0]
