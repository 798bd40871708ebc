"""How well images match texts: the CLIP score, and a ridge regression as a simple baseline."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

MOST_PICTURES = 6000  # to fit it to
_PENALTIES = [2.0**power for power in range(-6, 8)]


def clip_score(images: Tensor, texts: Tensor) -> float:
    """Return the mean of 100 · max(cosine, 0) over pairs of features, each (N, D)."""
    return float(100 * F.cosine_similarity(images, texts).clamp(min=0).mean())


def mean_vectors(texts: Sequence[Sequence[str]], encode: Callable[[list[str]], Tensor]) -> Tensor:
    """Return the mean vector of each image's texts, (N, D)."""
    vectors = encode([text for each in texts for text in each])
    return torch.stack([part.mean(0) for part in vectors.split([*map(len, texts)])])


class Regression:
    """A ridge regression from frozen image features to frozen text vectors."""

    def __init__(self, pictures: Tensor, texts: Tensor) -> None:
        """Fit it to (N, D) and (N, E). Generalised cross-validation chooses the penalty."""
        self._mean, self._deviation = pictures.mean(0), pictures.std(0, correction=0) + 1e-6
        self._text_mean = texts.mean(0)
        inputs, targets = self._standardised(pictures).double(), (texts - self._text_mean).double()
        values, vectors = torch.linalg.eigh(inputs.T @ inputs)
        moments = vectors.T @ (inputs.T @ targets)

        def weights(penalty: float) -> Tensor:
            return vectors @ (moments / (values + penalty)[:, None])

        def error(penalty: float) -> float:
            explained = moments.square().sum(1) * (values + 2 * penalty) / (values + penalty) ** 2
            freedom = len(inputs) - 1 - (values / (values + penalty)).sum()
            return float((targets.square().sum() - explained.sum()) / freedom**2)

        self._weights = weights(min(_PENALTIES, key=error)).float()

    def _standardised(self, pictures: Tensor) -> Tensor:
        return F.normalize((pictures - self._mean) / self._deviation)

    def pictures(self, features: Tensor) -> Tensor:
        """Return unit vectors, whose products with those of `texts` are the scores."""
        return F.normalize(self._standardised(features) @ self._weights)

    def texts(self, vectors: Tensor) -> Tensor:
        return F.normalize(vectors - self._text_mean)
