"""Tables as people save them read like clean ones."""

import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import settings as examples
from hypothesis import strategies as st

from sources import Collected, settings, write
from vlrepro.data.rows import Url
from vlrepro.data.sources.recognise import open_source
from vlrepro.errors import UserError

IMAGES = {"a.png": 1, "b.png": 2}
CLEAN = {1: ["a café, at night"], 2: ["2024"]}
AWKWARD = [*"\",;|\t\n #=\\'", '""', "NaN", "null", "007", "caption", "x.png", "é", "猫", "😀", "a"]
CAPTION = st.lists(st.sampled_from(AWKWARD), max_size=6).map("".join).map(str.strip)


def read(folder, content, name="table.csv", **changes):
    return Collected(write(folder, {**IMAGES, name: content}) / name, **changes)


def pairs(path, content):
    path.write_bytes(content)
    rows = open_source(settings(source=str(path))).rows()
    return [(row.name, "".join(row.captions).strip()) for row in rows]


@examples(max_examples=300)
@given(
    # A file name among several lines is taken for a row that a stray quote swallowed.
    captions=st.lists(
        CAPTION.filter(lambda t: not ("x.png" in t and "\n" in t)), min_size=1, max_size=5
    ),
    separator=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_end=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "utf-32"]),
    header=st.sampled_from([("image", "caption"), ("Image URL", "TEXT"), ("file_name", "Prompt")]),
    order=st.permutations(range(4)),
    above=st.sampled_from([[], [["My photos"], []], [["Exported", "today"]]]),
)
def test_whatever_the_csv_module_writes_reads_back(
    tmp_path_factory, captions, separator, quoting, line_end, encoding, header, order, above
):
    expected = [(f"https://images.invalid/{n}.jpg", text) for n, text in enumerate(captions)]
    rows = [(*header, "", "author"), *((*pair, n, "me, too") for n, pair in enumerate(expected))]
    text = io.StringIO()
    writer = csv.writer(text, delimiter=separator, quoting=quoting, lineterminator=line_end)
    writer.writerows([*above, *([row[at] for at in order] for row in rows), [], [""] * 4])
    path = tmp_path_factory.getbasetemp() / "written.csv"
    assert pairs(path, text.getvalue().encode(encoding)) == expected


@examples(max_examples=300)
@given(st.lists(st.text('",;| ab', min_size=1).map(str.strip).filter(bool), min_size=1, max_size=6))
def test_no_quote_in_conceptual_captions_joins_or_changes_rows(tmp_path_factory, captions):
    expected = [(f"http://images.invalid/{n}?a,b", text) for n, text in enumerate(captions)]
    content = "".join(f"{text}\t{url}\n" for url, text in expected).encode()
    found = pairs(tmp_path_factory.getbasetemp() / "cc.tsv", content)
    assert [url for url, _ in found] == [url for url, _ in expected]
    # Doubled quotes within quotes are how a spreadsheet saves one, so those may come back single.
    assert all(ours == row for ours, row in zip(found, expected, strict=True) if '""' not in row[1])


@given(st.lists(CAPTION, min_size=1, max_size=4), st.booleans(), st.booleans())
def test_whatever_the_json_module_writes_reads_back(tmp_path_factory, captions, by_line, escaped):
    expected = [(f"https://images.invalid/{n}.jpg", text) for n, text in enumerate(captions)]
    rows = [{"Text": text, "url": url} for url, text in expected]
    parts = rows if by_line else [rows]
    content = "\n".join(json.dumps(part, ensure_ascii=escaped) for part in parts).encode()
    assert pairs(tmp_path_factory.getbasetemp() / "rows.json", content) == expected


@examples(max_examples=300)
@given(
    st.lists(
        st.sampled_from([*AWKWARD, *"{}[]:\r\0", "image", '"images"', "http://x"]), max_size=25
    ),
    st.sampled_from(["csv", "json"]),
)
def test_any_text_gives_rows_or_a_message_that_names_the_file(tmp_path_factory, parts, extension):
    path = tmp_path_factory.getbasetemp() / f"noise.{extension}"
    try:
        pairs(path, "".join(parts).encode())
        message = None
    except UserError as error:
        message = str(error)
    assert message is None or path.name in message


