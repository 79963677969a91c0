"""What invivo_rf makes of archives in the published layout."""

import shutil

import jax
import numpy as np
import pytest
import scipy.signal
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordReader

import usjax
from tests.builders import epfl
from tests.builders.epfl import SMALL
from tfds_builders import invivo_rf, store
from usjax.cli import main
from usjax.evaluation import echogenicity
from usjax.io.models import load_setup
from usjax.pairs.maps import Item
from usjax.simulation import uniform_phantom

CONFIGS = ("volunteer", "carotid", "back")


def brightest(image, grid):
    row, column = np.unravel_index(abs(scipy.signal.hilbert(image, axis=0)).argmax(), image.shape)
    return np.array([grid.x[column], grid.z[row]])


def flat_maps(folder, shape):
    np.savez(folder / "maps.npz", input_map=np.ones(shape), target_map=np.full(shape, 2.0))
    return str(folder / "maps.npz")


@pytest.mark.optimized
def test_at_full_size_a_point_lands_in_place_and_the_input_is_the_0_degree_wave(tmp_path):
    everywhere, steered = (-12.3e-3, 41.7e-3), (9e-3, 20e-3)
    size = epfl.PUBLISHED_ANGLES, 192, 2133
    channels = epfl.echoes(*everywhere, *size)
    channels[:-1] += 0.5 * epfl.echoes(*steered, *size)[:-1]
    epfl.write_volunteer(tmp_path / "source", 5, {"carotid": [channels]})
    settings = {"maps": flat_maps(tmp_path, (1483, 1189))}
    dataset = store.build("invivo_rf", tmp_path / "data", settings, source=tmp_path / "source")
    shutil.rmtree(tmp_path / "source")

    assert list(dataset.splits) == ["test", "test_carotid"]
    (example,), grid = dataset.splits["test"], load_setup(dataset.folder).grid
    np.testing.assert_allclose([*grid.z[[0, -1]], grid.x[-1]], [1e-3, 55.78e-3, 21.96e-3], atol=1e-5)
    near = np.linalg.norm(grid.points() - steered, axis=-1) < 1e-3
    for name, share in [("input", (0, 1e-3)), ("target", (0.3, 0.7))]:
        image = example[name]
        assert (image.shape, image.dtype) == ((1483, 1189), np.float32)
        assert np.linalg.norm(brightest(image, grid) - everywhere) < 0.05e-3
        assert share[0] <= abs(image[near]).max() / abs(image).max() < share[1]
    assert example["target"].max() / example["input"].max() == pytest.approx(87 / 2, rel=0.1)


def test_a_converters_offsets_reach_no_image(tmp_path):
    clean = epfl.noise(0)
    offsets = np.random.default_rng(1).normal(-2, 2, (epfl.ELEMENTS, 1)).astype(np.float32)
    epfl.write_volunteer(tmp_path / "source", 2, {"back": [clean, clean + offsets]})
    epfl.write_settings(tmp_path / "source")
    settings = SMALL | {"maps": flat_maps(tmp_path, (SMALL["rows"], SMALL["columns"]))}

    def rise_db(**more):
        dataset = store.build("invivo_rf", tmp_path / "data", settings | more, source=tmp_path / "source")
        without, with_offsets = (example["target"].std() for example in dataset.splits["train"])
        return 20 * np.log10(with_offsets / without)

    assert rise_db(remove_offsets=False) > 3
    assert abs(rise_db()) < 0.01


@pytest.fixture(scope="module")
def speckle(tmp_path_factory):
    """Uniform speckle in a scanner's counts: some for the maps, and some as volunteers."""
    probe = usjax.Probe.preset("9L-D", elements=epfl.ELEMENTS)
    start = -89 / epfl.SAMPLING - epfl.DELAY
    acquisition = usjax.Acquisition(probe, usjax.PlaneWaves(epfl.ANGLES), epfl.SAMPLING, start)
    grid = invivo_rf.Corpus(**SMALL).grid_for(acquisition.wavelength)
    frames = [
        700 * np.asarray(usjax.simulate(uniform_phantom(key, grid), acquisition, epfl.SAMPLES))
        for key in jax.random.split(jax.random.key(7), 80)
    ]
    folder = tmp_path_factory.mktemp("speckle")
    epfl.write_settings(folder)
    epfl.write_phantom(folder, frames[:24])
    epfl.write_volunteer(folder, 2, {"back": frames[24:32]})
    epfl.write_volunteer(folder, 5, {"back": frames[32:]})
    return folder


