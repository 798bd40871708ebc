"""A folder for each sign."""

import numpy as np
import pytest

from sign_files import clip_of, params, prepared, write_rows, write_split
from vlrepro.errors import UserError
from vlrepro.families.sign.data import download, export
from vlrepro.families.sign.sources import source_links
from vlrepro.io.layout import LINKS
from vlrepro.io.links import write_links


def lay_out(folder, *names):
    for seed, name in enumerate(names):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        np.save(folder / name, clip_of("A", seed=seed))
    return folder


def test_folders_and_file_names_give_signs_signers_and_splits(tmp_path):
    names = (
        "Training/thank you/ann/1.npy",
        "Training/猫/2.npy",
        "val/yes_007.npy",
        "test/no (2).npy",
    )
    splits = prepared(lay_out(tmp_path / "a", *names, "Training/.cache/x.npy"))
    found = [[(row.gloss, row.signer) for row in split.rows] for split in splits]
    assert found == [[("thank you", "ann"), ("猫", None)], [("yes", None)], [("no", None)]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["001.npy"], "names no sign"),
        (["a/b/c/1.npy"], "lies too deep"),
        (["train/a/1.npy", "more/a/1.npy"], "lies in no split's folder"),
        (["train/1.npy", "walk/1.npy"], "If train is a sign"),
        (["a/1.npy", "labels.csv"], "labels.csv would not be read"),
        (["videos/00335.npy", "WLASL.json"], "WLASL.json would not be read"),
        (["train/a/1.npy", "train/b/1.npy", "test.jsonl"], "test.jsonl would not be read"),
        (["videos/a/1.npy", "videos/b/1.npy", "README.txt"], "only one sign, 'videos'"),
        (["signer0_sample1_color.npy"], "names no sign"),
        (["001_002_003.npy"], "names no sign"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, names, message):
    source = lay_out(tmp_path / "a", *(name for name in names if name.endswith(".npy")))
    for name in names:
        (source / name).touch()
    with pytest.raises(UserError, match=message):
        prepared(source)


def test_every_isolated_sign_keeps_a_training_clip(tmp_path):
    source = lay_out(tmp_path / "a", *(f"{sign}/{n}.npy" for sign in "ABCDEFGH" for n in range(2)))
    train, valid, test = prepared(source, "data.valid_share=0.4", "data.test_share=0.5")
    assert {*train.glosses} == {*"ABCDEFGH"}
    assert len(train) < len(train) + len(valid) + len(test) == 16


def test_clips_in_a_folder_that_a_table_newly_names_are_watched(tmp_path, monkeypatch):
    write_split(tmp_path / "clips", "train")
    lay_out(tmp_path / "more", "a.npy")
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    settings = params("data.source=../clips")
    write_links(source_links(settings))
    write_rows(tmp_path / "clips/train.jsonl", [{"keypoints": "../more/a.npy", "gloss": "A"}])
    download(settings)
    assert (LINKS / "arrays").resolve() == tmp_path / "more"


def test_a_limit_takes_of_every_sign(tmp_path):
    source = lay_out(tmp_path / "a", *(f"{sign}/{n}.npy" for sign in "ABC" for n in range(9)))
    assert prepared(source, "data.limit=4")[0].glosses == [*"ABCA"]


def test_an_export_keeps_the_units_of_videos_and_they_mix_with_no_others(tmp_path):
    rows = write_split(tmp_path / "a", "train", square_pixels=lambda _: True)
    assert prepared(tmp_path / "a")[0].form.is_from_video
    export(tmp_path / "prepared-1", tmp_path / "out")
    assert prepared(tmp_path / "out")[0].form.is_from_video
    write_rows(tmp_path / "a/test.jsonl", [rows[0] | {"square_pixels": False}])
    with pytest.raises(UserError, match="line 1: the source has both videos and arrays"):
        prepared(tmp_path / "a")