@pytest.mark.parametrize(
    "content",
    [
        'image,caption\na.png,"a café, at night"\nb.png,2024',
        "image,caption\ra.png,a café, at night\rb.png,2024\r",
        'image , caption \na.png, "a café, at night" \n\n  \nb.png, 2024\n,,\n',
        "sep=;\nCaption;Bild\na café, at night;a.png\n2024;b.png\n",
        "Source,https://site.invalid/x\n\nImage,Text\nFile Name,Caption\n"
        "a.png,a café, at night\nb.png,2024",
        ',image,caption,\n0,a.png,"a café, at night",\n1,b.png,2024,\n',
        'image,caption\n1,a.png,"a café, at night"\n2,b.png,2024\n',
        "image_name| comment_number| comment\na.png| 0| a café, at night\nb.png| 0| 2024\n",
        'file,title,blip_caption\na.png,IMG,"a café, at night"\nb.png,IMG,2024\n',
        "a.png#0\ta café, at night\nb.png#0\t2024\n",
        "a.png#0 a café, at night\nb.png#0 2024\n",
        "a café, at night,a.png\n2024,b.png\n",
        "My photos\n0\ta.png\ta café, at night\n1\tb.png\t2024\n",
        "image;caption\nC:\\Users\\me\\A.PNG;a café, at night\n.\\b.png;2024\n",
        'id,title,caption\na,x,"a café, at night"\nb,y,2024\n',
        'image,caption,author,\na.png,"a café, at night",Ann,0\nb.png,2024,Bo,1\n',
        "image,caption,\na.png,a café, at night,\nb.png,2024,\n",
        "image;caption\na.png;a café, at night\n\ufeffimage;caption\nb.png;2024\n",
        "```csv\nimage;caption\na.png;a\xa0café, at night\0\nb.png;2024\n```\n",
        unicodedata.normalize("NFD", "image;caption\na.png;a café, at night\nb.png;2024\n"),
        "image;caption\r\na.png;a café, at night\r\nb.png;2024\r\n".encode("utf-8-sig"),
        'image\tcaption\r\na.png\t"a café, at night"\r\nb.png\t2024\r\n'.encode("utf-16"),
    ],
)
def test_a_table_as_people_save_it(tmp_path, content):
    result = read(tmp_path, content)
    assert (result.captions, result.rejected) == (CLEAN, [])


@pytest.mark.parametrize(
    "content",
    [
        '{"image": "a.png", "caption": "a café, at night"},\n\n{"image": "b.png", "caption": 2024}',
        [
            {"file": "a.png", "captions": ["a café, at night"]},
            {"file": "b.png", "captions": [2024]},
        ],
        {"columns": ["image", "text"], "data": [["a.png", "a café, at night"], ["b.png", 2024]]},
        {
            "0": {"image": "a.png", "text": "a café, at night"},
            "1": {"image": "b.png", "text": 2024},
        },
        {"a": {"caption": "a café, at night"}, "b": {"caption": 2024}},
        {"a.png": "a café, at night", "b.png": ["2024"]},
        {"a.png": {"caption": "a café, at night"}, "b.png": {"caption": 2024}},
        {"image": {"0": "a.png", "1": "b.png"}, "text": {"0": "a café, at night", "1": "2024"}},
        {
            "dataset": "Karpathy",
            "images": [
                {"filepath": "x", "filename": "a.png", "sentences": [{"raw": "a café, at night"}]},
                {"filepath": "x", "filename": "b.png", "sentences": [{"raw": "2024"}]},
            ],
        },
        {
            "annotations": [
                {"image_id": "9", "caption": "2024\n"},
                {"image_id": 7.0, "caption": "a café, at night"},
            ],
            "licenses": [{"url": "http://site.invalid"}],
            "images": [
                {"id": 7, "file_name": "a.png", "coco_url": "http://images.invalid/a.png"},
                {"id": 9, "file_name": "b.png", "coco_url": "http://images.invalid/b.png"},
            ],
        },
    ],
)
def test_json_in_its_usual_shapes(tmp_path, content):
    result = read(tmp_path, content, "table.json")
    assert (result.captions, result.rejected) == (CLEAN, [])


def test_a_json_caption_is_text_as_it_was_written(tmp_path):
    content = '{"image": "a.png", "caption": [1.10, true, "NaN", "", null, NaN, 1e3]}'
    assert read(tmp_path, content, "t.jsonl").captions == {1: ["1.10", "true", "NaN", "1e3"]}


def test_coco_reports_images_and_annotations_that_lack_the_other(tmp_path):
    images = [{"id": 1, "file_name": "a.png"}, {"id": 2, "file_name": "b.png"}]
    annotations = [{"image_id": 1, "caption": "one"}, {"image_id": 5, "caption": "five"}]
    result = read(tmp_path, {"images": images, "annotations": annotations}, "t.json")
    assert result.reasons == {"b.png": "no caption", "t.json, annotations of image 5": "no image"}


def test_a_stray_quote_costs_no_row(tmp_path):
    content = 'image,caption\na.png,"open\nb.png,"Hi" she said\nb.png,"one, two"\n'
    assert read(tmp_path, content).captions == {1: ['"open'], 2: ['"Hi" she said', "one, two"]}


def test_two_stray_quotes_do_not_join_rows(tmp_path):
    content = 'image,caption\na.png,"Stop\nb.png,a pizza of 12"\n'
    assert read(tmp_path, content).captions == {1: ['"Stop'], 2: ['a pizza of 12"']}


