"""Spreads a stage's inference over its processes. The leader runs the stage, and the others serve.

The workers get the batches that one process would, so their number changes at most the rounding.
Without workers, `load_in_each_process` is a plain call and `shared_map` is `map`.
"""

import io
import pickle
from collections.abc import Callable, Iterable, Iterator
from datetime import timedelta
from functools import partial
from itertools import islice, starmap
from typing import Any, NamedTuple, ParamSpec, TypeVar

import torch
from torch import distributed as dist

from vlrepro.engine.device import claim_device, memory_advice
from vlrepro.engine.distributed import is_leader, process_count

AFFECTS_RESULTS = False
P = ParamSpec("P")
T = TypeVar("T")
_TIMEOUT = timedelta(days=7)  # workers wait through all that the leader does alone


class _Job(NamedTuple):
    function: Callable[..., Any] | None  # None leaves the process idle
    arguments: tuple[Any, ...] = ()
    is_kept: bool = False  # whether the result stays in its process, as a replica


class _WorkerPool:
    """Sends jobs from the leader to all processes, as pickles.

    A pickle only refers to devices and to replicas, and each process puts in its own.
    """

    def __init__(self) -> None:
        self.group: Any = dist.new_group(backend="gloo", timeout=_TIMEOUT)
        self.device = claim_device()
        self.is_busy = False
        self.replicas: list[Any] = []  # objects that every process has loaded, in the same order

    def _pack(self, job: Any) -> bytes:
        numbers = {id(value): number for number, value in enumerate(self.replicas)}

        class Pickler(pickle.Pickler):
            def persistent_id(self, value: Any) -> Any:
                return "device" if isinstance(value, torch.device) else numbers.get(id(value))

        packed = io.BytesIO()
        Pickler(packed).dump(job)
        return packed.getvalue()

    def _unpack(self, packed: bytes) -> Any:
        own: dict[Any, Any] = {"device": self.device, **dict(enumerate(self.replicas))}

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, name: Any) -> Any:
                return own[name]

        return Unpickler(io.BytesIO(packed)).load()

    def _scatter(self, jobs: list[Any] | None) -> Any:
        """Return this process's job. The leader passes one for each process, the others None."""
        mine: list[Any] = [None]
        packed = jobs and [None, *map(self._pack, jobs[1:])]
        dist.scatter_object_list(mine, packed, group=self.group)
        return jobs[0] if jobs else self._unpack(mine[0])

    def _execute(self, job: _Job) -> list[Any]:
        """Run a job. The leader gets every process's result, or only its own if that is kept."""
        self.is_busy = True
        result = job.function(*job.arguments) if job.function else None
        self.is_busy = False
        if job.is_kept:
            attributes = getattr(result, "__dict__", {}).values()
            self.replicas += [result, *(part for part in attributes if hasattr(part, "__dict__"))]
        results: Any = [None] * process_count() if is_leader() else None
        dist.gather_object(None if job.is_kept else result, results, group=self.group)
        return [result] if job.is_kept else results

    def run(self, jobs: list[_Job]) -> list[Any]:
        """Run at most one job in each process, and return their results."""
        idle = [_Job(None)] * (process_count() - len(jobs))
        return self._execute(self._scatter([*jobs, *idle]))[: len(jobs)]

    def serve(self) -> None:
        """Run the leader's jobs until it dismisses the workers."""
        with memory_advice("Lower this stage's batch_size, or use a smaller model."):
            while job := self._scatter(None):
                self._execute(job)

    def dismiss(self) -> None:
        self._scatter([None] * process_count())


_pools: list[_WorkerPool] = []


def run_with_workers(work: Callable[[], None]) -> None:
    """Run `work` in the leader, while the other processes serve it. All of them call this."""
    if process_count() == 1:
        return work()
    pool = _WorkerPool()
    if not is_leader():
        return pool.serve()
    _pools.append(pool)
    try:
        work()
    finally:
        _pools.clear()
    return pool.dismiss()


def _free_pool() -> _WorkerPool | None:
    """Return the pool, unless there is none or the caller is itself one of its jobs."""
    return next((pool for pool in _pools if not pool.is_busy), None)


def load_in_each_process(load: Callable[P, T], *arguments: P.args, **options: P.kwargs) -> T:
    """Call `load`, such as a model's constructor, in every process. Return the leader's result.

    When that result or one of its attributes is passed to `shared_map`, each process uses its own
    replica, on its own device. Anything else travels as a pickle.
    """
    if not (pool := _free_pool()):
        return load(*arguments, **options)
    return pool.run([_Job(partial(load, **options), arguments, is_kept=True)] * process_count())[0]


def _itself(value: T) -> T:
    return value


def shared_map(function: Callable[..., T], *parts: Iterable[Any]) -> Iterator[T]:
    """Map `function` over `parts`, in order, on all processes. Its results must be on the CPU."""
    calls = zip(*parts, strict=True)
    if not (pool := _free_pool()):
        yield from starmap(function, calls)
        return
    function = load_in_each_process(_itself, function)  # so that it travels only once
    while turn := [*islice(calls, process_count())]:
        yield from pool.run([_Job(function, arguments) for arguments in turn])
