"""Carries a user's edits of the old library into the new one, definition by definition.

Each edited top-level definition is merged, by lines, with its successor, in whichever file that now
is. What cannot be placed or merged becomes a conflict, so that no edit is lost unseen.
"""

import ast
import builtins
import io
import re
import tokenize
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher

from vlrepro.io.importing import module_name
from vlrepro.project.repository import Conflict, conflict_markers, merge_contents
from vlrepro.project.upgrade.library import (
    DOCSTRING,
    Block,
    Library,
    Module,
    Moves,
    Name,
    as_bytes,
    as_text,
    is_ours,
)
from vlrepro.project.upgrade.references import (
    Positions,
    References,
    Replacement,
    import_lines,
    replaced,
)

_LEAST_SIMILARITY = 0.7  # of the text of a definition that was renamed without a line in a table
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_Key = tuple[str, int]  # a block's name or first line, and how many such blocks came before it


@dataclass
class Edit:
    """A block that the user changed, added (there is no `old`) or deleted (there is no `mine`)."""

    key: _Key
    old: Block | None
    mine: Block | None
    target: str | None = None  # the module of the new library that it goes to
    successor: Block | None = None  # the block there that it is merged with
    line: int | None = None  # without one, the line before which it is put. None is the end
    needs_review: bool = False  # it becomes a conflict, whatever its lines are


@dataclass(frozen=True)
class _Piece:
    """A stretch of a new file: as it was, as the user has it, as it is now, and merged."""

    base: str
    ours: str
    theirs: str
    merged: str
    is_conflict: bool = False

    @classmethod
    def merge(cls, base: str, ours: str, theirs: str) -> "_Piece":
        base, ours = _with_new_docstrings(base, ours, theirs)
        result = merge_contents(as_bytes(base), as_bytes(ours), as_bytes(theirs))
        if isinstance(result, Conflict):
            return cls(base, ours, theirs, as_text(result.marked), is_conflict=True)
        try:
            ast.parse(merged := as_text(result or b""))
        except SyntaxError:  # such as a line in a block that is now indented otherwise
            return cls.clash(base, ours, theirs)
        return cls(base, ours, theirs, merged)

    @classmethod
    def clash(cls, base: str, ours: str, theirs: str) -> "_Piece":
        marked = as_text(conflict_markers(as_bytes(ours), as_bytes(theirs)))
        return cls(base, ours, theirs, marked, is_conflict=True)

    @classmethod
    def untouched(cls, text: str) -> "_Piece":
        return cls(text, text, text, text)


@dataclass
class _NewFile:
    """A file of the new library, with the pieces that replace or join its blocks."""

    module: Module
    replacing: dict[Block, _Piece] = field(default_factory=dict)
    inserted: dict[int, list[_Piece]] = field(default_factory=lambda: defaultdict(list))
    imports: dict[str, Name] = field(default_factory=dict)

    def result(self) -> bytes | Conflict:
        lines, pieces = self.module.lines, list[_Piece]()
        blocks = {block.start: block for block in self.replacing}
        after_imports, gap, number = _end_of_imports(self.module), _Piece.untouched("\n\n"), 0
        imports = "".join(f"{line}\n" for line in import_lines(self.imports.items()))
        while number <= len(lines):
            if number == after_imports:
                pieces.append(_Piece("", imports, "", imports))
            for piece in self.inserted.get(number, []):
                starts_block = any(block.start == number for block in self.module.blocks)
                pieces += [piece, gap] if starts_block else [gap, piece]
            if number in blocks:
                pieces.append(self.replacing[blocks[number]])
                number = blocks[number].end
            else:
                pieces.append(_Piece.untouched("".join(lines[number : number + 1])))
                number += 1

        def joined(side: str) -> bytes:
            return as_bytes("".join(getattr(piece, side) for piece in pieces))

        if any(piece.is_conflict for piece in pieces):
            theirs = as_bytes(self.module.text)
            return Conflict(joined("base"), joined("ours"), theirs, joined("merged"))
        return joined("merged")


def _end_of_imports(module: Module) -> int:
    end = 0
    for block in module.blocks:
        if not (block.is_import or DOCSTRING in block.names):
            break
        end = block.end
    return end


