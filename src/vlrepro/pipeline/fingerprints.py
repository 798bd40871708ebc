"""What each stage's result depends on beside its data: code, packages and params.

The first stage writes that to a file for each of the others, which is their dependency. DVC then
skips every stage whose file came out the same.
"""

import json
import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, is_dataclass
from functools import cache, cached_property
from importlib.metadata import PackageNotFoundError, distribution, packages_distributions
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vlrepro.config.extensions import CustomNetwork, Extension, sections
from vlrepro.config.schema import Settings, flatten
from vlrepro.errors import UserError
from vlrepro.io.files import FORMAT_VERSION, hash_file
from vlrepro.io.layout import FINGERPRINTS
from vlrepro.io.provenance import installed_versions
from vlrepro.io.textfiles import read_lines
from vlrepro.pipeline.code import Reach, Source
from vlrepro.pipeline.family import (
    CREDIT,
    EVALUATE,
    LINK,
    Family,
    Params,
    Stage,
    deepest_key,
    overlap,
    value_at,
)

AFFECTS_RESULTS = False


def fingerprint_file(stage: str) -> Path:
    return FINGERPRINTS / f"{stage}.json"


def is_recorded(stage: str) -> bool:
    """DVC has run it with its present fingerprint."""
    lock, file = Path("dvc.lock"), fingerprint_file(stage)
    return (
        lock.is_file() and file.is_file() and hash_file(file, "md5").encode() in lock.read_bytes()
    )


def distributions(packages: Iterable[str]) -> set[str]:
    """The names that pip knows imported `packages` by. One that is not installed has none."""
    return {_canonical(name) for package in packages for name in _providers(package)}


@cache
def _providers(package: str) -> list[str]:
    try:  # first, since going through every installed file takes a second
        return [distribution({"PIL": "pillow", "ruamel": "ruamel.yaml"}.get(package, package)).name]
    except PackageNotFoundError:
        return packages_distributions().get(package, []) if find_spec(package) else []


@cache
def _installed(name: str) -> dict[str, str]:
    return installed_versions([name])


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def pins_in(path: Path) -> Iterator[tuple[str, str]]:
    """Each package's name, with its line."""
    for _, line in read_lines(path):
        if included := re.match(r"(?:-r|--requirement)[ =]*(\S+)", line):
            yield from pins_in(path.parent / included[1])
        elif pin := re.match(r"(\w[\w.-]*)[^#]*", line):
            yield _canonical(pin[1]), pin[0].strip()


def within(key: str, section: str) -> bool:
    return f"{key}.".startswith(f"{section}.")


def _plain(value: Any) -> Any:
    def converted(other: Any) -> Any:
        return asdict(other) if is_dataclass(other) and not isinstance(other, type) else repr(other)

    return json.loads(json.dumps(value, default=converted))


