"""What sets an attribute's images apart from the most similar images without it.

The mean code of "dark skin tone" is mostly that of "a person", and an edit towards it would turn
any image into one. Beside people of other skin tones, only the tone is left.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from vlrepro.engine.randomness import permutation

_MOST_HOLDERS, _MOST_OTHERS = 1024, 4096  # compared, for each attribute
_NEAREST = 4  # and all that tie with the last of them


def matched_means(
    codes: Tensor, attributes: Sequence[Sequence[int]]
) -> Iterator[tuple[Tensor, Tensor]]:
    """For each attribute's images, their mean code and their matches'. Some image must lack it."""
    if not attributes:
        return
    images = np.concatenate(attributes)
    numbers = np.repeat(range(len(attributes)), [len(members) for members in attributes])
    ones, shape = np.ones(len(images), np.float32), (len(codes), len(attributes))
    table = sparse.csr_array((ones, (images, numbers)), shape)
    counts, order = table.sum(1), permutation(len(codes), "contrasts")
    for members in attributes:
        has = np.isin(order, members)
        holders, others = order[has][:_MOST_HOLDERS], order[~has][:_MOST_OTHERS]
        shared = table[holders] @ table[others].T.toarray(order="C")
        overlap = torch.from_numpy(shared / (counts[holders, None] + counts[others] - shared))
        is_match = overlap >= overlap.topk(min(_NEAREST, len(others))).values[:, -1:]
        weights = (is_match / is_match.sum(1, keepdim=True)).mean(0)
        yield codes[holders].float().mean(0), weights @ codes[others].float()
