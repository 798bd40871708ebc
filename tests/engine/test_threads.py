"""OpenMP's threads beside other programs. `benchmarks/busy.py` has the times."""

import os
import subprocess
import sys

import pytest

from support import environment

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc"),
    pytest.mark.skipif((os.cpu_count() or 1) < 2, reason="it needs two cores"),
]
START = "from vlrepro.engine.threads import *; spin_only_when_idle(); "
SLEEPS_WHEN_BUSY = """
import resource, subprocess
os.sched_setaffinity(0, cores := sorted(os.sched_getaffinity(0))[:2])
bind_workers()
import torch
work = torch.ones(2**17)
work.add_(1)
tasks = {frozenset(os.sched_getaffinity(int(task))) for task in os.listdir("/proc/self/task")}
assert {frozenset(cores), frozenset(cores[1:])} <= tasks, tasks
assert os.sched_getaffinity(0) == {*cores} and "OMP_PLACES" not in os.environ
busy = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in cores]
try:
    # The gaps are far shorter than the usual spin, so only a throttled worker sleeps in them.
    for _ in range(30):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(100):
            work.add_(1)
            sum(range(20_000))
        if resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before > 80:
            print("sleeps")
            break
finally:
    for process in busy:
        process.kill()
"""


def printed(code, **variables):
    plain = {k: v for k, v in environment(is_cold=True).items() if "OMP_" not in k}
    command = [sys.executable, "-c", START + code]
    return subprocess.check_output(command, env=plain | variables, text=True).strip()


def test_beside_busy_programs_a_worker_has_its_own_core_and_sleeps_between_operations():
    assert printed(SLEEPS_WHEN_BUSY, VLREPRO_DEVICE="cpu") == "sleeps"


@pytest.mark.parametrize("own", [{"OMP_WAIT_POLICY": "active"}, {"GOMP_SPINCOUNT": "7"}])
def test_a_users_own_setting_is_left_alone(own):
    code = "print({k: v for k, v in os.environ.items() if 'OMP_' in k}, threading.active_count())"
    assert printed(code, **own) == f"{own} 1"
