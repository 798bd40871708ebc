"""Reads label sequences out of CTC's (steps, classes) log-probabilities. Class 0 is the blank."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Protocol

import numpy as np

Labels = tuple[int, ...]


class Prior(Protocol):
    def after(self, prefix: Labels) -> np.ndarray:
        """(classes,): what each next label adds to a score and, at 0, what ending there adds."""


def steps_needed(labels: Sequence[object]) -> int:
    """Equal neighbours need a blank between them."""
    return len(labels) + sum(one == other for one, other in pairwise(labels))


def beam_search(log_shares: np.ndarray, beam: int, prior: Prior | None = None) -> Labels:
    """Prefix beam search (Hannun et al. 2014). Repeats that a blank parts are kept."""
    classes = log_shares.shape[1]
    prefixes: list[Labels] = [()]
    # For each prefix, over the paths that end in a blank and those that end in its last label.
    blank, label = np.zeros(1), np.full(1, -np.inf)
    for step in log_shares.astype(np.float64):
        rows, last = np.arange(len(prefixes)), [prefix[-1] if prefix else 0 for prefix in prefixes]
        total = np.logaddexp(blank, label)
        grown = total[:, None] + step
        grown[rows, last] = blank + step[last]
        if prior:
            grown += [prior.after(prefix) for prefix in prefixes]
        blank, label = total + step[0], label + step[last]
        row_of = {prefix: row for row, prefix in enumerate(prefixes)}
        for row, prefix in enumerate(prefixes):
            if prefix and (parent := row_of.get(prefix[:-1])) is not None:
                label[row] = np.logaddexp(label[row], grown[parent, prefix[-1]])
                grown[parent, prefix[-1]] = -np.inf
        grown[:, 0] = np.logaddexp(blank, label)  # the column of the prefixes that stay
        best = np.argsort(-grown, axis=None, kind="stable")[:beam]
        rows, added = np.divmod(best[grown.flat[best] > -np.inf], classes)
        blank = np.where(added, -np.inf, blank[rows])
        label = np.where(added, grown[rows, added], label[rows])
        prefixes = [
            (*prefixes[row], new) if new else prefixes[row]
            for row, new in zip(rows.tolist(), added.tolist(), strict=True)
        ]
    endings = [prior.after(prefix)[0] if prior else 0 for prefix in prefixes]
    return prefixes[int((np.logaddexp(blank, label) + endings).argmax())]


def label_steps(log_shares: np.ndarray, labels: Labels) -> list[float]:
    """The middle step of each label on the likeliest path that gives `labels`."""
    states = np.zeros(2 * len(labels) + 1, dtype=int)
    states[1::2] = labels
    may_skip = np.r_[False, False, states[2:] != states[:-2]][: len(states)]
    scores, moves = np.where(np.arange(len(states)) < 2, log_shares[0, states], -np.inf), []
    for step in log_shares[1:]:
        behind = np.r_[-np.inf, -np.inf, scores]
        ways = np.stack([scores, behind[1:-1], np.where(may_skip, behind[:-2], -np.inf)])
        moves.append(ways.argmax(0))
        scores = ways.max(0) + step[states]
    path = [len(states) - 1 - int(scores[::-1][:2].argmax())]
    for move in reversed(moves):
        path.append(path[-1] - move[path[-1]])
    visits = np.array(path[::-1])
    return [float(np.flatnonzero(visits == 2 * n + 1).mean()) for n in range(len(labels))]
