import threading
from pathlib import Path

import pytest

from vlrepro.engine.workspace import workspace

SLOW, FAST = {"train": {"rate": 1}}, {"train": {"rate": 2}}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def visit(inputs, finish=True):
    """Whether a checkpoint was there, and the run's key."""
    found = None
    try:
        with workspace(Path("work"), inputs) as work:
            found = (work.folder / "checkpoint").exists(), work.run_key
            (work.folder / "checkpoint").touch()
            if not finish:
                raise InterruptedError
    except InterruptedError:
        pass
    return found


def test_work_is_kept_only_for_equal_inputs(capsys):
    _, key = visit(SLOW, finish=False)
    assert visit(FAST)[0] is False
    assert "differs in train.rate (1 -> 2)" in capsys.readouterr().err
    assert visit(SLOW) == (True, key)


def test_a_finished_run_is_resumed_until_dvc_has_recorded_it():
    _, key = visit(SLOW)
    assert visit(SLOW) == (True, key)
    Path("dvc.lock").touch()
    found, new_key = visit(SLOW)
    assert not found
    assert new_key != key


@pytest.mark.parametrize("inputs", [SLOW, FAST])
def test_a_second_run_in_one_folder_waits(inputs, capsys):
    second = threading.Thread(target=visit, args=[inputs])
    with workspace(Path("work"), SLOW):
        second.start()
        while "Waiting for another process" not in capsys.readouterr().err:
            second.join(0.05)
            assert second.is_alive()
    second.join()
