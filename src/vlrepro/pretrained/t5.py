"""T5's encoder (Raffel et al. 2020), frozen, on the weights as transformers names them.

Importing transformers takes longer than all the rest of sampling an image. The operations come in
its order, so that the results are the same to the last bit.
"""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.nn.layers import product


def _gelu(x: Tensor) -> Tensor:
    """Compute GELU as transformers does. `F.gelu` rounds differently."""
    return 0.5 * x * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh())


_ACTIVATIONS: dict[str, Any] = {"relu": F.relu, "gelu_new": _gelu}


class T5Encoder(nn.Module):
    """Holds the weights as frozen parameters, under the names that they are stored with."""

    def __init__(self, config: Mapping[str, Any], weights: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.config = config
        self.weights = {name: nn.Parameter(w, requires_grad=False) for name, w in weights.items()}
        for name, weight in self.weights.items():
            *path, last = name.split(".")
            holder: nn.Module = self
            for part in path:
                if not hasattr(holder, part):
                    holder.add_module(part, nn.Module())
                holder = holder.get_submodule(part)
            holder.register_parameter(last, weight)
        self.eval()

    def forward(self, tokens: Tensor) -> Tensor:
        """Encode one text's tokens (L,) as vectors (L, D)."""
        x, bias = self.weights["shared.weight"][tokens], self._position_bias(len(tokens))
        for block in range(self.config["num_layers"]):
            first, second = (f"encoder.block.{block}.layer.{n}" for n in range(2))
            x = x + self._attend(
                self._norm(x, f"{first}.layer_norm"), bias, f"{first}.SelfAttention"
            )
            x = x + self._mlp(self._norm(x, f"{second}.layer_norm"), f"{second}.DenseReluDense")
        return self._norm(x, "encoder.final_layer_norm")

    def _linear(self, x: Tensor, name: str) -> Tensor:
        return product(x, self.weights[f"{name}.weight"])

    def _norm(self, x: Tensor, name: str) -> Tensor:
        scale = (x.square().mean(-1, keepdim=True) + self.config["layer_norm_epsilon"]).rsqrt()
        return self.weights[f"{name}.weight"] * (x * scale)

    def _attend(self, x: Tensor, bias: Tensor, name: str) -> Tensor:
        shape = 1, len(x), -1, self.config["d_kv"]
        q, k, v = (self._linear(x, f"{name}.{part}").view(shape).transpose(1, 2) for part in "qkv")
        heads = F.scaled_dot_product_attention(q, k, v, bias, scale=1)
        return self._linear(heads.transpose(1, 2).reshape(len(x), -1), f"{name}.o")

    def _mlp(self, x: Tensor, name: str) -> Tensor:
        activate = _ACTIVATIONS[self.config["dense_act_fn"]]
        if self.config["is_gated_act"]:
            hidden = activate(self._linear(x, f"{name}.wi_0")) * self._linear(x, f"{name}.wi_1")
        else:
            hidden = activate(self._linear(x, f"{name}.wi"))
        return self._linear(hidden, f"{name}.wo")

    def _position_bias(self, length: int) -> Tensor:
        """Return the bias (1, heads, L, L). Near offsets have a bucket each; far ones share."""
        table = self.weights["encoder.block.0.layer.0.SelfAttention.relative_attention_bias.weight"]
        side, near = len(table) // 2, len(table) // 4
        positions = torch.arange(length, device=table.device)
        offsets = positions - positions[:, None]
        apart, furthest = offsets.abs(), self.config["relative_attention_max_distance"]
        beyond = (apart.clamp(min=near) / near).log() / math.log(furthest / near) * (side - near)
        buckets = (apart.clamp(max=near) + beyond.long()).clamp(max=side - 1) + side * (offsets > 0)
        return table[buckets].permute(2, 0, 1)[None].contiguous()
