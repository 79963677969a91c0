"""What a program holds once it is lowered for a platform, which need not be at hand."""

import re

import jax


def convolutions_on(platform, function, *arguments):
    """The shapes of the kernels of the program's convolutions, such as "3x3x2x4"."""
    text = jax.export.export(jax.jit(function), platforms=[platform])(*arguments).mlir_module()
    return set(re.findall(r"stablehlo.convolution.*: \(tensor<\w+>, tensor<([\dx]+)x\w+>\)", text))
