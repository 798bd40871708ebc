"""The losses, scores and timings that a training run has measured."""

import time
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from vlrepro.config.marks import does_not_affect_results

Row = dict[str, float]
TASK_LOSS = "loss without extra terms"  # a figure that is only checked, and not kept


@dataclass
class History:
    """Keeps every step's figures, so that a resumed run can log at another interval."""

    figures: dict[str, "array[float]"] = field(default_factory=dict)  # by name, from step 1
    validations: dict[int, Row] = field(default_factory=dict)  # by step
    # The latest steps' figures stay on the device, so that the host need not wait for it.
    pending: list[Mapping[str, Tensor]] = field(default_factory=list)

    def collect(self) -> tuple[int, list[str]] | None:
        """Fetch the pending figures. Return the first step with any that is not finite, if any.

        The names of those figures come with it.
        """
        if not self.pending:
            return None
        names = list(self.pending[0])
        first_step = len(self.figures.get(names[0], ())) + 1
        faults = defaultdict(list)
        for name in names:
            values = torch.stack([row[name] for row in self.pending]).float().cpu()
            for at in (~values.isfinite()).nonzero():
                faults[first_step + int(at)].append(name)
            if name != TASK_LOSS:
                self.figures.setdefault(name, array("f")).extend(values.tolist())
        self.pending.clear()
        return min(faults.items(), default=None)

    def means(self, step: int, interval: int) -> Row:
        """Average each figure from after the previous multiple of `interval` up to `step`."""
        start = (step - 1) // interval * interval
        return {
            f"train_{name}": _tensor(values[start:step]).mean().item()
            for name, values in self.figures.items()
        }

    def state_dict(self) -> dict[str, Any]:
        figures = {name: _tensor(values).clone() for name, values in self.figures.items()}
        return {"figures": figures, "validations": self.validations}

    @classmethod
    def from_state_dict(cls, state: Mapping[str, Any]) -> Self:
        figures = {name: array("f", values.tolist()) for name, values in state["figures"].items()}
        return cls(figures, state["validations"])


def _tensor(values: "array[float]") -> Tensor:
    return torch.frombuffer(values, dtype=torch.float32)


@does_not_affect_results
class Stopwatch:
    """Sums the host's time by phase. A GPU's work counts in the phase that waits for it."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._running: list[str] = []
        self._since = 0.0

    def _book(self) -> None:
        now = time.perf_counter()
        if self._running:
            self.seconds[self._running[-1]] += now - self._since
        self._since = now

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        """Count the block's time for `phase`. Of nested phases, only the innermost counts."""
        self._book()
        self._running.append(phase)
        try:
            yield
        finally:
            self._book()
            self._running.pop()