class Carrier:
    """Makes the new library with the edits that turned the old one into `mine`.

    `files` has the result by paths from `src/`, and `warnings` what the user must look at.
    """

    def __init__(self, moves: Moves, mine: Library) -> None:
        self._moves, self._mine = moves, mine
        self._new_files: dict[str, _NewFile] = {}
        self.files: dict[str, bytes | Conflict | None] = dict(moves.new.files)
        self.warnings: list[str] = []

    def carry(self) -> None:
        old = self._moves.old.files
        changed = [path for path, content in self._mine.files.items() if old.get(path) != content]
        own_modules = [path for path in changed if path.endswith(".py") and path not in old]
        for path in own_modules:
            new_name = module_name(self._moves.file(path) or path)
            self._moves.placed[Name(module_name(path))] = Name(new_name)
        # All are placed first, since an edit may use a definition that was added to another file.
        edited = [path for path in changed if path.endswith(".py") and path in old]
        edits = {path: self._placed_edits(module_name(path)) for path in edited}
        for path, found in edits.items():
            for edit in found or []:
                name = module_name(path)
                self._merge_edit(edit, self._moves.old.module(name), self._mine.module(name))
        for new_file in self._new_files.values():
            self.files[new_file.module.path] = new_file.result()
        for path in changed:
            if edits.get(path) is None:
                self._merge_whole_file(path, is_own_module=path in own_modules)
        for path in old.keys() - self._mine.files.keys():
            if (successor := self._moves.file(path)) in self._moves.new.files:
                self.warnings.append(f"You deleted src/{path}, which is back as src/{successor}.")

    def _merge_whole_file(self, path: str, *, is_own_module: bool) -> None:
        """Carry a file that is no module, is the user's own, or whose edits have no new place."""
        base, content = self._moves.old.files.get(path), self._mine.files[path]
        target = self._moves.file(path) or path
        if is_own_module:
            content, warnings = with_new_references(f"src/{path}", content, self._moves)
            self.warnings += warnings
        elif path.endswith(".py"):
            target = path
        present = self.files.get(target)
        if isinstance(present, Conflict):
            self.files[target] = replace(present, marked=conflict_markers(content, present.marked))
        else:
            self.files[target] = merge_contents(base, content, present)

    def _placed_edits(self, name: str) -> list[Edit] | None:
        """Find a module's edits, each with its place. None if they must stay a whole file."""
        try:
            old, mine = self._moves.old.module(name), self._mine.module(name)
        except (SyntaxError, ValueError):
            return None
        edits, home = _edits_between(old, mine), self._moves.module(name)
        for edit in edits:
            if edit.old or edit.key[1]:
                self._find_successor(edit, old, home)
        for edit in reversed(edits):
            if edit.mine and not edit.old and not edit.target:
                self._place_addition(edit, edits, home)
        edits = [edit for edit in edits if edit.mine or edit.successor]
        if any(edit.target is None for edit in edits):
            return None
        for edit in edits:
            for added in edit.mine.names if edit.mine else ():
                if added not in old.definitions:
                    self._moves.placed[Name(name, added)] = Name(str(edit.target), added)
            # In a merged file, the mark would also hide the other definitions from fingerprints.
            edit.needs_review |= edit.key[0] == "AFFECTS_RESULTS" and not edit.old
        return edits

    def _find_successor(self, edit: Edit, old: Module, home: str | None) -> None:
        new, (name, occurrence) = self._moves.new, edit.key
        found = None
        if name in old.definitions:
            found = self._moves.definition(Name(old.name, name))
        if found is None and home and edit.old and edit.old.names:
            found = _most_similar(edit.old, old, new.module(home))
            if found:
                self._moves.placed[Name(old.name, name)] = found
        edit.target = found.module if found else home
        if edit.target:
            blocks = _keyed_blocks(new.module(edit.target))
            edit.successor = blocks.get((found.name if found else name, occurrence))
            if found and not occurrence:
                edit.successor = edit.successor or new.module(found.module).definitions[found.name]
            elif found and not edit.successor:  # a second definition of the name
                edit.line = new.module(found.module).definitions[found.name].end

    def _place_addition(self, edit: Edit, edits: list[Edit], home: str | None) -> None:
        """Put a new block before the first edited one that uses it, or else at the end."""
        names = set(edit.mine.names if edit.mine else ())
        users = (e for e in edits if e.target and e.mine and names & _names_in(e.mine.text))
        if user := next(users, None):
            edit.target = user.target
            edit.line = user.successor.start if user.successor else user.line
        else:
            edit.target = home
        if edit.target:
            module = self._moves.new.module(edit.target)
            edit.successor = module.definitions.get(edit.key[0])
            edit.needs_review |= bool(names & module.imports.keys())

    def _merge_edit(self, edit: Edit, old: Module, mine: Module) -> None:
        module = self._moves.new.module(str(edit.target))
        new_file = self._new_files.setdefault(module.name, _NewFile(module))
        base, lost_before = self._in_new_words(edit.old, old)
        ours, lost = self._in_new_words(edit.mine, mine)
        gone = [name for name in lost if name not in lost_before]
        gone += self._import_names(_names_on_new_lines(base, ours), mine, new_file)
        successor = None if edit.needs_review else edit.successor
        if successor and successor not in new_file.replacing:
            new_file.replacing[successor] = piece = _Piece.merge(base, ours, successor.text)
            if not piece.is_conflict:  # a variable that the user's lines read may have a new name
                gone += _names_on_new_lines(piece.theirs, piece.merged) - _names_in(ours)
        else:
            is_conflict = bool(edit.old or edit.successor or edit.needs_review)
            piece = _Piece.clash(base, ours, "") if is_conflict else _Piece("", ours, "", ours)
            new_file.inserted[len(module.lines) if edit.line is None else edit.line].append(piece)
        if gone:
            self.warnings.append(
                f"Your edit in src/{module.path} uses {', '.join(sorted(gone))}, which is gone or "
                "means something else there. Correct it."
            )

    def _origins(self, module: Module, block: Block | None = None) -> dict[str, Name]:
        """Map the names that a block of an old module can use to what they stand for."""
        local = module.bindings(list(ast.walk(block.node))) if block and block.node else ()
        defined = {name: Name(module.name, name) for name in module.definitions}
        return {**module.imports, **defined, **dict(local)}

    def _new_origin(self, origin: Name) -> Name | None:
        return self._moves.imported(origin) if is_ours(origin.module) else origin

    def _new_spelling(self, name: str, origin: Name) -> str:
        new = self._new_origin(origin)
        return new.name if new and new.name and name == origin.name else name

    def _in_new_words(self, block: Block | None, module: Module) -> tuple[str, list[str]]:
        """Rewrite a block with the new library's names. Also return those that it lacks."""
        if block is None:
            return "", []
        references = References(self._moves)
        text = references.in_code(Module(module.path, block.text))
        origins = self._origins(module, block)
        used = (_names_in(text) | {*block.names}) & origins.keys()
        renames = {name: self._new_spelling(name, origins[name]) for name in used}
        return _renamed(text, renames), references.lost

    def _import_names(self, names: set[str], mine: Module, new_file: _NewFile) -> list[str]:
        """Import those of the old module's names that the new file lacks. Return any that fail."""
        failed, there = [], self._origins(new_file.module)
        for old_name, origin in self._origins(mine).items():
            name = self._new_spelling(old_name, origin)
            if name.partition(".")[0] not in names:
                continue
            new = self._new_origin(origin)
            if new is None or str(there.get(name, new)) != str(new):
                failed.append(old_name)
            elif name not in there and new.module != new_file.module.name:
                new_file.imports[name] = new
        return failed


