"""Checks arrays of keypoints as people save them, and makes complete clips of them.

An *array* is (frames, joints, 2 to 4), and may have gaps. A *clip* is (frames, joints, 3 or 4):
x, y, any depth, and last the confidence, which is 0 where a gap was filled.
"""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from vlrepro.errors import UserError, first_line
from vlrepro.families.sign.skeletons import MEDIAPIPE, Skeleton, find_skeleton, shared_joints

_SAVE = "Save one array of frames × joints × 2, 3 or 4 with numpy.save."
_GAP_MARKS = (0, -1)  # what pose estimators write for a point that they did not find
_POSE_POINTS = 33


def read_array(path: Path, place: str) -> np.ndarray:
    """Read and check the keypoints in a .npy or .npz file."""
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                names = ["keypoints"] if "keypoints" in content.files else content.files
                if len(names) != 1:
                    raise ValueError('it holds several arrays, and none is named "keypoints"')
                content = content[names[0]]
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = first_line(error)
        if "pickle" in reason:
            reason = "it holds text or Python objects, which could run code and are never loaded"
        raise UserError(f"{place}: {path} cannot be read ({reason}). {_SAVE}") from None
    return checked_array(content, f"{place}: {path}")


def checked_array(values: Any, place: str) -> np.ndarray:
    """Convert an array, a tensor or nested lists to float32, if the shape is that of keypoints."""
    if hasattr(values, "detach"):  # a tensor, perhaps straight from a pose estimator
        values = values.detach().cpu().float()
    try:
        is_nested = isinstance(values, np.ndarray) and values.dtype == object
        array = np.asarray(values.tolist() if is_nested else values)
        if array.dtype.kind not in "fiuO":
            raise ValueError
        with np.errstate(over="ignore"):
            array = array.astype(np.float32)  # None, as JSON writes a gap, becomes NaN
    except (ValueError, TypeError):
        raise UserError(f"{place} is not a regular array of numbers. {_SAVE}") from None
    if array.ndim == 4 and array.shape[1] == 1:  # estimators give an axis for the people
        array = array[:, 0]
    if array.ndim != 3 or array.shape[2] not in (2, 3, 4) or not array.size:
        raise UserError(
            f"{place} has the shape {array.shape}, but it must be frames × joints × 2, 3 or 4 (x, "
            "y, depth and confidence), with at least one frame. Reshape or transpose it."
        )
    return array


def looks_like_depth(*arrays: np.ndarray) -> bool:
    """Tell whether the third of three channels is depth, not a confidence out of 1, 10 or 100."""
    with_three = [array.reshape(-1, 3) for array in arrays if array.shape[2] == 3]
    if not with_three:
        return False
    triples = np.concatenate(with_three)
    given = triples[np.isfinite(triples).all(1) & ~np.isin(triples[:, 2], _GAP_MARKS)]
    if not len(given):
        return False
    typical = np.median(given[:, 2])
    # A few of a heat map's peaks are negative, and a depth camera's x and y often are.
    is_often_negative = (given < 0).mean(0) > 0.1
    if is_often_negative[2] or typical > 100:
        return True
    is_in_metres = typical < 10 and np.abs(given[:, :2]).max() < 5
    return bool(typical > 1.1 and (is_often_negative.any() or is_in_metres))


def typical_confidence(arrays: Iterable[np.ndarray]) -> float:
    """Return the median of the positive confidences in the last channel, or 0 without any."""
    values = np.concatenate([array[..., 2:][..., -1:].ravel() for array in arrays])
    positive = values[(values > 0) & (values < np.inf)]
    return float(np.median(positive)) if len(positive) else 0.0


