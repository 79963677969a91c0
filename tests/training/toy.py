"""A task that compiles in no time: linear regression with dropout, so that randomness is in play."""

import jax
import jax.numpy as jnp
import numpy as np

from usjax.training import Dataset, load_config
from usjax.training.settings import FROM_PYTHON

SETTINGS = {"steps": 12, "batch": 8, "checkpoint_every": 3, "validate_every": 4}
SETTINGS |= {"optimizer.learning_rate": 0.1, "optimizer.warmup": 2, "data.name": FROM_PYTHON}


def config(**changes):
    return load_config(overrides=SETTINGS | changes, preset="unet")


def dataset(fingerprint="toy"):
    examples = [
        {"x": x, "y": x @ np.float32([1, -2, 3])}
        for x in np.random.default_rng(0).normal(size=(27, 3)).astype("f")
    ]
    return Dataset({"train": examples[:20], "validation": examples[20:]}, fingerprint)


class Regression:
    score, validation_batch = "closeness", 2

    def init(self, key):
        return {"w": jax.random.normal(key, (3,))}

    def prepare(self, example, rng=None):
        return example if rng is None else example | {"y": example["y"] + np.float32(rng.normal(0, 0.1))}

    def loss(self, params, batch, keys):
        kept = jax.vmap(lambda key: jax.random.bernoulli(key, 0.9, (3,)))(keys)
        return ((batch["x"] * kept) @ params["w"] - batch["y"]) ** 2

    def measure(self, params, batch):
        return {"error": jnp.abs(batch["x"] @ params["w"] - batch["y"])}

    def summarize(self, measures):
        return {"closeness": -float(measures["error"].mean())}

    def export(self, params, workdir):
        np.save(workdir / "best.npy", params["w"])

    def load(self, workdir):
        return {"w": np.load(workdir / "best.npy")}


class Padded(Regression):
    """With weights that it does not use, so that a checkpoint is far larger than the log."""

    def init(self, key):
        return super().init(key) | {"unused": list(jax.random.normal(key, (4, 30_000)))}
