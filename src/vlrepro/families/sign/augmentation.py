"""Changes to a normalised clip in time and in space, which leave its signs as they are."""

from typing import Any

import numpy as np

from vlrepro.families.sign.settings import AugmentSettings


def _random_frames(count: int, wanted: int, rng: np.random.Generator) -> np.ndarray:
    """Frames dropped, or else some shown twice."""
    if wanted <= count:
        return np.sort(rng.choice(count, wanted, replace=False))
    return np.sort([*range(count), *rng.integers(count, size=wanted - count)])


def smooth_times(count: int, wanted: int, warp: float, rng: np.random.Generator) -> np.ndarray:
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
    return at_times(pose, smooth_times(count, wanted, settings.warp, rng))


def at_times(pose: np.ndarray, times: np.ndarray) -> np.ndarray:
    before, share = times.astype(int), (times % 1).astype(np.float32)[:, None, None]
    return pose[before] * (1 - share) + pose[np.minimum(before + 1, len(pose) - 1)] * share


def moved(pose: np.ndarray, settings: Any, rng: np.random.Generator) -> np.ndarray:
    """Turned in the picture half of the time, then stretched, sheared and shifted."""
    _, joints, axes = pose[..., :-1].shape
    angle = np.radians(rng.uniform(-1, 1) * settings.rotation) * (rng.random() < 0.5)
    matrix = np.eye(axes)
    matrix[:2, :2] = [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]
    matrix *= rng.uniform(1 - settings.stretch, 1 + settings.stretch, axes)
    shift = rng.normal(0, settings.shift, axes)
    matrix += rng.normal(0, settings.shear, (axes, axes))
    shift = shift + rng.normal(0, settings.joint_shift, (joints, axes))
    points = (pose[..., :-1].reshape(-1, axes) @ np.float32(matrix)).reshape(-1, joints, axes)
    return np.dstack([points + np.float32(shift), pose[..., -1]])
