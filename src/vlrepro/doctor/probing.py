"""Two training steps whose losses and gradients can be compared between devices."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn

from vlrepro.engine.batches import Loader
from vlrepro.engine.device import choose_device, send
from vlrepro.engine.fit import Job
from vlrepro.engine.gradients import Gradients, Objective
from vlrepro.engine.optimizers import Optimizers
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.sharding import full_tensor

CPU = torch.device("cpu")


class _NoiseOfTheCpu(Randomness):
    def normal(self, name: str, shape: Sequence[int], device: torch.device | str = "cpu") -> Tensor:
        return send(super().normal(name, shape), torch.device(device))


@dataclass(frozen=True)
class Probe:
    losses: Tensor
    gradients: list[Tensor]  # of each weight, in the first step

    def against(self, other: Self) -> dict[str, float]:
        """Return the largest relative differences. A gradient that is all rounding is ignored."""
        sizes = torch.stack([gradient.norm() for gradient in other.gradients])
        pairs = zip(self.gradients, other.gradients, strict=True)
        errors = torch.stack([ours.dist(theirs) for ours, theirs in pairs])
        return {
            "loss": float((self.losses / other.losses - 1).abs().max()),
            "gradient": float((errors / sizes.clamp(min=0.02 * sizes.norm())).max()),
        }


@torch.no_grad()
def _scramble(model: nn.Module) -> None:
    """Add noise to the weights, since branches that start at zero hide what they compute."""
    generator = torch.Generator().manual_seed(0)
    for weight in (weight for weight in model.parameters() if weight.ndim > 1):
        noise = torch.randn(weight.shape, generator=generator)
        weight.add_(noise, alpha=0.5 * weight[0].numel() ** -0.5)


def probe(job: Job, device: torch.device, is_mixed: bool) -> Probe:
    """Train the job's model for two steps on `device`, with the same noise on every device."""
    is_sharded = job.settings.sharded and device == choose_device()
    settings = replace(job.settings, mixed_precision=is_mixed, sharded=is_sharded, clip_norm=None)
    _scramble(job.model.train())
    engine = Gradients(Objective(job.model, job.task, settings), settings, device)
    optimizers, losses, gradients = Optimizers(job.model, settings), [], list[Tensor]()
    with closing(Loader(job.train, settings, job.seed, range(1, 3), device)) as loader:
        for step in (1, 2):
            given = [
                (b, _NoiseOfTheCpu(rng.keys), last) for b, rng, last in loader.microbatches(step)
            ]
            if engine.lacks_scale:
                engine.dry_run(*given[0][:2])
            losses.append(engine.compute(given)["loss"].cpu())
            found = (weight.grad for weight in job.model.parameters() if weight.grad is not None)
            gradients = gradients or [
                full_tensor(gradient).to(CPU, copy=True) for gradient in found
            ]
            optimizers.step(1e-3, engine.overflowed)
    return Probe(torch.stack(losses), gradients)
