"""From params to each named set's items, and to the files that show their pictures."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from vlrepro.data.rows import Rejected
from vlrepro.data.sources.paths import Finder
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say, suggest
from vlrepro.families.captioner.benchmarks.items import Contents, Item, Picture
from vlrepro.families.captioner.benchmarks.negatives import read_negatives
from vlrepro.families.captioner.benchmarks.published import (
    FG_OVD_DIFFICULTIES,
    READERS,
    find_parts,
    vl_checklist_items,
)
from vlrepro.families.captioner.scenes import false_claims, make_scene, scene_file
from vlrepro.families.captioner.settings import BenchmarkFiles, Params

Locate = Callable[[Picture], Path | Rejected]
_COCO_2014 = re.compile(r"COCO_(?:train|val)2014_(\d{12}\.jpg)$")  # 2017 has the same, by number


def _scene_items(params: Params, split: str) -> Iterator[Item]:
    seed = params.data.split_seed
    for number in range(params.scenes.counts[split]):
        scene, (claim, *_) = make_scene(params.scenes, seed, split, number)
        name, group = f"{split} scene {number}", "unseen" if claim.novelty else "seen"
        picture = Picture(name, draw=partial(scene_file, scene))
        rng = Random(derive_seed("negatives", seed, split, number))
        for part, false in false_claims(scene, claim, rng).items():
            yield Item(name, part, (picture,), (str(claim), str(false)), group)


def scene_contents(params: Params, split: str) -> Contents:
    return Contents(list(_scene_items(params, split)), {})


def _wanted(parts: dict[str, Path], only: tuple[str, ...], key: str) -> dict[str, Path]:
    for start in only:
        if not any(part.startswith(start.lower()) for part in parts):
            raise UserError(
                f"{key}.only names {start!r}, but no part starts so. {suggest(start, parts)}"
            )
    starts = tuple(start.lower() for start in only) or ("",)
    return {part: file for part, file in parts.items() if part.startswith(starts)}


def read_set(name: str, files: BenchmarkFiles) -> Contents:
    key, path = f"params.yaml: benchmarks.{name}", files.local("path", name)
    assert path is not None
    written = f"{key}.path is {files.path}"
    if name in READERS:
        there = find_parts(name, path, written)
    elif path.is_file():
        there = {"all": path}
    else:
        raise UserError(f"{written}, which is a folder. Name the table of captions in it.")
    parts = _wanted(there, files.only, key)
    read = READERS.get(name, read_negatives)
    items = [item for part, file in parts.items() for item in read(file, part)]
    if not items:
        raise UserError(f"{written}, which holds no items. Download it again, or write null.")
    if name == "vl_checklist":
        parts = {part: vl_checklist_items(index) for part, index in parts.items()}
    return Contents(items, parts, sorted(there.keys() - parts))


def with_fixed_negatives(contents: Contents, count: int) -> Contents:
    """As FG-OVD's own code: the first so many, and no item that has fewer."""
    items = []
    for item in contents.items:
        wanted = count if item.part in FG_OVD_DIFFICULTIES.values() else min(count, 2)
        if len(item.captions) > wanted:
            items.append(replace(item, captions=item.captions[: wanted + 1]))
    if not items:
        raise UserError(
            f"params.yaml: benchmarks.fg_ovd_negatives is {count}, but no item has so many. "
            "Lower it, or write null."
        )
    if dropped := len(contents.items) - len(items):
        say(f"fg_ovd: {dropped} items have too few false captions, and are left out.")
    return replace(contents, items=items)


def locator(name: str, files: BenchmarkFiles) -> Locate:
    """Searches `images`, or else where the benchmark's own files are."""
    top = files.local("images", name) or files.local("path", name) or Path()
    top = top.parent if top.is_file() else top
    finder = Finder(top, top)

    def locate(picture: Picture) -> Path | Rejected:
        found = finder.find(f"{picture.folder}/{picture.name}", None) if picture.folder else None
        found = found if isinstance(found, Path) else finder.find(picture.name, None)
        if not isinstance(found, Path) and (old := _COCO_2014.search(picture.name)):
            return finder.find(old[1], None)
        return found

    return locate


def images_folder(name: str, files: BenchmarkFiles) -> Path:
    """The smallest folder with all of a set's images that are there."""
    items, locate = read_set(name, files).items, locator(name, files)
    found = map(locate, {replace(p, box=None) for item in items for p in item.pictures})
    if not (folders := {path.parent.resolve() for path in found if isinstance(path, Path)}):
        raise UserError(
            f"{items[0].place}: {items[0].pictures[0].name[:200]!r} was not found, nor was any "
            f"other image. Name the images' folder in benchmarks.{name}.images."
        )
    return Path(os.path.commonpath(list(folders)))
