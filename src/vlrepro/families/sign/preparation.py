"""Checks every clip, fills its gaps, and streams it into `data/prepared`."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain, count, islice
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.data.settings import SPLITS, enough_share
from vlrepro.data.shards import RaggedWriter
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.clips import ClipFormat, looks_like_depth, typical_confidence
from vlrepro.families.sign.settings import ClipSettings
from vlrepro.families.sign.skeletons import MEDIAPIPE, Skeleton, find_skeleton, kinect_in
from vlrepro.families.sign.sources import SQUARE, Entry, Source
from vlrepro.families.sign.splits import Clip, entries_in, split_clips
from vlrepro.io.files import json_lines, seal, write_text
from vlrepro.io.progress import in_batches

_CLIPS_TO_LOOK_AT, _NAMED = 20, 10
REJECTED = "rejected.jsonl"


def _skeleton(array: np.ndarray, name: str, is_depth: bool) -> Skeleton:
    if name == "auto" and is_depth and array.shape[1] in (20, 25):
        name = kinect_in(array[..., :3])
    return find_skeleton(name, array.shape[1])


def _loadable(entries: Sequence[Entry]) -> Iterator[tuple[Entry, np.ndarray]]:
    for entry in entries:
        with suppress(Rejected):
            yield entry, entry.load()


def _format(train: Sequence[Entry], data: ClipSettings) -> ClipFormat:
    """Works out the skeleton and the channels from the first training clips."""
    if not (loaded := list(islice(_loadable(train), _CLIPS_TO_LOOK_AT))):
        try:
            train[0].load()
        except Rejected as reason:
            raise _none_usable(train[0], str(reason)) from None
    first, arrays, third = loaded[0][0], [array for _, array in loaded], data.third_channel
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
            f"params.yaml: data.third_channel is {third}, but {first.place} has {channels} "
            "channels. Four are x, y, depth and confidence. Write auto."
        )
    is_given = channels == 4 or third == "confidence"
    confidence = (
        round(typical_confidence(a for a in arrays if a.shape[2] <= channels), 3)
        if is_given
        else 0.0
    )
    is_video = first.has_square_pixels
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


def _none_usable(entry: Entry, reason: str) -> UserError:
    return UserError(
        f"{entry.place} is rejected, since {reason}, and no other {entry.split} clip can be used "
        "either. Correct them, or check data.third_channel and data.min_confidence."
    )


def _usable_clip(entry: Entry, form: ClipFormat) -> Clip:
    """Raises `Rejected` for a clip that would teach or test something other than its label."""
    array = entry.load()
    if entry.has_square_pixels != form.is_from_video:
        raise UserError(
            f"{entry.place}: the source has both videos and arrays, whose units may differ. Give "
            "one kind. Or, if an array's x and y are both in the picture's heights, write "
            f'"{SQUARE}": true in its row.'
        )
    whole = form.whole(array, entry.place)
    if fault := form.fault(array, whole):
        raise Rejected(f"it {fault}")
    if not entry.row.gloss:
        raise Rejected("its gloss is empty")
    return Clip.of(entry, whole, form.skeleton)


def _screen(
    entries: Sequence[Entry], form: ClipFormat
) -> tuple[list[Clip], list[tuple[Entry, str]]]:
    """Parts the usable clips from the rejected ones, each with its reason."""
    clips, rejected = [], []
    for (entry,) in in_batches(entries, 1, "Checking clips"):
        try:
            clips.append(_usable_clip(entry, form))
        except Rejected as error:
            rejected.append((entry, str(error)))
    usable_splits = {clip.entry.split for clip in clips}
    for entry, reason in rejected:
        if entry.split not in usable_splits:
            raise _none_usable(entry, reason)
    return clips, rejected


def too_many_rejected(rejected: int, total: int, most_share: float) -> str | None:
    """Says so, if the share of rejected clips must stop the run."""
    if rejected / total <= most_share:
        return None
    return (
        f"{rejected} of the {total} clips are rejected, and data.max_rejected_share allows "
        f"{most_share:g} of them. Correct or remove those clips. To go on without them, set that "
        f"share to {enough_share(rejected, total)}."
    )


def _list_rejected(rejected: Sequence[tuple[Entry, str]], path: Path) -> None:
    for entry, reason in rejected[:_NAMED]:
        say(f"{entry.place} is rejected, since {reason}.")
    rows = ({"name": e.row.name, "split": e.split, "reason": reason} for e, reason in rejected)
    write_text(path, json_lines(rows))


def _first(entries: list[Entry], limit: int | None, is_by_sign: bool) -> list[Entry]:
    """Applies `data.limit`. Folders list one sign after another, so there each takes its turn."""
    if limit and is_by_sign:
        turns: defaultdict[str, Iterator[int]] = defaultdict(count)
        entries = sorted(entries, key=lambda entry: next(turns[entry.row.gloss]))
    return entries[:limit]


def _write_split(
    folder: Path, split: str, entries: Sequence[Entry], form: ClipFormat
) -> dict[str, Any]:
    writer, missing, points = RaggedWriter(folder, f"{split}-clips"), 0, 0
    for (entry,) in in_batches(entries, 1, f"Preparing {split} clips"):
        writer.append(clip := form.whole(entry.load(), entry.place))
        missing, points = missing + int((clip[..., -1] == 0).sum()), points + clip[..., -1].size
    writer.close()
    write_text(folder / f"{split}.jsonl", json_lines(entry.row._asdict() for entry in entries))
    texts = sum(entry.row.text is not None for entry in entries)
    return {"clips": len(entries), "texts": texts, "missing_share": missing / max(points, 1)}


def prepare(source: Source, folder: Path, data: ClipSettings, credit: str | None) -> dict[str, Any]:
    """Writes the three splits, and returns their counts. Only generated data has a `credit`."""
    folder.mkdir(parents=True, exist_ok=True)

    def cased(gloss: str) -> str:
        return gloss.upper() if data.upper_case else gloss

    entries = [e._replace(row=e.row._replace(gloss=cased(e.row.gloss))) for e in source]
    if unread := sorted({key for entry in entries for key in entry.unread_keys}):
        say(f"These keys of the rows are not read: {some_of(unread, _NAMED)}.")
    if not (train := [entry for entry in entries if entry.split == "train"]):
        raise UserError(f"{source.files['train']} holds no training clip. Add some.")
    form = _format(train, data)
    clips, rejected = _screen(entries, form)
    if rejected:
        _list_rejected(rejected, folder / REJECTED)
    if problem := too_many_rejected(len(rejected), len(entries), data.max_rejected_share):
        raise UserError(f"{problem} {folder / REJECTED} has each with its reason.")

    held = split_clips(clips, data, source.is_by_sign)
    for note in held.notes():
        say(note)
    kept = {s: _first(entries_in(s, clips, held), data.limit, source.is_by_sign) for s in SPLITS}
    if not kept["train"]:
        raise UserError(
            f"Every clip of {source.files['train']} is also held out, so none is left to train on. "
            "Give the held-out splits clips of their own, or remove those splits."
        )
    lost = Counter(entry.split for entry, _ in rejected)
    counts = {s: _write_split(folder, s, kept[s], form) | {"rejected": lost[s]} for s in SPLITS}
    seen = sorted({name for entry in kept["train"] for name in entry.row.gloss.split()})
    glosses = list(dict.fromkeys(chain(map(cased, source.published_glosses()), seen)))
    about = {"clip_format": form.described(), "credit": credit, "generated": bool(credit)}
    tallies = {"rejected": [len(rejected), len(entries)], **held.tallies}
    seal(folder, {**about, "splits": counts, "glosses": glosses, "tallies": tallies})
    return counts
