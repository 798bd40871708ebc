"""The library as `init` or `upgrade` wrote it, and the code of a model that departs from that."""

import shutil
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

from vlrepro.io.files import read_manifest, write_manifest, write_text
from vlrepro.io.layout import MODEL_CODE
from vlrepro.pipeline.code import Source

AFFECTS_RESULTS = False
STOCK = Path("vlrepro", "stock.json")
EDITS = "edited_code"  # in the config.json of a network that was trained with some: its hash
UNCHECKED = "code_is_unchecked"  # in that of a model from a checkout, which has no stock
LITTER = shutil.ignore_patterns("__pycache__", ".DS_Store")


def library_hashes(source: Source) -> dict[str, str | None]:
    return {unit: source.hash(unit) for unit in source.units_under(source.root / "vlrepro")}


def record_stock(root: Path, edited_files: Container[str] = ()) -> None:
    """A copy of another project's library keeps that one's record, so edits remain edits."""
    if not (root / STOCK).exists():
        hashes = library_hashes(Source(root))
        unedited = (unit for unit in hashes if unit.partition(":")[0] not in edited_files)
        write_manifest(root / STOCK, {"code": {unit: hashes[unit] for unit in unedited}})


def edited(source: Source, hashes: Mapping[str, str]) -> list[str]:
    """The units that are known to be a user's. Without a record, none of the library is."""
    if not (source.root / STOCK).is_file():
        return [unit for unit in hashes if not unit.startswith("vlrepro/")]
    stock = read_manifest(source.root / STOCK, "Restore it from git.")["code"]
    return [unit for unit, digest in hashes.items() if stock.get(unit) != digest]


def top_packages(source: Source, units: Iterable[str]) -> list[Path]:
    names = {"vlrepro", *(Path(unit.partition(":")[0]).parts[0] for unit in units)}
    return [source.root / name for name in sorted(names)]


def carry_code(
    source: Source, hashes: Mapping[str, str], model: Path, *, anyway: bool = False
) -> dict[str, Any]:
    """Put the code that predicts into the `model`, unless it is known to be unedited.

    Returns the entries for its config.
    """
    is_edited = anyway or bool(edited(source, hashes))
    folder, is_needed = model / MODEL_CODE.name, is_edited or not (source.root / STOCK).is_file()
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    for path in top_packages(source, hashes) if is_needed else []:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=LITTER)
        else:
            shutil.copyfile(path, folder / path.name)
    if not is_needed:  # or DVC warns of an empty folder
        write_text(folder / "none.txt", "This model runs on vlrepro as it is installed.\n")
        return {}
    return {"code": hashes} if is_edited else {"code": hashes, UNCHECKED: True}