def with_new_references(path: str, content: bytes, moves: Moves) -> tuple[bytes, list[str]]:
    """Rewrite a user's own file for the new library. Also return any warning."""
    references, text = References(moves), as_text(content)
    try:
        if path.endswith(".py"):
            new = references.in_code(Module(path.removeprefix("src/"), text))
        else:
            new = references.in_text(text)
    except (SyntaxError, ValueError):
        return content, [f"{path} is not valid Python, so its imports are as they were."]
    if new != text:
        content = as_bytes(new.replace("\n", "\r\n") if b"\r\n" in content else new)
    if not references.lost:
        return content, []
    return content, [f"{path} uses {', '.join(references.lost)}, which is gone. Correct it."]


def _keyed_blocks(module: Module) -> dict[_Key, Block]:
    """Key all blocks but the imports, so that those of two copies of a module can be paired."""
    blocks, seen = {}, Counter[str]()
    for block in module.blocks:
        if not block.is_import:
            start = ast.unparse(block.node).partition("\n")[0] if block.node else "#"
            name = block.names[0] if block.names else start
            blocks[name, seen[name]] = block
            seen[name] += 1
    return blocks


def _edits_between(old: Module, mine: Module) -> list[Edit]:
    """List the edited blocks, in the user's order. A change of layout alone is no edit."""
    before, after = _keyed_blocks(old), _keyed_blocks(mine)
    edits = list(_edits_of_imports(old, mine))
    for key, block in after.items():
        if key not in before or _meaning(before[key]) != _meaning(block):
            edits.append(Edit(key, before.get(key), block))
    return edits + [Edit(key, block, None) for key, block in before.items() if key not in after]


