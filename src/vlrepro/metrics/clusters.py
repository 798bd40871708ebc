"""Precision and recall of distributions, over clusters of features (Sajjadi et al. 2018)."""

import warnings

import numpy as np
from scipy.cluster.vq import kmeans2
from torch import Tensor

_CLUSTERS, _CLUSTERINGS = 20, 10
_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))


def f_scores(real: Tensor, fake: Tensor) -> dict[str, float]:
    """The best F₈, which stresses recall, and F₁/₈, which stresses precision."""
    pooled = np.concatenate([real.double().numpy(), fake.double().numpy()])
    count, curves = min(_CLUSTERS, len(np.unique(pooled, axis=0))), []
    for seed in range(_CLUSTERINGS):
        with warnings.catch_warnings(action="ignore"):  # of empty clusters, which do no harm
            _, bins = kmeans2(pooled, count, minit="++", rng=np.random.default_rng(seed))
        p, q = (np.bincount(ids, minlength=count) / len(ids) for ids in np.split(bins, [len(real)]))
        curves.append(np.minimum(_SLOPES[:, None] * p, q).sum(1))
    precision = np.mean(curves, axis=0)
    recall = precision / _SLOPES

    def best(beta: float) -> float:
        below = (beta**2 * precision + recall).clip(min=1e-30)
        return float(((1 + beta**2) * precision * recall / below).max())

    return {"f_8": best(8), "f_1_8": best(1 / 8)}
