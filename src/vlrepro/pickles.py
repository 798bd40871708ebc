"""Reads other people's pickles of plain values and NumPy arrays. It runs none of their code."""

import pickle
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, first_line

_ALLOWED = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
}


class _Restricted(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it wants to run {module}.{name}")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    with path.open("rb") as file:
        try:
            return _Restricted(file, encoding="latin1").load()
        except Exception as error:  # a damaged one can raise almost anything
            raise UserError(
                f"{path} is not a whole pickle of plain data ({first_line(error)}). "
                "Download it again from its publisher."
            ) from None
