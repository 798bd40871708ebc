"""How many processes train, and where: from the environment, since hardware is not a param."""

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from vlrepro.engine.device import named_device
from vlrepro.errors import UserError

LOOPBACK = "127.0.0.1"


@dataclass(frozen=True)
class Cluster:
    processes: int  # on each machine
    nodes: int = 1
    node_rank: int = 0
    host: str = LOOPBACK  # of the first machine
    port: int = 0
    launcher: Sequence[str] = ()  # a command that runs its arguments once on each machine

    @property
    def total(self) -> int:
        return self.processes * self.nodes


def _number(name: str, default: int, least: int = 1) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise UserError(f"{name} is {text!r}. Set it to a whole number from {least}, or unset it.")
    return int(text) if text else default


def visible_gpus() -> int:
    """Those that the processes may share out, which are none if one device is named."""
    return torch.cuda.device_count() if named_device() in ("", "cuda") else 0


def _processes() -> int:
    device, gpus = named_device(), visible_gpus()
    count = _number("VLREPRO_PROCESSES", max(gpus, 1))
    if 0 < gpus < count:
        raise UserError(
            f"VLREPRO_PROCESSES is {count}, but each process needs a GPU of its own and this "
            f"machine shows {gpus}. Lower it, or unset it to use them all."
        )
    if count > 1 and not gpus and device != "cpu" and (device or torch.mps.is_available()):
        raise UserError(
            f"VLREPRO_PROCESSES is {count}, but {device or 'mps'} serves one process. Set "
            "VLREPRO_DEVICE to cpu or cuda, and choose among GPUs with CUDA_VISIBLE_DEVICES."
        )
    return count


def read_cluster() -> Cluster:
    try:
        launcher = shlex.split(os.environ.get("VLREPRO_LAUNCHER", ""))
    except ValueError as error:
        raise UserError(f"VLREPRO_LAUNCHER: {error}. Write it as you would in a shell.") from None
    nodes = _number("VLREPRO_NODES", 1)
    if nodes == 1:
        return Cluster(_processes(), launcher=launcher)
    rank = _number("VLREPRO_NODE_RANK", _number("SLURM_NODEID", 0, least=0), least=0)
    if rank >= nodes:
        raise UserError(f"VLREPRO_NODE_RANK is {rank}. Count the {nodes} machines from 0.")
    meeting = re.fullmatch(r"(\S+):(\d+)", os.environ.get("VLREPRO_RENDEZVOUS", "").strip())
    if not meeting or not 0 < int(meeting[2]) < 2**16:
        raise UserError(
            f"VLREPRO_NODES is {nodes}, so set VLREPRO_RENDEZVOUS to the name of the machine that "
            "runs DVC and a free port on it, such as node1:29500."
        )
    return Cluster(_processes(), nodes, rank, meeting[1], int(meeting[2]), launcher)
