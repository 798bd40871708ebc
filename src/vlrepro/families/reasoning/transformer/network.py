"""One transformer over text and regions, which gives each candidate a logit.

Its layers are BERT's, so that it can start from BERT's weights. A region's *appearance* is the
features that a ResNet gives its crop.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.config.schema import Settings
from vlrepro.engine.extending import customised
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.families.reasoning.transformer.settings import NetworkSettings
from vlrepro.nn.layers import Linear, Recomputable, attend, without_autocast
from vlrepro.nn.resize import IMAGENET

_EPSILON = 1e-12  # BERT's
_FREQUENCIES = 8  # of the sines and cosines that encode a box


@dataclass(frozen=True)
class Sizes(Settings):
    """The sizes that the tokenizer and the image encoder decide."""

    pieces: int  # tokens in the vocabulary
    appearance: int | None  # None for the network that sees only text


class Reasoner(nn.Module):
    """Scores each candidate by the output at its sequence's first token.

    An `image_encoder` is trained along. Without one, it takes a frozen encoder's features.
    """

    def __init__(
        self, settings: NetworkSettings, sizes: Sizes, image_encoder: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.pieces = nn.Embedding(sizes.pieces, width)
        self.positions = nn.Embedding(settings.max_pieces, width)
        self.segments = nn.Embedding(2, width)
        self.regions = None
        if sizes.appearance is not None:
            self.regions = _RegionEmbedding(settings, sizes.appearance)
        self.norm = nn.LayerNorm(width, _EPSILON)
        self.dropout = nn.Dropout(settings.dropout)
        self.layers = nn.ModuleList(_Layer(settings) for _ in range(settings.layers))
        self.head = _head(settings)
        for module in self.modules():
            if isinstance(module, nn.Embedding):
                nn.init.normal_(module.weight, std=0.5)
            if isinstance(module, nn.Linear):
                nn.init.xavier_uniform_(module.weight)
                nn.init.zeros_(module.bias)
        self.image_encoder = image_encoder  # last, so that it keeps its weights

    def appearances(self, regions: Tensor) -> Tensor:
        """Return the regions' features (N, D), given those or their pixels (N, H, W, 3)."""
        if self.image_encoder is None:
            return regions
        # Kernels are chosen and kept for each shape, so N is padded to a multiple of 16.
        padded = F.pad(regions, (0, 0, 0, 0, 0, 0, 0, -len(regions) % 16))
        return self.image_encoder(padded)[: len(regions)]

    def forward(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (B, choices) of prompts from `pack`."""
        summaries = self.summaries(appearances, prompts).float()
        with without_autocast(summaries):  # low precision would make ties, which are wrong
            return self.head(summaries)[..., 0]

    def summaries(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """Return the output at each sequence's first token, (B, choices, width)."""
        hidden, is_key = self._embed(appearances, prompts)
        hidden, is_key = self.dropout(self.norm(hidden)).flatten(0, 1), is_key.flatten(0, 1)
        for number, layer in enumerate(self.layers, start=1):
            is_last = number == len(self.layers)
            hidden = layer(hidden, is_key, 1 if is_last else hidden.shape[1])
        return hidden.view(*prompts["is_choice"].shape, -1)

    def _embed(
        self, appearances: Tensor | None, prompts: Mapping[str, Tensor]
    ) -> tuple[Tensor, Tensor]:
        """Return the tokens and then the regions, (B, choices, L + R, width), and their mask."""
        tokens = prompts["piece"]
        positions = torch.arange(tokens.shape[-1], device=tokens.device)
        text = self.pieces(tokens) + self.segments(prompts["segment"])
        text = text + self.positions(positions.clamp(max=self.settings.max_pieces - 1))
        if self.regions is None or appearances is None:
            return text, prompts["is_piece"]
        # An embedding's gradient is summed in a fixed order, which that of indexing is not.
        by_slot = F.embedding(prompts["region"], appearances)
        for_text, regions = self.regions(by_slot, prompts["box"])
        first_slots = for_text.shape[1] * torch.arange(len(for_text), device=tokens.device)
        slots = prompts["grounding"] + first_slots[:, None, None]
        text = text + F.embedding(slots, for_text.flatten(0, 1))
        choices = tokens.shape[1]
        inputs = torch.cat([text, regions[:, None].expand(-1, choices, -1, -1)], dim=2)
        is_region = prompts["is_region"][:, None].expand(-1, choices, -1)
        return inputs, torch.cat([prompts["is_piece"], is_region], dim=2)


def build_network(
    settings: NetworkSettings,
    sizes: Sizes,
    image_encoder: nn.Module | None = None,
    initialise: Callable[[Reasoner], None] | None = None,
) -> Reasoner:
    """Build the network. `initialise` sets its weights before any `network.custom` changes it."""
    network = Reasoner(settings, sizes, image_encoder)
    if initialise:
        initialise(network)
    return customised(network, settings.custom, "appearances", "image_encoder", "settings")


class _RegionEmbedding(nn.Module):
    """Embeds each region by its appearance and its box."""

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

    def forward(self, appearance: Tensor, box: Tensor) -> tuple[Tensor, Tensor]:
        """Return (B, R, width) twice: what each region adds to its tokens, and its own input."""
        # Each is normalised alone, or the appearance's many weights would soon drown the box.
        what, where = (
            F.layer_norm(embedded.float(), embedded.shape[-1:])
            for embedded in (self.appearance(appearance.float()), self._embed_box(box))
        )
        features = what + where
        return self.for_text(features), self.for_regions(features) + self.segment

    def _embed_box(self, box: Tensor) -> Tensor:
        """Look up each side by its hundredth, or project sinusoids of the centre and the size."""
        if self.has_table:
            return self.box((100 * box).round().long()).flatten(-2)
        start, end = box.chunk(2, dim=-1)
        rates = 2 ** (1 + torch.arange(_FREQUENCIES, device=box.device) / 2)
        angles = torch.cat([(start + end - 1) / 2, end - start], dim=-1)[..., None] * rates
        return self.box(torch.cat([angles.sin(), angles.cos()], dim=-1).flatten(-2))


class _Layer(Recomputable):
    """BERT's layer: self-attention and an MLP, each followed by a layer norm."""

    def __init__(self, settings: NetworkSettings) -> None:
        super().__init__()
        self.heads, width = settings.heads, settings.width
        self.query, self.key, self.value, self.mix = (Linear(width, width) for _ in range(4))
        self.widen, self.narrow = Linear(width, 4 * width), Linear(4 * width, width)
        self.attention_norm, self.norm = (nn.LayerNorm(width, _EPSILON) for _ in range(2))
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, inputs: Tensor, is_key: Tensor, outputs: int) -> Tensor:
        """Map (B, L, width) to (B, outputs, width): only the first so many inputs are queries."""
        hidden = inputs[:, :outputs]
        query, key, value = (
            rearrange(each, "b n (h d) -> b h n d", h=self.heads)
            for each in (self.query(hidden), self.key(inputs), self.value(inputs))
        )
        dropout = self.dropout.p if self.training else 0.0
        attended = attend(query, key, value, is_key[:, None, None], dropout)
        hidden = hidden + self.dropout(self.mix(rearrange(attended, "b h n d -> b n (h d)")))
        hidden = self.attention_norm(hidden)
        return self.norm(hidden + self.dropout(self._mlp(hidden)))

    def _mlp(self, hidden: Tensor) -> Tensor:
        return self.narrow(F.gelu(self.widen(hidden)))


