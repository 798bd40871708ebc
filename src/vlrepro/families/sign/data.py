"""The data stages of both variants, and the export of what they prepare."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.generated import GENERATED, generated_credit, generated_folder
from vlrepro.data.rows import Rejected
from vlrepro.data.settings import SPLITS, enough_share
from vlrepro.data.shards import RaggedWriter
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.clips import ClipFormat, looks_like_depth, typical_confidence, with_gaps
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import GENERATED_SIGNER, ClipSettings, SharedParams
from vlrepro.families.sign.signer import CREDIT, Sentences, write_signer
from vlrepro.families.sign.skeletons import MEDIAPIPE, find_skeleton, kinect_order
from vlrepro.families.sign.sources import (
    SQUARE_PIXELS,
    Entry,
    Source,
    generated_source,
    source_links,
    user_source,
)
from vlrepro.families.sign.splits import UsableClip, entries_in, split_clips
from vlrepro.families.sign.videos import extract_all
from vlrepro.io.files import json_lines, write_folder_manifest, write_text
from vlrepro.io.layout import PREPARED
from vlrepro.io.links import relink
from vlrepro.io.progress import in_batches
from vlrepro.io.provenance import work_folder

REJECTED = "rejected.jsonl"
_CLIPS_TO_LOOK_AT = 20  # to detect the format
_MAX_NAMED = 10  # in a message


def download(params: SharedParams, sentences: Sentences | None = None) -> None:
    """Fill `data/raw` with generated clips, or with videos' keypoints. Arrays stay where they are.

    The generated signer signs `sentences`, if they are given, and otherwise its own.
    """
    is_generated = params.data.source == GENERATED_SIGNER
    # An edit to a table does not rerun `link`, and may name clips in another folder.
    if arrays := source_links(params)["arrays"]:
        relink("arrays", arrays)
    with generated_folder(CREDIT if is_generated else None, "source", "arrays") as folder:
        if is_generated:
            write_signer(folder, params.signer, params.data.split_seed, sentences)
        elif source := user_source(params.data.source, params.data.encoding):
            videos = [entry.path for entry in source.clip_files() if entry.is_video and entry.path]
            if videos:
                extract_all(videos, work_folder() / "keypoints", folder)


def preprocess(params: SharedParams) -> dict[str, Any]:
    """Check and split the clips, and write them to `data/prepared` with their gaps filled."""
    source = user_source(params.data.source, params.data.encoding) or generated_source(GENERATED)
    counts = prepare(source, PREPARED, params.data, generated_credit())
    if any(each["rejected"] for each in counts.values()):
        say(f"{PREPARED / REJECTED} has each rejected clip with its reason.")
    sizes = ", ".join(f"{each['clips']} {split}" for split, each in counts.items())
    say(f"Clips: {sizes}.")
    return counts


def prepare(source: Source, folder: Path, data: ClipSettings, credit: str | None) -> dict[str, Any]:
    """Write the three splits, and return their counts. Only generated data has a `credit`."""

    def cased(gloss: str) -> str:
        return gloss.upper() if data.upper_case else gloss

    folder.mkdir(parents=True, exist_ok=True)
    entries = [e._replace(row=e.row._replace(gloss=cased(e.row.gloss))) for e in source]
    if unread := sorted({key for entry in entries for key in entry.unread_keys}):
        say(f"These keys of the rows are not read: {some_of(unread, _MAX_NAMED)}.")
    train = [entry for entry in entries if entry.split == "train"]
    if not train:
        raise UserError(f"{source.files['train']} holds no training clip. Add some.")
    form = _detect_format(train, data)
    say(_describe_format(form))

    clips, rejected = _screen(entries, form)
    if rejected:
        _report_rejected(rejected, folder / REJECTED)
    if problem := too_many_rejected(len(rejected), len(entries), data.max_rejected_share):
        raise UserError(f"{problem} {folder / REJECTED} has each with its reason.")

    held = split_clips(clips, data, source.is_by_sign)
    for note in held.notes():
        say(note)
    kept = {
        split: _limited(entries_in(split, clips, held), data.limit, source.is_by_sign)
        for split in SPLITS
    }
    if not kept["train"]:
        raise UserError(
            f"Every clip of {source.files['train']} is also held out, so none is left to train on. "
            "Give the held-out splits clips of their own, or remove those splits."
        )

    lost = Counter(entry.split for entry, _ in rejected)
    counts = {
        split: _write_split(folder, split, kept[split], form) | {"rejected": lost[split]}
        for split in SPLITS
    }
    seen = sorted({name for entry in kept["train"] for name in entry.row.gloss.split()})
    published = [cased(gloss) for gloss in source.published_glosses()]
    manifest = {
        "clip_format": form.to_dict(),
        "credit": credit,
        "generated": bool(credit),
        "splits": counts,
        "glosses": list(dict.fromkeys([*published, *seen])),
        "tallies": {"rejected": [len(rejected), len(entries)], **held.tallies},
    }
    write_folder_manifest(folder, manifest)
    return counts


def _detect_format(train: Sequence[Entry], data: ClipSettings) -> ClipFormat:
    """Work out the skeleton and the channels from the first training clips."""
    loaded = list(islice(_loadable(train), _CLIPS_TO_LOOK_AT))
    if not loaded:
        try:
            train[0].load()
        except Rejected as reason:
            raise _none_usable(train[0], str(reason)) from None
    first, _ = loaded[0]
    arrays = [array for _, array in loaded]
    channel_counts = [array.shape[2] for array in arrays]
    channels = 4 if channel_counts[0] == 4 else min(max(channel_counts), 3)
    is_depth = channels == 4 or looks_like_depth(*arrays)

    name, joints, third = data.skeleton, arrays[0].shape[1], data.third_channel
    may_be_kinect = is_depth and third in ("auto", "depth") and joints in (20, 25)
    if name == "auto" and may_be_kinect:
        skeleton = find_skeleton(kinect_order(arrays[0][..., :3]), joints)
    else:
        skeleton = find_skeleton(name, joints)

    if third == "auto" and channels > 2:
        # MediaPipe guesses depth, from another origin for each part of the body.
        if skeleton.name == MEDIAPIPE or (is_depth and 2 in channel_counts):
            third = "ignore"
        else:
            third = "depth" if is_depth else "confidence"
    if (third, channels) in (("depth", 2), ("confidence", 4)):
        raise UserError(
            f"params.yaml: data.third_channel is {third}, but {first.place} has {channels} "
            "channels. Four are x, y, depth and confidence. Write auto."
        )
    confidence = 0.0
    if channels == 4 or third == "confidence":
        confidence = round(typical_confidence(a for a in arrays if a.shape[2] <= channels), 3)
    return ClipFormat(
        skeleton,
        confidence,
        data.min_confidence,
        has_depth=third == "depth",
        has_four_channels=channels == 4,
        is_from_video=first.has_square_pixels,
    )


def _loadable(entries: Sequence[Entry]) -> Iterator[tuple[Entry, np.ndarray]]:
    for entry in entries:
        with suppress(Rejected):
            yield entry, entry.load()


def _describe_format(form: ClipFormat) -> str:
    channels = "the third channel is taken for depth" if form.has_depth else "only x and y are used"
    if form.confidence and form.has_four_channels:
        channels += f", and the fourth channel is confidence, of about {form.confidence}"
    elif form.confidence:
        channels = f"the third channel is taken for confidence, of about {form.confidence}"
        if form.confidence > 1.1:
            channels += " (if it is depth, set data.third_channel to depth)"
    return f"The skeleton is {form.skeleton.name}, with {form.skeleton.joints} joints; {channels}."


def _screen(
    entries: Sequence[Entry], form: ClipFormat
) -> tuple[list[UsableClip], list[tuple[Entry, str]]]:
    """Return the usable clips, and the rejected entries with their reasons."""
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


def _usable_clip(entry: Entry, form: ClipFormat) -> UsableClip:
    """Check an entry. Raise `Rejected` if it would teach or test something other than its label."""
    array = entry.load()
    if entry.has_square_pixels != form.is_from_video:
        raise UserError(
            f"{entry.place}: the source has both videos and arrays, whose units may differ. Give "
            "one kind. Or, if an array's x and y are both in the picture's heights, write "
            f'"{SQUARE_PIXELS}": true in its row.'
        )
    clip = form.complete(array, entry.place)
    if fault := form.fault(array, clip):
        raise Rejected(f"it {fault}")
    if not entry.row.gloss:
        raise Rejected("its gloss is empty")
    return UsableClip.of(entry, clip, form.skeleton)


def _none_usable(entry: Entry, reason: str) -> UserError:
    return UserError(
        f"{entry.place} is rejected, since {reason}, and no other {entry.split} clip can be used "
        "either. Correct them, or check data.third_channel and data.min_confidence."
    )


def _report_rejected(rejected: Sequence[tuple[Entry, str]], path: Path) -> None:
    for entry, reason in rejected[:_MAX_NAMED]:
        say(f"{entry.place} is rejected, since {reason}.")
    rows = ({"name": e.row.name, "split": e.split, "reason": reason} for e, reason in rejected)
    write_text(path, json_lines(rows))


def too_many_rejected(rejected: int, total: int, max_share: float) -> str | None:
    """Return a message if the share of rejected clips must stop the run."""
    if rejected / total <= max_share:
        return None
    return (
        f"{rejected} of the {total} clips are rejected, and data.max_rejected_share allows "
        f"{max_share:g} of them. Correct or remove those clips. To go on without them, set that "
        f"share to {enough_share(rejected, total)}."
    )


def _limited(entries: list[Entry], limit: int | None, is_by_sign: bool) -> list[Entry]:
    """Apply `data.limit`. Folders list one sign after another, so there each takes its turn."""
    if limit and is_by_sign:
        turns: defaultdict[str, Iterator[int]] = defaultdict(count)
        entries = sorted(entries, key=lambda entry: next(turns[entry.row.gloss]))
    return entries[:limit]


def _write_split(
    folder: Path, split: str, entries: Sequence[Entry], form: ClipFormat
) -> dict[str, Any]:
    """Write a split with one clip in memory at a time, and return its counts."""
    writer = RaggedWriter(folder, f"{split}-clips")
    missing = points = 0
    for (entry,) in in_batches(entries, 1, f"Preparing {split} clips"):
        clip = form.complete(entry.load(), entry.place)
        writer.append(clip)
        missing += int((clip[..., -1] == 0).sum())
        points += clip[..., -1].size
    writer.close()
    write_text(folder / f"{split}.jsonl", json_lines(entry.row._asdict() for entry in entries))
    texts = sum(entry.row.text is not None for entry in entries)
    return {"clips": len(entries), "texts": texts, "missing_share": missing / max(points, 1)}


def export(prepared: Path, out: Path) -> None:
    """Write the prepared clips as arrays and tables, which `data.source` can read back."""
    for split in [ClipSplit(prepared, name) for name in SPLITS]:
        if not split:
            continue
        (out / split.name).mkdir(parents=True)
        rows = []
        for (number,) in in_batches(range(len(split)), 1, f"Writing {split.name}"):
            name = f"{split.name}/{number:07d}.npy"
            np.save(out / name, with_gaps(split.clips[number], split.form))
            labels = split.rows[number]._asdict()
            row = {"keypoints": name, **{k: v for k, v in labels.items() if v is not None}}
            if split.form.is_from_video:
                row[SQUARE_PIXELS] = True
            rows.append(row)
        write_text(out / f"{split.name}.jsonl", json_lines(rows))
