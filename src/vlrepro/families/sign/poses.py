"""From a whole clip to the network's input: normalised, with its features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self

import numpy as np

from vlrepro.config.params import validate
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import KeypointSettings
from vlrepro.families.sign.skeletons import Skeleton, Streams, require_joint, streams_of

# For each signer, and for "" that of all: each joint's mean and deviation, (2, joints, axes).
Habits = Mapping[str, list]


def _anchored(clip: np.ndarray, anchor: int | None) -> np.ndarray:
    return clip[..., :-1] if anchor is None else clip[..., :-1] - clip[:, anchor, None, :-1]


def measure_habits(clips: Iterable[tuple[np.ndarray, str | None]], anchor: int | None) -> Habits:
    sums: dict[str, np.ndarray] = {}
    for clip, signer in clips:
        points = _anchored(clip, anchor).astype(np.float64)
        powers = np.stack([(points**power).sum(0) for power in range(3)])
        for name in {"", signer or ""}:
            sums[name] = sums.get(name, 0) + powers
    habits = {}
    for name, (count, first, second) in sorted(sums.items()):
        deviation = np.sqrt((second / count - (first / count) ** 2).clip(min=0))
        floor = 0.05 * deviation.max() or 1  # for a joint that hardly moves
        habits[name] = np.array([first / count, deviation.clip(min=floor)], np.float32).tolist()
    return habits


def _facing(across: np.ndarray) -> np.ndarray:
    """The turn about the vertical that lays the line of the shoulders along x."""
    cos, sin = across[[0, 2]] / (np.hypot(across[0], across[2]) or 1)
    return np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) if cos or sin else np.eye(3)


@dataclass(frozen=True)
class Poses:
    skeleton: Skeleton
    settings: KeypointSettings
    habits: Habits
    has_depth: bool = False

    @classmethod
    def of(cls, form: ClipFormat, settings: KeypointSettings, habits: Habits) -> Self:
        """With the shoulders and bones that `settings` name."""
        skeleton = form.skeleton
        bones = settings.bones if isinstance(settings.bones, tuple) else ()
        named = {"anchor": [settings.anchor or 0], "shoulders": settings.shoulders or ()}
        for key, joints in (named | {"bones": chain(*bones)}).items():
            for joint in joints:
                require_joint(joint, skeleton, f"keypoints.{key}")
        if form.has_depth and settings.normalise == "frame":
            raise UserError(
                "params.yaml: keypoints.normalise is frame, but the clips have depth. Write body, "
                "or set data.third_channel to ignore."
            )
        shoulders = settings.shoulders or skeleton.shoulders
        skeleton = replace(skeleton, bones=bones or skeleton.bones, shoulders=shoulders)
        return cls(skeleton, settings, habits, form.has_depth)

    @classmethod
    def fitted(cls, train: ClipSplit, settings: KeypointSettings) -> Self:
        poses = cls.of(train.form, settings, {})
        if settings.normalise != "signer":
            return poses
        clips = ((train.clips[n], row.signer) for n, row in enumerate(train.rows))
        return replace(poses, habits=measure_habits(clips, settings.anchor))

    @classmethod
    def read(cls, config: Mapping[str, Any], place: str) -> Self:
        settings = validate(KeypointSettings, config["keypoints"], place)
        return cls.of(ClipFormat.read(config["clip_format"]), settings, config["habits"])

    @cached_property
    def streams(self) -> Streams:
        return streams_of(self.skeleton, self.settings.streams)

    @cached_property
    def joints(self) -> list[int]:
        """Those that any stream has."""
        return sorted({joint for stream in self.streams.values() for joint in stream})

    @property
    def channels(self) -> int:
        return 1 + (2 + self.has_depth) * (1 + self.settings.motion + bool(self.settings.bones))

    @cached_property
    def _parents(self) -> np.ndarray:
        """Without known bones, a joint's neighbour in the array stands in."""
        joints = np.arange(self.skeleton.joints)
        parents = joints if self.skeleton.bones else np.roll(joints, 1)
        for parent, child in self.skeleton.bones:
            parents[child] = parent
        return parents

    def known_signer(self, signer: str | None) -> str:
        """Finds the signer's name among the habits, whatever its case, or else gives ""."""
        if (name := signer or "") in self.habits:
            return name
        return next((known for known in self.habits if known.casefold() == name.casefold()), "")

    def normalised(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        """With y reversed, which makes a picture's point upwards."""
        settings, points = self.settings, _anchored(clip, self.settings.anchor)
        if settings.normalise == "signer":
            centre, unit = np.array(self.habits[self.known_signer(signer)])
        elif settings.normalise == "frame":
            centre = unit = np.array(settings.frame) / 2
        elif self.skeleton.shoulders and clip[:, self.skeleton.shoulders, -1].any(0).all():
            first, second = self.skeleton.shoulders
            if self.has_depth:
                points = points @ _facing((points[:, second] - points[:, first]).mean(0))
            left, right = points[:, first], points[:, second]
            centre = np.median(left + right, 0) / 2
            unit = np.median(np.linalg.norm(left - right, axis=1)) or 1
        else:
            centre = points.mean((0, 1))
            unit = np.sqrt(((points - centre) ** 2).sum(2).mean()) or 1
        flip = (1, -1, 1)[: points.shape[2]]
        return np.dstack([(points - centre) / unit * flip, clip[..., -1]]).astype(np.float32)

    def kept_frames(self, count: int) -> np.ndarray:
        """A long clip is thinned evenly. Cropping it would cut off signs."""
        return np.linspace(0, count - 1, min(count, self.settings.max_frames)).round().astype(int)

    def features(self, pose: np.ndarray) -> np.ndarray:
        """(frames, joints, channels), of which the third is the confidence."""
        points = pose[..., :-1]
        parts = [points[..., :2], pose[..., -1:], points[..., 2:]]
        if self.settings.motion:
            parts.append(np.gradient(points, axis=0) if len(pose) > 1 else 0 * points)
        if self.settings.bones:
            parts.append(points - points[:, self._parents])
        return np.concatenate(parts, axis=2, dtype=np.float32)

    def plain(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        return self.features(self.normalised(clip, signer)[self.kept_frames(len(clip))])
