"""The matcher's objective: the shared loss, and a contrastive term between images and texts."""

import math
from dataclasses import dataclass, replace
from typing import cast

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.reasoning.photos.network import LOGIT_SCALE, Matcher
from vlrepro.families.reasoning.task import NO_LABEL, STEPS, ChoiceTask

_EFFECTIVE_NEGATIVES = 256  # the negatives together count as so many, however many there are
_STEP_WEIGHTS = {"answer": 1.0, "rationale": 0.5}


@dataclass(frozen=True)
class MatchingTask(ChoiceTask):
    """An image must also prefer its right texts to many other images' answers."""

    contrastive_weight: float
    negatives: Tensor  # (N, D): the sentence vectors of those answers

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        loss = super().loss(model, batch, rng)
        if "regions" not in batch:  # the network sees only text
            return loss
        contrastive = self._contrastive_loss(cast(Matcher, model), batch)
        total = loss.total + self.contrastive_weight * contrastive
        return replace(loss, total=total, parts={**loss.parts, "contrastive_loss": contrastive})

    def _contrastive_loss(self, network: Matcher, batch: Batch) -> Tensor:
        """Return the InfoNCE loss of the right answers and rationales, summed over questions."""
        images = F.embedding(batch["answer.region"], network.appearances(batch["regions"]))
        negatives = network.centred(send(self.negatives, images.device))
        logits = LOGIT_SCALE * (images @ negatives.T).float()
        negative = logits.logsumexp(1) + math.log(_EFFECTIVE_NEGATIVES / len(negatives))
        total = images.new_zeros(())
        for step, labels in zip(STEPS, batch["labels"].T, strict=True):
            texts = network.centred(batch[f"{step}.candidates"])
            is_right = labels[:, None] == torch.arange(texts.shape[1], device=labels.device)
            positive = LOGIT_SCALE * ((texts * images[:, None]).sum(2) * is_right).sum(1)
            losses = F.softplus(negative - positive) * (labels != NO_LABEL)
            total = total + _STEP_WEIGHTS[step] * losses.sum()
        return total
