"""Caption match: does a picture suit its own caption better than another?

Unlike prompt match, it asks for no one particular picture, so it works on photographs.
"""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.families.text_to_image.baselines import holders, words


class CaptionReader:
    """A ridge regression from real pictures' features to the words of their captions.

    It knows nothing of the text encoder, whose vectors the U-Nets were trained on.
    """

    def __init__(self, features: Tensor, captions: Sequence[Sequence[str]]) -> None:
        """`features` are (N, D), and each picture has one or more `captions`."""
        rows_of = holders(map(" ".join, captions), words)
        known = {word: rows for word, rows in rows_of.items() if len(rows) > 1}
        self._columns = {word: column for column, word in enumerate(known)}
        self._rarity = torch.tensor([math.log(len(captions) / len(r)) for r in known.values()])
        targets = torch.stack([self._vectors(own).mean(0) for own in captions])
        self._mean_features, self._mean_words = features.double().mean(0), targets.mean(0)
        centred = features - self._mean_features
        gram = centred.T @ centred
        # The mean eigenvalue as the penalty suits features of any scale.
        gram.diagonal().add_(gram.diagonal().mean().clamp(min=1e-12))
        self._weights = torch.linalg.solve(gram, centred.T @ (targets - self._mean_words))

    def knows_a_word(self, caption: str) -> bool:
        return not self._columns.keys().isdisjoint(words(caption))

    def _vectors(self, captions: Sequence[str]) -> Tensor:
        present = torch.zeros(len(captions), len(self._columns), dtype=torch.float64)
        for row, caption in zip(present, captions, strict=True):
            row[[self._columns[word] for word in words(caption) if word in self._columns]] = 1
        return F.normalize(present * self._rarity)

    def match(self, features: Tensor, captions: Sequence[str]) -> float:
        """The share of pairs of a picture and another caption that its own wins. A tie is half."""
        numbers = {caption: number for number, caption in enumerate(dict.fromkeys(captions))}
        read = (features - self._mean_features) @ self._weights
        fits = read @ F.normalize(self._vectors([*numbers]) - self._mean_words).T
        own = fits.gather(1, torch.tensor([[numbers[caption]] for caption in captions]))
        return float(1 + (own - fits).sign().sum(1).mean() / (len(numbers) - 1)) / 2
