import json
import shutil

import numpy as np
import pytest
import torch
from transformers import AutoModel, ViTMAEConfig, ViTMAEModel

from support import CPU
from vlrepro.errors import UserError
from vlrepro.nn.resize import IMAGENET
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.image_encoders import ImageEncoder


def encoder_of(folder, side=16):
    return ImageEncoder(find_pretrained(str(folder), "key"), side, CPU)


def pixels(side=16):
    return np.random.default_rng(0).integers(0, 256, (3, side, side, 3), dtype=np.uint8)


@pytest.fixture(params=["tiny_vit", "tiny_clip"])
def folder(request):
    return request.getfixturevalue(request.param)


def test_it_gives_every_token_of_the_last_two_blocks_before_the_final_norm(folder):
    model, (mean, deviation) = AutoModel.from_pretrained(folder).eval(), torch.tensor(IMAGENET)
    images = ((torch.tensor(pixels()) / 255 - mean) / deviation).movedim(-1, 1)
    model = getattr(model, "vision_model", model)
    model.layernorm = model.post_layernorm = torch.nn.Identity()
    states = model(pixel_values=images, output_hidden_states=True).hidden_states
    encoder = encoder_of(folder)
    features = encoder.encode(pixels())
    torch.testing.assert_close(features, torch.stack(states[-2:], 1).half(), atol=2e-3, rtol=2e-3)
    assert features.shape[:3] == (3, 2, 5)
    assert not features.requires_grad
    assert not any(weight.requires_grad for weight in encoder.model.parameters())


def test_a_stored_copy_keeps_its_size_and_its_own_statistics(folder, tmp_path):
    original = shutil.copytree(folder, tmp_path / "original")
    statistics = {"image_mean": [0.5] * 3, "image_std": [0.5] * 3}
    (original / "preprocessor_config.json").write_text(json.dumps(statistics))
    encoder = encoder_of(original, 24)
    encoder.save(tmp_path / "stored", copy_weights=False)
    shutil.rmtree(original)
    features = ImageEncoder.load(tmp_path / "stored", CPU).encode(pixels(24))
    assert features.shape[2] == 10
    assert torch.equal(features, encoder.encode(pixels(24)))
    assert not torch.equal(features, encoder_of(folder, 24).encode(pixels(24)))


def test_a_size_or_a_model_that_does_not_fit_is_explained(tiny_vit, tiny_t5):
    with pytest.raises(UserError, match=r"data\.image_size is 20.*such as 16 or 24"):
        encoder_of(tiny_vit, 20)
    with pytest.raises(UserError, match="it is a t5 model, not a vision transformer"):
        encoder_of(tiny_t5)


def test_a_model_that_hides_patches_at_random_is_refused(tmp_path):
    size = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = ViTMAEConfig(**size, num_hidden_layers=2, image_size=32, patch_size=4)
    ViTMAEModel(config).save_pretrained(tmp_path)
    with pytest.raises(UserError, match="encodes one image in many ways"):
        encoder_of(tmp_path, 32)
