"""Reads a Python module without running it: its definitions, their hashes, and what each uses.

A *definition* is a top-level function, class or constant. All other statements make up one more,
named `<module>`. A *reference* is a module and the attributes that are taken from it, as in
`torch:nn.Linear`, or `custom.losses:` for the module itself.
"""

import ast
import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from importlib.util import resolve_name
from pathlib import Path
from typing import Literal, NamedTuple

from vlrepro.io.files import cache_folder, hash_value
from vlrepro.io.importing import module_name

AFFECTS_RESULTS = False
TOP = "<module>"
UNKNOWN = "?"  # stands among calls for anything that may have a side effect
_READER = sha256(Path(__file__).read_bytes()).digest()
_MARK = "vlrepro.config.marks:does_not_affect_results"
_CONSTRUCTORS = {"__new__", "__init__", "__post_init__", "__set_name__", "__call__"}
_HARMLESS_METHODS = {
    *("format", "join", "lower", "split", "splitlines", "startswith", "strip", "upper"),
    *("get", "items", "keys", "values"),
    *("resolve", "with_name", "with_suffix", "setter"),
}
_IGNORING_ANNOTATIONS = {"ABC", "Generic", "Module", "NamedTuple", "Protocol"}  # as base classes

Function = ast.FunctionDef | ast.AsyncFunctionDef
Import = ast.Import | ast.ImportFrom
Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
# A context is a `contextmanager`, and choices are a `Literal`. What is marked affects no result.
Kind = Literal["function", "context", "class", "constant", "choices", "marked"]


class Definition(NamedTuple):
    kind: Kind
    hash: str  # without comments, docstrings and layout
    uses: list[str]  # the references in its code,
    fields: list[str]  # in the annotations of its fields,
    hints: list[str]  # and in its other annotations
    bases: list[str]
    import_calls: list[str]  # what is called when it is defined,
    calls: list[str]  # and when it is called
    attributes: list[str]
    strings: list[str]
    params: list[str]  # the keys that it reads as `params.a.b`


class Module(NamedTuple):
    hash: str  # of the whole
    definitions: dict[str, Definition]  # in their order, after `<module>`
    imports: dict[str, str]  # the reference that each imported name stands for
    stars: list[str]  # the modules that it imports * from
    loads: list[str]  # the dotted names that importing it imports
    assigned: list[str]  # the names that `<module>` binds
    has_statements: bool  # in `<module>`
    is_marked: bool  # it sets AFFECTS_RESULTS to False


@lru_cache(maxsize=2048)
def read_module(code: bytes, file: str) -> Module:
    """Read the module whose path from the root of its packages is `file`.

    Every stage reads most of the source, so the result is cached under the hash of all it is from.
    """
    key = sha256(b"\0".join([_READER, file.encode(errors="replace"), code])).hexdigest()
    path = cache_folder() / "modules" / f"{key}.json"
    with suppress(OSError, ValueError):
        digest, definitions, *rest = json.loads(path.read_bytes())
        return Module(digest, {name: Definition(*row) for name, row in definitions.items()}, *rest)
    module = _Reader(file, ast.parse(code).body).module()
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(module))
    return module


