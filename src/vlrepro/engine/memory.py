"""Estimates the most memory that a stage's tensors take on one GPU, without a GPU or any data.

The network runs on the meta device, where tensors have shapes but no values, as CUDA would run it.
"""

import math
import weakref
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from vlrepro.engine.batches import micro_batch_count, micro_batch_size
from vlrepro.engine.custom_optimizer import build_optimizers
from vlrepro.engine.ema import constants
from vlrepro.engine.gradients import Objective
from vlrepro.engine.optimizers import matrices_of
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.sharding import units
from vlrepro.engine.task import Batch, Task

AFFECTS_RESULTS = False
META = torch.device("meta")
# Of the operations that CUDA's autocast changes, those whose results are large.
_HALVED = {
    *("linear", "conv1d", "conv2d", "conv_transpose2d", "scaled_dot_product_attention"),
    *("matmul", "__matmul__", "bmm", "baddbmm"),
}
_WIDENED = {"layer_norm", "group_norm", "softmax", "log_softmax"}
_WITH_FORMULA = ("adam", "adamw", "muon", "adafactor")  # other optimisers are measured


class AsOnCuda(TorchFunctionMode):
    """Imitates CUDA on the meta device: its fused attention and, if `is_mixed`, its autocast."""

    def __init__(self, is_mixed: bool = False, caches_weights: bool = False) -> None:
        super().__init__()
        self._is_mixed = is_mixed
        self._caches_weights = caches_weights
        self._halved: dict[Tensor, Tensor] = {}

    def end_forward_pass(self) -> None:
        """Drop the cached half-precision weights, as leaving autocast does."""
        self._halved = {}
        self._caches_weights = False

    def _cast(self, value: Any, dtype: torch.dtype) -> Any:
        if not (isinstance(value, Tensor) and value.is_floating_point()):
            return value
        if not (self._caches_weights and value.is_leaf and value.requires_grad):
            return value.to(dtype)
        if value not in self._halved or self._halved[value].dtype != dtype:
            self._halved[value] = value.to(dtype)
        return self._halved[value]

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(function, "__name__", "")
        if self._is_mixed and (name in _HALVED or name in _WIDENED):
            dtype = torch.bfloat16 if name in _HALVED else torch.float32
            args = [self._cast(value, dtype) for value in args]
            kwargs = {key: self._cast(value, dtype) for key, value in (kwargs or {}).items()}
        if function is F.scaled_dot_product_attention:
            return torch.ops.aten._scaled_dot_product_efficient_attention(*args[:3], None, True)[0]
        return function(*args, **kwargs or {})


