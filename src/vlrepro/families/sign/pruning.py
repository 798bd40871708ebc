"""Which row of a pretrained embedding is each token's, also where the embedding was pruned."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlrepro.engine.distributed import announce
from vlrepro.errors import UserError, some_of
from vlrepro.io.pickles import read_pickle

_MAPS = ("map_ids.pkl", "old2new_vocab.pkl")  # in MSKA's German folder, and in its Chinese one


def _read_map(path: Path, size: int, marks: Iterable[int]) -> dict[int, int]:
    rows = read_pickle(path)
    if not isinstance(rows, dict) or not all(
        isinstance(number, Integral) for number in (*rows, *rows.values())
    ):
        fault = "is not a dict from the numbers of tokens to those of rows"
    elif beyond := [row for row in rows.values() if not 0 <= row < size]:
        fault = f"names row {beyond[0]}, but the model's embedding has {size} rows"
    elif lacking := [number for number in marks if number not in rows]:
        fault = f"has no row for token {lacking[0]}, which starts, ends or pads a text"
    else:
        return {int(number): int(row) for number, row in rows.items()}
    raise UserError(f"{path} {fault}. Replace it with the one that was made with these weights.")


def find_rows(
    folder: Path, tokenizer: Any, size: int, used: Collection[int], marks: Iterable[int], key: str
) -> Mapping[int, int]:
    """For an embedding of `size` rows. Only a pruned one can lack some of the `used` tokens."""
    # Some published models have no row for a special token that is of no use here, as <mask>.
    ordinary = {*tokenizer.get_vocab().values()} - {*tokenizer.all_special_ids}
    if (last := max({*ordinary, *used})) < size:
        return {number: number for number in range(size)}
    path = next(filter(Path.exists, (folder / name for name in _MAPS)), None)
    if path is None:
        raise UserError(
            f"{key}: the tokens of {folder} go up to number {last}, but by its config.json the "
            f"embedding has {size} rows. Give the folder the model's own tokenizer or, if the "
            f"embedding was pruned, its {_MAPS[0]}: a dict from tokens' numbers to rows."
        )
    rows = _read_map(path, size, marks)
    if new := sorted({*used} - rows.keys()):
        announce(
            f"{path} has no row for {len(new)} of the {len(used)} tokens in use: "
            f"{some_of(tokenizer.convert_ids_to_tokens(new))}. They start from the mean row, and "
            "are learned."
        )
    return rows


def take_rows(weight: Tensor, rows: Sequence[int | None], axis: int = 0) -> Tensor:
    """None gives the mean of all rows."""
    taken = weight.index_select(axis, torch.tensor([row or 0 for row in rows]))
    if new := [place for place, row in enumerate(rows) if row is None]:
        taken.movedim(axis, 0)[new] = weight.mean(axis)
    return taken
