"""The clips in the rows that a trained model is given."""

import base64
import binascii
import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, say
from vlrepro.families.sign.clips import ClipFormat, checked, find_clip, read_array
from vlrepro.families.sign.holistic import MOST_SECONDS
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.ranges import RANGE_KEYS, frame_range
from vlrepro.families.sign.skeletons import MEDIAPIPE
from vlrepro.families.sign.sources import SIGNER_KEYS, clip_key, signer_of
from vlrepro.families.sign.videos import FRAMES_PER_SECOND, extract, is_video, keypoints_of
from vlrepro.io.serving import file_error, is_serving
from vlrepro.pipeline.predicting import PlacedRows

ROW_KEYS = "keypoints", "video", *SIGNER_KEYS, *RANGE_KEYS
# Of any type, so that MLflow takes a path or the content itself, and rows without a signer.
COLUMNS = dict.fromkeys(ROW_KEYS, "any?")
MOST_FRAMES = MOST_SECONDS * FRAMES_PER_SECOND + 1  # as many as the longest video gives
_MOST_BYTES, _SHORTEST_BASE64 = 2**28, 256
_TOO_LARGE = f"is larger than {_MOST_BYTES // 2**20} MB. Cut it into sentences or signs."


def _of_video(video: Path | bytes, form: ClipFormat, place: str) -> np.ndarray:
    if form.skeleton.name != MEDIAPIPE or form.skeleton.joints > 543:
        raise UserError(
            f"{place}: a video gives MediaPipe's 543 keypoints, but this model reads "
            f'{form.skeleton.joints} of another kind. Give those as "keypoints", or train on '
            "videos."
        )
    with tempfile.TemporaryDirectory() as scratch:
        if isinstance(file := video, bytes):
            (file := Path(scratch, "video")).write_bytes(video)  # type: ignore[arg-type]
        try:
            return keypoints_of(extract(file), has_square_pixels=form.is_from_video)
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


def _unpacked_bytes(path: Path) -> int:
    try:
        with zipfile.ZipFile(path) as archive:
            return sum(member.file_size for member in archive.infolist())
    except zipfile.BadZipFile:
        return path.stat().st_size


def _require_few_frames(frames: int, most: int, place: str) -> None:
    if frames > most:
        raise UserError(
            f"{place}: the clip has {frames:,} frames, and this model reads at most {most:,}. Cut "
            "it into sentences or signs."
        )


def _recording(
    row: Mapping[str, Any], form: ClipFormat, beside: Path, place: str, most_frames: int
) -> tuple[np.ndarray, bool]:
    """Reads a row's array, and says whether it is from a video. A huge one is refused unread."""
    given: Any = row.get(key := clip_key(row))
    if key == "keypoints" and (isinstance(given, list | tuple) or hasattr(given, "shape")):
        _require_few_frames(len(given) if getattr(given, "ndim", 1) else 0, most_frames, place)
        return checked(given, f"{place}: the array"), False
    if isinstance(given, str | bytes) and len(given) > _MOST_BYTES:
        raise UserError(f'{place}: "{key}" {_TOO_LARGE}')
    if key == "video" and isinstance(given, str) and len(given) > _SHORTEST_BASE64:
        with suppress(binascii.Error, ValueError):
            given = base64.b64decode("".join(given.split()), validate=True)
    if key == "video" and isinstance(given, bytes):
        return _of_video(given, form, place), True
    path = find_clip(given, beside, place, key)
    if key == "video" or is_video(path):
        return _of_video(path, form, place), True
    try:
        if _unpacked_bytes(path) > _MOST_BYTES:
            raise UserError(f"{path} {_TOO_LARGE}")
        return read_array(path, place), False
    except (UserError, OSError) as error:
        raise file_error(place, str(error).removeprefix(f"{place}: ")) from None


def _array(
    row: Mapping[str, Any], form: ClipFormat, beside: Path, place: str, most_frames: int
) -> tuple[np.ndarray, bool]:
    """Like `_recording`, with only the frames that the row names."""
    array, is_from_video = _recording(row, form, beside, place, most_frames)
    return frame_range(row, is_from_video, place).cut(array, place), is_from_video


def clips_of(
    rows: PlacedRows, form: ClipFormat, poses: Poses, beside: Path, most_frames: int = MOST_FRAMES
) -> Iterator[tuple[np.ndarray, str | None]]:
    """Yields each row's clip and signer, after checking every row. Videos are read only once."""
    of_videos: dict[int, Any] = {}
    for number, (row, place) in enumerate(rows):
        array, is_from_video = _array(row, form, beside, place, most_frames)
        _require_few_frames(len(array), most_frames, place)
        clip = form.whole(array, place)
        if fault := form.fault(array, clip):
            raise UserError(
                f"{place}: the clip {fault}. Give keypoints of a signer, from the same pose "
                "estimator and with the same channels as the training clips."
            )
        if is_from_video:
            of_videos[number] = clip
        signer = signer_of(row, place)
        if len(poses.habits) > 1 and not poses.known_signer(signer):
            say(f"{place} names no training signer, so is normalised as a new one.")
    for number, (row, place) in enumerate(rows):
        if (clip := of_videos.pop(number, None)) is None:
            clip = form.whole(_array(row, form, beside, place, most_frames)[0], place)
        yield clip, signer_of(row, place)
