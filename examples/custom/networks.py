"""Each function gets the family's built-in network, and returns the one to train."""

import torch
from torch import Tensor, nn


def _scaled(layer: nn.Module, inputs: object, output: Tensor) -> Tensor:
    return output * layer.layer_scale


def with_layer_scale(network: nn.Module, start: float = 1.0) -> nn.Module:
    """For any family: a learned factor on each output of every linear layer."""
    for layer in network.modules():
        if isinstance(layer, nn.Linear):
            layer.layer_scale = nn.Parameter(torch.full((layer.out_features,), start))
            layer.register_forward_hook(_scaled)
    return network


class ConvDenoiser(nn.Module):
    """Takes the place of a text-to-image base U-Net, of which it needs only the text's width."""

    def __init__(self, built_in: nn.Module, width: int = 32) -> None:
        super().__init__()
        self.condition = nn.Linear(len(built_in.condition.text_mean) + 1, width)
        self.stem = nn.Conv2d(3, width, 3, padding=1)
        self.body = nn.Sequential(
            nn.SiLU(), nn.Conv2d(width, width, 3, padding=1), nn.SiLU(), nn.Conv2d(width, 3, 1)
        )

    def forward(self, noisy: Tensor, log_snr: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        """`noisy` is (B, 3, H, W) and `text` (B, L, D). A dropped caption's `mask` is all false."""
        caption = (text.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        condition = self.condition(torch.cat([caption, log_snr[:, None] / 10], dim=1))
        return self.body(self.stem(noisy) + condition[..., None, None])
