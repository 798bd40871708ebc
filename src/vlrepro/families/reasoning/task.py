"""The objective: the right answer and, given that, the right rationale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, totals

STEPS = ("answer", "rationale")  # a batch has the prompts of each under its name
ABSENT = -1e30  # the logit of a choice that a question lacks


def logits_of(model: Any, batch: Batch, groups: Sequence[str] = STEPS) -> list[Tensor]:
    """Each region is encoded once, whatever the number of candidates and groups."""
    appearances = model.appearances(batch["regions"]) if "regions" in batch else None
    prompts = (
        {
            key.removeprefix(f"{g}."): value
            for key, value in batch.items()
            if key.startswith(f"{g}.")
        }
        for g in groups
    )
    found = [
        model(appearances, each).float().masked_fill(~each["is_choice"], ABSENT) for each in prompts
    ]
    most = max(logits.shape[1] for logits in found)
    return [F.pad(logits, (0, most - logits.shape[1]), value=ABSENT) for logits in found]


def leads(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The labelled choice's lead over the best other. Only a positive one is right."""
    is_true = np.arange(logits.shape[-1]) == labels[..., None]
    return np.where(is_true, logits, 0).sum(-1) - np.where(is_true, -np.inf, logits).max(-1)


def outcomes(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """For each question, from (N, 2, choices) and (N, 2). An absent rationale counts as right."""
    lead = np.where(labels < 0, 1, leads(logits, labels))
    is_right = lead > 0
    return {
        "q_to_a": is_right[:, 0],
        "qa_to_r": is_right[:, 1],
        "q_to_ar": is_right.all(1),
        "ties": (lead == 0).any(1),
    }


@dataclass(frozen=True)
class ChoiceTask:
    kind: str

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """(2,), summed over the questions."""
        is_true = labels[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        if self.kind == "softmax":
            return -(logits.log_softmax(-1) * is_true).sum((0, 2))
        each = F.binary_cross_entropy_with_logits(logits, is_true.float(), reduction="none")
        return (each.sum(2) / (logits > ABSENT).sum(2).clamp(min=1)).sum(0)

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        logits = torch.stack(logits_of(model, batch), 1)
        losses = self._losses(logits, batch["labels"])
        parts = {f"{step}_loss": loss for step, loss in zip(STEPS, losses, strict=True)}
        return Loss(
            losses.mean(),
            len(batch["labels"]),
            parts,
            {"logits": logits, "is_choice": logits > ABSENT},
        )

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> dict[str, float]:
        logits, labels = torch.stack(logits_of(model, batch), 1), batch["labels"]
        found = outcomes(logits.cpu().numpy(), labels.cpu().numpy())
        sums = {name: int(hits.sum()) for name, hits in found.items()}
        without = int((labels[:, 1] < 0).sum())
        both = int(found["q_to_ar"][labels[:, 1].cpu().numpy() >= 0].sum())
        sums |= {
            "qa_to_r": sums["qa_to_r"] - without,
            "both": both,
            "reasoned": len(labels) - without,
        }
        return {"loss": self._losses(logits, labels).mean().item(), **sums, "count": len(labels)}

    def score(self, results: Sequence[dict[str, float]]) -> dict[str, float]:
        sums = totals(results)
        count, reasoned = sums["count"], sums["reasoned"]
        scores = {name: sums[name] / count for name in ("loss", "q_to_a", "ties")}
        if reasoned:
            scores |= {"qa_to_r": sums["qa_to_r"] / reasoned, "q_to_ar": sums["both"] / reasoned}
        return {**scores, "error": 1 - sums["q_to_ar"] / count}
