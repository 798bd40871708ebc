"""Refuses a user's code a file of the project that DVC does not watch for its stage.

It sees what Python opens, as for `open`, NumPy, pandas' CSV reader, Pillow and `torch.load`. Some
formats are opened in C, and such a file counts as read if code or settings spell its path.
"""

import os
import sys
from collections.abc import Iterable
from pathlib import Path
from types import FrameType
from typing import Any

from vlrepro.errors import UserError
from vlrepro.io.provenance import PACKAGE, SOURCE, nearest_dvc_root
from vlrepro.pipeline import stock
from vlrepro.pipeline.definition import dependencies_of
from vlrepro.pipeline.family import Stage, with_upstream
from vlrepro.pipeline.fingerprints import Fingerprints

AFFECTS_RESULTS = False
_MODULES = (".py", ".pyc")  # an import from outside src/ is refused by the fingerprint
_OPENED_IN_C = (".safetensors", ".parquet", ".arrow", ".feather", ".h5", ".hdf5", ".onnx")
_NOT_INPUTS = (".git", ".dvc", ".cache")


def _callers(frame: FrameType | None) -> list[str]:
    """The files under src/ that are to blame: the innermost, and any that is not the library's."""
    files = []
    while frame is not None:
        files.append(Path(frame.f_code.co_filename).absolute())
        frame = frame.f_back
    ours = [file for file in files if file.is_relative_to(SOURCE)]
    if Path(stock.__file__).absolute() in ours:  # it copies the source into a model
        return []
    blamed = [*ours[:1], *(file for file in ours if not file.is_relative_to(PACKAGE))]
    return [file.relative_to(SOURCE).as_posix() for file in blamed]


class OpenedFiles:
    """Make it before a user's code is imported, which may read a file then and there."""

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

    def confine_to(self, stage: Stage, prints: Fingerprints) -> None:
        """From now on, and for what was read so far, allow only the inputs of `stage`."""
        reach, values = prints.inputs(stage)
        code = reach.hashes
        chain = with_upstream(stage, prints.stages)
        paths = [Path(name) for each in chain for name in (*dependencies_of(each), *each.outs)]
        paths += [SOURCE / unit for unit in code if ".py" not in unit]
        paths += [PACKAGE, Path(sys.prefix)]
        self._allowed = [form for path in paths for form in (path.absolute(), path.resolve())]
        users = stock.edited(prints.source, code)
        self._users_files = {unit.partition(":")[0] for unit in users}
        self._stage = stage.name
        for path, callers in self._reads:
            if not self._is_watched(path):
                self._judge(path, callers)
        settings = (value for key, value in values.items() if ".settings." in key)
        for text in (*prints.source.strings(users), *settings):
            if isinstance(text, str) and text.endswith(_OPENED_IN_C):
                path = Path(text).absolute()
                if path.is_relative_to(self._root) and not self._is_watched(path):
                    self._refuse(path, f"Your code in {stage.name} names")

    def require_none_refused(self) -> None:
        """A user's code may have caught the refusal, and gone on with a default."""
        if self._refusal:
            raise self._refusal
