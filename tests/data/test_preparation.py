import json
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from pictures import photograph
from sources import DOWNLOAD, settings
from support import CPU, flat
from vlrepro.data import raw, shards
from vlrepro.data.encoded import Encodings, Pairs, write_encoded
from vlrepro.data.images import decode
from vlrepro.data.intake import collect
from vlrepro.data.preparation import prepare, split_draw
from vlrepro.data.prepared import PreparedSplit, export
from vlrepro.data.settings import SPLITS, TextEncoderSettings
from vlrepro.data.sources.openmoji import read_openmoji
from vlrepro.data.sources.recognise import open_source
from vlrepro.data.splits import Item, hold_out
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.io.files import json_lines, require_empty
from vlrepro.pretrained import text_encoders
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import TextEncoder

DATA = settings(image_size=8, max_rejected_share=1)
ALL_TRAIN = replace(DATA, valid_share=0, test_share=0)


def add(path, grey, caption=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(flat(grey)).save(path)
    if caption is not None:
        path.with_suffix(".txt").write_text(caption, encoding="utf-8")


def prepared(source, data=ALL_TRAIN):
    """Caption to (split, grey), after both stages."""
    out = source.with_name(source.name + "-data")
    data = replace(data, source=str(source))
    collect(open_source(data), data, DOWNLOAD, out / "raw", out / "work", len)
    prepare(out / "raw", out / "prepared", data)
    result = {}
    for name in SPLITS:
        split = PreparedSplit(out / "prepared", name)
        for caption, image in zip(split.captions(), split.image_of_caption(), strict=True):
            result[caption] = name, int(split.pixels.take(np.array([image])).mean())
    return result


def test_openmoji_has_3953_named_pictures_on_white():
    rows = {row.captions[0]: row for row in read_openmoji().rows()}
    assert len(rows) == 3953
    assert "woman technologist medium-dark skin tone" in rows
    heart = np.asarray(decode(rows["red heart"].image()))
    assert heart[0, 0].tolist() == [255, 255, 255]
    assert heart[128, 128, 0] > 2 * int(heart[128, 128, 2])


def test_splits_have_their_shares_and_follow_the_split_seed():
    def splits(data):
        shares = {"valid": data.valid_share, "test": data.test_share}
        items = [Item(str(number)) for number in range(10000)]
        return hold_out(items, shares, split_draw(data.split_seed)).splits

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


def test_resized_twins_stay_together_and_are_counted_across_a_sources_own_splits(tmp_path):
    for number in range(30):
        picture = photograph(number)
        twin = picture.resize((50, 40))
        for folder, twins_folder in [("ours", "ours"), ("own/train", "own/test")][
            : 1 + (number < 9)
        ]:
            for path, image in [
                (f"{folder}/{number}.png", picture),
                (f"{twins_folder}/{number}b.jpg", twin),
            ]:
                (path := tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
                image.save(path, quality=40)
                path.with_suffix(".txt").write_text(path.stem)
    add(tmp_path / "own/test/grey.png", 9, "grey")
    data = replace(DATA, valid_share=0.3, test_share=0.3)
    ours, own = (prepared(tmp_path / name, data) for name in ("ours", "own"))
    assert {split for split, _ in ours.values()} == set(SPLITS)
    assert all(ours[f"{number}"][0] == ours[f"{number}b"][0] for number in range(30))
    assert {(own[f"{number}"][0], own[f"{number}b"][0]) for number in range(9)} == {
        ("train", "test")
    }
    manifest = json.loads((tmp_path / "own-data/prepared/manifest.json").read_text())
    assert manifest["tallies"] == {
        "rejected": [0, 19],
        "copies_left_out": [0, 9],
        "near_copies": [9, 10],
    }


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
    rows = [("cut.png", "cut \ud83d"), ("gone.png", "gone"), ("long.png", "a" * 100_001)]
    add(source / "cut.png", 6)
    add(source / "long.png", 7)
    table = json_lines({"file_name": name, "caption": caption} for name, caption in rows)
    (source / "metadata.jsonl").write_text(table)
    assert prepared(source) == {"one": ("train", 1), "two": ("train", 1)}
    lines = (tmp_path / "s-data/raw/rejected.jsonl").read_text().splitlines()
    assert {row["place"]: row["reason"] for row in map(json.loads, lines)} == {
        "metadata.jsonl, line 2": "missing image",
        "metadata.jsonl, line 3": "caption too long",
        "bare.png": "no caption",
        "blank.png": "no caption",
        "page.png": "a web page and not an image",
        "phone.HEIC": "not an image in a supported format",
        "depth.tif": "floating-point pixels of unknown range",
        "metadata.jsonl, line 1": "caption with a damaged character",
    }


def test_a_folder_without_captions_is_explained(tmp_path):
    add(tmp_path / "s" / "bare.png", 2)
    with pytest.raises(UserError, match=r"Put a \.txt file beside each image"):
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
    export(tmp_path / "s-data" / "prepared", tmp_path / "out")
    assert prepared(tmp_path / "out") == first
    with pytest.raises(UserError, match="not an empty folder"):
        require_empty(tmp_path / "out")


def test_file_count_follows_shards_not_samples(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 25 * 8 * 8 * 3)
    monkeypatch.setattr(raw, "_GROUP_BYTES", 500)
    monkeypatch.setattr(raw, "_SHARD_GROUPS", 4)
    for grey in range(60):
        add(tmp_path / "s" / f"{grey}.png", grey, str(grey))
    assert prepared(tmp_path / "s") == {str(grey): ("train", grey) for grey in range(60)}
    assert len(list(tmp_path.glob("s-data/prepared/*.npy"))) == 3
    assert 1 < len(list(tmp_path.glob("s-data/raw/images-*"))) < 5


def test_too_many_rejections_fail_and_leave_the_list(tmp_path):
    for grey in range(4):
        add(tmp_path / "s" / f"{grey}.png", grey, str(grey) if grey else None)
    assert len(prepared(tmp_path / "s", replace(ALL_TRAIN, max_rejected_share=0.25))) == 3
    with pytest.raises(UserError, match=r"1 of 4 rows .* data.max_rejected_share allows 0.2 "):
        prepared(tmp_path / "s", replace(ALL_TRAIN, max_rejected_share=0.2))
    assert "0.png" in (tmp_path / "s-data/raw/rejected.jsonl").read_text()
    assert not (tmp_path / "s-data/raw/manifest.json").exists()


def test_a_limit_takes_whole_images_and_a_higher_one_adds_to_them(tmp_path):
    for grey in range(30):
        add(tmp_path / "s" / f"{grey}.png", grey)
    rows = [f"{grey}.png,{word} {grey}\n" for word in ("a", "b") for grey in range(30)]
    (tmp_path / "s" / "captions.txt").write_text("".join(rows))
    few, more = (prepared(tmp_path / "s", replace(ALL_TRAIN, limit=n)) for n in (5, 12))
    assert (len(few), len(more)) == (10, 24)
    assert few.items() <= more.items()
    assert {grey for _, grey in few.values()} != set(range(5))


def test_a_source_with_only_a_held_out_split_is_split_anew(tmp_path):
    for grey in range(40):
        add(tmp_path / "s" / "val2017" / f"{grey}.png", grey, str(grey))
    result = prepared(tmp_path / "s", replace(DATA, valid_share=0.3, test_share=0.3))
    assert {split for split, _ in result.values()} == set(SPLITS)


@pytest.mark.parametrize("storage", ["png", "jpeg"])
def test_compressed_shards_give_the_same_images(tmp_path, monkeypatch, storage):
    monkeypatch.setattr(shards, "_SHARD_BYTES", 2000)
    for grey in range(60):
        add(tmp_path / "s" / f"{grey}.png", 4 * grey, str(grey))
    result = prepared(tmp_path / "s", replace(ALL_TRAIN, storage=storage, image_size=64))
    assert result == {str(grey): ("train", 4 * grey) for grey in range(60)}
    files = list(tmp_path.glob("s-data/prepared/train-0*.npy"))
    assert len(files) > 1
    assert sum(file.stat().st_size for file in files) < 60 * 64 * 64 * 3 / 10


@given(st.lists(st.integers(1, 30), min_size=1, max_size=12))
def test_shards_give_back_what_was_appended(tmp_path_factory, lengths):
    folder, whole = tmp_path_factory.mktemp("shards"), np.arange(2 * sum(lengths)).reshape(-1, 2)
    starts = np.cumsum(lengths) - lengths
    writer = shards.ShardWriter(folder, "x")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shards, "_SHARD_BYTES", 400)
        for part in np.split(whole, starts[1:]):
            writer.append(part)
    writer.flush()
    stored = shards.ShardedArray(folder, "x")
    assert (stored.take(np.arange(len(whole))[::-1]) == whole[::-1]).all()
    for start, length in zip(starts, lengths, strict=True):
        assert np.array_equal(stored.appended(start, length), whole[start : start + length])


def test_training_reads_shards_through_memory_maps(tmp_path):
    add(tmp_path / "s" / "a.png", 10, "a")
    prepared(tmp_path / "s")
    split = PreparedSplit(tmp_path / "s-data/prepared", "train")
    # A copy in memory would not see this.
    np.load(tmp_path / "s-data/prepared/train-00000.npy", mmap_mode="r+")[:] = 77
    assert (split.pixels.take(np.array([0])) == 77).all()


@pytest.mark.parametrize("precompute", [True, False])
def test_training_draws_among_an_images_own_encoded_captions(tmp_path, tiny_t5, precompute):
    captions = ["a", "bb", "ccc", "dddd"]
    add(tmp_path / "s" / "a.png", 10, captions[0])
    add(tmp_path / "s" / "b.png", 20, "\n".join(captions[1:]))
    prepared(tmp_path / "s")
    encoder = TextEncoder(find_pretrained(str(tiny_t5), "key"), 12, CPU)
    encoder.save(tmp_path / "t5", copy_weights=True)
    chosen = TextEncoderSettings("", 12, 3, precompute, True, "float32", False)
    write_encoded(tmp_path / "s-data/prepared", tmp_path / "e", encoder, chosen)
    assert (tmp_path / "e/train-00000.npy").exists() == precompute
    encodings = Encodings(tmp_path / "e", tmp_path / "t5", CPU)
    pairs = Pairs(tmp_path / "s-data/prepared", encodings, "train")
    batch = pairs.to_device(pairs.batch(np.arange(60) % 2, Randomness.of(range(60))), CPU)
    drawn = batch["mask"].sum(1) - 3  # a token for each letter, and one at each end
    seen = zip(batch["pixels"][:, 0, 0, 0].tolist(), drawn.tolist(), strict=True)
    assert set(seen) == {(10, 0), (20, 1), (20, 2), (20, 3)}
    vectors, mask = encoder.encode(captions)
    close = {"atol": 3e-3, "rtol": 0}
    torch.testing.assert_close(batch["text"][batch["mask"]], vectors[drawn][mask[drawn]], **close)
    torch.testing.assert_close(encodings.mean, vectors[mask].float().mean(0), **close)


def test_a_repeated_caption_is_stored_once_and_counted_every_time(tmp_path, tiny_t5):
    captions = ["ccc", "a", "ccc", "bb", "a", "ccc"]
    for number, caption in enumerate(captions):
        add(tmp_path / "s" / f"{number}.png", number, caption)
    prepared(tmp_path / "s")
    encoder, folder = TextEncoder(find_pretrained(str(tiny_t5), "key"), 12, CPU), tmp_path / "e"
    source = tmp_path / "s-data/prepared"
    write_encoded(
        source, folder, encoder, TextEncoderSettings("", 12, 2, True, True, "float32", False)
    )
    assert len(np.load(folder / "train-00000.npy")) == 3 + 4 + 5

    def check():
        pairs = Pairs(source, Encodings(folder, tmp_path, CPU), "train")
        vectors, mask = encoder.encode(pairs.prepared.captions())
        stored, stored_mask = pairs.encoded.take(np.arange(len(captions)))
        assert stored_mask.equal(mask)
        torch.testing.assert_close(stored[mask], vectors[mask], atol=3e-3, rtol=0)
        return vectors[mask], mask.sum(1)

    tokens, lengths = check()
    statistics = torch.stack([tokens.float().mean(0), tokens.float().std(0, correction=0)])
    np.testing.assert_allclose(np.load(folder / "statistics.npy"), statistics, atol=3e-3)
    # As release 0.1.0 stored them.
    (folder / "train-spans.npy").unlink()
    np.save(folder / "train-00000.npy", tokens.numpy())
    np.save(folder / "train-lengths.npy", lengths.int().numpy())
    check()


def test_a_model_keeps_its_text_encoders_precision(tmp_path, tiny_t5):
    source = find_pretrained(str(tiny_t5), "key")
    full, half = TextEncoder(source, 12, CPU), TextEncoder(source, 12, CPU, "bfloat16")
    half.save(tmp_path, copy_weights=True)
    stored = TextEncoder.load(tmp_path, CPU)
    assert {weight.dtype for weight in stored.model.parameters()} == {torch.bfloat16}
    assert stored.encode(["abc"])[0].equal(half.encode(["abc"])[0])
    torch.testing.assert_close(half.encode(["abc"]), full.encode(["abc"]), rtol=0, atol=0.1)


@pytest.mark.parametrize("precompute", [True, False])
@pytest.mark.parametrize("offered", [True, False])
def test_mixed_precision_rounds_training_captions_alone(
    tmp_path, tiny_t5, monkeypatch, precompute, offered
):
    monkeypatch.setattr(text_encoders, "has_bfloat16", lambda _: offered)
    for number, split in enumerate(SPLITS):
        add(tmp_path / "s" / split / "a.png", number, "abc")
    prepared(tmp_path / "s")
    source = tmp_path / "s-data/prepared"
    encoder = TextEncoder(find_pretrained(str(tiny_t5), "key"), 12, CPU)
    encoder.save(tmp_path / "t5", copy_weights=True)
    chosen = TextEncoderSettings("", 12, 3, precompute, True, "float32", mixed_precision=True)
    write_encoded(source, tmp_path / "e", encoder, chosen)
    encodings, (exact, _) = Encodings(tmp_path / "e", tmp_path / "t5", CPU), encoder.encode(["abc"])
    for split in SPLITS:
        pairs = Pairs(source, encodings, split)
        text = pairs.to_device(pairs.batch(np.array([0]), Randomness.of([0])), CPU)["text"]
        assert text.equal(exact) != (offered and split == "train")
        torch.testing.assert_close(text, exact, rtol=0, atol=0.1)


@pytest.mark.parametrize(
    ("captions", "key"),
    [("猫\n狗", "model"), ("a long start, cat\na long start, dog", "max_pieces")],
)
def test_captions_that_the_encoder_cannot_tell_apart_stop_it(tmp_path, tiny_t5, captions, key):
    add(tmp_path / "s" / "train" / "a.png", 10, captions)
    prepared(tmp_path / "s")
    encoder = TextEncoder(find_pretrained(str(tiny_t5), "key"), 12, CPU)
    chosen = TextEncoderSettings("", 12, 3, True, True, "float32", False)
    with pytest.raises(UserError, match=rf"only 1 encodings of 2 .* text_encoder\.{key}"):
        write_encoded(tmp_path / "s-data/prepared", tmp_path / "e", encoder, chosen)
