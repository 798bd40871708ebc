"""Estimates how much GPU memory each stage takes, and finds params that would make it fit."""

from bisect import bisect_left
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vlrepro.config.params import with_value
from vlrepro.engine.memory import META, Workload, estimate, training_savings
from vlrepro.engine.settings import TrainSettings
from vlrepro.errors import first_line
from vlrepro.pipeline.family import Family, Params, Stage, value_at

AFFECTS_RESULTS = False
GIB = 2**30
_USABLE = 0.9  # CUDA itself, the workspaces of its libraries and fragmentation take the rest
_GPU_SIZES = 4, 6, 8, 12, 16, 24, 32, 40, 48, 80, 140


@dataclass(frozen=True)
class Verdict:
    """A stage's estimate in words, and whether it may not fit (tight) or cannot (too large)."""

    text: str
    is_tight: bool = False
    is_too_large: bool = False
    gib: float | None = None  # if there is an estimate


@dataclass(frozen=True)
class MemoryEstimate:
    """The memory estimate of one stage, for these params and this many processes."""

    family: Family
    stage: Stage
    params: Params
    processes: int

    def workload(self) -> Workload:
        build = self.family.load(self.stage.workload or "")
        with META:
            return build(self.params, self.processes, *filter(None, [self.stage.item]))

    def uses(self, work: Workload | None = None) -> dict[str, float]:
        """Return the GiB on each GPU at the stage's peak, by what they are used for."""
        key = self.stage.train_key
        settings = value_at(self.params, key) if key else None
        found = estimate(work or self.workload(), settings, self.processes)
        return {use: size / GIB for use, size in found.items()}

    def _total_with(self, changes: Mapping[str, Any]) -> float:
        params = self.params
        for key, value in changes.items():
            params = with_value(params, key, value)
        return sum(replace(self, params=params).uses().values())

    def _least(self, key: str, values: Sequence[Any], others: Mapping[str, Any], gib: float) -> Any:
        """Add to `others` the first of the `values` with which the stage fits, or return None."""

        def fits(value: Any) -> bool:
            return self._total_with({**others, key: value}) <= gib

        if not fits(values[-1]):
            return None
        return {**others, key: values[bisect_left(values[:-1], True, key=fits)]}

    def _remedy(self, work: Workload, gib: float) -> Mapping[str, Any] | None:
        """Find changes that make the stage fit: one param if possible, else the first few."""
        savings = dict(work.savings)
        if section := self.stage.train_key:
            own = training_savings(value_at(self.params, section), self.processes)
            savings |= {f"{section}.{name}": values for name, values in own.items()}
        keys = [key for key, values in savings.items() if values]
        for key in reversed(keys):
            if changes := self._least(key, savings[key], {}, gib):
                return changes
        for count, key in enumerate(keys[1:], 1):
            others = {earlier: savings[earlier][-1] for earlier in keys[:count]}
            if changes := self._least(key, savings[key], others, gib):
                return changes
        return None

    def _advice(self, work: Workload, total: float, gib: float) -> str:
        """Say how to fit with room to spare, or at least to fit. Empty if it is only tight."""
        changes = self._remedy(work, _USABLE * gib)
        if not changes and total > gib:
            changes = self._remedy(work, gib)
        if changes:
            steps = " and ".join(f"{key} to {str(value).lower()}" for key, value in changes.items())
            return f" Set {steps}, for {self._total_with(changes):.1f} GiB."
        if total <= gib:
            return ""
        more = "more GPUs, " if self.stage.train_key else ""
        return f" No setting makes it fit: it needs {more}larger GPUs or a smaller network."

    def verdict(self, gib: float | None) -> Verdict:
        """Give the estimate, and judge it against GPUs of `gib` GiB if their size is known."""
        if not self.stage.workload:
            return Verdict(f"{self.stage.name}: no estimate.")
        try:
            work = self.workload()
            uses = self.uses(work)
        except Exception as error:  # a hub is out of reach, or a user's network needs real values
            return Verdict(f"{self.stage.name}: no estimate ({first_line(error)}).")
        total = sum(uses.values())
        parts = ", ".join(f"{use} {size:.1f}" for use, size in uses.items() if size >= 0.05)
        bound = "up to " if work.limits else ""
        text = f"{self.stage.name}: {bound}{total:.1f} GiB"
        text += f" ({parts})." if parts else "."
        if gib is None or total <= _USABLE * gib:
            return Verdict(text, gib=total)
        is_too_large = total > gib and self._total_with(work.limits) > gib
        text += f" That {'does' if is_too_large else 'may'} not fit in {gib:.3g} GiB."
        text += self._advice(work, total, gib)
        return Verdict(text, is_tight=True, is_too_large=is_too_large, gib=total)


@dataclass(frozen=True, kw_only=True)
class BenchmarkCase:
    """A network whose training `vlrepro doctor --benchmark` times."""

    settings: TrainSettings
    workload: Callable[[], Workload]  # builds it on the default device
    noise_shape: tuple[int, ...]  # of the Gaussian noise for one example, which is timed apart
    noise_count: int  # how many such tensors an example takes


def smallest_gpu(gib: float) -> str:
    """Name the smallest common size of GPU on which `gib` fit with room to spare."""
    size = next((size for size in _GPU_SIZES if gib <= _USABLE * size), None)
    return f"a GPU of {size} GiB" if size else f"more than a GPU of {_GPU_SIZES[-1]} GiB"


def stages_with_workload(stages: Sequence[Stage]) -> list[Stage]:
    """Return the stages that run a network, and so need an estimate."""
    return [stage for stage in stages if stage.workload or stage.network]