def _head(settings: NetworkSettings) -> nn.Sequential:
    dropout, width = nn.Dropout(settings.dropout), settings.width
    if settings.head_layers == 1:
        return nn.Sequential(dropout, Linear(width, 1))
    hidden = settings.head_width
    return nn.Sequential(dropout, Linear(width, hidden), nn.ReLU(), dropout, Linear(hidden, 1))


class RegionEncoder(nn.Module):
    """The ResNet that gives a region its appearance.

    No region affects another: pretrained batch statistics stay fixed, and a new ResNet has group
    norm in their place.
    """

    statistics: Tensor  # the pixels' mean and standard deviation

    def __init__(self, architecture: str, is_pretrained: bool) -> None:
        from torchvision import models  # it takes seconds, and stored features never need it

        super().__init__()
        norm = nn.BatchNorm2d if is_pretrained else partial(nn.GroupNorm, 32)
        self.resnet = models.get_model(architecture, norm_layer=norm)
        self.width: int = self.resnet.fc.in_features
        self.resnet.fc = nn.Identity()
        self.register_buffer("statistics", torch.tensor(IMAGENET), persistent=False)
        self.to(memory_format=torch.channels_last).eval()

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Load the encoder that `encode` stored."""
        config = read_config(folder)
        encoder = cls(config["architecture"], config["weights"] is not None)
        load_weights(encoder, folder)
        return encoder

    def train(self, mode: bool = True) -> Self:
        """Stay in evaluation mode, which keeps the batch statistics fixed."""
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """Encode pixels (N, H, W, 3) in uint8 to features (N, width)."""
        mean, deviation = self.statistics
        return self.resnet(((pixels / 255 - mean) / deviation).movedim(-1, 1))

    @inference()
    def frozen_features(self, pixels: np.ndarray) -> np.ndarray:
        """Encode pixels without gradients, to features in float16, as they are stored."""
        return self(torch.tensor(pixels).to(self.statistics.device)).half().cpu().numpy()
