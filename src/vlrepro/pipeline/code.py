"""Finds the source that a piece of code can reach, and hashes it.

A *unit* is what gets a hash. It is named by its file's path under the root: `a/b.py:f` is a
definition or an imported name, `a/b.py:<module>` the module's other statements, and `a/table.csv`
a file of data. `a/b.py` is the module as a whole.

Code reaches what it names, and whatever has a side effect in the modules that it imports. Where a
name cannot be known, it reaches all that the name might be. What is marked as not affecting
results is left out, with all that only it reaches.
"""

import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Set
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vlrepro.errors import UserError, listed
from vlrepro.io.files import hash_file, hash_value
from vlrepro.io.importing import module_name
from vlrepro.io.provenance import SOURCE
from vlrepro.pipeline.modules import (
    TOP,
    UNKNOWN,
    Definition,
    Module,
    extend,
    read_module,
)

AFFECTS_RESULTS = False
_NOT_DATA = ".py", ".pyc", ".md"
_MIGRATIONS = "vlrepro/config/migrations.py"  # which spells out keys of params, and reads none
_PATH = re.compile(r"(?=.{1,100}$)\w[\w .-]*(/\w[\w .-]*)*/?", re.ASCII)

# Code that uses one of these can get at any module, or else at anything in its own.
_REACHING_ALL = re.compile(
    r"builtins\.(eval|exec|__import__)|sys\.modules\.(get|items|values)|runpy\..*|pydoc\.locate"
    r"|importlib\.(import_module|util\.spec_from_file_location)|pkgutil\.resolve_name"
)
_ATTRIBUTES_REACHING_ALL = {"import_module", "__subclasses__", "__globals__", "f_globals"}
_REACHING_ITS_MODULE = re.compile(r"builtins\.globals|(pickle|dill|joblib)\.loads?")
_READING_ANNOTATIONS = re.compile(
    r"typing\.get_type_hints|inspect\.(signature|get_annotations)|.*\.singledispatch\w*"
    r"|pydantic\.validate_call"
)
# Calling these, or deriving a class from those, changes nothing that other code can see.
_HARMLESS_CALLS = re.compile(
    r"builtins\.(abs|bool|bytes|classmethod|dict|dict\.fromkeys|enumerate|float|frozenset|hasattr"
    r"|int|isinstance|len|list|max|min|object|property|range|reversed|round|set|slice|sorted"
    r"|staticmethod|str|str\.maketrans|sum|super|tuple|zip|Exception|\w+Error)"
    r"|(abc|collections|contextlib|contextvars|dataclasses|datetime|enum|fractions|ipaddress|math"
    r"|os\.path|re|regex|struct|typing)\.\w+|itertools\.(chain|combinations|permutations|product)"
    r"|functools\.(cache|cached_property|partial|total_ordering)|operator\.\w+(getter|caller)"
    r"|(dataclasses\.dataclass|functools\.(lru_cache|wraps)|torch\.(inference_mode|no_grad))"
    r"(\.__call__)?"
    r"|pathlib\.Path|json\.JSON\w+|threading\.R?Lock|time\.monotonic|pyarrow\.[a-z_\d]+"
    r"|(numpy|torch)\.(arange|array|cos|device|dtype|exp|eye|full|linspace|log|ones|outer|sin|sqrt"
    r"|tan|tensor|zeros)|torch\.backends\..*\.(is|get)_\w+"
)
_HARMLESS_BASES = {*sys.stdlib_module_names, "diffusers", "torch", "transformers"}
# The methods of `Source` whose answers it keeps, since all stages ask much the same.
_REMEMBERED = (
    *("_reach", "_module", "_definition", "_file", "_exists", "_holds", "_tops", "_resolve"),
    *("_uses", "_field_types", "_data_files", "_side_effects", "_has_side_effect", "hash"),
)


@dataclass(frozen=True)
class Reach:
    """All that some code can get at."""

    hashes: Mapping[str, str]  # by unit
    packages: Mapping[str, str]  # other people's that get imported, each with a file that does so
    used_packages: Set[str]  # those of them that these units use
    words: Set[str]  # the attributes and strings that it spells out
    params: Set[str]  # the keys that it reads as `params.a.b`


