import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from support import diffusion_settings, sampling
from vlrepro.families.text_to_image.cascade import diffusion
from vlrepro.families.text_to_image.cascade.sampling import SAMPLERS, sampling_levels
from vlrepro.families.text_to_image.processes import (
    PROCESSES,
    SCHEDULES,
    VariancePreserving,
    flow_time,
    log_snr_at,
)

PREDICTIONS = ["epsilon", "v", "x"]


def images_and_noise():
    generator = torch.Generator().manual_seed(0)
    return torch.randn(2, 1, 3, 4, 4, generator=generator, dtype=torch.float64)


@pytest.mark.parametrize(("schedule", "expected"), [("linear", 0.59), ("cosine", 0.32)])
def test_noise_at_a_fifth_of_the_schedule(schedule, expected):
    _, sigma = VariancePreserving("x").scales(log_snr_at(torch.tensor([0.2]), schedule))
    assert sigma.item() == pytest.approx(expected, abs=0.006)


@pytest.mark.parametrize(
    ("schedule", "theirs"), [("linear", "linear"), ("cosine", "squaredcos_cap_v2")]
)
def test_schedules_agree_with_diffusers(schedule, theirs):
    from diffusers import DDPMScheduler

    ours = log_snr_at(torch.arange(1, 1001) / 1000, schedule).sigmoid()
    reference = DDPMScheduler(1000, beta_schedule=theirs).alphas_cumprod
    torch.testing.assert_close(ours, reference, atol=2e-3, rtol=0)


def test_the_normal_schedule_draws_log_ratios_from_a_normal():
    log_snr = log_snr_at(torch.linspace(0, 1, 10001)[1:-1], "normal", shift=-2)
    assert (log_snr.mean(), log_snr.std()) == pytest.approx((-2, 2.6), abs=0.01)


def test_the_flows_schedules_give_logit_normal_and_uniform_times():
    quantiles = torch.linspace(0, 1, 10001)[1:-1]
    logits = flow_time(log_snr_at(quantiles, "logit_normal")).logit()
    assert (logits.mean(), logits.std()) == pytest.approx((0, 1), abs=0.01)
    # Stable Diffusion 3's shift of 3.
    shifted = flow_time(log_snr_at(quantiles, "uniform", shift=-2 * math.log(3)))
    torch.testing.assert_close(shifted, 3 * quantiles / (1 + 2 * quantiles), atol=6e-4, rtol=0)


@given(
    st.sampled_from([*SCHEDULES]),
    st.sampled_from([*SAMPLERS]),
    st.floats(-8, 8),
    st.integers(1, 2000),
)
def test_any_step_count_gives_finite_rising_levels(schedule, sampler, shift, steps):
    ends = log_snr_at(torch.tensor([0.0, 1.0]), schedule, shift)
    settings = diffusion_settings(schedule=schedule, shift=shift)
    levels = torch.tensor(sampling_levels(settings, sampling(sampler=sampler, steps=steps)))
    assert len(levels) == steps
    assert (levels.diff() > 0).all()
    assert -15 <= ends[1] <= levels[0] <= levels[-1] <= ends[0] <= 15


@given(st.sampled_from([*PROCESSES]), st.sampled_from(PREDICTIONS), st.floats(-15, 15))
def test_a_perfect_prediction_recovers_the_image(name, prediction, level):
    (images, noise), log_snr = images_and_noise(), torch.tensor([level], dtype=torch.float64)
    process = PROCESSES[name](prediction)
    alpha, sigma = process.scales_at(level)
    assert 2 * math.log(alpha / sigma) == pytest.approx(level, abs=1e-9)
    output = process.target(images, noise, log_snr)
    noisy = process.add_noise(images, noise, log_snr)
    torch.testing.assert_close(process.estimate(output, noisy, log_snr), images)


@given(st.sampled_from([*PROCESSES]), st.sampled_from(PREDICTIONS), st.floats(-15, 15))
def test_overshoot_moves_only_saturated_values(name, prediction, level):
    images = torch.tensor([-1, -253 / 255, 0, 253 / 255, 1 - 1e-6]).double().view(1, 1, 1, -1)
    noise, log_snr = images.flip(-1), torch.tensor([level], dtype=torch.float64)
    settings = diffusion_settings(process=name, prediction=prediction, overshoot=0.25)
    process, output = (
        PROCESSES[name](prediction),
        diffusion.target(images, noise, log_snr, settings),
    )
    moved = process.estimate(output, process.add_noise(images, noise, log_snr), log_snr) - images
    assert moved.flatten().tolist() == pytest.approx([-0.25, 0, 0, 0, 0.25], abs=1e-6)


@pytest.mark.parametrize("level", [-15.0, -2.0, 1.0, 15.0])
@pytest.mark.parametrize("weighting", ["min_snr", "capped_v"])
@pytest.mark.parametrize("prediction", PREDICTIONS)
@pytest.mark.parametrize("name", PROCESSES)
def test_weighted_losses_agree_for_one_estimate(name, prediction, weighting, level):
    (images, noise), log_snr = images_and_noise(), torch.tensor([level], dtype=torch.float64)
    process = PROCESSES[name](prediction)
    alpha, sigma = process.scales(log_snr)
    estimate = images + 0.3
    implied_noise = (process.add_noise(images, noise, log_snr) - alpha * estimate) / sigma
    output = process.target(estimate, implied_noise, log_snr)
    wanted = process.target(images, noise, log_snr)
    settings = diffusion_settings(process=name, prediction=prediction, weighting=weighting)
    inverse_variance = {"vp": math.exp(level) + 1, "flow": (math.exp(level / 2) + 1) ** 2}[name]
    weight = min(math.exp(level), 5) if weighting == "min_snr" else min(inverse_variance, 25)
    loss = diffusion.losses(output, wanted, log_snr, settings).item()
    assert loss == pytest.approx(0.09 * weight, rel=1e-2)


@pytest.mark.parametrize(
    ("loss", "expected"), [("l2", [0.0025, 4]), ("l1", [0.05, 2]), ("huber", [0.00625, 1.9])]
)
def test_known_losses(loss, expected):
    errors = torch.tensor([0.05, -2]).view(2, 1, 1, 1)
    settings = diffusion_settings(loss=loss, weighting="none")
    losses = diffusion.losses(errors, 0 * errors, torch.zeros(2), settings)
    assert losses.tolist() == pytest.approx(expected)


def test_l2_gives_way_to_l1_as_the_noise_falls():
    errors, levels = torch.full((3, 1, 1, 1), -3.0), torch.tensor([-15.0, 1, 15])
    settings = diffusion_settings(loss="l2_to_l1", weighting="none")
    assert diffusion.losses(errors, 0 * errors, levels, settings).tolist() == [9, 6, 3]
