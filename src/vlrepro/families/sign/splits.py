"""Holds out clips or signers, and finds the copies that must stay in one split."""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple, Self, assert_never

import numpy as np

from vlrepro.data.splits import HELD_OUT, HoldOut, Item, hold_out
from vlrepro.engine.randomness import derive_seed
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.sign.clips import interpolate
from vlrepro.families.sign.settings import ClipSettings, SplitBy
from vlrepro.families.sign.skeletons import Skeleton, joints_of
from vlrepro.families.sign.sources import Entry

_SAMPLED_FRAMES = 8
_COMPARED_AT_ONCE = 1024
# Distances between motions. A recompressed video's keypoints differ as much as two takes can, so
# such videos must also agree in length, gloss and signer.
_NEAR, _NEAR_IN_VIDEO = 0.04, 0.35
_NO_SIGNER = ""  # the key of the clips that stay in training, as their signer is unknown
_BY_CLIP = "set data.split_by to clip, and score on signers who also train"


class UsableClip(NamedTuple):
    """An entry that passed the checks, with what its copies are recognised by."""

    entry: Entry
    frames: int
    digest: bytes
    motion: np.ndarray  # of length 1 whatever the place, size and frame rate; 0 for a still clip

    @classmethod
    def of(cls, entry: Entry, clip: np.ndarray, skeleton: Skeleton) -> Self:
        times = (np.arange(_SAMPLED_FRAMES) + 0.5) / _SAMPLED_FRAMES * (len(clip) - 1)
        points = interpolate(clip[:, joints_of(skeleton.streams), :2], times).astype(np.float64)
        motion = (points - points.mean(0)).ravel()
        size = np.linalg.norm(motion)
        is_still = size <= 1e-6 * np.linalg.norm(points)
        motion = np.zeros_like(motion) if is_still else motion / size
        digest = hashlib.sha256(clip.tobytes()).digest()
        return cls(entry, len(clip), digest, motion.astype(np.float32))


def split_clips(clips: Sequence[UsableClip], data: ClipSettings, is_by_sign: bool) -> HoldOut:
    """Give each clip its split. A missing test split is held out first, and then validation."""

    def position(split: str, key: str) -> float:
        return np.inf if key == _NO_SIGNER else derive_seed(split, data.split_seed, key) / 2**63

    near, shares = _near_copies(clips), {"test": data.test_share, "valid": data.valid_share}
    own_splits = [clip.entry.split for clip in clips]
    items = _items(clips, own_splits, is_by_signer=False, is_isolated=False)
    held = hold_out(items, {}, position, near)
    for split in HELD_OUT:
        if split in held.splits or not shares[split]:
            continue
        pool = entries_in("train", clips, held)
        is_by_signer = _is_by_signer(pool, entries_in("test", clips, held), split, data.split_by)
        is_isolated = is_by_sign or all(len(entry.row.gloss.split()) == 1 for entry in pool)
        items = _items(clips, held.splits, is_by_signer, is_isolated)
        held = hold_out(items, {split: shares[split]}, position, near, never_empty=True)
        if taken := entries_in(split, clips, held):
            signers = sorted({str(entry.row.signer) for entry in taken})
            whose = f": those of {some_of(signers)}" if is_by_signer else ""
            say(f"There is no {split} split, so {len(taken)} clips are held out for it{whose}.")
        elif is_by_signer:
            raise UserError(
                f"No signer can be held out for {split}, since copies of clips are filed under "
                f"different signers, such as {_filed_twice(clips, near)}. Remove the copies, or "
                f"{_BY_CLIP}."
            )
    return held


def entries_in(split: str, clips: Sequence[UsableClip], held: HoldOut) -> list[Entry]:
    return [clip.entry for clip, its in zip(clips, held.splits, strict=True) if its == split]


def _near_copies(clips: Sequence[UsableClip]) -> np.ndarray:
    """Find the pairs of rows, (P, 2), whose clips move alike enough to be one recording."""
    motions = np.stack([clip.motion for clip in clips])
    labels = [(clip.frames, clip.entry.row.gloss, clip.entry.row.signer) for clip in clips]
    numbers = {label: number for number, label in enumerate(labels)}
    kinds = np.array([numbers[label] for label in labels])
    loosest = _NEAR_IN_VIDEO if clips[0].entry.has_square_pixels else _NEAR
    pairs = []
    for start in range(0, len(clips), _COMPARED_AT_ONCE):
        rows = slice(start, start + _COMPARED_AT_ONCE)
        squared = 2 - 2 * motions[rows] @ motions[start:].T
        is_alike = kinds[rows, None] == kinds[start:]
        is_near = (squared < _NEAR**2) | (is_alike & (squared < loosest**2))
        pairs.append(start + np.argwhere(np.triu(is_near, 1)))
    return np.concatenate(pairs)


def _is_by_signer(
    pool: Sequence[Entry], test: Sequence[Entry], split: str, split_by: SplitBy
) -> bool:
    """Decide whether `split` takes signers from the `pool` of training clips, or single clips."""
    signers = {entry.row.signer for entry in pool if entry.row.signer}
    match split_by:
        case "clip":
            return False
        case "auto":
            tested = {entry.row.signer for entry in test if entry.split == "test"}
            # If the source's own test is of known signers, validation mirrors it.
            if not signers or (tested and tested <= signers):
                return False
        case "signer":
            pass
        case _:
            assert_never(split_by)
    nameless = [entry for entry in pool if not entry.row.signer]
    if nameless and (split_by == "signer" or len(nameless) > len(pool) / 2):
        raise UserError(
            f"{nameless[0].place} names no signer, like {len(nameless)} of the {len(pool)} "
            'training clips, so new signers cannot be held out. Give each a "signer", or lay clips '
            f"out as SIGN/SIGNER/CLIP. Or {_BY_CLIP}."
        )
    # Beside a test split, a second signer to learn from is worth more than a new one to validate.
    kept_for_training = 2 if test and split_by == "auto" else 1
    if len(signers) > kept_for_training:
        if nameless:
            names = some_of([entry.row.name for entry in nameless])
            say(f"Clips without a signer are not held out for {split}: {names}.")
        return True
    too_few = f"Too few signers are left to hold one out for {split}: {some_of(sorted(signers))}."
    if split_by == "signer":
        raise UserError(f"params.yaml: data.split_by is signer. {too_few} Add one, or write auto.")
    say(f"{too_few} Their clips are held out instead, so new signers may score worse.")
    return False


def _items(
    clips: Sequence[UsableClip], splits: Sequence[str | None], is_by_signer: bool, is_isolated: bool
) -> list[Item]:
    """Describe clips to `hold_out`. An isolated sign is a label, so it keeps a training clip."""
    items = []
    for clip, split in zip(clips, splits, strict=True):
        row = clip.entry.row
        if is_by_signer:
            items.append(Item(row.signer or _NO_SIGNER, clip.digest, split, group=row.signer))
        else:
            label = row.gloss if is_isolated else None
            items.append(Item(clip.entry.key, clip.digest, split, label=label))
    return items


def _filed_twice(clips: Sequence[UsableClip], near: np.ndarray) -> str:
    """Name two copies whose signers differ."""
    first_with = {clip.digest: clip for clip in reversed(clips)}
    pairs = [(first_with[clip.digest], clip) for clip in clips]
    pairs += [(clips[one], clips[other]) for one, other in near]
    one, other = next((a, b) for a, b in pairs if a.entry.row.signer != b.entry.row.signer)
    return f"{one.entry.place} and {other.entry.place}"
