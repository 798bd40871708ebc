"""Lets a running Python import a project's own source, which a command gets by starting again.

An interpreter holds one version of each module. The project's library can replace the installed
one only while nothing of that is in use. After that, the project's code runs here only if the files
that it needs are equal to those that were imported.
"""

import sys
from collections.abc import Collection
from importlib import import_module, invalidate_caches, reload
from os import PathLike
from pathlib import Path

from vlrepro.errors import UserError, listed
from vlrepro.io.layout import MODEL_CODE
from vlrepro.io.provenance import PACKAGE, SOURCE, nearest_dvc_root

AFFECTS_RESULTS = False
_LIBRARY, _CUSTOM = "vlrepro", "custom"
# This module and those that it imports. Nothing that a user holds depends on them.
_REPLACEABLE = {
    "vlrepro.errors",
    "vlrepro.io",
    *(f"vlrepro.io.{n}" for n in ("files", "git", "importing", "layout", "parallel", "provenance")),
}
_as_imported: dict[Path, bytes | None] = {}  # each source file, as it was before any later edit
_changed_at: dict[Path, int] = {}  # the time of each file of `custom`, when it was last seen


def module_name(path: str) -> str:
    """Return the dotted name of a file or folder, given its path from `src/`."""
    return path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")


def enclosing_project(start: Path = Path()) -> Path | None:
    """Return the DVC root around a folder, if it has its own copy of vlrepro."""
    root = nearest_dvc_root(start)
    return root if (root / "src" / _LIBRARY / "__init__.py").is_file() else None


def is_model_code() -> bool:
    """Tell whether the running library is the copy that a model carries, also in MLflow."""
    marks = SOURCE.with_name("config.json"), SOURCE.with_name("MLmodel")
    return SOURCE.name == MODEL_CODE.name and any(mark.is_file() for mark in marks)


def project_source(folder: Path) -> Path | None:
    """Return the `src/` of the project around a folder, unless its version is too old to import."""
    if project := enclosing_project(folder.expanduser().resolve()):
        source = (project / "src").resolve()
        if (source / Path(__file__).resolve().relative_to(SOURCE)).is_file():
            return source
    return None


def switch_library(folder: str | PathLike[str]) -> bool:
    """Replace `vlrepro` by the copy of the project around a folder, and return whether it did.

    It does nothing if that copy is the same, or if the running library is already in use.
    """
    modules = _modules_under(_LIBRARY)
    if not modules <= _REPLACEABLE or is_model_code():
        return False
    source = project_source(Path(folder))
    if source is None or _contents(source / _LIBRARY) == _contents(PACKAGE):
        return False
    _put_first(source)
    for name in modules:
        del sys.modules[name]
    library = sys.modules[_LIBRARY]  # kept, since the caller has imported it and its error
    vars(library)["__path__"] = [str(source / _LIBRARY)]
    vars(library).pop("io")
    vars(import_module("vlrepro.errors"))["UserError"] = UserError
    reload(library)
    return True


def use_source(source: Path, files: Collection[str]) -> None:
    """Make the code in `source` importable, or refuse if this process has other such `files`.

    The files are paths from `source`. An edited `custom` is imported anew, but the library cannot
    be, since the objects that exist would mix its two versions.
    """
    invalidate_caches()
    custom = _python_files(source / _CUSTOM)
    if _root_of(_CUSTOM, source) == source:
        _forget_stale_custom(source, custom)
    # All are noted, because a later call may need a file that has been edited by then.
    differing = _differing(source, {*files, *custom, *_python_files(PACKAGE)})
    if needed := [f"src/{file}" for file in differing if file in files]:
        raise UserError(
            f"This Python has imported another version of {listed(needed, 3)} than {source.parent} "
            "has. Restart Python or the notebook's kernel, and call vlrepro.open_project"
            f"({str(source.parent)!r}) before any other use of vlrepro."
        )
    if source != SOURCE and _root_of(_CUSTOM, source) == source:
        _put_first(source)
    if any(file.startswith(f"{_CUSTOM}/") for file in files) and _CUSTOM not in sys.modules:
        _put_first(source)
        import_module(_CUSTOM)  # so that no other project's can take its place


def _forget_stale_custom(source: Path, files: Collection[str]) -> None:
    """Unload `custom` unless each imported module is known to be what its file now holds.

    The user may have imported a draft between two calls, which only the file's time gives away.
    """
    now = {source / file: (source / file).stat().st_ctime_ns for file in files}
    imported = [source / file for file in files if module_name(file) in sys.modules]
    if _differing(source, files) or any(_changed_at.get(path) != now[path] for path in imported):
        for name in {_CUSTOM, *_modules_under(_CUSTOM)}:
            sys.modules.pop(name, None)
    _changed_at.update(now)


def _differing(source: Path, files: Collection[str]) -> list[str]:
    """List the `files` of `source` for which this process has, or would import, other content."""
    differing = []
    for file in sorted(files):
        name = module_name(file)
        path = _root_of(name.partition(".")[0], source) / file
        if name not in sys.modules or path not in _as_imported:
            _as_imported[path] = _content(path)
        if _as_imported[path] != _content(source / file):
            differing.append(file)
    return differing


def _root_of(package: str, otherwise: Path) -> Path:
    """Return the folder from which a top-level package or module was imported, if it was."""
    if (module := sys.modules.get(package)) is None:
        return otherwise
    place = next(iter(getattr(module, "__path__", [])), getattr(module, "__file__", None))
    return Path(place or "").resolve().parent


def _modules_under(package: str) -> set[str]:
    return {name for name in list(sys.modules) if name.startswith(f"{package}.")}


def _put_first(source: Path) -> None:
    """Put a folder first on Python's path, which a DataLoader's workers inherit."""
    sys.path[:] = [str(source), *(entry for entry in sys.path if entry != str(source))]


def _python_files(package: Path) -> list[str]:
    return [path.relative_to(package.parent).as_posix() for path in package.rglob("*.py")]


def _contents(package: Path) -> dict[str, bytes | None]:
    return {file: _content(package.parent / file) for file in _python_files(package)}


def _content(path: Path) -> bytes | None:
    return path.read_bytes() if path.is_file() else None
