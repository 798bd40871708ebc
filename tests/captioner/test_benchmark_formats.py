"""From each benchmark's files to stored items and pictures."""

import contextlib
import io
import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import benchmark_files
from benchmark_files import BLUE, RED, WRITERS, speckled, write
from support import image_bytes, shared
from vlrepro.data.lookalikes import has_lookalike, thumbnail
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks import storing
from vlrepro.families.captioner.benchmarks.formats import read_negatives
from vlrepro.families.captioner.benchmarks.sets import StoredSet
from vlrepro.families.captioner.settings import BenchmarkFiles
from vlrepro.families.captioner.sources import locator, read_set, with_fixed_negatives
from vlrepro.families.registry import find_family
from vlrepro.io.files import hash_file
from vlrepro.project.presets import changed_params

FAMILY = find_family("captioner")
DATA = changed_params(FAMILY, None, [("data.image_size", 16)]).data
FILES = {
    "sugarcrepe": "data/swap_obj.json",
    "aro": "visual_genome_attribution.json",
    "vl_checklist": "data/Attribute/color/vg.json",
    "colorswap": "test.json",
    "fg_ovd": "benchmarks/color.json",
}


def store(name, path, out, *, images=None, only=(), skip=False, **options):
    files = BenchmarkFiles(str(path), images and str(images), only)
    contents = read_set(name, files)
    storing.store_set(out / name, contents, locator(name, files), DATA, skip, **options)
    return StoredSet(out / name)


def places(value):
    """The keys that lead to each part of a JSON document."""
    if isinstance(value, dict | list):
        for key in list(value if isinstance(value, dict) else range(len(value)))[:8]:
            yield (key,)
            yield from ((key, *rest) for rest in places(value[key]))


def edit(path, keys, value):
    document = section = json.loads(path.read_text())
    for key in keys[:-1]:
        section = section[key]
    section[keys[-1]] = value
    write(path, document)


@pytest.mark.parametrize(
    ("name", "counts"),
    [
        ("sugarcrepe", [2] * 14),
        ("aro", [2] * 28),
        ("vl_checklist", [2] * 6),
        ("colorswap", [2]),
        ("fg_ovd", [2, 3] * 5),
        ("validation", [2, 3]),
        ("own", [2, 3]),
    ],
)
def test_each_true_caption_is_stored_with_its_own_crop(tmp_path, name, counts):
    stored = store(name, WRITERS[name](tmp_path / "set"), tmp_path)
    assert [len(item.captions) for item in stored.items] == counts
    for item in stored.items:
        for pixels, caption in zip(stored.pixels.take(np.array(item.images)), item.captions):  # noqa: B905
            is_red = pixels[..., 0] > pixels[..., 2]
            assert is_red.all() if caption == RED else (caption == BLUE and not is_red.any())


def test_counts_and_file_hashes_are_recorded_for_any_subset(tmp_path):
    folder = benchmark_files.sugarcrepe(tmp_path / "set")
    assert store("sugarcrepe", folder, tmp_path / "a", only=("Swap",)).parts == {
        part: {"items": 2, "sha256": hash_file(folder / f"data/{part}.json")}
        for part in ("swap_att", "swap_obj")
    }
    one = store("sugarcrepe", folder / "data/add_obj.json", tmp_path / "b", images=folder)
    assert list(one.parts) == ["add_obj"]
    objects = store("vl_checklist", WRITERS["vl_checklist"](tmp_path / "v"), tmp_path, only=("o",))
    assert objects.unscored == ["attribute/color/vg", "relation/action/hake", "relation/action/vg"]
    with pytest.raises(UserError, match=r"benchmarks\.sugarcrepe\.only names 'swop'"):
        store("sugarcrepe", folder, tmp_path / "c", only=("swop",))


def test_of_several_folders_with_the_files_none_is_guessed(tmp_path):
    folder = benchmark_files.sugarcrepe(tmp_path / "set")
    (folder / "data").rename(folder / "mine")
    with pytest.raises(UserError, match="several folders hold such files: data_unrefined, mine"):
        store("sugarcrepe", folder, tmp_path)


def test_each_image_file_is_decoded_once(tmp_path, monkeypatch):
    decoded, decode = [], storing.decode
    monkeypatch.setattr(storing, "decode", lambda *given: decoded.append(1) or decode(*given))
    stored = store("aro", benchmark_files.aro(tmp_path / "set"), tmp_path)
    assert (len(decoded), len(stored.pixels), len(stored.items)) == (1, 2, 28)


