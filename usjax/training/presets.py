"""The settings that a run starts from, as changes to the defaults of `config`."""

from usjax._core.records import Record
from usjax.losses import objectives

SHIPPED = "shipped"
"""As `start_from`: the weights that come with usjax."""

_ENHANCER: Record = {
    "steps": 12_000,
    "microbatch": 1,
    "validate_every": 2000,
    "checkpoint_every": 1000,
    "data": {"name": "simulated_probes/random"},
    "augmentation": {
        "crop": [912, 342],
        "edges": 0.4,
        "noise_db": -12,
        "reuse_noise": True,
        "blank": 0.12,
        "gain_db": 5,
        "stretch": 0.14,
        "pulse_db": 5,
    },
    "model": {"name": "lobenet"},
    "optimizer": {
        "learning_rate": 2e-3,
        "warmup": 100,
        "weight_decay": 0.12,
        "decay_steps": 12_000,
        "average": 0.998,
    },
}
PRESETS: dict[str, Record] = {
    "demo": {"model": {"name": "bands"}},
    "unet": {"model": {"name": "unet"}},
    "lobenet": {"model": {"name": "lobenet"}},
    "enhancer": _ENHANCER,
    "like": {
        "steps": 400,
        "start_from": SHIPPED,
        "validate_every": 100,
        "checkpoint_every": 100,
        "data": {"name": "simulated_probes/like"},
        "augmentation": {"crop": [528, 198], "noise_db": -12},
        "model": {"name": "lobenet"},
        "optimizer": {"learning_rate": 2e-4},
    },
    "paper": {
        "epochs": 20,
        "batch": 16,
        "microbatch": 1,
        "validate_every": 1000,
        "data": {"name": "simulated_rf/paper"},
        "augmentation": {"crop": [], "flip": False},
        "model": {"name": "unet", "width": 16, "depth": 4, "initialization": "pytorch", "dtype": "float32"},
        "loss": {"kl_weight": objectives.KL_WEIGHT},
        "optimizer": {
            "learning_rate": 3e-4,
            "warmup": 0,
            "weight_decay": 0.005,
            "coupled_decay": True,
            "clip": 0,
            "average": 0,
        },
    },
    "speckle": {
        "steps": 3000,
        "patience": 4,
        "batch": 64,
        "augmentation": {"flip": True, "contrast": 0.3},
        "model": {
            "name": "specklednet",
            "main": "four",
            "width": 4,
            "complementary_width": 2,
            "correlation": True,
            "dropout": 0,
        },
        "optimizer": {"learning_rate": 2e-3, "average": 0.995},
    },
    "speckle-paper": {
        "epochs": 200,
        "patience": 20,
        "batch": 100,
        "validate_every": 150,
        "model": {"name": "specklednet", "initialization": "glorot"},
        "optimizer": {"learning_rate": 1e-3, "warmup": 0, "clip": 0, "average": 0},
    },
}
