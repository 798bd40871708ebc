"""Moves a user's files out of the folders that DVC empties before it runs a stage.

DVC runs nothing of ours before that, unless an earlier stage is due. So the first stage has those
folders as outputs too, uncached, and through links in `.watched/` so that DVC sees no overlap. A
`.dvcignore` there hides every file that a stage wrote. Any other file makes the first stage due,
and otherwise `dvc status` stays clean.
"""

import json
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path

from vlrepro.errors import listed, say
from vlrepro.io.files import write_text
from vlrepro.io.layout import MODEL_CODE, RESCUED, WATCHED
from vlrepro.io.provenance import is_verifying, nearest_dvc_root
from vlrepro.pipeline.dvc_yaml import frozen_stages, is_persistent, watched_folders
from vlrepro.pipeline.family import Family, Stage
from vlrepro.pipeline.record import dvc_hash, locked_outputs

AFFECTS_RESULTS = False
_HEARTBEATS = Path("work/.running")  # by which a killed stage's files are told from later ones
_SECONDS_BETWEEN_BEATS = 0.5
_KNOWN = WATCHED / ".dvcignore"
_HEADER = "# The files that stages wrote. Any other is moved to rescued/ before DVC deletes it.\n"
_PLACEHOLDERS = Path("work/.absent")
_LITTER = ".DS_Store", "__pycache__"


def _ignore_line(path: Path) -> str:
    """Return a file's line in .dvcignore, which sees the file through its folder's link."""
    return "/" + re.sub(r"([][*?\\ ])", r"\\\1", path.as_posix())


def _known() -> set[str]:
    return set(_KNOWN.read_text("utf-8").splitlines()[1:]) if _KNOWN.is_file() else set()


def _remember(paths: Iterable[Path]) -> None:
    """Record that stages wrote these files. Only those inside an output folder need a line."""
    known = _known()
    lines = known | {_ignore_line(path) for path in paths if len(path.parts) > 2}
    if lines != known:
        write_text(_KNOWN, _HEADER + "".join(f"{line}\n" for line in sorted(lines)))


def _files_in(out: Path) -> list[Path]:
    if out == MODEL_CODE or out.is_symlink():  # a copy of src/, or a user's place for large data
        return []
    paths = (path for path in [out, *sorted(out.rglob("*"))] if not path.is_dir())
    return [p for p in paths if os.path.lexists(p) and not {*_LITTER} & {*p.parts}]


def _emptied_by(stage: Stage) -> list[Path]:
    return [Path(out) for out in stage.outs if not is_persistent(out)]


def _recorded_in(folder: Path) -> set[Path] | None:
    """List the files that dvc.lock has for an output, as after `dvc pull` or from the run cache.

    Return None if the cache has lost that list, and the folder is no longer as recorded.
    """
    from dvc.repo import Repo

    entry = next((out for out in locked_outputs(Path()) if Path(out["path"]) == folder), None)
    if entry is None:
        return set()
    if "files" in entry:
        return {folder / file["relpath"] for file in entry["files"]}
    with Repo(str(nearest_dvc_root()), config={"core": {"no_scm": True}}) as repo:
        listing = Path(repo.cache.local.oid_to_path(entry["md5"]))
    if listing.is_file() and entry["md5"].endswith(".dir"):
        return {folder / file["relpath"] for file in json.loads(listing.read_bytes())}
    return set(_files_in(folder)) if dvc_hash(folder) == entry["md5"] else None


def _left_by_a_kill(stage: Stage, paths: Iterable[Path]) -> set[Path]:
    """Return the `paths` that last changed before a killed stage's final heartbeat."""
    if not (heartbeat := _HEARTBEATS / stage.name).exists():
        return set()
    died = heartbeat.stat().st_mtime + _SECONDS_BETWEEN_BEATS
    return {path for path in paths if path.lstat().st_ctime <= died}


def _move_to_safety(path: Path) -> None:
    names = (path.with_stem(f"{path.stem}-{number}") if number else path for number in count())
    place = next(RESCUED / name for name in names if not os.path.lexists(RESCUED / name))
    place.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(path, place)


def rescue_strays(stages: Iterable[Stage]) -> None:
    """Move every file that no stage wrote from the outputs of `stages` to `rescued/`."""
    if is_verifying():  # its outputs are lent by the real project
        return
    known = _known()
    frozen = frozen_stages()
    ours: list[Path] = []
    strays: list[Path] = []
    for stage in stages:
        for out in filter(Path.is_dir, _emptied_by(stage)):
            if unknown := {path for path in _files_in(out) if _ignore_line(path) not in known}:
                recorded = _recorded_in(out)
                if recorded is None and stage.group in frozen:  # nothing would make them again
                    continue
                ours += unknown & (recorded or set())
                strays += sorted(unknown - (recorded or set()) - _left_by_a_kill(stage, unknown))
    _remember(ours)
    for path in strays:
        _move_to_safety(path)
    if strays:
        names = listed(list(map(str, strays)), 3)
        say(f"Moved {names} to {RESCUED}/, since DVC deletes what no stage wrote in an output.")


def _link(name: str, target: Path) -> None:
    (WATCHED / name).unlink(missing_ok=True)
    (WATCHED / name).symlink_to(Path("..", target))


def watch_outputs(family: Family) -> None:
    """Make the links behind which the first stage's outputs lie.

    DVC demands that they exist, and an empty real folder would pass for another stage's result. So
    while one is absent its link leads to a placeholder, until the next stage starts.
    """
    write_text(WATCHED / ".gitignore", "# Or `dvc exp run` would follow the links.\n/*/**\n")
    folders = watched_folders(family)
    lacking = {folder.parent for folder in folders if not folder.exists()}
    for folder in folders:
        target = folder
        if folder.parent in lacking:
            target = _PLACEHOLDERS / folder
            (target / "empty").mkdir(parents=True, exist_ok=True)  # or DVC warns that it is so
        _link(folder.parent.name, target.parent)


def _beat(heartbeat: Path, ended: threading.Event) -> None:
    while not ended.wait(_SECONDS_BETWEEN_BEATS):
        with suppress(OSError):
            os.utime(heartbeat)


@contextmanager
def claiming_outputs(stage: Stage, others: Iterable[Stage]) -> Iterator[None]:
    """Record the files that `stage` writes inside the block.

    Afterwards, rescue strays from the outputs of the `others`, one of which DVC empties next.
    """
    for link in filter(Path.is_symlink, WATCHED.glob("*")):
        _link(link.name, Path(link.name))
    heartbeat = _HEARTBEATS / stage.name
    write_text(heartbeat, "")
    ended = threading.Event()
    threading.Thread(target=_beat, args=[heartbeat, ended], daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        _remember(path for out in _emptied_by(stage) for path in _files_in(out))
        heartbeat.unlink(missing_ok=True)
    rescue_strays(others)
