"""Sharded training, by `fully_shard`: each process keeps some rows of every weight.

A shard is a DTensor. These functions take plain tensors too, and leave them as they are.
"""

import copy
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.distributed import is_leader, process_count
from vlrepro.errors import UserError
from vlrepro.nn.layers import Recomputable


def units(model: nn.Module) -> Iterator[nn.Module]:
    """Yield the FSDP units, innermost first: blocks that are gathered only while they run.

    All other weights stay gathered for a whole pass.
    """
    for block in reversed([*model.modules()]):
        if isinstance(block, Recomputable):
            yield from block.called_from_outside()
            yield block


def shard(root: nn.Module, device: torch.device, may_skip_weights: bool) -> None:
    """Shard a model, one unit at a time, so that the `device` need not have room for all of it."""
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    for name, weight in root.named_parameters():
        if not weight.ndim:
            raise UserError(
                f"params.yaml: sharded is true, but the weight {name} is a scalar, which has no "
                "rows to share out. Give it the shape (1,), or set sharded to false."
            )
        weight.data = weight.data.contiguous()
    mesh = init_device_mesh(device.type, (process_count(),))
    for unit in (*units(root), root):
        sharded = fully_shard(unit, mesh=mesh)
    if may_skip_weights:  # or processes that skip different ones would add up unlike gradients
        sharded.set_reduce_scatter_unused_params(True)


def is_shard(tensor: object) -> bool:
    return hasattr(tensor, "full_tensor")  # importing its class takes a second


def local(tensor: Any) -> Tensor:
    """Return this process's rows of a shard."""
    return tensor.to_local() if is_shard(tensor) else tensor


def full_tensor(tensor: Any) -> Tensor:
    """Gather all rows of a shard. Every process must call this."""
    return tensor.full_tensor() if is_shard(tensor) else tensor


def sharded_like(tensor: Tensor, weight: Any) -> Tensor:
    """Shard a `tensor` that every process has, in the way that `weight` is sharded."""
    if not (is_shard(weight) and tensor.ndim):
        return tensor
    from torch.distributed.tensor import distribute_tensor

    tensor = tensor.contiguous()  # as the weight is, or fused kernels would pair the wrong values
    rows = distribute_tensor(tensor, weight.device_mesh, weight.placements, src_data_rank=None)
    return rows.clone()  # a view would keep all the other rows alive


def gather_on_leader(state: Any) -> Any:
    """Gather a state dict's shards on the leader's CPU, one at a time."""
    if is_shard(state):
        gathered = full_tensor(state)
        return gathered.cpu() if is_leader() else None
    if isinstance(state, dict):
        return {key: gather_on_leader(value) for key, value in state.items()}
    return list(map(gather_on_leader, state)) if isinstance(state, list) else state


def load_shards(model: nn.Module, stored: dict[str, Tensor]) -> None:
    """Load a state dict of full tensors into a model that may be sharded."""
    held = model.state_dict()
    model.load_state_dict({n: sharded_like(value, held.get(n)) for n, value in stored.items()})


def meta_copy(model: nn.Module) -> nn.Module:
    """Copy a model, with its weights on the meta device, where they take no memory."""
    empty = {id(weight): nn.Parameter(weight.to("meta")) for weight in model.parameters()}
    return copy.deepcopy(model, empty)


def replace_weights(model: nn.Module, new: Callable[[str], Tensor]) -> None:
    """Replace each weight with what `new` returns for its name. Tied weights stay tied."""
    weights = {weight: nn.Parameter(new(name), False) for name, weight in model.named_parameters()}
    for module in model.modules():
        for name, weight in [*module.named_parameters(recurse=False, remove_duplicate=False)]:
            setattr(module, name, weights[weight])
