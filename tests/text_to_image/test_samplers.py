"""The samplers against diffusers' schedulers, step for step, on the same noise levels."""

import math
from dataclasses import replace
from itertools import product
from typing import get_args

import diffusers
import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

from support import TEXT_WIDTH, sampling, unet_config
from vlrepro.families.text_to_image.cascade.sampling import (
    SAMPLERS,
    Conditioning,
    sample,
    sampling_levels,
    threshold,
)
from vlrepro.families.text_to_image.latent.sampling import SCHEDULERS
from vlrepro.families.text_to_image.processes import (
    PROCESSES,
    SCHEDULES,
    RectifiedFlow,
    VariancePreserving,
    flow_log_snr,
    flow_time,
)
from vlrepro.families.text_to_image.samplers import Trajectory, ddim, dpmpp, heun
from vlrepro.families.text_to_image.settings import Prediction, Sampler

SHAPE = (2, 3, 8, 8)


def network(noisy, log_snr):
    """Any function will do, if it is not linear and depends on the level."""
    return torch.sin(1.5 * noisy + 0.2 * log_snr) + 0.4 * noisy.flip(-1)


@pytest.mark.parametrize("percentile", [None, 90])
@pytest.mark.parametrize("schedule", ["linear", "squaredcos_cap_v2"])
@pytest.mark.parametrize(
    ("prediction", "their_name"), [("epsilon", "epsilon"), ("v", "v_prediction"), ("x", "sample")]
)
@pytest.mark.parametrize("sampler", ["ancestral", "ddim", "dpmpp"])
def test_sampler_agrees_with_diffusers(sampler, prediction, their_name, schedule, percentile):
    kind = {"ancestral": DDPMScheduler, "ddim": DDIMScheduler, "dpmpp": DPMSolverMultistepScheduler}
    # Their thresholding, with its limit held at 1, is clipping.
    options = {"thresholding": True, "sample_max_value": 1e9 if percentile else 1.0}
    options |= {"dynamic_thresholding_ratio": 0.9, "timestep_spacing": "leading"}
    if sampler == "ddim":
        options["clip_sample"] = False
    scheduler = kind[sampler](prediction_type=their_name, beta_schedule=schedule, **options)
    scheduler.set_timesteps(10)
    levels = scheduler.alphas_cumprod[scheduler.timesteps].double().logit().tolist()
    start = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))

    theirs, generator = start, torch.Generator().manual_seed(1)
    extra = {"use_clipped_model_output": True} if sampler == "ddim" else {"generator": generator}
    for time, level in zip(scheduler.timesteps, levels, strict=True):
        theirs = scheduler.step(network(theirs, level), time, theirs, **extra).prev_sample

    process = VariancePreserving(prediction)

    def denoise(noisy, level):
        estimate = process.estimate(network(noisy, level), noisy, torch.tensor([level]))
        return threshold(estimate, percentile)

    generator.manual_seed(1)
    trajectory = Trajectory(
        start, levels, denoise, network, process, lambda _: torch.randn(SHAPE, generator=generator)
    )
    torch.testing.assert_close(SAMPLERS[sampler].solve(trajectory), theirs, atol=2e-3, rtol=0)


def solved(solve, process, predict, start, levels):
    def denoise(noisy, level):
        return process.estimate(predict(noisy, level), noisy, torch.tensor([level]))

    return solve(Trajectory(start, levels, denoise, predict, process, noise=None))


def through(scheduler, noisy):
    for time in scheduler.timesteps:
        noisy = scheduler.step(network(noisy, flow_log_snr(time / 1000)), time, noisy).prev_sample
    return noisy


@pytest.mark.parametrize("shift", [1.0, 3.0])
def test_euler_is_that_of_diffusers_for_a_flow(shift):
    config = unet_config(process="flow", schedule="logit_normal", shift=-2 * math.log(shift))
    levels = sampling_levels(config.diffusion, sampling(sampler="euler", steps=10))
    # It gets evenly spaced times, and shifts them itself.
    first, last = flow_time(torch.tensor(levels)[[0, -1]] - config.diffusion.shift)
    scheduler = diffusers.FlowMatchEulerDiscreteScheduler(shift=shift)
    scheduler.set_timesteps(sigmas=torch.linspace(first, last, 10).tolist())
    start = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    ours = solved(SAMPLERS["euler"].solve, RectifiedFlow("v"), network, start, levels)
    torch.testing.assert_close(ours, through(scheduler, start), atol=1e-5, rtol=0)


def test_heun_is_that_of_diffusers_for_a_flow():
    scheduler = diffusers.FlowMatchHeunDiscreteScheduler(shift=3)
    scheduler.set_timesteps(10)
    scheduler.timesteps = scheduler.timesteps[2:]  # the first has no finite level
    scheduler.set_begin_index(2)
    levels = flow_log_snr(scheduler.timesteps[::2].double() / 1000).tolist()
    start = torch.randn(SHAPE, generator=torch.Generator().manual_seed(0))
    ours = solved(heun, RectifiedFlow("v"), network, start, levels)
    torch.testing.assert_close(ours, through(scheduler, start), atol=1e-4, rtol=0)


class ExactDenoiser(torch.nn.Module):
    """The best prediction for pixels that are normal, with mean 0 and this deviation."""

    def __init__(self, process, deviation):
        super().__init__()
        self.process, self.variance = process, torch.nn.Parameter(torch.tensor(deviation**2))

    def forward(self, noisy, log_snr, *caption):
        alpha, sigma = self.process.scales(log_snr)
        total = self.variance * alpha**2 + sigma**2
        clean, noise = self.variance * alpha * noisy / total, sigma * noisy / total
        return self.process.target(clean, noise, log_snr)


@pytest.mark.parametrize("name", PROCESSES)
def test_second_order_solvers_are_nearer_the_exact_answer(name):
    process = PROCESSES[name]("x")
    exact, levels = ExactDenoiser(process, 0.5), torch.linspace(-14, 14, 34).tolist()

    def error(solve):
        def predict(noisy, level):
            return exact(noisy, torch.tensor([level]))

        return abs(solved(solve, process, predict, torch.ones(1, 1, 1, 1), levels).item() - 0.5)

    assert max(error(dpmpp), error(heun)) < error(ddim) / 4 < 0.02


@pytest.mark.parametrize("sampler", SAMPLERS)
@pytest.mark.parametrize("name", PROCESSES)
def test_an_exact_denoiser_gives_a_gaussians_deviation(name, sampler):
    caption = torch.zeros(1, 1, TEXT_WIDTH), torch.ones(1, 1, dtype=torch.bool)
    settings = sampling(sampler=sampler, steps=200, guidance=1, last_log_snr=9.0)
    for schedule, prediction in product(SCHEDULES, get_args(Prediction)):
        config = unet_config(process=name, schedule=schedule, prediction=prediction, shift=0.0)
        exact = ExactDenoiser(PROCESSES[name](prediction), 0.25)
        images = sample(
            exact, replace(config, image_size=64), Conditioning(*caption, [0]), settings
        )
        assert images.std().item() == pytest.approx(0.25, rel=0.05), (schedule, prediction)


def test_every_sampler_that_params_allow_is_in_both_tables():
    assert {*get_args(Sampler)} == {*SAMPLERS} == {*SCHEDULERS}


def test_dynamic_thresholding_scales_each_image_alone():
    images = torch.tensor([[0.5, -0.2, 0.1], [1.0, -2.0, 8.0]]).view(2, 3, 1, 1)
    result = threshold(images, 50).flatten().tolist()
    assert result == pytest.approx([0.5, -0.2, 0.1, 0.5, -1, 1])
