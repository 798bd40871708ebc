"""`vlrepro inspect`, and through it the hub's data sets, from a hub on loopback."""

import io
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from servers import Hub, Web, serving
from sources import grey_png, write
from support import dead_address, run, the_error

pytestmark = pytest.mark.slow
OLD, NEW = "a" * 40, "b" * 40


def inspect(folder, *arguments, **options):
    return run(folder, "vlrepro", "inspect", *arguments, **options)


def pairs(result):
    return [tuple(json.loads(line).values()) for line in result.stdout.splitlines()]


def test_it_prints_the_pairs_and_needs_neither_torch_nor_the_network(tmp_path):
    with serving(Web) as web:
        url = f"{web.address}/ok/1"
        rows = f"Bild;alt;x\na.png;猫;no\n{url};far;no\ngone.png;gone;no\nbad.png;bad;no"
        write(tmp_path, {"a.png": 1, "bad.png": "text", "t.csv": rows})
        result = inspect(tmp_path, "t.csv", "--rows", PYTHONPROFILEIMPORTTIME="1")
    assert json.loads(result.stdout.splitlines()[0]) == {"image": "a.png", "caption": "猫"}
    assert pairs(result) == [("a.png", "猫"), (url, "far")]
    assert "Rejected 1: missing image" in result.stderr
    assert "Rejected 1: not an image in a supported format" in result.stderr
    assert not web.hits
    assert " torch" not in result.stderr
    report = inspect(tmp_path, "t.csv", "--set", "data.caption_column=x").stdout
    assert "semicolons" in report
    assert "captions from column 'x'" in report


def test_a_missing_source_is_one_error(tmp_path):
    assert "is gone, which is no file" in the_error(inspect(tmp_path, "gone", check=False))


def parquet(rows, features=None):
    file, table = io.BytesIO(), pa.Table.from_pylist(rows)
    about = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    pq.write_table(table.replace_schema_metadata(about), file)
    return file.getvalue()


def links(word, count):
    rows = [
        {"image_url": f"http://images.invalid/{word}{n}", "caption": word} for n in range(count)
    ]
    return parquet(rows)


@pytest.fixture
def hub(tmp_path):
    with serving(Hub) as server:
        home = {"HF_HOME": str(tmp_path / "cache"), "HF_HUB_CACHE": str(tmp_path / "cache/hub")}
        server.variables = {"HF_ENDPOINT": server.address, "HF_HUB_OFFLINE": "0", **home}
        yield server


def test_conceptual_captions_is_streamed_at_the_revision_that_init_pinned(tmp_path, hub):
    hub.commits = {OLD: {"train.parquet": links("old", 50), "validation.parquet": links("v", 9)}}
    run(tmp_path, "vlrepro", "init", "project", "--data", "hf:lab/pets", **hub.variables)
    assert f"source: hf:lab/pets@{OLD}" in (tmp_path / "project/params.yaml").read_text()
    hub.commits[NEW] = {"train.parquet": links("new", 5)}
    result = inspect(tmp_path / "project", "--rows", "--set", "data.limit=20", **hub.variables)
    assert [caption for _, caption in pairs(result)] == ["v"] * 2 + ["old"] * 18
    assert "18 train, 2 valid" in result.stderr


def test_images_come_from_the_data_set_and_never_from_this_machine(tmp_path, hub):
    write(tmp_path, {"mine.png": 7})
    features = {"image": {"_type": "Image"}, "text": {"dtype": "string", "_type": "Value"}}
    rows = [
        {"image": {"bytes": grey_png(1), "path": "a.png"}, "text": "one"},
        {"image": {"bytes": None, "path": str(tmp_path / "mine.png")}, "text": "mine"},
    ]
    table = b'{"file_name": "b.png", "text": "two"}\n'
    hub.commits = {
        OLD: {"b.png": grey_png(2), "metadata.jsonl": table},
        NEW: {"train.parquet": parquet(rows, features)},
    }
    result = inspect(tmp_path, "hf:lab/pets", "--rows", **hub.variables)
    assert pairs(result) == [("a.png", "one")]
    assert f"set data.source to hf:lab/pets@{NEW}" in result.stderr
    result = inspect(tmp_path, f"hf:lab/pets@{OLD}", "--rows", **hub.variables)
    assert pairs(result) == [("b.png", "two")]


@pytest.mark.parametrize("family", ["text-to-image", "autoencoder"])
def test_class_labels_are_read_by_name(tmp_path, hub, family):
    features = {
        "image": {"_type": "Image"},
        "label": {"_type": "ClassLabel", "names": ["cat", "dog"]},
    }

    def split(labels):
        rows = [
            {"image": {"bytes": grey_png(g), "path": f"{g}.png"}, "label": n} for g, n in labels
        ]
        return parquet(rows, features)

    hub.commits = {
        OLD: {"train.parquet": split([(1, 1), (2, 0)]), "test.parquet": split([(3, -1)])}
    }
    result = inspect(tmp_path, "hf:lab/pets", "--rows", "--family", family, **hub.variables)
    assert pairs(result) == [("1.png", "dog"), ("2.png", "cat")]
    assert ("Rejected 1: no caption" in result.stderr) == (family == "text-to-image")


def test_a_local_copy_of_a_data_set_needs_no_hub(tmp_path):
    write(tmp_path, {"copy/a.png": 1, "copy/metadata.csv": "file_name,text\na.png,one\n"})
    result = inspect(tmp_path, "hf:copy", "--rows", HF_HUB_OFFLINE="1", HF_HOME=str(tmp_path))
    assert pairs(result) == [("a.png", "one")]


def test_a_data_set_that_cannot_be_had_is_one_error(tmp_path, hub):
    result = inspect(tmp_path, "hf:lab/typo", check=False, **hub.variables)
    assert "The hub does not offer hf:lab/typo" in the_error(result)
    with dead_address() as dead:
        variables = hub.variables | {"HF_ENDPOINT": dead}
        result = inspect(tmp_path, "hf:lab/pets", check=False, **variables)
    assert "Check the connection" in the_error(result)
