"""GPUs that torch cannot use, and the threads that feed one."""

import os
import re
import threading
from contextlib import closing
from types import SimpleNamespace

import pytest
import torch

from support import CPU, train_settings
from vlrepro.doctor.machine import examine
from vlrepro.engine import batches, muon
from vlrepro.engine.device import choose_device, claim_device, describe_hardware
from vlrepro.engine.gpus import gpu_fault
from vlrepro.engine.launch import in_each_process
from vlrepro.errors import UserError
from vlrepro.io.provenance import describe_machine, driver_version

KERNELS = {
    "12.6": ["sm_50", "sm_60", "sm_70", "sm_75", "sm_80", "sm_86", "sm_90a"],
    "13.0": ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"],
}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def have(driver, gpus, is_available=False, capability=9, cuda="13.0"):
        answer = f"case $1 in *compute_cap) echo {capability}.0;; *) echo {driver};; esac\n"
        (tmp_path / "nvidia-smi").write_text(f"#!/bin/sh\n{answer}{answer}")
        monkeypatch.setattr(torch.version, "cuda", cuda)
        (tmp_path / "nvidia-smi").chmod(0o755)
        gpu = SimpleNamespace(name="Tesla", major=capability, minor=0, total_memory=2**34)
        answers = {"device_count": gpus, "is_available": is_available, "is_initialized": True}
        answers |= {"get_device_properties": gpu, "get_device_name": gpu.name}
        for name, answer in (answers | {"get_arch_list": KERNELS[cuda]}).items():
            monkeypatch.setattr(torch.cuda, name, lambda *_, answer=answer: answer)

    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    for name in ("VLREPRO_DEVICE", "VLREPRO_PROCESSES"):
        monkeypatch.delenv(name, raising=False)
    driver_version.cache_clear()
    yield have
    driver_version.cache_clear()


@pytest.mark.parametrize("gpus", [1, 2])
@pytest.mark.parametrize("start", [claim_device, lambda: in_each_process(pytest.fail)])
def test_an_old_driver_stops_a_stage_with_the_install_command(machine, gpus, start):
    machine("550.54.15", gpus)
    command = "uv pip install --torch-backend cu126 .* torch==2"
    with pytest.raises(UserError, match=f"driver 550.54.15.*580 or newer.*{command}.*DEVICE=cpu"):
        start()


def test_a_model_still_opens_on_the_cpu_and_so_does_a_stage_that_asks(machine, monkeypatch, capsys):
    machine("550.54.15", 1)
    assert choose_device() == CPU
    assert "Warning: this runs on the CPU. This machine's GPU has" in capsys.readouterr().err
    monkeypatch.setenv("VLREPRO_DEVICE", "cpu")
    assert claim_device() == CPU
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("state", "message"),
    [
        (("550.54.15", 2), "needs 580 or newer"),
        (("580.65.06", 1), "CUDA does not start"),
        (("580.65.06", 1, True, 7), "capability 7.0, but this torch has kernels only for sm_75"),
        (("580.65.06", 0), "torch sees none. Check CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_doctor_tells_the_causes_apart(machine, state, message):
    machine(*state)
    (problem,) = examine().problems
    assert message in problem


@pytest.mark.parametrize(
    ("state", "driver", "build"),
    [
        (("570.86.10", 1, False, 12), "580", None),  # an RTX 50
        (("570.86.10", 1, False, 10), "580", None),  # a B200
        (("570.86.10", 1, True, 12, "12.6"), "580", "cu130"),
        (("580.65.06", 1, True, 10, "12.6"), None, "cu130"),
        (("550.54.15", 1, False, 8), None, "cu126"),
        (("580.65.06", 1, True, 7), None, "cu126"),
        (("515.43.04", 1, False, 8), "580", None),
        (("515.43.04", 1, False, 7), "525", "cu126"),
    ],
)
def test_the_advice_leads_to_a_torch_with_kernels_for_the_gpu(machine, state, driver, build):
    machine(*state)
    advised = re.findall(r"driver to (\d+)|--torch-backend (\w+)", gpu_fault())
    assert ["".join(step) for step in advised] == [*filter(None, [driver, build])]
    machine(driver or state[0], 1, True, state[3], "12.6" if build == "cu126" else "13.0")
    assert gpu_fault() is None


def test_the_hardware_tag_and_a_checkpoints_set_up_have_the_driver(machine):
    machine("580.65.06", 1, True)
    for text in (describe_machine(), describe_hardware(torch.device("cuda", 0))):
        assert "Tesla, driver 580.65.06" in text


def test_slow_loading_gets_more_threads_and_keeps_its_order(monkeypatch):
    class Slow:
        def __len__(self):
            return 100

        def batch(self, rows, rng):
            with lock:
                busy.add(threading.current_thread())
                counts.append(len(busy))
            threading.Event().wait(0.02 * (1 + rows[0] % 3))
            with lock:
                busy.remove(threading.current_thread())
            return {"rows": torch.tensor(rows)}

    lock, busy, counts = threading.Lock(), set(), []
    monkeypatch.setattr(batches, "loads_ahead", lambda _: True)
    monkeypatch.setattr(batches, "worker_count", lambda: 4)
    with closing(
        batches.Loader(Slow(), train_settings(batch_size=1), 0, range(1, 25), CPU)
    ) as loader:
        rows = [
            int(batch["rows"]) for step in range(1, 25) for batch, *_ in loader.microbatches(step)
        ]
    assert rows == batches.rows_at(range(24), 0, 100).tolist()
    assert (counts[0], max(counts)) == (1, 4)


def test_each_process_orthogonalises_only_its_share(monkeypatch):
    matrices, taken = [torch.full((2, 3), float(number)) for number in range(7)], []
    monkeypatch.setattr(muon, "process_count", lambda: 3)
    monkeypatch.setattr(muon, "process_rank", lambda: 1)
    monkeypatch.setattr(muon, "orthogonalise", lambda mine: taken.extend(mine) or mine)
    muon._orthogonalise_in_turn(matrices)
    assert [int(matrix[0, 0]) for matrix in taken] == [1, 4]
