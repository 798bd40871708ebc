"""`data/raw` of a family that generates its default data, and reads a user's where it lies."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.files import read_manifest, write_manifest
from vlrepro.stages import RAW

GENERATED, _MANIFEST = RAW / "generated", RAW / "manifest.json"


@contextmanager
def generated_folder(credit: str | None) -> Iterator[Path]:
    """Cleared for the data that `credit` describes. With None, nothing is generated."""
    if others := sorted(set(RAW.glob("[!.]*")) - {_MANIFEST, GENERATED}):
        raise UserError(
            f"{others[0]} lies in {RAW}, which the download stage writes. Move your files to "
            "another folder, such as data/mine, and name that in data.source."
        )
    _MANIFEST.unlink(missing_ok=True)
    if GENERATED.exists():
        shutil.rmtree(GENERATED)
    yield GENERATED
    write_manifest(_MANIFEST, {"credit": credit})


def generated_credit() -> str | None:
    return read_manifest(_MANIFEST, "Run `dvc repro download` first.")["credit"]