@dataclass(frozen=True)
class ClipFormat:
    """The joints and channels of the training clips, by which every later array is read."""

    skeleton: Skeleton
    confidence: float  # its usual size in the training clips; 0 if they have none
    min_confidence: float
    has_depth: bool = False
    has_four_channels: bool = False  # then the third is no confidence, even if it is left out
    is_from_video: bool = False

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        rest = {key: value for key, value in stored.items() if key not in ("skeleton", "joints")}
        return cls(find_skeleton(stored["skeleton"], stored["joints"]), **rest)

    def to_dict(self) -> dict[str, Any]:
        given = {key: value for key, value in vars(self).items() if value is not False}
        return {**given, "skeleton": self.skeleton.name, "joints": self.skeleton.joints}

    @property
    def _third_is_confidence(self) -> bool:
        return bool(self.confidence) and not self.has_four_channels

    def complete(self, array: np.ndarray, place: str) -> np.ndarray:
        """Make a clip of an array: select its joints and channels, and fill its gaps."""
        array = array[:, shared_joints(array.shape[1], self.skeleton)]
        if array.shape[1] != self.skeleton.joints:
            raise UserError(
                f"{place}: the array's shape is {array.shape}, with {array.shape[1]} joints, but "
                f"the first training clip has {self.skeleton.joints}. Give keypoints from the "
                "same pose estimator."
            )
        if self.has_depth and array.shape[2] == 2:
            raise UserError(
                f"{place}: the array has only x and y, but the training clips have depth too. Give "
                "it as a third channel, or train with data.third_channel set to ignore."
            )
        points = array[..., : 2 + self.has_depth].copy()
        confidence: Any = np.float32(1)
        is_seen = np.all([(points != mark).any(2) for mark in _GAP_MARKS], 0)
        if self.confidence and array.shape[2] == 4:
            confidence = np.nan_to_num(array[..., 3], posinf=0, neginf=0)
            if self.skeleton.name == MEDIAPIPE:  # it rates only the pose's points
                unrated = ~confidence.any(0) & (np.arange(self.skeleton.joints) >= _POSE_POINTS)
                confidence[:, unrated] = self.confidence
            is_seen &= confidence > self.min_confidence
        elif self._third_is_confidence and array.shape[2] == 3:
            confidence = np.nan_to_num(array[..., 2], posinf=0, neginf=0)
            is_seen = confidence > self.min_confidence
        is_seen &= np.isfinite(points).all(2)
        if not is_seen.all():
            _fill_gaps(points, is_seen, self.skeleton)
        return np.dstack([points, confidence * is_seen]).astype(np.float32)

    def fault(self, array: np.ndarray, clip: np.ndarray) -> str | None:
        """Say why a network cannot read the `clip` that was made of `array`, if it cannot."""
        if mismatch := self.channel_mismatch(array):
            return mismatch
        return None if clip[..., -1].any() else "has no detected point"

    def channel_mismatch(self, array: np.ndarray) -> str | None:
        """Say how the third channel differs in kind or in scale from training's, if it does."""
        if self._third_is_confidence and looks_like_depth(array) and self.confidence < 1.1:
            return "has depth in its third channel, where the model wants confidence"
        if self.has_depth and array.shape[2] == 3:
            sizes = np.abs(np.nan_to_num(array)).max((0, 1))
            if sizes[2] <= 1.1 < sizes[:2].max() / 10:
                return "seems to have confidence in its third channel, where the model wants depth"
        has_confidence = array.shape[2] >= (3 if self._third_is_confidence else 4)
        typical = typical_confidence([array]) if has_confidence else 1
        if not (self.confidence and typical):
            return None
        is_out_of_one = max(typical, self.confidence) <= 1.1  # then a low one is only a poor view
        if is_out_of_one or 0.25 < typical / self.confidence < 4:
            return None
        return f"has confidences of about {typical:.2g}, and training had {self.confidence:.2g}"


def _fill_gaps(points: np.ndarray, is_seen: np.ndarray, skeleton: Skeleton) -> None:
    """Interpolate each joint between its sightings, in place. One never seen sits on its parent."""
    frames, is_ever_seen = np.arange(len(points)), np.asarray(is_seen.any(0))
    points[:, ~is_ever_seen] = points[is_seen].mean(0) if is_ever_seen.any() else 0
    for joint in np.flatnonzero(is_ever_seen & ~is_seen.all(0)):
        seen = is_seen[:, joint]
        for axis in range(points.shape[2]):
            points[:, joint, axis] = np.interp(frames, frames[seen], points[seen, joint, axis])
    for parent, child in skeleton.bones:
        if not is_ever_seen[child]:
            points[:, child] = points[:, parent]


def with_gaps(clip: np.ndarray, form: ClipFormat) -> np.ndarray:
    """Turn a clip back into an array as a user would give it.

    A gap becomes NaN, so that it shows also where confidences are ignored.
    """
    array = np.array(clip)
    array[array[..., -1] == 0, :-1] = np.nan
    if form.has_depth:
        return array if form.confidence else array[..., :3]
    return np.insert(array, 2, 0, axis=2) if form.has_four_channels else array


def interpolate(clip: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Sample a clip linearly at `times`, which are frame numbers from 0 to its last."""
    before = times.astype(int)
    after = np.minimum(before + 1, len(clip) - 1)
    weight = (times % 1).astype(np.float32)[:, None, None]
    return clip[before] * (1 - weight) + clip[after] * weight
