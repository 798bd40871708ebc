"""The loss and its gradients, against the formula of diffusers' training examples."""

from dataclasses import replace

import diffusers
import pytest
import torch
from diffusers.training_utils import compute_snr
from peft import LoraConfig, inject_adapter_in_model
from torch.nn import functional as F

from support import train_settings
from vlrepro.engine.ema import EMA
from vlrepro.engine.gradients import Objective
from vlrepro.engine.randomness import Randomness
from vlrepro.families.text_to_image.latent.denoiser_config import published_config
from vlrepro.families.text_to_image.latent.network import Denoiser
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings, LoraSettings
from vlrepro.families.text_to_image.latent.task import LatentTask
from vlrepro.pretrained.pipelines import PIXART, STABLE_DIFFUSION, Published

GROUP = "latent"
RNG, LORA = Randomness.of(range(6)), LoraSettings(rank=2, alpha=3)


def ours_of(folder, lora=None, min_snr=None, caption_drop=0.0):
    pipeline = Published.find(str(folder), "")
    config = replace(published_config(pipeline), lora=lora)
    denoiser = Denoiser(config, pipeline.weights(config.part))
    for name, weight in denoiser.named_parameters():
        if "lora_B" in name:  # it starts at zero, and would hide the other half's gradient
            weight.data.normal_(0, 0.1)
    settings = DiffusionSettings("vp", None, None, 0.0, min_snr, caption_drop, None)
    return denoiser, LatentTask(config, settings, torch.ones(1, 16))


def batch():
    generator = torch.Generator().manual_seed(0)
    moments, text = (torch.randn(s, generator=generator) for s in ((6, 8, 6, 10), (6, 5, 16)))
    mask = torch.arange(5) < torch.tensor([[5], [4], [1], [2], [5], [3]])
    return {"moments": moments, "text": text, "mask": mask}


def their_loss(pipeline, latents, noise, timesteps, min_snr):
    scheduler, given = diffusers.DDPMScheduler.from_config(pipeline.scheduler.config), batch()
    noisy = scheduler.add_noise(latents, noise, timesteps)
    if hasattr(pipeline, "unet"):
        prediction = pipeline.unet(noisy, timesteps, given["text"]).sample
    else:
        output = pipeline.transformer(
            noisy, given["text"], timesteps, encoder_attention_mask=given["mask"]
        )
        prediction, _ = output.sample.chunk(2, dim=1)
    is_v = scheduler.config.prediction_type == "v_prediction"
    target = scheduler.get_velocity(latents, noise, timesteps) if is_v else noise
    if min_snr is None:
        return F.mse_loss(prediction, target)
    snr = compute_snr(scheduler, timesteps)
    errors = F.mse_loss(prediction, target, reduction="none").flatten(1).mean(1)
    return (errors * snr.clamp(max=min_snr) / (snr + is_v)).mean()


@pytest.mark.parametrize(("lora", "min_snr"), [(None, None), (None, 0.5), (LORA, None)])
@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
@pytest.mark.parametrize("kind", [PIXART, STABLE_DIFFUSION])
def test_the_loss_and_gradients_are_those_of_diffusers(
    pipeline_of, kind, prediction, lora, min_snr
):
    denoiser, task = ours_of(folder := pipeline_of(kind, prediction), lora, min_snr)
    Objective(denoiser, task, train_settings(gradient_checkpointing=True))
    loss = task.loss(denoiser, batch(), RNG)
    (loss.total / loss.count).backward()

    pipeline = diffusers.DiffusionPipeline.from_pretrained(folder)
    network = getattr(pipeline, denoiser.config.part)
    if lora:
        config = LoraConfig(r=2, lora_alpha=3, target_modules=[*lora.targets])
        inject_adapter_in_model(config, network).load_state_dict(denoiser.network.state_dict())
    drawn = (loss.outputs[name] for name in ("latents", "noise", "timesteps"))
    (expected := their_loss(pipeline, *drawn, min_snr)).backward()

    assert (loss.total / loss.count).item() == pytest.approx(expected.item(), rel=1e-5)
    ours, theirs = (
        torch.cat([w.grad.flatten() for w in each.parameters() if w.requires_grad])
        for each in (denoiser, network)
    )
    assert ours.dist(theirs) <= 1e-5 * theirs.norm()
    assert (ours - theirs).abs().max() <= 1e-5 < theirs.abs().max()


def test_latents_are_drawn_from_the_posterior_and_times_from_the_whole_schedule(pipeline_of):
    _, task = ours_of(pipeline_of(PIXART))
    moments = torch.tensor([3.0] * 4 + [0.5] * 4).view(1, 8, 1, 1).expand(8000, 8, 1, 1)
    many = {"moments": moments, "text": torch.ones(8000, 1, 16), "mask": torch.ones(8000, 1) > 0}
    drawn = task.loss(lambda noisy, *_: noisy, many, Randomness.of(range(8000))).outputs
    assert torch.std_mean(drawn["latents"]) == pytest.approx((0.5, 3.0), abs=0.01)
    assert drawn["timesteps"].aminmax() == (0, 999)
    assert abs((drawn["noise"] * (drawn["latents"] - 3)).mean()) < 0.01


def test_a_dropped_caption_is_the_empty_prompt(pipeline_of):
    _, task = ours_of(pipeline_of(PIXART), caption_drop=0.5)
    seen, given = {}, batch()
    task.loss(lambda noisy, _, text, mask: seen.update(text=text, mask=mask) or noisy, given, RNG)
    dropped = RNG.uniform("drop") < 0.5
    assert 0 < dropped.sum() < 6
    assert (seen["text"][dropped, 0] == 1).all()
    assert (seen["mask"][dropped].sum(1) == 1).all()
    assert seen["text"][~dropped].equal(given["text"][~dropped])
    assert seen["mask"][~dropped].equal(given["mask"][~dropped])


def test_a_loras_ema_shares_the_frozen_weights_and_holds_only_its_own(pipeline_of):
    denoiser, _ = ours_of(pipeline_of(STABLE_DIFFUSION), LORA)
    ema = EMA(denoiser, power=1)
    assert all(".lora_" in name for name in ema.model.state_dict())
    pairs = zip(denoiser.parameters(), ema.model.parameters(), strict=True)
    assert all((ours is averaged) != ours.requires_grad for ours, averaged in pairs)