@pytest.mark.parametrize("content", [None, b"<html>Gone</html>"])
def test_an_unusable_image_is_an_error_unless_skipping_is_asked_for(tmp_path, content):
    folder = benchmark_files.sugarcrepe(tmp_path / "set")
    image = folder / "val2017/blue.png"
    image.write_bytes(content) if content else image.unlink()
    with pytest.raises(UserError, match=r"add_att\.json, item '2': 'blue\.png' .*skip_missing"):
        store("sugarcrepe", folder, tmp_path / "a")
    stored = store("sugarcrepe", folder, tmp_path / "b", skip=True)
    assert (len(stored.items), stored.parts["add_att"]["items"]) == (7, 2)
    assert (tmp_path / "b/sugarcrepe/skipped.jsonl").read_text().count("blue.png") == 7
    (folder / "val2017/red.png").unlink()
    with pytest.raises(UserError, match="None of the 14 items"):
        store("sugarcrepe", folder, tmp_path / "c", skip=True)


@pytest.mark.parametrize(
    ("name", "keys", "value", "message"),
    [
        ("sugarcrepe", ("2", "caption"), " \n", "item '2': 'caption' is empty"),
        ("sugarcrepe", ("2", "negative_caption"), None, "item '2': 'negative_caption' is missing"),
        ("sugarcrepe", ("0", "filename"), 7, "item '0': 'filename' is 7, which is the wrong type"),
        ("aro", (1, "bbox_w"), 0, "item 2: the crop is empty"),
        ("aro", (1, "bbox_x"), 64, "item 2: the crop is empty, as its box lies outside the 64 by"),
        ("aro", (1, "bbox_x"), float("nan"), "item 2: the box"),
        ("aro", (3, "attributes"), ["red"], "item 4: 'attributes' is not a pair"),
        ("vl_checklist", (1, 1, "NEG"), [], "item 2: 'NEG' is empty"),
        ("vl_checklist", (0,), "red.png", "item 1: this is not a pair"),
        ("colorswap", (0, "caption_2"), "", "item 1: 'caption_2' is empty"),
        ("fg_ovd", ("annotations", 1, "neg_category_ids"), [9], "annotation 2: no entry of"),
        ("fg_ovd", ("annotations", 0, "bbox"), [0, 0, 9], "annotation 1: the box"),
    ],
)
def test_a_malformed_item_is_named(tmp_path, name, keys, value, message):
    folder = WRITERS[name](tmp_path / "set")
    edit(folder / FILES[name], keys, value)
    with pytest.raises(UserError) as error:
        store(name, folder, tmp_path, skip=True)
    assert f"{folder / FILES[name]}, {message}" in str(error.value)


@pytest.mark.parametrize("name", FILES)
def test_a_cut_file_another_format_and_another_folder_are_explained(tmp_path, name):
    folder = WRITERS[name](tmp_path / "set")
    path = folder / FILES[name]
    path.write_text(path.read_text()[:40])
    with pytest.raises(UserError, match=rf"{path.name}, line \d+, column \d+"):
        store(name, folder, tmp_path)
    path.write_text("7")
    with pytest.raises(UserError, match=f"{path.name} is not this benchmark's format"):
        store(name, folder, tmp_path)
    with pytest.raises(UserError, match=rf"params.yaml: benchmarks\.{name}\.path is "):
        store(name, write(tmp_path / "other/notes.txt", "").parent, tmp_path)


SCALARS = st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3)


@pytest.mark.parametrize("name", FILES)
@given(st.data(), SCALARS | st.lists(SCALARS, max_size=4) | st.dictionaries(st.text(), SCALARS))
def test_no_value_anywhere_gives_a_traceback(tmp_path_factory, name, data, value):
    folder = WRITERS[name](tmp_path_factory.mktemp("set"))
    path = folder / FILES[name]
    edit(path, data.draw(st.sampled_from(list(places(json.loads(path.read_text()))))), value)
    with contextlib.suppress(UserError):
        assert store(name, folder, tmp_path_factory.mktemp("out")).items


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        ('image,caption,negatives\nred.png,"Red, café","[""Blue"", ""It\'s green""]"\n', "utf-8"),
        (
            "Image;Caption;Negatives\r\n\r\nred.png;Red, café;['Blue', \"It's green\"];\r\n",
            "utf-8-sig",
        ),
        ("image\tcaption\tnegatives\nred.png\tRed, café\t['Blue', 'It\\'s green']", "utf-16"),
        (
            '[{"image": "red.png", "caption": "Red, cafe\\u0301",\n'
            '"negatives": ["Blue", "It\'s green"]}]',
            "utf-8-sig",
        ),
    ],
)
def test_a_table_of_negatives_as_people_save_it(tmp_path, text, encoding):
    (tmp_path / "table").write_bytes(text.encode(encoding))
    (item,) = read_set("own", BenchmarkFiles(str(tmp_path / "table"), None, ())).items
    assert item.captions == ("Red, café", "Blue", "It's green")


