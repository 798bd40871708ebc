"""Merges the installed vlrepro into a project: its library, templates, pipeline and params.

Everything is worked out in memory from three versions of the project's files: the last unedited
commit, the user's, and the new unedited ones. `Repository` then applies the result.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path, PurePosixPath

from vlrepro.config.migrations import MIGRATIONS
from vlrepro.errors import UserError, first_line, listed, say, some_of
from vlrepro.families.registry import family_packages, find_family
from vlrepro.io.files import atomic_write
from vlrepro.io.git import git
from vlrepro.io.layout import SETUPS
from vlrepro.io.provenance import PACKAGE
from vlrepro.io.textfiles import read_text
from vlrepro.pipeline.dvc_yaml import family_name, render_pipeline
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.model_store import UNEDITED_HASHES
from vlrepro.project.creation import LIBRARY, copy_library, kept_file_advice, template_files
from vlrepro.project.repository import (
    FIRST_SUBJECT,
    TRAILER,
    Conflict,
    Merge,
    Repository,
    merge_contents,
)
from vlrepro.project.upgrade.edits import Carrier, with_new_references
from vlrepro.project.upgrade.library import Library, Moves, as_bytes, as_text, read_table
from vlrepro.project.upgrade.params_file import PARAMS, with_new_keys, with_safer_default
from vlrepro.project.upgrade.references import References
from vlrepro.project.upgrade.trained import TrainedProject, hash_code
from vlrepro.project.version import VERSION, project_version

_PIPELINE = "dvc.yaml"
_NAMING_THE_LIBRARY = ".py", ".yaml", ".yml", ".sh"  # the user's files whose references follow it
_BY_HAND = "Make a new project with `vlrepro init`, and copy your params and edits into it."
# Each version hashes code in its own way, so this runs in the source that it checks.
_CHECK_UNEDITED = """
import json, pathlib, sys
from vlrepro.pipeline.code import Source
source = Source(pathlib.Path(sys.argv[1]))
recorded = json.loads(pathlib.Path(sys.argv[2]).read_bytes())["code"]
sys.exit(any(source.hash(unit) != digest for unit, digest in recorded.items()))
"""


def upgrade(project: Path) -> None:
    """Upgrade a project, or finish an upgrade that was stopped."""
    _require_newer_library(project)
    base = _last_unedited_commit(project)
    repository = Repository(project)
    if merge := repository.stopped_merge():
        say("Finishing the upgrade that was stopped.")
    else:
        _require_clean_branch(project)
        merge = _Upgrade(project, repository, base).plan()
    if merge:
        repository.apply(merge)
        for message in merge.messages:
            say(message)
        if merge.conflicts:
            raise UserError(
                f"CONFLICT: your edits and the new version both change "
                f"{', '.join(merge.conflicts)}. `git status` and `git diff` show where. Settle "
                "them, then `git add` and `git commit`; `vlrepro upgrade` then says which stages "
                "will rerun. `git merge --abort` undoes it."
            )
        say(f"Upgraded to vlrepro {VERSION}, in one merge commit. Install its requirements.txt.")
    _say_reruns(project)


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _require_newer_library(project: Path) -> None:
    if (project / LIBRARY).resolve() == PACKAGE:
        raise UserError(
            "This vlrepro is the project's own source, so there is nothing newer. Install a newer "
            "one, such as with `pip install git+URL`, and run `vlrepro upgrade` again."
        )
    theirs = project_version(project)
    if _numbers(theirs) > _numbers(VERSION):
        raise UserError(
            f"The project has vlrepro {theirs}, and {VERSION} is installed. Install that."
        )


def _last_unedited_commit(project: Path) -> str:
    patterns = [f"--grep=^{TRAILER}", f"--grep=^{FIRST_SUBJECT}$"]
    latest = "log", "--topo-order", "--full-history", "-1", "--format=%H"
    # By the library's path, since other projects may share the repository.
    if not (base := git(project, *latest, *patterns, "--", LIBRARY, check=False)):
        raise UserError(
            f"{project} lacks the commit that `init` or `upgrade` made, so your edits cannot be "
            f"told from vlrepro's. In a shallow clone, run `git fetch --unshallow`. {_BY_HAND}"
        )
    return base


def _require_clean_branch(project: Path) -> None:
    if not git(project, "symbolic-ref", "--quiet", "HEAD", check=False):
        raise UserError(
            "git is on no branch, so the upgrade would be on none. Go to one with `git switch`."
        )
    dirty = git(project, "status", "--porcelain", "--untracked-files=no", "--", ".").splitlines()
    dirty += git(project, "status", "--porcelain", "--", "src").splitlines()
    if dirty or git(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False):
        names = some_of(sorted({line[3:] for line in dirty})) or "a merge"
        raise UserError(
            f"The project has uncommitted changes: {names}. Commit or stash them first."
        )


def _library_in(files: Mapping[str, bytes]) -> Library:
    ours = (path for path in files if path.startswith(f"{LIBRARY}/"))
    return Library({path.removeprefix("src/"): files[path] for path in ours})


def installed_library() -> Library:
    """Read the running library as `init` would copy it."""
    with tempfile.TemporaryDirectory() as place:
        copy_library(Path(place))
        paths = filter(Path.is_file, sorted(Path(place).rglob("*")))
        return _library_in(
            {path.relative_to(place).as_posix(): path.read_bytes() for path in paths}
        )


@contextmanager
def _on_disk(files: Mapping[str, bytes]) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as place:
        for name, content in files.items():
            Path(place, name).parent.mkdir(parents=True, exist_ok=True)
            Path(place, name).write_bytes(content)
        yield Path(place)


def _run_python(source: Path, folder: Path, *arguments: str | Path, is_quiet: bool) -> bool:
    """Run Python with the vlrepro in `source`, and tell whether it succeeded."""
    variables = {**os.environ, "PYTHONPATH": str(source)}
    command = [sys.executable, "-P", *arguments]
    return not subprocess.run(
        command, cwd=folder, env=variables, capture_output=is_quiet
    ).returncode


def _is_unedited(library: Library) -> bool:
    if hash_code(library) in (migration.earlier_release for migration in MIGRATIONS):
        return True
    if (record := library.files.get(UNEDITED_HASHES.as_posix())) is None:
        return False
    recorded = {unit.partition(":")[0] for unit in json.loads(record)["code"]}
    if not recorded >= set(library.paths.values()):
        return False
    with _on_disk(library.files) as source:
        arguments = "-B", "-c", _CHECK_UNEDITED, source, source / UNEDITED_HASHES
        return _run_python(source, source, *arguments, is_quiet=True)


def _family_name(pipeline: str) -> str:
    first_release = re.search(r"-m vlrepro\.(\w+)\.stages\.", pipeline)
    if name := family_name(pipeline) or (first_release and first_release[1].replace("_", "-")):
        return name
    raise UserError(f"{_PIPELINE} has none of vlrepro's stages. Restore it from git.")


class _Upgrade:
    """Works out one upgrade. Files are held by their paths from the project's folder."""

    def __init__(self, project: Path, repository: Repository, base: str) -> None:
        self._project, self._repository, self._base_commit = project, repository, base
        self._family_name = _family_name(read_text(project / _PIPELINE))
        self._templates = template_files(self._family_name.partition("/")[0])
        self._base = repository.files(base, self._is_concerned)
        self._mine = repository.files("HEAD", self._is_concerned)
        if missing := sorted({_PIPELINE, PARAMS} - self._mine.keys()):
            raise UserError(f"git has no file {missing[0]} in the project. Commit it first.")
        self._version = project_version(project)
        self._migrations = [m for m in MIGRATIONS if _numbers(m.version) > _numbers(self._version)]
        self._changes: dict[str, bytes | Conflict | None] = {}
        self._messages: list[str] = []

    def _is_concerned(self, path: str) -> bool:
        is_known = path.startswith("src/") or path in self._templates
        return is_known or path.endswith(_NAMING_THE_LIBRARY)

    def plan(self) -> Merge | None:
        """Return the merge, or None if the project has this version already."""
        old, new = _library_in(self._base), installed_library()
        unedited = self._new_unedited_files(new)
        if all(self._base.get(path) == content for path, content in unedited.items()):
            say(f"The project already has this vlrepro, {VERSION}.")
            self._add_missing_keys()
            return None
        if not _is_unedited(old):
            raise UserError(
                "The commit that `init` or `upgrade` made holds edited source, so an upgrade would "
                f"undo those edits. {_BY_HAND}"
            )
        tables = [read_table(migration.version) for migration in self._migrations]
        # Without one, the project is from an earlier commit of this version.
        moves = Moves(old, new, tables or [read_table(MIGRATIONS[-1].version).without_present(new)])
        self._merge_library(moves)
        self._merge_templates(unedited)
        self._rewrite_own_files(moves)
        family = self._family()
        if family:
            unedited[_PIPELINE] = render_pipeline(family).encode()
        self._merge_pipeline(family, moves)
        params = self._migrate_params(family, moves)
        if not os.path.lexists(self._project / SETUPS):
            self._changes[str(SETUPS)] = b""

        tree = self._repository.tree_with(self._base_commit, unedited)
        message = f"vlrepro {VERSION}, unedited\n\n{TRAILER}{VERSION}"
        theirs = self._repository.commit(tree, [self._base_commit], message)
        trained = TrainedProject(self._project, self._version, old, as_text(self._mine[PARAMS]))
        self._messages += trained.keep_model(family, self._migrations, new, params)
        if any(self._project.glob(f"work/*/{'[0-9a-f]' * 16}/step-*.pt")):
            self._messages.append(
                "Checkpoints in work/ stay, but a stage whose code has changed does not resume. To "
                "finish a stopped run first, go back with `git reset --merge ORIG_HEAD`."
            )
        changes = {p: each for p, each in self._changes.items() if each != self._mine.get(p)}
        subject = f"Upgrade to vlrepro {VERSION}"
        return self._repository.plan_merge(theirs, changes, subject, self._messages)

    def _new_unedited_files(self, new: Library) -> dict[str, bytes | None]:
        """List the library and the templates as this version writes them. None is a gone file."""
        files: dict[str, bytes | None] = {f"src/{p}": None for p in _library_in(self._base).files}
        files |= {f"src/{path}": content for path, content in new.files.items()}
        for path, text in self._templates.items():
            if path in self._base or not os.path.lexists(self._project / path):
                files[path] = text.encode()
        return files

    def _merge_library(self, moves: Moves) -> None:
        mine = _library_in(self._mine)
        carrier = Carrier(moves, mine)
        carrier.carry()
        self._changes |= {f"src/{path}": None for path in mine.files}
        self._changes |= {f"src/{path}": content for path, content in carrier.files.items()}
        self._warn(carrier.warnings)

    def _merge_templates(self, unedited: Mapping[str, bytes | None]) -> None:
        for path in self._templates:
            if path in unedited:
                sides = self._base.get(path), self._mine.get(path), unedited[path]
                self._changes[path] = merge_contents(*sides)
            else:  # it was the user's from the start
                self._messages.append(kept_file_advice(path))

    def _rewrite_own_files(self, moves: Moves) -> None:
        """Make the user's code and scripts follow the moves. A project inside is left alone."""
        marker = f"/{LIBRARY}/__init__.py"
        inner = [path.removesuffix(marker) for path in self._mine if path.endswith(marker)]
        for path in self._mine:
            if any(PurePosixPath(path).is_relative_to(folder) for folder in (LIBRARY, *inner)):
                continue
            content = self._changes.get(path, self._mine[path])
            is_own = path.endswith(_NAMING_THE_LIBRARY) and path not in (PARAMS, _PIPELINE)
            if is_own and isinstance(content, bytes) and b"vlrepro" in content:
                self._changes[path], warnings = with_new_references(path, content, moves)
                self._warn(warnings)

    def _is_built_in(self) -> bool:
        package = family_packages().get(self._family_name.partition("/")[0], "")
        return package.startswith("vlrepro.")

    def _family(self) -> Family | None:
        """Load the project's family. A user's own is imported from its rewritten files."""
        if self._is_built_in():
            return find_family(self._family_name)
        files = {path: self._changes.get(path, content) for path, content in self._mine.items()}
        own = {p: c for p, c in files.items() if p.startswith("src/custom/") and type(c) is bytes}
        with _on_disk(own) as folder:
            sys.path.insert(0, str(folder / "src"))
            try:
                return find_family(self._family_name)
            except Exception as error:  # it may need the user's edits of the library
                advice = "Run `make pipelines` to bring dvc.yaml up to date."
                self._warn([f"your family cannot be loaded here ({first_line(error)}). {advice}"])
                return None
            finally:
                sys.path.remove(str(folder / "src"))

    def _merge_pipeline(self, family: Family | None, moves: Moves) -> None:
        """Merge dvc.yaml by its structure, not by its lines."""
        known, references = References(moves), References(moves)
        base = known.in_text(as_text(self._base[_PIPELINE]))
        mine = references.in_text(as_text(self._mine[_PIPELINE]))
        merged = render_pipeline(family, "", mine, base) if family else mine
        self._changes[_PIPELINE] = as_bytes(merged)
        if lost := [name for name in references.lost if name not in known.lost]:
            self._warn([f"{_PIPELINE} uses {', '.join(lost)}, which is gone. Correct it."])

    def _migrate_params(self, family: Family | None, moves: Moves) -> str:
        content, warnings = with_new_references(PARAMS, self._mine[PARAMS], moves)
        self._warn(warnings)
        built_in = family if self._is_built_in() else None
        params, preset = self._with_new_keys(content, built_in)
        history = git(self._project, "log", "--patch", "--no-color", "--format=", "--", PARAMS)
        for migration in self._migrations:
            for default in migration.safer_defaults:
                params, message = with_safer_default(params, default, history, preset)
                if message:
                    self._messages.append(f"{PARAMS}: {message}")
        self._changes[PARAMS] = as_bytes(params)
        return params

    def _with_new_keys(self, content: bytes, family: Family | None) -> tuple[str, str]:
        """Return the params with the keys that they lack, and the family's default preset."""
        preset = read_text(family.presets[family.default_preset]) if family else ""
        text = content.decode("utf-8-sig", "surrogateescape")
        text, keys = with_new_keys(text, family.params_type if family else None, preset)
        if keys:
            self._messages.append(f"{PARAMS}: these keys are new: {listed(keys, 12)}.")
        return text, preset

    def _add_missing_keys(self) -> None:
        """Complete a params.yaml of an earlier version that the user has brought back."""
        family = find_family(self._family_name) if self._is_built_in() else None
        params, _ = self._with_new_keys(self._mine[PARAMS], family)
        if self._messages:
            with atomic_write(self._project / PARAMS) as file:
                file.write(as_bytes(params))
            say(f"{self._messages[0]} Commit the file.")

    def _warn(self, warnings: list[str]) -> None:
        self._messages += [f"Warning: {warning}" for warning in warnings]


def _say_reruns(project: Path) -> None:
    """Ask the project's own source, which now has the user's params and families."""
    arguments = "-m", "vlrepro.project.upgrade.reruns"
    if not _run_python(project / "src", project, *arguments, is_quiet=False):
        raise UserError(
            "The upgrade is committed, but the project fails as shown above. Correct that."
        )
