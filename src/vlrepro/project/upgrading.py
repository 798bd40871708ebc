"""Merges the installed vlrepro into a project, through git.

The commits that `init` and `upgrade` write form a line of unedited versions. An upgrade adds one to
that line, and merges it into the project's branch.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from vlrepro.errors import UserError, say, some_of
from vlrepro.families.registry import family_packages, find_family
from vlrepro.io.files import hash_value, read_manifest, write_text
from vlrepro.io.git import author_options, git
from vlrepro.io.provenance import PACKAGE
from vlrepro.io.textfiles import read_text
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.definition import family_name, render_pipeline
from vlrepro.pipeline.stock import STOCK, library_hashes
from vlrepro.project import moved
from vlrepro.project.creation import FIRST_SUBJECT, LIBRARY, TRAILER, copy_library, template_files
from vlrepro.project.new_keys import with_new_keys
from vlrepro.project.version import VERSION, project_version

_PIPELINE, _PARAMS = "dvc.yaml", "params.yaml"
_BY_HAND = "Make a new project with `vlrepro init`, and copy your params and edits into it."


def _git(folder: Path, *arguments: str | Path, check: bool = True) -> str:
    """Without hooks: DVC's would check out data at each step."""
    options = ["-c", f"core.hooksPath={os.devnull}", *author_options(folder)]
    return git(folder, *options, *arguments, check=check)


def _require_ready(project: Path) -> str:
    """Returns the last unedited commit."""
    if (project / LIBRARY).resolve() == PACKAGE:
        raise UserError(
            "This vlrepro is the project's own source, so there is nothing newer. Install a newer "
            "one, such as with `pip install git+URL`, and run `vlrepro upgrade` again."
        )
    theirs = project_version(project)
    if [*map(int, re.findall(r"\d+", theirs))] > [*map(int, re.findall(r"\d+", VERSION))]:
        raise UserError(
            f"The project has vlrepro {theirs}, and {VERSION} is installed. Install that."
        )
    patterns = [f"--grep=^{TRAILER}", f"--grep=^{FIRST_SUBJECT}$"]
    base = git(project, "log", "--topo-order", "-1", "--format=%H", *patterns, check=False)
    if not base or git(project, "rev-parse", "--show-prefix"):
        raise UserError(
            f"{project} lacks the commit that `init` or `upgrade` made, so your edits cannot be "
            f"told from vlrepro's. In a shallow clone, run `git fetch --unshallow`. {_BY_HAND}"
        )
    dirty = git(project, "status", "--porcelain", "--untracked-files=no").splitlines()
    dirty += git(project, "status", "--porcelain", "--", "src").splitlines()
    if dirty or git(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False):
        names = some_of(sorted({line[3:] for line in dirty})) or "a merge"
        raise UserError(
            f"The project has uncommitted changes: {names}. Commit or stash them first."
        )
    return base


def _commit(
    project: Path, start: str, parent: str, change: Callable[[Path], object], message: str
) -> str:
    """The files of `start` after `change`, as a child of `parent`, unless that has the same."""
    with tempfile.TemporaryDirectory() as place:
        _git(project, "worktree", "add", "--detach", folder := Path(place, "tree"), start)
        try:
            change(folder)
            _git(folder, "add", "--all", "--force")
            tree = _git(folder, "write-tree")
        finally:
            _git(project, "worktree", "remove", "--force", folder)
    is_same = tree == git(project, "rev-parse", f"{parent}^{{tree}}")
    return parent if is_same else _git(project, "commit-tree", tree, "-p", parent, "-m", message)


def _require_unedited(folder: Path) -> None:
    """Edits in the merge's base, as after an amended commit or a rebase, would be undone."""
    found, record = library_hashes(Source(folder / "src")), folder / "src" / STOCK
    wanted = hash_value(read_manifest(record, _BY_HAND)["code"]) if record.exists() else None
    if hash_value(found) != (wanted or moved.RELEASED_CODE):
        raise UserError(
            "The commit that `init` or `upgrade` made holds edited source, so an upgrade would "
            f"undo those edits. {_BY_HAND}"
        )


def _follow_moves(folder: Path) -> None:
    if (folder / "src" / STOCK).exists():
        return
    files = [path for path in (folder / "src").rglob("*") if path.is_file()]
    for path in files:
        if path.suffix == ".py":
            code = path.read_bytes().decode(errors="surrogateescape")
            path.write_bytes(moved.with_new_imports(code).encode(errors="surrogateescape"))
        target = folder / moved.with_new_names(path.relative_to(folder).as_posix())
        target.parent.mkdir(parents=True, exist_ok=True)
        path.rename(target)


def _family(pipeline: str) -> str:
    released = re.search(r"-m vlrepro\.(\w+)\.stages\.", pipeline)
    if name := family_name(pipeline) or (released and released[1].replace("_", "-")):
        return name
    raise UserError(f"{_PIPELINE} has none of vlrepro's stages. Restore it from git.")


