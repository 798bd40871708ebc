"""Flow matching in the cascade, and a user's objective and sampler, in one process."""

import sys
from dataclasses import replace
from types import ModuleType

import diffusers
import numpy as np
import pytest
import torch
from torch.nn import functional as F

from support import TEXT_WIDTH, Pictures, new_unet, sampling, unet_config
from vlrepro.config.extensions import CustomSampler
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade.diffusion import denoising_losses
from vlrepro.families.text_to_image.cascade.sampling import Conditioning, InitImage, sample
from vlrepro.families.text_to_image.cascade.settings import AuxiliaryLosses
from vlrepro.families.text_to_image.cascade.task import DenoisingTask
from vlrepro.families.text_to_image.processes import flow_time
from vlrepro.families.text_to_image.settings import CustomObjective

RNG = Randomness.of(range(8))
PIXELS = np.random.default_rng(0).integers(256, size=(8, 16, 16, 3), dtype=np.uint8)
BATCH = Pictures(PIXELS).batch(np.arange(8), RNG)
CAPTION = Conditioning(torch.ones(2, 3, TEXT_WIDTH), torch.ones(2, 3, dtype=torch.bool), [0, 1])
FLOW = {"process": "flow", "prediction": "v", "schedule": "logit_normal", "weighting": "none"}


@pytest.fixture
def mine(monkeypatch):
    """Registers a function as custom.mine.function, and returns the keys that name it."""
    monkeypatch.setitem(sys.modules, "custom.mine", module := ModuleType("custom.mine"))

    def register(function):
        module.function = function
        return {"function": "custom.mine.function"}

    return register


def test_the_flow_loss_is_that_of_diffusers_training_examples():
    config = unet_config(**FLOW, caption_drop=0.0)
    unet = new_unet(config, scrambled=True)
    loss = DenoisingTask(config).loss(unet, BATCH, RNG)

    images, log_snr = loss.outputs["images"], loss.outputs["log_snr"]
    noise, scheduler = RNG.normal("noise", (3, 8, 8)), diffusers.FlowMatchEulerDiscreteScheduler()
    scheduler.sigmas = flow_time(log_snr)
    scheduler.timesteps = 1000 * scheduler.sigmas
    noisy = scheduler.scale_noise(images, scheduler.timesteps, noise)
    expected = F.mse_loss(unet(noisy, log_snr, BATCH["text"], BATCH["mask"]), noise - images)
    assert (loss.total / loss.count).item() == pytest.approx(expected.item(), rel=1e-5)


@pytest.mark.parametrize("super_resolution", [False, True])
def test_an_own_objective_also_trains_the_early_head(mine, super_resolution):
    config = unet_config(super_resolution, **FLOW)
    config = replace(config, network=replace(config.network, aids=AuxiliaryLosses(0.5, 0, None)))
    tripled = CustomObjective(**mine(lambda step: 3 * denoising_losses(step, config.diffusion)))
    own = replace(config, diffusion=replace(config.diffusion, custom=tripled))
    unet = new_unet(config, scrambled=True)
    ours, theirs = (DenoisingTask(each).loss(unet, BATCH, RNG) for each in (config, own))
    assert ours.parts["early_head"] != ours.parts["denoising"]
    expected = {"objective": ours.parts["denoising"], "early_head": ours.parts["early_head"]}
    torch.testing.assert_close(theirs.parts, {name: 3 * part for name, part in expected.items()})
    torch.testing.assert_close(theirs.outputs, ours.outputs)
    with torch.no_grad():
        ours, theirs = (
            task.score([task.validation_step(unet, BATCH, RNG)])["loss"]
            for task in map(DenoisingTask, (config, own))
        )
    assert theirs == pytest.approx(3 * ours)


def test_the_example_objective_is_the_built_in_one_at_the_same_time(custom_examples):
    fixed = CustomObjective(function="custom.objectives.flow_matching", settings={"deviation": 0})
    config = unet_config(**FLOW, custom=fixed)
    unet, task = new_unet(config, scrambled=True), DenoisingTask(config)
    step, _ = task._step(unet, BATCH, RNG)
    expected = denoising_losses(replace(step, log_snr=torch.zeros(8)), config.diffusion)
    torch.testing.assert_close(task.validation_step(unet, BATCH, RNG).mean(), expected.mean())


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda step: 1.0, "returned float"),
        (lambda step: step.noise.mean(), "without a gradient"),
        (lambda step: next(step.model.parameters()).sum(), "never called step.predict"),
    ],
)
def test_a_wrong_objective_is_explained(mine, objective, message):
    config = unet_config(custom=CustomObjective(**mine(objective)))
    with pytest.raises(UserError, match=message):
        DenoisingTask(config).loss(new_unet(config), BATCH, RNG)


@pytest.mark.parametrize("process", ["vp", "flow"])
@pytest.mark.parametrize(("eta", "built_in"), [(0, "ddim"), (1, "ancestral")])
def test_the_example_sampler_spans_two_built_in_ones(custom_examples, process, eta, built_in):
    config = unet_config(process=process)
    unet = new_unet(config, scrambled=True)
    own = CustomSampler(function="custom.samplers.ddim_with_eta", settings={"eta": eta})
    init = InitImage.of(PIXELS[0, :8, :8], 0.7, np.eye(8, dtype=bool))
    for edit in (None, init):
        ours, theirs = (
            sample(unet, config, CAPTION, sampling(sampler=sampler), init=edit)
            for sampler in (built_in, own)
        )
        torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=0)


def test_editing_gives_the_same_images_in_either_process():
    """A network of one process serves the other, once its input is rescaled."""
    config = unet_config(process="vp")
    unet = new_unet(config, scrambled=True)

    class AsFlow(torch.nn.Sequential):
        def forward(self, noisy, log_snr, *caption):
            time = flow_time(log_snr).view(-1, 1, 1, 1)
            return unet(noisy / time.hypot(1 - time), log_snr, *caption)

    init = InitImage.of(PIXELS[0, :8, :8], 0.7, np.tri(8, dtype=bool))
    ours = sample(unet, config, CAPTION, sampling(), init=init)
    theirs = sample(AsFlow(unet), unet_config(process="flow"), CAPTION, sampling(), init=init)
    torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("sampler", "message"),
    [
        (lambda trajectory: None, "returned NoneType"),
        (lambda trajectory: trajectory.noisy[0], r"returned \(3, 8, 8\).*\(2, 3, 8, 8\)"),
        (lambda trajectory: trajectory.noisy / 0, "not finite"),
    ],
)
def test_a_wrong_sampler_is_explained(mine, sampler, message):
    config, settings = unet_config(), sampling(sampler=CustomSampler(**mine(sampler)))
    with pytest.raises(UserError, match=message):
        sample(new_unet(config), config, CAPTION, settings)
