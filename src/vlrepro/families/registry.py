"""Finds a family by its name: a package with a `family.py`, here or in a project's `custom`."""

from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from vlrepro.config.lazy import resolve
from vlrepro.errors import UserError, suggest
from vlrepro.pipeline.family import Family

DEFAULT_FAMILY = "text-to-image"


def family_packages() -> dict[str, str]:
    packages = {}
    for parent in ("custom", "vlrepro.families"):
        spec = find_spec(parent)
        for folder in (spec and spec.submodule_search_locations) or []:
            for name in sorted(path.parent.name for path in Path(folder).glob("*/family.py")):
                packages[name.replace("_", "-")] = f"{parent}.{name}"
    return packages


def find_family(name: str) -> Family:
    if name not in (packages := family_packages()):
        raise UserError(f"There is no family {name!r}. {suggest(name, packages)}")
    return replace(resolve(f"{packages[name]}.family.FAMILY"), package=packages[name])


def family_of_project(project: Path = Path()) -> Family:
    from vlrepro.pipeline.definition import family_name

    pipeline = project / "dvc.yaml"
    if pipeline.is_file() and (name := family_name(pipeline.read_text("utf-8", "replace"))):
        return find_family(name)
    raise UserError(
        f"{project.resolve()} is not a vlrepro project: it has no dvc.yaml with vlrepro's stages. "
        "Change to a project's folder, or make one with `vlrepro init DIR`."
    )
