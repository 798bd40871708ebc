"""The part of a longer recording that a row names, with WLASL's keys."""

import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from vlrepro.errors import UserError
from vlrepro.families.sign.videos import FRAMES_PER_SECOND

RANGE_KEYS = "frame_start", "frame_end", "fps"
_LAST = -1
_BOUND = re.compile(r"(?i)(time|frame)?[_ -]?(start|begin|end|stop)([_ -].*|time|frame)?")
_HOW = f'Count frames from 1, and include "frame_end", or write {_LAST} for the last.'


class FrameRange(NamedTuple):
    first: int = 1
    last: int = _LAST
    rate: float = 1  # frames of keypoints for each of those that are counted

    @property
    def suffix(self) -> str:
        """Tells apart the clips that are cut from one file."""
        return "" if self == WHOLE else f"[{self.first}:{self.last}]"

    def cut(self, array: np.ndarray, place: str) -> np.ndarray:
        start = round((self.first - 1) * self.rate)
        stop = len(array) if self.last == _LAST else round(self.last * self.rate)
        slack = 0 if self.rate == 1 else math.ceil(self.rate)  # interpolation ends on a frame
        if start >= len(array) or stop > len(array) + slack:
            raise UserError(
                f"{place}: the file has only {round(len(array) / self.rate)} frames, so not "
                f'{self.first} to {self.last}. If it is cut already, remove "frame_start" and '
                '"frame_end".'
            )
        return array[start : max(stop, start + 1)]


WHOLE = FrameRange()


def _number(row: Mapping[str, Any], key: str, place: str) -> float | None:
    value = row.get(key)
    if value is None or value != value:  # pandas writes an empty cell as NaN
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or math.isinf(value):
        raise UserError(f'{place}: "{key}" must be a number, without quotes.')
    return float(value)


def frame_range(row: Mapping[str, Any], is_video: bool, place: str) -> FrameRange:
    for key in row:
        if key not in RANGE_KEYS and _BOUND.fullmatch(str(key)):
            raise UserError(
                f'{place}: {key!r} is not read. Name a part of the file with "frame_start" and '
                f'"frame_end". {_HOW} Or remove it, if the file is cut already.'
            )
    first, last = (_number(row, key, place) for key in ("frame_start", "frame_end"))
    first, last = 1 if first is None else first, _LAST if last is None else last
    if first % 1 or last % 1 or first < 1 or (last < first and last != _LAST):
        raise UserError(f"{place}: {first:g} to {last:g} is no range of frames. {_HOW}")
    frames = FrameRange(int(first), int(last))
    if frames == WHOLE or not is_video:
        return frames
    if (fps := _number(row, "fps", place) or 0) <= 0:
        raise UserError(f'{place}: give the rate at which the video\'s frames count, as "fps".')
    return frames._replace(rate=FRAMES_PER_SECOND / fps)
