"""Merges the installed vlrepro into a project, through git.

The commits that `init` and `upgrade` write form a line of unedited versions. An upgrade adds one to
that line, and merges it into the project's branch.
"""

import os
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from vlrepro.config.migrations import MIGRATIONS
from vlrepro.errors import UserError, say, some_of
from vlrepro.families.registry import family_packages, find_family
from vlrepro.io.files import hash_value, read_manifest, write_text
from vlrepro.io.git import git
from vlrepro.io.layout import SETUPS
from vlrepro.io.provenance import PACKAGE
from vlrepro.io.textfiles import read_text
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.dvc_yaml import family_name, render_pipeline
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.model_store import UNEDITED_HASHES, library_hashes
from vlrepro.project import moved
from vlrepro.project.creation import LIBRARY, copy_library, say_kept, template_files
from vlrepro.project.merging import commit_changed, merge
from vlrepro.project.params_file import with_new_keys, with_safer_default
from vlrepro.project.repository import FIRST_SUBJECT, TRAILER
from vlrepro.project.version import VERSION, project_version

_PIPELINE, _PARAMS = "dvc.yaml", "params.yaml"
_SUBJECT = f"Upgrade to vlrepro {VERSION}"
_BY_HAND = "Make a new project with `vlrepro init`, and copy your params and edits into it."


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)]


def _require_ready(project: Path) -> str:
    """Returns the last unedited commit."""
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
    patterns = [f"--grep=^{TRAILER}", f"--grep=^{FIRST_SUBJECT}$"]
    latest = "log", "--topo-order", "--full-history", "-1", "--format=%H"
    # By the library's path, since other projects may share the repository.
    if not (base := git(project, *latest, *patterns, "--", LIBRARY, check=False)):
        raise UserError(
            f"{project} lacks the commit that `init` or `upgrade` made, so your edits cannot be "
            f"told from vlrepro's. In a shallow clone, run `git fetch --unshallow`. {_BY_HAND}"
        )
    dirty = git(project, "status", "--porcelain", "--untracked-files=no", "--", ".").splitlines()
    dirty += git(project, "status", "--porcelain", "--", "src").splitlines()
    if dirty or git(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False):
        names = some_of(sorted({line[3:] for line in dirty})) or "a merge"
        raise UserError(
            f"The project has uncommitted changes: {names}. Commit or stash them first."
        )
    return base


def _require_unedited(folder: Path) -> None:
    """Edits in the merge's base, as after an amended commit or a rebase, would be undone."""
    found, record = library_hashes(Source(folder / "src")), folder / "src" / UNEDITED_HASHES
    wanted = hash_value(read_manifest(record, _BY_HAND)["code"]) if record.exists() else None
    if hash_value(found) != (wanted or moved.RELEASED_CODE):
        raise UserError(
            "The commit that `init` or `upgrade` made holds edited source, so an upgrade would "
            f"undo those edits. {_BY_HAND}"
        )


def _follow_moves(folder: Path) -> None:
    if (folder / "src" / UNEDITED_HASHES).exists():
        return
    for path in [path for path in folder.rglob("*") if path.is_file()]:
        if path.suffix == ".py" and not path.is_symlink():
            code = path.read_bytes().decode(errors="surrogateescape")
            path.write_bytes(moved.with_new_imports(code).encode(errors="surrogateescape"))
        if path.is_relative_to(folder / LIBRARY):
            target = folder / moved.with_new_names(path.relative_to(folder).as_posix())
            target.parent.mkdir(parents=True, exist_ok=True)
            path.rename(target)


def _family(pipeline: str) -> str:
    released = re.search(r"-m vlrepro\.(\w+)\.stages\.", pipeline)
    if name := family_name(pipeline) or (released and released[1].replace("_", "-")):
        return name
    raise UserError(f"{_PIPELINE} has none of vlrepro's stages. Restore it from git.")


