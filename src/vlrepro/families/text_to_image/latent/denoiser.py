"""diffusers' PixArt transformer or U-Net, as the engine trains it: whole, or through a LoRA."""

import copy
from collections.abc import Mapping
from typing import Any, Self

import torch
from diffusers import PixArtTransformer2DModel, UNet2DConditionModel
from diffusers.models.attention import BasicTransformerBlock
from diffusers.models.resnet import ResnetBlock2D
from peft import LoraConfig, get_peft_model
from torch import Tensor, nn

from vlrepro.engine.device import send
from vlrepro.engine.ema import constants
from vlrepro.errors import UserError, suggest
from vlrepro.families.text_to_image.latent.design import Design
from vlrepro.families.text_to_image.latent.settings import LoraSettings
from vlrepro.nn.layers import Recomputable, speed_up
from vlrepro.pretrained.frozen import build_network, load_network
from vlrepro.pretrained.hub import Pretrained


class _TransformerBlock(Recomputable, BasicTransformerBlock): ...


class _ResnetBlock(Recomputable, ResnetBlock2D): ...


_RECOMPUTABLE = {BasicTransformerBlock: _TransformerBlock, ResnetBlock2D: _ResnetBlock}


def _start_at_zero(transformer: Any) -> None:
    """As PixArt does: it first predicts nothing, and reads no caption."""
    blocks = transformer.transformer_blocks
    for layer in (transformer.proj_out, *(block.attn2.to_out[0] for block in blocks)):
        nn.init.zeros_(layer.weight)
        nn.init.zeros_(layer.bias)


def _add_lora(network: nn.Module, settings: LoraSettings) -> Any:
    """In place. It freezes all else, and returns peft's handle."""
    layers = [n for n, m in network.named_modules() if isinstance(m, nn.Linear | nn.Conv2d)]
    for target in settings.targets:
        if not any(f".{name}".endswith(f".{target}") for name in layers):
            ends = (".".join(name.split(".")[-1 - name[-1].isdigit() :]) for name in layers)
            raise UserError(
                f"params.yaml: denoiser.lora.targets has {target!r}, but no layer's name ends so. "
                + suggest(target, dict.fromkeys(ends))
            )
    config = LoraConfig(
        r=settings.rank,
        lora_alpha=settings.alpha or settings.rank,
        init_lora_weights="gaussian",
        target_modules=[*settings.targets],
    )
    return get_peft_model(network, config)


class Denoiser(nn.Module):
    """Its state, and so every checkpoint, leaves out the frozen weights under a LoRA."""

    adapter: Any  # peft's handle of the LoRA, or None

    def __init__(self, design: Design, published: Pretrained | None = None) -> None:
        super().__init__()
        self.design = design
        kind = UNet2DConditionModel if design.is_unet else PixArtTransformer2DModel
        if published:
            self.network = load_network(kind, published, "denoiser.model").train()
        else:
            self.network = build_network(kind, design.network)
            if not design.is_unet:
                _start_at_zero(self.network)
        # Not as a module, which would hold every weight a second time.
        vars(self)["adapter"] = design.lora and _add_lora(self.network, design.lora)
        self._frozen = {
            name for name, weight in self.named_parameters() if not weight.requires_grad
        }
        speed_up(self.network)
        for block in self.network.modules():
            block.__class__ = _RECOMPUTABLE.get(type(block), type(block))

    def state_dict(self, *args: Any, **options: Any) -> Any:
        state = super().state_dict(*args, **options)
        return {name: value for name, value in state.items() if name not in self._frozen}

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> Any:
        frozen = {name: self.get_parameter(name) for name in self._frozen}
        return super().load_state_dict({**frozen, **state_dict}, strict, assign)

    def without_lora(self, design: Design) -> Self:
        """The published network. It shares the frozen weights, and so takes no memory."""
        twin = copy.deepcopy(self, {id(weight): weight for weight in constants(self)})
        twin.adapter.unload()
        twin.design, twin.adapter, twin._frozen = design, None, set()
        return twin

    def forward(self, noisy: Tensor, timesteps: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        """(B, C, h, w), (B,), (B, L, D) and (B, L), to the prediction (B, C, h, w)."""
        text = text.float()
        if self.design.is_unet:
            return self.network(noisy, timesteps, text).sample
        sizes = None
        if self.network.use_additional_conditions:  # PixArt-α at 1024 px
            height, width = (side * self.design.vae_factor for side in noisy.shape[-2:])
            size = send(torch.tensor([[height, width, height / width]] * len(noisy)), noisy.device)
            sizes = {"resolution": size[:, :2], "aspect_ratio": size[:, 2:]}
        output = self.network(
            noisy, text, timesteps, added_cond_kwargs=sizes, encoder_attention_mask=mask
        )
        return output.sample[:, : noisy.shape[1]]  # any further channels are a learned variance
