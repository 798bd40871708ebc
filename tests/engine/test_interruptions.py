"""A real training process, stopped in every way."""

import os
import random
import signal
import sys
import time

import pytest

from runs import COMMAND, await_file, finish, other_pillow, outputs, start
from support import ROOT, run, tracked_runs

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def straight(tmp_path_factory):
    folder = tmp_path_factory.mktemp("straight")
    finish(start(folder))
    return outputs(folder)


def test_kills_at_seeded_moments_change_nothing(tmp_path, straight):
    first, second, third = (random.Random(n).randrange(10 * n, 10 * n + 6) for n in (1, 2, 3))
    finish(start(tmp_path, FAULT=f"0 {first} SIGKILL"), -9)
    assert "Resuming from step" in finish(start(tmp_path, FAULT=f"0 {second} write"), -9)
    (half_written,) = tmp_path.glob("work/train@toy/*/.step-*.partial")
    messages = finish(start(tmp_path, FAULT=f"0 {third} SIGKILL"), -9)
    assert f"Resuming from step {(second - 1) // 4 * 4} " in messages
    assert not half_written.exists()
    assert f"Resuming from step {(third - 1) // 4 * 4} " in finish(start(tmp_path))
    assert outputs(tmp_path) == straight
    client, [(parent, [(_, trained)])] = tracked_runs(tmp_path)
    assert parent.info.status == trained.info.status == "FINISHED"
    points = client.get_metric_history(trained.info.run_id, "train_loss")
    assert sorted(point.step for point in points) == list(range(2, 41, 2))


def test_another_pillow_and_more_accumulation_are_said_and_recorded(tmp_path):
    assert "raise train.accumulation (now 2)" in finish(start(tmp_path, FAULT="0 9 memory"), 1)
    messages = finish(start(tmp_path, "accumulation=4", PYTHONPATH=str(other_pillow(tmp_path))))
    assert "Resuming from step 8" in messages
    (line,) = (line for line in messages.splitlines() if "Warning" in line)
    assert "-> 0.1), train.accumulation (2 -> 4)" in line
    _, found = tracked_runs(tmp_path)
    (trained,) = (run for _, stages in found for _, run in stages)
    assert trained.data.tags["vlrepro.resumed_across"].startswith("at step 8, pillow")


def test_a_kill_while_the_store_is_made_does_not_spoil_it(tmp_path):
    process = start(tmp_path, with_store=False)
    while not any(path.stat().st_size > 50_000 for path in tmp_path.glob("mlflow*[0-9b]")):
        assert process.poll() is None
        time.sleep(0.001)
    process.kill()
    finish(process, -9)
    assert "Warning" not in finish(start(tmp_path, with_store=False))
    assert len(tracked_runs(tmp_path)[1]) == 1


@pytest.mark.skipif(sys.platform != "linux", reason="the entrypoint is for Linux")
def test_stopping_a_container_ends_dvc_and_lets_the_orphaned_stage_save(tmp_path, straight):
    like_dvc = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:])"]
    command = [
        sys.executable,
        ROOT / "src/vlrepro/project/template/entrypoint.py",
        *like_dvc,
        *COMMAND,
    ]
    process = start(
        tmp_path, command=command, DVC_STAGE="train@toy", FAULT="0 7 wait", is_cold=True
    )
    await_file(tmp_path / "waiting", process)
    os.kill(process.pid, signal.SIGTERM)
    time.sleep(2)
    assert process.poll() is None
    (tmp_path / "go").touch()
    assert "saved step 7" in finish(process, 143)
    assert "Resuming from step 7" in finish(start(tmp_path))
    assert outputs(tmp_path) == straight


@pytest.mark.skipif(sys.platform != "linux", reason="the entrypoint is for Linux")
def test_one_container_at_a_time_runs_dvc_and_leaves_no_claim_behind(tmp_path):
    stages = "stages:\n  wait: {cmd: touch waiting; exec cat go, outs: [out]}\n"
    (tmp_path / "dvc.yaml").write_text(stages)
    os.mkfifo(tmp_path / "go")
    run(tmp_path, "dvc", "init", "--no-scm")
    command = [sys.executable, ROOT / "src/vlrepro/project/template/entrypoint.py", "dvc", "repro"]
    first = start(tmp_path, command=command)
    await_file(tmp_path / "waiting", first)
    assert "another container" in finish(start(tmp_path, command=command), 1)
    assert (tmp_path / ".dvc/tmp/rwlock").exists()
    os.killpg(first.pid, signal.SIGTERM)
    finish(first, 143)
    assert not (tmp_path / ".dvc/tmp/rwlock").exists()
