"""Rewrites what a user's files say of the library: imports, dotted names and paths."""

import ast
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.util import resolve_name
from itertools import accumulate
from typing import NamedTuple

from vlrepro.project.upgrade.library import Module, Moves, Name, imported_from, is_ours

_MENTION = re.compile(r"(?<![\w.-])vlrepro(?:(?:\.\w+)+|(?:/[\w.-]*\w)+)")
_RELATIVE_NAME = re.compile(r"\.+\w+(\.\w+)+")
_WIDTH = 100


class Replacement(NamedTuple):
    start: int
    end: int
    text: str


def replaced(text: str, replacements: Iterable[Replacement]) -> str:
    """Make the replacements. Of two that overlap, only the one that starts first is made."""
    parts, done = [], 0
    for start, end, new in sorted(replacements, key=lambda each: (each.start, -each.end)):
        if start >= done:
            parts += [text[done:start], new]
            done = end
    return "".join([*parts, text[done:]])


class Positions:
    """Turns the places of a text's syntax nodes, which count bytes, into indices of that text."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._lines)]

    def _index(self, line_number: int, byte: int) -> int:
        before = self._lines[line_number - 1].encode()[:byte].decode()
        return self._starts[line_number - 1] + len(before)

    def of(self, node: ast.stmt | ast.expr) -> tuple[int, int]:
        end = self._index(node.end_lineno or 0, node.end_col_offset or 0)
        return self._index(node.lineno, node.col_offset), end


def import_lines(bindings: Iterable[tuple[str, Name]]) -> list[str]:
    """Write the statements that bind each name to a module or a definition."""
    lines, by_module = [], defaultdict(list)
    for bound, (module, name) in bindings:
        if not name and bound == module:
            lines.append(f"import {module}")
        elif not name and "." not in module:
            lines.append(f"import {module} as {bound}")
        else:
            if not name:
                module, _, name = module.rpartition(".")
            by_module[module].append(name if name == bound else f"{name} as {bound}")
    for module, names in by_module.items():
        line = f"from {module} import {', '.join(names)}"
        if len(line) > _WIDTH:
            line = "\n".join([f"from {module} import (", *(f"    {n}," for n in names), ")"])
        lines.append(line)
    return lines


class References:
    """Rewrites one file, and collects in `lost` the names that the new library lacks.

    A renamed definition is imported under its old name, so the rest of the code stays as it is.
    """

    def __init__(self, moves: Moves) -> None:
        self._moves = moves
        self.lost: list[str] = []

    def in_text(self, text: str) -> str:
        return replaced(text, self._mentions(text))

    def in_code(self, module: Module) -> str:
        positions, nodes = Positions(module.text), list(ast.walk(module.tree))
        aliases = self._module_aliases(module, nodes)
        replacements, further_imports = [], set()
        for node in nodes:
            if isinstance(node, ast.Attribute) and (moved := self._moved_away(node, aliases)):
                replacements.append(Replacement(*positions.of(node), str(moved)))
                further_imports.add(f"import {moved.module}")
            elif isinstance(node, ast.Constant) and (name := self._relative_name(node, module)):
                replacements.append(Replacement(*positions.of(node), f'"{name}"'))
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom):
                start, end = positions.of(node)
                lines = self._import(node, module) or [module.text[start:end]]
                if any(bound in aliases for bound, _ in module.bindings([node])):
                    lines += sorted(further_imports - set(lines))
                # The comments inside its parentheses would be lost with them.
                if lines != [module.text[start:end]]:
                    lines = [*re.findall("#.*", module.text[start:end]), *lines]
                before = module.text[:start].rpartition("\n")[2]
                separator = "; " if before.strip() else f"\n{before}"
                replacements.append(Replacement(start, end, separator.join(lines)))
        mentions = self._mentions(module.text, [range(*each[:2]) for each in replacements])
        return replaced(module.text, [*replacements, *mentions])

    def _find(self, old: Name) -> Name | None:
        new = self._moves.imported(old)
        if new is None and str(old) not in self.lost:
            self.lost.append(str(old))
        return new

    def _import(self, node: ast.Import | ast.ImportFrom, module: Module) -> list[str]:
        """Return the statements that replace an import, or none if it can stay."""
        bindings, is_changed = [], False
        for bound, old in module.bindings([node]):
            new = old
            if is_ours(old.module) and old.name == "*":
                new = Name((self._find(Name(old.module)) or old).module, "*")
            elif is_ours(old.module):
                new = self._find(old) or old
            is_changed |= str(new) != str(old)
            bindings.append((new.module if bound == str(old) else bound, new))
        if isinstance(node, ast.ImportFrom) and node.level:  # its own file may have moved
            is_changed |= is_ours(imported_from(node, module.package))
        return import_lines(bindings) if is_changed else []

    def _module_aliases(self, module: Module, nodes: list[ast.AST]) -> dict[str, str]:
        """Map each name by which the code knows a module of the library to that module."""
        bindings = module.bindings(nodes)
        return {bound: str(old) for bound, old in bindings if self._moves.is_module(str(old))}

    def _moved_away(self, node: ast.Attribute, aliases: dict[str, str]) -> Name | None:
        """Find `module.name` in the new library, if the code can no longer reach it so."""
        alias = ast.unparse(node.value)
        if alias not in aliases or node.attr.startswith("__"):
            return None
        old = Name(aliases[alias], node.attr)
        if self._moves.is_module(str(old)) or (new := self._find(old)) is None:
            return None
        reached = alias if is_ours(alias) else self._moves.module(old.module)
        return None if new == Name(reached or "", node.attr) else new

    def _relative_name(self, node: ast.Constant, module: Module) -> str | None:
        """Make a name such as `.stages.train.training` in a library's family.py absolute."""
        text = node.value
        if not (is_ours(module.name) and isinstance(text, str) and _RELATIVE_NAME.fullmatch(text)):
            return None
        try:
            old = resolve_name(text, module.package)
        except ImportError:
            return None
        new = self._dotted(old)
        is_users = Name(old.rpartition(".")[0]) in self._moves.placed
        return new if new != old or is_users else None

    def _mentions(self, text: str, done: Iterable[range] = ()) -> Iterator[Replacement]:
        spans = list(done)
        for match in _MENTION.finditer(text):
            if not any(match.start() in span for span in spans):
                new = self._path(match[0]) if "/" in match[0] else self._dotted(match[0])
                yield Replacement(*match.span(), new)

    def _dotted(self, dotted: str) -> str:
        module, rest = dotted, list[str]()
        while "." in module and not self._moves.is_module(module):
            module, _, last = module.rpartition(".")
            rest.insert(0, last)
        if "." not in module:  # such as a tag of MLflow's
            return dotted
        new = self._find(Name(module, *rest[:1]))
        return ".".join([str(new), *rest[1:]]) if new else dotted

    def _path(self, path: str) -> str:
        if path in self._moves.old.folders:
            return self._moves.folder(path)
        if path.rpartition("/")[0] not in self._moves.old.folders:
            return path
        if (new := self._moves.file(path)) is None:
            self.lost.append(f"src/{path}")
        return new or path
