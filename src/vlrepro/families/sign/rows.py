"""Reads what a row says of its clip: the file, the range of frames and the signer.

A row is a line of a source's table, or one that is given to a trained model.
"""

import base64
import binascii
import math
import re
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, say
from vlrepro.families.sign.clips import ClipFormat, checked_array, read_array
from vlrepro.families.sign.holistic import MOST_SECONDS
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.skeletons import MEDIAPIPE
from vlrepro.families.sign.videos import FRAMES_PER_SECOND, extract, is_video, keypoints_of
from vlrepro.io.serving import file_error, find_file, is_serving
from vlrepro.io.textfiles import is_damaged, tidy
from vlrepro.pipeline.predicting import PlacedRows

SIGNER_KEYS = "signer", "signer_id", "speaker"
RANGE_KEYS = "frame_start", "frame_end", "fps"  # as in WLASL
ROW_KEYS = "keypoints", "video", *SIGNER_KEYS, *RANGE_KEYS
# Of any type, so that MLflow takes a path or the content itself, and rows without a signer.
COLUMNS = dict.fromkeys(ROW_KEYS, "any?")
EXAMPLE_ROW = '{"keypoints": "clip.npy", "gloss": "JOHN BUY CAR"}'

_LAST = -1
_OTHER_BOUND = re.compile(r"(?i)(time|frame)?[_ -]?(start|begin|end|stop)([_ -].*|time|frame)?")
_HOW_TO_COUNT = f'Count frames from 1, and include "frame_end", or write {_LAST} for the last.'

MAX_FRAMES = MOST_SECONDS * FRAMES_PER_SECOND + 1  # as many as the longest video gives
_MAX_BYTES = 2**28
_TOO_LARGE = f"is larger than {_MAX_BYTES // 2**20} MB. Cut it into sentences or signs."
_SHORTEST_BASE64 = 256  # a shorter text is a path


