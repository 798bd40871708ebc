"""Nothing in a source goes unmentioned, and the advice that is given works."""

import io
import json
import re
import tempfile
import zipfile

import pyarrow as pa
import pytest
from pyarrow import feather

from sources import Collected, grey_png, tar, write
from vlrepro.errors import UserError

ONE_TWO = {1: ["one"], 2: ["two"]}
PICTURES = {"a.png": 1, "b.png": 2}


def zipped(files):
    with tempfile.SpooledTemporaryFile() as file:
        with zipfile.ZipFile(file, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        file.seek(0)
        return file.read()


def as_bytes(files):
    return {n: grey_png(c) if isinstance(c, int) else c.encode() for n, c in files.items()}


def lines(*rows):
    return "\n".join(map(json.dumps, rows))


def talk(answer):
    question = {"role": "user", "content": [{"type": "text", "text": "What is it?"}]}
    answers = ({"role": "assistant", "content": [{"text": text}]} for text in (answer, "Yes."))
    return [turn for each in answers for turn in (question, each)]


FOLDERS = {
    "a sister folder": {
        "img/x/a.png": 1,
        "img/y/a.png": 2,
        "Captions/x/a.txt": "one",
        "Captions/y/a.png.txt": "two",
    },
    "a folder among the pictures": {**PICTURES, "txt/a.txt": "one", "txt/b.caption": "two"},
    "JSON beside": {**PICTURES, "a.json": '{"prompt": "one", "seed": 1}', "b.json": '["two"]'},
    "a captioner's JSON": {
        **PICTURES,
        "a.json": '{"caption": "", "prompt": "Describe it", "response": "one"}',
        "b.json": json.dumps({"messages": talk("two")}),
    },
    "keyed by stem": {**PICTURES, "t.json": '{"a": "one", "b": "two"}'},
    "conversations": {
        **PICTURES,
        "t.jsonl": lines(
            {"images": ["a.png"], "messages": talk("one")},
            {"images": ["b.png"], "messages": talk("two")},
        ),
    },
    "a constant question": {
        **PICTURES,
        "t.csv": "image,prompt,response\na.png,Describe it,one\nb.png,Describe it,two",
    },
}


@pytest.mark.parametrize("layout", FOLDERS)
@pytest.mark.parametrize("packing", ["", "set.zip", "set.tar.gz", "in/set.zip"])
def test_a_folder_reads_the_same_however_it_is_packed(tmp_path, monkeypatch, layout, packing):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    files = {f"top/{name}": content for name, content in as_bytes(FOLDERS[layout]).items()}
    if packing:
        files = {packing: zipped(files) if packing.endswith("zip") else tar(files, "w:gz")}
    result = Collected(write(tmp_path / "source", files) / packing.partition("/")[0])
    assert (result.captions, result.rejected) == (ONE_TWO, [])
    assert list(scratch.iterdir()) == []


def test_archives_beside_a_table_are_its_folders_and_splits(tmp_path):
    files = {
        "train.zip": zipped({"é.png": grey_png(1)}),
        "val.zip": zipped({"b.png": grey_png(2)}),
        "metadata.csv": "é.png,one\nb.png,two",
    }
    result = Collected(write(tmp_path, files))
    assert (result.captions, result.splits) == (ONE_TWO, {1: "train", 2: "valid"})


def test_an_archives_faults_name_the_archive(tmp_path):
    content = zipped({"a.png": grey_png(1), "t.csv": "image,x,y\na.png,1,2"})
    write(tmp_path, {"set.zip": content, "cut.zip": content[:-30]})
    with pytest.raises(UserError, match=re.escape(f"{tmp_path}/set.zip/t.csv: no caption")):
        Collected(tmp_path / "set.zip")
    with pytest.raises(UserError, match=r"cut\.zip cannot be unpacked"):
        Collected(tmp_path / "cut.zip")


def test_every_file_and_column_is_accounted_for(tmp_path, capsys):
    strays = ["notes.md", "book.xlsx", "old.zip", "lost.txt", ".hidden", "README", "skip.png"]
    table = "image,caption,author\na.png,one,Ann\nb.png,two,Bo"
    files = {**PICTURES, "metadata.csv": table, "a.txt": "edited", **dict.fromkeys(strays, "x")}
    assert Collected(write(tmp_path, files), exclude=("SKIP.*", "typo")).captions == ONE_TWO
    said = capsys.readouterr().err
    unused = "".join(line for line in said.splitlines() if "Not used" in line)
    assert [name for name in [*strays, "author"] if repr(name) not in unused] == []
    assert re.findall(r"'(\S+)' in data\.exclude matches nothing", said) == ["typo"]
    assert "Its .txt is not used" in said
    assert Collected(tmp_path, format="folder").captions == {1: ["edited"]}


@pytest.mark.parametrize("is_tar", [False, True])
@pytest.mark.parametrize(
    ("files", "first", "param", "value", "then"),
    [
        ({"a.txt": b"one\ntwo"}, None, "caption_lines", "separate", ["one", "two"]),
        ({"a.txt": b"one\r\ntwo"}, None, "caption_lines", "joined", ["one\ntwo"]),
        ({"a.txt": b"Cat:\none"}, ["Cat:\none"], "caption_lines", "separate", ["Cat:", "one"]),
        ({"a.txt": b"one", "a.caption": b"two"}, ["one", "two"], "caption_column", "txt", ["one"]),
        ({"a.txt": b"one", "a.json": b'{"alt": 2}'}, ["one"], "caption_column", "alt", ["2"]),
    ],
)
def test_a_doubtful_caption_file_names_the_param_that_settles_it(
    tmp_path, capsys, is_tar, files, first, param, value, then
):
    files = {"a.png": grey_png(1), **files}
    source = write(tmp_path, {"0.tar": tar(files)} if is_tar else files)
    usual = ["one\ntwo"] if is_tar else ["one", "two"]
    assert Collected(source).captions == {1: first or usual}
    assert f"data.{param}" in capsys.readouterr().err
    assert Collected(source, **{param: value}).captions == {1: then}


@pytest.mark.parametrize(
    ("first", "second"),
    [("captions/a.txt", "tags/a.txt"), ("img/a.txt", "txt/a.txt"), ("img/a.png.txt", "img/a.txt")],
)
def test_of_two_caption_files_the_other_is_named_with_a_way_to_it(tmp_path, capsys, first, second):
    write(tmp_path, {"img/a.png": 1, first: "one", second: "two"})
    assert Collected(tmp_path).captions == {1: ["one"]}
    assert f"{second!r}: its picture has another caption file" in capsys.readouterr().err
    assert Collected(tmp_path, exclude=(first,)).captions == {1: ["two"]}


@pytest.mark.parametrize("name", ["t.csv", "t.jsonl"])
def test_a_split_that_only_late_rows_have_is_read(tmp_path, name):
    rows = [{"image": "a.png", "caption": "one"}] * 150
    rows += [{"image": "b.png", "caption": "two", "split": "test"}]
    table = "\n".join(["image,caption,split", *["a.png,one,"] * 150, "b.png,two,test"])
    write(tmp_path, {**PICTURES, name: table if name == "t.csv" else lines(*rows)})
    assert Collected(tmp_path / name).splits == {1: None, 2: "test"}


def test_backslashes_in_a_zip_divide_folders(tmp_path):
    files = {"test\\one\\a.png": grey_png(1), "train\\two\\b.png": grey_png(2)}
    source = write(tmp_path, {"set.zip": zipped(files)}) / "set.zip"
    result = Collected(source, captions="folder_name")
    assert (result.captions, result.splits) == (ONE_TWO, {1: "test", 2: "train"})


def test_a_caption_file_is_not_given_to_one_of_two_namesakes(tmp_path, capsys):
    files = {"cats/1.png": 1, "masks/1.png": 2, "cats/2.png": 3}
    write(tmp_path, files | {"captions/1.txt": "one", "captions/2.txt": "two"})
    assert Collected(tmp_path).captions == {3: ["two"]}
    assert 'data.exclude to ["masks/"]' in capsys.readouterr().err
    assert Collected(tmp_path, exclude=("masks/",)).captions == {1: ["one"], 3: ["two"]}


def test_excluded_rows_of_a_table_count_for_no_limit(tmp_path):
    write(tmp_path, {**PICTURES, "t.csv": "a.png,one\nb.png,two"})
    result = Collected(tmp_path / "t.csv", exclude=("b.*",), max_rejected_share=0)
    assert (result.captions, [*result.reasons]) == ({1: ["one"]}, ["b.png"])


@pytest.mark.parametrize(
    ("captions", "expected"),
    [
        ("file_name", {1: ["red cat"], 2: ["route 66"], 3: ["c"]}),
        ("folder_name", {1: ["zq cat"], 2: ["hot dog"], 3: ["pets"]}),
    ],
)
def test_names_serve_as_captions(tmp_path, captions, expected):
    files = {"10_zq cat/red_cat (2).png": 1, "test/hot_dog/images/route 66.png": 2, "c.png": 3}
    source = write(tmp_path / "pets", files | {"classes.txt": "cat\ndog"})
    with pytest.raises(UserError, match=r"data\.captions to file_name or folder_name"):
        Collected(source)
    assert Collected(source, captions=captions).captions == expected


def test_an_arrow_file_gives_its_class_names(tmp_path):
    about = {"info": {"features": {"kind": {"_type": "ClassLabel", "names": ["two", "one"]}}}}
    table = pa.table({"image": list(map(grey_png, (1, 2, 3))), "kind": [1, 0, -1]})
    file = io.BytesIO()
    feather.write_feather(table.replace_schema_metadata({"huggingface": json.dumps(about)}), file)
    result = Collected(write(tmp_path, {"t.arrow": file.getvalue()}))
    assert (result.captions, [*result.reasons.values()]) == (ONE_TWO, ["no caption"])


def test_model_labelled_captions_are_credited_as_such(tmp_path):
    rows = [
        {"file_name": "a.png", "caption": "one", "labelled_by": "lab/model@1"},
        {"file_name": "b.png", "caption": "two", "labelled_by": None},
    ]
    result = Collected(write(tmp_path, {**PICTURES, "metadata.jsonl": lines(*rows)}))
    assert result.manifest["credit"] == "The captions of 1 rows are model-labelled, by lab/model@1."
