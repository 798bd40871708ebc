"""Maps a picture among the sentences, and scores each candidate by what it is near to."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.config.schema import Settings
from vlrepro.engine.extending import customised
from vlrepro.families.reasoning.photos.overlaps import FEATURES
from vlrepro.families.reasoning.photos.settings import NetworkSettings
from vlrepro.nn.layers import Linear, without_autocast

SHARPNESS = 8  # from a cosine to a logit
_TOPICS = 8


@dataclass(frozen=True)
class Sizes(Settings):
    sentence: int
    appearance: int | None  # None for the network that sees only text


class Matcher(nn.Module):
    sentence_mean: Tensor  # of the training data's, like the next
    feature_statistics: Tensor  # the mean and the deviation

    def __init__(self, settings: NetworkSettings, sizes: Sizes) -> None:
        super().__init__()
        self.settings, width, hidden = settings, settings.width, settings.head_width
        self.register_buffer("sentence_mean", torch.zeros(sizes.sentence))
        if sizes.appearance:
            self.register_buffer("feature_statistics", torch.ones(2, sizes.appearance))
            self.mapping = nn.Sequential(
                nn.Dropout(settings.feature_dropout),
                Linear(sizes.appearance, width),
                nn.GELU(),
                nn.Dropout(settings.dropout),
                Linear(width, sizes.sentence),
            )
        # Few numbers of what a text says, enough to tell "yes" from "no" but not to memorise it.
        self.topics = nn.Sequential(nn.Dropout(settings.dropout), Linear(sizes.sentence, _TOPICS))
        self.head = nn.Sequential(
            Linear(6 + FEATURES + 2 * _TOPICS, hidden), nn.GELU(), Linear(hidden, 1)
        )

    def centred(self, sentences: Tensor) -> Tensor:
        return F.normalize(sentences - self.sentence_mean, dim=-1)

    def appearances(self, features: Tensor) -> Tensor:
        """(N, sentence width) unit vectors."""
        mean, deviation = self.feature_statistics
        return F.normalize(self.mapping((features.float() - mean) / deviation).float())

    def forward(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """(B, choices) in float32, since a tie is wrong."""
        candidates, query = self.centred(prompts["candidates"]), self.centred(prompts["query"])
        seen = (
            0 * query[:, 0] if appearances is None else F.embedding(prompts["region"], appearances)
        )
        is_rationale = prompts["is_rationale"].float()[:, None]
        with without_autocast(candidates):
            nearness = candidates @ torch.cat([seen[:, None], query], 1).mT  # (B, choices, 3)
            shared = [
                3 * (query @ seen[..., None])[..., 0],
                is_rationale,
                3 * self.topics(query[:, 0]),
            ]
            inputs = [
                3 * nearness,
                prompts["overlaps"],
                3 * self.topics(candidates),
                torch.cat(shared, 1)[:, None].expand(-1, candidates.shape[1], -1),
            ]
            shown = SHARPNESS * nearness[..., 0] * (1 - is_rationale)
            return shown + self.head(torch.cat(inputs, 2))[..., 0]


def as_customised(model: Matcher) -> Matcher:
    return customised(model, model.settings.custom, "appearances", "centred", "settings")