@dataclass(frozen=True)
class Fingerprints:
    family: Family
    params: Params
    source: Source

    @cached_property
    def stages(self) -> list[Stage]:
        return self.family.expanded(self.params)

    def _names_in(self, keys: Iterable[str]) -> Iterator[str]:
        """The classes of the settings at, above and under `keys`, and the functions they name."""
        for path, section in sections(self.params):
            here = ".".join(path)
            if path and any(within(here, key) or within(key, here) for key in keys):
                yield f"{type(section).__module__}.{type(section).__name__}"
                yield from [section.function] if isinstance(section, Extension) else []
                yield from section.optional_code() if isinstance(section, Settings) else []

    def _custom_networks(self, trained_by: Iterable[Stage]) -> Iterator[str]:
        keys = [key for stage in trained_by if stage.network for key in stage.params]
        for path, section in sections(self.params):
            if isinstance(section, CustomNetwork) and any(within(".".join(path), k) for k in keys):
                yield section.function

    def _reach(self, names: Iterable[str]) -> Reach:
        """Follow `names`. `Params` leads to all settings, so it counts only for its methods."""
        names, root = [*map(self.family.absolute, names)], self.family.absolute(self.family.params)
        # The settings of a user's function are converted to the types that it declares.
        extensions = (each for _, each in sections(self.params) if isinstance(each, Extension))
        users = [each.function for each in extensions if each.function in names]
        reach = self.source.reach(names, without=[root], annotated=users)
        methods = {*dir(self.params)} - {*vars(self.params), *dir(Settings)}
        if any(
            not name.startswith("__") for name in methods & self.source.attributes(reach.hashes)
        ):
            return self.source.reach([*names, root], without=[root], annotated=users)
        return reach

    def weights(self) -> dict[str, Any]:
        return {key: value_at(self.params, key) for stage in self.stages for key in stage.weights}

    def predicting(self) -> Reach:
        return self._reach([self.family.predictor, *self._custom_networks(self.stages)])

    @cached_property
    def _new_keys(self) -> dict[str, set[str]]:
        """Those that no stage lists, each with the names by which code would get at it."""
        listed = {key for stage in self.stages for key in stage.params}
        known = {name for key in listed for name in key.split(".")}
        keys = flatten(_plain(self.params))
        new = (key for key in keys if not any(within(key, other) for other in (*listed, CREDIT)))
        return {key: {*key.split(".")} - known | {key.rpartition(".")[2]} for key in new}

    def _unlisted_keys(self, stage: Stage, reach: Reach) -> Iterator[str]:
        """Those that its code reads though it does not list them, as after a user's edit."""
        group = stage.group
        listed = [key for s in self.stages if s.group == group for key in s.params]
        for key in filter(None, (deepest_key(self.params, key) for key in reach.params)):
            if not any(within(key, other) or within(other, key) for other in listed):
                yield key
        yield from (key for key, names in self._new_keys.items() if names & reach.words)

    def inputs(self, stage: Stage) -> tuple[Reach, dict[str, Any]]:
        """The code that it can run, and the params that it can read."""
        upstream = (other for other in self.stages if overlap(other.outs, stage.deps))
        names = [*self.family.code_of(stage), *self._custom_networks(upstream)]
        names += [self.family.predictor] if stage.name == EVALUATE else []  # it logs the model
        keys = {*stage.params}
        if stage.name == LINK:
            keys |= self.weights().keys()
        if stage.name == EVALUATE and deepest_key(self.params, CREDIT) == CREDIT:
            keys.add(CREDIT)
        while True:
            reach = self._reach([*names, *self._names_in(keys if stage.name != LINK else [])])
            if (unlisted := {*self._unlisted_keys(stage, reach)}) <= keys:
                break
            keys |= unlisted
        values = flatten({key: _plain(value_at(self.params, key)) for key in sorted(keys)})
        return reach, dict(sorted(values.items()))

    @cached_property
    def _pins(self) -> list[tuple[str, str]]:
        path = self.source.root.with_name("requirements.txt")
        return list(pins_in(path)) if path.is_file() else []

    def pins(self, reach: Reach) -> list[tuple[str, str]]:
        used = distributions(reach.used_packages)
        return [(name, pin) for name, pin in self._pins if name in used]

    def installed(self, reach: Reach) -> dict[str, str]:
        """The versions of the packages that it imports, where they are not the pinned ones."""
        pinned = {(name, *re.findall(r"==\s*([\w.!]+)", pin)[:1]) for name, pin in self.pins(reach)}
        used = sorted(distributions(reach.used_packages))
        versions = {name: number for each in used for name, number in _installed(each).items()}
        return {name: number for name, number in versions.items() if (name, number) not in pinned}

    def text(self, stage: Stage) -> str:
        reach, values = self.inputs(stage)
        for package, importer in reach.packages.items():
            _require_watched(package, self.source.root / importer)
        content = {
            "format_version": FORMAT_VERSION,
            "runs": self.family.code_of(stage),
            "params": values,
            "pins": [pin for _, pin in self.pins(reach)],
            "code": reach.hashes,
        }
        if installed := self.installed(reach):
            content["installed"] = installed
        if stage.name == LINK:  # so that it reruns where those files are elsewhere, or absent
            content["local"] = [key for key, value in values.items() if is_local(value)]
        return json.dumps(content, indent=2) + "\n"


def is_local(value: object) -> bool:
    if isinstance(value, list | tuple):
        return any(map(is_local, value))
    return isinstance(value, str) and bool(value) and os.path.exists(os.path.expanduser(value))  # noqa: PTH110, PTH111  (pathlib's can raise)


def _require_watched(package: str, importer: Path) -> None:
    """`python -m` also imports from the project's folder, where DVC would not see an edit."""
    spec = find_spec(package) if any(Path().glob(f"{package}*")) else None
    places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    if any(Path(place).resolve().parent == Path.cwd().resolve() for place in places):
        raise UserError(
            f"{importer} imports {package}, which lies outside src/, where no edit is noticed. "
            f"Move it to src/custom/, and import custom.{package}."
        )
