"""The samplers against diffusers' schedulers, step for step, on the same noise levels."""

import pytest
import torch
from diffusers import DDIMScheduler, DDPMScheduler, DPMSolverMultistepScheduler

from vlrepro.families.text_to_image.cascade.diffusion import alpha_sigma, estimate_images
from vlrepro.families.text_to_image.cascade.sampling import ancestral, ddim, dpmpp, threshold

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

    def denoise(noisy, level):
        estimate = estimate_images(network(noisy, level), noisy, torch.tensor([level]), prediction)
        return threshold(estimate, percentile)

    generator.manual_seed(1)
    fresh = [lambda _: torch.randn(SHAPE, generator=generator)] if sampler == "ancestral" else []
    solve = {"ancestral": ancestral, "ddim": ddim, "dpmpp": dpmpp}[sampler]
    ours = solve(denoise, start, levels, *fresh)
    torch.testing.assert_close(ours, theirs, atol=2e-3, rtol=0)


def test_second_order_solver_is_nearer_the_exact_answer():
    """For Gaussian data, the best denoiser and the flow's end are both known."""

    def denoise(noisy, level):
        alpha, sigma = alpha_sigma(torch.tensor([level]))
        return 0.25 * alpha * noisy / (0.25 * alpha**2 + sigma**2)

    start, levels = torch.ones(1, 1, 1, 1), torch.linspace(-10, 10, 24).tolist()
    first, second = (abs(solve(denoise, start, levels) - 0.5) for solve in (ddim, dpmpp))
    assert second < first / 4 < 0.02


def test_dynamic_thresholding_scales_each_image_alone():
    images = torch.tensor([[0.5, -0.2, 0.1], [1.0, -2.0, 8.0]]).view(2, 3, 1, 1)
    result = threshold(images, 50).flatten().tolist()
    assert result == pytest.approx([0.5, -0.2, 0.1, 0.5, -1, 1])
