"""A clip as people save it, made into (frames, joints, 3 or 4): x, y, any depth, and confidence."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from vlrepro.errors import UserError, first_line
from vlrepro.families.sign.skeletons import MEDIAPIPE, Skeleton, find_skeleton, shared_joints
from vlrepro.io.serving import file_error, find_file

_SAVE = "Save one array of frames × joints × 2, 3 or 4 with numpy.save."
_GAP_MARKS = (0, -1)
_POSE_POINTS = 33


def find_clip(name: Any, beside: Path, place: str, key: str = "keypoints") -> Path:
    if not isinstance(name, str | Path) or not str(name).strip():
        hint = '"clip.mp4".' if key == "video" else '"clip.npy". Or give "video" in its place.'
        raise UserError(f'{place}: "{key}" must be the path of a file, such as {hint}')
    if path := find_file(str(name), beside):
        return path
    raise file_error(place, f"{str(name)[:200]!r} is no file. Paths start from {beside.resolve()}.")


def read_array(path: Path, place: str) -> np.ndarray:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                names = [name for name in content.files if name == "keypoints"] or content.files
                if len(names) != 1:
                    raise ValueError('it holds several arrays, and none is named "keypoints"')
                content = content[names[0]]
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        reason = first_line(error)
        if "pickle" in reason:
            reason = "it holds text or Python objects, which could run code and are never loaded"
        raise UserError(f"{place}: {path} cannot be read ({reason}). {_SAVE}") from None
    return checked(content, f"{place}: {path}")


def checked(values: Any, place: str) -> np.ndarray:
    if hasattr(values, "detach"):  # a tensor, perhaps straight from a pose estimator
        values = values.detach().cpu().float()
    try:
        array = np.asarray(values.tolist() if _is_nested(values) else values)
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


def _is_nested(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object


def looks_like_depth(*arrays: np.ndarray) -> bool:
    """Of the third of three channels. Confidences come on scales of 1, 10 and 100."""
    triples = np.concatenate(
        [a.reshape(-1, 3) for a in arrays if a.shape[2] == 3] or [np.zeros((1, 3))]
    )
    given = triples[np.isfinite(triples).all(1) & ~np.isin(triples[:, 2], _GAP_MARKS)]
    if not len(given):
        return False
    typical, negative = np.median(given[:, 2]), (given < 0).mean(0) > 0.1
    is_in_metres = typical < 10 and np.abs(given[:, :2]).max() < 5
    # A few of a heat map's peaks are negative, and a depth camera's x and y often are.
    return bool(
        negative[2] or typical > 100 or (typical > 1.1 and (negative.any() or is_in_metres))
    )


def typical_confidence(arrays: Iterable[np.ndarray]) -> float:
    """Of the points that have one, in the last channel; 0 if none has."""
    values = np.concatenate([array[..., 2:][..., -1:].ravel() for array in arrays])
    return (
        float(np.median(found)) if len(found := values[(values > 0) & (values < np.inf)]) else 0.0
    )


@dataclass(frozen=True)
class ClipFormat:
    skeleton: Skeleton
    confidence: float  # its usual size in the training clips; 0 if they have none
    min_confidence: float
    has_depth: bool = False
    has_four_channels: bool = False  # then the third is no confidence, even if it is left out
    is_from_video: bool = False

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        rest = {key: value for key, value in stored.items() if key not in ("skeleton", "joints")}
        return cls(find_skeleton(stored["skeleton"], stored["joints"]), **rest)

    def described(self) -> dict[str, Any]:
        given = {key: value for key, value in vars(self).items() if value is not False}
        return {**given, "skeleton": self.skeleton.name, "joints": self.skeleton.joints}

    @property
    def _third_is_confidence(self) -> bool:
        return bool(self.confidence) and not self.has_four_channels

    def fault(self, array: np.ndarray, whole: np.ndarray) -> str | None:
        """Says why the network cannot read a clip whose shape is right, if it cannot."""
        return self.doubt(array) or (None if whole[..., -1].any() else "has no detected point")

    def doubt(self, array: np.ndarray) -> str | None:
        """Says how the third channel differs in kind or in scale from training's, if it does."""
        if self._third_is_confidence and looks_like_depth(array) and self.confidence < 1.1:
            return "has depth in its third channel, where the model wants confidence"
        if self.has_depth and array.shape[2] == 3:
            sizes = np.abs(np.nan_to_num(array)).max((0, 1))
            if sizes[2] <= 1.1 < sizes[:2].max() / 10:
                return "seems to have confidence in its third channel, where the model wants depth"
        is_sure = array.shape[2] < 4 - self._third_is_confidence
        typical = 1 if is_sure else typical_confidence([array])
        is_out_of_one = max(typical, self.confidence) <= 1.1  # then a low one is only a poor view
        if (
            self.confidence
            and typical
            and not (is_out_of_one or 0.25 < typical / self.confidence < 4)
        ):
            return f"has confidences of about {typical:.2g}, and training had {self.confidence:.2g}"
        return None

    def whole(self, array: np.ndarray, place: str) -> np.ndarray:
        """Without gaps. A point that was missing has the confidence 0."""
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
            if self.skeleton.name == MEDIAPIPE:  # it gives none but for the pose's points
                unrated = ~confidence.any(0) & (np.arange(self.skeleton.joints) >= _POSE_POINTS)
                confidence[:, unrated] = self.confidence
            is_seen &= confidence > self.min_confidence
        elif self._third_is_confidence and array.shape[2] == 3:
            confidence = np.nan_to_num(array[..., 2], posinf=0, neginf=0)
            is_seen = confidence > self.min_confidence
        is_seen &= np.isfinite(points).all(2)
        if not is_seen.all():
            self._fill(points, is_seen)
        return np.dstack([points, confidence * is_seen]).astype(np.float32)

    def with_gaps(self, whole: np.ndarray) -> np.ndarray:
        """The clip as a user would give it: a gap shows also where confidences are ignored."""
        clip = np.array(whole)
        clip[clip[..., -1] == 0, :-1] = np.nan
        if self.has_depth:
            return clip if self.confidence else clip[..., :3]
        return np.insert(clip, 2, 0, axis=2) if self.has_four_channels else clip

    def _fill(self, points: np.ndarray, is_seen: np.ndarray) -> None:
        """Between a joint's sightings, a straight line. One never seen sits on its parent."""
        frames, ever = np.arange(len(points)), np.asarray(is_seen.any(0))
        points[:, ~ever] = points[is_seen].mean(0) if ever.any() else 0
        for joint in np.flatnonzero(ever & ~is_seen.all(0)):
            seen = is_seen[:, joint]
            for axis in range(points.shape[2]):
                points[:, joint, axis] = np.interp(frames, frames[seen], points[seen, joint, axis])
        for parent, child in self.skeleton.bones:
            if not ever[child]:
                points[:, child] = points[:, parent]
