from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from support import TEXT_WIDTH, Pictures, flat, new_unet, sampling, shape, unet_config
from vlrepro.engine.randomness import Randomness
from vlrepro.families.text_to_image.cascade.sampling import Conditioning, sample
from vlrepro.families.text_to_image.cascade.settings import LowresSettings
from vlrepro.families.text_to_image.cascade.task import DenoisingTask
from vlrepro.families.text_to_image.cascade.train import warn_of_another_crop
from vlrepro.nn.layers import set_recomputing
from vlrepro.nn.resize import to_unit


@pytest.fixture
def inputs():
    torch.manual_seed(0)
    mask = torch.tensor([[True, True, True], [True, False, False]])
    return torch.randn(2, 3, 8, 8), torch.tensor([-1.0, 2.0]), torch.randn(2, 3, TEXT_WIDTH), mask


@pytest.mark.parametrize("attention", ["self", "cross", "both"])
@pytest.mark.parametrize("efficient", [False, True])
def test_padding_changes_nothing_and_every_weight_is_used(inputs, attention, efficient):
    network = shape(
        attention=(attention,) * 2,
        attention_blocks=(1, 1),
        efficient=efficient,
        patch_size=1,
        sketch_width=32,
    )
    unet = new_unet(replace(unet_config(), network=network), scrambled=True)
    noisy, log_snr, text, mask = inputs
    output = unet(*inputs)
    garbage = F.pad(text.masked_fill(~mask[..., None], 9), (0, 0, 0, 5), value=-7)
    torch.testing.assert_close(unet(noisy, log_snr, garbage, F.pad(mask, (0, 5))), output)
    output.square().sum().backward()
    assert [name for name, weight in unet.named_parameters() if not weight.grad.any()] == []


def sketching():
    return new_unet(replace(unet_config(), network=shape(sketch_width=32)), scrambled=True)


def test_skipping_the_padding_changes_no_output_or_gradient(inputs, monkeypatch):
    results = []
    for skips in (True, False):
        monkeypatch.setattr(
            "vlrepro.families.text_to_image.cascade.network.skips_padding",
            lambda _, skips=skips: skips,
        )
        unet = sketching()
        output = unet(*inputs)
        results.append((output, torch.autograd.grad(output.sin().sum(), [*unet.parameters()])))
    torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)


def test_the_sketch_has_a_gradient_at_the_first_step(inputs):
    unet = new_unet(replace(unet_config(), network=shape(sketch_width=32)))
    unet(*inputs).sum().backward()
    assert unet.sketch.draw.weight.grad.any()


@pytest.mark.parametrize("count", [1, 3, 500])
def test_calibrating_evens_out_the_captions_even_if_they_are_few(count):
    torch.manual_seed(0)
    texts = torch.randn(count, TEXT_WIDTH) * torch.tensor([5.0] + [1] * (TEXT_WIDTH - 1))
    sketch = sketching().sketch
    sketch.calibrate(texts)
    assert torch.linalg.matrix_norm(sketch.whitening, 2) < 3
    if count == 500:
        loudest, *others = (texts @ sketch.whitening).std(0)
        assert 1 < loudest / max(others) < 2


def test_a_dropped_caption_is_the_empty_caption_that_guidance_uses(inputs):
    unet, (noisy, log_snr, text, mask) = sketching(), inputs
    empty = unet(noisy, log_snr, text[:, :0], mask[:, :0])
    torch.testing.assert_close(unet(noisy, log_snr, text, mask & False), empty)
    assert not torch.allclose(unet(*inputs), empty, atol=1e-3)


def test_the_caption_enters_both_pooled_and_by_attention(inputs):
    noisy, log_snr, text, mask = inputs

    def hears_caption(unet):
        return not torch.allclose(unet(*inputs), unet(noisy, log_snr, -text, mask), atol=1e-4)

    pooled_only = new_unet(
        replace(unet_config(), network=shape(attention=("self",) * 2)), scrambled=True
    )
    attended_only = new_unet(unet_config(), scrambled=True)
    attended_only.condition.pool[-1].weight.data.zero_()
    assert hears_caption(pooled_only)
    assert hears_caption(attended_only)


@pytest.mark.parametrize("sampler", ["ancestral", "ddim", "dpmpp"])
def test_an_image_depends_on_its_prompt_and_seed_not_on_its_batch(inputs, sampler):
    sr, (small, _, text, mask) = unet_config(super_resolution=True), inputs
    unet, settings = (
        new_unet(sr, scrambled=True),
        sampling(sampler=sampler, threshold_percentile=90),
    )
    together = sample(unet, sr, Conditioning(text, mask, [5, 6]), settings, small=small)

    def alone(seed):
        conditioning = Conditioning(text[1:, :1], mask[1:, :1], [seed])
        return sample(unet, sr, conditioning, settings, small=small[1:])[0]

    torch.testing.assert_close(alone(6), together[1], atol=1e-4, rtol=0)
    assert (alone(7) - together[1]).abs().mean() > 0.01


class Spy(nn.Module):
    """Predicts 0.1 with a caption and 0.02 without, and remembers its inputs."""

    def __init__(self):
        super().__init__()
        self.unused, self.calls, self.readings = nn.Parameter(torch.zeros(1)), [], 0

    def read(self, text, mask):
        self.readings += 1
        return mask

    def forward(self, noisy, log_snr, text, mask, *lowres):
        return self.denoise(noisy, log_snr, mask, *lowres)

    def denoise(self, noisy, log_snr, mask, *lowres):
        self.calls.append((noisy, log_snr, mask, *lowres))
        return torch.where(mask.any(1), 0.1, 0.02).view(-1, 1, 1, 1).expand_as(noisy)


