"""Which examples a step sees: a function of the seed and the step alone."""

import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache

import numpy as np
import torch

from vlrepro.engine.device import seed_generator, send
from vlrepro.engine.processes import process_count, process_rank
from vlrepro.engine.randomness import Randomness, derive_seed, permutation
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Batch, Dataset


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return permutation(count, "order", seed, epoch)


def rows_at(positions: Sequence[int], seed: int, count: int) -> np.ndarray:
    """Epochs follow each other in one endless stream, so no batch is short or dropped."""
    return np.array([_shuffled(seed, at // count, count)[at % count] for at in positions])


MicroBatch = tuple[Batch, Randomness, bool]  # a microbatch, and whether it is its update's last


def _micro_batches(
    examples: Dataset, settings: TrainSettings, seed: int, steps: range
) -> Generator[MicroBatch, None, None]:
    for step in steps:
        positions = np.arange((step - 1) * settings.batch_size, step * settings.batch_size)
        shard = np.array_split(positions, process_count())[process_rank()]
        for micro_batch in np.array_split(shard, min(settings.accumulation, len(shard))):
            rng = Randomness.of(micro_batch, "train", seed)
            rows = rows_at(micro_batch.tolist(), seed, len(examples))
            yield examples.batch(rows, rng), rng, micro_batch[-1] == shard[-1]


def loads_ahead(device: torch.device) -> bool:
    """On a CPU, a loading thread would only take a core from the arithmetic."""
    return device.type == "cuda"


def _ahead(stream: Iterator[MicroBatch], device: torch.device) -> Generator[MicroBatch, None, None]:
    """Loads the next microbatch, into pinned memory, while the GPU works on this one."""
    on_gpu = device.type == "cuda"
    number = torch.cuda.current_device() if on_gpu and device.index is None else device.index

    def load() -> MicroBatch | None:
        loaded = next(stream, None)
        if loaded is None or not on_gpu:
            return loaded
        torch.cuda.set_device(number)  # each thread has its own
        return {name: tensor.pin_memory() for name, tensor in loaded[0].items()}, *loaded[1:]

    with ThreadPoolExecutor(1) as loader:
        coming = loader.submit(load)
        while micro_batch := coming.result():
            coming = loader.submit(load)
            yield micro_batch


def _sent(batch: Batch, device: torch.device) -> Batch:
    return {name: send(tensor, device) for name, tensor in batch.items()}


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
        self._seed, self._device = seed, device
        stream = _micro_batches(examples, settings, seed, steps)
        self._micro_batches = _ahead(stream, device) if loads_ahead(device) else stream

    def microbatches(self, step: int) -> Iterator[MicroBatch]:
        # For layers that draw from torch's own generator, such as dropout.
        seed_generator(self._device, derive_seed("step", self._seed, step, process_rank()))
        for batch, rng, is_last in self._micro_batches:
            yield _sent(batch, self._device), rng, is_last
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
    rows = np.sort(_shuffled(0, 0, len(examples))[: settings.validation_examples])
    batch_size = math.ceil(settings.batch_size / settings.accumulation / process_count())
    for start in range(0, len(rows), batch_size)[process_rank() :: process_count()]:
        micro_batch = rows[start : start + batch_size]
        rng = Randomness.of(micro_batch.tolist(), "valid")
        yield _sent(examples.batch(micro_batch, rng), device), rng
