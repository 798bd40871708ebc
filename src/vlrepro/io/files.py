"""Atomic writes, content hashes and versioned manifests."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from vlrepro.errors import UserError

FORMAT_VERSION = 1


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that replaces `path` only once it is complete and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def replacing_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces `path` once the block has filled it."""
    partial = path.with_name(f".{path.name}.new")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir(parents=True)
    yield partial
    old = path.with_name(f".{path.name}.old")
    shutil.rmtree(old, ignore_errors=True)
    if path.exists():
        path.rename(old)
    partial.rename(path)
    shutil.rmtree(old, ignore_errors=True)


def share_file(source: Path, target: Path) -> None:
    """Make a hard link, which takes no space, or a copy if the file system cannot link."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source.resolve())
    except OSError:
        with source.open("rb") as content, atomic_write(target) as file:
            shutil.copyfileobj(content, file)


def write_text(path: Path, text: str) -> None:
    """Write text atomically, as UTF-8."""
    with atomic_write(path) as file:
        file.write(text.encode())


def write_json(path: Path, value: Any) -> None:
    """Write indented JSON atomically. NaN and infinity are refused."""
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def json_lines(rows: Iterable[Mapping[str, Any]]) -> str:
    """Return rows as JSON Lines. It is ASCII, since many readers also end a line at U+2028."""
    return "".join(json.dumps(row) + "\n" for row in rows)


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder} exists and is not an empty folder. Name a new one.")


def hash_file(path: Path, kind: str = "sha256") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(
            file, lambda: hashlib.new(kind, usedforsecurity=False)
        ).hexdigest()


def hash_files(folder: Path) -> dict[str, str]:
    """Return the SHA-256 of every file under `folder`, by its relative path."""
    files = sorted(path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): hash_file(path) for path in files}


def hash_value(value: Any) -> str:
    """Return the SHA-256 of a JSON value, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def write_manifest(path: Path, content: Mapping[str, Any]) -> None:
    """Write a JSON object that starts with the current `format_version`."""
    write_json(path, {"format_version": FORMAT_VERSION, **content})


def write_folder_manifest(folder: Path, content: Mapping[str, Any]) -> None:
    """Finish a data folder with a manifest of its files, whose hash then stands for them all."""
    names = sorted(path.name for path in folder.iterdir() if path.name != "manifest.json")
    hashes = {name: hash_file(folder / name) for name in names}
    write_manifest(folder / "manifest.json", {**content, "files": hashes})


def check_version(version: object, path: Path) -> None:
    """Refuse a file whose format version is missing, or newer than this code reads."""
    if not isinstance(version, int):
        raise UserError(f"{path} has no format_version, so vlrepro did not write it.")
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format version {version}, and this vlrepro reads up to "
            f"{FORMAT_VERSION}. Upgrade vlrepro to open it."
        )


def read_manifest(path: Path, remedy: str) -> dict[str, Any]:
    """Read what `write_manifest` wrote. `remedy` ends the message if it is missing or damaged."""
    try:
        content = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        raise UserError(f"{path} is missing. {remedy}") from None
    except ValueError as error:
        raise UserError(f"{path} is damaged ({error}). {remedy}") from None
    check_version(content.get("format_version") if isinstance(content, dict) else None, path)
    return content


def cache_folder() -> Path:
    """Return the cache folder that all of a user's projects share."""
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "vlrepro")