class _Reader:
    """Sorts a module's statements into imports, definitions and the rest."""

    def __init__(self, file: str, body: list[ast.stmt]) -> None:
        self._name, self._package = module_name(file), ".".join(file.split("/")[:-1])
        self._body = body
        self._imports: dict[str, str] = {}
        self._stars: list[str] = []
        self._loads: list[str] = []
        self._importers: list[tuple[str, str]] = []  # each imported name, with what it loads
        self._late_imports: list[tuple[str, int]] = []
        # A definition's place is the number of other statements before it, which it may depend on.
        self._defined: dict[str, tuple[ast.stmt, int]] = {}
        self._statements: list[ast.stmt] = []
        for node in body:
            self._add(node)

    def _add(self, node: ast.stmt) -> None:
        if isinstance(node, Import):
            self._add_import(node, is_run=True)
        elif imports := _imports_for_type_checkers(node):
            for each in imports:
                self._add_import(each, is_run=False)
        elif (defined := _defined_by(node)) and not any(map(self._is_bound, defined)):
            self._defined |= {name: (each, len(self._statements)) for name, each in defined.items()}
        elif not _is_prose(node):
            self._statements.append(node)

    def _add_import(self, node: Import, is_run: bool) -> None:
        for name, target, loaded in _bindings(node, self._package):
            if name == "*":
                self._stars.append(loaded)
                self._statements.append(node)
            elif self._is_bound(name) and self._imports.get(name) != target:
                self._statements.append(node)
            else:
                self._imports[name] = target
                if self._statements:
                    self._late_imports.append((target, len(self._statements)))
                if is_run:
                    self._importers.append((name, loaded))
            if is_run:
                self._loads.append(loaded)

    def _is_bound(self, name: str) -> bool:
        return name in self._imports or name in self._defined

    def module(self) -> Module:
        top = _Scan(self._statements, self._package)
        scans = {name: _Scan([node], self._package) for name, (node, _) in self._defined.items()}
        # An import that nothing here uses is there for its side effects.
        used = {name for scan in (top, *scans.values()) for name in scan.names()}
        used.add("TYPE_CHECKING")
        unused = sorted({loaded for name, loaded in self._importers if name not in used})
        top.imported += [f"{loaded}:{TOP}" for loaded in unused]
        definitions = {TOP: self._definition(top, "constant", [unused, self._late_imports])}
        for name, (node, place) in self._defined.items():
            definitions[name] = self._definition(scans[name], self._kind(node), place)
        marks = (node for node in self._body if "AFFECTS_RESULTS" in _defined_by(node))
        return Module(
            hash=hash_value(_meaning(self._body, []))[:16],
            definitions=definitions,
            imports=self._imports,
            stars=self._stars,
            loads=self._loads,
            assigned=sorted({*_assigned(self._statements), *top.imported_names}),
            has_statements=bool(self._statements or unused),
            is_marked=any(ast.unparse(mark).endswith("= False") for mark in marks),
        )

    def _kind(self, node: ast.stmt) -> Kind:
        if isinstance(node, Function | ast.ClassDef):
            decorators = self._references(filter(None, map(_dotted, node.decorator_list)), {})
            if _MARK.replace(":", ".") in (each.replace(":", ".") for each in decorators):
                return "marked"
            if isinstance(node, ast.ClassDef):
                return "class"
            return "context" if "contextmanager" in _last_names(node.decorator_list) else "function"
        return "choices" if _is_literal(getattr(node, "value", None)) else "constant"

    def _definition(self, scan: "_Scan", kind: Kind, place: object) -> Definition:
        def references(names: Iterable[str]) -> list[str]:
            return self._references(names, scan.aliases)

        origins = {
            name: self._imports[name]
            for name in (each.partition(".")[0] for each in scan.uses | scan.fields)
            if name in self._imports
        }
        attributes = [node for node in scan.nodes if isinstance(node, ast.Attribute)]
        longest = set(attributes) - {node.value for node in attributes}
        constants = (node.value for node in scan.nodes if isinstance(node, ast.Constant))
        return Definition(
            kind=kind,
            hash=hash_value([scan.meaning, origins, place])[:16],
            uses=[*references(scan.uses), *scan.imported],
            fields=references(scan.fields),
            hints=references(scan.hints),
            bases=references(scan.bases),
            import_calls=references(scan.import_calls),
            calls=references(scan.calls) if kind in ("function", "class") else [UNKNOWN],
            attributes=sorted({node.attr for node in attributes}),
            strings=sorted({value for value in constants if isinstance(value, str)}),
            params=sorted(set(filter(None, map(_params_key, longest)))),
        )

    def _references(self, names: Iterable[str], aliases: dict[str, list[str]]) -> list[str]:
        """Turn dotted names into references. `aliases` are the imports within a definition."""
        found = set()
        for dotted in names:
            name, _, rest = dotted.partition(".")
            targets = [*aliases.get(name, [])]
            if name in self._imports:
                targets.append(self._imports[name])
            elif name in self._defined:
                targets.append(f"{self._name}:{name}")
            elif not targets:
                targets.append(f"builtins:{name}")
            targets += [f"{star}:{name}" for star in self._stars]
            found |= {UNKNOWN} if name == UNKNOWN else {extend(each, rest) for each in targets}
        return sorted(found)


def extend(reference: str, attributes: str) -> str:
    """Return the reference to the dotted `attributes` of what `reference` stands for."""
    if not attributes or reference.endswith(":"):
        return reference + attributes
    return f"{reference}.{attributes}"


