"""Reads `dvc.lock`, and hashes a path as DVC does. DVC itself is slow to import."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
from vlrepro.io.files import hash_file
from vlrepro.io.provenance import nearest_dvc_root

AFFECTS_RESULTS = False


def _folder_hash(files: Mapping[str, str]) -> str:
    listing = json.dumps([{"md5": files[name], "relpath": name} for name in sorted(files)])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + ".dir"


def dvc_hash(path: Path) -> str | None:
    """As DVC writes it. `dvc status` would hide an edit behind "not in cache"."""
    if not path.is_dir():
        return hash_file(path, "md5") if path.is_file() else None
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    rules = DvcIgnoreFilter(localfs, str(nearest_dvc_root(path)))
    files = (p for p in path.rglob("*") if p.is_file() and not rules.is_ignored_file(str(p)))
    return _folder_hash({p.relative_to(path).as_posix(): hash_file(p, "md5") for p in files})


def locked_stages(project: Path) -> dict[str, Any]:
    path = project / "dvc.lock"
    return read_yaml(path).get("stages", {}) if path.is_file() else {}


def hashes_of(entries: Iterable[Mapping[str, Any]], wdir: str = ".") -> dict[str, str]:
    """A push to a version-aware remote leaves a folder's `files` in place of its hash."""

    def digest(entry: Mapping[str, Any]) -> str:
        if "md5" in entry or "files" not in entry:
            return entry.get("md5", "")
        return _folder_hash({file["relpath"]: file["md5"] for file in entry["files"]})

    return {os.path.normpath(Path(wdir, entry["path"])): digest(entry) for entry in entries}


def locked_outputs(project: Path) -> list[dict[str, Any]]:
    return [out for stage in locked_stages(project).values() for out in stage.get("outs", [])]


def params_of(stage: Mapping[str, Any], wdir: str = ".") -> dict[str, Any]:
    """Those of the project's params.yaml, and not of a file of that name in the stage's folder."""
    files = {os.path.normpath(Path(wdir, name)): v for name, v in stage.get("params", {}).items()}
    return flatten(files.get("params.yaml", {}))
