"""How alike two sets of feature vectors, each (N, D), are: FID, KID, precision and recall."""

import warnings
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_NEIGHBOUR = 3
FEWEST_SAMPLES = _NEIGHBOUR + 1
_CHUNK = 1024
_CLUSTERS, _CLUSTERINGS = 20, 10
_SLOPES = np.tan(np.linspace(1e-10, np.pi / 2 - 1e-10, 1001))


def frechet_distance(real: Tensor, fake: Tensor) -> float:
    """Return the distance between Gaussians fitted to each set. Small sets bias it upwards."""
    real, fake = real.double(), fake.double()
    # With covariances AᵀA and BᵀB, the trace of the root of their product is the nuclear norm of
    # ABᵀ. That stays exact when there are fewer samples than features, unlike a matrix root.
    first, second = (
        torch.linalg.qr((features - features.mean(0)) / (len(features) - 1) ** 0.5, mode="r").R
        for features in (real, fake)
    )
    shared = torch.linalg.svdvals(first @ second.T).sum()
    between_means = (real.mean(0) - fake.mean(0)).square().sum()
    return max(
        0.0, float(between_means + first.square().sum() + second.square().sum() - 2 * shared)
    )


class Interval(NamedTuple):
    value: float
    low: float
    high: float


def _kernel_sums(rows: Tensor, columns: Tensor) -> Tensor:
    """Sum the cubic kernel over all columns, for each row."""
    width = rows.shape[1]
    return torch.cat([((part @ columns.T / width + 1) ** 3).sum(1) for part in rows.split(_CHUNK)])


def _kernel_means_within(features: Tensor) -> Tensor:
    with_itself = (features.square().sum(1) / features.shape[1] + 1) ** 3
    return (_kernel_sums(features, features) - with_itself) / (len(features) - 1)


def kernel_distance(real: Tensor, fake: Tensor) -> Interval:
    """Return the unbiased KID (Bińkowski et al. 2018), with a 95% interval from the jackknife.

    The usual spread over random subsets shrinks to nothing as the subsets approach the whole set.
    """
    real, fake = real.double(), fake.double()
    value = variance = 0.0
    for samples, other in ((real, fake), (fake, real)):
        count = len(samples)
        within, across = _kernel_means_within(samples), _kernel_sums(samples, other) / len(other)
        value += float(within.mean() - across.mean())
        # Up to a constant, the estimate with each sample of this set left out in turn.
        left_out = 2 * across / (count - 1) - 2 * within / (count - 2)
        variance += (count - 1) * float(left_out.var(correction=0))
    margin = 1.96 * variance**0.5
    return Interval(value, value - margin, value + margin)


def _coverage(points: Tensor, support: Tensor) -> float:
    radii = torch.cat(
        [
            torch.cdist(part, support).kthvalue(_NEIGHBOUR + 1).values
            for part in support.split(_CHUNK)
        ]
    )
    inside = [(torch.cdist(part, support) <= radii).any(1) for part in points.split(_CHUNK)]
    return float(torch.cat(inside).double().mean())


def precision_recall(real: Tensor, fake: Tensor) -> tuple[float, float]:
    """Return each set's share within the other's third neighbours (Kynkäänniemi et al. 2019)."""
    real, fake = real.double(), fake.double()
    return _coverage(fake, real), _coverage(real, fake)


def compare(real: Tensor, fake: Tensor) -> dict[str, float]:
    """Return the Fréchet distance, KID with its interval, precision and recall, by name."""
    kid = kernel_distance(real, fake)
    precision, recall = precision_recall(real, fake)
    return {
        "frechet_distance": frechet_distance(real, fake),
        "kid": kid.value,
        "kid_low": kid.low,
        "kid_high": kid.high,
        "precision": precision,
        "recall": recall,
    }


def f_scores(real: Tensor, fake: Tensor) -> dict[str, float]:
    """Return the best F₈, which stresses recall, and F₁/₈, which stresses precision.

    Both are of the distributions over clusters of features (Sajjadi et al. 2018).
    """
    from scipy.cluster.vq import kmeans2  # slow to import, and few stages need it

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
