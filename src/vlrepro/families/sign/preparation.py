"""Checks every clip, fills its gaps, and streams it into `data/prepared`."""

import hashlib
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.data.settings import SPLITS
from vlrepro.data.shards import RaggedWriter
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.clips import ClipFormat, looks_like_depth, typical_confidence
from vlrepro.families.sign.prepared import Row
from vlrepro.families.sign.settings import DataSettings
from vlrepro.families.sign.skeletons import MEDIAPIPE, Skeleton, find_skeleton, kinect_in
from vlrepro.families.sign.sources import SQUARE, Entry, Source
from vlrepro.families.sign.splits import splits_of
from vlrepro.io.files import json_lines, seal, write_text
from vlrepro.io.layout import PREPARED
from vlrepro.io.progress import Progress

_CLIPS_TO_LOOK_AT, _NAMED = 20, 10
REJECTED = "rejected.jsonl"


def _skeleton(array: np.ndarray, name: str, is_depth: bool) -> Skeleton:
    if name == "auto" and is_depth and array.shape[1] in (20, 25):
        name = kinect_in(array[..., :3])
    return find_skeleton(name, array.shape[1])


def _format(first: Sequence[Entry], data: DataSettings) -> ClipFormat:
    arrays, third = [entry.load() for entry in first], data.third_channel
    counts = [array.shape[2] for array in arrays]
    channels = 4 if counts[0] == 4 else min(max(counts), 3)
    is_depth = channels == 4 or looks_like_depth(*arrays)
    skeleton = _skeleton(arrays[0], data.skeleton, is_depth and third in ("auto", "depth"))
    if third == "auto" and channels > 2:
        # MediaPipe guesses depth, from another origin for each part of the body.
        is_poor = skeleton.name == MEDIAPIPE or (is_depth and 2 in counts)
        third = "ignore" if is_poor else "depth" if is_depth else "confidence"
    if (third, channels) in (("depth", 2), ("confidence", 4)):
        raise UserError(
            f"params.yaml: data.third_channel is {third}, but {first[0].place} has {channels} "
            "channels. Four are x, y, depth and confidence. Write auto."
        )
    is_given = channels == 4 or third == "confidence"
    confidence = (
        round(typical_confidence(a for a in arrays if a.shape[2] <= channels), 3)
        if is_given
        else 0.0
    )
    is_video = first[0].has_square_pixels
    form = ClipFormat(
        skeleton, confidence, data.min_confidence, third == "depth", channels == 4, is_video
    )
    said = "the third channel is taken for depth" if form.has_depth else "only x and y are used"
    if confidence and channels == 4:
        said += f", and the fourth channel is confidence, of about {confidence}"
    elif confidence:
        said = f"the third channel is taken for confidence, of about {confidence}"
        said += " (if it is depth, set data.third_channel to depth)" * (confidence > 1.1)
    say(f"The skeleton is {skeleton.name}, with {skeleton.joints} joints; {said}.")
    return form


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
            if entry.has_square_pixels != form.is_from_video:
                raise UserError(
                    f"{entry.place}: the source has both videos and arrays, whose units may "
                    "differ. Give one kind. Or, if an array's x and y are both in the picture's "
                    f'heights, write "{SQUARE}": true in its row.'
                )
            writer.append(clip := form.whole(array := entry.load(), entry.place))
            unlike += [entry.row.name] * bool(form.doubt(array))
            missing, points = missing + int((clip[..., -1] == 0).sum()), points + clip[..., -1].size
            digest = hashlib.sha256(clip.tobytes()).digest()
            if not clip[..., -1].any():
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
    rejected: list[dict[str, str]] = []

    def is_usable(entry: Entry) -> bool:
        try:
            return not entry.is_video or bool(len(entry.load()))
        except Rejected as reason:
            rejected.append({"name": entry.row.name, "reason": str(reason)})
            if len(rejected) <= _NAMED:
                say(f"Warning: {entry.place}: the video is rejected, since {reason}.")
            return False

    for split, entries in splits_of(source, data, is_usable):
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
    if rejected:
        write_text(folder / REJECTED, json_lines(rejected))
        say(f"Rejected videos: {len(rejected)}. {PREPARED / REJECTED} has each with its reason.")
    glosses = list(dict.fromkeys(chain(map(cased, source.published_glosses()), seen)))
    about = {"clip_format": form.described(), "credit": credit, "generated": bool(credit)}
    seal(folder, {**about, "splits": counts, "glosses": glosses})
    return counts
