"""The paper's U-Net, against the same layers and weights in PyTorch, channels last."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F

from benchmarks.harness import measure, report
from usjax.models import UNet

DEVICE = "cuda" if jax.default_backend() == "gpu" and torch.cuda.is_available() else "cpu"


def to_torch(params: dict[str, Any], name: str = "") -> dict[str, Any]:
    if "kernel" not in params:
        return {name: to_torch(layer, name) for name, layer in params.items()}
    kernel = torch.tensor(np.asarray(params["kernel"]), device=DEVICE)
    kernel = kernel.flip(0, 1).permute(2, 3, 0, 1) if name.startswith("up") else kernel.permute(3, 2, 0, 1)
    return {
        "weight": kernel.contiguous(memory_format=torch.channels_last).requires_grad_(),
        "bias": torch.tensor(np.asarray(params["bias"]), device=DEVICE, requires_grad=True),
    }


def torch_unet(layers: dict[str, Any], images: torch.Tensor) -> torch.Tensor:
    def conv(x: torch.Tensor, layer: dict[str, Any], stride: int = 1) -> torch.Tensor:
        return F.selu(F.conv2d(x, **layer, stride=stride, padding=1), inplace=True)

    def block(x: torch.Tensor, name: str) -> torch.Tensor:
        return x + conv(conv(x, layers[name]["first"]), layers[name]["second"])

    x = F.conv2d(images[:, None], **layers["expand"]).contiguous(memory_format=torch.channels_last)
    skips, levels = [], range(sum(name.startswith("up") for name in layers))
    for level in levels:
        skips.append(block(x, f"encode_{level}"))
        x = conv(skips[-1], layers[f"down_{level}"], 2)
    x = block(block(x, "middle_0"), "middle_1")
    for level in reversed(levels):
        x = F.conv_transpose2d(x, **layers[f"up_{level}"], stride=2, padding=1, output_padding=1)
        x = block(conv(F.selu(x, inplace=True), layers[f"narrow_{level}"]) + skips.pop(), f"decode_{level}")
    return images + F.conv2d(x, **layers["contract"])[:, 0]


def compare(model: UNet, shape: tuple[int, int, int], gradient: bool) -> list[Any]:
    rng = np.random.default_rng(0)
    images = rng.standard_normal(shape, np.float32)
    shapes = jax.eval_shape(model.init, jax.random.key(0), images)
    variables = jax.tree.map(lambda x: rng.normal(0, 0.5 / np.sqrt(x.size / x.shape[-1]), x.shape), shapes)
    peer_images = torch.from_numpy(images).to(DEVICE)
    variables, images = jax.device_put((variables, images))
    layers = to_torch(variables["params"])

    def peer_job() -> torch.Tensor:
        half = torch.autocast(DEVICE, torch.bfloat16, enabled=model.dtype == jnp.bfloat16)
        with torch.set_grad_enabled(gradient), half:
            result = torch_unet(layers, peer_images)
        if gradient:
            leaves, tree = jax.tree.flatten(layers)
            result = tree.unflatten(torch.autograd.grad(result.square().mean(), leaves))["expand"]["bias"]
        if DEVICE == "cuda":
            torch.cuda.synchronize()
        return result

    step = jax.jit(jax.grad(lambda *inputs: (model.apply(*inputs) ** 2).mean()) if gradient else model.apply)
    ours, peer = measure(lambda: step(variables, images)), measure(peer_job)
    result = ours.result["params"]["expand"]["bias"] if gradient else ours.result
    expected = peer.result.cpu().numpy()
    difference = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
    job = f"{'Gradient' if gradient else 'Forward'}, {' × '.join(map(str, shape))}"
    job += f", {jnp.dtype(model.dtype).name}"
    return [
        job,
        model.width,
        model.depth,
        ours.first,
        ours.warm,
        peer.warm,
        peer.warm / ours.warm,
        difference,
    ]


def main() -> None:
    jobs = [
        (UNet(), (1, 1488, 1200), False),
        (UNet(), (4, 256, 256), True),
        (UNet(width=8, depth=3), (8, 96, 64), True),
    ]
    if jax.default_backend() != "cpu":
        jobs += [(model.clone(dtype=jnp.bfloat16), *job) for model, *job in jobs[:2]]
    torch.backends.cudnn.benchmark = True  # XLA also tries each algorithm.
    report(
        f"U-Net, against PyTorch {torch.__version__} on {DEVICE}",
        ["", "Width", "Depth", "First (s)", "usjax (s)", "PyTorch (s)", "Speed-up", "Results differ by"],
        [compare(*job) for job in jobs],
    )


if __name__ == "__main__":
    main()
