"""The benchmarks' own arithmetic, and that they still run. No test here depends on a speed."""

import importlib
import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import torch

from support import ROOT, environment
from vlrepro.config.params import parse_yaml, validate
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.settings import Params
from vlrepro.nn.linear import Linear
from vlrepro.project.presets import render_preset

FAMILY = find_family("text-to-image")
SPEED = ROOT / "benchmarks/speed"
ONLY_TORCH_AND_EINOPS = """
import runpy, sys
absent = "numpy PIL diffusers transformers safetensors mlflow pydantic rich ruamel resize_right"
sys.modules.update(dict.fromkeys(absent.split()))
sys.path.insert(0, ".")
runpy.run_path("throughput.py", run_name="__main__")
"""


@pytest.fixture
def speed(monkeypatch):
    monkeypatch.syspath_prepend(SPEED)
    return importlib.import_module


def test_flops_are_counted_whichever_library_multiplies(speed):
    layer, rows = Linear(256, 300), torch.ones(200, 256, requires_grad=True)
    flops = speed("arithmetic").count_flops(lambda: layer(rows).sum().backward())
    assert flops == 3 * 2 * 200 * 256 * 300


@pytest.mark.parametrize(
    ("scores", "arrived", "seconds"),
    [([0.2, 0.6, 0.8], True, 25), ([0.9], True, 10), ([0.1, 0.69], False, 20)],
)
def test_the_time_to_the_target_is_interpolated_or_a_lower_bound(speed, scores, arrived, seconds):
    module = speed("race")
    points = [module.Point(10 * place, 0, score, 0) for place, score in enumerate(scores, 1)]
    race = module.Race("any", points)
    assert (race.arrived, race.seconds) == (arrived, pytest.approx(seconds))


@pytest.mark.parametrize(
    ("at_two", "at_four", "steps"),
    [((0.7, 0.6), (0.7, 0.6), 2), ((0.8, 0.5), (0.7, 0.7), 4), ((0.6, 0.9), (0.6, 0.9), 20)],
)
def test_fewer_sampling_steps_count_only_if_no_match_is_lost(speed, at_two, at_four, steps):
    matches = {2: at_two, 4: at_four, 20: (0.7, 0.6)}
    rows = {n: {"valid_match": valid, "prompt_match": test} for n, (valid, test) in matches.items()}
    assert speed("sampling").fewest_steps(rows) == steps


def test_the_search_keeps_the_best_size_rate_prediction_and_guidance(speed, monkeypatch):
    module = speed("search")
    peer, sizes = next(iter(module.SIZES.items()))
    size = list(sizes)[-1]

    def raced(arena, contender, *_):
        recipe = contender.design
        merits = recipe.size == size, recipe.learning_rate == 4e-3, recipe.prediction == "v"
        point = speed("race").Point(1, 0, sum(merits), 0)
        return SimpleNamespace(points=[point]), None

    monkeypatch.setattr(module, "race", raced)
    arena = SimpleNamespace(
        peer=lambda recipe: SimpleNamespace(design=recipe, solver=lambda steps: None),
        sample=lambda model, recipe, solver: recipe.guidance,
        score=lambda guidance: SimpleNamespace(prompt_match=-abs(guidance - 2)),
    )
    chosen = module.search(arena, peer, 0)["chosen"]
    wanted = {"size": size, "learning_rate": 4e-3, "prediction": "v", "guidance": 2}
    assert chosen.items() >= wanted.items()


def test_the_throughput_cases_are_the_presets(speed):
    module = speed("throughput")
    for label, case in module.CASES.items():
        preset, name = label.split()
        params = validate(Params, parse_yaml(render_preset(FAMILY, preset), ""), "")
        unet, width = params.unets[name], 768 if "t5-base" in params.text_encoder.model else 512
        microbatch = unet.train.batch_size // unet.train.accumulation
        facts = unet.image_size, bool(unet.lowres), width, microbatch, unet.train.optimizer
        assert case == module.Case(*facts, unet.network)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("start", "libraries"),
    [(["-c", ONLY_TORCH_AND_EINOPS], ["vlrepro"]), (["throughput.py"], ["vlrepro", "diffusers"])],
    ids=["alone", "beside diffusers"],
)
def test_the_throughput_benchmark_runs(start, libraries):
    command = [sys.executable, *start, "--only", "gpu base", "--batch", "1", "--seconds", "0"]
    _, *lines = subprocess.check_output(
        command, cwd=SPEED, env=environment(is_cold=True)
    ).splitlines()
    rows = [json.loads(line) for line in lines]
    assert [row["library"] for row in rows] == libraries
    assert all(row["images_per_second"] > 0 and row["gflop_per_image"] > 1 for row in rows)