def file_of(unit: str) -> str:
    return unit.partition(":")[0]


def files_of(units: Iterable[str]) -> list[str]:
    """List the files of `units`, by their paths in a project."""
    return sorted({f"src/{file_of(unit)}" for unit in units})


def describe(units: Iterable[str]) -> list[str]:
    """Name each file of `units` for a user, with its definitions, as in `src/a.py (f, g)`."""
    names = defaultdict[str, list[str]](list)
    for unit in sorted(units):
        file, _, name = unit.partition(":")
        names[f"src/{file}"] += [name] if name and name != TOP else []
    return [f"{file} ({listed(some, 3)})" if some else file for file, some in names.items()]


def _is_foreign(target: str) -> bool:
    """Tell the dotted name of something in another package from a unit of source."""
    return ":" not in target


def _is_data(file: Path) -> bool:
    return file.suffix not in _NOT_DATA and "presets" not in file.parts


def _package_of(dotted: str) -> str:
    return dotted.partition(".")[0]


def _closure(start: Iterable[str], follow: Callable[[str], Iterable[str]]) -> set[str]:
    """Return `start`, and all that `follow` leads to from there in any number of steps."""
    found, pending = set[str](), set(start)
    while pending:
        found |= pending
        pending = {other for each in pending for other in follow(each)} - found
    return found


