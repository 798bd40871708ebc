"""VCR's layout as people have it, and what is wrong with it when it is."""

import contextlib
import gzip
import re
import shutil
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from vcr_files import BOXES, record, vcr, write_table
from vlrepro.errors import UserError
from vlrepro.families.reasoning.data import prepare
from vlrepro.families.reasoning.prepared import QuestionSplit, reported_split
from vlrepro.families.reasoning.questions import spell_out
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.sources import crops, find_layout, read_boxes, read_item, regions_of

DATA = DataSettings("", None, None, 16, "crop", "pixels", 0, 0.3, 0.0, None, 0.1)
WITHOUT_TAGS = {"question": "Why?", "answer_choices": [*"abcd"], "rationale_choices": [*"efgh"]}


@pytest.fixture
def source(tmp_path):
    return vcr(tmp_path / "vcr")


def prepared(source, split="train", name="prepared", **changes):
    prepare(find_layout(source), source.parent / name, replace(DATA, **changes), None)
    return QuestionSplit(source.parent / name, split)


def test_questions_share_their_images_regions_and_the_test_split_has_no_labels(source):
    train = prepared(source)
    assert [train[row].first_region for row in range(6)] == [0, 0, 4, 4, 8, 8]
    assert len(train.regions) == 12
    question, boxes, _ = train[1]
    assert (question.id, question.kind, question.answer_label) == ("train-1", "why", 1)
    words = [("Casey", 0), ("and", None), ("Riley", 1), ("sell", None)]
    assert spell_out(question.answers[1], question.names)[:4] == words
    np.testing.assert_allclose(
        boxes[[0, 3]], [[0, 0, 1, 1, 1], [9 / 32, 5 / 12, 3 / 8, 7 / 12, 0.8]]
    )
    assert (
        b"calling home" not in (source.parent / "prepared/train-questions-00000.npy").read_bytes()
    )
    assert reported_split(source.parent / "prepared", "test").name == "valid"


@pytest.mark.parametrize("form", ["windows", "utf-16", "gzip", "pandas", "text", "shrunk"])
def test_a_file_as_people_save_it_reads_like_a_clean_one(source, form):
    clean, path = prepared(source, name="clean"), source / "train.jsonl"
    text = path.read_text()
    if form == "windows":
        text = text.replace("a.film/", "a.film\\\\").replace("\n", "\n\n")
        path.write_text(text, encoding="utf-8-sig", newline="\r\n")
    elif form == "utf-16":
        path.write_text(text, encoding="utf-16")
    elif form == "gzip":
        path.rename(source / "Train.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    elif form == "pandas":
        path.write_text(re.sub(r'(_label": \d)', r'\1.0, "boxes": []', text))
    elif form == "text":
        path.write_text(
            text.replace('["Why", "is", [0], "holding", [2], "?"]', '"Why is [0] holding [2]?"')
        )
    else:
        for image in source.rglob("*.jpg"):
            Image.open(image).resize((32, 24)).save(image)
    found = prepared(source)
    assert [found[row].question for row in range(6)] == [clean[row].question for row in range(6)]
    assert np.array_equal(found[5].boxes, clean[5].boxes)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"question": ["Why", [3]]}, r"question has the tag \[3\], but the objects are 0 to 2"),
        ({"question": "Why [-1]?"}, r"question has the tag \[-1\]"),
        ({"question": ["Why", 1]}, "question holds 1, neither a word nor a tag"),
        ({"question": [" "]}, "question is empty"),
        ({"answer_choices": ["a"]}, "answer_choices is a list of 1. Give from 2 to 26"),
        ({"rationale_choices": None}, "rationale_choices is missing"),
        ({"answer_label": 4}, "answer_label is 4"),
        ({"answer_label": True}, "answer_label is true"),
        ({"rationale_label": None}, "rationale_label is missing"),
        ({"img_fn": "gone.jpg"}, r"gone\.jpg cannot be used: missing image"),
        ({"img_fn": "x" * 999}, "cannot be used"),
        ({"metadata_fn": "gone.json"}, r"gone\.json, is missing"),
        ({"boxes": BOXES[:2]}, "2 boxes for 3 objects"),
        ({"boxes": [*BOXES[:2], [30, 30, 5, 5]]}, "box 2.* ends before it starts"),
        ({"boxes": [*BOXES[:2], [70, 0, 80, 5]]}, "box 2 lies outside"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5]] * 3}, "Give pixels, not shares"),
        ({"question": "['Why', [0]]"}, "question is a list in quotes"),
        ({"img_fn": "../a.jpg"}, "DVC would not see it change"),
        ({"question": "a " * 60_000}, "question has 120,000 characters"),
        ({"question": ["ab"] * 60_000}, "question has 120,000 characters"),
        ({"objects": "person"}, "objects is"),
    ],
)
def test_a_faulty_item_is_named(source, changes, message):
    write_table(source / "val.jsonl", [record("val", 0), record("val", 1, **changes)])
    with pytest.raises(UserError, match=rf"val\.jsonl, line 2, item 'val-1': .*{message}"):
        prepared(source)


