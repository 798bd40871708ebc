"""Lets DVC record a stage only with the inputs that it really had.

DVC hashes a stage's params and dependencies after the stage has ended. Whatever was edited
meanwhile would go into dvc.lock, and into the run cache, as what the outputs were made from.
"""

import json
import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from types import FrameType
from typing import Any

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import changed_keys, flatten
from vlrepro.errors import UserError, listed
from vlrepro.io.files import write_text
from vlrepro.io.layout import LINKS
from vlrepro.io.links import NOTHING
from vlrepro.io.provenance import PACKAGE, SOURCE, is_verifying, nearest_dvc_root
from vlrepro.pipeline import model_store
from vlrepro.pipeline.code import Source, file_of, files_of
from vlrepro.pipeline.dvc_yaml import dependencies_of, frozen_stages, how_to_freeze
from vlrepro.pipeline.family import FINGERPRINT, LINK, Stage, with_upstream
from vlrepro.pipeline.fingerprints import Fingerprints, fingerprint_file, is_recorded, within

AFFECTS_RESULTS = False
_GUARDED = "_VLREPRO_GUARDED"  # so that the processes which a stage starts leave this to it
_PARAMS = Path("params.yaml")


def is_dvcs_child() -> bool:
    return "DVC_STAGE" in os.environ and not {"RANK", _GUARDED} & os.environ.keys()


class Snapshot:
    """The size and time of every file that DVC hashes for a dependency."""

    def __init__(self, dependency: Path) -> None:
        self._dependency, self._target = dependency, dependency.resolve()
        self._before = self._stamps()

    def _stamps(self) -> dict[str, tuple[int, int]]:
        paths = [] if self._target.is_dir() else [str(self._target)]
        for folder, subfolders, names in os.walk(self._target):
            subfolders[:] = [name for name in subfolders if name != "__pycache__"]
            paths += [f"{folder}/{name}" for name in names]
        stamps = {}
        for path in paths:
            with suppress(OSError):  # it has just gone
                status = os.stat(path)  # noqa: PTH116  (there may be millions)
                stamps[path] = status.st_size, status.st_mtime_ns
        return stamps

    def changed(self) -> list[Path]:
        """List the files that have come, gone or been written to, except those in .dvcignore."""
        if not (paths := {Path(path) for path, _ in self._before.items() ^ self._stamps().items()}):
            return []
        from dvc.fs import localfs
        from dvc.ignore import DvcIgnoreFilter

        rules = DvcIgnoreFilter(localfs, str(nearest_dvc_root()))
        seen_as = self._dependency.absolute()
        return sorted(
            path
            for path in paths
            if not rules.is_ignored_file(str(seen_as / path.relative_to(self._target)))
        )


class Guard:
    """Watches a stage's inputs. Make it before params are read or a user's code is imported."""

    def __init__(self) -> None:
        os.environ[_GUARDED] = "1"
        self._params = flatten(read_yaml(_PARAMS)) if _PARAMS.is_file() else {}
        self._sources = [Snapshot(SOURCE), Snapshot(SOURCE.with_name("requirements.txt"))]

    def _changed_keys(self, sections: Iterable[str] | None = None) -> list[str]:
        changed = changed_keys(self._params, flatten(read_yaml(_PARAMS)))
        if sections is None:
            return changed
        return [key for key in changed if any(within(key, section) for section in sections)]

    def require_nothing_edited(self) -> None:
        """Fail the first stage, which depends on all params and all source, after any edit."""
        _require_unchanged(FINGERPRINT, [*self._changed_keys(), *_changed_files(self._sources)])

    @contextmanager
    def around(self, stage: Stage, fingerprints: Fingerprints) -> Iterator[None]:
        """Start `stage` under a true fingerprint, and fail it if its inputs do not stay."""
        # The first stage was left out by `--single-item`, or the user has edited since it ran.
        path, text = fingerprint_file(stage.name), fingerprints.text(stage)
        if not path.is_file() or path.read_text("utf-8") != text:
            write_text(path, text)
        before = json.loads(text)
        # An edit since the process began may have come after its module was imported.
        files = {SOURCE / file_of(unit) for unit in before["code"]}
        _require_unchanged(
            stage.name, [_shown(p) for p in self._sources[0].changed() if p in files]
        )
        if not is_verifying():
            _require_current_upstream(stage, fingerprints)
        paths = (Path(name) for name in dependencies_of(stage))
        dependencies = [Snapshot(p) for p in paths if p.resolve() != (LINKS / NOTHING).resolve()]
        try:
            yield
        except SystemExit as stop:  # as a launcher ends
            if stop.code:
                raise
        after = json.loads(replace(fingerprints, source=Source()).text(stage))
        keys = self._changed_keys([*stage.params, *before["params"]])
        changes = [*keys, *_differences(before, after), *_changed_files(dependencies)]
        _require_unchanged(stage.name, changes)


def _shown(path: Path) -> str:
    return str(path.relative_to(here) if path.is_relative_to(here := Path.cwd()) else path)


def _changed_files(snapshots: Iterable[Snapshot]) -> list[str]:
    return [_shown(path) for snapshot in snapshots for path in snapshot.changed()]


def _differences(then: dict[str, Any], now: dict[str, Any]) -> list[str]:
    """Name the params, source files and pins in which two fingerprints differ."""
    pins = ["requirements.txt"] if then["pins"] != now["pins"] else []
    files = files_of(changed_keys(then["code"], now["code"]))
    return [*changed_keys(then["params"], now["params"]), *files, *pins]