def test_a_list_of_negatives_is_never_run_as_code(tmp_path):
    code = f"[open({str(tmp_path / 'ran')!r}, 'w')]"
    path = write(tmp_path / "a.tsv", f"title\tfilepath\tneg_caption\nRed\tred.png\t{code}\n")
    with pytest.raises(UserError, match="line 2: 'neg_caption' is not a list"):
        read_set("validation", BenchmarkFiles(str(path), None, ()))
    assert not (tmp_path / "ran").exists()


def test_a_test_sets_image_is_kept_out_of_validation(tmp_path):
    store("aro", benchmark_files.aro(tmp_path / "a"), tmp_path)
    store("colorswap", benchmark_files.colorswap(tmp_path / "b"), tmp_path)
    table = benchmark_files.validation(tmp_path / "c")
    Image.fromarray(speckled("red", 1000)).resize((64, 64), 0).save(tmp_path / "c/val2014/red.png")
    barred = storing.read_thumbnails([tmp_path / "aro", tmp_path / "colorswap"])
    stored = store("validation", table, tmp_path, barred=barred)
    assert [item.captions[0] for item in stored.items] == [BLUE]


def test_sparse_drawings_are_copies_only_of_themselves():
    pages = np.full((20, 200, 200, 3), 255, dtype=np.uint8)
    for number, page in enumerate(pages):
        page[5 + 10 * number, 50:100] = 0
    small = np.stack([thumbnail(Image.fromarray(page)) for page in pages])
    assert has_lookalike(small, small[::2]).tolist() == [True, False] * 10


def test_a_shrunken_copy_of_a_photo_is_found_and_no_other_photo_is():
    photos = [
        Image.open(p).convert("RGB") for p in sorted(shared("flickr8k-sample").rglob("*.jpg"))
    ]
    smaller = (p.resize((p.width // 4, p.height // 4)) for p in photos[::2])
    copies = [Image.open(io.BytesIO(image_bytes(image, "JPEG", quality=60))) for image in smaller]
    found = has_lookalike(*(np.stack(list(map(thumbnail, images))) for images in (photos, copies)))
    assert found.tolist() == [True, False] * 20


@pytest.mark.parametrize("title", ["sep=;", "My negatives\n\nexported today;"])
def test_a_title_above_a_table_of_negatives_does_no_harm(tmp_path, title):
    (path := tmp_path / "own.csv").write_text(f"{title}\nimage;caption;negatives\na.png;yes;no\n")
    assert [item.captions for item in read_negatives(path, "all")] == [("yes", "no")]


def test_negclips_names_are_found_in_coco_2017(tmp_path):
    (tmp_path / "coco/train2017").mkdir(parents=True)
    Image.fromarray(speckled("red", 0)).save(tmp_path / "coco/train2017/000000184613.jpg")
    row = "0\tA cup.\tcoco/val2014/COCO_val2014_000000184613.jpg\t['A mug .']\t[1]\n"
    (tmp_path / "valid.tsv").write_text("\ttitle\tfilepath\tneg_caption\tneg_image\n" + row)
    stored = store("validation", tmp_path / "valid.tsv", tmp_path, images=tmp_path / "coco")
    assert stored.captions() == ["A cup.", "A mug ."]


def test_fg_ovd_has_a_fixed_number_of_negatives(tmp_path):
    contents = read_set("fg_ovd", BenchmarkFiles(str(WRITERS["fg_ovd"](tmp_path)), None, ()))
    for count, items, captions in [(1, 10, 2), (2, 5, 3), (5, 1, 3)]:
        kept = with_fixed_negatives(contents, count).items
        assert [item.captions for item in kept][-1] == contents.items[-1].captions[:captions]
        assert [len(item.captions) for item in kept] == [captions] * items
