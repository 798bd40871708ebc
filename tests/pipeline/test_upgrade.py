"""Projects that the releases made, with the code of their commits."""

import json
import shutil
import subprocess
import sys
import tarfile

import pandas as pd
import pytest
from ruamel.yaml import YAML

import vlrepro
from runs import recorded
from sign_files import clip_of
from support import (
    ROOT,
    append,
    commit,
    edit,
    git,
    metrics_of,
    run,
    stages_run,
    the_error,
    tracked_runs,
    with_empty_store,
)
from vlrepro.config.schema import flatten
from vlrepro.families.registry import family_packages, find_family
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.project.init_params import first_params
from vlrepro.project.presets import render_preset
from vlrepro.project.version import VERSION

FIRST_RELEASE, SECOND_RELEASE = "404faca", "f12ad86"
ROWS = [{"keypoints": clip_of("A B", 133).tolist()}]
read = YAML(typ="safe").load
# A new project starts with other values for these. A released project keeps its own.
RETUNED = {
    "text-to-image": {
        "unets.base.train.weight_decay",
        "unets.sr.lowres.crop_size",
        "unets.sr.network.efficient",
        "unets.sr.network.widths",
        "unets.sr.network.residual_blocks",
        "unets.sr.network.positions",
        "unets.sr.diffusion.shift",
        "unets.sr.train.steps",
        "unets.sr.preview.every_steps",
        "sampling.steps",
        "sampling.lowres_noise",
    }
}


