"""Batches of clips, end to end, with their labels."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from vlrepro.engine.device import send_all
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch
from vlrepro.families.sign.augmentation import moved, resampled
from vlrepro.families.sign.ctc import steps_needed
from vlrepro.families.sign.design import Design
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.families.sign.settings import AugmentSettings

NO_TOKEN = -100
_ON_THE_HOST = "rows", "lengths", "label_counts"


def short_clips(split: ClipSplit, design: Design) -> list[dict[str, object]]:
    """Those whose glosses cannot all fit in the network's output."""
    found = []
    for row, about in enumerate(split.rows):
        frames = len(design.poses.kept_frames(len(split.clips[row])))
        needed = (steps_needed(about.gloss.split()) - 1) * design.network.frames_per_step + 1
        if frames < needed:
            found.append(
                {"split": split.name, "name": about.name, "frames": frames, "needs": needed}
            )
    return found


@dataclass(frozen=True)
class ClipDataset:
    split: ClipSplit
    design: Design
    augment: AugmentSettings | None  # None for held-out clips, whose labels must not shape them
    tokens: Sequence[Sequence[int]] | None = None  # of each row's text

    def __len__(self) -> int:
        return len(self.split)

    def _frames(self, row: int, labels: Sequence[int], key: int) -> np.ndarray:
        clip, signer = self.split.clips[row], self.split.rows[row].signer
        poses = self.design.poses
        if self.augment is None:
            return poses.plain(clip, signer)
        # Two steps at least, which batch statistics need.
        fewest = max(steps_needed(labels), 2) * self.design.network.frames_per_step
        pose, rng = poses.normalised(clip, signer), np.random.default_rng(key)
        pose = resampled(pose, (fewest, poses.settings.max_frames), self.augment, rng)
        return poses.features(moved(pose, self.augment, rng))

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        labels = [self.design.glosses.labels(self.split.rows[row].gloss) for row in rows]
        clips = list(map(self._frames, rows, labels, rng.keys.tolist()))
        batch = {
            "rows": torch.tensor(rows),
            "frames": torch.from_numpy(np.concatenate(clips)),
            "lengths": torch.tensor(list(map(len, clips))),
            "labels": torch.tensor([label for seq in labels for label in seq], dtype=torch.long),
            "label_counts": torch.tensor(list(map(len, labels))),
        }
        if self.tokens is not None:
            texts = [torch.tensor(self.tokens[row]) for row in rows]
            batch["pieces"] = nn.utils.rnn.pad_sequence(texts, True, NO_TOKEN)
        return batch

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        """The host goes by the lengths, and would wait to get them back."""
        sent = send_all({n: t for n, t in batch.items() if n not in _ON_THE_HOST}, device)
        return {**batch, **sent}
