"""Builds pretrained networks from their configs alone, for estimates of memory."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from vlrepro.pretrained.frozen import Precision, build_network
from vlrepro.pretrained.hub import find_config
from vlrepro.pretrained.pipelines import CLIP, Published

AFFECTS_RESULTS = False
# The presets' encoders, so that their estimates need no hub.
_T5_SIZES = "d_model", "d_ff", "num_layers", "num_heads", "feed_forward_proj"
_T5S = {
    "google-t5/t5-small": (512, 2048, 6, 8, "relu"),
    "google-t5/t5-base": (768, 3072, 12, 12, "relu"),
    "google/t5-v1_1-xxl": (4096, 10240, 24, 64, "gated-gelu"),
}


def config_of(reference: str) -> Any:
    """Return a model's config, as transformers' object."""
    from transformers import AutoConfig

    name = reference.partition("@")[0]
    if name in _T5S and not Path(reference).is_dir():
        return AutoConfig.for_model("t5", **dict(zip(_T5_SIZES, _T5S[name], strict=True)))
    return AutoConfig.from_pretrained(find_config(reference, "a pretrained model"))


def text_encoder(config: Any, precision: Precision) -> Any:
    """Build the T5, or CLIP's text encoder, that transformers' `config` describes."""
    from transformers import AutoModelForTextEncoding

    if config.model_type == CLIP:
        from transformers import CLIPTextModel

        return CLIPTextModel(config).to(getattr(torch, precision)).eval()
    return AutoModelForTextEncoding.from_config(config, dtype=precision).eval()


def image_encoder(
    reference: str, side: int, precision: Precision = "float32"
) -> tuple[Any, Callable[[int], torch.Tensor]]:
    """Build a vision transformer, and a function that returns the tokens of so many images.

    A `side` of 0 stands for the model's own.
    """
    from transformers import AutoModel

    config = config_of(reference)
    config = getattr(config, "vision_config", None) or config
    config.image_size = side or config.image_size
    network = AutoModel.from_config(config, dtype=precision).eval()

    def encode(count: int) -> torch.Tensor:
        images = torch.empty(count, 3, config.image_size, config.image_size, dtype=network.dtype)
        return network(pixel_values=images).last_hidden_state

    return network, encode


def vae(reference: str, key: str) -> Any:
    from diffusers import AutoencoderKL

    return build_network(AutoencoderKL, Published.find(reference, key).config("vae"))
