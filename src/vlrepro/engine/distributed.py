"""The collective operations of a run's processes. They also work in a single process.

All processes must make the same calls in the same order.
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
    """Say whether this is rank 0, the one process that writes files, tracks and prints."""
    return process_rank() == 0


def announce(message: str) -> None:
    """Print a message once, however many processes there are."""
    if is_leader():
        say(message)


def broadcast(value: T) -> T:
    """Return the leader's value in every process."""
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
    """Gather an integer on the CPU, which waits for no GPU and so is cheap at every step."""
    if not dist.is_initialized():
        return [number]
    numbers = torch.zeros(process_count(), dtype=torch.int64)
    numbers[process_rank()] = number
    dist.all_reduce(numbers)
    return numbers.tolist()


def broadcast_tensors(tensors: Iterable[Tensor]) -> None:
    """Overwrite each tensor with the leader's."""
    if dist.is_initialized():
        for tensor in tensors:
            dist.broadcast(tensor, 0)


def all_gather_in_place(tensors: Sequence[Tensor]) -> None:
    """Give every process all the tensors, of which rank `n % process_count()` has the nth."""
    count = process_count()
    if count > 1:
        transfers = [dist.broadcast(t, n % count, async_op=True) for n, t in enumerate(tensors)]
        for transfer in transfers:
            transfer.wait()  # type: ignore[union-attr]
