"""Small U-Nets, trained by the real engine, sample what they are asked for."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from support import CPU, Pictures, flat, new_unet, sampling, train_settings, unet_config
from vlrepro.engine.fit import Job, fit
from vlrepro.families.text_to_image.cascade.sampling import Conditioning, sample
from vlrepro.families.text_to_image.cascade.task import DenoisingTask
from vlrepro.nn.resize import resize, to_pixels, to_unit

RED, BLUE = (220, 30, 30), (30, 30, 220)
pytestmark = pytest.mark.slow
NO_MPS = pytest.mark.skipif(not torch.backends.mps.is_available(), reason="needs an Apple GPU")
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda), pytest.param("mps", marks=NO_MPS)]


def trained(config, pictures, folder, device=CPU, steps=400, optimizer="muon"):
    settings = train_settings(steps=steps, batch_size=16, optimizer=optimizer, warmup_steps=10)
    if optimizer == "adafactor":  # it has no momentum to steady a high rate
        settings = replace(settings, learning_rate=0.003)
    job = Job(new_unet(config), DenoisingTask(config), pictures, pictures, settings, seed=0)
    return fit(job, folder, device).model


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    ("prediction", "schedule", "loss", "weighting", "optimizer"),
    [
        ("x", "normal", "huber", "capped_v", "adafactor"),
        ("v", "cosine", "l1", "none", "adamw"),
        ("epsilon", "linear", "l2", "none", "muon"),
    ],
)
def test_a_model_of_red_and_blue_draws_the_colour_asked_for(
    tmp_path, device, prediction, schedule, loss, weighting, optimizer
):
    base = unet_config(
        prediction=prediction, schedule=schedule, loss=loss, weighting=weighting, shift=0
    )
    if prediction != "x":  # a narrow network cannot carry a whole patch's noise through
        base = replace(base, network=replace(base.network, patch_size=1))
    pictures = Pictures([flat(RED, 8), flat(BLUE, 8)])
    unet = trained(base, pictures, tmp_path, torch.device(device), optimizer=optimizer)
    rows = [0, 1] * 4
    conditioning = Conditioning(pictures.text[rows], pictures.mask[rows], range(8))
    for sampler in ("ancestral", "ddim", "dpmpp"):
        samples = to_pixels(sample(unet, base, conditioning, sampling(sampler=sampler, steps=20)))
        errors = np.abs(samples.astype(int) - pictures.pixels[rows].numpy()).mean((1, 2, 3))
        assert errors.max() < 30, sampler  # the other colour is 127 away


@pytest.fixture(scope="module")
def super_resolve(tmp_path_factory):
    """Trained on smooth random pictures whose captions say nothing, so it must use its input."""
    generator = torch.Generator().manual_seed(0)
    tints = 2 * torch.rand(400, 3, 1, 1, generator=generator) - 1
    contrast = torch.rand(400, 1, 1, 1, generator=generator)
    coarse = tints + contrast * torch.randn(400, 3, 4, 4, generator=generator)
    pictures = Pictures(to_pixels(resize(coarse, 16)))
    pictures.text.zero_()
    sr = unet_config(super_resolution=True, shift=0.0)
    unet = trained(sr, pictures, tmp_path_factory.mktemp("sr"), steps=300)

    def super_resolve(small, level):
        conditioning = Conditioning(
            pictures.text[: len(small)], pictures.mask[: len(small)], range(len(small))
        )
        return sample(
            unet, sr, conditioning, sampling(lowres_noise=level, guidance=1.0), small=small
        )

    return super_resolve


def test_super_resolution_keeps_flat_colours(super_resolve):
    small = to_unit(torch.tensor(np.stack([flat(grey, 8) for grey in (30, 128, 225)])))
    assert (super_resolve(small, 0.1).mean((2, 3)) - small.mean((2, 3))).abs().max() < 0.08


@pytest.mark.parametrize("level", [0.0, 0.1, 0.3])
def test_super_resolution_follows_its_input(super_resolve, level):
    small = resize(torch.rand(8, 3, 4, 4, generator=torch.Generator().manual_seed(9)) * 2 - 1, 8)
    shrunk = resize(super_resolve(small, level), 8)
    assert (shrunk - small).abs().mean() < (shrunk - small.roll(1, 0)).abs().mean() / 2
