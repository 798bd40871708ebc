"""Connectionist temporal classification (Graves et al. 2006): the loss, search and alignment.

Log-probabilities are (steps, classes), and class 0 is the blank.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from vlrepro.engine.device import send

Labels = tuple[int, ...]
_NEVER = -1e30  # with infinity, the gradient of a state that no path reaches is not a number


def steps_needed(labels: Sequence[object]) -> int:
    """Count the fewest steps that can give `labels`. Equal neighbours need a blank between them."""
    return len(labels) + sum(one == other for one, other in pairwise(labels))


def ctc_loss(
    heads: Sequence[Tensor], steps: Sequence[int], labels: Tensor, counts: Sequence[int]
) -> Tensor:
    """Sum the loss over heads and clips. Clips lie end to end, with `steps` and label `counts`.

    Only a held-out clip can be too short for its labels. It adds nothing here, and is reported.
    """
    if not labels.is_cpu:
        return recursive_ctc_loss(heads, steps, labels, counts)
    padded = (pad_sequence([*head.split(steps)]) for head in heads)
    losses = [
        F.ctc_loss(head, labels, steps, counts, reduction="sum", zero_infinity=True)  # type: ignore[arg-type]
        for head in padded
    ]
    return torch.stack(losses).sum()


def recursive_ctc_loss(
    heads: Sequence[Tensor], steps: Sequence[int], labels: Tensor, counts: Sequence[int]
) -> Tensor:
    """Compute `ctc_loss` by the forward recursion, under autograd.

    The gradient of CUDA's own loss is not deterministic, and MPS has none.
    """
    log_probs = pad_sequence([*torch.stack([*heads], 1).split(steps)])  # (T, B, heads, classes)
    padded = F.pad(pad_sequence([*labels.split(counts)], batch_first=True), (0, 1))
    # The S states are a blank, the first label, a blank, and so on.
    states = torch.stack([torch.zeros_like(padded), padded], 2).flatten(1)[:, None]  # (B, 1, S)
    emitted = log_probs.gather(3, states.expand(*log_probs.shape[:3], -1))
    skipping = (states == F.pad(states, (2, 0))[..., :-2]) * _NEVER  # only between unlike labels
    places = torch.arange(states.shape[2], device=labels.device)
    alpha = ((places > 0) * _NEVER).expand_as(emitted[0])
    alphas = []
    for step in emitted:
        behind = F.pad(alpha, (2, 0), value=_NEVER)
        alpha = alpha.logaddexp(behind[..., 1:-1]).logaddexp(behind[..., :-2] + skipping) + step
        alphas.append(alpha)
    last = torch.stack([alphas[length - 1][clip] for clip, length in enumerate(steps)])
    ends = 2 * send(torch.tensor(counts), labels.device)[:, None, None]
    losses = -last.masked_fill((places > ends) | (places < ends - 1), _NEVER).logsumexp(2)
    return losses.masked_fill(losses > -_NEVER / 2, 0).sum()


class Prior(Protocol):
    """A language model's part in a beam search."""

    def after(self, prefix: Labels) -> np.ndarray:
        """Return (classes,): what each next label adds to a score and, at 0, what ending adds."""


def beam_search(log_probs: np.ndarray, beams: int, prior: Prior | None = None) -> Labels:
    """Find the likeliest labels by prefix beam search (Hannun et al. 2014)."""
    classes = log_probs.shape[1]
    prefixes: list[Labels] = [()]
    # For each prefix, over the paths that end in a blank and those that end in its last label.
    blank, label = np.zeros(1), np.full(1, -np.inf)
    for step in log_probs.astype(np.float64):
        rows, last = np.arange(len(prefixes)), [prefix[-1] if prefix else 0 for prefix in prefixes]
        total = np.logaddexp(blank, label)
        grown = total[:, None] + step  # (prefixes, classes): each prefix with one more label
        grown[rows, last] = blank + step[last]  # a repeat needs a blank before it
        if prior:
            grown += [prior.after(prefix) for prefix in prefixes]
        blank, label = total + step[0], label + step[last]

        # A grown prefix that is in the beam already is merged into that one.
        row_of = {prefix: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if prefix and (parent := row_of.get(prefix[:-1])) is not None:
                label[row] = np.logaddexp(label[row], grown[parent, prefix[-1]])
                grown[parent, prefix[-1]] = -np.inf

        grown[:, 0] = np.logaddexp(blank, label)  # the column of the prefixes that stay
        best = np.argsort(-grown, axis=None, kind="stable")[:beams]
        rows, added = np.divmod(best[grown.flat[best] > -np.inf], classes)
        blank = np.where(added, -np.inf, blank[rows])
        label = np.where(added, grown[rows, added], label[rows])
        prefixes = [
            (*prefixes[row], new) if new else prefixes[row]
            for row, new in zip(rows.tolist(), added.tolist(), strict=True)
        ]
    endings = [prior.after(prefix)[0] if prior else 0 for prefix in prefixes]
    return prefixes[int((np.logaddexp(blank, label) + endings).argmax())]


def label_steps(log_probs: np.ndarray, labels: Labels) -> list[float]:
    """Align `labels` by Viterbi, and return the middle step of each on the likeliest path."""
    states = np.zeros(2 * len(labels) + 1, dtype=int)
    states[1::2] = labels
    may_skip = np.r_[False, False, states[2:] != states[:-2]][: len(states)]
    scores = np.where(np.arange(len(states)) < 2, log_probs[0, states], -np.inf)
    moves = []
    for step in log_probs[1:]:
        behind = np.r_[-np.inf, -np.inf, scores]
        ways = np.stack([scores, behind[1:-1], np.where(may_skip, behind[:-2], -np.inf)])
        moves.append(ways.argmax(0))
        scores = ways.max(0) + step[states]
    # A path ends on the last blank, or on the last label.
    path = [len(states) - 1 - int(scores[::-1][:2].argmax())]
    for move in reversed(moves):
        path.append(path[-1] - move[path[-1]])
    visits = np.array(path[::-1])
    return [float(np.flatnonzero(visits == 2 * n + 1).mean()) for n in range(len(labels))]
