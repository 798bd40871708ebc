"""Estimates the most memory that a stage's tensors take on one GPU, without a GPU or any data."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn

from vlrepro.engine.batches import micro_batch_count, micro_batch_size
from vlrepro.engine.ema import constants
from vlrepro.engine.gradients import Objective
from vlrepro.engine.optimizers import matrices_of
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import units
from vlrepro.engine.task import Batch, Task
from vlrepro.engine.tracing import AsOnCuda, Ledger

AFFECTS_RESULTS = False
META = torch.device("meta")


@dataclass(frozen=True, kw_only=True)
class Workload:
    """A stage without its data. It is built, and its inputs are made, on the meta device."""

    frozen: Sequence[nn.Module] = ()
    passes: Sequence[Callable[[], object]] = ()  # through those, at their largest
    model: nn.Module | None = None  # what it trains, with its task
    task: Task | Any = None
    batch: Callable[[int], Batch] = lambda size: {}
    # Its inputs are as large as these params allow. The values stand for the smallest data.
    limits: Mapping[str, int] = field(default_factory=dict)
    # Beside those of training: each param that saves memory, with values that save more and more.
    savings: Mapping[str, Sequence[Any]] = field(default_factory=dict)

    def beside(self, network: nn.Module, run: Callable[[Any], object], given: object) -> Self:
        """With a further frozen network."""
        passes: list[Any] = [*self.passes, partial(run, given)]
        return replace(self, frozen=[*self.frozen, network], passes=passes)


def halvings(size: int) -> list[int]:
    return [size >> shift for shift in range(1, size.bit_length())]


def training_savings(settings: TrainSettings, processes: int) -> dict[str, Sequence[Any]]:
    share = -(-settings.batch_size // processes)
    return {
        "sharded": [True] * (processes > 1 and not settings.sharded),
        "gradient_checkpointing": [True] * (not settings.gradient_checkpointing),
        "accumulation": [-(-share // n) for n in halvings(micro_batch_size(settings, processes))],
    }


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in set(tensors))


def _tensors(*networks: nn.Module) -> list[Tensor]:
    return [tensor for each in networks for tensor in (*each.parameters(), *each.buffers())]


def estimate(work: Workload, settings: TrainSettings | None, processes: int) -> dict[str, int]:
    """Bytes by their use, at the moment when they are most."""
    with torch.no_grad(), META, AsOnCuda(), Ledger(_tensors(*work.frozen)) as ledger:
        for run in work.passes:
            run()
    uses = {"activations": ledger.peak}
    if work.model is not None and settings is not None:
        uses = _training(work, work.model, settings, processes, ledger.peak)
    return {"frozen networks": _bytes(_tensors(*work.frozen)), **uses}


def _training(
    work: Workload, model: nn.Module, settings: TrainSettings, processes: int, encoding: int
) -> dict[str, int]:
    is_sharded = settings.is_sharded(processes)
    shares = processes if is_sharded else 1
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    whole, gradients = _bytes(_tensors(model)), _bytes(trained) // shares
    state, scratch = _optimizer(model, settings.optimizer, processes if is_sharded else None)
    passes, validation = _passes(work, model, settings, processes)
    moments = [
        {"gradients": gradients, "activations": encoding},
        {"gradients": gradients, "optimiser's scratch": scratch},
        {"gathered EMA": whole * is_sharded, "activations": validation},
    ]
    if is_sharded:
        # While one unit runs, the next is fetched and the last one's gradient is sent.
        inside = [set(unit.parameters()) for unit in units(model)]
        rest = _bytes(set(model.parameters()).difference(*inside))
        gathered = 3 * rest + 5 * max(map(_bytes, inside), default=0)
        moments.append({"gradients": gradients, "gathered": gathered, "activations": passes})
    else:
        moments.append({"gradients and activations": passes})
    averaged = whole // shares if is_sharded else whole - _bytes(constants(model))
    return {
        "weights": whole // shares,
        "EMA": averaged * (is_sharded or settings.averaging_power is not None),
        "optimiser": state // shares,
        "buckets of gradients": gradients * (processes > shares),
        **max(moments, key=lambda uses: sum(uses.values())),
    }


def _optimizer(model: nn.Module, kind: str, gathered_at_once: int | None) -> tuple[int, int]:
    """The bytes of its whole state, and the most that a step takes beside that."""
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    if kind == "adafactor":
        factors = (
            sum(w.nbytes // n for n in w.shape[-2:]) if w.ndim > 1 else w.nbytes for w in weights
        )
        return sum(factors), max(w.nbytes for w in weights) * (6 if gathered_at_once else 3)
    matrices = matrices_of(model)[0] if kind == "muon" else []
    scratch: Counter[int] = Counter()
    for weight in matrices:  # a direction, its update, and Gram matrices
        side = min(len(weight), weight.numel() // len(weight))
        own = 2 * weight.nbytes + 6 * 4 * side**2
        scratch[side] = (
            max(scratch[side], own * gathered_at_once) if gathered_at_once else scratch[side] + own
        )
    return 2 * _bytes(weights) - _bytes(matrices), max(scratch.values(), default=0)


def _passes(
    work: Workload, model: nn.Module, settings: TrainSettings, processes: int
) -> tuple[int, int]:
    """The peaks of a microbatch in training, with its gradients unless sharded, and validation."""
    size, is_sharded = micro_batch_size(settings, processes), settings.is_sharded(processes)
    objective, rng = Objective(model, work.task, settings), Randomness.of(range(size))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    with Ledger(_tensors(model)) as ledger:
        with META:
            batch = work.batch(size)
        with torch.no_grad(), AsOnCuda():
            work.task.loss(model, batch, rng)
        validation, ledger.peak = ledger.peak, 0
        for weight in trained:
            if is_sharded:
                weight.register_post_accumulate_grad_hook(lambda done: setattr(done, "grad", None))
            elif micro_batch_count(settings, processes) > 1:
                weight.grad = torch.empty_like(weight)
        with AsOnCuda(settings.mixed_precision, caches_weights=not is_sharded) as cuda:
            loss = objective(batch, rng)[1]["loss"]
            cuda.end_forward_pass()
            # Given a tensor, torch would leave the mode, and recomputed blocks would not be cast.
            torch.autograd.backward(torch.autograd.graph.get_gradient_edge(loss), loss.detach())
    return ledger.peak, validation
