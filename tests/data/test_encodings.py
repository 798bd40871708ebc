"""Text that is not Unicode is refused wherever it lies, and `data.encoding` then reads it."""

import io
import os
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sources import Collected, grey_png, tar, write
from vlrepro.errors import UserError

REFUSAL = r"not valid Unicode.* data\.encoding: probably cp1252"
CAPTIONS = {"cp1250": "żółte koło", "cp1254": "sarı köpek ağacı", "mac_roman": "crème brûlée"}


def zipped(files, system=3):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, content in files.items():
            (member := zipfile.ZipInfo(name)).create_system = system
            archive.writestr(member, content)
    return file.getvalue()


def parquet(caption):
    file = io.BytesIO()
    pq.write_table(pa.table({"image": [grey_png(1)], "text": [caption]}), file)
    return file.getvalue()


LAYOUTS = {
    "table": lambda text: {"a.png": 1, "metadata.csv": b"image;caption\r\na.png;" + text},
    "json": lambda text: {"a.png": 1, "metadata.jsonl": b'{"image": "a.png", "text": "%s"}' % text},
    "sidecar": lambda text: {"a.png": 1, "a.txt": text},
    "json sidecar": lambda text: {"a.png": 1, "a.json": b'{"caption": "%s"}' % text},
    "tar": lambda text: {"0.tar": tar({"a.png": grey_png(1), "a.txt": text})},
    "zip": lambda text: {"set.zip": zipped({"a.png": grey_png(1), "a.txt": text})},
    "parquet": lambda text: {"0.parquet": parquet(text)},
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("encoding", CAPTIONS)
def test_captions_are_never_guessed(tmp_path, layout, encoding):
    write(tmp_path, LAYOUTS[layout](CAPTIONS[encoding].encode(encoding)))
    with pytest.raises(UserError, match=REFUSAL):
        Collected(tmp_path)
    assert Collected(tmp_path, encoding=encoding).captions == {1: [CAPTIONS[encoding]]}


def test_nor_are_the_names_in_a_list_of_test_pictures(tmp_path):
    files = {"koło.png": 1, "b.png": 2, "test.txt": "koło.png".encode("cp1250")}
    with pytest.raises(UserError, match=rf"test\.txt, line 1 is {REFUSAL}"):
        Collected(write(tmp_path, files), captions="file_name")
    assert Collected(tmp_path, captions="file_name", encoding="cp1250").splits[1] == "test"


@pytest.mark.parametrize(("system", "codec"), [(0, "cp852"), (3, "cp1250")], ids=["dos", "unix"])
def test_nor_are_the_names_in_a_zip(tmp_path, system, codec):
    content = zipped({"NAME.png": grey_png(1)}, system).replace(b"NAME", "żółw".encode(codec))
    with pytest.raises(UserError, match=REFUSAL):
        Collected(write(tmp_path, {"set.zip": content}), captions="file_name")
    assert Collected(tmp_path, captions="file_name", encoding="cp1250").captions == {1: ["żółw"]}


def test_a_garbled_file_name_is_no_caption(tmp_path):
    write(tmp_path, {os.fsdecode("koło.png".encode("cp1250")): 1, "b.png": 2})
    result = Collected(tmp_path, captions="file_name")
    assert (result.captions, [*result.reasons.values()]) == ({2: ["b"]}, ["name that is not UTF-8"])
