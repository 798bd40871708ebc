"""Users' optimisers and decays, and the tables of the built-in ones."""

import math
import shutil
import sys
from contextlib import suppress
from dataclasses import replace
from typing import get_args

import pytest
import torch
from torch import nn

from support import CPU, ROOT, append, train_settings
from trainee import Points, Regression
from vlrepro.config.extensions import CustomDecay, CustomOptimizer
from vlrepro.config.params import with_value
from vlrepro.engine.custom_optimizer import build_optimizers
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.memory import META, Workload, estimate
from vlrepro.engine.optimizers import DECAYS, OPTIMIZERS, decay_start, scale_rate
from vlrepro.engine.settings import DecayName, OptimizerName
from vlrepro.engine.workspace import Plan, workspace
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.resuming import plan_of
from vlrepro.project.presets import preset_params

MINE = '''
import collections
import numpy as np
import torch
from torch.optim import *

def returns(given, value):
    return eval(value, globals() | {"model": given, "progress": given})

class Keeping(SGD):
    """Keeps `kept` in its state, or else as an attribute."""

    def __init__(self, model, kept, is_in_state=True):
        super().__init__(model.parameters())
        (self.state[model[0].weight] if is_in_state else vars(self))["kept"] = kept

class Odd(Optimizer):
    """Its updates depend on noise, and on every kind of state."""

    def __init__(self, model):
        super().__init__(model.parameters(), {"lr": 1.0, "turns": 0})
        self.count, self.norms = 0, []
        self.factors = {id(weight): 1 + weight.ndim for weight in model.parameters()}

    @torch.no_grad()
    def step(self):
        self.count += 1
        (group,) = self.param_groups
        group["turns"] += 1
        self.state["all"] = self.state.get("all", 0) + 1
        for weight in group["params"]:
            state = self.state[weight]
            state["word"] = state.get("word", "") + "a"
            state["odd"] = state.get("odd", torch.full(weight.shape, 2**40 + 1)) + 2
            state["last"] = [*state.get("last", [])[-1:], weight.grad.clone()]
            size = self.count + group["turns"] + self.state["all"] + len(state["word"])
            update = sum(state["last"]) * (state["odd"] % 7) + torch.randn_like(weight)
            self.norms.append(weight.grad.norm().item())
            weight -= group["lr"] * update / (size + sum(self.norms) + self.factors[id(weight)])

class Counting(SGD):
    """Counts its steps under each weight's id."""

    def step(self):
        self.kept = {id(weight): 1 for weight in self.param_groups[0]["params"]}

class Shifting(SGD):
    """Evaluates weights that are larger by 100."""

    is_training = True

    def shift(self, is_training):
        for weight in self.param_groups[0]["params"]:
            weight.data += 100 * (self.is_training - is_training)
        self.is_training = is_training

    def train(self):
        self.shift(True)

    def eval(self):
        self.shift(False)
'''
LION = CustomOptimizer(function="custom.optimizers.lion")
RESTARTS = CustomDecay(function="custom.schedules.cosine_restarts", settings={"cycles": 2})


@pytest.fixture(autouse=True)
def custom(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples/custom", tmp_path / "src/custom")
    append(tmp_path / "src/custom/mine.py", MINE)
    monkeypatch.syspath_prepend(tmp_path / "src")
    monkeypatch.chdir(tmp_path)
    yield
    for name in [name for name in sys.modules if name.partition(".")[0] == "custom"]:
        del sys.modules[name]


def optimizer(value):
    return CustomOptimizer(function="custom.mine.returns", settings={"value": value})


def decay(value):
    return CustomDecay(function="custom.mine.returns", settings={"value": value})


class Stopper(Observer):
    def __init__(self, at=None):
        self.at = at

    def stepped(self, step, model):
        if step == self.at:
            raise InterruptedError


def new_model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))


def train(folder, stop=None, **changes):
    settings = train_settings(**{"decay_share": 0.0, "log_every_steps": 1} | changes)
    job = Job(new_model(), Regression(), Points(21), Points(7), settings, 0)
    with suppress(InterruptedError):
        return fit(job, folder, CPU, Stopper(stop))


def assert_same(first, second):
    torch.testing.assert_close(first.model.state_dict(), second.model.state_dict(), rtol=0, atol=0)
    assert first.history == second.history


def changes_of_a_step(model, gradient=1.0, overflowed=None, **settings):
    """Return how far a step at the rate 0.1 moves each weight, from 1."""
    optimizers = build_optimizers(model, train_settings(**settings))
    for weight in model.parameters():
        weight.data.fill_(1)
        weight.grad = torch.full_like(weight, gradient) if weight.requires_grad else None
    optimizers.step(0.1, overflowed)
    return [weight.mean().item() - 1 for weight in model.parameters()]


def test_every_name_is_in_its_table():
    assert (OPTIMIZERS.keys(), DECAYS.keys()) == (
        {*get_args(OptimizerName)},
        {*get_args(DecayName)},
    )


