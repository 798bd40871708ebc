import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import flat
from vlrepro.data import raw, shards
from vlrepro.data.encoded import EncodedSplit, write_encoded
from vlrepro.data.export import export_pairs
from vlrepro.data.folder import folder_rows
from vlrepro.data.images import decode
from vlrepro.data.openmoji import openmoji_rows
from vlrepro.data.pairs import Pairs
from vlrepro.data.preparation import prepare
from vlrepro.data.prepared import PreparedSplit
from vlrepro.data.settings import SPLITS, DataSettings
from vlrepro.data.splits import assign_split
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.files import json_lines, seal

DATA = DataSettings("", None, 8, "crop", 0, 0.05, 0.1)
ALL_TRAIN = replace(DATA, valid_share=0, test_share=0)


def add(path, grey, caption=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(flat(grey)).save(path)
    if caption is not None:
        path.with_suffix(".txt").write_text(caption, encoding="utf-8")


def prepared(source, data=ALL_TRAIN):
    """Caption to (split, grey), after both stages."""
    out = source.with_name(source.name + "-data")
    raw.write_raw(out / "raw", folder_rows(source), None)
    prepare(out / "raw", out / "prepared", data)
    result = {}
    for name in SPLITS:
        split = PreparedSplit(out / "prepared", name)
        for caption, image in zip(split.captions(), split.image_of_caption(), strict=True):
            result[caption] = name, int(split.pixels.take(np.array([image])).mean())
    return result


def test_openmoji_has_3953_named_pictures_on_white():
    rows = {row.captions[0]: row for row in openmoji_rows()}
    assert len(rows) == 3953
    assert "woman technologist medium-dark skin tone" in rows
    heart = decode(rows["red heart"].read())
    assert heart[0, 0].tolist() == [255, 255, 255]
    assert heart[128, 128, 0] > 2 * int(heart[128, 128, 2])


def test_splits_have_their_shares_and_follow_the_split_seed():
    def splits(data):
        return [assign_split(str(number), None, {None}, data) for number in range(10000)]

    first = splits(DATA)
    assert Counter(first) == pytest.approx({"train": 8500, "valid": 500, "test": 1000}, rel=0.1)
    assert splits(replace(DATA, split_seed=1)) != first
    wider = splits(replace(DATA, valid_share=0.2))
    assert [split == "test" for split in wider] == [split == "test" for split in first]


def test_new_rows_move_no_old_row_and_copies_stay_together(tmp_path):
    data = replace(DATA, valid_share=0.3, test_share=0.3)
    for grey in range(40):
        add(tmp_path / "old" / f"m{grey}.png", grey, f"grey {grey}")
        add(tmp_path / "new" / f"{grey}-renamed.png", grey, f"grey {grey}")
        add(tmp_path / "new" / f"{grey}-copy.bmp", grey, f"copy {grey}")
        add(tmp_path / "new" / f"{grey}-other.png", 100 + grey, f"other {grey}")
    old, new = prepared(tmp_path / "old", data), prepared(tmp_path / "new", data)
    assert {split for split, _ in old.values()} == set(SPLITS)
    for grey in range(40):
        assert old[f"grey {grey}"] == new[f"grey {grey}"] == new[f"copy {grey}"]


def test_a_sources_own_splits_stand_and_a_missing_one_is_carved(tmp_path):
    for grey in range(40):
        add(tmp_path / "s" / ("train" if grey < 35 else "Test") / f"{grey}.png", grey, str(grey))
    add(tmp_path / "s" / "train" / "leak.png", 39, "leak")
    result = prepared(tmp_path / "s", replace(DATA, valid_share=0.3, test_share=0.5))
    assert {grey for split, grey in result.values() if split == "test"} == set(range(35, 40))
    assert {split for split, grey in result.values() if grey < 35} == {"train", "valid"}
    assert "leak" not in result
    assert "same image as in the test split" in (tmp_path / "s-data/raw/rejected.jsonl").read_text()


def test_every_dropped_row_is_listed_with_its_reason(tmp_path):
    source = tmp_path / "s"
    add(source / "good.png", 1, "one\r\n\r\ntwo\r\n")
    add(source / "bare.png", 2)
    add(source / "blank.png", 3, " \n")
    add(source / "__MACOSX" / "._good.png", 4, "litter")
    add(source / "page.png", 5, "a web page")
    (source / "page.png").write_text("<html>")
    (source / "phone.HEIC").write_text("ftypheic")
    Image.new("F", (4, 4), 0.5).save(source / "depth.tif")
    for name in ("phone", "depth"):
        (source / f"{name}.txt").write_text(name)
    rows = [("good.bmp", "cut \ud83d"), ("gone.png", "gone")]
    table = json_lines({"file_name": name, "caption": caption} for name, caption in rows)
    (source / "metadata.jsonl").write_text(table)
    assert prepared(source) == {"one": ("train", 1), "two": ("train", 1)}
    lines = (tmp_path / "s-data/raw/rejected.jsonl").read_text().splitlines()
    assert {row["place"]: row["reason"] for row in map(json.loads, lines)} == {
        "metadata.jsonl, line 2": "missing image",
        "bare.png": "no caption",
        "blank.png": "no caption",
        "page.png": "not an image in a supported format",
        "phone.HEIC": "not an image in a supported format",
        "depth.tif": "floating-point pixels of unknown range",
        "metadata.jsonl, line 1": "caption with half a character",
    }


def test_a_folder_without_captions_is_explained(tmp_path):
    add(tmp_path / "s" / "bare.png", 2)
    with pytest.raises(UserError, match=r"needs a \.txt file beside it"):
        prepared(tmp_path / "s")


def test_awkward_captions_survive_and_an_export_reads_back(tmp_path):
    captions = ['"quoted', "two\nlines", "tab\there", "😀", "007", "=1+1", "a\u2028b", "NaN"]
    for grey in range(len(captions)):
        add(tmp_path / "s" / "sub" / f"e\u0301{grey}.png", grey)
    rows = [{"file_name": f"sub\\é{n}.png", "caption": text} for n, text in enumerate(captions)]
    (tmp_path / "s" / "metadata.jsonl").write_text(json_lines(rows))
    first = prepared(tmp_path / "s", replace(DATA, valid_share=0.3, test_share=0.3))
    assert {text: grey for text, (_, grey) in first.items()} == {
        t: n for n, t in enumerate(captions)
    }
    export_pairs(tmp_path / "s-data" / "prepared", tmp_path / "out")
    assert prepared(tmp_path / "out") == first
    with pytest.raises(UserError, match="not an empty folder"):
        export_pairs(tmp_path / "s-data" / "prepared", tmp_path / "out")


def test_file_count_follows_shards_not_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 25 * 8 * 8 * 3)
    monkeypatch.setattr(raw, "_SHARD_BYTES", 2000)
    for grey in range(60):
        add(tmp_path / "s" / f"{grey}.png", grey, str(grey))
    assert prepared(tmp_path / "s") == {str(grey): ("train", grey) for grey in range(60)}
    assert len(list(tmp_path.glob("s-data/prepared/*.npy"))) == 3
    assert 1 < len(list(tmp_path.glob("s-data/raw/images-*"))) < 5


