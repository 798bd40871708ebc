"""Keeps a model folder complete, with the code that it needs.

A model's config.json has the hash of every file of its parts, and each network has those of the
frozen parts that it was trained with. A model whose code differs from the library as `init` or
`upgrade` wrote it carries that code.
"""

import shutil
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlrepro.config.migrations import migrated
from vlrepro.errors import UserError
from vlrepro.io.files import (
    hash_file,
    read_manifest,
    replacing_folder,
    share_file,
    write_manifest,
    write_text,
)
from vlrepro.io.layout import LAST_MODEL, MODEL_CODE, MODELS
from vlrepro.pipeline.code import Source, file_of
from vlrepro.pipeline.family import EVALUATE, Stage
from vlrepro.pipeline.modules import TOP

AFFECTS_RESULTS = False
CONFIG, FILES, MADE_WITH = "config.json", "files", "made_with"


def in_model(paths: Iterable[str]) -> list[str]:
    """List the `paths` that lie in models/, as its config.json names them."""
    inside = (Path(path) for path in paths if MODELS in Path(path).parents)
    return [path.relative_to(MODELS).as_posix() for path in inside]


def parts_made_by(stages: Iterable[Stage]) -> list[str]:
    return in_model(path for stage in stages if stage.name != EVALUATE for path in stage.outs)


def hash_parts(parts: Iterable[str]) -> dict[str, str]:
    paths = sorted(path for part in parts for path in (MODELS / part, *(MODELS / part).rglob("*")))
    files = (path for path in paths if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(MODELS).as_posix(): hash_file(path) for path in files}


def read_network(part: str, folder: Path = MODELS) -> dict[str, Any]:
    return migrated(read_manifest(folder / part / CONFIG, "Run `dvc repro`."))


def hash_complete_model(stages: list[Stage]) -> dict[str, str]:
    """Hash every file of the model, and refuse a network that was trained with other parts."""
    files = hash_parts(parts_made_by(stages))
    for network in parts_made_by(stage for stage in stages if stage.network):
        for name, digest in read_network(network).get(MADE_WITH, {}).items():
            if files.get(name) != digest:
                raise UserError(
                    f"{MODELS / network} was trained with another {MODELS / name}. Run `dvc repro` "
                    "with no training stage frozen, or change back what made that file."
                )
    return files


def read_complete_config(folder: Path) -> dict[str, Any]:
    """Read a model's config, and refuse the model if a file that it lists is missing or differs."""
    remedy = (
        "Give a whole models/ folder; `dvc repro` completes it in the evaluate stage. Until then, "
        "`generate` and `predict` can use a checkpoint, as with --checkpoint last."
    )
    config = migrated(read_manifest(folder / CONFIG, remedy))
    if "family" not in config:
        raise UserError(f"{folder} is only a part of a model. Give the whole models/ folder.")
    for name, digest in config.get(FILES, {}).items():
        if not (path := folder / name).is_file() or hash_file(path) != digest:
            problem = "is damaged or from another run" if path.is_file() else "is missing"
            raise UserError(
                f"{path} {problem}, so the model is not whole. Finish its run with `dvc repro`, or "
                "copy the model folder again."
            )
    return config


def share_files(names: Iterable[str], folder: Path) -> None:
    for name in names:
        share_file(MODELS / name, folder / name)


def keep_model() -> None:
    """Keep a copy of the model, for use while DVC deletes and rewrites its parts."""
    files = (path.relative_to(MODELS) for path in MODELS.rglob("*") if path.is_file())
    with replacing_folder(LAST_MODEL) as folder:
        share_files(map(str, files), folder)


def keep_if_complete() -> None:
    """Keep a complete model that was not made here, as after `dvc pull` or `dvc checkout`."""
    with suppress(OSError):
        if (MODELS / CONFIG).read_bytes() == (LAST_MODEL / CONFIG).read_bytes():
            return
    with suppress(UserError):
        read_complete_config(MODELS)
        keep_model()


UNEDITED_HASHES = Path("vlrepro", "stock.json")
EDITS = "edited_code"  # in the config.json of a network that was trained with some: its hash
UNCHECKED = "code_is_unchecked"  # in that of a model from a checkout, which has no such hashes
LITTER = shutil.ignore_patterns("__pycache__", ".DS_Store")


def library_hashes(source: Source) -> dict[str, str | None]:
    return {unit: source.hash(unit) for unit in source.units_under(source.root / "vlrepro")}


def record_unedited(root: Path, edited_files: Container[str] = ()) -> None:
    """Record the hashes of the library under `root`, but for its `edited_files`.

    A copy of another project's library keeps that one's record, so edits remain edits.
    """
    if not (root / UNEDITED_HASHES).exists():
        hashes = library_hashes(Source(root))
        unedited = (unit for unit in hashes if file_of(unit) not in edited_files)
        write_manifest(root / UNEDITED_HASHES, {"code": {unit: hashes[unit] for unit in unedited}})


def edited(source: Source, hashes: Mapping[str, str]) -> list[str]:
    """List the units that are known to be a user's. Without a record, none of the library is."""
    if not (source.root / UNEDITED_HASHES).is_file():
        return [unit for unit in hashes if not unit.startswith("vlrepro/")]
    unedited = read_manifest(source.root / UNEDITED_HASHES, "Restore it from git.")["code"]
    files = {file for file in map(file_of, hashes) if unedited.get(file) != source.hash(file)}
    return [
        unit for unit in hashes if file_of(unit) in files and unedited.get(unit) != hashes[unit]
    ]


def differing_code(source: Source, hashes: Mapping[str, str], carried: Path) -> list[str]:
    """List the units in which `source` is not the code that a model's `hashes` stand for.

    Until version 0.3.0 the hashes were of modules, so those are taken anew of the `carried` code.
    """
    if not any(unit.endswith(TOP) for unit in hashes) and (carried / "vlrepro").is_dir():
        its_own = Source(carried)
        hashes = {unit: its_own.hash(unit) or digest for unit, digest in hashes.items()}
    return source.changed(hashes)


def top_packages(source: Source, units: Iterable[str]) -> list[Path]:
    """List the packages and modules directly under the root that it takes to import `units`."""
    names = {"vlrepro", *(Path(file).parts[0] for file in source.imported_files(units))}
    return [source.root / name for name in sorted(names)]


def carry_code(
    source: Source, hashes: Mapping[str, str], model: Path, *, anyway: bool = False
) -> dict[str, Any]:
    """Put the code that predicts into the `model`, unless it is known to be unedited.

    Returns the entries for its config.
    """
    is_edited = anyway or bool(edited(source, hashes))
    folder = model / MODEL_CODE.name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if not is_edited and (source.root / UNEDITED_HASHES).is_file():
        # DVC would warn of an empty folder.
        write_text(folder / "none.txt", "This model runs on vlrepro as it is installed.\n")
        return {}
    for path in top_packages(source, hashes):
        if path.is_dir():
            shutil.copytree(path, folder / path.name, ignore=LITTER)
        else:
            shutil.copyfile(path, folder / path.name)
    return {"code": hashes} if is_edited else {"code": hashes, UNCHECKED: True}
