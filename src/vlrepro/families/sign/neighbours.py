"""The simple method: the training clips whose paths are nearest, by dynamic time warping."""

from collections.abc import Iterator

import numpy as np
import torch

from vlrepro.families.sign.augmentation import at_times
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.io.progress import in_batches

_FRAMES, _WARPED, _AT_ONCE = 32, 16, 256


def _paths(split: ClipSplit, poses: Poses) -> torch.Tensor:
    """(clips, frames, numbers): the model's own joints and normalisation."""
    paths = np.empty((len(split), _FRAMES, len(poses.joints), 2 + poses.has_depth), np.float32)
    for (row,) in in_batches(range(len(split)), 1, f"Nearest neighbour's {split.name} clips"):
        pose = poses.normalised(split.clips[row], split.rows[row].signer)[:, poses.joints, :-1]
        paths[row] = at_times(pose, np.linspace(0, len(pose) - 1, _FRAMES))
    return torch.from_numpy(paths).flatten(2)


def warped_distances(costs: np.ndarray) -> np.ndarray:
    """(pairs,) from the distances between their frames, (pairs, frames, frames)."""
    best = costs[:, 0].cumsum(1)
    for row in costs[:, 1:].swapaxes(0, 1):
        best[:, 1:] = np.minimum(best[:, 1:], best[:, :-1])
        # A path enters the row at any column, and goes along it from there.
        along = row.cumsum(1)
        best = along + np.minimum.accumulate(best + row - along, 1)
    return best[:, -1]


def nearest_first(split: ClipSplit, train: ClipSplit, poses: Poses) -> Iterator[list[int]]:
    """For each clip, all training rows. Only those that are nearest unwarped are then warped."""
    known = _paths(train, poses)
    for some in _paths(split, poses).split(_AT_ONCE):
        orders = torch.cdist(some.flatten(1), known.flatten(1)).argsort(dim=1, stable=True)
        for path, order in zip(some, orders, strict=True):
            near, far = order[:_WARPED], order[_WARPED:]
            distances = warped_distances(torch.cdist(path[None], known[near]).numpy())
            yield near[distances.argsort(kind="stable")].tolist() + far.tolist()
