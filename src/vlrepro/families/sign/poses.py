"""From a clip to a network's input: normalisation, augmentation and features.

A *pose* is a normalised clip, with the same shape and with the confidence still last.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any, Self, assert_never

import numpy as np

from vlrepro.config.params import validate
from vlrepro.errors import UserError
from vlrepro.families.sign.clips import ClipFormat
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import KeypointSettings, PoseAugmentSettings
from vlrepro.families.sign.skeletons import (
    Skeleton,
    Streams,
    joints_of,
    require_joint,
    streams_of,
)

# Each joint's mean and standard deviation, (2, joints, axes), by signer. "" has those of all.
Habits = Mapping[str, list]


@dataclass(frozen=True)
class Poses:
    """Normalises clips and computes their features, as the `keypoints` params say."""

    skeleton: Skeleton
    settings: KeypointSettings
    habits: Habits  # empty unless it normalises by signer
    has_depth: bool = False

    @classmethod
    def of(cls, form: ClipFormat, settings: KeypointSettings, habits: Habits) -> Self:
        """Check the settings against the clips' format, and apply their shoulders and bones."""
        skeleton = form.skeleton
        bones = settings.bones if isinstance(settings.bones, tuple) else ()
        require_joint(settings.anchor or 0, skeleton, "keypoints.anchor")
        for joint in settings.shoulders or ():
            require_joint(joint, skeleton, "keypoints.shoulders")
        for joint in chain(*bones):
            require_joint(joint, skeleton, "keypoints.bones")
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
        """Build it for the training clips, with their signers' statistics if it needs those."""
        poses = cls.of(train.form, settings, {})
        if settings.normalise != "signer":
            return poses
        clips = zip(train.clips, (row.signer for row in train.rows), strict=True)
        return replace(poses, habits=_measure_habits(clips, settings.anchor))

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], place: str) -> Self:
        """Build it from a network's `config.json`."""
        settings = validate(KeypointSettings, stored["keypoints"], place)
        return cls.of(ClipFormat.from_dict(stored["clip_format"]), settings, stored["habits"])

    @cached_property
    def streams(self) -> Streams:
        return streams_of(self.skeleton, self.settings.streams)

    @cached_property
    def joints(self) -> list[int]:
        """The joints that are in any stream."""
        return joints_of(self.streams)

    @property
    def axes(self) -> int:
        return 3 if self.has_depth else 2

    @property
    def channels(self) -> int:
        """The number of features of a joint: its confidence, and up to three vectors."""
        vectors = 1 + self.settings.motion + bool(self.settings.bones)
        return 1 + vectors * self.axes

    @cached_property
    def _parents(self) -> np.ndarray:
        """Each joint's parent. Without known bones, its neighbour in the array stands in."""
        joints = np.arange(self.skeleton.joints)
        parents = joints if self.skeleton.bones else np.roll(joints, 1)
        for parent, child in self.skeleton.bones:
            parents[child] = parent
        return parents

    def known_signer(self, signer: str | None) -> str:
        """Return the signer's name among the habits, whatever its case, or "" for a new signer."""
        name = signer or ""
        if name in self.habits:
            return name
        return next((known for known in self.habits if known.casefold() == name.casefold()), "")

    def normalised(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        """Centre and scale a clip, and reverse y, so that an image's y points upwards."""
        settings, shoulders = self.settings, self.skeleton.shoulders
        points = _anchored(clip, settings.anchor)
        match settings.normalise:
            case "signer":
                centre, unit = np.array(self.habits[self.known_signer(signer)])
            case "frame":
                centre = unit = np.array(settings.frame) / 2
            case "body" if shoulders and clip[:, shoulders, -1].any(0).all():
                first, second = shoulders
                if self.has_depth:
                    across = (points[:, second] - points[:, first]).mean(0)
                    points = points @ _facing_rotation(across)
                left, right = points[:, first], points[:, second]
                centre = np.median(left + right, 0) / 2
                unit = np.median(np.linalg.norm(left - right, axis=1)) or 1
            case "body":
                centre = points.mean((0, 1))
                unit = np.sqrt(((points - centre) ** 2).sum(2).mean()) or 1
            case _:
                assert_never(settings.normalise)
        flip = (1, -1, 1)[: points.shape[2]]
        return np.dstack([(points - centre) / unit * flip, clip[..., -1]]).astype(np.float32)

    def features(self, pose: np.ndarray) -> np.ndarray:
        """Return (frames, joints, channels): x, y, confidence, then any depth, motion and bone."""
        points = pose[..., :-1]
        parts = [points[..., :2], pose[..., -1:], points[..., 2:]]
        if self.settings.motion:
            parts.append(np.gradient(points, axis=0) if len(pose) > 1 else 0 * points)
        if self.settings.bones:
            parts.append(points - points[:, self._parents])
        return np.concatenate(parts, axis=2, dtype=np.float32)

    def kept_frames(self, count: int) -> np.ndarray:
        """Choose at most `max_frames` of `count` frames, evenly. Cropping would cut off signs."""
        return np.linspace(0, count - 1, min(count, self.settings.max_frames)).round().astype(int)

    def plain(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        """Return the features of a clip's kept frames, without augmentation."""
        return self.features(self.normalised(clip, signer)[self.kept_frames(len(clip))])


def _anchored(clip: np.ndarray, anchor: int | None) -> np.ndarray:
    """Return a clip's coordinates, relative to the `anchor` joint in each frame if there is one."""
    return clip[..., :-1] if anchor is None else clip[..., :-1] - clip[:, anchor, None, :-1]


def _measure_habits(clips: Iterable[tuple[np.ndarray, str | None]], anchor: int | None) -> Habits:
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


def _facing_rotation(across: np.ndarray) -> np.ndarray:
    """Return the rotation about the vertical that lays the line `across` the shoulders along x."""
    cos, sin = across[[0, 2]] / (np.hypot(across[0], across[2]) or 1)
    return np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]) if cos or sin else np.eye(3)


# Augmentation


def warped_times(count: int, wanted: int, warp: float, rng: np.random.Generator) -> np.ndarray:
    """Sample `wanted` rising times from 0 to `count - 1`, whose pace drifts by up to `warp`."""
    paces = rng.uniform(1 - warp, 1 + warp, count // 10 + 2)  # about one for every ten frames
    steps = np.interp(np.linspace(0, len(paces) - 1, wanted), np.arange(len(paces)), paces)
    times = np.cumsum(steps) - steps[0]
    return times / (times[-1] or 1) * (count - 1)


def random_affine(
    pose: np.ndarray, settings: PoseAugmentSettings, rng: np.random.Generator
) -> np.ndarray:
    """Rotate a pose in the image's plane half of the time, then stretch, shear and shift it."""
    _, joints, axes = pose[..., :-1].shape
    angle = np.radians(rng.uniform(-1, 1) * settings.rotation)
    if rng.random() >= 0.5:
        angle = 0.0
    matrix = np.eye(axes)
    matrix[:2, :2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    matrix *= rng.uniform(1 - settings.stretch, 1 + settings.stretch, axes)
    shift = rng.normal(0, settings.shift, axes)
    matrix += rng.normal(0, settings.shear, (axes, axes))
    joint_shifts = rng.normal(0, settings.joint_shift, (joints, axes))
    points = (pose[..., :-1].reshape(-1, axes) @ np.float32(matrix)).reshape(-1, joints, axes)
    return np.dstack([points + np.float32(shift + joint_shifts), pose[..., -1]])
