"""`kld_mslae` with its gradient, against the paper's pixels × bins matrix in PyTorch."""

import math

import jax
import numpy as np
import torch

from benchmarks.harness import measure, report
from usjax.losses import kld_mslae

SHAPE = (1483, 1189)


def matrix_form(prediction: torch.Tensor, target: torch.Tensor) -> torch.Tensor:
    """Equations 1 to 5, as printed."""
    alpha, centres = 1e-3, torch.linspace(-58.5, 58.5, 40, device=target.device)

    def signed_log(x: torch.Tensor) -> torch.Tensor:
        return x.sign() * torch.log(alpha / x.abs().clamp(min=alpha)) / math.log(alpha)

    def histogram(x: torch.Tensor) -> torch.Tensor:
        delta = 20 * torch.log10(x.abs().clamp(min=alpha)).reshape(-1, 1) - centres
        mass = (torch.sigmoid(0.5 * (delta + 1.5)) - torch.sigmoid(0.5 * (delta - 1.5))).sum(0)
        return mass / mass.sum()

    p, q = histogram(target), histogram(prediction)
    return (signed_log(prediction) - signed_log(target)).abs().mean() + 0.5 * (p * torch.log(p / q)).sum()


def main() -> None:
    rng = np.random.default_rng(0)
    target = (rng.normal(size=SHAPE) * 10 ** rng.normal(0, 0.5, SHAPE)).astype(np.float32)
    prediction = 1.5 * target + rng.standard_normal(SHAPE, np.float32)

    def peer_job() -> tuple[float, np.ndarray]:
        leaf = torch.from_numpy(prediction).requires_grad_()
        value = matrix_form(leaf, torch.from_numpy(target))
        return value.item(), torch.autograd.grad(value, leaf)[0].numpy()

    step, images = jax.jit(jax.value_and_grad(kld_mslae)), jax.device_put((prediction, target))
    ours, peer = measure(lambda: step(*images), 20), measure(peer_job, 3)
    scratch = step.lower(*images).compile().memory_analysis().temp_size_in_bytes / 1e6
    differences = [
        float(np.linalg.norm(np.asarray(mine) - theirs) / np.linalg.norm(theirs))
        for mine, theirs in zip(ours.result, peer.result, strict=True)
    ]
    report(
        f"kld_mslae, value and gradient, {SHAPE[0]} × {SHAPE[1]}",
        ["", "First (s)", "Warm (s)", "Speed-up", "Scratch (MB)", "Value differs by", "Gradient differs by"],
        [
            ["usjax", ours.first, ours.warm, peer.warm / ours.warm, scratch, *differences],
            [f"PyTorch {torch.__version__} on the CPU", peer.first, peer.warm, 1.0, "", "", ""],
        ],
    )


if __name__ == "__main__":
    main()