def _merge(project: Path, ours: str, theirs: str) -> None:
    """Leaves the branch in mid-merge with `theirs`. `ours` stands in for the branch's files."""
    branch = git(project, "symbolic-ref", "--quiet", "HEAD", check=False)
    head = git(project, "rev-parse", "HEAD")
    _git(project, "checkout", "--quiet", "--detach", ours)
    try:
        _git(project, "merge", "--no-ff", "--no-commit", "-X", "no-renames", theirs, check=False)
        has_begun = git(project, "rev-parse", "--verify", "--quiet", "MERGE_HEAD", check=False)
    finally:
        back = (
            ["symbolic-ref", "HEAD", branch]
            if branch
            else ["update-ref", "--no-deref", "HEAD", head]
        )
        _git(project, *back)
    if not has_begun:
        _git(project, "reset", "--merge")
        raise UserError(f"git refused to merge. `git merge --no-commit {theirs[:12]}` says why.")
    write_text(project / git(project, "rev-parse", "--git-path", "MERGE_MSG"), _subject() + "\n")


def _subject() -> str:
    return f"Upgrade to vlrepro {VERSION}"


def _sweep_up(library: Path) -> None:
    """Bytecode would keep the folders of moved packages alive."""
    for cache in list(library.rglob("__pycache__")):
        shutil.rmtree(cache)
    for folder in sorted(library.rglob("*/"), reverse=True):
        with suppress(OSError):
            folder.rmdir()


def upgrade(project: Path) -> None:
    base, pipeline = _require_ready(project), read_text(project / _PIPELINE)
    name, is_old = _family(pipeline), not (project / "src" / STOCK).exists()
    is_built_in = family_packages().get(name, "custom").startswith("vlrepro")
    family = find_family(name) if is_built_in else None
    base_pipeline = git(project, "show", f"{base}:{_PIPELINE}") + "\n"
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
        if family:  # merged below, by its structure
            write_text(folder / _PIPELINE, base_pipeline)

    base = _commit(project, base, base, as_base, "Move vlrepro's files to their new places")
    new = _commit(project, base, base, as_new, f"vlrepro {VERSION}, unedited\n\n{TRAILER}{VERSION}")
    if new == base:
        say(f"The project already has this vlrepro, {VERSION}.")
        return _say_reruns(project)
    changed = {}
    if family:
        if is_old:
            pipeline, base_pipeline = map(moved.with_new_names, (pipeline, base_pipeline))
        changed[_PIPELINE] = render_pipeline(family, "", pipeline, base_pipeline)
        params = (project / _PARAMS).read_bytes().decode("utf-8-sig", "surrogateescape")
        params, keys = with_new_keys(
            params, family.params_type, read_text(family.presets["default"])
        )
        if keys:
            changed[_PARAMS] = params
            say(f"{_PARAMS} has new keys, whose values change nothing: {', '.join(keys)}.")
    _merge(project, _commit(project, "HEAD", base, as_ours, "The project's edits"), new)
    for file, text in changed.items():
        (project / file).write_bytes(text.encode(errors="surrogateescape"))
        _git(project, "add", file)
    _sweep_up(project / LIBRARY)
    for file in kept:
        say(f"Kept your {file}. vlrepro's own is in {LIBRARY}/project/template/.")
    if any(project.glob(f"work/*/{'[0-9a-f]' * 16}/step-*.pt")):
        say("Warning: an unfinished run in work/ resumes only if its stage's code is unchanged.")
    if conflicts := git(project, "diff", "--name-only", "--diff-filter=U").splitlines():
        raise UserError(
            f"CONFLICT: your edits and the new version both change {', '.join(conflicts)}. "
            "`git status` and `git diff` show where. Settle them, then `git add` and `git commit`; "
            "`vlrepro upgrade` then says which stages will rerun. `git merge --abort` undoes it."
        )
    _git(project, "commit", "--quiet", "-m", _subject())
    say(f"Upgraded to vlrepro {VERSION}, in one merge commit. `make install` updates the packages.")
    _say_reruns(project)
    if is_old and (project / "dvc.lock").is_file():
        say(
            "Training is as it was. To keep a trained model, `dvc repro` the stage before training, "
            "then `dvc commit --force` each training stage, then `dvc repro`."
        )
    return None


def _say_reruns(project: Path) -> None:
    """In the project's own source, which now has the user's params and families."""
    command = [sys.executable, "-P", "-m", "vlrepro.project.reruns"]
    variables = {**os.environ, "PYTHONPATH": str(project / "src")}
    if subprocess.run(command, cwd=project, env=variables).returncode:
        raise UserError(
            "The upgrade is committed, but the project fails as shown above. Correct that."
        )