def test_repeated_ids_and_half_labelled_test_files_are_refused(source):
    write_table(source / "test.jsonl", [record("test"), record("test")])
    with pytest.raises(UserError, match=r"line 2.*an earlier item has this annot_id"):
        prepared(source)
    bare = record("test", 1, answer_label=None, rationale_label=None)
    write_table(source / "test.jsonl", [bare, record("test")])
    with pytest.raises(UserError, match=r"line 2.*Label all, or none"):
        prepared(source)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 5) | st.floats() | st.text("a [0],", max_size=6),
    lambda inner: st.lists(inner, max_size=5) | st.dictionaries(st.just("a"), inner),
)


@given(st.sampled_from([*record(), "boxes", "question_type"]), JSON)
def test_no_value_of_a_field_gives_anything_but_an_item_or_a_message(key, value):
    with contextlib.suppress(UserError):
        item = read_item(record(**{key: value}), "here", "")
        regions_of(item.boxes, (64, 48), len(item.question.names), "here")
        assert len(item.question.answers) == len(item.question.rationales) == 4


def test_text_keeps_its_accents_and_tags_in_quotes_are_tags():
    def words(question):
        return read_item(record(question=question), "here", "").question.question

    assert words("यह क्या cafe\u0301[0, 2]?") == ["यह", "क्या", "café", [0, 2], "?"]
    assert words(["Who", "[1]"]) == ["Who", [1]]


def test_boxes_for_an_image_of_another_shape_are_refused(source):
    path, exif = source / "vcr1images" / record()["img_fn"], Image.Exif()
    exif[0x0112] = 6
    Image.open(path).save(path, exif=exif)
    with pytest.raises(UserError, match=r"'train-0'.* 64 by 48 image, but .* is 48 by 64"):
        prepared(source)


def test_an_item_without_boxes_has_only_the_whole_image(source):
    bare = {"img_fn": record()["img_fn"], "answer_label": 0, "rationale_label": 0, **WITHOUT_TAGS}
    write_table(source / "train.jsonl", [bare, record(metadata_fn=None)])
    train = prepared(source)
    assert [train[row].boxes.tolist() for row in (0, 1)] == [[[0, 0, 1, 1, 1]]] * 2


def image_of(source, split, number):
    return source / "vcr1images" / record(split, 2 * number)["img_fn"]


def numbers_of_images(split):
    return {int(split[row].question.id.partition("-")[2]) // 2 for row in range(len(split))}


def test_a_record_in_the_training_file_goes_to_the_split_that_it_names(source):
    before = len(prepared(source, "valid", "before"))
    rows = [record("train", n) | {"split": "val" if n > 3 else "train"} for n in range(6)]
    write_table(source / "train.jsonl", rows)
    assert numbers_of_images(prepared(source)) == {0, 1}
    assert len(prepared(source, "valid", "after")) == before + 2
    write_table(source / "train.jsonl", rows[4:])
    with pytest.raises(UserError, match="Every row names a held-out split"):
        prepared(source, name="none")


def test_a_missing_split_is_carved_by_image_with_its_copies_under_other_names(tmp_path):
    source = vcr(tmp_path / "vcr", [("train", 80)])
    for number in range(20):
        original, copy = (image_of(source, "train", n) for n in (number, number + 20))
        if number % 2:
            shutil.copy(original, copy)
        else:
            Image.open(original).resize((48, 36)).save(copy, quality=60)
    parts = [prepared(source), QuestionSplit(tmp_path / "prepared", "valid")]
    train, valid = ({number % 20 for number in numbers_of_images(part)} for part in parts)
    assert sum(map(len, parts)) == 80
    assert valid
    assert not train & valid
    assert [len(prepared(source, split, split, limit=3)) for split in ("train", "valid")] == [3, 3]


def test_an_exact_copy_of_a_held_out_image_leaves_training_and_a_near_one_is_counted(source):
    Image.open(image_of(source, "test", 0)).save(image_of(source, "train", 0), "PNG")
    Image.open(image_of(source, "val", 1)).save(image_of(source, "train", 1), quality=40)
    train = prepared(source)
    assert numbers_of_images(train) == {1, 2}
    assert train.about["tallies"] == {
        "rejected": [0, 11],
        "copies_left_out": [1, 3],
        "near_copies": [1, 4],
    }
    write_table(source / "train.jsonl", [record()])
    with pytest.raises(UserError, match="Its images are also in the held-out splits"):
        prepared(source, name="none")


def test_nothing_private_is_stored(source):
    path, exif = image_of(source, "train", 0), Image.Exif()
    exif.get_ifd(0x8825)[18] = "at home"  # a GPS tag
    Image.open(path).save(path, exif=exif, comment="at home", xmp=b"at home")
    prepared(source, storage="jpeg")
    stored = b"".join(file.read_bytes() for file in (source.parent / "prepared").iterdir())
    assert b"at home" not in stored
    assert bytes(source.parent) not in stored


def test_a_box_is_clamped_and_keeps_a_pixel():
    boxes = read_boxes([[-5, -5, 10.2, 99], [64, 48, 64, 48], [3, 7, 9, 11]], (64, 48), "here")
    sizes = [crop.size for crop in crops(Image.new("RGB", (64, 48)), boxes)]
    assert sizes == [(64, 48), (11, 48), (1, 1), (6, 4)]
