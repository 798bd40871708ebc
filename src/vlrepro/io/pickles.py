"""Reads other people's pickles of plain values, arrays and tensors. It runs none of their code."""

import io
import pickle
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, first_line
from vlrepro.io.textfiles import unzipped

_ALLOWED = {
    ("_codecs", "encode"),
    ("collections", "OrderedDict"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "scalar"),
    ("numpy._core.numeric", "_frombuffer"),
    ("torch._utils", "_rebuild_tensor_v2"),
}


def _load_storage(content: bytes) -> Any:
    """Load a tensor's values: a pickle within the pickle, which torch would load unrestricted."""
    import torch

    try:
        return torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:  # its message advises loading it unrestricted
        raise pickle.UnpicklingError("it wants to run code inside a tensor") from None


class _RestrictedUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) == ("torch.storage", "_load_from_bytes"):
            return _load_storage
        if (module, name) not in _ALLOWED:
            raise pickle.UnpicklingError(f"it wants to run {module}.{name}")
        return super().find_class(module, name)


def read_pickle(path: Path) -> Any:
    """Read a pickle, gzipped or not, and refuse one that needs more than plain data."""
    with path.open("rb") as file:
        try:
            return _RestrictedUnpickler(unzipped(file), encoding="latin1").load()
        except Exception as error:  # a damaged one can raise almost anything
            raise UserError(
                f"{path} is not a whole pickle of plain data ({first_line(error)}). "
                "Download it again from its publisher."
            ) from None
