import pytest

from usjax._core.settings import parse_overrides
from usjax.training import load_config
from usjax.training.presets import PRESETS
from usjax.workflows import Recipe


def test_the_paper_preset_is_the_papers():
    config = load_config(preset="paper")
    assert (config.batch, config.length(16_077)) == (16, 20_097)  # 20 epochs
    assert config.augmentation.model_dump() == {
        "crop": (),
        "flip": False,
        "noise_db": None,
        "reuse_noise": False,
        "blank": 0.0,
        "gain_db": 0.0,
        "stretch": 0.0,
        "pulse_db": 0.0,
        "edges": 0.0,
    }
    assert config.model.model_dump(exclude={"remat"}) == {
        "name": "unet",
        "width": 16,
        "depth": 4,
        "initialization": "pytorch",
        "dtype": "float32",
    }
    assert config.loss.model_dump() == {
        "kl_weight": 0.5,
        "floor_db": -60,
        "limit_db": 60,
        "bins": 40,
        "steepness": 0.5,
        "reference": 1,
    }
    assert config.optimizer.model_dump() == {
        "name": "adam",
        "learning_rate": 3e-4,
        "decay_steps": None,
        "weight_decay": 0.005,
        "coupled_decay": True,
        "warmup": 0,
        "clip": 0,
        "average": 0,
    }


def test_overrides_beat_the_file_which_beats_the_preset(tmp_path):
    file = tmp_path / "run.toml"
    file.write_text("steps = 7\nbatch = 4\n[model]\nwidth = 5\n")
    config = load_config(file, parse_overrides(["batch=2", "model.dtype=bfloat16"]), preset="paper")
    assert (config.length(100), config.batch, config.model.width, config.model.depth) == (7, 2, 5, 4)
    assert load_config(file, {"epochs": 3}).length(100) == 75
    file.write_text(config.to_toml())
    assert load_config(file, preset="paper") == config


def test_a_byte_order_mark_and_crlf_change_nothing(tmp_path):
    config, file = load_config(preset="paper"), tmp_path / "run.toml"
    file.write_text(config.to_toml(), encoding="utf-8-sig", newline="\r\n")
    assert load_config(file).flat() == config.flat()


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("model.widht=3", "unknown setting 'model.widht'.* model.width"),
        ("batch=0", "batch cannot be 0"),
        ("optimizer.learning_rate=nan", "learning_rate cannot be nan"),
        ("model.dtype=half", "'float32' or 'bfloat16'"),
        ("batch", "name=value"),
        ("model.name=resnet", "choose bands or lobenet or unet"),
    ],
)
def test_bad_settings_are_named(assignment, message):
    with pytest.raises(ValueError, match=message):
        load_config(overrides=parse_overrides([assignment]), preset="unet")


@pytest.mark.parametrize("preset", PRESETS)
def test_the_commands_offer_every_preset(preset):
    assert Recipe(preset=preset).preset == preset
