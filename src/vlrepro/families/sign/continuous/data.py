"""The batches that both networks train on. The data stages are in the package above."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from vlrepro.engine.device import send_all
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch
from vlrepro.families.sign.clips import interpolate
from vlrepro.families.sign.continuous.ctc import steps_needed
from vlrepro.families.sign.continuous.model import RecogniserConfig
from vlrepro.families.sign.continuous.settings import AugmentSettings
from vlrepro.families.sign.continuous.translator import NO_TOKEN
from vlrepro.families.sign.poses import random_affine, warped_times
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.metrics.gloss_cleanup import Protocol, clean

_ON_THE_HOST = "rows", "lengths", "label_counts"


@dataclass(frozen=True)
class ClipDataset:
    """Gives clips and their labels end to end, and any texts padded to (B, L) as `pieces`."""

    split: ClipSplit
    config: RecogniserConfig
    augment: AugmentSettings | None  # None for held-out clips, whose labels must not shape them
    tokens: Sequence[Sequence[int]] | None = None  # of each row's text

    def __len__(self) -> int:
        return len(self.split)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        labels = [self.config.glosses.encode(self.split.rows[row].gloss) for row in rows]
        clips = list(map(self._features, rows, labels, rng.keys.tolist()))
        batch = {
            "rows": torch.tensor(rows),
            "frames": torch.from_numpy(np.concatenate(clips)),
            "lengths": torch.tensor([len(clip) for clip in clips]),
            "labels": torch.tensor([label for each in labels for label in each], dtype=torch.long),
            "label_counts": torch.tensor([len(each) for each in labels]),
        }
        if self.tokens is not None:
            texts = [torch.tensor(self.tokens[row]) for row in rows]
            batch["pieces"] = pad_sequence(texts, batch_first=True, padding_value=NO_TOKEN)
        return batch

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        """Send all but the lengths, which the host reads and would wait to get back."""
        sent = {name: tensor for name, tensor in batch.items() if name not in _ON_THE_HOST}
        return {**batch, **send_all(sent, device)}

    def _features(self, row: int, labels: Sequence[int], key: int) -> np.ndarray:
        clip, signer, poses = self.split.clips[row], self.split.rows[row].signer, self.config.poses
        if self.augment is None:
            return poses.plain(clip, signer)
        # Two steps at least, which batch statistics need.
        fewest = max(steps_needed(labels), 2) * self.config.network.frames_per_step
        pose, rng = poses.normalised(clip, signer), np.random.default_rng(key)
        pose = random_speed(pose, (fewest, poses.settings.max_frames), self.augment, rng)
        return poses.features(random_affine(pose, self.augment, rng))


def random_speed(
    pose: np.ndarray, limits: tuple[int, int], settings: AugmentSettings, rng: np.random.Generator
) -> np.ndarray:
    """Resample a pose to a random length within `limits`, of which the lower one prevails."""
    count, (fewest, most) = len(pose), limits
    low, high = (max(min(int(factor * count), most), fewest) for factor in settings.length)
    wanted = int(rng.integers(low, high + 1))
    if settings.frames == "smooth":
        return interpolate(pose, warped_times(count, wanted, settings.warp, rng))
    if wanted <= count:
        return pose[np.sort(rng.choice(count, wanted, replace=False))]
    repeated = rng.integers(count, size=wanted - count)
    return pose[np.sort([*range(count), *repeated])]


def short_clips(split: ClipSplit, config: RecogniserConfig) -> list[dict[str, object]]:
    """List the clips whose glosses cannot all fit in the network's output."""
    short = []
    for clip, row in zip(split.clips, split.rows, strict=True):
        frames = len(config.poses.kept_frames(len(clip)))
        needed = (steps_needed(row.gloss.split()) - 1) * config.network.frames_per_step + 1
        if frames < needed:
            short.append({"split": split.name, "name": row.name, "frames": frames, "needs": needed})
    return short


def cleaned(glosses: Sequence[str], split: ClipSplit, protocol: Protocol) -> list[str]:
    """Apply a scoring protocol's clean-up to one sentence of glosses for each clip of `split`."""
    return [
        clean(sentence, protocol, f"The {split.name} clip {row.name!r}")
        for sentence, row in zip(glosses, split.rows, strict=True)
    ]
