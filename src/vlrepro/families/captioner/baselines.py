"""Simple methods on the frozen features: a regression to sentences, and neighbours' captions."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.data.image_features import Features, pooled
from vlrepro.io.progress import in_batches
from vlrepro.metrics.captions import Cider, References
from vlrepro.metrics.matching import Regression, mean_vectors
from vlrepro.pretrained.text_encoders import SentenceEncoder

_NEIGHBOURS, _MOST_CAPTIONS = 10, 5  # of each picture


def summaries(features: Features, rows: Sequence[int], at_once: int, title: str) -> Tensor:
    parts = in_batches(rows, at_once, f"Pooling {title} images")
    return torch.cat([pooled(features.take(np.array(part))) for part in parts])


def fitted_regression(pictures: Tensor, texts: References, encoder: SentenceEncoder) -> Regression:
    """To the mean of each picture's captions."""
    kept = [each[:_MOST_CAPTIONS] for each in texts]
    encode = partial(encoder.encode_all, title="Encoding training captions")
    return Regression(pictures, mean_vectors(kept, encode))


def borrowed_captions(known: Tensor, texts: References, asked: Tensor) -> dict[str, list[str]]:
    """The nearest picture's first, and that of the ten nearest which agrees most with the rest.

    The latter is the consensus caption of Devlin et al. 2015.
    """
    known, asked = (F.normalize(each - known.mean(0)) for each in (known, asked))
    nearest = (asked @ known.T).topk(min(_NEIGHBOURS, len(known))).indices.tolist()
    cider = Cider(texts)

    def consensus(rows: Sequence[int]) -> str:
        pool = [text for row in rows for text in texts[row][:_MOST_CAPTIONS]]
        return max(pool, key=lambda text: cider(text, pool))

    return {
        "nearest": [texts[rows[0]][0] for rows in nearest],
        "consensus": [consensus(rows) for (rows,) in in_batches(nearest, 1, "Borrowing captions")],
    }
