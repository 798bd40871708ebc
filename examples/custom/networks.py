"""Each function gets the family's built-in network, and returns the one to train."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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


def _sinusoids(values: Tensor, width: int) -> Tensor:
    angles = values[..., None] * torch.logspace(-1.5, 0.5, width // 2, device=values.device)
    return torch.cat([angles.sin(), angles.cos()], dim=-1)


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


class DiTBlock(nn.Module):
    """Attention and an MLP, each scaled, shifted and gated by the condition (adaLN-Zero)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.modulation = _zero_linear(width, 6 * width)
        self.norm = nn.LayerNorm(width, elementwise_affine=False)
        self.attention = nn.MultiheadAttention(width, heads, batch_first=True)
        self.mlp = nn.Sequential(
            nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, tokens: Tensor, condition: Tensor) -> Tensor:
        scales, shifts, gates = self.modulation(condition).unflatten(-1, (3, 2, -1)).unbind(-3)
        inputs = self.norm(tokens) * (1 + scales[:, :, 0]) + shifts[:, :, 0]
        attended, _ = self.attention(inputs, inputs, inputs, need_weights=False)
        tokens = tokens + gates[:, :, 0] * attended
        inputs = self.norm(tokens) * (1 + scales[:, :, 1]) + shifts[:, :, 1]
        return tokens + gates[:, :, 1] * self.mlp(inputs)


class DiT(nn.Module):
    """A diffusion transformer (Peebles and Xie 2023), in place of a text-to-image base U-Net."""

    def __init__(
        self, built_in: nn.Module, width: int = 128, depth: int = 4, heads: int = 4, patch: int = 4
    ) -> None:
        super().__init__()
        self.width, self.patch = width, patch
        self.caption = nn.Linear(len(built_in.condition.text_mean), width)
        self.condition = nn.Sequential(nn.Linear(2 * width, width), nn.SiLU())
        self.embed = nn.Linear(3 * patch**2, width)
        self.blocks = nn.ModuleList(DiTBlock(width, heads) for _ in range(depth))
        self.head = nn.Sequential(nn.LayerNorm(width), _zero_linear(width, 3 * patch**2))

    def forward(self, noisy: Tensor, log_snr: Tensor, text: Tensor, mask: Tensor) -> Tensor:
        caption = (text.float() * mask[..., None]).sum(1) / mask.sum(1, keepdim=True).clamp(min=1)
        both = torch.cat([self.caption(caption), _sinusoids(log_snr, self.width)], dim=1)
        condition = self.condition(both)[:, None]

        patches = F.pixel_unshuffle(noisy, self.patch)
        along_side = torch.arange(patches.shape[-1], device=noisy.device)
        positions = _sinusoids(torch.cartesian_prod(along_side, along_side), self.width // 2)
        tokens = self.embed(patches.flatten(2).mT) + positions.flatten(1)
        for block in self.blocks:
            tokens = block(tokens, condition)
        return F.pixel_shuffle(self.head(tokens).mT.reshape(patches.shape), self.patch)
