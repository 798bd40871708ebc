"""diffusers' PixArt transformer or U-Net, which is trained in full or through a LoRA."""

import copy
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from diffusers import PixArtTransformer2DModel, UNet2DConditionModel
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from vlrepro.config.params import validate
from vlrepro.engine.device import send
from vlrepro.engine.ema import constants
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import UserError, suggest
from vlrepro.families.text_to_image.latent.denoiser_config import (
    PIPELINE_KEY,
    DenoiserConfig,
    checked_config,
    warn_of_another_schedule,
)
from vlrepro.families.text_to_image.latent.settings import LoraSettings, Params
from vlrepro.io.files import write_manifest
from vlrepro.io.layout import MODELS
from vlrepro.nn.layers import Recomputable, speed_up
from vlrepro.pretrained.frozen import build_network, load_network, stored_frozen
from vlrepro.pretrained.hub import Pretrained
from vlrepro.pretrained.pipelines import Published, weight_files


class Denoiser(nn.Module):
    """A PixArt transformer or a U-Net, with `published` weights or random ones, and any LoRA.

    Its state, and so every checkpoint, leaves out the frozen weights under a LoRA.
    """

    adapter: Any  # peft's handle of the LoRA, or None

    def __init__(self, config: DenoiserConfig, published: Pretrained | None = None) -> None:
        super().__init__()
        self.config = config
        self.network = _build_network(config, published)
        # It is not registered as a module, which would hold every weight a second time.
        vars(self)["adapter"] = config.lora and _add_lora(self.network, config.lora)
        self.frozen_names = {
            name for name, weight in self.named_parameters() if not weight.requires_grad
        }
        speed_up(self.network)
        for block in self.network.modules():
            block.__class__ = _RECOMPUTABLE.get(type(block), type(block))

    def state_dict(self, *args: Any, **options: Any) -> Any:
        state = super().state_dict(*args, **options)
        return {name: value for name, value in state.items() if name not in self.frozen_names}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        frozen = {name: self.get_parameter(name) for name in self.frozen_names}
        return super().load_state_dict({**frozen, **state_dict}, strict, assign)

    def forward(self, noisy: Tensor, timesteps: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        """Predict (B, C, h, w) from latents of that shape, times (B,), text (B, L, D) and mask."""
        text = text.float()
        if self.config.is_unet:
            return self.network(noisy, timesteps, text).sample
        sizes = None
        if self.network.use_additional_conditions:  # PixArt-α at 1024 px
            height, width = (side * self.config.vae_factor for side in noisy.shape[-2:])
            size = send(torch.tensor([[height, width, height / width]] * len(noisy)), noisy.device)
            sizes = {"resolution": size[:, :2], "aspect_ratio": size[:, 2:]}
        output = self.network(
            noisy, text, timesteps, added_cond_kwargs=sizes, encoder_attention_mask=mask
        )
        return output.sample[:, : noisy.shape[1]]  # any further channels are a learned variance


def _build_network(config: DenoiserConfig, published: Pretrained | None) -> Any:
    kind = UNet2DConditionModel if config.is_unet else PixArtTransformer2DModel
    if published:
        return load_network(kind, published, "denoiser.model").train()
    network = build_network(kind, config.network)
    if not config.is_unet:
        _zero_initialise(network)
    return network


def _zero_initialise(transformer: Any) -> None:
    """Initialise as PixArt does, so that at first it predicts zero and ignores the caption."""
    blocks = transformer.transformer_blocks
    for layer in (transformer.proj_out, *(block.attn2.to_out[0] for block in blocks)):
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)


def _add_lora(network: nn.Module, settings: LoraSettings) -> Any:
    """Add a LoRA in place, freeze all other weights, and return peft's handle."""
    layers = [
        name for name, layer in network.named_modules() if isinstance(layer, nn.Linear | nn.Conv2d)
    ]
    for target in settings.targets:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            raise UserError(
                f"params.yaml: denoiser.lora.targets has {target!r}, but no layer's name ends so. "
                + suggest(target, dict.fromkeys(map(_target_name, layers)))
            )
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or settings.rank,
        init_lora_weights="gaussian",
        target_modules=[*settings.targets],
    )
    return get_peft_model(network, config)


def _target_name(layer: str) -> str:
    """Return the end of a layer's dotted name that would name it as a target: `to_out.0`."""
    parts = layer.split(".")
    return ".".join(parts[-2:]) if layer[-1].isdigit() else parts[-1]


# diffusers' blocks, with the engine's gradient checkpointing.
class _TransformerBlock(Recomputable, BasicTransformerBlock): ...


class _ResnetBlock(Recomputable, ResnetBlock2D): ...


_RECOMPUTABLE = {BasicTransformerBlock: _TransformerBlock, ResnetBlock2D: _ResnetBlock}


# Published and trained weights


def published_weights(reference: str, config: DenoiserConfig) -> Pretrained:
    """Find the denoiser's weights in the pipeline that `denoiser.model` names."""
    return Published.find(reference, PIPELINE_KEY).weights(config.part)


def record_base(params: Params) -> None:
    """Run the stage `base`: check that the model's parts fit, and record the published weights.

    A hub model is only named. A local one under a LoRA is copied, since its path may not last.
    """
    config, settings = checked_config(params), params.denoiser
    warn_of_another_schedule(params, config)
    if settings.lora:
        with torch.device("meta"):
            Denoiser(config)  # which refuses a target that it lacks
    source = published_weights(settings.model, config) if settings.model else None
    folder = MODELS / "base"
    is_copied = bool(source and settings.lora and not source.pinned)
    if source and is_copied:
        (folder / config.part).mkdir(parents=True, exist_ok=True)
        for file in (*source.folder.glob("*.json"), *weight_files(source.folder)[1]):
            shutil.copyfile(file, folder / config.part / file.name)
    pinned = source.pinned if source else None
    write_manifest(folder / "config.json", {"source": pinned, "copied": is_copied})


def load_denoiser(models: Path, device: torch.device) -> Denoiser:
    """Load a model folder's denoiser, frozen, with the published weights under any LoRA."""
    folder = models / "denoiser"
    config = validate(
        DenoiserConfig, read_config(folder).get("design"), str(folder / "config.json")
    )
    base = None
    if config.lora:
        base, _ = stored_frozen(
            models / "base",
            config.part,
            lambda reference, key: Published.find(reference, key).weights(config.part),
        )
    with torch.random.fork_rng(devices=[]):  # a caller's random numbers stay as they were
        denoiser = Denoiser(config, base)
    load_weights(denoiser, folder)
    return denoiser.to(device).eval().requires_grad_(False)


def without_lora(denoiser: Denoiser, published: DenoiserConfig) -> Denoiser:
    """Return the network under a LoRA. It shares the frozen weights, and so takes no memory."""
    twin = copy.deepcopy(denoiser, {id(weight): weight for weight in constants(denoiser)})
    twin.adapter.unload()
    twin.config = published
    twin.adapter = None
    twin.frozen_names = set()
    return twin
