"""Chooses and loads the examples of each step, as a function of the seed and the step alone."""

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

MicroBatch = tuple[Batch, Randomness, bool]  # the flag is true for the last one of a step
_MOST_LOADERS = 8


@lru_cache(maxsize=256)
def _latest_epochs(seed: int, count: int) -> Callable[[int], np.ndarray]:
    """Return a cache of the last two epochs' orders. Each bucket's stream has its own."""
    return lru_cache(maxsize=2)(partial(permutation, count, "order", seed))


def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return _latest_epochs(seed, count)(epoch)


def rows_at(positions: Sequence[int], seed: int, count: int) -> np.ndarray:
    """Return the dataset's rows at `positions` in an endless stream of shuffled epochs.

    One epoch runs into the next, so no batch is short or dropped.
    """
    return np.array([_shuffled(seed, at // count, count)[at % count] for at in positions])


def _bucket_rows(examples: Dataset) -> list[np.ndarray]:
    buckets = getattr(examples, "buckets", np.zeros(len(examples)))
    return [np.flatnonzero(buckets == bucket) for bucket in np.unique(buckets)]


class BucketOrder:
    """Orders a dataset with buckets, so that each batch comes from one bucket.

    Each bucket is an endless stream of its own. An epoch gives a bucket as many turns as it has
    batches, and carries the remainder over. So every example is seen equally often, however small
    its bucket is.
    """

    def __init__(self, buckets: Sequence[np.ndarray], batch_size: int, seed: int) -> None:
        self._buckets = buckets
        self._batch_size = batch_size
        self._seed = seed
        self._sizes = np.array([len(rows) for rows in buckets])
        # Without a random head start, all the small buckets would have their first turn late.
        self._head_starts = Randomness.of(range(len(buckets)), seed).below("start", batch_size)

    def _turns_before(self, epoch: int) -> np.ndarray:
        """Count each bucket's batches before `epoch`."""
        return (epoch * self._sizes + self._head_starts) // self._batch_size

    def rows_at(self, positions: Sequence[int]) -> np.ndarray:
        """Return the dataset's rows at `positions`, which must lie in one batch."""
        size = self._batch_size
        turn = positions[0] // size
        epochs = range((turn + 2) * size)
        epoch = bisect_right(epochs, turn, key=lambda epoch: self._turns_before(epoch).sum()) - 1
        before, after = self._turns_before(epoch), self._turns_before(epoch + 1)
        ends = np.cumsum(after - before)
        place = _shuffled(derive_seed("turns", self._seed), epoch, ends[-1])[turn - before.sum()]
        bucket = int(np.searchsorted(ends, place, side="right"))
        start = int(after[bucket] - ends[bucket] + place) * size
        within = [start + at % size for at in positions]
        rows = self._buckets[bucket]
        return rows[rows_at(within, derive_seed("bucket", bucket, self._seed), len(rows))]


def micro_batch_count(settings: TrainSettings, processes: int) -> int:
    """Count a step's microbatches. All processes have as many, since sharded ones run in step."""
    return max(min(settings.accumulation, settings.batch_size // processes), 1)


def micro_batch_size(settings: TrainSettings, processes: int) -> int:
    """Return the size of the largest microbatch."""
    return math.ceil(settings.batch_size / processes / micro_batch_count(settings, processes))


def _positions(settings: TrainSettings, steps: range) -> Iterator[tuple[np.ndarray, bool]]:
    """Yield the positions of this process's microbatches, and whether each ends its step."""
    for step in steps:
        positions = np.arange((step - 1) * settings.batch_size, step * settings.batch_size)
        share = np.array_split(positions, process_count())[process_rank()]
        for part in np.array_split(share, micro_batch_count(settings, process_count())):
            yield part, part[-1] == share[-1]


def loads_ahead(device: torch.device) -> bool:
    """Say whether to prefetch. On a CPU, a loading thread would take a core from training."""
    return device.type == "cuda"


def _prefetch(
    loads: Iterator[Callable[[], MicroBatch]], device: torch.device
) -> Generator[MicroBatch, None, None]:
    """Load into pinned memory while the GPU works, with one more thread whenever that is late."""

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
    """Move a batch to the device, by the dataset's own `to_device` if it has one."""
    return getattr(examples, "to_device", send_all)(batch, device)


class Loader:
    """Loads this process's microbatches for `steps`, which count from 1 and are taken in order."""

    def __init__(
        self,
        examples: Dataset,
        settings: TrainSettings,
        seed: int,
        steps: range,
        device: torch.device,
    ) -> None:
        self._examples = examples
        self._seed = seed
        self._device = device
        self._rows_at: Callable[[Sequence[int]], np.ndarray]
        if len(buckets := _bucket_rows(examples)) > 1:
            self._rows_at = BucketOrder(buckets, settings.batch_size, seed).rows_at
        else:
            self._rows_at = partial(rows_at, seed=seed, count=len(examples))
        loads = (partial(self._load, *each) for each in _positions(settings, steps))
        in_turn = (load() for load in loads)
        self._micro_batches = _prefetch(loads, device) if loads_ahead(device) else in_turn

    def _load(self, positions: np.ndarray, is_last: bool) -> MicroBatch:
        rng = Randomness.of(positions, "train", self._seed)
        return self._examples.batch(self._rows_at(positions.tolist()), rng), rng, is_last

    def microbatches(self, step: int) -> Iterator[MicroBatch]:
        """Yield the microbatches of `step`, on the device."""
        # For layers that sample from torch's own generator, such as dropout.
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
    """Yield this process's validation batches. The processes take the batches in turn.

    The examples and their noise are the same every time and for every seed, so that scores compare.
    """
    chosen = _shuffled(0, 0, len(examples))[: settings.validation_examples]
    size = math.ceil(settings.batch_size / settings.accumulation / process_count())
    buckets = (np.intersect1d(rows, chosen) for rows in _bucket_rows(examples))
    parts = [rows[start : start + size] for rows in buckets for start in range(0, len(rows), size)]
    for micro_batch in parts[process_rank() :: process_count()]:
        rng = Randomness.of(micro_batch.tolist(), "valid")
        yield to_device(examples, examples.batch(micro_batch, rng), device), rng
