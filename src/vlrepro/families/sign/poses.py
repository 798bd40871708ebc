"""From a whole clip to the network's input: normalised, perhaps augmented, with its features."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vlrepro.families.sign.settings import AugmentSettings, KeypointSettings
from vlrepro.families.sign.skeletons import Skeleton, Streams, require_joint, streams_of

# For each signer, and for "" that of all: each joint's mean and deviation, (2, joints, 2).
Habits = Mapping[str, list]


def _anchored(clip: np.ndarray, anchor: int | None) -> np.ndarray:
    return clip[..., :2] if anchor is None else clip[..., :2] - clip[:, anchor, None, :2]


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


@dataclass(frozen=True)
class Poses:
    skeleton: Skeleton
    settings: KeypointSettings
    habits: Habits

    def __post_init__(self) -> None:
        require_joint(self.settings.anchor or 0, self.skeleton, "keypoints.anchor")

    @cached_property
    def streams(self) -> Streams:
        return streams_of(self.skeleton, self.settings.streams)

    @property
    def channels(self) -> int:
        return 3 + 2 * self.settings.motion + 2 * self.settings.bones

    @cached_property
    def _parents(self) -> np.ndarray:
        """Without known bones, a joint's neighbour in the array stands in."""
        joints = np.arange(self.skeleton.joints)
        parents = joints if self.skeleton.bones else np.roll(joints, 1)
        for parent, child in self.skeleton.bones:
            parents[child] = parent
        return parents

    def normalised(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        """With y upwards."""
        settings, points = self.settings, _anchored(clip, self.settings.anchor)
        if settings.normalise == "signer":
            centre, unit = np.array(self.habits.get(signer or "", self.habits[""]))
        elif settings.normalise == "frame":
            centre = unit = np.array(settings.frame) / 2
        elif self.skeleton.shoulders and clip[:, self.skeleton.shoulders, 2].any(0).all():
            left, right = (points[:, joint] for joint in self.skeleton.shoulders)
            centre = np.median(left + right, 0) / 2
            unit = np.median(np.linalg.norm(left - right, axis=1)) or 1
        else:
            centre = points.mean((0, 1))
            unit = np.sqrt(((points - centre) ** 2).sum(2).mean()) or 1
        return np.dstack([(points - centre) / unit * (1, -1), clip[..., 2]]).astype(np.float32)

    def kept_frames(self, count: int) -> np.ndarray:
        """A long clip is thinned evenly. Cropping it would cut off signs."""
        return np.linspace(0, count - 1, min(count, self.settings.max_frames)).round().astype(int)

    def features(self, pose: np.ndarray) -> np.ndarray:
        """(frames, joints, channels)."""
        points, parts = pose[..., :2], [pose]
        if self.settings.motion:
            parts.append(np.gradient(points, axis=0) if len(pose) > 1 else 0 * points)
        if self.settings.bones:
            parts.append(points - points[:, self._parents])
        return np.concatenate(parts, axis=2, dtype=np.float32)

    def plain(self, clip: np.ndarray, signer: str | None) -> np.ndarray:
        return self.features(self.normalised(clip, signer)[self.kept_frames(len(clip))])


def _random_frames(count: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Frames dropped, or else some shown twice."""
    if wanted <= count:
        return np.sort(rng.choice(count, wanted, replace=False))
    return np.sort([*range(count), *rng.integers(count, size=wanted - count)])


def _smooth_times(count: int, wanted: int, warp: float, rng: np.random.Generator) -> np.ndarray:
    """The pace drifts, with a new value about every ten frames."""
    paces = rng.uniform(1 - warp, 1 + warp, count // 10 + 2)
    steps = np.interp(np.linspace(0, len(paces) - 1, wanted), np.arange(len(paces)), paces)
    times = np.cumsum(steps) - steps[0]
    return times / (times[-1] or 1) * (count - 1)


def resampled(
    pose: np.ndarray, limits: tuple[int, int], settings: AugmentSettings, rng: np.random.Generator
) -> np.ndarray:
    """At another speed. Of the `limits` in frames, the lower one prevails."""
    count, (fewest, most) = len(pose), limits
    low, high = (max(min(int(share * count), most), fewest) for share in settings.length)
    wanted = int(rng.integers(low, high + 1))
    if settings.frames == "random":
        return pose[_random_frames(count, wanted, rng)]
    times = _smooth_times(count, wanted, settings.warp, rng)
    before, share = times.astype(int), (times % 1).astype(np.float32)[:, None, None]
    return pose[before] * (1 - share) + pose[np.minimum(before + 1, count - 1)] * share


def moved(pose: np.ndarray, settings: AugmentSettings, rng: np.random.Generator) -> np.ndarray:
    """Turned about the origin half of the time, then stretched and shifted along each axis."""
    angle = np.radians(rng.uniform(-1, 1) * settings.rotation) * (rng.random() < 0.5)
    turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    matrix = np.float32(turn * rng.uniform(1 - settings.stretch, 1 + settings.stretch, 2))
    points = pose[..., :2].reshape(-1, 2) @ matrix + np.float32(rng.normal(0, settings.shift, 2))
    return np.dstack([points.reshape(len(pose), -1, 2), pose[..., 2]])
