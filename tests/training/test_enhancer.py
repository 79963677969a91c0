import re

import chex
import jax
import numpy as np
import pytest

from tests.training import pairs
from usjax.training import Dataset, EnhancerTask, load_config, train
from usjax.training.devices import replicate, shard
from usjax.training.steps import State, batch_layout, build_optimizer, train_step

SMALL = {"model.width": 2, "model.depth": 1, "augmentation.crop": [12, 8]}


def task(examples=None, **changes):
    return EnhancerTask(
        load_config(overrides=SMALL | changes, preset="unet"), examples or pairs.examples(), pairs.setup()
    )


@pytest.fixture(scope="module")
def start():
    plain = task()
    examples = [plain.prepare(example, np.random.default_rng(0)) for example in pairs.examples()]
    # The loss's slope is 1 / |pixel|, so a pixel near zero would magnify its own rounding. Keep them away.
    examples = [each | {"input": each["input"] + np.sign(each["input"])} for each in examples]
    params = pairs.weights(plain.init, 0.3)
    params["params"]["contract"] = jax.tree.map(lambda leaf: leaf / 10, params["params"]["contract"])
    state = State(np.int32(0), params, params, build_optimizer(plain.config.optimizer).init(params))
    return state, jax.tree.map(lambda *leaves: np.stack(leaves), *examples)


def one_step(start, devices, microbatch=None, **changes):
    (state, batch), enhancer, chosen = start, task(**changes), jax.local_devices()[:devices]
    step = train_step(enhancer, enhancer.config.optimizer, 0, chosen)
    result = step(replicate(state, chosen), shard(batch, batch_layout(8, devices, microbatch)))
    return jax.tree.map(lambda leaf: np.asarray(leaf)[0], result)


def test_the_update_is_the_same_on_one_device_and_on_four_with_accumulation_and_remat(start):
    one, four = one_step(start, 1), one_step(start, 4, microbatch=1, **{"model.remat": True})
    chex.assert_trees_all_close(one, four, rtol=1e-3, atol=1e-7)  # Adam's moments hold the raw gradient.
    assert all(jax.tree.leaves(jax.tree.map(lambda a, b: (a != b).any(), one[0].params, start[0].params)))


def test_the_bfloat16_step_lowers_the_accelerators_forms_and_keeps_float32_weights(start):
    enhancer = task(**{"model.dtype": "bfloat16"})
    step = train_step(enhancer, enhancer.config.optimizer, 0, jax.local_devices())
    state = jax.tree.map(lambda leaf: np.stack([leaf] * 4), start[0])
    images = jax.ShapeDtypeStruct(
        (4, 1, 2, 160, 128), "f"
    )  # On a few pixels, a CPU takes the plain layers too.
    update = jax.jit(lambda state, before, after: step(state, {"input": before, "target": after})[0].params)
    exported, for_cpu = (
        jax.export.export(update, platforms=platforms)(state, images, images)
        for platforms in (["cuda", "tpu"], ["cpu"])
    )
    assert {str(leaf.dtype) for leaf in exported.out_avals} == {"float32"}
    plain_layer = "(tensor<2x160x128x2xbf16>, tensor<3x3x2x2xbf16>) -> tensor<2x160x128x2xbf16>"
    assert plain_layer in exported.mlir_module()
    assert plain_layer not in for_cpu.mlir_module()
    for cpu_only in "stablehlo.scatter", "stablehlo.while", r"optimization_barrier \S+ : tensor<i1>":
        assert re.search(cpu_only, for_cpu.mlir_module())
        assert not re.search(cpu_only, exported.mlir_module())


def test_the_papers_preset_learns_in_bfloat16(tmp_path):
    small = {"model.width": 2, "model.depth": 0, "model.dtype": "bfloat16", "batch": 8, "steps": 6}
    config, examples = load_config(overrides=small, preset="paper"), pairs.examples()
    data = Dataset({"train": examples, "validation": examples[:1]}, "pairs")
    rows = train(EnhancerTask(config, examples, pairs.setup()), data, config, tmp_path)
    assert (np.diff([row["loss"] for row in rows]) < 0).all()  # Every batch holds the same eight pairs.


def test_a_new_run_validates_by_the_level_error_and_a_stored_one_as_it_began():
    enhancer = task(**{"model.depth": 0})
    batch = jax.tree.map(lambda leaf: leaf[None], enhancer.prepare(pairs.examples()[0]))
    measures = jax.jit(enhancer.measure)(pairs.weights(enhancer.init, 0.0), batch)
    del measures["picture"]
    # The network is the identity, and the input is twice its target, so it is worth the one wave that it is.
    expected = dict.fromkeys(["level_error", "darkest", "brightest"], 20 * np.log10(2)) | {"waves": 1}
    scores = enhancer.summarize(measures)
    assert {name: scores[name] for name in expected} == pytest.approx(expected, abs=0.01)
    enhancer.resume(enhancer.record())
    assert enhancer.score == "-level_error"
    enhancer.resume({})
    assert enhancer.score == "psnr"


def test_crops_and_flips_keep_the_pair_aligned_and_the_right_way_up():
    image = np.arange(1, 48 * 32 + 1, dtype="f").reshape(48, 32)
    enhancer, rng, seen = task(), np.random.default_rng(0), set()
    for _ in range(40):
        crop = enhancer.prepare({"input": image, "target": 2 * image}, rng)
        chex.assert_shape(crop["input"], (12, 8))
        np.testing.assert_array_equal(crop["target"], 2 * crop["input"])
        assert (np.diff(abs(crop["input"]), axis=0) == 32).all()
        seen.add((np.sign(crop["input"][0, 0]), np.diff(abs(crop["input"][0]))[0]))
    assert len(seen) == 4
    whole = task(**{"augmentation.crop": [], "augmentation.flip": False})
    np.testing.assert_array_equal(whole.prepare({"input": image, "target": image}, rng)["input"], image)


def test_the_gain_is_fitted_on_the_training_data():
    assert task().gain_db == pytest.approx(20 * np.log10(0.5), abs=0.01)


def test_data_out_of_the_losses_range_is_refused_until_the_reference_is_set():
    counts = pairs.examples(scale=1e5)
    with pytest.raises(ValueError, match="reference="):
        task(counts)
    task(counts, **{"loss.reference": 1e5})
