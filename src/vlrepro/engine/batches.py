"""Which examples a step sees: a function of the seed and the step alone."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from itertools import islice

import numpy as np
import torch

from vlrepro.engine.device import seed_generator, send_all
from vlrepro.engine.distributed import process_count, process_rank
from vlrepro.engine.randomness import Randomness, derive_seed, permutation
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Batch, Dataset
from vlrepro.io.parallel import worker_count


@lru_cache(maxsize=256)
def _latest_epochs(seed: int, count: int) -> Callable[[int], np.ndarray]:
    """Apart for each bucket's stream, so that they do not push each other out."""
    return lru_cache(maxsize=2)(partial(permutation, count, "order", seed))


def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return _latest_epochs(seed, count)(epoch)


def rows_at(positions: Sequence[int], seed: int, count: int) -> np.ndarray:
    """Epochs follow each other in one endless stream, so no batch is short or dropped."""
    return np.array([_shuffled(seed, at // count, count)[at % count] for at in positions])


def _bucket_rows(examples: Dataset) -> list[np.ndarray]:
    buckets = getattr(examples, "buckets", np.zeros(len(examples)))
    return [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]


class BucketOrder:
    """Each bucket is an endless stream of its own, and the steps take their batches in turns.

    An epoch gives a bucket as many turns as it has batches, and carries the remainder over. So
    every example is seen equally often, however small its bucket is.
    """

    def __init__(self, buckets: Sequence[np.ndarray], batch_size: int, seed: int) -> None:
        self._buckets, self._batch_size, self._seed = buckets, batch_size, seed
        self._sizes = np.array([len(rows) for rows in buckets])
        # Or the small buckets would all come late.
        self._head_starts = Randomness.of(range(len(buckets)), seed).below("start", batch_size)

    def _turns_before(self, epoch: int) -> np.ndarray:
        return (epoch * self._sizes + self._head_starts) // self._batch_size

    def rows_at(self, positions: Sequence[int]) -> np.ndarray:
        """`positions` are of one batch."""
        turn, size = positions[0] // self._batch_size, self._batch_size
        epochs = range((turn + 2) * size)
        epoch = bisect_right(epochs, turn, key=lambda epoch: self._turns_before(epoch).sum()) - 1
        before, after = self._turns_before(epoch), self._turns_before(epoch + 1)
        ends = np.cumsum(after - before)
        place = _shuffled(derive_seed("turns", self._seed), epoch, ends[-1])[turn - before.sum()]
        bucket = int(np.searchsorted(ends, place, side="right"))
        start, rows = int(after[bucket] - ends[bucket] + place) * size, self._buckets[bucket]
        within = [start + at % size for at in positions]
        return rows[rows_at(within, derive_seed("bucket", bucket, self._seed), len(rows))]


MicroBatch = tuple[Batch, Randomness, bool]  # a microbatch, and whether it is its update's last
_MOST_LOADERS = 8


def micro_batch_count(settings: TrainSettings, processes: int) -> int:
    """The same in every process, since sharded ones take each microbatch together."""
    return max(min(settings.accumulation, settings.batch_size // processes), 1)


def micro_batch_size(settings: TrainSettings, processes: int) -> int:
    """Of the largest."""
    return math.ceil(settings.batch_size / processes / micro_batch_count(settings, processes))


def _positions(settings: TrainSettings, steps: range) -> Iterator[tuple[np.ndarray, bool]]:
    for step in steps:
        positions = np.arange((step - 1) * settings.batch_size, step * settings.batch_size)
        share = np.array_split(positions, process_count())[process_rank()]
        for part in np.array_split(share, micro_batch_count(settings, process_count())):
            yield part, part[-1] == share[-1]


def loads_ahead(device: torch.device) -> bool:
    """On a CPU, a loading thread would only take a core from the arithmetic."""
    return device.type == "cuda"


def _ahead(
    loads: Iterator[Callable[[], MicroBatch]], device: torch.device
) -> Generator[MicroBatch, None, None]:
    """Loads into pinned memory while the GPU works. When it is late, it takes another thread."""

    def pinned(load: Callable[[], MicroBatch]) -> MicroBatch:
        if device.type != "cuda":
            return load()
        torch.cuda.set_device(device)  # each thread has its own
        batch, rng, is_last = load()
        return {name: tensor.pin_memory() for name, tensor in batch.items()}, rng, is_last

    most = min(worker_count(), _MOST_LOADERS)
    with ThreadPoolExecutor(most) as pool:
        coming = deque(pool.submit(pinned, load) for load in islice(loads, 1))
        while coming:
            more = 2 if len(coming) < most and not coming[0].done() else 1
            micro_batch = coming.popleft().result()
            coming.extend(pool.submit(pinned, load) for load in islice(loads, more))
            yield micro_batch


def to_device(examples: Dataset, batch: Batch, device: torch.device) -> Batch:
    return getattr(examples, "to_device", send_all)(batch, device)


class Loader:
    """This process's microbatches for `steps`, which count from 1 and are taken in order."""

    def __init__(
        self,
        examples: Dataset,
        settings: TrainSettings,
        seed: int,
        steps: range,
        device: torch.device,
    ) -> None:
        self._examples, self._seed, self._device = examples, seed, device
        self._rows_at: Callable[[Sequence[int]], np.ndarray]
        if len(buckets := _bucket_rows(examples)) > 1:
            self._rows_at = BucketOrder(buckets, settings.batch_size, seed).rows_at
        else:
            self._rows_at = partial(rows_at, seed=seed, count=len(examples))
        loads = (partial(self._load, *each) for each in _positions(settings, steps))
        in_turn = (load() for load in loads)
        self._micro_batches = _ahead(loads, device) if loads_ahead(device) else in_turn

    def _load(self, positions: np.ndarray, is_last: bool) -> MicroBatch:
        rng = Randomness.of(positions, "train", self._seed)
        return self._examples.batch(self._rows_at(positions.tolist()), rng), rng, is_last

    def microbatches(self, step: int) -> Iterator[MicroBatch]:
        # For layers that draw from torch's own generator, such as dropout.
        seed_generator(self._device, derive_seed("step", self._seed, step, process_rank()))
        for batch, rng, is_last in self._micro_batches:
            yield to_device(self._examples, batch, self._device), rng, is_last
            if is_last:
                return

    def close(self) -> None:
        self._micro_batches.close()


def validation_batches(
    examples: Dataset, settings: TrainSettings, device: torch.device
) -> Iterator[tuple[Batch, Randomness]]:
    """The same examples and draws every time and for every seed, so that scores compare.

    The processes take the batches in turn.
    """
    chosen = _shuffled(0, 0, len(examples))[: settings.validation_examples]
    size = math.ceil(settings.batch_size / settings.accumulation / process_count())
    buckets = (np.intersect1d(rows, chosen) for rows in _bucket_rows(examples))
    parts = [rows[start : start + size] for rows in buckets for start in range(0, len(rows), size)]
    for micro_batch in parts[process_rank() :: process_count()]:
        rng = Randomness.of(micro_batch.tolist(), "valid")
        yield to_device(examples, examples.batch(micro_batch, rng), device), rng
