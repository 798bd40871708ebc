"""Plain tables of questions, with any number of choices."""

import json
from dataclasses import replace

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vcr_files import record, write_table
from vlrepro.errors import UserError
from vlrepro.families.reasoning.settings import DataSettings
from vlrepro.families.reasoning.sources import find_layout
from vlrepro.families.reasoning.splits import Splits

ROWS = [
    {"image": "a.png", "question": "Café?", "choices": ["no, thanks", "yes"], "answer": "yes"},
    {"image": "b.png", "question": "How many?", "choices": ["2", "1", "0"], "answer": "2"},
]
READ = [("a.png", [["no", ",", "thanks"], ["yes"]], 1), ("b.png", [["2"], ["1"], ["0"]], 0)]
QUOTED = 'a.png,Café?,"no, thanks",yes,,{}\nb.png,How many?,2,1,0,{}\n'


def read(path, split="train"):
    items = find_layout(path).items(split)
    return [(item.image, item.question.answers, item.question.answer_label) for item in items]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("q.csv", lambda t, p: t.to_csv(p)),
        ("q.csv", lambda t, p: t.to_csv(p, sep=";", encoding="utf-8-sig", lineterminator="\r\n")),
        ("q.tsv", lambda t, p: t.to_csv(p, sep="\t", encoding="utf-16", index=False)),
        ("q.csv", lambda t, p: t.assign(choices=t["choices"].map("|".join)).to_csv(p)),
        ("q.csv", lambda t, p: t.assign(choices=t["choices"].map(json.dumps)).to_csv(p)),
        (
            "q.jsonl",
            lambda t, p: t.assign(answer=[1.0, 0.0]).to_json(p, orient="records", lines=True),
        ),
        ("q.parquet", lambda t, p: t.rename(columns=str.title).to_parquet(p)),
        (
            "q.csv",
            lambda t, p: p.write_text("image,question,A,B,C,answer\n" + QUOTED.format(*"BA")),
        ),
        (
            "q.csv",
            lambda t, p: p.write_text(
                "sep=,\nimage,question,choice 1,choice 2,choice 3,label\n" + QUOTED.format(2, 1)
            ),
        ),
    ],
)
def test_a_table_reads_alike_however_it_was_saved(tmp_path, name, write):
    write(pd.DataFrame(ROWS), tmp_path / name)
    assert read(tmp_path / name) == READ


@pytest.mark.parametrize(
    "text",
    [
        "image,w,h,question,B,A,answer\na.png,640,480,Q,y,x,B",
        "image,question,a1,a0,label\na.png,Q,y,x,y",
        "image,question,Choice-A,Choice-B,label\na.png,Q,x,y,2.0",
    ],
)
def test_choices_are_in_the_order_of_their_columns_names(tmp_path, text):
    (tmp_path / "train.csv").write_text(text)
    assert read(tmp_path) == [("a.png", [["x"], ["y"]], 1)]


def test_each_table_has_its_own_columns_and_no_held_out_row_trains(tmp_path):
    (tmp_path / "train.csv").write_text(
        "image,question,A,B,answer,split\n1,Q,x,y,A,\n2,Q,x,y,A,test"
    )
    (tmp_path / "test.csv").write_text("file_name,question,A,B,C,label\n3,Q,x,y,z,C")
    assert [image for image, *_ in read(tmp_path)] == ["1"]
    assert [(image, label) for image, _, label in read(tmp_path, "test")] == [("2", 0), ("3", 2)]


def test_shares_hold_out_whole_images_for_the_splits_that_a_source_lacks(tmp_path):
    rows = (f"{number // 2},Q,x,y,A" for number in range(400))
    (tmp_path / "train.csv").write_text("\n".join(["image,question,A,B,answer", *rows]))
    data = DataSettings("x", None, None, 16, "pad", "png", 0, 0.1, 0.3, None, 0.1)

    def images(data):
        splits = Splits.by_name(find_layout(tmp_path), data)
        return [{item.image for item in splits.read(name)} for name in ("train", "valid", "test")]

    train, valid, test = images(data)
    assert len(train) + len(valid) + len(test) == len(train | valid | test) == 200
    assert (len(valid), len(test)) == pytest.approx((20, 60), abs=12)
    assert images(replace(data, test_share=0)) == [train | test, valid, set()]
    assert images(replace(data, valid_share=0)) == [train | valid, set(), test]
    (tmp_path / "test.csv").write_text("image,question,A,B,answer\nown,Q,x,y,A")
    assert images(data) == [train | test, valid, {"own"}]


def test_a_table_that_is_not_unicode_needs_its_encoding(tmp_path):
    (table := tmp_path / "q.csv").write_bytes(
        "image,question,A,B,answer\na,Co?,łódź,żółw,A".encode("cp1250")
    )
    with pytest.raises(UserError, match=r"q\.csv, line 2 .*data\.encoding"):
        read(table)
    (item,) = find_layout(table, encoding="cp1250").items("train")
    assert item.question.answers == [["łódź"], ["żółw"]]


def test_vcrs_records_stay_so_beside_other_keys_and_files(tmp_path):
    write_table(tmp_path / "train.jsonl", [record(number=2, label=0)])
    (tmp_path / "test.csv").write_text("annot_id,answer_0\n1,0.5")
    assert (read(tmp_path)[0][2], read(tmp_path, "test")) == (2, [])


def test_without_choices_the_answers_are_classes_and_a_column_gives_the_split(tmp_path):
    rows = (
        "a.png,x,neutral,train",
        "d.png,x,entailment,",
        "b.png,y,entailment,Dev",
        "c.png,z,Neutral,test",
    )
    (table := tmp_path / "q.csv").write_text("\n".join(["file_name,hypothesis,label,split", *rows]))
    found = [read(table, split)[:1] for split in ("train", "valid", "test")]
    assert [(image, answers[label][0].lower()) for ((image, answers, label),) in found] == [
        ("a.png", "neutral"),
        ("b.png", "entailment"),
        ("c.png", "neutral"),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,choices,answer\na.png,x|y,x", "has no column 'question'"),
        (
            "image,question,choices,answer\na.png,Q,x|y,x\na.png,Q,x|y,z",
            'line 3: the answer "z" names none',
        ),
        ("image,question,choices,answer\na.png,Q, or,x|y,x", "line 2: there are more fields"),
        ("image,question,choices,answer\na.png,Q,['x' 'y'],x", "line 2: .* is not a list"),
        ("image,question,choices,answer\na.png,Q,x,x", "line 2: answer_choices is a list of 1"),
        ('image,question,choices,answer\na.png,"Q,x|y,x', "line 2: .* Check its quotes"),
        ("image,question,answer\na.png,Q,x", "no column 'choices', and its answers are x"),
        ("image,question,x,y,answer\na.png,Q,cat,dog,0\na.png,Q,cat,dog,1", "its answers are 0"),
        (
            "image,question,choices,answer\na.png,Q,2|0|1,0",
            "its choice's text or its number from 0",
        ),
        ("image,question,choices,answer\na.png,Q,x|y|none,1", "from 0 or its number from 1"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, text, message):
    (tmp_path / "train.csv").write_text(text)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


@given(st.text("ab1,;|\"[]'\n\t", max_size=30))
def test_any_text_is_read_or_explained(tmp_path_factory, text):
    (table := tmp_path_factory.getbasetemp() / "any.csv").write_text(
        f"image,question,choices,answer\n{text}"
    )
    try:
        found = read(table)
    except UserError as error:
        found = [error]
    assert all(isinstance(each, tuple) or str(table) in str(each) for each in found)
