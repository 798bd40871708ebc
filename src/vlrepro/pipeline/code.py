"""Which source files a piece of code can reach, and their hashes. It reads them and runs none.

A unit is a module, or a file of data that a module names. In a `settings.py`, which every stage
shares, each definition is a unit of its own. A module or a package that sets
`AFFECTS_RESULTS = False` is left out, with all that only it imports.
"""

import ast
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from importlib.util import resolve_name
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, hash_value
from vlrepro.io.provenance import SOURCE

AFFECTS_RESULTS = False
_DYNAMIC_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "run_path"}


def _is_prose(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _meaning(node: object) -> object:
    """Unlike `ast.dump`, the same in every Python: newer ones add empty fields and strings."""
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["f", *(_meaning(part) for part in node.values if getattr(part, "value", 0) != "")]
    if isinstance(node, ast.AST):
        parts = {name: _meaning(value) for name, value in ast.iter_fields(node) if value}
        return [type(node).__name__, {name: part for name, part in parts.items() if part}]
    if isinstance(node, list):
        return [_meaning(item) for item in node if not _is_prose(item)]
    return node


def _defined_name(node: ast.stmt) -> str | None:
    if isinstance(node, ast.ClassDef | ast.FunctionDef):
        return node.name
    if isinstance(node, ast.Assign) and len(node.targets) == 1:
        return getattr(node.targets[0], "id", None)
    return None


def _imports(node: ast.AST, file: str) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    if isinstance(node, ast.ImportFrom) and node.level <= file.count("/"):
        package = ".".join(file.split("/")[:-1])
        module = resolve_name("." * node.level + (node.module or ""), package)
        return [f"{module}.{alias.name}" for alias in node.names]
    return []


def _by_definition(body: list[ast.stmt]) -> dict[str, list[ast.stmt]]:
    """Each with the imports that it uses. An import that none uses belongs to the rest."""
    units: dict[str, list[ast.stmt]] = defaultdict(list, {"": []})
    imports: list[tuple[str, ast.stmt]] = []
    for node in body:
        if isinstance(node, ast.ImportFrom):
            for alias in node.names:
                alone = ast.ImportFrom(node.module, [alias], node.level)
                imports.append((alias.asname or alias.name, alone))
        elif isinstance(node, ast.Import):
            imports += [(alias.asname or alias.name, ast.Import([alias])) for alias in node.names]
        else:
            units[_defined_name(node) or ""].append(node)
    names = {unit: _names_in(statements) for unit, statements in units.items()}
    for name, statement in imports:
        for unit in [unit for unit in units if name in names[unit]] or [""]:
            units[unit].append(statement)
    return dict(units)


def _names_in(statements: list[ast.stmt]) -> set[str]:
    return {node.id for each in statements for node in ast.walk(each) if isinstance(node, ast.Name)}


def _params_key(node: ast.expr) -> str | None:
    """`a.b` for `params.a.b` or `self.params.a.b`."""
    names: list[str] = []
    while isinstance(node, ast.Attribute) and node.attr != "params":
        names, node = [node.attr, *names], node.value
    return ".".join(names) if getattr(node, "id", getattr(node, "attr", "")) == "params" else None


@dataclass
class Reach:
    """All that some code can get at."""

    hashes: dict[str, str] = field(default_factory=dict)  # by unit
    packages: dict[str, str] = field(default_factory=dict)  # other people's, and who imports each
    words: set[str] = field(default_factory=set)  # the attributes and strings that it spells out
    params: set[str] = field(default_factory=set)  # the keys that it reads as `params.a.b`


class Source:
    """A unit is named by its path under `root`, and any definition after a colon."""

    def __init__(self, root: Path = SOURCE) -> None:
        self.root, self._is_site = root, any(root.glob("*.dist-info"))
        self._parsed: dict[str, dict[str, list[ast.stmt]]] = {}
        self._hashes: dict[str, str] = {}

    def _units(self, file: str) -> dict[str, list[ast.stmt]]:
        """The statements of each, by definition. The rest of the module is under ""."""
        if file not in self._parsed:
            path = self.root / file
            try:
                body = ast.parse(path.read_bytes()).body
            except (SyntaxError, ValueError) as error:
                place = f"{path}, line {getattr(error, 'lineno', 1)}"
                raise UserError(f"{place}: {getattr(error, 'msg', error)}. Correct it.") from None
            self._parsed[file] = _by_definition(body) if path.name == "settings.py" else {"": body}
        return self._parsed[file]

    def hash(self, unit: str) -> str | None:
        """Of a module without its comments, docstrings and layout. None if there is none."""
        file, _, name = unit.partition(":")
        if unit not in self._hashes and (self.root / file).is_file():
            if not file.endswith(".py"):
                self._hashes[unit] = hash_file(self.root / file)[:16]
            elif name in self._units(file):
                self._hashes[unit] = hash_value(_meaning(self._units(file)[name]))[:16]
        return self._hashes.get(unit)

    def units_under(self, folder: Path) -> list[str]:
        files = (path.relative_to(self.root).as_posix() for path in sorted(folder.rglob("*.py")))
        return [_unit(file, name) for file in files for name in self._units(file)]

    def units_named(self, dotted: str) -> list[str]:
        """What importing it runs: its packages, its module and, of settings, the definition."""
        parts, units = dotted.split("."), list[str]()
        if not all(map(str.isidentifier, parts[:-1])) or (self._is_site and parts[0] != "vlrepro"):
            return []
        for depth, part in enumerate(parts, start=1):
            stem = "/".join(parts[:depth])
            files = [f"{stem}/__init__.py", f"{stem}.py"] if part.isidentifier() else []
            if not (file := next((f for f in files if (self.root / f).is_file()), None)):
                continue
            defined = self._units(file)
            if any(map(_is_opt_out, defined[""])):
                break
            is_one = depth < len(parts) and parts[depth] in defined
            units += [_unit(file, name) for name in (["", parts[depth]] if is_one else defined)]
        return units

    def reach(self, names: Iterable[str], without: Iterable[str] = ()) -> Reach:
        """From dotted `names`, and never through the definitions that are named in `without`."""
        reach, pending = Reach(), [unit for name in names for unit in self.units_named(name)]
        seen = {unit for name in without for unit in self.units_named(name) if ":" in unit}
        while pending:
            if (unit := pending.pop()) not in seen:
                seen.add(unit)
                reach.hashes[unit] = self.hash(unit) or ""
                pending += self._visit(unit, reach) if ".py:" in f"{unit}:" else []
        reach.hashes = dict(sorted(reach.hashes.items()))
        return reach

    def _visit(self, unit: str, reach: Reach) -> Iterator[str]:
        file, _, name = unit.partition(":")
        defined = self._units(file)
        inner = set[int]()  # the starts of longer chains of attributes
        for node in (node for statement in defined[name] for node in ast.walk(statement)):
            for dotted in _imports(node, file):
                top = dotted.partition(".")[0]
                if top not in sys.stdlib_module_names and not self._holds(top):
                    reach.packages[top] = file
                yield from self.units_named(dotted)
            if isinstance(node, ast.Name) and node.id in defined:
                yield _unit(file, node.id)
            elif isinstance(node, ast.Attribute):
                reach.words.add(node.attr)
                inner.add(id(node.value))
                if id(node) not in inner and (key := _params_key(node)):
                    reach.params.add(key)
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                reach.words.add(node.value)
                yield from self.data_files(node.value, (self.root / file).parent)
            if getattr(node, "id", getattr(node, "attr", None)) in _DYNAMIC_IMPORTS:
                yield from self.units_under(self.root / "vlrepro" if self._is_site else self.root)

    def _holds(self, top: str) -> bool:
        is_here = (self.root / top).is_dir() or (self.root / f"{top}.py").is_file()
        return top == "vlrepro" if self._is_site else is_here

    def data_files(self, text: str, beside: Path) -> Iterator[str]:
        """Those under the root that `text` names, from `beside` or from the project's folder."""
        if not (0 < len(text) < 200 and text.isprintable() and text.strip("./")):
            return
        for path in (start / text for start in (beside, self.root.parent)):
            if path.is_relative_to(self.root) and path != self.root and ".." not in path.parts:
                is_data_folder = path.is_dir() and not any(path.rglob("*.py"))
                for file in sorted(path.rglob("[!.]*")) if is_data_folder else [path]:
                    if file.is_file() and file.suffix != ".pyc":
                        yield file.relative_to(self.root).as_posix()


def _unit(file: str, name: str) -> str:
    return f"{file}:{name}" if name else file


def _is_opt_out(node: ast.stmt) -> bool:
    is_false = getattr(getattr(node, "value", None), "value", None) is False
    return _defined_name(node) == "AFFECTS_RESULTS" and is_false


def files_of(units: Iterable[str]) -> list[str]:
    return sorted({f"src/{unit.partition(':')[0]}" for unit in units})
