"""Flow beside diffusion in latents: the loss, and every scheduler with an exact denoiser."""

import math
from dataclasses import replace

import diffusers
import pytest
import torch
from torch.nn import functional as F

from vlrepro.config.extensions import CustomSampler
from vlrepro.engine.randomness import Randomness
from vlrepro.families.text_to_image.latent.denoiser_config import (
    _DEFAULT_SCHEDULE,
    DenoiserConfig,
    _chosen_schedule,
)
from vlrepro.families.text_to_image.latent.sampling import SCHEDULERS, InitLatents, sample
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings, SamplingSettings
from vlrepro.families.text_to_image.latent.task import LatentTask

GROUP = "latent"
FLOW = DiffusionSettings("flow", None, None, -2 * math.log(3), None, 0.0, None)
DIFFUSIONS = [
    DiffusionSettings("vp", prediction, schedule, 0.0, None, 0.0, None)
    for schedule in ("linear", "scaled_linear", "cosine")
    for prediction in ("epsilon", "v", "x")
]
CAPTION = torch.zeros(1, 1, 4), torch.ones(1, 1, dtype=torch.bool)
OWN = CustomSampler(function="custom.samplers.ddim_with_eta")


def config_of(settings):
    schedule = _chosen_schedule(settings, _DEFAULT_SCHEDULE)
    return DenoiserConfig("", {"in_channels": 4}, schedule, None, 64, 1)


def test_the_flow_loss_is_that_of_diffusers_training_examples():
    def network(noisy, timesteps, *caption):
        return torch.sin(1.5 * noisy + timesteps.view(-1, 1, 1, 1) / 300)

    count = 4000
    moments = torch.randn(count, 8, 2, 2, generator=torch.Generator().manual_seed(0))
    batch = {"moments": moments, "text": torch.ones(count, 1, 4), "mask": torch.ones(count, 1) > 0}
    task = LatentTask(config_of(FLOW), FLOW, torch.ones(1, 4))
    loss = task.loss(network, batch, Randomness.of(range(count)))

    latents, noise, timesteps = (loss.outputs[key] for key in ("latents", "noise", "timesteps"))
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler()
    scheduler.timesteps, scheduler.sigmas = timesteps, timesteps / 1000
    noisy = scheduler.scale_noise(latents, timesteps, noise)
    expected = F.mse_loss(network(noisy, timesteps), noise - latents)
    assert (loss.total / loss.count).item() == pytest.approx(expected.item(), rel=1e-5)
    logits = (timesteps / 1000).logit()
    assert torch.std_mean(logits) == pytest.approx((1, math.log(3)), abs=0.05)


class ExactDenoiser(torch.nn.Module):
    """The best prediction for latents that are normal, with mean 0 and this deviation."""

    def __init__(self, settings, deviation):
        super().__init__()
        self.config, self.variance = (
            config_of(settings),
            torch.nn.Parameter(torch.tensor(deviation**2)),
        )
        if not self.config.is_flow:
            self.signal = diffusers.DDPMScheduler(**self.config.schedule).alphas_cumprod.tolist()

    def forward(self, noisy, timesteps, *caption):
        time = timesteps[0].item()
        if self.config.is_flow:
            alpha, sigma = 1 - time / 1000, time / 1000
        else:
            alpha, sigma = math.sqrt(self.signal[time]), math.sqrt(1 - self.signal[time])
        total = self.variance * alpha**2 + sigma**2
        clean, noise = self.variance * alpha * noisy / total, sigma * noisy / total
        return {
            "epsilon": noise,
            "sample": clean,
            "v_prediction": alpha * noise - sigma * clean,
            "flow_prediction": noise - clean,
        }[self.config.schedule["prediction_type"]]


def sampled(denoiser, sampler, steps, init=None):
    settings = SamplingSettings(sampler, steps, 1)
    return sample(denoiser, CAPTION, torch.ones(1, 4), [0], (64, 64), settings, init)


@pytest.mark.parametrize("sampler", [*SCHEDULERS, OWN], ids=str)
def test_an_exact_denoiser_gives_a_gaussians_deviation(sampler, custom_examples):
    for settings in (FLOW, replace(FLOW, shift=0.0), *DIFFUSIONS):
        latents = sampled(ExactDenoiser(settings, 0.8), sampler, 200)
        assert latents.std().item() == pytest.approx(0.8, rel=0.05), settings


@pytest.mark.parametrize("sampler", [*SCHEDULERS, OWN], ids=str)
@pytest.mark.parametrize("settings", [FLOW, DIFFUSIONS[0]], ids=["flow", "vp"])
def test_an_edit_keeps_what_it_should(settings, sampler, custom_examples):
    clean = 0.8 * torch.randn(1, 4, 64, 64, generator=torch.Generator().manual_seed(1))
    moments, exact = torch.cat([clean, 0 * clean], dim=1), ExactDenoiser(settings, 0.8)

    def likeness(strength):
        edited = sampled(exact, sampler, 50, InitLatents(moments, strength, None))
        assert edited.std().item() == pytest.approx(0.8, rel=0.12)
        return F.cosine_similarity(edited.flatten(), clean.flatten(), dim=0).item()

    assert likeness(0.1) > 0.8 > likeness(0.5) > 0.05 > abs(likeness(1))
    mask = (torch.arange(64) < 32).expand(1, 1, 64, 64)
    inpainted = sampled(exact, sampler, 50, InitLatents(moments, 1, mask))
    assert torch.equal(inpainted[..., 32:], clean[..., 32:])
    assert inpainted[..., :32].std().item() == pytest.approx(0.8, rel=0.12)


@pytest.mark.parametrize("sampler", SCHEDULERS)
def test_few_steps_and_a_small_error_never_swamp_the_samples(sampler):
    for settings in (FLOW, *DIFFUSIONS):
        nearly = ExactDenoiser(settings, 1.0)
        nearly.register_forward_hook(lambda module, inputs, output: 0.999 * output)
        assert sampled(nearly, sampler, 20).std().item() == pytest.approx(1, rel=0.17), settings
        assert 0.1 < sampled(nearly, sampler, 2).std().item() < 1.2, settings


@pytest.mark.parametrize("sampler", ["dpmpp", "euler", OWN], ids=str)
def test_a_large_shift_whose_timesteps_repeat_still_samples(sampler, custom_examples):
    latents = sampled(ExactDenoiser(replace(FLOW, shift=-6.0), 1.0), sampler, 300)
    assert latents.std().item() == pytest.approx(1, rel=0.05)