def _require_unchanged(stage: str, changes: list[str]) -> None:
    if changes:
        raise UserError(
            f"{listed(changes, 3)} changed while {stage} ran, so its result is not recorded. Run "
            "`dvc repro` again. Checkpoints stay, so if you undo the change first, no training "
            "is repeated."
        )


def _require_current_upstream(stage: Stage, fingerprints: Fingerprints) -> None:
    """Refuse stale inputs, which the record would put down to the present params and code."""
    frozen = frozen_stages()
    thawed = [each for each in fingerprints.stages if each.group not in frozen]
    for earlier in with_upstream(stage, thawed):
        if earlier.name in (stage.name, LINK):
            continue
        cause = "it has not run with its present fingerprint"
        if is_recorded(earlier.name):
            recorded = json.loads(fingerprint_file(earlier.name).read_bytes())
            if not (changes := _differences(recorded, json.loads(fingerprints.text(earlier)))):
                continue
            cause = f"{listed(changes, 3)} changed since it ran"
        raise UserError(
            f"{stage.name} needs the outputs of {earlier.name}, and {cause}. Run `dvc repro`, or "
            f"to keep them as they are, {how_to_freeze([earlier])}."
        )


_MODULES = (".py", ".pyc")  # an import from outside src/ is refused by the fingerprint
_OPENED_IN_C = (".safetensors", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx")
_NOT_INPUTS = (".git", ".dvc", ".cache")


def _callers(frame: FrameType | None) -> list[str]:
    """List the calling files under src/: the innermost, and any that is not the library's."""
    files = []
    while frame is not None:
        files.append(Path(frame.f_code.co_filename).absolute())
        frame = frame.f_back
    ours = [file for file in files if file.is_relative_to(SOURCE)]
    if Path(model_store.__file__).absolute() in ours:  # it copies the source into a model
        return []
    blamed = [*ours[:1], *(file for file in ours if not file.is_relative_to(PACKAGE))]
    return [file.relative_to(SOURCE).as_posix() for file in blamed]


class OpenedFiles:
    """Refuses a user's code a file of the project that DVC does not watch for its stage.

    It sees what Python opens, as for `open`, NumPy, pandas' CSV reader, Pillow and `torch.load`.
    Some formats are opened in C, and such a file counts as read if code or settings spell its path.
    Make it before a user's code is imported, which may read a file then and there.
    """

    def __init__(self) -> None:
        self._root = nearest_dvc_root()
        self._reads: list[tuple[Path, list[str]]] = []  # those not yet judged, with their callers
        self._written: set[Path] = set()
        self._stage = ""
        self._allowed: list[Path] = []
        self._users_files: set[str] = set()
        self._refusal: UserError | None = None
        sys.addaudithook(self._notice)

    def _notice(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        name = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100  (it follows no link)
        if name.endswith(_MODULES) or not name.startswith(f"{self._root}/"):
            return
        if self._stage and not self._users_files:
            return
        if arguments[2] & (os.O_WRONLY | os.O_TRUNC | os.O_EXCL):
            self._written.add(Path(name))
        elif not self._stage:
            self._reads.append((Path(name), _callers(sys._getframe(1))))
        elif not self._is_watched(Path(name)):
            self._judge(Path(name), _callers(sys._getframe(1)))

    def _is_watched(self, path: Path) -> bool:
        top = path.relative_to(self._root).parts[0]
        # In a folder of work/ lie runs and downloads.
        is_ours = top in _NOT_INPUTS or path.parent.parent.is_relative_to(Path("work").absolute())
        if is_ours or path in self._written or not path.is_file():
            return True
        return any(p.is_relative_to(a) for p in (path, path.resolve()) for a in self._allowed)

    def _judge(self, path: Path, callers: Iterable[str]) -> None:
        if culprit := next((file for file in callers if file in self._users_files), None):
            self._refuse(path, f"src/{culprit} opens")

    def _refuse(self, path: Path, reading: str) -> None:
        name = os.path.relpath(path)
        advice = f"Move it to src/custom/, or add it to the deps of {self._stage} in dvc.yaml."
        if name == "params.yaml":
            advice = "Give the function the value as one of its `settings`."
        elif path.is_relative_to(SOURCE / "custom"):
            advice = f"Add it to the deps of {self._stage} in dvc.yaml."
        self._refusal = UserError(f"{reading} {name}, where a change would rerun nothing. {advice}")
        raise self._refusal

    def confine_to(self, stage: Stage, fingerprints: Fingerprints) -> None:
        """From now on, and for what was read so far, allow only the inputs of `stage`."""
        reach, values = fingerprints.inputs(stage)
        code = reach.hashes
        chain = with_upstream(stage, fingerprints.stages)
        paths = [Path(name) for each in chain for name in (*dependencies_of(each), *each.outs)]
        paths += [SOURCE / unit for unit in code if ".py" not in unit]
        paths += [PACKAGE, Path(sys.prefix)]
        self._allowed = [form for path in paths for form in (path.absolute(), path.resolve())]
        users = model_store.edited(fingerprints.source, code)
        self._users_files = {file_of(unit) for unit in users}
        self._stage = stage.name
        for path, callers in self._reads:
            if not self._is_watched(path):
                self._judge(path, callers)
        settings = (value for key, value in values.items() if ".settings." in key)
        for text in (*fingerprints.source.strings(users), *settings):
            if isinstance(text, str) and text.endswith(_OPENED_IN_C):
                path = Path(text).absolute()
                if path.is_relative_to(self._root) and not self._is_watched(path):
                    self._refuse(path, f"Your code in {stage.name} names")

    def require_none_refused(self) -> None:
        """Raise a refusal again, since a user's code may have caught it and gone on."""
        if self._refusal:
            raise self._refusal