@pytest.mark.parametrize(("guidance", "value", "passes"), [(1.0, 0.1, 4), ((9.0, 3.0), 0.26, 8)])
def test_guidance_extrapolates_and_is_skipped_at_one(inputs, guidance, value, passes):
    spy, conditioning = Spy(), Conditioning(*inputs[2:], [0, 1])
    images = sample(spy, unet_config(), conditioning, sampling(guidance=guidance, steps=4), index=1)
    torch.testing.assert_close(images, torch.full_like(images, value))
    assert (len(spy.calls), spy.readings) == (passes, passes / 4)  # one reading serves all steps


def training_call(config, pixels):
    spy, rng, rows = Spy(), Randomness.of(range(len(pixels))), np.arange(len(pixels))
    DenoisingTask(config).loss(spy, Pictures(pixels).batch(rows, rng), rng)
    return spy.calls[0]


def test_each_example_gets_its_own_time_level_and_caption_drop():
    _, log_snr, mask, _, lowres_log_snr = training_call(
        unet_config(super_resolution=True), [flat(9)] * 1000
    )
    assert (~mask.any(1)).float().mean() == pytest.approx(0.1, abs=0.03)
    assert torch.equal(mask.any(1), mask.all(1))
    assert min(len(log_snr.unique()), len(lowres_log_snr.unique())) > 990


def test_training_and_sampling_build_the_same_condition():
    sr, grey = unet_config(super_resolution=True), Pictures([flat(64)])
    *_, trained_on, trained_level = training_call(sr, [flat(64)])
    level = 0.5 * Randomness.of([0]).uniform("level").item()
    spy, settings = Spy(), sampling(lowres_noise=level, steps=2, guidance=1.0)
    small = to_unit(torch.tensor(flat(64, 8)))[None]
    sample(spy, sr, Conditioning(grey.text, grey.mask, [0]), settings, small=small)
    (*_, first, sampled_level), (*_, second, _) = spy.calls
    assert torch.equal(first, second)  # its noise is drawn once for all steps
    torch.testing.assert_close(sampled_level, trained_level)
    alpha, sigma = trained_level.sigmoid().sqrt().item(), (-trained_level).sigmoid().sqrt().item()
    for condition in (trained_on, first):
        assert condition.mean() == pytest.approx(alpha * (64 / 127.5 - 1), abs=0.12 * sigma)
        assert condition.std() == pytest.approx(sigma, rel=0.1)


def test_crops_show_the_same_window_of_image_and_condition():
    cropping = replace(
        unet_config(super_resolution=True, shift=8.0),
        lowres=LowresSettings(8, 0.0, crop_size=4),
        network=shape(patch_size=1, positions=False),
    )
    ramp = (np.add.outer(np.arange(16), np.arange(16)) * 8)[..., None].repeat(3, -1)
    noisy, log_snr, _, condition, _ = training_call(cropping, [ramp] * 50)
    assert noisy.shape == condition.shape == (50, 3, 4, 4)
    means, clean = condition.mean((1, 2, 3)), log_snr > 6
    assert means.std() > 0.2
    torch.testing.assert_close(noisy.mean((1, 2, 3))[clean], means[clean], atol=0.03, rtol=0)


@pytest.mark.parametrize("side", [16, 33])
def test_an_image_that_fits_the_window_is_trained_on_whole(side):
    whole, pictures = unet_config(super_resolution=True), [flat(64, 16)] * 2
    cropping = replace(whole, lowres=replace(whole.lowres, crop_size=side))
    torch.testing.assert_close(training_call(cropping, pictures), training_call(whole, pictures))


@pytest.mark.parametrize(
    ("network", "asked", "side"),
    [
        ({}, 8, 8),
        ({}, 99, 16),
        ({}, 10, 8),
        ({}, 1, 4),
        ({"positions": True}, 8, 16),
        ({"sketch_width": 8}, 8, 16),
    ],
)
def test_the_window_fits_the_network_and_says_if_it_had_to(network, asked, side, capsys):
    network = shape(**{"patch_size": 2, "positions": False, "sketch_width": 0} | network)
    cropping = replace(
        unet_config(super_resolution=True), lowres=LowresSettings(8, 0.0, asked), network=network
    )
    assert training_call(cropping, [flat(64, 16)] * 2)[0].shape == (2, 3, side, side)
    warn_of_another_crop(cropping, "unets.sr")
    warning = f"unets.sr.lowres.crop_size is {asked}, but it trains on {side} px"
    assert (warning in capsys.readouterr().err) == (side != min(asked, 16))


def test_gradient_checkpointing_keeps_less_and_gives_the_same_gradients():
    pictures = Pictures(np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3)))
    rng, results = Randomness.of(range(4)), []
    for enabled in (False, True):
        unet, kept = new_unet(unet_config(), scrambled=True), []
        set_recomputing(unet, enabled)
        hooks = (lambda tensor, kept=kept: kept.append(tensor.numel()) or tensor), lambda t: t
        with torch.autograd.graph.saved_tensors_hooks(*hooks):
            loss = DenoisingTask(unet_config()).loss(unet, pictures.batch(np.arange(4), rng), rng)
        loss.total.backward()
        results.append((sum(kept), [weight.grad for weight in unet.parameters()]))
    (plain_size, plain), (small_size, recomputed) = results
    assert small_size < plain_size / 2
    torch.testing.assert_close(recomputed, plain, rtol=0, atol=0)
