"""`dvc.yaml` against the code. A missing dep gives stale results; a needless one retrains."""

import ast
import json
import subprocess
import sys

import pytest

from support import ROOT, environment
from vlrepro.params import parse_yaml
from vlrepro.presets import render_preset
from vlrepro.schema import flatten

PIPELINE = (ROOT / "dvc.yaml").read_text()
STAGES = {
    name: stage.get("do", stage) for name, stage in parse_yaml(PIPELINE, "")["stages"].items()
}
LIST_IMPORTS = """
import importlib, json, os, sys
files = {}
for stage in sys.argv[1:]:
    importlib.import_module(f"vlrepro.text_to_image.stages.{stage}")
    ours = [name for name in sys.modules if name.startswith("vlrepro")]
    files[stage] = [os.path.relpath(sys.modules.pop(name).__file__) for name in ours]
print(json.dumps(files))
"""


@pytest.fixture(scope="module")
def imported():
    command = [sys.executable, "-c", LIST_IMPORTS, *STAGES]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment()))


def test_new_projects_get_this_pipeline():
    assert (ROOT / "src/vlrepro/text_to_image/pipeline.yaml").read_text() == PIPELINE


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_lists_exactly_the_source_it_imports(stage, imported):
    assert f"-m vlrepro.text_to_image.stages.{stage}" in STAGES[stage]["cmd"]
    assert {dep for dep in STAGES[stage]["deps"] if dep.startswith("src/")} == set(imported[stage])


@pytest.mark.slow
def test_no_stage_hides_an_import_inside_a_function(imported):
    # Only `vlrepro.load` does so, and no stage calls it.
    for file in set().union(*imported.values()) - {"src/vlrepro/__init__.py"}:
        tree = ast.parse((ROOT / file).read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and "vlrepro" in ast.unparse(node):
                assert node in tree.body, f"{file}, line {node.lineno}"


def test_every_param_belongs_to_a_stage():
    listed = tuple(f"{key}." for stage in STAGES.values() for key in stage["params"])
    keys = flatten(parse_yaml(render_preset("text-to-image", "default"), ""))
    assert [key for key in keys if not f"{key}.".startswith(listed)] == []
