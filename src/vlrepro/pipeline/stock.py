"""The library as `init` or `upgrade` wrote it, and the code of a model that departs from that."""

import json
import shutil
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from vlrepro.io.files import read_manifest, write_manifest
from vlrepro.pipeline.code import Source

AFFECTS_RESULTS = False
STOCK = Path("vlrepro", "stock.json")
EDITS = "edited_code"  # in the config.json of a network that was trained with some: its hash
LITTER = shutil.ignore_patterns("__pycache__", ".DS_Store")


def library_hashes(source: Source) -> dict[str, str | None]:
    return {unit: source.hash(unit) for unit in source.units_under(source.root / "vlrepro")}


def record_stock(root: Path) -> None:
    """A copy of another project's library keeps that one's record, so edits remain edits."""
    if not (root / STOCK).exists():
        write_manifest(root / STOCK, {"code": library_hashes(Source(root))})


def edited(source: Source, hashes: Mapping[str, str]) -> list[str]:
    """Without a record, as in a checkout or an installed package, the library is the stock."""
    if not (source.root / STOCK).is_file():
        return [unit for unit in hashes if not unit.startswith("vlrepro/")]
    stock = read_manifest(source.root / STOCK, "Restore it from git.")["code"]
    return [unit for unit, digest in hashes.items() if stock.get(unit) != digest]


def trained_with_edits(folder: Path) -> dict[str, str]:
    """By network of a model. They change if one is trained again with other code."""
    places = (path.parent for path in sorted(folder.rglob("model.safetensors")))
    found = {}
    for place in places:
        with suppress(OSError, ValueError, KeyError):
            edits = json.loads((place / "config.json").read_bytes())[EDITS]
            found[place.relative_to(folder).as_posix()] = edits
    return found


def top_packages(source: Source, units: Iterable[str]) -> list[Path]:
    names = {"vlrepro", *(Path(unit.partition(":")[0]).parts[0] for unit in units)}
    return [source.root / name for name in sorted(names)]


def copy_code(packages: Iterable[Path], folder: Path) -> None:
    for path in packages:
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=LITTER)
        else:
            shutil.copyfile(path, folder / path.name)
