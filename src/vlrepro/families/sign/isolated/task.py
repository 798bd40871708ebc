"""The classifier's objective, and the accuracy that chooses its weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.sign.isolated.network import ensemble_probs


@dataclass(frozen=True)
class ClassificationTask:
    """The mean of the members' label-smoothed cross-entropies."""

    label_smoothing: float

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        logits = model(batch["frames"])
        # Written out, since CUDA's own cross-entropy is not deterministic.
        classes = torch.arange(logits.shape[2], device=logits.device)
        one_hot = batch["labels"][:, None, None] == classes
        targets = one_hot * (1 - self.label_smoothing) + self.label_smoothing / len(classes)
        total = -(targets * F.log_softmax(logits, 2)).mean(1).sum()
        return Loss(total, len(logits), outputs={"logits": logits})

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> list[float]:
        loss = self.loss(model, batch, rng)
        right = (ensemble_probs(loss.outputs["logits"]).argmax(1) == batch["labels"]).sum()
        return [loss.total.item(), right.item(), len(batch["labels"])]

    def score(self, results: Sequence[list[float]]) -> dict[str, float]:
        loss, right, count = np.sum(results, 0).tolist()
        return {"loss": loss / count, "accuracy": right / count, "error": 1 - right / count}
