"""What a run keeps of earlier ones, after each kind of edit."""

import re
import shutil
import tempfile
import threading
from contextlib import chdir, suppress
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from support import CPU, train_settings
from trainee import Points, Regression
from vlrepro.engine.checkpoints import read_checkpoint
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.workspace import ROUNDING, SCHEDULE, VALIDATION, Plan, is_abandoned, workspace
from vlrepro.io.layout import checkpoints_in, runs_in

WORK = Path("work")
USUAL = {"steps": 20, "checkpoint_every_steps": 5, "validate_every_steps": 4}


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Stopper(Observer):
    def __init__(self, at):
        self.at = at

    def started(self, step, total_steps, history):
        self.first = step

    def stepped(self, step, model):
        if step == self.at:
            raise InterruptedError


def plan_of(strict=(), **changes):
    return Plan.of(train_settings(**USUAL | changes), "train", {"seed": 0}, strict=strict)


def train(parent=WORK, stop=None, is_forced=False, is_recorded=True, **changes):
    """The step that it started from, the run's key, and the outcome."""
    plan, observer, outcome = plan_of(**changes), Stopper(stop), None
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.1), nn.Tanh(), nn.Linear(8, 1))
    job = Job(model, Regression(), Points(21), Points(7), plan.settings, 0)
    job, rounding = replace(job, setup=plan.values(ROUNDING + VALIDATION)), plan.values(ROUNDING)
    with suppress(InterruptedError), workspace(parent, plan, rounding, is_forced=is_forced) as work:
        outcome = fit(job, work.folder, CPU, observer)
    if is_recorded:
        Path("dvc.lock").touch()
    return observer.first, work.run_key, outcome


def assert_as_fresh(outcome, curves=True, **changes):
    *_, fresh = train(Path("fresh"), **changes)
    shutil.rmtree("fresh")
    torch.testing.assert_close(outcome.model.state_dict(), fresh.model.state_dict(), rtol=0, atol=0)
    assert outcome.step == fresh.step
    assert (outcome.history == fresh.history) == curves


def test_work_is_kept_only_for_equal_inputs(capsys):
    _, key, _ = train(stop=7)
    assert train(learning_rate=0.02)[0] == 0
    assert "differs in train.learning_rate (0.01 -> 0.02)" in capsys.readouterr().err
    assert train()[:2] == (5, key)


@pytest.mark.parametrize("stop", [7, None])
@pytest.mark.parametrize(
    "edit",
    [{"log_every_steps": 7}, {"checkpoint_every_steps": 3}, {"keep_checkpoints": 5}],
    ids=str,
)
def test_a_harmless_edit_costs_no_step_and_leaves_no_trace(edit, stop):
    _, key, _ = train(stop=stop)
    first, new_key, outcome = train(**edit)
    assert (first, new_key == key, outcome.resume_changes) == (5 if stop else 20, bool(stop), [])
    assert_as_fresh(outcome, **edit)


def test_the_validation_interval_is_harmless_only_for_the_last_weights():
    train(stop=7)
    first, _, outcome = train(validate_every_steps=3)
    assert first == 5
    assert outcome.resume_changes == ["at step 5, train.validate_every_steps (4 -> 3)"]
    assert_as_fresh(outcome, curves=False, validate_every_steps=3)
    train(stop=7, final_weights="best")
    assert train(final_weights="best", validate_every_steps=3)[0] == 0


@pytest.mark.parametrize("edit", [{"accumulation": 2}, {"gradient_checkpointing": True}], ids=str)
def test_a_stopped_run_resumes_across_rounding_and_says_so(edit, capsys):
    train(stop=7)
    train(stop=17, **edit)
    assert f"resumes across train.{next(iter(edit))}" in capsys.readouterr().err
    first, _, outcome = train(**edit)
    assert (first, len(outcome.resume_changes)) == (15, 1)
    assert "resumes across" not in capsys.readouterr().err


def test_a_finished_run_is_trained_again_for_other_rounding_unless_it_grows():
    train()
    assert train(accumulation=2)[0] == 0
    assert train(steps=30)[0] == 12


def test_strict_settings_share_no_step():
    train(strict=ROUNDING, stop=7)
    assert train(strict=ROUNDING, accumulation=2)[0] == 0
    train(strict=SCHEDULE)
    assert train(strict=SCHEDULE, steps=30)[0] == 0


