"""Finds what the params name: the captioned images, and each benchmark's items and images."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from random import Random

from vlrepro.data.rows import Rejected, Source
from vlrepro.data.settings import SCENES
from vlrepro.data.sources.paths import Finder
from vlrepro.data.sources.recognise import open_source
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say, suggest
from vlrepro.families.captioner.benchmarks.formats import (
    FG_OVD_DIFFICULTIES,
    READERS,
    Contents,
    Item,
    Locate,
    Picture,
    find_parts,
    read_negatives,
    vl_checklist_items,
)
from vlrepro.families.captioner.scenes import false_claims, make_scene, read_scenes, scene_file
from vlrepro.families.captioner.settings import BenchmarkFiles, Params
from vlrepro.io.links import hashable_folder, require_outside_outputs

# COCO 2017 has the same images, named by their numbers alone.
_COCO_2014 = re.compile(r"COCO_(?:train|val)2014_(\d{12}\.jpg)$")


def open_data(params: Params) -> Source:
    """Open `data.source`: this family's generated scenes, or what the common reader takes."""
    if params.data.source == SCENES:
        return read_scenes(params.scenes, params.data.split_seed)
    return open_source(params.data)


def benchmark_links(params: Params) -> dict[str, Path | None]:
    """Find each benchmark's files and images, so that DVC sees when they change."""
    targets: dict[str, Path | None] = {}
    for name, files in params.benchmarks.sets.items():
        path, images = files.local("path", name), files.local("images", name)
        for key, place in {"path": path, "images": images}.items():
            if place:
                written = f"params.yaml: benchmarks.{name}.{key} is {place}"
                require_outside_outputs(place.resolve(), written)
        if path and path.is_file() and not images:
            images = hashable_folder(_images_folder(name, files), str(path))
        targets |= {name: path, f"{name}_images": images}
    return {name: path.resolve() if path else None for name, path in targets.items()}


def _images_folder(name: str, files: BenchmarkFiles) -> Path:
    """Return the smallest folder that holds all of a set's images that can be found."""
    items, locate = read_set(name, files).items, locator(name, files)
    pictures = {replace(picture, box=None) for item in items for picture in item.pictures}
    folders = {path.parent.resolve() for path in map(locate, pictures) if isinstance(path, Path)}
    if not folders:
        raise UserError(
            f"{items[0].place}: {items[0].pictures[0].name[:200]!r} was not found, nor was any "
            f"other image. Name the images' folder in benchmarks.{name}.images."
        )
    return Path(os.path.commonpath(list(folders)))


def read_set(name: str, files: BenchmarkFiles) -> Contents:
    """Read the items of `benchmarks.NAME`: a published benchmark, or a table of false captions."""
    key, path = f"params.yaml: benchmarks.{name}", files.local("path", name)
    assert path is not None
    written = f"{key}.path is {files.path}"
    if name in READERS:
        found = find_parts(name, path, written)
    elif path.is_file():
        found = {"all": path}
    else:
        raise UserError(f"{written}, which is a folder. Name the table of captions in it.")
    parts = _select_parts(found, files.only, key)
    read = READERS.get(name, read_negatives)
    items = [item for part, file in parts.items() for item in read(file, part)]
    if not items:
        raise UserError(f"{written}, which holds no items. Download it again, or write null.")
    if name == "vl_checklist":
        parts = {part: vl_checklist_items(index) for part, index in parts.items()}
    return Contents(items, parts, left_out=sorted(found.keys() - parts))


def _select_parts(parts: dict[str, Path], only: tuple[str, ...], key: str) -> dict[str, Path]:
    """Keep the parts whose names start with one of `only`, or all if that is empty."""
    if not only:
        return parts
    for start in only:
        if not any(part.startswith(start.lower()) for part in parts):
            raise UserError(
                f"{key}.only names {start!r}, but no part starts so. {suggest(start, parts)}"
            )
    starts = tuple(start.lower() for start in only)
    return {part: file for part, file in parts.items() if part.startswith(starts)}


def with_fixed_negatives(contents: Contents, count: int) -> Contents:
    """Keep the first `count` false captions, and no item that has fewer, as FG-OVD's code does."""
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
    """Return a function that finds a picture's file, in `images` or else beside the benchmark."""
    top = files.local("images", name) or files.local("path", name) or Path()
    if top.is_file():
        top = top.parent
    finder = Finder(top, top)

    def locate(picture: Picture) -> Path | Rejected:
        if picture.folder:
            found = finder.find(f"{picture.folder}/{picture.name}", None)
            if isinstance(found, Path):
                return found
        found = finder.find(picture.name, None)
        if not isinstance(found, Path) and (coco := _COCO_2014.search(picture.name)):
            return finder.find(coco[1], None)
        return found

    return locate


def scene_contents(params: Params, split: str) -> Contents:
    """Make a benchmark of a split's generated scenes, with SugarCrepe's kinds of false caption."""
    return Contents(list(_scene_items(params, split)), files={})


def _scene_items(params: Params, split: str) -> Iterator[Item]:
    seed = params.data.split_seed
    for number in range(params.scenes.counts[split]):
        scene, (claim, *_) = make_scene(params.scenes, seed, split, number)
        name = f"{split} scene {number}"
        group = "unseen" if claim.novelty else "seen"
        picture = Picture(name, generate=partial(scene_file, scene))
        rng = Random(derive_seed("negatives", seed, split, number))
        for part, false in false_claims(scene, claim, rng).items():
            yield Item(name, part, (picture,), (str(claim), str(false)), group)
