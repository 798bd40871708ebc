"""The classifier's examples and objective."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.distributed import announce
from vlrepro.engine.fit import Job
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.errors import UserError
from vlrepro.families.sign.isolated.design import Design
from vlrepro.families.sign.isolated.network import shares_of
from vlrepro.families.sign.isolated.settings import AugmentSettings, Params
from vlrepro.families.sign.poses import Poses
from vlrepro.families.sign.prepared import ClipSplit
from vlrepro.io.layout import PREPARED
from vlrepro.pipeline.training import Training

UNKNOWN = -100  # a sign that training lacks. It counts as wrong
_KEPT_POINTS = 2**25


class Clips:
    def __init__(self, split: ClipSplit, design: Design, augment: AugmentSettings | None) -> None:
        numbers = {sign: number for number, sign in enumerate(design.signs)}
        self.labels = np.array([numbers.get(gloss, UNKNOWN) for gloss in split.glosses], np.int64)
        self._design, self._augment = design, augment
        largest = max((clip[..., 0].size for clip in split.clips), default=1)
        self.pose = lru_cache(_KEPT_POINTS // largest)(
            lambda row: design.poses.normalised(split.clips[row], split.rows[row].signer)
        )

    def __len__(self) -> int:
        return len(self.labels)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        design, augment = self._design, self._augment
        frames = [
            design.augmented(self.pose(row), augment, key)
            if augment
            else design.plain(self.pose(row))
            for row, key in zip(rows.tolist(), rng.keys.tolist(), strict=True)
        ]
        return {
            "frames": torch.from_numpy(np.stack(frames)),
            "labels": torch.from_numpy(self.labels[rows]),
        }


@dataclass(frozen=True)
class Classification:
    label_smoothing: float

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        """The mean of the members' cross-entropies. CUDA's own is not deterministic."""
        logits = model(batch["frames"])
        classes = torch.arange(logits.shape[2], device=logits.device)
        is_right = batch["labels"][:, None, None] == classes
        wanted = is_right * (1 - self.label_smoothing) + self.label_smoothing / len(classes)
        total = -(wanted * F.log_softmax(logits, 2)).mean(1).sum()
        return Loss(total, len(logits), outputs={"logits": logits})

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> list[float]:
        loss = self.loss(model, batch, rng)
        right = (shares_of(loss.outputs["logits"]).argmax(1) == batch["labels"]).sum()
        return [loss.total.item(), right.item(), len(batch["labels"])]

    def score(self, results: Sequence[list[float]]) -> dict[str, float]:
        loss, right, count = np.sum(results, 0).tolist()
        return {"loss": loss / count, "accuracy": right / count, "error": 1 - right / count}


def require_signs(labels: Sequence[str]) -> None:
    """Refuses sentences. A sign may have several words, as "thank you", but it has many clips."""
    counts = Counter(labels)
    sentences = [label for label, clips in counts.items() if " " in label and clips == 1]
    if len(sentences) > len(counts) / 2:
        raise UserError(
            f"{len(sentences)} of the {len(counts)} labels have several words and only one "
            f"training clip, such as {sentences[0]!r}. For sentences, run `vlrepro preset "
            "default`. If each is one sign, add clips, or join its words with hyphens."
        )


def training(params: Params, device: torch.device) -> Training:
    train, valid = (ClipSplit(PREPARED, name) for name in ("train", "valid"))
    require_signs(train.glosses)
    signs, poses = sorted({*train.glosses}), Poses.fitted(train, params.keypoints)
    if params.keypoints.normalise == "body" and not poses.skeleton.shoulders:
        announce("keypoints.shoulders names none, so each clip is normalised by its spread.")
    design = Design(train.form, poses, signs, params.network)
    datasets = Clips(train, design, params.augment), Clips(valid, design, None)
    task = Classification(params.network.label_smoothing)
    job = Job(design.build(), task, *datasets, params.train, params.seed)
    return Training(job, design.described(), must_match=("signs",))
