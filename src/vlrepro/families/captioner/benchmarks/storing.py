"""Writes a set's items and their cropped pictures. Each image file is decoded once."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.images import decode, read_image_file
from vlrepro.data.lookalikes import SIDE, has_lookalike, thumbnail
from vlrepro.data.preparation import square_writer, stored_square
from vlrepro.data.rows import Rejected
from vlrepro.data.settings import DataSettings
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.gathering import Locate
from vlrepro.families.captioner.benchmarks.items import Box, Contents, Item, Picture, malformed
from vlrepro.families.captioner.benchmarks.stored import IMAGES, ITEMS, THUMBNAILS
from vlrepro.io.files import hash_file, json_lines, seal, write_text
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress
from vlrepro.io.redaction import redact
from vlrepro.io.textfiles import printable

NO_THUMBNAILS = np.zeros((0, SIDE * SIDE * 3), dtype=np.uint8)
_IN_A_BENCHMARK = "also in a benchmark"
_Uses = list[tuple[Picture, str]]  # of one file, each with the place of an item that shows it
_Cut = tuple[np.ndarray, list[np.ndarray]]  # a file's thumbnail, and a square for each use


def _inside(box: Box, size: tuple[int, int], place: str) -> Box:
    left, top, right, bottom = max(box[0], 0), max(box[1], 0), *map(min, box[2:], size)
    if left >= right or top >= bottom:
        raise malformed(
            place, f"the crop is empty, as its box lies outside the {size[0]} by {size[1]} image"
        )
    return left, top, right, bottom


def _cut(uses: _Uses, locate: Locate, data: DataSettings) -> _Cut | Rejected:
    first = uses[0][0]
    try:
        if first.draw:
            content = first.draw()
        elif isinstance(path := locate(first), Path):
            content = read_image_file(path)
        else:
            return path
        image = decode(content, data.background_rgb)
    except Rejected as reason:
        return reason
    crops = (image.crop(_inside(p.box, image.size, place)) if p.box else image for p, place in uses)
    return thumbnail(image), [stored_square(crop, data, data.background_rgb) for crop in crops]


def _uses(items: Sequence[Item]) -> list[_Uses]:
    by_file: dict[tuple[str, str], dict[Picture, str]] = defaultdict(dict)
    for item in items:
        for picture in item.pictures:
            by_file[picture.folder, picture.name].setdefault(picture, item.place)
    return [list(uses.items()) for uses in by_file.values()]


def _in_step(name: str, files: list[_Uses], cut: Callable[[_Uses], Any]) -> Iterator[Any]:
    if not files:
        return
    with Progress(f"Reading {name} images", len(files)) as progress:
        for done, outcome in enumerate(zip(files, ordered_map(cut, files), strict=True), 1):
            yield outcome
            progress.update(done)


def store_set(
    folder: Path,
    contents: Contents,
    locate: Locate,
    data: DataSettings,
    skip_missing: bool,
    barred: np.ndarray = NO_THUMBNAILS,
) -> Mapping[str, Any]:
    """Items whose images look like one of `barred` are skipped. Returns the set's counts."""
    folder.mkdir(parents=True, exist_ok=True)
    data = replace(data, storage="pixels" if data.storage == "pixels" else "png")
    writer = square_writer(folder, IMAGES, data.storage)
    rows: dict[bytes, int] = {}  # by content, so that equal pictures tie exactly
    found: dict[Picture, int | str] = {}  # its row, or why it has none
    thumbnails = [NO_THUMBNAILS]
    cut = partial(_cut, locate=locate, data=data)
    kept: list[_Uses] = []
    for uses, outcome in _in_step(folder.name, _uses(contents.items), cut):
        if isinstance(outcome, Rejected):
            if not skip_missing:
                raise _unusable(folder.name, uses[0], outcome)
            found |= {picture: str(outcome) for picture, _ in uses}
            continue
        thumbnails.append(outcome[0][None])
        kept.append(uses)
        for (picture, _), square in zip(uses, outcome[1], strict=True):
            if (digest := hashlib.sha256(square).digest()) not in rows:
                rows[digest] = len(rows)
                writer.append(square)
            found[picture] = rows[digest]
    writer.close()
    np.save(folder / THUMBNAILS, np.concatenate(thumbnails))
    for uses, is_barred in zip(
        kept, has_lookalike(np.concatenate(thumbnails), barred), strict=True
    ):
        found |= {picture: _IN_A_BENCHMARK for picture, _ in uses if is_barred}

    scored, skipped = [], []
    for item in contents.items:
        images = [found[picture] for picture in item.pictures]
        record = {"part": item.part, "name": redact(printable(item.pictures[0].name))}
        if reason := next((image for image in images if isinstance(image, str)), None):
            skipped.append({**record, "reason": reason})
        else:
            scored.append(
                {**record, "group": item.group, "images": images, "captions": item.captions}
            )
    if contents.items and not scored:
        raise UserError(
            f"None of the {len(skipped)} items of benchmarks.{folder.name} can be scored; the "
            f"first, {skipped[0]['name']!r}: {skipped[0]['reason']}. Check the set's images."
        )
    write_text(folder / ITEMS, json_lines(scored))
    write_text(folder / "skipped.jsonl", json_lines(skipped))
    counts = Counter(item.part for item in contents.items)
    parts: dict[str, dict[str, Any]] = {part: {"items": counts[part]} for part in sorted(counts)}
    for part, file in contents.files.items():
        parts[part] = {"items": counts[part], "sha256": hash_file(file)}
    unscored = sorted({*contents.left_out, *counts} - {item["part"] for item in scored})
    seal(folder, {"storage": data.storage, "parts": parts, "unscored": unscored})
    return {"items": len(contents.items), "scored": len(scored)}


def _unusable(name: str, use: tuple[Picture, str], reason: Rejected) -> UserError:
    picture, place = use
    return UserError(
        f"{place}: {picture.name[:200]!r} cannot be used: {reason}. Name the images' folder in "
        f"benchmarks.{name}.images, or set benchmarks.skip_missing_images to score the rest."
    )