def text_of(row: Mapping[str, Any], key: str, place: str) -> str | None:
    """Return a row's value as tidy text. It may be a number, and a gloss may be a list."""
    value = row.get(key)
    if _is_empty(value):
        return None
    if key == "gloss" and isinstance(value, list) and all(isinstance(v, str) for v in value):
        value = " ".join(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise UserError(f'{place}: "{key}" must be text, as in {EXAMPLE_ROW}.')
    if is_damaged(str(value)):
        raise UserError(f'{place}: "{key}" holds half of a character. Write it again.')
    return tidy(str(value).removesuffix(".0") if isinstance(value, float) else str(value))


def _number_of(row: Mapping[str, Any], key: str, place: str, default: float) -> float:
    value = row.get(key)
    if _is_empty(value):
        return default
    if isinstance(value, bool) or not isinstance(value, Real) or math.isinf(value):
        raise UserError(f'{place}: "{key}" must be a number, without quotes.')
    return float(value)


def _is_empty(value: Any) -> bool:
    return value is None or value != value  # pandas writes an empty cell as NaN


def signer_of(row: Mapping[str, Any], place: str) -> str | None:
    return next(filter(None, (text_of(row, key, place) for key in SIGNER_KEYS)), None)


def clip_key(row: Mapping[str, Any]) -> str:
    """Return the key of a row's clip. Keypoints prevail, since a row may also name their video."""
    if row.get("keypoints") is None and row.get("video") is not None:
        return "video"
    return "keypoints"


def find_clip(name: Any, beside: Path, place: str, key: str) -> Path:
    """Return the file that a row names under `key`. A relative path starts from `beside`."""
    if not isinstance(name, str | Path) or not str(name).strip():
        hint = '"clip.mp4".' if key == "video" else '"clip.npy". Or give "video" in its place.'
        raise UserError(f'{place}: "{key}" must be the path of a file, such as {hint}')
    if path := find_file(str(name), beside):
        return path
    raise file_error(place, f"{str(name)[:200]!r} is no file. Paths start from {beside.resolve()}.")


class FrameRange(NamedTuple):
    """A part of a longer recording. Frames count from 1, and `last` is included."""

    first: int = 1
    last: int = _LAST
    rate: float = 1  # frames of keypoints for each of those that are counted

    @property
    def suffix(self) -> str:
        """An ending for a clip's name, which tells apart the clips that are cut from one file."""
        return "" if self == ALL_FRAMES else f"[{self.first}:{self.last}]"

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


ALL_FRAMES = FrameRange()


def frame_range(row: Mapping[str, Any], is_from_video: bool, place: str) -> FrameRange:
    """Return the frames that a row names. Refuse bounds under other keys, such as `start_time`."""
    for key in row:
        if key not in RANGE_KEYS and _OTHER_BOUND.fullmatch(str(key)):
            raise UserError(
                f'{place}: {key!r} is not read. Name a part of the file with "frame_start" and '
                f'"frame_end". {_HOW_TO_COUNT} Or remove it, if the file is cut already.'
            )
    first = _number_of(row, "frame_start", place, default=1)
    last = _number_of(row, "frame_end", place, default=_LAST)
    if first % 1 or last % 1 or first < 1 or (last < first and last != _LAST):
        raise UserError(f"{place}: {first:g} to {last:g} is no range of frames. {_HOW_TO_COUNT}")
    frames = FrameRange(int(first), int(last))
    if frames == ALL_FRAMES or not is_from_video:
        return frames
    fps = _number_of(row, "fps", place, default=0)
    if fps <= 0:
        raise UserError(f'{place}: give the rate at which the video\'s frames count, as "fps".')
    return frames._replace(rate=FRAMES_PER_SECOND / fps)


# The rows that are given to a trained model


def clips_of(
    rows: PlacedRows, form: ClipFormat, poses: Poses, beside: Path, max_frames: int = MAX_FRAMES
) -> Iterator[tuple[np.ndarray, str | None]]:
    """Check every row, and then yield each one's clip and signer.

    Arrays are read twice, to keep one in memory at a time. Videos are slow, so are read once.
    """

    def read(row: Mapping[str, Any], place: str) -> tuple[np.ndarray, bool]:
        array, is_from_video = _read_recording(row, form, beside, place, max_frames)
        return frame_range(row, is_from_video, place).cut(array, place), is_from_video

    from_videos: dict[int, np.ndarray] = {}
    for number, (row, place) in enumerate(rows):
        array, is_from_video = read(row, place)
        _require_few_frames(len(array), max_frames, place)
        clip = form.complete(array, place)
        if fault := form.fault(array, clip):
            raise UserError(
                f"{place}: the clip {fault}. Give keypoints of a signer, from the same pose "
                "estimator and with the same channels as the training clips."
            )
        if is_from_video:
            from_videos[number] = clip
        signer = signer_of(row, place)
        if len(poses.habits) > 1 and not poses.known_signer(signer):
            say(f"{place} names no training signer, so is normalised as a new one.")
    for number, (row, place) in enumerate(rows):
        if number in from_videos:
            clip = from_videos.pop(number)
        else:
            array, _ = read(row, place)
            clip = form.complete(array, place)
        yield clip, signer_of(row, place)


def _read_recording(
    row: Mapping[str, Any], form: ClipFormat, beside: Path, place: str, max_frames: int
) -> tuple[np.ndarray, bool]:
    """Read a row's array, and say whether it is from a video. A huge one is refused unread."""
    key = clip_key(row)
    given: Any = row.get(key)
    if key == "keypoints" and (isinstance(given, list | tuple) or hasattr(given, "shape")):
        is_scalar = getattr(given, "ndim", None) == 0
        _require_few_frames(0 if is_scalar else len(given), max_frames, place)
        return checked_array(given, f"{place}: the array"), False
    if isinstance(given, str | bytes) and len(given) > _MAX_BYTES:
        raise UserError(f'{place}: "{key}" {_TOO_LARGE}')
    if key == "video" and isinstance(given, str) and len(given) > _SHORTEST_BASE64:
        with suppress(binascii.Error, ValueError):
            given = base64.b64decode("".join(given.split()), validate=True)
    if key == "video" and isinstance(given, bytes):
        return _read_video(given, form, place), True
    path = find_clip(given, beside, place, key)
    if key == "video" or is_video(path):
        return _read_video(path, form, place), True
    try:
        if _unpacked_size(path) > _MAX_BYTES:
            raise UserError(f"{path} {_TOO_LARGE}")
        return read_array(path, place), False
    except (UserError, OSError) as error:
        raise file_error(place, str(error).removeprefix(f"{place}: ")) from None


def _read_video(video: Path | bytes, form: ClipFormat, place: str) -> np.ndarray:
    if form.skeleton.name != MEDIAPIPE or form.skeleton.joints > 543:
        raise UserError(
            f"{place}: a video gives MediaPipe's 543 keypoints, but this model reads "
            f'{form.skeleton.joints} of another kind. Give those as "keypoints", or train on '
            "videos."
        )
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(video, bytes):
            path = Path(scratch, "video")
            path.write_bytes(video)
        else:
            path = video
        try:
            return keypoints_of(extract(path), has_square_pixels=form.is_from_video)
        except Rejected as reason:
            problem = f"cannot be used, since {reason}. Give one that plays, and shows the signer."
            if isinstance(video, Path):
                raise file_error(place, f"{video} {problem}") from None
            raise UserError(f"{place}: the video {problem}") from None
        except UserError as error:
            if not is_serving():
                raise
            say(str(error))  # it names the server's folders, so only the server's log gets it
            raise UserError(f"{place}: the server could not run MediaPipe on the video.") from None


def _unpacked_size(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        return path.stat().st_size


def _require_few_frames(frames: int, max_frames: int, place: str) -> None:
    if frames > max_frames:
        raise UserError(
            f"{place}: the clip has {frames:,} frames, and this model reads at most "
            f"{max_frames:,}. Cut it into sentences or signs."
        )
