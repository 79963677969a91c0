"""The `echo_patches` builder and its three sources."""

import json
import pickle

import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

import usjax
from tests.tracking.scenes import screen, write_dicom
from tfds_builders import store
from tfds_builders.echo_patches_sources import Cines, Simulated
from usjax.io.cines.subjects import cines_by_subject
from usjax.io.patches import load_patches
from usjax.pairs import patches as labels
from usjax.training.lettering.inscriptions import Ink, Inscription


def texture(rng, shape):
    return np.clip(128 + 150 * ndimage.gaussian_filter(rng.standard_normal(shape), 1), 0, 255).astype(
        np.uint8
    )


def metadata(dataset):
    return json.loads((dataset.folder / "metadata.json").read_text())


@pytest.fixture
def two_sizes(monkeypatch):
    """Each size of window is compiled."""
    monkeypatch.setattr(labels, "SIZES", (12, 16))


@pytest.fixture
def cines(tmp_path):
    """Folders of pictures, whose dark left half slides and whose bright right half is new in every frame."""
    rng = np.random.default_rng(0)
    for name in "ada", "bob", "cy":
        (tmp_path / "cines" / name).mkdir(parents=True)
        tissue = texture(rng, (110, 80)) // 2
        for index in range(4):
            frame = np.hstack([tissue[index : index + 100], texture(rng, (100, 80)) // 2 + 128])
            Image.fromarray(frame).save(tmp_path / "cines" / name / f"{index}.png")
    return tmp_path / "cines"


def test_simulated_patches_are_balanced_and_say_that_a_rule_labelled_them(tmp_path, two_sizes):
    data = store.build("echo_patches", tmp_path, {"train": 1, "validation": 1, "test": 0, "patches": 20})
    assert metadata(data)["rule"] and metadata(data)["simulated"]
    assert sorted(example["label"] for example in data.splits["train"]) == [0] * 10 + [1] * 10
    assert all(len(each["complementary"]) == 2 * len(each["target"]) for each in data.splits["train"])
    seeds = [
        seed
        for source in (Simulated(), Simulated(seed=1))
        for part in source.subjects().values()
        for seed in part
    ]
    assert len(set(seeds)) == len(seeds)


def test_consistency_tells_moving_speckle_from_noise(cines, tmp_path, two_sizes):
    data = store.build("echo_patches/cines", tmp_path / "data", {"patches": 40}, source=cines)
    examples = [example for source in data.splits.values() for example in source]
    assert metadata(data)["rule"] and len(examples) > 60
    assert np.mean([(each["target"].mean() < 128) == each["label"] for each in examples]) > 0.85
    assert {each["subject"] for each in examples} == {b"train-0", b"validation-0", b"test-0"}


def test_stationary_clutter_is_not_labelled_trackable(two_sizes):
    """From the left: dark tissue that slides, grey noise, and bright clutter over faint moving tissue."""
    rng = np.random.default_rng(0)
    tissue, clutter = texture(rng, (110, 80)) // 3, texture(rng, (100, 80)) // 4 + 170
    slid = [tissue[index : index + 100] for index in range(4)]
    frames = np.stack(
        [np.hstack([each, texture(rng, (100, 80)) // 3 + 85, clutter + each // 4]) for each in slid]
    )
    examples = list(labels.by_consistency(frames, np.ones((100, 240), bool), rng, 50))
    trackable = np.array([each["target"].mean() for each in examples if each["label"]])
    assert len(trackable) == 25 and trackable.max() < 170 and (trackable < 85).mean() > 0.85


def test_a_table_labels_the_windows_that_it_names(cines, tmp_path):
    rows = [
        f"{name},1,40,{column},12,{column < 80:d}" for name in ("ada", "bob", "cy") for column in (30, 120)
    ]
    (cines / "labels.csv").write_text("\n".join(["cine,frame,row,column,size,label", *rows]))
    data = store.build("echo_patches/cines", tmp_path / "data", source=cines)
    (folder,) = Cines(source=str(cines)).subjects()["train"][0]
    first, second = usjax.load_cine(folder).blanked()[1:3]
    example = data.splits["train"][0]
    np.testing.assert_array_equal(example["target"], first[34:46, 24:36])
    np.testing.assert_array_equal(example["complementary"], second[28:52, 18:42])
    assert example["label"] == 1 and not metadata(data)["rule"]

    (cines / "labels.csv").write_text(
        "\n".join(["cine,frame,row,column,size,label", *rows, "cy,3,40,30,12,1"])
    )
    with pytest.raises(ValueError, match="frame of 3, which must be from 0 to 2"):
        store.build("echo_patches/cines", tmp_path / "data", source=cines)


@pytest.mark.parametrize("labelled", [True, False])
def test_no_patch_holds_writing_or_the_surroundings(tmp_path, two_sizes, labelled):
    frames, echoes, _ = screen()
    frames[:, ~echoes] = np.where(frames[:, ~echoes] == 255, 255, 1)  # Echoes lie between 20 and 150.
    frames[:, 150:][:, echoes[150:]] = np.random.default_rng(0).integers(20, 150, (8, echoes[150:].sum()))
    write_dicom(path := tmp_path / "a.dcm", frames)
    places = [(90, 190), (60, 160), (240, 200)] * labelled
    rows = [{"frame": 0, "row": row, "column": column, "size": 48, "label": 1} for row, column in places]
    examples = list(Cines(patches=100).examples({path: rows}))
    levels = np.concatenate([each[key].ravel() for each in examples for key in ("target", "complementary")])
    assert levels.max() < 150 and 1 not in levels and levels.mean() > 20
    if labelled:
        with pytest.raises(ValueError, match="outside the sector"):
            list(Cines().examples({path: [rows[0] | {"row": 10, "column": 30}]}))


@pytest.mark.parametrize("labelled", [True, False])
def test_no_patch_holds_a_thin_stroke_even_where_text_is_missed(two_sizes, monkeypatch, labelled):
    rng = np.random.default_rng(0)
    tissue = texture(rng, (110, 80)) // 2
    frames = np.stack([np.hstack([tissue[i : i + 100], texture(rng, (100, 80)) // 2]) for i in range(4)])
    frames[:, 5::12, 5::12] = frames[:, 6::12, 5::12] = frames[:, 7::12, 5::12] = 160  # Echoes are under 128.
    monkeypatch.setattr(usjax.Cine, "showable", np.ones((100, 160), bool))
    rows = [{"frame": 0, "row": 40, "column": 30, "size": 24, "label": 1}] * labelled
    examples = list(labels.from_cine(usjax.Cine(frames, rf=False), rows, rng, 20))
    assert 64 < max(each[key].max() for each in examples for key in ("target", "complementary")) < 128


def test_no_patch_holds_a_faint_watermark_even_where_text_is_missed(monkeypatch):
    rng, words = np.random.default_rng(0), Inscription("Jane Roe", "DejaVuSans", 30, (150, 100))
    words.burn(frames := np.stack([texture(rng, (200, 300)) // 2 for _ in range(24)]), Ink(200, 0.2))
    monkeypatch.setattr(usjax.Cine, "showable", np.ones((200, 300), bool))
    rows = [{"frame": i, "row": 100, "column": 150, "size": 48, "label": 1} for i in range(23)]
    examples = labels.from_cine(usjax.Cine(frames, rf=False), rows, rng, 0)
    stored, window = np.mean([each["complementary"] for each in examples], axis=0), np.s_[52:148, 102:198]
    cover, widened = (words.cover((200, 300), margin)[window] for margin in (0, 2))
    before, after = (
        each[cover > 0.9].mean() - each[(widened > 0.5) & (cover == 0)].mean()
        for each in (frames.mean(axis=0)[window], stored)
    )
    assert before > 25 and abs(after) < 0.1 * before


def test_a_subjects_cines_stay_together(cines):
    rows = [f"{name},0,40,30,12,1,{subject}" for name, subject in [("ada", "a"), ("bob", "a"), ("cy", "c")]]
    (cines / "labels.csv").write_text("\n".join(["cine,frame,row,column,size,label,subject", *rows]))
    splits = Cines(source=str(cines), test=0).subjects()
    assert sorted(len(subject) for part in splits.values() for subject in part) == [1, 2]
    with pytest.raises(ValueError, match="too few subjects"):
        Cines(source=str(cines)).subjects()


def subjects_of(folder, header, rows):
    """The cines of each subject, from `rows` of a cine and the cell under `header`."""
    lines = [f"cine,frame,row,column,size,label,{header}"]
    for cine, _, cell in (row.partition("=") for row in rows.split("|")):
        (folder / cine).parent.mkdir(exist_ok=True)
        (folder / cine).touch()
        lines.append(f"{cine},0,40,30,12,1,{cell}")
    (folder / "labels.csv").write_text("\n".join(lines), encoding="utf-8")
    return [
        "".join(sorted(cine.name for cine in each))
        for each in cines_by_subject(folder, folder / "labels.csv")
    ]


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        *(
            (header, "a=P1|b=P1|c=P2")
            for header in ("Subject ID", "subject_id", "SubjectID", "Patient", "Patient No.", "Case #", "MRN")
        ),
        *(("subject", f"a=P1|b={name}|c=P2") for name in ("p1", "P 1", "P01", "P-1", "Ｐ１", "P1\xa0")),
        ("subject", "a=1|b=1.0|c=10"),
        ("subject", "a=P1|a=|b=P1|b=same|c=P2"),
        ("subject", "x/a=P1|x/b=|y/c=P2"),
        ("subject", "x/a=|x/b=|y/c="),
        ("subject,patient name", "a=P1,Ann|b=P1,Anne|c=P2,Bo"),
        ("view", "x/a=A4C|x/b=A2C|y/c=A4C"),
    ],
)
def test_one_patient_is_one_subject_however_the_table_says_it(tmp_path, header, rows):
    assert subjects_of(tmp_path, header, rows) == ["ab", "c"]


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("subject", "a=P1|b=|c=P2", "gives b no subject"),
        ("Subject ID", "a=P1|b=-|c=P2|d=ditto", "gives b no subject id"),
        ("subject", "x/a=P1|x/b=|x/c=P2", "gives x/b no subject"),
        ("subject", "a=P1|a=P2", "gives a to two subjects"),
        ("patient,case", "a=P1,1|b=P1,2", "both 'patient' and 'case'"),
        ("Proband", "a=P1|b=P1|c=P2", "'proband' that groups the cines"),
        ("ID", "a=P1|b=|c=P2", "'id' that groups the cines"),
    ],
)
def test_a_table_that_could_put_a_patient_in_two_splits_is_refused(tmp_path, header, rows, message):
    with pytest.raises(ValueError, match=f"labels.csv: .*{message}"):
        subjects_of(tmp_path, header, rows)


def patches():
    rng = np.random.default_rng(0)
    targets = [texture(rng, (side, side)) for side in (12, 15)]
    wide = np.fromiter((texture(rng, (side, side)).astype(">f8").T for side in (24, 30)), object)
    return targets, wide, [np.int64(0), 1]


@pytest.mark.parametrize("protocol", [2, 3, 5])
def test_pickles_read_as_python_would(tmp_path, protocol):
    (tmp_path / "a.pickle").write_bytes(pickle.dumps(patches(), protocol))
    for found, expected in zip(load_patches(tmp_path / "a.pickle"), patches(), strict=True):
        np.testing.assert_equal(list(found), list(expected))


@pytest.mark.parametrize("trackable", [0, 1])
def test_polarity_is_a_recorded_setting(tmp_path, trackable):
    (tmp_path / "train.pickle").write_bytes(pickle.dumps(patches(), 3))
    data = store.build("echo_patches/pickles", tmp_path / "data", {"trackable": trackable}, source=tmp_path)
    assert [each["label"] for each in data.splits["train"]] == [1 - trackable, trackable]
    assert metadata(data)["trackable_class"] == trackable


def test_a_pickle_cannot_run_code(tmp_path):
    class Writes:
        def __reduce__(self):
            return open, (str(tmp_path / "written"), "w")

    (tmp_path / "a.pickle").write_bytes(pickle.dumps([Writes(), [], []]))
    with pytest.raises(ValueError, match=r"a\.pickle: refers to .*open"):
        load_patches(tmp_path / "a.pickle")
    assert not (tmp_path / "written").exists()
