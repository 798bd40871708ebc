"""`data/raw` of a family that generates its default data, and reads a user's where it lies."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, hash_value, read_manifest, write_manifest
from vlrepro.io.layout import LINKS, RAW
from vlrepro.io.links import NOTHING
from vlrepro.io.parallel import ordered_map

GENERATED, _MANIFEST = RAW / "generated", RAW / "manifest.json"


@contextmanager
def generated_folder(credit: str | None, *links: str) -> Iterator[Path]:
    """Clear and yield the folder for the data that `credit` describes; with None there is none.

    The hash of the user's files behind `links` then stands for them, so that only this stage
    depends on files that another machine may lack.
    """
    if others := sorted(set(RAW.glob("[!.]*")) - {_MANIFEST, GENERATED}):
        raise UserError(
            f"{others[0]} lies in {RAW}, which the download stage writes. Move your files to "
            "another folder, such as data/mine, and name that in data.source."
        )
    _MANIFEST.unlink(missing_ok=True)
    if GENERATED.exists():
        shutil.rmtree(GENERATED)
    yield GENERATED
    source = {} if credit else {"sha256": hash_value([_hashes(LINKS / name) for name in links])}
    write_manifest(_MANIFEST, {"credit": credit, **source})


def _hashes(folder: Path) -> dict[str, str]:
    if folder.is_file() and folder.resolve().name != NOTHING:
        return {"": hash_file(folder)}
    files = sorted(p for p in folder.rglob("*") if p.is_file() and p.name != ".DS_Store")
    names = (file.relative_to(folder).as_posix() for file in files)
    return dict(zip(names, ordered_map(hash_file, files), strict=True))


def generated_credit() -> str | None:
    """Return the credit of the generated data, or None if the data is the user's."""
    return read_manifest(_MANIFEST, "Run `dvc repro download` first.")["credit"]
