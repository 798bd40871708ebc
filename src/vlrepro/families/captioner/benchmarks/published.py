"""The published benchmarks, read from their own files."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from vlrepro.config.params import parse_yaml
from vlrepro.data.sources.paths import walk
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.items import (
    Item,
    Picture,
    box_of,
    caption,
    captions_of,
    malformed,
    picture_of,
    read_document,
    value_of,
)
from vlrepro.io.textfiles import read_text

SUGARCREPE = {
    "add": ("add_att", "add_obj"),
    "replace": ("replace_att", "replace_obj", "replace_rel"),
    "swap": ("swap_att", "swap_obj"),
}
FG_OVD_DIFFICULTIES = {
    "1_attributes": "hard",
    "2_attributes": "medium",
    "3_attributes": "easy",
    "shuffle_negatives": "trivial",
}
VL_CHECKLIST_KINDS = ("attribute", "object", "relation")
# For each benchmark, its parts by their files' names.
PARTS = {
    "sugarcrepe": {part: part for parts in SUGARCREPE.values() for part in parts},
    "aro": {f"visual_genome_{part}": part for part in ("relation", "attribution")},
    "colorswap": {"test": "test"},
    "fg_ovd": FG_OVD_DIFFICULTIES
    | {part: part for part in ("color", "material", "pattern", "transparency")},
}
Reader = Callable[[Path, str], Iterator[Item]]


def _listed(path: Path, example: str) -> Iterator[tuple[str, Any]]:
    for number, record in enumerate(read_document(path, list, example), start=1):
        yield f"{path}, item {number}", record


def _sugarcrepe(path: Path, part: str) -> Iterator[Item]:
    example = '{"0": {"filename": ..., "caption": ..., "negative_caption": ...}}'
    for key, record in read_document(path, dict, example).items():
        place = f"{path}, item {key!r}"
        captions = captions_of(record, place, "caption", "negative_caption")
        yield Item(place, part, (picture_of(record, "filename", place),), captions)


def _aro(path: Path, part: str) -> Iterator[Item]:
    for place, record in _listed(path, '[{"image_path": ..., "true_caption": ..., ...}]'):
        box = box_of(
            [value_of(record, f"bbox_{side}", int | float, place) for side in "xywh"], place
        )
        if part == "relation":
            (group,) = captions_of(record, place, "relation_name")
        else:
            pair = value_of(record, "attributes", list, place)
            if len(pair) != 2:
                raise malformed(place, "'attributes' is not a pair")
            group = "_".join(caption(word, "an attribute", place) for word in pair)
        captions = captions_of(record, place, "true_caption", "false_caption")
        yield Item(place, part, (picture_of(record, "image_path", place, box),), captions, group)


def _colorswap(path: Path, part: str) -> Iterator[Item]:
    for place, record in _listed(path, '[{"image_1": ..., "caption_1": ..., ...}]'):
        pictures = tuple(picture_of(record, key, place) for key in ("image_1", "image_2"))
        yield Item(place, part, pictures, captions_of(record, place, "caption_1", "caption_2"))


def _by_id(document: Any, key: str, path: Path) -> dict[Any, Any]:
    records = enumerate(value_of(document, key, list, str(path)), start=1)
    return {value_of(r, "id", int | str, f"{path}, entry {n} of {key}"): r for n, r in records}


def _fg_ovd(path: Path, part: str) -> Iterator[Item]:
    document = read_document(path, dict, "COCO's, with images, annotations and categories")
    tables = {key: _by_id(document, key, path) for key in ("images", "categories")}

    def entry(key: str, wanted: Any, place: str) -> Any:
        if not isinstance(wanted, int | str) or wanted not in tables[key]:
            raise malformed(place, f"no entry of {key!r} has the id {str(wanted)[:60]}")
        return tables[key][wanted]

    for number, record in enumerate(value_of(document, "annotations", list, str(path)), start=1):
        place = f"{path}, annotation {number}"
        box = box_of(value_of(record, "bbox", list, place), place)
        if not (false := value_of(record, "neg_category_ids", list, place)):
            raise malformed(place, "'neg_category_ids' is empty")
        ids = [value_of(record, "category_id", int | str, place), *false]
        captions = [captions_of(entry("categories", n, place), place, "name")[0] for n in ids]
        image = entry("images", value_of(record, "image_id", int | str, place), place)
        yield Item(place, part, (picture_of(image, "file_name", place, box),), tuple(captions))


def _vl_checklist_index(path: Path) -> Mapping[str, str]:
    index = parse_yaml(read_text(path), str(path))
    return {key: value_of(index, key, str, str(path)) for key in ("ANNO_PATH", "IMG_ROOT")}


def vl_checklist_items(index: Path) -> Path:
    """The JSON file that an index names, relative to the checkout."""
    name = _vl_checklist_index(index)["ANNO_PATH"]
    for folder in index.parents:
        if (folder / name).is_file():
            return folder / name
    raise UserError(
        f"{index}: ANNO_PATH is {name}, which is no file. Download it, or correct that."
    )


def _vl_checklist(index: Path, part: str) -> Iterator[Item]:
    folder = _vl_checklist_index(index)["IMG_ROOT"]
    for place, record in _listed(vl_checklist_items(index), '[["7.jpg", {"POS": [], "NEG": []}]]'):
        if not (isinstance(record, list) and len(record) == 2):
            raise malformed(place, "this is not a pair of an image and its captions")
        texts = {key: value_of(record[1], key, list, place) or [""] for key in ("POS", "NEG")}
        captions = tuple(caption(options[0], repr(key), place) for key, options in texts.items())
        picture: Picture = picture_of({"image": record[0]}, "image", place)
        yield Item(place, part, (replace(picture, folder=folder),), captions)


READERS: dict[str, Reader] = {
    "sugarcrepe": _sugarcrepe,
    "aro": _aro,
    "vl_checklist": _vl_checklist,
    "colorswap": _colorswap,
    "fg_ovd": _fg_ovd,
}


def _vl_checklist_parts(folder: Path, written: str) -> dict[str, Path]:
    corpus = folder / "corpus" / "v1"
    indexes = [path for path in walk(corpus) if path.suffix == ".yaml"] if corpus.is_dir() else []
    parts = {path.relative_to(corpus).with_suffix("").as_posix().lower(): path for path in indexes}
    parts = {name: path for name, path in parts.items() if name.split("/")[0] in VL_CHECKLIST_KINDS}
    if not parts:
        raise UserError(
            f"{written}, which has no index such as corpus/v1/Attribute/color/vg.yaml. "
            "Name the top folder of VL-CheckList's repository."
        )
    return parts


def find_parts(benchmark: str, path: Path, written: str) -> dict[str, Path]:
    """Those that are there. `written` says where the user named `path`."""
    if benchmark == "vl_checklist":
        return _vl_checklist_parts(path, written)
    names = {f"{stem}.json": part for stem, part in PARTS[benchmark].items()}
    folders: dict[Path, dict[str, Path]] = defaultdict(dict)
    files = [path] if path.is_file() else sorted([*path.glob("*.json"), *path.glob("*/*.json")])
    for file in files:
        if part := names.get(file.name.lower()):
            folders[file.parent][part] = file
    if not folders:
        raise UserError(f"{written}, which is or holds none of these files: {', '.join(names)}.")
    usual = [folder for folder in (path, path / "data", path / "benchmarks") if folder in folders]
    # The repositories also hold drafts and validation sets under the same names.
    if not usual and len(folders) > 1:
        listed = ", ".join(folder.name for folder in folders)
        raise UserError(f"{written}, where several folders hold such files: {listed}. Name one.")
    found = folders[usual[0] if usual else next(iter(folders))]
    return {part: found[part] for part in names.values() if part in found}
