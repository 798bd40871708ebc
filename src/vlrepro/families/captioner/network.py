"""The mapping network and the decoder. `trees.pack` describes the text that they take."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.config.schema import Settings
from vlrepro.engine.extending import customised
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.nn.layers import Linear, Recomputable, WideLinear, attend


@dataclass(frozen=True)
class Sizes(Settings):
    """The sizes that the tokenizer, the parser and the image encoder decide."""

    pieces: int  # tokens in the vocabulary
    labels: int
    positions: int
    image_tokens: int
    image_width: int


class _Attention(nn.Module):
    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        self.heads, self.dropout = settings.heads, settings.dropout
        width = settings.width
        self.query, self.key_value = Linear(width, width), Linear(width, 2 * width)
        self.out = Linear(width, width)

    def forward(self, inputs: Tensor, context: Tensor, allowed: Tensor | None = None) -> Tensor:
        query = rearrange(self.query(inputs), "b n (h d) -> b h n d", h=self.heads)
        both = rearrange(self.key_value(context), "b n (k h d) -> k b h n d", k=2, h=self.heads)
        key, value = both.unbind()
        dropout = self.dropout if self.training else 0.0
        mixed = attend(query, key, value, allowed, dropout)
        return self.out(rearrange(mixed, "b h n d -> b n (h d)"))


class _Block(Recomputable):
    """A pre-norm block of self-attention, cross-attention to the image, and an MLP."""

    def __init__(self, settings: DecoderSettings) -> None:
        super().__init__()
        width = settings.width
        self.text_norm, self.to_text = nn.LayerNorm(width), _Attention(settings)
        self.image_norm, self.to_image = nn.LayerNorm(width), _Attention(settings)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), Linear(width, 4 * width), nn.GELU(), Linear(4 * width, width)
        )
        self.dropout = nn.Dropout(settings.dropout)

    def forward(self, text: Tensor, image: Tensor, allowed: Tensor) -> Tensor:
        """Return outputs for the first N inputs, given the mask `allowed` (B, 1, N, M + V)."""
        normed, kept = self.text_norm(text), allowed.shape[2]
        text = text[:, :kept] + self.dropout(self.to_text(normed[:, :kept], normed, allowed))
        text = text + self.dropout(self.to_image(self.image_norm(text), image))
        return text + self.dropout(self.feed_forward(text))


def _attention_mask(ancestors: Tensor, visible: Tensor) -> Tensor:
    """Let each input attend to itself and to its ancestors' visible inputs: (B, 1, M+V, M+V)."""
    of_visible = ancestors.take_along_dim(visible[..., None], dim=1)
    allowed = F.pad(torch.cat([ancestors, of_visible], dim=1), (ancestors.shape[1], 0))
    return (allowed | torch.eye(allowed.shape[1], dtype=torch.bool, device=allowed.device))[:, None]


def _in_few_shapes(layer: nn.Module, rows: Tensor) -> Tensor:
    """Apply `layer` to padded rows, since CPU kernels are compiled and kept for each shape."""
    return layer(F.pad(rows, (0, 0, 0, -len(rows) % 128)))[: len(rows)]


class Decoder(nn.Module):
    """Predicts each token of a caption from the image and from the token's ancestors.

    A token has a masked input, with only its label and position, whose output predicts it. If it
    has descendants, it also has a visible input, which shows them the token itself.
    """

    blank: Tensor  # the features that stand for no image: the training images' mean

    def __init__(self, settings: DecoderSettings, sizes: Sizes) -> None:
        super().__init__()
        self.settings, self.sizes = settings, sizes
        width = settings.width
        self.register_buffer("blank", torch.zeros(2, sizes.image_tokens, sizes.image_width))
        self.mapping = nn.Sequential(
            # A gain and a bias here would be absorbed by the linear layer.
            nn.LayerNorm(sizes.image_width, elementwise_affine=False),
            Linear(sizes.image_width, width),
            nn.LayerNorm(width),
        )
        self.pieces = WideLinear(width, sizes.pieces, bias=False)  # embeds tokens too
        self.labels = nn.Embedding(sizes.labels, width)
        self.masked_positions = nn.Embedding(sizes.positions, width)
        self.visible_positions = nn.Embedding(sizes.positions, width)
        self.dropout = nn.Dropout(settings.dropout)
        self.blocks = nn.ModuleList(_Block(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width)
        for layer in self.modules():
            if isinstance(layer, nn.Linear | nn.Embedding):
                nn.init.normal_(layer.weight, std=0.02)
            if isinstance(layer, nn.Linear) and layer.bias is not None:
                nn.init.zeros_(layer.bias)
        if settings.writes:
            self.ending = nn.Sequential(Linear(2 * width, 64), nn.GELU(), Linear(64, 1))

    def states(self, features: Tensor, text: Mapping[str, Tensor]) -> Tensor:
        """Return the states (N, width) of the N real tokens, given image features (B, 2, P, D)."""
        image = self.mapping(features[:, -self.settings.encoder_layers :].flatten(1, 2).float())
        shown, shown_at = (text[name].gather(1, text["visible"]) for name in ("piece", "position"))
        masked = self.labels(text["label"]) + self.masked_positions(text["position"])
        visible = F.embedding(shown, self.pieces.weight) + self.visible_positions(shown_at)
        inputs = self.dropout(torch.cat([masked, visible], dim=1))
        allowed = _attention_mask(text["ancestors"], text["visible"])
        for block in self.blocks[:-1]:
            inputs = block(inputs, image, allowed)
        outputs = self.blocks[-1](inputs, image, allowed[:, :, : masked.shape[1]])
        return self.norm(outputs.flatten(0, 1)[text["real"]])

    def token_logits(self, states: Tensor) -> Tensor:
        return _in_few_shapes(self.pieces, states)

    def end_logits(self, states: Tensor, tokens: Tensor) -> Tensor:
        """Return the logits (N,) that a caption ends with each of these tokens.

        This is a head of its own, since a token for the end would alter all scores.
        """
        embedded = F.layer_norm(F.embedding(tokens, self.pieces.weight), states.shape[1:])
        return _in_few_shapes(self.ending, torch.cat([states, embedded], 1))[:, 0].float()

    def forward(self, features: Tensor, text: Mapping[str, Tensor]) -> Tensor:
        """Return each token's log-probability (N,) given its ancestors and the image, in float32.

        With `is_last` in the text, that of its ending the caption or not is added.
        """
        states, tokens = self.states(features, text), text["piece"].flatten()[text["real"]]
        log_probs = self.token_logits(states).float().log_softmax(-1)
        found = log_probs.gather(1, tokens[:, None])[:, 0]
        if "is_last" not in text:
            return found
        ends = self.end_logits(states, tokens)
        return found + F.logsigmoid(torch.where(text["is_last"], ends, -ends))


def build_decoder(settings: DecoderSettings, sizes: Sizes) -> Decoder:
    """Build the network, with any changes that the user's `decoder.custom` makes."""
    return customised(Decoder(settings, sizes), settings.custom, "blank", "settings", "sizes")
