import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from support import dead_address, environment, tracked_runs
from vlrepro.tracking.runs import track

STAGE = """
import dataclasses, pathlib, sys
from vlrepro.tracking.runs import track
params = dataclasses.make_dataclass("Params", ["rate"])(1)
with track("text-to-image", sys.argv[1], params, "rate") as run:
    run.log_metrics({"loss": 1.0})
    pathlib.Path("result.txt").write_text(sys.argv[1])
    run.log_file(pathlib.Path("result.txt"))
"""


@dataclass
class Params:
    rate: float


def start(folder, name, **variables):
    command = [sys.executable, "-c", STAGE, name]
    return subprocess.Popen(
        command, cwd=folder, env=environment(**variables), stderr=subprocess.PIPE, text=True
    )


def finish(process):
    _, messages = process.communicate()
    assert process.returncode == 0, messages
    return messages


def test_two_stages_can_create_the_store_together(tmp_path):
    processes = [start(tmp_path, name) for name in ("train@one", "train@two")]
    assert [finish(process) for process in processes] == ["", ""]
    _, [(_, stages)] = tracked_runs(tmp_path)
    assert sorted(name for name, _ in stages) == ["train@one", "train@two"]


def test_a_dead_server_costs_one_warning(tmp_path):
    with dead_address() as server:
        messages = finish(start(tmp_path, "train@one", MLFLOW_TRACKING_URI=server))
    assert messages.startswith("Warning: MLflow failed")
    assert len(messages.splitlines()) == 1
    assert (tmp_path / "result.txt").read_text() == "train@one"


def test_a_moved_project_keeps_its_artifacts(tmp_path):
    (tmp_path / "old").mkdir()
    finish(start(tmp_path / "old", "download"))
    new = Path(shutil.move(tmp_path / "old", tmp_path / "new place"))
    finish(start(new, "encode"))
    client, [(_, stages)] = tracked_runs(new)
    files = [client.download_artifacts(run.info.run_id, "result.txt") for _, run in stages]
    assert [Path(file).read_text() for file in files] == ["download", "encode"]
    assert not (tmp_path / "old").exists()


def test_new_params_or_an_earlier_stage_start_a_new_pipeline_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    expected = [
        ("1", ["download", "train@b", "train@a", "evaluate"]),
        ("2", ["evaluate", "generate"]),
        ("2", ["download", "evaluate"]),
        ("2", ["evaluate"]),
    ]
    for rate, stages in expected:
        for stage in stages:
            with track("text-to-image", stage, Params(int(rate))):
                pass
    _, runs = tracked_runs(tmp_path)
    assert [(run.data.params["rate"], [name for name, _ in ran]) for run, ran in runs] == expected