@dataclass(frozen=True)
class _Scope:
    """Where in a definition the scan is, and so where it notes the names and calls that it sees."""

    uses: set[str]
    calls: set[str]
    variables: frozenset[str] = frozenset()  # local ones, which hide the module's names
    within: Literal["module", "class", "function"] = "module"
    annotations: set[str] = field(default_factory=set)  # for those of variables


class _Scan(ast.NodeVisitor):
    """Collects the dotted names that some top-level statements take from their module."""

    def __init__(self, statements: Sequence[ast.stmt], package: str) -> None:
        self.nodes: list[ast.AST] = []
        self.meaning = _meaning(list(statements), self.nodes)
        self.uses, self.fields, self.hints = set[str](), set[str](), set[str]()
        self.bases, self.import_calls, self.calls = set[str](), set[str](), set[str]()
        self.aliases: dict[str, list[str]] = defaultdict(list)
        self.imported: list[str] = []  # the references that its imports amount to
        self._package = package
        self._globals = {name for n in self.nodes if isinstance(n, ast.Global) for name in n.names}
        imports = (node for node in self.nodes if isinstance(node, Import))
        self.imported_names = {name for node in imports for name, _, _ in _bindings(node, package)}
        self._scope = _Scope(self.uses, self.import_calls, annotations=self.hints)
        for node in statements:
            self.visit(node)
        for name in self.aliases.keys() - self.names():  # it may be reached through `locals()`
            self.imported += self.aliases[name]
        self.imported.sort()

    def names(self) -> set[str]:
        return {dotted.partition(".")[0] for dotted in self.uses | self.fields | self.hints}

    @contextmanager
    def _entering(self, scope: _Scope) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        yield
        self._scope = outer

    def _visit_all(self, nodes: Iterable[ast.AST | None]) -> None:
        for node in filter(None, nodes):
            self.visit(node)

    def _global(self, node: ast.expr) -> str | None:
        """Return its dotted name, unless it has none or starts with a local variable."""
        dotted = _dotted(node)
        return dotted if dotted and dotted.partition(".")[0] not in self._scope.variables else None

    # Names

    def visit_Name(self, node: ast.Name) -> None:
        if not isinstance(node.ctx, ast.Store) and node.id not in self._scope.variables:
            self._scope.uses.add(node.id)

    def visit_Attribute(self, node: ast.Attribute) -> None:
        if not isinstance(node.ctx, ast.Load) and _dotted(node.value) != "self":
            self._scope.calls.add(UNKNOWN)
        if dotted := self._global(node):
            self._scope.uses.add(dotted)
        else:
            self.visit(node.value)

    def visit_Subscript(self, node: ast.Subscript) -> None:
        if not isinstance(node.ctx, ast.Load):
            self._scope.calls.add(UNKNOWN)
        elif (dotted := self._global(node.value)) and dotted.endswith("modules"):
            self._scope.uses.add(f"{dotted}.get")  # which is what `sys.modules[name]` amounts to
        self.generic_visit(node)

    def visit_AugAssign(self, node: ast.AugAssign) -> None:
        self._scope.calls.add(UNKNOWN)
        self._scope.uses.update(filter(None, [self._global(node.target)]))
        self.generic_visit(node)

    def visit_Import(self, node: Import) -> None:
        self._scope.calls.add(UNKNOWN)
        for name, target, loaded in _bindings(node, self._package):
            self.imported.append(f"{loaded}:{TOP}")
            if self._scope.within == "function" and name not in self._globals:
                self.aliases[name].append(target)
            elif name != "*":  # others can use it, and there is no telling how
                self.imported.append(target)

    visit_ImportFrom = visit_Import

    # Annotations

    def visit_AnnAssign(self, node: ast.AnnAssign) -> None:
        self._annotation(node.annotation, self._scope.annotations)
        self._visit_all([node.target, node.value])

    def _annotation(self, node: ast.expr | None, uses: set[str]) -> None:
        with self._entering(replace(self._scope, uses=uses)):
            self._visit_all([node, *_forward_references(node)])

    # Calls, and whatever else may have a side effect

    def visit_Call(self, node: ast.Call) -> None:
        self._note_call(node.func)
        if any(_turns_off(keyword, "weights_only") for keyword in node.keywords):
            self.imported.append("pickle:load")  # which `torch.load` then uses
        self.generic_visit(node)

    def _note_call(self, callee: ast.expr) -> None:
        if isinstance(callee, ast.Attribute):
            is_inherited = (
                isinstance(callee.value, ast.Call) and _dotted(callee.value.func) == "super"
            )
            if callee.attr in (_CONSTRUCTORS if is_inherited else _HARMLESS_METHODS):
                return
        self._scope.calls.add(self._global(_unsubscripted(callee)) or UNKNOWN)

    def _decorate(self, node: Function | ast.ClassDef) -> None:
        for decorator in node.decorator_list:
            self.visit(decorator)
            if isinstance(decorator, ast.Call):  # what that returns is called in turn
                decorator = ast.Attribute(decorator.func, "__call__")
            self._note_call(decorator)

    def visit_Raise(self, node: ast.Raise) -> None:
        with self._entering(replace(self._scope, calls=set())):  # then nothing is imported
            self.generic_visit(node)

    def visit_NamedExpr(self, node: ast.NamedExpr) -> None:
        if self._scope.within != "function":
            self._scope.calls.add(UNKNOWN)
        self.generic_visit(node)

    def visit_With(self, node: ast.With | ast.Global) -> None:
        self._scope.calls.add(UNKNOWN)
        self.generic_visit(node)

    visit_Global = visit_With

    # Scopes

    def visit_FunctionDef(self, node: Function) -> None:
        self._decorate(node)
        for argument in _arguments(node):
            self._annotation(argument.annotation, self.hints)
        for annotation in (node.returns, *getattr(node, "type_params", [])):
            self._annotation(annotation, self.hints)
        is_constructor = self._scope.within == "class" and node.name in _CONSTRUCTORS
        calls = self.calls if self._scope.within == "module" or is_constructor else set()
        if _last_names(node.decorator_list) - {"cache", "lru_cache"}:
            calls.add(UNKNOWN)
        self._visit_body(node, node.body, calls)

    visit_AsyncFunctionDef = visit_FunctionDef

    def visit_Lambda(self, node: ast.Lambda) -> None:
        self._visit_body(node, [node.body], calls=set())

    def _visit_body(
        self, node: Function | ast.Lambda, body: Sequence[ast.AST], calls: set[str]
    ) -> None:
        self._visit_all([*node.args.defaults, *node.args.kw_defaults])
        own = {argument.arg for argument in _arguments(node)} | set(_assigned(body))
        variables = (self._scope.variables | own) - self._globals - self.imported_names
        with self._entering(_Scope(self._scope.uses, calls, variables, "function", self.hints)):
            self._visit_all(body)

    def visit_ClassDef(self, node: ast.ClassDef) -> None:
        self._decorate(node)
        self._visit_all([*node.bases, *node.keywords, *getattr(node, "type_params", [])])
        bases = {self._global(_unsubscripted(base)) or UNKNOWN for base in node.bases}
        if node.keywords or "__init_subclass__" in _assigned(node.body):
            bases.add(UNKNOWN)
        if self._scope.within == "function":
            self._scope.calls.add(UNKNOWN)
        else:
            self.bases |= bases
            self.calls |= bases
        has_fields = node.decorator_list or _last_names(node.bases) - _IGNORING_ANNOTATIONS
        inner = replace(
            self._scope,
            variables=self._scope.variables - set(_assigned(node.body)),
            within="class",
            annotations=self.fields if has_fields or node.keywords else self.hints,
        )
        with self._entering(inner):
            self._visit_all(node.body)

    def visit_ListComp(self, node: Comprehension) -> None:
        self.visit(node.generators[0].iter)  # the one part that is evaluated outside
        own = set(_assigned(loop.target for loop in node.generators))
        with self._entering(replace(self._scope, variables=self._scope.variables | own)):
            self.generic_visit(node)

    visit_SetComp = visit_DictComp = visit_GeneratorExp = visit_ListComp


