"""Captions as trees of tokens, and several of them as one input sequence."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from vlrepro.errors import UserError

ROOT = -1  # the head of a token that has none
GENERIC, UNKNOWN, CONTINUATION = range(3)  # the labels that come before a parser's own
FIXED_LABELS = ("<generic>", "<unknown>", "comp")
Order = Literal["tree", "sequential", "parallel"]
# A tree is an (n, 3) integer array with these columns, and a row for each token.
TOKEN, LABEL, HEAD = range(3)


@dataclass(frozen=True)
class Word:
    text: str
    head: int  # another word's index, or ROOT
    label: str


def require_forest(heads: Sequence[int], place: str) -> None:
    fix = "Check the parser."
    for word, head in enumerate(heads):
        if not ROOT <= head < len(heads):
            raise UserError(f"{place}: the head of word {word + 1} is outside the caption. {fix}")
    rooted = {ROOT}
    for word in range(len(heads)):
        path: set[int] = set()
        while word not in rooted:
            if word in path:
                raise UserError(f"{place}: the parse has a cycle through word {word + 1}. {fix}")
            path.add(word)
            word = heads[word]
        rooted |= path


def token_tree(
    heads: Sequence[int], labels: Sequence[int], tokens: Sequence[Sequence[int]], most: int
) -> np.ndarray:
    """From words to their tokens. Dependents hang on their head's last token, so they see it all.

    A token whose head is cut off hangs on its nearest ancestor that is not.
    """
    ends = np.cumsum([len(ids) for ids in tokens]).tolist()
    rows = []
    for head, label, ids in zip(heads, labels, tokens, strict=True):
        rows.append([ids[0], label, ROOT if head == ROOT else ends[head] - 1])
        for token in ids[1:]:
            rows.append([token, CONTINUATION, len(rows) - 1])
    for row in rows[:most]:
        while row[HEAD] >= most:
            row[HEAD] = rows[row[HEAD]][HEAD]
    return np.array(rows[:most], dtype=np.int32)


def reordered(tree: np.ndarray, order: Order, labels: bool) -> np.ndarray:
    """The other orders are trees too: a chain, or no edges at all."""
    changed = tree.copy()
    if order != "tree":
        changed[:, HEAD] = np.arange(len(tree)) - 1 if order == "sequential" else ROOT
    if order != "tree" or not labels:
        changed[:, LABEL] = GENERIC
    return changed


def _padded(count: int, step: int) -> int:
    """CPU kernels are compiled and kept for each shape, so there must be few shapes."""
    return max(-(-count // step), 1) * step


def pack(groups: Sequence[Sequence[np.ndarray]]) -> dict[str, Tensor]:
    """One row for each group of trees, such as an image's captions, which lie end to end in it.

    A row has M masked inputs, one for each token, and V visible ones. A token without
    descendants gets no visible input, as nothing would attend to it.
    """
    sizes = [sum(map(len, group)) for group in groups]
    token, label, position = np.zeros((3, len(groups), _padded(max(sizes), 8)), dtype=np.int64)
    head = np.full(token.shape, ROOT, dtype=np.int64)
    for row, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        lengths, joined = np.array([len(tree) for tree in group]), np.concatenate(group)
        starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
        token[row, :size], label[row, :size] = joined[:, TOKEN], joined[:, LABEL]
        head[row, :size] = np.where(joined[:, HEAD] == ROOT, ROOT, joined[:, HEAD] + starts)
        position[row, :size] = np.arange(size) - starts

    rows, columns = np.nonzero(head != ROOT)
    is_head = np.zeros(token.shape, dtype=bool)
    is_head[rows, head[rows, columns]] = True
    slot = is_head.cumsum(1) - 1
    visible = np.argsort(~is_head, axis=1, kind="stable")[:, : _padded(is_head.sum(1).max(), 8)]
    ancestors = np.zeros((*token.shape, visible.shape[1]), dtype=bool)
    above = head[rows, columns]
    while len(rows):
        ancestors[rows, columns, slot[rows, above]] = True
        above = head[rows, above]
        rows, columns, above = (values[above != ROOT] for values in (rows, columns, above))
    arrays = {
        "piece": token,  # (B, M), as are the next two
        "label": label,
        "position": position,
        "real": np.flatnonzero(np.arange(token.shape[1]) < np.array(sizes)[:, None]),  # not padding
        "lengths": np.array([len(tree) for group in groups for tree in group]),
        "visible": visible,  # (B, V): the column that each visible input shows
        "ancestors": ancestors,  # (B, M, V)
    }
    return {name: torch.from_numpy(np.ascontiguousarray(array)) for name, array in arrays.items()}