def _sweep_up(library: Path) -> None:
    """Bytecode would keep the folders of moved packages alive."""
    for cache in list(library.rglob("__pycache__")):
        shutil.rmtree(cache)
    for folder in sorted(library.rglob("*/"), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def _new_pipeline(project: Path, family: Family, base: str, is_old: bool) -> str:
    """Merges it by its structure, not by its lines."""
    pipelines = [read_text(project / _PIPELINE), base]
    if is_old:
        pipelines = list(map(moved.with_new_names, pipelines))
    return render_pipeline(family, "", *pipelines)


def _new_params(project: Path, family: Family | None) -> tuple[str, list[str]]:
    """Adds new keys and replaces unsafe defaults. Also returns what to tell the user."""
    params, messages = (project / _PARAMS).read_bytes().decode("utf-8-sig", "surrogateescape"), []
    preset = read_text(family.presets[family.default_preset]) if family else ""
    params, keys = with_new_keys(params, family.params_type if family else None, preset)
    if keys:
        messages.append(f"these keys are new: {', '.join(keys)}.")
    history = git(project, "log", "--patch", "--no-color", "--format=", "--", _PARAMS)
    for migration in MIGRATIONS:
        if _numbers(project_version(project)) < _numbers(migration.version):
            for default in migration.safer_defaults:
                params, message = with_safer_default(params, default, history, preset)
                messages += [message] if message else []
    return params, messages


def upgrade(project: Path) -> None:
    base, full_name = _require_ready(project), _family(read_text(project / _PIPELINE))
    name = full_name.partition("/")[0]
    is_old = not (project / "src" / UNEDITED_HASHES).exists()
    is_built_in = family_packages().get(name, "custom").startswith("vlrepro")
    family = find_family(full_name) if is_built_in else None
    base_pipeline = git(project, "show", f"{base}:./{_PIPELINE}") + "\n"
    in_base = git(project, "ls-tree", "-r", "--name-only", base).splitlines()
    files = template_files(name)
    kept = [file for file in files if file not in in_base and os.path.lexists(project / file)]
    files = {file: text for file, text in files.items() if file not in kept}

    def as_base(folder: Path) -> None:
        _require_unedited(folder)
        _follow_moves(folder)

    def as_new(folder: Path) -> None:
        shutil.rmtree(folder / LIBRARY)
        copy_library(folder)
        stock = {_PIPELINE: render_pipeline(family)} if family else {}
        for file, text in (files | stock).items():
            write_text(folder / file, text)

    def as_ours(folder: Path) -> None:
        _follow_moves(folder)
        if family:  # so that git takes the new one, which is then replaced
            write_text(folder / _PIPELINE, base_pipeline)

    base = commit_changed(project, base, base, as_base, "Move vlrepro's files to their new places")
    new = commit_changed(
        project, base, base, as_new, f"vlrepro {VERSION}, unedited\n\n{TRAILER}{VERSION}"
    )
    if new == base:
        say(f"The project already has this vlrepro, {VERSION}.")
        _say_reruns(project)
        return
    params, messages = _new_params(project, family)
    changed = {_PARAMS: params} if messages else {}
    if not (project / SETUPS).exists():
        changed[str(SETUPS)] = ""
    if family:
        changed[_PIPELINE] = _new_pipeline(project, family, base_pipeline, is_old)
    ours = commit_changed(project, "HEAD", base, as_ours, "The project's edits")
    conflicts = merge(project, ours, new, _SUBJECT, changed)
    _sweep_up(project / LIBRARY)
    for message in messages:
        say(f"{_PARAMS}: {message}")
    say_kept(kept)
    if any(project.glob(f"work/*/{'[0-9a-f]' * 16}/step-*.pt")):
        say(
            "Checkpoints in work/ stay, but a stage whose code has changed starts afresh. To "
            "finish a run first, go back with `git reset --merge ORIG_HEAD`."
        )
    if conflicts:
        raise UserError(
            f"CONFLICT: your edits and the new version both change {', '.join(conflicts)}. "
            "`git status` and `git diff` show where. Settle them, then `git add` and `git commit`; "
            "`vlrepro upgrade` then says which stages will rerun. `git merge --abort` undoes it."
        )
    say(f"Upgraded to vlrepro {VERSION}, in one merge commit. Install its requirements.txt.")
    _say_reruns(project)


def _say_reruns(project: Path) -> None:
    """In the project's own source, which now has the user's params and families."""
    for file in filter(None, git(project, "ls-files", "-z", "*.py").split("\0")):
        if lost := moved.lost_imports(project / file, project / "src"):
            say(f"Warning: {file} imports {some_of(lost)}, now renamed or elsewhere. Correct it.")
    command = [sys.executable, "-P", "-m", "vlrepro.project.reruns"]
    variables = {**os.environ, "PYTHONPATH": str(project / "src")}
    if subprocess.run(command, cwd=project, env=variables).returncode:
        raise UserError(
            "The upgrade is committed, but the project fails as shown above. Correct that."
        )
