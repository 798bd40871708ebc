"""Starts a stage's processes through torchrun, on one machine or several.

Their number and places come from the environment, since hardware is not a param.
"""

import logging
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from torch import distributed as dist

from vlrepro.engine.device import named_device, require_usable_gpus
from vlrepro.errors import UserError, exit_on_error, first_line, say
from vlrepro.io.parallel import core_count

LOOPBACK = "127.0.0.1"
_REPORTS = "_VLREPRO_REPORTS"  # names the folder where workers leave their errors for the launcher
_DELEGATED = "_VLREPRO_DELEGATED"  # is set in processes that VLREPRO_LAUNCHER has started
_RESUME = "`dvc repro` resumes from the last checkpoint."
_TIMEOUT = timedelta(minutes=30)  # the others wait while the leader saves or makes previews
_SECONDS_TO_SAVE = 600


@dataclass(frozen=True)
class Cluster:
    """The machines and processes of a run, and this machine's place among them."""

    processes: int  # on each machine
    nodes: int = 1
    node_rank: int = 0
    host: str = LOOPBACK  # of the first machine
    port: int = 0
    launcher: Sequence[str] = ()  # a command that runs its arguments once on each machine

    @property
    def total(self) -> int:
        return self.processes * self.nodes


def _env_number(name: str, default: int, least: int = 1) -> int:
    text = os.environ.get(name, "").strip()
    if text and not (text.isdecimal() and int(text) >= least):
        raise UserError(f"{name} is {text!r}. Set it to a whole number from {least}, or unset it.")
    return int(text) if text else default


def visible_gpus() -> int:
    """Count the GPUs that the processes may share. There are none if one device is named."""
    return torch.cuda.device_count() if named_device() in ("", "cuda") else 0


def _processes() -> int:
    device = named_device()
    gpus = visible_gpus()
    count = _env_number("VLREPRO_PROCESSES", max(gpus, 1))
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
    """Read the cluster from the `VLREPRO_*` variables. The default is one process per GPU."""
    try:
        launcher = shlex.split(os.environ.get("VLREPRO_LAUNCHER", ""))
    except ValueError as error:
        raise UserError(f"VLREPRO_LAUNCHER: {error}. Write it as you would in a shell.") from None
    nodes = _env_number("VLREPRO_NODES", 1)
    if nodes == 1:
        return Cluster(_processes(), launcher=launcher)
    rank = _env_number("VLREPRO_NODE_RANK", _env_number("SLURM_NODEID", 0, least=0), least=0)
    if rank >= nodes:
        raise UserError(f"VLREPRO_NODE_RANK is {rank}. Count the {nodes} machines from 0.")
    meeting = re.fullmatch(r"(\S+):(\d+)", os.environ.get("VLREPRO_RENDEZVOUS", "").strip())
    if not meeting or not 0 < int(meeting[2]) < 2**16:
        raise UserError(
            f"VLREPRO_NODES is {nodes}, so set VLREPRO_RENDEZVOUS to the name of the machine that "
            "runs DVC and a free port on it, such as node1:29500."
        )
    return Cluster(_processes(), nodes, rank, meeting[1], int(meeting[2]), launcher)


def in_each_process(
    work: Callable[[], None], *, awaits_machines: bool = True, patience: timedelta = _TIMEOUT
) -> None:
    """Run `work` in every process of the cluster, by running this command again under torchrun.

    What comes before this call runs in the launcher as well, so keep it light. Without
    `awaits_machines`, it uses other machines only if VLREPRO_LAUNCHER starts them.
    """
    if dist.is_initialized():
        return work()
    if "TORCHELASTIC_RUN_ID" in os.environ:
        return _run_worker(work, patience)
    require_usable_gpus()
    cluster = read_cluster()
    command = [sys.executable, *sys.orig_argv[1:]]
    if cluster.launcher:
        return _delegate([*cluster.launcher, *command])
    if not (awaits_machines or _DELEGATED in os.environ):
        cluster = Cluster(cluster.processes)
    if cluster.total == 1:
        return work()
    if cluster.nodes > 1 and cluster.node_rank == 0:
        by_hand = ["env", f"PYTHONPATH={os.environ.get('PYTHONPATH', 'src')}", *command]
        say(f"Waiting for {cluster.nodes} machines to run: {shlex.join(by_hand)}")
    return _launch(cluster, command)


def _delegate(command: list[str]) -> None:
    """Run the user's launcher, which starts this command on each machine, and exit as it does."""
    os.environ[_DELEGATED] = os.environ.pop("VLREPRO_LAUNCHER")
    try:
        launcher = subprocess.Popen(command)
    except OSError as error:
        raise UserError(
            f"VLREPRO_LAUNCHER: {command[0]} cannot be run ({error.strerror}). "
            "Correct it, or unset it and start the other machines by hand."
        ) from None
    try:
        code = launcher.wait()
    finally:
        launcher.terminate()
        launcher.wait()
    raise SystemExit(_exit_status(code))


def _exit_status(code: int) -> int:
    """Convert a return code, which is negative for a signal, to a shell's exit status."""
    return code if code >= 0 else 128 - code


