"""Shares a stage's inference out. The leader runs the stage, and the other processes help it.

They get the batches that one process would, so their count changes at most the rounding. Where no
process is helping, `everywhere` is a plain call and `shared_map` is `map`.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice, starmap
from typing import Any, ParamSpec, TypeVar

import torch
from torch import distributed as dist

from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.distributed import is_leader, process_count

AFFECTS_RESULTS = False
P = ParamSpec("P")
T = TypeVar("T")
_PATIENCE = timedelta(days=7)  # helpers wait through all that the leader does alone


class _WorkerPool:
    def __init__(self) -> None:
        self.group: Any = dist.new_group(backend="gloo", timeout=_PATIENCE)
        self.device, self.is_busy = claim_device(), False
        self.known: list[Any] = []  # what every process has its own of, in one order

    def _packed(self, job: Any) -> bytes:
        numbers = {id(value): number for number, value in enumerate(self.known)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                return "device" if isinstance(value, torch.device) else numbers.get(id(value))

        Pickler(packed := io.BytesIO()).dump(job)
        return packed.getvalue()

    def _unpacked(self, packed: bytes) -> Any:
        known: dict[Any, Any] = {"device": self.device, **dict(enumerate(self.known))}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return known[name]

        return Unpickler(io.BytesIO(packed)).load()

    def _deal(self, jobs: list[Any] | None) -> Any:
        """The leader has a job for each process, and each gets its own."""
        mine: list[Any] = [None]
        packed = jobs and [None, *map(self._packed, jobs[1:])]
        dist.scatter_object_list(mine, packed, group=self.group)
        return jobs[0] if jobs else self._unpacked(mine[0])

    def _do(self, job: Any) -> list[Any]:
        """Returns every process's result to the leader."""
        function, arguments, is_kept = job
        self.is_busy = True
        result = function(*arguments) if function else None
        self.is_busy = False
        if is_kept:
            parts = (
                part
                for part in getattr(result, "__dict__", {}).values()
                if hasattr(part, "__dict__")
            )
            self.known += [result, *parts]
        results: Any = [None] * process_count() if is_leader() else None
        dist.gather_object(None if is_kept else result, results, group=self.group)
        return [result] if is_kept else results

    def run(self, jobs: list[Any]) -> list[Any]:
        idle = [(None, (), False)] * (process_count() - len(jobs))
        return self._do(self._deal([*jobs, *idle]))[: len(jobs)]

    def serve(self) -> None:
        with memory_advice("Lower this stage's batch_size, or use a smaller model."):
            while job := self._deal(None):
                self._do(job)

    def dismiss(self) -> None:
        self._deal([None] * process_count())


_crews: list[_WorkerPool] = []


def with_helpers(work: Callable[[], None]) -> None:
    """Every process calls this, and the leader alone does the `work`."""
    if process_count() == 1:
        return work()
    crew = _WorkerPool()
    if not is_leader():
        return crew.serve()
    _crews.append(crew)
    try:
        work()
    finally:
        _crews.clear()
    return crew.dismiss()


def _free_crew() -> _WorkerPool | None:
    return next((crew for crew in _crews if not crew.is_busy), None)


def everywhere(load: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Each process loads its own, on its own device, which then stands for the leader's.

    So do its attributes. Anything else that `shared_map` is given travels as a pickle.
    """
    if not (crew := _free_crew()):
        return load(*arguments, **options)
    return crew.run([(partial(load, **options), arguments, True)] * process_count())[0]


def _itself(value: T) -> T:
    return value


def shared_map(function: Callable[..., T], *parts: Iterable[Any]) -> Iterator[T]:
    """`function` must return what lies on the CPU."""
    calls = zip(*parts, strict=True)
    if not (crew := _free_crew()):
        yield from starmap(function, calls)
        return
    function = everywhere(_itself, function)  # so that it travels only once
    while turn := [*islice(calls, process_count())]:
        yield from crew.run([(function, arguments, False) for arguments in turn])
