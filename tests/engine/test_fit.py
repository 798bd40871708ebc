import copy
import os
import random
import resource
import signal

import pytest
import torch
from torch import nn
from torch.optim.optimizer import register_optimizer_step_pre_hook

from support import CPU, train_settings
from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.task import Loss
from vlrepro.errors import UserError


class Points:
    def __init__(self, count, slope=1.0):
        self.x = torch.randn(count, 4, generator=torch.Generator().manual_seed(count))
        self.y = slope * self.x.sum(1, keepdim=True)

    def __len__(self):
        return len(self.x)

    def batch(self, rows, rng):
        return {"x": self.x[rows], "y": self.y[rows]}


class Regression:
    def loss(self, model, batch, rng):
        errors = model(batch["x"] + 0.1 * rng.normal("jitter", (4,))) - batch["y"]
        return Loss(errors.square().sum(), len(errors), {"absolute": errors.abs().sum()})

    def validation_step(self, model, batch, rng):
        assert not model.training
        assert not torch.is_grad_enabled()
        return Regression.loss(self, model, batch, rng)

    def score(self, losses):
        count = sum(loss.count for loss in losses)
        return {"loss": float(sum(loss.total for loss in losses) / count), "count": count}


class Watcher(Observer):
    def __init__(self, at=None, action=None):
        self.at, self.action, self.weights = at, action, []

    def stepped(self, step, model):
        self.weights.append(copy.deepcopy(model.state_dict()))
        if step == self.at:
            self.action()


def crash():
    raise ZeroDivisionError


@pytest.fixture
def train(tmp_path):
    def train(name, observer=None, task=None, valid=None, dropout=0.0, seed=0, **settings):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(dropout), nn.Tanh(), nn.Linear(8, 1))
        valid = Points(11) if valid is None else valid
        job = Job(model, task or Regression(), Points(21), valid, train_settings(**settings), seed)
        return fit(job, tmp_path / name, CPU, observer)

    return train


def assert_same(first, second, tolerance=0.0):
    torch.testing.assert_close(
        first.model.state_dict(), second.model.state_dict(), rtol=0, atol=tolerance
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "adafactor"])
def test_every_optimizer_learns(train, optimizer):
    history = train("run", steps=200, optimizer=optimizer, learning_rate=0.05).history
    assert history[-1]["valid_loss"] < history[0]["train_loss"] / 5


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "adafactor"])
def test_resumed_run_matches_uninterrupted_run(train, optimizer, capsys):
    settings = {"steps": 20, "accumulation": 4, "checkpoint_every_steps": 10, "dropout": 0.2}
    settings |= {"validate_every_steps": 4, "optimizer": optimizer}
    straight = train("straight", **settings)
    with pytest.raises(ZeroDivisionError):
        train("paused", Watcher(13, crash), **settings)
    resumed = train("paused", **settings)
    assert "Resuming from step 12" in capsys.readouterr().err
    assert_same(resumed, straight)
    assert resumed.history == straight.history


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_the_current_step(train, capsys, number):
    with pytest.raises(SystemExit) as stop:
        train("run", Watcher(4, lambda: os.kill(os.getpid(), number)))
    assert stop.value.code == 128 + number
    assert_same(train("run"), train("straight"))
    assert "Resuming from step 4" in capsys.readouterr().err


@pytest.mark.parametrize("damage", ["cut", "flip", "empty"])
def test_damaged_checkpoint_falls_back_to_the_one_before(train, tmp_path, capsys, damage):
    with pytest.raises(ZeroDivisionError):
        train("run", Watcher(5, crash), checkpoint_every_steps=2)
    newest = tmp_path / "run" / "step-000000004.pt"
    content = newest.read_bytes()
    weight = torch.load(newest)["model"]["0.weight"].numpy().tobytes()
    damaged = {"cut": content[:-300], "flip": content.replace(weight, weight[::-1]), "empty": b""}
    newest.write_bytes(damaged[damage])
    assert_same(train("run", checkpoint_every_steps=2), train("straight"))
    assert "Resuming from step 2" in capsys.readouterr().err


@pytest.mark.parametrize("micro_batches", [2, 3, 8])
def test_accumulation_matches_one_large_batch(train, micro_batches):
    whole, split = train("whole"), train("split", accumulation=micro_batches)
    assert_same(split, whole, 1e-6)
    for ours, theirs in zip(split.history, whole.history, strict=True):
        assert ours == pytest.approx(theirs, rel=1e-5)


def test_seed_changes_the_run(train):
    assert train("one", seed=1).history != train("two", seed=2).history


def test_ema_is_the_power_function_average(train):
    raw = Watcher()
    train("raw", raw, steps=3, averaging_power=None)
    averaged = train("averaged", steps=3, averaging_power=1).model.state_dict()
    for name, weight in averaged.items():
        first, second, third = (weights[name] for weights in raw.weights)
        torch.testing.assert_close(weight, (first + 3 * second + 5 * third) / 9)


