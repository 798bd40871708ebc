"""Captions as trees of tokens, and several of them as one input sequence."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, assert_never

import numpy as np
import torch
from torch import Tensor

from vlrepro.errors import UserError
from vlrepro.families.captioner.settings import DecoderSettings

ROOT = -1  # the head of a token that has none
GENERIC, UNKNOWN, CONTINUATION = range(3)  # the labels that come before a parser's own
FIXED_LABELS = ("<generic>", "<unknown>", "comp")
Order = Literal["tree", "sequential", "parallel"]
# A tree is an (n, 3) integer array with these columns, and a row for each token.
TOKEN, LABEL, HEAD = range(3)
_LENGTH_STEP = 8


@dataclass(frozen=True)
class Word:
    """A word of a dependency parse."""

    text: str
    head: int  # another word's index, or ROOT
    label: str


def require_forest(heads: Sequence[int], place: str) -> None:
    """Refuse a parse in which some word does not lead to a root."""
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
    """Turn a tree of words into a tree of their first `most` tokens.

    Dependents hang on their head's last token, so that they see all of that word. A token whose
    head is cut off hangs on its nearest ancestor that is not.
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
    """Return a tree in a decoder's order: itself, a chain if sequential, or else without edges."""
    changed = tree.copy()
    match order:
        case "tree":
            pass
        case "sequential":
            changed[:, HEAD] = np.arange(len(tree)) - 1
        case "parallel":
            changed[:, HEAD] = ROOT
        case _:
            assert_never(order)
    if order != "tree" or not labels:
        changed[:, LABEL] = GENERIC
    return changed


def chain_of(tokens: Sequence[int]) -> np.ndarray:
    """Return the tree of these tokens in sequential order."""
    tree = np.zeros((len(tokens), 3), dtype=np.int32)
    tree[:, TOKEN] = tokens
    return reordered(tree, "sequential", labels=False)


class DistinctTrees:
    """Collects trees in a decoder's order, each once, so that equal captions tie exactly."""

    def __init__(self, settings: DecoderSettings) -> None:
        self.trees: list[np.ndarray] = []
        self._settings = settings
        self._numbers: dict[bytes, int] = {}

    def add(self, tree: np.ndarray) -> int:
        """Add a tree unless it is known, and return its place in `trees`."""
        tree = reordered(tree, self._settings.scoring_order, self._settings.labels)
        number = self._numbers.setdefault(tree.tobytes(), len(self.trees))
        if number == len(self.trees):
            self.trees.append(tree)
        return number


def _padded(count: int) -> int:
    """Round a length up, since CPU kernels are compiled and kept for each shape."""
    return max(math.ceil(count / _LENGTH_STEP), 1) * _LENGTH_STEP


def pack(groups: Sequence[Sequence[np.ndarray]]) -> dict[str, Tensor]:
    """Pack each group of trees, such as an image's captions, end to end into a row of a batch.

    A row has M masked inputs, one for each token, and V visible ones. A token without
    descendants gets no visible input, as nothing would attend to it.
    """
    sizes = [sum(map(len, group)) for group in groups]
    token, label, position = np.zeros((3, len(groups), _padded(max(sizes))), dtype=np.int64)
    head = np.full(token.shape, ROOT, dtype=np.int64)
    for row, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        lengths, joined = np.array([len(tree) for tree in group]), np.concatenate(group)
        starts = np.repeat(np.cumsum(lengths) - lengths, lengths)
        token[row, :size], label[row, :size] = joined[:, TOKEN], joined[:, LABEL]
        head[row, :size] = np.where(joined[:, HEAD] == ROOT, ROOT, joined[:, HEAD] + starts)
        position[row, :size] = np.arange(size) - starts

    visible, ancestors = _visible_ancestors(head)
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


def _visible_ancestors(head: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each token's head (B, M), return `pack`'s arrays `visible` and `ancestors`."""
    rows, columns = np.nonzero(head != ROOT)
    above = head[rows, columns]
    is_head = np.zeros(head.shape, dtype=bool)
    is_head[rows, above] = True
    visible = np.argsort(~is_head, axis=1, kind="stable")[:, : _padded(is_head.sum(1).max())]
    slot = is_head.cumsum(1) - 1  # of each head, among the visible inputs
    ancestors = np.zeros((*head.shape, visible.shape[1]), dtype=bool)
    while len(rows):  # all tokens climb their trees together, a level at a time
        ancestors[rows, columns, slot[rows, above]] = True
        above = head[rows, above]
        climbing = above != ROOT
        rows, columns, above = rows[climbing], columns[climbing], above[climbing]
    return visible, ancestors