def _is_prose(node: object) -> bool:
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or isinstance(node, ast.Pass)


def _meaning(node: object, seen: list[ast.AST]) -> object:
    """Return a syntax tree as plain data, and append its nodes to `seen`.

    Unlike `ast.dump`, it is the same in every Python: newer ones add empty fields and strings.
    """
    if isinstance(node, list):
        return [_meaning(item, seen) for item in node if not _is_prose(item)]
    if not isinstance(node, ast.AST):
        return node
    seen.append(node)
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        filled = [part for part in node.values if getattr(part, "value", 0) != ""]
        return ["f", _meaning(filled, seen)]
    values = ((name, getattr(node, name, None)) for name in node._fields)
    parts = {name: _meaning(value, seen) for name, value in values if value}
    return [type(node).__name__, {name: part for name, part in parts.items() if part}]


def _defined_by(node: ast.stmt) -> dict[str, ast.stmt]:
    """Return the names that a plain definition binds, each with the statement that it needs."""
    defined: dict[str, ast.stmt] = {}
    match node:
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            defined = {name: node}
        case ast.AnnAssign(ast.Name(name)) | ast.Assign([ast.Name(name)]):
            defined = {name: node}
        case ast.Assign([ast.Tuple(targets)], value) if all(
            isinstance(t, ast.Name) for t in targets
        ):
            names = list(_assigned(targets))
            defined = dict.fromkeys(names, node)
            parts = value.elts if isinstance(value, ast.Tuple) else []
            if len(parts) == len(names) and not any(
                isinstance(p, ast.Starred | ast.Call) for p in parts
            ):
                for name, target, part in zip(names, targets, parts, strict=True):
                    defined[name] = ast.Assign([target], part)
    # Python itself uses such names as `__all__` and `__getattr__`.
    return {} if any(name.startswith("__") for name in defined) else defined