@pytest.mark.parametrize("power", [None, 4])
def test_validation_does_not_change_training(train, power):
    settings = {"dropout": 0.2, "averaging_power": power}
    often = train("often", validate_every_steps=1, **settings)
    assert_same(often, train("never", valid=Points(0), **settings))


def test_validation_sees_each_example_once_with_fixed_draws(train):
    history = train("still", validate_every_steps=1, learning_rate=1e-30).history
    assert {row["valid_count"] for row in history} == {11}
    assert len({row["valid_loss"] for row in history}) == 1
    assert train("few", validation_examples=4).history[-1]["valid_count"] == 4


def test_clipping_bounds_the_norm_that_the_optimizer_sees(train):
    norms = []

    def record(optimizer, *_):
        weights = [weight for group in optimizer.param_groups for weight in group["params"]]
        norms.append(float(nn.utils.get_total_norm([weight.grad for weight in weights])))

    with register_optimizer_step_pre_hook(record):
        train("clipped", clip_norm=0.01, accumulation=2)
        assert norms == pytest.approx([0.01] * 6)
        free = train("free", clip_norm=None, log_every_steps=1).history
    assert norms[6:] == pytest.approx([row["train_gradient_norm"] for row in free])
    assert min(norms[6:]) > 0.1


def test_non_finite_loss_stops_the_run_with_the_last_checkpoint_whole(train, tmp_path):
    class Poisoned(Regression):
        calls = 0

        def loss(self, model, batch, rng):
            self.calls += 1
            loss = super().loss(model, batch, rng)
            return Loss(loss.total * (float("nan") if self.calls == 3 else 1), loss.count)

    with pytest.raises(
        UserError, match=r"loss is not finite at step 3\. Lower train.learning_rate"
    ):
        train("run", task=Poisoned(), checkpoint_every_steps=2, log_every_steps=100)
    (checkpoint,) = (tmp_path / "run").iterdir()
    state = torch.load(checkpoint, weights_only=True)
    assert state["step"] == 2
    assert all(weight.isfinite().all() for weight in state["model"].values())


def test_a_second_ctrl_c_stops_at_once(train):
    with pytest.raises(KeyboardInterrupt):
        train("run", Watcher(4, lambda: [signal.raise_signal(signal.SIGINT) for _ in range(2)]))


def test_no_damaged_byte_goes_unnoticed(train, tmp_path):
    train("run", checkpoint_every_steps=3)
    checkpoints, chance = Checkpoints(tmp_path / "run", 2), random.Random(0)
    *_, before, newest = checkpoints.kept()
    content = newest.read_bytes()
    for _ in range(150):
        damaged = bytearray(content)
        damaged[chance.randrange(len(content))] ^= 1 << chance.randrange(8)
        newest.write_bytes(damaged)
        assert checkpoints.latest()["step"] == int(before.stem[5:])


def test_a_full_disk_keeps_the_last_checkpoint(train, tmp_path, capsys):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    fill = Watcher(3, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, limits[1])))
    try:
        with pytest.raises(UserError, match="free some disk space"):
            train("run", fill, checkpoint_every_steps=2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [path.name for path in (tmp_path / "run").iterdir()] == ["step-000000002.pt"]
    assert_same(train("run", checkpoint_every_steps=2), train("straight"))
    assert "Resuming from step 2" in capsys.readouterr().err


def fill_the_gpu():
    raise torch.OutOfMemoryError


@pytest.mark.parametrize("exhaust", [fill_the_gpu, lambda: torch.empty(2**60, dtype=torch.uint8)])
def test_out_of_memory_names_the_params_to_change(train, exhaust):
    with pytest.raises(UserError, match=r"train.accumulation.*train.gradient_checkpointing"):
        train("run", Watcher(1, exhaust))


def test_keeps_the_last_few_the_decays_start_and_the_best(train, tmp_path):
    # Validation wants the opposite slope, so it only gets worse.
    settings = {"steps": 7, "checkpoint_every_steps": 2, "validate_every_steps": 2}
    watcher = Watcher()
    settings |= {"valid": Points(11, slope=-1), "final_weights": "best"}
    best = train("run", watcher, **settings)
    names = sorted(path.name for path in (tmp_path / "run").iterdir())
    assert names == ["best.pt", "step-000000004.pt", "step-000000006.pt", "step-000000007.pt"]
    assert best.step == 2
    torch.testing.assert_close(best.model.state_dict(), watcher.weights[1])
    (tmp_path / "run/best.pt").write_text("damaged")
    assert_same(train("run", **settings), best)


def test_epochs_become_steps(train):
    assert train("run", epochs=3).step == 8  # 3 × 21 examples in batches of 8


def test_named_parts_are_averaged_over_examples(train):
    row = train("run", log_every_steps=1).history[0]
    assert 0.5 * row["train_loss"] ** 0.5 < row["train_absolute"] <= row["train_loss"] ** 0.5
