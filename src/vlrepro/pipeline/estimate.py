"""How much of a GPU's memory each stage takes, and which params would make it fit."""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from vlrepro.engine.memory import META, Workload, estimate, training_savings
from vlrepro.errors import first_line
from vlrepro.pipeline.family import Family, Params, Stage, value_at

AFFECTS_RESULTS = False
GIB = 2**30
_USABLE = 0.9  # CUDA itself, the workspaces of its libraries and fragmentation take the rest
_GPU_SIZES = 4, 6, 8, 12, 16, 24, 32, 40, 48, 80, 140


def _changed(section: Any, key: str, value: Any) -> Any:
    name, _, rest = key.partition(".")
    new = {name: _changed(value_at(section, name), rest, value) if rest else value}
    return {**section, **new} if isinstance(section, Mapping) else replace(section, **new)


@dataclass(frozen=True)
class Verdict:
    text: str
    is_tight: bool = False
    is_too_large: bool = False
    gib: float | None = None  # if there is an estimate


@dataclass(frozen=True)
class Sizing:
    family: Family
    stage: Stage
    params: Params
    processes: int

    def workload(self) -> Workload:
        build = self.family.load(self.stage.workload or "")
        with META:
            return build(self.params, self.processes, *filter(None, [self.stage.item]))

    def uses(self, work: Workload | None = None) -> dict[str, float]:
        """In GiB."""
        key = self.stage.train_key
        found = estimate(
            work or self.workload(), value_at(self.params, key) if key else None, self.processes
        )
        return {use: size / GIB for use, size in found.items()}

    def _total_with(self, changes: Mapping[str, Any]) -> float:
        params = self.params
        for key, value in changes.items():
            params = _changed(params, key, value)
        return sum(replace(self, params=params).uses().values())

    def _least(self, key: str, values: Sequence[Any], others: Mapping[str, Any], gib: float) -> Any:
        """The changes with the first of the `values` that is enough, or None."""

        def fits(value: Any) -> bool:
            return self._total_with({**others, key: value}) <= gib

        if not fits(values[-1]):
            return None
        return {**others, key: values[bisect_left(values[:-1], True, key=fits)]}

    def _remedy(self, work: Workload, gib: float) -> Mapping[str, Any] | None:
        """One param if that is enough, and otherwise as few as it takes in their order."""
        savings = dict(work.savings)
        if section := self.stage.train_key:
            own = training_savings(value_at(self.params, section), self.processes)
            savings |= {f"{section}.{name}": values for name, values in own.items()}
        keys = [key for key, values in savings.items() if values]
        alone: list[tuple[str, dict[str, Any]]] = [(key, {}) for key in reversed(keys)]
        together = [(key, {k: savings[k][-1] for k in keys[:n]}) for n, key in enumerate(keys) if n]
        found = (self._least(key, savings[key], others, gib) for key, others in alone + together)
        return next(filter(None, found), None)

    def verdict(self, gib: float | None) -> Verdict:
        """For GPUs of that size."""
        if not self.stage.workload:
            return Verdict(f"{self.stage.name}: no estimate.")
        try:
            uses = self.uses(work := self.workload())
        except Exception as error:  # a hub is out of reach, or a user's network needs real values
            return Verdict(f"{self.stage.name}: no estimate ({first_line(error)}).")
        total = sum(uses.values())
        parts = ", ".join(f"{use} {size:.1f}" for use, size in uses.items() if size >= 0.05)
        text = f"{self.stage.name}: {'up to ' * bool(work.limits)}{total:.1f} GiB"
        text += f" ({parts})." if parts else "."
        if gib is None or total <= _USABLE * gib:
            return Verdict(text, gib=total)
        is_too_large = total > gib and self._total_with(work.limits) > gib
        text += f" That {'does' if is_too_large else 'may'} not fit in {gib:.3g} GiB."
        rooms = [_USABLE * gib, *[gib] * (total > gib)]
        if changes := next(filter(None, (self._remedy(work, room) for room in rooms)), None):
            steps = " and ".join(f"{key} to {str(value).lower()}" for key, value in changes.items())
            text += f" Set {steps}, for {self._total_with(changes):.1f} GiB."
        elif total > gib:
            more = "more GPUs, " * bool(self.stage.train_key)
            text += f" No setting makes it fit: it needs {more}larger GPUs or a smaller network."
        return Verdict(text, True, is_too_large, total)


def smallest_gpu(gib: float) -> str:
    size = next((size for size in _GPU_SIZES if gib <= _USABLE * size), None)
    return f"a GPU of {size} GiB" if size else f"more than a GPU of {_GPU_SIZES[-1]} GiB"


def heavy(stages: Sequence[Stage]) -> list[Stage]:
    return [stage for stage in stages if stage.workload or stage.network]
