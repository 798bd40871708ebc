"""A project's place in git: its first commit, and the merge by which it is upgraded.

The commits that `init` and `upgrade` write form a line of unedited versions. An upgrade adds one to
that line, and merges it into the project's branch. The merge is worked out aside and then noted in
a journal, so a killed upgrade has either changed nothing or can be finished.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

from vlrepro.errors import UserError, say, some_of
from vlrepro.io.files import hash_value, write_json, write_text
from vlrepro.io.git import author_options, git
from vlrepro.project.version import VERSION

FIRST_SUBJECT, TRAILER = "Start the project", "Unedited-vlrepro: "  # how `upgrade` finds its base
_WITHOUT_HOOKS = "-c", f"core.hooksPath={os.devnull}"  # DVC's would check out data at each step
_OURS, _THEIRS = "yours", f"vlrepro {VERSION}"  # the labels of a conflict's sides
_PLAIN, _EXECUTABLE, _ABSENT = "100644", "100755", "000000"  # git's modes of a file


def repository_for(folder: Path) -> Path | None:
    """Find the root of the repository that a project in `folder` would belong to."""
    if not (root := git(folder, "rev-parse", "--show-toplevel", check=False)):
        return None
    if git(folder, "check-ignore", "--no-index", "dvc.yaml", check=False):
        say(f"The repository in {root} ignores {folder}, so the project gets one of its own.")
        return None
    return Path(root)


def commit_project(folder: Path, names: Sequence[str]) -> None:
    """Commit only these files, whatever else is staged.

    `dvc exp run` needs a commit to start from, and `upgrade` a base that no hook has reformatted.
    """
    message = f"{FIRST_SUBJECT}\n\n{TRAILER}{VERSION}"
    options = *_WITHOUT_HOOKS, *author_options(folder)
    try:
        git(folder, "add", "--force", "--", *names)
        # It is empty where a run was killed just after its commit.
        git(folder, *options, "commit", "--quiet", "--allow-empty", "-m", message, "--only", *names)
    except BaseException:
        git(folder, "reset", "--quiet", "--", *names, check=False)
        raise


@dataclass(frozen=True)
class Conflict:
    """A file's three versions, where None is no file, and the text that is left to settle."""

    base: bytes | None
    ours: bytes | None
    theirs: bytes | None
    marked: bytes


def conflict_markers(ours: bytes, theirs: bytes) -> bytes:
    return b"<<<<<<< %s\n%s=======\n%s>>>>>>> %s\n" % (
        _OURS.encode(),
        ours,
        theirs,
        _THEIRS.encode(),
    )


def merge_contents(
    base: bytes | None, ours: bytes | None, theirs: bytes | None
) -> bytes | Conflict | None:
    """Merge two changes of one file by lines, as git does. None is no file."""
    if ours == base:
        return theirs
    if theirs in (base, ours):
        return ours
    if ours is None or theirs is None:
        return Conflict(base, ours, theirs, ours or theirs or b"")
    with tempfile.TemporaryDirectory() as place:
        for name, content in {"ours": ours, "base": base or b"", "theirs": theirs}.items():
            Path(place, name).write_bytes(content)
        labels = "-L", _OURS, "-L", "before", "-L", _THEIRS
        command = ["git", "merge-file", "--stdout", *labels, "ours", "base", "theirs"]
        result = subprocess.run(command, cwd=place, capture_output=True)
    if result.returncode:  # a binary file gives no text
        return Conflict(base, ours, theirs, result.stdout or ours)
    return result.stdout


class _Change(NamedTuple):
    path: str  # from the repository's root
    old_id: str
    new_id: str
    new_mode: str


@dataclass(frozen=True)
class Merge:
    """All that is needed to bring a merge into the working files, as the journal holds it."""

    head: str
    theirs: str
    subject: str
    tree: str  # the result, with any conflict markers
    commit: str | None  # None if there are conflicts
    conflicts: list[str]  # their paths from the project
    unmerged: list[str]  # their entries in git's index
    messages: list[str]  # for the user, once it is done