class Source:
    """The packages under `root`, as they are when first asked for."""

    def __init__(self, root: Path = SOURCE) -> None:
        self.root, self._is_site = root, any(root.glob("*.dist-info"))
        for name in _REMEMBERED:
            setattr(self, name, cache(getattr(self, name)))

    def reach(
        self, names: Iterable[str], without: Iterable[str] = (), annotated: Iterable[str] = ()
    ) -> Reach:
        """Follow the definitions with these dotted `names`.

        Code does not reach the classes in `without`, and one that is among `names` does not reach
        the types of its fields. `annotated` names functions whose annotations the caller reads.
        """
        return self._reach(frozenset(names), frozenset(without), frozenset(annotated))

    def _reach(
        self, names: frozenset[str], without: frozenset[str], annotated: frozenset[str]
    ) -> Reach:
        barred = {unit for unit in self._named(without) if not unit.endswith(TOP)}

        def by_code(unit: str) -> set[str]:
            fields = set() if unit in barred else self._field_types(unit)
            return (self._uses(unit) | fields) - barred

        def by_annotations(unit: str) -> set[str]:
            return (self._uses(unit) | self._hinted(unit)) - barred

        def by_users_annotations(unit: str) -> set[str]:
            return by_code(unit) if unit.startswith("vlrepro/") else by_annotations(unit)

        found = _closure(self._named(names), by_code)
        found |= _closure(self._named(annotated), by_users_annotations)
        if self._reads_annotations(found):
            found = _closure(found, by_annotations)
        units = sorted(unit for unit in found if not _is_foreign(unit))
        counted = self._counted(units)
        data = {file for unit in counted for file in self._data_files(unit)}
        used = {_package_of(each) for each in found if _is_foreign(each)} - sys.stdlib_module_names
        readers = [unit for unit in units if file_of(unit) != _MIGRATIONS]
        return Reach(
            hashes={unit: self.hash(unit) or "" for unit in sorted({*counted, *data})},
            packages=self._imported_packages(units),
            used_packages=used,
            words=self.attributes(readers) | self.strings(readers),
            params={key for each in self._definitions(units) for key in each.params},
        )

    def hash(self, unit: str) -> str | None:
        """Return the hash of a unit, or None if there is no such unit."""
        file, _, name = unit.partition(":")
        if (module := self._module(file)) is None:
            return hash_file(path)[:16] if (path := self.root / unit).is_file() else None
        if not name:
            return module.hash
        if name not in module.definitions:
            return hash_value(module.imports[name])[:16] if name in module.imports else None
        # What it finds when it is defined depends on the side effects that come before it.
        digest, order = module.definitions[name].hash, list(module.definitions)
        before = [
            each for each in self._side_effects(file) if order.index(each) < order.index(name)
        ]
        return hash_value([digest, before])[:16] if before else digest

    def changed(self, hashes: Mapping[str, str]) -> list[str]:
        """List the units that are not as in a `Reach`'s `hashes`, and new side effects."""
        tops = (unit for unit in hashes if unit.endswith(TOP))
        imported = self._counted(_closure(tops, self._run_on_import))
        new = [unit for unit in imported if unit not in hashes]
        return sorted([*new, *(unit for unit in hashes if self.hash(unit) != hashes[unit])])

    def imported_files(self, units: Iterable[str]) -> set[str]:
        """Return the files of `units`, and of the modules that get imported with them."""
        return set(map(file_of, _closure(units, self._run_on_import)))

    def units_under(self, folder: Path) -> list[str]:
        """List the modules in `folder`, each as a whole and then by its definitions."""
        units = []
        for file in self._files_under(folder):
            if module := self._module(file):
                units += [file, *(f"{file}:{name}" for name in module.definitions)]
        return units

    def attributes(self, units: Iterable[str]) -> set[str]:
        return {word for each in self._definitions(units) for word in each.attributes}

    def strings(self, units: Iterable[str]) -> set[str]:
        return {text for each in self._definitions(units) for text in each.strings}

    # Reading

    def _module(self, file: str) -> Module | None:
        if not (file.endswith(".py") and (path := self.root / file).is_file()):
            return None
        try:
            return read_module(path.read_bytes(), file)
        except (SyntaxError, ValueError) as error:
            place = f"{path}, line {getattr(error, 'lineno', 1)}"
            raise UserError(f"{place}: {getattr(error, 'msg', error)}. Correct it.") from None

    def _definition(self, unit: str) -> Definition | None:
        file, _, name = unit.partition(":")
        return module.definitions.get(name) if (module := self._module(file)) else None

    def _definitions(self, units: Iterable[str]) -> Iterator[Definition]:
        return filter(None, map(self._definition, units))

    def _file(self, dotted: str) -> str:
        """Return the file that the module with this name has, or would have."""
        stem = dotted.replace(".", "/")
        return f"{stem}/__init__.py" if self._exists(f"{stem}/__init__.py") else f"{stem}.py"

    def _exists(self, path: str) -> bool:
        return os.access(f"{self.root}/{path}", os.F_OK)  # many times faster than pathlib

    def _files_under(self, folder: Path) -> list[str]:
        return [path.relative_to(self.root).as_posix() for path in sorted(folder.rglob("*.py"))]

    def _holds(self, dotted: str) -> bool:
        """Tell whether this module or package lies under the root."""
        if self._is_site and _package_of(dotted) != "vlrepro":
            return False
        return self._exists(f"{dotted.replace('.', '/')}/") or self._exists(self._file(dotted))

    # What a name stands for

    def _named(self, names: Iterable[str]) -> set[str]:
        references = (f"{_package_of(name)}:{name.partition('.')[2]}" for name in names)
        return {unit for unit in self._resolve_all(references) if not _is_foreign(unit)}

    def _resolve_all(self, references: Iterable[str]) -> set[str]:
        return {target for reference in references for target in self._resolve(reference)}

    def _resolve(self, reference: str) -> set[str]:
        """Return the units on the way to what `reference` may stand for, or its foreign name."""
        targets = set[str]()

        def follow(each: str) -> list[str]:
            found, further = self._look_up(each)
            targets.update(found)
            return further

        _closure([reference], follow)
        return targets

    def _look_up(self, reference: str) -> tuple[list[str], list[str]]:
        """Take one step: return the targets that it finds, and the references that remain."""
        dotted, _, attributes = reference.partition(":")
        if not self._holds(_package_of(dotted)):
            return [f"{dotted}.{attributes}".rstrip(".")], []
        tops, is_marked = self._tops(dotted)
        name, _, rest = attributes.partition(".")
        if is_marked or name == TOP:
            return tops, []
        if not name or name.startswith("__"):  # the module is a value, or its `__dict__` is used
            return tops, self._contents(dotted)
        found, further = [*tops], []
        if module := self._module(file := self._file(dotted)):
            further += [f"{star}:{attributes}" for star in module.stars]
            if name in module.imports:
                found.append(f"{file}:{name}")
                further.append(extend(module.imports[name], rest))
            elif name in module.definitions and module.definitions[name].kind != "marked":
                found.append(f"{file}:{name}")
        if self._holds(f"{dotted}.{name}"):
            further.append(f"{dotted}.{name}:{rest}")
        return found, further

    def _tops(self, dotted: str) -> tuple[list[str], bool]:
        """List the `<module>` of a module and of its packages, and say if one of them is marked."""
        parent = dotted.rpartition(".")[0]
        tops, is_marked = self._tops(parent) if parent else ([], False)
        if is_marked or (module := self._module(file := self._file(dotted))) is None:
            return tops, is_marked
        return (tops, True) if module.is_marked else ([*tops, f"{file}:{TOP}"], False)

    def _contents(self, dotted: str) -> list[str]:
        """List the references to everything in a module, and to a package's modules."""
        files = self._files_under(self.root / dotted.replace(".", "/"))
        references = [f"{module_name(file)}:" for file in files]
        if module := self._module(self._file(dotted)):
            references += [f"{dotted}:{name}" for name in (*module.definitions, *module.imports)]
            references += [f"{star}:" for star in module.stars]
        return references

    # What a unit reaches

    def _uses(self, unit: str) -> set[str]:
        """Return the units and foreign names that a unit's code reaches directly."""
        if (definition := self._definition(unit)) is None:
            return set()
        file, _, name = unit.partition(":")
        used = self._resolve_all(definition.uses) | self._run_on_import(unit)
        if name in self._side_effects(file):  # an unknown decorator may read its annotations
            used |= self._hinted(unit)
        foreign = [target for target in used if _is_foreign(target)]
        is_computed = _ATTRIBUTES_REACHING_ALL.intersection(definition.attributes)
        takes_namespace = {"builtins:locals", "builtins:vars"}.intersection(definition.import_calls)
        if is_computed or any(map(_REACHING_ALL.fullmatch, foreign)):
            files = self._files_under(self.root / "vlrepro" if self._is_site else self.root)
            used |= self._resolve_all(f"{module_name(each)}:" for each in files)
        elif takes_namespace or any(map(_REACHING_ITS_MODULE.fullmatch, foreign)):
            used |= self._resolve(f"{module_name(file)}:")
        return used

    def _field_types(self, unit: str) -> set[str]:
        """Return a class's field types, but no `Literal`, which limits values and changes none."""
        targets = self._resolve_all(found.fields) if (found := self._definition(unit)) else set()
        choices = {t for t in targets if (found := self._definition(t)) and found.kind == "choices"}
        return targets - choices

    def _hinted(self, unit: str) -> set[str]:
        """Return all that a unit's annotations name."""
        definition = self._definition(unit)
        return self._resolve_all([*definition.hints, *definition.fields]) if definition else set()

    def _reads_annotations(self, targets: set[str]) -> bool:
        is_called = any(_READING_ANNOTATIONS.fullmatch(t) for t in targets if _is_foreign(t))
        return is_called or "__annotations__" in self.attributes(targets)

    def _run_on_import(self, unit: str) -> set[str]:
        """Return what a `<module>` sets off: the modules that it imports, and its side effects."""
        file, _, name = unit.partition(":")
        if name != TOP or (module := self._module(file)) is None:
            return set()
        loaded = [module_name(file), *module.loads]
        ours = [dotted for dotted in loaded if self._holds(_package_of(dotted))]
        tops = {top for dotted in ours for top in self._tops(dotted)[0]}
        return tops | {f"{file}:{name}" for name in self._side_effects(file)}

    def _counted(self, units: Collection[str]) -> list[str]:
        """Leave out each module that is only imported, and does nothing then."""
        files = {file_of(unit) for unit in units if not unit.endswith(TOP)}
        for file in map(file_of, units):
            if (module := self._module(file)) and module.has_statements:
                files.add(file)
        return [unit for unit in units if file_of(unit) in files]

    def _imported_packages(self, units: Iterable[str]) -> dict[str, str]:
        packages: dict[str, str] = {}
        for unit in units:
            file, _, name = unit.partition(":")
            names = [target for target in self._uses(unit) if _is_foreign(target)]
            if name == TOP and (module := self._module(file)):
                names += module.loads
            packages |= dict.fromkeys(map(_package_of, names), file)
        foreign = packages.keys() - sys.stdlib_module_names
        return {name: packages[name] for name in sorted(foreign) if not self._holds(name)}

    def _data_files(self, unit: str) -> list[str]:
        """List the files that a unit spells out the name of, and all in a user's own package."""
        *packages, _ = file_of(unit).split("/")
        folders = ["/".join(packages[:depth]) for depth in range(len(packages) + 1)]
        texts = filter(_PATH.fullmatch, self.strings([unit]))
        names = [text.removeprefix("src/") for text in texts]
        paths = (f"{folder}/{name}".strip("/") for name in names for folder in folders)
        named = (self.root / path for path in paths if self._exists(path))
        starts = [path for path in named if not any(path.rglob("*.py"))]
        if unit.endswith(TOP) and packages and packages[0] != "vlrepro":
            starts.append(self.root / packages[0])
        found = (path for start in starts for path in (start, *start.rglob("[!.]*")))
        files = (path.relative_to(self.root) for path in found if path.is_file())
        return [file.as_posix() for file in files if _is_data(file)]

    # Side effects

    def _side_effects(self, file: str) -> list[str]:
        """List the definitions that may have a side effect when their module is imported."""
        module = self._module(file)
        return [
            name
            for name, each in (module.definitions.items() if module else [])
            if name != TOP
            and each.kind != "marked"
            and (any(map(self._has_side_effect, each.import_calls)) or self._has_hook(each.bases))
        ]

    def _has_side_effect(self, callee: str) -> bool:
        """Tell whether calling what this reference stands for may change what others see."""
        return any(
            target == UNKNOWN or (_is_foreign(target) and not _HARMLESS_CALLS.fullmatch(target))
            for target in self._descend([callee], lambda definition: definition.calls)
        )

    def _has_hook(self, bases: list[str]) -> bool:
        """Tell whether deriving a class from `bases` may run code, as to register it."""

        def bases_of(definition: Definition) -> list[str]:
            return definition.bases if definition.kind == "class" else [UNKNOWN]

        foreign = filter(_is_foreign, self._descend(bases, bases_of))
        return any(_package_of(target) not in _HARMLESS_BASES for target in foreign)

    def _descend(self, references: list[str], step: Callable[[Definition], list[str]]) -> set[str]:
        """Resolve `references`, and then the references that `step` gives for each definition."""

        def resolve(references: list[str]) -> list[str]:
            return [target for reference in references for target in self._callees(reference)]

        def follow(target: str) -> list[str]:
            return resolve(step(found)) if (found := self._definition(target)) else []

        return _closure(resolve(references), follow)

    def _callees(self, reference: str) -> Iterator[str]:
        """Yield the definition or the foreign name that `reference` is, or else `UNKNOWN`."""
        last = re.split("[:.]", reference)[-1]
        for target in [UNKNOWN] if reference == UNKNOWN else self._resolve(reference):
            file, _, name = target.partition(":")
            module, definition = self._module(file), self._definition(target)
            if not (module and definition):
                yield target
            elif name == TOP:
                if last in module.assigned:
                    yield UNKNOWN
            elif definition.kind != "context":  # whose body waits for a `with`
                yield target if name == last else UNKNOWN  # or it is a method


@cache
def running_source() -> Source:
    """Return this process's own source, as it first read it."""
    return Source()
