"""Folders, shards and archives are recognised by themselves."""

import hashlib
import io
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sources import Collected, grey_png, tar, write
from support import shared
from vlrepro.errors import UserError

ONE_TWO = {1: ["one"], 2: ["two"]}
LITTER = {
    ".DS_Store": b"\0\0\1",
    "Thumbs.db": b"\xd0\xcf\x11\xe0",
    "desktop.ini": "[x]",
    "._a.png": b"\0\5",
    "__MACOSX/a.png": 9,
    "$RECYCLE.BIN/a.png": 9,
    "~$metadata.csv": b"\0",
    "README.txt": "image,caption\na.png,an example\n",
    "notes.txt": "taken in May",
    "sizes.csv": "image,width\na.png,4\n",
}


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def coco(*images):
    return {
        "images": [{"id": name, "file_name": name} for name, _ in images],
        "annotations": [{"image_id": name, "caption": caption} for name, caption in images],
    }


ONE, TWO = grey_png(1), grey_png(2)
LOG = parquet(url=["http://images.invalid/1"], caption=["one"], status=["success"])
LAYOUTS = {
    "text files": {"a.png": 1, "a.txt": "one\r\n\r\n", "x/y/b.JPG": 2, "x/y/B.TXT": "two"},
    "other text files": {"a.png": 1, "a.png.txt": "one", "b.dat": 2, "b.caption": "two"},
    "metadata.csv": {"a.png": 1, "x/b": 2, "metadata.csv": "file_name,text\na.png,one\nx/b,two"},
    "captions.txt": {"Images/a.png": 1, "Images/b.png": 2, "captions.txt": "a.png,one\nb.png,two"},
    "a table of any name": {"a.png": 1, "b.png": 2, "export (2).tsv": "a.png\tone\nb.png\ttwo"},
    "a table and text files": {"a.png": 1, "b.png": 2, "b.txt": "two", "captions.csv": "a.png,one"},
    "text files and a table without captions": {
        "a.png": 1,
        "a.txt": "one",
        "b.png": 2,
        "b.txt": "two",
        "metadata.csv": "file_name,width\na.png,4",
    },
    "Flickr": {
        "Flicker8k_Dataset/a.png": 1,
        "Flicker8k_Dataset/b.png": 2,
        "text/Flickr8k.token.txt": "a.png#0\tone\nb.png#0\ttwo\n",
        "text/Flickr8k.lemma.token.txt": "a.png#0\tlemma\n",
        "text/ExpertAnnotations.txt": "a.png\tb.png#0\t1\t1\t1\n",
    },
    "COCO": {
        "train2017/a.png": 1,
        "val2017/b.png": 2,
        "annotations/captions_train2017.json": coco(("a.png", "one")),
        "annotations/captions_val2017.json": coco(("b.png", "two")),
        "annotations/instances_val2017.json": "not even read",
    },
    "decomposed names": {
        "e\u0301.png": 1,
        "é2.png": 2,
        "captions.txt": "é.png,one\ne\u03012.png,two",
    },
    "Parquet with bytes": {
        "data/0.parquet": parquet(image=[{"bytes": ONE, "path": "x.png"}], text=["one"]),
        "data/1.parquet": parquet(image=[{"bytes": TWO, "path": "x.png"}], text=["two"]),
    },
    "Parquet with paths": {
        "a.png": 1,
        "b.png": 2,
        "t.parquet": parquet(path=["a.png", "b.png"], captions=[["one"], ["two"]]),
    },
    "WebDataset": {
        "0.tar": tar({"a.png": ONE, "a.txt": b"one", "._a.png": b"litter"}),
        "1.tar.gz": tar({"x/b.json": b'{"caption": "two"}', "x/b.png": TWO}, "w:gz"),
    },
    "img2dataset's tars": {
        "00000.tar": tar(
            {"0.jpg": ONE, "0.json": b"{}", "0.txt": b"one", "1.jpg": TWO, "1.txt": b"two"}
        ),
        "00000.parquet": LOG,
        "00000_stats.json": "{}",
    },
    "img2dataset's files": {
        "00000/0.jpg": 1,
        "00000/0.txt": "one",
        "00000/1.jpg": 2,
        "00000/1.txt": "two",
        "00000/0.json": {"url": "http://x", "caption": "one"},
        "00000.parquet": LOG,
        "00000_stats.json": "{}",
    },
    "img2dataset's Parquet": {
        "00000.parquet": parquet(url=["http://x"] * 2, caption=["one", "two"], jpg=[ONE, TWO]),
        "00000_stats.json": "{}",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_layout_is_recognised_among_litter_and_left_unchanged(tmp_path, layout):
    def files():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    write(tmp_path, LITTER | LAYOUTS[layout])
    before, result = files(), Collected(tmp_path)
    assert (result.captions, result.rejected) == (ONE_TWO, [])
    assert files() == before


@pytest.mark.parametrize("layout", ["captions.txt", "COCO", "WebDataset"])
def test_the_same_files_elsewhere_give_the_same_bytes(tmp_path, layout):
    here, there = (write(tmp_path / name, LAYOUTS[layout]) for name in ("here", "test/there"))
    assert Collected(here).manifest == Collected(there).manifest


def test_each_images_name_and_hash_are_recorded(tmp_path):
    entry, _ = Collected(write(tmp_path, LAYOUTS["captions.txt"])).index
    assert (entry["name"], entry["sha256"]) == ("Images/a.png", hashlib.sha256(ONE).hexdigest())


@pytest.mark.parametrize(
    "files",
    [
        LAYOUTS["COCO"],
        {**LAYOUTS["captions.txt"], "train.txt": "a\n", "Flickr_8k.devImages.txt": "b.png\r\n"},
        {"x/Train/a.png": 1, "x/val/a.png": 2, "train.csv": "a.png,one", "dev.csv": "a.png,two"},
        {"train/a.png": 1, "train/metadata.csv": "a.png,one", "val/a.png": 2, "val/a.txt": "two"},
        {
            "train-00000.parquet": parquet(image=[ONE], text=["one"]),
            "validation/0.tar": tar({"b.png": TWO, "b.txt": b"two"}),
        },
    ],
)
def test_a_sources_own_splits_are_found(tmp_path, files):
    result = Collected(write(tmp_path, files))
    assert (result.captions, result.splits) == (ONE_TWO, {1: "train", 2: "valid"})


def test_a_name_never_leads_to_another_folders_image(tmp_path):
    files = {"dogs/1.png": 1, "dogs/2.png": 2, "cats/2.png": 3, "train/3.png": 4, "test/4.png": 5}
    files["captions.txt"] = "dogs/1.png,dog\ncats/1.png,cat\n2.png,which\nD:\\x\\cats\\2.png,tom"
    files["train/metadata.csv"] = "3.png,three\n4.png,four"
    result = Collected(write(tmp_path, files))
    assert result.captions == {1: ["dog"], 3: ["tom"], 4: ["three"]}
    assert result.reasons == {
        "cats/1.png": "missing image",
        "2.png": "several images have this name",
        "4.png": "missing image",
        "dogs/2.png": "in no caption table",
        "test/4.png": "in no caption table",
    }


def test_images_far_from_their_table(tmp_path):
    write(
        tmp_path, {"far/a.png": 1, "t/t.csv": "a.png,one", "t/u.csv": f"{tmp_path}/far/a.png,one"}
    )
    with pytest.raises(UserError, match=r"missing image.* data\.image_folder"):
        Collected(tmp_path / "t/t.csv")
    assert Collected(tmp_path / "t/t.csv", image_folder=str(tmp_path / "far")).captions == {
        1: ["one"]
    }
    assert Collected(tmp_path / "t/u.csv").index[0]["name"] == "../far/a.png"


def test_one_coco_file_finds_the_images_beside_its_folder(tmp_path):
    write(tmp_path, LAYOUTS["COCO"])
    assert Collected(tmp_path / "annotations/captions_val2017.json").captions == {2: ["two"]}


def test_rival_tables_are_named_and_a_param_chooses(tmp_path):
    files = {
        "a.png": 1,
        "a.txt": "txt",
        "metadata.csv": "a.png,csv",
        "captions.json": {"a.png": "json"},
    }
    with pytest.raises(UserError, match=r"captions\.json, metadata\.csv\. Set data\.source"):
        Collected(write(tmp_path, files))
    for kind, caption in {"folder": "txt", "csv": "csv", "json": "json"}.items():
        assert Collected(tmp_path, format=kind).captions == {1: [caption]}


def test_a_shard_without_captions_is_not_passed_over(tmp_path):
    files = {"0.parquet": parquet(image=[ONE], text=["one"]), "1.parquet": parquet(image=[TWO])}
    with pytest.raises(UserError, match=r"1\.parquet: no caption"):
        Collected(write(tmp_path, files))


@pytest.mark.parametrize("length", [700, 1024, 2048])
def test_a_tar_that_was_cut_short_is_named(tmp_path, length):
    content = tar({"a.png": ONE, "a.txt": b"one", "b.png": TWO, "b.txt": b"two"})
    with pytest.raises(UserError, match=r"0\.tar is not a whole tar file"):
        Collected(write(tmp_path, {"0.tar": content[:length]}))


def test_a_link_back_to_the_top_is_followed_once(tmp_path):
    (write(tmp_path, LAYOUTS["text files"]) / "x" / "top").symlink_to(tmp_path)
    assert Collected(tmp_path).manifest["rows"] == 2


@pytest.mark.parametrize(
    ("name", "captions", "splits"),
    [
        ("flickr8k-sample", 200, {"train": 28, "valid": 6, "test": 6}),
        # Two training photographs are one, and a few captions repeat.
        ("flickr8k", 39990, {"train": 5999, "valid": 1000, "test": 1000}),
    ],
)
@pytest.mark.slow
def test_flickr8k_keeps_its_official_splits(name, captions, splits):
    manifest = Collected(shared(name)).manifest
    assert (manifest["captions"], manifest["own_splits"]) == (captions, splits)
    assert manifest["rejected"] == {}


def test_a_missing_image_is_not_replaced_by_its_namesake(tmp_path):
    images = {"train/1.png": 1, "test/1.png": 2, "test/2.png": 3}
    write(tmp_path, images | {"train.csv": "image,caption\n1.png,one\n2.png,two"})
    write(tmp_path, {"t.csv": "folder,image,caption\ntrain,1.png,one\ntrain,2.png,two"})
    for table in ("train.csv", "t.csv"):
        result = Collected(tmp_path / table)
        assert (result.captions, [*result.reasons.values()]) == ({1: ["one"]}, ["missing image"])


def test_equal_copies_of_an_image_are_not_ambiguous(tmp_path):
    write(tmp_path, {"x/a.png": 1, "x/x/a.png": 1, "t.csv": "a.png,one"})
    assert Collected(tmp_path / "t.csv").captions == {1: ["one"]}


def test_names_that_differ_only_in_case_stay_apart(tmp_path):
    write(tmp_path, {"aB.png": 1, "aB.txt": "one", "Ab.png": 2, "Ab.txt": "two", "AB.png": 3})
    if len(list(tmp_path.iterdir())) < 5:
        pytest.skip("this file system ignores case")
    result = Collected(tmp_path)
    assert (result.captions, result.reasons) == ({1: ["one"], 2: ["two"]}, {"AB.png": "no caption"})


def test_images_in_no_table_are_listed_but_count_for_no_limit(tmp_path):
    strays = {f"test2017/{grey}.png": grey for grey in range(2, 9)}
    write(tmp_path, {"a.png": 1, "captions.csv": "a.png,one", **strays})
    result = Collected(tmp_path, max_rejected_share=0)
    assert result.reasons == dict.fromkeys(strays, "in no caption table")
    assert Collected(tmp_path, limit=1).captions == {1: ["one"]}


def test_a_splits_table_is_read_beside_one_with_a_usual_name(tmp_path):
    tables = {"captions_train.csv": "a.png,one", "eval.csv": "b.png,two"}
    assert Collected(write(tmp_path, {"a.png": 1, "b.png": 2, **tables})).splits[2] == "valid"


@pytest.mark.parametrize(
    "listing", [{"test.txt": "x/b"}, {"test.txt": "b.png 7"}, {"test.csv": "image\nb.png"}]
)
def test_lists_of_a_split_in_their_usual_forms(tmp_path, listing):
    write(tmp_path, {"x/a.png": 1, "x/b.png": 2, "captions.csv": "a.png,1\nb.png,2", **listing})
    assert Collected(tmp_path).splits == {1: None, 2: "test"}


def test_a_tar_may_hold_its_files_in_any_order(tmp_path):
    files = {"a.txt": "one", "b.png": 2, "c.txt": "lost", "a.png": 1, "b.txt": "two"}
    write(tmp_path, files)
    with tarfile.open(tmp_path / "t.tar", "w") as tar:
        for name in files:
            tar.add(tmp_path / name, name)
    result = Collected(tmp_path / "t.tar")
    assert (result.captions, result.reasons) == ({1: ["one"], 2: ["two"]}, {"c": "no image"})


def test_an_impossible_time_in_a_parquet_file_is_not_looked_at(tmp_path):
    taken = pa.array([10**15], pa.timestamp("ms"))
    pq.write_table(pa.table({"image": [grey_png(1)], "text": ["one"], "at": taken}), tmp_path / "t")
    assert Collected(tmp_path / "t").captions == {1: ["one"]}


def test_a_cell_of_bytes_is_unicode_first_and_else_in_the_given_encoding(tmp_path):
    cells = ["żółw".encode(), "żółw".encode("cp1250")]
    write(tmp_path, {"0.parquet": parquet(image=[grey_png(1), grey_png(2)], text=cells)})
    assert Collected(tmp_path, encoding="cp1250").captions == {1: ["żółw"], 2: ["żółw"]}
