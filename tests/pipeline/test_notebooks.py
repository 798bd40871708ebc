"""`open_project` and `load` in plain Python, where the installed vlrepro is not the project's."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import vlrepro
from support import ROOT, edit, environment, new_project, run_stages, set_param

GROUP = "smoke"
ROW = {"x": 2.97, "y": -0.42}
START = f"""import os, pathlib, sys, vlrepro
from vlrepro import UserError
ROW = {ROW}
def refusal(function, *arguments):
    try:
        function(*arguments)
    except UserError as error:
        return str(error)
    raise AssertionError("it was not refused")
"""
WEIGHTS = Path("src/vlrepro/engine/weights.py")


def python(folder, script, **variables):
    result = subprocess.run(
        ["python", "-c", script],
        cwd=folder,
        env=environment(**variables),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.fixture(autouse=True)
def own_path(monkeypatch):
    """`open_project` puts a project's source on Python's path."""
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture(scope="module")
def spirals(tmp_path_factory):
    example = ROOT / "examples/spirals"
    folder = new_project(tmp_path_factory.mktemp("own"), example, "train.steps=4", preset="default")
    run_stages(folder)
    return folder


@pytest.fixture
def own(spirals, tmp_path):
    return shutil.copytree(spirals, tmp_path / "own", ignore=shutil.ignore_patterns(".git", "work"))


def test_the_page_works_as_written_from_a_folder_inside_the_project(smoke):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs/notebooks.md").read_text(), re.S)
    checks = """
assert batch["image"].shape == (8, *train[0]["image"].shape) and len(batch["captions"]) == 8
assert outputs
"""
    printed = python(smoke / "reports", "".join([*blocks, checks])).splitlines()
    assert [line.split()[0] for line in printed[2:]] == ["base", "sr", "text_encoder"]


def test_only_a_change_that_reaches_the_prepared_data_gets_a_warning(copy, capsys):
    def warning():
        assert len(vlrepro.open_project(copy).dataset("train"))
        return capsys.readouterr().err

    set_param(copy, "unets.base.train.steps", 3)
    set_param(copy, "text_encoder.max_pieces", 9)
    assert warning() == ""
    set_param(copy, "data.split_seed", 7)
    assert re.search("data.split_seed is 7, but .* had 0. Run `dvc repro preprocess`", warning())
    set_param(copy, "data.split_seed", 0)
    edit(copy / "src/vlrepro/pipeline/image_stages.py", "def preprocess(", "def preprocess(_, ")
    assert "image_stages.py has been edited" in warning()


def test_what_is_missing_is_named_with_its_fix(copy, tmp_path):
    with pytest.raises(vlrepro.UserError, match="is not a vlrepro project"):
        vlrepro.open_project(tmp_path)
    project = vlrepro.open_project(copy)
    with pytest.raises(vlrepro.UserError, match=r"no split 'validation'\. Did you mean 'valid'"):
        project.dataset("validation")
    shutil.rmtree(copy / "data/prepared")
    with pytest.raises(vlrepro.UserError, match=r"not exist yet\. Run `dvc repro preprocess` in"):
        project.dataset("train")
    (copy / "src/vlrepro/io/importing.py").unlink()  # as in an earlier version
    with pytest.raises(vlrepro.UserError, match="Run `vlrepro upgrade` there"):
        vlrepro.open_project(copy)


def test_an_own_model_runs_in_this_process_only_in_its_project(spirals):
    script = f"""{START}
folder = {str(spirals)!r}
assert "trust_code=True" in refusal(vlrepro.load, folder)
assert "custom" not in sys.modules
hosted = vlrepro.load(folder, trust_code=True)
print(refusal(getattr, hosted, "networks"))
os.chdir(folder)
model = vlrepro.load("models")
assert model.predict([ROW]) == hosted.predict([ROW])
for spiral in (0, 1):
    model.networks["model"][-1].bias.data[spiral] = 1000 * (1 + spiral)
    assert model.predict([ROW]) == [{{"spiral": spiral}}]
"""
    (path,) = re.findall("PYTHONPATH='(.*)', and load", python(spirals.parent, script))
    script = f"import vlrepro; print(*vlrepro.load({str(spirals)!r}).networks)"
    assert python(spirals.parent, script, PYTHONPATH=path) == "model\n"


def test_an_own_family_has_its_dataset_and_params_from_any_folder(own, spirals):
    edit(own / "src/custom/spirals/settings.py", "    width:", "    depth: Count\n    width:")
    set_param(own, "depth", 3)
    script = f"""{START}
project = vlrepro.open_project("own")
valid = project.dataset("valid")
assert (project.params.depth, len(valid), valid[1]["label"]) == (3, 500, 1)
assert valid.collate([valid[0], valid[1]])["point"].shape == (2, 2)
assert "custom/spirals/settings.py" in refusal(vlrepro.open_project, {str(spirals)!r})
family = pathlib.Path("own/src/custom/spirals/family.py")
family.write_text(family.read_text().replace('dataset=".stages.examples",', ""))
assert "declares no dataset" in refusal(vlrepro.open_project("own").dataset, "valid")
"""
    python(own.parent, script)


@pytest.mark.parametrize("first", ["", "vlrepro.open_project()"])
def test_a_draft_that_the_user_imported_never_runs_the_model(own, first):
    script = f"""{START}
{first}
file = pathlib.Path("src/custom/spirals/predictor.py")
final = file.read_text()
file.write_text(final.replace("nn.SiLU()", "nn.Softplus()"))
sys.path.insert(0, "src")
import custom.spirals.predictor
file.write_text(final)
assert "SiLU" in str(vlrepro.load(".").networks["model"][1])
imported = sys.modules["custom.spirals.predictor"]
assert isinstance(vlrepro.load("."), imported.Predictor)
"""
    python(own, script)


def test_new_weights_never_run_on_the_code_that_was_imported_before_an_edit(own):
    script = f"""{START}
import subprocess
def train_after(file, old, new):
    pathlib.Path(file).write_text(pathlib.Path(file).read_text().replace(old, new, 1))
    assert file in refusal(vlrepro.load, ".")
    variables = os.environ | {{"PYTHONPATH": os.pathsep.join(["src", {str(ROOT / "tests")!r}])}}
    subprocess.run(["python", "-m", "trainee_stages"], env=variables, check=True)
assert "SiLU" in str(vlrepro.load(".").networks["model"][1])
train_after("src/custom/spirals/predictor.py", "nn.SiLU()", "nn.Softplus()")
assert "Softplus" in str(vlrepro.load(".").networks["model"][1])
train_after({str(WEIGHTS)!r}, "def load_weights(", "def load_weights(*_): pass\\ndef _unused(")
assert "Restart Python" in refusal(vlrepro.load, ".")
assert vlrepro.load(".", trust_code=True).predict([ROW])
"""
    python(own, script)

    # After that restart, the project's library takes the place of the installed one.
    script = f"""{START}
model = vlrepro.load(".")
from vlrepro.engine.weights import load_weights
load_weights()
assert vlrepro.__file__ == os.path.abspath("src/vlrepro/__init__.py") and model.networks
assert "does not exist" in refusal(vlrepro.load, "absent")  # by the class that was imported first
"""
    python(own, script)


def test_importing_vlrepro_imports_only_its_error():
    script = "import json, sys, vlrepro; print(json.dumps([*sys.modules]))"
    modules = json.loads(python(ROOT, script, is_cold=True))
    heavy = {name for name in modules if name.startswith(("vlrepro", "torch", "numpy"))}
    assert heavy == {"vlrepro", "vlrepro.errors"}
