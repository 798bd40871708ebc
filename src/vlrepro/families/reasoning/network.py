"""One transformer over text and regions, which gives each candidate a logit.

Its layers are BERT's, so that it can start from BERT's weights.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.config.schema import Settings
from vlrepro.engine.extending import customised
from vlrepro.families.reasoning.settings import NetworkSettings
from vlrepro.nn.layers import Linear, Recomputable, attend, without_autocast

_EPSILON = 1e-12  # BERT's
_FREQUENCIES = 8


@dataclass(frozen=True)
class Sizes(Settings):
    """What the data and the other parts decide."""

    pieces: int  # tokens in the vocabulary
    appearance: int | None  # None for the network that sees only text


class _Layer(Recomputable):
    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.heads, width = settings.heads, settings.width
        self.query, self.key, self.value, self.mix = (Linear(width, width) for _ in range(4))
        self.widen, self.narrow = Linear(width, 4 * width), Linear(4 * width, width)
        self.attention_norm, self.norm = (nn.LayerNorm(width, _EPSILON) for _ in range(2))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, inputs: Tensor, is_key: Tensor, wanted: int) -> Tensor:
        """The first `wanted` inputs get an output."""
        hidden = inputs[:, :wanted]
        query, key, value = (
            rearrange(each, "b n (h d) -> b h n d", h=self.heads)
            for each in (self.query(hidden), self.key(inputs), self.value(inputs))
        )
        mixed = attend(query, key, value, is_key[:, None, None], self.dropout.p * self.training)
        hidden = hidden + self.dropout(self.mix(rearrange(mixed, "b h n d -> b n (h d)")))
        hidden = self.attention_norm(hidden)
        return self.norm(hidden + self.dropout(self.narrow(F.gelu(self.widen(hidden)))))


class _Regions(nn.Module):
    def __init__(self, settings: NetworkSettings, appearance: int) -> None:
        super().__init__()
        width, self.has_table = settings.width, settings.boxes == "table"
        self.appearance = nn.Sequential(
            nn.LayerNorm(appearance, elementwise_affine=False), Linear(appearance, width)
        )
        self.box = (
            nn.Embedding(101, width // 4) if self.has_table else Linear(8 * _FREQUENCIES, width)
        )
        self.for_text, self.for_regions = nn.LayerNorm(width), nn.LayerNorm(width)
        self.segment = nn.Parameter(torch.zeros(width))

    def _box(self, box: Tensor) -> Tensor:
        if self.has_table:
            return self.box((100 * box).round().long()).flatten(-2)
        start, end = box.chunk(2, dim=-1)
        rates = 2 ** (1 + torch.arange(_FREQUENCIES, device=box.device) / 2)
        angles = torch.cat([(start + end - 1) / 2, end - start], dim=-1)[..., None] * rates
        return self.box(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2))

    def forward(self, appearance: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
        """(B, R, width) twice: what a word that names each region adds, and its own input."""
        # Each is normalised alone, or the appearance's many weights would soon drown the box.
        looks, place = (
            F.layer_norm(projected.float(), projected.shape[-1:])
            for projected in (self.appearance(appearance.float()), self._box(box))
        )
        features = looks + place
        return self.for_text(features), self.for_regions(features) + self.segment


def _head(settings: NetworkSettings) -> nn.Sequential:
    dropout, width = nn.Dropout(settings.dropout), settings.width
    if settings.head_layers == 1:
        return nn.Sequential(dropout, Linear(width, 1))
    hidden = settings.head_width
    return nn.Sequential(dropout, Linear(width, hidden), nn.ReLU(), dropout, Linear(hidden, 1))


class Reasoner(nn.Module):
    def __init__(
        self, settings: NetworkSettings, sizes: Sizes, image_encoder: nn.Module | None = None
    ) -> None:
        """An `image_encoder` is trained along. Without one, appearances are its features."""
        super().__init__()
        self.settings, width = settings, settings.width
        self.pieces = nn.Embedding(sizes.pieces, width)
        self.positions = nn.Embedding(settings.max_pieces, width)
        self.segments = nn.Embedding(2, width)
        self.regions = None if sizes.appearance is None else _Regions(settings, sizes.appearance)
        self.norm, self.dropout = nn.LayerNorm(width, _EPSILON), nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(_Layer(settings) for _ in range(settings.layers))
        self.head = _head(settings)
        for layer in self.modules():
            if isinstance(layer, nn.Embedding):
                nn.init.normal_(layer.weight, std=0.5)
            if isinstance(layer, nn.Linear):
                nn.init.xavier_uniform_(layer.weight)
                nn.init.zeros_(layer.bias)
        self.image_encoder = image_encoder

    def appearances(self, given: Tensor) -> Tensor:
        """(N, features), from the regions' pixels or their stored features."""
        if self.image_encoder is None:
            return given
        # Kernels are chosen and kept for each shape, so there must be few shapes.
        return self.image_encoder(F.pad(given, (0,) * 7 + (-len(given) % 16,)))[: len(given)]

    def summaries(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """(B, choices, width): the output at each sequence's first token."""
        tokens, is_key = prompts["piece"], prompts["is_piece"]
        places = torch.arange(tokens.shape[-1], device=tokens.device)
        inputs = self.pieces(tokens) + self.segments(prompts["segment"])
        inputs = inputs + self.positions(places.clamp(max=self.settings.max_pieces - 1))
        if self.regions is not None and appearances is not None:
            # An embedding's gradient is summed in a fixed order, which that of indexing is not.
            looks = F.embedding(prompts["region"], appearances)
            named, regions = self.regions(looks, prompts["box"])
            starts = named.shape[1] * torch.arange(len(named), device=tokens.device)
            slots = prompts["grounding"] + starts[:, None, None]
            inputs = inputs + F.embedding(slots, named.flatten(0, 1))
            choices = tokens.shape[1]
            inputs = torch.cat([inputs, regions[:, None].expand(-1, choices, -1, -1)], dim=2)
            is_key = torch.cat([is_key, prompts["is_region"][:, None].expand(-1, choices, -1)], 2)
        inputs, is_key = self.dropout(self.norm(inputs)).flatten(0, 1), is_key.flatten(0, 1)
        for number, layer in enumerate(self.layers, start=1):
            inputs = layer(inputs, is_key, 1 if number == len(self.layers) else inputs.shape[1])
        return inputs.view(*tokens.shape[:2], -1)

    def forward(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """(B, choices) in float32, since a tie is wrong. `pack` makes the second argument."""
        summaries = self.summaries(appearances, prompts).float()
        with without_autocast(summaries):
            return self.head(summaries)[..., 0]


def as_customised(model: Reasoner) -> Reasoner:
    return customised(model, model.settings.custom, "appearances", "image_encoder", "settings")
