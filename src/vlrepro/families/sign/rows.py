"""The clips in the rows that a trained model is given."""

import base64
import binascii
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, say
from vlrepro.families.sign.clips import ClipFormat, checked, find_clip, read_array
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.skeletons import MEDIAPIPE
from vlrepro.families.sign.sources import clip_key, signer_of
from vlrepro.families.sign.videos import extract, is_video, keypoints_of
from vlrepro.io.serving import about_a_file
from vlrepro.pipeline.predicting import PlacedRows

ROW_KEYS = "keypoints", "video", "signer"
# Of any type, so that MLflow takes a path or the content itself, and rows without a signer.
COLUMNS = dict.fromkeys(ROW_KEYS, "any?")
_SHORTEST_BASE64 = 256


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
                raise about_a_file(place, f"{video} {problem}") from None
            raise UserError(f"{place}: the video {problem}") from None


def _array(
    row: Mapping[str, Any], form: ClipFormat, beside: Path, place: str
) -> tuple[np.ndarray, bool]:
    """And whether it is from a video."""
    if not isinstance(row, Mapping):
        raise UserError(f'{place}: a row must be a mapping, such as {{"keypoints": "a.npy"}}.')
    given = row.get(key := clip_key(row))
    if key == "keypoints" and (isinstance(given, list | tuple) or hasattr(given, "shape")):
        return checked(given, f"{place}: the array"), False
    if key == "video" and isinstance(given, str) and len(given) > _SHORTEST_BASE64:
        with suppress(binascii.Error, ValueError):
            given = base64.b64decode("".join(given.split()), validate=True)
    if key == "video" and isinstance(given, bytes):
        return _of_video(given, form, place), True
    path = find_clip(given, beside, place, key)
    if key == "video" or is_video(path):
        return _of_video(path, form, place), True
    try:
        return read_array(path, place), False
    except (UserError, OSError) as error:
        raise about_a_file(place, str(error).removeprefix(f"{place}: ")) from None


def clips_of(
    rows: PlacedRows, form: ClipFormat, poses: Poses, beside: Path
) -> Iterator[tuple[np.ndarray, str | None]]:
    """Each with its signer. Every row is checked first; only what took long to read is kept."""
    of_videos: dict[int, Any] = {}
    for number, (row, place) in enumerate(rows):
        array, is_from_video = _array(row, form, beside, place)
        clip = form.whole(array, place)
        of_videos |= {number: clip} if is_from_video else {}
        if doubt := form.doubt(array) or (not clip[..., -1].any()) * "has no detected point":
            say(f"Warning: {place} {doubt}.")
        signer = signer_of(row, place)
        if len(poses.habits) > 1 and (not signer or signer not in poses.habits):
            say(f"Warning: {place} names no training signer, so is normalised like them all.")
    for number, (row, place) in enumerate(rows):
        if (clip := of_videos.pop(number, None)) is None:
            clip = form.whole(_array(row, form, beside, place)[0], place)
        yield clip, signer_of(row, place)
