from dataclasses import replace

import numpy as np
import pytest
import torch

from support import Pictures, new_unet, sampling, train_settings, unet_config
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.families.text_to_image.cascade.sampling import Conditioning, sample
from vlrepro.families.text_to_image.cascade.task import DenoisingTask

pytestmark = pytest.mark.cuda
PICTURES = Pictures(np.random.default_rng(0).integers(0, 256, (10, 16, 16, 3)))


@pytest.fixture
def cuda(monkeypatch):
    monkeypatch.delenv("VLREPRO_DEVICE", raising=False)
    yield claim_device()
    torch.use_deterministic_algorithms(False)


def job():
    sr = unet_config(super_resolution=True)
    sr = replace(sr, network=replace(sr.network, sketch_width=32))
    settings = train_settings(
        optimizer="muon", accumulation=2, checkpoint_every_steps=2, mixed_precision=True
    )
    return Job(new_unet(sr), DenoisingTask(sr), PICTURES, PICTURES, settings, 0)


def test_cuda_is_the_default(cuda):
    assert cuda.type == "cuda"


@pytest.mark.parametrize("mixed", [False, True])
def test_mixed_precision_has_16_bit_passes_and_float32_weights(cuda, tmp_path, mixed):
    work, kinds = job(), []
    work.model.head.register_forward_hook(lambda _, __, output: kinds.append(output.dtype))
    work = replace(work, settings=replace(work.settings, mixed_precision=mixed))
    model = fit(work, tmp_path, cuda).model
    half = torch.bfloat16 if torch.cuda.is_bf16_supported(False) else torch.float16
    assert kinds[0] == (half if mixed else torch.float32)
    assert {weight.dtype for weight in model.parameters()} == {torch.float32}


def test_the_host_never_waits_inside_a_step(cuda, tmp_path):
    class Strict(Observer):
        def stepped(self, step, model):
            torch.cuda.set_sync_debug_mode("error" if step in (2, 3) else "default")

    work = job()
    settings = replace(work.settings, log_every_steps=99, checkpoint_every_steps=99)
    try:
        assert fit(replace(work, settings=settings), tmp_path, cuda, Strict()).step == 6
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_resumed_run_matches_uninterrupted_run(cuda, tmp_path):
    class Crash(Observer):
        def stepped(self, step, model):
            if step == 5:
                raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fit(job(), tmp_path / "paused", cuda, Crash())
    resumed, straight = (fit(job(), tmp_path / name, cuda).model for name in ("paused", "straight"))
    torch.testing.assert_close(resumed.state_dict(), straight.state_dict(), rtol=0, atol=0)


def test_a_seed_draws_the_same_picture_as_on_the_cpu(cuda):
    unet, conditioning = (
        new_unet(unet_config(), scrambled=True),
        Conditioning(PICTURES.text, PICTURES.mask, range(10)),
    )
    on_cpu = sample(unet, unet_config(), conditioning, sampling())
    assert (
        sample(unet.to(cuda), unet_config(), conditioning, sampling()).cpu() - on_cpu
    ).abs().mean() < 0.01
