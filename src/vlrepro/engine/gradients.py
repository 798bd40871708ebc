"""One batch's gradient, over all its microbatches and processes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.device import autocast
from vlrepro.engine.extending import Step, with_terms
from vlrepro.engine.processes import averaging_gradients, from_each, process_count, summed
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Batch, Task


class _Objective(nn.Module):
    """DistributedDataParallel wraps this, so that a task may call any method of its model."""

    def __init__(self, model: nn.Module, task: Task, settings: TrainSettings) -> None:
        super().__init__()
        self.model, self.task, self.terms = model, task, settings.extra_losses or {}

    def forward(self, batch: Batch, rng: Randomness) -> tuple[int, dict[str, Tensor]]:
        loss = self.task.loss(self.model, batch, rng)
        loss = with_terms(loss, self.terms, Step(self.model, batch, loss.outputs, rng))
        return loss.count, {"loss": loss.total, **{n: v.detach() for n, v in loss.parts.items()}}


class Gradients:
    def __init__(
        self, model: nn.Module, task: Task, settings: TrainSettings, device: torch.device
    ) -> None:
        self._objective: Any = averaging_gradients(_Objective(model, task, settings))
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        self._settings, self._device = settings, device

    def compute(self, micro_batches: Iterable[tuple[Batch, Randomness, bool]]) -> dict[str, Tensor]:
        """Leaves the clipped mean gradient in the weights, and returns the batch's figures."""
        sums: dict[str, Any] = defaultdict(float)
        count = 0
        for batch, rng, is_last in micro_batches:
            with nullcontext() if is_last or process_count() == 1 else self._objective.no_sync():
                with autocast(self._device, self._settings.mixed_precision):
                    micro_batch_count, losses = self._objective(batch, rng)
                losses["loss"].backward()
            count += micro_batch_count
            for name, value in losses.items():
                sums[name] += value.detach().float()
        count = sum(from_each(count))
        means = {n: total / count for n, total in zip(sums, summed([*sums.values()]), strict=True)}
        divisor = count / process_count()  # the gradients are already the processes' mean
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients) / divisor
        limit = self._settings.clip_norm or math.inf
        # One pass both averages over the examples and clips.
        torch._foreach_mul_(gradients, (limit / norm).clamp(max=1) / divisor)
        return {**means, "gradient_norm": norm}
