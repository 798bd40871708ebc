"""A clip's array as people save it, made into (frames, joints, 3): x, y and confidence."""

import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from vlrepro.errors import UserError, first_line
from vlrepro.families.sign.skeletons import Skeleton, find_skeleton
from vlrepro.io.serving import about_a_file, find_file

_SAVE = "Save one array of frames × joints × 2 or 3 with numpy.save."
_GAP_MARKS = (0, -1)


def find_array(name: Any, beside: Path, place: str) -> Path:
    if not isinstance(name, str | Path) or not str(name).strip():
        raise UserError(f'{place}: "keypoints" must be the path of a file, such as "clip.npy".')
    if path := find_file(str(name), beside):
        return path
    raise about_a_file(
        place, f"{str(name)[:200]!r} is no file. Paths start from {beside.resolve()}."
    )


def read_array(path: Path, place: str) -> np.ndarray:
    try:
        with path.open("rb") as file:
            content = np.load(file, allow_pickle=False)
            if not isinstance(content, np.ndarray):
                names = [name for name in content.files if name == "keypoints"] or content.files
                if len(names) != 1:
                    raise ValueError('it holds several arrays, and none is named "keypoints"')
                content = content[names[0]]
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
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
    if array.ndim != 3 or array.shape[2] not in (2, 3) or not array.size:
        raise UserError(
            f"{place} has the shape {array.shape}, but it must be frames × joints × 2 or 3 (x, y "
            "and confidence), with at least one frame. Reshape or transpose it."
        )
    return array


def _is_nested(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype == object


def looks_like_depth(*arrays: np.ndarray) -> bool:
    """No confidence is negative, though a few of a heat map's peaks may be."""
    values = np.nan_to_num(np.concatenate([array[..., 2:].ravel() for array in arrays]))
    given = values[~np.isin(values, _GAP_MARKS)]
    return bool(len(given)) and (given < 0).mean() > 0.1


def typical_confidence(arrays: Iterable[np.ndarray]) -> float:
    """Of the points that have one; 0 if none has."""
    values = np.concatenate([array[..., 2:].ravel() for array in arrays])
    return (
        float(np.median(found)) if len(found := values[(values > 0) & (values < np.inf)]) else 0.0
    )


@dataclass(frozen=True)
class ClipFormat:
    skeleton: Skeleton
    confidence: float  # its usual size in the training clips; 0 if they have none
    min_confidence: float

    @classmethod
    def read(cls, stored: Mapping[str, Any]) -> Self:
        skeleton = find_skeleton(stored["skeleton"], stored["joints"])
        return cls(skeleton, stored["confidence"], stored["min_confidence"])

    def described(self) -> dict[str, Any]:
        return {**vars(self), "skeleton": self.skeleton.name, "joints": self.skeleton.joints}

    def doubt(self, array: np.ndarray) -> str | None:
        """Why the network may misread a clip whose shape is right."""
        typical = typical_confidence([array]) if array.shape[2] == 3 else 1
        if self.confidence and looks_like_depth(array):
            return "has depth in its third channel, where the model wants confidence"
        if self.confidence and typical and not 0.25 < typical / self.confidence < 4:
            return f"has confidences of about {typical:.2g}, and training had {self.confidence:.2g}"
        return None

    def whole(self, array: np.ndarray, place: str) -> np.ndarray:
        """Without gaps. A point that was missing has the confidence 0."""
        if array.shape[1] != self.skeleton.joints:
            raise UserError(
                f"{place}: the array's shape is {array.shape}, with {array.shape[1]} joints, but "
                f"the first training clip has {self.skeleton.joints}. Give frames × joints × 2 or "
                "3 from the same pose estimator."
            )
        points = array[..., :2].copy()
        if self.confidence and array.shape[2] == 3:
            confidence = np.nan_to_num(array[..., 2], posinf=0, neginf=0)
            is_seen = confidence > self.min_confidence
        else:
            confidence = np.float32(1)
            is_seen = np.all([(points != mark).any(2) for mark in _GAP_MARKS], 0)
        is_seen &= np.isfinite(points).all(2)
        if not is_seen.all():
            self._fill(points, is_seen)
        return np.dstack([points, confidence * is_seen]).astype(np.float32)

    def _fill(self, points: np.ndarray, is_seen: np.ndarray) -> None:
        """Between a joint's sightings, a straight line. One never seen sits on its parent."""
        frames, ever = np.arange(len(points)), np.asarray(is_seen.any(0))
        points[:, ~ever] = points[is_seen].mean(0) if ever.any() else 0
        for joint in np.flatnonzero(ever & ~is_seen.all(0)):
            seen = is_seen[:, joint]
            for axis in range(2):
                points[:, joint, axis] = np.interp(frames, frames[seen], points[seen, joint, axis])
        for parent, child in self.skeleton.bones:
            if not ever[child]:
                points[:, child] = points[:, parent]
