"""`init --from`'s params, and replay. A whole run is among the pipeline's tests."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch

from sources import write
from support import CPU, ROOT
from vlrepro.config.params import parse_yaml, validate_params
from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.cascade.predictor import Cascade
from vlrepro.families.text_to_image.cascade.replay import Replayed, vocabulary_prompts
from vlrepro.families.text_to_image.cascade.sampling import (
    Conditioning,
    sample,
    sampling_in_training,
)
from vlrepro.families.text_to_image.cascade.settings import Params, ReplaySettings
from vlrepro.nn.resize import resized, to_pixels
from vlrepro.project.init_params import StartingModel, first_params
from vlrepro.project.presets import kept_params, render_preset

STORED, FAMILY = ROOT / "tests/stored/version-1", find_family("text-to-image")


def tuning(
    model=STORED / "models", preset="default", changes=(), source=None, project=ROOT / "new"
):
    start = StartingModel.find(str(model), FAMILY, preset, project)
    text = first_params(FAMILY, preset, changes, source, start)
    return validate_params(Params, parse_yaml(text, ""), "")


@pytest.mark.parametrize("preset", FAMILY.presets)
def test_a_released_models_networks_replace_those_of_any_preset(preset):
    params, cascade = tuning(preset=preset), Cascade.load(STORED / "models", ["base", "sr"], CPU)
    assert {n: (u.network, u.image_size) for n, u in params.unets.items()} == {
        name: (config.network, config.image_size) for name, config in cascade.configs.items()
    }
    assert params.text_encoder.model == str(STORED / "models/text_encoder/t5")
    assert (params.sampling.steps, params.sampling.guidance) == (4, 1.5)
    assert params.evaluate.split == "valid"


def test_the_recipe_grows_with_the_pictures_that_are_not_held_out(tmp_path):
    def steps(count):
        rows = [
            f"https://a.invalid/{n}.png,a cat,{'train' if n < count else 'test'}" for n in every
        ]
        (table := tmp_path / "table.csv").write_text("\n".join(["url,caption,split", *rows]))
        return [unet.train.steps for unet in tuning(source=str(table)).unets.values()]

    every = range(1300)
    assert steps(300) == [700, 2800]
    assert steps(1200) == [1400, 5000]


def test_the_first_u_net_is_changed_gently_and_the_others_in_full():
    base, sr = tuning().unets.values()
    assert (base.train.learning_rate, base.diffusion.shift, base.replay.share) == (0.003, 0, 0.5)
    assert (sr.train.learning_rate, sr.lowres.max_noise, sr.replay.share) == (0.008, 0.25, 0)


def test_a_smoke_run_stays_short():
    base, sr = tuning(preset="smoke").unets.values()
    assert (base.train.steps, sr.train.steps, base.replay.prompts) == (120, 120, 275)


def test_the_recipe_says_what_it_is_for_and_needs_a_readable_source(tmp_path, capsys):
    source = str(write(tmp_path, {"a.png": 1, "b.png": 2, "c.png": 3}))
    with pytest.raises(UserError, match=r"data\.captions to file_name.*--set KEY=VALUE"):
        tuning(source=source)
    tuning(source=source, changes=[("data.captions", "file_name"), ("data.limit", 2)])
    assert capsys.readouterr().err.endswith("is for 2 training pictures.\n")
    tuning()
    assert "5000 training pictures. That is a guess" in capsys.readouterr().err


def test_a_model_inside_the_project_is_named_from_there():
    params = tuning(project=STORED.parent)
    assert params.unets["sr"].train.init_from == "version-1/models"
    assert params.text_encoder.model == "version-1/models/text_encoder/t5"


def test_a_preset_says_that_it_ends_the_fine_tuning(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, {"params.yaml": "unets: {base: {train: {init_from: start}}}"})
    kept_params(FAMILY, FAMILY, "default")
    assert "from scratch, and no longer from start" in capsys.readouterr().err


def test_the_users_own_values_come_last():
    base = tuning(changes=[("unets.base.train.steps", 7), ("unets.base.replay.share", 0)]).unets
    assert (base["base"].train.steps, base["base"].replay.share) == (7, 0)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("config.json", lambda c: c.update(family="sign"), "does not take sign models"),
        (
            "config.json",
            lambda c: c.update(code={"custom/a.py": "0"}),
            "has code that a new project lacks",
        ),
        (
            "unets/sr/config.json",
            lambda c: c["design"]["network"].update(custom={"function": "custom.nets.mine"}),
            "is built by custom.nets.mine",
        ),
        (
            "unets/base/config.json",
            lambda c: c["design"]["diffusion"].update(custom={"function": "custom.losses.mine"}),
            "was trained with custom.losses.mine",
        ),
    ],
)
def test_a_model_that_a_new_project_cannot_rebuild_is_refused(tmp_path, file, change, message):
    models = shutil.copytree(STORED / "models", tmp_path / "models")
    change(config := json.loads((models / file).read_text()))
    (models / file).write_text(json.dumps(config))
    with pytest.raises(UserError, match=f"{message}.*train.init_from"):
        tuning(models)


@pytest.mark.parametrize(
    "changes",
    [
        {"unets.base.train.steps": 0},
        {"unets.base.replay.share": 0.5},
        {"unets.sr.train.init_from": "start", "unets.sr.replay.share": 0.5},
    ],
)
def test_what_needs_starting_weights_is_refused_without_them(changes):
    with pytest.raises(UserError, match=f"{[*changes][-1]}.*init_from"):
        render_preset(FAMILY, "default", [*changes.items()])


def test_prompts_are_the_commonest_whole_words(monkeypatch):
    monkeypatch.setattr("vlrepro.families.text_to_image.cascade.replay._WORDS", 2)
    pieces = ["</s>", "▁a", "ing", "▁1984", "▁Cat", "▁cat", "▁dog", "▁okapi"]
    prompts = vocabulary_prompts({piece: n for n, piece in reversed([*enumerate(pieces)])}, 200)
    assert set(prompts) == {"cat", "dog", "cat cat", "cat dog", "dog cat", "dog dog"}


def test_a_replayed_example_is_the_networks_own_sample_with_its_prompt(monkeypatch):
    monkeypatch.chdir(STORED)
    encodings = Encodings(STORED / "encoded", STORED / "models/text_encoder", CPU)
    pairs = Pairs(STORED / "prepared", encodings, "train")
    unet = replace(tuning().unets["base"], replay=ReplaySettings(0.25, prompts=1, steps=3))
    model = Cascade.load(STORED / "models", ["base"], CPU).unets["base"]
    examples, rows = Replayed(pairs, unet, CPU, model), np.arange(400) % len(pairs)
    rng = Randomness.of(range(400))
    batch, own = examples.to_device(examples.batch(rows, rng), CPU), pairs.batch(rows, rng)
    length = own["mask"].shape[1]
    is_own = (batch["text"][:, :length] == own["text"]).flatten(1).all(1)
    assert 0.7 < is_own.float().mean() < 0.8
    assert torch.equal(batch["mask"][is_own].sum(1), own["mask"][is_own].sum(1))
    assert (batch["pixels"].numpy() == resized(own["pixels"], unet.image_size))[is_own].all()
    prompt = Conditioning(batch["text"][~is_own][:1], batch["mask"][~is_own][:1], [0])
    drawn = to_pixels(sample(model, unet, prompt, sampling_in_training(unet, 3, 1)))
    assert np.abs(batch["pixels"][~is_own].numpy().astype(int) - drawn).max() <= 1
