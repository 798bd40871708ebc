"""What the processes of one training run do together. For a single process, each is trivial.

All of them must make the same calls in the same order.
"""

from collections.abc import Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch import distributed as dist

from vlrepro.errors import say

T = TypeVar("T")


def process_count() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def process_rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def is_leader() -> bool:
    """The one process that writes files, tracks and speaks."""
    return process_rank() == 0


def announce(message: str) -> None:
    if is_leader():
        say(message)


def broadcast(value: T) -> T:
    box = [value]
    if dist.is_initialized():
        dist.broadcast_object_list(box, device=torch.device("cpu"))
    return box[0]


def all_gather(value: T) -> list[T]:
    """Return every process's value, in the order of their ranks."""
    values: list[Any] = [value] * process_count()
    if dist.is_initialized():
        dist.all_gather_object(values, value)
    return values


def all_reduce(values: Sequence[Tensor]) -> Sequence[Tensor]:
    """Sum scalars of one device over the processes."""
    if not dist.is_initialized():
        return values
    together = torch.stack(list(values))
    dist.all_reduce(together)
    return together.unbind()


def all_gather_int(number: int) -> list[int]:
    """Gather an integer quickly enough for every step: on the CPU, so no GPU is waited for."""
    if not dist.is_initialized():
        return [number]
    numbers = torch.zeros(process_count(), dtype=torch.int64)
    numbers[process_rank()] = number
    dist.all_reduce(numbers)
    return numbers.tolist()


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    for tensor in tensors if dist.is_initialized() else []:
        dist.broadcast(tensor, 0)


def all_gather_in_place(tensors: Sequence[Tensor]) -> None:
    """In place: the processes have filled them in turn, and each gets them all."""
    count = process_count()
    if count > 1:
        for sending in [dist.broadcast(t, n % count, async_op=True) for n, t in enumerate(tensors)]:
            sending.wait()  # type: ignore[union-attr]