@pytest.mark.parametrize(("key", "table"), [("optimizer", "OPTIMIZERS"), ("decay", "DECAYS")])
def test_a_name_that_its_table_lacks_is_refused(tmp_path, key, table):
    with pytest.raises(UserError, match=f"{table} in .* has no 'novel'"):
        train(tmp_path, **{key: "novel"})


def test_lion_steps_by_the_sign_of_its_mix():
    model = nn.Linear(3, 1, bias=False)
    optimizers = build_optimizers(model, train_settings(optimizer=LION))
    model.weight.data.zero_()
    # The momentum is then 1, so the second mix is 0.9 plus a tenth of the gradient.
    for gradient in ([100.0, 100.0, 100.0], [5.0, -8.0, -10.0]):
        model.weight.grad = torch.tensor([gradient])
        optimizers.step(0.5)
    assert model.weight.tolist() == [[-1, -1, 0]]


def test_torchs_adamw_trains_as_ours_does_with_the_engines_weight_decay(tmp_path):
    theirs = optimizer("AdamW(model.parameters(), 7.0, (0.9, 0.99), weight_decay=0)")
    ours, theirs = (
        train(tmp_path / str(number), optimizer=each, weight_decay=2.0, warmup_steps=3)
        for number, each in enumerate(["adamw", theirs])
    )
    torch.testing.assert_close(ours.model.state_dict(), theirs.model.state_dict())


@pytest.mark.parametrize(
    ("rates", "wanted"),
    [(("", "'lr': 2e-3"), [1, 1, 2, 2]), (("'lr': 0.5", "'lr': 0.05"), [1, 1, 0.1, 0.1])],
)
def test_groups_keep_the_ratios_of_their_rates(rates, wanted, capsys):
    groups = [
        f"{{'params': model[{n}].parameters(), {r}}}" for n, r in zip("02", rates, strict=True)
    ]
    own = optimizer(f"SGD([{', '.join(groups)}], lr=1e-3)")
    changes = changes_of_a_step(new_model(), optimizer=own)
    assert changes == pytest.approx([-0.1 * factor for factor in wanted], rel=1e-4)
    assert f"learn at 1, {wanted[-1]} times train.learning_rate" in capsys.readouterr().err


@pytest.mark.parametrize("weights", ["parameters", "named_parameters"])
@pytest.mark.parametrize("factor", [0.25, 0.0])
def test_a_familys_own_rate_for_a_part_holds(weights, factor):
    scale_rate((model := new_model())[0], factor)
    changes = changes_of_a_step(model, optimizer=optimizer(f"SGD(model.{weights}())"))
    assert changes == pytest.approx([-0.1 * factor] * 2 + [-0.1] * 2, rel=1e-4)


def test_an_overflow_skips_the_step_and_the_weight_decay():
    settings = {"optimizer": LION, "weight_decay": 1.0}
    assert changes_of_a_step(new_model(), math.inf, torch.tensor(True), **settings) == [0] * 4


def test_weights_that_it_leaves_out_are_frozen_and_not_clipped(tmp_path, capsys):
    left_out = train(tmp_path / "a", optimizer=optimizer("SGD(model[2].parameters())"))
    assert "leaves out 0.weight, 0.bias, which stay frozen" in capsys.readouterr().err
    frozen = optimizer("model[0].requires_grad_(False) and SGD(model.parameters())")
    assert_same(left_out, train(tmp_path / "b", optimizer=frozen))
    assert left_out.model[0].weight.equal(new_model()[0].weight)


@pytest.mark.parametrize("power", [None, 4])
def test_the_weights_of_eval_mode_are_the_result_and_training_does_not_see_them(tmp_path, power):
    plain, shifted = (
        train(
            tmp_path / kind,
            optimizer=optimizer(f"{kind}(model.parameters())"),
            averaging_power=power,
        )
        for kind in ("SGD", "Shifting")
    )
    torch.testing.assert_close(shifted.model[0].weight, plain.model[0].weight + 100)
    assert shifted.history[-1]["train_loss"] == plain.history[-1]["train_loss"]
    assert shifted.history[-1]["valid_loss"] > 1000


@pytest.mark.parametrize(
    "own",
    [
        LION,
        optimizer("Odd(model)"),
        optimizer("NAdam(model.parameters())"),
        optimizer("Shifting(model.parameters(), momentum=0.9)"),
    ],
)
def test_a_resumed_run_matches_an_uninterrupted_one(tmp_path, own, capsys):
    settings = {"optimizer": own, "decay": RESTARTS, "checkpoint_every_steps": 2}
    settings["averaging_power"] = None
    train(tmp_path / "paused", stop=5, **settings)
    assert_same(train(tmp_path / "paused", **settings), train(tmp_path / "straight", **settings))
    assert capsys.readouterr().err == "Resuming from step 4 of 6.\n"


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("None", "NoneType. Return one torch.optim.Optimizer"),
        ("[SGD(model.parameters())]", "list. Return one"),
        ("LBFGS(model.parameters())", "LBFGS, whose step needs a closure"),
        ("Optimizer(model.parameters(), {})", "without a number as lr"),
        ("SGD(torch.nn.Linear(1, 1).parameters())", "weights that are not the model's"),
        ("SGD(model.requires_grad_(False).parameters())", "without a weight to train"),
        (
            "AdamW(model.parameters())",
            "train.weight_decay is 0.1, so the weights would decay twice",
        ),
        ("Keeping(model, [np.float64(1)])", "numpy.float64 in its state"),
        ("Keeping(model, np.sqrt(2), False)", "NumPy value in self.kept"),
    ],
)
def test_an_optimiser_that_cannot_be_used_is_refused_by_the_first_step(tmp_path, value, message):
    with pytest.raises(UserError, match=f"custom.mine.returns returned .*{message}"):
        train(tmp_path, stop=1, optimizer=optimizer(value), weight_decay=0.1)


