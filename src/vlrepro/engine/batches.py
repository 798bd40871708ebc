"""Which examples a step sees: a function of the seed and the step alone."""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np
import torch

from vlrepro.engine.processes import own_rank, process_count
from vlrepro.engine.randomness import Randomness, derive_seed, permutation
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Batch, Examples


@lru_cache(maxsize=4)
def _shuffled(seed: int, epoch: int, count: int) -> np.ndarray:
    return permutation(count, "order", seed, epoch)


def rows_at(positions: Sequence[int], seed: int, count: int) -> np.ndarray:
    """Epochs follow each other in one endless stream, so no batch is short or dropped."""
    return np.array([_shuffled(seed, at // count, count)[at % count] for at in positions])


def _load(
    examples: Examples, rows: np.ndarray, rng: Randomness, device: torch.device
) -> tuple[Batch, Randomness]:
    return {name: tensor.to(device) for name, tensor in examples.batch(rows, rng).items()}, rng


def microbatches(
    examples: Examples, settings: TrainSettings, seed: int, step: int, device: torch.device
) -> Iterator[tuple[Batch, Randomness, bool]]:
    """This process's parts of update `step`, which counts from 1, and whether each is its last."""
    positions = np.arange((step - 1) * settings.batch_size, step * settings.batch_size)
    own = np.array_split(positions, process_count())[own_rank()]
    # For layers that draw from torch's own generator, such as dropout.
    torch.manual_seed(derive_seed("step", seed, step, own_rank()))
    for part in np.array_split(own, min(settings.accumulation, len(own))):
        rows = rows_at(part.tolist(), seed, len(examples))
        yield (
            *_load(examples, rows, Randomness.of(part, "train", seed), device),
            part[-1] == own[-1],
        )


def validation_batches(
    examples: Examples, settings: TrainSettings, device: torch.device
) -> Iterator[tuple[Batch, Randomness]]:
    """The same examples and draws every time and for every seed, so that scores compare.

    The processes take the batches in turn.
    """
    rows = np.sort(_shuffled(0, 0, len(examples))[: settings.validation_examples])
    batch_size = math.ceil(settings.batch_size / settings.accumulation / process_count())
    for start in range(0, len(rows), batch_size)[own_rank() :: process_count()]:
        part = rows[start : start + batch_size]
        yield _load(examples, part, Randomness.of(part.tolist(), "valid"), device)