class Repository:
    """The git repository around a project. Paths start from the project's folder."""

    def __init__(self, project: Path) -> None:
        self._project = project
        self._root = Path(git(project, "rev-parse", "--show-toplevel"))
        self._prefix = git(project, "rev-parse", "--show-prefix")
        self._journal = self._git_file(f"vlrepro-upgrade-{hash_value(self._prefix)[:8]}.json")

    def _git_file(self, name: str) -> Path:
        return self._root / git(self._root, "rev-parse", "--git-path", name)

    def _run(self, *arguments: str, lines: Sequence[str] = (), index: Path | None = None) -> bytes:
        """Run git at the root. `lines` are its input, each ended as its option -z asks.

        It has its own session and reads a file, so that it finishes its step if this process is
        killed, and leaves no lock behind.
        """
        ending = "\0" if "-z" in arguments else "\n"
        variables = {**os.environ, "GIT_INDEX_FILE": str(index)} if index else None
        with tempfile.TemporaryFile() as given:
            given.write(os.fsencode("".join(line + ending for line in lines)))
            given.seek(0)
            result = subprocess.run(
                ["git", *_WITHOUT_HOOKS, *arguments],
                cwd=self._root,
                env=variables,
                stdin=given,
                capture_output=True,
                start_new_session=True,
            )
        if result.returncode:
            reason = os.fsdecode(result.stderr).strip()
            raise UserError(f"`git {' '.join(arguments)}` failed in {self._root}: {reason}")
        return result.stdout

    def _entries(self, commit: str) -> dict[str, tuple[str, str]]:
        """Map the project's files in a commit, without links, to their modes and ids."""
        entries = {}
        for line in filter(None, git(self._project, "ls-tree", "-r", "-z", commit).split("\0")):
            about, path = line.split("\t", 1)
            mode, _, blob = about.split()
            if mode in (_PLAIN, _EXECUTABLE):
                entries[path] = mode, blob
        return entries

    def files(self, commit: str, is_wanted: Callable[[str], bool]) -> dict[str, bytes]:
        """Read those of the project's files in a commit whose paths are wanted."""
        blobs = {path: blob for path, (_, blob) in self._entries(commit).items() if is_wanted(path)}
        output, start, files = self._run("cat-file", "--batch", lines=[*blobs.values()]), 0, {}
        for path in blobs:  # each is a line that ends in its size, its content, and a line break
            header_end = output.index(b"\n", start)
            end = header_end + 1 + int(output[start:header_end].split()[-1])
            files[path], start = output[header_end + 1 : end], end + 1
        return files

    def _store(self, contents: Sequence[bytes]) -> list[str]:
        with tempfile.TemporaryDirectory() as place:
            paths = [Path(place, str(number)) for number in range(len(contents))]
            for path, content in zip(paths, contents, strict=True):
                path.write_bytes(content)
            command = "hash-object", "-w", "--no-filters", "--stdin-paths"
            return self._run(*command, lines=[*map(str, paths)]).decode().split()

    def tree_with(self, commit: str, changes: Mapping[str, bytes | None]) -> str:
        """Store the files of a commit with `changes` made, and return their tree. None deletes."""
        present = self._entries(commit)
        written = {path: content for path, content in changes.items() if content is not None}
        deleted = (path for path in changes if path in present and path not in written)
        lines = [f"0 {present[path][1]}\t{self._prefix}{path}" for path in deleted]
        for path, blob in zip(written, self._store([*written.values()]), strict=True):
            mode = present[path][0] if path in present else _PLAIN
            lines.append(f"{mode} {blob}\t{self._prefix}{path}")
        with tempfile.TemporaryDirectory() as place:
            index = Path(place, "index")
            self._run("read-tree", commit, index=index)
            self._run("update-index", "-z", "--index-info", lines=lines, index=index)
            return self._run("write-tree", index=index).decode().strip()

    def commit(self, tree: str, parents: Sequence[str], message: str) -> str:
        """Make a commit that is on no branch yet."""
        options = [part for parent in parents for part in ("-p", parent)]
        return git(
            self._root, *author_options(self._root), "commit-tree", tree, *options, "-m", message
        )

    def plan_merge(
        self,
        theirs: str,
        changes: Mapping[str, bytes | Conflict | None],
        subject: str,
        messages: list[str],
    ) -> Merge:
        """Prepare the merge of `theirs` that makes these `changes`. No working file changes."""
        head = git(self._root, "rev-parse", "HEAD")
        conflicts = {path: each for path, each in changes.items() if isinstance(each, Conflict)}
        contents = {p: c.marked if isinstance(c, Conflict) else c for p, c in changes.items()}
        tree, unmerged = self.tree_with(head, contents), []
        for path, conflict in conflicts.items():
            unmerged.append(f"0 {head}\t{self._prefix}{path}")  # which removes the merged entry
            for stage, content in enumerate([conflict.base, conflict.ours, conflict.theirs], 1):
                if content is not None:
                    (blob,) = self._store([content])
                    unmerged.append(f"{_PLAIN} {blob} {stage}\t{self._prefix}{path}")
        staged = git(self._root, "diff", "--cached", "--name-only").splitlines()
        if conflicts and staged:
            raise UserError(
                "The upgrade has conflicts, and the commit that settles them would also take "
                f"{some_of(staged)}. Commit or stash what is staged first."
            )
        commit = None if conflicts else self.commit(tree, [head, theirs], subject)
        merge = Merge(head, theirs, subject, tree, commit, sorted(conflicts), unmerged, messages)
        self._require_no_other_content([c for c in self._changes(merge) if not int(c.old_id, 16)])
        return merge

    def stopped_merge(self) -> Merge | None:
        """Return the merge that a killed upgrade had begun to apply, if there is one."""
        if not self._journal.exists():
            return None
        merge = Merge(**json.loads(self._journal.read_bytes()))
        if git(self._root, "rev-parse", "HEAD") in (merge.head, merge.commit):
            self._require_no_other_content(self._changes(merge))
            return merge
        self._journal.unlink()
        if git(self._root, "merge-base", "HEAD", merge.theirs, check=False) == merge.theirs:
            return None  # its conflicts have been settled
        raise UserError(
            f"An upgrade of the commit {merge.head[:12]} was stopped, and the project is now at "
            "another. If that holds a part of the upgrade, go back. Then run `vlrepro upgrade`."
        )

    def _changes(self, merge: Merge) -> list[_Change]:
        output = self._run("diff-tree", "-r", "-z", "--no-renames", merge.head, merge.tree)
        fields, changes = os.fsdecode(output).split("\0"), []
        for about, path in zip(fields[0::2], fields[1::2], strict=False):
            _, new_mode, old_id, new_id, _ = about.split()
            changes.append(_Change(path, old_id, new_id, new_mode))
        return changes

    def _require_no_other_content(self, changes: Sequence[_Change]) -> None:
        """Refuse to overwrite a working file that is neither as before the merge nor as after."""
        paths = {change: self._root / change.path for change in changes}
        there = [change for change, path in paths.items() if path.is_file() and path.stat().st_size]
        blobs = self._run("hash-object", "--stdin-paths", lines=[change.path for change in there])
        for change, blob in zip(there, blobs.decode().split(), strict=True):
            if blob not in (change.old_id, change.new_id):
                raise UserError(
                    f"The upgrade would overwrite {paths[change]}, whose content is not in git. "
                    "Move that file away, and run `vlrepro upgrade` again."
                )

    def apply(self, merge: Merge) -> None:
        """Bring the working files, the index and the branch to the merge. Each step can be redone.

        With conflicts, the repository is left in mid-merge, as `git merge` leaves it.
        """
        write_json(self._journal, asdict(merge))
        changes = self._changes(merge)
        entries = [f"{change.new_mode} {change.new_id}\t{change.path}" for change in changes]
        self._run("update-index", "-z", "--index-info", lines=entries)
        for change in changes:
            if change.new_mode == _ABSENT:
                self._delete(self._root / change.path)
        written = [change.path for change in changes if change.new_mode != _ABSENT]
        self._run("checkout-index", "--force", "--index", "-z", "--stdin", lines=written)
        self._run("update-ref", "ORIG_HEAD", merge.head)  # for the usual way to undo a merge
        if merge.commit:
            self._run("update-ref", "-m", merge.subject, "HEAD", merge.commit)
        else:
            self._run("update-index", "-z", "--index-info", lines=merge.unmerged)
            write_text(self._git_file("MERGE_MSG"), f"{merge.subject}\n")
            write_text(self._git_file("MERGE_HEAD"), f"{merge.theirs}\n")
        self._journal.unlink()

    def _delete(self, file: Path) -> None:
        """Delete a file with its bytecode, which would keep the folder of a moved package alive."""
        for path in (file, *file.parent.glob(f"__pycache__/{file.stem}.*")):
            path.unlink(missing_ok=True)
        for folder in (file.parent / "__pycache__", *file.parents):
            if folder == self._project:
                break
            with suppress(OSError):  # it is not empty
                folder.rmdir()
