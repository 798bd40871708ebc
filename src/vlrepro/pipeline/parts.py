"""A model is whole or refused: its config.json has the hash of every file of its parts.

Each network also has those of the frozen parts that it was trained with.
"""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, read_manifest, replacing_folder, share_file
from vlrepro.io.layout import LAST_MODEL, MODELS
from vlrepro.pipeline.family import EVALUATE, Stage

AFFECTS_RESULTS = False
CONFIG, FILES, MADE_WITH = "config.json", "files", "made_with"


def in_model(paths: Iterable[str]) -> list[str]:
    """Those that lie in models/, as its config.json names them."""
    inside = (Path(path) for path in paths if MODELS in Path(path).parents)
    return [path.relative_to(MODELS).as_posix() for path in inside]


def parts_made_by(stages: Iterable[Stage]) -> list[str]:
    return in_model(path for stage in stages if stage.name != EVALUATE for path in stage.outs)


def hash_parts(parts: Iterable[str]) -> dict[str, str]:
    paths = sorted(path for part in parts for path in (MODELS / part, *(MODELS / part).rglob("*")))
    files = (path for path in paths if path.is_file() and not path.name.startswith("."))
    return {path.relative_to(MODELS).as_posix(): hash_file(path) for path in files}


def read_network(part: str, folder: Path = MODELS) -> dict[str, Any]:
    return read_manifest(folder / part / CONFIG, "Run `dvc repro`.")


def hash_whole_model(stages: list[Stage]) -> dict[str, str]:
    files = hash_parts(parts_made_by(stages))
    for network in parts_made_by(stage for stage in stages if stage.network):
        for name, digest in read_network(network).get(MADE_WITH, {}).items():
            if files.get(name) != digest:
                raise UserError(
                    f"{MODELS / network} was trained with another {MODELS / name}. Run `dvc repro` "
                    "with no training stage frozen, or change back what made that file."
                )
    return files


def whole_config(folder: Path) -> dict[str, Any]:
    """A model of version 0.1.0 has no hashes, and is taken as it is."""
    remedy = (
        "Give a whole models/ folder; `dvc repro` completes it in the evaluate stage. Until then, "
        "`generate` and `predict` can use a checkpoint, as with --checkpoint last."
    )
    config = read_manifest(folder / CONFIG, remedy)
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
    """So that it can be used while DVC deletes and rewrites its parts."""
    files = (path.relative_to(MODELS) for path in MODELS.rglob("*") if path.is_file())
    with replacing_folder(LAST_MODEL) as folder:
        share_files(map(str, files), folder)


def keep_if_whole() -> None:
    """For a model that was not completed here, as after `dvc pull` or `dvc checkout`."""
    with suppress(OSError):
        if (MODELS / CONFIG).read_bytes() == (LAST_MODEL / CONFIG).read_bytes():
            return
    with suppress(UserError):
        whole_config(MODELS)
        keep_model()
