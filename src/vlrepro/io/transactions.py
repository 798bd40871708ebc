"""Writes that are completed or undone, even on a full disk, after a kill or beside another run.

`adding_files` adds files to a folder, and `adding_rows` adds rows to a table. Their locks are the
system's, which frees them when their holder dies.
"""

import fcntl
import json
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import IO, Any

from vlrepro.errors import UserError, say
from vlrepro.io.files import hash_value, json_lines, require_empty, write_json, write_text

AFFECTS_RESULTS = False
STAGING = ".vlrepro-partial"
_ROW_START = b'{"file_name": '

AddRows = Callable[[Iterable[Mapping[str, Any]]], None]


class Addition:
    """New files for a folder. They are written under `path`, and then moved in together."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.path = folder / STAGING / "new"
        self._journal = folder / STAGING / "journal.json"

    def move_in(self) -> None:
        """Move the files in, once. Until `keep`, a journal lets any process undo that."""
        if self._journal.exists():
            return
        entries = _entries(self.path, self._folder)
        stamps = {str(path.relative_to(self.path)): _stamp(path) for path in entries}
        write_json(self._journal, stamps)
        for name in stamps:
            (self.path / name).rename(self._folder / name)

    def keep(self) -> None:
        """Move the files in for good."""
        self.move_in()
        self._journal.unlink()

    def undo(self) -> None:
        """Take back what was moved in and not kept, unless the user has changed any of it."""
        if not self._journal.exists():
            return
        stamps = json.loads(self._journal.read_bytes())
        gone = (name for name in stamps if not (self.path / name).exists())
        moved = [name for name in gone if (self._folder / name).exists()]
        if all(_stamp(self._folder / name) == stamps[name] for name in moved):
            for name in moved:
                (self._folder / name).rename(self.path / name)
        self._journal.unlink()


@contextmanager
def adding_files(folder: Path, check: Callable[[Path], None] = require_empty) -> Iterator[Addition]:
    """Add all the files that the block writes to `folder`, or none if the block fails.

    What a killed run left is undone first. `check` then refuses a folder that cannot take them.
    """
    staging = folder / STAGING
    if staging.is_dir():
        with _locked_staging(staging):
            say(f"Clearing what a stopped command left in {folder}.")
    check(folder)
    new_folders = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        staging.mkdir(parents=True)
        with _locked_staging(staging):
            write_text(staging / ".gitignore", "*\n")
            addition = Addition(folder)
            addition.path.mkdir()
            yield addition
            addition.keep()
    except shutil.Error as error:  # it lists every file that could not be copied
        raise UserError(f"{folder} cannot be written: {error.args[0][0][2]}") from None
    except OSError as error:
        error.filename = error.filename or folder  # a failed write names no file
        raise
    finally:
        for path in new_folders:
            with suppress(OSError):  # only an empty folder is removed
                path.rmdir()


@contextmanager
def _locked_staging(staging: Path) -> Iterator[None]:
    """Lock the staging folder. On leaving, undo what is unfinished and remove the folder."""
    with (staging / "lock").open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise UserError(
                f"Another command is writing to {staging.parent}. Wait, or name another folder."
            ) from None
        try:
            yield
        finally:
            Addition(staging.parent).undo()
            lock.close()  # NFS keeps an open file, and so its folder
            shutil.rmtree(staging, ignore_errors=True)


def _entries(new: Path, folder: Path) -> Iterator[Path]:
    """Yield the files and folders to move. Of a folder that exists already, yield the entries."""
    for path in sorted(new.iterdir()):
        if path.is_dir() and (folder / path.name).is_dir():
            yield from _entries(path, folder / path.name)
        elif os.path.lexists(folder / path.name):
            raise UserError(f"{folder / path.name} exists, and is never overwritten. Move it away.")
        else:
            yield path


def _stamp(entry: Path) -> str:
    """Hash the names, sizes and times of an entry's files, which only an edit changes."""
    files = sorted(path for path in (entry, *entry.rglob("*")) if path.is_file())
    stats = {str(path.relative_to(entry)): path.stat() for path in files}
    return hash_value({name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()})


@contextmanager
def adding_rows(table: Path, own_key: str) -> Iterator[AddRows]:
    """Lock a JSON Lines table, and yield a function that appends rows, all or none.

    Each row starts with its `file_name`. A row that a killed run left half written is dropped,
    but only if all rows before it have `own_key`, which shows that the table is not a user's.
    """
    table.parent.mkdir(parents=True, exist_ok=True)
    with _locked_table(table) as file:
        _drop_torn_row(file, own_key)
        try:
            yield partial(_append, file)
        finally:
            if not file.seek(0, os.SEEK_END):
                table.unlink(missing_ok=True)


@contextmanager
def _locked_table(table: Path) -> Iterator[IO[bytes]]:
    """Open and lock a table. Start again if the lock's last holder removed the file."""
    while True:
        with table.open("a+b", buffering=0) as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                say(f"Waiting for another command that is writing {table}.")
                fcntl.flock(file, fcntl.LOCK_EX)
            if table.exists() and os.path.samestat(table.stat(), os.fstat(file.fileno())):
                yield file
                return


def _has_open_line(file: IO[bytes]) -> bool:
    """Say whether the last line lacks its line end."""
    size = file.seek(0, os.SEEK_END)
    file.seek(max(size - 1, 0))
    return file.read(1) not in (b"", b"\n")


def _drop_torn_row(file: IO[bytes], own_key: str) -> None:
    if not _has_open_line(file):
        return
    file.seek(0)
    before, newline, last = file.read().rpartition(b"\n")
    try:
        json.loads(last)  # an editor may leave a complete row without its line end
    except ValueError:
        is_ours = all(f'"{own_key}": '.encode() in row for row in before.splitlines() if row)
        if is_ours and _ROW_START.startswith(last[: len(_ROW_START)]):
            file.truncate(len(before + newline))


def _append(file: IO[bytes], rows: Iterable[Mapping[str, Any]]) -> None:
    left = json_lines(rows).encode()
    size = file.seek(0, os.SEEK_END)
    if _has_open_line(file):
        left = b"\n" + left
    try:
        while left:  # a disk that fills up takes only a part, and fails on the next write
            left = left[file.write(left) :]
    except BaseException:
        file.truncate(size)
        raise