def source_of(release, folder):
    command = ["git", "archive", "--output", folder / "src.tar", release, "src"]
    if subprocess.run(command, cwd=ROOT, capture_output=True).returncode:
        pytest.skip(f"this checkout's history lacks the release {release}")
    with tarfile.open(folder / "src.tar") as archive:
        archive.extractall(folder, filter="data")
    return folder / "src"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    return source_of(FIRST_RELEASE, tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def project(release):
    options = ["--family", "sign", "--preset", "smoke", "--set", "translation.enabled=false"]
    options += ["--set", "train.steps=20", "--set", "generate.count=1"]
    run(release.parent, "vlrepro", "init", "old", *options, PYTHONPATH=str(release))
    run(folder := with_empty_store(release.parent / "old"), "dvc", "repro")
    commit(folder)
    return folder


def refusal(project):
    before = git(project, "rev-parse", "HEAD"), git(project, "status", "--porcelain")
    message = the_error(run(project, "vlrepro", "upgrade", check=False))
    assert (git(project, "rev-parse", "HEAD"), git(project, "status", "--porcelain")) == before
    return message


@pytest.mark.parametrize("name", family_packages())
def test_every_released_stage_output_preset_and_key_remains(release, name):
    def outputs(stage):
        body = stage.get("do", stage)
        entries = [*body["outs"], *body.get("metrics", [])]
        return {entry if isinstance(entry, str) else next(iter(entry)) for entry in entries}

    family, folder = find_family(name), release / "vlrepro" / name.replace("-", "_")
    stages = read(render_pipeline(family))["stages"]
    for stage, old in read(folder / "pipeline.yaml")["stages"].items():
        assert outputs(old) <= outputs(stages[stage])
        assert list(old.get("foreach", [])) == list(stages[stage].get("foreach", []))
    assert {path.stem for path in folder.glob("presets/*")} <= family.presets.keys()
    default = flatten(read(render_preset(family, "default")))
    released = flatten(read(folder / "presets/default.yaml"))
    changed = {key for key in released if default[key] != released[key]}
    assert changed - {"data.max_rejected_share"} == RETUNED.get(name, set())


def test_its_commands_run_its_own_source_and_its_models_open(project, monkeypatch):
    import mlflow

    assert run(project, "vlrepro", "--version").stdout == f"vlrepro {VERSION}\nproject 0.1.0\n"
    assert "--trust-code" not in run(project, "vlrepro", "predict", "--help").stdout
    (rows := project.parent / "rows.jsonl").write_text(json.dumps(ROWS[0]))
    then = [json.loads(run(project, "vlrepro", "predict", rows).stdout)]
    assert vlrepro.load(project).predict(ROWS) == then
    client, [(parent, _)] = tracked_runs(project, "sign")
    (logged,) = client.search_logged_models([parent.info.experiment_id])
    monkeypatch.setenv("MLFLOW_TRACKING_URI", client.tracking_uri)
    # MLflow puts the release's code first on the path, which later tests' processes would inherit.
    monkeypatch.setattr(sys, "path", [*sys.path])
    model = mlflow.pyfunc.load_model(logged.model_uri)
    assert model.predict(pd.DataFrame(ROWS)).to_dict("records") == then


def test_a_command_that_a_project_lacks_advises_upgrade(copy):
    (copy / "src/vlrepro/cli/score.py").unlink()
    assert "Run `vlrepro upgrade`" in the_error(run(copy, "vlrepro", "score", check=False))


def test_an_unedited_project_gives_the_same_results(project, copy):
    head, messages = git(copy, "rev-parse", "HEAD"), run(copy, "vlrepro", "upgrade").stderr
    assert "will rerun: link, download, preprocess, train" in messages
    assert "evaluate.split is now valid" in messages
    assert git(copy, "rev-parse", "ORIG_HEAD") == head
    assert {"README.md", "Makefile", "requirements.txt"} < {path.name for path in copy.iterdir()}
    run(copy, "vlrepro", "report", "out")
    edit(copy / "params.yaml", "split: valid", "split: test")
    assert "train" in stages_run(run(copy, "dvc", "repro"))
    differing = {path for path, md5 in recorded(project).items() if recorded(copy)[path] != md5}
    by_new_keys = {"data/links", "models/recogniser", "models/config.json", "reports/metrics.json"}
    assert differing == by_new_keys | {"data/prepared"}  # whose manifest gains the tallies
    old, new = (
        json.loads((f / "data/prepared/manifest.json").read_bytes()) for f in (project, copy)
    )
    assert old["files"] == new["files"]
    assert flatten(metrics_of(project)).items() < flatten(metrics_of(copy)).items()
    weights = "models/recogniser/model.safetensors"
    assert (copy / weights).read_bytes() == (project / weights).read_bytes()
    assert len(tracked_runs(copy, "sign")[1]) == 2
    commit(copy)
    assert "will rerun: no stage" in run(copy, "vlrepro", "upgrade").stderr
    assert read(copy / "params.yaml")["evaluate"]["split"] == "test"


def test_the_second_releases_project_gets_todays_safe_defaults(tmp_path):
    source = source_of(SECOND_RELEASE, tmp_path)
    run(tmp_path, "vlrepro", "init", "old", "--preset", "smoke", PYTHONPATH=str(source))
    assert "split is now valid" in run(tmp_path / "old", "vlrepro", "upgrade").stderr
    new = first_params(find_family("text-to-image"), "smoke", [], None, None)
    assert read(tmp_path / "old/params.yaml") == read(new)


def test_edits_to_source_params_and_pipeline_are_kept_through_two_upgrades(copy, tmp_path):
    network = copy / "src/vlrepro/sign/network.py"
    edit(
        network,
        "from vlrepro.sign.packed",
        "from vlrepro.sign.mine import SLOPE\nfrom vlrepro.sign.packed",
    )
    edit(network, "leaky_relu(x, 0.1,", "leaky_relu(x, SLOPE,")
    append(
        network.with_name("mine.py"),
        "from vlrepro.errors import say\nfrom vlrepro.files import seal\nSLOPE = 0.3\n",
    )
    edit(copy / "params.yaml", "seed: 0", "seed:   4  # mine\n# and")
    edit(
        copy / "dvc.yaml",
        "stages:\n",
        "stages:\n  mine: {cmd: 'true', deps: [src/vlrepro/sign/mine.py]}\n",
    )
    edit(copy / "dvc.yaml", "      - data/raw\n", "      - data/raw\n      - README.md\n")
    append(copy / "README.md", "Mine\n")
    append(copy / "plot.py", "from vlrepro.data.pieces import learn_pieces\n")
    assert "uncommitted changes: 'dvc.yaml', 'params.yaml', " in refusal(copy)
    commit(copy)
    before = (copy / "params.yaml").read_text().splitlines()
    messages = run(copy, "vlrepro", "upgrade").stderr
    assert "Kept your README.md" in messages
    assert "plot.py imports 'vlrepro.pretrained.tokenization.learn_pieces'" in messages
    assert messages.count("Warning") == 1
    after = (copy / "params.yaml").read_text().splitlines()
    kept = [line.replace("split: test", "split: valid") for line in before]
    names = {line.partition(":")[0] for line in before}
    assert [line for line in after if line.partition(":")[0] in names] == kept != after
    stages = read(copy / "dvc.yaml")["stages"]
    assert stages["mine"]["deps"] == ["src/vlrepro/families/sign/mine.py"]
    assert stages["preprocess"]["deps"][-1] == "README.md"
    assert (copy / "README.md").read_text() == "Mine\n"
    run(copy, "dvc", "repro")
    with pytest.raises(vlrepro.UserError, match=r"sign/mine\.py.*trust_code"):
        vlrepro.load(copy)
    commit(copy)

    newer = shutil.copytree(ROOT / "src", tmp_path / "newer")
    edit(newer / "vlrepro/project/version.py", f'"{VERSION}"', '"9.0.0"')
    append(newer / "vlrepro/families/sign/ctc.py", "NEWER = 1\n")
    messages = run(copy, "vlrepro", "upgrade", PYTHONPATH=str(newer)).stderr
    assert "will rerun: train, train_translator, evaluate, generate." in messages
    assert "leaky_relu(x, SLOPE," in (copy / "src/vlrepro/families/sign/network.py").read_text()
    assert read(copy / "dvc.yaml")["stages"] == stages
    assert f"has vlrepro 9.0.0, and {VERSION} is installed" in refusal(copy)


def test_a_conflict_is_left_as_git_leaves_one_and_can_be_aborted(copy):
    edit(copy / "src/vlrepro/__init__.py", "return load_predictor(folder)", "return None")
    commit(copy)
    head = git(copy, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD")
    for settles in (False, True):
        assert "change src/vlrepro/__init__.py" in the_error(
            run(copy, "vlrepro", "upgrade", check=False)
        )
        assert "UU src/vlrepro/__init__.py" in git(copy, "status", "--porcelain")
        assert "\n<<<<<<< " in (copy / "src/vlrepro/__init__.py").read_text()
        if not settles:
            git(copy, "merge", "--abort")
            assert git(copy, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD") == head
            assert git(copy, "status", "--porcelain") == ""
    git(copy, "checkout", "--theirs", "src/vlrepro/__init__.py")
    commit(copy)
    assert "already has this vlrepro" in run(copy, "vlrepro", "upgrade").stderr


def test_without_an_unedited_first_commit_it_refuses(copy):
    append(copy / "src/vlrepro/sign/ctc.py", "MINE = 1\n")
    git(copy, "checkout", "--quiet", "--orphan", "squashed")
    commit(copy)
    assert "lacks the commit that `init` or `upgrade` made" in refusal(copy)
    git(copy, "commit", "--quiet", "--amend", "-m", "Start the project")
    assert "would undo those edits" in refusal(copy)
