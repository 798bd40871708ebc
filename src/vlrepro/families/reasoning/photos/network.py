"""The matcher: maps an image among the sentence vectors, and scores candidates by similarity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.config.schema import Settings
from vlrepro.engine.extending import customised
from vlrepro.families.reasoning.photos.settings import NetworkSettings
from vlrepro.nn.layers import Linear, without_autocast

LOGIT_SCALE = 8  # from a cosine similarity to a logit
OVERLAP_FEATURES = 14  # as many as `WordOverlaps.features` returns
_TOPICS = 8


@dataclass(frozen=True)
class Sizes(Settings):
    """The widths that the frozen encoders decide."""

    sentence: int
    appearance: int | None  # None for the network that sees only text


class Matcher(nn.Module):
    """Scores a candidate by its similarity to the image and the query, and their shared words."""

    sentence_mean: Tensor  # of the training answers' vectors
    feature_statistics: Tensor  # the mean and the standard deviation of the images' features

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
        # Five similarities, whether a rationale is asked for, the overlaps, and two texts' topics.
        inputs = 6 + OVERLAP_FEATURES + 2 * _TOPICS
        self.head = nn.Sequential(Linear(inputs, hidden), nn.GELU(), Linear(hidden, 1))

    def centred(self, sentences: Tensor) -> Tensor:
        """Return sentence vectors as unit vectors around the training data's mean."""
        return F.normalize(sentences - self.sentence_mean, dim=-1)

    def appearances(self, features: Tensor) -> Tensor:
        """Map images' features to unit vectors (N, D) in the space of `centred` sentences."""
        mean, deviation = self.feature_statistics
        return F.normalize(self.mapping((features.float() - mean) / deviation).float())

    def forward(self, appearances: Tensor | None, prompts: Mapping[str, Tensor]) -> Tensor:
        """Return the logits (B, choices) of prompts from `pack`."""
        candidates, query = self.centred(prompts["candidates"]), self.centred(prompts["query"])
        if appearances is None:
            image = 0 * query[:, 0]
        else:
            image = F.embedding(prompts["region"], appearances)
        is_rationale = prompts["is_rationale"].float()[:, None]
        with without_autocast(candidates):  # low precision would make ties, which are wrong
            # (B, choices, 3): to the image, to the question, and to the query's last part.
            similarities = candidates @ torch.cat([image[:, None], query], 1).mT
            # The factor of 3 brings what is made of unit vectors to a size of about 1.
            of_query = [
                3 * (query @ image[..., None])[..., 0],
                is_rationale,
                3 * self.topics(query[:, 0]),
            ]
            inputs = [
                3 * similarities,
                prompts["overlaps"],
                3 * self.topics(candidates),
                torch.cat(of_query, 1)[:, None].expand(-1, candidates.shape[1], -1),
            ]
            # An answer's similarity to the image also counts directly.
            direct = LOGIT_SCALE * similarities[..., 0] * (1 - is_rationale)
            return direct + self.head(torch.cat(inputs, 2))[..., 0]


def build_network(
    settings: NetworkSettings, sizes: Sizes, initialise: Callable[[Matcher], None] | None = None
) -> Matcher:
    """Build the network. `initialise` sets its buffers before any `network.custom` changes it."""
    network = Matcher(settings, sizes)
    if initialise:
        initialise(network)
    return customised(network, settings.custom, "appearances", "centred", "settings")
