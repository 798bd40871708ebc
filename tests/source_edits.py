"""Edits a copy of the source by the names of its definitions, wherever their files lie."""

import ast
import re
import shutil
from functools import cache

from vlrepro.families.registry import find_family, with_variants
from vlrepro.io.provenance import SOURCE
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.project.presets import changed_params


def copy_source(folder):
    shutil.copy(SOURCE.with_name("requirements.txt"), folder)
    return shutil.copytree(SOURCE, folder / "src", ignore=shutil.ignore_patterns("__pycache__"))


@cache
def default_params(family):
    return changed_params(find_family(family), None, [])


def written(root, family, params=None):
    """Return each stage's fingerprint, for the source under `root`."""
    prints = Fingerprints(find_family(family), params or default_params(family), Source(root))
    return {stage.name: prints.text(stage) for stage in prints.stages}


def file_with(root, name, family=None):
    """Find the file that defines `name`: the variant's own, its family's, or else a shared one."""
    pattern = re.compile(rf"^((def|class) {name}\b|{name}(:.*)? = )", re.MULTILINE)
    files = [path for path in root.glob("vlrepro/**/*.py") if pattern.search(path.read_text())]
    places = [[path for path in files if "families" not in path.relative_to(root).parts]]
    if family:
        own = root / find_family(family).package.replace(".", "/")
        variants = with_variants(family.partition("/")[0])
        others = {root / each.package.replace(".", "/") for each in variants} - {own}
        shared = own.parent if others else own
        places[:0] = [
            [path for path in files if own in path.parents],
            [path for path in files if shared in path.parents and not others & {*path.parents}],
        ]
    found = next(filter(None, places), [])
    assert len(found) == 1, f"{name} of {family} is defined in {found or 'no file'}"
    return found[0]


def edit_definition(root, name, family=None, statement="edited = 1"):
    """Put a `statement` first in the body of a function or a class, and return its file."""
    path = file_with(root, name, family)
    tree = ast.parse(path.read_text())
    (definition,) = (node for node in tree.body if getattr(node, "name", None) == name)
    definition.body[:0] = ast.parse(statement).body
    path.write_text(ast.unparse(tree) + "\n")
    return path
