"""Checks every clip, fills its gaps, and streams it into `data/prepared`."""

import hashlib
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedWriter
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.clips import ClipFormat, looks_like_depth, typical_confidence
from vlrepro.families.sign.prepared import Row
from vlrepro.families.sign.settings import DataSettings
from vlrepro.families.sign.skeletons import MEDIAPIPE, find_skeleton
from vlrepro.families.sign.sources import Entry, Source
from vlrepro.io.files import json_lines, seal, write_text
from vlrepro.io.progress import Progress

_CLIPS_TO_LOOK_AT = 20


def _format(first: Sequence[Entry], data: DataSettings) -> ClipFormat:
    arrays = [entry.load() for entry in first]
    skeleton = find_skeleton(data.skeleton, arrays[0].shape[1])
    is_depth = skeleton.name == MEDIAPIPE or looks_like_depth(*arrays)
    is_used = data.third_channel == "confidence" or (data.third_channel == "auto" and not is_depth)
    confidence = round(typical_confidence(arrays), 3) if is_used else 0.0
    third = "only x and y are used"
    if confidence:
        third = f"the third channel is taken for confidence, of about {confidence}"
        third += " (if it is depth, set data.third_channel to ignore)" * (confidence > 1.1)
    say(f"The skeleton is {skeleton.name}, with {skeleton.joints} joints; {third}.")
    return ClipFormat(skeleton, confidence, data.min_confidence)


def _carved(train: Sequence[Entry], data: DataSettings) -> set[str]:
    """The names that go to validation. A hash decides, so new clips never move old ones."""
    draws = {e.row.name: derive_seed("valid", data.split_seed, e.row.name) / 2**63 for e in train}
    names = {name for name, draw in draws.items() if draw < data.valid_share}
    if data.valid_share and len(draws) > 1:  # a small set keeps a clip on either side
        order = sorted(draws, key=draws.__getitem__)
        names = (names | {order[0]}) - {order[-1]}
    return names if len(draws) > 1 else set()


def _splits(source: Source, data: DataSettings) -> Iterator[tuple[str, list[Entry]]]:
    """In turn, since a pickle must be held whole."""
    train = list(source.entries("train"))
    if not train:
        raise UserError(f"{source.files['train']} holds no clip. Write one on each line.")
    valid = list(source.entries("valid"))
    if not valid and (names := _carved(train, data)):
        say(f"There is no validation split, so {len(names)} training clips are held out for it.")
        valid = [entry for entry in train if entry.row.name in names]
        train = [entry for entry in train if entry.row.name not in names]
    yield "train", train[: data.limit]
    del train
    yield "valid", valid[: data.limit]
    yield "test", list(islice(source.entries("test"), data.limit))


def _warn(names: Sequence[str], split: str, what: str) -> None:
    if names:
        say(f"Warning: {len(names)} of the {split} clips {what}: {some_of(names)}.")


def _write_split(
    folder: Path, split: str, entries: Sequence[Entry], form: ClipFormat, trained_on: set[bytes]
) -> dict[str, Any]:
    """Adds each training clip's hash to `trained_on`."""
    writer, missing, points = RaggedWriter(folder, f"{split}-clips"), 0, 0
    blank, copies, unlike = [], [], []
    with Progress(f"Preparing {split} clips", len(entries)) as progress:
        for done, entry in enumerate(entries, start=1):
            writer.append(clip := form.whole(array := entry.load(), entry.place))
            unlike += [entry.row.name] * bool(form.doubt(array))
            missing, points = missing + int((clip[..., 2] == 0).sum()), points + clip[..., 2].size
            digest = hashlib.sha256(clip.tobytes()).digest()
            if not clip[..., 2].any():
                blank.append(entry.row.name)
            elif split == "train":
                trained_on.add(digest)
            elif digest in trained_on:
                copies.append(entry.row.name)
            progress.update(done)
    writer.close()
    if entries and len(blank) == len(entries):
        raise UserError(
            f"{entries[0].place}: no point is detected, nor in any other {split} clip. Check the "
            "arrays, data.third_channel and data.min_confidence."
        )
    _warn(blank, split, "have no detected point")
    _warn(unlike, split, "have another kind of third channel than the first")
    _warn(copies, split, "are also training clips, which flatters scores")
    _warn([entry.row.name for entry in entries if not entry.row.gloss], split, "have no gloss")
    texts = sum(entry.row.text is not None for entry in entries)
    return {"clips": len(entries), "texts": texts, "missing_share": missing / max(points, 1)}


def prepare(source: Source, folder: Path, data: DataSettings, credit: str | None) -> dict[str, Any]:
    """Returns each split's counts. Only generated data has a `credit`."""
    folder.mkdir(parents=True, exist_ok=True)

    def cased(gloss: str) -> str:
        return gloss.upper() if data.upper_case else gloss

    counts: dict[str, Any] = dict.fromkeys(SPLITS)
    trained_on: set[bytes] = set()
    for split, entries in _splits(source, data):
        rows: list[Row] = [entry.row._replace(gloss=cased(entry.row.gloss)) for entry in entries]
        if rows and not any(row.gloss for row in rows):
            raise UserError(
                f"{entries[0].place}: the gloss is empty, like all of the {split} split. Label the "
                "clips, or leave them out and give them to `vlrepro predict`."
            )
        if split == "train":
            form = _format(entries[:_CLIPS_TO_LOOK_AT], data)
            seen = sorted({name for row in rows for name in row.gloss.split()})
        counts[split] = _write_split(folder, split, entries, form, trained_on)
        write_text(folder / f"{split}.jsonl", json_lines(row._asdict() for row in rows))
    glosses = list(dict.fromkeys(chain(map(cased, source.published_glosses()), seen)))
    about = {"clip_format": form.described(), "credit": credit, "generated": bool(credit)}
    seal(folder, {**about, "splits": counts, "glosses": glosses})
    return counts
