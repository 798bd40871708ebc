"""Several processes, through torchrun and gloo on loopback."""

import os
import shlex
import signal
import socket
import subprocess

import psutil
import pytest
import torch

from runs import await_file, curve, finish, outputs, start, weights
from support import tracked_runs
from vlrepro.engine.launch import in_each_process, read_cluster
from vlrepro.errors import UserError

slow = pytest.mark.slow
TWO = {"VLREPRO_PROCESSES": "2"}


@pytest.fixture(scope="module")
def alone(tmp_path_factory):
    folder = tmp_path_factory.mktemp("alone")
    assert "1 process on cpu" in finish(start(folder))
    return folder


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pair")
    first, _progress = finish(start(folder, **TWO)).splitlines()  # only one speaks
    assert "2 processes on cpu" in first
    return folder


def assert_learnt_the_same(folder, reference):
    torch.testing.assert_close(weights(folder), weights(reference), rtol=0, atol=1e-5)
    for split in ("train", "valid"):
        for ours, theirs in zip(curve(folder, split), curve(reference, split), strict=True):
            assert ours == pytest.approx(theirs, rel=1e-4)


def the_error(messages):
    (line,) = [line for line in messages.splitlines() if line.startswith("Error: ")]
    return line


@slow
def test_two_processes_learn_what_one_does(pair, alone):
    assert_learnt_the_same(pair, alone)
    assert {(row["count"], row["in_order"]) for row in curve(pair, "valid")} == {(13, 1)}
    _, [(_, [(_, run)])] = tracked_runs(pair)
    assert run.data.tags["hardware"].endswith("processes: 2")
    assert "then" not in run.data.tags["hardware"]


@slow
def test_when_one_dies_all_stop_and_the_run_resumes_on_another_count(tmp_path, alone):
    died = finish(start(tmp_path, FAULT="1 10 SIGKILL", **TWO), 1)
    assert "Process 1 died of SIGKILL" in the_error(died)
    stopped = finish(
        start(tmp_path, "sharded=true", FAULT="2 18 SIGTERM", VLREPRO_PROCESSES="3"), 143
    )
    assert "Resuming from step 8" in stopped
    assert "Resuming from step 18" in finish(start(tmp_path))
    assert_learnt_the_same(tmp_path, alone)
    assert len(tracked_runs(tmp_path)[1][0][1]) == 1


@slow
def test_processes_listen_on_loopback_and_save_and_resume_if_their_launcher_dies(tmp_path, pair):
    process = start(tmp_path, FAULT="0 9 wait", is_cold=True, **TWO)
    await_file(tmp_path / "waiting", process)
    launcher = psutil.Process(process.pid)
    held = (each.net_connections() for each in (launcher, *launcher.children(recursive=True)))
    addresses = [port.laddr.ip for ports in held for port in ports if port.status == "LISTEN"]
    assert addresses == ["127.0.0.1"] * 3  # torchrun's store, and gloo in each process
    os.killpg(process.pid, signal.SIGKILL)  # torchrun's workers are not in that group
    with pytest.raises(subprocess.TimeoutExpired):
        process.communicate(timeout=2)
    (tmp_path / "go").touch()
    assert "saved step 9" in finish(process, -9)
    assert "Resuming from step 9" in finish(start(tmp_path, **TWO))
    assert outputs(tmp_path) == outputs(pair)


@slow
def test_one_process_out_of_memory_gives_one_message(tmp_path):
    messages = finish(start(tmp_path, FAULT="1 2 memory", **TWO), 1)
    assert "raise train.accumulation" in the_error(messages)


@slow
def test_two_machines_meet_through_a_launcher(tmp_path, pair):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    like_srun = 'SLURM_NODEID=1 "$@" & SLURM_NODEID=0 "$@" && wait $!'
    cluster = {"VLREPRO_NODES": "2", "VLREPRO_RENDEZVOUS": f"127.0.0.1:{port}"}
    launcher = shlex.join(["sh", "-c", like_srun, "srun"])
    assert "2 processes" in finish(start(tmp_path, VLREPRO_LAUNCHER=launcher, **cluster))
    assert outputs(tmp_path) == outputs(pair)


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"PROCESSES": "two"}, "VLREPRO_PROCESSES is 'two'"),
        ({"PROCESSES": "0"}, "a whole number from 1"),
        ({"PROCESSES": "5"}, "machine shows 4"),
        ({"PROCESSES": "2", "DEVICE": "cuda:1"}, "CUDA_VISIBLE_DEVICES"),
        ({"NODES": "2"}, "set VLREPRO_RENDEZVOUS"),
        ({"NODES": "2", "NODE_RANK": "2"}, "Count the 2 machines from 0"),
        ({"NODES": "2", "RENDEZVOUS": "first:1", "LAUNCHER": "'srun"}, "as you would in a shell"),
    ],
)
def test_wrong_variables_are_explained(monkeypatch, variables, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    for name, value in {"DEVICE": "", **variables}.items():
        monkeypatch.setenv(f"VLREPRO_{name}", value)
    with pytest.raises(UserError, match=message):
        read_cluster()


@pytest.mark.parametrize(("device", "count"), [("", 4), ("cuda", 4), ("cuda:2", 1), ("cpu", 1)])
def test_the_default_is_one_process_for_each_gpu(monkeypatch, device, count):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.delenv("VLREPRO_PROCESSES")
    monkeypatch.setenv("VLREPRO_DEVICE", device)
    assert read_cluster().processes == count


def test_inference_does_not_wait_for_machines_that_no_launcher_starts(monkeypatch):
    for name, value in {"DEVICE": "cpu", "NODES": "2", "RENDEZVOUS": "127.0.0.1:29500"}.items():
        monkeypatch.setenv(f"VLREPRO_{name}", value)
    done = []
    in_each_process(lambda: done.append(True), awaits_machines=False)
    assert done
