"""One version of the library as source text, cut into top-level blocks, and where those moved.

A table in `moves/` lists what moved on the way to its version. Names there lack `vlrepro.`:

    old.module -> new.module            it was moved, renamed, or merged into that one
    old.package.* -> new.package.*      with every module and file in it
    old.module:a,b -> new.module        these definitions were split off
    old.module:a -> new.module:b        this one was renamed
    old.module:a,b -> removed
    old.module -> removed

A definition that kept its name needs no line, unless several modules have one of that name.
"""

import ast
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from importlib.util import resolve_name
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vlrepro.io.importing import module_name

TABLES = Path(__file__).with_name("moves")
DOCSTRING = "__doc__"
_PACKAGE, _REMOVED = "vlrepro", "removed"


class Name(NamedTuple):
    """A definition in a module, or with an empty `name` the module itself."""

    module: str
    name: str = ""

    def __str__(self) -> str:
        return f"{self.module}.{self.name}" if self.name else self.module


@dataclass(frozen=True)
class Block:
    """A top-level statement with the comments above it, or only comments."""

    node: ast.stmt | None
    start: int  # lines are counted from 0, and `end` is the first after it
    end: int
    text: str
    names: tuple[str, ...]  # those that it defines

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def _defined_by(node: ast.stmt) -> tuple[str, ...]:
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        return (node.name,)
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        names = (each for target in targets for each in ast.walk(target))
        return tuple(n.id for n in names if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    return ()


def imported_from(node: ast.ImportFrom, package: str) -> str:
    """Return the absolute name of the module that `node`, in a file of `package`, imports from."""
    try:
        return resolve_name("." * node.level + (node.module or ""), package)
    except ImportError:
        return ""


class Module:
    """A parsed Python file. Its `path` starts in `src/`. Raises SyntaxError if it is not valid."""

    def __init__(self, path: str, text: str) -> None:
        self.path, self.text, self.tree = path, text, ast.parse(text)
        self.name, self.package = module_name(path), module_name(str(PurePosixPath(path).parent))
        self.lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]

    @cached_property
    def blocks(self) -> list[Block]:
        blocks: list[Block] = []
        for node in self.tree.body:
            names = _defined_by(node)
            if not blocks and ast.get_docstring(self.tree) is not None:
                names = (DOCSTRING,)
            start = blocks[-1].end if blocks else 0
            if node.lineno <= start:  # after a semicolon, so it joins the block of its line
                last = blocks.pop()
                start, names = last.start, last.names + names
            blocks.append(self._block(node, start, node.end_lineno or 0, names))
        comments = self._block(None, blocks[-1].end if blocks else 0, len(self.lines), ())
        return [*blocks, comments] if comments.text else blocks

    def _block(self, node: ast.stmt | None, start: int, end: int, names: tuple[str, ...]) -> Block:
        while start < end and not self.lines[start].strip():
            start += 1
        return Block(node, start, end, "".join(self.lines[start:end]), names)

    @cached_property
    def definitions(self) -> dict[str, Block]:
        return {name: block for block in self.blocks for name in block.names}

    @cached_property
    def imports(self) -> dict[str, Name]:
        """What each name that its top-level imports bind stands for."""
        return dict(self.bindings(self.tree.body))

    def bindings(self, nodes: Sequence[ast.AST]) -> Iterator[tuple[str, Name]]:
        """Yield each name that the imports among `nodes` bind. `import a.b` binds `a.b`."""
        for node in nodes:
            if isinstance(node, ast.Import):
                for alias in node.names:
                    yield alias.asname or alias.name, Name(alias.name)
            elif isinstance(node, ast.ImportFrom):
                source = imported_from(node, self.package)
                for alias in node.names:
                    yield alias.asname or alias.name, Name(source, alias.name)