@settings(max_examples=15)
@given(
    steps=st.integers(2, 14),
    more=st.integers(1, 9),
    decay_share=st.sampled_from([0.0, 0.15, 0.4, 0.5]),
    decay=st.sampled_from(["linear", "cosine"]),
    final_weights=st.sampled_from(["last", "best"]),
    optimizer=st.sampled_from(["adamw", "muon", "adafactor"]),
    warmup_steps=st.integers(0, 20),
)
def test_a_longer_run_goes_on_from_the_decays_start_and_equals_a_fresh_one(steps, more, **shared):
    shared |= {"keep_checkpoints": 1, "checkpoint_every_steps": 50, "learning_rate": 0.3}
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        train(steps=steps, **shared)
        first, _, outcome = train(steps=steps + more, **shared)
        assert first >= steps - round(shared["decay_share"] * steps)
        assert_as_fresh(outcome, steps=steps + more, **shared)
        for best in WORK.glob("finished/best.pt"):
            validated = [row for row in outcome.history if "valid_loss" in row]
            least = min(validated, key=lambda row: row["valid_loss"])
            assert read_checkpoint(best)["step"] == least["step"]


def test_a_run_can_grow_again_and_again_and_the_shorter_one_is_kept_meanwhile():
    train()
    assert list(checkpoints_in(WORK / "finished")) == [12, 15, 20]
    assert train(steps=30, stop=22)[0] == 12
    assert list(checkpoints_in(WORK / "finished")) == [12, 15, 20]
    assert train(steps=40)[0] == 18
    assert train(steps=30)[0] == 20


def test_an_abandoned_start_does_not_hide_a_later_checkpoint():
    train(steps=30, stop=7, is_forced=True)
    train(is_forced=True)
    assert train(steps=30)[0] == 12


def test_schedules_that_share_nothing_are_said_with_init_from(capsys):
    train(decay_share=1.0)
    assert train(decay_share=1.0, steps=30)[0] == 0
    advised = re.search(r"train.init_from to (\S+)\.$", capsys.readouterr().err, re.M)[1]
    assert read_checkpoint(Path(advised))["step"] == 20


def test_a_checkpoint_that_a_run_starts_from_outlasts_that_run():
    train()
    content = (path := WORK / "finished/step-000000020.pt").read_bytes()
    train(init_from=str(path), learning_rate=0.5)
    assert path.read_bytes() == content
    assert train(init_from=str(path), learning_rate=0.5, log_every_steps=2)[0] == 20
    assert train(init_from=str(path), learning_rate=0.5, is_forced=True)[0] == 0


def test_a_forced_run_is_fresh_unless_dvc_has_not_recorded_the_last():
    _, key, _ = train(is_recorded=False)
    assert train(is_forced=True)[:2] == (20, key)
    first, new_key, _ = train(is_forced=True)
    assert (first, new_key == key) == (0, False)
    assert train(is_forced=True, steps=30)[0] == 0


@pytest.mark.parametrize("rate", [0.01, 0.02])
def test_a_second_run_in_one_folder_waits(rate, capsys):
    second = threading.Thread(target=train, kwargs={"learning_rate": rate})
    with workspace(WORK, plan_of(), {}, is_forced=False):
        second.start()
        while "Waiting for another process" not in capsys.readouterr().err:
            second.join(0.05)
            assert second.is_alive()
    second.join()


@pytest.mark.parametrize(
    "later",
    [{"steps": 10}, {"learning_rate": 0.5}, {"accumulation": 2}, {"is_forced": True}],
    ids=str,
)
def test_no_later_run_removes_a_finished_one(later):
    def inodes():
        return {path.stat().st_ino for path in WORK.glob("*/*.pt")}

    train()
    for path in WORK.glob("finished/*.pt"):  # so that no new file can get the same inode
        Path(path.name).hardlink_to(path)
    before = inodes()
    train(**later)
    assert before < inodes()
    assert len(runs_in(WORK)) == 2
    assert max(checkpoints_in(WORK / "finished")) == later.get("steps", 20)


def test_a_run_that_is_stored_as_the_folder_finished_goes_on_and_stays():
    train()
    run = (WORK / "finished").resolve()
    (WORK / "finished").unlink()
    run.rename(WORK / "finished")
    assert train(steps=30)[0] == 12
    assert list(checkpoints_in(run)) == [12, 15, 20]


def test_a_run_is_abandoned_if_it_neither_goes_on_nor_has_finished():
    with suppress(InterruptedError), workspace(WORK, plan_of(), {}, is_forced=False) as work:
        assert not is_abandoned(work.folder)
        raise InterruptedError
    assert is_abandoned(work.folder)
    train()
    assert not is_abandoned(work.folder)