@pytest.mark.optimized
@pytest.mark.parametrize("maps", [{}, {"maps": "simulated", "simulated_frames": 24}])
def test_other_speckle_reads_0_db_at_every_depth(speckle, tmp_path, maps):
    test = store.build("invivo_rf", tmp_path, SMALL | maps, source=speckle).splits["test"]
    images = np.array([[example["input"], example["target"]] for example in test])
    levels = 20 * np.log10(abs(scipy.signal.hilbert(images, axis=2)))
    by_half_millimetre = levels[:, :, 3:-3].reshape(len(test), 2, 11, -1).mean((0, 3))
    np.testing.assert_allclose(by_half_millimetre, 0, atol=0.5)


def test_the_three_splittings(built):
    splittings = {config: store.load(f"invivo_rf/{config}", built) for config in CONFIGS}
    assert len({dataset.fingerprint for dataset in splittings.values()}) == 3

    def held(config, label):
        return {
            split: {each[label] for each in source} for split, source in splittings[config].splits.items()
        }

    assert held("volunteer", "volunteer") == {
        **{"train": {1, 2}, "validation": {4}, "test": {5, 8}},
        **{"test_carotid": {5}, "test_back": {5}, "phantom": {0}},
    }
    everyone = sorted(
        name for part in ("train", "validation", "test") for name in held("volunteer", "name")[part]
    )
    assert len(set(everyone)) == 16
    for region in CONFIGS[1:]:
        names, regions = held(region, "name"), held(region, "region")
        assert sorted([*names["train"], *names["validation"], *names["test"]]) == everyone
        assert regions["test"] == {region} and region not in regions["train"] | regions["validation"]
        assert names[f"test_{region}"] == held("volunteer", "name")[f"test_{region}"]


def test_the_region_splits_have_the_sizes_of_the_papers_table_3():
    regions = ["carotid"] * 3294 + ["back"] * 2090 + ["abdomen"] * 14_616
    items = [
        Item({"name": str(n), "volunteer": 2, "region": region}, 0, print) for n, region in enumerate(regions)
    ]
    splits = [item.splits for item in invivo_rf.split(items, invivo_rf.Corpus())]
    for config, sizes in {"carotid": [15_035, 1671, 3294], "back": [16_119, 1791, 2090]}.items():
        assert [
            sum(each[config] == [part] for each in splits) for part in ("train", "validation", "test")
        ] == sizes


@pytest.mark.parametrize("config", CONFIGS)
def test_tfds_reads_each_splitting_by_name(data, config):
    ours, theirs = (
        store.load(f"invivo_rf/{config}", data).splits,
        tfds.data_source(f"invivo_rf/{config}", data_dir=data),
    )
    assert theirs.keys() == ours.keys()
    for split, source in theirs.items():
        examples = list(source)
        assert tuple(example["name"].decode() for example in examples) == ours[split].names
        assert [(each["volunteer"], each["region"].decode()) for each in examples] == [
            (row["volunteer"], row["region"]) for row in ours[split].rows
        ]
    info = tfds.builder_from_directory(data / "invivo_rf" / config / "1.0.0").info
    assert "Thiran" in info.citation and "CC BY 4.0" in info.redistribution_info.license
    assert all(feature.doc.desc for feature in info.features.values())


def test_each_image_is_stored_once(built):
    assert (
        sum(ArrayRecordReader(str(path)).num_records() for path in built.rglob("*.array_record*")) == 16 + 1
    )


def test_unpacked_folders_give_the_same_data(source, built, tmp_path, beamformed):
    for archive in list(source.glob("*.zip")):
        shutil.unpack_archive(archive, source)
        if "005" not in archive.name:  # This one is there twice.
            archive.unlink()
    (source / "volunteer_008").rename(tmp_path / "elsewhere")
    (source / "volunteer_008").symlink_to(tmp_path / "elsewhere")
    (source / "legs" / "round").symlink_to(source)
    (source / "legs" / "._invivo_10000.npz").write_text("left by macOS")
    dataset = store.build("invivo_rf", tmp_path / "data", SMALL, source=source)
    assert dataset.fingerprint == store.load("invivo_rf", built).fingerprint
    assert len(beamformed) == 19