class Library:
    """The files of one copy of vlrepro, by their paths from `src/`."""

    def __init__(self, files: Mapping[str, bytes]) -> None:
        self.files = files
        self.paths = {module_name(path): path for path in files if path.endswith(".py")}
        self.folders = {str(folder) for path in files for folder in PurePosixPath(path).parents}
        self.module = cache(self._parse)

    def _parse(self, name: str) -> Module:
        return Module(self.paths[name], as_text(self.files[self.paths[name]]))

    def defines(self, name: Name) -> bool:
        return name.module in self.paths and name.name in self.module(name.module).definitions

    @cached_property
    def modules_defining(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for module in self.paths:
            for name in self.module(module).definitions:
                found[name].append(module)
        return found


def as_text(content: bytes) -> str:
    return content.decode("utf-8-sig", "surrogateescape").replace("\r\n", "\n")


def as_bytes(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


@dataclass(frozen=True)
class Table:
    """What moved between two versions. A target of None was removed."""

    names: dict[Name, Name | None]
    packages: dict[str, str]

    @classmethod
    def parse(cls, text: str) -> "Table":
        table = cls({}, {})
        for line in text.splitlines():
            if not line or line.startswith("#"):
                continue
            old, new = line.split(" -> ")
            module, _, names = f"{_PACKAGE}.{old}".partition(":")
            new_module, _, new_name = f"{_PACKAGE}.{new}".partition(":")
            if module.endswith(".*"):
                table.packages[module.removesuffix(".*")] = new_module.removesuffix(".*")
                continue
            for name in names.split(","):
                target = None if new == _REMOVED else Name(new_module, new_name or name)
                table.names[Name(module, name)] = target
        return table

    def without_present(self, library: Library) -> "Table":
        """Drop the lines about what is still there, for a copy made after some of the moves."""
        names = {
            old: new
            for old, new in self.names.items()
            if not (library.defines(old) if old.name else old.module in library.paths)
        }
        folders = {folder.replace("/", ".") for folder in library.folders}
        return Table(names, {old: new for old, new in self.packages.items() if old not in folders})

    def follow(self, old: Name) -> Name | None:
        if old in self.names:
            return self.names[old]
        if Name(old.module) in self.names:
            module = self.names[Name(old.module)]
            return module and Name(module.module, old.name)
        return Name(self.in_new_package(old.module), old.name)

    def in_new_package(self, dotted: str) -> str:
        for package in sorted(self.packages, key=len, reverse=True):
            if f"{dotted}.".startswith(f"{package}."):
                return self.packages[package] + dotted.removeprefix(package)
        return dotted


def read_table(version: str) -> Table:
    return Table.parse((TABLES / f"{version}.txt").read_text("utf-8"))


class Moves:
    """Finds each module, definition and file of an `old` library in a `new` one."""

    def __init__(self, old: Library, new: Library, tables: Sequence[Table]) -> None:
        self.old, self.new, self._tables = old, new, tables
        # Where a user's own modules and definitions go, and edited ones that were found by content.
        self.placed: dict[Name, Name] = {}

    def _listed(self, old: Name) -> Name | None:
        name: Name | None = old
        for table in self._tables:
            name = name and table.follow(name)
        return name

    def is_removed(self, old: Name) -> bool:
        """Tell whether a table lists the definition, or its module, as removed."""
        return self._listed(old) is None

    def is_module(self, dotted: str) -> bool:
        return dotted in self.old.paths or Name(dotted) in self.placed

    def definition(self, old: Name) -> Name | None:
        """Find a definition: where the tables lead, or else the nearest one of that name."""
        if old in self.placed:
            return self.placed[old]
        if own_module := self.placed.get(Name(old.module)):
            return Name(own_module.module, old.name)
        if (listed := self._listed(old)) is None:
            return None
        module, name = listed
        for candidate in (name, name.removeprefix("_"), f"_{name}"):
            if self.new.defines(Name(module, candidate)):
                return Name(module, candidate)
        if name == DOCSTRING:
            return None
        nearness = {m: _shared_depth(m, module) for m in self.new.modules_defining.get(name, [])}
        nearest = [m for m, depth in nearness.items() if depth == max(nearness.values())]
        return Name(nearest[0], name) if len(nearest) == 1 else None

    def module(self, old: str) -> str | None:
        """Find a module: where the tables lead, or else where most of its definitions went."""
        if Name(old) in self.placed:
            return self.placed[Name(old)].module
        if (listed := self._listed(Name(old))) and listed.module in self.new.paths:
            return listed.module
        if old not in self.old.paths:
            return None
        found = (self.definition(Name(old, name)) for name in self.old.module(old).definitions)
        counts = Counter(name.module for name in found if name)
        return counts.most_common(1)[0][0] if counts else None

    def imported(self, old: Name) -> Name | None:
        """Find what `from MODULE import NAME` gave: a module, a definition, or another's import."""
        if not old.name or self.is_module(str(old)):
            module = self.module(str(old))
            return Name(module) if module else None
        if old not in self.placed and old.module in self.old.paths and not self.old.defines(old):
            source = self.old.module(old.module).imports.get(old.name)
            if source:
                return self.imported(source) if is_ours(source.module) else source
        return self.definition(old)

    def folder(self, old: str) -> str:
        """Find a folder by its path. The files of a dissolved package go to the one above it."""
        dotted = old.replace("/", ".")
        for table in self._tables:
            dotted = table.in_new_package(dotted)
        new = dotted.replace(".", "/") if dotted != old.replace("/", ".") else old
        if new in self.new.folders or old == _PACKAGE:
            return new
        parent, _, name = old.rpartition("/")
        is_dissolved = f"{old}/__init__.py" in self.old.files
        return self.folder(parent) if is_dissolved else f"{self.folder(parent)}/{name}"

    def file(self, old: str) -> str | None:
        """Find a file by its path from `src/`."""
        if old in self.old.files and old.endswith(".py"):
            module = self.module(module_name(old))
            return self.new.paths[module] if module else None
        folder, _, name = old.rpartition("/")
        return f"{self.folder(folder)}/{name}"


def is_ours(module: str) -> bool:
    return module.partition(".")[0] == _PACKAGE


def _shared_depth(module: str, other: str) -> int:
    depth = 0
    for part, other_part in zip(module.split("."), other.split("."), strict=False):
        if part != other_part:
            break
        depth += 1
    return depth