def _edits_of_imports(old: Module, mine: Module) -> Iterator[Edit]:
    """Yield what is more than a new import for an edited block, which takes that along itself."""
    used = {name for block in mine.blocks if not block.is_import for name in _names_in(block.text)}
    known_comments = set(_comments(old.text))
    for block in mine.blocks:
        if not (block.is_import and block.node):
            continue
        bindings = dict(mine.bindings([block.node]))
        new = [name for name, origin in bindings.items() if old.imports.get(name) != origin]
        # Unedited blocks would get another function under a name that they use.
        is_swap = any(name in old.imports or name in old.definitions for name in new)
        is_swap |= any(hasattr(builtins, name) for name in new)
        is_for_its_effect = any(name.partition(".")[0] not in used for name in new)
        if is_swap or is_for_its_effect or set(_comments(block.text)) - known_comments:
            yield Edit((block.text, 0), None, block, needs_review=is_swap)


def _comments(text: str) -> list[str]:
    tokens = tokenize.generate_tokens(io.StringIO(text).readline)
    return [token.string for token in tokens if token.type == tokenize.COMMENT]


def _meaning(block: Block) -> tuple[str, list[str]]:
    return ast.dump(ast.parse(block.text)), _comments(block.text)


def _most_similar(block: Block, old: Module, new: Module) -> Name | None:
    """Find a renamed definition by its text, among those of `new` that `old` did not have."""
    best, found = _LEAST_SIMILARITY, None
    for name, candidate in new.definitions.items():
        if name not in old.definitions:
            similarity = SequenceMatcher(None, block.text.split(), candidate.text.split()).ratio()
            if similarity > best:
                best, found = similarity, Name(new.name, name)
    return found


def _global_names(text: str) -> list[ast.Name]:
    """List the uses of names in a block that are not those of its own variables."""
    tree = ast.parse(text)
    own = set()
    for function in ast.walk(tree):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            for node in ast.walk(function):
                if isinstance(node, ast.arg):
                    own.add(node.arg)
                elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                    own.add(node.id)
    declared = (node.names for node in ast.walk(tree) if isinstance(node, ast.Global))
    own -= {name for names in declared for name in names}
    return [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id not in own]


def _names_in(text: str) -> set[str]:
    return {node.id for node in _global_names(text)}


def _names_on_new_lines(base: str, ours: str) -> set[str]:
    """Find the names that the user's lines read. The new version provides for the other lines."""
    known, lines = set(base.split("\n")), ours.split("\n")
    reads = (node for node in _global_names(ours) if isinstance(node.ctx, ast.Load))
    return {node.id for node in reads if lines[node.lineno - 1] not in known}


def _renamed(text: str, renames: dict[str, str]) -> str:
    positions = Positions(text)
    uses = (node for node in _global_names(text) if node.id in renames)
    text = replaced(text, [Replacement(*positions.of(node), renames[node.id]) for node in uses])
    for old, new in renames.items():
        text = re.sub(rf"^((?:async )?def|class) {old}\b", rf"\1 {new}", text, flags=re.M)
        text = re.sub(rf"(import .*\b{new}) as {old}\b", r"\1", text)
    return text


def _docstring_places(text: str) -> dict[str, tuple[int, int]]:
    """Find the lines of the docstring of a definition and of each inside it, or where it would go.

    The outermost has the empty key, and the others their dotted paths.
    """
    lines, places = text.split("\n"), {}

    def visit(node: _Definition, path: str) -> None:
        first = node.body[0]
        start = min(each.lineno for each in [first, *getattr(first, "decorator_list", [])]) - 1
        if lines[first.lineno - 1][: first.col_offset].strip():  # all of it is on one line
            return
        while not lines[start - 1].strip() or lines[start - 1].lstrip().startswith("#"):
            start -= 1
        end = start
        if ast.get_docstring(node) is not None:
            start, end = first.lineno - 1, first.end_lineno or 0
            if len(node.body) > 1 and not lines[end].strip():
                end += 1
        places[path] = start, end
        for inner in node.body:
            if isinstance(inner, _Definition):
                visit(inner, f"{path}.{inner.name}")

    for node in ast.parse(text).body[:1]:
        if isinstance(node, _Definition):
            visit(node, "")
    return places


def _with_new_docstrings(base: str, ours: str, theirs: str) -> tuple[str, str]:
    """Give both old sides each new docstring that the user left alone.

    Git takes changes to neighbouring lines for a conflict, and these two cannot clash.
    """
    texts = base, ours, theirs
    lines = [text.split("\n") for text in texts]
    places = [_docstring_places(text) for text in texts]
    new_docstrings = {}
    for path in places[0].keys() & places[1].keys() & places[2].keys():
        was, mine, new = (side[slice(*at[path])] for side, at in zip(lines, places, strict=True))
        if was == mine:
            new_docstrings[path] = new
    for side, at in zip(lines[:2], places[:2], strict=True):
        for path in sorted(new_docstrings, key=at.__getitem__, reverse=True):
            side[slice(*at[path])] = new_docstrings[path]
    return "\n".join(lines[0]), "\n".join(lines[1])
