"""Computes one batch's gradient, over all its microbatches and processes."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import nullcontext
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.distributed import all_gather_int, all_reduce, process_count
from vlrepro.engine.extending import Step, with_terms
from vlrepro.engine.history import TASK_LOSS
from vlrepro.engine.precision import LossScale, autocast, training_dtype
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import local, shard
from vlrepro.engine.task import Batch, Task
from vlrepro.engine.threads import apart_from_workers
from vlrepro.nn.layers import set_recomputing


class Objective(nn.Module):
    """A model with its task's loss, as one module.

    This is what is replicated or sharded, so that a task may call any method of its model.
    """

    def __init__(self, model: nn.Module, task: Task, settings: TrainSettings) -> None:
        super().__init__()
        self.model = model
        self.task = task
        self.terms = settings.extra_losses or {}
        set_recomputing(model, settings.gradient_checkpointing)

    def forward(self, batch: Batch, rng: Randomness) -> tuple[int, dict[str, Tensor]]:
        """Return the count of the loss's items, and the sums of the loss and of its parts."""
        loss = self.task.loss(self.model, batch, rng)
        without_terms = {TASK_LOSS: loss.total} if self.terms else {}
        loss = with_terms(loss, self.terms, Step(self.model, batch, loss.outputs, rng))
        parts = {name: value.detach() for name, value in {**loss.parts, **without_terms}.items()}
        return loss.count, {"loss": loss.total, **parts}


class Gradients:
    """Runs the forward and backward passes. It puts the model on the device, or shards it."""

    def __init__(
        self,
        objective: Objective,
        settings: TrainSettings,
        device: torch.device,
        may_skip_weights: bool = False,
    ) -> None:
        self._settings = settings
        self._device = device
        self._model = objective.model
        self._is_sharded = settings.is_sharded(process_count())
        self._is_replicated = process_count() > 1 and not self._is_sharded
        self._objective: Any = objective
        if self._is_sharded:
            shard(objective, device, may_skip_weights)
        else:
            objective.to(device)
        if self._is_replicated:
            self._objective = nn.parallel.DistributedDataParallel(
                objective, find_unused_parameters=may_skip_weights
            )
        self._weights = list(objective.parameters())
        self.dtype = training_dtype(device, settings.mixed_precision)
        self.scale: LossScale | None = None
        self.overflowed: Tensor | None = None  # in float16, whether the last gradient did

    @property
    def lacks_scale(self) -> bool:
        return self.dtype == torch.float16 and self.scale is None

    @property
    def needs_dry_run(self) -> bool:
        return self._is_replicated or self.lacks_scale

    def dry_run(self, batch: Batch, rng: Randomness) -> None:
        """Run passes before the first step, which leave no trace in the model.

        DistributedDataParallel rearranges its buckets after the first pass, and then sums in
        another order, so a resumed run would round differently. In float16, the passes search for
        the loss scale to start from.
        """
        buffers = [buffer.clone() for buffer in self._model.buffers()]
        if self.lacks_scale:
            for power in range(18, -14, -3):
                self.scale = LossScale(2.0**power, self._device)
                self.compute([(batch, rng, True)])
                self._model.zero_grad()
                if not self.overflowed:
                    break
            self.scale = LossScale(2.0 ** (power - 2), self._device)  # early gradients soon grow
        else:
            self._pass(batch, rng)
            self._model.zero_grad()
        for buffer, before in zip(self._model.buffers(), buffers, strict=True):
            buffer.copy_(before)

    def _pass(self, batch: Batch, rng: Randomness) -> tuple[int, dict[str, Tensor]]:
        # The cache would hold on to a copy of every gathered weight.
        with autocast(self._device, self.dtype, cache_enabled=not self._is_sharded):
            # `fully_shard` would send all of a dict to the device.
            count, losses = self._objective(MappingProxyType(batch), rng)
        with apart_from_workers():
            (losses["loss"] * self.scale.value if self.scale else losses["loss"]).backward()
        return count, losses

    def compute(self, micro_batches: Iterable[tuple[Batch, Randomness, bool]]) -> dict[str, Tensor]:
        """Leave the clipped mean gradient in the weights. Return the mean losses and its norm."""
        sums: dict[str, Any] = defaultdict(float)
        count = 0
        for batch, rng, is_last in micro_batches:
            defers_sync = self._is_replicated and not is_last
            with self._objective.no_sync() if defers_sync else nullcontext():
                micro_batch_count, losses = self._pass(batch, rng)
            count += micro_batch_count
            for name, value in losses.items():
                sums[name] += value.detach().float()
        count = sum(all_gather_int(count))
        totals = all_reduce(list(sums.values()))
        means = {name: total / count for name, total in zip(sums, totals, strict=True)}
        # The gradients are already the processes' mean.
        return {**means, "gradient_norm": self._clip(count / process_count())}

    @torch.no_grad()
    def _clip(self, divisor: Any) -> Tensor:
        """Divide the gradients by `divisor` and clip them. Return their norm before clipping."""
        gradients = [local(weight.grad) for weight in self._weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients)
        if self._is_sharded:
            norm = all_reduce([norm.square()])[0].sqrt()
        if self.scale:
            divisor = divisor * self.scale.value
        norm = norm / divisor
        limit = self._settings.clip_norm or math.inf
        # One pass both averages over the examples and clips.
        torch._foreach_mul_(gradients, (limit / norm).clamp(max=1) / divisor)
        if self.scale:
            self.overflowed = ~norm.isfinite()
            # An overflow costs its step. It is divergence only once the scale can fall no further.
            norm = norm.masked_fill(self.overflowed & self.scale.can_fall(), 0)
            self.scale.update(self.overflowed)
        return norm