@pytest.mark.parametrize(
    ("settings", "warning"),
    [
        ({"decay": RESTARTS, "decay_share": 0.5}, "train.decay_share is not used"),
        ({"optimizer": LION, "adam_beta2": 0.9}, "train.adam_beta2 is not used"),
        ({"optimizer": optimizer("Keeping(model, [torch.ones(1)], False)")}, "holds self.kept"),
        ({"optimizer": optimizer("Keeping(model, collections.deque(), False)")}, "holds self.kept"),
        ({"optimizer": optimizer("Counting(model.parameters())")}, "holds self.kept"),
    ],
)
def test_what_has_no_effect_is_named(tmp_path, capsys, settings, warning):
    train(tmp_path, steps=2, **settings)
    (line,) = capsys.readouterr().err.splitlines()
    assert warning in line


def test_a_function_that_expects_the_weights_is_told_that_it_gets_the_model():
    with pytest.raises(UserError, match=r"custom\.mine\.returns gets the model, and not its"):
        build_optimizers(nn.Linear(1, 1), train_settings(optimizer=optimizer("SGD(model)")))


def test_a_decay_gives_the_multiple_that_warm_up_scales(tmp_path):
    history = train(tmp_path, decay=RESTARTS, warmup_steps=2, learning_rate=0.1).history
    rates = [row["train_learning_rate"] for row in history]
    assert rates == pytest.approx([0.05, 0.075, 0.025, 0.1, 0.075, 0.025])


@pytest.mark.parametrize("value", ["None", "-0.5", "np.nan", "'1'", "torch.ones(2)"])
def test_a_wrong_multiple_at_any_step_is_refused_before_the_first(tmp_path, value):
    own = decay(f"{value} if progress.step == 5 else torch.tensor(1 / progress.step)")
    with pytest.raises(UserError, match=r"custom.mine.returns returned \S+ for step 5 of 6"):
        train(tmp_path, stop=1, decay=own)


def test_a_longer_run_goes_on_from_the_last_step_before_a_users_decay(tmp_path, capsys):
    own = decay("min(1, (progress.steps - progress.step + 1) / 4)")
    assert decay_start(10, train_settings(decay=own)) == 7

    def run(parent, steps):
        settings = {"optimizer": LION, "decay": own, "steps": steps}
        plan = Plan.of(train_settings(**settings), "train", {})
        with workspace(tmp_path / parent, plan, {}, is_forced=False) as work:
            return train(work.folder, **settings)

    run("raised", 10)
    assert_same(run("raised", 14), run("straight", 14))
    assert "Resuming from step 7 of 14" in capsys.readouterr().err


METHOD = """
SEEN = []

def plain(progress):
    return progress.step / progress.steps

def telling(progress):
    SEEN.append(progress.steps)
    return 1

def term(step):
    return step.outputs["code"] * len(SEEN)
"""


def test_the_length_decides_every_step_only_if_a_decay_may_pass_it_on(tmp_path):
    append(tmp_path / "src/custom/method.py", METHOD)
    family, source = find_family("autoencoder"), Source(tmp_path / "src")
    term = {"function": "custom.method.term"}
    params = preset_params(family, "tiny", [("train.extra_losses.a", term)])
    (stage,) = (replace(s, deps=()) for s in family.expanded(params) if s.name == "train")
    for name, is_read in {"plain": False, "telling": True}.items():
        params = with_value(params, "train.decay", CustomDecay(function=f"custom.method.{name}"))
        job = Job(None, None, Points(8), Points(8), params.train, 0)
        assert plan_of(stage, job, Fingerprints(family, params, source)).is_schedule_read == is_read


@pytest.mark.parametrize(
    ("own", "copies"), [(LION, 1), (optimizer("Adam(model.parameters(), amsgrad=True)"), 3)]
)
def test_the_memory_estimate_counts_its_state(own, copies):
    with META:
        model = nn.Linear(4, 1000)
    work = Workload(model=model, task=Regression(), batch=lambda n: {"x": torch.empty(n, 4)})
    uses = estimate(work, train_settings(optimizer=own), 1)
    assert uses["optimiser"] == pytest.approx(copies * uses["weights"], abs=16)