@pytest.mark.parametrize("separator", ", ")
def test_without_a_header_the_rest_of_the_line_is_the_caption(tmp_path, separator):
    one, two = separator.join("xyz"), separator.join("xy")
    content = f"a.png{separator}{one}\nb.png{separator}{two}\n"
    assert read(tmp_path, content).captions == {1: [one], 2: [two]}


@pytest.mark.parametrize(
    "content", ["x, y.png\tone\nb.png\ttwo", "x.png,one\nimage,caption\nb.png,two"]
)
def test_a_first_row_is_not_taken_for_a_title_or_header(tmp_path, content):
    assert read(tmp_path, content).rejected[0]["place"] == "table.csv, line 1"


def test_the_reading_tells_what_was_skipped_or_guessed(tmp_path):
    content = "Café\nfile_name,url,caption\ngone.png,http://images.invalid/a,x"
    source = open_source(settings(source=str(write(tmp_path, {"t.csv": content}) / "t.csv")))
    for part in ("'file_name' were not found", "title: 'Café'"):
        assert part in " ".join(source.reading)


def test_an_id_that_matches_a_file_by_chance_does_not_replace_the_urls(tmp_path):
    rows = "".join(f"{n},http://images.invalid/{n},x\n" for n in range(3))
    write(tmp_path, {"other/1.png": 1, "t.csv": f"id,image_url,caption\n{rows}"})
    rows = open_source(settings(source=str(tmp_path / "t.csv"))).rows()
    assert [type(row.image) for row in rows] == [Url] * 3


def test_numbered_columns_are_all_captions(tmp_path):
    content = "image,caption_1,caption_2\na.png,one,two\nb.png,three\n"
    assert read(tmp_path, content).captions == {1: ["one", "two"], 2: ["three"]}


def test_a_row_that_cannot_be_divided_is_rejected_with_its_line(tmp_path):
    content = 'image,author,caption\na.png,Ann,"two\nlines"\nb.png,Smith, Bo,a dog\n'
    assert read(tmp_path, content).reasons == {"table.csv, line 4": "more fields than columns"}


def test_a_split_column_stands(tmp_path):
    content = "image,caption,Split\na.png,one,VAL\nb.png,two,restval\nb.png,three,secret\n"
    result = read(tmp_path, content)
    assert result.splits == {1: "valid", 2: "train"}
    assert result.reasons == {"b.png": "unknown split name"}


def test_urls_serve_when_the_named_files_are_not_here(tmp_path):
    content = "file_name,page_url,url,image_url,caption\ngone.png,http://p,http://u,http://i,one\n"
    (row,) = open_source(settings(source=str(write(tmp_path, {"t.csv": content}) / "t.csv"))).rows()
    assert (type(row.image), row.image) == (Url, "http://i")


@pytest.mark.parametrize(
    ("content", "message", "setting"),
    [
        (
            "image,text,prompt\na.png,no,yes",
            "'text', 'prompt' could each be",
            {"caption_column": 3},
        ),
        ("a.png,no,yes", "2, 3 could each be the caption", {"caption_column": 3}),
        ("Bild;Titel\na.png;yes", "no caption among", {"caption_column": "titel"}),
        ("image,label,x\na.png,7,yes", "no caption among", {"caption_column": "x"}),
        ("old,new,caption\nb.png,a.png,yes", "could each be the image", {"image_column": "new"}),
        ("image~caption\na.png~yes", "only one column", {"separator": "~"}),
        (
            "a.png,yes\nb.png,рыжий кот спит на диване".encode("cp1251"),
            "not valid Unicode",
            {"encoding": "cp1251"},
        ),
    ],
)
def test_what_is_unclear_is_asked_for_and_the_param_settles_it(tmp_path, content, message, setting):
    with pytest.raises(UserError, match=rf"table\.csv.*{message}.*data\.{next(iter(setting))}"):
        read(tmp_path, content)
    assert read(tmp_path, content, **setting).captions[1] == ["yes"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", "", "is empty"),
        ("t.csv", "image,caption\n", "has no rows"),
        ("t.csv", "x" * 2**24, "line 1: a line may have at most"),
        ("t.xlsx", b"PK\3\4", "Save it as CSV"),
        ("t.parquet", b"PAR1", "not a whole Parquet file"),
        ("t.jsonl", '{"image": "a.png", "text": "a"}\n{"image": "b.p', "line 2, column 11"),
        ("t.json", '[{"image": "a.png"},\n]', "line 2, column 1: a comma after the last item"),
        ("t.json", "[" * 10**5, "nested too deeply"),
        ("t.json", {"images": [{"id": 1}], "annotations": [{"bbox": []}]}, "COCO's captions file"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_explained(tmp_path, name, content, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, content, name)
