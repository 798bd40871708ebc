"""`dvc.yaml` against the code. A missing dep gives stale results; a needless one retrains."""

import ast
import json
import re
import subprocess
import sys
from dataclasses import asdict

import pytest

from support import ROOT, environment
from vlrepro.families import PACKAGES, params_type
from vlrepro.params import parse_yaml, validate
from vlrepro.presets import render_preset
from vlrepro.schema import flatten

PIPELINES = {
    family: (ROOT / "src/vlrepro" / package / "pipeline.yaml").read_text()
    for family, package in PACKAGES.items()
}
STAGES = {
    f"vlrepro.{PACKAGES[family]}.stages.{name}": stage.get("do", stage)
    for family, pipeline in PIPELINES.items()
    for name, stage in parse_yaml(pipeline, "")["stages"].items()
}
LIST_IMPORTS = """
import importlib, json, os, sys
files = {}
for stage in sys.argv[1:]:
    importlib.import_module(stage)
    ours = [name for name in sys.modules if name.startswith("vlrepro")]
    files[stage] = [os.path.relpath(sys.modules.pop(name).__file__) for name in ours]
print(json.dumps(files))
"""


@pytest.fixture(scope="module")
def imported():
    command = [sys.executable, "-c", LIST_IMPORTS, *STAGES]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=environment()))


@pytest.mark.parametrize("family", PACKAGES)
def test_new_projects_get_the_checkouts_pipeline(family):
    project = ROOT if family == "text-to-image" else ROOT / "pipelines" / family
    assert (project / "dvc.yaml").read_text().replace("../../src", "src") == PIPELINES[family]
    for stage in parse_yaml((project / "dvc.yaml").read_text(), "")["stages"].values():
        sources = [dep for dep in stage.get("do", stage)["deps"] if dep.endswith(".py")]
        assert all((project / source).is_file() for source in sources)


@pytest.mark.slow
@pytest.mark.parametrize("stage", STAGES)
def test_a_stage_lists_exactly_the_source_it_imports(stage, imported):
    assert f"-m {stage}" in STAGES[stage]["cmd"]
    listed = {dep for dep in STAGES[stage]["deps"] if dep.startswith("src/")}
    assert listed == set(imported[stage]), "Run `make pipelines`."


@pytest.mark.slow
def test_no_stage_hides_an_import_inside_a_function(imported):
    # Only `vlrepro.load` does so, and no stage calls it.
    for file in set().union(*imported.values()) - {"src/vlrepro/__init__.py"}:
        tree = ast.parse((ROOT / file).read_text())
        for node in ast.walk(tree):
            if isinstance(node, ast.Import | ast.ImportFrom) and "vlrepro" in ast.unparse(node):
                assert node in tree.body, f"{file}, line {node.lineno}"


@pytest.mark.parametrize("family", PACKAGES)
def test_every_param_belongs_to_a_stage(family):
    stages = [stage for name, stage in STAGES.items() if f".{PACKAGES[family]}." in name]
    items = re.findall(r"\{own: (\w+)", PIPELINES[family])  # params that differ within a foreach
    listed = tuple(f"{key}." for stage in stages for key in [*stage["params"], *items])
    keys = flatten(parse_yaml(render_preset(family, "default"), ""))
    assert [key for key in keys if not f"{key}.".startswith(listed)] == []
    # DVC's run cache ignores these keys, and would serve a stale result when one changes.
    assert not {"size", "nfiles"} & {part for key in keys for part in key.split(".")}


@pytest.mark.parametrize("family", PACKAGES)
def test_the_default_preset_names_every_key(family):
    written = parse_yaml(render_preset(family, "default"), "")
    assert (
        flatten(asdict(validate(params_type(family), written, ""))).keys()
        == flatten(written).keys()
    )
