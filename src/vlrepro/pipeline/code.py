"""Which source a piece of code can reach, and its hashes.

A unit is named by its file's path under the root, and by any definition after a colon. A file of
data that a module may read is one too. A module or a package that sets `AFFECTS_RESULTS = False` is
left out, with all that only it imports.
"""

import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from vlrepro.errors import UserError
from vlrepro.io.files import hash_file
from vlrepro.io.provenance import SOURCE
from vlrepro.pipeline.modules import WHOLE, Unit, read_units

AFFECTS_RESULTS = False
_NOT_DATA = ".py", ".pyc", ".md"
_PATH = re.compile(r"(?=.{1,100}$)\w[\w .-]*(/\w[\w .-]*)*/?", re.ASCII)
_DYNAMIC_IMPORTS = {"import_module", "__import__", "spec_from_file_location", "run_path"}


@dataclass(frozen=True)
class Reach:
    """All that some code can get at."""

    hashes: dict[str, str]  # by unit
    packages: dict[str, str]  # other people's, each with a file that imports it
    words: set[str]  # the attributes and strings that it spells out
    params: set[str]  # the keys that it reads as `params.a.b`


def _name(file: str, definition: str) -> str:
    return f"{file}:{definition}" if definition else file


def files_of(units: Iterable[str]) -> list[str]:
    return sorted({f"src/{unit.partition(':')[0]}" for unit in units})


class Source:
    """The packages under `root`, as they are when first asked for."""

    def __init__(self, root: Path = SOURCE) -> None:
        self.root, self._is_site = root, any(root.glob("*.dist-info"))
        self._units, self._uses = cache(self._read), cache(self._find_uses)
        self.units_named = cache(self._find_units)

    def _read(self, file: str) -> dict[str, Unit]:
        """Empty if there is no such module."""
        if not (file.endswith(".py") and (path := self.root / file).is_file()):
            return {}
        try:
            return read_units(path.read_bytes(), file)
        except (SyntaxError, ValueError) as error:
            place = f"{path}, line {getattr(error, 'lineno', 1)}"
            raise UserError(f"{place}: {getattr(error, 'msg', error)}. Correct it.") from None

    def _unit(self, name: str) -> Unit | None:
        file, _, definition = name.partition(":")
        return self._units(file).get(definition)

    def hash(self, name: str) -> str | None:
        if unit := self._unit(name):
            return unit.hash
        return hash_file(path)[:16] if (path := self.root / name).is_file() else None

    def attributes(self, units: Iterable[str]) -> set[str]:
        return {word for name in units if (unit := self._unit(name)) for word in unit.attributes}

    def strings(self, units: Iterable[str]) -> set[str]:
        return {text for name in units if (unit := self._unit(name)) for text in unit.strings}

    def units_under(self, folder: Path) -> list[str]:
        files = (path.relative_to(self.root).as_posix() for path in sorted(folder.rglob("*.py")))
        return [_name(file, definition) for file in files for definition in self._units(file)]

    def _holds(self, package: str) -> bool:
        if self._is_site:
            return package == "vlrepro"
        return (self.root / package).is_dir() or bool(self._units(f"{package}.py"))

    def _find_units(self, dotted: str) -> list[str]:
        """What importing it runs: its packages, its module and, of settings, the definition."""
        parts, names = dotted.split("."), list[str]()
        for depth in range(1, len(parts) + 1) if self._holds(parts[0]) else []:
            stem, wanted = "/".join(parts[:depth]), "".join(parts[depth : depth + 1])
            file = f"{stem}/__init__.py" if self._units(f"{stem}/__init__.py") else f"{stem}.py"
            if not (units := self._units(file)):
                continue
            if units[WHOLE].opts_out:
                break
            is_one = wanted and (wanted in units or wanted in units[WHOLE].names)
            names += [_name(file, name) for name in units if name in (WHOLE, wanted) or not is_one]
        return names

    def _find_uses(self, name: str) -> list[str]:
        if (unit := self._unit(name)) is None:
            return []
        file = name.partition(":")[0]
        if _DYNAMIC_IMPORTS & (unit.names | unit.attributes):  # it could import anything
            return self.units_under(self.root / "vlrepro" if self._is_site else self.root)
        return [
            *(used for dotted in unit.imports for used in self.units_named(dotted)),
            *(_name(file, definition) for definition in unit.names & self._units(file).keys()),
            *self._data_files(unit, Path(file)),
        ]

    def _data_files(self, unit: Unit, file: Path) -> Iterator[str]:
        """All that lie in a user's own package, and those that a module spells out the name of."""
        names = (text.removeprefix("src/") for text in unit.strings if _PATH.fullmatch(text))
        paths = {self.root / folder / name for name in names for folder in file.parents}
        named = [path for path in paths if path.exists() and not any(path.rglob("*.py"))]
        is_users = len(file.parts) > 1 and file.parts[0] != "vlrepro"
        for start in [*named, *[self.root / file.parts[0]] * is_users]:
            for path in (start, *start.rglob("[!.]*")):
                relative = path.relative_to(self.root)
                is_data = path.suffix not in _NOT_DATA and "presets" not in relative.parts
                if is_data and path.is_file():
                    yield relative.as_posix()

    def reach(self, dotted: Iterable[str], without: Iterable[str] = ()) -> Reach:
        """From the `dotted` names, but never through the definitions that `without` names."""
        barred = {name for each in without for name in self.units_named(each) if ":" in name}
        found, pending = set[str](), {name for each in dotted for name in self.units_named(each)}
        while pending := pending - found - barred:
            found |= pending
            pending = {used for name in pending for used in self._uses(name)}
        units = {name: unit for name in sorted(found) if (unit := self._unit(name))}
        imported = {
            each.partition(".")[0]: name for name, unit in units.items() for each in unit.imports
        }
        return Reach(
            hashes={name: self.hash(name) or "" for name in sorted(found)},
            packages={
                package: name.partition(":")[0]
                for package, name in imported.items()
                if package not in sys.stdlib_module_names and not self._holds(package)
            },
            words={word for unit in units.values() for word in unit.attributes | unit.strings},
            params={key for unit in units.values() for key in unit.params},
        )


@cache
def running_source() -> Source:
    """This process's own, as it first read it."""
    return Source()