def _bindings(node: Import, package: str) -> Iterator[tuple[str, str, str]]:
    """Yield each name that an import binds, its reference, and the dotted name that is loaded."""
    if isinstance(node, ast.Import):
        for alias in node.names:
            module = alias.name if alias.asname else alias.name.partition(".")[0]
            yield alias.asname or module, f"{module}:", alias.name
    elif node.level <= package.count(".") + bool(package):
        module = resolve_name("." * node.level + (node.module or ""), package)
        for alias in node.names:
            loaded = f"{module}.{alias.name}".removesuffix(".*")
            yield alias.asname or alias.name, f"{module}:{alias.name}", loaded


def _imports_for_type_checkers(node: ast.stmt) -> list[Import]:
    """Return the imports of an `if TYPE_CHECKING:` that holds nothing else."""
    if isinstance(node, ast.If) and _last_names([node.test]) == {"TYPE_CHECKING"}:
        imports = [each for each in node.body if isinstance(each, Import)]
        if imports == node.body and not node.orelse:
            return imports
    return []


def _assigned(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that `nodes` assign to in their own scope."""
    for node in nodes:
        if isinstance(node, Function | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Store):
                yield node.id
        elif not isinstance(node, ast.Lambda | Comprehension):
            yield from _assigned(ast.iter_child_nodes(node))


def _arguments(node: Function | ast.Lambda) -> list[ast.arg]:
    return [child for child in ast.iter_child_nodes(node.args) if isinstance(child, ast.arg)]


def _dotted(node: ast.expr) -> str | None:
    """Return `a.b.c` for that expression, and None for anything but names and dots."""
    if isinstance(node, ast.Attribute):
        return (start := _dotted(node.value)) and f"{start}.{node.attr}"
    return node.id if isinstance(node, ast.Name) else None


def _unsubscripted(node: ast.expr) -> ast.expr:
    return node.value if isinstance(node, ast.Subscript) else node


def _last_names(nodes: Iterable[ast.expr]) -> set[str]:
    """Return `b` for each `a.b`, `a.b[c]` or `a.b(c)`."""
    named = (node.func if isinstance(node, ast.Call) else _unsubscripted(node) for node in nodes)
    return {(_dotted(node) or UNKNOWN).rpartition(".")[2] for node in named}


def _is_literal(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Subscript) and _last_names([node]) == {"Literal"}


def _turns_off(keyword: ast.keyword, name: str) -> bool:
    return keyword.arg == name and ast.unparse(keyword.value) != "True"


def _forward_references(node: ast.AST | None) -> Iterator[ast.expr]:
    """Yield the parts of an annotation that are written as text, parsed."""
    if isinstance(node, ast.Constant) and isinstance(node.value, str):
        with suppress(SyntaxError, ValueError):
            yield ast.parse(node.value.strip(), mode="eval").body
    elif node and not _is_literal(node):
        for child in ast.iter_child_nodes(node):
            yield from _forward_references(child)


def _params_key(node: ast.expr) -> str | None:
    """Return `a.b` for `params.a.b` or `self.params.a.b`."""
    names: list[str] = []
    while isinstance(node, ast.Attribute) and node.attr != "params":
        names, node = [node.attr, *names], node.value
    return ".".join(names) if getattr(node, "id", getattr(node, "attr", "")) == "params" else None
