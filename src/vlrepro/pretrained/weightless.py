"""Pretrained networks without their weights, for estimates of memory. Only a config is fetched."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

AFFECTS_RESULTS = False
# The presets' encoders, so that those need no hub.
_T5_SIZES = "d_model", "d_ff", "num_layers", "num_heads", "feed_forward_proj"
_T5S = {
    "google-t5/t5-small": (512, 2048, 6, 8, "relu"),
    "google-t5/t5-base": (768, 3072, 12, 12, "relu"),
    "google/t5-v1_1-xxl": (4096, 10240, 24, 64, "gated-gelu"),
}


def config_of(reference: str) -> Any:
    from transformers import AutoConfig

    if (folder := Path(reference).expanduser()).is_dir():
        return AutoConfig.from_pretrained(folder)
    name, _, revision = reference.partition("@")
    if name in _T5S:
        return AutoConfig.for_model("t5", **dict(zip(_T5_SIZES, _T5S[name], strict=True)))
    read = partial(AutoConfig.from_pretrained, name, revision=revision or "main")
    try:
        return read(local_files_only=True)
    except OSError:
        return read()


def text_encoder(reference: str, precision: str) -> Any:
    from transformers import AutoModelForTextEncoding

    return AutoModelForTextEncoding.from_config(config_of(reference), dtype=precision).eval()


def image_encoder(
    reference: str, side: int, precision: str = "float32"
) -> tuple[Any, Callable[[int], torch.Tensor]]:
    """With a pass that gives the tokens of so many images."""
    from transformers import AutoModel

    config = config_of(reference)
    config = getattr(config, "vision_config", None) or config
    config.image_size = side or config.image_size
    network = AutoModel.from_config(config, dtype=precision).eval()

    def encode(count: int) -> torch.Tensor:
        images = torch.empty(count, 3, config.image_size, config.image_size, dtype=network.dtype)
        return network(pixel_values=images).last_hidden_state

    return network, encode
