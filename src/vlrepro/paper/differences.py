"""Names what differs between a recorded result and a new one: scores, pixels and text."""

import json
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from vlrepro.config.schema import flatten
from vlrepro.errors import listed
from vlrepro.io.files import hash_files
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.record import METRICS
from vlrepro.pipeline.reports import rounded

_DECIMAL = re.compile(rb"(-?\d+\.\d+(?:e[-+]?\d+)?)")
_PICTURES, _TEXTS = (".png", ".gif"), (".jsonl", ".csv", ".tsv", ".txt", ".md", ".html")


@dataclass(frozen=True)
class Allowance:
    """How far a result may move. No count and no word may."""

    rounding: bool = False  # as measured for the same weights on other threads or instructions
    share: float = 0  # of a score's size, or of `scale` if that is more
    scale: float = 1

    @property
    def levels(self) -> int:
        """Of 255, in any pixel."""
        return 1 if self.rounding else 0

    def admits(self, old: float, new: float) -> bool:
        size = max(abs(old), abs(new))
        last_digit = 10.0 ** (math.floor(math.log10(max(size, 1))) - 4) if self.rounding else 0
        return abs(old - new) <= max(1.001 * last_digit, self.share * max(size, self.scale))


EXACT, ROUNDING = Allowance(), Allowance(rounding=True)


def moved_values(
    recorded: Mapping[str, Any], found: Mapping[str, Any], allowance: Allowance
) -> Iterator[str]:
    before, after = flatten(recorded), flatten(found)
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, "absent"), after.get(name, "absent")
        are_scores = isinstance(old, float) and isinstance(new, float)
        if not (allowance.admits(old, new) if are_scores else old == new):
            yield f"{name} is recorded as {old}, and came out as {new}"


def _frames(path: Path) -> list[np.ndarray]:
    with Image.open(path) as image:
        return [np.asarray(f.convert("RGBA"), np.int16) for f in ImageSequence.Iterator(image)]


def _moved_pixels(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    old, new = _frames(recorded), _frames(found)
    if [frame.shape for frame in old] != [frame.shape for frame in new]:
        yield "it has another size"
        return
    moved = [np.abs(one - other).max(-1) for one, other in zip(old, new, strict=True)]
    if count := sum(int((frame > allowance.levels).sum()) for frame in moved):
        yield f"{count:,} pixels differ, by up to {max(f.max() for f in moved)} levels of 255"


def _moved_text(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    def is_alike(old: bytes, new: bytes) -> bool:
        ours, theirs = _DECIMAL.split(old), _DECIMAL.split(new)
        numbers = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=False)
        return ours[::2] == theirs[::2] and all(allowance.admits(*pair) for pair in numbers)

    pairs = zip_longest(*(path.read_bytes().splitlines() for path in (recorded, found)))
    lines = [n for n, pair in enumerate(pairs, 1) if None in pair or not is_alike(*pair)]
    if lines:
        yield f"line {listed(list(map(str, lines)), 3)} came out otherwise"


def _moved_in_file(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    if recorded.suffix in _PICTURES:
        yield from _moved_pixels(recorded, found, allowance)
    elif recorded.suffix in _TEXTS:
        yield from _moved_text(recorded, found, allowance)
    elif recorded.suffix == ".json":
        old, new = (json.loads(path.read_bytes()) for path in (recorded, found))
        if not (isinstance(old, dict) and isinstance(new, dict)):
            yield from _moved_text(recorded, found, allowance)
        elif recorded == MODELS / "config.json":  # which also tells of the set-up
            yield from moved_values(old | {"packages": {}}, new | {"packages": {}}, allowance)
        else:
            # A score with more digits than `evaluate` writes has been edited, however slightly.
            is_edited = str(recorded) == METRICS and rounded(old) != old and not allowance.share
            yield from moved_values(old, new, EXACT if is_edited else allowance)
    else:
        yield "it has other bytes"


def other_files(recorded: Path, found: Path) -> list[Path]:
    """List the files of an output that have other bytes, or that only one side has."""
    if not recorded.is_dir():
        return [recorded]
    names = {name for name, _ in hash_files(recorded).items() ^ hash_files(found).items()}
    return [recorded / name for name in sorted(names)]


def moved_results(output: Path, project: Path, allowance: Allowance) -> Iterator[str]:
    """Compare an output with other bytes, file by file, with its twin in another `project`."""
    if not output.exists():
        yield f"{output} has other bytes, and is not here to be compared; `dvc pull` fetches it"
        return
    for path in other_files(output, project / output):
        if not (path.is_file() and (project / path).is_file()):
            yield f"{path} is {'not made again' if path.is_file() else 'not in the record'}"
            continue
        try:
            yield from [f"{path}: {m}" for m in _moved_in_file(path, project / path, allowance)]
        except (ValueError, OSError):
            yield f"{path} has other bytes, and cannot be read"