def test_a_subset_says_what_it_found_and_takes_another_datasets_maps(published, built, tmp_path, capsys):
    whole = store.load("invivo_rf", built)
    arguments = ["dataset", "build", "invivo_rf", f"--data-dir={tmp_path}/data"]
    arguments += [f"--source={published / name}" for name in ("settings.zip", "volunteer_002.zip")]
    arguments += [f"--set={name}={value}" for name, value in SMALL.items()]
    with pytest.raises(SystemExit):
        main(arguments)
    assert "--maps simulated" in capsys.readouterr().err and not list(tmp_path.iterdir())
    main([*arguments, f"--maps={whole.folder}/setup.h5"])
    printed = capsys.readouterr().out
    assert "volunteer 2: 2 abdomen, 2 carotid" in printed and "not found: 1, 3, 4" in printed
    assert printed.endswith("holds 4 train\n")
    for example in store.load("invivo_rf", tmp_path / "data").splits["train"]:
        same = whole.splits["train"][whole.splits["train"].names.index(example["name"])]
        np.testing.assert_array_equal(example["target"], same["target"])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"validation": 5}, "volunteer 5 cannot be in both"),
        ({"elements": 16}, r"invitro_00000.npz: must hold real RF of shape \(1, 3, 16, 400\)"),
        ({"maps": "{maps}", "rows": 64}, "holds a map of shape"),
        ({"maps": "{maps}", "top_mm": 2}, "another z axis"),
        ({"maps": "missing.h5"}, "missing.h5: no such file"),
    ],
)
def test_bad_settings(published, built, tmp_path, settings, message):
    file = store.load("invivo_rf", built).folder / "setup.h5"
    settings = {name: str(file) if value == "{maps}" else value for name, value in settings.items()}
    with pytest.raises(ValueError, match=message):
        store.build("invivo_rf", tmp_path, SMALL | settings, source=published)
    assert store.load("invivo_rf", tmp_path) is None


def test_a_frame_in_another_volunteers_folder_is_refused(source, tmp_path):
    frame = epfl.npz(epfl.noise(0), volunteer_id="005")
    epfl.write_zip(source / "volunteer_003.zip", {"volunteer_003/back/invivo_00001.npz": frame})
    with pytest.raises(ValueError, match="has volunteer_id 5, but lies with volunteer 3"):
        store.build("invivo_rf", tmp_path / "data", SMALL, source=source, skip_corrupt=True)


@pytest.mark.parametrize(
    ("scale", "stated", "message"),
    [(0, "back", "blank in 3 of its 3 waves"), (1, "Carotid", "body_region 'Carotid', but lies with back")],
)
def test_a_blank_or_misfiled_frame_is_refused(source, tmp_path, scale, stated, message):
    frame = epfl.npz(scale * epfl.noise(0), body_region=stated)
    epfl.write_zip(source / "volunteer_003.zip", {"volunteer_003/back/invivo_00001.npz": frame})
    with pytest.raises(ValueError, match=message):
        store.build("invivo_rf", tmp_path / "data", SMALL, source=source)


def test_list_and_show(built, tmp_path, capsys):
    main(["dataset", "list", f"--data-dir={built}"])
    lines = {line.split()[0]: line for line in capsys.readouterr().out.splitlines()}
    assert "6 test" in lines["invivo_rf/carotid"] and "not built" in lines["simulated_rf/demo"]
    main(["dataset", "show", "invivo_rf", f"--data-dir={built}", f"--out={tmp_path}/sheet.png", "--count=2"])
    assert (tmp_path / "sheet.png").read_bytes().startswith(b"\x89PNG")

    dataset = store.load("invivo_rf", built)
    people = [example for split in ("train", "validation", "test") for example in dataset.splits[split]]
    images = np.array([[example["input"], example["target"]] for example in people], np.float64)
    levels = np.clip(20 * np.log10(abs(scipy.signal.hilbert(images, axis=2))), -40, 40)
    expected = np.column_stack([levels.mean((0, 2, 3)), levels.std((0, 2, 3))]).ravel()
    whole, largest, *_ = echogenicity.table(dataset)
    assert (whole[:2], largest[:2]) == (("Dataset", 16), ("carotid", 6))
    np.testing.assert_allclose(whole[2:], expected, atol=1e-3)
    assert f"{whole[2]:.2f} ± {whole[3]:.2f}" in capsys.readouterr().out