@given(st.lists(st.integers(1, 6), min_size=1, max_size=8))
def test_encodings_come_back_as_stored(tmp_path_factory, lengths):
    folder = tmp_path_factory.mktemp("encoded")
    vectors = torch.randn(len(lengths), max(lengths), 4).half()
    mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
    write_encoded(folder, "train", zip(vectors.split(3), mask.split(3), strict=True))
    seal(folder, {})
    split, order = EncodedSplit(folder, "train"), np.arange(len(lengths))[::-1].copy()
    text, text_mask = split.take(order)
    assert torch.equal(text_mask, mask[order])
    assert torch.equal(text[text_mask], vectors[order][text_mask])
    torch.testing.assert_close(split.mean, vectors[mask].float().mean(0))


def test_training_draws_among_an_images_own_captions(tmp_path):
    add(tmp_path / "s" / "a.png", 10, "0")
    add(tmp_path / "s" / "b.png", 20, "1\n2\n3")
    prepared(tmp_path / "s")
    numbers = torch.arange(4.0).view(4, 1, 1)
    write_encoded(tmp_path / "e", "train", [(numbers, torch.ones(4, 1, dtype=torch.bool))])
    seal(tmp_path / "e", {})
    pairs = Pairs(tmp_path / "s-data" / "prepared", tmp_path / "e", "train")
    batch = pairs.batch(np.arange(60) % 2, Randomness.of(range(60)))
    seen = zip(batch["pixels"][:, 0, 0, 0].tolist(), batch["text"].flatten().tolist(), strict=True)
    assert set(seen) == {(10, 0), (20, 1), (20, 2), (20, 3)}