def _torchrun_options(cluster: Cluster) -> list[str]:
    """Return torchrun's options. Ranks are fixed, so the machine that runs DVC is the leader."""
    options = {
        "nnodes": cluster.nodes,
        "nproc-per-node": cluster.processes,
        "node-rank": cluster.node_rank,
        "master-addr": cluster.host,
        "master-port": cluster.port,
        "shutdown-timeout": _SECONDS_TO_SAVE,
    }
    return [f"--{name}={value}" for name, value in options.items()]


@contextmanager
def _rendezvous(cluster: Cluster) -> Iterator[Cluster]:
    """Yield the cluster with its port, and keep the processes of one machine to loopback.

    torchrun's store listens on every interface, unless it finds one at its port to share.
    """
    if cluster.host in (LOOPBACK, "localhost"):
        for name in ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME"):
            os.environ.setdefault(name, "lo0" if sys.platform == "darwin" else "lo")
        if cluster.node_rank == 0:
            try:
                listener = socket.create_server((LOOPBACK, cluster.port))
            except OSError as error:
                raise dist.DistError(error.strerror) from None
            port = listener.getsockname()[1]
            descriptor = listener.detach()
            store = dist.TCPStore(
                LOOPBACK, port, is_master=True, multi_tenant=True, master_listen_fd=descriptor
            )
            cluster = replace(cluster, port=store.port)
    yield cluster


def _launch(cluster: Cluster, command: list[str]) -> None:
    from torch.distributed import run as torchrun
    from torch.distributed.elastic.multiprocessing.api import SignalException
    from torch.distributed.elastic.multiprocessing.errors import ChildFailedError

    os.environ.setdefault("OMP_NUM_THREADS", str(max(core_count() // cluster.processes, 1)))
    if "TORCH_DISTRIBUTED_DEBUG" not in os.environ:
        os.environ.setdefault("TORCH_CPP_LOG_LEVEL", "ERROR")
        logging.disable()
    with tempfile.TemporaryDirectory() as reports:
        os.environ[_REPORTS] = reports
        try:
            with _rendezvous(cluster) as meeting:
                options = [*_torchrun_options(meeting), f"--log-dir={reports}", "--no-python"]
                torchrun.run(torchrun.parse_args([*options, *command]))
        except SignalException as stop:
            raise SystemExit(128 + stop.sigval) from None
        except ChildFailedError as error:
            raise _root_cause(Path(reports), error.failures) from None
        except dist.DistError as error:
            raise UserError(
                f"The processes did not meet at {cluster.host}:{cluster.port} "
                f"({first_line(error)}). Check VLREPRO_RENDEZVOUS, and that the port is free "
                "and open to the other machines."
            ) from None


def _root_cause(reports: Path, failures: dict[int, Any]) -> BaseException:
    """Return the one error that explains a failure, which has brought down all processes."""
    codes = {rank: failure.exitcode for rank, failure in failures.items()}
    if messages := sorted(reports.glob("own-*")):
        return UserError(messages[0].read_text())
    if -signal.SIGABRT in codes.values() and visible_gpus():
        return UserError(
            "A process aborted, as NCCL makes it when the GPUs cannot reach each other. Run again "
            "with NCCL_DEBUG=INFO to see why. NCCL_P2P_DISABLE=1 often mends it."
        )
    for rank, code in codes.items():
        if code < 0 and code != -signal.SIGTERM:
            return UserError(
                f"Process {rank} died of {signal.Signals(-code).name}, so all have stopped. If "
                "the machine ran out of memory, raise train.accumulation or lower this stage's "
                f"batch_size. {_RESUME}"
            )
    if lost := sorted(reports.glob("lost-*")):
        return UserError(lost[0].read_text())
    return SystemExit(min(map(_exit_status, codes.values())))


def _run_worker(work: Callable[[], None], patience: timedelta) -> None:
    try:
        with exit_on_error():
            _run_in_group(work, patience)
    except SystemExit as stop:
        # Tidying up a group that has lost a member can hang or abort.
        sys.stdout.flush()
        os._exit(stop.code if isinstance(stop.code, int) else 1)


def _run_in_group(work: Callable[[], None], patience: timedelta) -> None:
    try:
        if on_gpus := visible_gpus() > 0:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        backend = "cpu:gloo,cuda:nccl" if on_gpus else "gloo"
        dist.init_process_group(backend, timeout=patience)
        work()
        dist.destroy_process_group()
    except UserError as error:
        _report("own", str(error))
    except RuntimeError as error:
        if not isinstance(error, dist.DistError) and "gloo" not in str(error):
            raise
        lost = f"Process {os.environ['RANK']} lost touch with another, so all have stopped"
        fix = _RESUME if dist.is_initialized() else "Name the network in GLOO_SOCKET_IFNAME."
        _report("lost", f"{lost} ({first_line(error)}). {fix}")


def _report(kind: str, message: str) -> None:
    """Leave a message for the launcher, which shows only the root cause, and exit."""
    if _REPORTS not in os.environ:  # under the user's own torchrun
        raise UserError(message)
    Path(os.environ[_REPORTS], f"{kind}-{os.environ['RANK']}").write_text(message)
    raise SystemExit(1)
