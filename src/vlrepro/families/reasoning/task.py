"""The objective: choose the right answer and, given that answer, the right rationale."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss, totals

STEPS = ("answer", "rationale")  # the groups of prompts in a training batch
ABSENT = -1e30  # the logit of a choice that a question lacks
NO_LABEL = -1  # for the rationale of a question that has none


@dataclass(frozen=True)
class ChoiceTask:
    """Cross-entropy over a question's choices, or the binary cross-entropy of each choice alone."""

    kind: Literal["softmax", "binary"]

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        logits, labels = torch.stack(logits_of(model, batch), 1), batch["labels"]
        losses = self._losses(logits, labels)
        parts = {f"{step}_loss": loss for step, loss in zip(STEPS, losses, strict=True)}
        outputs = {"logits": logits, "is_choice": logits > ABSENT}
        return Loss(losses.mean(), len(labels), parts, outputs)

    def _losses(self, logits: Tensor, labels: Tensor) -> Tensor:
        """Return each step's loss (2,), summed over the questions, for logits (B, 2, choices)."""
        is_right = labels[..., None] == torch.arange(logits.shape[-1], device=logits.device)
        if self.kind == "softmax":
            return -(logits.log_softmax(-1) * is_right).sum((0, 2))
        each = F.binary_cross_entropy_with_logits(logits, is_right.float(), reduction="none")
        return (each.sum(2) / (logits > ABSENT).sum(2).clamp(min=1)).sum(0)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> dict[str, float]:
        logits = torch.stack(logits_of(model, batch), 1)
        labels = batch["labels"].cpu().numpy()
        found = outcomes(logits.cpu().numpy(), labels)
        has_rationales = labels[:, 1] != NO_LABEL
        return {
            "loss": self._losses(logits, batch["labels"]).mean().item(),
            "count": len(labels),
            "q_to_a": int(found["q_to_a"].sum()),
            "ties": int(found["ties"].sum()),
            "solved": int(found["q_to_ar"].sum()),  # with rationales or without
            "with_rationales": int(has_rationales.sum()),
            "qa_to_r": int(found["qa_to_r"][has_rationales].sum()),
            "q_to_ar": int(found["q_to_ar"][has_rationales].sum()),
        }

    def score(self, results: Sequence[dict[str, float]]) -> dict[str, float]:
        sums = totals(results)
        scores = {name: sums[name] / sums["count"] for name in ("loss", "q_to_a", "ties")}
        if with_rationales := sums["with_rationales"]:
            scores |= {name: sums[name] / with_rationales for name in ("qa_to_r", "q_to_ar")}
        return {**scores, "error": 1 - sums["solved"] / sums["count"]}


def logits_of(model: Any, batch: Batch, groups: Sequence[str] = STEPS) -> list[Tensor]:
    """Return the logits (B, choices) of each group of prompts, padded with `ABSENT` to one width.

    Each region is encoded once, whatever the number of candidates and groups.
    """
    appearances = model.appearances(batch["regions"]) if "regions" in batch else None
    found = []
    for group in groups:
        prefix = f"{group}."
        prompts = {key.removeprefix(prefix): batch[key] for key in batch if key.startswith(prefix)}
        logits = model(appearances, prompts).float()
        found.append(logits.masked_fill(~prompts["is_choice"], ABSENT))
    width = max(logits.shape[1] for logits in found)
    return [F.pad(logits, (0, width - logits.shape[1]), value=ABSENT) for logits in found]


def outcomes(logits: np.ndarray, labels: np.ndarray) -> dict[str, np.ndarray]:
    """Judge each question, by its logits (N, 2, choices) and its labels (N, 2).

    Return for each accuracy whether it is right, and under "ties" whether it has one. A tie is
    wrong, and a rationale that a question lacks is right.
    """
    is_label = np.arange(logits.shape[-1]) == labels[..., None]
    of_label = np.where(is_label, logits, 0).sum(-1)
    best_other = np.where(is_label, -np.inf, logits).max(-1)
    margins = np.where(labels == NO_LABEL, 1, of_label - best_other)
    is_right = margins > 0
    return {
        "q_to_a": is_right[:, 0],
        "qa_to_r": is_right[:, 1],
        "q_to_ar": is_right.all(1),
        "ties": (margins == 0).any(1),
    }