class _MemoryCounter(TorchDispatchMode):
    """Counts the bytes of the tensors that are made inside it, for as long as they live."""

    def __init__(self, existing: Iterable[Tensor] = ()) -> None:
        super().__init__()
        self.live = self.peak = 0
        self._seen = weakref.WeakSet(tensor.untyped_storage() for tensor in existing)

    def _free(self, size: int) -> None:
        self.live -= size

    def __torch_dispatch__(
        self, operation: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = operation(*args, **kwargs or {})
        for tensor in result if isinstance(result, tuple | list) else [result]:
            if isinstance(tensor, Tensor) and (made := tensor.untyped_storage()) not in self._seen:
                self._seen.add(made)
                weakref.finalize(made, self._free, made.nbytes())
                self.live += made.nbytes()
        self.peak = max(self.peak, self.live)
        return result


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
        """Return this workload with a further frozen `network`, whose pass is `run(given)`."""
        passes: list[Any] = [*self.passes, partial(run, given)]
        return replace(self, frozen=[*self.frozen, network], passes=passes)


def halvings(size: int) -> list[int]:
    """Return a half of `size`, a quarter and so on, rounded down, as far as 1."""
    return [size >> shift for shift in range(1, size.bit_length())]


def training_savings(settings: TrainSettings, processes: int) -> dict[str, Sequence[Any]]:
    """Return each training setting that saves memory, with values that save more and more."""
    share = math.ceil(settings.batch_size / processes)
    sizes = halvings(micro_batch_size(settings, processes))
    return {
        "sharded": [True] if processes > 1 and not settings.sharded else [],
        "gradient_checkpointing": [] if settings.gradient_checkpointing else [True],
        "accumulation": [math.ceil(share / size) for size in sizes],
    }


def _bytes(tensors: Iterable[Tensor]) -> int:
    return sum(tensor.nbytes for tensor in set(tensors))


def _tensors(*networks: nn.Module) -> list[Tensor]:
    return [tensor for each in networks for tensor in (*each.parameters(), *each.buffers())]


def estimate(work: Workload, settings: TrainSettings | None, processes: int) -> dict[str, int]:
    """Return the bytes on one GPU at the stage's peak, by what they are used for."""
    with torch.no_grad(), META, AsOnCuda(), _MemoryCounter(_tensors(*work.frozen)) as counter:
        for run in work.passes:
            run()
    uses = {"activations": counter.peak}
    if work.model is not None and settings is not None:
        uses = _training_memory(work, work.model, settings, processes, counter.peak)
    return {"frozen networks": _bytes(_tensors(*work.frozen)), **uses}


def _training_memory(
    work: Workload, model: nn.Module, settings: TrainSettings, processes: int, encoding: int
) -> dict[str, int]:
    is_sharded = settings.is_sharded(processes)
    shares = processes if is_sharded else 1
    is_averaged = settings.averaging_power is not None
    if settings.optimizer in _WITH_FORMULA:
        state, scratch = _optimizer_memory(
            model, settings.optimizer, processes if is_sharded else None
        )
    else:  # first, since it may freeze weights
        state, scratch, has_modes = _measure_optimizer(model, settings)
        scratch //= shares
        is_averaged |= has_modes
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    weights = _bytes(_tensors(model))
    gradients = _bytes(trained) // shares
    passes, validation = _pass_memory(work, model, settings, processes)
    moments = [
        {"gradients": gradients, "activations": encoding},
        {"gradients": gradients, "optimiser's scratch": scratch},
        {"gathered EMA": weights if is_sharded else 0, "activations": validation},
    ]
    if is_sharded:
        # While one unit runs, the next is fetched and the last one's gradient is sent.
        inside = [set(unit.parameters()) for unit in units(model)]
        rest = _bytes(set(model.parameters()).difference(*inside))
        gathered = 3 * rest + 5 * max(map(_bytes, inside), default=0)
        moments.append({"gradients": gradients, "gathered": gathered, "activations": passes})
    else:
        moments.append({"gradients and activations": passes})
    averaged = 0
    if is_sharded:
        averaged = weights // shares
    elif is_averaged:
        averaged = weights - _bytes(constants(model))
    return {
        "weights": weights // shares,
        "EMA": averaged,
        "optimiser": state // shares,
        "buckets of gradients": gradients if processes > shares else 0,
        **max(moments, key=lambda uses: sum(uses.values())),
    }


def _measure_optimizer(model: nn.Module, settings: TrainSettings) -> tuple[int, int, bool]:
    """Run an optimiser. Return the bytes of its state and scratch space, and if it has modes."""
    gradients = {weight: torch.empty_like(weight) for weight in model.parameters()}
    with _MemoryCounter([*_tensors(model), *gradients.values()]) as counter:
        optimizers = build_optimizers(model, settings, report=lambda note: None)
        for _ in range(2):  # some make their state in the first step, and use it from the second
            for weight, gradient in gradients.items():
                weight.grad = gradient if weight.requires_grad else None
            optimizers.step(settings.learning_rate)
        with optimizers.evaluating():
            pass
    return counter.live, counter.peak - counter.live, optimizers.has_modes


def _optimizer_memory(
    model: nn.Module, kind: object, gathered_at_once: int | None
) -> tuple[int, int]:
    """Return the bytes of the optimiser's unsharded state, and of a step's scratch space."""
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
        if gathered_at_once:
            scratch[side] = max(scratch[side], own * gathered_at_once)
        else:
            scratch[side] += own
    return 2 * _bytes(weights) - _bytes(matrices), max(scratch.values(), default=0)


def _pass_memory(
    work: Workload, model: nn.Module, settings: TrainSettings, processes: int
) -> tuple[int, int]:
    """Return a microbatch's peak bytes in training and in validation.

    The first includes the gradients, unless they are sharded.
    """
    size = micro_batch_size(settings, processes)
    is_sharded = settings.is_sharded(processes)
    objective = Objective(model, work.task, settings)
    rng = Randomness.of(range(size))
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    with _MemoryCounter(_tensors(model)) as counter:
        with META:
            batch = work.batch(size)
        with torch.no_grad(), AsOnCuda():
            work.task.loss(model, batch, rng)
        validation = counter.peak
        counter.peak = 0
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
    return counter.peak, validation
